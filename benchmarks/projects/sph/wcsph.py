"""Weakly compressible SPH, with boundary particles for the obstacles."""

import numpy as np
import taichi as ti


@ti.data_oriented
class SPHBase:
    def __init__(self, particle_system):
        self.ps = particle_system
        self.g = ti.Vector.field(3, float, shape=())
        self.g[None] = np.array(self.ps.cfg.get_cfg("gravitation"))
        self.viscosity = ti.field(float, shape=())
        self.viscosity[None] = 0.01
        self.density_0 = self.ps.cfg.get_cfg("density0", 1000.0)
        self.dt = ti.field(float, shape=())
        self.dt[None] = 0.02 * self.ps.particle_diameter

    @ti.func
    def cubic_kernel(self, r_norm):
        res = ti.cast(0.0, ti.f32)
        h = self.ps.support_radius
        k = 1.0
        if self.ps.dim == 2:
            k = 40 / 7 / np.pi
        elif self.ps.dim == 3:
            k = 8 / np.pi
        k /= h**self.ps.dim
        q = r_norm / h
        if q <= 0.5:
            res = k * (6.0 * q**3 - 6.0 * q**2 + 1)
        elif q <= 1.0:
            res = k * 2 * ti.pow(1 - q, 3.0)
        return res

    @ti.func
    def cubic_kernel_derivative(self, r):
        h = self.ps.support_radius
        k = 6.0 * 8 / np.pi / h**self.ps.dim
        r_norm = r.norm()
        q = r_norm / h
        res = ti.Vector([0.0 for _ in range(self.ps.dim)])
        if r_norm > 1e-5 and q <= 1.0:
            grad_q = r / (r_norm * h)
            if q <= 0.5:
                res = k * q * (3.0 * q - 2.0) * grad_q
            else:
                factor = 1.0 - q
                res = k * (-factor * factor) * grad_q
        return res

    def initialize(self):
        self.ps.sort_particles()
        self.compute_boundary_volume()

    @ti.func
    def boundary_volume_task(self, p_i, p_j, delta: ti.template()):
        if self.ps.material[p_j] == self.ps.material_solid:
            delta += self.cubic_kernel((self.ps.x[p_i] - self.ps.x[p_j]).norm())

    @ti.kernel
    def compute_boundary_volume(self):
        for p_i in ti.grouped(self.ps.x):
            if self.ps.material[p_i] != self.ps.material_solid:
                continue
            delta = self.cubic_kernel(0.0)
            self.ps.for_all_neighbors(p_i, self.boundary_volume_task, delta)
            self.ps.m_V[p_i] = 1.0 / delta

    @ti.kernel
    def enforce_boundary(self, particle_type: int):
        for p_i in ti.grouped(self.ps.x):
            if self.ps.material[p_i] == particle_type:
                pos = self.ps.x[p_i]
                for d in ti.static(range(3)):
                    upper = self.ps.domain_size[d] - self.ps.padding
                    if (pos[d] > upper and self.ps.v[p_i][d] > 0) or (
                        pos[d] < self.ps.padding and self.ps.v[p_i][d] < 0
                    ):
                        self.ps.v[p_i][d] *= -0.5
                    self.ps.x[p_i][d] = min(max(pos[d], self.ps.padding), upper)

    def substep(self):
        raise NotImplementedError

    def step(self):
        self.ps.sort_particles()
        self.substep()
        self.enforce_boundary(self.ps.material_fluid)


class WCSPHSolver(SPHBase):
    def __init__(self, particle_system):
        super().__init__(particle_system)
        self.exponent = self.ps.cfg.get_cfg("exponent")
        self.stiffness = self.ps.cfg.get_cfg("stiffness")

    @ti.func
    def density_task(self, p_i, p_j, ret: ti.template()):
        ret += self.ps.m_V[p_j] * self.cubic_kernel((self.ps.x[p_i] - self.ps.x[p_j]).norm())

    @ti.kernel
    def compute_densities(self):
        for p_i in ti.grouped(self.ps.x):
            den = 0.0
            if self.ps.material[p_i] == self.ps.material_fluid:
                den = self.ps.m_V[p_i] * self.cubic_kernel(0.0)
                self.ps.for_all_neighbors(p_i, self.density_task, den)
            self.ps.density[p_i] = ti.max(den, 1.0) * self.density_0
            self.ps.pressure[p_i] = self.stiffness * (
                ti.pow(self.ps.density[p_i] / self.density_0, self.exponent) - 1.0
            )

    @ti.func
    def force_task(self, p_i, p_j, ret: ti.template()):
        r = self.ps.x[p_i] - self.ps.x[p_j]
        grad = self.cubic_kernel_derivative(r)
        mass = self.density_0 * self.ps.m_V[p_j]
        dpi = self.ps.pressure[p_i] / self.ps.density[p_i] ** 2
        dpj = self.ps.pressure[p_i] / self.density_0**2
        if self.ps.material[p_j] == self.ps.material_fluid:
            dpj = self.ps.pressure[p_j] / self.ps.density[p_j] ** 2
            v_xy = (self.ps.v[p_i] - self.ps.v[p_j]).dot(r)
            d = 2 * (self.ps.dim + 2)
            ret += (
                d
                * self.viscosity[None]
                * (mass / self.ps.density[p_j])
                * v_xy
                / (r.norm() ** 2 + 0.01 * self.ps.support_radius**2)
                * grad
            )
        ret -= mass * (dpi + dpj) * grad

    @ti.kernel
    def compute_forces(self):
        for p_i in ti.grouped(self.ps.x):
            if self.ps.material[p_i] == self.ps.material_solid:
                self.ps.acceleration[p_i].fill(0)
                continue
            d_v = self.g[None]
            self.ps.for_all_neighbors(p_i, self.force_task, d_v)
            self.ps.acceleration[p_i] = d_v

    @ti.kernel
    def advect(self):
        x, v = ti.static(self.ps.x, self.ps.v)
        for p_i in ti.grouped(x):
            v[p_i] += self.dt[None] * self.ps.acceleration[p_i]
            x[p_i] += self.dt[None] * v[p_i]

    def substep(self):
        self.compute_densities()
        self.compute_forces()
        self.advect()
