"""Stands in for MeshTaichi's patcher. `labkit run` puts this folder on the path."""

from collections.abc import Iterable
from typing import Any

from labkit.lang.meshes.mesh import Mesh
from labkit.lang.meshes.patcher import DEFAULT_PATCH_SIZE, Patcher

load_mesh_rawdata = Patcher.load_mesh_rawdata


def load_mesh(
    meshes: Any,
    relations: Iterable[str] = (),
    patch_size: int = DEFAULT_PATCH_SIZE,
    *,
    cache: bool = False,
    cluster_option: str = "greedy",
    max_order: int = -1,
    patch_relation: str = "all",
    shuffle: bool = False,
    debug: bool = False,
) -> Mesh:
    """As `ti.Patcher.load_mesh`. The further options steer MeshTaichi's partitioner, and have no effect."""
    return Patcher.load_mesh(meshes, relations, patch_size)
