"""Bounds a float that is made of decoded numbers, so that encoding it can skip tests that cannot fail."""

import functools

import numpy as np

from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.ops import Op

Range = tuple[float, float]
_DEPTH = 12


def finite_range(value: Op) -> Range | None:
    """Limits of a float that is certainly neither NaN nor infinite."""

    @functools.cache
    def limits(op: Op, depth: int) -> Range | None:
        if not op.dtype.is_float:
            return info_of(op)[:2]
        if isinstance(op, ops.Const):
            return _widened(op, [op.value])
        if not isinstance(op, ops.Arith) or op.kind not in ("add", "sub", "mul", "neg", "cast") or not depth:
            return None
        ranges = [each for arg in op.args if (each := limits(arg, depth - 1))]
        if len(ranges) < len(op.args):
            return None
        (a, b), (c, d) = ranges[0], ranges[-1]
        ends = {"add": [a + c, b + d], "sub": [a - d, b - c], "neg": [-a, -b], "cast": [a, b]}
        return _widened(op, ends.get(op.kind) or [a * c, a * d, b * c, b * d])

    return limits(value, _DEPTH)


def _widened(op: Op, ends: list[float]) -> Range | None:
    """The range of `ends`, widened by more than rounding can add, with or without fused multiply-add."""
    info = np.finfo(op.dtype.numpy)
    size = max(map(abs, ends))
    margin = 2 * size * float(info.eps) + float(info.tiny)
    return (min(ends) - margin, max(ends) + margin) if size + margin < float(info.max) else None
