"""Medit's `.mesh`: keywords, each followed by a count and that many entries."""

import re
from itertools import takewhile
from pathlib import Path

import numpy as np

from labkit.layouts.mesh_files.contents import Contents, Floats, MeshFileError, unsupported
from labkit.layouts.mesh_files.numbers import file_bytes, parse, quoted, require_exactly, uncommented, whole

# The number of nodes of each kind of element. Those of higher order list their corners first.
TRIANGLES = {"triangles": 3, "trianglesp2": 6, "trianglesp3": 10, "trianglesp4": 15}
QUADRILATERALS = {"quadrilaterals": 4, "quadrangles": 4}
QUADRILATERALS |= {"quadrilateralsq2": 9, "quadrilateralsq3": 16, "quadrilateralsq4": 25}
TETRAHEDRA = {"tetrahedra": 4, "tetrahedrap2": 10, "tetrahedrap3": 20, "tetrahedrap4": 35}
NODES = TRIANGLES | QUADRILATERALS | TETRAHEDRA
OTHER_SOLIDS = re.compile(r"(hexah?edra|prisms|pyramids|pentahedra|polyhedra)([pq]\d)?")


def read(path: Path) -> Contents:
    # Names stand in quotes. Four letters tell a keyword from `nan` and from an exponent.
    text = uncommented(re.sub(rb'"[^"\r\n]*"', b" ", file_bytes(path)))
    lead, *parts = re.split(rb"([A-Za-z][A-Za-z]{3}\w*|End|END|end)", text)
    found = [(name.decode().lower(), body) for name, body in zip(parts[::2], parts[1::2], strict=True)]
    if lead.strip() or not found or found[0][0] != "meshversionformatted":
        start = quoted(lead.strip() or b"".join(parts[:1]))
        raise MeshFileError(f"a Medit file starts with `MeshVersionFormatted`, and this one with {start}")
    if [name for name, _ in found].count("vertices") > 1:
        raise MeshFileError("it has `Vertices` twice; were two files joined?")
    sections = list(takewhile(lambda section: section[0] != "end", found))
    bodies = dict(sections)
    for name in ("dimension", "vertices"):
        if name not in bodies:
            raise MeshFileError(f"it has no `{name.title()}`; is it truncated?")
    if bodies["dimension"].strip() not in (b"2", b"3"):
        raise MeshFileError(f"the dimension is {quoted(bodies['dimension'].strip())}, and not 2 or 3")

    contents = Contents(_entries("vertices", bodies["vertices"], int(bodies["dimension"])), first_vertex=1)
    for name, body in sections:
        if OTHER_SOLIDS.fullmatch(name) and body.strip() != b"0":
            raise unsupported(name)
        if name in NODES:
            elements = whole(_entries(name, body, NODES[name])[:, : 3 if name in TRIANGLES else 4], name)
            (contents.add_tetrahedra if name in TETRAHEDRA else contents.add_faces)(elements)
    if len(sections) == len(found):
        _check_open_end(*sections[-1], contents)
    return contents


def _entries(name: str, body: bytes, width: int) -> Floats:
    """A section's entries, without the reference number that ends each."""
    count, values = _counted(name, body)
    held, surplus = divmod(len(values), width + 1)
    require_exactly(count, held + (held == count and surplus > 0), name)
    return np.reshape(values, (count, width + 1))[:, :width]


def _counted(name: str, body: bytes) -> tuple[int, Floats]:
    values = parse(body, name)
    if not len(values):
        raise MeshFileError(f"the number of {name} is missing; is the file truncated?")
    return int(whole(values[:1], name)[0]), values[1:]


def _check_open_end(last: str, body: bytes, contents: Contents) -> None:
    """`End` is optional. A file without it must show no other sign of a cut."""
    count, values = _counted(last, body)
    if count > 0 and (not len(values) or len(values) % count):
        raise MeshFileError(f"it stops inside its {last}; is it truncated?")
    # A solid's boundary is listed before its tetrahedra, and leaves out the inner vertices.
    if contents.points.shape[1] == 3:
        points, elements = contents.simplices()
        if elements.shape[1] == 3 and (unused := len(points) - len(np.unique(elements))):
            raise MeshFileError(
                f"it has no `End`, and its faces leave out {unused} of its vertices; "
                "is it truncated before its tetrahedra? If not, add `End`"
            )
