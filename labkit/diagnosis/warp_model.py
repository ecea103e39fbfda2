"""Compares the warp model's counts with those of Nsight Compute."""

from labkit.compiler.schedule.gpu_target import WARP
from labkit.diagnosis.comparison import MismatchError, running_on
from labkit.diagnosis.outcome import NotApplicableError
from labkit.diagnosis.programs.workloads import access_patterns
from labkit.profiling.counters import CountersUnavailableError, count, ncu

_TOLERANCE = 0.1


def compare_with_ncu(cells: int) -> str:
    """The model leaves out the load with which each warp checks for an earlier failure, so that is added."""
    try:
        ncu.require_ncu()
    except CountersUnavailableError as reason:
        raise NotApplicableError(reason) from None
    with running_on("cuda", unroll=1):
        step = access_patterns(cells)
        try:
            measured = count(step, source="hardware", arch="cuda").kernels.set_index("kernel")
        except CountersUnavailableError as reason:
            if "ERR_NVGPUCTRPERM" in str(reason):
                raise NotApplicableError(reason) from None
            raise
        modelled = count(step, source="simulated", arch="cuda").kernels.set_index("kernel")
    columns = ["requests", "sectors"]
    expected = modelled[columns].astype(float) + cells // WARP
    found = measured.loc[expected.index, columns].astype(float)
    summary = "model / ncu: " + "; ".join(
        f"{kernel} "
        + ", ".join(f"{row[name]:.0f} / {found[name][str(kernel)]:.0f} {name}" for name in columns)
        for kernel, row in expected.iterrows()
    )
    if not ((expected / found - 1).abs() <= _TOLERANCE).all(axis=None):
        raise MismatchError(summary)
    return summary
