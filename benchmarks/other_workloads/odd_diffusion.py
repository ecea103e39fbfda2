"""A seven-point stencil on a grid whose sizes are all prime."""

import numpy as np


def build(ti):
    shape = (67, 131, 101)
    old, new = ti.field(ti.f32, shape), ti.field(ti.f32, shape)
    old.from_numpy(np.random.default_rng(0).random(shape, np.float32))

    @ti.kernel
    def diffuse():
        for cell in ti.grouped(old):
            flow = 0.0
            for axis in ti.static(range(3)):
                step = ti.Vector.unit(3, axis, ti.i32)
                if cell[axis] > 0:
                    flow += old[cell - step] - old[cell]
                if cell[axis] < shape[axis] - 1:
                    flow += old[cell + step] - old[cell]
            new[cell] = old[cell] + 0.1 * flow

    return diffuse, new.to_numpy
