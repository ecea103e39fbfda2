"""With default settings, a store past the end of a field raises and leaves other fields untouched."""

import labkit as ti

ti.init(arch=ti.cpu)
a = ti.field(ti.i32, 8)
b = ti.field(ti.i32, 8)


@ti.kernel
def paint(n: ti.i32):
    for i in range(n):
        a[i] = 7


paint(8)
raised = False
try:
    paint(12)
except IndexError:
    raised = True
assert not b.to_numpy().any(), f"another field was overwritten: {b.to_numpy()}"
assert raised, "no exception"
paint(8)
assert a[7] == 7
