"""The projection from view space, in which the camera looks along -z, to pixels and depths."""

import numpy as np

from labkit.base.scalars import f32
from labkit.lang.api.compound import Vector, dataclass, vector
from labkit.lang.functions.func import Func

_FLAT = [[2, 0, 0, 0], [0, 2, 0, 0], [0, 0, 0.5, 0], [-1, -1, 0.5, 1]]


@dataclass
class Lens:
    """A point at `distance` = -z lands on `centre + scale * xy / w`. Pixel [x, y] covers x to x + 1.

    `perspective` is 1, or 0 for an orthogonal camera, so that one formula serves both.
    """

    scale: vector(2, f32)
    centre: vector(2, f32)
    perspective: f32
    depth_slope: f32
    depth_offset: f32
    near: f32

    @Func
    def w(self, distance):
        return self.perspective * distance + (1 - self.perspective)

    @Func
    def depth(self, distance):
        return (self.depth_slope * distance + self.depth_offset) / self.w(distance)

    @Func
    def homogeneous(self, point):
        """(x w, y w, w) in pixels."""
        w = self.w(-point.z)
        return Vector([*(self.scale * point.xy + self.centre * w), w])

    @Func
    def ray(self, pixel):
        """The x and y, over w, of the points that land on a position."""
        return (pixel - self.centre) * (1 / self.scale)


def lens_of(projection, res):
    """The lens of a camera's projection matrix, in a frame of this size."""
    half, matrix = np.divide(res, 2), np.asarray(projection, np.float64)
    perspective, slope, offset = -matrix[2, 3], -matrix[2, 2], matrix[3, 2]
    near = (offset - matrix[3, 3]) / (perspective - slope)  # Where the depth is 1.
    return Lens(matrix.diagonal()[:2] * half, (matrix[3, :2] + 1) * half, perspective, slope, offset, near)


def flat_lens(res):
    """Takes the unit square at z = 0 to the frame. Its depths are equal, so the later triangle wins."""
    return lens_of(_FLAT, res)
