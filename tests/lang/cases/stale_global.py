"""After a global that a kernel uses is rebound, the next call sees the new one."""

import labkit as ti

ti.init(arch=ti.cpu)
level, x = 2, ti.field(ti.i32, 4)


@ti.kernel
def paint():
    for i in x:
        x[i] = level


def repaint():
    paint()
    return x[0]


paint()
assert x[0] == 2
level = 3
after_constant = repaint()
x = ti.field(ti.i32, 4)
after_field = repaint()
assert (after_constant, after_field) == (3, 3), (after_constant, after_field)
