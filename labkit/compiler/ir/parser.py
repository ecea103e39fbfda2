"""Reads the text that `printer.py` writes, so that a test of a pass can be text in and text out.

It reads scalar IR on dense fields and on arrays. A declaration may stop after its shape, as in
`@x: f32[0:8, 0:8]`, and then means a row-major field with a tree of its own.
"""

import ast
import builtins
import re
import textwrap
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import MISSING
from typing import Any, TypeVar

from labkit.base import errors
from labkit.base.scalars import SCALAR_TYPES, DataType, f32, i32, void
from labkit.compiler.ir import forms, ops, semantics
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.calls import Declaration, Function
from labkit.compiler.ir.loop_plan import VALUES, LoopPlan
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.places import ArrayPlace, Buffer, FieldPlace, Place
from labkit.compiler.ir.printer import AXIS_NAMES
from labkit.layouts.placement import Level, Placement

_NAME = r"(?:[\w.]|\[\w*\])+(?:'\d+)?"
_TOKEN = re.compile(
    rf"""\s*([%$^]{_NAME}|'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|\{{.*?\}}|->|-?[\w.]+(?:(?<=\de)[-+]\w+)?|\S)"""
)
_CLASSES = {
    kind.keyword(): kind for kind in forms.SOURCE.allowed | forms.TASKS.allowed | forms.LOWERED.allowed
}
_CONSTANTS = {"True": True, "False": False, "None": None}
Item = TypeVar("Item")


def parse_ir(text: str) -> Kernel:
    """Ops are kept as they are written, except that arithmetic on constants alone folds."""
    lines = [line for line in textwrap.dedent(text).splitlines() if line.strip()]
    parser = _Parser(lines)
    try:
        return parser.kernel()
    except (KeyError, ValueError, TypeError, SyntaxError) as error:
        raise ValueError(f"cannot read the IR at `{lines[parser.number].strip()}`: {error!r}") from None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _plain(name: str) -> str:
    return name[1:].partition("'")[0]


class _Parser:
    def __init__(self, lines: list[str]) -> None:
        self.lines, self.number, self.rest = lines, -1, ""
        self.b = Builder(optimize=False)
        self.named: dict[str, Any] = {}
        self.buffers: list[Buffer] = []

    # Tokens

    def advance(self) -> None:
        self.number += 1
        self.rest = re.sub(r"  # line \d+$", "", self.lines[self.number]).strip()

    def upcoming(self) -> str:
        return self.lines[self.number + 1] if self.number + 1 < len(self.lines) else ""

    def peek(self) -> str:
        rest = self.rest.lstrip()
        if rest.startswith("@"):  # A name may end in brackets, as its indices do.
            declared = re.match(r"(\S+): ", rest)
            return declared[1] if declared else max(filter(rest.startswith, self.named), key=len)
        match = _TOKEN.match(rest)
        return match[1] if match else ""

    def take(self, expected: str | None = None) -> str:
        token = self.peek()
        if not token or expected not in (None, token):
            raise ValueError(f"expected {expected or 'more'} before `{self.rest}`")
        self.rest = self.rest.lstrip()[len(token) :]
        return token

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.take())

    def listed(self, item: Callable[[], Item], *ends: str) -> list[Item]:
        items = []
        while self.peek() not in ("", *ends):
            items.append(item())
            self.accept(",")
        return items

    def enclosed(self, brackets: str, item: Callable[[], Item]) -> list[Item]:
        self.take(brackets[0])
        items = self.listed(item, brackets[1])
        self.take(brackets[1])
        return items

    def pair(self, item: Callable[[], Item]) -> tuple[Item, Item]:
        first, _ = item(), self.take(":")
        return first, item()

    def dtype(self) -> DataType:
        return SCALAR_TYPES[self.take()]

    def integer(self) -> int:
        return int(self.take())

    # Declarations

    def kernel(self) -> Kernel:
        self.advance()
        self.take("kernel")
        name, params = self.take(), self.enclosed("()", self.param)
        results = self.listed(self.dtype, ":") if self.accept("->") else []
        while self.upcoming().lstrip().startswith(("@", "tree $", "scratch $", "array $", "shared $")):
            self.advance()
            self.declare(self.take())
        self.region(_indent(self.lines[0]))
        return Kernel(name, tuple(params), tuple(self.buffers), tuple(results), self.b.body)

    def param(self, kind: type[ops.Param | ops.Index] = ops.Param) -> Any:
        name, _ = self.take(), self.take(":")
        param = self.named[name] = kind(self.dtype(), name=_plain(name))
        return param

    def declare(self, first: Any) -> None:
        if first.startswith("@"):
            self.take(":")
            self.named[first] = self.place(_plain(first), self.dtype())
        else:
            name = self.take()
            self.named[name] = Buffer(_plain(name), first, self.integer() if self.accept("of") else 0)
            self.buffers.append(self.named[name])

    def place(self, name: str, dtype: DataType) -> Place:
        if array := re.search(r" in (\$[^+\s]+)$", self.rest):
            return ArrayPlace(name, self.named[array[1]], dtype, tuple(self.enclosed("[]", self.value)))
        limits = self.enclosed("[]", lambda: self.pair(self.integer))
        shape, origin = tuple(end - low for low, end in limits), tuple(low for low, _ in limits)
        if not self.accept("in"):
            layout = Placement.plain(dtype, shape, origin)
            self.buffers.append(Buffer(name, "tree", layout.cells * dtype.nbytes))
            return FieldPlace(name, self.buffers[-1], layout)
        buffer, _, first_byte = self.named[self.take()], self.take("+"), self.integer()
        levels = []
        for kind, extents, cell_bytes in re.findall(r"([\w.]+)\((.*?); (\d+)\)\.?", self.rest):
            axes = tuple((AXIS_NAMES.index(axis), int(n)) for axis, n in re.findall(r"(\w)=(\d+)", extents))
            levels.append(Level(axes, {"dense": False, "morton": True}[kind], int(cell_bytes)))
        return FieldPlace(name, buffer, Placement(dtype, shape, origin, tuple(levels), first_byte))

    # Ops

    def value(self) -> Op:
        token = self.take()
        if token.startswith("%"):
            found: Op = self.named[token]
            return found
        number, _, suffix = token.partition("_")
        dtype = SCALAR_TYPES[suffix] if suffix else i32 if re.fullmatch(r"-?\d+", number) else f32
        return self.b.const(float(number) if dtype.is_float else int(number), dtype)

    def attribute(self) -> Any:
        if self.peek() == "(":
            return tuple(self.enclosed("()", self.attribute))
        token = self.take()
        if token[0] in "@^":
            return (
                self.named[token] if token[0] == "@" else self.named.setdefault(token, Label(_plain(token)))
            )
        if token[0] == "{":
            dtype, _, spec = token[1:-1].partition(":")
            return ops.Slot(SCALAR_TYPES[dtype], spec)
        if token.endswith("Error"):
            return getattr(errors, token, None) or getattr(builtins, token)
        return _CONSTANTS.get(token, token) if token.isidentifier() else ast.literal_eval(token)

    def attributes(self, kind: type[Op]) -> dict[str, Any]:
        defaults = kind.attribute_defaults()
        required = [name for name, default in defaults.items() if default is MISSING]
        found = {name: self.attribute() for name in required if name != "place"}
        while self.peek() in (*defaults, *VALUES):
            name = self.take()
            found[name] = self.attribute() if self.accept("=") else True
        if "plan" in defaults:
            found["plan"] = LoopPlan(**{name: found.pop(name) for name in VALUES if name in found})
        if "caching" in found:
            found["caching"] = ops.Caching(*found["caching"])
        return found | ({"place": self.attribute()} if "place" in required else {})

    def region(self, outer_indent: int) -> None:
        while _indent(self.upcoming()) > outer_indent:
            self.advance()
            if self.peek().startswith("%"):
                name, _, dtype, _ = self.take(), self.take(":"), self.dtype(), self.take("=")
                self.named[name] = self.op(dtype, _plain(name))
            else:
                self.op(void, "")

    def op(self, dtype: DataType, name: str) -> Op | None:
        word = self.take()
        if word in semantics.KINDS:
            return self.b.apply(word, tuple(self.listed(self.value)), dtype)
        kind = _CLASSES[word]
        attributes = self.attributes(kind)
        if kind is Declaration:
            name = self.take()
            self.named[name] = self.b.emit(Declaration(void, name=_plain(name)))
            return None
        if kind is Function:
            self.function(attributes)
            return None
        if issubclass(kind, ops.Structure):
            self.structure(kind, attributes)
            return None
        indices = self.enclosed("[]", self.value) if self.peek() == "[" else []
        self.accept(",")
        values = self.listed(self.value)
        if "name" in kind.__dataclass_fields__:
            attributes.setdefault("name", name)
        args = (*values[:1], *indices, *values[1:])
        return self.b.emit(kind(dtype, args, **attributes))

    def structure(self, kind: type[ops.Structure], attributes: dict[str, Any]) -> None:
        b, indent = self.b, _indent(self.lines[self.number])
        names, args = [], []
        if kind in (ops.For, ops.Parallel):
            names, _ = self.listed(self.take, "in"), self.take("in")
            args = [bound for pair in self.listed(lambda: self.pair(self.value), ":") for bound in pair]
        args += self.listed(self.value, ":")
        indices = tuple(map(b.index, args[::2], args[1::2])) if names else ()
        for name, index in zip(names, indices, strict=True):
            self.named[name], index.name = index, _plain(name)
        regions = [self.inner(b.region(indices), indent)]
        if kind is ops.If:
            has_else = self.upcoming() == " " * indent + "else:"
            self.number += has_else
            regions.append(self.inner(b.region(), indent) if has_else else Region())
        b.emit(kind(void, tuple(args), regions=tuple(regions), **attributes))

    def function(self, attributes: dict[str, Any]) -> None:
        indent, declaration = _indent(self.lines[self.number]), self.named[self.take()]
        params = tuple(self.enclosed("()", lambda: self.param(ops.Index)))
        declaration.define(self.inner(self.b.region(params), indent))
        self.b.emit(Function(void, (declaration,), regions=(declaration.body,), **attributes))

    def inner(self, opened: AbstractContextManager[Region], indent: int) -> Region:
        with opened as region:
            self.region(indent)
        return region
