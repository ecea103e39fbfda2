"""A plan for a GPU. Its launches are queued one by one the first time, and as a CUDA graph after that."""

import ctypes
from collections.abc import Sequence
from itertools import chain, compress

from labkit.base.interrupts import interrupts_deferred
from labkit.base.scalars import Number
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.schedule import cost_model
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.graph import Graph, Node
from labkit.runtime.fusion.batch import Params
from labkit.runtime.fusion.plan import Plan
from labkit.runtime.storage.memory import Copies


class GpuBatch:
    """It keeps no field alive. A sequence that also has launches on the CPU never becomes a graph."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._has_run = plan, False
        self._graph: Graph | None = None
        launches = plan.whole
        self._ranges = [slice(each.number, each.end) for each in launches]
        self._is_kept = [False] * launches[-1].end
        for each in self._ranges:
            self._is_kept[each] = [True] * (each.stop - each.start)
        is_long = len(launches) >= cost_model.MIN_GRAPH_LAUNCHES
        self._wants_graph = is_long and all(each.config.on_gpu for each in plan.programs)
        if self._wants_graph:
            plan.remark(Kind.GRAPH, launches[0], count=sum(self._is_kept))

    def run(self, params: Params, done: ctypes.c_int64) -> None:
        """`done` is set even if this raises. As ever on a GPU, an error skips the launches after it."""
        if self._has_run and self._wants_graph and self._graph is None:
            self._graph = self._new_graph()
        with interrupts_deferred():
            done.value, self._has_run = 1, True
            if self._graph:
                self._run_graph(self._graph, params)
                return
            for at, launch in enumerate(self.plan.whole):
                program = launch.recordable.program
                program.backend.launch(program.binding, self._params_of(params, at), program.trees(), ())

    def _params_of(self, params: Params, at: int) -> Sequence[Number]:
        return [*chain(*params[self._ranges[at]])]

    def _new_graph(self) -> Graph:
        trees = dict.fromkeys(tree for program in self.plan.programs for tree in program.trees())
        positions = {tree: at for at, tree in enumerate(trees)}
        programs = [each.recordable.for_graph for each in self.plan.whole]
        return Graph(
            [Node(each.binding.executable, [*map(positions.__getitem__, each.trees())]) for each in programs]
        )

    def _run_graph(self, graph: Graph, params: Params) -> None:
        queue, writes = stream.current(), dict[Copies, bool]()
        with queue.lock:
            for program in self.plan.programs:
                trees, binding = program.trees(), program.binding
                for at in binding.executable.changed_trees:
                    queue.settle()  # So that the tree is looked at now, since it cannot be inside the graph.
                    trees[at].make_room_on_device()
                for tree, is_written in zip(trees, binding.writes_tree, strict=True):
                    writes[tree] = writes.get(tree, False) or is_written
            addresses = [tree.on_device(writes=is_written) for tree, is_written in writes.items()]
            scalars = chain.from_iterable(compress(params, self._is_kept))
            graph.run(scalars, lambda at: self._params_of(params, at), addresses)
