"""The limits of this machine: what each kind of instruction and each level of memory costs."""

import dataclasses
import hashlib
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from labkit.base.scalars import Number
from labkit.compiler.cpu.latencies import MULTIPLY_ADD_CYCLES
from labkit.compiler.options import Options
from labkit.compiler.schedule.cpu_target import host
from labkit.profiling.counters.geometry import Caches, machine_caches
from labkit.profiling.counters.time_model import microbenchmarks
from labkit.profiling.counters.time_model.executed import count_instructions
from labkit.profiling.sandbox.isolation import exclusive
from labkit.runtime import config, kernel_cache, workspace
from labkit.runtime.launch_hook import LaunchHook, LaunchRunner, observing
from labkit.runtime.program import Launch
from labkit.runtime.progress import Progress
from labkit.runtime.storage import free_memory

_RUN_SECONDS, _RUNS, _PASSES, _LAUNCHES = 0.001, 3, 4, 500
_MOST_CHASED = 1 << 14
_CACHES_PER_STREAM = 4  # What is read from memory is this many times the last level.
_LONGEST_STREAM = 512 << 20
_PAGE_BYTES, _PAGES = 4096, 8192  # More than a TLB holds.
_MOST_OTHER_LOAD = 0.2

Costs = Mapping[str, float]
"""The seconds that each event takes one thread, while a certain number of threads run."""


_Kernel = Callable[[int, int], object]


class _Run(NamedTuple):
    """In so many `rounds`, each thread meets so many `events` of one cost. A processor may lack some."""

    cost: str
    kernel: _Kernel
    rounds: int
    events: int


@dataclasses.dataclass(frozen=True)
class MachineLimits:
    """Measured with one thread `alone`, and with `threads` `together`."""

    alone: Costs
    together: Costs
    threads: int
    was_busy: bool = False

    @property
    def levels(self) -> list[str]:
        """What serves the misses of each cache."""
        return [name.removesuffix(" line") for name in self.alone if name.endswith(" line")]

    def costs(self, threads: int) -> Costs:
        """What a core has to itself costs the same. What threads share slows down once it is full."""
        if threads == 1:
            return self.alone
        share = threads / self.threads
        return {name: max(self.alone[name], share * cost) for name, cost in self.together.items()}


def machine_limits(*, fresh: bool = False, progress: Progress | None = None) -> MachineLimits:
    """Measured once, in a few seconds, and kept with the cached kernels.

    If other programs were running then, they are measured again when a later process finds the machine quiet.
    """
    threads, own = config.available_cores(), Path(microbenchmarks.__file__).read_bytes()
    description = f"{host()} {threads} {machine_caches()} {hashlib.sha256(own).hexdigest()}"
    with exclusive:
        if fresh or description not in _known:
            if progress:
                progress("Getting this machine's limits, which takes some seconds the first time", None)
            _known[description] = _stored_or_measured(description, threads, fresh=fresh)
        return _known[description]


_known: dict[str, MachineLimits] = {}


def _stored_or_measured(description: str, threads: int, *, fresh: bool) -> MachineLimits:
    path = kernel_cache.path_of(description, config.current())
    stored = None if fresh or not path else kernel_cache.read(path)
    if isinstance(stored, MachineLimits) and (not stored.was_busy or _is_busy(lambda: time.sleep(0.2))):
        return stored
    costs: list[Costs] = []
    was_busy = _is_busy(lambda: costs.extend(measure_costs(threads)))
    limits = MachineLimits(costs[0], costs[1], threads, was_busy)
    if path:
        kernel_cache.write(path, limits)
    return limits


def _is_busy(meanwhile: Callable[[], object]) -> bool:
    started, load = time.monotonic(), _other_load()
    meanwhile()
    return _other_load() - load > _MOST_OTHER_LOAD * (time.monotonic() - started) * (os.cpu_count() or 1)


def _other_load() -> float:
    """The processor time of all other programs so far."""
    spent = psutil.cpu_times()
    return float(spent.user + spent.system - time.process_time())


def measure_costs(threads: int) -> tuple[Costs, Costs]:
    """With one thread, and with so many."""
    caches = machine_caches()
    with _apart(threads):
        core = microbenchmarks.Core(threads)
        wanted = _CACHES_PER_STREAM * caches.levels[-1].nbytes
        nbytes = min(wanted, free_memory.free_bytes() // 8, _LONGEST_STREAM)
        memory = microbenchmarks.Memory(threads, nbytes, caches.line_bytes)
        in_core = list(_core_runs(core))
        alone, together = (
            _costs([*in_core, *_memory_runs(memory, team, caches)], core, team) for team in (1, threads)
        )
    # Company makes nothing faster, and it does not change a latency.
    alone = {name: min(cost, together[name]) for name, cost in alone.items()}
    return alone, {name: alone[name] if name.endswith("latency") else cost for name, cost in together.items()}


def _costs(runs: list[_Run], core: microbenchmarks.Core, threads: int) -> Costs:
    costs: dict[str, float] = {}
    # Other load only adds to a time. With nothing between the runs, the threads stay awake.
    for name, kernel, rounds, events in runs * _PASSES:
        cost = min(_seconds(kernel, threads, rounds) for _ in range(_RUNS)) / events if events else 0.0
        costs[name] = min(cost, costs.get(name, cost))
    with observing(timer := _LaunchTimer()):
        for _ in range(_LAUNCHES):
            core.idle(threads)
    costs["launch"] = statistics.median(timer.seconds)
    costs["TLB miss"] = max(costs.pop("far pages") - costs.pop("near pages"), 0)
    for name in [name for name in costs if name.endswith("write-back")]:
        costs[name] = max(costs[name] - costs[name.replace("write-back", "line")], 0)
    return costs


def _new_workspace() -> dict[str, object]:
    new = workspace.Workspace()
    return {each.name: getattr(new, each.name) for each in dataclasses.fields(new)}


@contextmanager
def _apart(threads: int) -> Iterator[None]:
    """Whatever the user's settings are, and unseen by any hook or profiler."""
    settings = config.current()
    plain = config.Config(
        # With one thread, the compiler would make atomics plain.
        options=Options(threads=max(threads, 2), without=frozenset({"serial_short_loops"})),
        offline_cache=settings.offline_cache,
        cache_folder=settings.cache_folder,
    )
    with exclusive, config.using(plain), workspace.using(**_new_workspace()):
        yield


def _seconds(kernel: _Kernel, threads: int, rounds: int) -> float:
    started = time.perf_counter()
    kernel(threads, rounds)
    return time.perf_counter() - started


def _rounds(kernel: _Kernel) -> int:
    """So many make a launch long enough to be timed."""
    rounds = 1
    while (took := min(_seconds(kernel, 1, rounds) for _ in range(_RUNS))) < _RUN_SECONDS / 8:
        rounds *= 4
    return max(round(rounds * _RUN_SECONDS / took), 1)


class _Running(LaunchHook):
    def __init__(self, runner: LaunchRunner) -> None:
        self._runner = runner

    def launch(self, launch: Launch) -> tuple[Number, ...]:
        return self._runner(launch)


def _core_runs(core: microbenchmarks.Core) -> Iterator[_Run]:
    def counted(cost: str, unit: str, kernel: _Kernel) -> _Run:
        def run(runner: LaunchRunner) -> None:
            with observing(_Running(runner)):
                kernel(1, rounds)

        rounds = _rounds(kernel)
        return _Run(cost, kernel, rounds, sum(task.units[unit] for task in count_instructions(run).values()))

    yield from (counted(unit, unit, kernel) for unit, kernels in core.by_unit.items() for kernel in kernels)
    yield counted("contended atomic", "atomic", lambda *size: core.count(*size, 0))
    yield _Run("cycle", core.one_chain, rounds := _rounds(core.one_chain), rounds * MULTIPLY_ADD_CYCLES)


class _LaunchTimer(LaunchHook):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def launched(self, program: object, seconds: float) -> None:
        self.seconds.append(seconds)


def _memory_runs(memory: microbenchmarks.Memory, threads: int, caches: Caches) -> Iterator[_Run]:
    def run(cost: str, kernel: Callable[..., object], events: int, *size: int) -> _Run:
        def sized(threads: int, rounds: int) -> object:
            return kernel(threads, rounds, *size)

        return _Run(cost, sized, rounds := _rounds(sized), rounds * events)

    def power_of_two(most: float) -> int:
        return 1 << max(int(most), 1).bit_length() - 1

    sizes, room = [level.nbytes for level in caches.levels], 4 * memory.cells.shape[0] // threads
    # Well beyond the level before, and well within this one.
    levels = {
        f"L{at + 1}": min(
            8 * sizes[at - 1], sizes[at] / 2 / (1 if at < caches.private_levels else threads), room
        )
        for at in range(1, len(sizes))
    }
    for name, nbytes in (levels | {"DRAM": room}).items():
        lines = power_of_two(nbytes / caches.line_bytes)
        yield run(f"{name} line", memory.read, lines, lines)
        yield run(f"{name} write-back", memory.write, lines, lines)
        yield run(f"{name} random", memory.read_at_random, lines, lines, 1)
        visits = lines if name in levels else min(lines, _MOST_CHASED)
        yield run(f"{name} latency", memory.chase, visits, lines, visits)
    pages = min(_PAGES, power_of_two(room / _PAGE_BYTES))
    yield run("near pages", memory.read_at_random, pages, pages, 1)
    yield run("far pages", memory.read_at_random, pages, pages, _PAGE_BYTES // caches.line_bytes)
