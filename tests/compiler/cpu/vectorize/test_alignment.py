import numpy as np
import pytest

from labkit.compiler.cpu.vectorize import parallel_loops
from labkit.compiler.cpu.vectorize.alignment import Alignment, alignment
from tests.compiler.stages import Launch

SWEEP = "new[i, j] = old[i, j - 1] + old[i, j + 1] + old[i - 1, j]"


@pytest.fixture
def chosen(run_cell, monkeypatch):
    """Runs a loop on 16 lanes, checks it against scalar code, and gives its alignment."""

    def run(loop, columns=128):
        cell = run_cell(f"""
        n = {columns}
        old, new, total = ti.field(ti.i32, (6, n)), ti.field(ti.i32, (6, n)), ti.field(ti.i32, ())
        old.from_numpy(np.random.default_rng(0).integers(0, 99, (6, n), np.int32))
        @ti.kernel
        def sweep():
            {loop}
        """)
        found, results = [], []
        monkeypatch.setattr(parallel_loops, "alignment", lambda *a: found.append(alignment(*a)) or found[-1])
        for options in ({"lanes": 16}, {"without": frozenset({"vectorize"})}):
            cell["new"].fill(7), cell["total"].fill(0)
            Launch(cell["sweep"], **options)
            results.append(np.append(cell["new"].to_numpy(), cell["total"][None]))
        np.testing.assert_array_equal(*results)
        return found[0]

    return run


@pytest.mark.parametrize(
    "loop",
    [
        f"for i, j in ti.ndrange((1, 5), (1, n - 1)): {SWEEP}",
        "for i, j in ti.ndrange(4, n - 2): new[i + 1, j + 1] = old[i + 1, j] + old[i, j + 1]",
        f"for i in range(1, 5):\n                for j in range(1, n - 1): {SWEEP}",
    ],
)
def test_the_strips_of_a_stencil_are_aligned_and_overlap(chosen, loop):
    assert chosen(loop) == Alignment(skew=1, overlaps=True)


@pytest.mark.parametrize(
    ("body", "columns", "expected"),
    [
        (SWEEP, 103, Alignment(0, overlaps=True)),  # Each row begins elsewhere.
        (f"if old[i, j] > 50: {SWEEP}", 128, Alignment(3, overlaps=True)),
        ("new[i, j] += old[i, j]", 128, Alignment()),
        ("new[i, j] += old[i, j]", 1024, Alignment(3)),
        (f"{SWEEP}; total[None] += old[i, j]", 1024, Alignment(3)),
        ("new[i, j] = old[i, j // 2]", 1024, Alignment()),
    ],
)
def test_an_iteration_runs_twice_only_if_that_changes_nothing(chosen, body, columns, expected):
    loop = f"for i, j in ti.ndrange((1, 5), (3, n - 2)):\n                {body}"
    assert chosen(loop, columns) == expected
