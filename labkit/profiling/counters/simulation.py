"""Runs the launches of a step on their traced builds, and charges the model's counts to fields and lines."""

import dataclasses
import time
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from labkit.compiler.cpu.target import host
from labkit.compiler.passes.trace import AccessKind, AccessSite
from labkit.compiler.pipeline import Recipe
from labkit.compiler.traced import compile_traced
from labkit.lang.field import Field
from labkit.profiling.counters import native
from labkit.profiling.counters.addresses import AddressSpace
from labkit.profiling.counters.counts import ACCESSES, Counts, Origin
from labkit.profiling.counters.models import MOST_ROWS, CacheModel, Table, WarpModel
from labkit.profiling.counters.replay import Progress, Replay
from labkit.runtime import kernel_cache
from labkit.runtime.program import Program
from labkit.runtime.stand_ins import Launch
from labkit.runtime.tracer import Streams, TracedExecutable, Tracer
from labkit.types.scalars import Number

_SECONDS_BETWEEN_REPORTS = 0.25
_COLUMNS_OF = {"load": ["loads"], "store": ["stores"], "atomic": ["atomics"], "update": ["loads", "stores"]}


@dataclasses.dataclass(frozen=True)
class BoundSite:
    """An access of one launch, with the model's address of its buffer."""

    origin: Origin
    access: AccessSite
    base: int


class Simulation:
    """`after_launch` gets the sites of each counted launch."""

    def __init__(self, replay: Replay, model: CacheModel | WarpModel, progress: Progress) -> None:
        self.after_launch: Callable[[list[BoundSite]], None] = lambda _: None
        self._replay, self._model, self._progress = replay, model, progress
        self._names = _names_by_place(replay.fields)
        self._addresses = AddressSpace(model.line_bytes)
        self._tracer = Tracer()
        self._executables = weakref.WeakKeyDictionary[Program, TracedExecutable]()
        self._rows: dict[tuple[Origin, AccessKind], int] = {}
        self._launches = Counter[str]()
        self._expected: int | None = None
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS

    def __enter__(self) -> "Simulation":
        return self

    def __exit__(self, *_: object) -> None:
        self._tracer.close()

    def warm_up(self) -> None:
        assert isinstance(self._model, CacheModel)
        self._replay.run(self._launch, on_host=True)
        self._expected = self._accesses_so_far()
        self._model.start_counting()

    def count(self) -> Counts:
        self._launches.clear()
        self._replay.run(self._launch, on_host=True)
        columns = {name: each.tolist() for name, each in self._model.tallies(len(self._rows) + 1).items()}
        accesses = columns.pop("accesses")
        tallies = {
            Origin(kernel): Counter(dict.fromkeys([*ACCESSES, *columns], 0)) for kernel in self._launches
        }
        for (origin, kind), row in self._rows.items():
            if origin.kernel in self._launches:
                tally = tallies.setdefault(origin, tallies[Origin(origin.kernel)].copy())
                tally.update(dict.fromkeys(_COLUMNS_OF[kind], accesses[row]))
                # Lanes that load or store one address do not wait for each other.
                tally.update(
                    {
                        n: each[row]
                        for n, each in columns.items()
                        if n != "atomic_conflicts" or kind == "atomic"
                    }
                )
        return Counts("simulated", self._model.method, dict(self._launches), tallies)

    def _launch(self, launch: Launch) -> tuple[Number, ...]:
        executable = self._executable(launch.program)
        sites = self._bind(launch, executable)
        table = np.zeros((len(sites), 4), np.int64)
        for row, site in zip(table, sites, strict=True):
            row[native.BASE], row[native.SIZE_SHIFT] = site.base, site.access.element_bytes.bit_length() - 1
            row[native.WRITES], row[native.ROW] = site.access.kind != "load", self._row(site)
        self._model.cover(self._addresses.end)
        self._launches[launch.program.name] += 1
        try:
            return self._tracer.run(executable, launch.params, launch.addresses, partial(self._read, table))
        finally:
            self.after_launch(sites)

    def _executable(self, program: Program) -> TracedExecutable:
        if program not in self._executables:
            recipe, as_warps = Recipe(program.kernel, program.config.options, host()), self._model.as_warps
            description = f"traced, {as_warps=}\n{recipe.description()}"
            compile_ = partial(compile_traced, recipe, as_warps=as_warps)
            code, _ = kernel_cache.fetch(description, program.config, compile_)
            if isinstance(self._model, CacheModel) and code.threads > self._model.threads:
                raise RuntimeError("the step changes the number of threads; do that in the set-up")
            self._executables[program] = self._tracer.load(code)
        return self._executables[program]

    def _bind(self, launch: Launch, executable: TracedExecutable) -> list[BoundSite]:
        storages, space = launch.program.storages(), self._addresses
        bases = [space.of_buffer(storage, storage.nbytes) for storage in storages]
        bases += [space.of_array(array) for array in launch.arrays]
        bases += [space.of_buffer(block, block.bytes.nbytes) for block in executable.scratch]
        sites = []
        for access in executable.code.accesses:
            name, span = access.name, access.span
            if access.layout and access.buffer < len(storages):
                name = self._names.get((storages[access.buffer], access.layout.first_byte), name)
            position = (span.file, span.line, span.text.strip()) if span else ()
            sites.append(
                BoundSite(Origin(launch.program.name, name, *position), access, bases[access.buffer])
            )
        return sites

    def _row(self, site: BoundSite) -> int:
        row = self._rows.setdefault((site.origin, site.access.kind), len(self._rows) + 1)
        if row > MOST_ROWS:
            raise ValueError(f"the model tells at most {MOST_ROWS:,} pairs of a field and a line apart")
        return row

    def _read(self, sites: Table, streams: Streams) -> int:
        if time.monotonic() > self._next_report:
            done = self._accesses_so_far()
            if self._expected is None:
                self._progress(f"Simulating: {done:,} accesses so far", None)
            else:
                share = min(done / max(self._expected, 1), 1)
                self._progress(f"Simulating again, with warm caches: {share:.0%}", share)
            self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        return self._model.read(streams, sites)

    def _accesses_so_far(self) -> int:
        return int(self._model.counts[:, native.ACCESSES].sum())


def _names_by_place(fields: Mapping[str, Field]) -> dict[object, str]:
    """The user's names, which a kernel that takes fields as arguments does not know."""
    return {
        (scalar.storage, scalar.placement.first_byte): name
        for name, field in fields.items()
        for scalar in field.scalar_fields()
    }
