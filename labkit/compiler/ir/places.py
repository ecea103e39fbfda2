"""The memory that a kernel names: buffers, and the scalar fields and arrays inside them."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeGuard

from labkit.base.scalars import DataType
from labkit.layouts.placement import Placement

PADDING_BYTES = 512
"""Readable bytes on both sides of every buffer but an array's, so that a vector load may overhang."""
HEADER_BYTES = 64
"""Bytes before a sparse tree's padding on the host. They describe that copy, and are never copied."""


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


class ThreadPlace(FieldPlace):
    """Where the CPU keeps what the threads of a block would hold in their registers on a GPU."""


@dataclass(frozen=True, eq=False)
class ArrayPlace:
    """An array argument. The axes of a vector or matrix element are its last axes.

    `shape` holds ops, i64 constants and parameters. So does `strides`, in elements, which is None for a
    C-contiguous array. `overlaps` says that it may share memory with another array that says so.
    Such arrays have the same `view` if they have each cell in common, and no two of their cells overlap.
    """

    name: str
    buffer: Buffer
    dtype: DataType
    shape: tuple[Any, ...] = field(repr=False)
    strides: tuple[Any, ...] | None = field(default=None, repr=False)
    overlaps: bool = False
    view: int | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def resource(self) -> object:
        return ArrayPlace if self.overlaps else self


class Neighbourhood(NamedTuple):
    """What a patch reaches through one relation: the elements that it owns, and then its halo.

    The loop reads `targets` only in the row of its own element, and other rows through another place.
    `local` has the same entries as positions in the neighbourhood, and its axes in reverse. `owned` and
    `halo_starts` say where each patch starts among the slots and in `halo`. `ids` gives a slot's id.
    `incoming` lists the positions in `halo` by the patch that owns the element there.
    """

    targets: TablePlace
    ids: TablePlace
    owned: TablePlace
    local: TablePlace
    halo: TablePlace
    halo_starts: TablePlace
    incoming: TablePlace
    incoming_starts: TablePlace


class Patches(NamedTuple):
    """Patch `p` has the loop's slots from `starts[p]` to `starts[p + 1]`, and at most `largest`.

    A slot is an element's position when the elements of its kind are listed patch by patch.
    """

    starts: TablePlace
    largest: int
    neighbourhoods: tuple[Neighbourhood, ...]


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
