"""The light that a surface reflects."""

from typing import NamedTuple

import numpy as np

from labkit.base.scalars import i32
from labkit.lang.functions.func import Func
from labkit.lang.kernels.annotations import Template
from labkit.lang.values.functions import cast, rsqrt


class Lighting(NamedTuple):
    """Each of the `lights` is a position in view space and a colour. By default, colours stay as they are."""

    ambient: tuple[float, float, float] = (1.0, 1.0, 1.0)
    lights: np.ndarray = np.empty((0, 2, 3), np.float32)
    two_sided: bool = False


@Func
def lit(surface, ambient, lights: Template, two_sided):
    """Lambert's law, for a surface in the form of a vertex. Light does not fade with distance."""
    position, normal, light = surface[0, :], surface[1, :], ambient
    for at in range(lights.shape[0]):
        towards = lights[at][0, :] - position
        cosine = towards.dot(normal) * rsqrt(towards.norm_sqr() * normal.norm_sqr())
        light += lights[at][1, :] * max(cosine, -two_sided * cosine, 0)
    return surface[2, :] * light


@Func
def saturated(colour):
    """From 0 to 1, and 0 for NaN."""
    return min(max(colour, 0), 1)


@Func
def levels(colour):
    """From 0 to 255."""
    return cast(saturated(colour) * 255 + 0.5, i32)
