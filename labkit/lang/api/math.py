"""The namespace `ti.math`: vector types and functions in the manner of GLSL."""

from functools import partial
from math import e, inf, nan, pi
from typing import Any

from labkit.lang.api.compound import matrix, vector
from labkit.lang.values import arithmetic, dtypes, functions
from labkit.lang.values.functions import (
    acos,
    asin,
    atan2,
    ceil,
    cos,
    exp,
    floor,
    log,
    max,
    min,
    pow,
    round,
    sin,
    sqrt,
    tan,
    tanh,
)
from labkit.lang.values.matrix import Matrix, Vector, as_matrix, as_operand, elementwise

# fmt: off
__all__ = [
    "acos", "asin", "atan2", "cconj", "cdiv", "ceil", "cexp", "cinv", "clamp", "clog", "clz", "cmul", "cos",
    "cpow", "cross", "csqrt", "degrees", "determinant", "distance", "dot", "e", "exp", "eye", "floor",
    "fract", "inf", "inverse", "isinf", "isnan", "ivec2", "ivec3", "ivec4", "length", "log", "log2", "mat2",
    "mat3", "mat4", "max", "min", "mix", "mod", "nan", "normalize", "pi", "popcnt", "pow", "radians",
    "reflect", "refract", "rot_by_axis", "rot_yaw_pitch_roll", "rotation2d", "rotation3d", "round", "scale",
    "sign", "sin", "smoothstep", "sqrt", "step", "tan", "tanh", "translate", "uvec2", "uvec3", "uvec4",
    "vdir", "vec2", "vec3", "vec4",
]
# fmt: on

vec2, vec3, vec4 = (vector(n, float) for n in (2, 3, 4))
ivec2, ivec3, ivec4 = (vector(n, int) for n in (2, 3, 4))
uvec2, uvec3, uvec4 = (vector(n, dtypes.uint) for n in (2, 3, 4))
mat2, mat3, mat4 = (matrix(n, n, float) for n in (2, 3, 4))

# Entry by entry


def mix(x: Any, y: Any, a: Any) -> Any:
    return x * (1.0 - a) + y * a


def clamp(x: Any, xmin: Any, xmax: Any) -> Any:
    return max(xmin, min(xmax, x))


def step(edge: Any, x: Any) -> Any:
    return functions.cast(as_operand(x) >= edge, float)


def fract(x: Any) -> Any:
    return elementwise(arithmetic.fract, x)


def smoothstep(edge0: Any, edge1: Any, x: Any) -> Any:
    t = clamp(elementwise(arithmetic.truediv, x - edge0, edge1 - edge0), 0.0, 1.0)
    return t * t * (3.0 - 2.0 * t)


def sign(x: Any) -> Any:
    return step(0, x) - step(x, 0)


def mod(x: Any, y: Any) -> Any:
    return elementwise(arithmetic.real_mod, x, y)


def log2(x: Any) -> Any:
    return log(x) / log(2)


def degrees(x: Any) -> Any:
    return x * (180 / pi)


def radians(x: Any) -> Any:
    return x * (pi / 180)


def isinf(x: Any) -> Any:
    return functions.abs(x) == inf


def isnan(x: Any) -> Any:
    return elementwise(lambda a: a != a, x)


def popcnt(x: Any) -> Any:
    return elementwise(partial(arithmetic.count_bits, "popcount"), x)


def clz(x: Any) -> Any:
    return elementwise(partial(arithmetic.count_bits, "clz"), x)


# Geometry


def length(x: Any) -> Any:
    return as_matrix(x).norm()


def distance(x: Any, y: Any) -> Any:
    return length(as_matrix(x) - y)


def normalize(v: Any) -> Any:
    return as_matrix(v) / length(v)


def dot(x: Any, y: Any) -> Any:
    return as_matrix(x).dot(y)


def cross(x: Any, y: Any) -> Any:
    return as_matrix(x).cross(y)


def reflect(x: Any, n: Any) -> Any:
    return x - 2.0 * dot(x, n) * n


def refract(x: Any, n: Any, eta: Any) -> Any:
    """Zero where the ray is totally reflected."""
    cosine = dot(x, n)
    k = 1.0 - eta * eta * (1.0 - cosine * cosine)
    return functions.select(k >= 0, eta * x - (eta * cosine + sqrt(k)) * n, 0.0)


def vdir(ang: Any) -> Matrix:
    return Vector([cos(ang), sin(ang)])


# Matrices


def determinant(m: Matrix) -> Any:
    return m.determinant()


def inverse(mat: Matrix) -> Any:
    return mat.inverse()


def eye(n: int) -> Matrix:
    return Matrix.identity(float, n)


def _affine(linear: Any, shift: Any = (0, 0, 0)) -> Matrix:
    return Matrix([*([*row, last] for row, last in zip(linear, shift, strict=True)), [0, 0, 0, 1.0]])


def translate(dx: Any, dy: Any, dz: Any) -> Matrix:
    return _affine(eye(3), (dx, dy, dz))


def scale(sx: Any, sy: Any, sz: Any) -> Matrix:
    return _affine([[sx, 0, 0], [0, sy, 0], [0, 0, sz]])


def rotation2d(ang: Any) -> Matrix:
    return Matrix([[cos(ang), -sin(ang)], [sin(ang), cos(ang)]])


def rot_by_axis(axis: Any, ang: Any) -> Matrix:
    """A 4 x 4 rotation. As in Taichi, this and the next two turn row vectors: `v @ m`."""
    x, y, z = unit = normalize(axis)
    skew = Matrix([[0, z, -y], [-z, 0, x], [y, -x, 0]])
    return _affine(Matrix.diag(3, cos(ang)) + (1 - cos(ang)) * unit.outer_product(unit) + sin(ang) * skew)


def rot_yaw_pitch_roll(yaw: Any, pitch: Any, roll: Any) -> Matrix:
    """Roll about z, then pitch about x, then yaw about y."""
    about_z = Matrix([[cos(roll), sin(roll), 0], [-sin(roll), cos(roll), 0], [0, 0, 1]])
    about_x = Matrix([[1, 0, 0], [0, cos(pitch), sin(pitch)], [0, -sin(pitch), cos(pitch)]])
    about_y = Matrix([[cos(yaw), 0, -sin(yaw)], [0, 1, 0], [sin(yaw), 0, cos(yaw)]])
    return _affine(about_z @ about_x @ about_y)


def rotation3d(ang_x: Any, ang_y: Any, ang_z: Any) -> Matrix:
    return rot_yaw_pitch_roll(ang_z, ang_x, ang_y)


# Complex numbers, as vectors of two


def cconj(z: Any) -> Matrix:
    return Vector([z[0], -z[1]])


def cmul(z1: Any, z2: Any) -> Matrix:
    return Vector([z1[0] * z2[0] - z1[1] * z2[1], z1[0] * z2[1] + z1[1] * z2[0]])


def cinv(z: Any) -> Any:
    return cconj(z) / dot(z, z)


def cdiv(z1: Any, z2: Any) -> Any:
    return cmul(z1, cconj(z2)) / dot(z2, z2)


def cexp(z: Any) -> Any:
    return exp(z[0]) * vdir(z[1])


def clog(z: Any) -> Matrix:
    return Vector([log(dot(z, z)) / 2, atan2(z[1], z[0])])


def cpow(z: Any, n: Any) -> Any:
    return pow(dot(z, z), n / 2) * vdir(n * atan2(z[1], z[0]))


def csqrt(z: Any) -> Any:
    return sqrt(length(z)) * vdir(atan2(z[1], z[0]) / 2)
