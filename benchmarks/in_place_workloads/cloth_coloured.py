"""Position-based cloth of 256 x 256 points, whose edges come in groups that share no point."""

from itertools import pairwise

import numpy as np


def build(ti):
    side, dt = 256, 1 / 240
    ids = np.arange(side * side).reshape(side, side)
    pairs = [(ids[k:-1:2], ids[k + 1 :: 2]) for k in (0, 1)]
    pairs += [(ids[:, k:-1:2], ids[:, k + 1 :: 2]) for k in (0, 1)]
    pairs += [(ids[k:-1:2, :-1], ids[k + 1 :: 2, 1:]) for k in (0, 1)]
    edges = np.concatenate([np.stack([a.ravel(), b.ravel()], 1) for a, b in pairs]).astype(np.int32)
    starts = np.cumsum([0, *(a.size for a, _ in pairs)]).tolist()
    flat = np.stack([ids // side, 0 * ids, ids % side], -1).reshape(-1, 3).astype(np.float32) / side
    x, before = (ti.Vector.field(3, ti.f32, side * side) for _ in range(2))
    ends, rest = ti.Vector.field(2, ti.i32, len(edges)), ti.field(ti.f32, len(edges))
    weight = ti.field(ti.f32, side * side)
    x.from_numpy(flat)
    before.from_numpy(flat)
    ends.from_numpy(edges)
    rest.from_numpy(np.linalg.norm(flat[edges[:, 0]] - flat[edges[:, 1]], axis=1))
    weight.from_numpy((ids.ravel() >= side).astype(np.float32))

    @ti.kernel
    def predict():
        for i in x:
            x[i], before[i] = 2 * x[i] - before[i] + weight[i] * ti.Vector([0, -9.8 * dt * dt, 0]), x[i]

    @ti.kernel
    def project(first: ti.i32, end: ti.i32):
        for e in range(first, end):
            a, b = ends[e]
            d = x[a] - x[b]
            move = (d.norm() - rest[e]) * d.normalized() / (weight[a] + weight[b] + 1e-6)
            x[a] -= weight[a] * move
            x[b] += weight[b] * move

    def step():
        predict()
        for first, end in pairwise(starts):
            project(first, end)

    return step, x.to_numpy
