"""STL, as text or binary. It lists the corners of each triangle, so equal ones are merged into vertices."""

import re
from pathlib import Path

import numpy as np

from labkit.layouts.mesh_files.contents import Contents, Floats, MeshFileError
from labkit.layouts.mesh_files.numbers import (
    UTF_16_MARKS,
    file_bytes,
    parse,
    require,
    require_exactly,
    unix_lines,
)

HEADER_BYTES = 84
TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read(path: Path) -> Contents:
    data = path.read_bytes()
    # Binary files may start with `solid` too. Their count of triangles has a zero byte, or fits their size.
    count = int.from_bytes(data[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    size = HEADER_BYTES + TRIANGLE.itemsize * count
    if len(data) != size and (b"\0" not in data[: 4 * HEADER_BYTES] or data.startswith(UTF_16_MARKS)):
        return _merged(_text_corners(unix_lines(file_bytes(path)).lower()))
    if len(data) < HEADER_BYTES:
        raise MeshFileError("it ends inside its header; is it truncated?")
    held = (len(data) - HEADER_BYTES) // TRIANGLE.itemsize
    (require_exactly if data[size:].strip(b"\0") else require)(count, held, "triangles")
    return _merged(np.frombuffer(data, TRIANGLE, count, HEADER_BYTES)["corners"].reshape(-1, 3))


def _text_corners(text: bytes) -> Floats:
    """Lines may end anywhere. Names and normals are not read."""
    if not text.lstrip().startswith(b"solid"):
        raise MeshFileError("it is not binary STL, and does not start with `solid`")
    text = re.sub(rb"end[ \t]+(?=solid|facet)", b"end", text)
    text = re.sub(rb"solid(?:(?!facet\s+normal).)*", b"solid ", text)
    if text.rfind(b"endsolid") + len(b"end") < max(text.rfind(b"solid"), text.rfind(b"facet"), len(b"end")):
        raise MeshFileError("it stops before `endsolid`; is it truncated?")
    parts = re.findall(rb"facet(?<!endfacet)|vertex(?:\s++(?!vertex|end)\S++)*+", text)
    if set(parts[::4]) - {b"facet"} or 4 * parts.count(b"facet") != len(parts):
        raise MeshFileError("a facet does not have three vertices")
    del parts[::4]
    values = parse(b"".join(parts).replace(b"vertex", b""), "vertices")
    if len(values) != 3 * len(parts):
        raise MeshFileError("a vertex does not have three coordinates")
    return values.reshape(-1, 3)


def _merged(corners: Floats) -> Contents:
    """Vertices are numbered by their first use."""
    corners = corners + 0.0  # It turns -0 into 0, so that equal corners have equal bytes.
    keys = corners.view(f"V{3 * corners.itemsize}").ravel()
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    contents = Contents(corners[firsts[order]])
    contents.add_faces(np.argsort(order)[groups].reshape(-1, 3))
    return contents
