"""Lays out the memory in which a pass keeps its own copies of some fields, and a launch's scratch."""

import math
from collections.abc import Sequence
from dataclasses import replace

from labkit.compiler.ir import ops
from labkit.compiler.ir.places import Buffer, FieldPlace
from labkit.layouts.placement import Level, Placement

_LINE_BYTES = 64
_BUFFER_ALIGNMENT = 256


def arrange(kernel: ops.Kernel, source: ops.Kernel, *, with_shared: bool = False) -> tuple[list[int], int]:
    """The offset in the scratch pool of each buffer that passes added to `source`, and the zeroed bytes.

    Zeroed buffers lie above offset 0, and the others below. Two share memory if their tasks do not overlap.
    `with_shared` is for GPU code that runs on the host, which has no shared memory of its own.
    """
    added = kernel.buffers[len(source.buffers) :]
    lifetimes = _lifetimes(kernel) if added else {}
    if with_shared:
        lifetimes |= {each: (0, len(kernel.body.ops)) for each in added if each.kind == "shared"}
    ends: dict[Buffer, int] = {}
    offsets = dict.fromkeys(added, 0)
    for buffer, (first, _) in lifetimes.items():
        if buffer in offsets:
            alive = [
                other for other in ends if other.zeroed == buffer.zeroed and lifetimes[other][1] >= first
            ]
            start = max(map(ends.__getitem__, alive), default=0)
            ends[buffer] = start + buffer.nbytes + -buffer.nbytes % _BUFFER_ALIGNMENT
            offsets[buffer] = start if buffer.zeroed else -ends[buffer]
    return list(offsets.values()), max((end for buffer, end in ends.items() if buffer.zeroed), default=0)


def _lifetimes(kernel: ops.Kernel) -> dict[Buffer, tuple[int, int]]:
    """The first and the last task that uses each scratch buffer, in the order of the first."""
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for position, task in enumerate(kernel.body.ops):
        for op in task.regions[0].walk():
            if isinstance(op, ops.Access) and op.place.buffer.kind == "scratch":
                first, _ = lifetimes.get(op.place.buffer, (position, position))
                lifetimes[op.place.buffer] = first, position
                if isinstance(task, ops.Cleanup):  # It may run after any task.
                    lifetimes[op.place.buffer] = 0, len(kernel.body.ops)
    return dict(sorted(lifetimes.items(), key=lambda item: item[1][0]))


def cell_set(place: FieldPlace) -> object:
    """A key that is equal for fields whose loops visit the same cells."""
    layout = place.layout
    nodes = [(node, *layout.cells_below(depth + 1)) for depth, node in layout.sparse_nodes]
    return layout.shape, layout.origin, place.buffer if nodes else None, *nodes


def interleaved(
    name: str, fields: Sequence[str], each: Placement, *, zeroed: bool = False
) -> list[FieldPlace]:
    """A new buffer, in which every cell holds all the fields. `each` is one of them alone, in one level."""
    size = each.dtype.nbytes
    return _places(name, fields, each, size * len(fields), size, zeroed=zeroed)


def local(
    name: str,
    fields: Sequence[str],
    each: Placement,
    workers: int | None,
    *,
    interleave: bool,
    zeroed: bool = False,
) -> list[FieldPlace]:
    """Copies for each of the CPU's `workers`, whose number is one more index, the first.

    With None they are a GPU's shared memory, in which the fields always lie one after another.
    """
    size = each.dtype.nbytes
    if workers and interleave:
        # The CPU moves four adjacent numbers at once, so three get a fourth beside them.
        cell_bytes = size * (len(fields) + (len(fields) % 4 == 3))
        return _places(name, fields, each, cell_bytes, size, workers, zeroed=zeroed)
    return _places(
        name, fields, each, size, size * _stored_cells(each), workers, is_shared=not workers, zeroed=zeroed
    )


def _stored_cells(each: Placement) -> int:
    return math.prod(count for _, count in each.levels[0].extents)


def _places(
    name: str,
    fields: Sequence[str],
    each: Placement,
    cell_bytes: int,
    field_step: int,
    workers: int | None = None,
    *,
    is_shared: bool = False,
    zeroed: bool,
) -> list[FieldPlace]:
    nbytes = max(cell_bytes * _stored_cells(each), field_step * len(fields))
    extents = tuple((axis + bool(workers), count) for axis, count in each.levels[0].extents)
    layout = replace(each, levels=(Level(extents, False, cell_bytes),))
    if workers:
        # Whole cache lines, and two more, which the prefetcher would take from the next worker.
        nbytes += -nbytes % _LINE_BYTES + 2 * _LINE_BYTES
        levels = (Level(((0, workers),), False, nbytes), *layout.levels)
        layout = Placement(each.dtype, (workers, *each.shape), (0, *each.origin), levels, 0)
    buffer = Buffer(name, "shared" if is_shared else "scratch", nbytes * (workers or 1), zeroed)
    return [
        FieldPlace(field, buffer, replace(layout, first_byte=number * field_step))
        for number, field in enumerate(fields)
    ]
