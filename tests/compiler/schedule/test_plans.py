import re

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.cuda.c_module import print_module
from labkit.compiler.ir.loop_plan import LoopPlan
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.pipeline import stages
from labkit.compiler.schedule.gpu_target import GpuTarget
from tests.compiler.stages import Launch

N = 200
VALUES = np.random.default_rng(0).integers(0, 50, (N, N)).astype(np.float32)


def stencil(**choices):
    x, y = ti.field(ti.f32, (N, N)), ti.field(ti.f32, (N, N))
    x.from_numpy(VALUES)

    @ti.kernel
    def step():
        ti.loop_config(**choices)
        for i, j in y:
            y[i, j] = x[i, j - 1] + x[i, j + 1]

    padded = np.pad(VALUES, 1)
    return step, y, padded[1:-1, :-2] + padded[1:-1, 2:]


def rows(**choices):
    x, y = ti.field(ti.f32, (N, N)), ti.field(ti.f32, (N, N))
    x.from_numpy(VALUES)

    @ti.kernel
    def step():
        ti.loop_config(**choices)
        for i in range(N):
            for j in range(N):
                y[i, j] = 2 * x[i, j]

    return step, y, 2 * VALUES


def histogram(**choices):
    x, counts = ti.field(ti.f32, (N, N)), ti.field(ti.f32, 1 << 20)
    x.from_numpy(VALUES)

    @ti.kernel
    def step():
        ti.loop_config(**choices)
        for i, j in x:
            counts[int(x[i, j])] += 1

    return step, counts, np.bincount(VALUES.ravel().astype(int), minlength=1 << 20)


def blocks(**choices):
    x = ti.field(ti.f32)
    ti.root.pointer(ti.ij, N // 8).dense(ti.ij, 8).place(x)
    x.from_numpy(VALUES)

    @ti.kernel
    def step():
        ti.loop_config(**choices)
        for i, j in x:
            x[i, j] *= 3

    return step, x, 3 * VALUES


def run(program, overrides=None, **choices):
    step, result, expected = program(**choices)
    launch = Launch(step, **overrides or {})
    assert np.array_equal(result.to_numpy(), expected)
    return launch


CHOICES = [
    (stencil, "lanes", 1),
    (stencil, "lanes", 4),
    (stencil, "unroll", 3),
    (stencil, "tile", (8, 16)),
    (stencil, "block_dim", 64),
    (stencil, "versions", "one"),
    (stencil, "versions", "scalar_edges"),
    (rows, "vector_loop", "outer"),
    (rows, "lanes", 4),
    (rows, "unroll", 2),
    (histogram, "privatize", True),
    (blocks, "lanes", 4),
]


@pytest.mark.parametrize(("program", "choice", "value"), CHOICES)
def test_a_choice_is_carried_out_whether_the_kernel_or_the_lab_makes_it(program, choice, value):
    usual, hinted = run(program), run(program, **{choice: value})
    overridden = run(program, {choice: value})

    assert getattr(usual.plans[0], choice) != value == getattr(hinted.plans[0], choice)
    assert usual.ir("vectorized") != hinted.ir("vectorized")
    assert (hinted.ir("vectorized") == overridden.ir("vectorized")) == (choice != "block_dim")
    assert "not carried out" not in hinted.notes


def test_a_thread_claims_several_small_chunks_of_the_source_at_once_but_not_of_the_lab():
    def claimed(launch):
        return int(re.search(r"chunks \w+, (\d+)_i64", launch.ir("vectorized"))[1]) * launch.plans[0].lanes

    hinted, large = (claimed(run(stencil, block_dim=each)) for each in (64, 8192))
    assert hinted > 1000 and hinted % 64 == 0 and large == 8192
    assert claimed(run(stencil, {"block_dim": 64})) == 64


def test_the_lab_overrides_only_the_choices_that_it_names():
    (plan,) = run(stencil, {"lanes": 8}, lanes=4, unroll=2).plans
    assert (plan.lanes, plan.unroll) == (8, 2)


@pytest.mark.parametrize("program", [stencil, rows, blocks])
def test_the_plan_that_is_reported_gives_the_same_code_again(program):
    usual = run(program)
    again = run(program, usual.plans[0].choices())
    assert again.plans == usual.plans and again.ir("vectorized") == usual.ir("vectorized")


def test_without_private_copies_the_threads_and_their_atomics_stay():
    assert run(histogram).plans[0].threads == 1
    launch = run(histogram, privatize=False)
    assert launch.plans[0].threads == 2 and "stays atomic" in launch.notes


@pytest.mark.parametrize(
    ("program", "choice", "value", "reason"),
    [
        (stencil, "vector_loop", "inner", "no inner loop"),
        (stencil, "privatize", True, "no field"),
        (blocks, "tile", 4, "block by block"),
        (stencil, "tile", (2, 2, 2), "only 2 axes"),
    ],
)
def test_a_choice_that_cannot_be_made_says_why(program, choice, value, reason):
    notes = run(program, **{choice: value}).notes
    assert f"`{choice}=" in notes and reason in notes


def test_a_choice_never_breaks_the_order_of_iterations():
    x = ti.field(ti.i32, (40, 40))

    @ti.kernel
    def paths():
        ti.loop_config(lanes=16, unroll=2, tile=8, versions="one")
        for i, j in ti.ndrange(40, 40):
            x[i, j] = (x[i - 1, j + 1] + x[i, j - 1] + 1) % 1000

    launch, want = Launch(paths, threads=1), np.zeros((42, 42), int)
    for i, j in np.ndindex(40, 40):
        want[i + 1, j + 1] = (want[i, j + 2] + want[i + 1, j] + 1) % 1000
    assert np.array_equal(x.to_numpy(), want[1:-1, 1:-1])
    assert launch.plans[0].lanes == 1 and launch.plans[0].tile is None


def test_a_gpu_takes_tiles_blocks_and_unrolling_and_says_that_it_has_no_lanes():
    recipe = run(stencil, tile=16, block_dim=96, unroll=2, lanes=4).program.executable.recipe
    *_, (_, kernel) = stages(recipe.kernel, recipe.options, GpuTarget())
    remarks = print_module(kernel, recipe.options, GpuTarget()).remarks

    plans = [each.get("plan") for each in remarks if each.kind is Kind.PLAN]
    assert plans == [LoopPlan(tile=(16, 16), block_dim=96, unroll=2)]
    assert [each.get("choice") for each in remarks if each.kind is Kind.NOT_AS_PLANNED] == ["lanes"]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"lanes": 3}, "`lanes` must be one of 1, 2, 4"),
        ({"tile": (4, 0)}, "`tile` must be an integer from 1"),
        ({"tile": 2.0}, "`tile` must be an integer from 1"),
        ({"vector_loop": "j"}, "'outer', 'inner'"),
        ({"parallelize": 0}, "`parallelize` must be an integer from 1 to 1024"),
    ],
)
def test_a_wrong_value_lists_the_right_ones(choices, message):
    with pytest.raises(ti.TaichiCompilationError, match=message):
        stencil(**choices)[0]()
