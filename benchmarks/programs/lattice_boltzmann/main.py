"""A von Karman vortex street, by the lattice Boltzmann method. R starts again."""

import argparse
import time

import numpy as np
import taichi as ti
from solver import Channel

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=200, help="cells across the channel")
parser.add_argument("--length", type=int, help="stop after this many frames")
parser.add_argument("--save", help="write the final velocities to this .npy file")
parser.add_argument("--headless", action="store_true")
args = parser.parse_args()

ti.init(arch=ti.cpu)

STEPS_PER_FRAME = 20
nx, ny = 4 * args.size, args.size
channel = Channel(nx, ny)
image = ti.Vector.field(3, ti.f32, shape=(nx, ny))


@ti.kernel
def paint_vorticity(u: ti.template(), solid: ti.template()):
    for i, j in ti.ndrange((1, nx - 1), (1, ny - 1)):
        curl = 40 * (u[i + 1, j].y - u[i - 1, j].y - u[i, j + 1].x + u[i, j - 1].x)
        color = ti.Vector([1 + ti.min(curl, 0), 1 - ti.abs(curl), 1 - ti.max(curl, 0)])
        image[i, j] = ti.math.clamp(color, 0, 1) * (1 - solid[i, j])


channel.reset()
gui = ti.GUI("Vortex street", (nx, ny), show_gui=not args.headless)
while gui.running:
    if not args.headless and gui.get_event(ti.GUI.PRESS) and gui.event.key == "r":
        channel.reset()
    for _ in range(STEPS_PER_FRAME):
        channel.step()
    paint_vorticity(channel.velocity, channel.solid)
    gui.set_image(image)
    gui.show()
    if gui.frame == 1:
        start = time.perf_counter()  # The first frame compiles the kernels.
    if gui.frame == args.length:
        break

if gui.frame > 1:
    print(f"{(time.perf_counter() - start) / (gui.frame - 1) * 1e3:.3f} ms per frame")
if args.save:
    np.save(args.save, channel.velocity.to_numpy())
