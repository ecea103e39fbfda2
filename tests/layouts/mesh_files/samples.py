"""Two small meshes in every format: typed out, and as meshio writes them."""

import struct

import meshio
import numpy as np

POINTS = np.array([[0, 0, 0], [1.5, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, -0.25], [7, 8, 9]], float)
TRIANGLES = np.array([[0, 1, 2], [0, 2, 3], [2, 1, 4]])
TETRAHEDRA = np.array([[0, 1, 2, 3], [0, 2, 1, 4]])


def lines(template, rows, first=0):
    """`template` for each row. `{n}` counts the rows from `first`."""
    return "".join(template.format(*row, n=n) + "\n" for n, row in enumerate(rows.tolist(), first))


def obj(elements):
    return "# note\n" + lines("v {} {} {}", POINTS) + lines("f {} {} {}", elements + 1)


def off(elements):
    return "OFF\n# note\n6 3 0\n" + lines("{} {} {}", POINTS) + lines("3 {} {} {}", elements)


def ply_header(form, face_properties="property list uchar int vertex_indices\n", faces=3):
    axes = "".join(f"property float {axis}\n" for axis in "xyz")
    return (
        f"ply\nformat {form} 1.0\ncomment note\nelement vertex 6\n{axes}"
        f"element face {faces}\n{face_properties}end_header\n"
    )


def ply(elements):
    return ply_header("ascii") + lines("{} {} {}", POINTS) + lines("3 {} {} {}", elements)


def binary_ply(elements):
    faces = b"".join(struct.pack("<B3i", 3, *face) for face in elements)
    return ply_header("binary_little_endian").encode() + POINTS.astype("<f4").tobytes() + faces


def stl(elements):
    facets = (
        "facet normal 0 0 1\n outer loop\n"
        + lines("  vertex {} {} {}", POINTS[face])
        + " endloop\nendfacet\n"
        for face in elements
    )
    return "solid note\n" + "".join(facets) + "endsolid note\n"


def binary_stl(elements):
    facets = b"".join(struct.pack("<12fH", 0, 0, 1, *POINTS[face].ravel(), 0) for face in elements)
    return b"solid note".ljust(80) + struct.pack("<I", 3) + facets


def medit(elements):
    return (
        "MeshVersionFormatted 1\n# note\nDimension 3\nVertices\n6\n"
        + lines("{} {} {} 0", POINTS)
        + "Triangles\n3\n"
        + lines("{} {} {} 0", TRIANGLES + 1)
        + "Tetrahedra\n2\n"
        + lines("{} {} {} {} 0", elements + 1)
        + "End\n"
    )


def node(first=1):
    return "# note\n6 3 0 0\n" + lines("{n} {} {} {}", POINTS, first)


def ele(elements, first=1):
    return "# note\n2 4 0\n" + lines("{n} {} {} {} {}", elements + first, first)


def gmsh_2(elements):
    return (
        '$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$PhysicalNames\n1\n3 1 "note"\n$EndPhysicalNames\n$Nodes\n6\n'
        + lines("{n} {} {} {}", POINTS, 1)
        + "$EndNodes\n$Elements\n3\n1 2 2 1 1 1 2 3\n"
        + lines("{n} 4 2 1 1 {} {} {} {}", elements + 1, 2)
        + "$EndElements\n"
    )


def gmsh_4(elements):
    return (
        "$MeshFormat\n4.1 0 8\n$EndMeshFormat\n$Comments\nnote\n$EndComments\n$Nodes\n1 6 1 6\n3 1 0 6\n"
        + lines("{n}", POINTS, 1)
        + lines("{} {} {}", POINTS)
        + "$EndNodes\n$Elements\n1 2 1 2\n3 1 4 2\n"
        + lines("{n} {} {} {} {}", elements + 1, 1)
        + "$EndElements\n"
    )


def vtk_points(dataset):
    return f"# vtk DataFile Version 3.0\nnote\nASCII\nDATASET {dataset}\nPOINTS 6 float\n" + lines(
        "{} {} {}", POINTS
    )


def vtk(elements):
    cells = "CELLS 2 10\n" + lines("4 {} {} {} {}", elements)
    return vtk_points("UNSTRUCTURED_GRID") + cells + "CELL_TYPES 2\n10\n10\n"


def vtk_polydata(elements):
    return vtk_points("POLYDATA") + "POLYGONS 3 12\n" + lines("3 {} {} {}", elements)


TYPED = {
    "a.obj": (obj, TRIANGLES),
    "a.off": (off, TRIANGLES),
    "a.ply": (ply, TRIANGLES),
    "binary.ply": (binary_ply, TRIANGLES),
    "a.stl": (stl, TRIANGLES),
    "binary.stl": (binary_stl, TRIANGLES),
    "a.mesh": (medit, TETRAHEDRA),
    "a.ele": (ele, TETRAHEDRA),
    "2.msh": (gmsh_2, TETRAHEDRA),
    "4.msh": (gmsh_4, TETRAHEDRA),
    "a.vtk": (vtk, TETRAHEDRA),
    "polydata.vtk": (vtk_polydata, TRIANGLES),
}
TEXT = [name for name in TYPED if not name.startswith("binary")]
BY_MESHIO = {
    "binary2.msh": (meshio.gmsh.write, {"fmt_version": "2.2", "binary": True}),
    "binary4.msh": (meshio.gmsh.write, {"fmt_version": "4.1", "binary": True}),
    "binary4.vtk": (meshio.vtk.write, {"fmt_version": "4.2", "binary": True}),
    "binary5.vtk": (meshio.vtk.write, {"fmt_version": "5.1", "binary": True}),
    "5.vtk": (meshio.vtk.write, {"fmt_version": "5.1", "binary": False}),
    "a.vtu": (meshio.vtu.write, {}),
}
ALL = [*TYPED, *BY_MESHIO]


def elements_of(name):
    return TYPED[name][1] if name in TYPED else TETRAHEDRA


def save(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write(folder, name, elements=None):
    elements = elements_of(name) if elements is None else elements
    if name.endswith(".ele"):
        save(folder / "a.node", node())
    if name in TYPED:
        return save(folder / name, TYPED[name][0](elements))
    writer, options = BY_MESHIO[name]
    writer(str(folder / name), meshio.Mesh(POINTS, [("tetra", elements)]), **options)
    return folder / name


def is_sample(mesh, name):
    points, elements = mesh
    # STL lists no unused vertex.
    expected = POINTS[:5] if name.endswith(".stl") else POINTS
    return np.array_equal(points, expected) and np.array_equal(elements, elements_of(name))
