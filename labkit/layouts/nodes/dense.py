"""The dense node: an array of cells that are always active. A quantized array is one that fits in a word."""

from labkit.layouts.nodes.kind import NodeKind


class Dense(NodeKind):
    name = "dense"
    is_sparse = False
    allocates = False


DENSE = Dense()
