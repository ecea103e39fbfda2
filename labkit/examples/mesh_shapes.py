"""Meshes from arrays of points and elements: a sheet, a torus and a block of tetrahedra."""

import itertools

import numpy as np
from numpy.typing import NDArray

import labkit as ti

Arrays = tuple[NDArray[np.float64], NDArray[np.int64]]


def sheet(rows: int, columns: int) -> Arrays:
    """The unit square in the plane y = 0, in `rows` by `columns` squares of two triangles, facing up."""
    x, z = np.meshgrid(np.linspace(0, 1, rows + 1), np.linspace(0, 1, columns + 1), indexing="ij")
    points = np.column_stack([x.ravel(), np.zeros(x.size), z.ravel()])
    return points, _triangles(np.arange(x.size).reshape(x.shape))


def torus(rings: int, sides: int) -> Arrays:
    """A closed surface of `2 * rings * sides` triangles around the y axis, with radii 1 and 0.4."""
    around, across = np.mgrid[:rings, :sides].reshape(2, -1) * 2 * np.pi / [[rings], [sides]]
    radius = 1 + 0.4 * np.cos(across)
    points = np.column_stack([radius * np.cos(around), 0.4 * np.sin(across), radius * np.sin(around)])
    return points, _triangles(np.pad(np.arange(len(points)).reshape(rings, sides), (0, 1), mode="wrap"))


def block(nx: int, ny: int, nz: int) -> Arrays:
    """`nx` by `ny` by `nz` cubes of six positively oriented tetrahedra. The longest side measures 1."""
    points = np.mgrid[: nx + 1, : ny + 1, : nz + 1].reshape(3, -1).T / max(nx, ny, nz)
    origins = np.arange(len(points)).reshape(nx + 1, ny + 1, nz + 1)[:-1, :-1, :-1].ravel()
    # Each order of the axes is a path between opposite corners of a cube, and each path spans a tetrahedron.
    steps = ((ny + 1) * (nz + 1), nz + 1, 1)
    paths = np.array([np.cumsum([0, *order]) for order in itertools.permutations(steps)])
    mirrored = np.linalg.det(points[paths[:, 1:]]) < 0
    paths[mirrored] = paths[mirrored][:, [0, 1, 3, 2]]
    return points, (origins[:, None, None] + paths).reshape(-1, 4)


def shuffled(mesh: Arrays, seed: int = 0) -> Arrays:
    """The same mesh with its vertices and elements numbered at random: the worst that a file can do."""
    points, elements = mesh
    random = np.random.default_rng(seed)
    order = random.permutation(len(points))
    return points[order], np.argsort(order)[random.permutation(elements)]


def _triangles(grid: NDArray[np.int64]) -> NDArray[np.int64]:
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)


def main() -> None:
    ti.init()
    for name, shape in {"sheet": sheet(64, 64), "torus": torus(96, 48), "block": block(24, 6, 6)}.items():
        mesh = ti.Patcher.from_arrays(*shape)
        euler = len(mesh.verts) - len(mesh.edges) + len(mesh.faces) - len(mesh.cells)
        print(f"{name}: {mesh}, with V - E + F - C = {euler}")


if __name__ == "__main__":
    main()
