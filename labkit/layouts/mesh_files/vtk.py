"""VTK, through meshio. A legacy file is first checked against its counts, and cut down to its geometry."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from labkit.layouts.mesh_files.contents import Contents, MeshFileError, unsupported
from labkit.layouts.mesh_files.numbers import (
    count_from,
    file_bytes,
    parse,
    quoted,
    require,
    require_exactly,
    unix_lines,
    whole,
)
from labkit.layouts.mesh_files.through_meshio import read_with_meshio

KEYWORD = re.compile(
    rb"\n[ \t]*(DATASET|POINTS|CELLS|CELL_TYPES|POLYGONS|VERTICES|LINES|TRIANGLE_STRIPS|OFFSETS|CONNECTIVITY"
    rb"|METADATA|FIELD|POINT_DATA|CELL_DATA)\b(.*)",
    re.IGNORECASE,
)
TRIANGLE, POLYGON = 5, 7


@dataclass(frozen=True)
class Section:
    name: str
    words: list[bytes]
    body: bytes
    is_text: bool

    def count(self, position: int) -> int:
        return count_from(b"".join(self.words[position : position + 1]), f"entries of {self.name}")

    def checked(self, promised: int, name: str | None = None) -> bytes:
        """The section as meshio wants it, if it holds as many numbers as its header promises."""
        what = f"numbers in {self.name}"
        if self.is_text:
            values, body = parse(self.body, f"section {self.name}"), self.body.strip()
            require_exactly(promised, len(values), what)
            if self.name != "POINTS" and len(wide := values[whole(values, what).astype(np.int32) != values]):
                raise MeshFileError(f"{wide[0]:.0f} in {self.name} is out of range")
        else:
            width = 8 if b"".join(self.words).lower().endswith((b"double", b"long", b"t64")) else 4
            body, rest = self.body[: promised * width], self.body[promised * width :]
            (require_exactly if rest.strip() else require)(promised, len(self.body) // width, what)
        line = b" ".join([(name or self.name).encode(), *self.words])
        return line + b"\n" + body + b"\n" if body else line + b"\n"


class Sections(list[Section]):
    def has(self, name: str) -> bool:
        return any(section.name == name for section in self)

    def first(self, name: str) -> Section:
        if not self.has(name):
            raise MeshFileError(f"it has no {name}; is it truncated?")
        return next(section for section in self if section.name == name)


def read_xml(path: Path) -> Contents:
    data = file_bytes(path)
    counts = re.findall(rb"NumberOfCells=.\s*(\d+)", data)
    return read_with_meshio("vtu", data, sum(count_from(count, "cells") for count in counts))


def read(path: Path) -> Contents:
    data = file_bytes(path)
    header = re.match(rb"(?i)\s*# vtk DataFile[^\r\n]*(?:\r\n?|\n)[^\r\n]*+\s+(ASCII|BINARY)", data)
    if not header:
        raise MeshFileError("it does not start with `# vtk DataFile`, a title, and `ASCII` or `BINARY`")
    is_text = header[1].upper() == b"ASCII"
    _, *parts = KEYWORD.split(unix_lines(data[header.end() :]) if is_text else data[header.end() :])
    sections = Sections(
        Section(name.decode().upper(), line.split(), body[1:], is_text)
        for name, line, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    )
    dataset = b"".join(sections.first("DATASET").words).upper()
    if dataset not in (b"UNSTRUCTURED_GRID", b"POLYDATA"):
        raise MeshFileError(f"its dataset is {quoted(dataset)}, and not UNSTRUCTURED_GRID or POLYDATA")
    if sections.has("TRIANGLE_STRIPS"):
        raise unsupported("triangle strips")
    if is_text:
        _check_last_attribute(sections)
    version = b"5.1" if sections.has("OFFSETS") else b"4.2"
    opening = b"# vtk DataFile Version %b\n\n%b\nDATASET UNSTRUCTURED_GRID\n" % (version, header[1])
    points = sections.first("POINTS")
    opening += points.checked(3 * points.count(0))

    if dataset == b"UNSTRUCTURED_GRID":
        cells, count, corners = _cells(sections, "CELLS")
        types = sections.first("CELL_TYPES")
        require_exactly(count, types.count(0), "cell types")
        return read_with_meshio("vtk", opening + cells + types.checked(count), count, corners)

    # meshio reads no POLYDATA, but polygons are listed just as a grid's cells are.
    cells, count, corners = _cells(sections, "POLYGONS")
    require(count, corners // 3, "polygons")
    kind = TRIANGLE if corners == 3 * count else POLYGON
    kinds = b"%d\n" % kind * count if is_text else np.full(count, kind, ">i4").tobytes()
    return read_with_meshio("vtk", opening + cells + b"CELL_TYPES %d\n%b\n" % (count, kinds), count, corners)


def _cells(sections: Sections, name: str) -> tuple[bytes, int, int]:
    """A list of cells in the form of either version, with its numbers of cells and of corners."""
    listed = sections.first(name)
    count, size = listed.count(0), listed.count(1)
    if not sections.has("OFFSETS"):
        require(count, size, "cells")
        return listed.checked(size, "CELLS"), count, size - count
    following = Sections(sections[sections.index(listed) :])
    offsets, corners = (
        following.first("OFFSETS").checked(count),
        following.first("CONNECTIVITY").checked(size),
    )
    return listed.checked(0, "CELLS") + offsets + corners, count - 1, size


def _check_last_attribute(sections: Sections) -> None:
    """Attributes are not loaded, but one that stops short shows that the file is damaged."""
    owners = [section for section in sections if section.name.endswith("_DATA")]
    if not owners or sections[-1].name == "METADATA":
        return
    *before, values = re.split(rb"(?im)^[ \t]*((?!nan|inf)[a-z].*)", sections[-1].body)
    is_colour_table = before and re.match(rb"(?i)LOOKUP_TABLE\s+\S+\s+\d", before[-1])
    if before and not is_colour_table and b"string" not in b"".join(before[1::2]):
        count, held = owners[-1].count(0), len(values.split())
        if count and (held == 0 or held % count):
            raise MeshFileError(f"its last attribute has {held} values for {count} items; is it truncated?")
