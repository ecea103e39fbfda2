"""MLS-MPM in 68 or 40 bytes a particle: a jelly falls into water. G2P2G leaves no affine matrix to store."""

from typing import NamedTuple

import numpy as np

import labkit as ti
from labkit.examples._view import draw_tank, tank_view

WATER, JELLY = 0, 1
GRAVITY, SHEAR, BULK = 9.8, 20.0, 100.0
WALL = 3
# The lowest corner, the size, the material and the colour of each body.
BODIES = (
    ((0.1, 0.1, 0.3), (0.3, 0.4, 0.4), WATER, 0x3A8FD9),
    ((0.55, 0.45, 0.38), (0.24, 0.24, 0.24), JELLY, 0xED553B),
)


class Bits(NamedTuple):
    """The width of one component. The defaults fill their words."""

    position: int = 21
    velocity: int = 19
    deformation: int = 16


PUBLISHED = Bits()


def pack(*fields, bits=64, shared_exponent=False):
    word = ti.BitpackedFields(max_num_bits=bits)
    word.place(*fields, shared_exponent=shared_exponent)
    return word


def declare_particles(count, bits):
    """Position, velocity, deformation gradient, material and colour, in a tree of their own."""
    colour = ti.field(ti.u32)
    if bits is None:
        x, v, F = ti.Vector.field(3, ti.f32), ti.Vector.field(3, ti.f32), ti.Matrix.field(3, 3, ti.f32)
        material = ti.field(ti.i32)
        parts = [x, v, F, material]
    else:
        x = ti.Vector.field(3, ti.types.quant.fixed(bits.position, signed=False, max_value=1.0))
        v = ti.Vector.field(3, ti.types.quant.float(exp=7, frac=bits.velocity))
        F = ti.Matrix.field(3, 3, ti.types.quant.fixed(bits.deformation, max_value=4.0))
        material = ti.field(ti.types.quant.int(16, signed=False))
        entries = [F.get_scalar_field(i, j) for i in range(3) for j in range(3)]
        parts = [pack(x), pack(v, shared_exponent=True), pack(*entries[:4]), pack(*entries[4:8])]
        parts.append(pack(entries[8], material, bits=32))
    tree = ti.FieldsBuilder()
    for part in (*parts, colour):
        tree.dense(ti.i, count).place(part)
    tree.finalize()
    return x, v, F, material, colour


def declare_sums(n, fixed_point):
    """Momentum and mass of each node, in units of a full cell's mass."""
    if not fixed_point:
        return ti.Vector.field(4, ti.f32, shape=(n, n, n))
    sums = ti.Vector.field(4, ti.types.quant.fixed(32, max_value=128.0))
    ti.root.dense(ti.ijk, n).place(*(pack(sums.get_scalar_field(k), bits=32) for k in range(4)))
    return sums


@ti.func
def spline(position):
    """The first of the 27 nodes around a position in cells, the distance from it, and the weights by axis."""
    base = int(position - 0.5)
    d = position - base
    return base, d, ti.Matrix.rows([0.5 * (1.5 - d) ** 2, 0.75 - (d - 1) ** 2, 0.5 * (d - 0.5) ** 2])


@ti.data_oriented
class Mpm:
    """`n` nodes along each axis of the unit cube, and 8 particles a cell. `bits=None` keeps them in f32."""

    def __init__(self, n=64, bits=PUBLISHED, fixed_point_grid=False):
        self.n, self.dt, self.started = n, 0.02 / n, False
        blocks = [np.indices(np.round(np.multiply(size, 2 * n)).astype(int)) for _, size, _, _ in BODIES]
        cells = [block.reshape(3, -1).T for block in blocks]
        corners, _, materials, colours = (
            np.repeat(each, list(map(len, cells)), axis=0) for each in zip(*BODIES, strict=True)
        )
        jitter = np.random.default_rng(0).random(corners.shape)
        self.x, self.v, self.F, self.material, self.colour = declare_particles(len(corners), bits)
        self.sums = declare_sums(n, fixed_point_grid)
        self.grid_v = ti.Vector.field(3, ti.f32, shape=(n, n, n))
        self.x.from_numpy((corners + (np.concatenate(cells) + jitter) / (2 * n)).astype(np.float32))
        self.F.fill(ti.Matrix.identity(ti.f32, 3))
        self.material.from_numpy(materials.astype(np.int32))
        self.colour.from_numpy(colours.astype(np.uint32))

    @ti.func
    def gather(self, x):
        """The grid's velocity at `x`, and its gradient: the affine matrix."""
        base, d, w = spline(x * self.n)
        v, C = ti.Vector.zero(float, 3), ti.Matrix.zero(float, 3, 3)
        for offset in ti.static(ti.grouped(ti.ndrange(3, 3, 3))):
            share = w[offset.x, 0] * w[offset.y, 1] * w[offset.z, 2] * self.grid_v[base + offset]
            v += share
            C += share.outer_product(offset - d)
        return v, 4 * self.n * C

    @ti.func
    def scatter(self, x, v, affine):
        base, d, w = spline(x * self.n)
        for offset in ti.static(ti.grouped(ti.ndrange(3, 3, 3))):
            mass = w[offset.x, 0] * w[offset.y, 1] * w[offset.z, 2] / 8
            self.sums[base + offset] += mass * ti.math.vec4(v + affine @ (offset - d), 1.0)

    @ti.kernel
    def g2p2g(self, started: ti.i32):
        """The end of one step and the start of the next, so that `C` lives in registers only."""
        for p in self.x:
            x, v, C = self.x[p], self.v[p], ti.Matrix.zero(float, 3, 3)
            if started:
                v, C = self.gather(x)
                x = ti.math.clamp(x + self.dt * v, 1 / self.n, 1 - 2 / self.n)
            identity = ti.Matrix.identity(float, 3)
            F = (identity + self.dt * C) @ self.F[p]
            J = F.determinant()
            stress = BULK * J * (J - 1) * identity
            if self.material[p] == JELLY:
                stress += SHEAR * (F @ F.transpose() - identity)
            else:  # Water remembers only how far it is compressed.
                F = identity
                F[0, 0] = J
            self.x[p], self.v[p], self.F[p] = x, v, F
            self.scatter(x, v, C / self.n - 4 * self.dt * self.n * stress)

    @ti.kernel
    def update_grid(self):
        for node in ti.grouped(self.sums):
            total, v = self.sums[node], ti.Vector.zero(float, 3)
            if total.w > 0:
                v = total.xyz / total.w - [0, self.dt * GRAVITY, 0]
            into_wall = ((node < WALL) & (v < 0)) | ((node > self.n - WALL) & (v > 0))
            self.grid_v[node] = ti.select(into_wall, 0.0, v)
            self.sums[node] = ti.Vector.zero(float, 4)

    def step(self, steps=1):
        for _ in range(steps):
            self.g2p2g(self.started)
            self.update_grid()
            self.started = True

    def draw(self, scene):
        colours = np.stack(ti.hex_to_rgb(self.colour.to_numpy()), axis=1)
        draw_tank(scene, (WALL - 1) / self.n)
        scene.particles(self.x, 0.35 / self.n, per_vertex_color=colours)

    def picture(self, side=256):
        """The lit particles, as an RGB image."""
        view = tank_view("MLS-MPM", res=(side, side), show_window=False)
        view.render(self.draw)
        return view.window.get_image_buffer_as_numpy()[..., :3]


def main():
    ti.init()
    mpm = Mpm()
    tank_view("MLS-MPM in 40 bytes a particle").play(lambda: mpm.step(25), mpm.draw)


if __name__ == "__main__":
    main()
