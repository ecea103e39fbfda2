"""The three orders: sorted by cell, blocked and shuffled."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import f64, i32, u32, u64
from labkit.compiler.options import Options
from labkit.lang.core import differentiation, tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.arranging import arranging
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.fields.ndarray import Ndarray, ndarray
from labkit.lang.fields.struct_field import StructField
from labkit.lang.frontend.intrinsics import atomic_max, atomic_min, static
from labkit.lang.functions.func import Func
from labkit.lang.kernels.annotations import Array, Index, Template
from labkit.lang.kernels.kernel import Kernel
from labkit.lang.particles.particle_set import ParticleSet, as_field, scalars_of
from labkit.lang.particles.permutation import move
from labkit.lang.particles.radix import iota, ranks_among_equals, sort_by_key
from labkit.lang.values.functions import cast, floor
from labkit.lang.values.matrix import Vector
from labkit.layouts.presets import Preset
from labkit.runtime import config, launch_hook

Particles = Field | Ndarray
PerAxis = float | Sequence[float]
Word: Any = u32

_FARTHEST_CELL = 1 << 30
_NONE = i32.max


def sort(
    positions: Particles,
    *fields: Particles,
    cell_size: PerAxis,
    origin: PerAxis = 0.0,
    count: int | None = None,
) -> None:
    """Put the particles of each cell together, with the cells in row-major order.

    A particle's cell is `floor((position - origin) / cell_size)`. Those of one cell keep their order.
    `positions` moves with the other `fields`. With a `count`, only that many cells of the fields take part.
    """
    grid = CellGrid(positions, cell_size, origin)
    _reorder((positions, *fields), count, lambda particles: grid.sorted(particles)[1])


def block(
    positions: Particles,
    *fields: Particles,
    cell_size: PerAxis,
    origin: PerAxis = 0.0,
    count: int | None = None,
) -> None:
    """Take the first particle of every cell, then the second, and so on. The arguments are as for `sort`."""
    grid = CellGrid(positions, cell_size, origin)

    def sources(particles: ParticleSet) -> Ndarray:
        cells, places = grid.sorted(particles)
        ranks, highest = ranks_among_equals(cells)
        return sort_by_key(ranks, places, highest)[1]

    _reorder((positions, *fields), count, sources)


def shuffle(*fields: Particles, seed: int = 0, count: int | None = None) -> None:
    """Put the particles in a random order, which depends only on the seed and on their number."""
    if operator.index(seed) < 0:
        raise ValueError(f"the seed must not be negative, and is {seed}")

    def sources(particles: ParticleSet) -> Ndarray:
        keys = ndarray(u32, particles.count)
        _scramble(keys, *np.random.SeedSequence(seed).generate_state(2))
        return sort_by_key(keys, iota(particles.count), u32.max)[1]

    _reorder(fields, count, sources)


def _reorder(
    fields: Sequence[Particles], count: int | None, sources: Callable[[ParticleSet], Ndarray]
) -> None:
    """Permute the fields. It counts as a write from Python, so no knob or profiler sees its kernels."""
    tracing.require_python_scope("reordering particles")
    if differentiation.active.get() is not None:
        problem = "particles cannot be reordered while a derivative is being taken"
        raise TaichiRuntimeError(hinted(problem, "reorder them before or after the `with` block"))
    scalars, now = scalars_of(fields), config.current()
    for storage in {scalar.storage for scalar in scalars}:
        storage.announce_write()
    plain = _plain(now.backend, now.options.threads, now.offline_cache, now.cache_folder)
    with config.using(plain), launch_hook.observing(None), arranging(Preset()):
        particles = ParticleSet.of(scalars, count)
        if particles.count:
            move(particles, sources(particles))


@functools.cache  # Kernels are compiled for each `Config` object.
def _plain(backend: Any, threads: int, offline_cache: bool, cache_folder: Any) -> config.Config:
    options = Options(threads, fast_math=False)
    return config.Config(backend, options=options, offline_cache=offline_cache, cache_folder=cache_folder)


class CellGrid:
    """The cells that positions fall in."""

    def __init__(self, positions: Particles, cell_size: PerAxis, origin: PerAxis) -> None:
        field = as_field(positions)
        if isinstance(field, StructField) or field.element_shape[1:] not in ((), (1,)):
            problem = f"the positions come first, and are scalars or vectors, not {field!r}"
            raise TypeError(hinted(problem, "for a field of structs, pass `particles.x, particles`"))
        self._axes: tuple[ScalarField, ...] = field.scalar_fields()
        self._cell_size, self._origin = (
            self._per_axis("cell_size", cell_size),
            self._per_axis("origin", origin),
        )
        if (self._cell_size <= 0).any():
            raise ValueError(f"`cell_size` must be positive, not {cell_size}")

    def _per_axis(self, name: str, given: PerAxis) -> Any:
        values, axes = np.asarray(given), len(self._axes)
        if (
            values.dtype.kind not in "iuf"
            or values.shape not in ((), (axes,))
            or not np.isfinite(values).all()
        ):
            raise ValueError(f"`{name}` is a finite number, or {axes} of them, not {given!r}")
        return np.full(axes, values, np.float64)

    def sorted(self, particles: ParticleSet) -> tuple[Ndarray, Ndarray]:
        """The numbers of the particles' cells, rising, and the particles' present places in that order."""
        places, box = iota(particles.count), np.zeros((2, len(self._axes)), np.int32)
        cells = ndarray(i32, (len(self._axes), particles.count))
        grid, listed = np.stack([self._origin, self._cell_size]), particles.active
        lost = _find_cells(self._axes, particles.first, listed or places, bool(listed), grid, cells, box)
        if lost != _NONE:
            position = [axis[lost] for axis in self._axes]
            problem = f"particle {lost} is at {position}, which is not within 2^30 cells of the origin"
            raise ValueError(f"{problem}; nothing has been reordered")
        sides = (box[1].astype(int) - box[0] + 1).tolist()
        largest = math.prod(sides) - 1
        if largest > u64.max:
            shape = " x ".join(f"{side:,}" for side in sides)
            raise ValueError(f"the particles span {shape} cells, more than 2^64; nothing has been reordered")
        keys = ndarray(u32 if largest <= u32.max else u64, particles.count)
        _number_cells(cells, box, keys, len(self._axes), keys.dtype)
        return sort_by_key(keys, places, largest)


@Kernel
def _find_cells(
    axes: Template, first: Index, indices: Array, is_listed: Template, grid: Array, cells: Array, box: Array
) -> Index:
    """`box` gets the lowest and the highest cell. Gives the first particle that has none."""
    lost = _NONE
    low, high = Vector([i32.max] * len(axes)), Vector([i32.min] * len(axes))
    for k in indices:
        p = indices[k] if static(is_listed) else first + k
        for d in static(range(len(axes))):
            exact = floor((cast(axes[d][p], f64) - grid[0, d]) / grid[1, d])
            is_near = abs(exact) < _FARTHEST_CELL
            cell = cast(exact if is_near else 0.0, i32)
            cells[d, k] = cell
            atomic_min(lost, _NONE if is_near else p)
            atomic_min(low[d], cell)
            atomic_max(high[d], cell)
    for d in static(range(len(axes))):
        box[0, d], box[1, d] = low[d], high[d]
    return lost


@Kernel
def _number_cells(cells: Array, box: Array, keys: Array, axes: Template, dtype: Template) -> None:
    for k in keys:
        key = cast(0, dtype)
        for d in static(range(axes)):
            key = key * cast(box[1, d] - box[0, d] + 1, dtype) + cast(cells[d, k] - box[0, d], dtype)
        keys[k] = key


@Func
def _mix(word: Word) -> Word:
    """A bijective hash, so no two particles get the same key. The constants are those of MurmurHash3."""
    word = (word ^ (word >> 16)) * Word(0x85EBCA6B)
    word = (word ^ (word >> 13)) * Word(0xC2B2AE35)
    return word ^ (word >> 16)


@Kernel
def _scramble(keys: Array, first: Word, second: Word) -> None:
    for k in keys:
        keys[k] = _mix(_mix(cast(k, u32) ^ first) + second)
