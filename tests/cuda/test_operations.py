"""Every kind of arithmetic and of atomic, in every type, against `semantics.py`."""

import functools
import itertools
import math

import numpy as np
import pytest

from labkit.base.scalars import SCALAR_TYPES, i32, i64, integer_type, u1
from labkit.compiler.ir import semantics
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import ArrayPlace, Buffer
from labkit.runtime import config
from labkit.runtime.program import Program

every_type = pytest.mark.parametrize("dtype", SCALAR_TYPES.values(), ids=str)
UNARY = {"neg", "abs", "not", "popcount", "clz", "opaque", "sqrt", "floor", "ceil", "trunc", "round"}
UNARY |= set(semantics.TRANSCENDENTAL) - {"atan2", "pow"}
SPECIAL = {"select", "within", "deposit", "extract", *semantics.CONVERSIONS}


def edge_values(dtype):
    if dtype.is_float:
        tiny = float(np.finfo(dtype.numpy).smallest_subnormal)
        values = [0.0, tiny, 1.5, -2.5, 1, 3.7, 300.5, -7e4, 3e9, -1e19, 2e19, math.inf, -math.inf, math.nan]
    else:
        values = [0, 1, 2, -1, -7, 31, 64, 100, dtype.min, dtype.min + 1, dtype.max, dtype.max // 3]
    return list(dict.fromkeys(map(dtype.wrap, values)))


class Arrays:
    """A kernel over one-dimensional arrays."""

    def __init__(self):
        self.b, self.places, self.arrays = Builder(), [], []

    def add(self, values, dtype):
        self.arrays.append(np.array(values, dtype.numpy))
        shape = (self.b.const(len(values), i64),)
        self.places.append(ArrayPlace("a", Buffer("a", "array"), dtype, shape))
        return self.places[-1]

    def each(self, count):
        return self.b.parallel([(self.b.const(0, i32), self.b.const(count, i32))])

    def run(self):
        kernel = Kernel("test", (), tuple(place.buffer for place in self.places), (), self.b.body)
        Program(kernel, {}, config.current()).launch((), self.arrays)

    def __getitem__(self, place):
        return self.arrays[self.places.index(place)]


def forms(dtype):
    """Each case as a kind, the type of its result, and its operands: 0 and 1 vary, and a list is constant."""
    excluded = SPECIAL | (semantics.INTEGER_ONLY if dtype.is_float else semantics.FLOAT_ONLY)
    for kind in sorted(semantics.KINDS - excluded):
        result = u1 if kind in semantics.COMPARISONS else dtype
        yield kind, result, (0,) if kind in UNARY else (0, 1)
        if kind not in UNARY and dtype.is_integer:
            yield from ((kind, result, (0, [value])) for value in (4, 7, -1, dtype.min))
    yield from (("cast", target, (0,)) for target in SCALAR_TYPES.values())
    if dtype.is_float:
        yield "bitcast", integer_type(dtype.bits, signed=False), (0,)
    elif dtype.bits >= 32:
        for kind, mask in itertools.product(("deposit", "extract"), (0x2AAAAAAA, 0x12492497, 0b110100)):
            yield kind, dtype, (0, [mask])


@every_type
def test_arithmetic_means_what_the_semantics_say(cuda, dtype):
    pairs, kernel, cases = list(itertools.product(edge_values(dtype), repeat=2)), Arrays(), {}
    b, inputs = kernel.b, [kernel.add(column, dtype) for column in zip(*pairs, strict=True)]
    with kernel.each(len(pairs)) as index:
        loaded = [b.load(place, index) for place in inputs]
        for kind, result, operands in forms(dtype):
            args = [b.const(x[0], dtype) if isinstance(x, list) else loaded[x] for x in operands]
            place = kernel.add([0] * len(pairs), result)
            cases[place] = kind, operands
            b.store(
                place, index, b.cast(*args, result) if kind == "cast" else b.arith(kind, *args, dtype=result)
            )
    kernel.run()

    for place, (kind, operands) in cases.items():
        rows = [[dtype.wrap(x[0]) if isinstance(x, list) else pair[x] for x in operands] for pair in pairs]
        want = np.array(
            [semantics.evaluate(kind, place.dtype, dtype, row) for row in rows], place.dtype.numpy
        )
        if kind in semantics.TRANSCENDENTAL:
            limits = np.finfo(dtype.numpy)
            np.testing.assert_allclose(kernel[place], want, 6 * limits.eps, limits.tiny, err_msg=kind)
        else:
            np.testing.assert_array_equal(kernel[place], want, f"{kind} {operands} to {place.dtype}")


@every_type
def test_constants_keep_their_values(cuda, dtype):
    values, kernel = [*edge_values(dtype), dtype.wrap(-0.0), dtype.wrap(0.1)], Arrays()
    out = kernel.add([1] * len(values), dtype)
    for at, value in enumerate(values):
        kernel.b.store(out, [kernel.b.const(at, i32)], kernel.b.const(value, dtype))
    kernel.run()
    assert list(map(repr, map(dtype.wrap, kernel[out].tolist()))) == list(map(repr, values))


@every_type
def test_contended_atomics_lose_nothing_and_spare_their_neighbours(cuda, dtype):
    """Odd cells are never updated, and the last cell ends inside a word."""
    count, cells, kernel, cases = 120, 7, Arrays(), {}
    choices = [1, -1, 2, 0.5] if dtype.is_float else [1, 3, -5, 77, dtype.max, 0][: 6 if dtype is u1 else 5]
    values = [dtype.wrap(choices[n * n // 7 % len(choices)]) for n in range(count)]
    b, source = kernel.b, kernel.add(values, dtype)
    kinds = semantics.ATOMIC_KINDS - (semantics.INTEGER_ONLY if dtype.is_float else set())
    with kernel.each(count) as (index,):
        for kind in sorted(kinds):
            target, olds = cases[kind] = kernel.add([1] * cells, dtype), kernel.add([0] * count, dtype)
            cell = b.mul(b.arith("mod", index, 4), 2)
            b.store(olds, [index], b.atomic(kind, target, [cell], b.load(source, [index])))
    kernel.run()

    for kind, (target, olds) in cases.items():

        def combine(a, b, kind=kind):
            return semantics.evaluate(kind, dtype, dtype, [a, b])

        want = [1 if n % 2 else functools.reduce(combine, values[n // 2 :: 4], 1) for n in range(cells)]
        assert kernel[target].tolist() == want, kind
        # In whatever order they ran, each saw the start or what another had left.
        seen = [dtype.wrap(old) for old in kernel[olds].tolist()]
        assert sorted([*seen, *want[::2]]) == sorted([1, 1, 1, 1, *map(combine, seen, values)]), kind
