"""Blocks of water, jelly and snow fall into a box. The arrow keys tilt it."""

import argparse
import time

import numpy as np
import taichi as ti
from materials import COLORS, JELLY, SNOW, WATER
from solver import Solver

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=256, help="cells along each side of the grid")
parser.add_argument("--length", type=int, help="stop after this many frames")
parser.add_argument("--save", help="write the final positions to this .npy file")
parser.add_argument("--headless", action="store_true")
args = parser.parse_args()

ti.init(arch=ti.cpu)

SUBSTEPS = 25
BLOCKS = [(WATER, (0.15, 0.05)), (JELLY, (0.35, 0.35)), (SNOW, (0.55, 0.65))]
side = args.size // 2

gravity = ti.Vector.field(2, ti.f32, shape=())
solver = Solver(args.size, len(BLOCKS) * side**2, gravity)
for number, (material, corner) in enumerate(BLOCKS):
    solver.add_block(number * side**2, side, ti.math.vec2(corner), material)
materials = solver.particles.material.to_numpy()

gui = ti.GUI("MLS-MPM", 512, background_color=0x102030, show_gui=not args.headless)
while gui.running:
    tilt = 0 if args.headless else gui.is_pressed(ti.GUI.RIGHT) - gui.is_pressed(ti.GUI.LEFT)
    gravity[None] = [5 * tilt, -9.8]
    for _ in range(SUBSTEPS):
        solver.substep()
    gui.circles(solver.particles.x.to_numpy(), radius=1, palette=COLORS, palette_indices=materials)
    gui.show()
    if gui.frame == 1:
        start = time.perf_counter()  # The first frame compiles the kernels.
    if gui.frame == args.length:
        break

if gui.frame > 1:
    print(f"{(time.perf_counter() - start) / (gui.frame - 1) * 1e3:.3f} ms per frame")
if args.save:
    np.save(args.save, solver.particles.x.to_numpy())
