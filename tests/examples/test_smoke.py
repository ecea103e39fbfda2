import functools

import numpy as np
import pytest

from labkit.examples import smoke
from labkit.examples.smoke import Smoke
from labkit.profiling import memory_bytes

N = 16
STEPS = 40


def test_advection_in_a_steady_wind_moves_a_smooth_dye_along():
    sim = Smoke(N, quantized=False)
    cells, wind = np.indices((N, N, N)).transpose(1, 2, 3, 0), np.float32([0.4, -0.3, 0.2])
    sim.velocity.fill(wind.tolist())
    sim.dye.from_numpy(np.float32((cells / N) ** 2))

    smoke.advect(sim.dye, sim.velocity, *sim.dyes[1:], 1.0)

    # One linear interpolation alone would be off by 1e-3.
    assert abs(sim.dyes[2].to_numpy() - ((cells - wind) / N) ** 2)[2:-2, 2:-2, 2:-2].max() < 1e-5


def test_a_projection_loses_energy_and_a_reflection_keeps_it():
    sim = Smoke(2 * N, quantized=False)
    u, result = sim.velocities[:2]
    smoke.lift(u, sim.dye)
    pressure, kept = sim.solve_pressure(u), []
    for times in (2, 1):
        smoke.subtract_gradient(u, pressure, result, times)
        kept.append(np.square(result.to_numpy()).sum() / np.square(u.to_numpy()).sum())

    def divergence(field):
        return np.linalg.norm(sum(np.gradient(field.to_numpy()[..., k], axis=k) for k in range(3)))

    # Central differences miss the finest detail, so a reflection loses a little on so coarse a grid.
    assert kept[0] > 0.85 and kept[1] < 0.7
    assert divergence(result) < 0.25 * divergence(u)


def test_a_voxel_saves_at_least_what_110_to_70_bytes_does():
    plain, packed = (memory_bytes(*Smoke(32, quantized).fields()) / 32**3 for quantized in (False, True))
    assert plain - packed == pytest.approx(110 - 70, abs=0.1)
    assert plain / packed > 110 / 70


@functools.cache
def final_dye(*args):
    sim = Smoke(N, *args)
    sim.step(STEPS)
    return sim.dye.to_numpy()


def test_quantized_smoke_follows_f32():
    exact = final_dye(False)
    assert np.linalg.norm(exact - Smoke(N, False).dye.to_numpy()) > 0.5 * np.linalg.norm(exact)
    assert np.linalg.norm(final_dye(True, "nearest") - exact) < 0.02 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("rounding", "least", "most"), [("nearest", 0.995, 1.005), ("toward_zero", 0, 0.97), ("upward", 1.03, 2)]
)
def test_a_one_sided_rounding_makes_or_destroys_dye(rounding, least, most):
    assert least < final_dye(True, rounding).sum() / final_dye(False).sum() < most
