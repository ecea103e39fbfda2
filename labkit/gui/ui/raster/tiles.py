"""How the samples of a frame lie in memory.

The frame is cut into strips of columns, a strip into square tiles, and a tile into 4 x 4 blocks of 4 x 4
pixels. The pixels of a block are the lanes of a vector, and each has four samples.
"""

import numpy as np

from labkit.lang.api.compound import Vector
from labkit.lang.fields.arrays import ArrayType
from labkit.lang.frontend.intrinsics import static
from labkit.lang.functions.func import Func
from labkit.lang.kernels.annotations import Template
from labkit.lang.values.functions import select

BLOCK, TILE = 4, 16  # Pixels along a side.
_SIDE = TILE // BLOCK
LANES, BLOCKS = BLOCK**2, _SIDE**2  # Of a block, and of a tile.
OFFSETS = (0.375, 0.125), (0.875, 0.375), (0.125, 0.625), (0.625, 0.875)
"""The samples in a pixel. No two share a row or a column, which smooths edges that are nearly level."""
SAMPLES = len(OFFSETS)
MARGIN = 0.12  # No sample is so close to its pixel's border.


class Blocks(ArrayType):
    """An array indexed by block, sample and lane. Its last sizes are compiled in, so lanes need no tests."""

    short_axis = LANES


def new_blocks(tiles, dtype):
    """Zeros that start on a cache line, or each vector would straddle two."""
    size = tiles * BLOCKS * SAMPLES * LANES
    room = np.zeros(size + LANES, dtype)
    return room[-room.ctypes.data // room.itemsize % LANES :][:size].reshape(-1, SAMPLES, LANES)


def by_pixel(values, strips):
    """Rearranges a value for each block and lane into an image."""
    nested = values.reshape(strips, -1, _SIDE, _SIDE, BLOCK, BLOCK)
    return nested.transpose(0, 2, 4, 1, 3, 5).reshape(strips * TILE, -1)


@Func
def block_at(tile, x, y):
    """The index of the frame's block (x, y), which is in this tile."""
    return tile * BLOCKS + x % _SIDE * _SIDE + y % _SIDE


@Func
def load(blocks: Template, block, lane):
    return Vector([blocks[block, each, lane] for each in range(SAMPLES)])


@Func
def store(blocks: Template, block, lane, which, values):
    """Change some of a pixel's samples."""
    kept = select(which, values, load(blocks, block, lane))
    for each in static(range(SAMPLES)):
        blocks[block, each, lane] = kept[each]


@Func
def centroid(which):
    """The middle of some samples. Unlike the pixel's centre, it is on the primitive that covers them."""
    total = Vector([0.0, 0.0, 0.0])
    for each in static(range(SAMPLES)):
        total += select(which[each], Vector([*OFFSETS[each], 1]), 0)
    return total.xy * (1 / total.z)
