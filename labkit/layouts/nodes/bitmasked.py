"""The bitmasked node: an array of cells, then a mask with a bit for each. Inactive cells hold zeros."""

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.nodes.kind import ActiveSet, Integers, NodeKind, SparseNode, Words, nonzero_slots

MASK_BITS = 32  # In each word.


class Bitmasked(NodeKind):
    name = "bitmasked"
    allocates = False

    def slots(self, blocks: int, is_root: bool) -> int:
        return -(-blocks // MASK_BITS)

    def table_byte(self, cells_bytes: int) -> int:
        return cells_bytes + -cells_bytes % 4

    def read_active(self, words: Words, node: SparseNode, containers: Integers) -> ActiveSet:
        holders, slots, masks = nonzero_slots(words, node.tables(containers), node.slots)
        rows, bits = np.unpackbits(masks[:, None].view(np.uint8), 1, bitorder="little").nonzero()
        holders, numbers = holders[rows], MASK_BITS * slots[rows] + bits
        return ActiveSet(holders, numbers, containers[holders] + numbers * node.cell_bytes)

    def used_ranges(self, memory: NDArray[np.uint8], root: SparseNode) -> tuple[Integers, Integers]:
        mask = memory[root.table_byte : root.table_byte + 4 * root.slots].view(np.uint32)
        size = MASK_BITS * root.cell_bytes
        starts = root.cells_byte + size * np.flatnonzero(mask)
        return np.r_[0, starts, root.table_byte], np.r_[root.cells_byte, starts + size, len(memory)]


BITMASKED = Bitmasked()
