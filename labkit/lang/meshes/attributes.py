"""Makes the fields that hold the attributes of a mesh's elements."""

from collections.abc import Mapping
from typing import Any

from labkit.lang.fields import struct_field
from labkit.lang.fields.declaring import Layout
from labkit.lang.fields.field import Field
from labkit.lang.fields.numbering import Numbering
from labkit.lang.values.struct import StructType


def make_attributes(
    kind: str,
    types: Mapping[str, Any],
    count: int,
    numbering: Numbering | None,
    *,
    needs_grad: bool,
    needs_dual: bool,
    layout: Layout,
) -> dict[str, Field]:
    """The members of one field of structs. With a `numbering`, they are stored by slot."""
    made = struct_field.declare(
        StructType(dict(types)), count, kind, needs_grad=needs_grad, needs_dual=needs_dual, layout=layout
    )
    for scalar in made.scalar_fields():
        for each in (scalar, *scalar.derivative_fields.values()):
            each.numbering = numbering
    return {f"{kind}.{name}": field for name, field in made.field_dict.items()}
