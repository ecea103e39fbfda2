"""Forces from an energy's gradient: a jelly bounces, and nobody has derived its stress by hand."""

import numpy as np

import labkit as ti

SHEAR, BULK = 30.0, 60.0
GRAVITY, WALL = 5.0, 4e4
SIDE = 0.3


@ti.data_oriented
class Jelly:
    """A square of `n` x `n` cells, each of two triangles, with a density of 1."""

    def __init__(self, n: int):
        self.n, self.h = n, SIDE / n
        self.dt = 0.02 * self.h
        self.x = ti.Vector.field(2, float, (n + 1, n + 1), needs_grad=True)
        self.v = ti.Vector.field(2, float, (n + 1, n + 1))
        self.energy = ti.field(float, (), needs_grad=True)
        self.drop()

    @ti.kernel
    def drop(self):
        for i, j in self.x:
            self.x[i, j] = ti.math.rotation2d(0.4) @ ti.Vector([i, j]) * self.h + ti.Vector([0.4, 0.3])
            self.v[i, j] = 0

    @ti.func
    def stored(self, right, up):
        """The neo-Hookean energy of the triangle with these two edges, which at rest follow the axes."""
        F = ti.Matrix.cols([right, up]) / self.h
        log_J = ti.log(F.determinant())
        return self.h**2 / 2 * (SHEAR / 2 * (F.norm_sqr() - 2) - SHEAR * log_J + BULK / 2 * log_J**2)

    @ti.kernel
    def add_energy(self):
        x = ti.static(self.x)
        for i, j in ti.ndrange(self.n, self.n):
            self.energy[None] += self.stored(x[i + 1, j] - x[i, j], x[i, j + 1] - x[i, j])
            self.energy[None] += self.stored(x[i + 1, j + 1] - x[i, j + 1], x[i + 1, j + 1] - x[i + 1, j])
        for i, j in x:
            outside = x[i, j] - ti.math.clamp(x[i, j], 0.05, 0.95)
            self.energy[None] += self.h**2 * (GRAVITY * x[i, j].y + WALL / 2 * outside.norm_sqr())

    @ti.kernel
    def advance(self):
        for i, j in self.x:
            self.v[i, j] -= self.dt * self.x.grad[i, j] / self.h**2
            self.x[i, j] += self.dt * self.v[i, j]

    def step(self):
        with ti.ad.Tape(self.energy):
            self.add_energy()
        self.advance()

    def total_energy(self) -> float:
        return float(self.energy[None] + self.h**2 / 2 * np.square(self.v.to_numpy()).sum())


def main():
    ti.init()
    jelly = Jelly(12)
    gui = ti.GUI("Forces from an energy", 512, background_color=0x0B1020)
    again = gui.button("Drop again")

    def draw():
        if gui.get_event(again):
            jelly.drop()
        for _ in range(30):
            jelly.step()
        x = jelly.x.to_numpy()
        for begin, end in ((x[:-1], x[1:]), (x[:, :-1], x[:, 1:])):
            gui.lines(begin.reshape(-1, 2), end.reshape(-1, 2), radius=1, color=0x7FD4FF)
        gui.rect((0.05, 0.95), (0.95, 0.05), color=0x56607A)

    gui.animate(draw)


if __name__ == "__main__":
    main()
