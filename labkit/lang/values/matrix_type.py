"""The types of vectors and matrices, as `ti.types.vector` and `ti.types.matrix` make them."""

import math
import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from labkit.base.errors import TaichiSyntaxError, TaichiTypeError
from labkit.base.scalars import DataType
from labkit.lang.core.diagnostics import also
from labkit.lang.values import dtypes
from labkit.lang.values.components import Shape, describe_shape
from labkit.lang.values.matrix import ARRAY_LIKE, PLAIN_SCALARS, Matrix, as_operand, assemble, typed


def checked_shape(sizes: tuple[Any, ...]) -> Shape:
    shape = tuple(map(operator.index, sizes))
    if min(shape) < 1:
        raise ValueError(f"the sizes of a vector or matrix must be positive, not {shape}")
    return shape


@dataclass(frozen=True)
class MatrixType:
    """`scalar` may be `float` or `int`, which follow the defaults.

    In the annotations of a `ti.func`, a size or a scalar type that is None allows any.
    """

    sizes: tuple[int | None, ...]
    scalar: Any

    def __post_init__(self) -> None:
        checked_shape(tuple(1 if size is None else size for size in self.sizes))
        if self.scalar is not None:
            dtypes.value_type(self.scalar)

    @cached_property
    def shape(self) -> Shape:
        if None in self.sizes or self.scalar is None:
            raise TaichiTypeError("this vector or matrix type needs its sizes and its scalar type here")
        return checked_shape(self.sizes)

    @property
    def dtype(self) -> DataType:
        return dtypes.value_type(self.scalar)

    @property
    def n(self) -> int | None:
        return self.sizes[0]

    @property
    def m(self) -> int | None:
        return self.sizes[1] if self.ndim == 2 else 1

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    def get_shape(self) -> tuple[int | None, ...]:
        return self.sizes

    def __call__(self, *parts: Any) -> Any:
        """A value from one scalar for all entries, or from scalars, vectors and lists that add up."""
        entries, count = _joined(parts), math.prod(self.shape)
        if len(entries) == 1 and not isinstance(parts[0], ARRAY_LIKE):
            entries *= count
        if len(entries) != count:
            raise also(TaichiSyntaxError, IndexError)(
                f"{describe_shape(self.shape)} takes {count} values, not {len(entries)}"
            )
        dtype = self.dtype
        return assemble(self.shape, typed(entries, dtype), dtype.numpy)

    def cast(self, value: Any) -> Any:
        """Convert a value that already has this shape."""
        value = as_operand(value)
        shape = value.shape if isinstance(value, Matrix) else ()
        if len(shape) != self.ndim or any(n not in (None, m) for n, m in zip(self.sizes, shape, strict=True)):
            raise TaichiTypeError(f"expected {self}, not {describe_shape(shape)}")
        return value if self.scalar is None else value.cast(self.dtype)

    def to_string(self) -> str:
        sizes = ",".join(map(str, self.sizes))
        return f"{'Vector' if self.ndim == 1 else 'Matrix'}Type[{sizes}, {self.dtype}]"

    def __repr__(self) -> str:
        scalar = getattr(self.scalar, "__name__", self.scalar)
        return f"{'vector' if self.ndim == 1 else 'matrix'}({', '.join(map(str, self.sizes))}, {scalar})"


def _joined(parts: Any) -> list[Any]:
    parts = list(parts)
    if PLAIN_SCALARS.issuperset(map(type, parts)):
        return parts  # type: ignore[no-any-return]
    return [e for part in parts for e in (_joined(part) if isinstance(part, ARRAY_LIKE) else [part])]
