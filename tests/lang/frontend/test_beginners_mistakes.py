"""Habits from Python and NumPy get a message that names the way out, and correct code gets none."""

import warnings

import numpy as np
import pytest

import labkit as ti
from labkit.lang.core.numpy_names import IN_KERNELS


@pytest.fixture
def run(run_body):
    """Also has the field `loss` of one cell, the Python number `count` and the Python list `found`."""
    return lambda body, **names: run_body(body, loss=ti.field(float, ()), count=0, found=[], np=np, **names)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i in x:\n    loss[None] = x[i]", r"(?s)the same cell of `loss`.*`\+=`"),
        ("for i in x:\n    loss[None] = loss[None] + 1", "the same cell of `loss`"),
        ("for i in x:\n    for j in range(3):\n        x[y[0, 0] + 1] = i * j", "the same cell of `x`"),
        ("s = 0.0\nfor i in x:\n    s = s + x[i]\nloss[None] = s", "the same variable, `s`"),
        ("s = 0\nfor i in x:\n    if x[i] > 0:\n        s = s + 1\nx[0] = s", "several .* variable, `s`"),
        ("for i in x:\n    if x[i] > 0:\n        y[0, 1] = i + y[0, 1]", "several .* cell of `y`"),
        ("for i in x:\n    loss = x[i]", r"(?s)new variable `loss`.*`loss\[None\]`"),
        ("for i in x:\n    found.append(x[i])", "`append` changes this Python list once"),
        ("a = []\nif x[0] > 0:\n    a.extend([1])\nx[0] = len(a)", "`extend` changes this Python list once"),
    ],
)
def test_a_likely_mistake_warns_at_its_line(run, body, message):
    with pytest.warns(ti.KernelWarning, match=message) as caught:
        run(body)
    lines = body.splitlines()
    assert [each.lineno for each in caught] == [3 + lines.index(max(lines, key=_indentation))]


def test_a_hint_inside_its_loop_warns_at_the_loop(run):
    with pytest.warns(ti.KernelWarning, match="before the `for`") as caught:
        run("for i in x:\n    ti.loop_config(serialize=True)\n    x[i] = i")
    assert [each.lineno for each in caught] == [3]


def _indentation(line):
    return len(line) - len(line.lstrip())


@pytest.mark.parametrize(
    "body",
    [
        "for i in x:\n    loss[None] += x[i]",
        "for i in x:\n    loss[None] = x[0] + 1",
        "for i in x:\n    if x[i] > 0:\n        loss[None] = i",
        "for i in x:\n    if i > 0:\n        continue\n    loss[None] = x[i]",
        "for i in x:\n    x[y[0, i]] = i",
        "for i in x:\n    if i == 2:\n        y[0, 0] = y[0, 1] + i",
        "for i in x:\n    if i > 0:\n        x[i] = x[i] + 1",
        "for i in x:\n    ti.loop_config(serialize=True)\n    while x[i] < 0:\n        x[i] += 1",
        "for i in x:\n    s = 0.0\n    for j in range(9):\n        s = s + i\n    x[i] = s",
        "for _ in range(1):\n    for i in range(4):\n        loss[None] = x[i]",
        "ti.loop_config(serialize=True)\nfor i in x:\n    loss[None] = x[i]",
        "for i in x:\n    loss = x[i]\n    x[i] = 2 * loss",
        "for i in x:\n    a = []\n    for k in ti.static(range(2)):\n        a.append(i)\n    x[i] = a[1]",
        "a = []\nif count == 0:\n    a.append(x[0])\nx[1] = a[0]",
    ],
)
def test_correct_code_does_not_warn(run, body):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run(body)
    assert not [str(each.message) for each in caught if issubclass(each.category, ti.KernelWarning)]


@pytest.mark.parametrize(
    ("body", "problem", "hint"),
    [
        ("loss += 1", "`loss` cannot be assigned", "`loss[None]`"),
        ("y += 1", "`y` cannot be assigned", "`y[i, j]`"),
        ("count += 1", "`count` cannot be assigned", "`count = ti.field(int, shape=())`"),
        ("loss[0] = 1", "0 axes", "`loss[None]`"),
        ("x[0] = x[1] * loss", "a whole field", "`[None]`"),
        ("x[0] = ti.sin(y)", "a whole field", "`[i, j]`"),
        ("if loss > 0: pass", "a whole field", "`[None]`"),
        ("x[0] = x.mean()", "a field has no `mean`", "a loop"),
        ("x[0] = np.sin(x[1])", "NumPy's `sin`", "`ti.sin`"),
        ("x[0] = np.where(x[1] > 0, 1, 2)", "NumPy's `where`", "`ti.select`"),
        ("x[0] = np.linalg.norm(v[1])", "NumPy's `norm`", "`v.norm()`"),
        ("x[0] = np.sum(x)", "NumPy's `sum` cannot take a whole field", "loop over its cells"),
        ("x[0] = ti.clip(x[1], 0, 1)", "no attribute `clip`", "`ti.math.clamp`"),
        ("x[0] = ti.sum(x)", "no attribute `sum`", "`+=`"),
        ("x[0] = wave(x[1])", "NumPy cannot take a value", "`ti.sin`"),
    ],
)
def test_a_mistake_in_a_kernel_names_the_way_out(run, body, problem, hint):
    with pytest.raises(ti.TaichiCompilationError) as caught:
        run(body, wave=lambda angle: np.sin(angle))
    assert problem in str(caught.value) and hint in caught.value.hint
    assert "__getattr__" not in str(caught.value)


def test_each_function_that_a_hint_offers_in_place_of_numpys_exists():
    names = {"ti": ti, "v": ti.Vector([1.0, 2.0, 3.0]), "w": ti.Vector([3.0, 2.0, 1.0])}
    assert all(eval(offer, names) is not None for offer in IN_KERNELS.values())


def test_a_value_that_a_list_carries_out_of_its_branch_is_refused_at_its_use(run):
    with pytest.warns(ti.KernelWarning), pytest.raises(ti.TaichiSyntaxError, match=r":6: a Python list"):
        run("a = []\nif y[0, 0]:\n    a.append(x[0])\nx[1] = a[0]")


@pytest.mark.parametrize(
    ("use", "error", "hint"),
    [
        ("loss[0]", IndexError, "[None]"),
        ("grid[None]", IndexError, "[i, j]"),
        ("ti.ndarray(float, ())[0]", IndexError, "[None]"),
        ("grid.mean()", AttributeError, ".to_numpy().mean"),
        ("ti.ndarray(float, 3).sum()", AttributeError, ".to_numpy().sum"),
        ("ti.Struct.field({'a': float}, 3).size", AttributeError, ".to_numpy().size"),
        ("ti.ji", AttributeError, "ti.root.dense(ti.j, n).dense(ti.i, n)"),
        ("ti.soa", AttributeError, "ti.Layout.SOA"),
        ("2 * grid", TypeError, ".to_numpy()"),
        ("grid - grid", TypeError, "[i, j]"),
        ("float(loss)", TypeError, "[None]"),
        ("grid.grad[0, 0]", ti.TaichiRuntimeError, "needs_grad=True"),
        ("grid.dual.to_numpy()", ti.TaichiRuntimeError, "needs_dual=True"),
    ],
)
def test_a_mistake_in_python_names_the_way_out(use, error, hint):
    with pytest.raises(error) as caught:
        eval(use, {"ti": ti, "loss": ti.field(float, ()), "grid": ti.field(float, (2, 2))})
    assert hint in str(caught.value).partition("hint: ")[2]


@pytest.mark.parametrize(
    "tree", ["ti.root.dense(ti.j, 4).pointer(ti.ik, (2, 3))", "ti.root.dense(ti.axes(0, 4), (2, 2)).morton()"]
)
def test_a_node_shows_as_the_code_that_makes_it(tree):
    assert repr(eval(tree)) == tree


def test_numpy_still_takes_a_field_and_its_names_stay_free():
    x, shapes = ti.field(float, 2), ti.Struct.field({"size": float}, 2)
    x.fill(3)
    shapes.size[1] = 5
    assert (np.mean(x), list(x + np.ones(2)), list(np.float64(2) * x)) == (3, [4, 4], [6, 6])
    assert shapes[1].size == 5 and not hasattr(x, "mean") and "mean" not in dir(x)


def test_a_sum_by_numpy_under_a_tape_shows_the_sum_that_works():
    x, loss = ti.field(float, 2, needs_grad=True), ti.field(float, (), needs_grad=True)
    x.fill(1)
    with pytest.raises(ti.TaichiRuntimeError) as caught, ti.ad.Tape(loss):
        loss[None] = x.to_numpy().sum()
    assert "`loss[None] += x[i]`" in caught.value.hint
