"""What the formats allow, though most writers do not use it."""

import struct

import numpy as np
import pytest

from labkit.layouts.mesh_files import MeshFileError, read_mesh
from tests.layouts.mesh_files import samples
from tests.layouts.mesh_files.samples import POINTS, TETRAHEDRA, TRIANGLES, is_sample, lines, save, write

SQUARE = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
HALVES = [[0, 1, 2], [0, 2, 3]]


def elements(path, content):
    return read_mesh(save(path, content))[1].tolist()


@pytest.mark.parametrize("separator", [" ", "\n"])
@pytest.mark.parametrize(
    ("name", "last_line"),
    [
        ("a.off", "# note\n"),
        ("a.ply", "end_header\n"),
        ("a.stl", "solid note\n"),
        ("a.mesh", "# note\n"),
        ("2.msh", "$EndPhysicalNames\n"),
        ("4.msh", "$EndComments\n"),
        ("a.vtk", "note\n"),
        ("polydata.vtk", "note\n"),
    ],
)
def test_lines_may_end_anywhere_after_the_header(tmp_path, name, last_line, separator):
    path = write(tmp_path, name)
    header, rest = path.read_text().split(last_line, 1)
    text = header + last_line + separator.join(rest.split())
    assert is_sample(read_mesh(save(path, text)), name)
    with pytest.raises(MeshFileError):
        read_mesh(save(path, text.replace(f"1.5{separator}", "", 1)))


@pytest.mark.parametrize(
    "text",
    [
        f"OFF\n4 1 0\n{SQUARE}4 0\n1\n2\n3\n",
        f"OFF\n4\n2\n0\n{SQUARE}3 0 1\n2 255 0 0\n3\n0 2 3 7\n",
        f"OFF\n4 3 0\n{SQUARE}2 0 2\n4 0 1 2 3\n1 3\n",
        f"OFF\n4 1 2\n{SQUARE}4 0 1 2 3\n0 1\n1 2\n",
        "NOFF 4 1 0\n" + SQUARE.replace("\n", "\n0 0 1\n") + "4 0 1 2 3\n",
        "nOFF\n2\n4 1 0\n0 0\n1 0\n1 1\n0 1\n4 0 1 2 3\n",
        "4OFF\n4 1 0\n0 0 0 1\n2 0 0 2\n3 3 0 3\n0 1 0 1\n4 0 1 2 3\n",
        b"OFF BINARY\n"
        + struct.pack(">3i12f", 4, 2, 0, *map(float, SQUARE.split()))
        + struct.pack(">5i3f5i", 3, 0, 1, 2, 3, 0.5, 0.5, 1, 3, 0, 2, 3, 0),
    ],
)
def test_off(tmp_path, text):
    points, triangles = read_mesh(save(tmp_path / "a.off", text))
    assert (points.ravel().tolist(), triangles.tolist()) == (list(map(float, SQUARE.split())), HALVES)


MEDIT_SQUARE = "MeshVersionFormatted 2\nDimension 3\nVertices\n4\n" + SQUARE.replace("\n", " 0\n")


@pytest.mark.parametrize(
    "rest",
    [
        "Triangles\n2\n1 2 3 0\n1 3 4 0\n",
        "Quadrilaterals 1 1 2 3 4 0 Edges 1 1 2 0",
        'Identifier "a # is no end" TrianglesP2 2 1 2 3 1 1 1 0 1 3 4 1 1 1 0 End Triangles',
    ],
)
def test_medit(tmp_path, rest):
    assert elements(tmp_path / "a.mesh", MEDIT_SQUARE + rest) == HALVES


def test_a_plane_medit_file_needs_no_end_though_a_vertex_is_unused(tmp_path):
    text = f"MeshVersionFormatted 2\nDimension 2\nVertices\n4\n{SQUARE}Triangles\n1\n1 2 3 0\n"
    assert elements(tmp_path / "a.mesh", text) == HALVES[:1]


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("Triangles 1 1 2 3 0", "leave out 1 of its vertices"),
        ("Quadrilaterals 1 1 2 3 4 0 Edges 2 1 2 0", "inside its edges"),
        ("Quadrilaterals 1 1 2 3 4 0 Tetrah", "truncated"),
        ("Quadrilaterals 1 1 2 3 4 0 End " + MEDIT_SQUARE, "twice"),
    ],
)
def test_a_damaged_medit_file(tmp_path, rest, cause):
    with pytest.raises(MeshFileError, match=cause):
        elements(tmp_path / "a.mesh", MEDIT_SQUARE + rest)


def test_obj_with_the_older_name_for_a_face(tmp_path):
    text = samples.obj(TRIANGLES).replace("\nf ", "\nfo ", 1)
    assert is_sample(read_mesh(save(tmp_path / "a.obj", text)), "a.obj")


def test_tetgen_headers_with_the_count_alone(tmp_path):
    save(tmp_path / "a.node", samples.node().replace("6 3 0 0", "6"))
    assert is_sample(
        read_mesh(save(tmp_path / "a.ele", samples.ele(TETRAHEDRA).replace("2 4 0", "2"))), "a.ele"
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.ply",
            samples.ply_header("ascii", "property list int int vertex_indices\n", 2).replace(
                "face", "tristrips"
            )
            + lines("{} {} {}", POINTS)
            + "8 0 1 2 4 -1 0 2 3\n0\n",
        ),
        ("a.vtk", samples.vtk_points("POLYDATA") + "TRIANGLE_STRIPS 2 9\n4 0 1 2 4\n3 0 2 3\n"),
        ("a.vtk", samples.vtk_points("UNSTRUCTURED_GRID") + "CELLS 2 9 4 0 1 2 4 3 0 2 3 CELL_TYPES 2 6 6"),
    ],
)
def test_a_strip_keeps_one_orientation(tmp_path, name, text):
    assert elements(tmp_path / name, text) == [[0, 1, 2], [2, 1, 4], [0, 2, 3]]


def test_vtk_with_a_pixel_and_arrays_that_are_named_like_keywords(tmp_path):
    text = (
        "# vtk DataFile Version 2.0\n\nascii\ndataset unstructured_grid\nFIELD data 2\nlines 1 1 int\n7\n"
        f"Points 1 1 double\n0.5\npoints 4 float {SQUARE}cells 2 8\n4 0 1 3 2\n2 0 1\ncell_types 2\n8 3\n"
        "POINT_DATA 4\nFIELD FieldData 2\noffsets 1 4 int\n1 2 3 4\ninflow 1 1 float\nnan\n"
    )
    assert elements(tmp_path / "a.vtk", text) == HALVES


NODES = lines("{n} {} {} {}", POINTS, 1)
TAGGED_TETRAHEDRA = lines("{n} {} {} {} {}", TETRAHEDRA + 1, 1)


def gmsh(version, *sections):
    return f"$MeshFormat\n{version} 0 8\n$EndMeshFormat\n" + "".join(
        f"${name}\n{body}$End{name}\n" for name, body in sections
    )


@pytest.mark.parametrize(
    "content",
    [
        f"$NOD\n6\n{NODES}$ENDNOD\n$ELM\n2\n"
        + lines("{n} 4 1 1 4 {} {} {} {}", TETRAHEDRA + 1, 1)
        + "$ENDELM\n",
        gmsh(4, ("Nodes", f"1 6\n7 3 0 6\n{NODES}"), ("Elements", f"1 2\n7 3 4 2\n{TAGGED_TETRAHEDRA}")),
        gmsh(
            2.2,
            ("Nodes", "2\n" + lines("{n} {} {} {}", POINTS[:2], 1)),
            ("Elements", "1\n1 4 0 1 2 3 4\n"),
            ("ParametricNodes", "4\n" + lines("{n} {} {} {} 2 1 0.5 0.5", POINTS[2:], 3)),
            ("Elements", "1\n2 4 0 1 3 2 5\n"),
        ),
        b"$MeshFormat\n2.2 1 8\n\0\0\0\1\n$EndMeshFormat\n$Nodes\n6\n"
        + b"".join(struct.pack(">i3d", tag, *point) for tag, point in enumerate(POINTS, 1))
        + b"\n$EndNodes\n$Elements\n2\n"
        + np.array([4, 2, 0, *map(int, TAGGED_TETRAHEDRA.split())], ">i4").tobytes()
        + b"\n$EndElements\n",
    ],
    ids=["format 1", "format 4.0", "repeated sections", "big-endian"],
)
def test_gmsh(tmp_path, content):
    assert is_sample(read_mesh(save(tmp_path / "a.msh", content)), "2.msh")
