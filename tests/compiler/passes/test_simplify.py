import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch


def test_a_short_circuit_of_index_tests_becomes_one_range_test():
    x = ti.field(ti.i32, 10)

    @ti.kernel
    def mark():
        for i in x:
            if i > 0 and i < 9:
                x[i] = 1

    assert Launch(mark).ir("simplified").splitlines() == [
        "  parallel follows=@x %i in 0:10:",
        "    %1: u1 = within %i, 1, 8",
        "    if %1:",
        "      store @x[%i], 1",
    ]
    assert x.to_numpy().tolist() == [0, *[1] * 8, 0]


def test_a_branch_that_could_raise_is_not_run_ahead():
    @ti.kernel
    def safe(a: int, b: int) -> int:
        return a // b if b != 0 else -1

    launch = Launch(safe, 7, 0)
    assert launch.result == -1
    assert Launch(safe, 7, 2).result == 3


@pytest.mark.parametrize(("trips", "loops_left"), [(3, 0), (300, 1)])
def test_only_short_loops_are_unrolled(trips, loops_left):
    @ti.kernel
    def total(start: int) -> int:
        s = start
        for _ in range(1):
            for k in range(trips):
                s = s * 3 + k
        return s

    ti_total = Launch(total, 1)
    want = 1
    for k in range(trips):
        want = ti.i32.wrap(want * 3 + k)
    assert (ti_total.ir("simplified").count("for ^"), ti_total.result) == (loops_left, want)


@pytest.mark.parametrize("writes", [False, True])
def test_a_load_leaves_an_inner_loop_unless_the_loop_writes_its_field(writes):
    x, y = ti.field(ti.i32, 4), ti.field(ti.i32, 4)
    x.fill(1)

    @ti.kernel
    def repeat(n: int):
        for i in x:
            s = 0
            for _ in range(n):
                s += x[i]
                if ti.static(writes):
                    x[i] = s
            y[i] = s

    before, _, inside = Launch(repeat, 3).ir("simplified").partition("for ^")
    assert ("load @x" in before, "load @x" in inside) == (not writes, writes)
    assert y[0] == (4 if writes else 3)


def test_bounds_checks_remain_only_where_the_analysis_cannot_decide():
    u, v = ti.field(ti.f32, 16), ti.field(ti.f32, 16)

    @ti.kernel
    def shift(by: int):
        for i in u:
            if i < 15:
                u[i + 1] = 1
            v[(i + by) % 16] = 2
        u[by] = 3

    checks = [line for line in Launch(shift, 0).ir("simplified").splitlines() if "check" in line]
    assert len(checks) == 1
    assert checks[0].endswith("%by")
    np.testing.assert_array_equal(u.to_numpy(), [3, *[1] * 15])


def test_a_loop_over_an_array_needs_no_check_on_that_array():
    @ti.kernel
    def double(a: ti.types.ndarray()):
        for i in a:
            a[i] *= 2

    values = np.arange(21, dtype=np.float32)
    assert "check" not in Launch(double, values).ir("simplified")
    np.testing.assert_array_equal(values, 2 * np.arange(21))
