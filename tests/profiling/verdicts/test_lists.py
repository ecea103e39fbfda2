"""Dynamic lists match in any order, unless the program chose the order."""

import numpy as np
import pytest

import labkit as ti
from labkit.profiling import Experiment
from labkit.profiling.verdicts.comparison import Comparison
from labkit.profiling.verdicts.scattered import Lists, Scattered

N = 24


def binning(backwards=False, serial=False, fault="", then="", in_set_up=False):
    """`backwards` stands for another order of the threads."""
    ids, weight, mass = ti.field(ti.i32), ti.field(ti.f32), ti.field(ti.f32, N)
    lists = ti.root.dense(ti.i, 3).dynamic(ti.j, N, chunk_size=4)
    lists.place(ids, weight)
    mass.from_numpy(np.linspace(1, 2, N, dtype=np.float32))

    @ti.kernel
    def fill():
        ti.loop_config(serialize=serial)
        for k in range(N):
            p = N - 1 - k if backwards else k
            if ti.static(fault != "lost zero") or p > 0:
                cell = (p + (fault == "other list")) % 3
                w = mass[N - p if fault == "other partner" and p % 3 == 0 and p > 0 else p] * (p > 0)
                ti.append(lists, cell, ti.Struct(id=p + 3 * (fault == "other element") * (p == 7), weight=w))

    @ti.kernel
    def scale():
        for i, j in ids:
            weight[i, j] *= 2

    @ti.kernel
    def sort():
        for i in range(3):
            for a, b in ti.ndrange(N // 3, N // 3):
                if a < b and (ids[i, a] > ids[i, b]) != (fault == "descending"):
                    ids[i, a], ids[i, b] = ids[i, b], ids[i, a]
                    weight[i, a], weight[i, b] = weight[i, b], weight[i, a]

    def step():
        if not in_set_up:
            lists.deactivate_all()
            fill()
        {"scale": scale, "sort": sort}.get(then, lambda: None)()

    if in_set_up:
        fill()
    return step


def matches(written, **changes):
    def setup(changed=False):
        return binning(**written | (changes if changed else {}))

    rows = Experiment(setup, counters="off").run(changed=True)
    assert rows.error.isna().all(), rows.error.iloc[0]
    return rows.matches.all()


@pytest.mark.parametrize("written", [{}, {"serial": True}, {"then": "scale", "in_set_up": True}])
def test_the_order_of_parallel_appends_does_not_count(written):
    assert matches(written, backwards=True, serial=False)


@pytest.mark.parametrize("fault", ["lost zero", "other list", "other partner", "other element"])
def test_other_elements_are_flagged(fault):
    assert not matches({}, backwards=True, fault=fault)


def test_the_order_of_serial_appends_counts():
    assert not matches({"serial": True}, backwards=True)


def test_the_order_of_a_sorted_list_counts():
    assert matches({"then": "sort"}, backwards=True)
    assert not matches({"then": "sort"}, fault="descending")


def one_list(*columns):
    columns = tuple(np.array(each, np.float32) for each in columns)
    lists = Lists(np.zeros((len(columns[0]), 0), np.int64), columns, (1,), True)
    positions = np.array([(at, 0) for at in range(len(columns[1]))])
    return Scattered((8, 1), positions, columns[1], lists)


def test_rounding_does_not_part_an_element_from_its_partner():
    reference = one_list([1, 1.000001, 1.000002, 5], [10, 20, 30, 40])

    assert Comparison(one_list([5, 1.000002, 1, 1.000001], [40, 10, 20, 30]), reference).agreement.matches
    assert not Comparison(one_list([5, 1.000002, 1, 1.000001], [10, 40, 20, 30]), reference).agreement.matches


def test_the_search_for_types_takes_lists_in_any_order():
    runs = iter(range(1000))

    def setup():
        x, ids = ti.field(ti.i32, 4), ti.field(ti.i32)
        ti.root.dynamic(ti.i, 8).place(ids)

        @ti.kernel
        def step(turn: int):
            for i in x:
                x[i] = i
                ids.append((i + turn) % 4)

        turn = next(runs)
        return lambda: step(turn)

    assert Experiment(setup, counters="off").quantize("x", error=1e-3, steps=1).types["x"].bits == 2
