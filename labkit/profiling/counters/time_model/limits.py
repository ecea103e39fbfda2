"""The limits of this machine: what each kind of instruction and each level of memory costs."""

import dataclasses
import functools
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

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

_RUN_SECONDS, _RUNS = 0.002, 7
_CACHES_PER_STREAM = 8  # What is read from memory is this many times the last level.
_LONGEST_STREAM = 512 << 20
_PAGE_BYTES, _PAGES = 4096, 8192  # More than a TLB holds.
_MOST_OTHER_LOAD = 0.2

Costs = Mapping[str, float]
"""The seconds that each event takes one thread, while a certain number of threads run."""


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
    was_busy = _is_busy(lambda: costs.extend(measure_costs(1, threads)))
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


def measure_costs(*teams: int) -> list[Costs]:
    """With each of these numbers of threads."""
    caches = machine_caches()
    with _apart(max(teams)):
        core = microbenchmarks.Core(max(teams))
        wanted = _CACHES_PER_STREAM * caches.levels[-1].nbytes
        nbytes = min(wanted, free_memory.free_bytes() // 8, _LONGEST_STREAM)
        memory = microbenchmarks.Memory(nbytes, caches.line_bytes)
        return [_core_costs(core, team) | _memory_costs(memory, team, caches) for team in teams]


def _new_workspace() -> dict[str, object]:
    new = workspace.Workspace()
    return {each.name: getattr(new, each.name) for each in dataclasses.fields(new)}


@contextmanager
def _apart(threads: int) -> Iterator[None]:
    """Whatever the user's settings are, and unseen by any hook or profiler."""
    settings = config.current()
    plain = config.Config(
        options=Options(threads=threads),
        offline_cache=settings.offline_cache,
        cache_folder=settings.cache_folder,
    )
    with exclusive, config.using(plain), workspace.using(**_new_workspace()):
        yield


def best_seconds(run: Callable[[], object], runs: int = _RUNS) -> float:
    """Other load on the machine can only add to a time."""
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def _round_seconds(kernel: Callable[[int], object]) -> tuple[float, int]:
    """The time of a round, and the rounds that make a launch long enough to be timed."""
    kernel(rounds := 1)
    while (took := best_seconds(functools.partial(kernel, rounds), 2)) < _RUN_SECONDS / 8:
        rounds *= 4
    rounds = max(round(rounds * _RUN_SECONDS / took), 1)
    return best_seconds(functools.partial(kernel, rounds)) / rounds, rounds


class _Running(LaunchHook):
    def __init__(self, runner: LaunchRunner) -> None:
        self._runner = runner

    def launch(self, launch: Launch) -> tuple[Number, ...]:
        return self._runner(launch)


def _unit_seconds(kernel: Callable[[int, int], object], unit: str, threads: int) -> float:
    seconds, rounds = _round_seconds(functools.partial(kernel, threads))

    def run(runner: LaunchRunner) -> None:
        with observing(_Running(runner)):
            kernel(threads, rounds)

    count = sum(task.units[unit] for task in count_instructions(run).values())
    return seconds * rounds * threads / count if count else 0.0  # A processor may lack such instructions.


def _core_costs(core: microbenchmarks.Core, threads: int) -> dict[str, float]:
    costs = {
        unit: min(_unit_seconds(kernel, unit, threads) for kernel in kernels)
        for unit, kernels in core.by_unit.items()
    }
    costs["contended atomic"] = _unit_seconds(lambda *size: core.count(*size, 0), "atomic", threads)
    costs["cycle"] = _round_seconds(functools.partial(core.one_chain, threads))[0] / MULTIPLY_ADD_CYCLES
    with observing(timer := _LaunchTimer()):
        for _ in range(200):
            core.idle(threads)
    costs["launch"] = sorted(timer.seconds)[len(timer.seconds) // 2]
    return costs


class _LaunchTimer(LaunchHook):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def launched(self, program: object, seconds: float) -> None:
        self.seconds.append(seconds)


def _memory_costs(memory: microbenchmarks.Memory, threads: int, caches: Caches) -> dict[str, float]:
    def seconds(kernel: Callable[..., object], *size: int) -> float:
        return _round_seconds(lambda rounds: kernel(threads, rounds, *size))[0]

    def lines_in(nbytes: float) -> int:
        return 1 << max(int(nbytes) // caches.line_bytes, 1).bit_length() - 1

    sizes, room = [level.nbytes for level in caches.levels], 4 * memory.cells.shape[0] // threads
    costs: dict[str, float] = {}
    for number, name in enumerate([*(f"L{n}" for n in range(2, len(sizes) + 1)), "DRAM"], 1):
        # Well beyond the level before, and well within this one.
        fits = (
            sizes[number] / (2 if number < caches.private_levels else 2 * threads) if name != "DRAM" else room
        )
        lines = lines_in(min(fits, room, room if name == "DRAM" else 8 * sizes[number - 1]))
        costs[f"{name} line"] = read = seconds(memory.read, lines) / lines
        costs[f"{name} write-back"] = max(seconds(memory.write, lines) / lines - read, 0)
        costs[f"{name} random"] = seconds(memory.read_at_random, lines, lines, 1) / lines
        costs[f"{name} latency"] = seconds(memory.chase, lines, visits := min(lines, 1 << 16)) / visits
    pages, spacing = (
        min(_PAGES, lines_in(room * caches.line_bytes / _PAGE_BYTES)),
        _PAGE_BYTES // caches.line_bytes,
    )
    near, far = (seconds(memory.read_at_random, pages, pages, each) / pages for each in (1, spacing))
    return costs | {"TLB miss": max(far - near, 0)}
