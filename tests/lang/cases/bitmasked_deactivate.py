"""A deactivated bitmasked cell reads as zero, and accumulating into it starts from zero."""

import labkit as ti

ti.init(arch=ti.cpu)
x = ti.field(ti.i32)
cells = ti.root.bitmasked(ti.i, 8)
cells.place(x)


@ti.kernel
def bump():
    x[3] += 1


x[3] = 41
cells.deactivate_all()
inactive = x[3]
bump()
assert (inactive, x[3]) == (0, 1), (inactive, x[3])
