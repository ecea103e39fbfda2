import dataclasses
import itertools
import math
import re
from functools import cache

import numpy as np
import pytest

from benchmarks.maths_accuracy import (
    FUNCTIONS,
    WIDER,
    arguments,
    compiled,
    elementwise_kernel,
    function_kernel,
    has_reference,
    ulp_errors,
)
from labkit.base.scalars import f16, f32, f64
from labkit.compiler.cpu.maths import expand_maths
from labkit.compiler.cpu.maths.coefficients import REDUCTION_LIMIT
from labkit.compiler.ir.forms import SOURCE
from labkit.compiler.ir.printer import print_ir
from labkit.compiler.ir.verifier import verify
from labkit.compiler.options import Options
from labkit.runtime import config
from labkit.runtime.program import Program

MAX_ULP = {
    "exp": 1,
    "log": 1.1,
    "pow": 1.3,
    "sin": 1.6,
    "cos": 1.6,
    "tan": 3.5,
    "asin": 2.5,
    "acos": 1.3,
    "atan2": 3,
    "tanh": 3,
}

each_function = pytest.mark.parametrize("name", FUNCTIONS)
each_type = pytest.mark.parametrize("dtype", [f32, f64], ids=str)


@cache
def native(name, dtype):
    return compiled(function_kernel(name, dtype))


def special_values(dtype):
    info = np.finfo(dtype.numpy)
    largest_odd = 2.0 ** (info.nmant + 1) - 1
    ordinary = [0, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 3, largest_odd, largest_odd + 1]
    extreme = [info.smallest_subnormal, info.smallest_normal, info.max, math.inf, math.nan]
    values = np.array(ordinary + extreme, dtype.numpy)
    return np.concatenate([values, -values])


def special_arguments(name, dtype):
    combinations = itertools.product(special_values(dtype), repeat=getattr(np, name).nin)
    return [np.array(column) for column in zip(*combinations, strict=True)]


def assert_accurate(name, dtype, args, result, bound=None, flushes=True):
    if not has_reference(dtype):
        pytest.skip("long double is no wider than double here")
    errors = ulp_errors(name, dtype, args, result, flushes=flushes)
    worst = errors.argmax()
    assert errors[worst] <= (bound or MAX_ULP[name]), f"{[arg[worst] for arg in args]} gave {result[worst]}"


@each_type
@each_function
def test_error_is_bounded_over_the_whole_range(name, dtype):
    args = arguments(name, dtype, 20_000)
    result = native(name, dtype)(*args)

    assert_accurate(name, dtype, args, result)
    if name in ("sin", "cos", "tanh"):
        assert np.nanmax(abs(result)) == 1


@each_type
@each_function
def test_error_is_bounded_without_fused_multiply_add(name, dtype):
    config.replace_current(dataclasses.replace(config.current(), backend="interpreter"))
    args = arguments(name, dtype, 40)

    result = compiled(expand_maths(function_kernel(name, dtype)))(*args)

    assert_accurate(name, dtype, args, result)


@each_type
@each_function
def test_scalar_code_meets_the_same_bounds(name, dtype):
    config.replace_current(dataclasses.replace(config.current(), options=Options().changed(lanes=1)))
    args = arguments(name, dtype, 2000)

    assert_accurate(name, dtype, args, compiled(function_kernel(name, dtype))(*args))


@each_type
@each_function
def test_special_values_follow_c99_and_subnormals_are_kept_without_fast_math(name, dtype):
    config.replace_current(dataclasses.replace(config.current(), options=Options(fast_math=False)))
    args = special_arguments(name, dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*[arg.astype(WIDER[dtype]) for arg in args])
    exact = [0, 1, math.inf] if has_reference(dtype) else [0, math.inf]  # A double may only round to 1.
    fixed = np.isin(abs(expected), exact) | np.isnan(expected)

    result = compiled(function_kernel(name, dtype))(*args)

    np.testing.assert_array_equal(result[fixed], expected[fixed])
    assert_accurate(name, dtype, args, result, flushes=False)


@each_function
def test_halves_are_computed_in_single_precision(name):
    every_half = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    args = [every_half, np.random.default_rng(0).permutation(every_half)][: getattr(np, name).nin]

    assert_accurate(name, f16, args, native(name, f16)(*args), bound=0.501)


@each_type
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_both_sides_of_the_reduction_limit(name, dtype):
    last = round(REDUCTION_LIMIT[dtype] / (math.pi / 2))
    x = (np.arange(last - 5000, last + 5000) * (math.pi / 2)).astype(dtype.numpy)

    assert_accurate(name, dtype, [x], native(name, dtype)(x))


@each_type
def test_huge_angles_inside_a_branch_that_only_some_lanes_take(dtype):
    def formula(b, x):
        result = b.var("result", x)
        with b.if_(b.arith("lt", 0, x)):
            b.set(result, b.arith("sin", x))
        return b.get(result)

    x = np.random.default_rng(0).permutation(arguments("sin", dtype, 500)[0])
    taken = x > 0

    result = compiled(elementwise_kernel(dtype, 1, formula))(x)

    np.testing.assert_array_equal(result[~taken], x[~taken])
    assert_accurate("sin", dtype, [x[taken]], result[taken])


@each_type
def test_whole_powers_and_roots_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype.numpy).nmant + 1)
    cases = [(x, n, x**n) for x in range(-300, 300) for n in range(54) if abs(x**n) <= limit]
    cases += [(x * x, 0.5, x) for x in range(4000)]
    cases += [(2, n, 2.0**n) for n in range(-126, 128)]
    x, y, expected = (np.array(column, dtype.numpy) for column in zip(*cases, strict=True))

    np.testing.assert_array_equal(native("pow", dtype)(x, y), expected)


@each_type
def test_first_and_zeroth_powers_are_exact(dtype):
    (x,) = arguments("log", dtype, 20_000)
    x = x[~(abs(x) < np.finfo(dtype.numpy).smallest_normal)]
    power = native("pow", dtype)

    np.testing.assert_array_equal(power(x, np.ones_like(x)), x)
    np.testing.assert_array_equal(power(x, np.zeros_like(x)), 1)


@each_type
@pytest.mark.parametrize(
    ("name", "args", "multiple"),
    [
        ("acos", [-1], 1),
        ("acos", [0], 0.5),
        ("asin", [1], 0.5),
        ("atan2", [1, 1], 0.25),
        ("atan2", [0, -1], 1),
    ],
)
def test_the_usual_ways_to_get_pi(name, args, multiple, dtype):
    result = native(name, dtype)(*[np.array([arg], dtype.numpy) for arg in args])

    assert result.item() == dtype.wrap(multiple * math.pi)


@each_type
@pytest.mark.parametrize(
    ("x", "y"), [*[(None, y) for y in (-1, 0, 0.5, 1, 2, 3, 2.2)], *[(x, None) for x in (-2, 0, 10)]]
)
def test_pow_with_one_constant_operand(x, y, dtype):
    def formula(b, value):
        return b.arith("pow", value if x is None else x, value if y is None else y)

    values = np.concatenate([special_values(dtype), np.linspace(-30, 30, 601, dtype=dtype.numpy)])
    args = [values if operand is None else np.full_like(values, operand) for operand in (x, y)]

    assert_accurate("pow", dtype, args, compiled(elementwise_kernel(dtype, 1, formula))(values))


@pytest.mark.parametrize("dtype", [f16, f32, f64], ids=str)
@each_function
def test_only_huge_angles_reach_the_c_library(name, dtype):
    kernel = expand_maths(function_kernel(name, dtype))
    verify(kernel, SOURCE)
    lines = print_ir(kernel).splitlines()

    calls = [n for n, line in enumerate(lines) if re.search(rf"= ({'|'.join(FUNCTIONS)})\b", line)]

    assert [lines[n - 1].split()[0] for n in calls] == (["if"] if name in ("sin", "cos", "tan") else [])


def test_vector_code_skips_the_c_library_for_ordinary_angles():
    program = Program(function_kernel("sin", f32), {}, config.current())
    lines = program.executable.recipe.listings()["vectorized"].splitlines()

    before_calls = {lines[n - 1].split()[0] for n, line in enumerate(lines) if "= sin " in line}

    assert before_calls == {"if"}


@each_type
def test_sine_and_cosine_share_their_arithmetic(dtype):
    both = elementwise_kernel(dtype, 1, lambda b, x: b.add(b.arith("sin", x), b.arith("cos", x)))

    def float_products(kernel):
        ops = expand_maths(kernel).body.walk()
        return sum(op.attributes() == ("mul",) and op.dtype.is_float for op in ops)

    assert float_products(both) == float_products(function_kernel("sin", dtype)) > 0


def test_a_kernel_without_transcendentals_is_left_alone():
    kernel = function_kernel("sqrt", f32)

    assert expand_maths(kernel) is kernel
