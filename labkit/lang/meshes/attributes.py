"""Makes the fields that hold the attributes of a mesh's elements."""

from typing import Any

from labkit.lang import declaring, snode
from labkit.lang.declaring import Layout
from labkit.lang.field import Field
from labkit.lang.meshes.tables import Numbering


def make_attributes(
    types: dict[str, Any], count: int, numbering: Numbering | None, needs_grad: bool, layout: Layout
) -> dict[str, Field]:
    """With a `numbering`, they are stored by slot. Those that lie apart are the lab's to lay out."""
    if not isinstance(layout, Layout):
        raise TypeError(f"`layout` is `ti.Layout.AOS` or `ti.Layout.SOA`, not {layout!r}")
    shape = count if layout is Layout.SOA else None
    fields = {
        name: declaring.field(dtype, shape=shape, name=name, needs_grad=needs_grad)
        for name, dtype in types.items()
    }
    if shape is None and fields:
        snode.root.dense(snode.axes(0), count).place(*fields.values())
    for field in fields.values():
        for scalar in field.scalar_fields():
            scalar.numbering = numbering
    return fields
