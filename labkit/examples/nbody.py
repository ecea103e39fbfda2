"""A spinning disc of stars in which every pair attracts: a kernel bound by arithmetic."""

import numpy as np

import labkit as ti

SOFTENING = 0.02
RADIUS = 0.3


@ti.data_oriented
class NBody:
    """Stars of equal mass. G and the total mass are 1."""

    def __init__(self, n: int):
        self.n = n
        self.x = ti.Vector.field(2, float, n)
        self.v = ti.Vector.field(2, float, n)
        self.scatter()

    @ti.kernel
    def scatter(self):
        for i in self.x:
            r, angle = ti.sqrt(ti.random()), 2 * ti.math.pi * ti.random()
            self.x[i] = RADIUS * r * ti.Vector([ti.cos(angle), ti.sin(angle)])
            self.v[i] = 1.1 * r / RADIUS**0.5 * ti.Vector([-ti.sin(angle), ti.cos(angle)])

    @ti.kernel
    def step(self, dt: float):
        """Leapfrog, which keeps the energy from drifting."""
        for i in self.x:
            self.x[i] += dt / 2 * self.v[i]
        for i in self.x:
            pull = ti.Vector([0.0, 0.0])
            for j in range(self.n):
                towards = self.x[j] - self.x[i]
                pull += towards * towards.norm_inv(SOFTENING**2) ** 3
            self.v[i] += dt / self.n * pull
        for i in self.x:
            self.x[i] += dt / 2 * self.v[i]

    @ti.kernel
    def energy(self) -> float:
        total = 0.0
        for i in self.x:
            total += self.v[i].norm_sqr() / (2 * self.n)
            for j in range(i):
                total -= (self.x[j] - self.x[i]).norm_inv(SOFTENING**2) / self.n**2
        return total


def main():
    ti.init()
    stars = NBody(4096)
    gui = ti.GUI("N-body", 512, background_color=0x0B1020)
    restart = gui.button("Restart")

    def draw():
        if gui.get_event(restart):
            stars.scatter()
        for _ in range(2):
            stars.step(1e-3)
        heat = np.linalg.norm(stars.v.to_numpy(), axis=1) / 3
        colours = ti.rgb_to_hex((0.4 + heat, 0.5 + heat / 2, 1 - heat / 3))
        gui.circles(0.5 + 0.7 * stars.x.to_numpy(), radius=1.4, color=colours)

    gui.animate(draw)


if __name__ == "__main__":
    main()
