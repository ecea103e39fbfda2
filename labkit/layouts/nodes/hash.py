"""The hash node: a table of buckets, each the root of a trie of entries.

Further bits of a key's hash choose among an entry's children, so a table grows while threads use it and
never rehashes. A key is stored doubled plus one, so that a word which is not written yet matches nothing.
"""

from enum import IntEnum

import numpy as np

from labkit.layouts.heap import UNIT_BYTES, UNIT_WORDS
from labkit.layouts.nodes.kind import (
    ActiveSet,
    Integers,
    NodeKind,
    SparseNode,
    Words,
    handles_in,
    nonzero_slots,
)

ROOT_BUCKETS, INNER_BUCKETS = 4096, 16
WAYS = 4  # The children of an entry.


class HashEntry(IntEnum):
    """The words of one entry."""

    CHILDREN = 0
    BLOCK = 4
    PARENT = 5
    LINK_UNIT = 6  # With the next, the address of the slot that holds this entry's handle.
    LINK_WORD = 7
    KEY = 8


MAX_HASH_AXES = UNIT_WORDS - HashEntry.KEY


class Hash(NodeKind):
    name = "hash"
    has_keys = True
    entry_units = 1

    def slots(self, blocks: int, is_root: bool) -> int:
        return ROOT_BUCKETS if is_root else INNER_BUCKETS

    def stride(self, cell_bytes: int) -> int:
        return 0

    def read_active(self, words: Words, node: SparseNode, containers: Integers) -> ActiveSet:
        holders, _, slots = nonzero_slots(words, node.tables(containers), node.slots)
        found = [(holders, handles_in(slots) * UNIT_WORDS)]
        while len(holders):
            parents, _, slots = nonzero_slots(words, found[-1][1] + HashEntry.CHILDREN, WAYS)
            holders = holders[parents]
            found.append((holders, handles_in(slots) * UNIT_WORDS))
        holders, entries = np.concatenate(found, axis=1)
        keys = words.view(np.int32)[np.add.outer(entries, range(HashEntry.KEY, UNIT_WORDS))] >> 1
        addresses = handles_in(words[entries + HashEntry.BLOCK]) * UNIT_BYTES
        return ActiveSet(*(each[addresses > 0] for each in (holders, keys, addresses)))


HASH = Hash()
