"""Subscripts of fields and arrays inside kernels."""

import itertools
from dataclasses import replace
from typing import Any

from labkit.base.errors import TaichiIndexError, TaichiSyntaxError, TaichiTypeError
from labkit.base.scalars import i32, i64, u64
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace
from labkit.compiler.passes import dense
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import counted, hinted
from labkit.lang.fields.arrays import ArrayArgument
from labkit.lang.fields.declaring import component_names
from labkit.lang.fields.field import Field, PlacedNode, index_into
from labkit.lang.fields.misuse import example_index
from labkit.lang.fields.struct_field import StructField
from labkit.lang.values import arithmetic
from labkit.lang.values.arithmetic import Expr, to_op
from labkit.lang.values.components import DynamicIndex, Shape, integer_index
from labkit.lang.values.matrix import ARRAY_LIKE
from labkit.lang.values.references import Cell, MatrixReference, Reference, StructReference, gather


def flattened(key: Any) -> list[Any]:
    if isinstance(key, slice):
        raise TaichiSyntaxError(hinted("fields and arrays cannot be sliced", "loop over the indices"))
    if isinstance(key, ARRAY_LIKE):
        return [index for part in key for index in flattened(part)]
    return [] if key is None else [integer_index(key)]


def index_op(index: Any) -> Op:
    """A literal index is an i32 if it fits, and a truth value counts as 0 or 1."""
    if type(index) is Expr:
        return to_op(index, i32) if index.dtype.bits == 1 else index.op
    return to_op(index, i32 if i32.min <= index <= i32.max else i64)


def index_ops(key: Any, ndim: int, name: str) -> list[Op]:
    indices = flattened(key)
    if len(indices) != ndim:
        problem = f"`{name}` has {counted(ndim, 'axis', 'axes')} but is indexed with {len(indices)}"
        advice = "give one index per axis, as in" if ndim else "its one cell is"
        raise TaichiIndexError(hinted(problem, f"{advice} `{name}{example_index(ndim)}`"))
    return [index_op(index) for index in indices]


def field_cell(field: Field, key: Any, name: str) -> Reference:
    if isinstance(field, StructField):
        index_ops(key, len(field.shape), field.name or name)
        members = {part: field_cell(each, key, f"{name}.{part}") for part, each in field.field_dict.items()}
        return StructReference(field.struct_type.kind, members)
    places, exempt = places_of(field, name), tracing.current().exempt
    indices = _as_stored(field, index_ops(key, len(field.shape), field.name or name))
    pairs = zip(places, field.scalar_fields(), strict=True)
    return gather(
        field.element_shape, [Cell(place, indices, scalar.leaf not in exempt) for place, scalar in pairs]
    )


def _as_stored(field: Field, indices: list[Op]) -> list[Op]:
    numbering = field.scalar_fields()[0].numbering
    return [numbering.slot_of(indices[0])] if numbering else indices


def places_of(field: Field, name: str) -> list[FieldPlace]:
    return [
        tracing.current().place(scalar.leaf, scalar.node.tree, path, suffix)
        for path, part in field.named_parts(field.name or name).items()
        for scalar, suffix in zip(part.scalar_fields(), component_names(part.element_shape), strict=True)
    ]


def array_cell(array: ArrayArgument, key: Any, name: str) -> Reference:
    b, indices = tracing.current().b, index_ops(key, len(array.shape), name)
    if array.clamps:
        indices = [_clamped(Expr(index), size).op for index, size in zip(indices, array.shape, strict=True)]
    elements = itertools.product(*map(range, array.element_shape))
    cells = [Cell(array.place, [*indices, *(b.const(at, i32) for at in element)]) for element in elements]
    if array.clamps and array.element_shape:
        return _ClampedElement(array.element_shape, cells)
    return gather(array.element_shape, cells)


def _clamped(index: Any, size: Any) -> Any:
    return arithmetic.minimum(arithmetic.maximum(index, 0), size - 1)


class _ClampedElement(MatrixReference):
    """A vector or matrix in an array with `boundary="clamp"`, which holds for its own indices too."""

    def part(self, shape: Shape, positions: list[int | DynamicIndex]) -> Reference:
        clamped = [
            at if isinstance(at, int) else at._replace(indices=tuple(map(_clamped, at.indices, at.shape)))
            for at in positions
        ]
        return super().part(shape, clamped)


def get_addr(f: Field | PlacedNode, indices: Any) -> Any:
    """The address of a cell, as a u64. As in Taichi, the indices count from 0 whatever the field's offset."""
    f = f.field if isinstance(f, PlacedNode) else f
    scalar, trace = f.scalar_fields()[0], tracing.active.get()
    layout = replace(scalar.placement, origin=(0,) * len(f.shape))
    if layout.is_sparse:
        raise TaichiTypeError(
            "`ti.get_addr` takes a dense field; the cells of a sparse one have no fixed address"
        )
    if trace is None:
        cell = index_into(layout, indices)
        offset = layout.element_offset((scalar.numbering.order.slots[cell],) if scalar.numbering else cell)
        return scalar.storage.address() + offset * layout.element_type.nbytes
    b, at = trace.b, _as_stored(f, index_ops(indices, len(layout.shape), f.name or "field"))
    positions = [b.cast(index, i64) for index in at]
    nbytes = b.mul(dense.element_offset(b, layout, positions, i64), layout.element_type.nbytes)
    return Expr(b.add(trace.address(scalar.storage), b.cast(nbytes, u64)))
