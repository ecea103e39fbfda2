"""Gives each lane its own copy of a local array, such as the stack of a ray.

Entry i of all lanes is row i, so an index that they share moves one vector. One more row takes what idle
lanes read and write.
"""

from labkit.base.scalars import i32, void
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.vectorize.lanes import Lanes
from labkit.compiler.ir.local_arrays import GetAt, LocalArray, SetAt
from labkit.compiler.ir.ops import Op


def declare(op: LocalArray, lanes: Lanes) -> Op:
    return lanes.b.emit(op.clone((), length=(op.length + 1) * lanes.count))


def get(lanes: Lanes, array: Op, index: Op) -> Op:
    b, entries = lanes.b, _entries(lanes, array, index)
    if entries.lanes == 1 or lanes.target.has_mask_registers:
        return b.emit(GetAt(array.dtype, (array, entries), lanes=lanes.count))
    return vector_ops.permute(
        b, [(b.emit(GetAt(array.dtype, (array, at))), 0) for at in lanes.scalars(entries)]
    )


def put(lanes: Lanes, array: Op, index: Op, value: Op) -> None:
    b, entries = lanes.b, _entries(lanes, array, index)
    if lanes.mask is not None and index.lanes == 1:
        value = b.select(lanes.mask, value, b.arith("opaque", get(lanes, array, index)))  # No masked store.
    if entries.lanes == 1 or lanes.target.has_mask_registers:
        b.emit(SetAt(void, (array, entries, lanes.vector(value)), lanes=lanes.count))
        return
    for at, each in zip(lanes.scalars(entries), lanes.scalars(value), strict=True):
        b.emit(SetAt(void, (array, at, each)))


def _entries(lanes: Lanes, array: Op, index: Op) -> Op:
    b = lanes.b
    assert isinstance(array, LocalArray)
    if index.lanes == 1:
        return b.mul(index, lanes.count)
    if lanes.mask is not None:
        index = b.select(lanes.mask, index, array.length // lanes.count - 1)
    return b.add(b.mul(index, lanes.count), vector_ops.const_vector(b, range(lanes.count), i32))
