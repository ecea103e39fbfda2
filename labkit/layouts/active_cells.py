"""Reads which cells of a sparse tree are active, from its bytes. It compiles nothing and changes nothing."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.nodes.kind import Integers
from labkit.layouts.placement import Level, Placement, extract_bits

Bytes = NDArray[np.uint8]


class ActiveCells(NamedTuple):
    """Cells of a field: their positions from its origin, one a row, and their byte addresses in the tree."""

    positions: Integers
    addresses: Integers

    def where(self, chosen: NDArray[Any]) -> "ActiveCells":
        return ActiveCells(self.positions[chosen], self.addresses[chosen])


def active_cells(memory: Bytes, placement: Placement, depth: int | None = None) -> ActiveCells:
    """The active cells of a field. With `depth`, its first cell in each active cell of that many levels."""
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
        active = node.kind.read_active(words, node, cells.addresses)
        if node.kind.has_keys:
            axes = placement.axes_above(at + 1)
            positions = np.zeros((len(active.numbers), len(scales)), dtype)
            positions[:, axes] = active.numbers[:, : len(axes)] * scales[axes]
        else:
            positions = cells.positions[active.containers] + _displacements(level, active.numbers, scales)
        cells, lengths = ActiveCells(positions, active.addresses), active.lengths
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


def inside(positions: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    fits = np.ones(len(positions), np.bool_)
    for along, size in zip(positions.T, shape, strict=True):
        fits &= (along >= 0) & (along < size)
    return fits


def _displacements(level: Level, numbers: Integers, scales: Integers) -> Integers:
    """How far the cells with these numbers lie from the first of their container."""
    displacements = np.zeros((len(numbers), len(scales)), scales.dtype)
    for entry, (axis, extent) in enumerate(level.extents):
        if level.morton:
            coordinates: Any = extract_bits(numbers, level.morton_masks[entry])  # type: ignore[arg-type]
        else:
            coordinates = numbers // math.prod(n for _, n in level.extents[entry + 1 :]) % extent
        displacements[:, axis] = coordinates * scales[axis]
    return displacements


def _all_inside(cells: ActiveCells, level: Level, scales: Integers) -> ActiveCells:
    stored = sum(level.morton_masks) + 1 if level.morton else math.prod(n for _, n in level.extents)
    numbers = np.arange(stored)
    displacements = _displacements(level, numbers, scales)
    for axis, extent in level.extents:  # Z-order pads.
        is_cell = displacements[:, axis] < extent * scales[axis]
        numbers, displacements = numbers[is_cell], displacements[is_cell]
    addresses = np.add.outer(cells.addresses, numbers * level.cell_bytes).ravel()
    return ActiveCells(
        (cells.positions[:, None] + displacements).reshape(len(addresses), len(scales)), addresses
    )
