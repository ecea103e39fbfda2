"""Small meshes, their relations worked out by brute force, and a kernel on them."""

import itertools

import numpy as np

import labkit as ti

KINDS = dict(zip("VEFC", ("verts", "edges", "faces", "cells"), strict=True))


def cube(n, seed=0):
    """Six tetrahedra in each of n * n * n boxes, with vertices and cells shuffled."""
    rng = np.random.default_rng(seed)
    points = np.indices((n + 1,) * 3).reshape(3, -1).T + 0.2 * rng.random(((n + 1) ** 3, 3))
    strides = np.array([(n + 1) ** 2, n + 1, 1])
    origins = np.indices((n,) * 3).reshape(3, -1).T @ strides
    cells = np.concatenate([origins[:, None] + np.cumsum([0, *p]) for p in itertools.permutations(strides)])
    order = rng.permutation(len(points))
    return points[order].astype(np.float32), rng.permutation(np.argsort(order)[cells])


def soup(vertices, elements, corners, seed=0):
    """Random elements: not a manifold, with repeated elements and corners, and with unused vertices."""
    rng = np.random.default_rng(seed)
    used = rng.permutation(vertices)[: max(3 * vertices // 4, 1)]
    return rng.random((vertices, 3)), rng.choice(used, (elements, corners))


def names_for(elements):
    letters = "VEFC"[: elements.shape[1]]
    return [a + b for a in letters for b in letters]


def brute_force(vertex_count, elements):
    """For each relation's name, the set of each element's neighbours."""
    top = elements.shape[1] - 1
    given = [tuple(sorted(row)) for row in elements.tolist()]
    lower = [sorted({part for row in given for part in itertools.combinations(row, n)}) for n in (2, 3)]
    kinds = [[(vertex,) for vertex in range(vertex_count)], *lower[: top - 1], given]

    def parts(element, kind):
        return set(itertools.combinations(element, kind + 1))

    def related(a, first, b, second):
        if a != b:
            low, high = sorted((first, second), key=len)
            return low in parts(high, len(low) - 1)
        return (
            tuple(sorted(first + second)) in kinds[1]
            if a == 0
            else parts(first, a - 1) & parts(second, a - 1)
        )

    return {
        "VEFC"[a] + "VEFC"[b]: [
            {j for j, second in enumerate(kinds[b]) if (a, i) != (b, j) and related(a, first, b, second)}
            for i, first in enumerate(kinds[a])
        ]
        for a in range(top + 1)
        for b in range(top + 1)
    }


def rows(mesh, name):
    found = mesh.get_relation_as_numpy(name)
    return np.split(found[1], found[0][1:-1]) if isinstance(found, tuple) else list(found)


def scatter_on(mesh, reorder=True):
    mesh.verts.place({"pos": ti.math.vec3, "force": ti.math.vec3}, reorder=reorder)
    mesh.verts.pos.from_numpy(mesh.get_position_as_numpy())

    @ti.kernel
    def scatter():
        ti.mesh_local(mesh.verts.pos, mesh.verts.force)
        for c in mesh.cells:
            for v in c.verts:
                v.force += c.verts[0].pos - v.pos

    return scatter
