"""What the kernels of a step compute each result from, as far as that decides how it can round."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from labkit.base.nesting import room_for_nesting
from labkit.compiler.analysis.dependence import dependences
from labkit.compiler.analysis.references import LoopBody
from labkit.compiler.ir import ops
from labkit.compiler.ir.places import Buffer, FieldPlace
from labkit.compiler.ir.simt import is_shared
from labkit.compiler.passes.simplify import simplify
from labkit.compiler.passes.split_tasks import split_tasks
from labkit.compiler.pipeline import define
from labkit.profiling.verdicts.appending import storages_by_buffer
from labkit.profiling.verdicts.inventory import Inventory
from labkit.runtime.program import Program

# The graph's nodes are ops, scalar fields and these two. Array arguments are not told apart.
_ARRAYS, _RETURNS = object(), object()


class Slice(NamedTuple):
    """The backward slice of a result: the operations that lead to it, and the `inputs` that they read.

    `float_bytes` is the size of its narrowest float. `sum_bytes` is that of its narrowest sum, if it has one.
    `is_scattered` says that iterations add to each other's cells on the way.
    """

    inputs: frozenset[str]
    float_bytes: int
    sum_bytes: int | None
    is_scattered: bool


class Dataflow:
    """The dependence graph of all the kernels of a step. It keeps no field alive.

    A sum is a float that a loop accumulates, so that another schedule may add its terms in another order.
    """

    def __init__(self, programs: Collection[Program], inventory: Inventory) -> None:
        self._kernels = [(each.kernel, each.config.options) for each in programs]
        self._trees = {
            each.kernel: {buffer: id(tree) for buffer, tree in (storages_by_buffer(each) or {}).items()}
            for each in programs
        }
        self._nodes: dict[str, set[object]] = {
            name: {(id(each.storage), each.placement) for each in field.scalar_fields()}
            for name, field in inventory.fields.items()
        }
        self._nodes |= {name: {_ARRAYS} for name in inventory.arrays}
        self._sources = defaultdict[object, list[object]](list)
        self._sums = set[ops.Op]()
        self._depths: dict[ops.Op, int] = {}

    @functools.cached_property
    def depends_on_order(self) -> bool:
        """Whether the iterations of some parallel loop may give another result in another order."""
        with room_for_nesting():
            kernels = (split_tasks(simplify(define(kernel, options))) for kernel, options in self._kernels)
            loops = (op.loop for each in kernels for op in each.body.ops if isinstance(op, ops.Task))
            found = (each for loop in loops if loop for each in dependences(LoopBody(loop)))
            return any(not is_shared(each.first.op) for each in found)  # Barriers order those.

    def slice_of(self, name: str) -> Slice:
        """The slice of a result. One that Python computes may depend on anything that the kernels write."""
        with room_for_nesting():
            while self._trees:
                kernel, trees = self._trees.popitem()
                self._add_region(kernel.body, trees, ())
        own = self._nodes.get(name, set()) & self._sources.keys()
        reached = self._reachable(source for node in own or self._sources for source in self._sources[node])
        floats = [op for op in reached if isinstance(op, ops.Arith) and op.dtype.is_float]
        return Slice(
            # An ndarray is a field here, and an array to a kernel.
            frozenset(it for it, nodes in self._nodes.items() if nodes & reached or _ARRAYS in reached),
            min((op.dtype.nbytes for op in floats), default=8),
            min((op.dtype.nbytes for op in self._sums & reached), default=None),
            any(isinstance(op, ops.Atomic) and op.place.ndim for op in self._sums & reached),
        )

    def _add_region(self, region: ops.Region, trees: dict[Buffer, int], loops: tuple[ops.Op, ...]) -> None:
        for op in region.ops:
            if isinstance(op, ops.Access):
                place = op.place
                cells = (trees.get(place.buffer), place.layout) if isinstance(place, FieldPlace) else _ARRAYS
                if not isinstance(op, ops.Writing):
                    self._sources[op].append(cells)
                if not isinstance(op, ops.Reading):
                    self._sources[cells].append(op)
                if isinstance(op, ops.Atomic) and op.kind in ("add", "mul") and op.dtype.is_float:
                    indices = {index for loop in loops for index in loop.regions[0].indices or [loop]}
                    if not indices <= set(op.args[1:]):
                        self._sums.add(op)
            elif isinstance(op, ops.Var):
                self._depths[op] = len(loops)
            elif isinstance(op, ops.Set | ops.AtomicLocal):
                self._sources[variable := op.args[0]].append(op)
                if variable.dtype.is_float and len(loops) > self._depths[variable]:
                    self._sums.add(variable)
            elif isinstance(op, ops.Return):
                self._sources[_RETURNS].append(op)
            is_loop = isinstance(op, ops.Parallel | ops.For | ops.Loop)
            for inner in op.regions:
                self._add_region(inner, trees, (*loops, op) if is_loop else loops)

    def _reachable(self, nodes: Iterable[object]) -> set[object]:
        found, waiting = set(), list(nodes)
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting += self._sources.get(node, ())
                if isinstance(node, ops.Op):
                    waiting += [_RETURNS] if isinstance(node, ops.Param) else node.args
        return found
