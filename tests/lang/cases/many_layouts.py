"""Building and destroying 400 small sparse layouts in one process works, as a layout slider would."""

import labkit as ti

ti.init(arch=ti.cpu)


@ti.kernel
def total(f: ti.template()) -> ti.i32:
    f[5] = 3
    s = 0
    for i in f:
        s += f[i]
    return s


for n in range(400):
    x, builder = ti.field(ti.i32), ti.FieldsBuilder()
    builder.pointer(ti.i, 4).dense(ti.i, 4).place(x)
    tree = builder.finalize()
    if n % 50 == 49:
        assert total(x) == 3, n
    tree.destroy()
