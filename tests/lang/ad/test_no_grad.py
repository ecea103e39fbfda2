"""What a `no_grad` function replaces is a constant, cell by cell."""

import numpy as np
import pytest

import labkit as ti
from labkit.lang.ad import stop_gradient
from tests.lang.ad.slopes import assert_slopes, gradient, mode_for, real
from tests.lang.ad.test_soundness import add_up, clear, square


def changing(run_cell, y, body):
    """A `no_grad` function with this code, which may call the kernel `k`, after a `;;`."""
    kernel, _, python = body.rpartition(";;")
    source = (
        f"@ti.kernel\ndef k():\n    {kernel or 'pass'}\n@ti.ad.no_grad\ndef change():\n    {python or 'k()'}"
    )
    names = {"y": y, "other": ti.field(float, 4), "np": np, "clear": clear, "square": square}
    return run_cell(source, names)["change"]


@pytest.mark.parametrize(
    "body",
    [
        "clear(y)",
        "y[1] = 3",
        "y.fill(1)",
        "y[1] = 3;;",
        "y[1] = 3; y[1] *= 2;;",
        "for i in range(1, 3): y[i] = ti.sin(i);;",
        "for i in y:\n        if y[i] > 5: y[i] = 5;;",
        "for i in y: y[i] = ti.min(y[i], 5);;",
        "for i in y: ti.atomic_min(y[i], 5);;",
        "for i in y:\n        v = y[i]\n        if v > 5: v = 5\n        y[i] = v;;",
        "for i in y: y[i] += 1;;",
        "for i in y: y[i] = y[i] - i;;",
        "for i in y: y[i] += 1;;saved = y.to_numpy(); k(); y.from_numpy(saved)",
        "print(y.to_numpy()); y[1] = 3",
        "saved = y.to_numpy(); clear(y); y.from_numpy(saved)",
        "saved = np.array(y); y[1] = 0; y.from_numpy(saved)",
        "saved = y[1]; y[1] = 0; y[1] = saved",
        "other.copy_from(y); clear(y); y.copy_from(other)",
        "for i in y: y[i] = other[i];;other.from_numpy(y.to_numpy()); y[2] = 0; k()",
        "for i in y: y[i] *= 2;;saved = y.to_numpy(); k(); y.from_numpy(saved)",
    ],
)
def test_changes_agree_with_finite_differences(fields, run_cell, body):
    x, y, loss = fields
    change = changing(run_cell, y, body)
    assert_slopes(loss, x, lambda: (square(x, y), change(), add_up(y, loss), add_up(x, loss)))


@pytest.mark.parametrize(
    "body",
    [
        "y[0] = 0;;",
        "y[0] = y[1];;",
        "for i in y: y[i] = ti.select(i == 0, 0, y[i]);;",
        "for i in y: y[i] = y[ti.max(i, 1)];;",
        "ti.stop_grad(y); y[0] = y[0] * 2;;",
        "other[1] = y[0]; y[0] = 0;;",
    ],
)
def test_a_cell_is_replaced_also_by_the_value_that_it_held(fields, run_cell, body):
    x, y, loss = fields
    x.fill(0)
    change = changing(run_cell, y, body)
    assert gradient(loss, x, lambda: (y.copy_from(x), change(), add_up(y, loss))).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("forwards", [False, True])
@pytest.mark.parametrize(
    "body",
    ["y[1] *= 0.5;;", "square(y, y)", "y[1] /= 2", "y[1] += 1", "square(y, other); y.copy_from(other)"],
)
def test_a_new_value_from_the_old_one_raises_if_it_matters(fields, run_cell, body, forwards):
    x, y, loss = fields
    change = changing(run_cell, y, body)
    with pytest.raises(ti.TaichiRuntimeError, match="`change` computes"), mode_for(loss, x, forwards):
        square(x, y)
        change()
        add_up(y, loss)
    assert gradient(loss, x, lambda: (square(x, y), add_up(y, loss), change())).tolist() == [2, -4, 6, -8]


def test_part_of_an_ndarray_of_vectors(backend):
    x, y = (ti.ndarray(ti.types.vector(2, float), 3, needs_grad=True) for _ in range(2))
    loss = real()

    @ti.kernel
    def double(a: ti.types.ndarray(), b: ti.types.ndarray()):
        for i in a:
            b[i] = 2 * a[i]

    @ti.ad.no_grad
    @ti.kernel
    def pin(b: ti.types.ndarray()):
        for i in range(2):
            b[i].y = 0
        b[0].x = 0

    @ti.kernel
    def total(b: ti.types.ndarray()):
        for i in b:
            loss[None] += b[i].sum()

    assert gradient(loss, x, lambda: (double(x, y), pin(y), total(y))).tolist() == [[0, 0], [2, 0], [2, 2]]


def test_part_of_a_sparse_field_with_an_offset():
    x, y, loss = real(4, 1.0), ti.field(float), real()
    ti.root.pointer(ti.ij, 4).dense(ti.ij, 2).place(y, y.grad, offset=(-4, -2))

    @ti.kernel
    def spread():
        for i in x:
            y[i - 2, 1] = x[i]

    @ti.ad.no_grad
    @ti.kernel
    def pin():
        for i, j in y:
            if i < 0:
                y[i, j] = 1

    @ti.kernel
    def total():
        for i, j in y:
            loss[None] += y[i, j]

    assert gradient(loss, x, lambda: (spread(), pin(), total())).tolist() == [0, 0, 1, 1]
    with pytest.raises(ti.TaichiRuntimeError, match="deactivation"):
        gradient(loss, x, lambda: (spread(), ti.ad.no_grad(y.parent(2).deactivate_all)(), total()))


def test_part_of_a_reordered_mesh_attribute():
    cells = np.array([[4, 1, 2, 3], [1, 2, 3, 0]])
    mesh, loss = ti.Patcher.from_arrays(np.random.default_rng(0).random((5, 3)), cells), real()
    mesh.verts.place({"x": float}, reorder=True, needs_grad=True)

    @ti.ad.no_grad
    @ti.kernel
    def pin():
        for v in mesh.verts:
            if v.id < 2:
                v.x = 0

    @ti.kernel
    def lift():
        for v in mesh.verts:
            v.x += 1

    @ti.kernel
    def total():
        for v in mesh.verts:
            loss[None] += v.x

    assert gradient(loss, mesh.verts.x, lambda: (lift(), pin(), total())).tolist() == [0, 0, 1, 1, 1]


def test_it_may_feed_the_input_of_each_step(fields):
    x, _, loss = fields

    @ti.ad.no_grad
    @ti.kernel
    def feed(t: int):
        x[t] = 5

    @ti.kernel
    def use(t: int):
        loss[None] += (t + 1) * x[t]

    assert gradient(loss, x, lambda: [(feed(t), use(t)) for t in (0, 1, 2, 0)]).tolist() == [1, 2, 3, 0]


def test_more_writes_than_the_log_holds_raise(fields, run_cell, monkeypatch):
    x, y, loss = fields
    monkeypatch.setattr(stop_gradient, "_MOST_ROWS", 2)
    change = changing(run_cell, y, "for i in range(3): y[3 - i] = 0;;")
    with pytest.raises(ti.TaichiRuntimeError, match="too many"):
        gradient(loss, x, lambda: (square(x, y), change(), add_up(y, loss)))
