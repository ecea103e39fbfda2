import numpy as np
import pytest

from labkit.bench import references
from labkit.bench.measuring import relative_error
from labkit.examples import convolution, fem, mgpcg


def on(*cases):
    return pytest.mark.parametrize(("backend", "grid"), cases, indirect=["backend"])


@on(("cpu", "pointer"), ("cpu", "dense"), ("cuda", "pointer"))
def test_elasticity_is_the_assembled_matrix(backend, grid):
    mu, lam, u = fem.mixed_shell(16)
    mu[:], lam[:8] = mu * (np.arange(16) < 8), 0  # Solids that end at a block's face, or have one parameter.
    mu[0, 0, 0] = 1
    solid = fem.Elasticity(mu, lam, grid=grid)
    solid.displace(u)
    solid.multiply()
    expected = references.stiffness_matrix(mu, lam) @ u.ravel()
    assert relative_error(solid.force.to_numpy().ravel(), expected) < 1e-6


def test_the_assembled_matrix_has_the_energy_of_uniform_strain():
    mu, lam, _ = fem.mixed_shell(16)
    gradient = np.random.default_rng(0).random((3, 3))
    strain, u = (gradient + gradient.T) / 2, (np.indices(mu.shape).reshape(3, -1).T @ gradient).ravel()
    energy = mu.sum() * (strain**2).sum() + lam.sum() * strain.trace() ** 2 / 2
    assert u @ references.stiffness_matrix(mu, lam) @ u / 2 == pytest.approx(energy, rel=1e-5)


def test_a_solid_without_room_for_its_vertices_is_refused():
    with pytest.raises(ValueError, match="last layer"):
        fem.Elasticity(np.ones((8, 8, 8)), np.ones((8, 8, 8)))


@on(("cpu", "pointer"), ("cpu", "dense"), ("cuda", "pointer"))
def test_mgpcg_agrees_with_scipy(backend, grid):
    inside, b = mgpcg.hollow_ball(16)
    solver = mgpcg.MGPCG(inside, grid=grid)
    solver.set_source(b)
    assert solver.solve() <= 7
    assert relative_error(solver.x.to_numpy(), references.poisson_solution(inside, b)) < 1e-5


def test_mgpcg_solves_again_and_says_when_it_cannot():
    inside, b = mgpcg.hollow_ball(16)
    solver = mgpcg.MGPCG(inside)
    solver.set_source(b)
    with pytest.raises(RuntimeError, match="no convergence in 2 iterations"):
        solver.solve(most_iterations=2)
    solver.set_source(0 * b)
    assert solver.solve() == 0 and not solver.x.to_numpy().any()
    with pytest.raises(ValueError, match="not touch the faces"):
        mgpcg.MGPCG(np.ones((8, 8, 8)))


@on(("cpu", "pointer"), ("cpu", "dense"), ("cpu", "hash"), ("cuda", "pointer"))
def test_convolution_is_the_dense_one_at_the_occupied_voxels(backend, grid):
    rng = np.random.default_rng(0)
    occupied = rng.random((8, 12, 4)) < 0.4
    occupied[4:, 4:8] = False
    weights, features = rng.standard_normal((3, 3, 3, 3, 2)), rng.standard_normal((occupied.sum(), 3))
    expected = references.dense_convolution(occupied, weights, features)
    for method in (convolution.ListedConvolution, convolution.Convolution):
        layer = method(occupied, weights, grid=grid)
        layer.set_input(features)
        layer.forward()
        assert relative_error(layer.output(), expected) < 1e-6
        with pytest.raises(ValueError, match="features"):
            layer.set_input(features[1:])
    assert not layer.y.to_numpy()[~occupied].any()
