"""Water, jelly and snow by MLS-MPM in 2D and 3D, on a sparse grid with a list of particles in each block."""

import numpy as np

import labkit as ti
from labkit.examples._grids import check_choice, make_blocks, place
from labkit.examples._view import draw_tank, tank_view

WATER, JELLY, SNOW = range(3)
COLOURS = np.array([(0.2, 0.5, 0.9), (0.9, 0.3, 0.25), (0.95, 0.95, 0.95)])
MU, LAMBDA = 400.0, 300.0
"""Lamé parameters, at a density of 1."""
SNOW_STRETCH, SNOW_HARDENING = (0.975, 1.005), 10.0
WALL = 3
"""The walls' thickness in cells."""


def three_boxes(dim, resolution, order="ordered"):
    """Positions and materials for a box of each material, with 2**dim particles in a cell.

    The particles are `ordered` by cell or `shuffled`.
    """
    check_choice("order", order, ("ordered", "shuffled"))
    rng, side = np.random.default_rng(0), resolution // 4
    cells = np.repeat(np.indices((side,) * dim).reshape(dim, -1).T, 2**dim, axis=0)
    corners = np.array([(0.25, 0.2, 0.3), (0.5, 0.3, 0.4), (0.3, 0.55, 0.35)])[:, :dim]
    x = np.concatenate(
        [(corner * resolution).round() + cells + rng.random(cells.shape) for corner in corners]
    )
    chosen = rng.permutation(len(x)) if order == "shuffled" else slice(None)
    return (x / resolution)[chosen], np.repeat([WATER, JELLY, SNOW], len(cells))[chosen]


@ti.data_oriented
class MPM:
    """Particles in the unit square or cube. `particles` is aos or soa; `grid` is a kind of node."""

    def __init__(self, positions, materials, resolution, *, particles="aos", grid="pointer", gravity=9.8):
        count, dim = np.shape(positions)
        check_choice("the number of axes", dim, (2, 3))
        if not np.all(np.abs(np.subtract(positions, 0.5)) <= 0.5 - WALL / resolution):
            raise ValueError(f"the particles must lie between the walls, which are {WALL} cells thick")
        if not np.isin(materials, (WATER, JELLY, SNOW)).all():
            raise ValueError("each material must be WATER, JELLY or SNOW")
        self.dim, self.n, self.gravity = dim, resolution, gravity
        self.dt = 0.01 / resolution
        self.mass = (0.5 / resolution) ** dim
        """Of one particle, and also its volume at rest."""

        self.x, self.v = ti.Vector.field(dim, ti.f32), ti.Vector.field(dim, ti.f32)
        self.affine, self.deformation = (ti.Matrix.field(dim, dim, ti.f32) for _ in range(2))
        self.plastic_volume, self.material = ti.field(ti.f32), ti.field(ti.i32)
        self.fields = (self.x, self.v, self.affine, self.deformation, self.plastic_volume, self.material)
        place(ti.root, ti.i, count, self.fields, particles)

        self.side = 8 if dim == 2 else 4
        self.grid_v, self.grid_mass, self.ids = (
            ti.Vector.field(dim, ti.f32),
            ti.field(ti.f32),
            ti.field(ti.i32),
        )
        self.blocks = make_blocks(grid, (resolution,) * dim, self.side)
        place(self.blocks, ti.axes(*range(dim)), self.side, (self.grid_v, self.grid_mass), "aos")
        self.lists = self.blocks.dynamic(ti.axes(dim), 16384, chunk_size=256)
        self.lists.place(self.ids)

        self.x.from_numpy(np.asarray(positions, np.float32))
        self.material.from_numpy(np.asarray(materials, np.int32))
        self.deformation.from_numpy(np.tile(np.eye(dim, dtype=np.float32), (count, 1, 1)))
        self.plastic_volume.fill(1)

    def step(self):
        self.blocks.deactivate_all()
        self.list_particles()
        self.particles_to_grid()
        self.update_grid()
        self.grid_to_particles()

    @ti.func
    def first_node(self, p):
        """The lowest of the 3**dim nodes that a particle touches."""
        return ti.floor(self.x[p] * self.n - 0.5, ti.i32)

    @ti.kernel
    def list_particles(self):
        for node in ti.grouped(self.grid_mass):  # Only a dense grid has any left.
            self.grid_mass[node] = 0
            self.grid_v[node] = ti.Vector.zero(ti.f32, self.dim)
        for p in self.x:
            ti.append(self.lists, self.first_node(p) // self.side, p)

    @ti.func
    def support(self, entry):
        """A list entry's first node, its distance from that in cells, and the B-spline's weights by axis."""
        p = self.ids[entry]
        first = self.first_node(p)
        for d in ti.static(range(self.dim)):
            first[d] = ti.assume_in_range(first[d], entry[d] * self.side, 0, self.side)
        f = self.x[p] * self.n - first
        return first, f, ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])

    @ti.func
    def weight(self, splines, offset: ti.template()):
        product = 1.0
        for d in ti.static(range(self.dim)):
            product *= splines[offset[d], d]
        return product

    @ti.func
    def deform(self, p):
        """Advance a particle's deformation, and give its Kirchhoff stress by the fixed corotated model."""
        f = self.deformation[p] + self.dt * self.affine[p] @ self.deformation[p]
        u, stretch, v = ti.svd(f)
        mu, lam, volume = MU, LAMBDA, f.determinant()
        if self.material[p] == WATER:  # It remembers its volume, and not its shape.
            mu, f = 0.0, ti.Matrix.identity(ti.f32, self.dim)
            f[0, 0] = volume
        elif self.material[p] == SNOW:  # Stretch beyond the limits is plastic, and packed snow is harder.
            for d in ti.static(range(self.dim)):
                stretch[d, d] = ti.min(ti.max(stretch[d, d], SNOW_STRETCH[0]), SNOW_STRETCH[1])
            self.plastic_volume[p] *= volume / stretch.determinant()
            f, volume = u @ stretch @ v.transpose(), stretch.determinant()
            hardness = ti.min(ti.exp(SNOW_HARDENING * (1 - self.plastic_volume[p])), 4.0)
            mu, lam = mu * hardness, lam * hardness
        self.deformation[p] = f
        pressure = lam * volume * (volume - 1) * ti.Matrix.identity(ti.f32, self.dim)
        return 2 * mu * (f - u @ v.transpose()) @ f.transpose() + pressure

    @ti.kernel
    def particles_to_grid(self):
        ti.block_local(self.grid_v, self.grid_mass)
        for entry in ti.grouped(self.ids):
            p = self.ids[entry]
            first, f, splines = self.support(entry)
            velocity = self.v[p]
            per_cell = self.affine[p] / self.n - 4 * self.dt * self.n * self.deform(p)
            for offset in ti.static(ti.grouped(ti.ndrange(*(3,) * self.dim))):
                share = self.mass * self.weight(splines, offset)
                self.grid_v[first + offset] += share * (velocity + per_cell @ (offset - f))
                self.grid_mass[first + offset] += share

    @ti.kernel
    def update_grid(self):
        """Turn momentum into velocity, and add gravity and the walls."""
        for node in ti.grouped(self.grid_mass):
            if self.grid_mass[node] > 0:
                v = self.grid_v[node] / self.grid_mass[node]
                v[1] -= self.dt * self.gravity
                for d in ti.static(range(self.dim)):
                    if (node[d] < WALL and v[d] < 0) or (node[d] >= self.n - WALL and v[d] > 0):
                        v[d] = 0
                self.grid_v[node] = v

    @ti.kernel
    def grid_to_particles(self):
        ti.block_local(self.grid_v)
        for entry in ti.grouped(self.ids):
            p = self.ids[entry]
            first, f, splines = self.support(entry)
            v, affine = ti.Vector.zero(ti.f32, self.dim), ti.Matrix.zero(ti.f32, self.dim, self.dim)
            for offset in ti.static(ti.grouped(ti.ndrange(*(3,) * self.dim))):
                share = self.weight(splines, offset) * self.grid_v[first + offset]
                v += share
                affine += share.outer_product(offset - f)
            self.v[p], self.affine[p] = v, 4 * self.n * affine
            self.x[p] += self.dt * v


def main(dim=3):
    ti.init()
    resolution, steps = (32, 16) if dim == 3 else (128, 64)
    positions, materials = three_boxes(dim, resolution)
    mpm, colours = MPM(positions, materials, resolution), COLOURS[materials]

    def advance():
        for _ in range(steps):
            mpm.step()

    def draw(scene):
        draw_tank(scene, (WALL - 1) / resolution)
        scene.particles(mpm.x, 0.35 / resolution, per_vertex_color=colours)

    if dim == 3:
        tank_view("MLS-MPM").play(advance, draw)
    else:
        gui = ti.GUI("MLS-MPM", 512, background_color=0x101820)
        while gui.running:
            advance()
            gui.circles(mpm.x.to_numpy(), radius=1.5, color=ti.rgb_to_hex(colours.T))
            gui.show()


if __name__ == "__main__":
    main()
