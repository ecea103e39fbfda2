"""The derivative of each kind of `Arith`. All ops are scalar, so one rule serves both modes."""

import functools
from collections.abc import Callable, Mapping, Sequence

from labkit.base.scalars import DataType, f64, u1
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Arith, Const, Op, Param

RESULT = -1
Values = Callable[[int], Op]
"""Gives an operand by its position, or the `RESULT`."""

SINGULAR = frozenset({"div", "fmod", "sqrt", "log", "pow", "exp", "tan", "asin", "acos", "atan2"})
"""These, or their derivatives, can be infinite or NaN for finite operands."""

_MULTIPLYING = SINGULAR | {"mul", "sin", "cos", "tanh"}

STEPWISE = frozenset({"floor", "ceil", "trunc", "round"})
"""Their derivative is zero."""

_FIXED_SLOPES = {"add": (1.0, 1.0), "sub": (1.0, -1.0), "neg": (-1.0,), "cast": (1.0,)}

SLOPED = _MULTIPLYING | {*_FIXED_SLOPES, "min", "max", "abs", "mod"}
"""The functions of floats that `slope` knows."""


def chained(b: Builder, kind: str, position: int, seed: Op, values: Values, *, may_diverge: bool) -> Op:
    """`seed` times the derivative of an op by one operand.

    A zero seed gives zero also where the op `may_diverge`, or else the unused side of a `select` would
    turn the whole gradient into NaN.
    """
    product = _product(b, kind, position, seed, values)
    if may_diverge and kind in _MULTIPLYING:
        return b.select(b.arith("eq", seed, 0), 0, product)
    return product


def tangent(b: Builder, kind: str, dtype: DataType, seeds: Mapping[int, Op], values: Values) -> Op:
    """How much an op moves if the operands at these positions move by their `seeds`."""
    total: Op = b.const(0, dtype)
    for at, seed in seeds.items():
        total = b.add(total, chained(b, kind, at, b.cast(seed, dtype), values, may_diverge=True))
    return total


def value_at(op: Op, at: int) -> Op:
    return op if at == RESULT else op.args[at]


def values_read(op: Arith, position: int) -> list[Op]:
    """The operands and results that the derivative of an op by one operand needs."""
    return [value_at(op, at) for at in _positions_read(op.kind, position)]


def slope(kind: str, position: int, operands: Sequence[float], result: float) -> float:
    """The derivative of an op by one operand, at these numbers."""
    if kind in _FIXED_SLOPES:
        return _FIXED_SLOPES[kind][position]
    if kind == "mul":
        return operands[1 - position]
    if kind == "mod":
        return -(operands[0] // operands[1]) if position and operands[1] else 1.0
    b = Builder()
    values = [b.const(value, f64) for value in (*operands, result)]
    folded = _product(b, kind, position, b.const(1, f64), values.__getitem__)
    assert type(folded) is Const
    return folded.value


@functools.cache
def _positions_read(kind: str, position: int) -> frozenset[int]:
    asked = set()

    def values(at: int) -> Op:
        asked.add(at)
        return Param(u1 if (kind, at) == ("select", 0) else f64, name="any")

    _product(Builder(), kind, position, Param(f64, name="seed"), values)
    return frozenset(asked)


def _product(b: Builder, kind: str, position: int, seed: Op, x: Values) -> Op:
    def over(divisor: Op) -> Op:
        return b.arith("div", seed, divisor)

    def square(value: Op) -> Op:
        return b.mul(value, value)

    def negated_if(condition: bool, value: Op) -> Op:
        return b.arith("neg", value) if condition else value

    def only_if(condition: Op, value: Op, *, holds: bool = True) -> Op:
        return b.select(condition, value, 0) if holds else b.select(condition, 0, value)

    match kind:
        case "add" | "sub" | "neg" | "cast" | "opaque":
            return negated_if(kind == "neg" or (kind, position) == ("sub", 1), seed)
        case "mul":
            return b.mul(seed, x(1 - position))
        case "div":
            return b.arith("neg", b.mul(over(x(1)), x(RESULT))) if position else over(x(1))
        case "fmod" if position == 0:
            return seed
        case "fmod":
            return b.mul(seed, b.arith("round", b.arith("div", b.sub(x(RESULT), x(0)), x(1))))
        case "select":
            return only_if(x(0), seed, holds=position == 1)
        case "min" | "max":
            return only_if(b.arith("eq", x(RESULT), x(1)), seed, holds=position == 1)
        case "abs":
            below = only_if(b.arith("lt", x(0), 0), b.arith("neg", seed))
            return b.select(b.arith("lt", 0, x(0)), seed, below)
        case "copysign":
            return b.mul(seed, b.arith("copysign", 1, b.mul(x(0), b.arith("copysign", 1, x(1)))))
        case "sqrt":
            return b.mul(over(x(RESULT)), 0.5)
        case "sin":
            return b.mul(seed, b.arith("cos", x(0)))
        case "cos":
            return b.arith("neg", b.mul(seed, b.arith("sin", x(0))))
        case "tan":
            return b.mul(seed, b.add(square(x(RESULT)), 1))
        case "tanh":
            return b.mul(seed, b.sub(1, square(x(RESULT))))
        case "asin" | "acos":
            return negated_if(kind == "acos", over(b.arith("sqrt", b.mul(b.sub(1, x(0)), b.add(x(0), 1)))))
        case "atan2":
            slope = b.arith("div", x(1 - position), b.add(square(x(0)), square(x(1))))
            return negated_if(position == 1, b.mul(seed, slope))
        case "exp":
            return b.mul(seed, x(RESULT))
        case "log":
            return over(x(0))
        case "pow" if position == 0:
            slope = b.mul(x(1), b.arith("pow", x(0), b.sub(x(1), 1)))
            return only_if(b.arith("ne", x(1), 0), b.mul(seed, slope))
        case "pow":
            slope = b.mul(x(RESULT), b.arith("log", x(0)))
            return only_if(b.arith("ne", x(RESULT), 0), b.mul(seed, slope))
    raise AssertionError(f"`{kind}` has no rule")
