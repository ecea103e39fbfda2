"""Puts a `Check` before each write, and under `debug` before each read.

An access out of range does nothing by itself, so after this pass accesses may move or merge while
the report stays at the user's line. Checks that the index analysis decides are never emitted.
"""

from collections.abc import Sequence

from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Op, Slot
from labkit.compiler.ir.places import Buffer, FieldPlace, Place
from labkit.compiler.ir.rewriter import Rewriter
from labkit.types.errors import OutOfRangeError
from labkit.types.scalars import DataType, i32, i64


def insert_bounds_checks(kernel: Kernel, *, debug: bool) -> Kernel:
    return _CheckInsertion(debug).run(kernel)


def widened(b: Builder, index: Op) -> Op:
    return b.arith("widen" if index.dtype is i32 else "cast", index, dtype=i64)


def offset_type(buffer: Buffer) -> DataType:
    return i64 if buffer.kind == "array" or buffer.nbytes >= 1 << 30 else i32


def in_range(b: Builder, place: Place, indices: Sequence[Op]) -> Op:
    """The test sees the indices as the address will, so that no overflow can come between the two."""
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


def listed(values: Sequence[Op]) -> list[str | Slot]:
    return [part for value in values for part in (", ", Slot(value.dtype))][1:]


class _CheckInsertion(Rewriter):
    def __init__(self, debug: bool) -> None:
        super().__init__()
        self.debug = debug

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Store | ops.Atomic):
            self.check("write to", op.place, self.args(op)[1:])
        elif isinstance(op, ops.Activate | ops.Append):
            self.check("activation of", op.place, self.args(op))
        elif isinstance(op, ops.Load) and self.debug:
            self.check("read of", op.place, self.args(op))
        return super().rewrite(op)

    def check(self, action: str, place: Place, indices: tuple[Op, ...]) -> None:
        message = [
            f"{action} `{place.name}` at index [",
            *listed(indices),
            "] is out of range: its shape is ",
        ]
        values = list(indices)
        if isinstance(place, FieldPlace):
            layout = place.layout
            if layout.unbounded:
                message[-1] = (
                    f"] is out of range: its indices have the limits {layout.limits}, and its shape is "
                )
            message.append(
                f"{layout.shape}, from {layout.origin}" if any(layout.origin) else str(layout.shape)
            )
        else:
            message += ["(", *listed(place.shape), ",)" if place.ndim == 1 else ")"]
            values += map(self.value, place.shape)
        hint = "test the index first, or clamp it with `ti.min` and `ti.max`"
        condition = in_range(self.b, place, indices)
        self.b.check(condition, OutOfRangeError, tuple(message), values, hint=hint, fatal=False)
