"""`ti.types.argpack`: several arguments of a kernel under one name."""

from typing import Any

from labkit.lang.fields.arrays import ArrayType
from labkit.lang.values.struct import StructType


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
