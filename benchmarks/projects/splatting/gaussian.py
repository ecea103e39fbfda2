"""A Gaussian on the screen, and the configuration of the rasterizer."""

from dataclasses import dataclass

import taichi as ti
from taichi.math import mat2, vec2, vec3

vec6 = ti.types.vector(6, ti.f32)


@dataclass(frozen=True, eq=True)
class RasterConfig:
    tile_size: int = 8
    sigmas: float = 3.5  # Wide enough that alpha is under its threshold outside.
    alpha_threshold: float = 1.0 / 255.0
    max_alpha: float = 0.99


@ti.dataclass
class Gaussian2D:
    uv: vec2
    conic: vec3
    alpha: ti.f32

    @ti.func
    def covariance(self) -> mat2:
        a, b, c = self.conic
        return mat2([[a, b], [b, c]]).inverse()

    @ti.func
    def radius(self, sigmas: ti.f32) -> ti.f32:
        cov = self.covariance()
        mid = 0.5 * cov.trace()
        largest = mid + ti.sqrt(ti.max(mid**2 - cov.determinant(), 0.0))
        return sigmas * ti.sqrt(largest)


@ti.func
def unpack(v: vec6) -> Gaussian2D:
    return Gaussian2D(v[0:2], v[2:5], v[5])


Gaussian2D.vec = vec6
Gaussian2D.from_vec = unpack


@ti.func
def conic_pdf(xy: vec2, uv: vec2, conic: vec3) -> ti.f32:
    dx, dy = xy - uv
    return ti.exp(-0.5 * (dx**2 * conic.x + dy**2 * conic.z) - dx * dy * conic.y)


@ti.func
def conic_pdf_with_grad(xy: vec2, uv: vec2, conic: vec3):
    d = xy - uv
    a, b, c = conic
    p = conic_pdf(xy, uv, conic)
    dp_duv = vec2(a * d.x + b * d.y, b * d.x + c * d.y) * p
    dp_dconic = vec3(-0.5 * d.x**2, -d.x * d.y, -0.5 * d.y**2) * p
    return p, dp_duv, dp_dconic
