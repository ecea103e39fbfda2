"""Coloured smoke by advection and reflection, with quantized velocity and dye, and a choice of rounding."""

import numpy as np

import labkit as ti

# Lengths are in cells, and times in steps.
FASTEST = 8.0
BUOYANCY = 0.012
# The middle of the red, the green and the blue puff, and their radius, as shares of the box.
PUFFS = ((0.36, 0.2, 0.45), (0.5, 0.26, 0.6), (0.64, 0.2, 0.45))
RADIUS = 0.11
COARSEST = 4


def declare_vectors(n, dtype, word_bits, shared_exponent=False):
    if dtype == ti.f32:
        return ti.Vector.field(3, dtype, shape=(n, n, n))
    field = ti.Vector.field(3, dtype)
    word = ti.BitpackedFields(max_num_bits=word_bits)
    word.place(field, shared_exponent=shared_exponent)
    ti.root.dense(ti.ijk, n).place(word)
    return field


def declare_fields(n, quantized, rounding):
    """Four velocities and three dyes: each advection reads one, and writes a first guess and a result."""
    speed = colour = ti.f32
    if quantized:
        speed = ti.types.quant.fixed(bits=21, max_value=FASTEST, rounding=rounding)
        colour = ti.types.quant.float(exp=5, frac=9, signed=False, rounding=rounding)
    velocities = [declare_vectors(n, speed, 64) for _ in range(4)]
    return velocities, [declare_vectors(n, colour, 32, shared_exponent=True) for _ in range(3)]


# Advection


@ti.func
def sample(field: ti.template(), position):
    """The trilinear mean of the eight cells around a position, and their least and greatest values."""
    base = ti.floor(position, int)
    w = ti.Matrix.rows([1 - (position - base), position - base])
    mean, least, most = ti.Vector.zero(float, 3), field[base], field[base]
    for corner in ti.static(ti.grouped(ti.ndrange(2, 2, 2))):
        value = field[base + corner]
        mean += w[corner.x, 0] * w[corner.y, 1] * w[corner.z, 2] * value
        least, most = ti.min(least, value), ti.max(most, value)
    return mean, least, most


@ti.kernel
def advect(
    source: ti.template(), flow: ti.template(), guess: ti.template(), result: ti.template(), dt: float
):
    """MacCormack's method: carry the guess back again, and take off half of what that misses."""
    for cell in ti.grouped(guess):
        guess[cell] = sample(source, cell - dt * flow[cell])[0]
    for cell in ti.grouped(result):
        _, least, most = sample(source, cell - dt * flow[cell])
        missed = sample(guess, cell + dt * flow[cell])[0] - source[cell]
        result[cell] = ti.math.clamp(guess[cell] - 0.5 * missed, least, most)


# Pressure, which is 0 on the faces of the box


@ti.func
def neighbours(p: ti.template(), cell):
    """The sum of the six neighbours, and the weight of the cell itself in the Laplacian."""
    total, faces = 0.0, 0
    for axis in ti.static(range(3)):
        along = ti.Vector.unit(3, axis, int)
        total += p[cell - along] + p[cell + along]
        faces += (cell[axis] == 0) + (cell[axis] == p.shape[0] - 1)
    return total, 6 + faces


@ti.kernel
def relax(p: ti.template(), rhs: ti.template(), parity: int):
    for i, j, k in p:
        if (i + j + k) % 2 == parity:
            total, weight = neighbours(p, ti.Vector([i, j, k]))
            p[i, j, k] = (total - rhs[i, j, k]) / weight


@ti.kernel
def restrict(p: ti.template(), rhs: ti.template(), coarse_p: ti.template(), coarse_rhs: ti.template()):
    for parent in ti.grouped(coarse_p):
        residual = 0.0
        for child in ti.grouped(ti.ndrange(2, 2, 2)):
            cell = 2 * parent + child
            total, weight = neighbours(p, cell)
            residual += rhs[cell] - total + weight * p[cell]
        coarse_p[parent], coarse_rhs[parent] = 0.0, residual / 2


@ti.kernel
def prolong(p: ti.template(), coarse_p: ti.template()):
    for cell in ti.grouped(p):
        p[cell] += coarse_p[cell // 2]


def v_cycle(levels):
    (p, rhs), *coarser = levels
    for parity in (0, 1) * 2:
        relax(p, rhs, parity)
    if coarser:
        restrict(p, rhs, *coarser[0])
        v_cycle(coarser)
        prolong(p, coarser[0][0])
    for parity in (1, 0) * 2:
        relax(p, rhs, parity)


@ti.kernel
def divergence(u: ti.template(), rhs: ti.template()):
    for i, j, k in u:
        along_x, along_y = u[i + 1, j, k].x - u[i - 1, j, k].x, u[i, j + 1, k].y - u[i, j - 1, k].y
        rhs[i, j, k] = 0.5 * (along_x + along_y + u[i, j, k + 1].z - u[i, j, k - 1].z)


@ti.kernel
def subtract_gradient(u: ti.template(), p: ti.template(), result: ti.template(), times: float):
    for i, j, k in u:
        across = [
            p[i + 1, j, k] - p[i - 1, j, k],
            p[i, j + 1, k] - p[i, j - 1, k],
            p[i, j, k + 1] - p[i, j, k - 1],
        ]
        result[i, j, k] = u[i, j, k] - 0.5 * times * ti.Vector(across)


# The smoke


@ti.kernel
def puff(dye: ti.template()):
    for cell in ti.grouped(dye):
        distances = ti.Vector([((cell + 0.5) / dye.shape[0] - ti.Vector(middle)).norm() for middle in PUFFS])
        dye[cell] = 1 - ti.math.smoothstep(0.7 * RADIUS, 1.3 * RADIUS, distances)


@ti.kernel
def lift(u: ti.template(), dye: ti.template()):
    for cell in ti.grouped(u):
        u[cell] += ti.Vector([0.0, BUOYANCY * dye[cell].sum(), 0.0])


class Smoke:
    """Three warm puffs rise in an open box of `n` cells a side. `rounding` is that of the quantized types."""

    def __init__(self, n=64, quantized=True, rounding="nearest"):
        self.velocities, self.dyes = declare_fields(n, quantized, rounding)
        sides = [n]
        while sides[-1] % 2 == 0 and sides[-1] > COARSEST:
            sides.append(sides[-1] // 2)
        self.levels = [[ti.field(ti.f32, shape=(side,) * 3) for _ in ("pressure", "rhs")] for side in sides]
        puff(self.dye)

    @property
    def velocity(self):
        return self.velocities[0]

    @property
    def dye(self):
        return self.dyes[0]

    def fields(self):
        return [*self.velocities, *self.dyes, *(field for level in self.levels for field in level)]

    def solve_pressure(self, u):
        """Two cycles are enough, because they start from the last pressure."""
        divergence(u, self.levels[0][1])
        for _ in range(2):
            v_cycle(self.levels)
        return self.levels[0][0]

    def step(self, steps=1):
        u, guess, carried, halfway = self.velocities
        for _ in range(steps):
            lift(u, self.dye)
            advect(u, u, guess, carried, 0.5)
            pressure = self.solve_pressure(carried)
            subtract_gradient(carried, pressure, halfway, 1)
            # Taking the gradient off twice reflects the flow, and keeps the energy that a projection loses.
            subtract_gradient(carried, pressure, u, 2)
            advect(u, halfway, guess, carried, 0.5)
            subtract_gradient(carried, self.solve_pressure(carried), u, 1)
            advect(self.dye, halfway, *self.dyes[1:], 1.0)
            self.dyes.reverse()

    def picture(self):
        """The light that the dye gives off along the last axis."""
        return 1 - np.exp(-10 * self.dye.to_numpy().mean(axis=2))


def main():
    ti.init()
    smoke = Smoke()
    gui = ti.GUI("Smoke", res=384)

    def draw():
        smoke.step()
        gui.set_image(ti.tools.imresize(smoke.picture(), 384))

    gui.animate(draw)


if __name__ == "__main__":
    main()
