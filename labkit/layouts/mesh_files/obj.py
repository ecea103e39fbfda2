"""Wavefront OBJ. Only positions and faces count, so a texture seam splits no vertex."""

import re
from itertools import compress
from pathlib import Path

import numpy as np

from labkit.layouts.mesh_files.contents import Contents, MeshFileError
from labkit.layouts.mesh_files.numbers import Rows, file_bytes, uncommented, whole

BATCH = 10_000


def read(path: Path) -> Contents:
    text = b"\n" + uncommented(file_bytes(path))
    # A backslash continues a line, unless a statement follows: then it ends the name of a Windows folder.
    text = re.sub(rb"\\[ \t]*(?:\n++(?![ \t]*[A-Za-z])|\Z)", b" ", text)
    text = re.sub(rb"\n[ \t]*fo(?!\S)", b"\nf", text) if b"fo" in text else text  # An older spelling.
    statements = re.findall(rb"\n[ \t]*([vf](?!\S).*)", text)
    is_vertex = np.array([statement.startswith(b"v") for statement in statements], bool)
    vertices = Rows.of(_numbers(list(compress(statements, is_vertex))), "vertices")
    face_lines = list(compress(statements, ~is_vertex))
    faces = Rows.of(_numbers(face_lines), "faces")
    if len(vertices) + len(faces) < len(statements):
        raise MeshFileError("a `v` or `f` line has no numbers; is the file truncated?")
    _check_last_corner(b"".join(face_lines[-1:]).split()[1:])

    # A negative index counts back from the vertices that stand above its face.
    above = np.repeat(np.cumsum(is_vertex)[~is_vertex], faces.lengths)
    corners = whole(faces.values, "faces")
    contents = Contents(vertices.columns(0, 3), first_vertex=1)
    contents.add_polygons(
        np.where((corners < 0) & (corners >= -above), corners + above + 1, corners), faces.lengths
    )
    return contents


def _numbers(statements: list[bytes]) -> bytes:
    """The lines without their letter, and each corner without its `/vt/vn`. Batches bound the memory."""
    batches = (statements[start : start + BATCH] for start in range(0, len(statements), BATCH))
    texts = (b"\n".join([statement[1:] for statement in batch]) for batch in batches)
    return b"\n".join([re.sub(rb"/(?<=\d/)[-\d/]*", b"", text) for text in texts])


def _check_last_corner(corners: list[bytes]) -> None:
    """OBJ has no counts and no end mark, but a face's corners all have one form, such as `v/vt/vn`."""
    forms = [re.sub(rb"-?\d+", b"0", corner) for corner in corners]
    if len(set(forms[:-1])) == 1 and len(forms[-1]) < len(forms[0]):
        raise MeshFileError("the last face ends in the middle of a corner; is the file truncated?")
