"""Decides whether two runs gave the same result."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.profiling.scattered import Values, side_by_side

# By bytes per float. Sums may be reordered and multiply-adds fused, so equal bits are too much to ask.
_RELATIVE_TOLERANCE = {2: 1e-2, 4: 1e-4, 8: 1e-10}
_SAMPLED_CELLS = 10_007


class Agreement(NamedTuple):
    """`max_error` is the largest absolute difference; infinite where only one side is finite."""

    matches: bool = True
    max_error: float = 0.0


def compare(result: Mapping[str, Values], reference: Mapping[str, Values]) -> Agreement:
    """Compares the arrays that have the same name and shape on both sides. An inactive cell is a zero."""
    pairs = [(result[name], reference[name]) for name in result.keys() & reference.keys()]
    each = [_compare_arrays(*side_by_side(a, b)) for a, b in pairs if a.shape == b.shape]
    return Agreement(all(one.matches for one in each), max((one.max_error for one in each), default=0.0))


def same_size(a: Mapping[str, tuple[int, ...]], b: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether two runs, given as the shapes of their fields by name, solve a problem of the same size."""
    common = a.keys() & b.keys()
    if any(a[name] != b[name] for name in common):
        return False
    return any(a[name] for name in common) or set(a.values()) == set(b.values())


def _compare_arrays(result: NDArray[Any], reference: NDArray[Any]) -> Agreement:
    differs = result != reference
    if not differs.any():
        return Agreement()
    got, wanted = result[differs].astype(np.float64), reference[differs].astype(np.float64)
    with np.errstate(all="ignore"):
        error = np.nan_to_num(abs(got - wanted), nan=np.inf, posinf=np.inf)
    error[np.isnan(got) & np.isnan(wanted)] = 0
    float_bytes = [min(array.itemsize, 8) for array in (result, reference) if array.dtype.kind == "f"]
    if not float_bytes:
        return Agreement(False, max(float(error.max()), 1.0))
    scale = np.nan_to_num(abs(wanted), posinf=0) + _typical_magnitude(reference)
    return Agreement(bool((error <= _RELATIVE_TOLERANCE[min(float_bytes)] * scale).all()), float(error.max()))


def _typical_magnitude(values: NDArray[Any]) -> float:
    """What a value that nearly cancelled is judged against. A few huge values do not raise it."""
    sample = abs(values.flat[:: values.size // _SAMPLED_CELLS | 1].astype(np.float64))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.quantile(sample, 0.75, method="lower")) if sample.size else 0.0
