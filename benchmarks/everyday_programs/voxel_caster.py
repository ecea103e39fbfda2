"""A voxel landscape in a sparse grid, drawn by stepping rays from cell to cell, with shadows and fog."""

import math

import numpy as np

WORLD = (128, 64, 128)
SCREEN = (400, 240)
PALETTE = [(0, 0, 0), (0.5, 0.5, 0.5), (0.45, 0.3, 0.15), (0.25, 0.6, 0.2), (0.95, 0.95, 1), (0.1, 0.35, 0.1)]


def heights():
    x, z = np.mgrid[: WORLD[0], : WORLD[2]]
    return (20 + 10 * np.sin(x / 13) * np.cos(z / 17) + 4 * np.sin(x / 5 + z / 7)).astype(np.int32)


def build(ti):
    vec3, ivec3 = ti.math.vec3, ti.math.ivec3

    @ti.dataclass
    class Ray:
        origin: vec3
        direction: vec3

        @ti.func
        def at(self, t):
            return self.origin + t * self.direction

    @ti.dataclass
    class Hit:
        material: ti.i32
        distance: ti.f32
        normal: vec3

    @ti.data_oriented
    class World:
        def __init__(self):
            self.voxels = ti.field(ti.u8)
            ti.root.pointer(ti.ijk, [n // 8 for n in WORLD]).dense(ti.ijk, 8).place(self.voxels)
            self.palette = ti.Vector.field(3, ti.f32, len(PALETTE))
            for k, colour in enumerate(PALETTE):
                self.palette[k] = colour

        @ti.kernel
        def generate(self, ground: ti.types.ndarray()):
            for x, z in ti.ndrange(WORLD[0], WORLD[2]):
                top = ground[x, z]
                for y in range(top):
                    material = 1 if y < top - 4 else 2
                    if y == top - 1:
                        material = 4 if top > 29 else 3
                    self.voxels[x, y, z] = ti.cast(material, ti.u8)
                if (x * 73 + z * 151 + x * z) % 211 == 0:
                    for y in range(top, top + 7):
                        self.voxels[x, y, z] = ti.cast(5, ti.u8)

        @ti.func
        def contains(self, cell):
            return (cell >= 0).all() and (cell < ivec3(WORLD)).all()

        @ti.func
        def cast(self, ray):
            cell = ti.floor(ray.origin, ti.i32)
            stride = ti.select(ray.direction > 0, 1, -1)
            delta = 1 / ti.max(ti.abs(ray.direction), 1e-9)
            crossing = ti.abs(cell + ti.max(stride, 0) - ray.origin) * delta
            hit = Hit(material=0, distance=0.0, normal=vec3(0))
            while self.contains(cell):
                hit.material = self.voxels[cell]
                if hit.material != 0:
                    break
                axis = 2
                if crossing.x <= crossing.y and crossing.x <= crossing.z:
                    axis = 0
                elif crossing.y <= crossing.z:
                    axis = 1
                hit.distance = crossing[axis]
                hit.normal = vec3(0)
                hit.normal[axis] = -stride[axis]
                crossing[axis] += delta[axis]
                cell[axis] += stride[axis]
            return hit

    @ti.data_oriented
    class Camera:
        def __init__(self, world):
            self.world = world
            self.image = ti.Vector.field(3, ti.f32, SCREEN)
            self.eye = ti.Vector.field(3, ti.f32, ())
            self.angle = 0.7

        @ti.func
        def ray_through(self, u, v):
            forward = (vec3(64, 15, 64) - self.eye[None]).normalized()
            right = forward.cross(vec3(0, 1, 0)).normalized()
            x, y = (u + 0.5 - SCREEN[0] / 2) / SCREEN[1], (v + 0.5) / SCREEN[1] - 0.5
            return Ray(self.eye[None], (forward + x * right + y * right.cross(forward)).normalized())

        @ti.kernel
        def render(self, sun: vec3):
            for u, v in self.image:
                ray = self.ray_through(u, v)
                colour = ti.math.mix(vec3(0.8, 0.85, 0.9), vec3(0.3, 0.5, 0.9), max(ray.direction.y, 0))
                hit = self.world.cast(ray)
                if hit.material != 0:
                    light = max(hit.normal.dot(sun), 0)
                    if light > 0:
                        shadow = self.world.cast(Ray(ray.at(hit.distance) + 1e-2 * hit.normal, sun))
                        if shadow.material != 0:
                            light = 0
                    surface = self.world.palette[hit.material] * (0.3 + 0.7 * light)
                    colour = ti.math.mix(colour, surface, ti.exp(-0.004 * hit.distance))
                self.image[u, v] = ti.sqrt(colour)

        def frame(self):
            self.eye[None] = [64 + 55 * math.cos(self.angle), 50.3, 64 + 55 * math.sin(self.angle)]
            self.render(vec3(0.5, 0.7, 0.3).normalized())
            self.angle += 0.002

    world = World()
    world.generate(heights())
    camera = Camera(world)
    return camera.frame, camera.image.to_numpy
