"""Long chains and deep calls compile, with work that grows about linearly, up to the stated limits."""

import cProfile
import pstats
import sys
import threading

import numpy as np
import pytest

import labkit as ti
from labkit.base.nesting import MAX_NESTING
from labkit.compiler.cpu.llvm import options
from labkit.compiler.ir import ops
from labkit.lang.frontend.chains import MAX_NESTED_ARMS
from labkit.lang.frontend.limits import MAX_CALL_DEPTH
from labkit.runtime import config, kernel_cache

LONG = MAX_NESTED_ARMS + 3


def each(template, n, separator=""):
    return separator.join(template.format(k=k, next=k + 1, rest=n - k) for k in range(n))


def function(body):
    return f"@decorate\ndef f(v):\n{body}"


def calls(body, n):
    """Functions that each call the one before."""
    return "@decorate\ndef f0(v): return v\n" + each("@decorate\ndef f{next}(v):\n" + body, n) + f"f = f{n}\n"


# Each defines `f`, which Python can run too.
PROGRAMS = {
    "early returns": lambda n: function(each("    if v < {k}: return v * {k}\n", n) + "    return -v\n"),
    "elif": lambda n: function(
        "    r = -v\n    if v < 0: r = v\n" + each("    elif v < {k}: r = v * {k}\n", n) + "    return r\n"
    ),
    "conditional": lambda n: function("    return " + each("v * {k} if v < {k} else ", n) + "-v\n"),
    "sum": lambda n: function("    return " + each("v * {k}", n, " + ") + "\n"),
    "and": lambda n: function("    return v if " + each("v != {k}.25", n, " and ") + " else -v\n"),
    "or": lambda n: function("    return v if " + each("v == {k}.25", n, " or ") + " else -v\n"),
    "comparison": lambda n: function("    return v if " + each("v * {k}", n, " < ") + " else -v\n"),
    "continue": lambda n: function(
        "    r = v\n    for j in range(int(v) % 2 + 1):\n"
        + each("        if v + j < {k}: continue\n        r += v\n", n)
        + "    return r\n"
    ),
    "calls": lambda n: calls("    return f{k}(v) + v\n", n),
    "calls that return early": lambda n: calls("    if v < {rest}: return v\n    return f{k}(v) + v\n", n),
}
KERNEL = "@ti.kernel\ndef k():\n    for i in x:\n        y[i] = f(x[i])\n        total[None] += y[i]\n"


@pytest.fixture
def build(run_cell):
    """Gives the names of a kernel `k` that applies `f` to `x`, and `f` as Python runs it."""

    def build(source, n):
        x, y, total = (ti.field(float, shape, needs_grad=True) for shape in (19, 19, ()))
        x.from_numpy(np.linspace(-2, n + 2, 19).round() + 0.25)
        names = run_cell(source + KERNEL, {"decorate": ti.func, "x": x, "y": y, "total": total})
        return names, np.vectorize(run_cell(source, {"decorate": lambda f: f})["f"])

    return build


def check(names, in_python):
    names["k"]()
    np.testing.assert_allclose(names["y"].to_numpy(), in_python(names["x"].to_numpy().astype(float)), 1e-4)


def program_of(kernel):
    (instance,) = kernel._instances.values()
    return instance.program


@pytest.mark.parametrize("kind", PROGRAMS)
def test_values_and_gradients_are_pythons(build, kind):
    names, in_python = build(PROGRAMS[kind](LONG), LONG)
    with ti.ad.Tape(names["total"]):
        names["k"]()
    check(names, in_python)
    x = names["x"].to_numpy().astype(float)
    np.testing.assert_allclose(names["x"].grad.to_numpy(), in_python(x) / x, 1e-4)  # Each piece is linear.


@pytest.mark.parametrize("kind", ["early returns", "elif", "conditional"])
def test_long_chains_on_each_back_end(build, backend, kind):
    check(*build(PROGRAMS[kind](LONG), LONG))


@pytest.mark.parametrize("kind", ["early returns", "elif", "conditional", "and", "calls"])
def test_work_grows_linearly(build, kind, monkeypatch):
    monkeypatch.delenv("LABKIT_VERIFY_IR")
    work = []
    for n in (LONG, 3 * LONG):
        names, _ = build(PROGRAMS[kind](n), n)
        kernel_cache.clear_memory()
        with config.using(config.Config(offline_cache=False)), cProfile.Profile() as profile:
            names["k"]()
        work.append(pstats.Stats(profile).total_calls)
    assert work[1] < 3.4 * work[0]


def test_early_returns_share_one_variable(build):
    """With one each, LLVM's work is quadratic."""
    names, _ = build(PROGRAMS["early returns"](10), 10)
    names["k"]()
    assert sum(type(op) is ops.Var for op in program_of(names["k"]).kernel.body.walk()) == 1


def test_exits_promote_to_one_type_and_shape(run_cell):
    names = run_cell("""
        @ti.func
        def pick(n, wide):
            if n == 0: return 0.1, 7
            for j in range(n):
                if j == 3: return n, ti.Vector([1, n])
            if n == 1: return 0.3, 2.5
            return wide, ti.Vector([n, 0])

        @ti.kernel
        def k(n: int, wide: ti.f64) -> tuple[ti.f64, ti.math.vec2]:
            return pick(n, wide)
    """)
    results = [(number, list(vector)) for number, vector in (names["k"](n, 0.7) for n in (0, 1, 2, 5))]
    assert results == [(0.1, [7, 7]), (0.3, [2.5, 2.5]), (0.7, [2, 0]), (5, [1, 5])]


def test_long_chain_with_static_tests_and_jumps(run_cell):
    arms = each("        elif n + j == {next}: total += {next}\n", LONG)
    source = f"""
def k(n: int) -> int:
    total = 0
    ti.loop_config(serialize=True)
    for j in range(4):
        if n + j == 0: continue
{arms}        elif ti.static(False): total += undefined
        elif (m := n + j) == 50: break
        elif m == 60: return -total
        elif ti.static(True): total += m * 100
        else: total += undefined
        total += 1000
    return total
"""
    kernel = ti.kernel(run_cell(source)["k"])
    in_python = run_cell(source.replace("ti.loop_config", "dict"))["k"]
    for n in (-1, 5, LONG - 1, 48, 58):
        assert kernel(n) == in_python(n)


@pytest.mark.parametrize("word", ["and", "or"])
def test_long_logic_gives_an_operand_and_evaluates_no_more(run_cell, word):
    decisive, other = ("0", "k + 1") if word == "and" else ("k + 1", "0")
    names = run_cell(f"""
        count = ti.field(int, ())

        @ti.func
        def operand(k, n):
            count[None] += 1
            return {decisive} if k == n else {other}

        @ti.kernel
        def k(n: int) -> tuple[int, int, ti.math.ivec2]:
            count[None] = 0
            value = {each("operand({k}, n)", 70, f" {word} ")}
            return value, count[None], {each("n - {k}", 70, f" {word} ")} {word} ti.Vector([0, 3])
    """)
    for n in (0, 31, 32, 33, 64, 69, 99):
        value, count, vector = names["k"](n)
        assert value == ((n >= 70) * 70 if word == "and" else (n < 70) * (n + 1))
        assert count == min(n + 1, 70)
        assert list(vector) == ([0, n >= 70] if word == "and" else [1, 1])


def in_small_thread(function):
    errors, size = [], threading.stack_size(1 << 20)

    def run():
        try:
            function()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    threading.stack_size(size)
    thread.join()
    assert not errors


@pytest.mark.parametrize(
    ("kind", "n"),
    [
        ("sum", 600),
        ("elif", 260),
        ("calls", MAX_CALL_DEPTH - 1),
        ("calls that return early", MAX_NESTING - 2),
    ],
)
def test_code_too_deep_for_pythons_stack_compiles_in_a_thread(build, kind, n, monkeypatch):
    monkeypatch.delenv("LABKIT_VERIFY_IR")
    limit = sys.getrecursionlimit()
    names, in_python = build(PROGRAMS[kind](n), n)
    in_small_thread(names["k"])
    if kind == "calls that return early":
        recipe = program_of(names["k"]).executable.recipe
        assert recipe.listings()["front end"].count("block ^return") == n
    assert sys.getrecursionlimit() == limit
    x = names["x"].to_numpy().astype(float)
    np.testing.assert_allclose(names["y"].to_numpy(), x * (n + 1) if kind == "calls" else in_python(x), 1e-4)


@pytest.mark.parametrize(
    ("kind", "n", "problem"),
    [
        ("calls", MAX_CALL_DEPTH, "calls of `ti.func` nest more than 1000 deep"),
        ("calls that return early", MAX_NESTING, "early returns nest more than 256 deep"),
    ],
)
def test_deeper_code_is_refused(build, kind, n, problem):
    limit = sys.getrecursionlimit()
    names, _ = build(PROGRAMS[kind](n), n)
    with pytest.raises(ti.TaichiCompilationError, match=problem):
        names["k"]()
    assert sys.getrecursionlimit() == limit


def test_llvms_options_for_huge_functions_keep_the_result(build, monkeypatch):
    monkeypatch.setattr(options, "_MANY_BLOCKS", 10)
    with config.using(config.Config(offline_cache=False)):
        check(*build(PROGRAMS["continue"](7), 7))
