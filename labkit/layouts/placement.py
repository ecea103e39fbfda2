"""Where the cells of one scalar field lie in its tree's memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import DataType, u8
from labkit.layouts.heap import UNBOUNDED, Heap
from labkit.layouts.nodes import SparseNode
from labkit.layouts.packing import Packing


@dataclass(frozen=True)
class Level:
    """One node on the way from the root to a field.

    `extents` holds (axis of the field, cells along it), from the slowest in memory to the fastest.
    Under `morton`, the bits of the coordinates are interleaved instead. Where the node allocates blocks,
    `cell_bytes` is the stride in its table, and the levels below count from the start of a block. The cells
    of a quantized array lie in one word, so their `cell_bytes` is 0.
    """

    extents: tuple[tuple[int, int], ...]
    morton: bool
    cell_bytes: int
    sparse: SparseNode | None = None

    @cached_property
    def morton_masks(self) -> tuple[int, ...]:
        """For each entry of `extents`, the bits of the Z-order cell number that hold its coordinate."""
        widths = [(extent - 1).bit_length() for _, extent in self.extents]
        masks, position = [0] * len(widths), 0
        for bit in range(max(widths, default=0)):
            for entry in reversed(range(len(widths))):
                if bit < widths[entry]:
                    masks[entry] |= 1 << position
                    position += 1
        return tuple(masks)


def deposit_bits(value: Any, mask: int) -> Any:
    """Spread the low bits of `value`, an integer or an array of them, over the set bits of `mask`."""
    positions = [position for position in range(mask.bit_length()) if mask >> position & 1]
    return sum(((value >> bit & 1) << position for bit, position in enumerate(positions)), value & 0)


def extract_bits(value: int, mask: int) -> int:
    """Pack the bits of `value` that `mask` selects."""
    positions = [position for position in range(mask.bit_length()) if mask >> position & 1]
    return sum((value >> position & 1) << bit for bit, position in enumerate(positions))


@dataclass(frozen=True)
class Digit:
    """One level's part of one coordinate: `coordinate // divisor % extent`.

    It adds `stride` elements to the address, after being spread over `morton_mask` if there is one.
    """

    axis: int
    divisor: int
    extent: int
    stride: int
    morton_mask: int = 0


@dataclass(frozen=True)
class Placement:
    """The layout of a scalar field. Valid indices run from `origin` to `origin + shape`.

    The levels may hold more cells than `shape`; that padding is invisible. Along `unbounded` axes, indices
    outside the shape are valid too. A field that `is_sparse` has no fixed addresses.

    A quantized field has a `packing`. Its `dtype` is the compute type, and its elements are the words.
    """

    dtype: DataType
    shape: tuple[int, ...]
    origin: tuple[int, ...]
    levels: tuple[Level, ...]
    first_byte: int
    heap: Heap | None = None
    unbounded: tuple[int, ...] = ()
    packing: Packing | None = None

    @classmethod
    def plain(
        cls,
        dtype: DataType,
        shape: tuple[int, ...],
        origin: tuple[int, ...] | None = None,
        extents: Iterable[tuple[int, int]] | None = None,
    ) -> "Placement":
        """A dense field with a buffer to itself. It is row-major, unless it is given a level's `extents`."""
        level = Level(tuple(extents or enumerate(shape)), False, dtype.nbytes)
        return cls(dtype, shape, origin or (0,) * len(shape), (level,), 0)

    @property
    def element_type(self) -> DataType:
        return self.packing.word.dtype if self.packing else self.dtype

    @property
    def word_extents(self) -> tuple[tuple[int, int], ...]:
        """The extents of the quantized array that holds the cells, if one does."""
        last = self.levels[-1] if self.levels else None
        return last.extents if last and not last.sparse and not last.cell_bytes else ()

    @cached_property
    def unpacked(self) -> "Placement":
        """The plain field that has each cell's whole word at the cell's index."""
        return replace(self, dtype=self.element_type, packing=None)

    @cached_property
    def words(self) -> "Placement":
        """The plain field of the words. Along the axes of a quantized array, it counts them from 0."""
        counts = dict(self.word_extents)
        return replace(
            self.unpacked,
            shape=tuple(size // counts.get(axis, 1) for axis, size in enumerate(self.shape)),
            origin=tuple(low * (axis not in counts) for axis, low in enumerate(self.origin)),
            levels=self.levels[:-1] if counts else self.levels,
        )

    @cached_property
    def is_sparse(self) -> bool:
        return any(level.sparse for level in self.levels)

    @cached_property
    def sparse_nodes(self) -> list[tuple[int, SparseNode]]:
        """The sparse nodes on the field's path, each with the depth of its level, from the root down."""
        return [(depth, level.sparse) for depth, level in enumerate(self.levels) if level.sparse]

    @property
    def activated_together(self) -> tuple[int, ...]:
        """Along each axis of a sparse field, how many cells one activation covers."""
        depth, node = self.sparse_nodes[-1]
        return tuple(self.cells_below(depth + node.kind.levels))

    @property
    def fastest_axis(self) -> int | None:
        """The axis along which neighbours lie side by side in memory."""
        digits = [digit for level in self.digits for digit in level]
        return digits[-1].axis if digits else None

    @property
    def is_row_major(self) -> bool:
        """Whether it has one level, in which the last axis is the fastest."""
        return len(self.levels) == 1 and self.fastest_axis == len(self.shape) - 1

    @cached_property
    def limits(self) -> tuple[tuple[int, int], ...]:
        """The first and the last valid index along each axis."""
        return tuple(
            (low - UNBOUNDED, low + UNBOUNDED - 1) if axis in self.unbounded else (low, low + size - 1)
            for axis, (low, size) in enumerate(zip(self.origin, self.shape, strict=True))
        )

    @property
    def list_axis(self) -> int | None:
        """For the cells of a dynamic node, the axis along which its lists run."""
        outer = self.levels[-2] if self.levels[1:] else None
        return outer.extents[0][0] if outer and outer.sparse and outer.sparse.kind.is_list else None

    def without_list(self) -> "Placement":
        """For the cells of a dynamic node, those of the node that holds its lists."""
        kept = self.axes_above(len(self.levels) - 2)
        levels = tuple(
            replace(level, extents=tuple((kept.index(axis), n) for axis, n in level.extents))
            for level in self.levels[:-2]
        )
        shape, origin = (tuple(each[axis] for axis in kept) for each in (self.shape, self.origin))
        return Placement(u8, shape, origin, levels, 0, self.heap, tuple(map(kept.index, self.unbounded)))

    def axes_above(self, depth: int) -> list[int]:
        """The axes that the first `depth` levels use."""
        return sorted({axis for level in self.levels[:depth] for axis, _ in level.extents})

    def cells_below(self, depth: int) -> list[int]:
        """How many of the field's cells lie along each axis of one cell of the first `depth` levels."""
        extents = [extent for level in self.levels[depth:] for extent in level.extents]
        return [math.prod(n for a, n in extents if a == axis) for axis in range(len(self.shape))]

    def between(self, first: int, last: int) -> "Placement":
        """Some of the levels, as a dense field of their own."""
        levels = tuple(replace(level, sparse=None) for level in self.levels[first:last])
        sizes = zip(self.cells_below(first), self.cells_below(last), strict=True)
        return Placement(
            u8, tuple(outer // inner for outer, inner in sizes), (0,) * len(self.shape), levels, 0
        )

    @cached_property
    def byte_digits(self) -> tuple[tuple[Digit, ...], ...]:
        """`digits`, with strides in bytes."""
        return replace(self, dtype=u8, packing=None).digits

    @cached_property
    def digits(self) -> tuple[tuple[Digit, ...], ...]:
        """The digits of each level, from the root down."""
        below = [1] * len(self.shape)
        levels = []
        for level in reversed(self.levels):
            stride, digits = level.cell_bytes // self.element_type.nbytes, []
            for entry, (axis, extent) in reversed(list(enumerate(level.extents))):
                mask = level.morton_masks[entry] if level.morton else 0
                if extent != 1:
                    digits.append(Digit(axis, below[axis], extent, stride, mask))
                below[axis] *= max(extent, 1)
                stride *= 1 if level.morton else extent
            levels.append(tuple(reversed(digits)))
        return tuple(reversed(levels))

    @property
    def first_element(self) -> int:
        return self.first_byte // self.element_type.nbytes

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    def axis_offset(self, axis: int, position: Any) -> Any:
        """What a position along one axis, counted from the origin, adds to the address, in elements."""
        offset = position * 0
        for digits in self.digits:
            for digit in digits:
                if digit.axis == axis:
                    part = position // digit.divisor % digit.extent
                    part = deposit_bits(part, digit.morton_mask) if digit.morton_mask else part
                    offset = offset + part * digit.stride
        return offset

    def element_offset(self, index: tuple[int, ...]) -> int:
        """The address of a valid index, in elements from the start of the tree."""
        parts = (self.axis_offset(axis, at - self.origin[axis]) for axis, at in enumerate(index))
        return self.first_element + int(sum(parts))

    def element_offsets(self) -> NDArray[np.int64]:
        """The address of every cell, as an array of the field's shape."""
        offsets = np.full((), self.first_element, np.int64)
        for axis, size in enumerate(self.shape):
            offsets = np.add.outer(offsets, self.axis_offset(axis, np.arange(size, dtype=np.int64)))
        return offsets

    def contains(self, index: tuple[int, ...]) -> bool:
        return all(low <= at <= high for at, (low, high) in zip(index, self.limits, strict=True))
