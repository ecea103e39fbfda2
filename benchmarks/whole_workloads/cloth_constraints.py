"""Position-based cloth: each constraint moves its two ends in place, and the next one sees that."""

import numpy as np


def build(ti):
    side = 256
    ids = np.arange(side * side).reshape(side, side)
    pairs = [(ids[:-1], ids[1:]), (ids[:, :-1], ids[:, 1:]), (ids[:-1, :-1], ids[1:, 1:])]
    edges = np.concatenate([np.stack([a.ravel(), b.ravel()], 1) for a, b in pairs])
    edges = edges[np.argsort(edges[:, 0], kind="stable")].astype(np.int32)
    flat = np.stack([*np.divmod(ids.ravel(), side), 0 * ids.ravel()], 1).astype(np.float32)
    ends, rest = ti.Vector.field(2, ti.i32, len(edges)), ti.field(ti.f32, len(edges))
    x = ti.Vector.field(3, ti.f32, side * side)
    ends.from_numpy(edges)
    rest.from_numpy(np.linalg.norm(flat[edges[:, 0]] - flat[edges[:, 1]], axis=1))
    x.from_numpy(flat + np.random.default_rng(0).normal(0, 0.01, flat.shape).astype(np.float32))

    @ti.kernel
    def relax():
        for e in rest:
            a, b = ends[e]
            d = x[a] - x[b]
            move = 0.5 * (d.norm() - rest[e]) * d.normalized()
            x[a] -= move
            x[b] += move

    return relax, x.to_numpy
