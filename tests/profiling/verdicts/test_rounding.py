"""Which differences between floats count as rounding."""

import numpy as np
import pytest

import labkit as ti
from labkit.profiling import Experiment

pytestmark = pytest.mark.filterwarnings("ignore:.* has no effect")

N = 512
RANDOM = np.random.default_rng(0).random((N, N), np.float32)


def matches(setup, **values):
    rows = Experiment(setup, counters="off").sweep(**values)
    assert rows.error.isna().all(), rows.error.tolist()
    return set(rows.matches)


@pytest.mark.parametrize(
    ("sentinel", "amount", "in_place"),
    [(1e9, 1, True), (1e10, 1, False), (1e9, 100, False), (1e9, 1000, False)],
)
def test_sentinels_do_not_hide_a_flipped_sign(sentinel, amount, in_place):
    def setup(sign=1):
        old = ti.field(float, N)
        new = old if in_place else ti.field(float, N)
        old.from_numpy(np.where(np.arange(N) % 50, sentinel, RANDOM[0]))

        @ti.kernel
        def offset():
            for i in old:
                new[i] = old[i] + sign * amount

        return offset

    assert matches(setup, sign=[-1]) == {False}


def test_sentinels_do_not_hide_a_sweep_in_another_order():
    def setup():
        distance = ti.field(float, (16, 16))
        distance.fill(1e9)
        distance[0, 1] = distance[1, 0] = distance[2, 0] = 1

        @ti.kernel
        def sweep():
            for i, j in distance:
                if i == 1 and j == 0:
                    distance[i, j] = distance[0, 1] + 1
                elif i == 0 and j == 1:
                    distance[i, j] = 5

        return sweep

    assert matches(setup, layout=["column_major"], threads=[1]) == {False}


@pytest.mark.parametrize("as_array", [False, True])
def test_a_large_component_does_not_hide_a_small_one(as_array):
    def setup(sign=1):
        state = np.zeros((N, 2), np.float32) if as_array else ti.Vector.ndarray(2, float, N)

        @ti.kernel
        def fill(out: ti.types.ndarray(ti.math.vec2)):
            for i in out:
                out[i] += ti.Vector([1e5 + i, sign * 0.5])

        return lambda: fill(state)

    assert matches(setup, sign=[-1]) == {False}


@pytest.mark.parametrize("summed", [False, True])
@pytest.mark.parametrize("target", ["second buffer", "next time", "in place after a warm-up"])
def test_a_small_change_is_seen_wherever_it_goes(target, summed):
    def setup(sign=1):
        x, y, forces = ti.field(float, (2, N)), ti.field(float, (2, N)), ti.field(float, 8)
        x.from_numpy(np.stack([200 + RANDOM[0], np.zeros(N)]))
        forces.fill(9.8 / 8)

        @ti.kernel
        def fall():
            for i in range(N):
                force = 9.8
                if ti.static(summed):
                    force = 0.0
                    for j in range(8):
                        force += forces[j]
                if ti.static(target == "second buffer"):
                    y[0, i] = x[0, i] + sign * force * 1e-3
                elif ti.static(target == "next time"):
                    x[1, i] = x[0, i] + sign * force * 1e-3
                else:
                    x[0, i] += sign * force * 2e-4

        if target == "in place after a warm-up":
            fall()
        return fall

    assert matches(setup, sign=[-1]) == {False}


def test_without_a_sum_only_the_last_digits_may_differ():
    def setup(shift=0.01, divides=False):
        x, y, total = ti.field(float, N), ti.field(float, N // 2), ti.field(float, ())
        x.from_numpy(RANDOM[0])

        @ti.kernel
        def restrict():
            for i in y:
                part = (
                    (x[2 * i] - x[2 * i + 1]) / 3 if ti.static(divides) else x[2 * i] / 3 - x[2 * i + 1] / 3
                )
                y[i] = part + (1000 + shift if i % 2 else 0)
                total[None] += x[i]

        return restrict

    assert matches(setup, divides=[True]) == {True}
    assert matches(setup, shift=[-0.01]) == {False}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(("dtype", "level"), [(ti.f64, 0), (ti.f32, 100)])
def test_a_sum_in_another_order_rounds_as_its_type_and_its_inputs_do(dtype, level, in_place):
    def setup(scale=1.0):
        x = ti.field(dtype, (N, N))
        y = x if in_place else ti.field(dtype, (N, N))
        x.from_numpy(level + RANDOM / 10)

        @ti.kernel
        def centre():
            for i in range(N):
                total = 0.0
                for j in range(N):
                    total += ti.cast(x[i, j], ti.f32)
                for j in range(N):
                    y[i, j] = x[i, j] - scale * total / N

        return centre

    lab = Experiment(setup, counters="off")
    rows = lab.sweep(layout=["column_major"], without=["none", "vectorize"])
    assert rows.matches.all() and rows.max_error.max() > 0
    assert not lab.run(scale=1.001).matches[0]


USES = {
    "printed": print,
    "key": lambda value: len({value: None}),
    "condition": lambda value: print("many" if value > 100 else "few"),
}


@pytest.mark.parametrize("use", USES)
def test_what_a_kernel_returns_is_compared_whatever_the_step_does_with_it(use):
    def setup(calls=1):
        x = ti.field(float, 256)
        x[0] = 1

        @ti.kernel
        def count() -> int:
            cells = 0
            for _ in x:
                cells += 1
            return cells

        return lambda: [USES[use](count()) for _ in range(calls)].pop()

    lab = Experiment(setup, counters="off")
    assert lab.sweep(layout=["blocked:8", "pointer:8"]).matches.tolist() == [True, False]
    assert lab.results.match_note[2] == "differs in the value of count()"
    assert "not compared, as only one run has it: the value of count()" in lab.run(calls=2).match_note[0]


def test_forces_that_cancel_match_in_another_order_and_a_wrong_one_does_not():
    def setup(backwards=False, wrong=0.0):
        n = 600
        force = ti.field(ti.f32, n)

        @ti.kernel
        def pull():
            ti.loop_config(serialize=True)
            for k in range(3 * n):
                at = 3 * n - 1 - k if backwards else k
                cell, term = at // 3, at % 3
                size = 1000.1 + 0.37 * cell
                force[cell] += ti.select(term == 0, size, ti.select(term == 1, -0.3 * size, -0.7 * size))
                force[cell] += ti.select(cell % 2 == 0, 0, 300.0) + wrong

        return pull

    lab = Experiment(setup, counters="off")

    (row,) = lab.run(backwards=True).itertuples()
    assert row.matches and row.max_error > 0
    assert not lab.run(wrong=0.1).matches.any()
