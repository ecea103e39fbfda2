"""The window: the scene, the controls and the mouse."""

import numpy as np
import taichi as ti
from picking import Picker, cursor_ray


class Viewer:
    def __init__(self, cloth):
        self.cloth = cloth
        self.picker = Picker(cloth)
        self.window = ti.ui.Window("Cloth", res=(800, 600), vsync=True)
        self.canvas = self.window.get_canvas()
        self.canvas.set_background_color((0.9, 0.92, 0.95))
        self.scene = self.window.get_scene()
        self.gui = self.window.get_gui()
        self.camera = ti.ui.make_camera()
        self.camera.position(1.2, 1.2, 1.8)
        self.camera.lookat(0, 0.45, 0)
        self.camera.projection_mode(ti.ui.ProjectionMode.Perspective)
        self.wireframe = False

        self.floor = ti.Vector.field(3, ti.f32, 6)
        corners = [[-1, 0, -1], [-1, 0, 1], [1, 0, 1], [-1, 0, -1], [1, 0, 1], [1, 0, -1]]
        self.floor.from_numpy(np.array(corners, dtype=np.float32))

    def handle_input(self):
        window = self.window
        self.camera.track_user_inputs(window, movement_speed=0.03, hold_key=ti.ui.RMB)
        for e in window.get_events(ti.ui.PRESS):
            if e.key == ti.ui.LMB:
                self.picker.press(*cursor_ray(window, self.camera))
            elif e.key == "r":
                self.cloth.reset()
            elif e.key == ti.ui.ESCAPE:
                window.running = False
        if window.is_pressed(ti.ui.LMB):
            self.picker.drag(*cursor_ray(window, self.camera))
        else:
            self.picker.release()

    def show_options(self):
        cloth = self.cloth
        with self.gui.sub_window("Cloth", 0.02, 0.02, 0.32, 0.3) as w:
            w.text("Drag the cloth with the mouse.")
            cloth.gravity = w.slider_float("gravity", cloth.gravity, minimum=0, maximum=20)
            cloth.wind = w.slider_float("wind", cloth.wind, minimum=-10, maximum=10)
            cloth.ball[0].radius = w.slider_float("ball", cloth.ball[0].radius, 0.1, 0.4)
            self.wireframe = w.checkbox("wireframe", self.wireframe)
            if w.button("Reset"):
                cloth.reset()

    def render(self):
        cloth, scene = self.cloth, self.scene
        scene.set_camera(self.camera)
        scene.ambient_light((0.35, 0.35, 0.35))
        scene.point_light(pos=(0.5, 2.5, 1.5), color=(0.6, 0.6, 0.6))
        scene.point_light(pos=self.camera.curr_position, color=(0.2, 0.2, 0.2))
        scene.mesh(self.floor, color=(0.7, 0.7, 0.7))
        scene.mesh(
            cloth.pos, cloth.indices, per_vertex_color=cloth.colors, two_sided=True, show_wireframe=self.wireframe
        )
        # A little smaller than it is, so that it does not show between the vertices
        scene.particles(cloth.ball.center, radius=cloth.ball[0].radius * 0.96, color=(0.5, 0.42, 0.8))
        if (grabbed := cloth.grabbed[None]) >= 0:
            scene.particles(cloth.pos, 0.015, color=(1, 0.8, 0), index_offset=grabbed, index_count=1)
        self.canvas.scene(scene)

    def show(self):
        self.handle_input()
        self.show_options()
        self.render()
        self.window.show()
