"""Planets round a sun, as a `data_oriented` class with a property and a static method. Drag the sun."""

import labkit as ti


@ti.data_oriented
class SolarSystem:
    """The planets feel only the sun, for which G times the mass is 1."""

    def __init__(self, planets: int):
        self.sun = ti.Vector.field(2, float, ())
        self.x = ti.Vector.field(2, float, planets)
        self.v = ti.Vector.field(2, float, planets)
        self.sun[None] = 0.5, 0.5
        self.line_up()

    @property
    def planets(self) -> int:
        return self.x.shape[0]

    @staticmethod
    @ti.func
    def direction(angle):
        return ti.Vector([ti.cos(angle), ti.sin(angle)])

    @ti.func
    def gravity(self, position):
        towards = self.sun[None] - position
        return towards * towards.norm_inv(1e-5) ** 3

    @ti.kernel
    def line_up(self):
        """Puts each planet on a circular orbit."""
        for i in self.x:
            radius, angle = 0.1 + 0.35 * (i + 0.5) / self.planets, 2 * ti.math.pi * ti.random()
            self.x[i] = self.sun[None] + radius * self.direction(angle)
            self.v[i] = self.direction(angle + ti.math.pi / 2) / ti.sqrt(radius)

    @ti.kernel
    def advance(self, time: float, steps: int):
        dt = time / steps
        for i in self.x:
            for _ in range(steps):
                self.v[i] += dt / 2 * self.gravity(self.x[i])
                self.x[i] += dt * self.v[i]
                self.v[i] += dt / 2 * self.gravity(self.x[i])

    def draw(self, gui):
        gui.circle(self.sun[None], color=0xFFC040, radius=14)
        gui.circles(self.x, radius=4, color=0x80C0FF)


def main():
    ti.init()
    system = SolarSystem(8)
    gui = ti.GUI("Solar system", 512, background_color=0x0B1020)
    speed, restart = gui.slider("Speed", 0, 4), gui.button("Restart")
    speed.value = 1

    def draw():
        if gui.get_event(restart, (gui.PRESS, gui.SPACE)):
            system.line_up()
        if gui.is_pressed(gui.LMB):
            system.sun[None] = gui.get_cursor_pos()
        system.advance(0.003 * speed.value, 50)
        system.draw(gui)

    gui.animate(draw)


if __name__ == "__main__":
    main()
