"""Gmsh's formats 2 and 4.1, as text or binary. Only the nodes and elements are read."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.mesh_files.contents import Contents, Floats, Integers, MeshFileError, unsupported
from labkit.layouts.mesh_files.numbers import (
    Binary,
    Rows,
    count_from,
    file_bytes,
    parse,
    require,
    require_exactly,
    unix_lines,
    whole,
)

# The number of nodes of each element type. Those of higher order list their corners first.
POINTS_AND_LINES = {15: 1, 1: 2, 8: 3, 26: 4}
TRIANGLES = {2: 3, 9: 6, 21: 10}
QUADRANGLES = {3: 4, 16: 8, 10: 9, 36: 16}
TETRAHEDRA = {4: 4, 11: 10, 29: 20}
NODES = POINTS_AND_LINES | TRIANGLES | QUADRANGLES | TETRAHEDRA
OTHER_SOLIDS = {5: "hexahedra", 6: "prisms", 7: "pyramids"}

#: An element type, and the node tags of some elements of that type.
Block = tuple[int, Integers]


class Section:
    """Takes numbers from the front of a section, whether it is text or binary."""

    def __init__(self, body: bytes, is_text: bool, what: str) -> None:
        self.is_text, self.what = is_text, what
        self.source = Binary(parse(body, what).tobytes() if is_text else body)

    def table(self, count: int, width: int, dtype: str) -> NDArray[Any]:
        stored = "f8" if self.is_text else dtype
        require(count, self.source.left(stored) // width, self.what)
        values = self.source.take(count * width, stored, self.what).reshape(count, width)
        return values if dtype == "<f8" else whole(values, self.what)

    def header(self, width: int, dtype: str) -> list[int]:
        if self.source.left("f8" if self.is_text else dtype) < width:
            raise MeshFileError(f"the header promises more {self.what} than the file holds")
        return list(self.table(1, width, dtype)[0].tolist())


def read(path: Path) -> Contents:
    data = file_bytes(path)
    header = re.search(rb"\$MeshFormat\s+(\S+)\s+([01])\s+([48])\s+(\x01\0\0\0)?", data)
    if not header:
        raise MeshFileError("it has no complete `$MeshFormat`, as a Gmsh file does")
    version, is_text = header[1].decode(errors="replace"), header[2] == b"0"
    if not is_text and not header[4]:
        raise MeshFileError("it is truncated, or big-endian")
    nodes, elements = _sections(unix_lines(data) if is_text else data)
    if version.startswith("2"):
        tags, points = _nodes_2(nodes, is_text)
        blocks = list(_text_elements_2(elements) if is_text else _binary_elements_2(elements))
        blocks = [(kind, _once(blocks, kind)) for kind in dict(blocks)]
    elif version == "4.1":
        size = f"<i{int(header[3])}"
        tags, points = _nodes_4(Section(nodes, is_text, "nodes"), size)
        blocks = list(_elements_4(Section(elements, is_text, "elements"), size))
    else:
        raise MeshFileError(f"it is in Gmsh's format {version}; save it in format 2.2 or 4.1")

    contents = Contents(points, tags=tags)
    for kind, block in blocks:
        if kind in TETRAHEDRA:
            contents.add_tetrahedra(block[:, :4])
        elif kind not in POINTS_AND_LINES:
            contents.add_faces(block[:, : 3 if kind in TRIANGLES else 4])
    return contents


def _sections(data: bytes) -> tuple[bytes, bytes]:
    bodies = {}
    position = 0
    opening = re.compile(rb"\$(\w*)[ \t\r]*\n?")
    while start := opening.search(data, position):
        closing = b"$End" + start[1]
        end = data.find(closing, start.end())
        if end < 0:
            raise MeshFileError(f"it stops before `{closing.decode()}`; is it truncated?")
        bodies[start[1].decode()] = data[start.end() : end]
        position = end + len(closing)
    for name in ("Nodes", "Elements"):
        if name not in bodies:
            raise MeshFileError(f"it has no `${name}`; is it truncated?")
    return bodies["Nodes"], bodies["Elements"]


def _node_count(kind: int) -> int:
    if kind not in NODES:
        raise unsupported(OTHER_SOLIDS.get(kind, f"elements of Gmsh's type {kind}"))
    return NODES[kind]


def _counted(body: bytes, what: str) -> tuple[int, bytes]:
    line, _, rest = body.lstrip().partition(b"\n")
    return count_from(line.strip(), what), rest


def _nodes_2(body: bytes, is_text: bool) -> tuple[Integers, Floats]:
    count, body = _counted(body, "nodes")
    if is_text:
        rows = Rows.of(body, "nodes")
        require_exactly(count, len(rows), "nodes")
        return whole(rows.columns(0, 1)[:, 0], "nodes"), rows.columns(1, 3)
    node = np.dtype([("tag", "<i4"), ("point", "<f8", 3)])
    require_exactly(count, len(body) // node.itemsize, "nodes")
    nodes = np.frombuffer(body, node, count)
    return whole(nodes["tag"], "nodes"), nodes["point"]


def _text_elements_2(body: bytes) -> Iterator[Block]:
    count, body = _counted(body, "elements")
    rows = Rows.of(body, "elements")
    require_exactly(count, len(rows), "elements")
    kinds = rows.counts(1)
    for kind in np.unique(kinds).tolist():
        own = rows.select(kinds == kind)
        yield kind, whole(own.columns(3 + own.counts(2), _node_count(kind)), "elements")


def _binary_elements_2(body: bytes) -> Iterator[Block]:
    left, body = _counted(body, "elements")
    section = Section(body, False, "elements")
    while left > 0:
        kind, count, labels = section.header(3, "<u4")
        width = 1 + labels + _node_count(kind)
        if count > 1:
            yield kind, section.table(count, width, "<i4")[:, 1 + labels :]
        elif count == 1:
            # Gmsh gives each element a header of its own. Take all that have this one.
            section.source.position -= 12
            count = max(1, _run_length(section.source, 3 + width, left))
            yield kind, section.table(count, 3 + width, "<i4")[:, 4 + labels :]
        left -= count
    if left or section.source.left("<i4"):
        raise MeshFileError("the file holds more elements than its header promises")


def _run_length(source: Binary, width: int, most: int) -> int:
    """How many records of `width` integers start with the same three, up to a few thousand."""
    count = min(source.left("<i4") // width, most, 4096)
    headers = np.frombuffer(source.data, "<i4", count * width, source.position).reshape(count, width)[:, :3]
    return int(np.argmax(np.append((headers != headers[:1]).any(axis=1), True)))


def _once(blocks: list[Block], kind: int) -> Integers:
    """The elements of one type. Format 2 lists an element again for each further group that it is in."""
    elements = np.concatenate([block for other, block in blocks if other == kind])
    order = np.lexsort(elements.T)
    repeats = order[1:][(np.diff(elements[order], axis=0) == 0).all(axis=1)]
    return np.delete(elements, repeats, axis=0)


def _nodes_4(section: Section, size: str) -> tuple[Integers, Floats]:
    block_count, total, _, _ = section.header(4, size)
    tags, points = [np.empty(0, np.int64)], [np.empty((0, 3))]
    for _ in range(block_count):
        dimension, _, parametric = section.header(3, "<i4")
        (count,) = section.header(1, size)
        tags.append(section.table(count, 1, size)[:, 0])
        points.append(section.table(count, 3 + (dimension % 4 if parametric else 0), "<f8")[:, :3])
    require_exactly(total, sum(map(len, tags)), "nodes")
    return np.concatenate(tags), np.concatenate(points)


def _elements_4(section: Section, size: str) -> Iterator[Block]:
    block_count, total, _, _ = section.header(4, size)
    held = 0
    for _ in range(block_count):
        _, _, kind = section.header(3, "<i4")
        (count,) = section.header(1, size)
        yield kind, section.table(count, 1 + _node_count(kind), size)[:, 1:]
        held += count
    require_exactly(total, held, "elements")
