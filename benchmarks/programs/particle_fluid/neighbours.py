"""Neighbour lists, from a uniform grid whose cells are as wide as the search radius."""

import math

import taichi as ti

MAX_PER_CELL = 32
MAX_NEIGHBOURS = 48


@ti.data_oriented
class NeighbourSearch:
    def __init__(self, n_particles, box, radius):
        self.radius = radius
        self.cells = tuple(math.ceil(side / radius) + 1 for side in box)
        self.cell_count = ti.field(ti.i32, shape=self.cells)
        self.cell_members = ti.field(ti.i32, shape=(*self.cells, MAX_PER_CELL))
        self.count = ti.field(ti.i32, shape=n_particles)
        self.neighbours = ti.field(ti.i32, shape=(n_particles, MAX_NEIGHBOURS))

    @ti.kernel
    def update(self, x: ti.template()):
        for i, j in self.cell_count:
            self.cell_count[i, j] = 0
        for p in x:
            cell = (x[p] / self.radius).cast(int)
            slot = ti.atomic_add(self.cell_count[cell], 1)
            if slot < MAX_PER_CELL:
                self.cell_members[cell.x, cell.y, slot] = p
        for p in x:
            cell = (x[p] / self.radius).cast(int)
            found = 0
            for di, dj in ti.ndrange((-1, 2), (-1, 2)):
                i, j = cell.x + di, cell.y + dj
                if 0 <= i < self.cells[0] and 0 <= j < self.cells[1]:
                    for slot in range(ti.min(self.cell_count[i, j], MAX_PER_CELL)):
                        q = self.cell_members[i, j, slot]
                        if q != p and found < MAX_NEIGHBOURS and (x[p] - x[q]).norm() < self.radius:
                            self.neighbours[p, found] = q
                            found += 1
            self.count[p] = found
