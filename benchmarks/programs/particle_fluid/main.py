"""A dam break, with SPH. The space bar pauses."""

import argparse
import time

import numpy as np
import taichi as ti
from sph import Fluid

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=160, help="particles along the height of the water")
parser.add_argument("--length", type=int, help="stop after this many frames")
parser.add_argument("--save", help="write the final positions to this .npy file")
parser.add_argument("--headless", action="store_true")
args = parser.parse_args()

ti.init(arch=ti.cpu)

STEPS_PER_FRAME = 10
box = (3 * args.size, 1.5 * args.size)

gravity = ti.Vector.field(2, ti.f32, shape=())
gravity[None] = [0, -9.8]
fluid = Fluid(args.size, args.size, box, gravity)
fluid.reset()

paused = False
gui = ti.GUI("Dam break", (800, 400), background_color=0xFFFFFF, show_gui=not args.headless)
while gui.running:
    if not args.headless and gui.get_event(ti.GUI.PRESS) and gui.event.key == ti.GUI.SPACE:
        paused = not paused
    if not paused:
        for _ in range(STEPS_PER_FRAME):
            fluid.step()
    gui.circles(fluid.x.to_numpy() / box, radius=1.2, color=0x2A6FB0)
    gui.show()
    if gui.frame == 1:
        start = time.perf_counter()  # The first frame compiles the kernels.
    if gui.frame == args.length:
        break

if gui.frame > 1:
    print(f"{(time.perf_counter() - start) / (gui.frame - 1) * 1e3:.3f} ms per frame")
if args.save:
    np.save(args.save, fluid.x.to_numpy())
