"""What the parts of the vectorizer share: the lanes, which of them are active, and ways to visit them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from labkit.base.scalars import DataType, i32, u1, void
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.vectorize.piecewise_ramp import PiecewiseRamp, Value
from labkit.compiler.ir.builder import NOTHING, Builder
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import Label, Op
from labkit.compiler.ir.places import FieldPlace, Place, base_name, tree_role
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.schedule.cpu_target import Target


class Lanes:
    """A vector's lanes. `mask` has the active ones, of which there is at least one, or is None for all."""

    def __init__(
        self, b: Builder, count: int, target: Target, remarks: list[Remark], *, vector_loads: bool
    ) -> None:
        self.b, self.count, self.target, self.remarks = b, count, target, remarks
        self.vector_loads = vector_loads
        self.mask: Op | None = None
        self.may_collide = False  # Whether two lanes may store to one cell, so that the last must win.
        self.on_conflict: Label | None = None  # What a failed `ConflictTest` leaves.
        self.has_tail = False  # Whether some lanes may stand for no iteration at all.

    def op(self, value: Value) -> Op:
        """A value as a scalar or vector op."""
        return value.vector(self.b) if isinstance(value, PiecewiseRamp) else value

    def vector(self, value: Value) -> Op:
        return vector_ops.splat(self.b, self.op(value), self.count)

    def active(self, condition: Op) -> Op | None:
        """The active lanes in which the condition holds, or None if that is certainly all lanes."""
        if constant(condition) == 1:
            return self.mask
        return condition if self.mask is None else self.b.arith("and", self.mask, condition)

    @contextmanager
    def masked(self, mask: Op | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    @contextmanager
    def each(self, mask: Op | None) -> Iterator[Op]:
        """Open a run-time loop over the lanes of a mask, and give the lane."""
        b = self.b
        lane = b.index(b.const(0, i32), b.const(self.count, i32))
        mask = self.vector(b.const(1, u1) if mask is None else mask)
        with b.region((lane,), keeps=NOTHING) as body:
            yield lane
        b.emit(vector_ops.EachLane(void, (mask,), regions=(body,)))

    def scalars(self, value: Value) -> list[Op]:
        """A scalar for each lane of a value."""
        if isinstance(value, PiecewiseRamp):
            return [self.b.add(base, offset) for base, offset in value.parts]
        return [vector_ops.permute(self.b, [(value, lane)]) for lane in range(self.count)]

    def per_register(self, dtype: DataType) -> int:
        return self.target.vector_bytes // dtype.nbytes

    def transposed(self, rows: Sequence[Op]) -> list[Op]:
        """Transpose each square tile of n vectors, n lanes wide, with shuffles that stay inside a tile."""
        n = len(rows)
        for _ in range(n.bit_length() - 1):
            rows = [
                vector_ops.permute(
                    self.b,
                    [
                        (
                            rows[row // 2 + lane % 2 * (n // 2)],
                            lane - lane % n + row % 2 * (n // 2) + lane % n // 2,
                        )
                        for lane in range(self.count)
                    ],
                )
                for row in range(n)
            ]
        return list(rows)

    def remark_scattered(self, kind: Kind, place: Place, offset: Value) -> None:
        """Tell the user why an access goes lane by lane."""
        name = base_name(place)
        if tree_role(place):
            return
        if not self.vector_loads:
            reason = "vector loads are switched off"
        elif not isinstance(offset, PiecewiseRamp):
            reason = f"the distance between successive iterations' cells of `{name}` is not a known constant"
        elif isinstance(place, FieldPlace) and place.ndim == 2 and place.layout.fastest_axis == 0:
            reason = f"`{name}` is column-major"
        else:
            distance = "far"
            if all(base is offset.parts[0][0] for base, _ in offset.parts):
                gaps = {abs(second - first) for (_, first), (_, second) in pairwise(offset.parts)}
                distance = "up to " * (len(gaps) > 1) + f"{max(gaps) * place.dtype.nbytes} bytes"
            reason = f"successive iterations' cells of `{name}` lie {distance} apart"
        self.remarks.append(Remark.of(kind, self.b.span, name, reason=reason))
