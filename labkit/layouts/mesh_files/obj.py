"""Wavefront OBJ. Only positions and faces count, so a texture seam splits no vertex."""

import re
from pathlib import Path

import numpy as np

from labkit.layouts.mesh_files.contents import Contents, MeshFileError
from labkit.layouts.mesh_files.numbers import Rows, uncommented_text, whole


def read(path: Path) -> Contents:
    text = b"\n" + uncommented_text(path)
    # A name may end in a backslash, as a Windows folder does, so a line that opens a statement continues none.
    text = re.sub(rb"\\[ \t]*\n(?![ \t]*[A-Za-z])", b" ", text)
    statements = re.findall(rb"\n[ \t]*([vf])(?!\S)(.*)", text)
    if not all(rest.strip() for _, rest in statements):
        raise MeshFileError("a `v` or `f` line has no numbers; is the file truncated?")
    vertex_lines = b"\n".join(rest for kind, rest in statements if kind == b"v")
    face_lines = b"\n".join(rest for kind, rest in statements if kind == b"f")
    points = Rows.of(vertex_lines, "vertices").columns(0, 3)
    faces = Rows.of(re.sub(rb"/(?<=\d/)[-\d/]*", b"", face_lines), "faces")
    _check_last_corner(face_lines.rpartition(b"\n")[2].split())

    # A negative index counts back from the vertices that stand above its face.
    is_vertex = np.array([kind == b"v" for kind, _ in statements], bool)
    above = np.repeat(np.cumsum(is_vertex)[~is_vertex], faces.lengths)
    corners = whole(faces.values, "faces")
    contents = Contents(points, first_vertex=1)
    contents.add_polygons(
        np.where((corners < 0) & (corners >= -above), corners + above + 1, corners), faces.lengths
    )
    return contents


def _check_last_corner(corners: list[bytes]) -> None:
    """OBJ has no counts and no end mark, but a face's corners all have one form, such as `v/vt/vn`."""
    forms = [re.sub(rb"-?\d+", b"0", corner) for corner in corners]
    if len(set(forms[:-1])) == 1 and len(forms[-1]) < len(forms[0]):
        raise MeshFileError("the last face ends in the middle of a corner; is the file truncated?")
