"""Four shocks meet in a gas whose state takes 128 bits a cell, or 64 with or without a shared exponent."""

import numpy as np

import labkit as ti
from labkit.examples._grids import check_choice

GAMMA = 1.4
CFL, FASTEST_WAVE = 0.4, 2.5
END = 0.7
# Density, velocity and pressure of the four quadrants, by x and then y. They meet at (CORNER, CORNER).
QUADRANTS = (
    ((0.138, 1.206, 1.206, 0.029), (0.5323, 1.206, 0.0, 0.3)),
    ((0.5323, 0.0, 1.206, 0.3), (1.5, 0.0, 0.0, 1.5)),
)
CORNER = 0.8
STORAGES = ("f32", "separate", "shared")


def declare_state(n, storage):
    """Density, the two momenta and energy of each cell."""
    check_choice("storage", storage, STORAGES)
    if storage == "f32":
        return ti.Vector.field(4, ti.f32, shape=(n, n))
    shared = storage == "shared"
    state = ti.Vector.field(4, ti.types.quant.float(exp=8, frac=14 if shared else 8))
    word = ti.BitpackedFields(max_num_bits=64)
    word.place(state, shared_exponent=shared)
    ti.root.dense(ti.ij, n).place(word)
    return state


@ti.func
def primitive(q):
    """Density, velocity and pressure. The pressure is a difference, which coarse numbers can take below 0."""
    velocity = q[1:3] / q[0]
    pressure = (GAMMA - 1) * (q[3] - 0.5 * q[0] * velocity.norm_sqr())
    return ti.Vector([q[0], velocity.x, velocity.y, ti.max(pressure, 1e-4)])


@ti.func
def conserved(w):
    return ti.Vector([w[0], w[0] * w[1], w[0] * w[2], w[3] / (GAMMA - 1) + 0.5 * w[0] * w[1:3].norm_sqr()])


@ti.func
def slope(before, here, after):
    """Van Leer's limiter: the harmonic mean of the two differences, or 0 at an extremum."""
    product = (here - before) * (after - here)
    return ti.select(product > 0, 2 * product / (after - before), 0.0)


@ti.func
def flux(w, q, axis: ti.template()):
    carried = w[1 + axis] * q
    carried[1 + axis] += w[3]
    carried[3] += w[3] * w[1 + axis]
    return carried


@ti.func
def face_flux(left, right, axis: ti.template()):
    """The HLL flux between two primitive states."""
    sound = ti.sqrt(GAMMA * ti.max(left[3] / left[0], right[3] / right[0]))
    low = ti.min(left[1 + axis] - sound, right[1 + axis] - sound, 0.0)
    high = ti.max(left[1 + axis] + sound, right[1 + axis] + sound, 0.0)
    q_left, q_right = conserved(left), conserved(right)
    upwind = high * flux(left, q_left, axis) - low * flux(right, q_right, axis)
    return (upwind + low * high * (q_right - q_left)) / (high - low)


@ti.func
def beside(state: ti.template(), cell, axis: ti.template(), distance):
    """A neighbour's primitive state. The gas flows in at the low edges, and the high ones are walls."""
    at, last = cell + distance * ti.Vector.unit(2, axis, ti.i32), state.shape[0] - 1
    w = primitive(state[ti.math.clamp(at, 0, last)])
    w[1 + axis] *= ti.select(at[axis] > last, -1, 1)
    return w


@ti.func
def outflow(state: ti.template(), cell, axis: ti.template()):
    """What leaves a cell through its two faces along an axis."""
    w = [beside(state, cell, axis, k) for k in ti.static(range(-2, 3))]
    half = [0.5 * slope(w[k], w[k + 1], w[k + 2]) for k in ti.static(range(3))]
    entering = face_flux(w[1] + half[0], w[2] - half[1], axis)
    return face_flux(w[2] + half[1], w[3] - half[2], axis) - entering


@ti.kernel
def stage(source: ti.template(), target: ti.template(), kept: float):
    """A forward Euler step from `source`, mixed with the share `kept` of what `target` holds."""
    for cell in ti.grouped(source):
        moved = source[cell] - CFL / FASTEST_WAVE * (outflow(source, cell, 0) + outflow(source, cell, 1))
        target[cell] = kept * target[cell] + (1 - kept) * moved


@ti.kernel
def start(state: ti.template()):
    for i, j in state:
        for a, b in ti.static(ti.ndrange(2, 2)):
            if (i + 0.5 > CORNER * state.shape[0]) == a and (j + 0.5 > CORNER * state.shape[1]) == b:
                state[i, j] = conserved(ti.Vector(QUADRANTS[a][b]))


class Euler:
    """Second-order finite volumes on the unit square. `storage` is one of `STORAGES`."""

    def __init__(self, n=256, storage="shared"):
        self.state, self.halfway = declare_state(n, storage), declare_state(n, storage)
        self.steps_to_end = round(END * n * FASTEST_WAVE / CFL)
        start(self.state)

    def step(self, steps=1):
        for _ in range(steps):
            stage(self.state, self.halfway, 0.0)
            stage(self.halfway, self.state, 0.5)

    def density(self):
        return self.state.to_numpy()[..., 0]

    def picture(self):
        """A schlieren image: dark where the density changes quickly."""
        density = self.density()
        return np.exp(-np.sqrt(np.hypot(*np.gradient(density)) * len(density) / 20))


def main():
    ti.init()
    gases = [Euler(storage=storage) for storage in STORAGES]
    gui = ti.GUI("f32, separate exponents, shared exponent", res=(3 * 256, 256))

    def draw():
        for gas in gases:
            gas.step(8)
        gui.set_image(np.concatenate([gas.picture() for gas in gases]))

    gui.animate(draw, frames=gases[0].steps_to_end // 8)


if __name__ == "__main__":
    main()
