"""A parallel f32 sum of 1e8 ones is within 0.1% of 1e8, however few threads there are."""

import labkit as ti

ti.init(arch=ti.cpu, cpu_max_num_threads=2)
x = ti.field(ti.f32, 10**8)
x.fill(1)


@ti.kernel
def total() -> ti.f32:
    s = 0.0
    for i in x:
        s += x[i]
    return s


got = total()
assert abs(got - 1e8) <= 1e5, got
