"""The lowering of each kind of sparse node. `layouts/nodes/` describes the same kinds as data."""

from labkit.compiler.passes.sparse.nodes.bitmasked import BitmaskedLowering
from labkit.compiler.passes.sparse.nodes.dynamic import DynamicLowering
from labkit.compiler.passes.sparse.nodes.hash import HashLowering
from labkit.compiler.passes.sparse.nodes.lowering import NodeLowering
from labkit.compiler.passes.sparse.nodes.pointer import PointerLowering
from labkit.layouts.nodes import BITMASKED, DYNAMIC, HASH, POINTER, NodeKind

LOWERINGS: dict[NodeKind, type[NodeLowering]] = {
    BITMASKED: BitmaskedLowering,
    DYNAMIC: DynamicLowering,
    HASH: HashLowering,
    POINTER: PointerLowering,
}
