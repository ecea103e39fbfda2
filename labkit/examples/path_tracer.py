"""A volumetric path tracer on a sparse grid, which skips empty blocks. It draws the 3D MPM scene."""

import math

import numpy as np

import labkit as ti
from labkit.examples import mpm
from labkit.examples._grids import load, make_blocks, place

SIDE = 8
NUDGE = 1e-5
"""Takes a ray across the face of a block."""
SUN = (0.48, 0.8, 0.36)


@ti.func
def leave_box(origin, inverse, low, size):
    """How far a ray goes until it has left a cube. `inverse` is 1 over its direction."""
    return ti.max((low - origin) * inverse, (low + size - origin) * inverse).min()


@ti.func
def random_direction():
    z, angle = 2 * ti.random() - 1, 2 * math.pi * ti.random()
    radius = ti.sqrt(1 - z * z)
    return ti.Vector([radius * ti.cos(angle), radius * ti.sin(angle), z])


@ti.data_oriented
class PathTracer:
    """A medium in the unit cube. Each voxel has collisions per unit of length, and an albedo by colour."""

    def __init__(self, density, albedo, pixels, *, grid="pointer", skip=True, bounces=8):
        n = self.n = len(density)
        if np.shape(density) != (n, n, n) or not np.all(np.isfinite(density) & (density >= 0)):
            raise ValueError("the density must be a cube of finite values, none of them negative")
        self.density, self.albedo, self.bound = ti.field(ti.f32), ti.Vector.field(3, ti.f32), ti.field(ti.f32)
        blocks = make_blocks(grid, (n, n, n), SIDE)
        blocks.place(self.bound)
        place(blocks, ti.ijk, SIDE, (self.density, self.albedo))
        self.image = ti.Vector.field(3, ti.f32, (pixels, pixels))
        self.skip, self.bounces, self.densest = skip, bounces, float(density.max())
        load(self.density, np.asarray(density, np.float32))
        self.prepare(np.ascontiguousarray(np.broadcast_to(albedo, (n, n, n, 3)), np.float32))

    @ti.kernel
    def prepare(self, albedo: ti.types.ndarray(ti.types.vector(3, ti.f32), 3)):
        for voxel in ti.grouped(self.density):
            self.albedo[voxel] = albedo[voxel]
            ti.atomic_max(self.bound[voxel // SIDE], self.density[voxel])

    @ti.func
    def voxel(self, point):
        return ti.max(0, ti.min(ti.floor(point * self.n, ti.i32), self.n - 1))

    @ti.func
    def fly(self, origin, direction):
        """Whether a ray collides, and where. By delta tracking: steps are drawn for a bound on the density,
        and each ends in a collision with the probability of the density over that bound.
        """
        inverse = 1 / ti.select(ti.abs(direction) < 1e-9, 1e-9, direction)
        t, end = ti.max(-leave_box(origin, -inverse, 0.0, 1.0), 0.0), leave_box(origin, inverse, 0.0, 1.0)
        hit = False
        while t < end and not hit:
            bound, limit = self.densest, end
            if ti.static(self.skip):  # Each block has its own bound, so an empty one takes a single step.
                block, size = self.voxel(origin + t * direction) // SIDE, SIDE / self.n
                bound, limit = self.bound[block], ti.max(leave_box(origin, inverse, block * size, size), t)
            depth = -ti.log(1 - ti.random())
            if depth < bound * (limit - t):
                t += depth / bound
                hit = ti.random() * bound < self.density[self.voxel(origin + t * direction)]
            else:
                t = limit + NUDGE
        return hit, origin + t * direction

    @ti.func
    def radiance(self, origin, direction, sky, sun):
        total, carried = ti.Vector.zero(ti.f32, 3), ti.Vector([1.0, 1.0, 1.0])
        for _ in range(self.bounces):
            hit, origin = self.fly(origin, direction)
            if not hit:
                total += sky * carried
                break
            carried *= self.albedo[self.voxel(origin)]
            shaded, _stop = self.fly(origin, ti.Vector(SUN))
            if not shaded:
                total += sun / (4 * math.pi) * carried
            direction = random_direction()
        return total

    @ti.kernel
    def trace(self, samples: ti.i32, yaw: ti.f32, pitch: ti.f32, width: ti.f32, sky: ti.f32, sun: ti.f32):
        right = ti.Vector([ti.cos(yaw), 0.0, -ti.sin(yaw)])
        back = ti.Vector([ti.sin(yaw) * ti.cos(pitch), ti.sin(pitch), ti.cos(yaw) * ti.cos(pitch)])
        for pixel in ti.grouped(self.image):
            total = ti.Vector.zero(ti.f32, 3)
            for _ in range(samples):
                x, y = width * ((pixel + ti.Vector([ti.random(), ti.random()])) / self.image.shape[0] - 0.5)
                total += self.radiance(0.5 + back + x * right + y * back.cross(right), -back, sky, sun)
            self.image[pixel] = total / samples

    def render(self, samples=16, *, yaw=0.5, pitch=0.35, width=1.3, sky=0.15, sun=11.0):
        """Parallel rays, aimed at the centre. With no yaw and pitch they run down the z axis."""
        self.trace(samples, yaw, pitch, width, sky, sun)
        return self.image.to_numpy()


def splat(positions, materials, n):
    """The density and the albedo of MPM particles on their n x n x n grid, where eight fill a voxel."""
    voxels = tuple(np.clip((positions * n).astype(int), 0, n - 1).T)
    count, colour = np.zeros((n, n, n), np.float32), np.zeros((n, n, n, 3), np.float32)
    np.add.at(count, voxels, 1)
    np.add.at(colour, voxels, mpm.COLOURS[materials])
    return 10 * np.minimum(count, 8), colour / np.maximum(count, 1)[..., None]


def fallen_boxes(resolution, seconds=0.36):
    """Runs the 3D MPM scene, and gives the result as a medium."""
    positions, materials = mpm.three_boxes(3, resolution)
    scene = mpm.MPM(positions, materials, resolution)
    for _ in range(round(seconds / scene.dt)):
        scene.step()
    return splat(scene.x.to_numpy(), materials, resolution)


def main():
    ti.init()
    image = PathTracer(*fallen_boxes(32), pixels=384).render(64)
    ti.tools.imwrite(np.clip(image, 0, 1) ** (1 / 2.2), "path_tracer.png")
    print("wrote path_tracer.png")


if __name__ == "__main__":
    main()
