"""Layouts for named fields, wherever they were declared, and padded rows."""

import functools
import itertools
import math
import random
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import labkit as ti
from labkit.profiling import Experiment, byte_offsets
from labkit.profiling.layout_choice import parse_layout
from labkit.profiling.remote import serialization
from labkit.profiling.trial import Trial

ORDERS = ("as_written", "row_major", "column_major", "blocked:2", "blocked:4", "morton")
PADDED = ("pad:1", "row_major+pad:16", "column_major+pad:3")
GROUPINGS = ("", "+aos", "+soa", "+aosoa:4")


def random_field(draw, shape, shared):
    """Declared with `shape=`, or placed by hand in a tree of its own or in the `shared` node."""
    kind = draw.choice([ti.i32, ti.i64, ti.types.vector(3, ti.i32), ti.types.matrix(2, 2, ti.i32)])
    way = draw.randrange(4)
    if way == 0:
        order = "".join(draw.sample("ijk"[: len(shape)], len(shape)))
        return ti.field(kind, shape=shape, order=order, layout=draw.choice(list(ti.Layout)))
    made, axes = ti.field(kind), ti.axes(*range(len(shape)))
    if way == 1:
        shared.place(made)
    for part in [made] * (way == 2) + list(made.scalar_fields()) * (way == 3):
        ti.root.dense(axes, [-(-n // 4) for n in shape]).dense(axes, 4).place(part, shape=shape)
    return made


def random_program(seed):
    """The set-up makes `c` and `d`. `a` and `b` exist before it, so the trials share them."""
    draw = random.Random(seed)
    shape = tuple(draw.randint(2, 9) for _ in range(draw.randint(1, 3)))

    def pair(draw):
        shared = ti.root.dense(ti.axes(*range(len(shape))), shape)
        fields = [random_field(draw, shape, shared) for _ in range(2)]
        for each in fields:
            size = (*shape, *each.element_shape)
            each.from_numpy(np.reshape([draw.randrange(1, 99) for _ in range(math.prod(size))], size))
        return fields

    a, b = pair(draw)

    def setup():
        c, d = pair(random.Random(~seed))

        @ti.func
        def total(f: ti.template(), at):
            return ti.i32(f[at].sum() if ti.static(f.element_shape) else f[at])

        @ti.kernel
        def step():
            for at in ti.grouped(a):
                a[at] += total(b, at + 1) - 2 * total(c, at - 1)
            for at in ti.grouped(d):
                d[at] += total(a, at - 1) + 3 * total(b, at) + at[0]

        return step

    return setup, (a, b), draw


def after_one_step(sandbox, changes):
    with sandbox.repeats(changes) as guard:
        fields = Trial(sandbox, guard, changes).outcome.fields
        return {name: field.to_numpy() for name, field in fields.items()}


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("seed", range(8))
def test_no_layout_changes_a_result_or_leaves_a_trace(backend, seed):
    setup, outer, draw = random_program(seed)
    lab = Experiment(setup, counters="off")
    before = [(each.to_numpy(), [s.storage for s in each.scalar_fields()]) for each in outer]
    wanted = lab.perform(after_one_step, {})

    def preset():
        return draw.choice(ORDERS + PADDED) + draw.choice(GROUPINGS)

    for _ in range(4 if backend == "cpu" else 1):
        names = draw.choice([["a"], ["b", "d"], ["a&c", "b"], ["*"], ["a", "b", "c", "d"], ["d", "*"]])
        layout = ";".join([preset(), *(f"{name}={preset()}" for name in names)])
        np.testing.assert_equal(lab.perform(after_one_step, {"layout": layout}), wanted, layout)
    assert lab.run(layout=layout).matches.all()
    for each, (values, storages) in zip(outer, before, strict=True):
        assert (each.to_numpy() == values).all() and [s.storage for s in each.scalar_fields()] == storages


def test_each_side_is_timed_in_its_own_layout_although_they_share_the_field():
    f, seen = ti.Vector.field(2, ti.f32, shape=8), Mock()

    @ti.kernel
    def bump():
        for i in f:
            f[i] += 1

    def step():
        bump()
        seen(int(byte_offsets(f.get_scalar_field(0))[1]), f[3][1])

    lab = Experiment(lambda: step, counters="off")
    lab.run()
    seen.reset_mock()
    assert lab.run(layout={"f": "soa"}).layout.tolist() == ["f=soa"]
    strides = [call.args[0] for call in seen.call_args_list]
    assert {call.args[1] for call in seen.call_args_list} == {1}
    assert sum(a != b for a, b in itertools.pairwise(strides)) >= 6 and set(strides) == {4, 8}


def offsets(layout, setup, *names):
    def look(sandbox):
        with sandbox.repeats({}) as guard:
            fields = Trial(sandbox, guard, {"layout": layout}).outcome.fields
            return [byte_offsets(fields[name].scalar_fields()[-1]).ravel()[:5].tolist() for name in names]

    return Experiment(setup, counters="off").perform(look)


def by_hand():
    u, v, w = ti.field(ti.f32), ti.Vector.field(2, ti.f32), ti.field(ti.f32, name="heat")
    ti.root.dense(ti.ij, 2).dense(ti.ij, 2).place(u, v, w)
    ps = ti.Struct.field({"x": ti.math.vec2, "m": ti.f32}, shape=8, needs_grad=True)
    return lambda: len([u, v, w, ps])


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("v=soa", {"v": [0, 4, 16, 20, 8], "w": [4, 12, 36, 44, 20]}),
        ("heat=row_major+pad:1", {"w": [0, 4, 8, 12, 20]}),
        ("u&w=row_major", {"u": [0, 8, 16, 24, 32], "w": [4, 12, 20, 28, 36]}),
        ("ps=soa", {"ps.x": [0, 4, 8, 12, 16], "ps.grad.x": [0, 4, 8, 12, 16]}),
        ("ps.m=soa", {"ps.x": [4, 12, 20, 28, 36], "ps.m": [0, 4, 8, 12, 16]}),
    ],
)
def test_what_a_layout_leaves_open_stays_and_neighbours_close_the_gap(layout, expected):
    assert offsets(layout, by_hand, *expected) == list(expected.values())


MODULE = """import labkit as ti

f = ti.Vector.field(2, ti.f32, shape=8)

@ti.data_oriented
class Solver:
    def __init__(self):
        self.rho = ti.Vector.field(2, ti.f32, shape=8)

    @ti.kernel
    def step(self):
        for i in f:
            f[i] += i
            self.rho[i] += f[i] + 1

solver = Solver()
"""


@pytest.mark.parametrize("imported_before", [False, True])
def test_a_modules_fields_take_a_named_layout_and_a_bare_one_says_so(
    notebook,
    tmp_path,
    monkeypatch,
    capsys,
    imported_before,
):
    (tmp_path / "fluid.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "fluid", None)
    del sys.modules["fluid"]
    notebook.run("import fluid as sim" * imported_before)
    cell = "import fluid as sim\n" * (not imported_before) + "sim.solver.step()"

    notebook.lab("--layout soa --counters off", cell)
    assert "come from an imported module" in capsys.readouterr().out
    lab = notebook.lab("--layout f=soa,sim.f=soa,rho=soa,sim.solver.rho=soa,*=soa --counters off", cell)

    assert "no effect" not in capsys.readouterr().out and lab.results.matches.all()
    trees = [
        len({id(tree) for field in each.fields for tree, _ in field.components}) for each in lab.measurements
    ]
    assert trees == [2, 3, 3, 3, 3, 4]


def test_python_reaches_the_cells_of_the_layout_in_force():
    f = ti.Vector.field(2, ti.i32, (4, 4))
    view = f[1, 2]
    view.x = 1

    def step():
        f[1, 2].y += f[1, 2].x

    assert Experiment(lambda: step, counters="off").run(layout="f=soa").matches.all()
    view.x += 5
    assert f.to_numpy()[1, 2].tolist() == list(view) == list(f[1, 2]) == [6, 1]


def test_a_field_that_python_has_indexed_can_be_sent():
    fields = ti.Vector.field(2, ti.i32, 2), ti.Struct.field({"a": ti.i32}, 2)
    fields[0][1], fields[1][1].a = [3, 4], 5
    vectors, structs = serialization.unpack(serialization.pack(fields))
    vectors[1].x += structs[1].a
    assert (vectors.to_numpy()[1].tolist(), list(fields[0][1])) == ([8, 4], [3, 4])


def test_a_shared_field_can_become_sparse():
    f = ti.field(ti.f32, shape=1 << 16)
    f[5] = 1

    @ti.kernel
    def double():
        for i in f:
            f[i] *= 2

    row = Experiment(lambda: double, counters="off").run(layout="f=pointer:256").iloc[0]
    assert row.matches and row.memory_bytes < 1 << 16 and f[5] == 2


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("g=soa", "'g' is no field that the step can reach. Those are: a.x, b.x, sparse, total"),
        ("x=soa", "'x' may mean any of these fields: a.x, b.x"),
        ("sparse=soa", "its tree has sparse nodes"),
        ("total=soa", "only one cell"),
        ("a=soa;a.x=aos", "two layouts"),
    ],
)
def test_a_name_that_cannot_take_a_layout_fails_its_row_and_says_why(layout, message):
    def setup():
        a, b = (ti.Struct.field({"x": ti.f32}, shape=4) for _ in range(2))
        sparse, total = ti.field(ti.f32), ti.field(ti.f32, shape=())
        ti.root.pointer(ti.i, 4).place(sparse)
        return lambda: len([a, b, sparse, total])

    assert message in Experiment(setup, counters="off").run(layout=layout).error[0]


def test_spellings_of_one_choice_agree():
    same = ["v=soa+morton;u&w=aos", {("u", "w"): "aos", "v": "morton+soa", "x": "as_written"}]
    assert {str(parse_layout(each)) for each in same} == {"u&w=aos; v=morton+soa"}


@pytest.mark.parametrize("layout", ["=soa", "f=", "f=soa;f=aos", "soa;aos", "f&=aos", {1: "soa"}])
def test_a_malformed_choice_is_refused(layout):
    with pytest.raises(ValueError, match=r"name|layout"):
        parse_layout(layout)


def test_a_field_that_two_paths_lead_to_goes_by_the_shorter():
    ps = ti.Struct.field({"m": ti.f32}, shape=4)
    m = ps.m

    def bump(_):
        m[0] += 1

    step = functools.partial(bump, [[[ps]]])
    lab = Experiment(functools.partial(lambda own: own, step), counters="off")
    assert lab.measurements[0].fields[0].name == "m"


def test_a_dict_of_layouts_lists_its_keys():
    def setup():
        x = ti.field(ti.f32, (4, 4))
        return lambda: x.fill(1)

    rows = Experiment(setup, counters="off").sweep(layout={"morton": "a label", "blocked:2": (2, 2)})

    assert rows.layout.tolist() == ["morton", "blocked:2"]
