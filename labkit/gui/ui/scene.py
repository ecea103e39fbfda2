"""A 3D scene: a camera, lights, and the particles, lines and meshes of one frame."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.gui.ui import arguments
from labkit.gui.ui.arguments import Indices, Triple
from labkit.gui.ui.camera import Camera
from labkit.gui.ui.raster.lens import lens_of
from labkit.gui.ui.raster.primitives import LINES, SPHERES, TRIANGLES
from labkit.gui.ui.raster.samples import PRIMITIVES_AT_ONCE, Samples
from labkit.gui.ui.raster.shading import Lighting
from labkit.gui.ui.raster.vertices import in_view_space, smooth_normals
from labkit.io.arguments import Floats, ShapeError

GREY = (0.5, 0.5, 0.5)
_XYZ = (3, 2, 4)
_HEADLIGHT = Lighting((0.25, 0.25, 0.25), np.array([[(0, 0, 0), (0.75, 0.75, 0.75)]], np.float32))
_WIRE_RADIUS = np.full(1, 0.5, np.float32)
_EDGES = [0, 1, 1, 2, 2, 0]


class Batch(NamedTuple):
    """Primitives of one `kind`, in a copy for each of the `transforms`.

    The `sizes` are radii. Lines have no `normals` and are not lit.
    """

    kind: Any
    positions: Floats
    corners: Indices
    colours: Floats
    sizes: Floats = np.zeros(1, np.float32)
    normals: Callable[[], Floats] | None = None
    two_sided: bool = False
    transforms: NDArray[Any] = np.eye(4)[None]

    def draw(self, samples: Samples, view: NDArray[Any], lens: Any, lighting: Lighting) -> None:
        """`view` takes column vectors from the world to view space."""
        if not len(self.corners):
            return
        normals = self.normals() if self.normals else _no_normals()
        lighting = lighting._replace(two_sided=self.two_sided) if self.normals else Lighting()
        count = len(self.positions)
        at_once = max(PRIMITIVES_AT_ONCE // max(len(self.corners), count), 1)
        for start in range(0, len(self.transforms), at_once):
            transforms = view @ self.transforms[start : start + at_once]
            vertices = in_view_space(self.positions, normals, self.colours, transforms)
            corners = self.corners + count * np.arange(len(transforms), dtype=np.int32)[:, None, None]
            samples.draw(self.kind, vertices, np.concatenate(corners), self.sizes, lens, lighting)


class Scene:
    """`Canvas.scene` draws it and empties it. Only the camera and the ambient light stay."""

    def __init__(self) -> None:
        self._camera = Camera()
        self._ambient: Triple | None = None
        self._lights: list[tuple[Triple, Triple]] = []
        self._batches: list[Batch] = []

    def set_camera(self, camera: Camera) -> None:
        """Use the camera as it is now."""
        if not isinstance(camera, Camera):
            raise TypeError(f"`set_camera` takes a `ti.ui.Camera`, not a {type(camera).__name__}")
        self._camera = copy.deepcopy(camera)

    def ambient_light(self, color: Any) -> None:
        self._ambient = arguments.triple("color", color)

    def point_light(self, pos: Any, color: Any) -> None:
        self._lights.append((arguments.triple("pos", pos), arguments.triple("color", color)))

    def particles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """Lit spheres, whose radii are in the units of the world."""
        positions = arguments.vectors("centers", centers, _XYZ)
        drawn = arguments.part("index", index_offset, index_count)
        colours = arguments.at_vertices(arguments.colours(color, per_vertex_color, len(positions)), drawn)
        radii = arguments.at_vertices(arguments.radii(radius, per_vertex_radius, len(positions)), drawn)
        corners = arguments.corners(1, len(positions[drawn]), None)
        self._batches.append(Batch(SPHERES, positions[drawn], corners, colours, radii, _no_normals))

    def lines(
        self,
        vertices: Any,
        width: float,
        indices: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """A line between each pair of vertices or of indices, `width` pixels wide. Lines are not lit."""
        positions = arguments.vectors("vertices", vertices, _XYZ)
        selection = vertex_offset, vertex_count, index_offset, index_count
        corners = arguments.corners(2, len(positions), indices, *selection)
        colours = arguments.colours(color, per_vertex_color, len(positions))
        self._batches.append(Batch(LINES, positions, corners, colours, arguments.half("width", width)))

    def mesh(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """A lit triangle for every three vertices or indices. Without `normals` the surface is smooth."""
        looks = normals, color, per_vertex_color, two_sided
        selection = vertex_offset, vertex_count, index_offset, index_count
        self.mesh_instance(vertices, indices, *looks, None, 0, None, *selection, show_wireframe)

    def mesh_instance(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        transforms: Any = None,
        instance_offset: int = 0,
        instance_count: int | None = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """A copy of a mesh for each 4 x 4 matrix in `transforms`, whose last column is its translation."""
        positions = arguments.vectors("vertices", vertices, _XYZ)
        selection = vertex_offset, vertex_count, index_offset, index_count
        corners = arguments.corners(3, len(positions), indices, *selection)
        colours = arguments.colours(color, per_vertex_color, len(positions))
        if normals is None:
            get_normals = partial(smooth_normals, positions, corners)
        else:
            given = arguments.vectors("normals", normals, (3,))
            get_normals = partial(np.asarray, arguments.for_each_vertex("normals", given, len(positions)))
        batch = Batch(TRIANGLES, positions, corners, colours, normals=get_normals, two_sided=bool(two_sided))
        if show_wireframe:
            edges = np.take(corners, _EDGES, axis=1).reshape(-1, 2)
            batch = batch._replace(kind=LINES, corners=edges, sizes=_WIRE_RADIUS)
        if transforms is not None:
            drawn = arguments.part("instance", instance_offset, instance_count)
            batch = batch._replace(transforms=_matrices(transforms)[drawn])
        self._batches.append(batch)

    def take_layer(self, res: tuple[int, int]) -> Callable[[Samples], None]:
        """Empties the scene, and gives a function that draws what it held into a frame of this size."""
        batches, lights = self._batches, np.reshape(self._lights, (-1, 2, 3))
        self._batches, self._lights = [], []
        if fault := self._camera.fault():
            warnings.warn(f"the camera sees nothing: {fault}", stacklevel=3)
            return lambda _: None
        view = self._camera.get_view_matrix().T.astype(np.float64)
        lens = lens_of(self._camera.get_projection_matrix(res[0] / res[1]), res)
        with np.errstate(invalid="ignore"):
            lights[:, 0] = lights[:, 0] @ view[:3, :3].T + view[:3, 3]
        lighting = Lighting(self._ambient or (0.0, 0.0, 0.0), arguments.floats(lights))
        if self._ambient is None and not len(lights):
            lighting = _HEADLIGHT

        def draw(samples: Samples) -> None:
            for batch in batches:
                batch.draw(samples, view, lens, lighting)

        return draw


def _no_normals() -> Floats:
    return np.zeros((1, 3), np.float32)


def _matrices(transforms: Any) -> Floats:
    array = arguments.numbers("transforms", transforms)
    if array.shape[-2:] != (4, 4):
        raise ShapeError(f"`transforms` must hold 4 x 4 matrices, not an array of shape {array.shape}")
    return arguments.floats(array).reshape(-1, 4, 4)
