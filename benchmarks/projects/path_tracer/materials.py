"""Materials. Each scatters a ray, and returns its new direction and its weight."""

from abc import ABC, abstractmethod

import taichi as ti
import taichi.math as tm
from taichi.math import pi, vec3


@ti.real_func
def random_unit_vector() -> vec3:
    z, phi = 2 * ti.random() - 1, 2 * pi * ti.random(float)
    return vec3(ti.sqrt(1 - z * z) * tm.vec2(ti.cos(phi), ti.sin(phi)), z)


@ti.data_oriented
class Material(ABC):
    is_diffuse = False
    emission = vec3(0)

    def __init__(self, color):
        self.color = vec3(*color)

    @ti.func
    def albedo(self, p):
        return self.color

    @abstractmethod
    def bounce(self, direction, hit): ...

    @ti.func
    def scatter(self, ray, hit):
        return self.bounce(ray.direction, hit).normalized(1e-12), self.albedo(ray.at(hit.t))


class Lambertian(Material):
    is_diffuse = True

    @ti.func
    def bounce(self, direction, hit):
        return hit.normal + random_unit_vector()


class Checker(Lambertian):
    def __init__(self, color, squares=4):
        super().__init__(color)
        self.squares = squares

    @ti.func
    def albedo(self, p):
        odd = int(ti.floor(p.xz * self.squares)).sum() & 1
        return Lambertian.albedo(self, p) * ti.select(odd, 0.4, 1.0)


class Light(Lambertian):
    def __init__(self, emission):
        super().__init__((0, 0, 0))
        self.emission = ti.Vector(emission, dt=ti.f32)


@ti.data_oriented
class Metal(Material):
    def __init__(self, color, fuzz=0.0):
        super().__init__(color)
        self.fuzz = ti.field(float, shape=())
        self.fuzz[None] = fuzz

    @ti.func
    def bounce(self, direction, hit):
        return tm.reflect(direction, hit.normal) + self.fuzz[None] * random_unit_vector()


@ti.data_oriented
class Glass(Material):
    def __init__(self, ior):
        Material.__init__(self, [1.0] * 3)
        self.ior = ior

    @staticmethod
    @ti.func
    def schlick(cosine, ratio):
        r0 = ((1 - ratio) / (1 + ratio)) ** 2
        return r0 + (1 - r0) * pow(1 - cosine, 5)

    @ti.func
    def bounce(self, direction, hit):
        ratio = 1 / self.ior if hit.front_face else self.ior
        out = tm.refract(direction, hit.normal, ratio)
        if not out.any() or self.schlick(-direction.dot(hit.normal), ratio) > ti.random():
            out = tm.reflect(direction, hit.normal)
        return out
