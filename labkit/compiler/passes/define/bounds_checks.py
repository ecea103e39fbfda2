"""Puts a `Check` before each write, and under `debug` before each read.

An access out of range does nothing by itself, so after this pass accesses may move or merge while
the report stays at the user's line. Checks that the index analysis decides are never emitted.
"""

from labkit.base.errors import OutOfRangeError
from labkit.compiler.ir import ops
from labkit.compiler.ir.messages import listed
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import FieldPlace, Place
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.indexing import in_range


def insert_bounds_checks(kernel: Kernel, *, debug: bool) -> Kernel:
    return _CheckInsertion(debug).run(kernel)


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
