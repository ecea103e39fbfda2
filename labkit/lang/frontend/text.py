"""Strings with run-time values in them, for `print` and `assert`."""

import re
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.base.errors import TaichiSyntaxError, TaichiTypeError
from labkit.compiler.ir.messages import format_value
from labkit.compiler.ir.ops import Message, Op, Slot
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.values.arithmetic import Expr
from labkit.lang.values.matrix import Matrix
from labkit.lang.values.struct import Struct, members_of

_PERCENT = re.compile(r"%([-+ #0]*)(\d*(?:\.\d+)?)[hl]*([a-zA-Z%])")


@dataclass(frozen=True)
class Text:
    message: Message = ()
    values: tuple[Op, ...] = ()

    def __add__(self, other: "Text | str") -> "Text":
        other = Text((other,)) if isinstance(other, str) else other
        return Text(self.message + other.message, self.values + other.values)

    def __radd__(self, other: str) -> "Text":
        return Text((other,)) + self


def joined(parts: Iterable[Text | str], separator: str = "") -> Text:
    text = Text()
    for position, part in enumerate(parts):
        text = text + separator + part if position and separator else text + part
    return text


def is_run_time(value: Any) -> bool:
    value = dict(members_of(value)) if isinstance(value, Struct) else value
    if isinstance(value, Matrix | list | tuple | dict):
        return any(map(is_run_time, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Expr | Text)


def _checked_spec(value: Expr, spec: str) -> str:
    spec = re.sub("[iu]$", "d", spec)
    try:
        format_value(0.0 if value.dtype.is_float else 0, spec.replace("c", "?"))
    except ValueError:
        problem = f"the format `{spec}` does not fit an {value.dtype}"
        raise TaichiTypeError(
            hinted(problem, "use `d` or `x` for integers, and `f`, `e` or `g` for floats")
        ) from None
    return spec


def shown(value: Any, spec: str = "") -> Text:
    """A value as `print` shows it. The format applies to each entry of a vector or list."""
    if isinstance(value, Text):
        return value
    if isinstance(value, Matrix | list | tuple):
        return "[" + joined((shown(item, spec) for item in value), ", ") + "]"
    if isinstance(value, Expr):
        return Text((Slot(value.dtype, _checked_spec(value, spec)),), (value.op,))
    if isinstance(value, Struct):
        return shown(dict(members_of(value)), spec)
    if isinstance(value, dict):
        return "{" + joined((f"{key!r}: " + shown(item, spec) for key, item in value.items()), ", ") + "}"
    if isinstance(value, bool):
        value = int(value)
    return Text((format_value(value, spec or ".6f" * isinstance(value, float | np.floating)),))


def interpolated(value: Any, conversion: str | None, spec: str) -> Text | str:
    """One field of an f-string or of `str.format`."""
    if is_run_time(value) or isinstance(value, Matrix):
        return shown(value, spec)
    return format_value(string.Formatter().convert_field(value, conversion), spec)


def concatenated(parts: list[Text | str]) -> Text | str:
    return joined(parts) if Text in map(type, parts) else "".join(map(str, parts))


def formatted(template: str, args: Iterable[Any], kwargs: Mapping[str, Any]) -> Text | str:
    """`template.format(*args, **kwargs)`."""
    formatter, args, automatic = string.Formatter(), list(args), 0
    parts: list[Text | str] = []
    for literal, name, spec, conversion in formatter.parse(template):
        parts.append(literal)
        if name is not None:
            automatic += not name
            try:
                value, _ = formatter.get_field(name or str(automatic - 1), args, kwargs)
            except LookupError:
                raise TaichiSyntaxError(f"the format {template!r} has no value for `{{{name}}}`") from None
            parts.append(interpolated(value, conversion, spec or ""))
    return concatenated(parts)


def percent_formatted(template: str, values: Any) -> Text | str:
    """`template % values`."""
    remaining = list(values) if isinstance(values, tuple) else [values]
    fields = [match for match in _PERCENT.finditer(template) if match[3] != "%"]
    if len(fields) != len(remaining):
        raise TaichiSyntaxError(f"the format {template!r} takes {len(fields)} values, not {len(remaining)}")
    parts: list[Text | str] = []
    end = 0
    for match, value in zip(fields, remaining, strict=True):
        flags, width, kind = match.groups()
        spec = "<" * ("-" in flags) + "".join(flag for flag in "+ #0" if flag in flags) + width
        parts.append(template[end : match.start()] % ())
        parts.append(shown(value, spec + kind.strip("sr")) if is_run_time(value) else match[0] % (value,))
        end = match.end()
    return concatenated([*parts, template[end:] % ()])


def print_at_run_time(*values: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    text = joined(map(shown, values), sep) + end
    tracing.current().b.print(text.message, text.values)
