"""PLY, as text or binary, with any properties and elements beside the positions and faces."""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.mesh_files.contents import Contents, Integers, MeshFileError
from labkit.layouts.mesh_files.numbers import (
    Binary,
    Rows,
    count_from,
    file_bytes,
    first_reading,
    list_length,
    quoted,
    require,
    spans,
    unix_lines,
    whole,
)

BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
TYPES |= {"float": "f4", "double": "f8", "int64": "i8", "uint64": "u8"}
TYPES |= {np.dtype(code).name: code for code in TYPES.values()}

#: For each property, its values in all entries, and how many of them each entry has.
Columns = dict[str, tuple[NDArray[Any], Integers]]


@dataclass(frozen=True)
class Property:
    name: str
    dtype: np.dtype[Any]
    #: A list starts with its size, which has this type.
    size_dtype: np.dtype[Any] | None = None


@dataclass(frozen=True)
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)

    @property
    def what(self) -> str:
        return {"vertex": "vertices", "face": "faces"}.get(self.name, f"`{self.name}` entries")

    def text_length(self, numbers: memoryview, start: int) -> int:
        """How many numbers the entry at `start` takes."""
        end = start
        for each in self.properties:
            end += 1 if each.size_dtype is None else list_length(numbers, end)
        return end - start


def read(path: Path) -> Contents:
    data = file_bytes(path)
    if data.lstrip()[:3].lower() != b"ply":
        raise MeshFileError("it does not start with `ply`")
    end = re.search(rb"([\r\n])[ \t]*end_header[ \t]*", data)
    if not end:
        raise MeshFileError("the header stops before `end_header`; is the file truncated?")
    byte_order, elements = _header(data[: end.start()])
    if byte_order:
        # A carriage return belongs to the header only if its other lines have one too.
        start = end.end() + 1 + (data.startswith(b"\r\n", end.end()) and end[1] == b"\n")
        source = Binary(data, min(len(data), start))
        found = {element.name: _binary_columns(source, element) for element in elements}
        _require_end(bool(data[source.position :].strip()))
        return _contents(found)
    rows = Rows.of(unix_lines(data[end.end() :]), "data")
    return _contents(first_reading(partial(_by_line, rows, elements), partial(_by_number, rows, elements)))


def _require_end(is_more: bool) -> None:
    if is_more:
        raise MeshFileError("the file holds more data than its header promises")


def _by_line(rows: Rows, elements: list[Element]) -> dict[str, Columns]:
    found = {}
    for element in elements:
        own, rows = rows.split(element.count, element.what)
        found[element.name] = _text_columns(own, element)
    _require_end(len(rows) > 0)
    return found


def _by_number(rows: Rows, elements: list[Element]) -> dict[str, Columns]:
    """For a text in which an entry takes several lines, or shares one."""
    found, start = {}, 0
    for element in elements:
        own = Rows.walked(rows.values, start, element.count, element.text_length, element.what)
        found[element.name], start = _text_columns(own, element), own.end(start)
    _require_end(start < len(rows.values))
    return found


def _indices(found: dict[str, Columns], element: str) -> tuple[Integers, Integers] | None:
    if element not in found:
        return None
    if not (indices := found[element].get("vertex_indices", found[element].get("vertex_index"))):
        raise MeshFileError(f"its element `{element}` has no property `vertex_indices`")
    return whole(indices[0], "faces"), indices[1]


def _contents(found: dict[str, Columns]) -> Contents:
    vertices = found.get("vertex", {})
    axes = [vertices[axis] for axis in "xyz" if axis in vertices]
    if not {"x", "y"} <= vertices.keys() or any((sizes != 1).any() for _, sizes in axes):
        raise MeshFileError("it has no vertices with the properties x and y")
    contents = Contents(np.column_stack([values for values, _ in axes]))
    if faces := _indices(found, "face"):
        contents.add_polygons(*faces)
    if strips := _indices(found, "tristrips"):
        # A strip ends with its list, or at a -1.
        corners = np.insert(strips[0], np.cumsum(strips[1]), -1)
        contents.add_strips(corners[corners != -1], np.diff(np.flatnonzero(corners == -1), prepend=-1) - 1)
    return contents


def _header(text: bytes) -> tuple[str, list[Element]]:
    order = None
    elements: list[Element] = []
    for line in text.splitlines():
        match line.decode(errors="replace").split():
            case [] | ["ply" | "PLY"] | ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in BYTE_ORDERS:
                order = BYTE_ORDERS[name]
            case ["element", name, count] if order is not None:
                elements.append(Element(name, count_from(count.encode(), f"`{name}` entries")))
            case ["property", kind, name] if elements and kind in TYPES:
                elements[-1].properties.append(Property(name, np.dtype(f"{order}{TYPES[kind]}")))
            case ["property", "list", size, kind, name] if elements and {size, kind} <= TYPES.keys():
                dtypes = (np.dtype(f"{order}{TYPES[each]}") for each in (kind, size))
                elements[-1].properties.append(Property(name, *dtypes))
            case _:
                raise MeshFileError(f"the header's line {quoted(line)} is not PLY")
    return order or "", [element for element in elements if element.properties]


def _text_columns(rows: Rows, element: Element) -> Columns:
    columns: Columns = {}
    column = np.zeros(len(rows), np.int64)
    for each in element.properties:
        if each.size_dtype is None:
            columns[each.name] = rows.columns(column, 1)[:, 0], np.ones(len(rows), np.int64)
        else:
            columns[each.name] = rows.lists(column)
            column += columns[each.name][1]
        column += 1
    return columns


def _binary_columns(source: Binary, element: Element) -> Columns:
    starts, sizes = _locate(source, element)
    columns: Columns = {}
    for each, start, size in zip(element.properties, starts.T, sizes.T, strict=True):
        width = each.dtype.itemsize
        firsts = np.repeat(start, size) + width * spans(np.zeros_like(size), size)
        at_every_byte = np.ndarray(len(source.data) - width + 1, each.dtype, source.data, strides=(1,))
        columns[each.name] = at_every_byte[firsts], size
    return columns


def _locate(source: Binary, element: Element) -> tuple[Integers, Integers]:
    """For each entry and property, the byte at which its values start, and their number."""
    data, origin = source.data, source.position
    steps = [
        (each.size_dtype.itemsize if each.size_dtype is not None else 0, each.dtype.itemsize)
        for each in element.properties
    ]
    order: Any = "big" if any(each.dtype.str[0] == ">" for each in element.properties) else "little"

    def walk(count: int) -> tuple[Integers, Integers]:
        starts, sizes, position = [], [], origin
        for entry in range(count):
            for prefix, width in steps:
                size = int.from_bytes(data[position : position + prefix], order) if prefix else 1
                starts.append(position + prefix)
                sizes.append(size)
                position += prefix + size * width
            if position > len(data):
                require(element.count, entry, element.what)
        source.position = position
        shape = (count, len(steps))
        return np.array(starts, np.int64).reshape(shape), np.array(sizes, np.int64).reshape(shape)

    # Nearly always, all entries are as long as the first, and need no walk.
    starts, sizes = walk(min(element.count, 1))
    stride = source.position - origin
    if not element.count:
        return starts, sizes
    held = min(element.count, (len(data) - origin) // stride)
    entries = np.frombuffer(data, np.uint8, held * stride, origin).reshape(held, stride)
    prefixes = np.array([prefix for prefix, _ in steps])
    size_bytes = entries[:, spans(starts[0] - origin - prefixes, prefixes)]
    if (size_bytes != size_bytes[0]).any() or (held < element.count and prefixes.any()):
        return walk(element.count)
    require(element.count, held, element.what)
    source.position = origin + held * stride
    return starts + stride * np.arange(held)[:, None], np.broadcast_to(sizes, (held, len(steps)))
