"""Each example against NumPy or SciPy in float64, on meshes with shuffled numbers and an unused vertex."""

import importlib
import itertools

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import labkit as ti
from labkit.examples import mesh_shapes
from labkit.examples.mesh_mass_spring import MassSpring
from labkit.examples.mesh_neo_hookean import NeoHookean
from labkit.examples.mesh_normals import IndexedNormals, MeshNormals
from labkit.examples.mesh_projective_dynamics import ProjectiveDynamics

GRAVITY = np.array([0, -9.8, 0])


def untidy(shape):
    points, elements = mesh_shapes.shuffled(shape)
    points = points + np.random.default_rng(1).uniform(-0.02, 0.02, points.shape)
    return np.vstack([points, [2, 2, 2]]), elements


def beam():
    """Points, tetrahedra of both orientations, pinned vertices, and a twisted and stretched pose."""
    points, cells = untidy(mesh_shapes.block(4, 2, 2))
    cells[::3] = cells[::3, [1, 0, 2, 3]]
    x, y, z = points.T
    pose = np.column_stack([1.1 * x, y * np.cos(x) - z * np.sin(x), y * np.sin(x) + z * np.cos(x)])
    return points, cells, np.flatnonzero(x < 0.1), pose


def rest_shape(points, cells):
    """The gradients of each cell's four hat functions, its volume, and the lumped masses."""
    homogeneous = np.pad(points[cells], ((0, 0), (0, 0), (0, 1)), constant_values=1)
    volumes = np.abs(np.linalg.det(homogeneous)) / 6
    masses = np.zeros(len(points))
    np.add.at(masses, cells, 1e3 * volumes[:, None] / 4)
    return np.linalg.inv(homogeneous)[:, :3], volumes, masses


def test_the_shapes_have_their_areas_and_volumes():
    points, cells = mesh_shapes.shuffled(mesh_shapes.block(4, 2, 1))
    assert np.allclose(np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]]), 1 / 4**3)
    assert len(np.unique(np.sort(cells), axis=0)) == 6 * 8
    points, faces = mesh_shapes.sheet(3, 2)
    a, b, c = points[faces.T]
    assert np.allclose(np.cross(b - a, c - a), [0, 1 / 6, 0]) and len(faces) == 12
    points, faces = mesh_shapes.torus(100, 50)
    assert np.linalg.det(points[faces]).sum() / 6 == pytest.approx(2 * np.pi**2 * 0.4**2, rel=0.01)


@pytest.mark.parametrize("reorder", [False, True])
def test_normals(backend, reorder):
    points, faces = untidy(mesh_shapes.torus(8, 5))
    faces = np.vstack([faces[3:], [*faces[5, :2], faces[40, 0]]])  # Holes, and a third face on an edge.
    expected = np.zeros_like(points)
    for a, b, c in faces:
        expected[[a, b, c]] += np.cross(points[b] - points[a], points[c] - points[a])
    expected[:-1] /= np.linalg.norm(expected[:-1], axis=1, keepdims=True)

    indexed = IndexedNormals(points, faces)
    mesh = ti.Patcher.from_arrays(points, faces, patch_size=16)
    normals = MeshNormals(mesh, reorder=reorder)
    for compute, result in (
        (indexed.scatter, indexed.normal),
        (normals.scatter, mesh.verts.normal),
        (normals.gather, mesh.verts.normal),
    ):
        result.fill(7)
        compute()
        np.testing.assert_allclose(result.to_numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [mesh_shapes.sheet(5, 4), mesh_shapes.block(2, 2, 1)])
def test_mass_spring(shape):
    points, elements = untidy(shape)
    mesh = ti.Patcher.from_arrays(points, elements, patch_size=8)
    cloth = MassSpring(mesh, pinned=[0, 3], stiffness=50.0, damping=2.0)
    cloth.advance(40 * cloth.dt)

    linked = np.zeros((len(points), len(points)), bool)
    for i, j in itertools.permutations(elements.T, 2):
        linked[i, j] = True
    rest = np.linalg.norm(points - points[:, None], axis=2)
    x, v = points.copy(), np.zeros_like(points)
    for _ in range(40):
        towards = x - x[:, None]
        strain = np.zeros_like(rest)
        strain[linked] = 1 - rest[linked] / np.linalg.norm(towards[linked], axis=1)
        force = 50 * np.einsum("ij,ijk->ik", strain, towards)
        v = (v + cloth.dt * (force * len(points) + GRAVITY)) / (1 + 2 * cloth.dt)
        v[[0, 3]] = 0
        x += cloth.dt * v
    assert np.abs(x - points)[:-1].max() > 0.1
    np.testing.assert_allclose(mesh.verts.pos.to_numpy(), x, atol=1e-4)


def elastic_forces(x, points, cells, mu=4e5, lam=6e5):
    """Minus the energy's gradient, by the complex step: no formula for the stress is involved."""
    slopes, volumes, _ = rest_shape(points, cells)
    forces = np.zeros_like(x)
    for corner, axis in np.ndindex(4, 3):
        nudged = x[cells].astype(complex)
        nudged[:, corner, axis] += 1e-20j
        F = (slopes @ nudged).swapaxes(1, 2)
        J = np.linalg.det(F)
        density = mu / 2 * ((F * F).sum(axis=(1, 2)) - 3) - mu * (J - 1) + (lam + mu) / 2 * (J - 1) ** 2
        np.subtract.at(forces[:, axis], cells[:, corner], volumes * density.imag / 1e-20)
    return forces


def test_neo_hookean_forces_are_the_gradient_of_its_energy(backend):
    points, cells, _, pose = beam()
    pose[cells[0, 0]] += 0.4  # Turns some tetrahedra inside out.
    mesh = ti.Patcher.from_arrays(points, cells, patch_size=20)
    solid = NeoHookean(mesh)
    mesh.verts.pos.from_numpy(pose)
    solid.add_forces()
    expected = elastic_forces(pose, points, cells)
    np.testing.assert_allclose(mesh.verts.force.to_numpy(), expected, atol=1e-5 * np.abs(expected).max())


def test_neo_hookean_steps():
    points, cells, pinned, x = beam()
    mesh = ti.Patcher.from_arrays(points, cells, patch_size=20)
    solid = NeoHookean(mesh, pinned, reorder=False)
    mesh.verts.pos.from_numpy(x)
    solid.advance(30 * solid.dt)

    masses, v, start = rest_shape(points, cells)[2], np.zeros_like(x), x.copy()
    free = np.setdiff1d(cells, pinned)
    for _ in range(30):
        push = elastic_forces(x, points, cells)[free] / masses[free, None] + GRAVITY
        v[free] = (v[free] + solid.dt * push) / (1 + 0.5 * solid.dt)
        x += solid.dt * v
    assert np.abs(x - start).max() > 0.05
    np.testing.assert_allclose(mesh.verts.pos.to_numpy(), x, atol=1e-4)


def test_projective_dynamics_agrees_with_a_direct_solver():
    points, cells, pinned, x = beam()
    mesh = ti.Patcher.from_arrays(points, cells, patch_size=20)
    solid = ProjectiveDynamics(mesh, pinned)
    mesh.verts.pos.from_numpy(x)
    iterations = [solid.step(rounds=4, tolerance=1e-5) for _ in range(3)]

    slopes, volumes, masses = rest_shape(points, cells)
    rows, columns = np.broadcast_arrays(np.arange(3 * len(cells)).reshape(-1, 3, 1), cells[:, None])
    G = scipy.sparse.csr_array((slopes.ravel(), (rows.ravel(), columns.ravel())), (3 * len(cells), len(x)))
    weighted = G.T * np.repeat(8e5 * volumes, 3)
    A = (scipy.sparse.diags_array(masses * 60**2) + weighted @ G).tocsr()
    free, v, start = np.setdiff1d(cells, pinned), np.zeros_like(x), x.copy()
    for _ in range(3):
        previous = x.copy()
        x[free] += (v[free] + GRAVITY / 60) / 60
        momentum = masses[:, None] * 60**2 * x
        for _ in range(4):
            U, _, Vt = np.linalg.svd((G @ x).reshape(-1, 3, 3))
            U[:, :, 2] *= np.linalg.det(U @ Vt)[:, None]
            residual = momentum + weighted @ (U @ Vt).reshape(-1, 3) - A @ x
            x[free] += scipy.sparse.linalg.spsolve(A[free][:, free], residual[free])
        v = (x - previous) * 60
    assert np.abs(x - start).max() > 0.05
    np.testing.assert_allclose(mesh.verts.pos.to_numpy(), x, atol=1e-4)
    assert max(iterations) <= 4 * len(free)  # Steepest descent would take many more.


def test_a_flat_tetrahedron_is_refused():
    mesh = ti.Patcher.from_arrays(mesh_shapes.sheet(1, 1)[0], [[0, 1, 2, 3]])
    with pytest.raises(ValueError, match="tetrahedron 0 is flat"):
        NeoHookean(mesh)


@pytest.mark.parametrize("name", ["normals", "mass_spring", "neo_hookean", "projective_dynamics"])
def test_main_draws_the_mesh(name, monkeypatch):
    frames = []

    def draw_once(window, draw):
        draw()
        frames.append(window.get_image_buffer_as_numpy())

    monkeypatch.setattr(ti.ui.Window, "animate", draw_once)
    monkeypatch.setenv("TI_GUI_SHOW", "0")
    importlib.import_module(f"labkit.examples.mesh_{name}").main()
    (frame,) = frames
    assert 0.03 < (frame != frame[0, 0]).any(axis=2).mean() < 0.8
