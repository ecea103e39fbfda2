"""Prints IR. The text holds all that decides the generated code, so it also keys the kernel cache."""

import re
from dataclasses import MISSING

from labkit.base.scalars import void
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Declaration, Function
from labkit.compiler.ir.loop_plan import LoopPlan
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import ArrayPlace, Buffer, FieldPlace, Place, TablePlace
from labkit.layouts.placement import Level

AXIS_NAMES = "ijklmnopqrst"
_NOT_IN_NAMES = re.compile(r"[^\w.\[\]]")


def print_ir(kernel: Kernel, *, lines: bool = False) -> str:
    """The kernel as text. With `lines`, each op is followed by its source line where that changes."""
    return _Printer(lines).kernel(kernel)


class _Printer:
    def __init__(self, lines: bool) -> None:
        self.show_lines = lines
        self.line = 0
        self.out: list[str] = []
        self.names: dict[object, str] = {}
        self.uses: dict[str, int] = {}
        self.places: dict[Place, None] = {}
        self.numbered = 0

    def kernel(self, kernel: Kernel) -> str:
        params = ", ".join(f"{self.value(param)}: {param.dtype}" for param in kernel.params)
        results = f" -> {', '.join(map(str, kernel.results))}" if kernel.results else ""
        head = [f"kernel {kernel.name}({params}){results}:"]
        for buffer in kernel.buffers:
            size = f" of {buffer.nbytes} bytes" if buffer.kind != "array" else ""
            head.append(f"  {buffer.kind} {self.name(buffer, '$', buffer.name)}{size}")
        self.region(kernel.body, 1)
        return "\n".join([*head, *map(self.declaration, self.places), *self.out]) + "\n"

    def declaration(self, place: Place) -> str:
        start = f"  {self.attribute(place)}: {place.dtype}"
        buffer = self.name(place.buffer, "$", place.buffer.name)
        if isinstance(place, ArrayPlace):
            strides = f" strides [{self.values(place.strides)}]" if place.strides is not None else ""
            overlaps = f" overlaps{f' as view {place.view}' * (place.view is not None)}" * place.overlaps
            return f"{start}[{self.values(place.shape)}] in {buffer}{strides}{overlaps}"
        layout = place.layout
        if place.part:
            return f"{start} in {buffer}, its {place.part.role}"
        if isinstance(place, TablePlace):
            start += f" below {place.limit}{' distinct' * place.distinct}"
            if inverse := place.inverse:
                start += f" inverse of {self.name(inverse.buffer, '$', inverse.buffer.name)}"
            start += " "
        ranges = ", ".join(f"{low}:{high + 1}" for low, high in layout.limits)
        levels = ".".join(map(_level, layout.levels)) + (f" {layout.packing}" if layout.packing else "")
        return f"{start}[{ranges}] in {buffer}+{layout.first_byte} {levels}"

    def name(self, thing: object, sigil: str, wanted: str) -> str:
        if thing not in self.names:
            wanted = sigil + _NOT_IN_NAMES.sub("", wanted)
            count = self.uses[wanted] = self.uses.get(wanted, 0) + 1
            self.names[thing] = wanted if count == 1 else f"{wanted}'{count}"
        return self.names[thing]

    def value(self, op: Op) -> str:
        if op in self.names:
            return self.names[op]
        if isinstance(op, ops.Const):
            return repr(op.value) if op.dtype.name in ("i32", "f32") else f"{op.value!r}_{op.dtype}"
        if isinstance(op, ops.Param | ops.Var | ops.Index | Declaration):
            return self.name(op, "%", op.name)
        self.numbered += 1
        return self.name(op, "%", str(self.numbered))

    def values(self, values: tuple[Op, ...]) -> str:
        return ", ".join([self.value(value) for value in values])

    def attribute(self, attribute: object) -> str:
        match attribute:
            case FieldPlace() | ArrayPlace():
                self.places[attribute] = None
                return self.name(attribute, "@", attribute.name)
            case ops.Label():
                return self.name(attribute, "^", attribute.name)
            case ops.Slot():
                return (
                    f"{{{attribute.dtype}:{attribute.spec}}}" if attribute.spec else f"{{{attribute.dtype}}}"
                )
            case type():
                return attribute.__name__
            case Buffer():
                return self.name(attribute, "$", attribute.name)
            case str() if not attribute.isidentifier():
                return repr(attribute)
            case tuple():
                parts = (repr(part) if isinstance(part, str) else self.attribute(part) for part in attribute)
                return f"({' '.join(parts)})"
        return str(attribute)

    def region(self, region: Region, depth: int) -> None:
        for op in region.ops:
            text = self.header(op)
            if self.show_lines and op.span and op.span.line != self.line:
                self.line = op.span.line
                text = f"{text.ljust(60 - 2 * depth)}  # line {self.line}"
            self.out.append("  " * depth + text)
            for position, inner in enumerate(op.regions):
                if position and inner.ops:
                    self.out.append("  " * depth + "else:")
                self.region(inner, depth + 1)

    def header(self, op: Op) -> str:
        words = [] if type(op) is ops.Arith else [op.keyword()]
        for name, default in op.attribute_defaults().items():
            if isinstance(value := getattr(op, name), LoopPlan):
                words += [f"{choice}={self.attribute(made)}" for choice, made in value.choices().items()]
            elif value != default:
                text = self.attribute(value)
                words.append(text if default is MISSING else name if value is True else f"{name}={text}")
        if isinstance(op, ops.Load | ops.TreeOp):
            words[-1] += f"[{self.values(op.args)}]"
        elif isinstance(op, ops.Store | ops.Atomic):
            end = 1 + op.place.ndim
            words[-1] += f"[{self.values(op.args[1:end])}], {self.values((op.args[0], *op.args[end:]))}"
        elif isinstance(op, ops.For | ops.Parallel):
            ranges = (
                f"{self.value(a)}:{self.value(b)}" for a, b in zip(op.args[::2], op.args[1::2], strict=True)
            )
            words += [self.values(op.body.indices), "in", ", ".join(ranges)]
        elif isinstance(op, Function):
            params = ", ".join(f"{self.value(param)}: {_type(param)}" for param in op.body.indices)
            words.append(f"{self.value(op.args[0])}({params})")
        elif op.args or isinstance(op, Declaration):
            words.append(self.values(op.args or (op,)))
        text = " ".join(words) + (":" if op.regions else "")
        if op.dtype is void:
            return text
        return f"{self.value(op)}: {_type(op)} = {text}"


def _type(op: Op) -> str:
    return f"{op.dtype}x{op.lanes}" if op.lanes > 1 else str(op.dtype)


def _level(level: Level) -> str:
    extents = ", ".join(f"{AXIS_NAMES[axis]}={n}" for axis, n in level.extents)
    if level.sparse:
        return f"{level.sparse.kind}{'.morton' * level.morton}({extents}; {level.sparse.cell_bytes})"
    return f"{'morton' if level.morton else 'dense'}({extents}; {level.cell_bytes})"
