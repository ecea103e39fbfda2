"""Rays, shapes and the record of a hit."""

import taichi as ti
import taichi.math as tm
from taichi.math import vec3

EPS = 1e-4
INF = float("inf")


@ti.dataclass
class Ray:
    origin: vec3
    direction: vec3

    @ti.func
    def at(self, t: float) -> vec3:
        return self.origin + t * self.direction


@ti.dataclass
class Hit:
    t: float
    normal: vec3
    front_face: bool
    material: int

    @ti.func
    def set_face_normal(self, ray, outward):
        self.front_face = tm.dot(ray.direction, outward) < 0
        self.normal = outward if self.front_face else -outward


@ti.dataclass
class Sphere:
    center: vec3
    radius: ti.f32
    material: ti.i32

    @ti.func
    def intersect(self, ray):
        oc = ray.origin - self.center
        half_b = oc.dot(ray.direction)
        discriminant = half_b**2 - oc.norm_sqr() + self.radius**2
        t = INF
        if discriminant > 0:
            for sign in ti.static((1, -1)):
                root = -half_b + sign * ti.sqrt(discriminant)
                if root > EPS:
                    t = root
        return t

    @ti.func
    def normal(self, p):
        return (p - self.center).normalized()

    def bounds(self):
        return (self.center - self.radius).to_numpy(), (self.center + self.radius).to_numpy()


@ti.real_func
def moller_trumbore(origin: vec3, direction: vec3, a: vec3, b: vec3, c: vec3) -> ti.f32:
    e1, e2 = b - a, c - a
    p = direction.cross(e2)
    det = e1.dot(p)
    if abs(det) < 1e-9:
        return INF
    s = (origin - a) / det
    q = s.cross(e1)
    u, v, t = s.dot(p), direction.dot(q), e2.dot(q)
    if not 0 <= u <= 1 or v < 0 or u + v > 1 or t < EPS:
        return INF
    return t


@ti.dataclass
class Triangle:
    a: vec3
    b: vec3
    c: vec3
    material: ti.i32

    @ti.func
    def intersect(self, ray):
        return moller_trumbore(ray.origin, ray.direction, self.a, self.b, self.c)

    @ti.func
    def normal(self, p):
        return tm.normalize(tm.cross(self.b - self.a, self.c - self.a))

    def bounds(self):
        lo, hi = ti.min(self.a, self.b, self.c), ti.max(self.a, self.b, self.c)
        return lo.to_numpy() - EPS, hi.to_numpy() + EPS
