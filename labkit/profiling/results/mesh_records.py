"""What the panel keeps of a mesh: enough to draw its patches, and none of its attributes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.meshes.mesh import Mesh
from labkit.profiling.results.field_records import shared


@dataclass(frozen=True, eq=False)
class MeshRecord:
    """`elements` has the vertices of each triangle or tetrahedron, and `owners` its patch."""

    name: str
    points: NDArray[Any]
    elements: NDArray[Any]
    owners: NDArray[Any]
    patch_size: int


def describe_mesh(name: str, mesh: Mesh) -> MeshRecord:
    relation, elements = ("CV", mesh.cells) if len(mesh.cells) else ("FV", mesh.faces)
    corners = np.asarray(mesh.get_relation_as_numpy(relation))
    points, owners = mesh.get_position_as_numpy(), elements.get_patches_as_numpy()
    return MeshRecord(name, shared(points), shared(corners), shared(owners), mesh.patch_size)
