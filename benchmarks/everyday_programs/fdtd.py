"""Maxwell's equations on a Yee grid in f64, with absorbing layers, a lens, sources and probes as objects."""

import math

import numpy as np

COURANT = 0.5


def build(ti):
    real = ti.f64

    @ti.data_oriented
    class Absorber:
        """A convolutional perfectly matched layer at both ends of one axis."""

        def __init__(self, shape, axis, thickness):
            self.axis, self.thickness, self.length = axis, thickness, shape[axis]
            self.width = shape[1 - axis]
            self.psi_e = ti.field(real, (2 * thickness, self.width))
            self.psi_h = ti.field(real, (2 * thickness, self.width))
            self.decay = ti.field(real, 2 * thickness)
            ramp = np.linspace(1, 0, thickness) ** 3
            self.decay.from_numpy(np.exp(-0.8 * np.concatenate([ramp, ramp[::-1]])))

        @ti.func
        def cell(self, layer, across):
            along = layer + 1
            if layer >= self.thickness:
                along = self.length - 1 - 2 * self.thickness + layer
            result = ti.Vector([along, across])
            if ti.static(self.axis == 1):
                result = ti.Vector([across, along])
            return result

        @ti.kernel
        def correct_h(self, ez: ti.template(), h: ti.template(), sign: real):
            for layer, across in self.psi_h:
                at, b = self.cell(layer, across), self.decay[layer]
                slope = ez[at + ti.Vector.unit(2, self.axis, ti.i32)] - ez[at]
                self.psi_h[layer, across] = b * self.psi_h[layer, across] + (b - 1) * slope
                h[at] += sign * COURANT * self.psi_h[layer, across]

        @ti.kernel
        def correct_e(self, ez: ti.template(), h: ti.template(), sign: real):
            for layer, across in self.psi_e:
                at, b = self.cell(layer, across), self.decay[layer]
                slope = h[at] - h[at - ti.Vector.unit(2, self.axis, ti.i32)]
                self.psi_e[layer, across] = b * self.psi_e[layer, across] + (b - 1) * slope
                if 0 < across < self.width - 1:
                    ez[at] += sign * COURANT * self.psi_e[layer, across]

    @ti.data_oriented
    class Grid:
        def __init__(self, nx, ny):
            self.nx, self.ny, self.time = nx, ny, 0
            self.ez, self.hx, self.hy = (ti.field(real, (nx, ny)) for _ in range(3))
            self.material = ti.field(ti.u8, (nx, ny))
            self.permittivity = ti.field(real, 3)
            self.conductivity = ti.field(real, 3)
            self.spectrum = ti.Vector.field(2, real, (8, ny))
            self.absorbers = [Absorber((nx, ny), axis, 12) for axis in range(2)]
            for k, (epsilon, sigma) in enumerate([(1, 0), (2.25, 0), (4, 0.05)]):
                self.permittivity[k], self.conductivity[k] = epsilon, sigma
            self.trace = []

        @ti.kernel
        def add_disc(self, x: real, y: real, radius: real, material: ti.i32):
            for i, j in self.material:
                if (i - x) ** 2 + (j - y) ** 2 < radius**2:
                    self.material[i, j] = ti.cast(material, ti.u8)

        @ti.kernel
        def update_h(self):
            for i, j in self.ez:
                if j < self.ny - 1:
                    self.hx[i, j] -= COURANT * (self.ez[i, j + 1] - self.ez[i, j])
                if i < self.nx - 1:
                    self.hy[i, j] += COURANT * (self.ez[i + 1, j] - self.ez[i, j])

        @ti.kernel
        def update_e(self):
            for i, j in ti.ndrange((1, self.nx - 1), (1, self.ny - 1)):
                m = ti.cast(self.material[i, j], ti.i32)
                loss = self.conductivity[m] / (2 * self.permittivity[m])
                curl = self.hy[i, j] - self.hy[i - 1, j] - self.hx[i, j] + self.hx[i, j - 1]
                self.ez[i, j] = ((1 - loss) * self.ez[i, j] + COURANT / self.permittivity[m] * curl) / (
                    1 + loss
                )

        @ti.kernel
        def emit(self, column: ti.i32, amplitude: real):
            for j in range(20, self.ny - 20):
                self.ez[column, j] += amplitude * ti.exp(-(((j - self.ny / 2) / 80) ** 2))

        @ti.kernel
        def listen(self, column: ti.i32, time: real):
            for k, j in self.spectrum:
                phase = 0.04 * (k + 1) * time
                self.spectrum[k, j] += self.ez[column, j] * ti.Vector([ti.cos(phase), -ti.sin(phase)])

        def advance(self):
            across_x, across_y = self.absorbers
            self.update_h()
            across_x.correct_h(self.ez, self.hy, 1)
            across_y.correct_h(self.ez, self.hx, -1)
            self.update_e()
            across_x.correct_e(self.ez, self.hy, 1)
            across_y.correct_e(self.ez, self.hx, -1)
            self.emit(20, math.sin(0.16 * self.time))
            self.listen(28, self.time)
            self.trace.append(self.ez[24, self.ny // 2])
            self.time += 1

    grid = Grid(500, 400)
    grid.add_disc(110, 200, 80, 1)
    grid.add_disc(320, 150, 40, 2)

    def step():
        for _ in range(50):
            grid.advance()

    return step, lambda: np.concatenate([grid.ez.to_numpy(), grid.spectrum.to_numpy(), grid.trace], axis=None)
