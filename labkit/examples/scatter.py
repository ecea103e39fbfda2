"""Particle-to-grid in five ways: naive atomics, gather, indirect shuffling, blocked layout and BLS."""

import numpy as np

import labkit as ti
from labkit.examples._grids import check_choice, place

METHODS = ("naive", "gather", "indirect", "blocked", "bls")
SUPPORTS = (3, 5)
MARGIN, SIDE = 2, 4
"""The empty cells around the particles, and the side of a block."""


def cloud(n, per_cell=8):
    """Random positions, in cells, and velocities in the middle of an n x n x n grid."""
    rng, side = np.random.default_rng(0), n - 2 * MARGIN
    count = per_cell * side**3
    x = rng.uniform(MARGIN - 0.499, MARGIN + side - 0.501, (count, 3))
    return x.astype(np.float32), rng.normal(size=(count, 3)).astype(np.float32)


@ti.data_oriented
class Scatter:
    """`transfer()` adds the momentum and the mass of unit particles to `grid`, over `support`**3 nodes.

    A particle's cell is that of its nearest node. The particles are SoA, in the order that `method` needs.
    """

    def __init__(self, positions, velocities, n, method, support=3):
        check_choice("method", method, METHODS)
        check_choice("support", support, SUPPORTS)
        cells, count = np.floor(np.asarray(positions, np.float32) + 0.5), len(positions)
        if n % SIDE or not np.all((cells >= MARGIN) & (cells < n - MARGIN)):
            raise ValueError(
                f"n must be a multiple of {SIDE}, and the particles {MARGIN} cells from its faces"
            )
        self.n, self.support = n, support
        self.x, self.v = ti.Vector.field(3, ti.f32), ti.Vector.field(3, ti.f32)
        place(ti.root, ti.i, count, (self.x, self.v))
        self.grid = ti.Vector.field(4, ti.f32, shape=(n, n, n), layout=ti.Layout.SOA)
        self.x.from_numpy(positions)
        self.v.from_numpy(velocities)
        ti.particles.sort(self.x, self.v, cell_size=1, origin=-0.5)
        self.transfer = self.in_order

        if method == "blocked":
            ti.particles.block(self.x, self.v, cell_size=1, origin=-0.5)
        elif method == "indirect":
            self.ids, self.transfer = ti.field(ti.i32, shape=count), self.through_ids
            self.ids.from_numpy(np.arange(count, dtype=np.int32))
            ti.particles.shuffle(self.ids)
        elif method == "gather":
            self.starts, self.transfer = ti.field(ti.i32, shape=n**3 + 1), self.gather
            numbers = np.sort(np.ravel_multi_index(cells.astype(int).T, (n, n, n)))
            self.starts.from_numpy(np.searchsorted(numbers, np.arange(n**3 + 1)).astype(np.int32))
        elif method == "bls":
            self.ids, self.transfer = ti.field(ti.i32), self.by_block
            self.lists = ti.root.dense(ti.ijk, n // SIDE).dynamic(ti.l, 16384, chunk_size=256)
            self.lists.place(self.ids)
            self.list_particles()

    @ti.func
    def spline(self, distance):
        """The quadratic or the quartic B-spline."""
        outer, middle, inner = ti.max(ti.Vector([2.5, 1.5, 0.5]) - abs(distance), 0)
        if ti.static(self.support == 3):
            return (middle**2 - 3 * inner**2) / 2
        return (outer**4 - 5 * middle**4 + 10 * inner**4) / 24

    @ti.func
    def share(self, p, node):
        """What a particle gives a node."""
        d, v = self.x[p] - node, self.v[p]
        return self.spline(d.x) * self.spline(d.y) * self.spline(d.z) * ti.math.vec4(v, 1)

    @ti.func
    def cell(self, p):
        return ti.floor(self.x[p] + 0.5, ti.i32)

    @ti.func
    def spread(self, p, cell):
        for i in range(self.support):
            for j in range(self.support):
                for k in ti.static(range(self.support)):
                    node = cell + ti.Vector([i, j, k]) - self.support // 2
                    self.grid[node] += self.share(p, node)

    @ti.kernel
    def in_order(self):
        """Naive if the particles are sorted by cell. Only their order makes it the blocked method."""
        for p in self.x:
            self.spread(p, self.cell(p))

    @ti.kernel
    def through_ids(self):
        for k in self.ids:
            self.spread(self.ids[k], self.cell(self.ids[k]))

    @ti.kernel
    def gather(self):
        """Each node visits the particles around it. Those of a row of cells lie together."""
        n, reach = ti.static(self.n, self.support // 2)
        for node in ti.grouped(self.grid):
            low, high = ti.max(node - reach, 0), ti.min(node + reach + 1, n)
            total = self.grid[node]
            for i, j in ti.ndrange((low.x, high.x), (low.y, high.y)):
                row = (i * n + j) * n
                for p in range(self.starts[row + low.z], self.starts[row + high.z]):
                    total += self.share(p, node)
            self.grid[node] = total

    @ti.kernel
    def list_particles(self):
        ti.loop_config(serialize=True)  # So that the lists, and the counters, are the same in every run.
        for p in range(self.x.shape[0]):
            ti.append(self.lists, self.cell(p) // SIDE, p)

    @ti.kernel
    def by_block(self):
        ti.block_local(self.grid)
        for entry in ti.grouped(self.ids):
            cell = self.cell(self.ids[entry])
            for d in ti.static(range(3)):
                cell[d] = ti.assume_in_range(cell[d], entry[d] * SIDE, 0, SIDE)
            self.spread(self.ids[entry], cell)


def main():
    ti.init(kernel_profiler=True)
    positions, velocities = cloud(48)
    for method in METHODS:
        scatter = Scatter(positions, velocities, 48, method)
        ti.profiler.clear_kernel_profiler_info()
        scatter.transfer()
        mass, ms = scatter.grid.to_numpy()[..., 3].sum(), 1e3 * ti.profiler.get_kernel_profiler_total_time()
        print(f"{method:>8}: a mass of {mass:,.0f} from {len(positions):,} particles in {ms:.1f} ms")


if __name__ == "__main__":
    main()
