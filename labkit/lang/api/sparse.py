"""`ti.sparse`: a grid of structs whose cells are active one by one."""

import math
from collections.abc import Mapping
from typing import Any

from labkit.base.errors import TaichiRuntimeTypeError
from labkit.base.scalars import i64
from labkit.lang.api.compound import Struct
from labkit.lang.fields.arranging import root
from labkit.lang.fields.field import Field
from labkit.lang.fields.shapes import axes, positive_sizes
from labkit.lang.frontend.intrinsics import grouped
from labkit.lang.kernels.annotations import Template
from labkit.lang.kernels.kernel import Kernel

__all__ = ["grid", "usage"]

_Count: Any = i64


def grid(field_dict: Mapping[str, Any], shape: Any) -> Any:
    """A field of structs with these members, in a `bitmasked` node."""
    sizes, cells = positive_sizes(shape), Struct.field(field_dict)
    root.bitmasked(axes(*range(len(sizes))), sizes).place(cells)
    return cells


def usage(x: Field) -> float:
    """The fraction of a field's cells that are active."""
    if not isinstance(x, Field):
        raise TaichiRuntimeTypeError(f"`usage` takes a field, not `{type(x).__name__}`")
    return int(_count_active(x)) / math.prod(x.shape)


@Kernel
def _count_active(x: Template) -> _Count:
    count = i64(0)
    for _ in grouped(x):
        count += 1
    return count
