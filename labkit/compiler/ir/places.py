"""The memory that a kernel names: buffers, and the scalar fields and arrays inside them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeGuard

from labkit.base.scalars import DataType
from labkit.layouts.placement import Placement

if TYPE_CHECKING:
    from labkit.compiler.ir.ops import Op

PADDING_BYTES = 512
"""Readable bytes on both sides of every buffer but an array's, so that a vector load may overhang."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """One allocation, whose address the generated code takes as an argument.

    A `tree` holds fields. An `array` is the caller's, and its size is unknown. `scratch` is the
    compiler's, and all kernels share its memory. It holds garbage, unless it is `zeroed`: then the tasks that
    use it find zeros and must leave zeros. On a GPU, each block of threads has its own `shared` garbage.
    """

    name: str
    kind: Literal["tree", "array", "scratch", "shared"]
    nbytes: int = 0
    zeroed: bool = False


Role = Literal["topology", "contents", "lists", "new list"]


@dataclass(frozen=True)
class TreePart:
    """A resource of a sparse tree: which cells are active, what deactivation clears, or its lists."""

    buffer: Buffer
    role: Role


@dataclass(frozen=True, eq=False)
class FieldPlace:
    """A scalar field. A kernel has one place for each, under however many names it uses it.

    A place that is a `part` of a sparse tree covers the whole buffer, and exists only after lowering.
    """

    name: str
    buffer: Buffer
    layout: Placement
    part: TreePart | None = None

    @property
    def dtype(self) -> DataType:
        return self.layout.dtype

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def resource(self) -> object:
        """What an access reads or writes, for `Effects`. Accesses to different resources never meet."""
        packing = self.layout.packing
        if packing and packing.member.shared_bits:  # A write may round all that share the exponent.
            return self.buffer, self.layout.words, packing.member.shared_exponent
        return self.part or self


@dataclass(frozen=True, eq=False, kw_only=True)
class TablePlace(FieldPlace):
    """Indices from 0 to below `limit`, which no kernel writes. If they are `distinct`, none occurs twice.

    The table that gives the slots of a mesh's elements has the one that gives their ids as its `inverse`.
    """

    limit: int
    distinct: bool = False
    inverse: "TablePlace | None" = None


@dataclass(frozen=True, eq=False)
class ArrayPlace:
    """An array argument. The axes of a vector or matrix element are its last axes.

    `shape` holds i64 constants and parameters. So does `strides`, in elements, which is None for a
    C-contiguous array. `overlaps` says that it may share memory with another array that says so.
    Such arrays have the same `view` if they have each cell in common, and no two of their cells overlap.
    """

    name: str
    buffer: Buffer
    dtype: DataType
    shape: tuple["Op", ...] = field(repr=False)
    strides: tuple["Op", ...] | None = field(default=None, repr=False)
    overlaps: bool = False
    view: int | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def resource(self) -> object:
        return ArrayPlace if self.overlaps else self


Place = FieldPlace | ArrayPlace


def is_sparse(place: object) -> TypeGuard[FieldPlace]:
    return isinstance(place, FieldPlace) and place.layout.is_sparse


def is_packed(place: object) -> TypeGuard[FieldPlace]:
    return isinstance(place, FieldPlace) and place.layout.packing is not None


def tree_role(place: Place) -> Role | None:
    return place.part.role if isinstance(place, FieldPlace) and place.part else None


def base_name(place: Place) -> str:
    """The name of the field without its component, so that a vector field gets one note and not three."""
    return place.name.partition("[")[0] or place.name
