"""Turns the fields, arrays and colours that users pass into checked NumPy arrays."""

import numbers
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.core.differentiation import untracked

Floats = NDArray[np.float32]


class ShapeError(ValueError, AssertionError, IndexError):
    """An array has the wrong shape. It derives from each class that Taichi raises for this."""


class ArgumentTypeError(ShapeError, TypeError, AttributeError):
    """An argument has the wrong type. It derives from each class that Taichi raises for this."""


@untracked
def one_number(value: Any, meaning: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"{meaning} is a number, not {value!r:.60}") from None


def resolution(res: Any) -> tuple[int, int]:
    """The width and height of a picture, from one integer or a pair."""
    try:
        width, height = map(operator.index, res if np.iterable(res) else (res, res))
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"`res` must be an integer or a pair of integers, not {res!r}") from None
    if min(width, height) < 1:
        raise ValueError(f"`res` must be positive, not {res!r}")
    return width, height


@untracked
def as_array(data: Any) -> NDArray[Any]:
    array = np.asarray(data.to_numpy() if hasattr(data, "to_numpy") else data)
    if not array.ndim and not isinstance(data, np.ndarray):
        raise ArgumentTypeError(f"expected an array or a field with at least one axis, not {data!r:.60}")
    return array


@untracked
def rgb_to_hex(c: Any) -> Any:
    """0xRRGGBB for red, green and blue between 0 and 1, each a number or an array."""
    red, green, blue = (np.clip(np.multiply(c[at], 255.0), 0, 255).astype(np.int32) for at in range(3))
    return red << 16 | green << 8 | blue


def hex_to_rgb(color: Any) -> tuple[Any, Any, Any]:
    return (color >> 16 & 255) / 255, (color >> 8 & 255) / 255, (color & 255) / 255


def one_color(color: int) -> int:
    try:
        return operator.index(color) & 0xFFFFFF
    except TypeError:
        raise TypeError(f"a colour is an integer 0xRRGGBB (see `ti.rgb_to_hex`), not {color!r}") from None


@untracked
def one_radius(radius: float) -> float:
    if not isinstance(radius, numbers.Real):
        raise TypeError(f"a radius is a number of pixels, not {radius!r}")
    return float(radius)


@untracked
def one_point(point: Any) -> NDArray[np.float64]:
    """Converts one position to an array of shape (1, 2)."""
    try:
        return np.array([[point[0], point[1]]], np.float64)
    except (TypeError, ValueError, IndexError):
        raise ArgumentTypeError(f"a point or a direction is a pair of numbers, not {point!r:.60}") from None


def points(**named: Any) -> list[NDArray[np.float64]]:
    """Converts each argument to an array of shape (n, 2), with the same n for all."""
    arrays: list[NDArray[np.float64]] = []
    for name, data in named.items():
        array = as_array(data)
        count = len(arrays[0]) if arrays else None
        if array.shape[1:] not in ((2,), (2, 1)) or count not in (None, len(array)):
            raise ArgumentTypeError(f"`{name}` must have shape ({count or 'n'}, 2), not {array.shape}")
        arrays.append(array.reshape(-1, 2).astype(np.float64))
    return arrays


def radii(radius: Any, count: int) -> Floats:
    return _for_each("radius", radius, numbers.Real, "a number of pixels", count).astype(np.float32)


def colors(color: Any, count: int) -> NDArray[np.uint32]:
    each = _for_each("color", color, numbers.Integral, "an integer 0xRRGGBB", count)
    return each.astype(np.int64).astype(np.uint32)


def from_palette(palette: Any, indices: Any, count: int) -> NDArray[Any]:
    if indices is None:
        raise ShapeError("`palette` needs `palette_indices`")
    palette, indices = as_array(palette), as_array(indices)
    if indices.shape != (count,):
        raise ShapeError(f"`palette_indices` must have shape ({count},), not {indices.shape}")
    if not np.all((indices >= 0) & (indices < len(palette))):
        raise ShapeError(f"`palette_indices` must be from 0 to {len(palette) - 1}")
    return np.asarray(palette[indices.astype(np.intp)])


@untracked
def _for_each(name: str, value: Any, kind: type, meaning: str, count: int) -> NDArray[Any]:
    if isinstance(value, kind):
        return np.full(count, value)
    # A list is refused, because (1, 0, 0) would pass for the colours of three shapes.
    if not isinstance(value, np.ndarray) and not hasattr(value, "to_numpy"):
        raise ValueError(f"`{name}` must be {meaning}, or an array or field of them, not {value!r:.60}")
    array = as_array(value)
    if array.shape != (count,):
        raise ShapeError(f"`{name}` must have shape ({count},), not {array.shape}")
    return array
