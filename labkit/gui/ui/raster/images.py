"""Kernels that convert whole images."""

import numpy as np

from labkit.base.scalars import f32, i32, u8
from labkit.gui.drawing_kernel import DrawingKernel, array_of
from labkit.gui.ui.raster.shading import levels, saturated
from labkit.lang.api.compound import Vector, vector
from labkit.lang.api.math import clamp, mix
from labkit.lang.frontend.intrinsics import loop_config, ndrange
from labkit.lang.functions.func import Func
from labkit.lang.kernels.annotations import Template
from labkit.lang.values.functions import cast, select

_Image = array_of(f32, 4)


def stretch(source, image):
    """Cover an RGBA image with a grey, RG, RGB or RGBA one of any size, interpolating between its pixels."""
    width, height, channels = source.shape
    _stretch(np.ascontiguousarray(source, np.float32).reshape(-1), (width, height), channels, image)


def to_bytes(image):
    pixels = np.empty((*image.shape[:2], 3), np.uint8)
    _to_bytes(image.reshape(-1, 4), pixels.reshape(-1, 3))
    return pixels


@Func
def _colour_at(source: Template, pixel, channels):
    red, green, blue = [source[pixel * channels + min(at, channels - 1)] for at in range(3)]
    return saturated(Vector([red, green, select(channels == 2, 0, blue)]))


@DrawingKernel
def _stretch(source: array_of(f32), size: vector(2, i32), channels: i32, image: _Image):
    step = size / Vector(image.shape)
    loop_config(lanes=1)
    for x, y in ndrange(*image.shape):
        colour = Vector([0.0, 0.0, 0.0])
        if (step == 1).all():
            colour = _colour_at(source, x * size.y + y, channels)
        else:
            at = clamp((Vector([x, y]) + 0.5) * step - 0.5, 0, size - 1)
            low = cast(at, i32)
            high, part = min(low + 1, size - 1), at - low
            below, above = [
                [_colour_at(source, column * size.y + row, channels) for column in (low.x, high.x)]
                for row in (low.y, high.y)
            ]
            colour = mix(mix(below[0], below[1], part.x), mix(above[0], above[1], part.x), part.y)
        image[x, y] = Vector([*colour, 1])


@DrawingKernel
def _to_bytes(image: _Image, pixels: array_of(u8, 3)):
    loop_config(versions="scalar_edges", lanes=8)
    for at in range(image.shape[0]):
        pixels[at] = cast(levels(image[at].xyz), u8)
