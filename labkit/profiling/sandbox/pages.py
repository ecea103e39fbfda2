"""Which bytes of a tree hold something. A sparse tree may reserve gigabytes and touch a few pages."""

import numpy as np
from numpy.typing import NDArray

from labkit.lang.fields.trees import sparse_trees
from labkit.layouts.heap import UNIT_BYTES
from labkit.layouts.tree import TreeLayout
from labkit.runtime.storage.memory import Storage

PAGE_BYTES = 4096

Span = tuple[int, int]


def layout_of(storage: Storage) -> TreeLayout | None:
    """The layout of a sparse tree, or None once no field or node refers to it."""
    return next((tree.layout for tree in sparse_trees() if tree.storage is storage), None)


def occupied_bytes(storage: Storage) -> int:
    return sum(stop - start for start, stop in occupied(storage))


def occupied(storage: Storage, *, ever: bool = False) -> list[Span]:
    """The ranges of bytes that may be non-zero. With `ever`, the heap counts at its largest size."""
    spans = [(part.start, part.stop) for part in storage.copies.parts(ever=ever)]
    if storage.heap is None:
        return spans
    (first, heap_stop), *marks = spans
    heap_start, memory = storage.heap.start * UNIT_BYTES, storage.for_reading()
    # Only whole pages before the heap are looked at.
    count = heap_start // PAGE_BYTES
    pages = memory[: count * PAGE_BYTES].view(np.uint64).reshape(count, PAGE_BYTES // 8)
    holds = _may_hold(storage, count)
    holds[: first // PAGE_BYTES] = False
    for start, stop in _runs(holds):
        holds[start:stop] = pages[start:stop].max(axis=1) > 0
    found = [(start * PAGE_BYTES, stop * PAGE_BYTES) for start, stop in _runs(holds)]
    found.append((count * PAGE_BYTES, heap_stop))
    return [*((max(start, first), stop) for start, stop in found if start < stop), *marks]


def _may_hold(storage: Storage, count: int) -> NDArray[np.bool_]:
    """The mask of a bitmasked root rules out most pages, which then need not be read."""
    layout = layout_of(storage)
    node = layout and layout.cells[layout.root].levels[0].sparse
    if not node:
        return np.ones(count, np.bool_)
    starts, stops = node.kind.used_ranges(storage.for_reading(), node)
    opened, closed = (
        np.bincount(np.minimum(pages, count), minlength=count + 1)
        for pages in (starts // PAGE_BYTES, -(-stops // PAGE_BYTES))
    )
    return np.cumsum(opened - closed)[:count] > 0


def _runs(flags: NDArray[np.bool_]) -> list[list[int]]:
    edges: list[list[int]] = (
        np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    )
    return edges
