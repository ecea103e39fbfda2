"""The messages of `Print` and `Check`, and the text or exception that one becomes with its values."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from labkit.base.errors import describe
from labkit.base.scalars import Number
from labkit.base.span import Span
from labkit.compiler.ir.ops import Check, Message, Op, Print, Slot

_LEAST_DIGITS = re.compile(r"[-+ #0<]*\d*\.\d+[dxXo]")


def format_value(value: object, spec: str) -> str:
    """As `format`, but an integer takes a precision too, which as in C is its least number of digits."""
    if isinstance(value, int) and _LEAST_DIGITS.fullmatch(spec):
        return f"%{spec.replace('<', '-')}" % value
    return format(value, spec)


def _spec_of(slot: Slot) -> str:
    if slot.spec or not slot.dtype.is_float:
        return slot.spec
    return ".12f" if slot.dtype.bits == 64 else ".6f"


class Site(NamedTuple):
    """What compiled code needs to remember of a `Print` or a `Check`."""

    message: Message
    span: Span | None = None
    error: type[Exception] = Exception
    hint: str | None = None

    @classmethod
    def of(cls, op: Op) -> "Site":
        if isinstance(op, Check):
            return cls(op.message, op.span, op.error, op.hint)
        assert isinstance(op, Print)
        return cls(op.message)

    def text(self, values: Iterable[Number]) -> str:
        remaining = iter(values)
        return "".join(
            part if isinstance(part, str) else format_value(next(remaining), _spec_of(part))
            for part in self.message
        )

    def exception(self, values: Iterable[Number]) -> Exception:
        return self.error(describe(self.text(values), self.span, self.hint))


def listed(values: Sequence[Op]) -> list[str | Slot]:
    return [part for value in values for part in (", ", Slot(value.dtype))][1:]
