"""The cost of a launch with tensors, of sparse systems and of a prefix sum, beside NumPy's.

python benchmarks/interop.py [SIDE]    # The side of the grid, 512 by default.
"""

import sys
import timeit

import numpy as np
import torch

import labkit as ti

Array = ti.types.ndarray()


def report(name: str, call, number: int = 1) -> None:
    call()
    print(f"{name:<44}{1e6 * min(timeit.repeat(call, number=number, repeat=5)) / number:>14,.1f} µs")


@ti.kernel
def double(x: Array, y: Array):
    for i in x:
        y[i] = 2 * x[i]


@ti.kernel
def assemble(A: ti.types.sparse_matrix_builder(), side: int):
    for i, j in ti.ndrange(side, side):
        A[i * side + j, i * side + j] += 4.1
        for di, dj in ti.static([(0, 1), (0, -1), (1, 0), (-1, 0)]):
            if 0 <= i + di < side and 0 <= j + dj < side:
                A[i * side + j, (i + di) * side + j + dj] -= 1


@ti.kernel
def multiply(x: ti.template(), Ax: ti.template()):
    for i, j in x:
        Ax[i, j] = 4.1 * x[i, j] - x[i - 1, j] - x[i + 1, j] - x[i, j - 1] - x[i, j + 1]


def launches(number: int) -> None:
    arrays, tensors = [np.ones(8, np.float32) for _ in "xy"], [torch.ones(8) for _ in "xy"]
    trained = [torch.ones(8, requires_grad=True) for _ in "xy"]
    report("a launch with NumPy arrays", lambda: double(*arrays), number)
    report("a launch with tensors", lambda: double(*tensors), number)
    report("a launch with new views of tensors", lambda: double(*map(torch.detach, tensors)), number)
    report("a launch with tensors that have gradients", lambda: double(*trained), number)


def systems(side: int) -> None:
    n = side * side
    builder, solver, b = ti.linalg.SparseMatrixBuilder(n, n, 5 * n), ti.linalg.SparseSolver(), np.ones(n)
    report(f"assembling {n:,} rows", lambda: (builder.clear(), assemble(builder, side)))
    report("adding up their triplets", builder.summed)
    A = builder.build()
    report("LLT: compute", lambda: solver.compute(A))
    report("LLT: solve", lambda: solver.solve(b))
    report("SparseCG", ti.linalg.SparseCG(A, b, max_iter=500).solve)
    operator, (load, x) = ti.linalg.LinearOperator(multiply), (ti.field(ti.f32, (side, side)) for _ in "bx")
    load.fill(1)
    report("MatrixFreeCG", lambda: (x.fill(0), ti.linalg.MatrixFreeCG(operator, load, x, tol=1e-6 * side)))


def scans(count: int) -> None:
    field, array = ti.field(ti.i32, count), np.ones(count, np.int32)
    executor = ti.algorithms.PrefixSumExecutor(count)
    report(f"a prefix sum of {count:,} i32", lambda: executor.run(field))
    report("the same by np.cumsum", lambda: np.cumsum(array, dtype=np.int32, out=array))


if __name__ == "__main__":
    side = int(sys.argv[1]) if sys.argv[1:] else 512
    ti.init(arch=ti.cpu)
    launches(4 * side)
    systems(side)
    scans(16 * side * side)
