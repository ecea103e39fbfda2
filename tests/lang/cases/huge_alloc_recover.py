"""After an impossible allocation is refused, old fields keep their data and new ones can be made."""

import labkit as ti

ti.init(arch=ti.cpu)
old = ti.field(ti.i32, 4)
old[1] = 5
try:
    huge = ti.field(ti.f64, (2**24, 2**24))  # 2 PiB
    huge[0, 0] = 1
except MemoryError:
    huge = None
else:
    raise SystemExit("2 PiB was accepted")
new = ti.field(ti.i32, 4)
new[1] = 3
assert (old[1], new[1]) == (5, 3)
