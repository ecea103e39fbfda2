"""Follows which dynamic lists are in an arbitrary order, because a parallel loop appended to them."""

import weakref
from collections import defaultdict

from labkit.compiler.ir import ops
from labkit.compiler.ir.places import Buffer, FieldPlace
from labkit.layouts.nodes import SparseNode
from labkit.layouts.placement import Placement
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage

_Node = tuple[Buffer, SparseNode | None]
_Slots = defaultdict[_Node, set[ops.Op]]


def list_node(placement: Placement) -> SparseNode | None:
    """The dynamic node whose lists hold the field's cells, if one does."""
    return None if placement.list_axis is None else placement.levels[-2].sparse


def storages_by_buffer(program: Program) -> dict[Buffer, Storage] | None:
    """The tree that each of the program's buffers is bound to, or None if one has been freed."""
    trees, storages = [each for each in program.kernel.buffers if each.kind == "tree"], program.storages()
    return dict(zip(trees, storages, strict=True)) if len(trees) == len(storages) else None


class ListOrders:
    """Knows which lists are unordered. It must be told of each launch, in order."""

    def __init__(self) -> None:
        self._unordered = weakref.WeakKeyDictionary[Storage, dict[SparseNode | None, bool]]()
        self._effects = weakref.WeakKeyDictionary[Program, dict[_Node, bool]]()

    def launched(self, program: Program) -> None:
        if program not in self._effects:
            self._effects[program] = _leaves_unordered(program.kernel)
        if (effects := self._effects[program]) and (storages := storages_by_buffer(program)):
            for (buffer, node), is_unordered in effects.items():
                self._unordered.setdefault(storages[buffer], {})[node] = is_unordered

    def is_unordered(self, storage: Storage, node: SparseNode) -> bool:
        return self._unordered.get(storage, {}).get(node, False)


def _leaves_unordered(kernel: ops.Kernel) -> dict[_Node, bool]:
    """Whether a kernel leaves each list unordered. False if it may sort or rewrite the list."""
    effects: dict[_Node, bool] = {}
    for top in kernel.body.ops:
        is_parallel = isinstance(top, ops.Parallel) and not top.is_serial
        appended, loaded, stored = set[_Node](), _Slots(set), _Slots(set)
        for op in (top, *(each for region in top.regions for each in region.walk())):
            if not (isinstance(op, ops.Append | ops.Load | ops.Store) and isinstance(op.place, FieldPlace)):
                continue
            layout = op.place.layout
            if layout.list_axis is None:
                continue
            node, slot = (op.place.buffer, list_node(layout)), op.args[layout.list_axis - len(layout.shape)]
            if isinstance(op, ops.Append):
                appended.add(node)
            elif not any(isinstance(each, ops.Append) for each in (slot, *slot.args)):
                (loaded if isinstance(op, ops.Load) else stored)[node].add(slot)
        effects |= {node: False for node, slots in stored.items() if len(slots) > 1 or loaded[node] != slots}
        effects |= dict.fromkeys(appended if is_parallel else (), True)
    return effects
