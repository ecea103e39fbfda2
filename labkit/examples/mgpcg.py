"""Poisson's equation on a sparse 3D domain, by conjugate gradients with a multigrid preconditioner."""

import numpy as np

import labkit as ti
from labkit.examples._grids import load, make_blocks, place, shell

SIDE = 8
SWEEPS, BOTTOM_SWEEPS = 2, 8


@ti.func
def neighbours(x: ti.template(), cell):
    total = 0.0
    for d in ti.static(range(3)):
        total += x[cell - ti.Vector.unit(3, d, ti.i32)] + x[cell + ti.Vector.unit(3, d, ti.i32)]
    return total


@ti.data_oriented
class Level:
    """One grid of the hierarchy, on which `z` approximates the solution for the right-hand side `r`."""

    def __init__(self, inside, grid, others=()):
        self.inside, self.r, self.z = ti.field(ti.i32), ti.field(ti.f32), ti.field(ti.f32)
        place(make_blocks(grid, inside.shape, SIDE), ti.ijk, SIDE, (self.inside, self.r, self.z, *others))
        load(self.inside, inside.astype(np.int32))

    @ti.kernel
    def smooth(self, colour: ti.i32):
        """Half a sweep of red-black Gauss-Seidel."""
        for cell in ti.grouped(self.z):
            if self.inside[cell] and cell.sum() % 2 == colour:
                self.z[cell] = (self.r[cell] + neighbours(self.z, cell)) / 6

    @ti.kernel
    def restrict(self, fine: ti.template()):
        """Take the finer level's residual: its mean, times 4 for a cell of twice the side."""
        for cell in ti.grouped(self.r):
            if self.inside[cell]:
                total = 0.0
                for offset in ti.static(ti.grouped(ti.ndrange(2, 2, 2))):
                    child = 2 * cell + offset
                    total += fine.r[child] - 6 * fine.z[child] + neighbours(fine.z, child)
                self.r[cell] = total / 2

    @ti.kernel
    def correct(self, coarse: ti.template()):
        for cell in ti.grouped(self.z):
            self.z[cell] += coarse.z[cell // 2]


@ti.data_oriented
class MGPCG:
    """Solves 6 x - (the six neighbours of x) = b in the cells that are `inside`, with x = 0 elsewhere."""

    def __init__(self, inside, *, grid="pointer"):
        inside = np.asarray(inside, bool)
        if inside.ndim != 3 or inside.sum() != inside[1:-1, 1:-1, 1:-1].sum():
            raise ValueError("the domain must have three axes, and not touch the faces of its grid")
        self.b, self.x, self.p, self.ap = (ti.field(ti.f32) for _ in range(4))
        self.levels = [Level(inside, grid, (self.b, self.x, self.p, self.ap))]
        self.inside, self.r, self.z = self.levels[0].inside, self.levels[0].r, self.levels[0].z
        while all(size % (2 * SIDE) == 0 for size in inside.shape):
            nx, ny, nz = inside.shape
            inside = inside.reshape(nx // 2, 2, ny // 2, 2, nz // 2, 2).all(axis=(1, 3, 5))
            self.levels.append(Level(inside, grid))

    def v_cycle(self, depth=0):
        """The way up mirrors the way down, because the preconditioner must be symmetric."""
        level, is_bottom = self.levels[depth], depth == len(self.levels) - 1
        colours = (0, 1) * (BOTTOM_SWEEPS if is_bottom else SWEEPS << depth)
        level.z.fill(0)
        for colour in colours:
            level.smooth(colour)
        if not is_bottom:
            self.levels[depth + 1].restrict(level)
            self.v_cycle(depth + 1)
            level.correct(self.levels[depth + 1])
        for colour in reversed(colours):
            level.smooth(colour)

    def solve(self, tolerance=1e-6, *, multigrid=True, most_iterations=2000):
        """Reduce the residual's norm by `tolerance`, from x = 0, and give the number of iterations."""
        z = self.z if multigrid else self.r
        squared = self.start()
        goal, previous = tolerance**2 * squared, np.inf
        for iteration in range(most_iterations + 1):
            if squared <= goal:
                return iteration
            if multigrid:
                with ti.fused():  # The coarse levels make many tiny launches.
                    self.v_cycle()
            rz = self.dot(self.r, z)
            self.turn(z, rz / previous)
            squared, previous = self.advance(rz / self.multiply()), rz
        raise RuntimeError(f"no convergence in {most_iterations} iterations")

    @ti.kernel
    def set_source(self, b: ti.types.ndarray()):
        for cell in ti.grouped(self.b):
            self.b[cell] = b[cell] if self.inside[cell] else 0.0

    @ti.kernel
    def start(self) -> ti.f32:
        squared = 0.0
        for cell in ti.grouped(self.b):
            self.x[cell], self.p[cell], self.r[cell] = 0.0, 0.0, self.b[cell]
            squared += self.b[cell] ** 2
        return squared

    @ti.kernel
    def dot(self, a: ti.template(), b: ti.template()) -> ti.f32:
        total = 0.0
        for cell in ti.grouped(a):
            total += a[cell] * b[cell]
        return total

    @ti.kernel
    def turn(self, z: ti.template(), beta: ti.f32):
        for cell in ti.grouped(self.p):
            self.p[cell] = z[cell] + beta * self.p[cell]

    @ti.kernel
    def multiply(self) -> ti.f32:
        """Set `ap` to the matrix times `p`, and give their dot product."""
        total = 0.0
        for cell in ti.grouped(self.p):
            if self.inside[cell]:
                self.ap[cell] = 6 * self.p[cell] - neighbours(self.p, cell)
                total += self.p[cell] * self.ap[cell]
        return total

    @ti.kernel
    def advance(self, alpha: ti.f32) -> ti.f32:
        """Step along `p`, and give the squared norm of the new residual."""
        squared = 0.0
        for cell in ti.grouped(self.x):
            self.x[cell] += alpha * self.p[cell]
            self.r[cell] = self.r[cell] - alpha * self.ap[cell]
            squared += self.r[cell] ** 2
        return squared


def hollow_ball(n):
    """A domain, and a right-hand side with every wavelength in it."""
    inside = shell(n, 0.15, 0.45)
    return inside, inside * np.random.default_rng(0).random(inside.shape, np.float32)


def main():
    ti.init()
    for n in (32, 64, 128):
        inside, b = hollow_ball(n)
        solver = MGPCG(inside)
        solver.set_source(b)
        plain = solver.solve(multigrid=False)
        print(f"{inside.sum():>7} unknowns: {solver.solve()} iterations with multigrid, {plain} without")


if __name__ == "__main__":
    main()
