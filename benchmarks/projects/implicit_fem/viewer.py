"""The beam's surface, coloured by stress, and a plot of its kinetic energy."""

from collections import deque

import numpy as np
import taichi as ti

HISTORY = 120


@ti.data_oriented
class Viewer:
    def __init__(self, fem):
        self.fem = fem
        faces = fem.mesh.surface()
        edges = np.unique(np.sort(faces[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)), axis=0)
        self.faces = ti.field(ti.u32, faces.size)
        self.faces.from_numpy(faces.flatten().astype(np.uint32))
        self.edges = ti.Vector.field(2, ti.i32, len(edges))
        self.edges.from_numpy(edges.astype(np.int32))
        self.colors = ti.Vector.field(4, ti.f32, fem.NV)
        self.energies = deque([0.0] * HISTORY, maxlen=HISTORY)
        self.plot = ti.Vector.field(2, ti.f32, HISTORY)
        self.plot_indices = ti.field(ti.i32, 2 * (HISTORY - 1))
        self.plot_indices.from_numpy(np.repeat(np.arange(HISTORY, dtype=np.int32), 2)[1:-1])

        self.window = ti.ui.Window(name="Implicit FEM", res=(800, 600), fps_limit=60, pos=(100, 100))
        self.camera = ti.ui.Camera()
        self.camera.position(*np.array([1.2, 0.6, 1.7]))
        self.camera.lookat(0.45, -0.05, 0.1)
        self.camera.z_near(0.05)
        self.camera.z_far(50)
        self.show_edges = True

    @ti.kernel
    def paint(self, scale: float):
        for i in self.colors:
            t = ti.math.clamp(self.fem.stress[i] / scale, 0, 1)
            self.colors[i] = ti.math.vec4(
                ti.math.mix(ti.math.vec3(0.2, 0.5, 0.9), ti.math.vec3(1, 0.3, 0.1), t), 1
            )

    def show(self):
        fem, window = self.fem, self.window
        gui, canvas, scene = window.get_gui(), window.get_canvas(), window.get_scene()
        self.energies.append(fem.kinetic_energy())
        with gui.sub_window("Material", x=0.62, y=0.02, width=0.36, height=0.28):
            gui.text("Kinetic energy: %.2f J" % self.energies[-1], color=(1, 0.8, 0.2))
            fem.E = 1e3 * gui.slider_int("E, kPa", int(fem.E / 1e3), 100, 2000)
            fem.nu = gui.slider_float("Poisson", fem.nu, 0.0, 0.45)
            fem.gravity.z = gui.slider_float("side load", fem.gravity.z, -10.0, 10.0)
            self.show_edges = gui.checkbox("edges", self.show_edges)
            if gui.button("Reset") or window.is_pressed("r"):
                fem.reset()

        self.paint(8e4)
        self.camera.track_user_inputs(
            window, movement_speed=0.02, yaw_speed=2, pitch_speed=2, hold_key=ti.ui.LMB
        )
        scene.set_camera(self.camera)
        scene.ambient_light((0.4, 0.4, 0.4))
        scene.point_light(pos=(1, 2, 2), color=(0.7, 0.7, 0.7))
        scene.mesh(fem.x, indices=self.faces, per_vertex_color=self.colors)
        if self.show_edges:
            scene.lines(fem.x, width=1, indices=self.edges, color=(0.05, 0.05, 0.1))
        canvas.set_background_color((0.15, 0.16, 0.2))
        canvas.scene(scene)

        heights = 0.03 + 0.15 * np.array(self.energies) / (max(self.energies) + 1e-9)
        self.plot.from_numpy(np.column_stack([np.linspace(0.03, 0.4, HISTORY), heights]))
        canvas.lines(self.plot, 0.004, indices=self.plot_indices, color=(1, 0.8, 0.2))
        window.show()
