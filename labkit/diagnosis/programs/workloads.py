"""The programs that are timed. Each takes the side of a square field, a power of two, or scales with it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import labkit as ti
from labkit.diagnosis.programs.data import field_of, uniform
from labkit.examples.fem import Elasticity, mixed_shell
from labkit.examples.mpm import MPM, three_boxes


class Workload(NamedTuple):
    """`nbytes` counts once each byte that a step must read or write. It is 0 if that is not the limit."""

    step: Callable[[], object]
    result: Callable[[], object]
    size: str
    nbytes: int = 0


@ti.kernel
def _start(x: ti.template(), y: ti.template()):
    for i, j in x:
        x[i, j], y[i, j] = (7 * i + j * j) % 251, (i + j) % 5


def _squares(side):
    x, y = ti.field(ti.f32, (side, side)), ti.field(ti.f32, (side, side))
    _start(x, y)
    return x, y


def copy(side):
    x, y = _squares(side)

    @ti.kernel
    def step():
        for i, j in y:
            y[i, j] = x[i, j]

    return Workload(step, y.to_numpy, f"{side}^2", 8 * side**2)


def saxpy(side):
    x, y = _squares(side)

    @ti.kernel
    def step():
        for i, j in y:
            y[i, j] += 0.5 * x[i, j]

    return Workload(step, y.to_numpy, f"{side}^2", 12 * side**2)


@ti.kernel
def _laplace(x: ti.template(), y: ti.template()):
    for i, j in y:
        y[i, j] = 4 * x[i, j] - x[i - 1, j] - x[i + 1, j] - x[i, j - 1] - x[i, j + 1]


def stencil(side):
    x, y = _squares(side)
    return Workload(lambda: _laplace(x, y), y.to_numpy, f"{side}^2", 8 * side**2)


def total(side):
    (x, _), result = _squares(side), ti.field(ti.f32, ())

    @ti.kernel
    def step():
        for i, j in x:
            result[None] += x[i, j]

    return Workload(step, result.to_numpy, f"{side}^2", 4 * side**2)


def histogram(side):
    (x, _), bins = _squares(side), ti.field(ti.f32, 256)

    @ti.kernel
    def step():
        for i, j in x:
            bins[int(x[i, j])] += 1

    return Workload(step, bins.to_numpy, f"{side}^2", 4 * side**2)


def _band(side):
    """Two fields in blocks of 8 x 8, their top node, and a kernel that activates a quarter of them."""
    x, y = ti.field(ti.f32), ti.field(ti.f32)
    top = ti.root.pointer(ti.ij, side // 64)
    block = top.pointer(ti.ij, 8)
    for field in (x, y):
        block.dense(ti.ij, 8).place(field)

    @ti.kernel
    def activate():
        for i, j in ti.ndrange(side, side // 4):
            x[i, (i // 8 * 8 + j) % side] = (7 * i + j * j) % 251

    return x, y, top, activate


def sparse_stencil(side):
    x, y, _, activate = _band(side)
    activate()
    return Workload(lambda: _laplace(x, y), y.to_numpy, f"a quarter of {side}^2", 2 * side**2)


def activation(side):
    x, _, top, activate = _band(side)

    def step():
        top.deactivate_all()
        activate()

    return Workload(step, x.to_numpy, f"a quarter of {side}^2")


def n_body(side):
    n = 4 * side
    position, force = ti.Vector.field(3, ti.f32, n), ti.Vector.field(3, ti.f32, n)
    position.from_numpy(uniform((n, 3)))

    @ti.kernel
    def step():
        for i in position:
            pull = ti.Vector.zero(ti.f32, 3)
            for j in range(n):
                d = position[j] - position[i]
                pull += d / d.norm(1e-4) ** 3
            force[i] = pull

    return Workload(step, force.to_numpy, f"{n} bodies")


def ray_marching(side):
    n = side // 4
    depth = ti.field(ti.f32, (n, n))

    @ti.kernel
    def step():
        for i, j in depth:
            direction, t = ti.Vector([i / n - 0.5, j / n - 0.5, 1.0]).normalized(), 0.0
            for _ in range(64):
                distance = (t * direction - ti.Vector([0.0, 0.0, 3.0])).norm() - 2
                t += distance / (1 + abs(distance))
            depth[i, j] = t

    return Workload(step, depth.to_numpy, f"{n}^2 rays")


def mpm(side):
    resolution = max(side // 64, 16)
    positions, materials = three_boxes(3, resolution)
    scene = MPM(positions, materials, resolution)
    return Workload(scene.step, scene.v.to_numpy, f"{len(positions):,} particles")


def fem(side):
    n = max(side // 64, 16)
    mu, lam, displacements = mixed_shell(n)
    solid = Elasticity(mu, lam)
    solid.displace(displacements)
    return Workload(solid.multiply, solid.force.to_numpy, f"{np.count_nonzero(mu):,} cubes")


def tiny_kernel() -> Callable[[], object]:
    x = ti.field(ti.f32, 64)

    @ti.kernel
    def bump(amount: ti.f32):
        for i in x:
            x[i] += amount

    return lambda: bump(1.0)


def access_patterns(n: int) -> Callable[[], None]:
    """A step of three loops of `n` iterations, whose warps touch few sectors, many, and random ones."""
    x, y = ti.field(ti.f32, 8 * n), ti.field(ti.f32, n)
    order = field_of(np.random.default_rng(0).permutation(n).astype(np.int32))

    @ti.kernel
    def coalesced():
        for i in y:
            y[i] = x[i]

    @ti.kernel
    def strided():
        for i in y:
            y[i] = x[8 * i]

    @ti.kernel
    def gathered():
        for i in y:
            y[i] = x[order[i]]

    def step():
        coalesced()
        strided()
        gathered()

    return step
