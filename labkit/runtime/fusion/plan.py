"""Plans a sequence of launches: drops dead stores, fuses loops, and gathers sweeps into wavefronts."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.compiler.fusion.stages import IndivisibleError, Stage, natural_depth
from labkit.compiler.fusion.wavefront import Wavefront
from labkit.compiler.ir.places import base_name
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.schedule import cost_model
from labkit.runtime.fusion.recordable import Recordable
from labkit.runtime.program import Program

Calls = NDArray[np.int64]
"""A row for each call: the number of its program, that of its launch, and a slab's first row and end."""


class Phase(NamedTuple):
    """One list of whole launches, or lists of slabs that may run at the same time."""

    lists: list[Calls]
    has_slabs: bool


class Planned(NamedTuple):
    """It stands for the launches of a sequence from `number` to before `end`."""

    number: int
    recordable: Recordable

    @property
    def end(self) -> int:
        return self.number + len(self.recordable.parts)


@dataclass
class Plan:
    """`programs` numbers those that the phases call. `whole` has the launches that run in one piece."""

    whole: list[Planned] = field(default_factory=list)
    phases: list[Phase] = field(default_factory=list)
    programs: dict[Program, int] = field(default_factory=dict)
    remarks: dict[Remark, None] = field(default_factory=dict)

    def number(self, program: Program) -> int:
        return self.programs.setdefault(program, len(self.programs))

    def remark(self, kind: Kind, launch: Planned, name: str | None = None, **data: object) -> None:
        self.remarks[Remark.of(kind, None, name, kernel=launch.recordable.name, **data)] = None

    def add_whole(self, launches: Sequence[Planned]) -> None:
        if launches:
            self.whole += launches
            calls = [(self.number(each.recordable.program), each.number, 0, 0) for each in launches]
            self.phases.append(Phase([np.array(calls, np.int64)], has_slabs=False))


def plain_plan(sequence: Sequence[Recordable]) -> Plan:
    """The launches as they are. It compiles nothing."""
    plan = Plan()
    plan.add_whole([Planned(*each) for each in enumerate(sequence)])
    return plan


def gpu_plan(sequence: Sequence[Recordable]) -> Plan:
    """It has no wavefronts, since a GPU needs all the rows of a sweep to keep busy."""
    plan = Plan()
    plan.add_whole(_rewritten(plan, sequence))
    return plan


def cpu_plan(sequence: Sequence[Recordable]) -> Plan:
    if max(each.summary.most_work for each in sequence) < cost_model.MIN_PLANNED_WORK:
        return plain_plan(sequence)
    plan, whole = Plan(), list[Planned]()
    launches = _rewritten(plan, sequence)
    at = 0
    while at < len(launches):
        wavefront, stages, count = _longest_wavefront(plan, launches[at:])
        try:
            phases = _phases(plan, wavefront, stages) if wavefront.pays else []
        except IndivisibleError as reason:
            plan.remark(Kind.NOT_TILED, launches[at], reason=str(reason))
            phases = []
        if phases:
            plan.add_whole(whole)
            plan.phases += phases
            plan.remark(Kind.TILED_IN_TIME, launches[at], count=_count(launches[at : at + count]))
            whole = []
        else:
            whole += launches[at : at + count]
        at += count
    plan.add_whole(whole)
    return plan


def _count(launches: Sequence[Planned]) -> int:
    return sum(len(each.recordable.parts) for each in launches)


def _rewritten(plan: Plan, sequence: Sequence[Recordable]) -> list[Planned]:
    """The launches without their dead stores, and each merged with the next if that fuses loops."""
    launches: list[Planned] = []
    for launch in reversed([*_without_dead_stores(plan, sequence)]):
        # A merged launch takes the parameters of consecutive ones.
        last = launches[-1] if launches and launches[-1].end == launch.number else None
        is_large = launch.recordable.summary.most_work >= cost_model.MIN_PLANNED_WORK
        if last and is_large and (both := last.recordable.followed_by(launch.recordable)):
            launches[-1] = last._replace(recordable=both)
        else:
            launches.append(launch)
    for launch in launches:
        if (count := _count([launch])) > 1:
            plan.remark(Kind.LAUNCHES_FUSED, launch, count=count)
    return launches


def _without_dead_stores(plan: Plan, sequence: Sequence[Recordable]) -> Iterator[Planned]:
    """The launches, last to first, without their stores to fields that are overwritten before any read."""
    overwritten: set[Hashable] = set()
    for number, each in reversed(list(enumerate(sequence))):
        summary, launch = each.summary, Planned(number, each)
        reads, stores = each.names(summary.reads), each.names(summary.writes - summary.reads)
        dead = frozenset(stores[name] for name in overwritten & stores.keys() if summary.is_plain)
        if dead != summary.writes and summary.most_work < cost_model.MIN_PLANNED_WORK:
            dead = frozenset()  # A variant would not repay compiling it.
        for name in sorted(map(base_name, dead)):
            plan.remark(Kind.DEAD_STORE, launch, name)
        if not summary.is_plain:
            yield launch
            overwritten = set()  # It may fail, and then the later launches are skipped.
        elif not dead or dead != summary.writes:
            yield Planned(number, each.without_stores(dead)) if dead else launch
            overwritten = (overwritten | each.names(summary.covers).keys()) - reads.keys()


def _longest_wavefront(
    plan: Plan, launches: list[Planned]
) -> tuple[Wavefront, list[tuple[Planned, Stage]], int]:
    """That of the first few launches, its stages, and how many launches to go on by, which is at least 1."""
    first = launches[0].recordable
    wavefront, stages, count = Wavefront(first.config.options.threads), [], 0
    depth = natural_depth(first.summary.kernel)
    for launch in launches if depth and first.summary.most_work >= cost_model.MIN_PLANNED_WORK else ():
        try:
            wider, own = wavefront, launch.recordable.stages(depth or 0)
            for _, footprint in own:
                wider = wider.extended(footprint)
        except IndivisibleError as reason:
            plan.remark(Kind.NOT_TILED, launch, reason=str(reason))
            break
        wavefront, count = wider, count + 1
        stages += [(launch, stage) for stage, _ in own]
    return wavefront, stages, max(count, 1)


def _phases(plan: Plan, wavefront: Wavefront, stages: list[tuple[Planned, Stage]]) -> list[Phase]:
    phases, programs = wavefront.phases(), np.zeros((len(stages), 2), np.int64)
    numbers = np.array([launch.number for launch, _ in stages])
    for at, has_fixed in np.unique(
        np.vstack([each for phase in phases for each in phase])[:, [0, 3]], axis=0
    ):
        launch, stage = stages[at]
        programs[at, has_fixed] = plan.number(launch.recordable.slab(stage, bool(has_fixed)))
    return [
        Phase(
            [np.column_stack([programs[s[:, 0], s[:, 3]], numbers[s[:, 0]], s[:, 1:3]]) for s in phase], True
        )
        for phase in phases
    ]
