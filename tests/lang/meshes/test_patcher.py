import gc
import weakref

import numpy as np
import pytest

import labkit as ti
from labkit.lang.meshes import tables
from tests.meshes import cube

POINTS = np.eye(3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((POINTS, [[0, 1, 3]]), r"element 0 has the vertices \[0, 1, 3\], but there are 3 points"),
        ((POINTS, [[0, 1, 2], [0, -1, 2]]), "element 1 has"),
        ((POINTS, [[0, 1, 2**32 + 2]]), "element 0 has"),
        ((POINTS, [[0.0, 1, 2]]), "integers"),
        ((POINTS, [[0, 1]]), "3 integers for each triangle"),
        ((POINTS, np.empty((0, 3), int)), "at least one"),
        ((np.ones(3), [[0, 1, 2]]), "2 or 3 real coordinates"),
        (([[0, 0], [1, 0], [0, np.nan]], [[0, 1, 2]]), "point 2 is"),
        ((POINTS, [[0, 1, 2]], ["XV"]), "'XV' is not a relation"),
        ((POINTS, [[0, 1, 2]], ["CV"]), "has no cells"),
        ((POINTS, [[0, 1, 2]], [], 0), "positive integer"),
        ((POINTS, [[0, 1, 2]], [], 2.5), "positive integer"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        ti.Patcher.from_arrays(*arguments)


@pytest.mark.parametrize("name", ["id", "verts", "place", "_x", "a b", 3])
def test_an_attribute_cannot_take_a_name_that_kernels_could_not_use(name):
    mesh = ti.Patcher.from_arrays(POINTS, [[0, 1, 2]])
    with pytest.raises(ValueError, match="attribute"):
        mesh.verts.place({"fine": ti.f32, name: ti.f32})
    assert not hasattr(mesh.verts, "fine")


def test_an_attribute_cannot_be_assigned():
    mesh = ti.Patcher.from_arrays(POINTS, [[0, 1, 2]])
    mesh.verts.place({"pos": ti.math.vec3})
    with pytest.raises(AttributeError, match="from_numpy"):
        mesh.verts.pos = POINTS


def test_load_mesh_reads_a_file(tmp_path):
    path = tmp_path / "square.obj"
    path.write_text("v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf 1 2 3 4\n")
    mesh = ti.Patcher.load_mesh(path, relations=["FV", "VV"])

    assert [len(each) for each in (mesh.verts, mesh.edges, mesh.faces, mesh.cells)] == [4, 5, 2, 0]
    assert mesh.get_position_as_numpy()[2].tolist() == [1, 1, 0]
    assert repr(mesh) == "<mesh of 4 vertices and 2 triangles, in 1 patch>"


def test_a_mesh_shares_no_array_with_its_user():
    points, cells = cube(1)
    cells = cells.astype(np.int32)
    mesh, before = ti.Patcher.from_arrays(points, cells), (points.copy(), cells.copy())
    for array in (points, cells, mesh.get_position_as_numpy(), mesh.get_relation_as_numpy("CV")):
        array[...] = 0

    assert np.array_equal(mesh.get_position_as_numpy(), before[0])
    assert np.array_equal(mesh.get_relation_as_numpy("CV"), before[1])


def test_only_a_large_mesh_shows_progress(monkeypatch, capsys):
    ti.Patcher.from_arrays(*cube(2), relations=["CV"])
    assert not capsys.readouterr().err
    monkeypatch.setattr(tables, "LARGE_MESH", 48)
    ti.Patcher.from_arrays(*cube(2), relations=["CV"], patch_size=24)
    logged = capsys.readouterr().err
    assert logged.count("into patches") == 1 and "relation CV\n" in logged and "\r" not in logged
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    ti.Patcher.from_arrays(*cube(2), relations=["CV"], patch_size=24)
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("into patches: 50%", "100%", "Building the relation CV"))


def test_a_dropped_mesh_is_freed_although_a_kernel_was_compiled_for_it():
    @ti.kernel
    def count(model: ti.template()):
        ti.mesh_local(model.verts.n)
        for c in model.cells:
            for v in c.verts:
                v.n += 1

    mesh = ti.Patcher.from_arrays(*cube(1))
    mesh.verts.place({"n": ti.i32}, reorder=True)
    count(mesh)
    parts = weakref.ref(mesh.verts.n.storage), weakref.ref(mesh._state.tables)
    del mesh
    gc.collect()
    assert [part() for part in parts] == [None, None]
