"""The 3D view that the examples share: a window, a camera that the user moves, and lights."""

import itertools

import numpy as np

import labkit as ti

BACKGROUND = (0.07, 0.1, 0.14)
FROM_ABOVE = np.array([0.42, 0.4, 0.81])
"""The direction from which the camera first looks."""
CORNERS = np.array(list(itertools.product((0, 1), repeat=3)), np.float32)
EDGES = np.array([(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit], np.int32)
FLOOR = np.array([0, 1, 5, 0, 5, 4], np.int32)


class View:
    """Shows the ball of this `centre` and `radius`. `options` go to the window."""

    def __init__(self, title, centre, radius, res=(720, 720), **options):
        self.window = ti.ui.Window(title, res, vsync=True, **options)
        self.centre, self.radius = np.array(centre), radius
        self.camera, self.is_paused = ti.ui.Camera(), False
        self.camera.z_near(radius / 50)
        self.reset_camera()

    def reset_camera(self):
        self.camera.position(*self.centre + 2.6 * self.radius * FROM_ABOVE)
        self.camera.lookat(*self.centre)

    def render(self, draw):
        """Light the scene that `draw(scene)` fills, and put it on the canvas."""
        scene, canvas = self.window.get_scene(), self.window.get_canvas()
        scene.set_camera(self.camera)
        scene.ambient_light((0.25, 0.25, 0.28))
        scene.point_light(self.centre + self.radius * np.array([-1.5, 6, 1.5]), (0.62, 0.6, 0.54))
        scene.point_light(self.camera.curr_position, (0.35, 0.35, 0.38))
        draw(scene)
        canvas.set_background_color(BACKGROUND)
        canvas.scene(scene)

    def play(self, advance, draw):
        """Call `advance()` and `draw(scene)`, frame after frame."""

        def frame():
            with self.window.get_gui().sub_window("View", 0.01, 0.01, 0.3, 0.15) as gui:
                gui.text("Right drag turns; W A S D Q E move")
                self.is_paused = gui.checkbox("Pause", self.is_paused)
                if gui.button("Reset the camera"):
                    self.reset_camera()
            self.camera.track_user_inputs(self.window, self.radius / 40, hold_key=ti.ui.RMB)
            if not self.is_paused:
                advance()
            self.render(draw)

        self.window.animate(frame)


def tank_view(title, **options):
    """A view of the unit cube."""
    return View(title, (0.5, 0.38, 0.5), 0.8, **options)


def draw_tank(scene, wall):
    """The floor and the edges of the unit cube, inside walls of this thickness."""
    corners = wall + (1 - 2 * wall) * CORNERS
    scene.mesh(corners, FLOOR, color=(0.3, 0.33, 0.38), two_sided=True)
    scene.lines(corners, 1.5, EDGES, color=(0.4, 0.46, 0.55))
