"""A soft beam that sags, by implicit finite elements. The mouse and W, A, S, D move the camera."""

import argparse
import time

import numpy as np
import taichi as ti
from fem import ImplicitFEM
from tet_mesh import TetMesh
from viewer import Viewer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=5, help="cubes across the beam")
parser.add_argument("--length", type=int, help="stop after this many frames")
parser.add_argument("--save", help="write the final positions to this .npy file")
parser.add_argument("--headless", action="store_true")
parser.add_argument("--solver", choices=["LLT", "LDLT", "LU", "CG"], default="LLT")
parser.add_argument("--arch", default="gpu")
args = parser.parse_args()

ti.init(arch=getattr(ti, args.arch), default_fp=ti.f32, offline_cache=True, log_level=ti.WARN)

fem = ImplicitFEM(TetMesh((4 * args.size, args.size, args.size), 0.25 / args.size), args.solver)
viewer = None if args.headless else Viewer(fem)
frame = 0
while frame != args.length and (viewer is None or viewer.window.running):
    fem.step()
    if viewer:
        viewer.show()
    ti.sync()
    frame += 1
    if frame == 1:
        start = time.perf_counter()  # The first frame compiles the kernels.

if frame > 1:
    print(f"{(time.perf_counter() - start) / (frame - 1) * 1e3:.3f} ms per frame")
if args.save:
    np.save(args.save, fem.x.to_numpy())
