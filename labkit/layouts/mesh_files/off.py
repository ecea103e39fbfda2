"""Geomview's OFF, as text or binary, with or without colours, normals and texture coordinates."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from labkit.layouts.mesh_files.contents import Contents, Floats, MeshFileError
from labkit.layouts.mesh_files.numbers import (
    Binary,
    Rows,
    count_from,
    file_bytes,
    first_reading,
    list_length,
    require,
    require_exactly,
    uncommented,
    whole,
)

#: The letters before `OFF`, and how many numbers each adds to a vertex.
EXTRAS = {b"ST": 2, b"C": 4, b"N": 3, b"4": 1}
KEYWORD = rb"(?P<extras>(?:ST|C|N)*+4?)(?P<n>n?)(?i:OFF)"
BINARY_HEADER = re.compile(rb"(?:\s|#[^\n]*+)*+%b[ \t]+BINARY[^\n]*\n" % KEYWORD)
# The keyword and the number of edges are optional, and a count may stand on any line.
TEXT_HEADER = re.compile(
    rb"\s*+(?:%b)?(?:(?<=nOFF)\s*(?P<dimension>\d+))?\s*+(?P<vertices>\d+)\s+(?P<faces>\S+)"
    rb"(?P<edges>[ \t]+\S+|\s+\d+(?=[ \t]*\n))?" % KEYWORD
)


@dataclass(frozen=True)
class Header:
    extras: bytes
    dimension: int
    vertices: int
    faces: int
    edges: int = 0

    def __post_init__(self) -> None:
        if self.dimension not in (2, 3):
            raise MeshFileError(f"the dimension is {self.dimension}, and not 2 or 3")

    @property
    def coordinates(self) -> int:
        """In `4OFF` they are homogeneous, and a last one divides the others."""
        return self.dimension + (b"4" in self.extras)

    @property
    def vertex_width(self) -> int:
        return self.dimension + sum(count for letters, count in EXTRAS.items() if letters in self.extras)


def read(path: Path) -> Contents:
    data = file_bytes(path)
    if found := BINARY_HEADER.match(data):
        return _binary(found, Binary(data, found.end()))
    text = uncommented(data)
    if not (found := TEXT_HEADER.match(text)):
        raise MeshFileError("it does not start with `OFF` and the numbers of vertices and faces")
    edges = (found["edges"] or b"").strip()
    header = Header(
        found["extras"] or b"",
        count_from(found["dimension"] or b"3", "dimensions"),
        count_from(found["vertices"], "vertices"),
        count_from(found["faces"], "faces"),
        count_from(edges, "edges") if edges.isdigit() else 0,
    )
    rows = Rows.of(text[found.end() :], "vertices and faces")
    return first_reading(
        partial(_by_line, header, rows),
        partial(_by_number, header, rows, has_colours=True),
        partial(_by_number, header, rows, has_colours=False),
    )


def _by_line(header: Header, rows: Rows) -> Contents:
    """Each vertex and face has a line, whose further numbers need not be what the keyword announces."""
    vertices, rest = rows.split(header.vertices, "vertices")
    faces, edges = rest.split(header.faces, "faces")
    contents = _contents(header, vertices.columns(0, header.coordinates), faces)
    if len(edges) != header.edges or (edges.lengths != 2).any():
        require_exactly(header.faces, len(rest), "faces")
    return contents


def _by_number(header: Header, rows: Rows, *, has_colours: bool) -> Contents:
    """Lines end anywhere. If faces have colours, each colour fills the rest of its face's last line."""
    values, width, line_ends = rows.values, header.vertex_width, (rows.starts + rows.lengths).tolist()
    require(header.vertices, len(values) // width, "vertices")
    start = header.vertices * width

    def length(numbers: memoryview, at: int) -> int:
        bare = list_length(numbers, at)
        return line_ends[bisect_left(line_ends, at + bare)] - at if has_colours else bare

    faces = Rows.walked(values, start, header.faces, length, "faces")
    # With smaller faces, numbers that a wrong count has shifted could pass for a mesh.
    if faces.end(start) != len(values) or (faces.counts(0) < 3).any():
        raise MeshFileError("its numbers do not make up the faces")
    return _contents(header, values[:start].reshape(-1, width), faces)


def _binary(found: re.Match[bytes], source: Binary) -> Contents:
    *dimension, vertices, face_count, _ = source.take(3 + len(found["n"]), ">u4", "counts").tolist()
    header = Header(found["extras"], dimension[0] if dimension else 3, vertices, face_count)
    points = source.take(vertices, (">f4", header.vertex_width), "vertices").astype(np.float64)
    words = source.take(source.left(">i4"), ">i4", "faces").astype(np.int64)

    def length(numbers: memoryview, at: int) -> int:
        """A list of corners, and a list of the colour's components."""
        bare = list_length(numbers, at)
        return bare + list_length(numbers, at + bare)

    faces = Rows.walked(words, 0, face_count, length, "faces")
    if faces.end(0) != len(words):
        raise MeshFileError("the file holds more data than its header promises")
    return _contents(header, points, faces)


def _contents(header: Header, vertices: Floats, faces: Rows) -> Contents:
    points = vertices[:, : header.dimension]
    if header.coordinates > header.dimension:
        with np.errstate(all="ignore"):
            points = points / vertices[:, header.dimension, None]
    is_point_or_line = np.isin(faces.counts(0), (1, 2))
    faces.require_length(1 + faces.counts(0))
    corners, sizes = faces.select(~is_point_or_line).lists(0)
    contents = Contents(points)
    contents.add_polygons(whole(corners, "faces"), sizes)
    return contents
