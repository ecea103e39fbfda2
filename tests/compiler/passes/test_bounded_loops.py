"""Indices wrap like all integers, and that costs nothing in loops where they cannot."""

import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch


def test_iterations_whose_indices_wrap_to_one_cell_all_add_to_it(backend):
    x = ti.field(int, 4)

    @ti.kernel
    def count():
        for i in range(64):
            key = i << 30
            if key == 0:
                x[key] += 1

    count()
    assert x[0] == 16


@ti.kernel
def advance(x: ti.types.ndarray(), begin: int, end: int):
    for i in range(begin, end):
        for k in ti.static(range(4)):
            x[4 * i + k] += k


def test_a_flattened_array_needs_no_atomics():
    x = np.zeros(400, np.int32)
    parallel, _, rest = Launch(advance, x, 0, 100).ir("atomics demoted").rpartition("task:")
    assert "parallel" in parallel and "parallel" not in rest and "atomic" not in parallel + rest
    assert x.tolist() == [0, 1, 2, 3] * 100


def test_bounds_at_which_its_indices_wrap_take_the_other_version(backend):
    x = np.zeros(400, np.int32)
    advance(x, 1 << 30, (1 << 30) + 100)
    assert x.tolist() == [0, 1, 2, 3] * 100


@pytest.mark.parametrize(
    ("index", "n"), [("(i + 16) << 30", 0), ("n - i", -(2**31) + 3), ("n + i - (2**31 - 5)", -(2**31))]
)
def test_an_index_into_an_array_wraps(index, n, run_cell):
    source = f"""
        @ti.kernel
        def read(out: ti.types.ndarray(), a: ti.types.ndarray(), n: int):
            for i in out:
                out[i] = a[{index}]
        """
    out, a = np.zeros(64, np.int32), np.arange(1, 97, dtype=np.int32)
    run_cell(source)["read"](out, a, n)
    wrapped = eval(index, {"i": np.arange(64), "n": n}).astype(np.int32)
    assert out.tolist() == [a[at] if 0 <= at < len(a) else 0 for at in wrapped]
