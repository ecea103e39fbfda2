import numpy as np
import pytest

from labkit.examples import mpm

compiled = pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)


def numpy_step(scene, x, v, affine, f, plastic, material):
    """In double precision, with the stress from the principal stretches and the B-spline by distance."""
    n, dt, dim = scene.n, scene.dt, scene.dim
    water, snow = material == mpm.WATER, material == mpm.SNOW
    u, s, vt = np.linalg.svd((np.eye(dim) + dt * affine) @ f)
    elastic = np.where(snow[:, None], s.clip(*mpm.SNOW_STRETCH), s)
    plastic, volume = plastic * s.prod(1) / elastic.prod(1), elastic.prod(1, keepdims=True)
    hardness = np.where(snow, np.exp(mpm.SNOW_HARDENING * (1 - plastic)).clip(max=4), 1)[:, None]
    principal = 2 * mpm.MU * ~water[:, None] * elastic * (elastic - 1) + mpm.LAMBDA * volume * (volume - 1)
    stress = np.einsum("pik,pk,pjk->pij", u, hardness * principal, u)
    f = np.einsum("pik,pk,pkj->pij", u, elastic, vt)
    f[water] = np.eye(dim)
    f[water, 0, 0] = volume[water, 0]

    cells = np.indices((n,) * dim).reshape(dim, -1).T
    nodes = np.rint(x * n).astype(int)[:, None] + np.indices((3,) * dim).reshape(dim, -1).T - 1
    flat, away = np.ravel_multi_index(tuple(np.moveaxis(nodes, -1, 0)), (n,) * dim), nodes / n - x[:, None]
    r = abs(away * n)
    weight = np.where(r < 0.5, 0.75 - r**2, 0.5 * (1.5 - r) ** 2).prod(-1, keepdims=True)
    mass, momentum = np.zeros((n**dim, 1)), np.zeros((n**dim, dim))
    np.add.at(mass, flat, weight)
    np.add.at(momentum, flat, weight * (v[:, None] + away @ (affine - 4 * dt * n**2 * stress).mT))
    grid = momentum / mass.clip(min=1e-300) - dt * scene.gravity * np.eye(dim)[1]
    grid[((cells < mpm.WALL) & (grid < 0)) | ((cells >= n - mpm.WALL) & (grid > 0))] = 0
    v, affine = (weight * grid[flat]).sum(1), 4 * n**2 * (weight * grid[flat]).mT @ away
    return x + dt * v, v, affine, f, plastic, material


def swirling(dim, resolution, order="ordered", speed=4, **options):
    positions, materials = mpm.three_boxes(dim, resolution, order)
    scene = mpm.MPM(positions, materials, resolution, **options)
    scene.v.from_numpy((speed * (0.5 + np.sin(20 * positions[:, ::-1]))).astype(np.float32))
    return scene


def check_against_numpy(scene, steps=5):
    state = [field.to_numpy().astype(float) for field in scene.fields]
    for _ in range(steps):
        scene.step()
        state = numpy_step(scene, *state)
    for field, expected in zip(scene.fields, state, strict=True):
        np.testing.assert_allclose(field.to_numpy(), expected, atol=1e-4 * abs(expected).max())
    assert abs(scene.plastic_volume.to_numpy() - 1).max() > 0.01, "the snow has yielded"


@compiled
@pytest.mark.parametrize(("dim", "resolution"), [(2, 32), (3, 16)])
def test_every_material_follows_numpy(backend, dim, resolution):
    check_against_numpy(swirling(dim, resolution), steps=5 if dim == 2 else 3)


@pytest.mark.parametrize(("grid", "particles"), [("dense", "soa"), ("bitmasked", "aos")])
def test_other_layouts_and_orders_follow_numpy(grid, particles):
    check_against_numpy(swirling(2, 32, "shuffled", grid=grid, particles=particles))


def test_a_long_run_stays_between_the_walls_and_gains_no_energy():
    scene = swirling(2, 32, speed=1)

    def energy():
        return (scene.v.to_numpy() ** 2).sum() / 2 + scene.gravity * scene.x.to_numpy()[:, 1].sum()

    before = energy()
    for _ in range(2000):
        scene.step()
    x = scene.x.to_numpy() * scene.n
    assert 1.5 < x.min() < mpm.WALL and x.max() < scene.n - 1.5
    assert energy() < before
    assert scene.grid_mass.to_numpy().sum() == pytest.approx(len(x) * scene.mass, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": "vdb"}, "grid is one of dense, pointer"),
        ({"particles": "rows"}, "one of soa, aos"),
        ({"resolution": 30}, "multiples of 8"),
        ({"positions": [(0.5, 1.5)]}, "between the walls"),
        ({"materials": [3]}, "WATER, JELLY or SNOW"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        mpm.MPM(**{"positions": [(0.5, 0.5)], "materials": [mpm.SNOW], "resolution": 32, **options})
