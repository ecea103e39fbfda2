import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labkit.base.scalars import f32, f64, i8, i32, i64, u8, u32
from labkit.compiler.ir import semantics
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.interpreter import interpret
from labkit.compiler.ir.ops import IntInfo, Kernel, Param
from labkit.compiler.ir.printer import print_ir
from labkit.compiler.passes.dead_code import remove_dead_code


def returning(b, params, *results):
    b.return_(results)
    return remove_dead_code(Kernel("k", params, (), tuple(op.dtype for op in results), b.body))


@pytest.mark.parametrize(("offset", "divisions"), [(3, 1), (4, 2), (-1, 2)])
def test_neighbours_share_a_block_index_only_inside_the_aligned_window(offset, divisions):
    b, step = Builder(), Param(i32, name="step", info=IntInfo(1, 15))
    i = b.mul(step, 4)
    kernel = returning(b, (step,), b.arith("floordiv", i, 16), b.arith("floordiv", b.add(i, offset), 16))

    assert print_ir(kernel).count("floordiv") == divisions
    for n in range(1, 16):
        assert interpret(kernel, [n], {}) == (4 * n // 16, (4 * n + offset) // 16)


@pytest.mark.parametrize(
    "multiple",
    [
        lambda b, k: b.mul(b.arith("floordiv", k, 4), 4),
        lambda b, k: b.arith("and", k, ~3),
        lambda b, k: b.sub(k, b.arith("mod", k, 4)),
    ],
)
def test_a_multiple_is_seen_in_any_spelling(multiple):
    b, k = Builder(), Param(i32, name="k")
    i = multiple(b, k)
    kernel = returning(b, (k,), b.arith("floordiv", i, 16), b.arith("floordiv", b.add(i, 3), 16))

    assert (i.info.modulus, i.info.remainder) == (4, 0)
    for n in (i32.min, -17, -1, 15, i32.max):
        assert interpret(kernel, [n], {}) == (n // 16, n // 16)


def test_the_counters_of_a_blocked_loop_come_back_without_division():
    b = Builder()
    block, cell = Param(i32, name="block", info=IntInfo(0, 9)), Param(i32, name="cell", info=IntInfo(0, 4))
    i = b.add(b.mul(block, 5), cell)
    assert (b.arith("floordiv", i, 5), b.arith("mod", i, 5)) == (block, cell)


@pytest.mark.parametrize(
    ("offset", "size", "divisor"), [(0, 128, 16), (-8, 128, 16), (8, 24, 3), (0, 12, 12)]
)
def test_a_block_finds_its_parent_from_its_own_coordinate(offset, size, divisor):
    b, block = Builder(), Param(i32, name="block", info=IntInfo(-40, 40))
    kernel = returning(b, (block,), b.arith("floordiv", b.add(b.mul(block, 8), offset), size))

    assert f", {divisor}\n  return" in print_ir(kernel)
    for n in range(-40, 41):
        assert interpret(kernel, [n], {}) == ((8 * n + offset) // size,)


def test_tests_of_one_index_merge_and_decide_those_inside():
    b, i = Builder(), Param(i32, name="i")
    inner = b.all([b.arith("lt", 0, i), b.arith("lt", i, 99)])
    assert "within %i, 1, 98" in print_ir(Kernel("k", (i,), (), (), b.body))
    with b.if_(inner):
        assert b.within(b.add(i, 1), 0, 99).value == 1
        assert not hasattr(b.within(b.add(i, 2), 0, 99), "value")


@pytest.mark.parametrize(
    "build", [lambda b, x: b.add(x, 0.0), lambda b, x: b.mul(x, 0.0), lambda b, x: b.arith("div", x, 3.0)]
)
def test_float_identities_that_would_change_a_result_are_left(build):
    b, x = Builder(), Param(f32, name="x")
    assert build(b, x).args[0] is x


@pytest.mark.parametrize("dtype", [f32, f64])
@pytest.mark.parametrize("kind", ["lt", "le"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("limit", [20.0, 0.1, 3.7e5])
def test_a_root_is_compared_without_being_taken(dtype, kind, order, limit):
    b, x, limit = Builder(), Param(dtype, name="x"), dtype.wrap(limit)
    kernel = returning(b, (x,), b.arith(kind, *[b.arith("sqrt", x), limit][::order]))

    assert "sqrt" not in print_ir(kernel)
    square = dtype.numpy.type(limit * limit)
    for value in [*(square + np.arange(-6, 7) * np.spacing(square)), -1.0, -0.0, math.nan, math.inf]:
        root = semantics.evaluate("sqrt", dtype, dtype, [float(value)])
        want = semantics.evaluate(kind, i32, dtype, [root, limit][::order])
        assert interpret(kernel, [float(value)], {}) == (want,)


KINDS = [
    "add",
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "truncdiv",
    "truncmod",
    "min",
    "max",
    "and",
    "shl",
    "shr",
]
constants = st.sampled_from([0, 1, 2, 3, 4, 5, 8, 12, 16, 64, 127, -1, -3, -128, 2**31 - 1])
steps = st.tuples(st.sampled_from([*KINDS, "cast", "lt", "eq"]), st.integers(0, 20), constants | st.none())


@settings(max_examples=400)
@given(
    st.sampled_from([i8, u8, i32, u32]), st.lists(steps, max_size=7), st.integers(-128, 127), st.booleans()
)
def test_folded_integers_keep_their_value_and_their_facts_hold(dtype, program, x, bounded):
    x, results = dtype.wrap(x), []
    for optimize in (False, True):
        b = Builder(optimize=optimize)
        values = [Param(dtype, name="x", info=IntInfo(x, min(x + 9, dtype.max)) if bounded else None)]
        for kind, other, constant in program:
            last = values[-1]
            right = b.cast(values[other % len(values)], last.dtype) if constant is None else constant
            if kind == "cast":
                values.append(b.cast(last, [i8, u8, i32, u32, i64][other % 5]))
            else:
                values.append(b.cast(b.arith(kind, last, right), last.dtype))
        results.append(interpret(returning(b, (values[0],), *values), [x], {}))
        for op, value in zip(values, results[-1], strict=True):
            low, high, step, phase, _ = info_of(op)
            assert low <= value <= high
            assert (value - phase) % step == 0 if step else value == phase
    assert results[0] == results[1]
