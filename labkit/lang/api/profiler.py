"""`ti.profiler`: the times of launches, after `ti.init(kernel_profiler=True)`."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from labkit.lang.fields.component import placed_fields
from labkit.runtime import config, launch_log, workspace
from labkit.runtime.storage.memory import Storage

if TYPE_CHECKING:
    import pandas as pd


class KernelProfilerQueryResult(NamedTuple):
    """The number of launches, and their times in milliseconds."""

    counter: int = 0
    min: float = 0.0
    max: float = 0.0
    avg: float = 0.0


def _log() -> launch_log.LaunchLog:
    if not config.current().kernel_profiler:
        warnings.warn("the kernel profiler is off; call `ti.init(kernel_profiler=True)`", stacklevel=3)
    return workspace.current().launch_log


def clear_kernel_profiler_info() -> None:
    _log().clear()


def get_kernel_profiler_total_time() -> float:
    """In seconds."""
    return _log().clock


def query_kernel_profiler_info(name: str) -> KernelProfilerQueryResult:
    """`name` is the kernel's `__name__`. One that has not run gives zeros."""
    totals = _log().totals.get(name)
    if totals is None:
        return KernelProfilerQueryResult()
    mean = totals.seconds / totals.launches
    return KernelProfilerQueryResult(totals.launches, 1e3 * totals.shortest, 1e3 * totals.longest, 1e3 * mean)


def kernel_profiler_frame(mode: str = "count") -> "pd.DataFrame":
    """With `count`, a row for each kernel, the slowest in total first. With `trace`, one for each launch."""
    return _frame(_log(), mode)


def print_kernel_profiler_info(mode: str = "count") -> None:
    log = _log()
    frame, launches = _frame(log, mode), sum(totals.launches for totals in log.totals.values())
    if len(frame):
        print(frame.to_string(index=False, float_format="{:.3f}".format))
    shown = f"; the last {len(frame):,} are shown" * (mode == "trace" and len(frame) < launches)
    print(f"Total: {1e3 * log.clock:.3f} ms in {launches:,} launches{shown}")


def _frame(log: launch_log.LaunchLog, mode: str) -> "pd.DataFrame":
    import pandas as pd  # It takes longer to import than all of labkit.

    if mode == "trace":
        launches = [(kernel, 1e3 * start, 1e3 * seconds) for kernel, start, seconds in list(log.latest)]
        return pd.DataFrame(launches, columns=["kernel", "start_ms", "time_ms"])
    if mode != "count":
        raise ValueError(f"`mode` is 'count' or 'trace', not {mode!r}")
    rows = []
    for kernel, totals in sorted(log.totals.items(), key=lambda item: -item[1].seconds):
        seconds = (totals.seconds, totals.shortest, totals.seconds / totals.launches, totals.longest)
        percent = 100 * totals.seconds / (log.clock or 1)
        rows.append((kernel, percent, totals.launches, *(1e3 * each for each in seconds)))
    return pd.DataFrame(
        rows, columns=["kernel", "percent", "launches", "total_ms", "min_ms", "avg_ms", "max_ms"]
    )


def print_scoped_profiler_info() -> None:
    """How long each of the latest kernels took to compile."""
    for kernel, front_end, whole in list(launch_log.compilations):
        print(f"{1e3 * whole:10.3f} ms to compile {kernel}, {1e3 * front_end:.3f} ms in the front end")


def clear_scoped_profiler_info() -> None:
    launch_log.compilations.clear()


def print_memory_profiler_info() -> None:
    """The bytes of each tree that is in use, ndarrays included."""
    trees: dict[Storage, list[str]] = {}
    for scalar in list(placed_fields.values()):
        if not scalar.is_open and scalar.storage.alive:
            trees.setdefault(scalar.storage, []).append(
                f"{scalar.name} {scalar.dtype}{list(scalar.shape)}".strip()
            )
    for storage, fields in trees.items():
        print(f"{storage.used_bytes:15,} bytes: {', '.join(fields)}")
    print(f"Total: {sum(storage.used_bytes for storage in trees):,} bytes in {len(trees):,} trees")


# Taichi reads a GPU's counters through CUPTI. A program that asks for that runs, and is told where ours are.


class CuptiMetric(NamedTuple):
    name: str = ""
    header: str = "unnamed_header"
    val_format: str = "     {:8.0f} "
    scale: float = 1.0


def _warn_of_cupti(stacklevel: int = 3) -> None:
    advice = "for counters, use `%%tikernel` or `labkit.profiling.counters.count`"
    warnings.warn(f"labkit's kernel profiler measures time only; {advice}", stacklevel=stacklevel)


def set_kernel_profiler_toolkit(toolkit_name: str = "default") -> bool:
    """Gives whether that toolkit is now in use."""
    if toolkit_name != "default":
        _warn_of_cupti()
    return toolkit_name == "default"


def get_predefined_cupti_metrics(name: str = "") -> list[CuptiMetric]:
    return []


def set_kernel_profiler_metrics(metric_list: Sequence[CuptiMetric] = ()) -> None:
    _warn_of_cupti()


@contextmanager
def collect_kernel_profiler_metrics(metric_list: Sequence[CuptiMetric] = ()) -> Iterator[None]:
    _warn_of_cupti(stacklevel=4)
    yield
