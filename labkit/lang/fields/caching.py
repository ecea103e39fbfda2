"""Hints about which fields the next loop should cache. None of them changes a result."""

import operator
from collections.abc import Callable
from typing import Any

from labkit.base.errors import TaichiCompilationError, TaichiTypeError
from labkit.compiler.ir import ops
from labkit.compiler.ir.places import FieldPlace, Patches
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.cells import index_op, places_of
from labkit.lang.fields.field import Field
from labkit.lang.values.arithmetic import Expr, to_op, type_of
from labkit.lang.values.matrix import ARRAY_LIKE


def caching_of(hints: tracing.LoopHints, patches: Callable[[], Patches] | None) -> ops.Caching:
    bls = ops.Caching(bls=hints.bls).mode(tracing.current().config.options.bls)
    may_cache = bls == "auto" or (bls == "on" and hints.mesh_local)
    named = (_places(hints.cached), _places(hints.read_only), _places(hints.mesh_local))
    return ops.Caching(*named, patches() if patches and may_cache else None, hints.bls)


def _places(fields: tuple[Field, ...]) -> tuple[FieldPlace, ...]:
    return tuple(place for field in fields for place in places_of(field, "field"))


def _fields(what: str, fields: tuple[Any, ...]) -> tuple[Field, ...]:
    for field in fields:
        if not isinstance(field, Field):
            raise TaichiTypeError(f"`ti.{what}` takes fields, not `{type(field).__name__}`")
    return fields


def block_local(*fields: Any) -> None:
    """In the next loop, keep the cells of these fields that each block needs in a tile."""
    trace = tracing.current("`ti.block_local`")
    trace.hints = trace.hints._replace(cached=(*trace.hints.cached, *_fields("block_local", fields)))


def mesh_local(*fields: Any) -> None:
    """In the next mesh-for, keep what each patch needs of these attributes in a cache."""
    trace = tracing.current("`ti.mesh_local`")
    trace.hints = trace.hints._replace(mesh_local=(*trace.hints.mesh_local, *_fields("mesh_local", fields)))


def cache_read_only(*fields: Any) -> None:
    """In the next loop, a GPU reads these fields through its read-only cache."""
    trace = tracing.current("`ti.cache_read_only`")
    fields = _fields("cache_read_only", fields)
    trace.hints = trace.hints._replace(read_only=(*trace.hints.read_only, *fields))


def assume_in_range(val: Any, base: Any, low: int, high: int) -> Expr:
    """Give `val`, and tell `ti.block_local` to expect `base + low <= val < base + high`."""
    b = tracing.current("`ti.assume_in_range`").b
    if any(isinstance(each, ARRAY_LIKE) or type_of(each).is_float for each in (val, base)):
        problem = "the value and the base of `ti.assume_in_range` are integers"
        raise TaichiTypeError(hinted(problem, "for a vector, call it on each component"))
    if not all(not isinstance(limit, Expr) and hasattr(limit, "__index__") for limit in (low, high)):
        raise TaichiCompilationError("the limits of `ti.assume_in_range` are integers known while compiling")
    low, high = operator.index(low), operator.index(high)
    if low >= high:
        raise TaichiCompilationError(f"the range of `ti.assume_in_range` is empty: {low} is not below {high}")
    value = to_op(val, type_of(val))
    return Expr(b.emit(ops.Expect(value.dtype, (value, index_op(base)), low=low, high=high - 1)))
