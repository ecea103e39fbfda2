"""A sequence of launches as a CUDA graph. Its scalars lie in a table on the device, so they may change."""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from labkit.base.scalars import Number
from labkit.runtime.cuda.device import Launcher
from labkit.runtime.cuda.executable import CudaExecutable
from labkit.runtime.cuda.stream import Listed
from labkit.runtime.storage.scratch_pool import Extent

_CAPTURES_KEPT = 4


class Node(NamedTuple):
    """A launch. Its executable loads its scalars, and `trees` are positions among those of the graph."""

    executable: CudaExecutable
    trees: list[int]


class _Fixed(NamedTuple):
    """What a capture fixes. `blocks` has those of the nodes whose grids depend on their parameters."""

    trees: tuple[int, ...]
    listed: tuple[frozenset[int], ...]
    scratch_origin: int
    blocks: tuple[tuple[int, ...], ...]


class Graph:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes, self._stream = nodes, nodes[0].executable.stream
        executables = [node.executable for node in nodes]
        self._distinct = list(dict.fromkeys(executables))
        self._varying = [(at, each) for at, each in enumerate(executables) if not each.has_fixed_grids]
        self._need = reduce(Extent.union, filter(None, (each.need for each in executables)), Extent(0, 0))
        formats = [each.scalars_format for each in executables]
        self._layout = struct.Struct("<" + "".join(formats))
        self._rows = np.cumsum([0, *(struct.calcsize(f"<{each}") // 8 for each in formats[:-1])])
        *steps, self._steps = np.cumsum([0, *(len(each.tasks) for each in executables)]).tolist()
        self._first_steps = np.array(steps, np.uint64)
        self._table = np.zeros(self._layout.size // 8, np.uint64)
        self._device_table = self._stream.zeroed(self._table.nbytes)
        self._captured = lru_cache(_CAPTURES_KEPT)(self._capture)

    def run(
        self, scalars: Iterable[Number], params_of: Callable[[int], Sequence[Number]], trees: list[int]
    ) -> None:
        """`scalars` are the parameters of all nodes in turn. Hold the stream's lock."""
        stream = self._stream
        if stream.printer:
            stream.settle()  # The wait for its prints was interrupted.
        area = stream.scratch.take(self._need) if any(self._need) else None
        fixed = _Fixed(
            tuple(trees),
            tuple([stream.listed.get(tree, frozenset()) for tree in trees]),
            area.origin if area else 0,
            tuple([each.graph_blocks(params_of(at)) for at, each in self._varying]),
        )
        replay, listed = self._captured(fixed)
        self._layout.pack_into(self._table.data, 0, *scalars)
        self._table[self._rows] = self._first_steps + np.uint64(stream.steps)
        stream.write(self._device_table.ptr, self._table)
        stream.steps += self._steps
        for each in self._distinct:
            each.expect_failure()
        replay()
        for tree in trees:
            stream.listed.pop(tree, None)
        stream.listed |= listed
        if area:
            stream.scratch.give_back(area)

    def _capture(self, fixed: _Fixed) -> tuple[Callable[[], None], Listed]:
        """The graph, and the lists that are up to date after it."""
        listed = {tree: nodes for tree, nodes in zip(fixed.trees, fixed.listed, strict=True) if nodes}
        blocks = dict(zip((at for at, _ in self._varying), fixed.blocks, strict=True))

        def capture(launch: Launcher) -> None:
            for at, (executable, trees) in enumerate(self._nodes):
                scalars = self._device_table.ptr + 8 * int(self._rows[at])
                addresses = [fixed.trees[tree] for tree in trees]
                counts = blocks.get(at) or executable.graph_blocks(())
                executable.capture(launch, counts, addresses, scalars, fixed.scratch_origin, listed)

        return self._stream.device.graph(capture), listed
