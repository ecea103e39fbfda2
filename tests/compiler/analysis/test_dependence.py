"""The analysis never says "no" of iterations that meet, which running all of them decides."""

import itertools
import random

import pytest

from labkit.base.scalars import i8, i32, i64, u32
from labkit.compiler.analysis.dependence import dependences, writes_are_disjoint
from labkit.compiler.analysis.equations import Equations
from labkit.compiler.analysis.references import LoopBody
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.places import Buffer, FieldPlace
from labkit.layouts.placement import Placement

X = FieldPlace("x", Buffer("tree", "tree", 1024), Placement.plain(i32, (16, 16)))
SIDE = 5


def _index(b, rng, leaves, depth):
    if depth == 0:
        return rng.choice(leaves)
    value, kind = _index(b, rng, leaves, depth - 1), rng.randrange(7)
    if kind < 2:
        return b.arith(
            rng.choice(["add", "sub", "add", "xor"]), value, _index(b, rng, leaves, rng.randrange(depth))
        )
    if kind == 2:
        return b.cast(b.add(b.cast(value, rng.choice([i8, u32, i64])), rng.choice([1, 126])), i32)
    if kind == 3:
        return b.mul(value, rng.choice([2, 3, 5, -1, 1 << 30, 1 << 31, 1431655766]))
    return b.arith(
        rng.choice(["add", "add", "floordiv", "mod", "min", "max", "xor"]), value, rng.randint(1, 5)
    )


def _value(op, bound):
    if isinstance(op, ops.Arith):
        return semantics.evaluate(
            op.kind, op.dtype, op.args[0].dtype, [_value(arg, bound) for arg in op.args]
        )
    return op.value if isinstance(op, ops.Const) else bound[op]


def _random_loop(rng):
    b, n = Builder(), ops.Param(i32, name="n")
    with b.parallel([(b.const(0, i32), b.const(SIDE, i32))] * 2) as indices:
        leaves = [*indices, *indices, n]
        colour = b.arith("mod", _index(b, rng, leaves, 2), 2)
        condition = rng.choice(
            [b.arith("eq", colour, n), b.arith("ne", colour, 0), b.arith("lt", indices[0], 3), b.all([])]
        )
        with b.if_(condition):
            cells = [[_index(b, rng, [at, at, *leaves], rng.randrange(3)) for at in indices] for _ in "ab"]
            b.store(X, cells[0], b.load(X, cells[1]))
    return b.body.ops[-1], n, condition, cells


def test_iterations_that_meet_are_always_reported():
    rng, proofs = random.Random(0), 0
    for _ in range(400):
        loop, n, condition, cells = _random_loop(rng)
        body = LoopBody(loop)
        reported = {(type(a.op), type(b.op)) for a, b in dependences(body)}
        is_disjoint = writes_are_disjoint(body, [op for op in loop.body.walk() if isinstance(op, ops.Store)])
        proofs += not reported
        for value in (0, 1, 2**31 - 1):
            runs = [
                dict(zip((*loop.body.indices, n), (*at, value), strict=True))
                for at in itertools.product(range(SIDE), repeat=2)
            ]
            touched = [
                [[_value(at, run) for at in cell] for cell in cells] for run in runs if _value(condition, run)
            ]
            for (written, _), (other, read) in itertools.permutations(touched, 2):
                assert written != read or (ops.Load, ops.Store) in reported
                assert written != other or ((ops.Store, ops.Store) in reported and not is_disjoint)
    assert proofs > 20


@pytest.mark.parametrize(
    ("factors", "constant", "modulus", "expected"),
    [
        ({"a": 2, "b": 4}, 1, 0, None),
        ({"a": 19, "b": 1}, 0, 0, (0, 0)),
        ({"a": 3}, -6, 0, (2, 2)),
        ({"a": 3}, 0, 16, (0, 0)),
        ({"a": 4}, 0, 16, (-8, 8)),
    ],
)
def test_equations_narrow_by_range_and_by_divisibility(factors, constant, modulus, expected):
    equations = Equations()
    for unknown in "ab":
        equations.bound(unknown, -9, 9)
    equations.require(factors, constant, constant, modulus)
    assert (equations.ranges["a"] if equations.may_hold() else None) == expected
