"""Round paddles that move up and down, each a little later than the one before."""

import labkit as ti

RADIUS = 4


@ti.kernel
def push(speed: ti.template(), places: ti.template(), time: float):
    for k, di, dj in ti.ndrange(places.shape[0], (-RADIUS, RADIUS), (-RADIUS, RADIUS)):
        i, j = places[k] + ti.Vector([di, dj])
        distance = ti.Vector([di, dj]).norm()
        if distance < RADIUS and 0 <= i < speed.shape[0] and 0 <= j < speed.shape[1]:
            speed[i, j] += 0.02 * (1 - distance / RADIUS) * ti.sin(0.2 * time - k)
