"""`asin`, `acos` and `atan2`, each as a small angle from the nearest axis."""

import math

from labkit.compiler.cpu.maths.coefficients import ASIN, ATAN, PI_RELATIVE_ERROR
from labkit.compiler.cpu.maths.value import Value, polynomial


def asin(x: Value) -> Value:
    steep, angle = _reduced_asin(x)
    return steep.select(_from_axis(x.like(math.pi / 2), -2 * angle), angle).with_sign_of(x)


def acos(x: Value) -> Value:
    steep, angle = _reduced_asin(x)
    angle = angle.with_sign_of(x)
    axis = steep.select((x < 0).select(math.pi, x.like(0)), x.like(math.pi / 2))
    return _from_axis(axis, steep.select(2 * angle, -angle))


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = steep.select(run, rise) / steep.select(rise, run)
    z = slope * slope
    angle = slope + slope * z * polynomial(z, ATAN[x.dtype])
    # The slope is NaN for two zeros and for two infinities.
    angle = rise.equals(run).select(run.equals(0).select(0, x.like(math.pi / 4)), angle).with_sign_of(x)
    axis = steep.select(math.pi / 2, math.pi / 2 - x.like(math.pi / 2).with_sign_of(x))
    return _from_axis(axis, steep.select(-angle, angle)).with_sign_of(y)


def _reduced_asin(x: Value) -> tuple[Value, Value]:
    """Whether `|x| > 1/2`; and `acos(|x|) / 2 = asin(sqrt((1 - |x|) / 2))` if so, or else `asin(|x|)`."""
    size = abs(x)
    steep = size > 0.5
    z = steep.select(0.5 - 0.5 * size, size * size)
    s = steep.select(z.apply("sqrt"), size)
    return steep, s + s * z * polynomial(z, ASIN[x.dtype])


def _from_axis(axis: Value, angle: Value) -> Value:
    """`axis + angle`, making up for the rounding of `axis`, which is 0, pi/2 or pi."""
    return axis + (axis * PI_RELATIVE_ERROR[axis.dtype] + angle)
