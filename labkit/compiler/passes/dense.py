"""The lowering of dense nodes: from indices to an address, and from loop counters to indices."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from labkit.base.scalars import DataType, i32, i64
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace
from labkit.layouts.placement import Digit, Placement


def index_type(layout: Placement) -> DataType:
    """The type of the indices of a struct-for."""
    return i32 if all(i32.min <= low and high < i32.max for low, high in layout.limits) else i64


def index_bounds(b: Builder, layout: Placement) -> list[tuple[Op, Op]]:
    dtype = index_type(layout)
    return [(b.const(low, dtype), b.const(high + 1, dtype)) for low, high in layout.limits]


@contextmanager
def each_cell(b: Builder, layout: Placement, follows: FieldPlace | None = None) -> Iterator[tuple[Op, ...]]:
    """Open a parallel loop over a field's indices, of which it may have none."""
    bounds = index_bounds(b, layout)
    once = [(b.const(0, i32), b.const(1, i32))]
    with b.parallel(bounds or once, follows=follows if bounds else None) as at:
        yield at[: len(bounds)]


def element_offset(b: Builder, layout: Placement, positions: Sequence[Op], dtype: DataType) -> Op:
    """The address of the cell at `positions`, counted from the origin. Out of range it means nothing."""
    digits = [digit for level in layout.digits for digit in level]
    return b.add(digit_sum(b, digits, positions, dtype, set()), layout.first_element)


def digit_sum(
    b: Builder, digits: list[Digit], positions: Sequence[Op], dtype: DataType, continued: set[int]
) -> Op:
    """What these digits add to an address. The `continued` axes have higher digits elsewhere."""
    offset: Op = b.const(0, dtype)
    for digit in _merged(digits):
        part = b.arith("floordiv", positions[digit.axis], digit.divisor)
        if digit.axis in continued:
            part = b.arith("mod", part, digit.extent)
        continued = continued | {digit.axis}
        if digit.morton_mask:
            part = b.arith("deposit", part, digit.morton_mask)
        offset = b.add(offset, b.mul(part, digit.stride))
    return offset


def _merged(digits: list[Digit]) -> list[Digit]:
    """Join successive digits of one axis where the memory between them is contiguous."""
    merged: list[Digit] = []
    for digit in digits:
        outer = merged[-1] if merged else None
        if (
            outer is not None
            and outer.axis == digit.axis
            and not (outer.morton_mask or digit.morton_mask)
            and outer.stride == digit.stride * digit.extent
        ):
            merged[-1] = replace(digit, extent=outer.extent * digit.extent)
        else:
            merged.append(digit)
    return merged


def _counters(layout: Placement) -> list[list[Digit]]:
    """The digits that each loop counter drives: one, or all those of a Z-order level."""
    counters: list[list[Digit]] = []
    for digits in layout.digits:
        if len(digits) > 1 and digits[0].morton_mask:
            counters.append(list(digits))
        else:
            counters += [[replace(digit, morton_mask=0)] for digit in digits]
    return counters


def counter_extents(layout: Placement) -> list[int]:
    """Nested loops of these lengths, the outermost first, visit the field in memory order."""
    if layout.cells == 0:
        return [0]
    return [
        sum(d.morton_mask for d in digits) + 1 if digits[1:] else digits[0].extent
        for digits in _counters(layout)
    ]


def counter_bounds(b: Builder, layout: Placement) -> list[tuple[Op, Op]]:
    extents = counter_extents(layout) or [1]
    dtype = i64 if max(extents) > i32.max else index_type(layout)
    return [(b.const(0, dtype), b.const(extent, dtype)) for extent in extents]


def cell_at(b: Builder, layout: Placement, counters: Sequence[Op]) -> tuple[list[Op], Op]:
    """The indices that the loop counters stand for, and whether that is a cell and not padding."""
    positions: list[Op] = [b.const(0, counters[0].dtype)] * len(layout.shape)
    real = []
    for counter, digits in zip(counters, _counters(layout), strict=False):
        for digit in digits:
            part = counter
            if digit.morton_mask:
                part = b.arith("extract", counter, digit.morton_mask)
                real.append(b.within(part, 0, digit.extent - 1))
            positions[digit.axis] = b.add(positions[digit.axis], b.mul(part, digit.divisor))
    real += [b.within(position, 0, size - 1) for position, size in zip(positions, layout.shape, strict=True)]
    dtype = index_type(layout)
    indices = [b.add(b.cast(at, dtype), low) for at, low in zip(positions, layout.origin, strict=True)]
    return indices, b.all(real)


@contextmanager
def serial_walk(b: Builder, layout: Placement) -> Iterator[list[Op]]:
    """Open serial loops over the cells of a field, in memory order, and give the indices."""
    with ExitStack() as nest:
        counters = [nest.enter_context(b.for_(*bounds)) for bounds in counter_bounds(b, layout)]
        indices, is_cell = cell_at(b, layout, counters)
        with b.if_(is_cell):
            yield indices
