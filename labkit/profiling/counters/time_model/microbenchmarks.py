"""Small kernels that each saturate one part of the machine. The model is fitted to nothing else.

Each takes the number of threads and of rounds, and gives every thread the same work on data of its own.
"""

import numpy as np

from labkit.base.scalars import f32, i32
from labkit.lang.api.compound import Vector
from labkit.lang.fields.arrays import ArrayType
from labkit.lang.fields.declaring import field
from labkit.lang.frontend.intrinsics import atomic_add, loop_config, ndrange, static
from labkit.lang.functions.func import Func, data_oriented
from labkit.lang.functions.signatures import template
from labkit.lang.kernels.kernel import Kernel
from labkit.lang.values import functions

CELLS = 1024  # Of each array and thread, so that all fit the first-level cache.
_ITERATIONS = 64  # Of a kernel without arrays, for each thread.


@data_oriented
class Core:
    """The units of a core. `by_unit` has the kernels that saturate each; the fastest counts."""

    def __init__(self, threads):
        self.threads = threads  # The compiler then knows that no index is out of range.
        shape = (threads, CELLS + 64)
        self.x, self.y = field(f32, shape), field(f32, shape)
        self.order, self.bins = field(i32, shape), field(i32, shape)
        self.triples = Vector.field(3, f32, shape)
        self.x.fill(1)
        self.order.from_numpy(np.random.default_rng(0).integers(CELLS, size=shape, dtype=np.int32))
        table = np.ones(CELLS, np.float32)
        self.by_unit = {
            "issue": [self.mix_integers],
            "vector": [self.mix_floats],
            # How many chains keep the units full without spilling depends on the processor.
            "multiply": [lambda *size, n=n: self.multiply_add(*size, n) for n in (4, 6, 12)],
            "divide": [lambda *size: self.divide(*size, 1)],
            "vector divide": [lambda *size: self.divide(*size, None)],
            "load": [self.add_neighbours],
            "store": [self.copy],
            "shuffles": [self.rotate_triples],
            "gathers": [self.gather],
            "gather": [lambda *size: self.gather_masked(*size, table)],
            "atomic": [lambda *size: self.count(*size, 1)],
        }

    @Kernel
    def mix_integers(self, threads: int, rounds: int):
        loop_config(lanes=1, block_dim=1)
        for t in range(min(threads, self.threads)):
            v = Vector([self.order[t, n] for n in static(range(8))])
            for r in range(rounds):
                v = (v ^ r) + (v >> 3)
            self.bins[t, 0] = v.sum()

    @Kernel
    def mix_floats(self, threads: int, rounds: int):
        loop_config(block_dim=_ITERATIONS, vector_loop="outer")
        for t, i in ndrange(min(threads, self.threads), _ITERATIONS):
            v = Vector([self.x[t, i] + n for n in static(range(6))])
            for _ in range(rounds):
                v = functions.max(v * 0.75 + 0.25, 0.5)
            self.y[t, i] = v.sum()

    @Kernel
    def multiply_add(self, threads: int, rounds: int, chains: template()):
        loop_config(block_dim=_ITERATIONS, vector_loop="outer")
        for t, i in ndrange(min(threads, self.threads), _ITERATIONS):
            v = Vector([self.x[t, i] + n for n in static(range(chains))])
            for _ in range(rounds):
                v = v * 0.75 + 0.25
            self.y[t, i] = v.sum()

    @Kernel
    def one_chain(self, threads: int, rounds: int):
        loop_config(lanes=1, block_dim=1)
        for t in range(min(threads, self.threads)):
            v = self.x[t, 0]
            for _ in range(rounds):
                v = v * 0.75 + 0.25
            self.y[t, 0] = v

    @Kernel
    def divide(self, threads: int, rounds: int, lanes: template()):
        loop_config(lanes=lanes, block_dim=1, vector_loop="inner")
        for t in range(min(threads, self.threads)):
            for _ in range(rounds):
                for i in range(CELLS):
                    self.y[t, i] = 3.0 / functions.sqrt(self.x[t, i])

    @Kernel
    def add_neighbours(self, threads: int, rounds: int):
        loop_config(block_dim=1, vector_loop="inner")
        for t in range(min(threads, self.threads)):
            for _ in range(rounds):
                for i in range(CELLS):
                    self.y[t, i] = Vector([self.x[t, i + 8 * n] for n in static(range(8))]).sum()

    @Kernel
    def copy(self, threads: int, rounds: int):
        loop_config(block_dim=1, vector_loop="inner")
        for t in range(min(threads, self.threads)):
            for r in range(rounds):
                for i in range(CELLS):
                    self.y[t, i], self.bins[t, i] = r, r
                    self.triples[t, i] = Vector([1, 1, 1])

    @Kernel
    def rotate_triples(self, threads: int, rounds: int):
        loop_config(block_dim=1, vector_loop="inner")
        for t in range(min(threads, self.threads)):
            for _ in range(rounds):
                for i in range(CELLS):
                    v = self.triples[t, i]
                    self.triples[t, i] = Vector([v.y + v.z, v.x - v.z, v.x * v.y])

    @Kernel
    def gather(self, threads: int, rounds: int):
        loop_config(block_dim=1, vector_loop="inner")
        for t in range(min(threads, self.threads)):
            for _ in range(rounds):
                for i in range(CELLS):
                    self.y[t, i] = self.x[t, self.order[t, i] & CELLS - 1]

    @Kernel
    def gather_masked(self, threads: int, rounds: int, table: ArrayType()):
        loop_config(block_dim=1, vector_loop="inner")
        for t in range(min(threads, self.threads)):
            for _ in range(rounds):
                for i in range(CELLS):
                    if self.x[t, i] > 0:
                        self.y[t, i] = table[self.order[t, i]]

    @Kernel
    def count(self, threads: int, rounds: int, own: int):
        """Unless each thread has its `own` bins, all share those of the first."""
        loop_config(privatize=False, block_dim=1, vector_loop="inner")
        for t in range(min(threads, self.threads)):
            for _ in range(rounds):
                for i in range(CELLS):
                    self.y[t, i] = atomic_add(self.bins[t * own, self.order[t, i]], 1)

    @Kernel
    def idle(self, threads: int):
        loop_config(block_dim=1, lanes=1)
        for t in range(min(threads, self.threads)):
            self.y[t, 0] = 0


@Func
def _scrambled(n, mask):
    """A permutation of 0 to `mask`, which is one less than a power of two."""
    n = (n * 40503) & mask
    return ((n ^ (n >> 5)) * 26129) & mask


@data_oriented
class Memory:
    """In a round, each thread visits its `lines`, a power of two, once. Every cell holds 1."""

    def __init__(self, threads, nbytes, line_bytes):
        self.threads, self.chased = threads, field(i32, threads)
        self.cells = field(i32, nbytes // 4)
        self.cells.fill(1)
        self.line = line_bytes // 4

    @Kernel
    def read(self, threads: int, rounds: int, lines: int) -> int:
        seen = 0
        loop_config(lanes=64, block_dim=1, vector_loop="inner")
        for t in range(min(threads, self.threads)):
            for _ in range(rounds):
                for i in range(lines * self.line):
                    seen |= self.cells[t * lines * self.line + i]
        return seen

    @Kernel
    def write(self, threads: int, rounds: int, lines: int):
        loop_config(lanes=64, block_dim=1, vector_loop="inner")
        for t in range(min(threads, self.threads)):
            for r in range(rounds):
                for i in range(lines * self.line):
                    self.cells[t * lines * self.line + i] = 1 | r >> 31

    @Kernel
    def read_at_random(self, threads: int, rounds: int, lines: int, spacing: int) -> int:
        """With a `spacing`, that many lines have one that is visited."""
        seen = 0
        loop_config(block_dim=1, vector_loop="inner")
        for t in range(min(threads, self.threads)):
            for r in range(rounds):
                for i in range(lines):
                    n = _scrambled(i + r, lines - 1)
                    seen |= self.cells[((t * lines + n) * spacing + (n >> 4 & spacing - 1)) * self.line]
        return seen

    @Kernel
    def chase(self, threads: int, rounds: int, lines: int, visits: int) -> int:
        """As `read_at_random`, but each address waits for the value before. A round makes `visits`."""
        seen = 0
        loop_config(lanes=1, block_dim=1)
        for t in range(min(threads, self.threads)):
            value, first = 1, self.chased[t]
            self.chased[t] += rounds * visits  # Or the next launch would find them cached.
            for i in range(rounds * visits):
                value = self.cells[(t * lines + _scrambled(first + i, lines - 1)) * self.line + value - 1]
            seen |= value
        return seen
