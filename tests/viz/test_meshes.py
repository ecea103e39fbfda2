import io
import re

import numpy as np
import pytest
from PIL import Image

import labkit as ti
from labkit.examples.mesh_normals import MeshNormals
from labkit.examples.mesh_shapes import block, sheet, shuffled
from labkit.profiling import Experiment, byte_offsets
from labkit.viz import lines, meshes, orders
from labkit.viz.panel import views


def pixels(picture):
    return np.asarray(Image.open(io.BytesIO(picture.png)).convert("RGB")).astype(int)


def test_the_surface_of_a_solid_encloses_it_and_names_its_cells():
    points, cells = shuffled(block(3, 2, 2))
    triangles, ids = meshes.surface(ti.Patcher.from_arrays(points, cells))
    assert len(triangles) == 4 * (6 + 6 + 4)
    assert np.linalg.det(points[triangles]).sum() / 6 == pytest.approx(12 / 27)
    assert all(set(triangle) < set(cell) for triangle, cell in zip(triangles, cells[ids], strict=True))


@pytest.mark.parametrize(("patch_size", "count"), [(128, 1), (32, 4)])
def test_each_patch_has_a_colour(patch_size, count):
    points, triangles = sheet(8, 8)
    mesh = ti.Patcher.from_arrays(points[:, ::2], triangles, patch_size=patch_size)
    left = pixels(meshes.patches(mesh))[:, :600]
    colours, areas = np.unique(left[np.ptp(left, axis=2) > 5], axis=0, return_counts=True)
    assert len(colours[areas > 0.1 * areas.sum()]) == count


def test_only_a_patch_that_borrows_vertices_shows_a_halo():
    mesh = ti.Patcher.from_arrays(*block(4, 2, 2), patch_size=48)
    starts, _ = mesh.get_halo_as_numpy("CV")
    assert np.diff(starts).tolist() == [0, 9]
    first, second = (pixels(meshes.patches(mesh, patch))[:500, 660:] for patch in (0, 1))
    assert (first[..., 0] - first[..., 2]).max() < 30 < (second[..., 0] - second[..., 2]).max()
    with pytest.raises(ValueError, match="from 0 to 1, not 2"):
        meshes.patches(mesh, 2)


def test_poses_share_one_scale():
    points, cells = block(1, 1, 1)
    mesh = ti.Patcher.from_arrays(points, cells)
    picture = pixels(meshes.poses(mesh, {"small": points / 2, "$large": points}))
    small, large = (half.sum() for half in np.hsplit(np.ptp(picture, axis=2) > 15, 2))
    assert large / small == pytest.approx(4, rel=0.05)
    with pytest.raises(ValueError, match="finite"):
        meshes.poses(mesh, {"exploded": points * np.nan})


def test_the_panel_says_what_a_patch_caches():
    def setup():
        return MeshNormals(ti.Patcher.from_arrays(*sheet(8, 8))).scatter

    lab = Experiment(setup, counters="off")
    lab.run(bls="auto")
    assert "is cached for adding" in views.block_local_html(lab.measurements[-1], "")


def test_pictures_of_a_reordered_attribute_go_by_id(monkeypatch):
    mesh = ti.Patcher.from_arrays(*shuffled(block(3, 3, 3)), patch_size=8)
    mesh.verts.place({"w": ti.f32}, reorder=True)
    offsets = byte_offsets(mesh.verts.w)
    shown = re.findall(r"w<br>(\d+)", lines.cache_lines(4, w=mesh.verts.w)._repr_html_())
    assert list(map(int, shown)) == offsets.argsort().tolist() != sorted(map(int, shown))
    monkeypatch.setattr(orders, "_draw_paths", lambda panels: panels)
    ((_, addresses, _),) = orders.memory_order(w=mesh.verts.w)
    assert addresses[0].argsort().tolist() == offsets[:16].argsort().tolist()
