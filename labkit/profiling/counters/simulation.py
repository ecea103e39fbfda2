"""Runs the launches of a step on their traced builds, and charges the model's counts to fields and lines."""

import dataclasses
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from labkit.base.scalars import Number
from labkit.compiler.passes.trace import AccessKind, AccessSite
from labkit.lang.fields.field import Field
from labkit.profiling.counters import native
from labkit.profiling.counters.addresses import AddressSpace
from labkit.profiling.counters.counts import ACCESSES, Counts, Origin, TaskCounts, TaskKey
from labkit.profiling.counters.models import MOST_ROWS, CacheModel, Table, WarpModel
from labkit.profiling.counters.replay import Replay
from labkit.runtime.cpu.tracer import Streams, TracedExecutable, Tracer
from labkit.runtime.program import Launch
from labkit.runtime.progress import Progress
from labkit.runtime.storage.memory import Storage

_SECONDS_BETWEEN_REPORTS = 0.25
_COLUMNS_OF = {"load": ["loads"], "store": ["stores"], "atomic": ["atomics"], "update": ["loads", "stores"]}


@dataclasses.dataclass(frozen=True)
class BoundSite:
    """An access of one launch, with the model's address of its buffer."""

    origin: Origin
    access: AccessSite
    base: int
    storage: Storage | None


def simulate(
    replay: Replay,
    model: CacheModel | WarpModel,
    progress: Progress,
    *,
    warm: bool = True,
    after_launch: Callable[[list[BoundSite]], None] = lambda _: None,
) -> Counts:
    """With `warm`, one uncounted step first fills the caches. `after_launch` sees the counted launches."""
    with Tracer(model.build) as tracer:
        simulation = _Simulation(tracer, model, replay.outcome.fields, progress)
        if warm and isinstance(model, CacheModel):
            replay.run(simulation.launch)
            simulation.expected = simulation.accesses_so_far()
            simulation.start_counting()
            model.start_counting()
        simulation.after_launch = after_launch
        replay.run(simulation.launch)
    return simulation.counts(model.method + ", cold" * (not warm and isinstance(model, CacheModel)))


class _Simulation:
    def __init__(
        self, tracer: Tracer, model: CacheModel | WarpModel, fields: Mapping[str, Field], progress: Progress
    ) -> None:
        self.after_launch: Callable[[list[BoundSite]], None] = lambda _: None
        self.launches = Counter[str]()
        self.expected: int | None = None
        self._tracer, self._model, self._progress = tracer, model, progress
        self._names = _names_by_place(fields)
        self._addresses = AddressSpace(model.line_bytes)
        self._scratch_users: dict[object, TracedExecutable] = {}
        self._rows: dict[tuple[Origin, AccessKind, int, int], int] = {}
        self._programs: dict[TracedExecutable, str] = {}
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS

    def start_counting(self) -> None:
        for executable in self._programs:
            executable.counters[:] = 0
        self._programs.clear()
        self.launches.clear()

    def counts(self, method: str) -> Counts:
        columns = {name: each.tolist() for name, each in self._model.tallies(len(self._rows) + 1).items()}
        accesses = columns.pop("accesses")
        zeros = dict.fromkeys([*ACCESSES, *columns], 0)
        tallies = {Origin(kernel): Counter(zeros) for kernel in self.launches}
        tasks, kernels = self._tallied_tasks(), [*self._programs.values()]
        for (origin, kind, program, task), row in self._rows.items():
            if origin.kernel in self.launches:
                if isinstance(self._model, CacheModel) and accesses[row]:
                    traffic = self._model.traffic(row, origin, kind)
                    tasks[TaskKey(kernels[program], program, task)].traffic.append(traffic)
                values = {name: each[row] for name, each in columns.items()}
                if kind != "atomic":
                    values.pop("atomic_conflicts", 0)  # Plain accesses to one address do not take turns.
                values |= dict.fromkeys(_COLUMNS_OF[kind], accesses[row])
                tallies.setdefault(origin, Counter(zeros)).update(values)
        return Counts("simulated", method, dict(self.launches), tallies, dict(tasks))

    def _tallied_tasks(self) -> defaultdict[TaskKey, TaskCounts]:
        tasks = defaultdict[TaskKey, TaskCounts](TaskCounts)
        for program, (executable, kernel) in enumerate(self._programs.items()):
            lanes = executable.counters.sum(axis=0).reshape(-1, 2).tolist()
            for site, (active, issued) in zip(executable.code.tallies, lanes, strict=True):
                task = tasks[TaskKey(kernel, program, site.task)]
                task.span = site.task_span
                task.flops += site.flops * active
                task.active_work.update({span: work * active for span, work in site.work.items()})
                task.issued_work.update({span: work * issued for span, work in site.work.items()})
        return tasks

    def launch(self, launch: Launch) -> tuple[Number, ...]:
        executable = self._tracer.executable(launch.program)
        if isinstance(self._model, CacheModel) and executable.code.threads > self._model.threads:
            raise RuntimeError("the step changes the number of threads; do that in the set-up")
        sites = self._bind(launch, executable)
        self._programs.setdefault(executable, launch.program.name)
        program = list(self._programs).index(executable)
        table = np.zeros((len(sites), native.SITE_COLUMNS), np.int64)
        for row, site in zip(table, sites, strict=True):
            row[native.BASE], row[native.SIZE_SHIFT] = site.base, site.access.element_bytes.bit_length() - 1
            row[native.WRITES], row[native.ROW] = site.access.kind != "load", self._row(site, program)
            row[native.IS_SHARED] = site.access.is_shared
        self._model.cover(self._addresses.end)
        for part in launch.program.parts:
            self.launches[part.name] += not launch.continues
        try:
            return self._tracer.run(launch, partial(self._read, table))
        finally:
            self.after_launch(sites)

    def _bind(self, launch: Launch, executable: TracedExecutable) -> list[BoundSite]:
        storages, space = launch.program.storages(), self._addresses
        bases = [space.of_buffer(storage, storage.nbytes) for storage in storages]
        bases += [space.of_array(array) for array in launch.host_arrays()]
        if offsets := executable.code.scratch:
            # Kernels that need as much of the scratch pool use the same addresses.
            need = executable.scratch
            start = space.of_buffer(self._scratch_users.setdefault(need, executable), sum(need)) + need.below
            bases += [start + offset for offset in offsets]
        sites = []
        for access in executable.code.accesses:
            name, span = access.name, access.span
            storage = storages[access.buffer] if access.buffer < len(storages) else None
            name = self._names.get((storage, access.layout), name)
            position = (span.file, span.line, span.text.strip()) if span else ()
            origin = Origin(launch.program.name_at(span), name, *position)
            sites.append(BoundSite(origin, access, bases[access.buffer], storage))
        return sites

    def _row(self, site: BoundSite, program: int) -> int:
        row = self._rows.setdefault(
            (site.origin, site.access.kind, program, site.access.task), len(self._rows) + 1
        )
        if row > MOST_ROWS:
            raise ValueError(f"the model tells at most {MOST_ROWS:,} pairs of a field and a line apart")
        return row

    def _read(self, sites: Table, streams: Streams) -> int:
        if time.monotonic() > self._next_report:
            done = self.accesses_so_far()
            if self.expected is None:
                self._progress(f"Simulating: {done:,} accesses so far", None)
            else:
                share = min(done / max(self.expected, 1), 1)
                self._progress(f"Simulating again, with warm caches: {share:.0%}", share)
            self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        return self._model.read(streams, sites)

    def accesses_so_far(self) -> int:
        return int(self._model.counts[:, native.ACCESSES].sum())


def _names_by_place(fields: Mapping[str, Field]) -> dict[tuple[Storage | None, object], str]:
    """The user's names, which a kernel that takes fields as arguments does not know.

    A tree's own words have no placement.
    """
    names: dict[tuple[Storage | None, object], str] = {
        (scalar.storage, scalar.placement.words): name
        for name, field in fields.items()
        for scalar in field.scalar_fields()
    }
    trees: dict[Storage | None, dict[str, None]] = {}
    for (storage, _), name in names.items():
        trees.setdefault(storage, {})[name] = None
    return {**names, **{(storage, None): f"tree of {', '.join(held)}" for storage, held in trees.items()}}
