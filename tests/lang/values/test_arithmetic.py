import math
import operator
import warnings

import numpy as np
import pytest

import labkit as ti

pytestmark = pytest.mark.usefixtures("backend")
INTEGERS = [ti.i8, ti.u8, ti.i16, ti.u16, ti.i32, ti.u32, ti.i64, ti.u64]


def mapped(functions, *arrays, dtype):
    """Each function of the arrays, element by element, in one kernel."""
    out = np.zeros((len(functions), len(arrays[0])), dtype)

    @ti.kernel
    def apply(out: ti.types.ndarray(), a: ti.types.ndarray(), b: ti.types.ndarray()):
        for i in a:
            for k, function in ti.static(enumerate(functions)):
                out[k, i] = function(a[i], b[i]) if ti.static(len(arrays) == 2) else function(a[i])

    apply(out, arrays[0], arrays[-1])
    return out


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operators_wrap_and_round_as_numpy_does(dtype):
    rng = np.random.default_rng(0)
    a, b = rng.integers(dtype.min, dtype.max, (2, 21), dtype.numpy, endpoint=True)
    b[:7], b[b == 0] = b[:7] >> dtype.bits - 4 | 1, 1
    names = ["add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "lt", "le", "gt", "ge", "eq", "ne"]
    functions = [getattr(operator, name) for name in names]
    functions += [lambda a, b: a << (b & 7), lambda a, b: a >> (b & 7), lambda a, b: a ** (b & 7)]
    functions += [lambda a, b: -a, lambda a, b: ~a, lambda a, b: abs(a), lambda a, b: a**3]
    expected = [function(a, b).astype(dtype.numpy) for function in functions]
    np.testing.assert_array_equal(mapped(functions, a, b, dtype=dtype.numpy), expected)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_float_functions_agree_with_numpy(dtype, rtol):
    a, b = np.random.default_rng(1).uniform(0.1, 0.9, (2, 19)).astype(dtype)
    names = ["sin", "cos", "tan", "asin", "acos", "tanh", "exp", "log", "sqrt", "floor", "ceil"]
    got = mapped([getattr(ti, name) for name in names] + [ti.rsqrt], a, dtype=dtype)
    np.testing.assert_allclose(got, [*(getattr(np, name)(a) for name in names), a**-0.5], rtol=rtol)
    got = mapped([ti.atan2, ti.pow, ti.min, ti.max, operator.truediv], a, b, dtype=dtype)
    np.testing.assert_allclose(
        got, [np.atan2(a, b), a**b, np.minimum(a, b), np.maximum(a, b), a / b], rtol=rtol
    )


def test_division_rounds_down_and_raw_division_truncates():
    a, b = np.array([7, -7, 7, -7], np.int32), np.array([2, 2, -2, -2], np.int32)
    got = mapped([ti.raw_div, ti.raw_mod, operator.truediv], a, b, dtype=np.float32)
    np.testing.assert_array_equal(got, [[3, -3, -3, 3], [1, -1, 1, -1], a / b])
    a, b = a + np.float32(0.5), b.astype(np.float32)
    got = mapped([operator.floordiv, operator.mod, ti.raw_mod], a, b, dtype=np.float64)
    np.testing.assert_array_equal(got, [a // b, a % b, np.fmod(a, b)])


def test_powers():
    a, n = np.array([2, -3, 0.5, 10], np.float32), np.array([-2, 3, 0, 5], np.int32)
    np.testing.assert_array_equal(mapped([operator.pow], a, n, dtype=np.float32), [[0.25, -27, 1, 1e5]])
    powers = [
        lambda a: a**2.0,
        lambda a: a**-1,
        lambda a: a**0,
        lambda a: abs(a) ** 0.5,
        lambda a: abs(a) ** 1.5,
    ]
    np.testing.assert_allclose(mapped(powers, a, dtype=np.float32), [f(a) for f in powers], rtol=1e-6)
    with pytest.raises(ti.TaichiAssertionError, match="negative power -2"):
        mapped([operator.pow], n, n, dtype=np.int32)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_frexp(dtype):
    info = np.finfo(dtype)
    a = np.array([0, 8, -0.3, info.max, info.tiny, info.smallest_subnormal * 3, np.inf], dtype)
    got = mapped([lambda a: ti.frexp(a)[0], lambda a: ti.frexp(a)[1]], a, dtype=np.float64)
    np.testing.assert_array_equal(got, np.transpose([math.frexp(value) for value in a]))


@pytest.mark.parametrize(
    ("expression", "shown"),
    [
        ("ti.i8(100) + ti.i8(100)", "-56"),
        ("ti.u8(200) + 100", "300"),
        ("ti.u32(1) - ti.i32(2)", "4294967295"),
        ("ti.i64(1) + ti.f32(0.5)", "1.500000"),
        ("ti.u8(200) << 1", "144"),
        ("ti.u8(20) ** 2", "144"),
        ("ti.u8(3) / ti.u8(2)", "1.500000"),
        ("(x[0] < 1) + (x[1] < 1) + (x[2] < 1)", "3"),
        ("ti.max(x[0] < 1, x[0] > 1), ti.min(x[0] < 1, x[0] > 1)", "1 0"),
        ("f'{ti.f64(1) * 0.1:.17f} {ti.cast(0.1, ti.f64):.17f}'", "0.10000000000000001 0.10000000000000001"),
        ("f'{ti.f32(1) * 0.1:.10f}'", "0.1000000015"),
        ("(1 << 40) >> 38", "4"),
        ("ti.i64(1) + (1 << 40), ti.u32(7) & 0xFFFFFFFE", "1099511627777 6"),
        ("ti.round(x[0] + 2.5), ti.round(x[0] - 0.5), ti.floor(x[0] - 0.5, int)", "3.000000 -1.000000 -1"),
        ("int(x[0] - 2.7), float(y[0, 0]), bool(y[0, 0] + 2), ti.cast(300, ti.u8)", "-2 0.000000 1 44"),
        ("ti.bit_cast(x[0] + 1, ti.u32), ti.bit_shr(y[0, 0] - 1, 28)", "1065353216 15"),
        ("y[0, 0] or 5, (y[0, 0] + 3) and 7, y[0, 0] and 7, not y[0, 0]", "5 7 0 1"),
        ("ti.select(y[0, 0], 1, 2.5), 1 if y[0, 0] == 0 else 2.5", "2.500000 1.000000"),
        ("min(y[0, 0], 3, -1), max([x[0], 2]), sum([x[0], 1]), any([y[0, 0], 1])", "-1 2.000000 1.000000 1"),
        ("ti.sqrt(-1.0), ti.log(0), x[0] / 0, 1 / x[0], x[0] / 0 == x[0] / 0", "nan -inf nan inf 0"),
        ("ti.zero(v[0]), ti.one(y[0, 0])", "[0.000000, 0.000000, 0.000000] 1"),
        ("np.float32(2) * x[0] + np.int64(3), ti.f16(0.1) + ti.f16(1)", "3.000000 1.099609"),
    ],
)
def test_types_and_values(run_body, capsys, expression, shown):
    run_body(f"print({expression})")
    assert capsys.readouterr().out == shown + "\n"


def test_literals_follow_the_default_types():
    @ti.kernel
    def third(n: int) -> tuple[float, int, ti.math.vec2]:
        return n / 3, n * n, ti.math.vec2(0.1)

    ti.init(default_fp=ti.f64, default_ip=ti.i64)
    quotient, square, pair = third(1 << 20)
    assert (quotient, square, list(pair)) == (2**20 / 3, 1 << 40, [0.1, 0.1])
    ti.init()
    assert third(1 << 20)[:2] == (np.float32(2**20 / 3), 0)


def test_a_variable_keeps_its_first_type_and_warns_of_loss():
    @ti.kernel
    def convert(value: float) -> tuple[float, float, float]:
        whole, scaled, added = 0, 3, 1
        whole = value
        scaled *= 0.5
        added += -0.5
        return whole, scaled, added

    with pytest.warns(ti.PrecisionWarning, match="converts .* to i32") as caught:
        assert convert(2.75) == (2, 1, 1)
    assert [warning.filename for warning in caught] == [__file__] * 3


def test_lossless_assignments_do_not_warn(run_body):
    with warnings.catch_warnings(action="error"):
        names = run_body("a = 0.0\na = y[0, 0] + 1\nb = 0\nb = 2.0\nb += a < 2\nx[0] = ti.f64(a + b)")
    assert names["x"][0] == 4


@pytest.mark.parametrize("expression", ["7 // y[0, 0]", "7 % y[0, 0]", "ti.raw_div(7, y[0, 0])"])
def test_integer_division_by_zero_raises_at_its_line(run_body, expression):
    with pytest.raises(ZeroDivisionError, match=r":3: integer division"):
        run_body(f"y[1, 1] = {expression}")


def test_random_numbers_follow_the_seed_and_their_distribution():
    samples = ti.Vector.field(2, ti.f32, 1500)

    @ti.kernel
    def draw():
        for i in samples:
            samples[i] = ti.random(), ti.randn()

    def drawn(seed):
        ti.init(random_seed=seed)
        draw()
        return samples.to_numpy()

    first = drawn(1)
    np.testing.assert_array_equal(first, drawn(1))
    assert (first != drawn(2)).mean() > 0.99
    np.testing.assert_allclose([first.mean(0), first.std(0)], [[0.5, 0], [12**-0.5, 1]], atol=0.08)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_float_remainder_never_has_the_wrong_sign(backend, sign):
    step = sign * np.float32(0.1)
    values = np.arange(1, 301, dtype=np.float32) * step
    out = np.zeros((300, 3), np.float32)

    @ti.kernel
    def remainders(a: ti.types.ndarray(), b: float, huge: float, out: ti.types.ndarray()):
        for i in a:
            out[i, 0], out[i, 1], out[i, 2] = a[i] % b, ti.raw_mod(a[i], b), a[i] % huge

    remainders(values, step, sign * np.inf, out)
    assert np.all((sign * out[:, :2] >= 0) & (sign * out[:, :2] <= 0.1001))
    np.testing.assert_array_equal(out[:, 2], values)
