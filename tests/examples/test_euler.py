import functools

import numpy as np
import pytest

from labkit.examples import euler
from labkit.profiling import memory_bytes

N = 96


@functools.cache
def final_density(storage):
    gas = euler.Euler(N, storage)
    gas.step(gas.steps_to_end)
    return gas.density()


def mean_error(storage):
    return abs(final_density(storage) - final_density("f32")).mean() / final_density("f32").mean()


def test_a_plane_shock_moves_at_the_speed_of_rankine_and_hugoniot():
    (thin, velocity, _, _), (dense, *_) = euler.QUADRANTS[0][1], euler.QUADRANTS[1][1]
    speed = -thin * velocity / (dense - thin)
    gas = euler.Euler(N, "f32")
    start = (gas.density()[:, -1] < 1).sum()

    gas.step(80)  # No wave from the corner has reached the edge yet.

    moved = np.arange(N) + 0.5 - start - speed * 80 * euler.CFL / euler.FASTEST_WAVE
    wrong = abs(gas.density()[:, -1] - np.where(moved < 0, thin, dense))
    assert wrong[abs(moved) > 2].max() < 0.05


def test_the_same_64_bits_are_sound_with_a_shared_exponent_and_damaged_without():
    assert mean_error("shared") < 0.005
    assert mean_error("separate") > 0.015


@pytest.mark.parametrize(("storage", "bits"), [("f32", 128), ("separate", 64), ("shared", 64)])
def test_a_state_takes_the_stated_memory(storage, bits):
    gas = euler.Euler(N, storage)
    assert 8 * memory_bytes(gas.state, gas.halfway) / (2 * N**2) == pytest.approx(bits, rel=0.02)


def test_an_unknown_storage_is_refused():
    with pytest.raises(ValueError, match="f32, separate, shared, not 'f16'"):
        euler.Euler(N, "f16")
