"""TetGen's pair of files, `.node` and `.ele`. Triangle writes plane meshes in the same form."""

from pathlib import Path

from labkit.layouts.mesh_files.contents import Contents, MeshFileError, unsupported
from labkit.layouts.mesh_files.numbers import Rows, file_bytes, require_exactly, uncommented, whole

# Elements of second order list their corners first.
CORNERS = {3: 3, 6: 3, 4: 4, 10: 4}


def read(path: Path) -> Contents:
    dimension, vertices = _table(_partner(path, ".node"), "vertices")
    if dimension not in (2, 3):
        raise MeshFileError(f"the dimension is {dimension}, and not 2 or 3")
    nodes, elements = _table(_partner(path, ".ele"), "elements")
    if nodes not in CORNERS or CORNERS[nodes] > dimension + 1:
        raise unsupported(f"elements of {nodes} vertices in {dimension} dimensions")
    tags = whole(vertices.columns(0, 1)[:, 0], vertices.what)
    corners = whole(elements.columns(1, CORNERS[nodes]), elements.what)
    contents = Contents(vertices.columns(1, dimension), tags=tags)
    (contents.add_tetrahedra if CORNERS[nodes] == 4 else contents.add_faces)(corners)
    return contents


def _partner(path: Path, suffix: str) -> Path:
    if path.suffix.lower() == suffix:
        return path
    for other in sorted(path.parent.iterdir()):
        if other.stem == path.stem and other.suffix.lower() == suffix:
            return other
    raise FileNotFoundError(f"{path} is half of a TetGen mesh, and {path.with_suffix(suffix)} is missing")


def _table(path: Path, what: str) -> tuple[int, Rows]:
    """The header's second number, which is the dimension or an element's size, and the entries."""
    what = f"{what} in {path.name}"
    rows = Rows.of(uncommented(file_bytes(path)), what)
    if not len(rows):
        raise MeshFileError(f"{path.name} has no header; is it truncated?")
    count, *form = whole(rows.values[: rows.lengths[0]], what).tolist()
    entries = rows.select(slice(1, None))
    require_exactly(count, len(entries), what)
    # All but the count is optional. The entries then have no attributes.
    width, *extras = form or [int(entries.lengths.max(initial=1)) - 1]
    entries.require_length(1 + width + sum(extras[:1]))
    return width, entries
