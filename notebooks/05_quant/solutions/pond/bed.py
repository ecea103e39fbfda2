"""What the depth of the water does to a wave."""

import labkit as ti


@ti.func
def stiffness(depth):
    """The square of a wave's speed, in cells for each substep."""
    return 0.4 * ti.tanh(2 * depth)


@ti.func
def damping(depth):
    """The share of its speed that the surface keeps in a substep. Shallow water has more friction."""
    return ti.exp(-0.001 / depth**1.5)
