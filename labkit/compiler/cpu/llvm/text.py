"""Writes the text of LLVM functions: values, blocks, types and constants."""

import functools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from labkit.base.scalars import DataType, Number, u1
from labkit.compiler.schedule.cpu_target import Target

_FLOAT_NAMES = {16: "half", 32: "float", 64: "double"}


class Reg(NamedTuple):
    """An LLVM value. It formats as an operand with its type."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


FRAME, WORKER = Reg("ptr", "%frame"), Reg("i64", "%worker")
"""The arguments of every task's function."""


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@functools.cache
def element_type(dtype: DataType) -> str:
    return _FLOAT_NAMES[dtype.bits] if dtype.is_float else f"i{dtype.bits}"


def suffix(dtype: DataType, lanes: int) -> str:
    """A type as the name of an intrinsic spells it."""
    return f"{f'v{lanes}' if lanes > 1 else ''}{'f' if dtype.is_float else 'i'}{dtype.bits}"


@functools.lru_cache(maxsize=1024)
def lane_list(picks: tuple[int | None, ...]) -> str:
    entries = ", ".join(["i32 poison" if pick is None else f"i32 {pick}" for pick in picks])
    return f"<{len(picks)} x i32> <{entries}>"


class FunctionText:
    """One function's instructions.

    Without mask registers, a vector of booleans is kept as 32-bit lanes of all ones or zeros, as
    comparisons give it. LLVM would pack and unpack `<n x i1>` at every block boundary.
    """

    def __init__(self, target: Target, declarations: dict[str, str], *, fast_math: bool) -> None:
        self.target, self.declarations, self.fast_math = target, declarations, fast_math
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.count = 0

    def fresh(self, stem: str) -> str:
        self.count += 1
        return f"{stem}{self.count}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, type_: str, instruction: str, *, in_entry: bool = False) -> Reg:
        self.count += 1
        (self.entry if in_entry else self.lines).append(f"  %v{self.count} = {instruction}")
        return Reg(type_, f"%v{self.count}")

    def slot(self, type_: str, align: int | None = None) -> Reg:
        return self.let("ptr", f"alloca {type_}{f', align {align}' * bool(align)}", in_entry=True)

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")

    def jump(self, block: str, then_start: str | None = None) -> None:
        self.do(f"br label %{block}")
        self.start(then_start or self.fresh("unreachable"))

    def branch(self, condition: Reg, yes: str, no: str, *, rarely: bool = False) -> None:
        """Go on in the block `yes`."""
        self.do(f"br {condition}, label %{yes}, label %{no}{', !prof !0' * rarely}")
        self.start(yes)

    @contextmanager
    def only_if(self, condition: Reg | None, *, rarely: bool = False) -> Iterator[None]:
        if condition is None:
            yield
            return
        after = self.fresh("after")
        self.branch(condition, self.fresh("then"), after, rarely=rarely)
        yield
        self.jump(after, after)

    def leave_if(self, must_stop: Reg) -> None:
        go_on = self.fresh("go_on")
        self.do(f"br {must_stop}, label %exit, label %{go_on}")
        self.start(go_on)

    def call(self, result: str, name: str, *args: Reg, flags: str = "") -> Reg:
        convention = "preserve_mostcc " * name.startswith("labkit_cold_")
        types = ", ".join(arg.type for arg in args)
        self.declarations[name] = f"declare {convention}{result} @{name}({types})"
        instruction = f"call {flags}{convention}{result} @{name}({', '.join(map(str, args))})"
        if result != "void":
            return self.let(result, instruction)
        self.do(instruction)
        return Reg("void", "")

    def binary(self, instruction: str, a: Reg, b: Reg) -> Reg:
        return self.let(a.type, f"{instruction} {a}, {b.name}")

    def convert(self, instruction: str, value: Reg, type_: str) -> Reg:
        return value if value.type == type_ else self.let(type_, f"{instruction} {value} to {type_}")

    def select(self, condition: Reg, yes: Reg, no: Reg, *, on_data: bool = False) -> Reg:
        """LLVM may turn a scalar choice into a branch, unless it depends `on_data`."""
        return self.let(yes.type, f"select {condition}, {yes}, {no}{', !unpredictable !{}' * on_data}")

    def type(self, dtype: DataType, lanes: int = 1) -> str:
        wide_mask = dtype is u1 and lanes > 1 and not self.target.has_mask_registers
        return vector_of("i32" if wide_mask else element_type(dtype), lanes)

    def literal(self, value: Number, dtype: DataType, lanes: int) -> str:
        """One element of a constant, with its type."""
        if dtype is u1:
            return f"{'i1' if self.type(u1, lanes).rstrip('>').endswith('i1') else 'i32'} {-int(value)}"
        if dtype.is_float:
            return f"{element_type(dtype)} 0x{struct.pack('>d', value).hex()}"
        half = 1 << dtype.bits - 1
        return f"i{dtype.bits} {(int(value) + half) % (2 * half) - half}"

    def const(self, value: Number, dtype: DataType, lanes: int = 1) -> Reg:
        literal = self.literal(dtype.wrap(value), dtype, lanes)
        return Reg(self.type(dtype, lanes), f"splat ({literal})" if lanes > 1 else literal.split()[1])

    def to_bits(self, mask: Reg, lanes: int) -> Reg:
        """A u1 value as LLVM's own booleans."""
        bits = vector_of("i1", lanes)
        return mask if mask.type == bits else self.let(bits, f"icmp slt {mask}, zeroinitializer")

    def from_bits(self, bits: Reg, lanes: int) -> Reg:
        return self.convert("sext", bits, self.type(u1, lanes))

    def as_lane(self, scalar: Reg, dtype: DataType, lanes: int) -> Reg:
        """A scalar in the form that it has inside a vector."""
        return self.convert("sext", scalar, "i32") if self.type(dtype, lanes).endswith("i32>") else scalar

    def insert(self, vector: Reg, lane: Reg, scalar: Reg, dtype: DataType, lanes: int) -> Reg:
        return self.let(vector.type, f"insertelement {vector}, {self.as_lane(scalar, dtype, lanes)}, {lane}")

    def extract(self, vector: Reg, lane: Reg, dtype: DataType) -> Reg:
        element = self.let(vector.type.split()[2][:-1], f"extractelement {vector}, {lane}")
        return self.convert("trunc", element, element_type(dtype))

    def shuffle(self, a: Reg, b: Reg | None, picks: Sequence[int | None]) -> Reg:
        result = f"<{len(picks)} x {a.type.split()[2]}"
        return self.let(result, f"shufflevector {a}, {b or f'{a.type} poison'}, {lane_list(tuple(picks))}")

    def splat(self, scalar: Reg, dtype: DataType, lanes: int) -> Reg:
        one = self.insert(Reg(self.type(dtype, lanes), "poison"), Reg("i32", "0"), scalar, dtype, lanes)
        return self.shuffle(one, None, [0] * lanes)
