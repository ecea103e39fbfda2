"""The small kernels through which Python reaches fields, with IR that is built here and not from source."""

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

from labkit.base.scalars import DataType, Number, f64, i32, i64, void
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Op, Param
from labkit.compiler.ir.places import ArrayPlace, Buffer, FieldPlace
from labkit.compiler.options import Options
from labkit.compiler.passes import dense
from labkit.layouts.placement import Placement
from labkit.runtime import config, pending
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import Array, DeviceArray
from labkit.runtime.cuda.executable import CudaExecutable
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage

Fields = Sequence[tuple[Storage, Placement]]

_programs: "weakref.WeakKeyDictionary[Storage, dict[object, Program]]" = weakref.WeakKeyDictionary()


class KernelDraft:
    """A kernel on some fields that is being built. Its loops run over the first field."""

    def __init__(self, fields: Sequence[tuple[Buffer, Placement]]) -> None:
        self.b, self.layout = Builder(), fields[0][1]
        self.fields = [FieldPlace("field", tree, layout) for tree, layout in fields]
        self.params: list[Param] = []
        self.buffers = list(dict.fromkeys(tree for tree, _ in fields))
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
        if not (self.layout.packing or self.layout.is_sparse):
            return self.active_cells()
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


def read_cell(k: KernelDraft) -> None:
    k.results = tuple(field.dtype for field in k.fields)
    k.b.return_(k.load(k.fields, k.index()))


def write_cell(k: KernelDraft) -> None:
    k.store(k.fields, k.index(), k.values())


def fill(k: KernelDraft) -> None:
    values = k.values()
    with k.active_cells() as index:
        k.store(k.fields, index, values)


def active_cells_to_array(k: KernelDraft) -> None:
    b, arrays = k.b, k.arrays()
    with k.active_cells() as index:
        positions = k.positions(index)
        with b.if_(b.all(b.within(at, 0, n - 1) for at, n in zip(positions, k.layout.shape, strict=True))):
            k.store(arrays, positions, k.load(k.fields, index))


def to_array(k: KernelDraft) -> None:
    arrays = k.arrays()
    with k.all_cells() as index:
        k.store(arrays, k.positions(index), k.load(k.fields, index))


def from_array(k: KernelDraft) -> None:
    b, arrays = k.b, k.arrays()
    with k.all_cells() as index:
        values = k.load(arrays, k.positions(index))
        with b.if_(k.any_of(values + k.load(k.fields, index)) if k.layout.is_sparse else b.all([])):
            k.store(k.fields, index, values)


def copy(k: KernelDraft) -> None:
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


def copy_dense(k: KernelDraft) -> None:
    with k.active_cells() as index:
        k.store(k.fields[:1], index, k.load(k.fields[1:], index))


def find_outside(k: KernelDraft) -> None:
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


def deactivate_all(k: KernelDraft) -> None:
    b, layout, (cells,) = k.b, k.layout, k.fields
    if layout.list_axis is None:
        with k.active_cells(vectorize=False) as index:
            b.emit(ops.Deactivate(void, index, place=cells))
        return
    with k.active_cells(dataclasses.replace(cells, layout=layout.without_list()), vectorize=False) as lists:
        index = list(lists[: len(layout.shape) - 1])
        index.insert(layout.list_axis, b.const(layout.origin[layout.list_axis], dense.index_type(layout)))
        b.emit(ops.Deactivate(void, tuple(index), place=cells))


Build = Callable[[KernelDraft], None]


def _kernel(build: Build, fields: Sequence[tuple[Buffer, Placement]]) -> Kernel:
    build(k := KernelDraft(fields))
    return Kernel(build.__name__, tuple(k.params), tuple(k.buffers), k.results, k.b.body)


def _forget(owner: "weakref.ref[Storage]", key: object) -> None:
    if storage := owner():
        _programs.get(storage, {}).pop(key, None)


def run(
    build: Build,
    fields: Fields,
    params: Sequence[Number],
    arrays: Sequence[Array] = (),
    *,
    writes: bool = True,
) -> tuple[Number, ...]:
    """Run the kernel that `build` makes, on the current back end, or on the GPU if `arrays` are there."""
    settings, storage = config.current(), fields[0][0]
    backend = "cuda" if arrays and isinstance(arrays[0], DeviceArray) else settings.backend
    if writes:
        storage.announce_launch()
    programs = _programs.setdefault(storage, {})
    key = (build, *[id(layout) for _, layout in fields], backend, settings.options.threads)
    if key not in programs:
        trees = {tree: Buffer("field", "tree", tree.nbytes) for tree, _ in fields}
        options = Options(settings.options.threads, fast_math=False)  # A copy must keep subnormal numbers.
        programs[key] = Program(
            _kernel(build, [(trees[tree], layout) for tree, layout in fields]),
            {buffer: tree for tree, buffer in trees.items()},
            dataclasses.replace(settings, backend=backend, options=options),
            on_release=partial(_forget, weakref.ref(storage), key),
            internal=True,
        )
    results = programs[key].launch(params, arrays)
    if backend == "cuda" and not pending.launches:
        stream.current().settle()
    return results


def run_on_gpu(
    build: Build,
    storage: Storage,
    layout: Placement,
    params: Sequence[Number],
    arrays: Sequence[Array] = (),
    *,
    writes: bool = True,
) -> None:
    """As `run`, for one plain field. All fields of one layout share a kernel, as NVRTC is slow."""
    if writes:
        storage.announce_write()
    # With the field's start in the address, the components of a vector field share one kernel too.
    address = storage.copies.on_device(writes=writes) + layout.first_byte
    settings, queue = config.current(), stream.current()
    rebased = dataclasses.replace(layout, first_byte=0)
    shared = _shared(build, rebased, storage.nbytes, queue, settings.offline_cache, settings.cache_folder)
    shared.run(params, [address], arrays)
    if not writes:
        queue.settle()


@lru_cache(64)
def _shared(
    build: Build, layout: Placement, nbytes: int, _: stream.Stream, offline_cache: bool, cache_folder: Any
) -> CudaExecutable:
    settings = config.Config("cuda", offline_cache=offline_cache, cache_folder=cache_folder)
    return CudaExecutable(_kernel(build, [(Buffer("field", "tree", nbytes), layout)]), settings)
