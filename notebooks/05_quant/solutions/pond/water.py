"""The wave equation: the surface accelerates where it is curved. Beyond the edge, its height reads as 0."""

import bed

import labkit as ti


@ti.kernel
def tabulate(stiffness: ti.template(), damping: ti.template(), depth: ti.template()):
    for i, j in depth:
        stiffness[i, j], damping[i, j] = bed.stiffness(depth[i, j]), bed.damping(depth[i, j])


@ti.kernel
def accelerate(speed: ti.template(), height: ti.template(), stiffness: ti.template(), damping: ti.template()):
    for i, j in speed:
        around = height[i - 1, j] + height[i + 1, j] + height[i, j - 1] + height[i, j + 1]
        speed[i, j] = damping[i, j] * (speed[i, j] + stiffness[i, j] * (around - 4 * height[i, j]))


@ti.kernel
def move(height: ti.template(), speed: ti.template()):
    for i, j in height:
        height[i, j] += speed[i, j]
