import re

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.ir import ops
from labkit.compiler.pipeline import stages
from labkit.compiler.schedule.vectors import lane_count
from tests.compiler.stages import Launch
from tests.compiler.targets import AVX2, AVX512


@pytest.mark.parametrize(
    ("index", "target", "lanes"),
    [("own", AVX512, 32), ("shifted", AVX512, 32), ("loaded", AVX512, 16), ("loaded", AVX2, 16)],
)
def test_only_a_loop_that_gathers_by_loaded_indices_takes_fewer_lanes(index, target, lanes):
    x, y, table = (ti.field(ti.i32, 4096) for _ in range(3))

    @ti.kernel
    def copy():
        for i in x:
            if ti.static(index == "loaded"):
                x[i] = y[table[i] + 1]
            elif ti.static(index == "shifted"):
                x[i] = y[i + table[0]]
            else:
                x[i] = y[i] + table[i]

    recipe = Launch(copy).program.executable.recipe
    kernel = dict(stages(recipe.kernel, recipe.options, target))["maths expanded"]
    (loop,) = (op for op in kernel.body.walk() if isinstance(op, ops.Parallel))
    assert lane_count(loop.body, 4096, target, is_nested=False) == lanes


@pytest.mark.parametrize(("shift", "rounds", "is_one_block"), [(1, 0, True), (0, 0, False), (1, 4, False)])
def test_a_light_stencil_takes_small_sparse_blocks_one_at_a_time(shift, rounds, is_one_block):
    x, y = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.ij, 8).dense(ti.ij, 2).place(x, y)
    values = np.random.default_rng(0).uniform(1, 2, (16, 16)).astype(np.float32)
    x.from_numpy(values)

    @ti.kernel
    def smooth():
        for i, j in y:
            value = x[i - shift, j] + x[i, j + shift]
            for _ in ti.static(range(rounds)):
                value = ti.exp(-value)
            y[i, j] = value

    vectorized = Launch(smooth, target=AVX512).ir("vectorized")
    assert (max(map(int, re.findall(r"f32x(\d+)", vectorized))) <= 8) == is_one_block
    padded = np.pad(values, 1)
    want = padded[1 - shift : 17 - shift, 1:17] + padded[1:17, 1 + shift : 17 + shift]
    for _ in range(rounds):
        want = np.exp(-want)
    np.testing.assert_allclose(y.to_numpy(), want, rtol=1e-5)
