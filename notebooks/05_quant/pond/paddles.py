"""Round paddles that move up and down, each a little later than the one before."""

import labkit as ti

RADIUS = 4


@ti.kernel
def push(speed: ti.template(), places: ti.template(), time: float):
    for i, j in speed:
        for k in range(places.shape[0]):
            distance = (ti.Vector([i, j]) - places[k]).norm()
            if distance < RADIUS:
                speed[i, j] += 0.02 * (1 - distance / RADIUS) * ti.sin(0.2 * time - k)
