"""Directions as angles: yaw turns from +z towards +x, and pitch rises towards +y."""

import math
from typing import Any

from labkit.lang.values.matrix import Vector


def euler_to_vec(yaw: float, pitch: float) -> Any:
    """The unit vector with these angles, in radians."""
    level = math.cos(pitch)
    return Vector([math.sin(yaw) * level, math.sin(pitch), math.cos(yaw) * level])


def vec_to_euler(v: Any) -> tuple[float, float]:
    """The yaw and the pitch of a vector of any length. Straight up or down, the yaw is 0."""
    x, y, z = (float(v[axis]) for axis in range(3))
    return math.atan2(x, z), math.atan2(y, math.hypot(x, z))
