"""Reads which cells of a sparse tree are active, from its bytes. It compiles nothing and changes nothing."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from labkit.layouts.placement import Level, Placement, extract_bits
from labkit.layouts.sparsity import UNIT_BYTES, UNIT_WORDS, HashNode, Sparsity

Integers = NDArray[Any]
Bytes = NDArray[np.uint8]

_CELLS_PER_MASK_WORD = 32


class ActiveCells(NamedTuple):
    """A row of `positions` counts the field's cells from its origin. `addresses` are bytes of the tree."""

    positions: Integers
    addresses: Integers

    def where(self, chosen: NDArray[Any]) -> "ActiveCells":
        return ActiveCells(self.positions[chosen], self.addresses[chosen])


def active_cells(memory: Bytes, placement: Placement, depth: int | None = None) -> ActiveCells:
    """Those of a field, or the first cell of the field in each active cell of its first `depth` levels."""
    words = memory[: len(memory) // 4 * 4].view(np.uint32)
    dtype = np.int32 if max(placement.cells_below(0), default=0) < 1 << 31 else np.int64
    cells = ActiveCells(np.zeros((1, len(placement.shape)), dtype), np.zeros(1, np.int64))
    lengths = None
    for at, level in enumerate(placement.levels[:depth]):
        node, scales = level.sparse, np.array(placement.cells_below(at + 1), dtype)
        if node is None:
            cells = _all_inside(cells, level, scales)
            if lengths is not None:  # This level is a chunk of a dynamic list.
                ((axis, chunk),) = level.extents
                cells = cells.where(cells.positions[:, axis] < np.repeat(lengths, chunk) * scales[axis])
                lengths = None
            continue
        tables = (cells.addresses + node.table_byte) // 4
        if node.kind == "hash":
            cells = _hashed(words, tables, node, placement.axes_above(at + 1), scales)
            continue
        parents, numbers, entries = _entries(words, tables, node.slots)
        if node.kind == "bitmasked":
            holders, bits = np.unpackbits(entries[:, None].view(np.uint8), 1, bitorder="little").nonzero()
            parents, numbers = parents[holders], _CELLS_PER_MASK_WORD * numbers[holders] + bits
            addresses = cells.addresses[parents] + numbers * level.cell_bytes
        else:
            addresses = _handles(entries) * UNIT_BYTES
        lengths = words[tables[parents] - 1].astype(np.int64) if node.kind == "dynamic" else None
        cells = ActiveCells(cells.positions[parents] + _steps(level, numbers, scales), addresses)
    for axis, size in enumerate(placement.shape):
        if axis not in placement.unbounded and size < placement.cells_below(0)[axis]:
            cells = cells.where(cells.positions[:, axis] < size)
    np.add(cells.addresses, placement.first_byte, out=cells.addresses)
    return cells


def cell_addresses(memory: Bytes, placement: Placement) -> Integers:
    """The byte of each cell, as an array of the field's shape. That of an inactive cell is -1."""
    if not placement.is_sparse:
        return placement.element_offsets() * placement.element_type.nbytes
    cells, addresses = active_cells(memory, placement), np.full(placement.shape, -1)
    cells = cells.where(inside(cells.positions, placement.shape))
    addresses[tuple(cells.positions.T)] = cells.addresses
    return addresses


def masked_ranges(memory: Bytes, node: Sparsity) -> tuple[Integers, Integers]:
    """For a bitmasked root, the starts and the stops of ranges of bytes outside which the tree is zero."""
    mask = memory[node.table_byte : node.table_byte + 4 * node.slots].view(np.uint32)
    size = _CELLS_PER_MASK_WORD * node.cell_bytes
    starts = node.cells_byte + size * np.flatnonzero(mask)
    return np.r_[0, starts, node.table_byte], np.r_[node.cells_byte, starts + size, len(memory)]


def inside(positions: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    fits = np.ones(len(positions), np.bool_)
    for along, size in zip(positions.T, shape, strict=True):
        fits &= (along >= 0) & (along < size)
    return fits


def _entries(words: NDArray[np.uint32], tables: Integers, slots: int) -> tuple[Integers, Integers, Any]:
    """For each word of the tables that is not zero: its table, its slot and itself."""
    rows = sliding_window_view(words, slots)[tables]
    parents, numbers = rows.nonzero()
    return parents, numbers, rows[parents, numbers]


def _handles(entries: NDArray[np.uint32]) -> Integers:
    return entries.astype(np.int64) >> 1


def _steps(level: Level, numbers: Integers, scales: Integers) -> Integers:
    """How far the cells with these numbers lie from the first of their container."""
    steps = np.zeros((len(numbers), len(scales)), scales.dtype)
    for entry, (axis, extent) in enumerate(level.extents):
        if level.morton:
            coordinates: Any = extract_bits(numbers, level.morton_masks[entry])  # type: ignore[arg-type]
        else:
            coordinates = numbers // math.prod(n for _, n in level.extents[entry + 1 :]) % extent
        steps[:, axis] = coordinates * scales[axis]
    return steps


def _all_inside(cells: ActiveCells, level: Level, scales: Integers) -> ActiveCells:
    stored = sum(level.morton_masks) + 1 if level.morton else math.prod(n for _, n in level.extents)
    numbers = np.arange(stored)
    steps = _steps(level, numbers, scales)
    for axis, extent in level.extents:  # Z-order pads.
        is_cell = steps[:, axis] < extent * scales[axis]
        numbers, steps = numbers[is_cell], steps[is_cell]
    addresses = np.add.outer(cells.addresses, numbers * level.cell_bytes).ravel()
    return ActiveCells((cells.positions[:, None] + steps).reshape(len(addresses), len(scales)), addresses)


def _hashed(
    words: NDArray[np.uint32], tables: Integers, node: Sparsity, axes: list[int], scales: Integers
) -> ActiveCells:
    found = [_handles(_entries(words, tables, node.slots)[2]) * UNIT_WORDS]
    while len(found[-1]):
        children = _entries(words, found[-1] + HashNode.CHILDREN, HashNode.BLOCK - HashNode.CHILDREN)[2]
        found.append(_handles(children) * UNIT_WORDS)
    entries = np.concatenate(found)
    positions = np.zeros((len(entries), len(scales)), scales.dtype)
    positions[:, axes] = words.view(np.int32)[np.add.outer(entries + HashNode.KEY, range(len(axes)))] >> 1
    addresses = _handles(words[entries + HashNode.BLOCK]) * UNIT_BYTES
    return ActiveCells(positions * scales, addresses).where(addresses > 0)
