import codecs
import struct

import numpy as np
import pytest

from labkit.layouts.mesh_files import read_mesh
from tests.layouts.mesh_files import samples
from tests.layouts.mesh_files.samples import POINTS, TETRAHEDRA, TRIANGLES, is_sample, lines, save, write

RESAVED = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "byte-order mark": lambda data: codecs.BOM_UTF8 + data,
    "utf-8 accents": lambda data: data.replace(b"note", "modèle Å…".encode()),
    "windows accents": lambda data: data.replace(b"note", "modèle Å…".encode("cp1252")),
    "trailing blanks": lambda data: data.replace(b"\n", b" \t\n") + b"\n\n",
    "no last newline": lambda data: data.rstrip(),
    "exponents": lambda data: data.replace(b"1.5", b"+15E-1"),
}


@pytest.mark.parametrize("name", samples.ALL)
def test_each_format_gives_the_points_and_elements_in_order(tmp_path, capsys, name):
    path = write(tmp_path, name)
    capsys.readouterr()
    points, elements = read_mesh(path.rename(path.with_suffix(path.suffix.upper())))
    assert is_sample((points, elements), name)
    assert (points.dtype, elements.dtype) == (np.float64, np.int64)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", samples.TEXT)
def test_the_way_a_text_was_saved_changes_nothing(tmp_path, name):
    for change, resave in RESAVED.items():
        path = write(tmp_path, name)
        for file in tmp_path.iterdir():
            file.write_bytes(resave(file.read_bytes()))
        assert is_sample(read_mesh(str(path)), name), change


def test_obj_counts_negative_indices_from_the_face_and_ignores_textures(tmp_path):
    text = (
        "mtllib C:\\models\\\nv 0 0 0 1\nv 1 0 0 .5 .5 .5\n  v\t0 1 0\nvt 0 0\nvn 0 0 1\n"
        "f -3/1/1 -2/1/1 \\\n -1/1/1 # first\no other\nv 0 0 1\nl 1 2\nf -1//1 1//1 -2//1\nv 5 5 5\n"
    )
    points, triangles = read_mesh(save(tmp_path / "a.obj", text))
    assert points.tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [5, 5, 5]]
    assert triangles.tolist() == [[0, 1, 2], [3, 0, 2]]


@pytest.mark.parametrize("header", ["COFF\n6 3 0", "OFF 6 3 0", "OFF6 3 0", "# first\n\nOFF\n6\t3"])
def test_off_headers_and_colours(tmp_path, header):
    text = (
        f"{header}\n" + lines("{} {} {} 255 0 0 255", POINTS) + lines("3 {} {} {} 0.5 0 1 # red", TRIANGLES)
    )
    assert is_sample(read_mesh(save(tmp_path / "a.off", text)), "a.off")


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("faces", [[[0, 1, 2], [2, 1, 4]], [[0, 2, 3], [0, 1, 4, 2]]])
def test_ply_with_more_properties_and_elements(tmp_path, form, faces):
    header = (
        f"ply\nformat {form} 1.0\nelement vertex 6\nproperty short label\nproperty double z\n"
        "property double x\nproperty double y\nelement face 2\nproperty uchar flag\n"
        "property list ushort uint vertex_index\nproperty float quality\n"
        "element edge 1\nproperty int vertex1\nproperty int vertex2\nend_header\n"
    )
    entries = [("h3d", [-1, z, x, y]) for x, y, z in POINTS.tolist()]
    entries += [(f"BH{len(face)}If", [9, len(face), *face, 0.5]) for face in faces] + [("2i", [0, 1])]
    if form == "ascii":
        body = "\n".join(" ".join(map(str, values)) for _, values in entries).encode()
    else:
        body = b"".join(struct.pack("<>"["big" in form] + codes, *values) for codes, values in entries)
    points, triangles = read_mesh(save(tmp_path / "a.ply", header.encode() + body))
    assert np.array_equal(points, POINTS)
    assert triangles.tolist() == (faces if len(faces[1]) == 3 else [[0, 2, 3], [0, 1, 4], [0, 4, 2]])


def test_stl_merges_vertices_across_solids_and_signed_zeros(tmp_path):
    second = samples.stl(TRIANGLES[1:]).replace(" 0.0", " -0.0").replace("0 0 1", "1.#QNAN 0 0").upper()
    collapsed = samples.stl([[0, 1, 1]])
    text = samples.stl(TRIANGLES[:1]) + "\n" + second + collapsed
    assert is_sample(read_mesh(save(tmp_path / "a.stl", text)), "a.stl")


def test_medit_is_free_in_form(tmp_path):
    text = samples.medit(TETRAHEDRA).replace("Vertices\n", "Vertices ").replace("1.5", "1.5000000001")
    text = text.replace("Triangles", "RequiredEdges\n1\n1\nHexahedra\n0\nTriangles").removesuffix("End\n")
    points, tetrahedra = read_mesh(save(tmp_path / "a.mesh", text))
    assert points[1, 0] == 1.5000000001
    assert np.array_equal(tetrahedra, TETRAHEDRA)


def test_a_plane_mesh_gets_a_third_coordinate(tmp_path):
    text = (
        "MeshVersionFormatted 2 Dimension 2 Vertices 4 0 0 1 2 0 1 2 1 1 0 1 1 Quadrilaterals 1 1 2 3 4 0 End"
    )
    points, triangles = read_mesh(save(tmp_path / "a.mesh", text))
    assert points.tolist() == [[0, 0, 0], [2, 0, 0], [2, 1, 0], [0, 1, 0]]
    assert triangles.tolist() == [[0, 1, 2], [0, 2, 3]]


@pytest.mark.parametrize("first", [0, 1])
def test_tetgen_numbers_from_its_first_vertex_and_opens_by_either_file(tmp_path, first):
    text = "6 3 1 1 # with markers\n" + lines("{n} {} {} {} 0.5 1 # vertex", POINTS, first)
    files = save(tmp_path / "a.1.NODE", text), save(tmp_path / "a.1.ele", samples.ele(TETRAHEDRA, first))
    assert all(is_sample(read_mesh(file), "a.ele") for file in files)


def test_gmsh_with_scattered_tags_and_an_element_in_two_groups(tmp_path):
    tags = np.array([40, 7, 10**12, 2, 3, 5])
    nodes = "".join(f"{tag} {x} {y} {z}\n" for tag, (x, y, z) in zip(tags, POINTS, strict=True))
    elements = lines("{n} 4 2 {n} 1 {} {} {} {}", tags[TETRAHEDRA[[0, 0, 1]]], 1)
    text = f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n6\n{nodes}$EndNodes\n"
    text += f"$Elements\n3\n{elements}$EndElements"
    assert is_sample(read_mesh(save(tmp_path / "a.msh", text)), "2.msh")


def test_binary_gmsh_with_a_header_for_each_element(tmp_path):
    start = write(tmp_path, "binary2.msh").read_bytes().partition(b"$Elements")[0]
    records = [
        [2, 1, 0, 1, 1, 2, 3],
        *([4, 1, 2, 9, 1, 1, *cell] for cell in TETRAHEDRA + 1),
        [15, 1, 0, 4, 1],
    ]
    body = np.concatenate(records).astype("<i4").tobytes()
    path = save(tmp_path / "a.msh", start + b"$Elements\n4\n" + body + b"\n$EndElements\n")
    assert is_sample(read_mesh(path), "2.msh")


def test_vtk_polydata_with_offsets_and_attributes(tmp_path):
    text = samples.vtk_points("POLYDATA").replace("3.0", "5.1") + (
        "METADATA\nINFORMATION 0\n\nLINES 2 2\nOFFSETS vtktypeint64\n0 2\nCONNECTIVITY vtktypeint64\n0 1\n"
        "POLYGONS 3 7\nOFFSETS vtktypeint64\n0 3 7\nCONNECTIVITY vtktypeint64\n0 2 3 0 1 4 2\n"
        "POINT_DATA 6\nNORMALS Normals float\n" + "0 0 1\n" * 6
    )
    assert read_mesh(save(tmp_path / "a.vtk", text))[1].tolist() == [[0, 2, 3], [0, 1, 4], [0, 4, 2]]
