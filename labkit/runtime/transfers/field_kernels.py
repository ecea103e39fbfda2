"""Reaches sparse and quantized fields from Python, through small kernels whose IR is built here.

Each function takes scalar fields that are active together: one alone, or members of one word. Those are
read in one pass and written by one store, which floats that share an exponent rely on.
"""

import dataclasses
import math
import weakref
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import DataType, Number, f64, i32, i64, void
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Op, Param
from labkit.compiler.ir.places import ArrayPlace, Buffer, FieldPlace
from labkit.compiler.options import Options
from labkit.compiler.passes import dense
from labkit.layouts.placement import Placement
from labkit.runtime import config
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import DeviceArray
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage

Fields = Sequence[tuple[Storage, Placement]]
Arrays = Sequence[DeviceArray | NDArray[Any]]
"""One for each field, of its shape and type."""

_programs: "weakref.WeakKeyDictionary[Storage, dict[object, Program]]" = weakref.WeakKeyDictionary()


def read_cell(fields: Fields, index: tuple[int, ...]) -> tuple[Number, ...]:
    return _run(_read_cell, fields, index, writes=False)


def write_cell(fields: Fields, values: Sequence[Number], index: tuple[int, ...]) -> None:
    _run(_write_cell, fields, (*index, *values))


def fill(fields: Fields, values: Sequence[Number]) -> None:
    """Only active cells are set."""
    _run(_fill, fields, values)


def to_numpy(fields: Fields, arrays: Sequence[NDArray[Any]]) -> None:
    for array in arrays if fields[0][1].is_sparse else ():
        array[...] = 0
    _run(_to_array, fields, _strides(arrays), arrays, writes=False)


def to_device(fields: Fields, arrays: Arrays) -> None:
    _run(_to_whole_array, fields, _strides(arrays), arrays, writes=False)


def from_arrays(fields: Fields, arrays: Arrays) -> None:
    """It activates the cells whose value is not zero."""
    aligned = [
        np.require(each, requirements="A") if isinstance(each, np.ndarray) else each for each in arrays
    ]
    _run(_from_array, fields, _strides(aligned), aligned)


def _strides(arrays: Arrays) -> list[int]:
    return [step // array.itemsize for array in arrays for step in array.strides]


def copy(fields: Fields, sources: Fields) -> None:
    """Between sparse fields, at the cost of their active cells. The two may be one."""
    if any(a is not b for pair in zip(fields, sources, strict=True) for a, b in zip(*pair, strict=True)):
        _run(_copy, [*fields, *sources], ())


def find_outside(storage: Storage, layout: Placement, low: int, high: int) -> Any:
    """The value of some active cell whose whole part is not from `low` to `high`, or 0 if there is none."""
    dtype, found = layout.dtype, np.zeros(1, layout.dtype.numpy)
    if dtype.is_float:  # Bounds that are excluded. At 64 bits, no float lies at `low - 1`.
        limits = [min(low - 1.0, math.nextafter(low, -math.inf)), float(high + 1)]
    else:
        limits = [max(low, dtype.min), min(high, dtype.max)]
    _run(_find_outside, [(storage, layout)], limits, [found], writes=False)
    return found.item()


def deactivate_all(storage: Storage, cells: Placement) -> None:
    """`cells` are those of a sparse node."""
    _run(_deactivate_all, [(storage, cells)], ())


class _Draft:
    """A kernel on some fields, whose loops go by the first."""

    def __init__(self, fields: Fields) -> None:
        self.b, self.layout = Builder(), fields[0][1]
        self.trees = {storage: Buffer("field", "tree", storage.nbytes) for storage, _ in fields}
        self.fields = [FieldPlace("field", self.trees[storage], layout) for storage, layout in fields]
        self.params: list[Param] = []
        self.buffers = list(self.trees.values())
        self.results: tuple[DataType, ...] = ()

    def param(self, name: str, dtype: DataType) -> Op:
        self.params.append(Param(dtype, name=name))
        return self.params[-1]

    def index(self) -> list[Op]:
        return [self.param("index", dense.index_type(self.layout)) for _ in self.layout.shape]

    def values(self) -> list[Op]:
        return [self.param("value", field.dtype) for field in self.fields]

    def arrays(self) -> list[ArrayPlace]:
        shape, made = tuple(self.b.const(size, i64) for size in self.layout.shape), []
        for field in self.fields:
            self.buffers.append(Buffer("array", "array"))
            strides = tuple(self.param("stride", i64) for _ in shape)
            made.append(ArrayPlace("array", self.buffers[-1], field.dtype, shape, strides))
        return made

    def active_cells(self, place: FieldPlace | None = None, *, vectorize: bool = True) -> Any:
        place = place or self.fields[0]
        bounds = dense.index_bounds(self.b, place.layout)
        return self.b.parallel(bounds or self._once(), follows=place if bounds else None, vectorize=vectorize)

    def all_cells(self) -> Any:
        dtype, ranges = dense.index_type(self.layout), zip(self.layout.origin, self.layout.shape, strict=True)
        bounds = [(self.b.const(low, dtype), self.b.const(low + n, dtype)) for low, n in ranges]
        return self.b.parallel(bounds or self._once())

    def _once(self) -> list[tuple[Op, Op]]:
        return [(self.b.const(0, i32), self.b.const(1, i32))]

    def positions(self, index: Sequence[Op]) -> list[Op]:
        return [self.b.sub(at, low) for at, low in zip(index, self.layout.origin, strict=False)]

    def load(self, places: Sequence[FieldPlace | ArrayPlace], index: Sequence[Op]) -> list[Op]:
        return [self.b.load(place, index[: place.ndim]) for place in places]

    def store(self, places: Sequence[FieldPlace | ArrayPlace], index: Sequence[Op], values: list[Op]) -> None:
        for place, value in zip(places, values, strict=True):
            self.b.store(place, index[: place.ndim], value)

    def any_of(self, values: list[Op]) -> Op:
        return reduce(partial(self.b.arith, "or"), [self.b.arith("ne", value, 0) for value in values])


def _read_cell(k: _Draft) -> None:
    k.results = tuple(field.dtype for field in k.fields)
    k.b.return_(k.load(k.fields, k.index()))


def _write_cell(k: _Draft) -> None:
    k.store(k.fields, k.index(), k.values())


def _fill(k: _Draft) -> None:
    values = k.values()
    with k.active_cells() as index:
        k.store(k.fields, index, values)


def _to_array(k: _Draft) -> None:
    b, arrays = k.b, k.arrays()
    with k.active_cells() as index:
        positions = k.positions(index)
        with b.if_(b.all(b.within(at, 0, n - 1) for at, n in zip(positions, k.layout.shape, strict=True))):
            k.store(arrays, positions, k.load(k.fields, index))


def _to_whole_array(k: _Draft) -> None:
    arrays = k.arrays()
    with k.all_cells() as index:
        k.store(arrays, k.positions(index), k.load(k.fields, index))


def _from_array(k: _Draft) -> None:
    b, arrays = k.b, k.arrays()
    with k.all_cells() as index:
        values = k.load(arrays, k.positions(index))
        with b.if_(k.any_of(values + k.load(k.fields, index)) if k.layout.is_sparse else b.all([])):
            k.store(k.fields, index, values)


def _copy(k: _Draft) -> None:
    b, half = k.b, len(k.fields) // 2
    targets, sources = k.fields[:half], k.fields[half:]
    with k.active_cells() as index:
        k.store(targets, index, [b.const(0, target.dtype) for target in targets])
    shifts = [to - start for to, start in zip(k.layout.origin, sources[0].layout.origin, strict=True)]
    for source in {(each.buffer, each.layout.levels): each for each in sources}.values():
        with k.active_cells(source) as index:
            values = [b.cast(value, k.layout.dtype) for value in k.load(sources, index)]
            with b.if_(k.any_of(values)):
                k.store(targets, list(map(b.add, index, shifts)), values)


def _find_outside(k: _Draft) -> None:
    b, dtype = k.b, k.layout.dtype
    wide, below = (f64, "lt") if dtype.is_float else (dtype, "le")
    low, high = k.param("low", wide), k.param("high", wide)
    k.buffers.append(Buffer("found", "array"))
    found = ArrayPlace("found", k.buffers[-1], dtype, (b.const(1, i64),), None)
    with k.active_cells(vectorize=False) as index:
        (value,) = k.load(k.fields, index)
        is_inside = b.all(
            [b.arith(below, low, b.cast(value, wide)), b.arith(below, b.cast(value, wide), high)]
        )
        with b.if_(b.arith("eq", is_inside, 0)):
            b.store(found, [b.const(0, i32)], value)


def _deactivate_all(k: _Draft) -> None:
    b, layout, (cells,) = k.b, k.layout, k.fields
    if layout.list_axis is None:
        with k.active_cells(vectorize=False) as index:
            b.emit(ops.Deactivate(void, index, place=cells))
        return
    with k.active_cells(dataclasses.replace(cells, layout=layout.without_list()), vectorize=False) as lists:
        index = list(lists[: len(layout.shape) - 1])
        index.insert(layout.list_axis, b.const(layout.origin[layout.list_axis], dense.index_type(layout)))
        b.emit(ops.Deactivate(void, tuple(index), place=cells))


def _forget(owner: "weakref.ref[Storage]", key: object) -> None:
    if storage := owner():
        _programs.get(storage, {}).pop(key, None)


def _run(
    build: Callable[[_Draft], None],
    fields: Fields,
    params: Sequence[Number],
    arrays: Arrays = (),
    *,
    writes: bool = True,
) -> tuple[Number, ...]:
    """These launches are Python's accesses, so no observer or profiler counts them as kernels."""
    settings, storage = config.current(), fields[0][0]
    if writes:
        storage.announce_write()
    programs = _programs.setdefault(storage, {})
    key = (build, *[id(layout) for _, layout in fields], settings.backend, settings.options.threads)
    if key not in programs:
        k = _Draft(fields)
        build(k)
        kernel = Kernel(build.__name__.lstrip("_"), tuple(k.params), tuple(k.buffers), k.results, k.b.body)
        plain = dataclasses.replace(settings, options=Options(settings.options.threads))
        storages = {buffer: tree for tree, buffer in k.trees.items()}
        programs[key] = Program(
            kernel, storages, plain, on_release=partial(_forget, weakref.ref(storage), key), internal=True
        )
    results = programs[key].launch(params, arrays)
    if settings.backend == "cuda":
        stream.current().settle()
    return results
