"""VTK's legacy format, as text or binary: unstructured grids and polygonal data. Attributes are not read."""

import re
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.mesh_files import vtk_cells
from labkit.layouts.mesh_files.contents import Contents, Integers, MeshFileError
from labkit.layouts.mesh_files.numbers import (
    Binary,
    Rows,
    count_from,
    file_bytes,
    list_length,
    parse,
    quoted,
    require_exactly,
    unix_lines,
    whole,
)

TYPES = {"char": "i1", "signed_char": "i1", "short": "i2", "int": "i4", "long": "i8"}
TYPES |= {"unsigned_char": "u1", "unsigned_short": "u2", "unsigned_int": "u4", "unsigned_long": "u8"}
TYPES |= {f"vtktype{np.dtype(code).name}": code for code in (*TYPES.values(), "f4", "f8")}
TYPES |= {"float": "f4", "double": "f8", "vtkidtype": "i4"}
TYPE_NAME = "|".join(TYPES).encode()

CELL_LISTS = ("CELLS", "POLYGONS", "TRIANGLE_STRIPS", "VERTICES", "LINES")
ATTRIBUTES = ("POINT_DATA", "CELL_DATA")
KEYWORDS = {b"POINTS", b"CELL_TYPES", b"CONNECTIVITY", b"FIELD", b"METADATA"}
KEYWORDS |= {name.encode() for name in CELL_LISTS + ATTRIBUTES}
#: A word that starts with a letter, and is no number.
NAME = re.compile(rb"[A-Za-z](?<!\S.)(?<![Nn](?=(?i:an)\b))(?<![Ii](?=(?i:nf|nfinity)\b))\S*")
#: The whole header of a section. An array in `FIELD` may be named like a keyword, but has another form.
SECTION = re.compile(
    rb"(?i)(?<!\S)(?:(?:POINTS\s+\d+|CONNECTIVITY)\s+(?:%b)|(?:CELL_TYPES|POINT_DATA|CELL_DATA)\s+\d+"
    rb"|(?:%b)\s+\d+\s+\d++(?![ \t]+(?:%b|string|bit)))\s"
    % (TYPE_NAME, "|".join(CELL_LISTS).encode(), TYPE_NAME)
)

#: The points of all cells, and how many of them each cell has.
Cells = tuple[Integers, Integers]


class Scanner:
    """Takes words and arrays from the front of what follows the header. Lines of text may end anywhere."""

    def __init__(self, data: bytes, *, is_text: bool) -> None:
        self.rest, self.is_text = memoryview(unix_lines(data) if is_text else data), is_text

    def skip(self, pattern: bytes) -> bytes:
        """Pass over a match, if one comes next."""
        found = re.match(pattern, self.rest)
        self.rest = self.rest[found.end() if found else 0 :]
        return bytes(found[0]) if found else b""

    def word(self) -> bytes:
        return self.skip(rb"\s*\S*").strip()

    def count(self, what: str) -> int:
        return count_from(self.word(), what)

    def numbers(self) -> bytes:
        """The text up to the next keyword."""
        names = NAME.finditer(self.rest)
        end = next((name.start() for name in names if name[0].upper() in KEYWORDS), len(self.rest))
        text, self.rest = self.rest[:end], self.rest[end:]
        return bytes(text)

    def skip_descriptions(self) -> None:
        """Pass over the data set's `FIELD` and an array's `METADATA`, if they come next."""
        if self.skip(rb"(?i)\s*(?:FIELD|METADATA)\s"):
            section = SECTION.search(self.rest)
            self.rest = self.rest[section.start() if section else len(self.rest) :]

    def array(self, count: int, section: str, type_name: bytes = b"int") -> NDArray[Any]:
        what, code = f"numbers in {section}", TYPES.get(type_name.decode("latin-1").lower())
        if code is None:
            raise MeshFileError(f"{quoted(type_name)} in {section} is no type of number; is it truncated?")
        if self.is_text:
            values = parse(self.numbers(), f"section {section}")
            require_exactly(count, len(values), what)
            return values
        self.skip(rb"[ \t\r]*\n")
        values = Binary(self.rest).take(count, f">{code}", what)
        self.rest = self.rest[values.nbytes :]
        return values

    def cells(self, section: str) -> Cells:
        count, size = self.count(f"entries of {section}"), self.count(f"numbers in {section}")
        if self.skip(rb"(?i)\s*OFFSETS"):  # From version 5 on.
            offsets = whole(self.array(count, "OFFSETS", self.word()), "OFFSETS")
            self.skip_descriptions()
            if not self.skip(rb"(?i)\s*CONNECTIVITY"):
                raise MeshFileError("no CONNECTIVITY follows the OFFSETS that the header promises")
            connectivity = whole(self.array(size, "CONNECTIVITY", self.word()), "CONNECTIVITY")
            if offsets[:1].any():
                raise MeshFileError(f"the OFFSETS start at {offsets[0]}, and not at 0")
            return connectivity, vtk_cells.sizes_from(offsets[1:], connectivity)
        values = whole(self.array(size, section), section)
        width = int(values[0]) + 1 if size else 0
        if width > 0 and count * width == size and (values[::width] == values[0]).all():
            return values.reshape(count, width)[:, 1:].ravel(), values[::width]
        rows = Rows.walked(values, 0, count, list_length, "cells")
        if rows.end(0) != size:
            raise MeshFileError(f"{section} holds more cells than the {count} that its header promises")
        return rows.lists(0)


def read(path: Path) -> Contents:
    data = file_bytes(path)
    header = re.match(
        rb"(?i)\s*#\s*vtk DataFile[^\r\n]*+(?:\r*+\n|\r)(?:[^\r\n]*+\s+)?(ASCII|BINARY)\s+DATASET\s+(\S+)\s",
        data,
    )
    if not header:
        raise MeshFileError(
            "it does not start with `# vtk DataFile`, a title, `ASCII` or `BINARY`, and `DATASET`"
        )
    if header[2].upper() not in (b"UNSTRUCTURED_GRID", b"POLYDATA"):
        raise MeshFileError(f"its dataset is {quoted(header[2])}, and not UNSTRUCTURED_GRID or POLYDATA")
    found = _geometry(Scanner(data[header.end() :], is_text=header[1].upper() == b"ASCII"))
    is_grid = header[2].upper() == b"UNSTRUCTURED_GRID"
    for name in ("POINTS", "CELLS", "CELL_TYPES") if is_grid else ("POINTS",):
        if name not in found:
            raise MeshFileError(f"it has no {name}; is it truncated?")

    contents = Contents(found["POINTS"])
    if is_grid:
        require_exactly(len(found["CELLS"][1]), len(found["CELL_TYPES"]), "cell types")
        vtk_cells.add_cells(contents, found["CELL_TYPES"], *found["CELLS"])
    for name, add in (("POLYGONS", contents.add_polygons), ("TRIANGLE_STRIPS", contents.add_strips)):
        if name in found:
            add(*found[name])
    return contents


def _geometry(scanner: Scanner) -> dict[str, Any]:
    """The contents of each section that comes before the attributes."""
    found: dict[str, Any] = {}
    scanner.skip_descriptions()
    while word := scanner.word():
        name = word.decode("latin-1").upper()
        if name in found:
            raise MeshFileError(f"it has {name} twice; were two files joined?")
        if name == "POINTS":
            count = scanner.count("points")
            found[name] = scanner.array(3 * count, name, scanner.word()).reshape(count, 3)
        elif name == "CELL_TYPES":
            found[name] = whole(scanner.array(scanner.count("cell types"), name), name)
        elif name in CELL_LISTS:
            found[name] = scanner.cells(name)
        elif name in ATTRIBUTES:
            if scanner.is_text:
                _check_last_attribute(word + bytes(scanner.rest))
            break
        else:
            raise MeshFileError(
                f"{quoted(word)} stands where a section should start; is it truncated, or a count too small?"
            )
        scanner.skip_descriptions()
    return found


def _check_last_attribute(text: bytes) -> None:
    """Attributes are not loaded, but one that stops short shows that the file is damaged."""
    (name,) = deque(NAME.finditer(text), maxlen=1)
    header, _, values = text[text.rfind(b"\n", 0, name.start()) + 1 :].partition(b"\n")
    form = re.search(rb"(?i)(?:^\s*LOOKUP_TABLE\s+\S+|\s(?:(\d+)\s+)?(?:%b))\s*$" % TYPE_NAME, header)
    owners = re.findall(rb"(?i)_DATA\s+(\d+)[ \t]*\n", text)
    if form and owners:
        count, held = count_from(form[1] or owners[-1], "items"), len(values.split())
        if count and (held == 0 or held % count):
            raise MeshFileError(f"its last attribute has {held} values for {count} items; is it truncated?")
