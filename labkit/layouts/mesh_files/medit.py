"""Medit's `.mesh`: keywords, each followed by a count and that many entries."""

import re
from pathlib import Path

import numpy as np

from labkit.layouts.mesh_files.contents import Contents, Floats, MeshFileError, unsupported
from labkit.layouts.mesh_files.numbers import parse, quoted, require_exactly, uncommented_text, whole

CORNERS = {"triangles": 3, "quadrilaterals": 4, "tetrahedra": 4}
OTHER_SOLIDS = ("hexahedra", "hexaedra", "prisms", "pyramids", "pentahedra", "tetrahedrap2")


def read(path: Path) -> Contents:
    # Four letters tell a keyword from `nan` and from an exponent.
    lead, *parts = re.split(rb"([A-Za-z][A-Za-z]{3}\w*|End|END|end)", uncommented_text(path))
    sections = [(name.decode().lower(), body) for name, body in zip(parts[::2], parts[1::2], strict=True)]
    if lead.strip() or not sections or sections[0][0] != "meshversionformatted":
        start = quoted(lead.strip() or b"".join(parts[:1]))
        raise MeshFileError(f"a Medit file starts with `MeshVersionFormatted`, and this one with {start}")
    bodies = dict(sections)
    for name in ("dimension", "vertices"):
        if name not in bodies:
            raise MeshFileError(f"it has no `{name.title()}`; is it truncated?")
    if bodies["dimension"].strip() not in (b"2", b"3"):
        raise MeshFileError(f"the dimension is {quoted(bodies['dimension'].strip())}, and not 2 or 3")

    contents = Contents(_entries("vertices", bodies["vertices"], int(bodies["dimension"])), first_vertex=1)
    has_tetrahedra = False
    for name, body in sections:
        if name in OTHER_SOLIDS and body.strip() != b"0":
            raise unsupported(name)
        if name in CORNERS:
            elements = whole(_entries(name, body, CORNERS[name]), name)
            (contents.add_tetrahedra if name == "tetrahedra" else contents.add_faces)(elements)
            has_tetrahedra |= name == "tetrahedra"
    # Some writers leave `End` out, and stop after the elements.
    if "end" not in bodies and not (has_tetrahedra and sections[-1][0] in CORNERS):
        raise MeshFileError("it stops before `End`; is it truncated?")
    return contents


def _entries(name: str, body: bytes, width: int) -> Floats:
    """A section's entries, without the reference number that ends each."""
    values = parse(body, name)
    if not len(values):
        raise MeshFileError(f"the number of {name} is missing; is the file truncated?")
    count, (held, surplus) = int(whole(values[:1], name)[0]), divmod(len(values) - 1, width + 1)
    require_exactly(count, held + (held == count and surplus > 0), name)
    return np.reshape(values[1:], (count, width + 1))[:, :width]
