"""The memory of a tree that has sparse nodes: its heap of blocks, and the words that manage it.

    | zeros | a record for each sparse node | batches | the root's cell | heap ... | a mark for each unit |

The heap is divided into 64-byte *units*. A *block* is the memory of one active cell, and its *handle* is its
distance from the start in units. Handle 0 is the zeros, so a walk through an inactive cell needs no branch.
There are no addresses inside, so a tree can be copied or moved.

A *record* holds the counters of one node's allocator and of its list of active cells. A *batch* is the blocks
that one CPU thread has reserved for one node, as two words: the next handle, and how many are left. A *mark*
is a byte that tells whether a block is in use, garbage or free.
"""

from dataclasses import dataclass, replace
from enum import IntEnum

UNIT_BYTES = 64
UNIT_WORDS = UNIT_BYTES // 4
MAX_RECORDS = 84  # Each record needs three values of a mark, which is one byte.
MAX_UNITS = 1 << 30
BATCH_WORKERS = 32  # Further threads take their blocks one by one.
DEVICE_HEAP_BYTES = 1 << 30
"""The usual limit of a heap on a GPU, where a kernel can use only what was set aside before it."""
LEAST_DEVICE_HEAP_BYTES = 16 << 20
"""A GPU with little free memory sets aside less at first, but at least this."""
UNBOUNDED = 1 << 30
"""Along an unbounded axis, indices run from minus this to just below it."""


def units(nbytes: int) -> int:
    """The units that hold this many bytes, at least one."""
    return max(-(-nbytes // UNIT_BYTES), 1)


class Record(IntEnum):
    """The i32 words of a record. Record 0 is the tree's own, and has only the first two and `WITHHELD_*`."""

    USED_UNITS = 0
    BLOCK_UNITS = 1
    MOST_ACTIVE = 2  # An upper bound on the number of the node's active cells.
    CHANGED = 3  # The list of active cells is out of date.
    LIST_LENGTH = 4
    LIST = 5
    LIST_CAPACITY = 6
    HAS_GARBAGE = 7
    FREE_TAKEN = 8
    FREE_LENGTH = 9
    FREE = 10
    FREE_CAPACITY = 11
    WITHHELD_UNITS = 12  # What a GPU's copy lacks of the heap's `end`,
    WITHHELD_QUOTA = 13  # and of its `quota`.
    GARBAGE_LENGTH = 14  # The blocks that a GPU has listed at `FREE`, to zero them together.


@dataclass(frozen=True)
class Heap:
    """The positions of a tree's parts, in units. Blocks may take `quota` of them; the rest is for lists.

    Each unit of blocks may need `list_share` units of lists.
    """

    records: int
    batches: range  # Where each worker's batches start.
    start: int
    end: int
    quota: int
    list_share: float

    def quota_within(self, nbytes: int) -> int:
        """The quota under a limit for blocks and lists together."""
        return min(-(-int(nbytes / (1 + self.list_share)) // UNIT_BYTES), self.quota)

    @property
    def may_be_shortened(self) -> bool:
        return self.quota_within(LEAST_DEVICE_HEAP_BYTES) < self.quota

    def shortened(self, quota: int) -> "Heap":
        lost = self.quota - quota
        return replace(self, end=self.end - lost - int(self.list_share * lost), quota=quota)

    @property
    def nbytes(self) -> int:
        """The size of the whole tree."""
        return self.end * UNIT_BYTES + -(-(self.end - self.start) // UNIT_BYTES) * UNIT_BYTES

    def record_word(self, number: int, word: Record) -> int:
        return (self.records + number) * UNIT_WORDS + word

    def parts_in_use(self, used_units: int) -> list[slice]:
        """The bytes that can be other than zero."""
        marks = self.end * UNIT_BYTES
        top = min(self.start + used_units, self.end)
        return [slice(self.records * UNIT_BYTES, top * UNIT_BYTES), slice(marks, marks + top - self.start)]
