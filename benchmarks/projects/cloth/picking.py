"""Dragging a vertex with the mouse."""

import numpy as np
import taichi as ti
from taichi.math import vec3


def cursor_ray(window, camera):
    """The origin and the direction of the ray from the camera through the cursor."""
    width, height = window.get_window_shape()
    x, y = window.get_cursor_pos()
    # The matrices multiply row vectors.
    inverse = np.linalg.inv(camera.get_view_matrix() @ camera.get_projection_matrix(width / height))
    point = np.array([2 * x - 1, 2 * y - 1, 0.5, 1]) @ inverse
    origin = camera.curr_position.to_numpy()
    direction = point[:3] / point[3] - origin
    return origin, direction / np.linalg.norm(direction)


@ti.func
def intersect(origin, direction, a, b, c):
    """The distance along a ray to a triangle, or infinity (Moller and Trumbore)."""
    t = ti.math.inf
    m = ti.Matrix.cols([-direction, b - a, c - a])
    if abs(m.determinant()) > 1e-12:
        tuv = m.inverse() @ (origin - a)
        if tuv.min() >= 0 and tuv.yz.sum() <= 1:
            t = tuv.x
    return t


@ti.data_oriented
class Picker:
    def __init__(self, cloth):
        self.cloth = cloth
        self.depth = None

    @ti.kernel
    def cast(self, origin: vec3, direction: vec3) -> tuple[ti.i32, ti.f32]:
        pos, indices = ti.static(self.cloth.pos, self.cloth.indices)
        vertex, nearest = -1, 1e30
        ti.loop_config(serialize=True)
        for f in range(indices.shape[0] // 3):
            t = intersect(origin, direction, *[pos[indices[3 * f + k]] for k in ti.static(range(3))])
            if t < nearest:
                vertex, nearest = indices[3 * f], t
        return vertex, nearest

    def press(self, origin, direction):
        vertex, depth = self.cast(vec3(origin), vec3(*direction))
        if vertex >= 0:
            self.cloth.grabbed[None], self.depth = vertex, depth
            self.drag(origin, direction)

    def drag(self, origin, direction):
        if self.depth is not None:
            self.cloth.target[None] = origin + self.depth * direction

    def release(self):
        self.cloth.grabbed[None], self.depth = -1, None
