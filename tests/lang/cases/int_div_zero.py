"""Integer division by zero in a kernel raises and the process stays usable."""

import labkit as ti

ti.init(arch=ti.cpu)


@ti.kernel
def quotient(a: ti.i32, b: ti.i32) -> ti.i32:
    return a // b


assert quotient(7, 2) == 3
try:
    got = quotient(7, 0)
except ZeroDivisionError:
    pass
else:
    raise SystemExit(f"7 // 0 gave {got}")
assert quotient(-7, 2) == -4
