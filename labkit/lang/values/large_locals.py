"""Local vectors and matrices that are too large to choose an entry of with one `select` for each."""

import math
from collections import Counter
from collections.abc import Sequence

from labkit.base.scalars import i32, void
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.local_arrays import AtomicAt, GetAt, LocalArray, SetAt
from labkit.compiler.ir.ops import Op
from labkit.lang.core import tracing
from labkit.lang.values.arithmetic import Expr
from labkit.lang.values.components import DynamicIndex, Shape
from labkit.lang.values.references import Local, MatrixReference, Reference, ScalarReference, combined, gather

MOST_IN_REGISTERS, MOST_IN_A_VECTOR = 64, 16  # A longer vector is often a stack.


def is_large(shape: Shape, *, changes: bool) -> bool:
    """Whether a local is kept as an array. It never is in a kernel that is being differentiated."""
    most = MOST_IN_A_VECTOR if changes and len(shape) == 1 else MOST_IN_REGISTERS
    return math.prod(shape) > most and type(tracing.current().b) is Builder


class LargeLocal(MatrixReference):
    def __init__(self, name: str, shape: Shape, initial: Sequence[Op]) -> None:
        trace = tracing.current()
        ((commonest, _),) = Counter(initial).most_common(1)
        self.var = trace.b.emit(LocalArray(commonest.dtype, (commonest,), name=name, length=len(initial)))
        self._trace, self._in_parallel = trace, trace.in_parallel
        entries = [_Entry(self, at) for at in range(len(initial))]
        for entry, value in zip(entries, initial, strict=True):
            if value is not commonest:
                entry.write(value)
        super().__init__(shape, entries)

    @property
    def is_shared(self) -> bool:
        return self._trace.in_parallel and not self._in_parallel

    def part(self, shape: Shape, positions: list[int | DynamicIndex]) -> Reference:
        return gather(shape, [_Entry(self, position) for position in positions])


class _Entry(ScalarReference):
    loses_precision = Local.loses_precision

    def __init__(self, whole: LargeLocal, position: int | DynamicIndex) -> None:
        self.var, self._whole = whole.var, whole
        self._position, self.dtype = position, whole.var.dtype

    @property
    def is_shared(self) -> bool:
        return self._whole.is_shared

    def _locate(self, action: str | None) -> tuple[Op, Op]:
        """Whether the entry exists, and its index, which is 0 if not."""
        b, position = tracing.current().b, self._position
        if isinstance(position, int):
            return b.all([]), b.const(position, i32)
        if action:
            position.check(action)
        return position.inside(), b.select(position.inside(), position.flat(), 0)

    def load(self) -> Expr:
        trace = tracing.current()
        inside, index = self._locate("read of" if trace.config.options.debug else None)
        return Expr(trace.b.select(inside, trace.b.emit(GetAt(self.dtype, (self.var, index))), 0))

    def write(self, value: Op) -> None:
        b, (inside, index) = tracing.current().b, self._locate("write to")
        if isinstance(self._position, int):
            b.emit(SetAt(void, (self.var, index, value)))
            return
        with b.if_(inside):
            b.emit(SetAt(void, (self.var, index, value)))

    def update(self, kind: str, value: Op) -> Op:
        trace = tracing.current()
        if not self.is_shared:
            before = self.load().op
            self.write(combined(kind, before, value))
            return before
        b, (inside, index) = trace.b, self._locate("write to")
        old = b.var("old", b.const(0, self.dtype))
        with b.if_(inside):
            b.set(old, b.emit(AtomicAt(self.dtype, (self.var, index, value), kind=kind)))
        return b.get(old)
