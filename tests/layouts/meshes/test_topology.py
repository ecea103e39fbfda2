import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labkit as ti
from tests.meshes import KINDS, brute_force, cube, names_for, rows, soup

soups = st.builds(soup, st.integers(1, 12), st.integers(1, 10), st.sampled_from([3, 4]), st.integers(0, 999))


@given(soups, st.integers(1, 5))
def test_every_relation_agrees_with_brute_force(arrays, patch_size):
    points, elements = arrays
    mesh = ti.Patcher.from_arrays(points, elements, patch_size=patch_size)
    for name, expected in brute_force(len(points), elements).items():
        found = [row.tolist() for row in rows(mesh, name)]
        assert len(getattr(mesh, KINDS[name[0]])) == len(expected)
        assert list(map(set, found)) == expected, name
        if "VEFC".index(name[0]) <= "VEFC".index(name[1]):
            assert found == list(map(sorted, expected)), name
    assert np.array_equal(rows(mesh, names_for(elements)[-1][0] + "V"), elements)


def test_a_solid_cube_has_euler_characteristic_one():
    mesh = ti.Patcher.from_arrays(*cube(4))
    assert len(mesh.verts) - len(mesh.edges) + len(mesh.faces) - len(mesh.cells) == 1


def test_parts_are_listed_in_the_documented_order():
    points, cells = cube(2)
    flipped = np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]]) < 0
    cells[flipped] = cells[flipped][:, [1, 0, 2, 3]]
    mesh = ti.Patcher.from_arrays(points, cells)
    ev, fv, fe, ce, cf = map(mesh.get_relation_as_numpy, ("EV", "FV", "FE", "CE", "CF"))

    assert (ev[:, 0] < ev[:, 1]).all()
    assert np.array_equal(ev[fe], np.sort(fv[:, [(0, 1), (1, 2), (2, 0)]]))
    assert np.array_equal(ev[ce], np.sort(cells[:, [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]]))
    assert not (fv[cf] == cells[:, :, None]).any()
    boundary = fv[np.bincount(cf.ravel()) == 1]
    volume = np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]]).sum()
    assert np.linalg.det(points[boundary]).sum() == pytest.approx(volume, rel=1e-5)


@given(soups, st.integers(1, 5))
def test_patches_are_bounded_and_halos_hold_exactly_what_a_patch_reaches_outside_itself(arrays, patch_size):
    points, elements = arrays
    mesh = ti.Patcher.from_arrays(points, elements, patch_size=patch_size)
    owners = {kind: getattr(mesh, KINDS[kind]).get_patches_as_numpy() for kind in "VEFC"[: elements.shape[1]]}

    assert np.bincount(list(owners.values())[-1]).max() <= patch_size
    assert np.bincount(owners["V"]).max() <= patch_size * elements.shape[1]
    assert max(each.max() for each in owners.values()) == mesh.patch_count - 1
    for name in names_for(elements):
        starts, halo = mesh.get_halo_as_numpy(name)
        neighbours = rows(mesh, name)
        for patch in range(mesh.patch_count):
            reached = {j for i in np.flatnonzero(owners[name[0]] == patch) for j in neighbours[i]}
            foreign = sorted(j for j in reached if owners[name[1]][j] != patch)
            assert sorted(halo[starts[patch] : starts[patch + 1]]) == foreign


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-30, 0), (1e300, 0), (1, 1e9)])
def test_patches_are_compact_at_any_scale_and_place(scale, shift):
    points, cells = cube(12)
    mesh = ti.Patcher.from_arrays(points.astype(float) * scale + shift, cells)
    # A random patch would touch 1,850 vertices, and a perfect cube of 1,024 tetrahedra 281.
    assert (len(points) + len(mesh.get_halo_as_numpy("CV")[1])) / mesh.patch_count < 340


def test_a_relation_too_large_for_its_indices_is_refused_before_it_is_built():
    spokes = 50_000
    fan = np.column_stack([np.zeros(spokes, int), np.arange(1, spokes + 1), np.arange(2, spokes + 2)])
    mesh = ti.Patcher.from_arrays(np.zeros((spokes + 2, 2)), fan)
    with pytest.raises(MemoryError, match="relation EE"):
        mesh.prepare("EE")
