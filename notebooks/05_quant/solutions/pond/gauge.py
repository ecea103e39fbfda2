"""The number that the window shows."""

import labkit as ti


@ti.kernel
def energy(speed: ti.template()) -> float:
    total = 0.0
    for i, j in speed:
        total += speed[i, j] ** 2 / 2
    return total
