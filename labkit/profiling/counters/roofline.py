"""The two limits of this machine, measured with labkit's own kernels, and where a step lies under them."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from labkit.base.scalars import Number, f32
from labkit.compiler.cpu.llvm.trace import IDLE_RECORD, ZERO_OFFSET
from labkit.lang.fields.declaring import field
from labkit.lang.frontend.intrinsics import static
from labkit.lang.kernels.kernel import Kernel
from labkit.lang.values.matrix import Vector
from labkit.profiling.counters.geometry import machine_caches
from labkit.profiling.counters.replay import Replay, replaying
from labkit.profiling.counters.sources import Method, knob_values
from labkit.profiling.knobs import configure
from labkit.profiling.sandbox.isolation import exclusive
from labkit.runtime import config, launch_log, workspace
from labkit.runtime.cpu.tracer import Streams, Tracer
from labkit.runtime.program import Launch
from labkit.runtime.progress import console_progress
from labkit.runtime.storage import free_memory

_SECONDS, _FEWEST_RUNS = 0.2, 3
_CACHES_PER_STREAM = 4  # Each of the two streams is this many times the last level.
_LONGEST_STREAM = 512 << 20
_CHAINS = (4, 6, 12)  # How many keep the arithmetic units full without spilling depends on the processor.
_ROUNDS, _ITERATIONS_PER_THREAD = 2048, 4096


class Limits(NamedTuple):
    """Memory's bandwidth, counted as `dram_bytes` is, and the peak rate of f32 arithmetic."""

    bytes_per_second: float
    flops_per_second: float
    threads: int

    @property
    def ridge(self) -> float:
        """The operations per byte at which the two limits meet."""
        return self.flops_per_second / self.bytes_per_second


def measure_limits(threads: int | None = None) -> Limits:
    """The best of repeated runs, in a second or two. Other load on the machine lowers both."""
    settings = configure(config.current(), knob_values(arch="cpu", threads=threads))
    threads = settings.options.threads
    with exclusive, config.using(settings), workspace.using(launch_log=launch_log.LaunchLog()):
        return Limits(_bandwidth(), max(_rate(chains, threads) for chains in _CHAINS), threads)


def _bandwidth() -> float:
    nbytes = min(
        _CACHES_PER_STREAM * machine_caches().levels[-1].nbytes,
        free_memory.free_bytes() // 8,
        _LONGEST_STREAM,
    )
    x: Any = field(f32, shape=nbytes // 4)
    y: Any = field(f32, shape=nbytes // 4)
    x.fill(1)

    def stream():  # type: ignore[no-untyped-def]
        for i in x:
            y[i] += x[i]

    return 3 * nbytes / _best_seconds(Kernel(stream))  # Both are fetched, and `y` is written back.


def _rate(chains: int, threads: int) -> float:
    x: Any = field(f32, shape=_ITERATIONS_PER_THREAD * threads)

    def multiply_add():  # type: ignore[no-untyped-def]
        for i in x:
            values = Vector([x[i] + chain for chain in static(range(chains))])
            for _ in range(_ROUNDS):
                values = values * 0.75 + 0.25
            x[i] = values.sum()

    flops: int = 2 * chains * _ROUNDS * x.shape[0]
    return flops / _best_seconds(Kernel(multiply_add))


def _best_seconds(kernel: Callable[[], object]) -> float:
    kernel()
    seconds: list[float] = []
    while len(seconds) < _FEWEST_RUNS or sum(seconds) < _SECONDS:
        started = time.perf_counter()
        kernel()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def intensity(step: Callable[[], object], *, threads: int | None = None) -> pd.DataFrame:
    """Per launch of each kernel: its counted `flops`, simulated `dram_bytes` and measured time."""
    with console_progress() as progress, replaying(step, knob_values(arch="cpu", threads=threads)) as replay:
        seconds = replay.time_launches()
        counts, flops = Method("simulated").count(replay, progress), _count_flops(replay)
    frame = counts.kernels[["kernel", "dram_bytes"]].astype({"dram_bytes": "int64"})
    frame.insert(1, "flops", [round(flops[name] / counts.launches[name]) for name in frame.kernel])
    frame["time_ms"] = [1e3 * seconds[name] for name in frame.kernel]
    frame["flops_per_byte"] = frame.flops / frame.dram_bytes
    frame["gflops"] = frame.flops / frame.time_ms / 1e6
    return frame


def _count_flops(replay: Replay) -> Counter[str]:
    flops = Counter[str]()

    def read(kernel: str, streams: Streams) -> int:
        for records, first, last in zip(streams.records, streams.first, streams.last, strict=True):
            unread = records[first:last] & IDLE_RECORD
            flops[kernel] += int((unread[unread != IDLE_RECORD] - ZERO_OFFSET).sum())
        streams.first[:] = streams.last
        # Each worker in turn, since one may be waiting for another.
        running = streams.running.nonzero()[0]
        return int(running[next(turns) % len(running)]) if len(running) else -1

    def launch(launch: Launch) -> tuple[Number, ...]:
        return tracer.run(launch, functools.partial(read, launch.program.name))

    turns = itertools.count()
    with Tracer("flops") as tracer:
        replay.run(launch)
    return flops
