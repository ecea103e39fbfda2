"""Gmsh's formats 1, 2 and 4, as text or binary. Only the nodes and elements are read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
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
    first_reading,
    list_length,
    parse,
    require,
    require_exactly,
    unix_lines,
    whole,
)

# The number of nodes of each element type. Those of higher order list their corners first.
POINTS_AND_LINES = {15: 1, 1: 2, 8: 3, 26: 4, 27: 5, 28: 6}
TRIANGLES = {2: 3, 9: 6, 20: 9, 21: 10, 22: 12, 23: 15, 24: 15, 25: 21}
QUADRANGLES = {3: 4, 16: 8, 10: 9, 39: 12, 36: 16, 40: 16, 37: 25, 41: 20, 38: 36}
TETRAHEDRA = {4: 4, 11: 10, 137: 16, 29: 20, 32: 22, 30: 35, 33: 28, 31: 56}
NODES = POINTS_AND_LINES | TRIANGLES | QUADRANGLES | TETRAHEDRA
OTHER_SOLIDS = {5: "hexahedra", 6: "prisms", 7: "pyramids"}

#: An element type, and the node tags of some elements of that type.
Block = tuple[int, Integers]
#: The tags and the points of some nodes.
Nodes = tuple[Integers, Floats]


@dataclass(frozen=True)
class Format:
    """`byte_order` is empty for text. `size_type` is that of the counts in format 4."""

    version: float
    byte_order: str = ""
    size_type: str = "i8"


class Section:
    """Takes numbers from the front of a section, whether it is text or binary."""

    def __init__(self, body: bytes, form: Format, what: str) -> None:
        self.form, self.what = form, what
        self.source = Binary(body if form.byte_order else parse(body, what).tobytes())

    def stored(self, code: str) -> str:
        return self.form.byte_order + code if self.form.byte_order else "f8"

    def table(self, count: int, width: int, code: str) -> NDArray[Any]:
        require(count, self.source.left(self.stored(code)) // width, self.what)
        values = self.source.take(count * width, self.stored(code), self.what).reshape(count, width)
        return whole(values, self.what)

    def header(self, width: int, code: str) -> list[int]:
        if self.source.left(self.stored(code)) < width:
            raise MeshFileError(f"the header promises more {self.what} than the file holds")
        return list(self.table(1, width, code)[0].tolist())

    def points(self, count: int, parameters: int) -> Floats:
        return self.source.take(count, (self.stored("f8"), 3 + parameters), self.what)[:, :3]

    def tagged_points(self, count: int, parameters: int = 0) -> Nodes:
        node = np.dtype([("tag", self.stored("i4")), ("point", self.stored("f8"), 3 + parameters)])
        nodes = self.source.take(count, node, self.what)
        return whole(nodes["tag"], self.what), nodes["point"][:, :3]

    def require_end(self) -> None:
        if self.source.left(self.stored("i4")):
            raise MeshFileError(f"the file holds more {self.what} than its header promises")


def read(path: Path) -> Contents:
    data = file_bytes(path)
    form = _format(data)
    nodes: list[Nodes] = [(np.empty(0, np.int64), np.empty((0, 3)))]
    blocks: list[Block] = []
    # A file may have several sections of one name.
    for name, body in _sections(data if form.byte_order else unix_lines(data)):
        if name in ("Nodes", "NOD"):
            nodes += _nodes_4(Section(body, form, "nodes")) if form.version >= 4 else [_nodes_2(body, form)]
        elif name == "ParametricNodes":
            nodes += _parametric_nodes_2(body, form)
        elif name in ("Elements", "ELM") and form.version >= 4:
            blocks += _elements_4(Section(body, form, "elements"))
        elif name in ("Elements", "ELM"):
            blocks += (_binary_elements_2 if form.byte_order else _text_elements_2)(body, form)
    if form.version < 4:
        blocks = [(kind, _once(blocks, kind)) for kind in dict(blocks)]

    tags, points = (np.concatenate(parts) for parts in zip(*nodes, strict=True))
    contents = Contents(points, tags=tags)
    for kind, block in blocks:
        if kind in TETRAHEDRA:
            contents.add_tetrahedra(block[:, :4])
        elif kind not in POINTS_AND_LINES:
            contents.add_faces(block[:, : 3 if kind in TRIANGLES else 4])
    return contents


def _format(data: bytes) -> Format:
    if re.match(rb"\s*\$NOD\s", data):
        return Format(1)
    header = re.search(rb"\$MeshFormat\s+(\d+\.?\d*)\s+([01])\s+(\d+)\s+(\x01\0\0\0|\0\0\0\x01)?", data)
    if not header or (header[2] == b"1" and not (header[4] and header[3] in (b"4", b"8"))):
        raise MeshFileError("it has no complete `$MeshFormat`, as a Gmsh file does")
    version = float(header[1])
    if not (1 < version < 3 or version in (4, 4.1)):
        raise MeshFileError(f"it is in Gmsh's format {version:g}; save it in format 2.2 or 4.1")
    if header[2] == b"0":
        return Format(max(version, 2))
    return Format(max(version, 2), "<" if header[4][0] else ">", f"i{int(header[3])}")


def _sections(data: bytes) -> Iterator[tuple[str, bytes]]:
    position = 0
    opening = re.compile(rb"\$(\w*)[ \t\r]*\n?")
    while start := opening.search(data, position):
        closing = (b"$END" if start[1] in (b"NOD", b"ELM") else b"$End") + start[1]
        end = data.find(closing, start.end())
        if end < 0:
            raise MeshFileError(f"it stops before `{closing.decode()}`; is it truncated?")
        yield start[1].decode(), data[start.end() : end]
        position = end + len(closing)


def _node_count(kind: int) -> int:
    if kind not in NODES:
        raise unsupported(OTHER_SOLIDS.get(kind, f"elements of Gmsh's type {kind}"))
    return NODES[kind]


def _counted(body: bytes, what: str) -> tuple[int, bytes]:
    """In formats 1 and 2, a section starts with its count, as text."""
    start = re.match(rb"\s*(\S*)[ \t\r]*\n?", body)
    assert start
    return count_from(start[1], what), body[start.end() :]


def _nodes_2(body: bytes, form: Format) -> Nodes:
    count, body = _counted(body, "nodes")

    def by_line() -> Nodes:
        rows = Rows.of(body, "nodes")
        require_exactly(count, len(rows), "nodes")
        return whole(rows.columns(0, 1)[:, 0], "nodes"), rows.columns(1, 3)

    def by_number() -> Nodes:
        section = Section(body, form, "nodes")
        nodes = section.tagged_points(count)
        section.require_end()
        return nodes

    return by_number() if form.byte_order else first_reading(by_line, by_number)


def _parametric_nodes_2(body: bytes, form: Format) -> Iterator[Nodes]:
    """After its point, a node names its entity, and gives its parameters on a curve or surface."""
    count, body = _counted(body, "nodes")
    section = Section(body, form, "nodes")
    for _ in range(count):
        yield section.tagged_points(1)
        dimension, _ = section.header(2, "i4")
        section.source.take(dimension % 3, section.stored("f8"), "parameters")
    section.require_end()


def _text_elements_2(body: bytes, form: Format) -> list[Block]:
    """An element has a tag, a type, labels and nodes. Format 1 has three labels, and 2 a list of them."""
    count, body = _counted(body, "elements")
    lines = Rows.of(body, "elements")

    def length(numbers: memoryview, at: int) -> int:
        labels = 3 if form.version == 1 else list_length(numbers, at + 2)
        return 2 + labels + _node_count(numbers[at + 1])

    def blocks(rows: Rows) -> Iterator[Block]:
        kinds = rows.counts(1)
        for kind in np.unique(kinds).tolist():
            own = rows.select(kinds == kind)
            first = 5 if form.version == 1 else 3 + own.counts(2)
            yield kind, whole(own.columns(first, _node_count(kind)), "elements")

    def by_line() -> list[Block]:
        require_exactly(count, len(lines), "elements")
        return list(blocks(lines))

    def by_number() -> list[Block]:
        rows = Rows.walked(lines.values, 0, count, length, "elements")
        require_exactly(rows.end(0), len(lines.values), "numbers")
        return list(blocks(rows))

    return first_reading(by_line, by_number)


def _binary_elements_2(body: bytes, form: Format) -> Iterator[Block]:
    left, body = _counted(body, "elements")
    section = Section(body, form, "elements")
    while left > 0:
        kind, count, labels = section.header(3, "u4")
        width = 1 + labels + _node_count(kind)
        if count > 1:
            yield kind, section.table(count, width, "i4")[:, 1 + labels :]
        elif count == 1:
            # Gmsh gives each element a header of its own. Take all that have this one.
            section.source.position -= 12
            count = max(1, _run_length(section.source, 3 + width, left))
            yield kind, section.table(count, 3 + width, "i4")[:, 4 + labels :]
        left -= count
    if left:
        raise MeshFileError("the file holds more elements than its header promises")
    section.require_end()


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


def _block_headers_4(section: Section) -> Iterator[tuple[int, int, int]]:
    """For each block, its entity's dimension, its kind and its count. The caller takes its entries."""
    is_old, size_type, held = section.form.version == 4, section.form.size_type, 0
    block_count, total, *_ = section.header(2 if is_old else 4, size_type)
    for _ in range(block_count):
        *entity, kind = section.header(3, "i4")
        (count,) = section.header(1, size_type)
        yield entity[is_old], kind, count
        held += count
    require_exactly(total, held, section.what)
    section.require_end()


def _nodes_4(section: Section) -> Iterator[Nodes]:
    for dimension, is_parametric, count in _block_headers_4(section):
        parameters = dimension % 4 if is_parametric else 0
        if section.form.version == 4:
            yield section.tagged_points(count, parameters)
        else:
            yield section.table(count, 1, section.form.size_type)[:, 0], section.points(count, parameters)


def _elements_4(section: Section) -> Iterator[Block]:
    tag_type = "i4" if section.form.version == 4 else section.form.size_type
    for _, kind, count in _block_headers_4(section):
        yield kind, section.table(count, 1 + _node_count(kind), tag_type)[:, 1:]
