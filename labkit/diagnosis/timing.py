"""Times on the GPU: a copy's bandwidth, the workloads, a launch, and approximate division and roots."""

import gc
import math
import statistics
import time
from collections.abc import Callable
from functools import partial

from labkit.diagnosis.comparison import Results, against_cpu, difference, running_on
from labkit.diagnosis.programs.workloads import Workload, tiny_kernel
from labkit.runtime.cuda import stream

Build = Callable[[int], Workload]
"""Sets a workload up, at about the cost of a square f32 field with this side."""

CHECKED_SIDE = 64
_TOLERANCE = 1e-4
_SAMPLES, _SAMPLE_SECONDS, _MOST_REPEATS = 5, 0.02, 200


def seconds_per_call(call: Callable[[], object]) -> float:
    """The median over some runs of calls, each timed by device events. The first call is not timed."""
    device = stream.current().device
    call()
    repeats = min(math.ceil(_SAMPLE_SECONDS / max(device.time(call), 1e-6)), _MOST_REPEATS)
    runs = [device.time(lambda: [call() for _ in range(repeats)]) for _ in range(_SAMPLES)]
    stream.synchronize()
    return statistics.median(runs) / repeats


def fitting_side(side: int) -> int:
    """Halves the side until a few such fields fit in the GPU's free memory."""
    gc.collect()  # Earlier steps' fields may be waiting in reference cycles.
    while side > CHECKED_SIDE and 24 * side**2 > stream.current().device.free_bytes():
        side //= 2
    return side


def copy_bandwidth(nbytes: int) -> float:
    """The bytes that a copy within the device reads and writes in a second."""
    queue = stream.current()
    target, source = queue.zeroed(nbytes), queue.zeroed(nbytes)
    return 2 * nbytes / seconds_per_call(lambda: queue.device.copy(target.ptr, source.ptr, nbytes))


def launch_seconds(calls: int) -> float:
    """Wall-clock time per call of a kernel that does almost nothing, with the wait for the last."""
    call = tiny_kernel()

    def sample() -> float:
        started = time.perf_counter()
        for _ in range(calls):
            call()
        stream.synchronize()
        return (time.perf_counter() - started) / calls

    return statistics.median([sample() for _ in range(_SAMPLES + 1)][1:])


def time_copy(side: int) -> str:
    nbytes = 4 * fitting_side(side) ** 2
    return f"{copy_bandwidth(nbytes) / 1e9:,.0f} GB/s for {nbytes / 2**20:g} MiB"


def time_launch(calls: int) -> str:
    with running_on("cuda"):
        return f"{launch_seconds(calls) * 1e6:.1f} us"


def _one_step(build: Build) -> Results:
    workload = build(CHECKED_SIDE)
    workload.step()
    return {"result": workload.result()}


def time_workload(build: Build, side: int) -> str:
    """Checks it against the CPU at a small size first."""
    against_cpu(partial(_one_step, build), _TOLERANCE)
    side = fitting_side(side)
    with running_on("cuda"):
        workload = build(side)
        seconds = seconds_per_call(workload.step)
    summary = f"{seconds * 1e3:.3f} ms for {workload.size}"
    if not workload.nbytes:
        return summary
    rate = workload.nbytes / seconds
    return f"{summary}: {rate / 1e9:,.0f} GB/s, {rate / copy_bandwidth(4 * side**2):.0%} of a copy's"


def time_approximations(build: Build, side: int) -> str:
    seconds, results = [], []
    for approximates in (False, True):
        with running_on("cuda", gpu_approximates=approximates):
            workload = build(fitting_side(side))
            workload.step()
            results.append(workload.result())
            seconds.append(seconds_per_call(workload.step))
    error = difference("result", results[1], results[0], math.inf)
    times = f"{seconds[0] * 1e3:.3f} ms exact, {seconds[1] * 1e3:.3f} ms approximate"
    return f"{times}: {seconds[0] / seconds[1]:.2f} times as fast, and differs by {error:.1e}"
