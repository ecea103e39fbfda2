"""A gradient is right or it raises, and the usual programs do not raise."""

import numpy as np
import pytest

import labkit as ti
from tests.lang.ad.slopes import assert_slopes, gradient, real


@ti.kernel
def square(source: ti.template(), target: ti.template()):
    for i in source:
        target[i] = source[i] ** 2


@ti.kernel
def add_up(source: ti.template(), loss: ti.template()):
    for i in source:
        loss[None] += source[i]


@ti.kernel
def clear(target: ti.template()):
    for i in target:
        target[i] = 0


def test_a_simulation_over_many_launches(backend):
    x, v, force, loss = real((21, 5)), real(5), real(5), real()
    start, mass = real(5, np.linspace(0.1, 1, 5)), ti.field(float, 5)
    mass.fill(2)

    @ti.kernel
    def step(t: int):
        for i in v:
            force[i] = 0
            if t == 0:
                x[0, i] = start[i]
        for i in range(4):
            pull = ti.sin(x[t, i + 1] - x[t, i])
            force[i] += pull
            force[i + 1] -= pull
        for i in v:
            v[i] *= 0.9
            v[i] += force[i] / mass[i]
            x[t + 1, i] = x[t, i] + 0.1 * v[i]
        if t == 19:
            loss[None] += x[20, 0] ** 2

    def simulate():
        v.fill(0)
        for t in range(20):
            step(t)

    assert_slopes(loss, start, simulate, forwards=backend == "cpu")


OVERWRITES = {
    "kernel": clear,
    "in place": lambda x: square(x, x),
    "fill": lambda x: x.fill(0),
    "cell": lambda x: x.__setitem__(2, 7),
    "signs": lambda x: x.from_numpy(-x.to_numpy()),
    "order": lambda x: x.from_numpy(x.to_numpy()[::-1]),
    "copy": lambda x: x.copy_from(ti.field(float, 4)),
    "unrecorded": ti.ad.no_grad(clear),
}


@pytest.mark.parametrize("how", OVERWRITES)
def test_overwriting_a_needed_value_raises_at_the_read(fields, how):
    x, y, loss = fields
    with pytest.raises(ti.TaichiRuntimeError, match=r"overwritten[^$]*target\[i\] = source\[i\] \*\* 2"):
        gradient(loss, x, lambda: (square(x, y), OVERWRITES[how](x), add_up(y, loss)))


def test_overwritten_indices_and_arrays_raise(backend):
    x, loss, where = real(4, 1.0), real(), np.array([3, 1], np.int32)

    @ti.kernel
    def pick(at: ti.types.ndarray()):
        for k in at:
            loss[None] += x[at[k]]

    assert gradient(loss, x, lambda: pick(where)).tolist() == [0, 1, 0, 1]
    with pytest.raises(ti.TaichiRuntimeError, match="read from `at`"):
        gradient(loss, x, lambda: (pick(where), where.fill(0)))


def test_a_while_that_would_now_never_end_raises(fields):
    x, _, loss = fields

    @ti.kernel
    def double():
        v = x[0]
        while v < 10:
            v = 2 * v + 0 * x[2] ** 2
        loss[None] = v

    with pytest.raises(ti.TaichiRuntimeError, match="overwritten"):
        gradient(loss, x, lambda: (double(), clear(x)))


def test_the_audit_takes_the_same_branches_as_the_kernel(cpu):
    """Products that a fused multiply-add would round otherwise lie just on the edges of cells."""
    ti.init()
    x, table, loss = real(3000, np.arange(3000) / 10 + 0.05), real(3001, np.arange(3001.0) % 7 + 1), real()

    @ti.kernel
    def look_up():
        for i in x:
            scaled = x[i] * 10.0
            loss[None] += table[int(scaled - 0.5)] ** 2 * scaled

    assert gradient(loss, x, lambda: (look_up(), table.from_numpy(table.to_numpy()))).all()


@pytest.mark.parametrize("how", ["kernel", "fill", "copy"])
def test_a_cleared_result_passes_no_gradient(fields, how):
    x, y, loss = fields

    def run():
        square(x, y)
        add_up(y, loss)
        OVERWRITES[how](y)
        add_up(y, loss)

    assert_slopes(loss, x, run)


def test_inputs_set_under_the_tape_keep_their_gradient(fields):
    x, y, loss = fields
    assert gradient(loss, x, lambda: (x.fill(3), y.copy_from(x), add_up(y, loss))).tolist() == [1] * 4


def test_python_may_feed_each_step_or_replace_what_was_used(fields):
    x, _, loss = fields

    @ti.kernel
    def use(t: int):
        loss[None] += (t + 1) * x[t]

    def feed():
        for t in (0, 1, 2, 0, 1):
            x[t] = 5
            use(t)

    assert gradient(loss, x, feed).tolist() == [1, 2, 3, 0]
    assert gradient(loss, x, lambda: (use(0), x.fill(2), use(0), use(1))).tolist() == [1, 2, 0, 0]


def test_validation_also_refuses_harmless_overwrites():
    ti.init(debug=True)
    x, loss = real(4, 1.0), real()
    assert gradient(loss, x, lambda: (add_up(x, loss), clear(x))).tolist() == [1] * 4
    x.fill(1)
    with pytest.raises(ti.TaichiAssertionError, match="overwritten"):
        gradient(loss, x, lambda: (add_up(x, loss), clear(x)), validation=True)


def test_a_bare_gradient_refuses_an_update_in_place(fields):
    with pytest.raises(ti.TaichiCompilationError, match=r"needs the old value\n.*target\[i\]"):
        square.grad(fields[0], fields[0])


def _quantized():
    field, pack = ti.field(ti.types.quant.fixed(16, max_value=32)), ti.BitpackedFields(32)
    pack.place(field)
    ti.root.dense(ti.i, 4).place(pack)
    ti.root.lazy_grad()
    return field


@pytest.mark.parametrize("make", [lambda: ti.field(float, 4), _quantized], ids=["plain", "quantized"])
@pytest.mark.parametrize("forwards", [False, True])
def test_passing_through_a_field_without_a_gradient_raises(fields, make, forwards):
    x, _, loss = fields
    between, further = make(), ti.field(float, 4)
    mode = ti.ad.FwdMode(loss, x, [1] * 4) if forwards else ti.ad.Tape(loss)
    with pytest.raises(ti.TaichiRuntimeError, match=r"is lost[^$]*loss\[None\] \+= source\[i\]"), mode:
        square(x, between)
        square(between, further)
        add_up(further, loss)


@pytest.mark.parametrize("how", ["kernel", "fill"])
def test_a_log_that_is_cleared_or_only_tested_does_no_harm(fields, how):
    x, _, loss = fields
    log = ti.field(float, 4)

    @ti.kernel
    def large():
        for i in x:
            if log[i] > 5:
                loss[None] += x[i]

    assert gradient(loss, x, lambda: (square(x, log), large())).tolist() == [0, 0, 1, 1]
    assert not gradient(loss, x, lambda: (square(x, log), OVERWRITES[how](log), add_up(log, loss))).any()


def test_second_derivatives_raise(fields):
    x, y, loss = fields
    with pytest.raises(ti.TaichiRuntimeError, match="is lost"):
        gradient(loss, x, lambda: (square.grad(x, y), add_up(x.grad, loss)))


def test_a_shared_maximum_raises_only_if_the_loss_depends_on_it(fields):
    x, _, loss = fields
    largest = real()

    @ti.kernel
    def measure(into: ti.template()):
        for i in x:
            ti.atomic_max(into[None], x[i])
            loss[None] += x[i]

    assert gradient(loss, x, lambda: measure(largest)).tolist() == [1] * 4
    with pytest.raises(ti.TaichiRuntimeError, match=r"atomic `max`.*\n.*atomic_max"):
        gradient(loss, x, lambda: measure(loss))


@pytest.mark.parametrize(
    "line",
    [
        "y[ti.atomic_add(count[None], 1)] = x[i]",
        "y[i] = ti.bit_cast(ti.bit_cast(x[i], ti.i64) >> 1, ti.f64)",
    ],
)
def test_what_cannot_be_run_again_is_refused_at_its_line(fields, run_cell, line):
    x, y, loss = fields
    source = f"@ti.kernel\ndef k():\n    for i in x:\n        {line}"
    kernel = run_cell(source, {"x": x, "y": y, "count": ti.field(int, ())})["k"]
    with pytest.raises(ti.TaichiCompilationError, match=r":4: cannot differentiate"):
        gradient(loss, x, kernel)


def test_changes_of_activity_raise(backend):
    x, loss = ti.field(float, needs_grad=True), real()
    blocks = ti.root.pointer(ti.i, 4)
    blocks.place(x, x.grad)

    def start():
        blocks.deactivate_all()
        x[1] = 2
        add_up(x, loss)

    assert gradient(loss, x, start).tolist() == [0, 1, 0, 0]
    with pytest.raises(ti.TaichiRuntimeError, match="were active"):
        gradient(loss, x, lambda: (start(), x.__setitem__(2, 1)))
    with pytest.raises(ti.TaichiRuntimeError, match="deactivation"):
        gradient(loss, x, lambda: (start(), blocks.deactivate_all()))
