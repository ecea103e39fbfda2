"""Pictures of a mesh: its patches, one patch with its halo, and its deformed shapes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from numpy.typing import NDArray

from labkit.gui.ui import camera as ui_camera
from labkit.gui.ui.canvas import Canvas
from labkit.gui.ui.framebuffer import Framebuffer
from labkit.gui.ui.scene import Scene
from labkit.gui.ui.utils import euler_to_vec
from labkit.io import images
from labkit.lang.core.diagnostics import counted
from labkit.lang.meshes.mesh import Mesh
from labkit.profiling.results.mesh_records import MeshRecord, describe_mesh
from labkit.viz.picture import BLUE, RED, SHARPNESS, Picture, new_figure, set_title, to_picture

Array = NDArray[Any]

_OUTWARD_FACES = [[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]]
_PALETTE = colormaps["tab20"]([1, 2, 5, 6, 9, 16, 13, 18, 11, 4, 3, 0, 7, 17, 8, 19, 12, 10])[:, :3]
_MOST_OUTLINED, _MOST_OUTLINED_IN_3D = 6000, 40_000
_VIEW_PIXELS = 1050, 600
_TURN, _TILT, _LAMP = 0.55, 0.5, np.array([-0.3, 0.6, 0.74])


class Camera:
    """Looks at `points` from the front, the right and above, with y up. They fill 1 / `room` of the view."""

    def __init__(self, points: Array, room: float = 1.0) -> None:
        right = np.array([np.cos(_TURN), 0, -np.sin(_TURN)])
        back = np.array([np.sin(_TURN) * np.cos(_TILT), np.sin(_TILT), np.cos(_TURN) * np.cos(_TILT)])
        self._axes = np.column_stack([right, np.cross(back, right), back])[: points.shape[1]]
        seen = points @ self._axes
        self._centre = (seen.min(axis=0) + seen.max(axis=0)) / 2
        self._size = 1.06 * room * np.ptp(seen[:, :2], axis=0).max() or 1.0

    def project(self, points: Array) -> Array:
        """Returns each point's x and y in the unit square, and how near it is to the camera."""
        return np.asarray((points @ self._axes - self._centre) / self._size + 0.5)

    def look_at(self, points: Array, triangles: Array) -> tuple[Array, Array, Array]:
        """Sorts triangles from far to near. Returns that order, their corners and their brightness."""
        corners = self.project(points)[triangles]
        order = np.argsort(corners[:, :, 2].sum(axis=1))
        a, b, c = corners[order].swapaxes(0, 1)
        normals = np.cross(b - a, c - a)
        facing = np.abs(normals @ _LAMP) / np.maximum(np.linalg.norm(normals, axis=1), 1e-30)
        return order, corners[order, :, :2], 0.55 + 0.45 * facing


class PatchView:
    """A mesh in 3D, with each patch as a piece of its own colour, drawn by `ti.ui`'s rasterizer."""

    def __init__(self, record: MeshRecord) -> None:
        self.record, owners = record, record.owners
        points = np.pad(record.points, [(0, 0), (0, 3 - record.points.shape[1])]).astype(np.float64)
        points = (points - points.min(axis=0)) / (np.ptp(points, axis=0).max() or 1)
        # If each patch has vertices of its own, the faces between two patches are on the boundary.
        triangles, ids = _boundary_faces(record.elements + len(points) * owners[:, None].astype(np.int64))
        self._corners = points[triangles.ravel() % len(points)]
        self._patches = np.repeat(owners[ids], 3)
        sums = [np.bincount(self._patches, along) for along in self._corners.T]
        self._centres = np.column_stack(sums) / np.bincount(self._patches).clip(1)[:, None]

    def picture(self, turn: float, tilt: float, spread: float) -> Picture:
        """The angles are in degrees. With a `spread` of 1, the patches are twice as far from each other."""
        corners = self._corners + spread * self._centres[self._patches]
        colours, frame = _PALETTE[self._patches % len(_PALETTE)], Framebuffer(_VIEW_PIXELS)
        camera, scene, canvas = _fitted_camera(corners, turn, tilt), Scene(), Canvas(frame)
        scene.set_camera(camera)
        scene.ambient_light((0.5, 0.5, 0.5))
        scene.point_light(100 * camera.get_view_matrix()[:3, :3] @ _LAMP, (0.55, 0.55, 0.55))
        scene.mesh(corners, per_vertex_color=colours, two_sided=True)
        if len(corners) <= 3 * _MOST_OUTLINED_IN_3D:
            scene.mesh(corners, per_vertex_color=0.7 * colours, two_sided=True, show_wireframe=True)
        canvas.set_background_color((1, 1, 1))
        canvas.scene(scene)
        return Picture(
            images.encode(images.to_picture(frame.pixels()), "png"), round(frame.res[0] / SHARPNESS)
        )


def _fitted_camera(points: Array, turn: float, tilt: float) -> ui_camera.Camera:
    """An orthogonal camera whose picture the points just fill."""
    camera, (yaw, pitch) = ui_camera.Camera(), np.radians([turn, tilt])
    camera.projection_mode(ui_camera.ProjectionMode.Orthogonal)
    camera.lookat(*-euler_to_vec(yaw, pitch))
    camera.up(*euler_to_vec(yaw, pitch + np.pi / 2))
    seen = points @ camera.get_view_matrix()[:3, :3]
    low, high = seen.min(axis=0), seen.max(axis=0)
    middle = (low + high)[:2] / 2
    half = 0.52 * (((high - low)[:2] / _VIEW_PIXELS).max() or 1) * np.array(_VIEW_PIXELS)
    setters = camera.left, camera.top, camera.z_near, camera.right, camera.bottom, camera.z_far
    for setter, value in zip(
        setters, (*middle - half, -high[2] - 1, *middle + half, 1 - low[2]), strict=True
    ):
        setter(value)
    return camera


def describe_patches(record: MeshRecord) -> str:
    count = counted(record.owners.max() + 1, "patch", "patches")
    return f"{len(record.elements):,} {_noun(record.elements)} in {count}"


def _noun(elements: Array) -> str:
    return "tetrahedra" if elements.shape[1] == 4 else "triangles"


def surface(mesh: Mesh) -> tuple[Array, Array]:
    """The triangles that can be seen, and the id of the face or cell to which each belongs."""
    return _boundary_faces(describe_mesh("", mesh).elements)


def patches(mesh: Mesh, patch: int | None = None) -> Picture:
    """The mesh coloured by patch, and one patch (by default a middle one) with its vertices and halo."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"`patches` takes a mesh from `ti.Patcher`, not {type(mesh).__name__}")
    record = describe_mesh("", mesh)
    points, elements, owners = record.points, record.elements, record.owners
    patch = int(owners.max()) // 2 if patch is None else patch
    if not 0 <= patch <= owners.max():
        raise ValueError(f"the patches with elements are numbered from 0 to {owners.max()}, not {patch}")
    figure = new_figure(860, 380)
    whole, part = (figure.add_axes((left, 0.07, 0.48, 0.85)) for left in (0.01, 0.51))

    triangles, ids = _boundary_faces(elements)
    _draw(whole, Camera(points), points, triangles, _PALETTE[owners[ids] % len(_PALETTE)])
    set_title(whole, describe_patches(record))

    own = elements[owners == patch]
    triangles, _ = _boundary_faces(own)
    vertices = np.unique(own)
    camera = Camera(points[vertices])
    # Faint, so that the vertices inside and behind show.
    _draw(part, camera, points, triangles, np.full((len(triangles), 3), 0.95), opacity=0.5)
    is_own = mesh.verts.get_patches_as_numpy()[vertices] == patch
    for chosen, colour, label in ((is_own, BLUE, "that it owns"), (~is_own, RED, "in its halo")):
        x, y, _ = camera.project(points[vertices[chosen]]).T
        area = np.clip(4000 / len(vertices), 0.5, 18)
        part.scatter(x, y, area, colour, linewidths=0, label=f"{chosen.sum():,} vertices {label}")
    figure.legend(fontsize=8, frameon=False, loc="lower center", bbox_to_anchor=(0.75, 0), ncols=2)
    set_title(part, f"Patch {patch}: {len(own):,} {_noun(own)}")
    return to_picture(figure)


def poses(mesh: Mesh, positions: Mapping[str, Array]) -> Picture:
    """The mesh side by side, at one scale, with its vertices at each of the titled `positions`."""
    triangles, _ = surface(mesh)
    shape = (len(mesh.verts), 3)
    if not positions or any(
        np.shape(each) != shape or not np.isfinite(each).all() for each in positions.values()
    ):
        raise ValueError(f"each pose must be an array of finite numbers with the shape {shape}")
    camera = Camera(np.concatenate(list(positions.values())))
    figure = new_figure(860, min(860 // len(positions) + 25, 360))
    for at, (title, points) in enumerate(positions.items()):
        axes = figure.add_axes((at / len(positions), 0, 1 / len(positions), 0.88))
        _draw(axes, camera, points, triangles, np.tile(_PALETTE[0], (len(triangles), 1)))
        axes.set(xlim=(0, 1), ylim=(0, 1), adjustable="box")
        set_title(axes, title)
    return to_picture(figure)


def _boundary_faces(elements: Array) -> tuple[Array, Array]:
    if elements.shape[1] == 3:
        return elements, np.arange(len(elements))
    faces = elements[:, _OUTWARD_FACES].reshape(-1, 3)
    keys = np.sort(faces, axis=1)
    order = np.lexsort(keys.T)
    differs = np.r_[True, np.diff(keys[order], axis=0).any(axis=1), True]
    alone = order[differs[:-1] & differs[1:]]
    return faces[alone], alone // 4


def _draw(
    axes: Axes, camera: Camera, points: Array, triangles: Array, colours: Array, opacity: float = 1.0
) -> None:
    order, corners, light = camera.look_at(points, triangles)
    outline = 0.25 if len(triangles) <= _MOST_OUTLINED else 0
    lit = colours[order] * light[:, None]
    axes.add_collection(
        PolyCollection(
            corners,  # type: ignore[arg-type]
            facecolors=np.column_stack([lit, np.full(len(lit), opacity)]),
            edgecolors=(0, 0, 0, 0.35),
            linewidths=outline,
            antialiaseds=bool(outline),
        )
    )
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.03)
    axes.set_axis_off()
