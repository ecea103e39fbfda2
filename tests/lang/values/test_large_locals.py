import numpy as np
import pytest

import labkit as ti
from labkit.compiler.analysis.cost import size
from labkit.compiler.passes.define import local_arrays
from labkit.profiling.counters import count


def stack_kernel(x, length):
    @ti.kernel
    def run():
        for i in x:
            v = ti.Vector.one(int, length)
            v[3] = 7
            for j in range(i):
                v[j + 4] += v[j + 3]
            x[i] = v[i + 3] + v[i - 100]

    return run


def program_of(kernel):
    (instance,) = kernel._instances.values()
    return instance.program


def test_each_iteration_has_its_own_vector_and_the_code_does_not_grow_with_it(backend):
    x = ti.field(int, 40)
    short, long = stack_kernel(x, 100), stack_kernel(x, 1024)
    for kernel in (short, long)[: 1 if backend == "cuda" else 2]:
        kernel()
        assert x.to_numpy().tolist() == list(range(7, 47))
    assert backend == "cuda" or size(program_of(short).kernel.body) == size(program_of(long).kernel.body)


def test_loops_share_a_matrix_from_the_top_level(backend):
    @ti.kernel
    def histogram(n: int) -> ti.math.ivec2:
        counts = ti.Matrix.zero(int, 10, 10)
        for i in range(n):
            counts[i % 10, i % 7] += 1
        counts[n % 10, :] = 0
        return counts.sum(), counts[n % 10 + 1, 0]

    for _ in range(2):
        assert histogram(700).to_list() == [630, 10]


def test_an_index_out_of_range_reaches_no_other_entry(backend):
    x = ti.field(int, 2)

    @ti.kernel
    def write(column: int):
        for i in x:
            m = ti.Matrix.zero(int, 9, 9)
            m[i, column] = 1
            x[i] = m.sum() + 10 * m[i + 1, column - 9]

    write(8)
    assert x.to_numpy().tolist() == [1, 1]
    with pytest.raises(IndexError, match=r"9 x 9 matrix at index \[., 9\]"):
        write(9)
        ti.sync()


def test_constant_indices_leave_the_loop_vectorized():
    a = ti.Matrix.field(9, 9, int, 8)
    a.from_numpy(given := np.arange(8 * 81).reshape(8, 9, 9))

    @ti.kernel
    def transpose():
        for i in a:
            m = a[i]
            for j, k in ti.static(ti.ndrange(9, 9)):
                a[i][j, k] = m[k, j]

    transpose()
    assert (a.to_numpy() == given.transpose(0, 2, 1)).all()
    assert "local_array" not in program_of(transpose).executable.recipe.listings()["vectorized"]


def test_a_loop_that_is_not_vectorized_says_why_and_can_be_counted():
    kernel = stack_kernel(ti.field(int, 40), 300)
    kernel()
    assert "large vector" in str(program_of(kernel).executable.remarks)
    counts = [count(kernel, source="simulated", arch=arch).kernels for arch in ("cpu", "cuda")]
    assert [each.stores.sum() for each in counts] == [40, 40]


def test_gradients_pass_through_it():
    x, loss = ti.field(float, 4, needs_grad=True), ti.field(float, (), needs_grad=True)
    x.fill(2)

    @ti.kernel
    def squares():
        for i in x:
            v = ti.Vector.zero(float, 70)
            v[i + 1] = x[i] ** 2
            loss[None] += 3 * v[i + 1]

    with ti.ad.Tape(loss):
        squares()
    assert x.grad.to_numpy().tolist() == [12] * 4


def test_more_than_the_stack_holds_is_refused(monkeypatch):
    monkeypatch.setattr(local_arrays, "MAX_STACK_BYTES", 1024)
    with pytest.raises(ti.TaichiCompilationError, match="1 KiB"):
        stack_kernel(ti.field(int, 40), 257)()


def test_a_draw_in_a_branch_that_folds_away_does_not_shift_the_arguments(backend):
    x = ti.field(ti.i32, 4)

    @ti.kernel
    def fill(n: int) -> int:
        for i in x:
            large = ti.Vector.zero(ti.i32, 70)
            if large[3] == 1:
                x[i] = ti.random(ti.i32)
            x[i] += n
        return n

    assert fill(5) == 5 and x.to_numpy().tolist() == [5] * 4
