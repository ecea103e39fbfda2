"""The wave equation: the surface accelerates where it is curved. Beyond the edge, its height reads as 0."""

import bed

import labkit as ti


@ti.kernel
def find_curvature(curvature: ti.template(), height: ti.template()):
    for j, i in ti.ndrange(*height.shape):
        around = height[i - 1, j] + height[i + 1, j] + height[i, j - 1] + height[i, j + 1]
        curvature[i, j] = around - 4 * height[i, j]


@ti.kernel
def accelerate(speed: ti.template(), curvature: ti.template(), depth: ti.template()):
    for i, j in speed:
        speed[i, j] = bed.damping(depth[i, j]) * (speed[i, j] + bed.stiffness(depth[i, j]) * curvature[i, j])


@ti.kernel
def move(height: ti.template(), speed: ti.template()):
    for i, j in height:
        height[i, j] += speed[i, j]
