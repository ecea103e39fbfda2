"""The code that cooperating loops become: whole vectors on the CPU, and plain barriers on a GPU."""

import re

import numpy as np
import pytest

import labkit as ti
from benchmarks import simt as programs
from tests.compiler.stages import Launch
from tests.compiler.targets import AVX2


@pytest.mark.parametrize("name", ["matrix_product", "reduction", "scan"])
def test_each_segment_is_a_vector_loop_without_gathers_inside_a_parallel_loop_over_blocks(name):
    case = getattr(programs, name)(256)
    launch = Launch(case.step, target=AVX2, without=frozenset({"serial_short_loops"}))

    assert np.allclose(case.result.to_numpy(), case.expected, rtol=1e-4)
    assert not launch.notes and all(plan.lanes >= 8 and plan.threads == 2 for plan in launch.plans)
    vectors = launch.ir("vectorized")
    assert "chunks" in vectors and "each_lane" not in vectors and re.search(r"f32x\d+ = add", vectors)


def test_uniform_control_costs_no_vote_and_only_the_sum_is_kept_for_each_thread():
    launch = Launch(programs.matrix_product(528).step)

    kept = re.findall(r"store (@locals\S*)\[", launch.ir("blocks of threads formed"))
    source = launch.program.executable.recipe.cuda_c()
    assert len(set(kept)) == 1
    assert source.count("__shared__ f32") == 2 and "__syncthreads_count" not in source


@pytest.mark.parametrize(("row", "is_masked"), [(64, False), (48, True)])
def test_threads_are_tested_for_existing_only_if_the_last_block_may_not_be_full(row, is_masked):
    x = ti.field(ti.i32, (3, row))

    @ti.kernel
    def count(rows: int):
        ti.loop_config(block_dim=32)
        for i, j in ti.ndrange(rows, row):
            x[i, j] = ti.simt.block.sync_count_nonzero(1)

    assert (" if " in Launch(count, 3).ir("blocks of threads formed")) == is_masked
    assert x.to_numpy().ravel().tolist() == [32] * 128 + ([16] * 16 if is_masked else [32] * 64)


def test_an_update_of_a_thread_s_own_shared_cell_is_not_atomic():
    source = Launch(programs.reduction(32).step).program.executable.recipe.cuda_c()

    assert "shared[" in source and "atomicAdd(&shared" not in source
