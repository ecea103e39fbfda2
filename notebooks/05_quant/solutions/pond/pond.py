"""The simulation. Keep the arguments of `Pond`, and what `frame` and `heights` return."""

import gauge
import numpy as np
import paddles
import water

import labkit as ti

SUBSTEPS = 20


class Pond:
    """`depth` is a square array, and `places` lists the central cell of each paddle. Neither changes."""

    def __init__(self, depth, places):
        self.depth, self.height, self.speed = (ti.field(ti.f32, depth.shape) for _ in range(3))
        self.stiffness, self.damping = (ti.field(ti.f32, depth.shape) for _ in range(2))
        self.depth.from_numpy(depth)
        water.tabulate(self.stiffness, self.damping, self.depth)
        self.places = ti.Vector.field(2, ti.i32, len(places))
        self.places.from_numpy(np.array(places))
        self.time = 0

    def frame(self):
        """Advance by one frame, and return the energy of motion at its end."""
        for _ in range(SUBSTEPS):
            paddles.push(self.speed, self.places, self.time)
            water.accelerate(self.speed, self.height, self.stiffness, self.damping)
            water.move(self.height, self.speed)
            self.time += 1
        return gauge.energy(self.speed)

    def heights(self):
        return self.height.to_numpy()
