"""A depth buffer with four samples in each pixel, and the kernel that draws primitives into it.

One thread draws all that touches a strip, so the picture is the same with any number of threads. The pixels
of a block are tested and shaded together, each once for all its samples. Primitives come from near to far,
and each tile knows its farthest depth, so most of what is hidden costs one comparison.
"""

import numpy as np

from labkit.base.scalars import f32, i32
from labkit.gui.drawing_kernel import DrawingKernel, array_of
from labkit.gui.geometry import whole_numbers_between
from labkit.gui.ui.raster import shading, tiles
from labkit.gui.ui.raster.binning import Boxes, Corners, Integers, Numbers, Records, Vertices, binned
from labkit.gui.ui.raster.lens import Lens
from labkit.gui.ui.raster.tiles import BLOCK, BLOCKS, LANES, OFFSETS, SAMPLES, TILE
from labkit.lang.api.compound import Vector, vector
from labkit.lang.frontend.intrinsics import loop_config, ndrange
from labkit.lang.functions.func import Func
from labkit.lang.kernels.annotations import Template
from labkit.lang.values.functions import bit_cast, cast, select

PRIMITIVES_AT_ONCE = 1 << 18  # Bounds the memory of the lists, in which each may be in every strip.
_BLOCKS_BETWEEN_UPDATES = 48  # Of a tile's farthest depth. An update reads the whole tile.
_SHIFTS = 0, 10, 20  # A channel has 8 bits and 2 to spare, so one sum adds the colours of four samples.
_Depths, _Colours = tiles.Blocks(f32), tiles.Blocks(i32)


class Samples:
    """The depth is 0 where nothing has been drawn, and rises to 1 at the near plane."""

    def __init__(self, res):
        self._strips, self._rows = (-(-size // TILE) for size in res)
        count = self._strips * self._rows
        self._depths, self._colours = tiles.new_blocks(count, np.float32), tiles.new_blocks(count, np.int32)
        self._farthest, self._work = np.zeros(count, np.float32), np.zeros(count, np.int32)

    def clear(self):
        for array in self._depths, self._farthest, self._work:
            array.fill(0)

    def draw(self, kind, vertices, corners, sizes, lens, lighting):
        """Each row of `corners` has a primitive's indices into `vertices`. One size may serve all."""
        buffers = self._depths, self._colours, self._farthest, self._work
        for start in range(0, len(corners), PRIMITIVES_AT_ONCE):
            part = slice(start, start + PRIMITIVES_AT_ONCE)
            own_sizes = sizes if len(sizes) == 1 else sizes[part]
            bins = binned(kind, vertices, corners[part], own_sizes, lens, self._strips, self._rows)
            _draw(kind, vertices, corners[part], *bins, lens, *lighting, self._rows, *buffers)

    def paint_over(self, image):
        """Blend what has been drawn into an f32 image of shape (width, height, 4)."""
        _resolve(self._depths, self._colours, self._rows, image)

    def depths(self):
        """The nearest depth in each pixel, of whole tiles."""
        return tiles.by_pixel(self._depths.max(axis=1), self._strips)


@DrawingKernel
def _draw(
    kind: Template,
    vertices: Vertices,
    corners: Corners,
    boxes: Boxes,
    nearest: Numbers,
    records: Records,
    lists: Integers,
    ends: Integers,
    lens: Lens,
    ambient: vector(3, f32),
    lights: array_of(f32, 2, 3),
    two_sided: i32,
    rows: i32,
    depths: _Depths,
    colours: _Colours,
    farthest: Numbers,
    work: Integers,
):
    loop_config(block_dim=1, vector_loop="inner", versions="one")
    for strip in range(ends.shape[0]):
        for entry in range(ends[strip - 1], ends[strip]):  # Before its start, an array reads as 0.
            at = lists[entry]
            closest, record = nearest[at], records[at]
            left, bottom, right, top = _box_in_strip(kind, record, boxes[at], strip)
            for row in range(bottom // TILE, (top + TILE - 1) // TILE):
                tile = strip * rows + row
                if closest < farthest[tile]:
                    continue
                first = Vector([left, max(bottom, row * TILE)]) // BLOCK
                stop = (Vector([right, min(top, (row + 1) * TILE)]) + BLOCK - 1) // BLOCK
                for x in range(first.x, stop.x):
                    for y in range(first.y, stop.y):
                        block = tiles.block_at(tile, x, y)
                        for lane in range(LANES):
                            pixel = cast(Vector([x * BLOCK + lane // BLOCK, y * BLOCK + lane % BLOCK]), f32)
                            wins = _test_depths(kind, record, closest, lens, pixel, depths, block, lane)
                            if wins.any():
                                own = [vertices[index] for index in corners[at]]
                                surface = kind.surface(record, own, lens, pixel + tiles.centroid(wins))
                                levels = shading.levels(shading.lit(surface, ambient, lights, two_sided))
                                tiles.store(colours, block, lane, wins, (levels << Vector(_SHIFTS)).sum())
                work[tile] = work[tile] + (stop - first).x * (stop - first).y
                if work[tile] >= _BLOCKS_BETWEEN_UPDATES:
                    farthest[tile], work[tile] = _farthest_in(depths, tile), 0


@Func
def _box_in_strip(kind: Template, record, box, strip):
    left, bottom, right, top = box
    left, right = max(left, strip * TILE), min(right, (strip + 1) * TILE)
    if top - bottom > TILE:
        low, high = kind.rows(record, left, right, cast(bottom, f32), top - 0.5)
        bottom, top = whole_numbers_between(low - 1, high, top)
    return left, bottom, right, top


@Func
def _test_depths(kind: Template, record, closest, lens, pixel, depths: Template, block, lane):
    """Which samples of a pixel a primitive takes. They get its depths. Of equal depths, the later wins."""
    stored = tiles.load(depths, block, lane)
    wins = closest >= stored
    if wins.any():
        found = Vector([kind.depth(record, lens, pixel + offset) for offset in OFFSETS])
        wins &= (found >= stored) & (found <= 1)
        # Rounding may put a triangle that is seen edge-on far in front of its own corners.
        tiles.store(depths, block, lane, wins, select(found < closest, found, closest))
    return wins


@Func
def _farthest_in(depths: Template, tile):
    bits = i32.max  # Depths order as their bits do, and integers compare faster.
    for lane in range(LANES):
        for block in range(tile * BLOCKS, (tile + 1) * BLOCKS):
            bits = min(bits, Vector([bit_cast(each, i32) for each in tiles.load(depths, block, lane)]).min())
    return bit_cast(bits, f32)


@DrawingKernel
def _resolve(depths: _Depths, colours: _Colours, rows: i32, image: array_of(f32, 4)):
    loop_config(versions="scalar_edges", lanes=2 * BLOCK)
    for x, y in ndrange(*image.shape):
        block = tiles.block_at(x // TILE * rows + y // TILE, x // BLOCK, y // BLOCK)
        lane = x % BLOCK * BLOCK + y % BLOCK
        is_covered = tiles.load(depths, block, lane) > 0
        if is_covered.any():
            total = select(is_covered, tiles.load(colours, block, lane), 0).sum()
            drawn = ((total >> Vector(_SHIFTS)) & 1023) * (1 / (255 * SAMPLES))
            bare = select(is_covered, 0, 1 / SAMPLES).sum()
            image[x, y] = Vector([*drawn, 1 - bare]) + bare * image[x, y]
