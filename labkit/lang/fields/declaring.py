"""`ti.field` and its vector and matrix forms."""

import enum
import itertools
from typing import Any

from labkit.base.errors import TaichiRuntimeError, TaichiSyntaxError
from labkit.lang.core import tracing
from labkit.lang.fields import arranging, bitpacking, call_sites
from labkit.lang.fields.component import DERIVATIVE_KINDS
from labkit.lang.fields.field import Field, MatrixField, ScalarField
from labkit.lang.fields.shapes import AXIS_LETTERS, integers, positive_sizes
from labkit.lang.values.matrix_type import MatrixType, checked_shape
from labkit.layouts.declarations import Declaration
from labkit.layouts.tree import Leaf


class Layout(enum.Enum):
    """Whether the components of a cell lie together (an array of structures) or apart."""

    AOS = enum.auto()
    SOA = enum.auto()


def field(dtype: Any, *args: Any, **options: Any) -> Any:
    """Make a field of zeros: `field(dtype, shape=None, order=None, name="", offset=None, layout=AOS)`.

    Without a `shape`, place it in an SNode tree before using it. `order` lists the axes from the slowest
    in memory to the fastest, as in "ji". With an `offset`, the indices start there.
    """
    if isinstance(dtype, MatrixType):
        return matrix_field(dtype.shape, dtype.scalar, *args, **options)
    return _declare((), dtype, *args, **options)


def matrix_field(element_shape: tuple[Any, ...], dtype: Any, *args: Any, **options: Any) -> MatrixField:
    made = _declare(checked_shape(element_shape), dtype, *args, **options)
    assert isinstance(made, MatrixField)
    return made


def _declare(
    element_shape: tuple[int, ...],
    dtype: Any,
    shape: Any = None,
    order: str | None = None,
    name: str = "",
    offset: Any = None,
    needs_grad: bool = False,
    needs_dual: bool = False,
    layout: Layout = Layout.AOS,
) -> Field:
    tracing.require_python_scope("`ti.field`")
    suffixes = component_names(element_shape)
    if isinstance(dtype := arranging.next_type(dtype), list | tuple):
        compute, slots = bitpacking.storage_for_each(dtype, element_shape)
    else:
        compute, slots = bitpacking.storage_for(dtype, len(suffixes))
    scalars = [
        ScalarField(compute, name and name + suffix, slot)
        for suffix, slot in zip(suffixes, slots, strict=True)
    ]
    made = MatrixField(element_shape, scalars, name) if element_shape else scalars[0]
    needs = [kind for kind, wanted in zip(DERIVATIVE_KINDS, (needs_grad, needs_dual), strict=True) if wanted]
    for scalar in scalars:
        if needs and not scalar.is_differentiable:
            given = scalar.quant or scalar.dtype
            raise TaichiRuntimeError(f"`needs_{needs[0]}` takes a field of plain floats, not of {given}")
        scalar.needs = needs
    announce(made, shape, order, offset, layout)
    call_sites.note_declaration(made, shape)
    return made


def announce(made: Field, shape: Any, order: str | None, offset: Any, layout: Layout) -> None:
    """Register a new field, and place it if it has a `shape`."""
    if not isinstance(layout, Layout):
        raise TypeError(f"`layout` is `ti.Layout.AOS` or `ti.Layout.SOA`, not {layout!r}")
    scalars, declaration = made.scalar_fields(), None
    if shape is not None:
        shape = positive_sizes(shape)
        origin = (0,) * len(shape) if offset is None else integers("offsets", offset, len(shape))
        if len(origin) != len(shape):
            raise TaichiSyntaxError(f"the offset {origin} does not fit the shape {shape}")
        leaves = tuple(Leaf(scalar.dtype, shape, origin, scalar.name, slot=scalar.slot) for scalar in scalars)
        declaration = Declaration(shape, origin, leaves, _axis_order(order, len(shape)), layout is Layout.SOA)
    elif offset is not None or order is not None:
        raise TaichiSyntaxError("`offset` and `order` need a `shape`")
    arranging.register(made, declaration)
    if declaration is not None:
        arranging.root.declared[made] = declaration
        for kind in DERIVATIVE_KINDS:
            if any(kind in scalar.needs for scalar in scalars):
                arranging.root.declare_derivative(made, kind)


def component_names(element_shape: tuple[int, ...]) -> list[str]:
    """What follows a field's name in the name of each component."""
    return [str(list(index)) if index else "" for index in itertools.product(*map(range, element_shape))]


def _axis_order(order: str | None, ndim: int) -> tuple[int, ...]:
    letters = AXIS_LETTERS[:ndim]
    if order is not None and sorted(order) != list(letters):
        raise TaichiSyntaxError(f"`order` must name each of the axes {letters!r} once, not {order!r}")
    return tuple(map(letters.index, order or letters))
