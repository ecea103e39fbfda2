"""Sparse presets and hand-built sparse trees in the lab."""

import numpy as np
import psutil
import pytest

import labkit as ti
from labkit.layouts.active_cells import active_cells
from labkit.layouts.heap import Record
from labkit.profiling import Experiment, byte_offsets
from labkit.profiling.sandbox.pages import occupied_bytes
from labkit.profiling.sandbox.snapshot import Snapshot, Tree
from labkit.profiling.trial import Trial
from labkit.profiling.verdicts.comparison import Comparison
from labkit.profiling.verdicts.scattered import Scattered


def doubling(shape=(20, 13), spreads=False):
    u = ti.Vector.field(2, ti.f32, shape=shape)
    v = ti.field(ti.f32, shape=shape, offset=(-3,) * len(shape))

    @ti.kernel
    def fill(x: ti.template()):
        for I in ti.grouped(x):  # noqa: E741
            x[I] = I.max() < 1

    @ti.kernel
    def double():
        for I in ti.grouped(u):  # noqa: E741
            u[I] = 2 * v[I - 3] + spreads

    fill(v)
    double()
    u.fill(0)
    return double


def quiet_lab(setup):
    return Experiment(setup, counters="off")


def all_right(lab):
    assert lab.results.error.dropna().tolist() == []
    return lab.results.matches.all()


@pytest.mark.parametrize("layout", ["pointer:8", "bitmasked:4+aos", "hash:3+soa", "vdb", "spgrid+aosoa:4"])
def test_the_data_of_the_set_up_is_moved(layout):
    lab = quiet_lab(doubling)
    lab.run(layout=layout)
    assert all_right(lab)
    as_written, moved = (each.fields[0] for each in lab.measurements)
    assert np.array_equal(moved.picture, as_written.picture) and moved.picture.any()
    assert list(moved.activity.values())[-1].active == (4 if "hash" in layout else 1)


def test_a_step_that_visits_fewer_cells_does_not_match():
    lab = quiet_lab(lambda: doubling(spreads=True))
    (row,) = lab.run(layout="pointer:4").itertuples()
    assert not row.matches and row.max_error == 1


@pytest.mark.parametrize("beyond", [-1, 6, 4000])
def test_a_write_out_of_range_fails_under_a_hash_preset_too(beyond):
    def setup(at=4):
        x = ti.field(ti.i32, shape=5)

        @ti.kernel
        def write(index: int):
            x[index] = 7

        return lambda: write(at)

    lab = quiet_lab(setup)
    assert lab.run(layout="hash:4").matches[0]
    assert "its shape is (5,)" in lab.run(layout="hash:4", at=beyond).error[0]


def far_apart(kind="hash", value=1.0, far=1 << 19):
    x = ti.field(ti.f32)
    getattr(ti.root, kind)(ti.ij, 256).pointer(ti.ij, 512).dense(ti.ij, 8).place(x)
    x[5, 5], x[far, 9] = 3, 4

    @ti.kernel
    def add():
        for i, j in x:
            x[i, j] += value * (i == far)

    return add


def test_results_are_compared_in_a_volume_that_no_array_could_hold():
    lab = quiet_lab(far_apart)
    assert lab.run(kind="pointer").matches[0]
    assert lab.run(value=3.0).max_error[0] == 2
    assert not lab.run(far=1 << 18).matches[0]
    assert lab.results.memory_bytes.max() < 3 << 20
    (field,) = lab.measurements[0].fields
    assert np.nanmax(field.picture) == 5 and field.window.starts == (0, 5)


def test_cells_outside_the_shape_of_a_hash_field_are_compared():
    lab = quiet_lab(lambda value=1.0: far_apart(value=value, far=-9))
    assert lab.run(value=2.0).max_error[0] == 1
    (field,) = lab.measurements[0].fields
    assert field.window.starts[0] == -9 and all(each.total is None for each in field.activity.values())


def test_scattered_values_against_an_array_and_across_the_whole_range_of_indices():
    def compare(a, b):
        return Comparison(a, b).agreement

    def cells(*entries):
        return Scattered((2, 1), np.array([[at, 0] for at, _ in entries]), np.array(entries)[:, 1])

    array = np.array([[0], [3]])
    assert compare(cells((1, 3)), array).matches and compare(array, cells((1, 3))).matches
    assert compare(array, cells((1, 3), (-1, 5))) == (False, 5)
    corners = np.array([[-1, -1, -1], [1, 1, 1], [1, -1, 1]]) << 30
    a, b = (Scattered((1, 1, 1), corners[order], np.arange(3)[order]) for order in ([0, 1, 2], [2, 0, 1]))
    assert compare(a, b).matches
    assert not compare(a, Scattered((1, 1, 1), corners[::-1], np.arange(3))).matches


def stale_lists(monkeypatch):
    """Gets, at the start and at the end of each sample, whether the first sparse node has changed."""
    flags, run = [], Trial._run

    def changed(trial):
        trees = [storage for storage in trial.outcome.storages if storage.heap]
        return [int(t.for_reading().view(np.int32)[t.heap.record_word(1, Record.CHANGED)]) for t in trees]

    def watched(trial):
        before, seconds = changed(trial), run(trial)
        flags.extend(zip(before, changed(trial), strict=True))
        return seconds

    monkeypatch.setattr(Trial, "_run", watched)
    return flags


def test_every_sample_activates_anew_and_an_outer_tree_is_restored(monkeypatch):
    x, flags = ti.field(ti.i32), stale_lists(monkeypatch)
    block = ti.root.pointer(ti.i, 8)
    block.dense(ti.i, 4).place(x)

    @ti.kernel
    def write():
        x[9] = 1

    lab = quiet_lab(lambda: write)
    block.deactivate_all()
    x[30] = 2
    lab.run(without="vectorize")
    assert all_right(lab) and set(flags) == {(0, 1)}
    assert np.flatnonzero(byte_offsets(x) >= 0).tolist() == [28, 29, 30, 31]


@pytest.mark.parametrize("layout", ["pointer:4", "bitmasked:4", "vdb"])
def test_no_sample_starts_with_lists_to_rebuild(layout, monkeypatch):
    def setup():
        x = ti.field(ti.f32, shape=(8, 8))
        x[1, 1] = 1

        @ti.kernel
        def grow():
            for i, j in x:
                x[i, j] *= 2

        return grow

    flags = stale_lists(monkeypatch)
    quiet_lab(setup).run(layout=layout)
    assert set(flags) == {(0, 0)}


def test_deactivating_all_nodes_spares_the_trees_of_other_runs():
    def setup():
        ti.deactivate_all_snodes()
        x = ti.field(ti.i32)
        ti.root.pointer(ti.i, 4).dense(ti.i, 16).place(x)
        x[3] = 1

        @ti.kernel
        def increment():
            for i in x:
                x[i] += 1

        def step():
            assert x[3] == 1
            increment()
            ti.deactivate_all_snodes()

        return step

    lab = quiet_lab(setup)
    alone = lab.results.memory_bytes[0]
    bystander = ti.field(ti.i32)
    ti.root.pointer(ti.i, 4).place(bystander)
    bystander[1] = 5
    lab.run(without="vectorize")
    assert all_right(lab) and lab.results.memory_bytes.tolist() == [alone, alone]
    assert bystander[1] == 5
    ti.deactivate_all_snodes()
    assert bystander[1] == 0


def test_deactivating_all_nodes_spares_the_fields_of_a_preset():
    def setup():
        x = ti.field(ti.i32, shape=8)
        x[3] = 1
        return ti.deactivate_all_snodes

    assert quiet_lab(setup).run(layout="pointer:4").matches[0]


def test_a_large_and_nearly_full_field_is_compared_cell_by_cell():
    def setup(last=1):
        x = ti.field(ti.i32, shape=(2048, 2560))
        x.fill(1)

        def step():
            x[2047, 2559] = last

        return step

    lab = quiet_lab(setup)
    assert lab.sweep(layout="pointer:16", last=[1, 4]).max_error.tolist() == [0, 3]


def test_a_bitmasked_root_takes_only_the_pages_that_hold_something():
    x = ti.field(ti.f32)
    ti.root.bitmasked(ti.ijk, (64, 128, 128)).morton().dense(ti.ijk, (8, 4, 4)).place(x)  # 512 MiB
    x[100, 200, 300] = 1
    assert 2 * 4096 <= occupied_bytes(x.storage) <= 4 * 4096
    before, saved = psutil.Process().memory_info().rss, Snapshot([Tree(x.storage)])
    x[100, 200, 300], x[500, 1, 2] = 5, 6
    assert list(saved.changed())
    saved.restore()
    assert not list(saved.changed())
    assert psutil.Process().memory_info().rss - before < 64 << 20
    assert (x[100, 200, 300], x[500, 1, 2]) == (1, 0)
    assert len(active_cells(x.storage.for_reading(), x.placement).addresses) == 128


def test_memory_follows_the_active_blocks():
    def setup(blocks=10):
        x = ti.field(ti.f32)
        ti.root.pointer(ti.i, 1024).dense(ti.i, 256).place(x)
        for block in range(blocks):
            x[256 * block] = 1
        return lambda: None

    lab = quiet_lab(setup)
    lab.run(blocks=110)
    few, many = lab.results.memory_bytes
    assert many - few == 100 * (1024 + 1024 // 64)  # Each line of a block also has a mark.


TREES = {
    "pointer": lambda: ti.root.dense(ti.i, 2).pointer(ti.ij, (3, 5)).morton().dense(ti.ij, 3).morton(),
    "bitmasked": lambda: ti.root.bitmasked(ti.ij, (6, 7)).pointer(ti.j, 2).bitmasked(ti.ij, (3, 2)).morton(),
    "hash": lambda: ti.root.pointer(ti.i, 2).hash(ti.ij, (9, 15)).bitmasked(ti.j, 1),
    "dynamic": lambda: ti.root.hash(ti.i, 18).dynamic(ti.j, 15, chunk_size=4),
}


@pytest.mark.parametrize("tree", TREES)
def test_the_cells_read_from_the_bytes_are_those_that_a_loop_visits(tree):
    other, x, visited = ti.field(ti.u8), ti.field(ti.i32), np.zeros((40, 40), np.int32)
    node = TREES[tree]().place(other, x, offset=(-1, 2))
    values = np.random.default_rng(0).integers(-20, 8, x.shape).clip(0)
    x.from_numpy(values)

    @ti.kernel
    def visit(out: ti.types.ndarray()):
        for i, j in x:
            out[i + 1, j - 2] = 1

    visit(visited)
    cells = active_cells(x.storage.for_reading(), x.placement)
    assert sorted(cells.positions.tolist()) == np.argwhere(visited).tolist()
    held = x.storage.for_reading().view(np.int32)[cells.addresses // 4]
    assert np.array_equal(held, values[tuple(cells.positions.T)])
    node.parent(2 if tree != "dynamic" else 1).deactivate_all()
    assert not len(active_cells(x.storage.for_reading(), x.placement).addresses)


def stencil(hinted=True):
    u, v = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.ij, 4).dense(ti.ij, 4).place(u, v)
    v[5, 5] = 1

    @ti.kernel
    def shift():
        if ti.static(hinted):
            ti.block_local(v)
        for i, j in u:
            u[i, j] = v[i - 1, j] + v[i, j + 2]

    return shift


def test_bls_gives_the_footprint():
    lab = quiet_lab(stencil)
    lab.sweep(bls=["off", "on", "auto"])
    assert all_right(lab) and lab.results.bls.tolist() == ["on", "off", "auto"]
    notes = [" ".join(each.kernels[0].notes) for each in lab.measurements]
    assert ["120 bytes" in each for each in notes] == [True, False, True]


def test_bls_says_when_it_cannot_matter():
    lab = quiet_lab(lambda: stencil(hinted=False))
    with pytest.warns(UserWarning, match="no loop of the step has ti.block_local"):
        lab.run(bls="off")
    assert not lab.why_inert("bls")


def test_sparse_layouts_on_cuda(cuda):
    lab = quiet_lab(doubling)
    lab.sweep(layout=["pointer:8", "spgrid"])
    assert all_right(lab)
