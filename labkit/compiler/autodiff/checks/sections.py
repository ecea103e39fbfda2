"""Bounds the cells that a launch accesses, on the axes whose index is a parameter plus a constant.

Simulations index time so: `x[t + 1, i] = f(x[t, i])` reads one section of `x`, and writes another.
"""

from collections.abc import Iterable
from typing import NamedTuple

from labkit.base.scalars import i32, i64
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import FieldPlace, Place

# With offsets and limits below this, a sum that overflows is out of range both before and after it wraps.
_SMALL = 1 << 30


class AxisIndex(NamedTuple):
    """The index `params[param] + offset`, or just `offset` if `param` is None."""

    param: int | None
    offset: int


Section = tuple[AxisIndex | None, ...]
"""The index of an access on each axis. None stands for any index."""


def sections_of(kernel: Kernel, accesses: Iterable[ops.Access]) -> dict[Place, list[Section]]:
    """The distinct sections of each place that these accesses touch."""
    params: dict[Op, int] = {param: at for at, param in enumerate(kernel.params)}
    found: dict[Place, dict[Section, None]] = {}
    for access in accesses:
        place = access.place
        section: Section = (None,) * place.ndim
        if isinstance(place, FieldPlace):
            section = tuple(
                _axis_index(index, params) if max(map(abs, limits)) < _SMALL else None
                for index, limits in zip(indices_of(access), place.layout.limits, strict=False)
            )
        found.setdefault(place, {})[section] = None
    return {place: list(sections) for place, sections in found.items()}


def _axis_index(index: Op, params: dict[Op, int]) -> AxisIndex | None:
    if index.dtype not in (i32, i64):
        return None
    if index in params:
        return AxisIndex(params[index], 0)
    if (value := constant(index)) is not None:
        return AxisIndex(None, value)
    if isinstance(index, ops.Arith) and index.kind in ("add", "sub"):
        left, right = index.args
        if (step := constant(right)) is not None and (base := _axis_index(left, params)):
            offset = base.offset + (step if index.kind == "add" else -step)
            return AxisIndex(base.param, offset) if abs(offset) < _SMALL else None
    return None


def may_be_apart(first: Section, second: Section) -> bool:
    """Whether some arguments of a launch keep two sections of one place from meeting."""
    return any(a and b and a != b for a, b in zip(first, second, strict=False))
