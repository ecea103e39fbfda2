"""Baselines in NumPy and Numba, in place of those that the publications compared with."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from labkit.bench.references import Array
from labkit.examples.mgpcg import BOTTOM_SWEEPS, SIDE, SWEEPS


def rulebook_convolution(occupied: Array, weights: Array) -> Callable[[Array], Array]:
    """The method of sparse CNN libraries: for each offset, gather rows, multiply by a matrix and scatter.

    Building the lists of rows is left out of the function that this gives.
    """
    rows = np.full(occupied.shape, -1)
    rows[occupied] = np.arange(occupied.sum())
    rows, voxels = np.pad(rows, 1, constant_values=-1), np.argwhere(occupied)
    rules = []
    for offset in np.ndindex(3, 3, 3):
        sources = rows[tuple((voxels + offset).T)]
        rules.append((sources[sources >= 0], np.flatnonzero(sources >= 0), weights[offset]))

    def forward(features: Array) -> Array:
        result = np.zeros((len(features), weights.shape[-1]), np.float32)
        for sources, targets, matrix in rules:
            _add_rows(result, targets, features.take(sources, axis=0) @ matrix)
        return result

    return forward


@numba.njit(cache=True)
def _add_rows(result: Array, targets: Array, rows: Array) -> None:
    for row, target in enumerate(targets):
        for channel in range(rows.shape[1]):
            result[target, channel] += rows[row, channel]


def numba_mgpcg(inside: Array) -> Callable[[Array], Array]:
    """The example's algorithm in Numba on one thread. Its arrays are dense, and loops take runs of cells."""
    masks: list[Any] = [inside]
    while all(size % (2 * SIDE) == 0 for size in masks[-1].shape):
        nx, ny, nz = masks[-1].shape
        masks.append(masks[-1].reshape(nx // 2, 2, ny // 2, 2, nz // 2, 2).all(axis=(1, 3, 5)))
    runs = [_runs(mask) for mask in masks]
    r, z, scratch = ([np.zeros(mask.shape, np.float32) for mask in masks] for _ in range(3))

    def v_cycle(depth: int) -> None:
        is_bottom = depth == len(masks) - 1
        colours = (0, 1) * (BOTTOM_SWEEPS if is_bottom else SWEEPS << depth)
        z[depth].fill(0)
        for colour in colours:
            _smooth(runs[depth], z[depth], r[depth], colour)
        if not is_bottom:
            _multiply(runs[depth], z[depth], scratch[depth])
            _restrict(runs[depth + 1], r[depth + 1], r[depth], scratch[depth])
            v_cycle(depth + 1)
            _correct(runs[depth], z[depth], z[depth + 1])
        for colour in reversed(colours):
            _smooth(runs[depth], z[depth], r[depth], colour)

    def solve(b: Array) -> Array:
        x, p, ap, cells = np.zeros_like(b), np.zeros_like(b), scratch[0], runs[0]
        r[0][:] = b
        goal, previous = 1e-12 * _dot(cells, b, b), np.inf
        while _dot(cells, r[0], r[0]) > goal:
            v_cycle(0)
            rz = _dot(cells, r[0], z[0])
            _combine(cells, p, rz / previous, 1.0, z[0])
            _multiply(cells, p, ap)
            alpha, previous = rz / _dot(cells, p, ap), rz
            _combine(cells, x, 1.0, alpha, p)
            _combine(cells, r[0], 1.0, -alpha, ap)
        return x

    return solve


def _runs(mask: Array) -> Array:
    """The runs of cells along k, as rows (i, j, first k, end k). Numba skips wrap-around if unsigned."""
    edges = np.argwhere(np.diff(mask, axis=2, prepend=False, append=False))
    return np.column_stack([edges[::2], edges[1::2, 2]]).astype(np.uint64)


_ONE, _TWO, _SIX = np.uint64(1), np.uint64(2), np.float32(6)


@numba.njit(inline="always")
def _around(x: Array, i: Any, j: Any, k: Any) -> Any:
    across = x[i - _ONE, j, k] + x[i + _ONE, j, k] + x[i, j - _ONE, k] + x[i, j + _ONE, k]
    return across + x[i, j, k - _ONE] + x[i, j, k + _ONE]


@numba.njit(cache=True, fastmath=True)
def _smooth(runs: Array, z: Array, r: Array, colour: int) -> None:
    for i, j, first, end in runs:
        for k in range(first + (i + j + first + np.uint64(colour)) % _TWO, end, _TWO):
            z[i, j, k] = (r[i, j, k] + _around(z, i, j, k)) / _SIX


@numba.njit(cache=True, fastmath=True)
def _multiply(runs: Array, x: Array, product: Array) -> None:
    for i, j, first, end in runs:
        for k in range(first, end):
            product[i, j, k] = _SIX * x[i, j, k] - _around(x, i, j, k)


@numba.njit(cache=True, fastmath=True)
def _restrict(runs: Array, coarse: Array, r: Array, product: Array) -> None:
    for i, j, first, end in runs:
        for k in range(first, end):
            total = np.float32(0)
            for a in (_TWO * i, _TWO * i + _ONE):
                for b in (_TWO * j, _TWO * j + _ONE):
                    for c in (_TWO * k, _TWO * k + _ONE):
                        total += r[a, b, c] - product[a, b, c]
            coarse[i, j, k] = total / 2


@numba.njit(cache=True, fastmath=True)
def _correct(runs: Array, z: Array, coarse: Array) -> None:
    for i, j, first, end in runs:
        for k in range(first, end):
            z[i, j, k] += coarse[i // _TWO, j // _TWO, k // _TWO]


@numba.njit(cache=True, fastmath=True)
def _dot(runs: Array, a: Array, b: Array) -> float:
    total = 0.0
    for i, j, first, end in runs:
        part = np.float32(0)
        for k in range(first, end):
            part += a[i, j, k] * b[i, j, k]
        total += float(part)
    return total


@numba.njit(cache=True, fastmath=True)
def _combine(runs: Array, y: Array, keep: float, add: float, x: Array) -> None:
    for i, j, first, end in runs:
        for k in range(first, end):
            y[i, j, k] = np.float32(keep) * y[i, j, k] + np.float32(add) * x[i, j, k]
