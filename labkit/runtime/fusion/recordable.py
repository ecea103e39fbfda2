"""A program as a `ti.fused` block sees it: whether its launches can wait, and its stages and variants."""

import dataclasses
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Any

from labkit.compiler.fusion.stages import IndivisibleError, Stage, row_bytes, stages_of
from labkit.compiler.fusion.summary import summarize, without
from labkit.compiler.fusion.wavefront import Footprint
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import FieldPlace, Place
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.schedule import cost_model
from labkit.runtime.cpu.executable import CpuExecutable
from labkit.runtime.program import Program


def recordable_of(program: Program) -> "Recordable | Remark":
    """A remark, if each launch must run at once. That keeps errors, prints and interrupts where they were."""

    def at_once(reason: str, op: ops.Op | None = None) -> Remark:
        return Remark.of(Kind.RUNS_AT_ONCE, op.span if op else None, kernel=program.name, reason=reason)

    executable = program.executable
    if not isinstance(executable, CpuExecutable):
        return at_once("it does not run on the CPU")
    if program.kernel.results or any(each.kind == "array" for each in program.kernel.buffers):
        return at_once("it returns a value or takes an array")
    found = Recordable(program)
    summary = found.summary
    if executable.reports and (summary.risk or not summary.is_plain):
        does = "prints" if isinstance(summary.risk, ops.Print) else "may fail, as by a write out of range"
        return at_once(f"it {does}", summary.risk)
    if summary.most_work > cost_model.MAX_RECORDED_WORK:
        return at_once("it may run for long")
    if executable.scratch_bytes > cost_model.MAX_RECORDED_SCRATCH_BYTES:
        return at_once("it needs copies of its fields")
    return found


class Recordable:
    """A launch can wait if its parameters are within the `limits`. `plans` has those that start with it."""

    def __init__(self, program: Program) -> None:
        self.program, self.summary = program, summarize(program.kernel, program.config.options)
        self.limits, self.work = self.summary.limits, max(self.summary.most_work, cost_model.RECORDING_WORK)
        self.plans: OrderedDict[object, Any] = OrderedDict()
        self._made: dict[object, Any] = {}

    def names(self, places: Iterable[Place]) -> dict[Hashable, Place]:
        """The fields by names that all kernels share, which hold while the fields are alive."""
        copies = dict(zip(self.program.kernel.buffers, self.program.trees(), strict=True))
        return {
            (id(copies[place.buffer]), place.layout): place
            for place in places
            if isinstance(place, FieldPlace) and place.buffer in copies
        }

    def without_stores(self, dead: frozenset[Place]) -> "Recordable":
        if dead not in self._made:
            kernel = self.summary.kernel
            stores = {op for op in kernel.body.walk() if isinstance(op, ops.Store) and op.place in dead}
            self._made[dead] = Recordable(self._variant(without(kernel, {*stores})))
        found: Recordable = self._made[dead]
        return found

    def stages(self, depth: int) -> list[tuple[Stage, Footprint]]:
        if not self.summary.is_plain:
            raise IndivisibleError("it uses sparse or quantized fields, or `ti.simt`")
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
        config = self.program.config
        return self.program.variant(
            kernel, dataclasses.replace(config, options=config.options.changed(**options))
        )
