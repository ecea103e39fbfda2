import pytest

import labkit as ti
from labkit.compiler.cpu.lane_count import best_count
from labkit.compiler.cpu.target import Target
from labkit.compiler.ir import ops
from labkit.compiler.pipeline import cpu_stages
from tests.compiler.stages import Launch

AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2")
AVX512 = Target("x86_64-unknown-linux-gnu", "znver4", "+avx2,+avx512f")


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
    kernel = dict(cpu_stages(recipe.kernel, recipe.options, target))["maths expanded"]
    (loop,) = (op for op in kernel.body.walk() if isinstance(op, ops.Parallel))
    assert best_count(loop.body, 4096, target, is_nested=False, fast_math=True) == lanes
