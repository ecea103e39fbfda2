"""Integers whose lanes are known at compile time, up to a few scalars.

A loop index is one scalar plus 0, 1, 2, ... Divided by a block size, it is still one or two scalars
plus a constant in each lane. Addresses that stay in this form need no gather: lanes that share a scalar
lie at known distances in one block, which is looked up once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from labkit.base.scalars import DataType, u1
from labkit.compiler.cpu import vector_ops
from labkit.compiler.ir import int_info
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Const, Op
from labkit.compiler.schedule import cost_model
from labkit.layouts.placement import deposit_bits, extract_bits

Lane = tuple[Op, int]


@dataclass(frozen=True)
class PiecewiseRamp:
    """Each lane is a scalar base plus a constant, modulo the size of the type."""

    parts: tuple[Lane, ...]

    @property
    def dtype(self) -> DataType:
        return self.parts[0][0].dtype

    @cached_property
    def groups(self) -> dict[Op, list[int]]:
        """The constants of the lanes that share each base."""
        groups: dict[Op, list[int]] = {}
        for base, offset in self.parts:
            groups.setdefault(base, []).append(offset)
        return groups

    @cached_property
    def is_consecutive(self) -> bool:
        base, first = self.parts[0]
        return all(part == (base, first + lane) for lane, part in enumerate(self.parts))

    def shifted(self, offset: int) -> "PiecewiseRamp":
        return PiecewiseRamp(tuple([(base, at + offset) for base, at in self.parts]))

    def vector(self, b: Builder) -> Op:
        if self.dtype is u1:
            return vector_ops.permute(b, self.parts)
        offsets = vector_ops.const_vector(b, [offset for _, offset in self.parts], self.dtype)
        bases = list(self.groups)
        if len(bases) > 1:
            return b.add(vector_ops.permute(b, [(base, 0) for base, _ in self.parts]), offsets)
        return offsets if int_info.constant(bases[0]) == 0 else b.add(bases[0], offsets)

    def all_within(self, b: Builder, low: int, high: int) -> Op:
        return b.all([b.within(base, low - min(at), high - max(at)) for base, at in self.groups.items()])


Value = Op | PiecewiseRamp


def lane_of(b: Builder, scalar: Op, offset: int = 0) -> Lane:
    if scalar.dtype is u1:
        return scalar, 0
    if isinstance(scalar, Const):
        return b.const(0, scalar.dtype), int_info.signed_value(scalar) + offset
    base, constant = int_info.split_constant(scalar)
    return base, constant + offset


def collect(b: Builder, parts: Sequence[Lane]) -> Value:
    """A `PiecewiseRamp`, or a scalar if all lanes are alike."""
    return _scalar(b, parts[0]) if len(set(parts)) == 1 else PiecewiseRamp(tuple(parts))


def _scalar(b: Builder, lane: Lane) -> Op:
    return b.add(*lane) if lane[1] else lane[0]


def for_each_distinct(
    b: Builder, args: Sequence[Value], function: Callable[..., Op], most: int
) -> Value | None:
    """Apply a function of scalars once for each different lane, if there are at most `most` of those."""
    if any(isinstance(arg, Op) and arg.lanes > 1 for arg in args):
        return None
    count = max((len(arg.parts) for arg in args if isinstance(arg, PiecewiseRamp)), default=1)
    lanes = list(
        zip(
            *(arg.parts if isinstance(arg, PiecewiseRamp) else [(arg, 0)] * count for arg in args),
            strict=True,
        )
    ) or [()]
    distinct = dict.fromkeys(lanes)
    if len(distinct) > max(min(most, count // 2), 1):
        return None
    results = {lane: lane_of(b, function(*(_scalar(b, part) for part in lane))) for lane in distinct}
    return collect(b, [results[lane] for lane in lanes])


def apply(b: Builder, kind: str, dtype: DataType, args: Sequence[Value]) -> Value | None:
    """The result of an `Arith` on ramps and scalars, if that is a ramp or a scalar too."""
    if dtype.is_float or any(isinstance(arg, Op) and arg.lanes > 1 for arg in args):
        return None
    if patterned := _keeping_pattern(b, kind, dtype, args):
        return patterned
    if kind == "opaque":
        return None
    return for_each_distinct(
        b, args, lambda *scalars: b.arith(kind, *scalars, dtype=dtype), cost_model.FEW_DISTINCT_LANES
    )


def _keeping_pattern(b: Builder, kind: str, dtype: DataType, args: Sequence[Value]) -> Value | None:
    first = args[0]
    if first.dtype is u1:
        return None
    if kind == "within" and isinstance(first, PiecewiseRamp):
        low, high = (int_info.info_of(limit).low for limit in args[1:] if isinstance(limit, Op))
        return b.const(1, u1) if int_info.constant(first.all_within(b, low, high)) == 1 else None
    if dtype is u1:
        return None
    if kind in ("add", "sub"):
        return _sum(b, kind, args)
    if kind in ("cast", "widen") and isinstance(first, PiecewiseRamp):
        if dtype.bits > first.dtype.bits and _may_wrap(b, first):
            return _widened(b, first, dtype) if kind == "widen" else None
        return _map(b, first, lambda base: b.arith(kind, base, dtype=dtype), lambda _, at: (0, at))
    if kind == "mul" and isinstance(first, Op):
        args = args[::-1]
    match args:
        case (PiecewiseRamp() as ramp, Op() as scalar):
            return _with_scalar(b, kind, ramp, scalar)
    return None


def _may_wrap(b: Builder, ramp: PiecewiseRamp) -> bool:
    return int_info.constant(ramp.all_within(b, ramp.dtype.min, ramp.dtype.max)) != 1


def _widened(b: Builder, ramp: PiecewiseRamp, dtype: DataType) -> Value | None:
    """A lane that wraps upwards is out of range either way, so lanes count up from the lowest."""
    if max(abs(at) for _, at in ramp.parts) >= int_info.MAX_WIDENED_OFFSET // 2:
        return None
    bases = {}
    for base, offsets in ramp.groups.items():
        lowest = min(offsets)
        if int_info.info_of(base).low + lowest >= base.dtype.min:
            bases[base] = lane_of(b, b.arith("widen", base, dtype=dtype))
        else:
            bases[base] = b.cast(b.add(base, lowest), dtype), -lowest
    return collect(b, [(bases[base][0], bases[base][1] + at) for base, at in ramp.parts])


def _sum(b: Builder, kind: str, args: Sequence[Value]) -> Value | None:
    lanes = max(len(arg.parts) for arg in args if isinstance(arg, PiecewiseRamp))
    left, right = (
        arg.parts if isinstance(arg, PiecewiseRamp) else (lane_of(b, arg),) * lanes for arg in args
    )
    pairs = dict.fromkeys((x, y) for (x, _), (y, _) in zip(left, right, strict=True))
    if len(pairs) > cost_model.MAX_RAMP_BASES:
        return None
    sums = {pair: lane_of(b, b.arith(kind, *pair)) for pair in pairs}
    sign = 1 if kind == "add" else -1
    return collect(
        b, [(sums[x, y][0], sums[x, y][1] + c + sign * d) for (x, c), (y, d) in zip(left, right, strict=True)]
    )


def _with_scalar(b: Builder, kind: str, ramp: PiecewiseRamp, scalar: Op) -> Value | None:
    def on_base(base: Op) -> Op:
        return b.arith(kind, base, scalar)

    value = int_info.constant(scalar)
    if kind == "mul":
        return _map(b, ramp, on_base, lambda _, at: (at, 0) if value is None else (0, at * value))
    if value is None or value <= 0:
        return None
    low_part: dict[str, Callable[[int], int]] = {
        "floordiv": lambda near: 0,
        "mod": lambda near: near,
        "and": lambda near: near & value,
        "deposit": lambda near: deposit_bits(near, value),
        "extract": lambda near: extract_bits(near, value),
    }
    if kind not in low_part:
        return None
    size = value if kind in ("floordiv", "mod") else 1 << scalar.dtype.bits - 1

    def split(base: Op, offset: int) -> tuple[int, int]:
        far, near = int_info.split_window(base, offset, size)
        return far, low_part[kind](near)

    return _map(b, ramp, on_base, split)


def _map(
    b: Builder, ramp: PiecewiseRamp, function: Callable[[Op], Op], split: Callable[[Op, int], tuple[int, int]]
) -> Value | None:
    """Apply f, where `split(base, c) == (far, rest)` means `f(base + c) == f(base + far) + rest`."""
    splits = [(base, *split(base, offset)) for base, offset in ramp.parts]
    inputs = dict.fromkeys((base, far) for base, far, _ in splits)
    if sum(not isinstance(base, Const) for base, _ in inputs) > min(
        cost_model.MAX_RAMP_BASES, max(len(splits) // 2, len(ramp.groups))
    ):
        return None
    results = {(base, far): lane_of(b, function(b.add(base, far))) for base, far in inputs}
    return collect(b, [(results[base, far][0], results[base, far][1] + rest) for base, far, rest in splits])
