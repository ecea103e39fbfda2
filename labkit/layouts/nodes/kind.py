"""What every kind of SNode states, and a sparse node once it has been laid out.

A *container* is one instance of a node: there is one in each cell of the node above. A sparse container has a
*table* of 32-bit words, its *slots*, that tell which of its cells are active.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from labkit.layouts.heap import UNIT_BYTES, units

Integers = NDArray[Any]
Words = NDArray[np.uint32]


class ActiveSet(NamedTuple):
    """The active cells of some containers of one node, with an entry for each cell in each array."""

    containers: Integers  # Which of the containers holds the cell.
    numbers: Integers  # Its number in there; if the kind `has_keys`, a row of its coordinates.
    addresses: Integers
    lengths: Integers | None = None  # If the kind `is_list`, the length of the list that holds the chunk.


@dataclass(frozen=True)
class NodeKind:
    """A kind of SNode. Other code asks for these properties, and never for the name."""

    name: ClassVar[str]
    is_sparse: ClassVar[bool] = True
    """Whether its cells can be inactive."""
    allocates: ClassVar[bool] = True
    """Whether its cells lie in blocks from the heap, rather than in the container."""
    is_list: ClassVar[bool] = False
    """Whether its active cells are the first few. It then has two levels: the chunks, and their cells."""
    has_keys: ClassVar[bool] = False
    """Whether a cell is found by its coordinates as a key, which may then lie outside the shape."""
    entry_units: ClassVar[int] = 0
    """The size of the table entry that each active cell takes from the heap, beside its block."""

    def __str__(self) -> str:
        return self.name

    @property
    def levels(self) -> int:
        return 1 + self.is_list

    @property
    def records(self) -> int:
        """The heap's records that a node needs: one for its cells, and one for any table entries."""
        return self.is_sparse + bool(self.entry_units)

    @property
    def has_fixed_order(self) -> bool:
        """Whether its cells have an order in memory, which can then be Z-order."""
        return not (self.is_list or self.has_keys)

    def is_listed(self, block_bytes: int) -> bool:
        """Whether a list of the active cells is kept. Small cells in place are cheaper to test in passing."""
        return self.is_sparse and (self.allocates or block_bytes >= UNIT_BYTES)

    def slots(self, blocks: int, is_root: bool) -> int:
        """The length of the table of a container that has this many cells, or chunks of a list."""
        raise NotImplementedError

    def table_byte(self, cells_bytes: int) -> int:
        """Where the table starts in a container whose cells take this many bytes in all."""
        return 0

    def stride(self, cell_bytes: int) -> int:
        """The bytes from one cell of a container to the next, or from one slot to the next."""
        return 4 if self.allocates else cell_bytes

    def read_active(self, words: Words, node: "SparseNode", containers: Integers) -> ActiveSet:
        """Read which cells are active from a tree's memory. `containers` are byte addresses."""
        raise NotImplementedError

    def used_ranges(self, memory: NDArray[np.uint8], root: "SparseNode") -> tuple[Integers, Integers]:
        """The starts and the stops of ranges of bytes, outside which a tree with this root is all zero."""
        return np.array([0]), np.array([len(memory)])


@dataclass(frozen=True)
class SparseNode:
    """A sparse node as laid out. It has record `number` of the heap, and its table entries have the next.

    `table_byte`, and `cells_byte` of cells in place, count from the start of the enclosing block, before
    the strides of dense levels are added. For a list, a cell here is a whole chunk.
    """

    kind: NodeKind
    number: int
    slots: int
    table_byte: int
    cells_byte: int
    cell_bytes: int
    alignment: int
    inside: tuple["Nested", ...]
    """The sparse containers in each of its cells, apart from those in further blocks."""
    capacity: int = 0
    """The greatest length of a list."""

    @property
    def block_units(self) -> int:
        return units(self.cell_bytes)

    @property
    def is_listed(self) -> bool:
        return self.kind.is_listed(self.cell_bytes)

    def subtree(self) -> list["SparseNode"]:
        """This node and the sparse ones below it, parents first."""
        below = (each for nested in self.inside for each in nested.node.subtree())
        return list({each.number: each for each in (self, *below)}.values())

    def tables(self, containers: Integers) -> Integers:
        """The first word of each container's table."""
        return np.asarray((containers + self.table_byte) // 4)


@dataclass(frozen=True)
class Nested:
    """Containers of `node`, repeated by the levels in between, each a (count, stride in bytes)."""

    node: SparseNode
    repeats: tuple[tuple[int, int], ...] = ()


def nonzero_slots(words: Words, tables: Integers, slots: int) -> tuple[Integers, Integers, Words]:
    """For each slot of these tables that is not zero: its table, its position there, and its value."""
    rows = sliding_window_view(words, slots)[tables]
    holders, positions = rows.nonzero()
    return holders, positions, rows[holders, positions]


def handles_in(slots: Words) -> Integers:
    """A slot holds twice the handle of a block. Its low bit is the lock."""
    return slots.astype(np.int64) >> 1
