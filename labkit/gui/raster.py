"""Draws batches of shapes, in order, into an image of shape (width, height, 4). Positions are in pixels.

These are Numba's and not kernels, so that drawing leaves no trace in tapes, profiles and experiments.
A shape with a position that is not finite is skipped.
"""

import math
from typing import Any

import numba


@numba.njit(cache=True)
def _pixels_between(low: float, high: float, size: int) -> tuple[int, int]:
    return int(min(max(low, 0.0), size)), int(min(max(high + 1.0, 0.0), size))


@numba.njit(cache=True)
def _blend(image: Any, x: int, y: int, color: int, cover: float) -> None:
    if cover > 0.0:
        for channel in range(3):
            value = (color >> (16 - 8 * channel) & 255) / 255
            image[x, y, channel] = (
                value if cover >= 1.0 else value * cover + image[x, y, channel] * (1 - cover)
            )


@numba.njit(cache=True)
def strokes(image: Any, begins: Any, ends: Any, radii: Any, colors: Any) -> None:
    """Lines with round ends and a soft edge. One of length zero is a disc."""
    for at in range(len(begins)):
        ax, ay, radius = begins[at, 0], begins[at, 1], radii[at]
        dx, dy = ends[at, 0] - ax, ends[at, 1] - ay
        squared = dx * dx + dy * dy
        if not math.isfinite(squared + radius):
            continue
        inverse = 1.0 / squared if squared > 1e-12 else 0.0
        left, right = _pixels_between(ax + min(dx, 0.0) - radius, ax + max(dx, 0.0) + radius, image.shape[0])
        for x in range(left, right):
            # Only the part of the line within `radius` of this column can reach it.
            first, last = 0.0, dy
            if abs(dx) > 1.0:
                first = dy * min(max((x - radius - ax) / dx, 0.0), 1.0)
                last = dy * min(max((x + radius - ax) / dx, 0.0), 1.0)
            low, high = ay + min(first, last) - radius, ay + max(first, last) + radius
            bottom, top = _pixels_between(low, high, image.shape[1])
            for y in range(bottom, top):
                along = min(max(((x - ax) * dx + (y - ay) * dy) * inverse, 0.0), 1.0)
                distance = math.sqrt((x - ax - along * dx) ** 2 + (y - ay - along * dy) ** 2)
                _blend(image, x, y, colors[at], radius - distance)


@numba.njit(cache=True)
def triangles(image: Any, a: Any, b: Any, c: Any, colors: Any) -> None:
    """Edges are hard and count as inside, so that the triangles of a mesh leave no cracks."""
    for at in range(len(a)):
        ax, ay, bx, by, cx, cy = a[at, 0], a[at, 1], b[at, 0], b[at, 1], c[at, 0], c[at, 1]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if area == 0.0 or not math.isfinite(area):
            continue
        left, right = _pixels_between(min(ax, bx, cx), max(ax, bx, cx), image.shape[0])
        bottom, top = _pixels_between(min(ay, by, cy), max(ay, by, cy), image.shape[1])
        for x in range(left, right):
            for y in range(bottom, top):
                ab = (ax - x) * (by - y) - (ay - y) * (bx - x)
                bc = (bx - x) * (cy - y) - (by - y) * (cx - x)
                ca = (cx - x) * (ay - y) - (cy - y) * (ax - x)
                if min(ab * area, bc * area, ca * area) >= 0.0:
                    _blend(image, x, y, colors[at], 1.0)
