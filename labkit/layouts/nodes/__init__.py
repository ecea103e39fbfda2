"""The kinds of SNode. Each module describes one: its properties, its sizes, and its bytes in memory."""

from labkit.layouts.nodes.bitmasked import BITMASKED
from labkit.layouts.nodes.dense import DENSE
from labkit.layouts.nodes.dynamic import DYNAMIC
from labkit.layouts.nodes.hash import HASH
from labkit.layouts.nodes.kind import NodeKind, SparseNode
from labkit.layouts.nodes.pointer import POINTER

__all__ = ["BITMASKED", "DENSE", "DYNAMIC", "HASH", "POINTER", "NodeKind", "SparseNode"]
