"""The two roofs of this machine, and where a step lies under them."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from labkit.compiler.schedule.cpu_target import host
from labkit.profiling.counters.geometry import machine_caches
from labkit.profiling.counters.replay import replaying
from labkit.profiling.counters.sources import Method, knob_values
from labkit.profiling.counters.time_model.limits import Costs, machine_limits
from labkit.profiling.knobs import configure
from labkit.runtime import config
from labkit.runtime.progress import console_progress


class Limits(NamedTuple):
    """A level's bandwidth, counted as `dram_bytes` is, and the peak rate of f32 arithmetic."""

    bytes_per_second: float
    flops_per_second: float
    threads: int

    @classmethod
    def of(cls, costs: Costs, threads: int, level: str = "DRAM") -> "Limits":
        read = costs[f"{level} line"]
        lines = max(1 / read, 2 / (read + costs[f"{level} write-back"]))
        flops = 2 * (host().vector_bytes // 4) / costs["multiply"]
        return cls(threads * lines * machine_caches().line_bytes, threads * flops, threads)

    @property
    def ridge(self) -> float:
        """The operations per byte at which the two limits meet."""
        return self.flops_per_second / self.bytes_per_second


def measure_limits(threads: int | None = None, *, fresh: bool = False) -> Limits:
    """They are measured once for each machine, in a few seconds, or again if `fresh`."""
    threads = configure(config.current(), knob_values(arch="cpu", threads=threads)).options.threads
    return Limits.of(machine_limits(fresh=fresh).costs(threads), threads)


def intensity(step: Callable[[], object], *, threads: int | None = None) -> pd.DataFrame:
    """Per launch of each kernel: its counted `flops`, simulated `dram_bytes` and measured time."""
    with console_progress() as progress, replaying(step, knob_values(arch="cpu", threads=threads)) as replay:
        seconds = replay.time_launches()
        counts = Method("simulated").count(replay, progress)
    frame = counts.kernels[["kernel", "dram_bytes"]].astype({"dram_bytes": "int64"})
    flops = (
        sum(task.flops for task in counts.tasks_of(name)) / counts.launches[name] for name in frame.kernel
    )
    frame.insert(1, "flops", list(map(round, flops)))
    frame["time_ms"] = [1e3 * seconds[name] for name in frame.kernel]
    frame["flops_per_byte"] = frame.flops / frame.dram_bytes
    frame["gflops"] = frame.flops / frame.time_ms / 1e6
    return frame
