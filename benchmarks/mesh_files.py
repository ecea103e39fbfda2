"""The CPU time that `read_mesh` takes for a million elements in each format.

python benchmarks/mesh_files.py [FILE NAME ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import meshio
import numpy as np

from labkit.examples.mesh_shapes import block, shuffled, torus
from labkit.layouts.mesh_files import read_mesh

SOLIDS = ["a.mesh", "a.node", "a.msh", "binary.msh", "a.vtk", "binary.vtk"]
SURFACES = ["a.obj", "a.off", "a.ply", "binary.ply", "binary.stl"]


def lines(template, rows):
    return (template + "\n") * len(rows) % tuple(rows.ravel().tolist())


def write(path, points, elements):
    """Text is typed out here, as meshio takes much longer to write it."""
    if path.stem == "binary":
        mesh = meshio.Mesh(points, [("tetra" if path.name in SOLIDS else "triangle", elements.astype("i4"))])
        return mesh.write(path, "gmsh" if path.suffix == ".msh" else None, binary=True)
    n, m, xyz, four = len(points), len(elements), "%.9g %.9g %.9g", "%d %d %d %d"
    numbered_points = np.column_stack([np.arange(n) + 1, points])
    numbered = np.column_stack([np.arange(m), elements]) + 1
    match path.suffix:
        case ".mesh":
            text = f"MeshVersionFormatted 2\nDimension 3\nVertices\n{n}\n" + lines(f"{xyz} 0", points)
            text += f"Tetrahedra\n{m}\n" + lines(f"{four} 0", elements + 1) + "End\n"
        case ".node":
            text = f"{n} 3 0 0\n" + lines(f"%d {xyz}", numbered_points)
            path.with_suffix(".ele").write_text(f"{m} 4 0\n" + lines(f"%d {four}", numbered))
        case ".msh":
            text = f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n{n}\n" + lines(
                f"%d {xyz}", numbered_points
            )
            text += f"$EndNodes\n$Elements\n{m}\n" + lines(f"%d 4 2 1 1 {four}", numbered) + "$EndElements\n"
        case ".vtk":
            text = f"# vtk DataFile Version 3.0\n\nASCII\nDATASET UNSTRUCTURED_GRID\nPOINTS {n} double\n"
            text += lines(xyz, points) + f"CELLS {m} {5 * m}\n" + lines(f"4 {four}", elements)
            text += f"CELL_TYPES {m}\n" + "10\n" * m
        case ".obj":
            text = lines(f"v {xyz}", points) + lines("f %d/1 %d/1 %d/1", elements + 1)
        case ".off":
            text = f"OFF\n{n} {m} 0\n" + lines(xyz, points) + lines("3 %d %d %d", elements)
        case ".ply":
            text = f"ply\nformat ascii 1.0\nelement vertex {n}\n" + "property float %s\n" * 3 % tuple("xyz")
            text += f"element face {m}\nproperty list uchar int vertex_indices\nend_header\n"
            text += lines(xyz, points) + lines("3 %d %d %d", elements)
    path.write_text(text)


def main():
    solid, surface = shuffled(block(55, 55, 56)), shuffled(torus(1000, 500))
    print("| file | elements | seconds |\n|---|---|---|")
    for name in sys.argv[1:] or SOLIDS + SURFACES:
        points, elements = solid if name in SOLIDS else surface
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            write(path, points, elements)
            start = time.process_time()
            read_points, read_elements = read_mesh(path)
            seconds = time.process_time() - start
            assert np.allclose(read_points[read_elements], points[elements], atol=1e-6)
        print(f"| {name} | {len(elements):,} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
