"""`sin`, `cos` and `tan`, from `|x| = k * pi/2 + r` with `|r| <= pi/4`.

All three build the same reduction and polynomials, which the builder merges.
"""

import math

from labkit.base.scalars import f32, f64, u32
from labkit.compiler.cpu.maths.coefficients import COS, HALF_PI, REDUCTION_LIMIT, SIN
from labkit.compiler.cpu.maths.value import Value, nearest_integer, polynomial


def sin(x: Value) -> Value:
    k, sine, cosine = _reduced(x)
    value = _is_odd(k).select(cosine, sine)
    return _unless_huge("sin", x, _flip_sign(value, _bit_as_sign(k, 1) ^ x.bits()))


def cos(x: Value) -> Value:
    k, sine, cosine = _reduced(x)
    value = _is_odd(k).select(sine, cosine)
    return _unless_huge("cos", x, _flip_sign(value, _bit_as_sign(k + 1, 1)))


def tan(x: Value) -> Value:
    k, sine, cosine = _reduced(x)
    value = _is_odd(k).select(cosine, sine) / _is_odd(k).select(sine, cosine)
    return _unless_huge("tan", x, _flip_sign(value, _bit_as_sign(k, 0) ^ x.bits()))


def _reduced(x: Value) -> tuple[Value, Value, Value]:
    """A word with k in its low bits, `sin(r)` and `cos(r)`."""
    size = abs(x).cast(f64)
    k, word = nearest_integer(size * (2 / math.pi))
    if x.dtype is f32:
        first, second = HALF_PI[f32]
        r = (size - k * first - k * second).cast(f32)
        z = r * r
        return word.cast(u32), r + r * z * polynomial(z, SIN[f32]), 1 + z * polynomial(z, COS[f32])
    first, second, third, fourth = HALF_PI[f64]
    exact = size - k * first - k * second
    head = exact - k * third
    tail = (exact - head) - k * third - k * fourth
    r = head + tail
    z = r * r
    return word, head + (r * z * polynomial(z, SIN[f64]) + tail), 1 + z * polynomial(z, COS[f64])


def _is_odd(word: Value) -> Value:
    return (word & 1).equals(1)


def _bit_as_sign(word: Value, position: int) -> Value:
    return word << word.dtype.bits - 1 - position


def _flip_sign(x: Value, word: Value) -> Value:
    """`-x` where the top bit of `word` is set."""
    return (x.bits() ^ (word & x.like(-0.0).bits())).as_float()


def _unless_huge(kind: str, x: Value, value: Value) -> Value:
    """`value`, or the C library's answer where the reduction would need more digits of pi."""
    b = x.b
    result = b.var(kind, value.op)
    with b.if_((abs(x) > REDUCTION_LIMIT[x.dtype]).op):
        b.set(result, x.apply(kind).op)
    return Value(b, b.get(result))
