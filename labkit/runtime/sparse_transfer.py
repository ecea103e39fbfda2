"""Reaches sparse fields from Python, through small kernels whose IR is built here."""

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.compiler import dense
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Op, Param
from labkit.compiler.ir.places import ArrayPlace, Buffer, FieldPlace
from labkit.compiler.options import Options
from labkit.layouts.placement import Placement
from labkit.runtime import config, observer
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import DeviceArray
from labkit.runtime.memory import Storage
from labkit.runtime.program import Program
from labkit.types.scalars import DataType, Number, i32, i64, void

_programs: "weakref.WeakKeyDictionary[Storage, dict[object, Program]]" = weakref.WeakKeyDictionary()


def read_cell(storage: Storage, layout: Placement, index: tuple[int, ...]) -> Any:
    (value,) = _run(_read_cell, storage, layout, index, writes=False)
    return np.array(value, layout.dtype.numpy).item()


def write_cell(storage: Storage, layout: Placement, index: tuple[int, ...], value: Number) -> None:
    _run(_write_cell, storage, layout, (*index, value))


def read_field(storage: Storage, layout: Placement, out: NDArray[Any]) -> None:
    """Fill `out`, which has the field's shape and type."""
    out[...] = 0
    _run(_to_array, storage, layout, _strides(out), out, writes=False)


def write_field(storage: Storage, layout: Placement, values: NDArray[Any]) -> None:
    """A single value fills the active cells. An array activates the cells whose value is not zero."""
    if values.ndim == 0:
        _run(_fill, storage, layout, [values.item()])
    else:
        from_array(storage, layout, np.require(values, layout.dtype.numpy, "A"))


def to_array(storage: Storage, layout: Placement, array: DeviceArray) -> None:
    _run(_to_whole_array, storage, layout, _strides(array), array, writes=False)


def from_array(storage: Storage, layout: Placement, array: DeviceArray | NDArray[Any]) -> None:
    _run(_from_array, storage, layout, _strides(array), array)


def _strides(array: DeviceArray | NDArray[Any]) -> list[int]:
    return [step // array.itemsize for step in array.strides]


def copy(storage: Storage, layout: Placement, source: tuple[Storage, Placement]) -> None:
    """Between sparse fields, at the cost of their active cells. The two may be one."""
    if source[0] is not storage or source[1] is not layout:
        _run(_copy, storage, layout, (), source=source)


def deactivate_all(storage: Storage, cells: Placement) -> None:
    """`cells` are those of a sparse node."""
    _run(_deactivate_all, storage, cells, ())


class _Draft:
    """A kernel on one field."""

    def __init__(self, layout: Placement, nbytes: int) -> None:
        self.b, self.layout = Builder(), layout
        self.field = FieldPlace("field", Buffer("field", "tree", nbytes), layout)
        self.params: list[Param] = []
        self.buffers = [self.field.buffer]
        self.results: tuple[DataType, ...] = ()
        self.source = self.field

    def param(self, name: str, dtype: DataType) -> Op:
        self.params.append(Param(dtype, name=name))
        return self.params[-1]

    def index(self) -> list[Op]:
        return [self.param("index", dense.index_type(self.layout)) for _ in self.layout.shape]

    def array(self) -> ArrayPlace:
        shape = tuple(self.b.const(size, i64) for size in self.layout.shape)
        self.buffers.append(Buffer("array", "array"))
        strides = tuple(self.param("stride", i64) for _ in shape)
        return ArrayPlace("array", self.buffers[-1], self.layout.dtype, shape, strides)

    def active_cells(self, place: FieldPlace | None = None, *, vectorize: bool = True) -> Any:
        place = place or self.field
        bounds = dense.index_bounds(self.b, place.layout)
        return self.b.parallel(
            bounds or [(self.b.const(0, i32), self.b.const(1, i32))],
            follows=place if bounds else None,
            vectorize=vectorize,
        )

    def all_cells(self) -> Any:
        dtype, ranges = dense.index_type(self.layout), zip(self.layout.origin, self.layout.shape, strict=True)
        return self.b.parallel(
            [(self.b.const(low, dtype), self.b.const(low + n, dtype)) for low, n in ranges]
        )

    def positions(self, index: Sequence[Op]) -> list[Op]:
        return [self.b.sub(at, low) for at, low in zip(index, self.layout.origin, strict=True)]


def _read_cell(k: _Draft) -> None:
    k.results = (k.layout.dtype,)
    k.b.return_([k.b.load(k.field, k.index())])


def _write_cell(k: _Draft) -> None:
    k.b.store(k.field, k.index(), k.param("value", k.layout.dtype))


def _fill(k: _Draft) -> None:
    value = k.param("value", k.layout.dtype)
    with k.active_cells() as index:
        k.b.store(k.field, index, value)


def _to_array(k: _Draft) -> None:
    b, array = k.b, k.array()
    with k.active_cells() as index:
        positions = k.positions(index)
        with b.if_(b.all(b.within(at, 0, n - 1) for at, n in zip(positions, k.layout.shape, strict=True))):
            b.store(array, positions, b.load(k.field, index))


def _to_whole_array(k: _Draft) -> None:
    array = k.array()
    with k.all_cells() as index:
        k.b.store(array, k.positions(index), k.b.load(k.field, index))


def _from_array(k: _Draft) -> None:
    b, array = k.b, k.array()
    with k.all_cells() as index:
        value = b.load(array, k.positions(index))
        with b.if_(b.arith("or", b.arith("ne", value, 0), b.arith("ne", b.load(k.field, index), 0))):
            b.store(k.field, index, value)


def _copy(k: _Draft) -> None:
    b = k.b
    with k.active_cells() as index:
        b.store(k.field, index, b.const(0, k.layout.dtype))
    with k.active_cells(k.source) as index:
        value = b.cast(b.load(k.source, index), k.layout.dtype)
        shifts = (to - start for to, start in zip(k.layout.origin, k.source.layout.origin, strict=True))
        with b.if_(b.arith("ne", value, 0)):
            b.store(k.field, list(map(b.add, index, shifts)), value)


def _deactivate_all(k: _Draft) -> None:
    b, layout = k.b, k.layout
    if layout.list_axis is None:
        with k.active_cells(vectorize=False) as index:
            b.emit(ops.Deactivate(void, index, place=k.field))
        return
    with k.active_cells(dataclasses.replace(k.field, layout=layout.without_list()), vectorize=False) as lists:
        index = list(lists[: len(layout.shape) - 1])
        index.insert(layout.list_axis, b.const(layout.origin[layout.list_axis], dense.index_type(layout)))
        b.emit(ops.Deactivate(void, tuple(index), place=k.field))


def _forget(owner: "weakref.ref[Storage]", key: object) -> None:
    if storage := owner():
        _programs.get(storage, {}).pop(key, None)


def _run(
    build: Callable[[_Draft], None],
    storage: Storage,
    layout: Placement,
    params: Sequence[Number],
    *arrays: Any,
    writes: bool = True,
    source: tuple[Storage, Placement] | None = None,
) -> tuple[Number, ...]:
    """These launches are Python's accesses, so no observer or profiler counts them as kernels."""
    settings = config.current()
    if writes:
        storage.announce_write()
    programs = _programs.setdefault(storage, {})
    key = (build, id(layout), source and id(source[1]), settings.backend, settings.options.threads)
    if key not in programs:
        k = _Draft(layout, storage.nbytes)
        storages = {k.field.buffer: storage}
        if source:
            buffer = k.field.buffer if source[0] is storage else Buffer("source", "tree", source[0].nbytes)
            k.source, storages[buffer] = FieldPlace("source", buffer, source[1]), source[0]
            k.buffers = list(storages)
        build(k)
        kernel = Kernel(build.__name__.lstrip("_"), tuple(k.params), tuple(k.buffers), k.results, k.b.body)
        plain = dataclasses.replace(
            settings, options=Options(settings.options.threads), kernel_profiler=False
        )
        programs[key] = Program(
            kernel, storages, plain, on_release=partial(_forget, weakref.ref(storage), key)
        )
    with observer.observing(None):
        results = programs[key].launch(params, arrays)
    if settings.backend == "cuda":
        stream.current().settle()
    return results
