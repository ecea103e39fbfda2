"""Runs a program on the CPU and on the GPU, and compares the results."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from labkit.runtime import config, random_stream, workspace
from labkit.runtime.cuda import stream

Results = Mapping[str, Any]
"""Arrays, numbers or texts, by name."""


class MismatchError(Exception):
    pass


@contextmanager
def running_on(backend: Literal["cpu", "cuda"], **options: Any) -> Iterator[None]:
    """Not `ti.init`, which would follow `TI_ARCH`. No code comes from the cache on disk."""
    changed = config.Config().options.changed(**options)
    with config.using(config.Config(backend, options=changed, offline_cache=False)):
        workspace.current().random.set_state(random_stream.State(0))
        yield
        stream.synchronize()


def against_cpu(program: Callable[[], Results], tolerance: float, **options: Any) -> str:
    """Raises `MismatchError`. Floats may differ by `tolerance` times the largest of their array."""
    try:
        with running_on("cpu", **options):
            expected = program()
    except Exception as error:
        error.add_note("This happened on the CPU, before the GPU was tried.")
        raise
    with running_on("cuda", **options):
        found = program()
    worst = max(difference(name, found[name], expected[name], tolerance) for name in expected)
    return f"differs by {worst:.1e}, and may by {tolerance:.0e}" if worst else "equal"


def difference(name: str, found: Any, expected: Any, tolerance: float) -> float:
    """The largest error over the largest expected value. Raises `MismatchError` above `tolerance`."""
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.shape, found.dtype.kind) != (expected.shape, expected.dtype.kind):
        shown = [f"{each.dtype}{list(each.shape)}" for each in (found, expected)]
        raise MismatchError(f"`{name}` is {shown[0]} on the GPU, and {shown[1]} on the CPU")
    errors = np.where(found == expected, 0.0, np.inf)
    if expected.dtype.kind == "f":
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0)) or 1.0
        with np.errstate(invalid="ignore"):
            distances = np.abs(found.astype(float) - expected) / scale
        errors = np.where(np.isnan(found) & np.isnan(expected), 0.0, np.fmin(errors, distances))
    if wrong := np.count_nonzero(errors > tolerance):
        at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        values = f"{found[at].item()!r} on the GPU, and {expected[at].item()!r} on the CPU"
        raise MismatchError(
            f"`{name}` differs in {wrong} of {errors.size} values; at {list(at)} it is {values}"
        )
    return float(errors.max(initial=0))
