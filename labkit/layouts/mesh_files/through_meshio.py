"""Calls one of meshio's readers. `meshio.read` would print, and end the process, where a file is damaged."""

import tempfile
from pathlib import Path

import numpy as np

from labkit.layouts.mesh_files.contents import Contents, MeshFileError, unsupported
from labkit.layouts.mesh_files.numbers import require_exactly, whole

# Elements of higher order list their corners first.
FACE_CORNERS = {"triangle": 3, "triangle6": 3, "quad": 4, "quad8": 4, "quad9": 4, "polygon": None}


def read_with_meshio(
    format_name: str, data: bytes, cell_count: int, corner_count: int | None = None
) -> Contents:
    """The counts are those that the file states. meshio drops the cells that it does not know."""
    import meshio

    # Its readers need a real file.
    with tempfile.TemporaryDirectory() as folder, np.errstate(over="ignore"):
        copy = Path(folder, "mesh")
        copy.write_bytes(data)
        try:
            mesh = getattr(meshio, format_name).read(str(copy))
        except Exception as error:  # On damaged input, it fails with whatever the failing line raises.
            cause = f"{type(error).__name__}: {error}".removesuffix(": ")
            raise MeshFileError(f"it is truncated or not valid {format_name.upper()} ({cause})") from None

    if (known := sum(map(len, mesh.cells))) != cell_count:
        raise MeshFileError(f"the header promises {cell_count} cells, but {known} of a known type were found")
    if corner_count is not None:
        require_exactly(corner_count, sum(block.data.size for block in mesh.cells), "corners of cells")
    contents = Contents(mesh.points)
    for block in mesh.cells:
        if block.type in ("tetra", "tetra10"):
            contents.add_tetrahedra(whole(block.data[:, :4], "cells"))
        elif block.type in FACE_CORNERS:
            contents.add_faces(whole(block.data[:, : FACE_CORNERS[block.type]], "cells"))
        elif block.dim > 1:
            raise unsupported(f"cells of the type {block.type}")
    return contents
