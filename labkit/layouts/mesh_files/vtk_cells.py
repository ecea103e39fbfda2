"""The types of cell that VTK's legacy and XML formats share."""

import numpy as np

from labkit.layouts.mesh_files.contents import Contents, Integers, MeshFileError, unsupported
from labkit.layouts.mesh_files.numbers import require_exactly, spans

STRIP, POLYGON, PIXEL, QUADRATIC_POLYGON = 6, 7, 8, 36
# The number of points of each type, or 0 if it is free. Those of higher order list their corners first.
POINTS_AND_LINES = {0: 0, 1: 1, 2: 0, 3: 2, 4: 0, 21: 3, 35: 4, 68: 0, 75: 0}
TRIANGLES = {5: 3, 22: 6, 34: 7, 69: 0, 76: 0}
QUADRILATERALS = {PIXEL: 4, 9: 4, 23: 8, 28: 9, 30: 6, 70: 0, 77: 0}
TETRAHEDRA = {10: 4, 24: 10, 71: 0, 78: 0}
POLYGONS = {POLYGON: 0, QUADRATIC_POLYGON: 0}
POINTS = POINTS_AND_LINES | TRIANGLES | QUADRILATERALS | POLYGONS | TETRAHEDRA | {STRIP: 0}
OTHER_SOLIDS = {11: "voxels", 12: "hexahedra", 13: "wedges", 14: "pyramids", 42: "polyhedra"}


def sizes_from(ends: Integers, connectivity: Integers) -> Integers:
    """The number of points of each cell, from the offsets at which the cells end."""
    sizes = np.diff(ends, prepend=0)
    if (sizes < 0).any():
        raise MeshFileError(f"the offset of cell {np.argmax(sizes < 0) + 1} is out of order")
    require_exactly(int(sizes.sum()), len(connectivity), "corners of cells")
    return sizes


def add_cells(contents: Contents, types: Integers, connectivity: Integers, sizes: Integers) -> None:
    """Cells of `sizes` points each, which follow one another in `connectivity`."""
    starts, corners = np.cumsum(sizes) - sizes, sizes.copy()
    for kind in np.unique(types).tolist():
        if kind not in POINTS:
            raise unsupported(OTHER_SOLIDS.get(kind, f"cells of VTK's type {kind}"))
        chosen = types == kind
        if kind in TRIANGLES | QUADRILATERALS | TETRAHEDRA:
            corners[chosen] = 3 if kind in TRIANGLES else 4
        elif kind == QUADRATIC_POLYGON:
            corners[chosen] //= 2
        if (wrong := chosen & (sizes != POINTS[kind] if POINTS[kind] else sizes < corners)).any():
            cell = np.argmax(wrong)
            raise MeshFileError(
                f"cell {cell + 1} has {sizes[cell]} points, unlike its type {kind}; is it truncated?"
            )

    # A pixel lists its corners row by row, and not around its edge.
    connectivity, third = connectivity.copy(), starts[types == PIXEL] + 2
    connectivity[third], connectivity[third + 1] = connectivity[third + 1], connectivity[third]

    def of_types(*kinds: int) -> tuple[Integers, Integers]:
        chosen = np.isin(types, kinds)
        return connectivity[spans(starts[chosen], corners[chosen])], corners[chosen]

    contents.add_tetrahedra(of_types(*TETRAHEDRA)[0].reshape(-1, 4))
    contents.add_polygons(*of_types(*TRIANGLES, *QUADRILATERALS, *POLYGONS))
    contents.add_strips(*of_types(STRIP))
