"""The pointer node: a table with a slot for each cell, which holds the handle of its block, or 0."""

from labkit.layouts.heap import UNIT_BYTES
from labkit.layouts.nodes.kind import (
    ActiveSet,
    Integers,
    NodeKind,
    SparseNode,
    Words,
    handles_in,
    nonzero_slots,
)


class Pointer(NodeKind):
    name = "pointer"

    def slots(self, blocks: int, is_root: bool) -> int:
        return blocks

    def read_active(self, words: Words, node: SparseNode, containers: Integers) -> ActiveSet:
        holders, numbers, slots = nonzero_slots(words, node.tables(containers), node.slots)
        return ActiveSet(holders, numbers, handles_in(slots) * UNIT_BYTES)


POINTER = Pointer()
