"""`labkit example cloth` as a Taichi project, with the options of the others."""

import argparse
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import taichi as ti

sys.modules["labkit"] = ti  # So that the example runs on Taichi too.
example = runpy.run_path(str(Path(__file__).resolve().parents[3] / "labkit" / "examples" / "cloth.py"))

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=40, help="vertices along a side")
parser.add_argument("--length", type=int, help="stop after this many frames")
parser.add_argument("--save", help="write the final positions to this .npy file")
parser.add_argument("--headless", action="store_true")
args = parser.parse_args()

ti.init(arch=ti.vulkan if ti._lib.core.with_vulkan() else ti.cuda)

cloth = example["Cloth"](args.size)
viewer = None if args.headless else example["Viewer"](cloth)
frame = 0
while frame != args.length and (viewer is None or viewer.window.running):
    cloth.step()
    if viewer:
        viewer.draw()
        viewer.window.show()
    ti.sync()
    frame += 1
    if frame == 1:
        start = time.perf_counter()  # The first frame compiles the kernels.

if frame > 1:
    print(f"{(time.perf_counter() - start) / (frame - 1) * 1e3:.3f} ms per frame")
if args.save:
    np.save(args.save, cloth.pos.to_numpy())
