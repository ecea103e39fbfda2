"""With debug=True, a store far out of range raises and the process stays usable."""

import labkit as ti

ti.init(arch=ti.cpu, debug=True)
a = ti.field(ti.i32, 8)


@ti.kernel
def poke(at: ti.i32):
    for i in range(4):
        a[at + i] = 7


poke(0)
try:
    poke(2_000_000_000)
except IndexError:
    pass
else:
    raise SystemExit("no exception")
poke(4)
assert a[7] == 7
