"""Annotations for labkit's own kernels, under names that a type checker accepts."""

from typing import Any

from labkit.base.scalars import i32
from labkit.lang.fields.arrays import ArrayType
from labkit.lang.functions.signatures import template

Template: Any = template()
Array: Any = ArrayType()
Index: Any = i32
