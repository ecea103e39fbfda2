import struct
import tracemalloc

import pytest

from labkit.layouts.mesh_files import MeshFileError, read_mesh
from tests.layouts.mesh_files import samples
from tests.layouts.mesh_files.samples import TETRAHEDRA, TRIANGLES, is_sample, save, write

# Each is a count that a header states, with `{}` in its place.
COUNTS = [
    ("a.off", "{} 3 0", 6),
    ("a.off", "6 {} 0", 3),
    *((name, "vertex {}", 6) for name in ("a.ply", "binary.ply")),
    *((name, "face {}", 3) for name in ("a.ply", "binary.ply")),
    ("a.mesh", "Vertices\n{}", 6),
    ("a.mesh", "Tetrahedra\n{}", 2),
    ("a.ele", "{} 4 0", 2),
    *((name, "$Nodes\n{}", 6) for name in ("2.msh", "binary2.msh")),
    ("2.msh", "$Elements\n{}", 3),
    ("binary2.msh", "$Elements\n{}", 2),
    ("4.msh", "$Nodes\n{}", 1),
    ("4.msh", "$Nodes\n1 {}", 6),
    ("4.msh", "3 1 0 {}", 6),
    ("4.msh", "3 1 4 {}", 2),
    *((name, "POINTS {}", 6) for name in ("a.vtk", "binary4.vtk", "binary5.vtk")),
    ("a.vtk", "CELLS {}", 2),
    ("a.vtk", "CELLS 2 {}", 10),
    ("5.vtk", "CELLS {}", 3),
    ("polydata.vtk", "POLYGONS {}", 3),
]


def refusal(path):
    with pytest.raises(MeshFileError) as error:
        read_mesh(path)
    assert str(error.value).startswith(f"{path}: ")
    return str(error.value).removeprefix(f"{path}: ")


@pytest.mark.parametrize("name", [name for name in samples.ALL if name != "a.obj"])
def test_a_file_cut_at_any_byte_is_refused_or_has_lost_nothing(tmp_path, name):
    path = write(tmp_path, name)
    data = path.read_bytes()
    for length in range(len(data)):
        try:
            mesh = read_mesh(save(path, data[:length]))
        except MeshFileError as error:
            assert str(path) in str(error)
        else:
            assert len(data) - length <= len(" note\n")
            assert is_sample(mesh, name)


@pytest.mark.parametrize("ending", ["", "v 1 2", "f", "f 1 2", "f 1/1/1 2/2/2 3/3", "f 1//1 2//2 3"])
def test_obj_cut_inside_a_statement(tmp_path, ending):
    text = "v 0 0 0\nv 1 0 0\nv 0 1 0\n" + ("f 1 2 3\n" if ending else "") + ending
    assert "truncated" in refusal(save(tmp_path / "a.obj", text))


def test_vtk_cut_inside_an_attribute(tmp_path):
    text = samples.vtk(TETRAHEDRA) + "CELL_DATA 2\nSCALARS material int\nLOOKUP_TABLE default\n1\n"
    assert "truncated" in refusal(save(tmp_path / "a.vtk", text))
    assert is_sample(read_mesh(save(tmp_path / "a.vtk", text + "2\n")), "a.vtk")


@pytest.mark.parametrize("name", [name for name in samples.ALL if not name.endswith(".stl")])
@pytest.mark.parametrize("index", [-1, 6, 2**31 - 2])
def test_an_index_out_of_range(tmp_path, name, index):
    elements = samples.elements_of(name).copy()
    elements[1, 2] = index
    assert "out of range" in refusal(write(tmp_path, name, elements))


@pytest.mark.parametrize("index", ["-7", "4294967297", "1" + "0" * 30, "1.5"])
def test_an_index_does_not_wrap_or_round(tmp_path, index):
    assert "out of range" in refusal(save(tmp_path / "a.obj", samples.obj(TRIANGLES) + f"f {index} 2 3\n"))


@pytest.mark.parametrize("index", ["4294967297", "1.5"])
def test_a_vtk_index_does_not_wrap_or_round(tmp_path, index):
    text = samples.vtk(TETRAHEDRA).replace("4 0 1 2 3", f"4 0 {index} 2 3")
    assert "out of range" in refusal(save(tmp_path / "a.vtk", text))


@pytest.mark.parametrize(("name", "header", "count"), COUNTS)
def test_a_header_that_promises_more_costs_no_memory(tmp_path, name, header, count):
    path = write(tmp_path, name)
    data, true = path.read_bytes(), header.format(count).encode()
    assert true in data
    for promised in (count + 1, 10**8, 10**15):
        save(path, data.replace(true, header.format(promised).encode()))
        tracemalloc.start()
        try:
            message = refusal(path)
            assert tracemalloc.get_traced_memory()[1] < 10**6
        finally:
            tracemalloc.stop()
        assert "promises" in message or "truncated" in message


@pytest.mark.parametrize(("name", "header", "count"), COUNTS)
def test_a_header_that_promises_less_drops_nothing_silently(tmp_path, name, header, count):
    path = write(tmp_path, name)
    refusal(save(path, path.read_bytes().replace(*(header.format(n).encode() for n in (count, count - 1)))))


def test_binary_stl_that_promises_more(tmp_path):
    data = samples.binary_stl(TRIANGLES)
    path = save(tmp_path / "a.stl", data[:80] + struct.pack("<I", 2**32 - 1) + data[84:])
    assert "promises 4294967295 triangles, but the file holds only 3" in refusal(path)


@pytest.mark.parametrize("name", samples.TEXT)
@pytest.mark.parametrize(("word", "cause"), [("1,5", "1,5"), ("nan", "not finite")])
def test_a_coordinate_that_is_no_number(tmp_path, name, word, cause):
    path = write(tmp_path, name)
    for file in tmp_path.iterdir():
        save(file, file.read_text().replace("1.5", word))
    assert cause in refusal(path)


def test_other_solids_are_refused_rather_than_left_out(tmp_path):
    text = samples.medit(TETRAHEDRA).replace("End", "Prisms 1 1 2 3 4 5 6 0 End")
    assert "holds prisms" in refusal(save(tmp_path / "a.mesh", text))
    text = samples.gmsh_2(TETRAHEDRA).replace("1 2 2 1 1 1 2 3", "1 6 0 1 2 3 4 5 6")
    assert "holds prisms" in refusal(save(tmp_path / "a.msh", text))
    text = samples.vtk_points("UNSTRUCTURED_GRID") + "CELLS 1 7\n6 0 1 2 3 4 5\nCELL_TYPES 1\n13\n"
    assert "wedge" in refusal(save(tmp_path / "a.vtk", text))


def test_missing_and_unknown_files(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.obj"):
        read_mesh(tmp_path / "absent.obj")
    with pytest.raises(FileNotFoundError, match=r"alone\.ele is missing"):
        read_mesh(save(tmp_path / "alone.node", samples.node()))
    assert ".obj, .off" in refusal(save(tmp_path / "a.fbx", "data"))
    assert "UTF-16" in refusal(save(tmp_path / "a.obj", samples.obj(TRIANGLES).encode("utf-16")))
