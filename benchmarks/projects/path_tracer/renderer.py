"""Path tracing with next-event estimation and Russian roulette."""

import taichi as ti
import taichi.math as tm
from geometry import EPS, Ray
from taichi.math import vec2, vec3


@ti.data_oriented
class Camera:
    def __init__(self, fov=40):
        self.position = ti.Vector.field(3, float, ())
        self.basis = ti.Matrix.field(3, 3, float, ())
        self.fov = fov

    @ti.kernel
    def look(self, eye: vec3, target: vec3):
        w = (eye - target).normalized()
        u = vec3(0, 1, 0).cross(w).normalized()
        self.position[None] = eye
        self.basis[None] = ti.Matrix.cols([u, w.cross(u), w])

    @ti.func
    def get_ray(self, uv):
        film = (2 * uv - 1) * ti.tan(tm.radians(self.fov) / 2)
        return Ray(self.position[None], tm.normalize(self.basis[None] @ vec3(film, -1)))


@ti.data_oriented
class Renderer:
    def __init__(self, scene, camera, res, max_depth=8):
        self.scene, self.camera, self.res, self.max_depth = scene, camera, res, max_depth
        self.total = ti.Vector.field(3, dtype=ti.f32)
        ti.root.dense(ti.ij, res).place(self.total)
        self.pixels = vec3.field(shape=res)
        self.samples = 0

    def clear(self):
        self.total.fill(0)
        self.samples = 0

    @ti.func
    def sample_light(self, p: vec3, normal: vec3) -> vec3:
        corner, u, v, emission = ti.static(self.scene.light)
        to_light = corner + ti.random() * u + ti.random() * v - p
        distance = tm.length(to_light)
        direction = to_light / distance
        cosine = normal.dot(direction)
        radiance = vec3(0)
        if cosine > 0:
            blocked, _ = self.scene.bvh.intersect(Ray(p, direction), t_max=distance - 1e-3)
            if not blocked:
                projected_area = abs(u.cross(v).dot(direction))
                radiance = emission * cosine * projected_area / (tm.pi * distance**2)
        return radiance

    @ti.func
    def trace(self, ray):
        radiance, throughput = vec3(0.0), vec3(1.0)
        diffuse = False
        for depth in range(self.max_depth):
            found, hit = self.scene.bvh.intersect(ray)
            if not found:
                break
            direction = ti.Vector.zero(float, 3)
            for i, material in ti.static(enumerate(self.scene.materials)):
                if hit.material == i:
                    if not diffuse:  # Otherwise the light was sampled at the last bounce.
                        radiance += throughput * material.emission
                    direction, weight = material.scatter(ray, hit)
                    throughput *= weight
                    diffuse = material.is_diffuse
            p = ray.at(hit.t) + tm.sign(direction.dot(hit.normal)) * EPS * hit.normal
            if diffuse:
                radiance += throughput * self.sample_light(p, hit.normal)
            ray = Ray(origin=p, direction=direction)
            if depth > 2:
                survival = tm.clamp(throughput.max(), 0.05, 1.0)
                if ti.random() > survival:
                    break
                throughput /= survival
        return radiance

    @ti.kernel
    def _render(self, samples: int):
        ti.loop_config(block_dim=64)
        for i, j in self.total:
            uv = vec2(i + ti.random(), j + ti.random()) / vec2(*self.res)
            color = self.trace(self.camera.get_ray(uv))
            if not any(tm.isnan(color)):
                self.total[i, j] += color
        for index in ti.grouped(self.pixels):
            self.pixels[index] = tm.clamp(self.total[index] / samples, 0, 1) ** (1 / 2.2)

    def render(self):
        self.samples += 1
        self._render(self.samples)
