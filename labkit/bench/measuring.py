"""Times and errors, for the benchmarks."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.profiling import Experiment
from labkit.profiling.knobs import configure
from labkit.profiling.results.measurement import Timing
from labkit.runtime import config
from labkit.runtime.cuda import stream

_FEWEST_SAMPLES, _MOST_SAMPLES, _SECONDS = 3, 20, 0.3


def on_cuda() -> bool:
    return config.current().on_gpu


def with_knobs(**knobs: Any) -> contextlib.AbstractContextManager[object]:
    """Run kernels under the knobs of an experiment, such as `threads=1`."""
    return config.using(configure(config.current(), knobs))


def median_ms(step: Callable[[], object]) -> float:
    """The median time of a function that can be repeated. The first call compiles, and is not timed."""
    seconds: list[float] = []
    while len(seconds) <= _FEWEST_SAMPLES or (len(seconds) <= _MOST_SAMPLES and sum(seconds[1:]) < _SECONDS):
        start = time.perf_counter()
        step()
        stream.synchronize()
        seconds.append(time.perf_counter() - start)
    return Timing.of(seconds[1:]).median


def run_or_raise(lab: Experiment, **configuration: Any) -> pd.DataFrame:
    """Measures a configuration and returns its rows by kernel. Raises if it failed."""
    rows = lab.run(**configuration)
    if rows.error.notna().any():
        raise RuntimeError(f"{configuration} failed: {rows.error.dropna().iloc[0]}")
    return rows.set_index("kernel")


def relative_error(ours: NDArray[Any], exact: NDArray[Any]) -> float:
    return float(np.linalg.norm(ours - exact) / np.linalg.norm(exact))
