"""What quantization costs: a run's result against that of the same set-up, unquantized.

The reference cannot be the measure, because the cell as written is usually quantized too. Against a
16-bit run, 20 bits would show an error and 16 bits none.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from labkit.profiling.comparison import Agreement, compare, distances, side_by_side
from labkit.profiling.scattered import Values

# Another order of operations rounds some values the other way, which moves an error a little.
_SLACK = 1.1


class FieldError(NamedTuple):
    """`relative` is the RMS difference over the RMS of the exact values; `largest` is absolute."""

    relative: float = 0.0
    largest: float = 0.0


Errors = Mapping[str, FieldError]


def errors(result: Mapping[str, Values], exact: Mapping[str, Values]) -> Errors:
    """The error of each array that has the same name and shape on both sides."""
    return {
        name: _error(values, exact[name])
        for name, values in result.items()
        if name in exact and values.shape == exact[name].shape
    }


def _error(result: Values, exact: Values) -> FieldError:
    got, wanted = (np.ravel(each).astype(np.float64) for each in side_by_side(result, exact))
    difference = distances(got, wanted)
    if not np.isfinite(difference).all():
        return FieldError(math.inf, math.inf)
    if not difference.any():
        return FieldError()
    with np.errstate(all="ignore"):
        size = np.linalg.norm(wanted[np.isfinite(wanted)])
        return FieldError(float(np.linalg.norm(difference) / size), float(difference.max()))


def judge(
    result: Mapping[str, Values], reference: Mapping[str, Values], own: Errors, references: Errors
) -> tuple[Agreement, bool]:
    """Compares two runs, given the errors of each. Also tells whether the run is merely less accurate.

    Two runs that are equal when unquantized cannot lie further apart than the sum of their errors. Within
    that distance, a run matches unless its error is the larger one.
    """
    each = {name: compare({name: values}, reference) for name, values in result.items()}
    is_rounding, is_coarser = True, False
    for name, agreement in each.items():
        if not agreement.matches:
            mine, theirs = own.get(name, FieldError()), references.get(name, FieldError())
            reach = _SLACK * (mine.largest + theirs.largest)
            is_rounding &= agreement.max_error <= reach and math.isfinite(theirs.largest)
            is_coarser |= mine.relative > _SLACK * theirs.relative
    max_error = max((agreement.max_error for agreement in each.values()), default=0.0)
    return Agreement(is_rounding and not is_coarser, max_error), is_rounding and is_coarser
