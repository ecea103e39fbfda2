"""The scene that the mesh examples share: gravity, a wall to hang from, and a picture."""

import numpy as np

import labkit as ti

GRAVITY = (0.0, -9.8, 0.0)
COLOUR = (0.35, 0.65, 0.95)


def left_end(mesh):
    """The ids of the vertices in the first twentieth of the mesh along x."""
    x = mesh.get_position_as_numpy()[:, 0]
    return np.flatnonzero(x <= x.min() + np.ptp(x) / 20)


def play(title, mesh, advance, vertex_colours=None, *, room=1.0):
    """Call `advance` and draw the mesh at its `pos`, frame after frame. `room` widens the view."""
    from labkit.viz.meshes import Camera, surface

    gui = ti.GUI(title, 512, background_color=0x112F41)
    triangles, _ = surface(mesh)
    camera = Camera(mesh.get_position_as_numpy(), room)

    def draw():
        advance()
        order, corners, light = camera.look_at(mesh.verts.pos.to_numpy(), triangles)
        colours = (
            vertex_colours()[triangles[order]].mean(axis=1) if vertex_colours else light[:, None] * COLOUR
        )
        gui.triangles(*corners.swapaxes(0, 1), color=ti.rgb_to_hex(colours.T))

    gui.animate(draw)
