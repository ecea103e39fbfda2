"""What a tree with sparse nodes keeps in memory beside its fields.

    | zeros | a record for each sparse node | batches | the root's cell | heap ... | a mark for each unit |

A block is named by its handle, its distance from the start in units. Handle 0 is the zeros, so a walk
through an inactive cell needs no branch. There are no addresses inside, so a tree can be copied or moved.
A batch is two words for one CPU thread and one record: the next of the blocks that the thread has taken
from the heap, and how many it has left.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal

Kind = Literal["dense", "pointer", "bitmasked", "dynamic", "hash"]

UNIT_BYTES = 64
UNIT_WORDS = UNIT_BYTES // 4
MAX_RECORDS = 84  # Each has three of the values of a mark.
MAX_UNITS = 1 << 30
BATCH_WORKERS = 32  # Further threads take their blocks one by one.
DEVICE_HEAP_BYTES = 1 << 30
"""The usual limit of a heap on a GPU, which must set it all aside at once."""
UNBOUNDED = 1 << 30
"""Along an unbounded axis, indices run from minus this to just below it."""


class Record(IntEnum):
    """The i32 words of a record. Record 0 is the tree's own, and has only the first two and the last two."""

    USED_UNITS = 0
    BLOCK_UNITS = 1
    MOST_ACTIVE = 2  # No fewer than the node's active cells.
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


class HashNode(IntEnum):
    """The words of one entry of a hash table. Entries that collide hang below each other, four ways."""

    CHILDREN = 0
    BLOCK = 4
    PARENT = 5
    LINK_UNIT = 6  # With the next, the place of the word that names this entry.
    LINK_WORD = 7
    KEY = 8


MAX_HASH_AXES = UNIT_WORDS - HashNode.KEY


@dataclass(frozen=True)
class Heap:
    """Positions in units. Blocks may take `quota` of them; the rest is for lists.

    Each unit of blocks may need `list_share` units of lists.
    """

    records: int
    batches: range  # Where those of each worker start.
    start: int
    end: int
    quota: int
    list_share: float

    def quota_within(self, nbytes: int) -> int:
        """The quota under a limit for blocks and lists together."""
        return min(-(-int(nbytes / (1 + self.list_share)) // UNIT_BYTES), self.quota)

    @property
    def may_be_shortened(self) -> bool:
        return self.quota_within(DEVICE_HEAP_BYTES) < self.quota

    def shortened(self, quota: int) -> "Heap":
        lost = self.quota - quota
        return replace(self, end=self.end - lost - int(self.list_share * lost), quota=quota)

    @property
    def nbytes(self) -> int:
        """Of the whole tree."""
        return self.end * UNIT_BYTES + -(-(self.end - self.start) // UNIT_BYTES) * UNIT_BYTES

    def record_word(self, number: int, word: Record) -> int:
        return (self.records + number) * UNIT_WORDS + word

    def parts_in_use(self, used_units: int) -> list[slice]:
        """The bytes that can be other than zero."""
        marks = self.end * UNIT_BYTES
        top = min(self.start + used_units, self.end)
        return [slice(self.records * UNIT_BYTES, top * UNIT_BYTES), slice(marks, marks + top - self.start)]


@dataclass(frozen=True)
class Sparsity:
    """One sparse node. A hash node also has record `number + 1`, for the entries of its tables.

    Each of its containers has a table of `slots` words: handles, hash buckets, or for a bitmasked node
    the mask. A dynamic node's length is the word before. `table_byte` and a bitmasked node's `cells_byte`
    count from the start of the enclosing block, before the strides of dense levels are added.
    `inside` lists the containers in each of its cells, or chunks, that no other block holds.
    """

    kind: Kind
    number: int
    slots: int
    table_byte: int
    cells_byte: int
    cell_bytes: int
    alignment: int
    inside: tuple["Nested", ...]
    capacity: int = 0
    """The longest that a dynamic node's list can be."""

    @property
    def allocates(self) -> bool:
        return self.kind != "bitmasked"

    @property
    def block_units(self) -> int:
        return max(-(-self.cell_bytes // UNIT_BYTES), 1)

    @property
    def is_listed(self) -> bool:
        """Small bitmasked cells are tested as a loop passes them, which costs less than listing them."""
        return self.allocates or self.cell_bytes >= UNIT_BYTES

    def family(self) -> list["Sparsity"]:
        """This node and the sparse ones below it, each before its own."""
        return list(
            {s.number: s for s in [self, *(d for n in self.inside for d in n.node.family())]}.values()
        )


@dataclass(frozen=True)
class Nested:
    """Containers of `node`, repeated by the levels in between, each a (count, stride in bytes)."""

    node: Sparsity
    repeats: tuple[tuple[int, int], ...] = ()
