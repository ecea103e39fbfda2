"""The text form of OFF, with or without colours, normals and texture coordinates."""

import re
from pathlib import Path

from labkit.layouts.mesh_files.contents import Contents, MeshFileError
from labkit.layouts.mesh_files.numbers import Rows, count_from, require_exactly, uncommented_text, whole


def read(path: Path) -> Contents:
    text = uncommented_text(path)
    # The keyword is optional, and some writers put the counts on its line.
    header = re.match(rb"\s*+(?:(?:ST)?C?N?OFF)?\s*+(\d+)\s+(\S+).*", text)
    if not header:
        raise MeshFileError("it does not start with `OFF` and the numbers of vertices and faces, as text")
    rows = Rows.of(text[header.end() :], "vertices and faces")
    vertices, rest = rows.split(count_from(header[1], "vertices"), "vertices")
    face_count = count_from(header[2], "faces")
    require_exactly(face_count, len(rest), "faces")
    corners, sizes = rest.split(face_count, "faces")[0].lists(0)
    contents = Contents(vertices.columns(0, 3))
    contents.add_polygons(whole(corners, "faces"), sizes)
    return contents
