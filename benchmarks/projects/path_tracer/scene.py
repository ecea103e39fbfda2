"""A Cornell box with a glass ball, a metal ball and a torus of triangles."""

import itertools
import math

from bvh import BVH
from geometry import Sphere, Triangle
from materials import Checker, Glass, Lambertian, Light, Metal
from taichi.math import vec3


class Scene:
    def __init__(self):
        self.materials, self.spheres, self.triangles = [], [], []

    def index(self, material):
        if material not in self.materials:
            self.materials.append(material)
        return self.materials.index(material)

    def add_sphere(self, center, radius, material):
        self.spheres.append(Sphere(center=center, radius=radius, material=self.index(material)))

    def add_quad(self, a, b, c, d, material):
        m = self.index(material)
        self.triangles += [Triangle(a, b, c, m), Triangle(a, c, d, m)]

    def add_rectangle(self, corner, u, v, material):
        corner, u, v = vec3(corner), vec3(u), vec3(v)
        self.add_quad(corner, corner + u, corner + u + v, corner + v, material)
        if isinstance(material, Light):
            self.light = (corner, u, v, material.emission)

    def add_torus(self, center, major, minor, material, n=16, m=8):
        def point(i, j):
            theta, phi = 2 * math.pi * i / n, 2 * math.pi * j / m
            r = major + minor * math.cos(phi)
            return center + vec3(r * math.cos(theta), r * math.sin(theta), minor * math.sin(phi))

        for i, j in itertools.product(range(n), range(m)):
            corners = point(i, j), point(i + 1, j), point(i + 1, j + 1), point(i, j + 1)
            self.add_quad(*corners, material)


def cornell_box():
    scene = Scene()
    white = Lambertian((0.73, 0.73, 0.73))
    x, y, z = (2, 0, 0), (0, 2, 0), (0, 0, 2)
    scene.add_rectangle((-1, 0, -1), x, z, Checker((0.8, 0.8, 0.8)))
    scene.add_rectangle((-1, 2, -1), x, z, white)
    scene.add_rectangle((-1, 0, -1), x, y, white)
    scene.add_rectangle((-1, 0, -1), y, z, Lambertian((0.65, 0.05, 0.05)))
    scene.add_rectangle((1, 0, -1), y, z, Lambertian((0.12, 0.45, 0.15)))
    scene.add_rectangle((-0.3, 1.99, -0.3), (0.6, 0, 0), (0, 0, 0.6), Light([15, 14, 12]))
    scene.add_sphere(vec3(0.45, 0.33, 0.45), 0.33, Glass(1.5))
    scene.add_sphere([-0.55, 0.3, 0.2], 0.3, Metal((0.9, 0.7, 0.3), fuzz=0.1))
    scene.add_torus(vec3(0.05, 0.66, -0.45), 0.5, 0.16, Lambertian((0.2, 0.35, 0.8)))
    scene.bvh = BVH(scene.spheres, scene.triangles)
    return scene
