"""Stam's stable fluids on a staggered grid: a jet of dye in a closed box. Stir it with the mouse."""

import numpy as np

import labkit as ti

OVER_RELAXATION = 1.8


@ti.func
def sample(field: ti.template(), at):
    """Bilinear interpolation, clamped to the field."""
    last = ti.Vector(field.shape) - 1
    inside = ti.math.clamp(at, 0, last)
    i, j = ti.min(ti.cast(inside, int), last - 1)
    s, t = inside - ti.Vector([i, j])
    below = ti.math.mix(field[i, j], field[i + 1, j], s)
    return ti.math.mix(below, ti.math.mix(field[i, j + 1], field[i + 1, j + 1], s), t)


@ti.data_oriented
class Fluid:
    """Lengths are in cells and times in steps. `u` is on the left face of a cell and `v` on the lower."""

    def __init__(self, n: int):
        self.n = n
        self.u, self.next_u = (ti.field(float, (n + 1, n)) for _ in range(2))
        self.v, self.next_v = (ti.field(float, (n, n + 1)) for _ in range(2))
        self.dye, self.next_dye = (ti.Vector.field(3, float, (n, n)) for _ in range(2))
        self.pressure, self.divergence = (ti.field(float, (n, n)) for _ in range(2))

    def step(self, sweeps: int = 30):
        self.advect()
        self.project(sweeps)

    def project(self, sweeps: int):
        """Makes the flow incompressible, starting from the last step's pressure."""
        self.find_divergence()
        for _ in range(sweeps):
            self.relax()
        self.subtract_gradient()

    @ti.kernel
    def splash(self, at: ti.math.vec2, velocity: ti.math.vec2, colour: ti.math.vec3):
        """`at` and `velocity` are in units of the box."""
        for i, j in self.dye:
            weight = ti.exp(-((ti.Vector([i, j]) + 0.5) / self.n - at).norm_sqr() / 0.02**2)
            self.dye[i, j] = ti.math.mix(self.dye[i, j], colour, weight)
            if i > 0:
                self.u[i, j] = ti.math.mix(self.u[i, j], self.n * velocity.x, weight)
            if j > 0:
                self.v[i, j] = ti.math.mix(self.v[i, j], self.n * velocity.y, weight)

    @ti.func
    def carry(self, field: ti.template(), result: ti.template(), offset):
        """Each value comes from where the flow was a step ago, which is stable at any speed."""
        for index in ti.grouped(field):
            x, y = index + offset
            velocity = ti.Vector(
                [sample(self.u, ti.Vector([x, y - 0.5])), sample(self.v, ti.Vector([x - 0.5, y]))]
            )
            result[index] = sample(field, index - velocity)

    @ti.kernel
    def advect(self):
        self.carry(self.u, self.next_u, ti.Vector([0.0, 0.5]))
        self.carry(self.v, self.next_v, ti.Vector([0.5, 0.0]))
        self.carry(self.dye, self.next_dye, ti.Vector([0.5, 0.5]))
        for i, j in self.dye:
            self.u[i, j], self.v[i, j] = self.next_u[i, j], self.next_v[i, j]
            self.dye[i, j] = 0.998 * self.next_dye[i, j]

    @ti.kernel
    def find_divergence(self):
        for i, j in self.divergence:
            self.divergence[i, j] = self.u[i + 1, j] - self.u[i, j] + self.v[i, j + 1] - self.v[i, j]

    @ti.kernel
    def relax(self):
        """A red-black sweep of over-relaxation. Beyond a wall the pressure equals that inside."""
        p, last = ti.static(self.pressure, self.n - 1)
        for colour in ti.static(range(2)):
            for i, j in p:
                if (i + j) % 2 == colour:
                    around = p[ti.max(i - 1, 0), j] + p[ti.min(i + 1, last), j]
                    around += p[i, ti.max(j - 1, 0)] + p[i, ti.min(j + 1, last)]
                    p[i, j] += OVER_RELAXATION * ((around - self.divergence[i, j]) / 4 - p[i, j])

    @ti.kernel
    def subtract_gradient(self):
        for i, j in self.pressure:
            if i > 0:
                self.u[i, j] -= self.pressure[i, j] - self.pressure[i - 1, j]
            if j > 0:
                self.v[i, j] -= self.pressure[i, j] - self.pressure[i, j - 1]


def main():
    ti.init()
    fluid = Fluid(384)
    gui = ti.GUI("Stable fluids", fluid.n)
    jet = gui.slider("Jet", 0, 2)
    jet.value = 1
    mouse = np.zeros(2)

    def draw():
        colour = 0.6 + 0.4 * np.cos(0.02 * gui.frame + np.array([0, 2, 4]))
        fluid.splash((0.5, 0.08), (0.003 * np.sin(0.08 * gui.frame), 0.015 * jet.value), colour)
        if gui.is_pressed(gui.LMB):
            fluid.splash(gui.get_cursor_pos(), gui.get_cursor_pos() - mouse, (1, 1, 1))
        mouse[:] = gui.get_cursor_pos()
        fluid.step()
        gui.set_image(fluid.dye)

    gui.animate(draw)


if __name__ == "__main__":
    main()
