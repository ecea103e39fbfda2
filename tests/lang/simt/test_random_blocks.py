"""Random cooperating loops against their NumPy models. `LABKIT_SIMT_SEEDS=500` runs more."""

import os

import numpy as np
import pytest

import labkit as ti
from tests.lang.simt.random_blocks import DivergentBarrierError, Program


@pytest.mark.parametrize("seed", range(int(os.environ.get("LABKIT_SIMT_SEEDS", "6"))))
def test_a_random_loop_gives_what_its_model_does(seed, backend, run_cell):
    program = Program(seed)
    run = run_cell(program.source)["run"]
    for p in (0, 3):
        same = (np.arange(program.threads, dtype=np.int32) // program.size + seed) * (p + 1)
        out = np.zeros(program.threads, np.int32)
        try:
            expected = program.expected(same, p)
        except DivergentBarrierError:
            with pytest.raises(ti.TaichiRuntimeError, match="reach this barrier"):
                run(same, out, p)
        else:
            run(same, out, p)
            assert out.tolist() == expected.tolist(), program.source
