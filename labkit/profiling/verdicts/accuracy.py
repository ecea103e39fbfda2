"""What quantization costs: a run's result against that of the same set-up, unquantized.

The reference cannot be the measure, because the cell as written is usually quantized too. Against a
16-bit run, 20 bits would show an error and 16 bits none.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from labkit.profiling.verdicts.comparison import Agreement, distances, paired
from labkit.profiling.verdicts.pieces import Result

# Another order of operations rounds some values the other way, which moves an error a little.
_SLACK = 1.1


class FieldError(NamedTuple):
    """`relative` is the RMS difference over the RMS of the exact values; `largest` is absolute."""

    relative: float = 0.0
    largest: float = 0.0


Errors = Mapping[str, FieldError]


def errors(result: Mapping[str, Result], exact: Mapping[str, Result]) -> Errors:
    """The error of each array that has the same name and shape on both sides."""
    return {
        name: _error(values, exact[name])
        for name, values in result.items()
        if name in exact and values.shape == exact[name].shape
        if object not in (values.dtype, exact[name].dtype)
    }


def _error(result: Result, exact: Result) -> FieldError:
    largest = apart = size = 0.0
    with np.errstate(all="ignore"):
        for got, wanted, _ in paired(result, exact):
            difference = distances(got, wanted)
            largest = max(largest, float(difference.max(initial=0)))
            apart = math.hypot(apart, np.linalg.norm(difference))
            size = math.hypot(size, np.linalg.norm(wanted[np.isfinite(wanted)].astype(np.float64)))
    if largest in (0, math.inf):
        return FieldError(largest, largest)
    return FieldError(apart / size if size else math.inf, largest)


def furthest_apart(name: str, own: Errors, references: Errors) -> float:
    """How far quantization alone can move a value of one run from that of the other."""
    return _SLACK * sum(each.get(name, FieldError()).largest for each in (own, references))


def judge(each: Mapping[str, Agreement], own: Errors, references: Errors) -> tuple[Agreement, bool]:
    """Combines the agreements of all results, and says whether the run is only less accurate.

    Two runs that are equal when unquantized cannot lie further apart than the sum of their errors. Within
    that distance, a run matches unless its error is the larger one.
    """
    is_rounding, is_coarser = True, False
    for name, agreement in each.items():
        if not agreement.matches:
            mine, theirs = own.get(name, FieldError()), references.get(name, FieldError())
            reach = furthest_apart(name, own, references)
            is_rounding &= agreement.max_error <= reach and math.isfinite(theirs.largest)
            is_coarser |= mine.relative > _SLACK * theirs.relative
    max_error = max((agreement.max_error for agreement in each.values()), default=0.0)
    return Agreement(is_rounding and not is_coarser, max_error), is_rounding and is_coarser
