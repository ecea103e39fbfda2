"""Paints batches of flat shapes, in order, into an f32 image of shape (width, height, 4).

Positions are in pixels, and pixel [x, y] lies at (x, y). A shape with a position that is not finite is
skipped. Each thread owns strips of the image and goes through all shapes, so their order holds.
"""

import numpy as np

from labkit.base.scalars import f32, f64, i32
from labkit.gui import geometry
from labkit.gui.drawing_kernel import DrawingKernel, array_of
from labkit.gui.geometry import is_finite, nth, whole_numbers_between
from labkit.lang.api.compound import Vector
from labkit.lang.api.math import clamp
from labkit.lang.frontend.intrinsics import loop_config
from labkit.lang.values.functions import cast, select, sqrt

_STRIP = 64  # Columns.
_SHAPES_FOR_THREADS = 16  # Fewer are not worth waking them.
_Points, _Colours, _Numbers = array_of(f64, 2), array_of(f32, 3), array_of(f32)


def strokes(image, begins, ends, radii, colours, end_colours=None):
    """Lines with round ends, which fade over their last pixel. One of length zero is a disc.

    `radii` and the RGB colours have an entry for each line, or one for all.
    """
    points = _own(f64, begins, ends)
    looks = _own(f32, radii, colours, colours if end_colours is None else end_colours)
    _strokes(image.reshape(len(image), -1), _strip_width(image, begins), *points, *looks)


def triangles(image, a, b, c, colours):
    """Edges are hard and count as inside, so that the triangles of a mesh leave no cracks."""
    _triangles(image, _strip_width(image, a), *_own(f64, a, b, c), *_own(f32, colours))


def _own(dtype, *arrays):
    """Copies, since arrays that overlap or have gaps would compile another kernel."""
    return [np.array(array, dtype.numpy, order="C") for array in arrays]


def _strip_width(image, shapes):
    return _STRIP if len(shapes) >= _SHAPES_FOR_THREADS else len(image)


@DrawingKernel
def _strokes(
    columns: _Numbers,
    width: i32,
    begins: _Points,
    ends: _Points,
    radii: _Numbers,
    colours: _Colours,
    end_colours: _Colours,
):
    loop_config(block_dim=1, vector_loop="inner", versions="one")
    for strip in range((columns.shape[0] + width - 1) // width):
        first, stop = strip * width, min(strip * width + width, columns.shape[0])
        for at in range(begins.shape[0]):
            begin, end, radius = begins[at], ends[at], nth(radii, at)
            low, high = min(begin, end) - radius, max(begin, end) + radius
            if (high.x >= first) & (low.x < stop) and is_finite((end - begin).norm_sqr() + radius):
                planes = geometry.segment_planes(begin, end)
                colour, change = nth(colours, at), nth(end_colours, at) - nth(colours, at)
                per_pixel = cast(1 / max(-planes[1, 2] - planes[2, 2], 1e-9), f32)
                left, right = whole_numbers_between(max(low.x, first), high.x, stop)
                for x in range(left, right):
                    lowest, highest = low.y, high.y
                    if begin.x != end.x:
                        lowest, highest = geometry.rows_inside(
                            geometry.band(planes, radius), x, x, lowest, highest
                        )
                    bottom, top = whole_numbers_between(lowest, highest, columns.shape[1] // 4)
                    # From here f32 will do, however far away the ends are.
                    start, step = cast(planes @ Vector([x, bottom, 1]), f32), cast(planes[:, 1], f32)
                    # Each lane takes one channel, so that a small disc fills a vector and none is shuffled.
                    for k in range(4 * (top - bottom)):
                        offsets = start + step * (k >> 2)
                        cover = min(radius - sqrt(geometry.squared_distance(offsets)), 1)
                        rgb = colour + change * clamp(-offsets[1] * per_pixel, 0, 1)
                        paint = select(k & 3 == 0, rgb[0], select(k & 3 == 1, rgb[1], rgb[2]))
                        under = columns[x, 4 * bottom + k]
                        blend = select(cover < 1, under + (paint - under) * cover, paint)
                        columns[x, 4 * bottom + k] = select((cover > 0) & (k & 3 != 3), blend, under)


@DrawingKernel
def _triangles(image: array_of(f32, 4), width: i32, a: _Points, b: _Points, c: _Points, colours: _Colours):
    loop_config(block_dim=1, lanes=1)
    for strip in range((image.shape[0] + width - 1) // width):
        first, stop = strip * width, min(strip * width + width, image.shape[0])
        for at in range(a.shape[0]):
            low, high = min(a[at], b[at], c[at]), max(a[at], b[at], c[at])
            if (high.x >= first) & (low.x < stop):
                planes = geometry.barycentric_planes(*[Vector([*each[at], 1]) for each in (a, b, c)])
                if is_finite(planes.sum()):
                    planes, colour = geometry.widened(planes, 1e-9), nth(colours, at)
                    left, right = whole_numbers_between(max(low.x, first), high.x, stop)
                    for x in range(left, right):
                        lowest, highest = geometry.rows_inside(planes, x, x, low.y, high.y)
                        bottom, top = whole_numbers_between(lowest, highest, image.shape[1])
                        for y in range(bottom, top):
                            image[x, y].xyz = colour
