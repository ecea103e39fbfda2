"""Checks that the values which Python writes fit a field's integer cells.

A float fits if its whole part is a value of the cell. An integer also fits as a bit pattern of the cell's
width, which is read in the other signedness: 0xFFFFFFFF fits an i32, and -1 a u8.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.mistakes import also, hinted
from labkit.runtime import field_kernels
from labkit.types.errors import TaichiRuntimeTypeError
from labkit.types.quantized import QuantInt, QuantType
from labkit.types.scalars import FROM_NUMPY, DataType, Number, f64, u1

if TYPE_CHECKING:
    from labkit.lang.fields.field import ScalarField

CellType = DataType | QuantType


def require_number(cell: CellType, value: Number) -> None:
    if not _fits(cell, value):
        raise _misfit(cell, str(value))


def require_array(cell: CellType, array: NDArray[Any]) -> None:
    """It reads the array only if its type has values that do not fit."""
    if always_fits(cell, FROM_NUMPY.get(array.dtype, f64)) or not array.size:
        return
    for extreme, find in ((array.min(), array.argmin), (array.max(), array.argmax)):
        if not _fits(cell, extreme.item()):
            index = [int(at) for at in np.unravel_index(find(), array.shape)]
            raise _misfit(cell, f"{extreme}, which the array has at {index}")


def require_field(cell: CellType, source: "ScalarField") -> None:
    """It reads only the active cells, and only if their type has values that do not fit."""
    if not always_fits(cell, source.cell_type):
        limits = _limits(cell, for_floats=source.dtype.is_float)
        require_number(cell, field_kernels.find_outside(source.storage, source.placement, *limits))


def always_fits(cell: CellType, source: CellType) -> bool:
    """Whether a cell can take every value of the type `source`."""
    return not _is_integer(cell) or source is u1 or (_is_integer(source) and source.bits <= cell.bits)


def _is_integer(cell: CellType) -> bool:
    """A u1 is a truth value, so it takes any number."""
    return isinstance(cell, QuantInt) or (isinstance(cell, DataType) and not cell.is_float and cell is not u1)


def _limits(cell: CellType, *, for_floats: bool) -> tuple[int, int]:
    if not for_floats:
        return -(1 << cell.bits - 1), (1 << cell.bits) - 1
    return cell.codes if isinstance(cell, QuantType) else (cell.min, cell.max)


def _fits(cell: CellType, value: Number) -> bool:
    if not _is_integer(cell):
        return True
    low, high = _limits(cell, for_floats=not isinstance(value, int))
    return -math.inf < value < math.inf and low <= int(value) <= high


def _misfit(cell: CellType, value: str) -> Exception:
    low, high = _limits(cell, for_floats=True)
    hint = f"it holds whole numbers from {low} to {high}; use a wider type, or clip or mask the value first"
    kind = also(OverflowError, ValueError, TaichiRuntimeTypeError)
    return kind(hinted(f"a cell of {cell} cannot hold {value}", hint))
