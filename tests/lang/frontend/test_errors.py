import math
import os
import pickle
import traceback

import pytest

import labkit as ti
from labkit.runtime import config

Syntax, Type, Compilation = ti.TaichiSyntaxError, ti.TaichiTypeError, ti.TaichiCompilationError


@pytest.mark.parametrize(
    ("body", "error", "cause"),
    [
        ("print(nope)", ti.TaichiNameError, "`nope` is not defined"),
        ("if y[0, 0]:\n    a = 1\nprint(a)", ti.TaichiNameError, "only in the block"),
        ("print(y[0])", ti.TaichiIndexError, "2 axes"),
        ("print(x[0.5])", Type, "must be an integer"),
        ("print(x[0:2])", Syntax, "sliced"),
        ("print(x[0][0])", Type, "cannot be indexed"),
        ("if x[0]: pass", Type, "x != 0"),
        ("while v[0] > 0: pass", Type, "must be a scalar"),
        ("print(not x[0])", Type, "condition"),
        ("print(y[0, 0] and x[0])", Type, "condition"),
        ("print(x[0] << 1)", Type, "takes integers"),
        ("x[0] |= 1", Type, "takes integers"),
        ("print(y[0, 0] ** -1)", Type, "negative power"),
        ("a = 3_000_000_000", Type, "does not fit in i32"),
        ("print(ti.u8(300))", Type, "not a value of u8"),
        ("print(ti.bit_cast(x[0], ti.i64))", Type, "same width"),
        ("for i in range(3): i = 2", Syntax, "loop variable"),
        ("for i in range(3): i += 2", Syntax, "loop variable"),
        ("for i in range(3): break", Syntax, "serialize"),
        ("for i in range(3): return", Syntax, "serialize"),
        ("for i in y: pass", Syntax, "2 indices"),
        ("i = 0\nfor i in x: pass", Syntax, "variable already"),
        ("for i in range(2):\n    for j in x: pass", Syntax, "top level"),
        ("for i in [1, 2]: pass", Compilation, "ti.static"),
        ("for i in ti.ndrange(2.5): pass", Type, "integers"),
        ("for i in x: pass\nelse: pass", Syntax, "`else`"),
        ("for i in ti.static(range(10**9)): pass", Compilation, "cannot unroll"),
        ("for i in ti.static(range(y[0, 0])): pass", Type, "when the kernel runs"),
        ("ti.loop_config(block_dim=0)", Compilation, "block_dim"),
        ("print(v[0][3])", ti.TaichiIndexError, "out of range"),
        ("print(v[0][-1])", Syntax, "negative"),
        ("print(v[0].w)", Syntax, "no `w`"),
        ("print(v[0] + v[0].xy)", Type, "entry by entry"),
        ("print(v[0].transpose())", Compilation, "outer_product"),
        ("print(ti.math.eye(2) @ v[0])", Compilation, "cannot multiply"),
        ("print(ti.svd(ti.math.eye(4)))", Compilation, "2 x 2 or 3 x 3"),
        ("x[0] = v[0]", Type, "a vector of 3 to a scalar"),
        ("a, b = v[0]", Syntax, "unpack"),
        ("a = [1, 2]; print(a[y[0, 0]])", Type, "ti.Vector"),
        ("a = 1; print(ti.static(a))", Compilation, "known while compiling"),
        ("a = ti.static(1); a = 2", Syntax, "compile-time"),
        ("a = x", Type, "ti.static"),
        ("x.name = 1", Syntax, "cannot be assigned"),
        ("ti.atomic_add(1, 2)", Syntax, "cannot be assigned"),
        ("ti.static_assert(x.shape == (5,), 'five')", Compilation, "five"),
        ("print(1 in [1])", Syntax, "ti.static"),
        ("print(f'{x[0]:d}')", Type, "does not fit"),
        ("print('%d %d' % y[0, 0])", Syntax, "takes 2 values"),
        ("print(math.sin(x[0]))", Type, "ti.sin"),
        ("return 1", Syntax, "return type"),
        ("f = lambda: 1", Syntax, "Lambda"),
        ("print(1 // 0)", Compilation, "ZeroDivisionError"),
        ("x.to_numpy()", Syntax, "to_numpy"),
        ("k()", Syntax, "another kernel"),
        ("ti.sym_eig(v[0])", ti.TaichiCompilationError, "2 x 2 or 3 x 3"),
    ],
)
def test_mistake_in_a_kernel(run_body, body, error, cause):
    with pytest.raises(error) as caught:
        run_body(body, math=math)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("@ti.kernel\ndef k(a): pass", "needs a type"),
        ("@ti.kernel\ndef k(a: str): pass", "cannot have the type"),
        ("@ti.kernel\ndef k(*a: int): pass", "variable number"),
        ("@ti.kernel\ndef k() -> str: pass", "cannot return"),
        ("@ti.kernel\ndef k(a: int): a = 1\nk(1)", "argument of the kernel"),
        ("@ti.kernel\ndef k(a: int): pass\nk()", "missing"),
        ("@ti.kernel\ndef k() -> int: pass\nk()", "no `return`"),
        ("@ti.kernel\ndef k() -> (int, int): return 1\nk()", "2 values"),
        ("@ti.func\ndef f(): pass\nf()", "only kernels"),
        ("@ti.func\ndef f(a: ti.math.vec2): pass\n@ti.kernel\ndef k(): f(1)\nk()", "`a` does not fit"),
        ("class A:\n  @ti.kernel\n  def k(self): pass\nA().k()", "data_oriented"),
        ("ti.kernel(lambda: 1)()", "with `def`"),
        ("ti.random()", "inside a `ti.kernel`"),
    ],
)
def test_mistake_around_a_kernel(run_cell, source, cause):
    with pytest.raises(Syntax, match=cause):
        run_cell(source)


def test_error_shows_the_line_the_calls_and_none_of_the_compiler(run_cell):
    names = run_cell("""
        density = ti.field(float, (2, 2))
        @ti.func
        def read(i):
            é = 1; return é + density[i]
        @ti.kernel
        def k():
            for i in range(2):
                print(1 + read(i))
    """)
    with pytest.raises(ti.TaichiIndexError) as caught:
        names["k"]()
    file = names["k"].function.__code__.co_filename
    assert str(caught.value).splitlines() == [
        f"{file}:4: `density` has 2 axes but is indexed with 1",
        "    é = 1; return é + density[i]",
        "                      ^^^^^^^^^^",
        "  hint: give one index per axis, as in `density[i, j]`",
        f"{file}:8: `read` was called here",
        "    print(1 + read(i))",
        "              ^^^^^^^",
    ]
    assert os.path.join("labkit", "lang", "frontend") not in "".join(traceback.format_exception(caught.value))
    names["density"] = ti.field(float, 2)
    names["k"]()


def test_error_in_plain_python_names_the_function(run_body):
    def magnitude(a):
        return a if a > 0 else -a

    with pytest.raises(Type, match=r"(?s)needs the truth.*raised in `magnitude`"):
        run_body("x[0] = magnitude(x[1])", magnitude=magnitude)


def test_recursion_is_refused(run_cell):
    with pytest.raises(Compilation, match="real_func` can call itself"):
        run_cell("@ti.func\ndef f(n):\n    return f(n - 1) if n else 0\n@ti.kernel\ndef k(): f(3)\nk()")


def test_captured_python_objects_are_not_changed(run_body):
    vector, items = ti.Vector([1, 2]), [1]
    for body in ("vector[0] = 5", "vector.x += 1", "vector.fill(0)", "items[0] = 5"):
        with pytest.raises(Syntax, match="cannot be"):
            run_body(body, vector=vector, items=items)
    assert (list(vector), items) == ([1, 2], [1])


@pytest.mark.parametrize(
    "use",
    [
        "ti.Texture",
        "ti.field(float, 1).to_paddle()",
        "ti.Struct.field({'a': float}, 1).from_paddle",
        "ti.init(ti.vulkan, enable_fallback=False)",
    ],
)
def test_what_is_missing_says_so(run_cell, use):
    with pytest.raises(NotImplementedError, match=r"labkit (leaves out|has no)"):
        run_cell(use)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"debgu": True}, KeyError, "did you mean `debug`"),
        ({"cpu_max_num_threads": 0}, ValueError, "from 1 to"),
        ({"cpu_max_num_threads": 10**6}, ValueError, "from 1 to"),
        ({"default_fp": ti.i32}, ValueError, "default_fp"),
        ({"arch": "cpu"}, TypeError, "ti.cpu"),
    ],
)
def test_bad_options_leave_the_settings_alone(options, error, cause):
    before = config.current()
    with pytest.raises(error, match=cause):
        ti.init(**options)
    assert config.current() is before


def test_init_takes_taichis_options_and_keeps_old_fields():
    x = ti.field(int, ())
    x[None] = 7
    ti.init(arch=ti.gpu, cpu_max_num_threads=1, fast_math=False, device_memory_GB=2)
    assert config.current().options.threads == 1
    ti.reset()
    ti.sync()
    assert x[None] == 7


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ("for i in y[0, 0]:\n    pass", "loop over a range"),
        ("for i in x:\n    x[i + 1] = 0", "test the index first"),
    ],
    ids=["while compiling", "while running"],
)
def test_an_error_carries_its_hint(body, hint, run_body):
    with pytest.raises((ti.TaichiCompilationError, ti.TaichiRuntimeError)) as caught:
        run_body(body)
    assert caught.value.hint.startswith(hint) and f"\n  hint: {caught.value.hint}" in str(caught.value)
    assert pickle.loads(pickle.dumps(caught.value)).hint == caught.value.hint
    assert ti.TaichiRuntimeError("no way out").hint is None
