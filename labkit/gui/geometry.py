"""Shapes in the plane of the picture, for kernels.

A plane (a, b, c) is the function `a x + b y + c` of a position in pixels. A shape lies where its planes are
not negative.
"""

import math

from labkit.base.scalars import f64, i32
from labkit.lang.api.compound import Matrix, Vector
from labkit.lang.api.math import clamp
from labkit.lang.frontend.intrinsics import static
from labkit.lang.functions.func import Func
from labkit.lang.kernels.annotations import Template
from labkit.lang.values.functions import cast, ceil, floor, select


@Func
def nth(array: Template, index):
    """An array with a single element gives that for every index."""
    return array[min(index, array.shape[0] - 1)]


@Func
def is_finite(value):
    return abs(value) < math.inf


@Func
def whole_numbers_between(low, high, count):
    """The start and the stop of the integers from `low` to `high` that are in `range(count)`."""
    return cast(clamp(ceil(low), 0, count), i32), cast(clamp(floor(high) + 1, 0, count), i32)


@Func
def barycentric_planes(a, b, c):
    """A row for each corner (x w, y w, w) of a triangle: its weight at a position, over the w there.

    This needs no clipping: behind the camera, where w is negative, some weight is negative too.
    """
    planes = Matrix.rows([b.cross(c), c.cross(a), a.cross(b)])
    return planes * (1 / a.dot(planes[0, :]))


@Func
def widened(planes, pixels):
    """Moves each edge outwards by more than rounding can, so that no crack opens between two triangles."""
    for row in static(range(planes.n)):
        planes[row, 2] += pixels * (abs(planes[row, 0]) + abs(planes[row, 1]))
    return planes


@Func
def segment_planes(begin, end):
    """Rows that give the distances to the left of a segment, before its begin and past its end."""
    length = (end - begin).norm()
    along = select(length > 1e-9, (end - begin) / length, cast(Vector([1, 0]), f64))
    return Matrix(
        [
            [-along.y, along.x, begin.cross(along)],
            [-along.x, -along.y, begin.dot(along)],
            [along.x, along.y, -end.dot(along)],
        ]
    )


@Func
def squared_distance(offsets):
    """The squared distance to a segment, from the values of its `segment_planes`."""
    return offsets[0] ** 2 + max(offsets[1], offsets[2], 0) ** 2


@Func
def band(planes, radius):
    """The two planes of the points within `radius` of a segment's line."""
    margin = Vector([0, 0, radius])
    return Matrix.rows([margin + planes[0, :], margin - planes[0, :]])


@Func
def rows_inside(planes, left, right, low, high):
    """Narrows the heights from `low` to `high` to those that a shape may reach from `left` to `right`."""
    for row in static(range(planes.n)):
        a, b, c = planes[row, :]
        best = c + max(a * left, a * right)
        crossing = -best / b
        low = select(b > 0, max(low, crossing), low)
        high = select(b < 0, min(high, crossing), select((b == 0) & (best < 0), -1, high))
    return low, high
