"""Prints the worst error of each maths function on the CPU back end, in units in the last place (ULP).

    python benchmarks/maths_accuracy.py [--rounds N]

Compiled kernels are compared with NumPy in a wider type: float64 for f32, and long double for f64.
Each round draws new seeded arguments: any bit pattern, every magnitude of the function's useful range,
and the arguments that are hard for it. The tests draw from the same families.
"""

import argparse
import math

import numpy as np

from labkit.base.scalars import f16, f32, f64, i64
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.places import ArrayPlace, Buffer
from labkit.runtime import config
from labkit.runtime.program import Program

FUNCTIONS = ("exp", "log", "pow", "sin", "cos", "tan", "asin", "acos", "atan2", "tanh")
WIDER = {f16: np.float64, f32: np.float64, f64: np.longdouble}
FAMILY_SIZE = 250_000


def has_reference(dtype):
    return np.finfo(WIDER[dtype]).nmant > np.finfo(dtype.numpy).nmant


def elementwise_kernel(dtype, arity, formula):
    """The IR of `out[i] = formula(builder, x[i], ...)`."""
    b, size = Builder(), ops.Param(i64, name="size")
    places = [ArrayPlace(f"a{n}", Buffer(f"a{n}", "array"), dtype, (size,)) for n in range(arity + 1)]
    with b.parallel([(b.const(0, i64), size)]) as index:
        b.store(places[0], index, formula(b, *[b.load(place, index) for place in places[1:]]))
    return ops.Kernel("elementwise", (size,), tuple(place.buffer for place in places), (), b.body)


def function_kernel(name, dtype):
    return elementwise_kernel(dtype, getattr(np, name).nin, lambda b, *args: b.arith(name, *args))


def compiled(kernel):
    """An elementwise kernel as a function of arrays."""
    program = Program(kernel, {}, config.current())

    def call(*args):
        result = np.empty_like(args[0])
        program.launch([len(result)], [result, *args])
        return result

    return call


@np.errstate(all="ignore")
def ulp_errors(name, dtype, args, result, *, flushes=True):
    """Infinite where NaN or the sign is wrong. Infinity counts as the float after the largest."""
    info, wider = np.finfo(dtype.numpy), WIDER[dtype]
    exact = getattr(np, name)(*[arg.astype(wider) for arg in args])
    top = np.ldexp(wider(1), info.maxexp)
    size = np.clip(abs(exact), info.smallest_normal, info.max)
    ulp = np.ldexp(wider(1), np.frexp(size)[1] - 1 - info.nmant)
    error = abs(np.clip(result.astype(wider), -top, top) - np.clip(exact, -top, top)) / ulp
    error[np.isnan(error) | (np.signbit(result) != np.signbit(exact))] = math.inf
    error[flushes & (result == 0) & (abs(exact) < 2 * info.smallest_normal)] = 0  # Under `fast_math`.
    error[np.isnan(result) & np.isnan(exact)] = 0
    return error


@np.errstate(all="ignore")
def arguments(name, dtype, count, seed=0):
    """An array for each operand, with `count` values from each family."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype.numpy)

    def anything():
        return np.frombuffer(rng.bytes(count * dtype.nbytes), dtype.numpy)

    def between(low, high):
        return rng.uniform(low, high, count)

    def magnitudes(low, high):
        return rng.choice([-1, 1], count) * 2 ** between(low, high)

    def near_one():
        return 1 + magnitudes(-info.nmant, -1)

    def with_any_power(base):
        base = base.astype(dtype.numpy).astype(np.float64)
        return base, binades() / np.log2(base)

    def binades():
        return between(info.minexp - info.nmant - 2, info.maxexp + 1)

    match name:
        case "exp":
            families = [binades() * math.log(2), between(-2, 2), magnitudes(-60, 11)]
        case "log":
            families = [2 ** binades(), between(0.25, 4), near_one()]
        case "sin" | "cos" | "tan":
            zeros = np.rint(magnitudes(0, 27)).astype(np.longdouble) * np.arccos(np.longdouble(0))
            families = [between(-7, 7), magnitudes(-30, 28), zeros]
        case "asin" | "acos":
            families = [
                between(-1, 1),
                magnitudes(-60, 0),
                near_one() * rng.choice([-1, -0.5, 0.5, 1], count),
            ]
        case "tanh":
            families = [between(-1, 1), between(-25, 25), magnitudes(-60, 6)]
        case "atan2":
            families = [(between(-1, 1), between(-1, 1)), (magnitudes(-30, 30), magnitudes(-30, 30))]
            families.append((2 ** binades(), -(2 ** binades())))
        case "pow":
            families = [with_any_power(base) for base in (2 ** binades(), between(0.5, 2), near_one())]
            families += [(between(0, 10), between(-10, 10)), (between(-10, 10), np.rint(between(-40, 40)))]
    families.append([anything() for _ in range(getattr(np, name).nin)])
    return list(np.hstack([np.atleast_2d(family).astype(dtype.numpy) for family in families]))


def worst_error(name, dtype, rounds):
    function = compiled(function_kernel(name, dtype))
    samples = (arguments(name, dtype, FAMILY_SIZE, seed) for seed in range(rounds))
    return max(ulp_errors(name, dtype, args, function(*args)).max() for args in samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=10, help="each has a million arguments or more")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    print("| function | f32 | f64 |\n|---|---|---|")
    for name in FUNCTIONS:
        cells = [
            f"{worst_error(name, t, rounds):.2f}" if has_reference(t) else "no reference" for t in (f32, f64)
        ]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
