import itertools
import operator

import numpy as np
import pytest

import labkit as ti

OPERATORS = {"Addition": operator.add, "Subtraction": operator.sub, "Multiplication": operator.mul}


@pytest.mark.parametrize("dtype", [ti.i8, ti.u32, ti.i64], ids=str)
def test_debug_reports_exactly_the_operators_that_overflow(backend, capsys, dtype):
    ti.init(debug=True)
    edges = {dtype.min, dtype.min + 1, dtype.wrap(-1), 0, 1, 2, dtype.max // 2 + 1, dtype.max}

    @ti.kernel
    def combine(a: dtype, b: dtype) -> ti.types.vector(4, dtype):
        return [a + b, a - b, a * b, a << 1]

    for a, b in itertools.product(edges, repeat=2):
        exact = {name: function(a, b) for name, function in OPERATORS.items()} | {"Shift left": a << 1}
        assert list(combine(a, b)) == [dtype.wrap(each) for each in exact.values()]
        ti.sync()
        out = capsys.readouterr().out
        reported = [name for name in exact if f"{name} overflow detected" in out]
        assert reported == [name for name, each in exact.items() if dtype.wrap(each) != each], (a, b)


@pytest.mark.parametrize(("options", "notices"), [({"debug": True}, 2), ({"check_out_of_bound": True}, 0)])
def test_only_debug_reports_and_it_shows_the_line(capsys, options, notices):
    ti.init(**options)

    @ti.kernel
    def double(values: ti.types.ndarray(ti.math.ivec2, 1)):
        for i in values:
            values[i] = values[i] * 2

    double(np.array([[1, 2**30], [2, 3], [-(2**31), 0]], np.int32))
    assert capsys.readouterr().out.count("values[i] = values[i] * 2") == notices
