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
