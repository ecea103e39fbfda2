import numpy as np
import pytest

import labkit as ti
from labkit.examples import julia
from labkit.examples.nbody import NBody
from labkit.examples.solar_system import SolarSystem
from labkit.examples.stable_fluids import Fluid


def test_the_julia_set_agrees_with_complex_arithmetic():
    pixels = ti.Vector.field(3, float, (48, 32))
    julia.paint(pixels, 2.0)
    i, j = np.mgrid[:48, :32] + 0.5
    z, steps = 2.6 / 32 * (i - 24 + 1j * (j - 16)), np.zeros((48, 32))
    for _ in range(julia.MOST_STEPS):
        inside = abs(z) <= 2
        z[inside] = z[inside] ** 2 + 0.7885 * np.exp(2j)
        steps += inside
    expected = 1.6 * (steps % julia.MOST_STEPS) / julia.MOST_STEPS
    assert np.isclose(pixels.to_numpy()[..., 0], expected, atol=1e-5).mean() > 0.99


def test_stars_move_and_keep_their_energy_and_momentum():
    stars = NBody(50)
    start, energy, momentum = stars.x.to_numpy(), stars.energy(), stars.v.to_numpy().mean(0)
    for _ in range(300):
        stars.step(5e-4)
    assert np.linalg.norm(stars.x.to_numpy() - start, axis=1).mean() > 0.1
    assert stars.energy() == pytest.approx(energy, rel=2e-3)
    assert stars.v.to_numpy().mean(0) == pytest.approx(momentum, abs=1e-4)


def test_planets_obey_keplers_third_law():
    system = SolarSystem(5)
    before = (system.x.to_numpy() - 0.5) @ (1, 1j)
    system.advance(0.1, 500)
    after = (system.x.to_numpy() - 0.5) @ (1, 1j)
    np.testing.assert_allclose(after, before * np.exp(0.1j * abs(before) ** -1.5), atol=2e-3)


def test_a_jet_is_made_incompressible_stays_in_the_box_and_carries_its_dye_up():
    fluid = Fluid(48)
    fluid.splash((0.5, 0.2), (0, 0.1), (1, 0, 0))
    fluid.find_divergence()
    stirred = abs(fluid.divergence.to_numpy()).max()
    for _ in range(8):
        fluid.step(sweeps=100)
    fluid.find_divergence()
    assert abs(fluid.divergence.to_numpy()).max() < 1e-3 * stirred
    assert not fluid.u.to_numpy()[[0, -1]].any() and not fluid.v.to_numpy()[:, [0, -1]].any()
    assert np.average((np.arange(48) + 0.5) / 48, weights=fluid.dye.to_numpy()[..., 0].sum(0)) > 0.23
