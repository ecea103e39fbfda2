"""A progressive path tracer. A and D walk round the box."""

import argparse
import math
import time

import numpy as np
import taichi as ti
from renderer import Camera, Renderer
from scene import cornell_box

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=400, help="pixels across the picture")
parser.add_argument("--length", type=int, help="stop after this many frames")
parser.add_argument("--save", help="write the final picture to this .npy file")
parser.add_argument("--headless", action="store_true")
args = parser.parse_args()

ti.init(arch=ti.cuda, default_fp=ti.f32, random_seed=1, fast_math=False)

res = (args.size, args.size)
camera = Camera()
renderer = Renderer(cornell_box(), camera, res)
angle = 0.0


def aim():
    camera.look(ti.Vector([3.7 * math.sin(angle), 1, 3.7 * math.cos(angle)]), ti.math.vec3(0, 1, 0))
    renderer.clear()


aim()
window = None if args.headless else ti.ui.Window("Path tracer", res, vsync=False)
frame = 0
while frame != args.length and (window is None or window.running):
    renderer.render()
    if window is not None:
        if turn := window.is_pressed("d") - window.is_pressed("a"):
            angle += 0.03 * turn
            aim()
        window.get_canvas().set_image(renderer.pixels)
        with window.get_gui().sub_window("Progress", 0.02, 0.02, 0.35, 0.12) as panel:
            panel.text(f"{renderer.samples} samples")
        window.show()
    frame += 1
    if frame == 1:
        ti.sync()
        start = time.perf_counter()  # The first frame compiles the kernels.

ti.sync()
if frame > 1:
    print(f"{(time.perf_counter() - start) / (frame - 1) * 1e3:.3f} ms per frame")
if args.save:
    np.save(args.save, renderer.pixels.to_numpy())
