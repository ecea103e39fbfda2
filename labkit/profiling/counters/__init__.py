"""Counts of loads, stores and misses: from the hardware, from a cache model, or from a model of warps."""

from labkit.profiling.counters.accesses import Accesses, trace
from labkit.profiling.counters.counts import CountersUnavailableError, Counts
from labkit.profiling.counters.geometry import TOY, Caches, machine_caches
from labkit.profiling.counters.roofline import Limits, intensity, measure_limits
from labkit.profiling.counters.sources import count

__all__ = [
    "TOY",
    "Accesses",
    "Caches",
    "CountersUnavailableError",
    "Counts",
    "Limits",
    "count",
    "intensity",
    "machine_caches",
    "measure_limits",
    "trace",
]
