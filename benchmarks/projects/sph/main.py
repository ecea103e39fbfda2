"""A dam break in 3D, by SPH. The right mouse button and W, A, S, D move the camera, and space pauses."""

import argparse
import os
import time

import numpy as np
import taichi as ti
from config import SimConfig
from particle_system import ParticleSystem
from wcsph import WCSPHSolver

ti.init(arch=ti.gpu, device_memory_fraction=0.5)


class Viewer:
    def __init__(self, ps, solver):
        self.ps, self.solver = ps, solver
        self.window = ti.ui.Window("SPH", (800, 600), show_window=True, vsync=False)
        self.canvas = self.window.get_canvas()
        self.scene = ti.ui.Scene()
        self.camera = ti.ui.Camera()
        self.camera.position(2.4, 1.7, 3.2)
        self.camera.up(0.0, 1.0, 0.0)
        self.camera.lookat(0.9, 0.55, 0.5)
        self.camera.fov(45)
        self.paused = False
        self.by_speed = True
        self.background_color = (0.08, 0.08, 0.1)

        x_max, y_max, z_max = ps.cfg.get_cfg("domainEnd")
        self.box_anchors = ti.Vector.field(3, dtype=ti.f32, shape=8)
        for i in range(8):
            self.box_anchors[i] = ti.Vector([x_max * (i >> 1 & 1), y_max * (i & 1), z_max * (i >> 2)])
        self.box_lines_indices = ti.field(int, shape=(2 * 12))
        for i, val in enumerate([0, 1, 0, 2, 1, 3, 2, 3, 4, 5, 4, 6, 5, 7, 6, 7, 0, 4, 1, 5, 2, 6, 3, 7]):
            self.box_lines_indices[i] = val

    def controls(self):
        window, solver = self.window, self.solver
        if window.get_event(ti.ui.PRESS):
            if window.event.key == ti.ui.SPACE:
                self.paused = not self.paused
            elif window.event.key in [ti.ui.ESCAPE]:
                window.running = False

        window.GUI.begin("Controls", 0.02, 0.02, 0.34, 0.32)
        window.GUI.text(f"{self.ps.particle_num[None]} particles")
        solver.g[None][1] = window.GUI.slider_float("gravity", solver.g[None][1], -20, 10)
        solver.viscosity[None] = window.GUI.slider_float("viscosity", solver.viscosity[None], 0.0, 0.1)
        self.by_speed = window.GUI.checkbox("colour by speed", self.by_speed)
        self.background_color = window.GUI.color_edit_3("background", self.background_color)
        if window.GUI.button("Restart"):
            self.ps.reset()
            solver.initialize()
        window.GUI.end()

    def render(self):
        self.ps.update_colors(self.by_speed)
        self.camera.track_user_inputs(self.window, movement_speed=0.02, hold_key=ti.ui.RMB)
        scene = self.scene
        scene.set_camera(self.camera)
        scene.ambient_light([0.3] * 3)
        scene.point_light((2.0, 3.0, 3.0), color=(0.9, 0.9, 0.9))
        scene.particles(self.ps.x, radius=self.ps.particle_radius, per_vertex_color=self.ps.color_vis_buffer)
        scene.lines(self.box_anchors, indices=self.box_lines_indices, color=(0.99, 0.68, 0.28), width=2.0)
        self.canvas.set_background_color(self.background_color)
        self.canvas.scene(scene)


def export_ply(ps, frame, prefix):
    pos = ps.dump()
    writer = ti.tools.PLYWriter(num_vertices=len(pos))
    writer.add_vertex_pos(pos[:, 0], pos[:, 1], pos[:, 2])
    writer.export_frame_ascii(frame, prefix)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene_file", default=os.path.join(os.path.dirname(__file__), "scene.json"))
    parser.add_argument("--size", type=int, default=25, help="particles in a metre")
    parser.add_argument("--length", type=int, help="stop after this many frames")
    parser.add_argument("--save", help="write the final positions to this .npy file")
    parser.add_argument("--headless", action="store_true")
    parser.add_argument(
        "--output", help="write a picture and a .ply file of every tenth frame to this folder"
    )
    args = parser.parse_args()

    config = SimConfig(args.scene_file)
    ps = ParticleSystem(config, args.size)
    solver = WCSPHSolver(ps)
    solver.initialize()
    viewer = None if args.headless else Viewer(ps, solver)
    if args.output:
        os.makedirs(args.output, exist_ok=True)

    cnt = 0
    while cnt != args.length and (viewer is None or viewer.window.running):
        if viewer is None or not viewer.paused:
            for _ in range(config.get_cfg("numberOfStepsPerRenderUpdate")):
                solver.step()
        if viewer:
            viewer.controls()
            viewer.render()
        if args.output and cnt % 10 == 0:
            export_ply(ps, cnt, f"{args.output}/particles.ply")
            if viewer:
                viewer.window.save_image(f"{args.output}/{cnt:06}.png")
        if viewer:
            viewer.window.show()
        ti.sync()
        cnt += 1
        if cnt == 1:
            start = time.perf_counter()  # The first frame compiles the kernels.

    if cnt > 1:
        print(f"{(time.perf_counter() - start) / (cnt - 1) * 1e3:.3f} ms per frame")
    if args.save:
        np.save(args.save, ps.dump())


if __name__ == "__main__":
    main()
