"""The memory of a block: its shared arrays, and on the CPU what its threads keep from segment to segment."""

from collections import defaultdict
from collections.abc import Sequence

from labkit.base.errors import TaichiCompilationError, describe
from labkit.base.scalars import DataType, i32
from labkit.compiler import scratch
from labkit.compiler.ir import ops, simt
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.loop_plan import ONE_THREAD
from labkit.compiler.ir.ops import IntInfo, Op
from labkit.compiler.ir.places import Buffer, FieldPlace, Place, ThreadPlace
from labkit.compiler.schedule.gpu_target import WARP, GpuTarget
from labkit.layouts.placement import Placement

_ROWS_IN_A_BUFFER = 8  # Each buffer takes a register for its address.


def _shared_arrays(loop: ops.Parallel) -> dict[Buffer, list[FieldPlace]]:
    """The components of each shared array that the loop uses."""
    arrays = defaultdict[Buffer, list[FieldPlace]](list)
    used = (op.place for op in loop.body.walk() if isinstance(op, ops.Access) and simt.is_shared(op))
    for place in dict.fromkeys(used):
        assert isinstance(place, FieldPlace)
        arrays[place.buffer].append(place)
    return arrays


def require_room(loop: ops.Parallel, gpu: GpuTarget) -> None:
    needed = sum(buffer.nbytes for buffer in _shared_arrays(loop))
    if needed > gpu.most_shared_bytes:
        problem = f"the shared arrays of this loop take {needed:,} bytes"
        problem += f", but a block on sm_{gpu.architecture} has room for {gpu.most_shared_bytes:,}"
        raise TaichiCompilationError(describe(problem, loop.span, "use smaller tiles, or a narrower type"))


class BlockMemory:
    """Each of the CPU's `workers` has its own, for the block that it is running. With None, it is a GPU's."""

    def __init__(self, b: Builder, loop: ops.Parallel, threads: int, workers: int | None) -> None:
        self.b, self.threads, self.workers = b, threads, workers
        self.owner = (b.emit(ops.Worker(i32, info=IntInfo(0, workers - 1))),) if workers else ()
        self.arrays = _shared_arrays(loop)
        self.buffers: list[Buffer] = [] if workers else list(self.arrays)
        self.copies: dict[Place, FieldPlace] = {}
        self._free_rows = defaultdict[DataType, list[FieldPlace]](list)
        for places in self.arrays.values():
            copies = places
            if workers:  # With the components apart, neighbouring threads reach neighbouring cells.
                each = Placement.plain(places[0].dtype, places[0].layout.shape)
                copies = self._allocate("shared", [place.name for place in places], each)
            self.copies.update(zip(places, copies, strict=True))

    def _allocate(self, name: str, names: list[str], each: Placement) -> list[FieldPlace]:
        places = scratch.local(name, names, each, self.workers, interleave=False)
        self.buffers.append(places[0].buffer)
        return places

    def clear_shared(self) -> None:
        """These stores belong to no line of the source."""
        b, span = self.b, self.b.span
        b.span = None
        for places in self.arrays.values():
            bounds = [(b.const(0, i32), b.const(size, i32)) for size in places[0].layout.shape]
            with b.parallel(bounds, ONE_THREAD) as cell:
                for place in places:
                    self.store(self.copies[place], cell, b.const(0, place.dtype))
        b.span = span

    def table(self, dtype: DataType, shape: tuple[int, ...], count: int = 1) -> list[FieldPlace]:
        """Places with one more axis, for the thread. It has room for a shuffle to reach past both ends."""
        each = Placement.plain(dtype, (*shape, self.threads + 2 * WARP), (*(0 for _ in shape), -WARP))
        places = self._allocate("threads", ["locals"] * count, each)
        return [ThreadPlace(place.name, place.buffer, place.layout) for place in places]

    def row(self, dtype: DataType) -> FieldPlace:
        """A new place with a cell for each thread."""
        if not self._free_rows[dtype]:
            self._free_rows[dtype] = self.table(dtype, (), _ROWS_IN_A_BUFFER)
        return self._free_rows[dtype].pop(0)

    def load(self, place: FieldPlace, cell: Sequence[Op]) -> Op:
        return self.b.load(place, (*self.owner, *cell))

    def store(self, place: FieldPlace, cell: Sequence[Op], value: Op) -> None:
        self.b.store(place, (*self.owner, *cell), value)

    def update(self, kind: str, place: FieldPlace, cell: Sequence[Op], value: Op) -> Op:
        args = (value, *self.owner, *cell)
        return self.b.emit(ops.Atomic(place.dtype, args, place=place, kind=kind, contended=not self.workers))
