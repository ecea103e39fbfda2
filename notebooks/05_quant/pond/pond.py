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
        self.depth, self.height, self.speed, self.curvature = (
            ti.field(ti.f32, depth.shape) for _ in range(4)
        )
        self.depth.from_numpy(depth)
        self.places = ti.Vector.field(2, ti.i32, len(places))
        self.places.from_numpy(np.array(places))
        self.time = 0

    def frame(self):
        """Advance by one frame, and return the energy of motion at its end."""
        for _ in range(SUBSTEPS):
            paddles.push(self.speed, self.places, self.time)
            water.find_curvature(self.curvature, self.height)
            water.accelerate(self.speed, self.curvature, self.depth)
            water.move(self.height, self.speed)
            energy = gauge.energy(self.speed)
            self.time += 1
        return energy

    def heights(self):
        return self.height.to_numpy()
