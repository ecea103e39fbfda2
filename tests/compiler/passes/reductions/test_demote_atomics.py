import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch

N = 300


@pytest.mark.parametrize(
    ("cell", "owned"),
    [
        (lambda i, j: i * N + j, True),
        (lambda i, j: 2 * (j * N + i) + 1, True),
        (lambda i, j: i * (N - 1) + j, False),
        (lambda i, j: i + j, False),
        (lambda i, j: i, False),
        (lambda i, j: (i * N + j) // 2, False),
    ],
)
def test_an_atomic_is_demoted_only_on_a_cell_that_the_iteration_owns(cell, owned):
    x = ti.field(ti.i32, 2 * N * N)

    @ti.kernel
    def count():
        for i, j in ti.ndrange(N, N):
            x[cell(i, j)] += 1

    assert ("atomic" not in Launch(count).ir("atomics demoted")) == owned
    want = np.bincount(cell(*np.indices((N, N))).ravel(), minlength=2 * N * N)
    np.testing.assert_array_equal(x.to_numpy(), want)


@pytest.mark.parametrize(("stride", "owned"), [(2, True), (1, False)])
def test_two_updates_are_owned_only_if_iterations_cannot_overlap(stride, owned):
    x = ti.field(ti.i32, 2 * N * N + 1)

    @ti.kernel
    def count():
        for i in range(N * N):
            x[stride * i] += 1
            x[stride * i + 1] += 1

    assert ("atomic" not in Launch(count).ir("atomics demoted")) == owned
    assert x.to_numpy().sum() == 2 * N * N


def test_updates_of_one_cell_become_reductions_of_their_own_kinds():
    x, box = ti.field(ti.f32, N * N), ti.field(ti.f32, 3)
    values = np.random.default_rng(0).normal(size=N * N).astype(np.float32)
    x.from_numpy(values)

    @ti.kernel
    def measure():
        for i in x:
            ti.atomic_min(box[0], x[i])
            ti.atomic_max(box[1], x[i])
            box[2] += x[i]

    prologue, _, rest = Launch(measure).ir("atomics demoted").partition("parallel")
    assert [line.split(": ")[1] for line in prologue.splitlines() if "accumulator" in line] == [
        "f32 = accumulator min",
        "f32 = accumulator max",
        "f64 = accumulator add",
    ]
    assert rest.count("accumulate") == 3
    np.testing.assert_allclose(
        box.to_numpy(), [values.min(), values.max(), values.sum(dtype=float)], rtol=1e-6
    )


def test_a_counter_whose_old_value_is_used_stays_atomic_and_hands_out_each_slot_once():
    count, slots = ti.field(ti.i32, ()), ti.field(ti.i32, N * N)

    @ti.kernel
    def collect():
        for i in range(N * N):
            if i % 3 == 0:
                slots[ti.atomic_add(count[None], 1)] = i

    launch = Launch(collect)
    assert "accumulate" not in launch.ir("atomics demoted")
    assert "`count` stays atomic" in launch.notes
    assert sorted(slots.to_numpy()[: count[None]]) == list(range(0, N * N, 3))


def test_an_owned_cell_lives_in_a_local_during_an_inner_loop():
    x = ti.field(ti.i32, 8)

    @ti.kernel
    def triangle(n: int):
        for i in x:
            for j in range(n):
                x[i] += i * j

    loop = Launch(triangle, 5).ir("atomics demoted").partition("for ^")[2].splitlines()
    assert [line.split()[0] for line in loop if "@x" in line] == ["store"]
    assert x.to_numpy().tolist() == [10 * i for i in range(8)]


def test_the_ablation_keeps_every_atomic():
    total = ti.field(ti.i32, ())

    @ti.kernel
    def count():
        for _ in range(N * N):
            total[None] += 1

    assert "update add @total" in Launch(count, without=frozenset({"demote_atomics"})).fast_path()
    assert total[None] == N * N


def test_a_cell_out_of_range_reads_as_zero_even_while_it_lives_in_a_local():
    x, seen = ti.field(ti.i32, 4), ti.field(ti.i32, 8)

    @ti.kernel
    def overrun(n: int):
        for i in seen:
            for _ in range(n):
                x[i] += 1
                seen[i] = x[i]

    with pytest.raises(IndexError):
        overrun(3)
    assert seen.to_numpy().tolist() == [3] * 4 + [0] * 4
