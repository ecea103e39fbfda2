"""What a kernel can assign to: locals, cells of fields and arrays, and vectors and matrices of those."""

from collections.abc import Sequence
from typing import Any, NoReturn

from labkit.base.errors import TaichiTypeError
from labkit.base.scalars import DataType
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import Place
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import PrecisionWarning, hinted
from labkit.lang.values import arithmetic
from labkit.lang.values.arithmetic import Expr, to_op
from labkit.lang.values.components import DynamicIndex, Shape
from labkit.lang.values.matrix import assemble, entries_for
from labkit.lang.values.struct import Struct, matched

_ARITHMETIC = {
    "add": arithmetic.add,
    "mul": arithmetic.mul,
    "min": arithmetic.minimum,
    "max": arithmetic.maximum,
    "and": arithmetic.bit_and,
    "or": arithmetic.bit_or,
    "xor": arithmetic.bit_xor,
}
_ON_TRUTH_VALUES = {"add": "or", "sub": "xor", "mul": "and", "min": "and", "max": "or"}


def combined(kind: str, old: Op, value: Op) -> Op:
    """What an atomic of this kind stores."""
    return to_op(_ARITHMETIC[kind](Expr(old), Expr(value)))


class Reference:
    """A scalar, vector or matrix in the kernel's memory."""

    dtype: DataType
    shape: Shape = ()

    def load(self) -> Any:
        raise NotImplementedError

    def store(self, value: Any) -> None:
        raise NotImplementedError

    def atomic(self, kind: str, value: Any) -> Any:
        """Combine with `value`, which is first converted to this type, and give the old value."""
        raise NotImplementedError


class ScalarReference(Reference):
    def write(self, value: Op) -> None:
        raise NotImplementedError

    def update(self, kind: str, value: Op) -> Op:
        raise NotImplementedError

    def loses_precision(self, source: DataType) -> bool:
        return source.is_float and not self.dtype.is_float

    def _converted(self, value: Any) -> Op:
        if type(value) is not Expr:
            (value,) = entries_for((), value)
        if type(value) is Expr:
            lossy = value.dtype is not self.dtype and self.loses_precision(value.dtype)
        else:
            lossy = isinstance(value, float) and not self.dtype.is_float and not value.is_integer()
        if lossy:
            source = value.dtype if type(value) is Expr else value
            problem = f"this assignment converts {source} to {self.dtype}, and may lose precision"
            tracing.current().warn(
                hinted(problem, "a variable has the type of its first value; or use `ti.cast`"),
                PrecisionWarning,
            )
        return to_op(value, self.dtype)

    def store(self, value: Any) -> None:
        self.write(self._converted(value))

    def atomic(self, kind: str, value: Any) -> Expr:
        if self.dtype.is_float and kind in ("and", "or", "xor"):
            raise TaichiTypeError(f"a bitwise `{kind}` takes integers, not an {self.dtype}")
        operand = self._converted(value)
        if self.dtype.bits == 1:
            kind = _ON_TRUTH_VALUES.get(kind, kind)
        elif kind == "sub":
            kind, operand = "add", tracing.current().b.arith("neg", operand)
        return Expr(self.update(kind, operand))


class Local(ScalarReference):
    def __init__(self, name: str, initial: Op) -> None:
        self._trace = trace = tracing.current()
        self.var, self._in_parallel = trace.b.var(name, initial), trace.in_parallel
        self.dtype = initial.dtype

    @property
    def is_shared(self) -> bool:
        """Whether the iterations of the open parallel loop all see this one variable."""
        return self._trace.in_parallel and not self._in_parallel

    def loses_precision(self, source: DataType) -> bool:
        return source.bits > self.dtype.bits if source.is_float == self.dtype.is_float else source.is_float

    def load(self) -> Expr:
        return Expr(self._trace.b.get(self.var))

    def write(self, value: Op) -> None:
        self._trace.b.set(self.var, value)

    def update(self, kind: str, value: Op) -> Op:
        if self.is_shared:
            return self._trace.b.atomic_local(kind, self.var, value)
        old = self.load()
        self.write(combined(kind, old.op, value))
        return old.op


class Cell(ScalarReference):
    def __init__(self, place: Place, indices: Sequence[Op], activates: bool = True) -> None:
        self.place, self.indices, self.dtype = place, indices, place.dtype
        self.activates = activates

    def load(self) -> Expr:
        return Expr(tracing.current().b.load(self.place, self.indices))

    def write(self, value: Op) -> None:
        tracing.current().b.store(self.place, self.indices, value, activates=self.activates)

    def update(self, kind: str, value: Op) -> Op:
        return tracing.current().b.atomic(kind, self.place, self.indices, value, activates=self.activates)


class DynamicEntry(ScalarReference):
    """The entry of a vector or matrix that run-time indices name."""

    def __init__(self, entries: Sequence[ScalarReference], choice: DynamicIndex) -> None:
        self.entries, self.choice, self.dtype = entries, choice, entries[0].dtype

    def load(self) -> Expr:
        return self.choice.pick([entry.load() for entry in self.entries])

    def write(self, value: Op) -> None:
        b = tracing.current().b
        self.choice.check("write to")
        for condition, position in self.choice.options():
            entry = self.entries[position]
            if isinstance(entry, Local) and not entry.is_shared:
                entry.write(b.select(condition, value, entry.load().op))
            else:
                with b.if_(condition):
                    entry.write(value)

    def update(self, kind: str, value: Op) -> Op:
        if all(isinstance(entry, Local) and not entry.is_shared for entry in self.entries):
            before = self.load()
            self.write(combined(kind, before.op, value))
            return before.op
        b = tracing.current().b
        self.choice.check("write to")
        old = b.var("old", b.const(0, self.dtype))
        for condition, position in self.choice.options():
            with b.if_(condition):
                b.set(old, self.entries[position].update(kind, value))
        return b.get(old)


class MatrixReference(Reference):
    def __init__(self, shape: Shape, entries: Sequence[ScalarReference]) -> None:
        self.shape, self.entries, self.dtype = shape, entries, entries[0].dtype

    def part(self, shape: Shape, positions: list[int | DynamicIndex]) -> Reference:
        entries = self.entries
        return gather(
            shape, [entries[at] if isinstance(at, int) else DynamicEntry(entries, at) for at in positions]
        )

    def load(self) -> Any:
        return assemble(self.shape, [entry.load() for entry in self.entries])

    def store(self, value: Any) -> None:
        for entry, part in zip(self.entries, entries_for(self.shape, value), strict=True):
            entry.store(part)

    def atomic(self, kind: str, value: Any) -> Any:
        pairs = zip(self.entries, entries_for(self.shape, value), strict=True)
        return assemble(self.shape, [entry.atomic(kind, part) for entry, part in pairs])


class StructReference(Reference):
    def __init__(self, kind: type[Struct], members: dict[str, Any]) -> None:
        self.kind, self.members = kind, members

    def load(self) -> Struct:
        return self.kind._of(loaded(self.members))

    def store(self, value: Any) -> None:
        for name, member in matched(self.members, value).items():
            self.members[name].store(member)

    def atomic(self, kind: str, value: Any) -> NoReturn:
        raise TaichiTypeError(hinted("a struct has no arithmetic", "update its members one by one"))


def gather(shape: Shape, entries: Sequence[ScalarReference]) -> Reference:
    return MatrixReference(shape, entries) if shape else entries[0]


def loaded(value: Any) -> Any:
    """The value of a reference. A list, tuple or dict that holds references is copied, with their values."""
    kind = type(value)
    if kind is list or kind is tuple:
        items = [loaded(item) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else kind(items)
    if kind is dict:
        old = list(value.values())
        return value if (new := loaded(old)) is old else dict(zip(value, new, strict=True))
    return value.load() if isinstance(value, Reference) else value
