"""A Julia set whose constant travels round a circle: one parallel loop, with a `while` inside."""

import itertools

import labkit as ti

MOST_STEPS = 64


@ti.kernel
def paint(pixels: ti.template(), turn: float):
    """Colours each point by how soon z -> z^2 + c takes it away. The set itself is black."""
    width, height = ti.static(pixels.shape)
    c = 0.7885 * ti.Vector([ti.cos(turn), ti.sin(turn)])
    for i, j in pixels:
        z = 2.6 / height * ti.Vector([i + 0.5 - width / 2, j + 0.5 - height / 2])
        steps = 0
        while steps < MOST_STEPS and z.norm_sqr() <= 4:
            z = ti.math.cmul(z, z) + c
            steps += 1
        glow = ti.select(steps < MOST_STEPS, steps / MOST_STEPS, 0.0)
        pixels[i, j] = ti.Vector([1.6 * glow, 1.2 * glow * ti.sqrt(glow), 0.8 * ti.sqrt(glow)])


def main():
    ti.init()
    gui = ti.GUI("Julia set", (720, 512))
    pixels = ti.Vector.field(3, float, gui.res)
    turns = itertools.count(2.6, 0.005)

    def draw():
        paint(pixels, next(turns))
        gui.set_image(pixels)

    gui.animate(draw)


if __name__ == "__main__":
    main()
