"""The scene that the mesh examples share: gravity, a wall to hang from, and a picture."""

import numpy as np

from labkit.examples._view import View

GRAVITY = (0.0, -9.8, 0.0)
COLOUR = (0.35, 0.65, 0.95)


def left_end(mesh):
    """The ids of the vertices in the first twentieth of the mesh along x."""
    x = mesh.get_position_as_numpy()[:, 0]
    return np.flatnonzero(x <= x.min() + np.ptp(x) / 20)


def play(title, mesh, advance, vertex_colours=None, *, room=1.0):
    """Call `advance` and draw the mesh at its `pos`, frame after frame. `room` widens the view."""
    from labkit.viz.meshes import surface

    triangles, points = surface(mesh)[0].astype(np.int32), mesh.get_position_as_numpy()
    radius = room * np.linalg.norm(np.ptp(points, axis=0)) / 2
    # What hangs needs the room below it.
    centre = (points.min(axis=0) + points.max(axis=0)) / 2 - (0, 1.5 * radius * (1 - 1 / room), 0)

    # A solid's triangles share no corners, so that its edges stay sharp.
    corners, indices = (triangles.ravel(), None) if len(mesh.cells) else (slice(None), triangles)

    def draw(scene):
        colours = vertex_colours()[corners] if vertex_colours else None
        positions = mesh.verts.pos.to_numpy()[corners]
        scene.mesh(positions, indices, color=COLOUR, per_vertex_color=colours, two_sided=True)

    View(title, centre, radius).play(advance, draw)
