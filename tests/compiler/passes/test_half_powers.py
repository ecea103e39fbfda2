import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("exponent", [1.5, 2.5, 3.5, -0.5, -1.5, -3.5, 4.5, 1.25])
def test_half_powers_become_roots_and_keep_their_special_values(exponent, dtype):
    special = [0.0, -0.0, -2.0, np.inf, -np.inf, np.nan, 1.0]
    values = np.array([*special, *np.random.default_rng(0).lognormal(0, 3, 500)], dtype)
    powers = np.empty_like(values)

    @ti.kernel
    def raise_all(x: ti.types.ndarray(), y: ti.types.ndarray()):
        for i in x:
            y[i] = ti.pow(x[i], exponent)

    assert "pow" in Launch(raise_all, values, powers, fast_math=False).ir("simplified again")
    launch = Launch(raise_all, values, powers)
    assert ("pow" in launch.ir("half powers taken as roots")) == (exponent in (4.5, 1.25))
    with np.errstate(all="ignore"):
        expected = (values.astype(np.longdouble) ** np.full(len(values), exponent)).astype(dtype)
    np.testing.assert_allclose(powers, expected, rtol=4 * np.finfo(dtype).eps)
    assert not np.signbit(powers[:2]).any()


def test_the_gradient_of_a_half_power_is_zero_at_zero():
    x, loss = ti.field(ti.f32, 2, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    x[1] = 4

    @ti.kernel
    def energy():
        for i in x:
            loss[None] += x[i] ** 2.5

    with ti.ad.Tape(loss):
        energy()
    assert x.grad.to_numpy().tolist() == [0, 20]
