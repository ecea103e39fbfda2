"""Overwriting a field in place under a Tape gives the true gradient or raises."""

import labkit as ti

ti.init(arch=ti.cpu)
x, y, loss = (ti.field(ti.f32, (), needs_grad=True) for _ in range(3))


@ti.kernel
def square(src: ti.template(), dst: ti.template()):
    dst[None] = src[None] * src[None]


def gradient(*steps):
    x[None] = 2
    with ti.ad.Tape(loss):
        for src, dst in steps:
            square(src, dst)
    return x.grad[None]


assert gradient((x, y), (y, loss)) == 32  # x**4
try:
    got = gradient((x, y), (y, y), (y, loss))  # x**8
except (ti.TaichiRuntimeError, ti.TaichiCompilationError):
    assert gradient((x, y), (y, loss)) == 32
else:
    assert got == 1024, got
