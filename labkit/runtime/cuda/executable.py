"""A kernel as a loaded cubin, ready to launch."""

import ctypes
import itertools
import operator
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from labkit.base.scalars import DataType, Number, u64
from labkit.compiler.cuda.c_calls import stack_bytes
from labkit.compiler.cuda.c_module import Function
from labkit.compiler.cuda.c_signature import SERVICES
from labkit.compiler.cuda.list_effects import NO_EFFECTS
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.passes.define.random import uses_random
from labkit.compiler.recipes import CudaRecipe
from labkit.runtime import kernel_cache
from labkit.runtime.config import Config
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import Array, Staged
from labkit.runtime.cuda.device import Launcher
from labkit.runtime.cuda.stream import Listed, Reporter, aligned
from labkit.runtime.slots import record_format, slot_format

_Task = tuple[object, Callable[[Sequence[Number]], int], int, int, int]
"""A function, what gives its number of blocks, its threads, its parameters, and its dynamic shared bytes."""


def _frame_format(types: Sequence[DataType]) -> str:
    """The frame's `struct` format. It is little-endian, so a slot can be read as a narrower type."""
    return "<" + "".join({"f16": "e6x", "f32": "f4x"}.get(t.name) or slot_format([t]) for t in types)


def _block_counter(function: Function) -> Callable[[Sequence[Number]], int]:
    grid, trips = function.grid, function.grid.trips
    if trips is None or not trips.positions:
        blocks = grid.blocks_for(trips.count({})) if trips else grid.most_blocks
        return lambda _: blocks
    positions = list(trips.positions.values())
    pick = operator.itemgetter(*positions, 0)  # With one more, it always gives a tuple.

    @lru_cache(16)
    def count(values: tuple[Number, ...]) -> int:
        return grid.blocks_for(trips.count(dict(zip(positions, values, strict=False))))

    return lambda params: count(pick(params))


class CudaExecutable:
    def __init__(self, kernel: Kernel, config: Config) -> None:
        self.stream = queue = stream.current()
        self.recipe = CudaRecipe(kernel, config.options, queue.device.target)
        code, self.cached = kernel_cache.fetch(self.recipe.description(), config, self.recipe.compile)
        module = code.module
        self.remarks, self.functions = module.remarks, [function.name for function in module.functions]
        self._prints = any(site.error is Exception for site in module.sites)
        self._may_fail = any(site.error is not Exception for site in module.sites)
        self._reports_at_once, self.reports = self._prints or config.options.debug, bool(module.sites)
        params = [param.dtype for param in kernel.params] + [u64] * uses_random(kernel)
        arguments = struct.Struct(_frame_format([u64, *params, *[u64] * len(kernel.buffers)]))
        self._pack, self._results = arguments.pack_into, struct.Struct(slot_format(kernel.results))
        self.scalars_format = _frame_format(params).replace("<", "8x")
        """The `struct` format of the frame's start. It leaves the step's slot empty."""
        self._frame = np.zeros(arguments.size // 8 + len(code.scratch) + len(SERVICES), np.uint64)
        self._frame_bytes = self._frame.data

        sizes = {
            "failure": max((record_format(site).size for site in module.sites), default=8),
            "results": self._results.size,
            "partials": 8 * max((function.partials for function in module.functions), default=0),
            "frame": self._frame.nbytes,
        }
        *offsets, nbytes = itertools.accumulate(map(aligned, sizes.values()), initial=0)
        workspace = queue.zeroed(nbytes)
        self._services = {name: workspace.ptr + offset for name, offset in zip(sizes, offsets, strict=True)}
        self._services |= {"status": queue.status.ptr, "printed": queue.log().ptr if self._prints else 0}
        self._frame[-len(SERVICES) :] = [self._services[service] for service in SERVICES]
        self._offsets, self._scratch_origin = code.scratch, 0
        self.need = queue.scratch.register(self, code.scratch, code.zeroed_bytes) if code.scratch else None
        self._reporter = Reporter(kernel.name, module.sites, workspace, nbytes)

        frame_slot = len(self._frame) - len(SERVICES) + SERVICES.index("frame")
        self._uploads_frame = any(frame_slot in function.slots for function in module.functions)
        if stack := stack_bytes(code.cubin.report, config.options.gpu_call_depth):
            queue.device.reserve_stack(stack)
        self._look_up = queue.device.load(code.cubin) if module.functions else str
        self._pointers = [
            (ctypes.c_void_p * len(each.slots))(*(self._frame.ctypes.data + 8 * slot for slot in each.slots))
            for each in module.functions
        ]
        self.tasks = [
            (
                self._look_up(each.name),
                _block_counter(each),
                each.grid.threads,
                ctypes.addressof(pointers),
                each.dynamic_bytes,
            )
            for each, pointers in zip(module.functions, self._pointers, strict=True)
        ]
        self._grids = [each.grid for each in module.functions]
        self._has_totals = [bool(each.partials) for each in module.functions]  # They round by their blocks.
        self._lists = [each.lists for each in module.functions]
        self.changed_trees = sorted({tree for each in self._lists for tree in each.changes})
        """The positions of the trees in which it may activate or deactivate cells."""
        self._touches_lists = any(each != NO_EFFECTS for each in self._lists)
        self._cleanups = [
            task for task, each in zip(self.tasks, module.functions, strict=True) if each.is_cleanup
        ]

    @property
    def why_alone(self) -> str:
        """Why its launches cannot be part of a graph, if so."""
        if self._reports_at_once:
            return "it prints" if self._prints else "of `debug=True`"
        return "it has too many parameters" if self._uploads_frame else ""

    @property
    def has_fixed_grids(self) -> bool:
        return not any(each.trips and each.trips.positions for each in self._grids)

    def graph_blocks(self, params: Sequence[Number]) -> tuple[int, ...]:
        """Those of each task. A few more than needed let one graph serve for loops whose bounds vary."""
        needed = [blocks(params) for _, blocks, *_ in self.tasks]
        return tuple(
            count if is_exact else min(1 << (count - 1).bit_length(), grid.most_blocks)
            for count, grid, is_exact in zip(needed, self._grids, self._has_totals, strict=True)
        )

    def capture(
        self,
        launch: Launcher,
        blocks: Sequence[int],
        trees: Sequence[int],
        scalars: int,
        origin: int,
        listed: Listed,
    ) -> None:
        """Add the tasks to a graph. They load their scalars from that address, and use that scratch area."""
        end = len(self._frame) - len(SERVICES)
        self._frame[end - len(self._offsets) - len(trees) : end - len(self._offsets)] = trees
        self._point_at(origin)
        self._frame[end + SERVICES.index("frame")] = scalars
        for at in self._needed_tasks(trees, listed):
            function, _, threads, parameters, shared = self.tasks[at]
            launch(function, blocks[at], threads, parameters, shared)

    def expect_failure(self) -> None:
        """Call when a launch is queued, so that the next wait looks for its error."""
        if self._may_fail:
            self.stream.unsettled[self._services["failure"]] = self._reporter

    def run(
        self,
        params: Sequence[Number],
        trees: list[int],
        arrays: Sequence[Array | int] = (),
        written: Sequence[int] = (),
        on_timed: Callable[[float], None] | None = None,
    ) -> tuple[Number, ...]:
        """Queue the tasks. It waits only for a result, a print, a `written` array, or the time."""
        queue = self.stream
        with queue.lock:
            if queue.printer:
                queue.settle()  # The wait for its prints was interrupted.
            staged = Staged(queue, arrays) if arrays else None
            self._pack(
                self._frame_bytes, 0, queue.steps, *params, *trees, *(staged.addresses if staged else ())
            )
            area = self.need and queue.scratch.take(self.need)
            if area and area.origin != self._scratch_origin:
                self._point_at(area.origin)
            queue.steps += len(self.tasks)
            if self._uploads_frame:
                queue.write(self._services["frame"], self._frame)
            self.expect_failure()
            if self._prints:
                queue.printer = self._reporter
            tasks: Iterable[_Task] = self.tasks
            if self._touches_lists:
                tasks = map(self.tasks.__getitem__, self._needed_tasks(trees, queue.listed))
            seconds = 0.0
            try:
                if on_timed:
                    seconds = queue.device.time(lambda: self._enqueue(tasks, params))
                else:
                    self._enqueue(tasks, params)
                if area:
                    queue.scratch.give_back(area)  # If the launch fails, `settle` discards it.
                if staged:
                    staged.finish(written)
            except (KeyboardInterrupt, MemoryError):
                # Only some tasks may have run, and the next launch must not find their sums.
                self._enqueue(self._cleanups, params)
                queue.settle()
                queue.clean(self._reporter)
                raise
            finally:
                del area  # A traceback would keep it alive.
            if self._reports_at_once or written or on_timed:
                queue.settle()
            results: tuple[Number, ...] = ()
            if self._results.size:
                slots = np.empty(self._results.size, np.uint8)
                queue.read(self._services["results"], slots)
                results = self._results.unpack(slots.data)
        if on_timed:
            on_timed(seconds)
        return results

    def _point_at(self, origin: int) -> None:
        end = len(self._frame) - len(SERVICES)
        self._frame[end - len(self._offsets) : end] = [origin + offset for offset in self._offsets]
        self._scratch_origin = origin

    def _needed_tasks(self, trees: Sequence[int], listed: Listed) -> Iterator[int]:
        """Their positions, without those that would refresh lists which are known to be up to date."""
        for task, (changes, tree, nodes, completes) in enumerate(self._lists):
            for each in changes:
                listed.pop(trees[each], None)
            if tree is None:
                yield task
            elif not nodes <= (known := listed.get(trees[tree], frozenset())):
                yield task
                if completes:
                    listed[trees[tree]] = known | nodes

    def _enqueue(self, tasks: Iterable[_Task], params: Sequence[Number]) -> None:
        launch = self.stream.device.launch
        for function, blocks, threads, parameters, shared in tasks:
            launch(function, blocks(params), threads, parameters, shared)
