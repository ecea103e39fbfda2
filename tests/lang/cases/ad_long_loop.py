"""The gradient through a run-time loop of 200 steps is right."""

import math

import labkit as ti

ti.init(arch=ti.cpu)
x = ti.field(ti.f32, 1, needs_grad=True)
loss = ti.field(ti.f32, (), needs_grad=True)


@ti.kernel
def iterate(steps: ti.i32):
    for i in x:
        v = x[i]
        for _ in range(steps):
            v = ti.sin(v)
        loss[None] += v


for steps in (5, 200):
    x[0], value, want = 1.0, 1.0, 1.0
    for _ in range(steps):
        value, want = math.sin(value), want * math.cos(value)
    with ti.ad.Tape(loss):
        iterate(steps)
    assert math.isclose(x.grad[0], want, rel_tol=1e-3), (steps, x.grad[0], want)
