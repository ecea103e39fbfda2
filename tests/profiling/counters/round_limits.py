"""The limits of a made-up machine with two threads and this one's levels of cache."""

from labkit.profiling.counters import machine_caches
from labkit.profiling.counters.time_model.limits import MachineLimits

_NANOSECONDS = {"issue": 0.05, "vector": 0.1, "multiply": 0.15, "divide": 1, "vector divide": 2, "load": 0.2}
_NANOSECONDS |= {"store": 0.3, "shuffles": 0.3, "gathers": 0.1, "gather": 3, "cycle": 0.25, "TLB miss": 1}
_NANOSECONDS |= {"atomic": 5, "contended atomic": 20, "launch": 1000}
_LEVELS = {
    f"L{n}": (n / 2 - 0.5, 0.5, n - 1, 12 * n - 20) for n in range(2, len(machine_caches().levels) + 1)
}
for _level, _costs in (_LEVELS | {"DRAM": (4, 2, 6, 100)}).items():
    for _name, _cost in zip(("line", "write-back", "random", "latency"), _costs, strict=True):
        _NANOSECONDS[f"{_level} {_name}"] = _cost
_ALONE = {name: cost * 1e-9 for name, cost in _NANOSECONDS.items()}

ROUND_LIMITS = MachineLimits(_ALONE, _ALONE | {"launch": 2e-6}, 2)
