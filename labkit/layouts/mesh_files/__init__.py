"""Reads triangle and tetrahedral meshes from files."""

import os
from collections.abc import Callable
from pathlib import Path

from labkit.layouts.mesh_files import gmsh, medit, obj, off, ply, stl, tetgen, vtk, vtu
from labkit.layouts.mesh_files.contents import Contents, Floats, Integers, MeshFileError

__all__ = ["MeshFileError", "read_mesh"]

READERS: dict[str, Callable[[Path], Contents]] = {
    ".obj": obj.read,
    ".off": off.read,
    ".ply": ply.read,
    ".stl": stl.read,
    ".mesh": medit.read,
    ".node": tetgen.read,
    ".ele": tetgen.read,
    ".msh": gmsh.read,
    ".vtk": vtk.read,
    ".vtu": vtu.read,
}


def read_mesh(path: str | os.PathLike[str]) -> tuple[Floats, Integers]:
    """The points (N x 3) of a file, with its tetrahedra (M x 4) or, if it has none, its triangles (M x 3).

    Vertices keep the file's order and count from 0. A damaged file raises `MeshFileError`.
    """
    file = Path(path).expanduser()
    try:
        if file.suffix.lower() not in READERS:
            raise MeshFileError(f"the extension is not one of {', '.join(READERS)}")
        if file.stat().st_size == 0:
            raise MeshFileError("the file is empty")
        return READERS[file.suffix.lower()](file).simplices()
    except MeshFileError as error:
        raise MeshFileError(f"{file}: {error}") from None
