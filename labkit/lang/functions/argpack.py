"""Several arguments of a kernel under one name: `ti.types.argpack` and `sparse_matrix_builder`."""

from typing import Any

from labkit.base.errors import TaichiTypeError
from labkit.base.scalars import i32
from labkit.lang.fields.arrays import ArrayType
from labkit.lang.fields.triplets import TripletStore, TripletWriter
from labkit.lang.values.struct import StructType

_ANY_ARRAY = ArrayType()


class ArgPackType(StructType):
    """Like a struct, but it may hold arrays, and kernels only read it."""

    def _check(self, member: Any) -> None:
        if not isinstance(member, ArrayType):
            super()._check(member)

    def _made(self, kind: Any, value: Any) -> Any:
        if value is None:
            raise TypeError(f"an argument pack needs all of {', '.join(self.members)}")
        return value if isinstance(kind, ArrayType) else super()._made(kind, value)


def argpack(**members: Any) -> ArgPackType:
    return ArgPackType(members, "ArgPack")


class sparse_matrix_builder(ArgPackType):
    """Annotates a parameter that takes a `ti.linalg.SparseMatrixBuilder`.

    The kernel gets the builder's arrays and its shape as arguments, so one compilation serves every builder.
    """

    def __init__(self) -> None:
        arrays = dict.fromkeys(("count", "indices", "values"), _ANY_ARRAY)
        super().__init__({**arrays, "rows": i32, "columns": i32}, "sparse_matrix_builder")
        self.kind = TripletWriter  # type: ignore[assignment]

    def member_values(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, TripletStore):
            raise TaichiTypeError(f"expected a `ti.linalg.SparseMatrixBuilder`, not `{type(value).__name__}`")
        return {**value.members, "rows": value.shape[0], "columns": value.shape[1]}

    def cast(self, value: Any) -> Any:
        if not isinstance(value, TripletWriter):
            raise TaichiTypeError("expected a sparse matrix builder that is an argument of the kernel")
        return value
