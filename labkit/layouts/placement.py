"""Where the cells of one scalar field lie in its tree's memory."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.types.scalars import DataType


@dataclass(frozen=True)
class Level:
    """One node on the way from the root to a field.

    `extents` holds (axis of the field, cells along it), from the slowest in memory to the fastest.
    Under `morton`, the bits of the coordinates are interleaved instead.
    """

    extents: tuple[tuple[int, int], ...]
    morton: bool
    cell_bytes: int

    @cached_property
    def morton_masks(self) -> tuple[int, ...]:
        """For each entry of `extents`, the bits of the Z-order cell number that hold its coordinate."""
        return morton_masks([extent for _, extent in self.extents])


def morton_masks(extents: list[int]) -> tuple[int, ...]:
    widths = [(extent - 1).bit_length() for extent in extents]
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

    The levels may hold more cells than `shape`; that padding is invisible.
    """

    dtype: DataType
    shape: tuple[int, ...]
    origin: tuple[int, ...]
    levels: tuple[Level, ...]
    first_byte: int

    @cached_property
    def digits(self) -> tuple[tuple[Digit, ...], ...]:
        """The digits of each level, from the root down."""
        below = [1] * len(self.shape)
        levels = []
        for level in reversed(self.levels):
            stride, digits = level.cell_bytes // self.dtype.nbytes, []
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
        return self.first_byte // self.dtype.nbytes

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
        return all(0 <= at - low < n for at, low, n in zip(index, self.origin, self.shape, strict=True))
