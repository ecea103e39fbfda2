"""Each operation rounds once, as NumPy's does."""

import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import options

pytestmark = pytest.mark.usefixtures("backend")
every_float = pytest.mark.parametrize("real", [np.float16, np.float32, np.float64])


@every_float
def test_without_fast_math_no_product_is_fused(real):
    a, b, c = np.random.default_rng(0).normal(size=(3, 70)).astype(real)
    out = np.zeros((5, 70), real)

    @ti.kernel
    def run(a: ti.types.ndarray(), b: ti.types.ndarray(), c: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in a:
            out[0, i] = a[i] * b[i] + c[i]
            out[1, i] = c[i] - a[i] * a[i]
            out[2, i] = ti.Vector([a[i], b[i]]).cross(ti.Vector([b[i], c[i]]))
        for i in a:
            out[3, i] += a[i] * c[i]
            out[3, i] += b[i] * c[i]
        out[4, 0] = a[0] * a[1] - a[2] * a[3]

    with options(fast_math=False):
        run(a, b, c, out)
    np.testing.assert_array_equal(out[:4], [a * b + c, c - a * a, a * c - b * b, a * c + b * c])
    assert out[4, 0] == a[0] * a[1] - a[2] * a[3]


def test_an_f64_beside_a_tie_rounds_to_the_nearest_f16():
    halves = np.arange(0, 0x7C00, 157, dtype=np.uint16)
    ties = (halves.view(np.float16).astype(np.float64) + (halves + 1).view(np.float16)) / 2
    ties = np.append(ties, [65520, 1e300, 1e-300, np.inf])
    low_nan = np.array([0x7FF0_0000_0000_0001], np.uint64).view(np.float64)
    doubles = np.concatenate([np.nextafter(ties, 0), ties, -np.nextafter(ties, np.inf), low_nan])
    got = np.zeros(len(doubles), np.float16)

    @ti.kernel
    def narrow(source: ti.types.ndarray(), target: ti.types.ndarray()):
        for i in source:
            target[i] = ti.cast(source[i], ti.f16)

    narrow(doubles, got)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got, doubles.astype(np.float16))


@pytest.mark.parametrize(
    ("source", "value", "target", "nearest"),
    [
        (ti.f64, 1 + 2**-11 + 2**-30, ti.f16, 1 + 2**-10),
        (ti.i64, -(2**60 + 2**36 + 1), ti.f32, -(2**60 + 2**37)),
        (ti.u64, 2**63 + 3 * 2**39 - 1, ti.f32, 2**63 + 2**40),
    ],
    ids=str,
)
def test_every_way_into_a_narrow_float_rounds_once(source, value, target, nearest):
    wide = ti.field(source, 40)
    assigned, filled, loaded, copied, computed = (ti.field(target, 40) for _ in range(5))

    @ti.kernel
    def convert(narrowed: target, given: source) -> target:
        for i in wide:
            computed[i] = ti.cast(wide[i], target)
        computed[0], computed[1], computed[2] = narrowed, value, ti.cast(source(value), target)
        return ti.cast(given, target)

    wide.fill(value)
    assigned[0] = value
    filled.fill(value)
    loaded.from_numpy(wide.to_numpy())
    copied.copy_from(wide)
    assert [convert(value, value), assigned[0], filled[0], loaded[0], copied[0]] == [nearest] * 5
    assert computed.to_numpy().tolist() == [nearest] * 40


def test_an_integer_too_large_for_an_f16_becomes_infinite():
    x = ti.field(ti.f16, 3)

    @ti.kernel
    def assign():
        x[0] = 70_000

    assign()
    x[1], x[2] = -70_000, 10**400
    assert x.to_numpy().tolist() == [np.inf, -np.inf, np.inf]


def divisions(real, count=150):
    """Pairs of any magnitudes, quotients that are nearly whole, and special values."""
    rng, limits = np.random.default_rng(0), np.finfo(real)
    anything = rng.integers(0, 256, (2, count * limits.dtype.itemsize), np.uint8).view(real)
    divisors = rng.normal(size=count).astype(real)
    special = [0, limits.smallest_subnormal * 3, -0.1, 1, 3, 1e10, -limits.max, np.inf, -np.inf, np.nan]
    with np.errstate(all="ignore"):
        multiples = divisors * np.floor(2 ** rng.uniform(0, limits.nmant + 4, count)).astype(real)
        pairs = np.reshape(np.meshgrid(special, special), (2, -1)).astype(real)
    return np.concatenate([anything, [multiples, divisors], [-multiples, divisors], pairs], axis=1)


@every_float
@pytest.mark.parametrize("fast_math", [True, False])
def test_remainders_and_their_quotients_are_those_of_numpy(real, fast_math):
    a, b = divisions(real)
    got = np.zeros((5, len(a)), real)

    @ti.kernel
    def divide(a: ti.types.ndarray(), b: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in a:
            out[0, i], out[1, i], out[2, i] = a[i] % b[i], ti.math.mod(a[i], b[i]), ti.raw_mod(a[i], b[i])
            out[3, i], out[4, i] = a[i] // b[i], ti.math.fract(a[i])

    with options(fast_math=fast_math):
        divide(a, b, got)
    with np.errstate(all="ignore"):
        want = [a % b, a % b, np.fmod(a, b), np.where(np.isinf(a), a / b, a // b), a % real(1)]
    sizes = abs(np.array([a, b, *want]))
    is_flushed = fast_math & ((sizes > 0) & (sizes < np.finfo(real).smallest_normal)).any(axis=0)
    np.testing.assert_array_equal(got[:, ~is_flushed], np.array(want)[:, ~is_flushed])


def test_a_remainder_is_the_same_in_serial_code_in_constants_and_in_python():
    @ti.kernel
    def remainders(a: float, m: float) -> ti.math.vec4:
        return ti.Vector([a % m, ti.math.mod(-a, m), ti.f32(1e10) % 3, ti.raw_mod(-1e10, 3)])

    assert list(remainders(1e10, 3)) == [1, 2, 1, -1]
    assert list(ti.math.mod(ti.Vector([1e22, -1e22, 7]), 3)) == [1, 2, 1]
    assert (ti.raw_mod(-1e22, 3.0), ti.math.mod(1e22, -3)) == (-1, -2)
    assert np.isnan(ti.math.mod(1.0, 0))


def test_the_remainder_of_a_product_stays_in_range():
    x, out = np.arange(1, 301, dtype=np.float32) / 10, np.zeros((300, 3), np.float32)

    @ti.kernel
    def wrap(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in x:
            out[i, 0], out[i, 1] = ti.math.fract(x[i] * 10), ti.math.fract(x[i] * 1.234e9)
            out[i, 2] = x[i] * 4321.5 % 1

    wrap(x, out)
    assert out.min() >= 0 and out.max() < 1


def test_a_remainder_has_derivatives_by_both_operands():
    a, b = (ti.field(float, 4, needs_grad=True) for _ in range(2))
    loss = ti.field(float, (), needs_grad=True)
    a.from_numpy(np.array([7.5, -7.5, 6, 1]))
    b.from_numpy(np.array([2, 2, -3, 0.1]))

    @ti.kernel
    def total():
        for i in a:
            loss[None] += a[i] % b[i] + ti.math.fract(a[i]) + a[i] // b[i]

    with ti.ad.Tape(loss):
        total()
    assert (a.grad.to_numpy().tolist(), b.grad.to_numpy().tolist()) == ([2] * 4, [-3, 4, 2, -9])
