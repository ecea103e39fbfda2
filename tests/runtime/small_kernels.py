"""Kernels that the tests of `ti.fused` share between the back ends."""

import labkit as ti


def counter(size=8):
    x = ti.field(ti.i32, size)

    @ti.kernel
    def add(amount: ti.i32):
        for i in x:
            x[i] += amount

    return x, add
