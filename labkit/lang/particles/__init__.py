"""`ti.particles`: puts particles in the order that suits a scatter, and keeps them in it."""

from labkit.lang.particles.monitor import Monitor
from labkit.lang.particles.orders import block, shuffle, sort

__all__ = ["Monitor", "block", "shuffle", "sort"]
