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
)
from labkit.layouts.mesh_files.through_meshio import read_with_meshio

KEYWORD = re.compile(
    rb"\n[ \t]*(DATASET|POINTS|CELLS|CELL_TYPES|POLYGONS|VERTICES|LINES|TRIANGLE_STRIPS|OFFSETS|CONNECTIVITY"
    rb"|METADATA|FIELD|POINT_DATA|CELL_DATA)\b(.*)",
    re.IGNORECASE,
)
POLYGON = 7


@dataclass(frozen=True)
class Section:
    name: str
    words: list[bytes]
    body: bytes

    def count(self, position: int) -> int:
        return count_from(b"".join(self.words[position : position + 1]), f"entries of {self.name}")

    def checked(self, values: int, is_text: bool) -> bytes:
        """The section's text, if it has the `values` that the header promises."""
        what = f"numbers in {self.name}"
        line = b" ".join([self.name.encode(), *self.words]) + b"\n"
        if is_text:
            require_exactly(values, len(parse(self.body, f"section {self.name}")), what)
            return line + self.body + b"\n"
        kind = b"".join(self.words[-1:]).lower()
        width = 8 if kind.endswith((b"double", b"long", b"t64")) else 4
        require(values, len(self.body) // width, what)
        return line + self.body[: values * width] + b"\n"


def read_xml(path: Path) -> Contents:
    return read_with_meshio("vtu", file_bytes(path))


def read(path: Path) -> Contents:
    data = file_bytes(path)
    header = re.match(rb"(?i)\s*# vtk DataFile[^\r\n]*(?:\r\n?|\n)[^\r\n]*\s+(ASCII|BINARY)", data)
    if not header:
        raise MeshFileError("it does not start with `# vtk DataFile`, a title, and `ASCII` or `BINARY`")
    is_text = header[1].upper() == b"ASCII"
    _, *parts = KEYWORD.split(unix_lines(data[header.end() :]) if is_text else data[header.end() :])
    sections = [
        Section(name.decode().upper(), line.split(), body[1:])
        for name, line, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    ]
    names = [section.name for section in sections]

    def find(name: str, after: str = "DATASET") -> Section:
        if name not in names or name not in names[names.index(after) :]:
            raise MeshFileError(f"it has no {name}; is it truncated?")
        return sections[names.index(name, names.index(after))]

    dataset = b"".join(find("DATASET").words).upper()
    if dataset not in (b"UNSTRUCTURED_GRID", b"POLYDATA"):
        raise MeshFileError(f"its dataset is {quoted(dataset)}, and not UNSTRUCTURED_GRID or POLYDATA")
    if "TRIANGLE_STRIPS" in names:
        raise unsupported("triangle strips")
    points = find("POINTS")
    geometry = [points.checked(3 * points.count(0), is_text)]

    # meshio reads no POLYDATA, but polygons are listed just as a grid's cells are.
    listed = find("POLYGONS" if dataset == b"POLYDATA" else "CELLS")
    cells, count = Section("CELLS", listed.words, listed.body), listed.count(0)
    if "OFFSETS" in names:
        geometry.append(cells.checked(0, is_text))
        geometry.append(find("OFFSETS", listed.name).checked(count, is_text))
        geometry.append(find("CONNECTIVITY", listed.name).checked(listed.count(1), is_text))
        count -= 1
    else:
        geometry.append(cells.checked(listed.count(1), is_text))
        require(count, listed.count(1), "cells")
    if dataset == b"POLYDATA":
        body = b"%d\n" % POLYGON * count if is_text else np.full(max(count, 0), POLYGON, ">i4").tobytes()
        types = Section("CELL_TYPES", [b"%d" % count], body)
    else:
        types = find("CELL_TYPES")
        require_exactly(count, types.count(0), "cell types")
    geometry.append(types.checked(count, is_text))

    version = b"5.1" if "OFFSETS" in names else b"4.2"
    opening = b"# vtk DataFile Version %b\n\n%b\nDATASET UNSTRUCTURED_GRID\n" % (version, header[1])
    return read_with_meshio("vtk", b"".join([opening, *geometry]))
