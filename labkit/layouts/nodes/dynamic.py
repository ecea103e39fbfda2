"""The dynamic node, a list: a word for its length, then a pointer node's table for its chunks."""

from labkit.layouts.nodes.kind import ActiveSet, Integers, SparseNode, Words
from labkit.layouts.nodes.pointer import Pointer


class Dynamic(Pointer):
    name = "dynamic"
    is_list = True

    def table_byte(self, cells_bytes: int) -> int:
        return 4

    def read_active(self, words: Words, node: SparseNode, containers: Integers) -> ActiveSet:
        chunks = super().read_active(words, node, containers)
        return chunks._replace(lengths=words[node.tables(containers)[chunks.containers] - 1].astype(int))


DYNAMIC = Dynamic()
