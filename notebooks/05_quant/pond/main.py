"""Waves on a pond with an island. To see where its time goes: labkit profile main.py --frames 20"""

import sys

import numpy as np
from pond import Pond

import labkit as ti

n = int(sys.argv[1]) if sys.argv[1:] else 512
x, y = np.mgrid[:n, :n] / n
depth = np.clip(6 * np.hypot(x - 0.6, y - 0.5) - 0.5, 0.02, 1)
paddles = [(n // 5, n * (k + 2) // 11) for k in range(8)]
pond = Pond(depth, paddles)

gui = ti.GUI("Pond", n)
while gui.running:
    energy = pond.frame()
    gui.set_image(0.5 + pond.heights())
    gui.text(f"energy {energy:.1f}", (0.02, 0.98))
    gui.show()
