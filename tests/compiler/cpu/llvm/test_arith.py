import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch

COUNT = 1 << 14


def hard_divisions(low, high):
    """Quotients that are whole, or as nearly whole as they can be, of dividends with such magnitudes."""
    rng = np.random.default_rng(0)
    divisors = (2 ** rng.uniform(0, 31, COUNT)).astype(np.int64)
    anywhere = rng.integers(low, high, COUNT, endpoint=True)
    nearly = anywhere // divisors * divisors + rng.integers(-1, 2, COUNT)
    dividends = np.where((low <= nearly) & (nearly <= high), nearly, anywhere)
    dividends[:4], divisors[:4] = high, (1, high - 1, high, min(high + 1, 2**31 - 1))
    return rng.choice((-1, 1), (2, COUNT)) * (dividends, divisors)


@pytest.mark.parametrize(
    ("low", "high"),
    [(0, 1000), (2**23, 2**24 - 1), (2**24 - 9, 2**24 + 1), (0, 2**24 + 2**20), (0, 2**31 - 1)],
)
def test_vectors_of_integers_divide_exactly(low, high):
    a, b, quotient, remainder = (ti.field(ti.i32, COUNT) for _ in range(4))

    @ti.kernel
    def divide():
        for i in a:
            quotient[i], remainder[i] = a[i] // b[i], a[i] % b[i]

    dividends, divisors = hard_divisions(low, high)
    a.from_numpy(dividends.astype(np.int32))
    b.from_numpy(divisors.astype(np.int32))
    divide()
    np.testing.assert_array_equal(quotient.to_numpy(), dividends // divisors)
    np.testing.assert_array_equal(remainder.to_numpy(), dividends % divisors)


@pytest.mark.parametrize(("mask", "needs_f64"), [(2**24 - 1, False), (2**25 - 1, True)])
def test_a_dividend_that_is_known_to_be_small_needs_no_f64(mask, needs_f64):
    a, b = ti.field(ti.i32, 64), ti.field(ti.i32, 64)
    b.fill(3)

    @ti.kernel
    def divide():
        for i in a:
            a[i] = (a[i] & mask) // b[i]

    text = Launch(divide).listings["LLVM IR"]
    assert "x float>" in text and ("x double>" in text) == needs_f64


def test_float_remainders_are_vector_code_without_calls():
    x = ti.field(ti.f32, 1024)

    @ti.kernel
    def wrap(period: float):
        for i in x:
            x[i] %= period

    listings = Launch(wrap, 3).listings
    assert "@llvm.fma.v" in listings["LLVM IR"] and "fmodf" not in listings["assembly"]
