"""`PLYWriter`: points and faces with named channels, as Houdini, Blender and MeshLab read them."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.io.arguments import ShapeError, as_array
from labkit.io.images import FileName

_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "<i2",
    "ushort": "<u2",
    "int": "<i4",
    "uint": "<u4",
    "float": "<f4",
    "double": "<f8",
}
_TYPE_NAMES = {np.dtype(code): name for name, code in _TYPES.items()}
_CORNERS = {"tri": 3, "quad": 4}

Channels = dict[str, NDArray[Any]]


class PLYWriter:
    """Writes arrays or fields as PLY. Adding a channel again replaces it, so one writer serves all frames."""

    def __init__(
        self,
        num_vertices: int,
        num_faces: int = 0,
        face_type: str = "tri",
        comment: str = "created by PLYWriter",
    ) -> None:
        if num_vertices < 1 or num_faces < 0:
            raise ShapeError(f"cannot write {num_vertices} vertices and {num_faces} faces")
        if face_type not in _CORNERS:
            raise ShapeError(f"`face_type` must be 'tri' or 'quad', not {face_type!r}")
        self.num_vertices, self.num_faces = num_vertices, num_faces
        self.face_type, self.comment = face_type, comment
        self.face_indices = np.full((num_faces, _CORNERS[face_type]), -1, np.int64)
        self._vertices: Channels = {}
        self._faces: Channels = {}

    def add_vertex_channel(self, key: str, data_type: str, data: Any) -> None:
        """Add a channel. With several values for each vertex, they are named `key_1`, `key_2`, ..."""
        self._vertices |= _channels(key, data_type, data, self.num_vertices)

    def add_face_channel(self, key: str, data_type: str, data: Any) -> None:
        self._faces |= _channels(key, data_type, data, self.num_faces)

    def add_vertex_pos(self, x: Any, y: Any, z: Any) -> None:
        self._add_floats(x=x, y=y, z=z)

    def add_vertex_normal(self, nx: Any, ny: Any, nz: Any) -> None:
        self._add_floats(nx=nx, ny=ny, nz=nz)

    def add_vertex_vel(self, vx: Any, vy: Any, vz: Any) -> None:
        self._add_floats(vx=vx, vy=vy, vz=vz)

    def add_vertex_color(self, r: Any, g: Any, b: Any) -> None:
        self._add_floats(red=r, green=g, blue=b)

    def add_vertex_alpha(self, alpha: Any) -> None:
        self._add_floats(Alpha=alpha)

    def add_vertex_rgba(self, r: Any, g: Any, b: Any, a: Any) -> None:
        self._add_floats(red=r, green=g, blue=b, Alpha=a)

    def add_vertex_id(self) -> None:
        self.add_vertex_channel("id", "int", np.arange(self.num_vertices))

    def add_vertex_piece(self, piece: Any) -> None:
        self.add_vertex_channel("piece", "int", piece)

    def add_face_id(self) -> None:
        self.add_face_channel("id", "int", np.arange(self.num_faces))

    def add_face_piece(self, piece: Any) -> None:
        self.add_face_channel("piece", "int", piece)

    def add_faces(self, indices: Any) -> None:
        array = as_array(indices)
        if array.size != self.face_indices.size:
            raise ShapeError(
                f"{self.num_faces} faces need {self.face_indices.size} indices, not {array.size}"
            )
        self.face_indices = array.reshape(self.face_indices.shape).astype(np.int64)

    def _add_floats(self, **channels: Any) -> None:
        for key, data in channels.items():
            self.add_vertex_channel(key, "float", data)

    def sanity_check(self) -> None:
        if not self._vertices.keys() >= {"x", "y", "z"}:
            raise ShapeError("the vertices have no positions; call `add_vertex_pos`")
        if np.any((self.face_indices < 0) | (self.face_indices >= self.num_vertices)):
            raise ShapeError(f"`add_faces` must give indices from 0 to {self.num_vertices - 1}")

    def print_header(self, path: FileName, _format: str) -> None:
        lines = ["ply", f"format {_format} 1.0", *(f"comment {line}" for line in self.comment.splitlines())]
        lines += [f"element vertex {self.num_vertices}", *_properties(self._vertices)]
        if self.num_faces:
            lines += [f"element face {self.num_faces}", "property list uchar int vertex_indices"]
            lines += _properties(self._faces)
        with open(path, "w", encoding="utf-8", newline="\n") as file:
            file.write("\n".join([*lines, "end_header\n"]))

    def export(self, path: FileName) -> None:
        tables = self._tables()
        self.print_header(path, "binary_little_endian")
        with open(path, "ab") as file:
            file.writelines(np.rec.fromarrays(columns).tobytes() for columns in tables)

    def export_ascii(self, path: FileName) -> None:
        tables = self._tables()
        self.print_header(path, "ascii")
        with open(path, "a", newline="\n") as file:
            for columns in tables:
                file.writelines(" ".join(map(str, row)) + " \n" for row in zip(*columns, strict=True))

    def export_frame(self, series_num: int, path: FileName) -> None:
        """`export_frame(7, "smoke.ply")` writes smoke_000007.ply."""
        self.export(_numbered(path, series_num))

    def export_frame_ascii(self, series_num: int, path: FileName) -> None:
        self.export_ascii(_numbered(path, series_num))

    def _tables(self) -> list[list[NDArray[Any]]]:
        self.sanity_check()
        counts = np.full(self.num_faces, self.face_indices.shape[1], np.uint8)
        faces = [counts, *self.face_indices.T.astype(_TYPES["int"]), *self._faces.values()]
        return [list(self._vertices.values()), faces]


def _channels(key: str, data_type: str, data: Any, count: int) -> Channels:
    if data_type not in _TYPES:
        raise ValueError(f"the type of `{key}` must be one of {', '.join(_TYPES)}, not {data_type!r}")
    if key.split() != [key]:
        raise ValueError(f"the name of a channel must be one word, not {key!r}")
    array = as_array(data).astype(_TYPES[data_type])
    if array.shape == (count,):
        return {key: array}
    if array.ndim < 2 or not count or not array.size or array.size % count:
        raise ShapeError(f"`{key}` must have shape ({count},) or ({count}, n), not {array.shape}")
    return {f"{key}_{at}": column for at, column in enumerate(array.reshape(count, -1).T, 1)}


def _properties(channels: Channels) -> Iterable[str]:
    return (f"property {_TYPE_NAMES[column.dtype]} {key}" for key, column in channels.items())


def _numbered(path: FileName, number: int) -> str:
    return f"{os.fspath(path).removesuffix('.ply')}_{number:06d}.ply"
