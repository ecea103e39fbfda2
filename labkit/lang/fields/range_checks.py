"""Refuses the values from Python that do not fit a field's integer cells, as `dtypes.fits` defines it.

For a quantized field, the value must fit the compute type. From there it wraps, as it does in a kernel.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import TaichiRuntimeTypeError
from labkit.base.scalars import FROM_NUMPY, DataType, Number, f64
from labkit.lang.core.diagnostics import also, hinted
from labkit.lang.fields.component import Component
from labkit.lang.values import dtypes
from labkit.runtime.transfers import access


def require_number(cell: DataType, value: Number) -> None:
    if not dtypes.fits(cell, value):
        raise _misfit(cell, str(value))


def require_array(cell: DataType, array: NDArray[Any]) -> None:
    """Raise unless every element fits. The array is read only if its type has values that do not."""
    if _always_fits(cell, FROM_NUMPY.get(array.dtype, f64)) or not array.size:
        return
    for extreme, find in ((array.min(), array.argmin), (array.max(), array.argmax)):
        if not dtypes.fits(cell, extreme.item()):
            index = [int(at) for at in np.unravel_index(find(), array.shape)]
            raise _misfit(cell, f"{extreme}, which the array has at {index}")


def require_field(cell: DataType, source: Component) -> None:
    """Raise unless every active cell fits. They are read only if their type has values that do not."""
    if not _always_fits(cell, source.dtype):
        limits = dtypes.limits(cell, for_floats=source.dtype.is_float)
        require_number(cell, access.find_outside(source.storage, source.placement, *limits))


def _always_fits(cell: DataType, source: DataType) -> bool:
    return not dtypes.has_limits(cell) or (source.is_integer and source.bits <= cell.bits)


def _misfit(cell: DataType, value: str) -> Exception:
    hint = (
        f"it holds whole numbers from {cell.min} to {cell.max}; use a wider type, or clip or mask the value"
    )
    kind = also(OverflowError, ValueError, TaichiRuntimeTypeError)
    return kind(hinted(f"a cell of {cell} cannot hold {value}", hint))
