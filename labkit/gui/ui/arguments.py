"""Turns what programs pass to `Canvas` and `Scene` into checked arrays that the kernels take as they are.

Each array is a copy, because the program may change its own before the frame is drawn.
"""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.io.arguments import ArgumentTypeError, Floats, ShapeError, as_array, one_number
from labkit.lang.core.differentiation import untracked

Indices = NDArray[np.int32]
Triple = tuple[float, float, float]
_MOST_INDICES = np.iinfo(np.int32).max


def numbers(name: str, data: Any) -> NDArray[Any]:
    array = as_array(data)
    if array.dtype.kind not in "biuf":
        raise ArgumentTypeError(f"`{name}` must hold numbers, not {array.dtype}")
    return array


def floats(array: NDArray[Any]) -> Floats:
    with np.errstate(over="ignore"):
        return np.array(array, np.float32, order="C")


def vectors(name: str, data: Any, sizes: tuple[int, ...]) -> Floats:
    """A row for each element, in row-major order, cut or padded with zeros to the first of the `sizes`."""
    array = numbers(name, data)
    if array.ndim > 2 and array.shape[-1] == 1:
        array = array[..., 0]
    if array.shape == (0,):
        array = array.reshape(0, sizes[0])
    elif getattr(data, "shape", None) == ():  # A field with a single cell.
        array = array[None]
    if array.ndim < 2 or array.shape[-1] not in sizes:
        raise ShapeError(f"`{name}` must hold vectors of {sizes[0]} numbers, but has shape {array.shape}")
    rows = array.reshape(-1, array.shape[-1])[:, : sizes[0]]
    if missing := sizes[0] - rows.shape[1]:
        rows = np.pad(rows, [(0, 0), (0, missing)])
    return floats(rows)


@untracked
def triple(name: str, value: Any) -> Triple:
    """A position or a colour. An alpha is dropped."""
    try:
        if len(value) in (3, 4) and not isinstance(value, str):
            x, y, z = floats(np.array([float(value[at]) for at in range(3)])).tolist()
            return x, y, z
    except (TypeError, ValueError):
        pass
    raise ArgumentTypeError(f"`{name}` must be three numbers, not {value!r:.60}")


def for_each_vertex(name: str, array: Floats, count: int) -> Floats:
    if len(array) < count:
        raise ShapeError(f"`{name}` has {len(array)} elements, but there are {count} vertices")
    return array[:count]


def colours(color: Any, per_vertex_color: Any, count: int) -> Floats:
    """An RGB row for each vertex, or one for all."""
    if per_vertex_color is None:
        return floats(np.array([triple("color", color)]))
    return for_each_vertex("per_vertex_color", vectors("per_vertex_color", per_vertex_color, (3, 4)), count)


def half(name: str, width: Any) -> Floats:
    """A width as a radius for all."""
    return floats(np.array([one_number(width, f"`{name}`") / 2]))


def radii(radius: Any, per_vertex_radius: Any, count: int) -> Floats:
    """A radius for each vertex, or one for all."""
    if per_vertex_radius is None:
        return floats(np.array([one_number(radius, "`radius`")]))
    each = floats(numbers("per_vertex_radius", per_vertex_radius)).reshape(-1)
    return for_each_vertex("per_vertex_radius", each, count)


def at_vertices(values: Floats, which: Any) -> Floats:
    """The values of some vertices, unless one value serves all."""
    return values if len(values) == 1 else values[which]


def whole_number(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        number = one_number(value, f"`{name}`")
    if not math.isfinite(number):
        raise ArgumentTypeError(f"`{name}` must be a whole number, not {value!r}")
    return int(number)


def part(noun: str, offset: Any, count: Any) -> slice:
    """What the arguments `noun_offset` and `noun_count` select. What lies past the end is left out."""
    start = whole_number(f"{noun}_offset", offset)
    length = _MOST_INDICES if count is None else whole_number(f"{noun}_count", count)
    if min(start, length) < 0:
        raise ValueError(f"`{noun}_offset` and `{noun}_count` cannot be negative: {offset} and {count}")
    return slice(start, start + length)


def corners(
    each: int,
    vertices: int,
    indices: Any,
    vertex_offset: Any = 0,
    vertex_count: Any = None,
    index_offset: Any = 0,
    index_count: Any = None,
) -> Indices:
    """A row of `each` vertex numbers for each line or triangle, without those that name a missing vertex."""
    if indices is None:
        flat = np.arange(vertices, dtype=np.int32)[part("vertex", vertex_offset, vertex_count)]
        return flat[: len(flat) - len(flat) % each].reshape(-1, each)
    flat = numbers("indices", indices).reshape(-1)[part("index", index_offset, index_count)]
    if flat.dtype.kind == "f" and flat.size:
        raise ArgumentTypeError(f"`indices` must hold integers, not {flat.dtype}")
    rows: NDArray[Any] = flat[: len(flat) - len(flat) % each].reshape(-1, each)
    if offset := whole_number("vertex_offset", vertex_offset):
        rows = rows + np.float64(offset)  # An integer sum might wrap around to a vertex.
    if rows.size and not 0 <= rows.min() <= rows.max() < vertices:
        rows = rows[((rows >= 0) & (rows < vertices)).all(axis=1)]
    return np.array(rows, np.int32, order="C")
