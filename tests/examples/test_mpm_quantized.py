import functools

import numpy as np
import pytest

from labkit.examples import mpm_quantized as mpm
from labkit.examples.mpm_quantized import PUBLISHED, Bits, Mpm
from labkit.profiling import memory_bytes

N = 16
STEPS = 300


def textbook_mpm(x, v, is_jelly, dt, steps):
    """Particle to grid, grid, grid to particle, with a stored affine matrix. Far from any wall."""
    eye, offsets = np.eye(3), np.indices((3, 3, 3)).reshape(3, -1).T
    F, C = np.tile(eye, (len(x), 1, 1)), np.zeros((len(x), 3, 3))
    for _ in range(steps):
        nodes = (x * N - 0.5).astype(int)[:, None] + offsets
        to_node, at = nodes / N - x[:, None], tuple(nodes.transpose(2, 0, 1))
        r = abs(to_node) * N
        w = np.where(r < 0.5, 0.75 - r**2, 0.5 * (1.5 - r) ** 2).prod(axis=2)
        J = np.linalg.det(F)[:, None, None]
        stress = mpm.BULK * J * (J - 1) * eye + mpm.SHEAR * is_jelly[:, None, None] * (F @ F.mT - eye)
        mass, momentum = np.full((N, N, N), 1e-30), np.zeros((N, N, N, 3))
        np.add.at(mass, at, w)
        np.add.at(momentum, at, w[..., None] * (v[:, None] + to_node @ (C - 4 * N**2 * dt * stress).mT))
        shares = w[..., None] * (momentum / mass[..., None] - [0, dt * mpm.GRAVITY, 0])[at]
        v, C = shares.sum(axis=1), 4 * N**2 * shares.mT @ to_node
        x, F = x + dt * v, (eye + dt * C) @ F
    return x, v


@pytest.mark.parametrize(("bits", "tolerance"), [(None, 1e-4), (PUBLISHED, 5e-3)])
def test_the_fused_step_is_the_textbook_one(bits, tolerance):
    sim = Mpm(N, bits)
    x = sim.x.to_numpy() + np.float32([0.15, 0.15, 0])
    sim.x.from_numpy(x * np.float32(0.7) + np.float32(0.1))
    sim.v.from_numpy(np.sin(9 * x[:, [1, 1, 0]]))
    start = sim.x.to_numpy(), sim.v.to_numpy(), sim.material.to_numpy() == mpm.JELLY

    sim.step(11)  # The first call only scatters.
    x, v = textbook_mpm(*start, sim.dt, 10)

    assert abs(v - start[1]).max() > 0.5
    assert abs(sim.v.to_numpy() - v).max() < tolerance
    assert abs(sim.x.to_numpy() - x).max() < tolerance / 100


@pytest.mark.parametrize(("bits", "bytes_per_particle"), [(None, 68), (PUBLISHED, 40)])
def test_a_particle_takes_the_stated_memory(bits, bytes_per_particle):
    sim = Mpm(32, bits)
    held = memory_bytes(sim.x, sim.v, sim.F, sim.material, sim.colour)
    assert held / sim.x.shape[0] == pytest.approx(bytes_per_particle, abs=0.1)


@functools.cache
def jelly_after_landing(bits, fixed_point_grid=False):
    sim = Mpm(N, bits, fixed_point_grid)
    sim.step(STEPS)
    return sim.x.to_numpy()[sim.material.to_numpy() == mpm.JELLY]


def cells_off(*args):
    return N * np.linalg.norm(jelly_after_landing(*args) - jelly_after_landing(None), axis=1).mean()


@pytest.mark.parametrize("fixed_point_grid", [False, True])
def test_the_published_widths_follow_f32(fixed_point_grid):
    assert cells_off(PUBLISHED, fixed_point_grid) < 0.02


def test_a_position_whose_step_is_longer_than_the_move_stays_in_the_air():
    assert cells_off(Bits(position=6)) > 2
    assert jelly_after_landing(Bits(position=6))[:, 1].min() > 0.44


def test_a_coarse_deformation_gradient_spoils_the_bounce():
    assert cells_off(Bits(deformation=6)) > 0.2


@pytest.mark.parametrize("fixed_point_grid", [False, True])
def test_only_fixed_point_sums_ignore_the_order_of_the_particles(fixed_point_grid):
    ahead, behind = Mpm(N, PUBLISHED, fixed_point_grid), Mpm(N, PUBLISHED, fixed_point_grid)
    for field in (behind.x, behind.material):
        field.from_numpy(field.to_numpy()[::-1])

    ahead.step(50)
    behind.step(50)

    assert np.array_equal(ahead.v.to_numpy(), behind.v.to_numpy()[::-1]) == fixed_point_grid


def test_the_picture_has_the_water_on_the_left_and_the_jelly_above_it_on_the_right():
    red, _, blue = np.moveaxis(Mpm(16).picture(96), 2, 0)
    water, jelly = (np.argwhere(more > less + 0.25).mean(axis=0) for more, less in ((blue, red), (red, blue)))
    assert water[0] < 48 < jelly[0] and water[1] < jelly[1]
