"""Refuses the values from Python that do not fit a field's integer cells, as `dtypes.fits` defines it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.mistakes import also, hinted
from labkit.lang.values import dtypes
from labkit.lang.values.dtypes import CellType
from labkit.runtime import field_kernels
from labkit.types.errors import TaichiRuntimeTypeError
from labkit.types.scalars import FROM_NUMPY, Number, f64, u1

if TYPE_CHECKING:
    from labkit.lang.fields.field import ScalarField


def require_number(cell: CellType, value: Number) -> None:
    if not dtypes.fits(cell, value):
        raise _misfit(cell, str(value))


def require_array(cell: CellType, array: NDArray[Any]) -> None:
    """It reads the array only if its type has values that do not fit."""
    if always_fits(cell, FROM_NUMPY.get(array.dtype, f64)) or not array.size:
        return
    for extreme, find in ((array.min(), array.argmin), (array.max(), array.argmax)):
        if not dtypes.fits(cell, extreme.item()):
            index = [int(at) for at in np.unravel_index(find(), array.shape)]
            raise _misfit(cell, f"{extreme}, which the array has at {index}")


def require_field(cell: CellType, source: "ScalarField") -> None:
    """It reads only the active cells, and only if their type has values that do not fit."""
    if not always_fits(cell, source.cell_type):
        limits = dtypes.limits(cell, for_floats=source.dtype.is_float)
        require_number(cell, field_kernels.find_outside(source.storage, source.placement, *limits))


def always_fits(cell: CellType, source: CellType) -> bool:
    """Whether a cell can take every value of the type `source`."""
    return (
        not dtypes.is_integer_cell(cell)
        or source is u1
        or (dtypes.is_integer_cell(source) and source.bits <= cell.bits)
    )


def _misfit(cell: CellType, value: str) -> Exception:
    low, high = dtypes.limits(cell, for_floats=True)
    hint = f"it holds whole numbers from {low} to {high}; use a wider type, or clip or mask the value first"
    kind = also(OverflowError, ValueError, TaichiRuntimeTypeError)
    return kind(hinted(f"a cell of {cell} cannot hold {value}", hint))
