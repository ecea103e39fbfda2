"""The Ising model by Metropolis sweeps and a Swendsen-Wang cluster move, with its own random generator."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass
class Settings:
    size: int = 384
    temperature: float = 2.6
    sweeps: int = 10


def build(ti):
    @ti.data_oriented
    class Xorshift:
        """A stream of random numbers for each site."""

        def __init__(self, shape, seed):
            self.state = ti.field(ti.u32, shape)
            self.state.from_numpy(np.random.default_rng(seed).integers(1, 2**32, shape, np.uint32))

        @ti.func
        def uniform(self, i, j):
            s = self.state[i, j]
            s ^= s << 13
            s ^= s >> 17
            s ^= s << 5
            self.state[i, j] = s
            return ti.cast(s >> 8, ti.f32) / 16777216

    @ti.data_oriented
    class Lattice:
        def __init__(self, settings):
            self.settings = settings
            self.n = n = settings.size
            self.rng = Xorshift((n, n), 3)
            self.spin = ti.field(ti.i8, (n, n))
            self.parent = ti.field(ti.i32, n * n)
            self.bonds = ti.Vector.field(2, ti.i32, (n, n))
            self.flips = ti.field(ti.i32, n * n)
            self.acceptance = ti.field(ti.f32, 5)
            for k in range(5):
                self.acceptance[k] = math.exp(-2 * k / settings.temperature)
            self.spin.from_numpy(np.random.default_rng(4).choice(np.array([-1, 1], np.int8), (n, n)))
            self.history = []

        @ti.func
        def at(self, i, j):
            return ti.cast(self.spin[i % self.n, j % self.n], ti.i32)

        @ti.kernel
        def metropolis(self, colour: ti.i32):
            for i, j in self.spin:
                if (i + j) % 2 == colour:
                    around = self.at(i - 1, j) + self.at(i + 1, j) + self.at(i, j - 1) + self.at(i, j + 1)
                    cost = self.at(i, j) * around
                    draw = self.rng.uniform(i, j)
                    if draw < self.acceptance[max(cost, 0)]:
                        self.spin[i, j] = -self.spin[i, j]

        @ti.kernel
        def draw_bonds(self, chance: ti.f32):
            for i, j in self.spin:
                down = self.rng.uniform(i, j)
                right = self.rng.uniform(i, j)
                self.bonds[i, j][0] = 1 if down < chance and self.at(i, j) == self.at(i + 1, j) else 0
                self.bonds[i, j][1] = 1 if right < chance and self.at(i, j) == self.at(i, j + 1) else 0
                self.parent[i * self.n + j] = i * self.n + j
                self.flips[i * self.n + j] = 1 if self.rng.uniform(i, j) < 0.5 else 0

        @ti.func
        def find(self, site):
            root = site
            while self.parent[root] != root:
                root = self.parent[root]
            return root

        @ti.func
        def union(self, a, b):
            root_a, root_b = self.find(a), self.find(b)
            self.parent[max(root_a, root_b)] = min(root_a, root_b)
            self.parent[a] = min(root_a, root_b)

        @ti.kernel
        def join_clusters(self):
            ti.loop_config(serialize=True)
            for site in range(self.n * self.n):
                i, j = site // self.n, site % self.n
                if self.bonds[i, j][0]:
                    self.union(site, (i + 1) % self.n * self.n + j)
                if self.bonds[i, j][1]:
                    self.union(site, i * self.n + (j + 1) % self.n)

        @ti.kernel
        def flip_clusters(self):
            for i, j in self.spin:
                if self.flips[self.find(i * self.n + j)]:
                    self.spin[i, j] = -self.spin[i, j]

        @ti.kernel
        def energy(self) -> ti.i32:
            total = 0
            for i, j in self.spin:
                total -= self.at(i, j) * (self.at(i + 1, j) + self.at(i, j + 1))
            return total

        def advance(self):
            for _ in range(self.settings.sweeps):
                self.metropolis(0)
                self.metropolis(1)
                self.history.append(self.energy() / self.n**2)
            self.draw_bonds(1 - math.exp(-2 / self.settings.temperature))
            self.join_clusters()
            self.flip_clusters()

    lattice = Lattice(Settings())
    return lattice.advance, lambda: np.append(lattice.spin.to_numpy(), lattice.history)
