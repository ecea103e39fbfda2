"""STL, through meshio, which merges coincident vertices in the order of their first use."""

import re
from pathlib import Path

from labkit.layouts.mesh_files.contents import Contents, MeshFileError
from labkit.layouts.mesh_files.numbers import file_bytes, require, require_exactly, unix_lines
from labkit.layouts.mesh_files.through_meshio import read_with_meshio

HEADER_BYTES, TRIANGLE_BYTES = 84, 50


def read(path: Path) -> Contents:
    data = path.read_bytes()
    # Binary files may start with `solid` too. Their count of triangles has a zero byte, or fits their size.
    count = int.from_bytes(data[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    size = HEADER_BYTES + TRIANGLE_BYTES * count
    if len(data) == size or b"\0" in data[: 4 * HEADER_BYTES]:
        if len(data) < HEADER_BYTES:
            raise MeshFileError("it ends inside its header; is it truncated?")
        held = (len(data) - HEADER_BYTES) // TRIANGLE_BYTES
        (require_exactly if data[size:].strip(b"\0") else require)(count, held, "triangles")
        return read_with_meshio("stl", data[:size], count)
    lines = _facet_lines(unix_lines(file_bytes(path)).lower())
    return read_with_meshio("stl", b"\n".join([b"solid".ljust(HEADER_BYTES), *lines]), len(lines) // 4)


def _facet_lines(text: bytes) -> list[bytes]:
    """The facets, without what meshio trips over: names, blank lines, and normals such as `1.#QNAN`."""
    if not text.lstrip().startswith(b"solid"):
        raise MeshFileError("it is not binary STL, and does not start with `solid`")
    if not text.rstrip().rpartition(b"\n")[2].lstrip().startswith((b"endsolid", b"end solid")):
        raise MeshFileError("it stops before `endsolid`; is it truncated?")
    lines = re.findall(rb"\n[ \t]*(facet|vertex.*)", text)
    if set(lines[::4]) - {b"facet"} or 4 * lines.count(b"facet") != len(lines):
        raise MeshFileError("a facet does not have three vertices")
    lines[::4] = [b"facet normal 0 0 0"] * (len(lines) // 4)
    return lines
