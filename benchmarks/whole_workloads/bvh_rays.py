"""Incoherent rays walk a bounding-volume hierarchy of structs, with a stack in a local vector."""

import numpy as np


def build(ti):
    depth, rays = 13, 1 << 16
    leaves = 1 << depth
    rng = np.random.default_rng(0)
    centres = rng.random((leaves, 3)).astype(np.float32)
    for level in range(depth):
        groups = centres.reshape(1 << level, -1, 3)
        order = np.argsort(groups[:, :, level % 3], axis=1)
        centres = np.take_along_axis(groups, order[:, :, None], 1).reshape(-1, 3)
    lo, hi = np.zeros((2, 2 * leaves, 3), np.float32)
    lo[leaves:], hi[leaves:] = centres - 0.01, centres + 0.01
    for k in range(leaves - 1, 0, -1):
        lo[k], hi[k] = np.minimum(lo[2 * k], lo[2 * k + 1]), np.maximum(hi[2 * k], hi[2 * k + 1])
    vec3 = ti.math.vec3
    nodes = ti.Struct.field({"lo": vec3, "hi": vec3}, shape=2 * leaves)
    nodes.from_numpy({"lo": lo, "hi": hi})
    origin, direction = ti.Vector.field(3, ti.f32, rays), ti.Vector.field(3, ti.f32, rays)
    origin.from_numpy(rng.random((rays, 3), np.float32))
    direction.from_numpy(rng.standard_normal((rays, 3), np.float32))
    nearest = ti.field(ti.f32, rays)

    @ti.kernel
    def step():
        for r in nearest:
            o, inverse = origin[r], 1 / direction[r]
            stack = ti.Vector.zero(ti.i32, 32)
            stack[0] = 1
            top, best = 1, 2.0
            while top > 0:
                top -= 1
                k = stack[top]
                a, b = (nodes[k].lo - o) * inverse, (nodes[k].hi - o) * inverse
                near, far = ti.max(ti.min(a, b).max(), 0.0), ti.max(a, b).min()
                if near <= far and near < best:
                    if k >= leaves:
                        best = near
                    else:
                        stack[top] = 2 * k
                        stack[top + 1] = 2 * k + 1
                        top += 2
            nearest[r] = best

    return step, nearest.to_numpy
