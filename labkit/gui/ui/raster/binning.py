"""Sets primitives up, and lists them in the strips that they touch, roughly from near to far."""

from typing import Any, NamedTuple

import numpy as np

from labkit.base.scalars import f32, i32
from labkit.gui.drawing_kernel import DrawingKernel, array_of
from labkit.gui.geometry import is_finite, nth, whole_numbers_between
from labkit.gui.ui.raster.lens import Lens
from labkit.gui.ui.raster.tiles import MARGIN, TILE
from labkit.lang.api.compound import Vector, vector
from labkit.lang.frontend.intrinsics import atomic_max, atomic_min, loop_config, static
from labkit.lang.kernels.annotations import Template
from labkit.lang.values.functions import bit_cast, cast

_DEPTH_BUCKETS = 256
Numbers, Integers, Boxes, Vertices = array_of(f32), array_of(i32), array_of(i32, 4), array_of(f32, 3, 3)
Corners, Records = array_of(i32, None), array_of(f32, None, None)


class Bins(NamedTuple):
    """For each primitive its pixels (left, bottom, right, top), its nearest depth and its record.

    `lists` has the primitives of one strip after another, and `ends` says where each strip's list ends.
    """

    boxes: Any
    nearest: Any
    records: Any
    lists: Any
    ends: Any


def binned(kind, vertices, corners, sizes, lens, strips, rows):
    """Primitives that are out of view, or not finite, are in no list."""
    count, res = len(corners), (strips * TILE, rows * TILE)
    boxes, nearest = np.empty((count, 4), np.int32), np.empty(count, np.float32)
    records = np.empty((count, *kind.record_shape), np.float32)
    entries, least, greatest = _set_up(kind, vertices, corners, sizes, lens, res, boxes, nearest, records)
    lists, ends = np.empty(entries, np.int32), np.zeros(strips * _DEPTH_BUCKETS, np.int32)
    _sort(boxes, nearest, least, greatest, lists, ends)
    return Bins(boxes, nearest, records, lists, ends[_DEPTH_BUCKETS - 1 :: _DEPTH_BUCKETS].copy())


@DrawingKernel
def _set_up(
    kind: Template,
    vertices: Vertices,
    corners: Corners,
    sizes: Numbers,
    lens: Lens,
    res: vector(2, i32),
    boxes: Boxes,
    nearest: Numbers,
    records: Records,
) -> tuple[i32, i32, i32]:
    """Gives the length of all the lists, and the bits of the least and the greatest `nearest`."""
    entries, least, greatest = 0, i32.max, 0
    loop_config(lanes=1)
    for at in range(corners.shape[0]):
        own = [vertices[index] for index in corners[at]]
        low, high, depth, record = kind.set_up(own, nth(sizes, at), lens, res)
        first, stop = whole_numbers_between(low - (1 - MARGIN), high - MARGIN, res)
        boxes[at] = 0
        if is_finite(record.sum()) & (depth > 0) & (first < stop).all():
            boxes[at], nearest[at], records[at] = Vector([*first, *stop]), depth, record
            entries += (stop.x + TILE - 1) // TILE - first.x // TILE
            atomic_min(least, bit_cast(depth, i32))
            atomic_max(greatest, bit_cast(depth, i32))
    return entries, least, greatest


@DrawingKernel
def _sort(boxes: Boxes, nearest: Numbers, least: i32, greatest: i32, lists: Integers, ends: Integers):
    """A stable counting sort, by strip and then by depth. A float's bits grow like its logarithm."""
    buckets_per_bit = (_DEPTH_BUCKETS - 1) / (greatest - least + 1)
    for is_placing in static((False, True)):
        loop_config(serialize=True)
        for at in range(boxes.shape[0]):
            bucket = cast((greatest - bit_cast(nearest[at], i32)) * buckets_per_bit, i32)
            for strip in range(boxes[at][0] // TILE, (boxes[at][2] + TILE - 1) // TILE):
                key = strip * _DEPTH_BUCKETS + bucket
                if static(is_placing):
                    lists[ends[key]] = at
                ends[key] = ends[key] + 1
        if static(not is_placing):
            start = 0
            loop_config(serialize=True)
            for key in range(ends.shape[0]):
                ends[key], start = start, start + ends[key]
