"""The type in which a buffer is addressed, and the test that indices are in range."""

from collections.abc import Sequence

from labkit.base.scalars import DataType, i32, i64
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import Buffer, FieldPlace, Place


def widened(b: Builder, index: Op) -> Op:
    return b.arith("widen" if index.dtype is i32 else "cast", index, dtype=i64)


def offset_type(buffer: Buffer) -> DataType:
    return i64 if buffer.kind == "array" or buffer.nbytes >= 1 << 30 else i32


def in_range(b: Builder, place: Place, indices: Sequence[Op]) -> Op:
    """Test indices in the address's own type, so that no overflow can come between test and address."""
    if offset_type(place.buffer) is i64:
        indices = [widened(b, index) for index in indices]
    if isinstance(place, FieldPlace):
        return b.all(
            [b.within(index, *limits) for index, limits in zip(indices, place.layout.limits, strict=True)]
        )
    tests = []
    for index, size in zip(indices, place.shape, strict=True):
        if isinstance(size, ops.Const):
            tests.append(b.within(index, 0, int(size.value) - 1))
        else:
            tests += [b.within(index, 0, i64.max), b.arith("lt", index, size)]
    return b.all(tests)
