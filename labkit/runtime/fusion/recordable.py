"""A program as a `ti.fused` block sees it: whether its launches can wait, and its stages and variants."""

import dataclasses
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from functools import cached_property, lru_cache
from typing import Any

from labkit.compiler.fusion.merge import merged
from labkit.compiler.fusion.stages import IndivisibleError, Stage, row_bytes, stages_of
from labkit.compiler.fusion.summary import Summary, summarize, without
from labkit.compiler.fusion.wavefront import Footprint
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import Buffer, FieldPlace, Place
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.schedule import cost_model
from labkit.runtime.backends import InterpretedExecutable
from labkit.runtime.cpu.executable import CpuExecutable
from labkit.runtime.cuda.executable import CudaExecutable
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import LAUNCHES_PER_LOOK

_MERGES_KEPT = 16  # For each kernel that comes first.


def recordable_of(program: Program) -> "Recordable | Remark":
    """A remark, if each launch must run at once. That keeps errors, prints and interrupts where they were."""

    def at_once(reason: str, op: ops.Op | None = None) -> Remark:
        return Remark.of(Kind.RUNS_AT_ONCE, op.span if op else None, kernel=program.name, reason=reason)

    executable = program.executable
    if isinstance(executable, InterpretedExecutable):
        return at_once("it is interpreted")
    if program.kernel.results or any(each.kind == "array" for each in program.kernel.buffers):
        return at_once("it returns a value or takes an array")
    summary = summarize(program.kernel, program.config.options)
    if summary.risk and executable.reports:
        summary = dataclasses.replace(summary, is_plain=False)  # Its kernel has lost checks that matter.
    if isinstance(executable, CudaExecutable):  # A GPU's launches are queued anyway, and so are its errors.
        if reason := executable.why_alone:
            return at_once(reason)
        share = 1 / LAUNCHES_PER_LOOK if executable.changed_trees else 0
        return Recordable((program,), summary, share * cost_model.MAX_RECORDED_WORK, program)
    if executable.reports and not (summary.is_plain or executable.can_only_lack_memory):
        does = "prints" if isinstance(summary.risk, ops.Print) else "may fail, as by a write out of range"
        return at_once(f"it {does}", summary.risk)
    if summary.most_work > cost_model.MAX_RECORDED_WORK:
        return at_once("it may run for long")
    if executable.scratch_bytes > cost_model.MAX_RECORDED_SCRATCH_BYTES:
        return at_once("it needs copies of its fields")
    return Recordable((program,), summary, summary.most_work, program)


class Recordable:
    """What a launch of each of the `parts` does, in turn. It can wait if its parameters are in the `limits`.

    `plans` has those of the sequences that start with it.
    """

    def __init__(
        self, parts: tuple[Program, ...], summary: Summary, work: float = 0, program: Program | None = None
    ) -> None:
        self.parts, self.summary, self._program = parts, summary, program
        self.name, self.config = parts[0].name, parts[0].config
        self.limits, self.work = summary.limits, max(work, cost_model.RECORDING_WORK)
        self.plans: OrderedDict[object, Any] = OrderedDict()
        self.followed_by = lru_cache(_MERGES_KEPT)(self._followed_by)
        self._made: dict[object, Any] = {}

    @property
    def program(self) -> Program:
        self._program = self._program or self._variant(self.summary.kernel)
        return self._program

    @cached_property
    def for_graph(self) -> Program:
        return self._variant(self.program.kernel, gpu_loads_scalars=True)

    def _trees(self) -> dict[Buffer, int]:
        """A name for each tree that all kernels share, which holds while the tree is alive."""
        names = dict.fromkeys(id(tree) for part in self.parts for tree in part.trees())
        return dict(zip(self.summary.kernel.buffers, names, strict=True))

    def names(self, places: Iterable[Place]) -> dict[Hashable, Place]:
        """The fields, by such names."""
        trees = self._trees()
        return {
            (trees[place.buffer], place.layout): place
            for place in places
            if isinstance(place, FieldPlace) and place.buffer in trees
        }

    def without_stores(self, dead: frozenset[Place]) -> "Recordable":
        if dead not in self._made:
            kernel = self.summary.kernel
            stores = {op for op in kernel.body.walk() if isinstance(op, ops.Store) and op.place in dead}
            self._made[dead] = self._derived(self.parts, without(kernel, {*stores}))
        found: Recordable = self._made[dead]
        return found

    def _followed_by(self, other: "Recordable") -> "Recordable | None":
        """Both as one kernel, if that fuses loops."""
        are_alike = (self.config.backend, self.config.options) == (other.config.backend, other.config.options)
        if not (are_alike and self.summary.is_plain and other.summary.is_plain):
            return None
        own = {name: buffer for buffer, name in self._trees().items()}
        shared = {buffer: own[name] for buffer, name in other._trees().items() if name in own}
        kernel = merged(self.summary.kernel, other.summary.kernel, shared, self.config.options)
        return self._derived(self.parts + other.parts, kernel) if kernel else None

    def _derived(self, parts: tuple[Program, ...], kernel: Kernel) -> "Recordable":
        return Recordable(parts, summarize(kernel, self.config.options))

    def stages(self, depth: int) -> list[tuple[Stage, Footprint]]:
        if not self.summary.is_plain:
            raise IndivisibleError("it uses sparse or quantized fields, `ti.simt` or `return`")
        if depth not in self._made:
            found = stages_of(self.summary.kernel, depth)
            self._made[depth] = [(each, self._footprint(each, depth)) for each in found]
        return list(self._made[depth])

    def slab(self, stage: Stage, with_fixed_rows: bool) -> Program:
        if (stage, with_fixed_rows) not in self._made:
            kernel = stage.slab_kernel(with_fixed_rows=with_fixed_rows)
            self._made[stage, with_fixed_rows] = self._variant(kernel, threads=1)
        program: Program = self._made[stage, with_fixed_rows]
        assert isinstance(program.executable, CpuExecutable)
        if program.executable.scratch_bytes:  # The threads would share it.
            raise IndivisibleError("it needs copies of its fields")
        return program

    def _footprint(self, stage: Stage, depth: int) -> Footprint:
        places = self.names(stage.reach)
        return Footprint(
            stage.moving,
            stage.fixed,
            stage.pinned,
            {name: stage.reach[place] for name, place in places.items()},
            set(self.names(stage.writes)),
            {name: row_bytes(place, depth) for name, place in places.items()},
        )

    def _variant(self, kernel: Kernel, **options: Any) -> Program:
        config = dataclasses.replace(self.config, options=self.config.options.changed(**options))
        return self.parts[0].variant(kernel, config, self.parts)
