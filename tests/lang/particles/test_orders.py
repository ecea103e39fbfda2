import collections
import gc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labkit as ti
from labkit.lang.particles import permutation
from labkit.profiling import Experiment
from labkit.runtime import config
from labkit.runtime.program import Program

quant = ti.types.quant


def by_cell(cells):
    return np.lexsort(cells.reshape(len(cells), -1).T[::-1])


def in_blocks(cells):
    order, seen, ranks = by_cell(cells), collections.Counter(), []
    for cell in cells.reshape(len(cells), -1)[order].tolist():
        ranks.append(seen[tuple(cell)])
        seen[tuple(cell)] += 1
    return order[np.argsort(ranks, kind="stable")]


def filled(values, **options):
    dtype = {"float32": ti.f32, "float64": ti.f64, "int32": ti.i32}[values.dtype.name]
    shape = {"shape": len(values), **options}
    made = ti.field(dtype, **shape) if values.ndim == 1 else ti.Vector.field(values.shape[1], dtype, **shape)
    made.from_numpy(values)
    return made


def numbered(count, **options):
    return filled(np.arange(count, dtype=np.int32), **options)


def scattered(count, axes=2, side=6):
    return np.random.default_rng(0).uniform(-side / 2, side / 2, (count, axes)).astype(np.float32)


def test_blocking_takes_the_first_of_every_cell_and_then_the_second():
    x = filled(np.array([2.1, 0.1, 0.2, 1.1, 2.2, 0.3], np.float32))
    ti.particles.block(x, cell_size=1)
    assert x.to_numpy() == pytest.approx([0.1, 1.1, 2.1, 0.2, 2.2, 0.3])
    ti.particles.sort(x, cell_size=1)
    assert x.to_numpy() == pytest.approx([0.1, 0.2, 0.3, 1.1, 2.1, 2.2])


def test_every_back_end_gives_the_same_orders(backend):
    points = scattered(300)
    x, ids = filled(points), numbered(300)
    ti.particles.block(x, ids, cell_size=(1, 2), origin=0.5)
    order = in_blocks(np.floor((points.astype(float) - 0.5) / (1, 2)))
    assert (ids.to_numpy() == order).all() and (x.to_numpy() == points[order]).all()
    ti.particles.shuffle(x, ids, seed=1)
    with config.using(config.Config()):
        ti.particles.shuffle(on_cpu := numbered(300), seed=1)
    assert (ids.to_numpy() == order[on_cpu.to_numpy()]).all()


@pytest.fixture(scope="module")
def roomy():
    return ti.Vector.field(3, ti.f64, shape=3000), ti.field(ti.i32, shape=3000)


@given(st.integers(0, 3000), st.sampled_from([0, 2, 20, 3000, 2e6]), st.integers(0, 99), st.booleans())
def test_any_count_and_any_span_of_cells_agree_with_numpy(roomy, count, side, seed, blocks):
    (x, ids), points = roomy, np.random.default_rng(seed).uniform(-side / 2, side / 2, (3000, 3))
    points[count:] = np.nan
    x.from_numpy(points)
    ids.from_numpy(np.arange(3000, dtype=np.int32))
    (ti.particles.block if blocks else ti.particles.sort)(x, ids, cell_size=1, count=count)
    order = (in_blocks if blocks else by_cell)(np.floor(points[:count])) if count else []
    assert ids.to_numpy().tolist() == [*order, *range(count, 3000)]
    np.testing.assert_array_equal(x.to_numpy(), points[ids.to_numpy()])


def test_a_shuffle_is_a_permutation_without_a_pattern():
    ids = numbered(20_000)
    ti.particles.shuffle(ids)
    first = ids.to_numpy()
    assert (np.sort(first) == np.arange(20_000)).all()
    assert abs(np.corrcoef([np.arange(20_000), first, np.roll(first, 1)])[1, ::2]).max() < 0.03
    ids.from_numpy(np.arange(20_000, dtype=np.int32))
    ti.particles.shuffle(ids, seed=2**70)
    assert (ids.to_numpy() == first).sum() < 10


def test_every_kind_of_field_moves_once_with_its_derivatives():
    count, rng = 70, np.random.default_rng(0)
    members = {"x": ti.math.vec2, "stress": ti.types.matrix(5, 4, ti.f32), "flag": ti.u1, "tiny": ti.i8}
    struct = ti.Struct.field(members, shape=count, needs_grad=True)
    half, wide = ti.field(ti.f16, shape=count, needs_dual=True), ti.field(ti.i64, shape=count)
    array, ids = ti.ndarray(ti.math.vec3, count, needs_grad=True), numbered(count)
    parts = [*struct.field_dict.values(), struct.grad.stress, half, half.dual, wide, array, array.grad]
    for part in parts:
        empty = part.to_numpy()
        part.from_numpy(rng.integers(0, 2 if empty.dtype == bool else 9, empty.shape).astype(empty.dtype))
    before = [part.to_numpy() for part in parts]
    ti.particles.sort(struct.x, struct, half, wide, wide, array, ids, cell_size=2)
    order = by_cell(before[0] // 2)
    for part, values in zip(parts, before, strict=True):
        assert (part.to_numpy() == values[order]).all()


@pytest.mark.parametrize("offset", [0, -8])
def test_fields_in_blocks_and_a_neighbour_that_stays(offset):
    x, ids, other = ti.Vector.field(2, ti.f32), ti.field(ti.i32), ti.field(ti.i32)
    blocks = ti.root.dense(ti.i, 25)
    blocks.dense(ti.i, 4).place(x, other, offset=offset)
    blocks.dense(ti.i, 4).place(ids, offset=offset)
    x.from_numpy(points := scattered(100))
    for each in (ids, other):
        each.from_numpy(np.arange(100, dtype=np.int32))
    ti.particles.sort(x, ids, cell_size=1, count=90)
    assert ids.to_numpy().tolist() == [*by_cell(np.floor(points[:90])), *range(90, 100)]
    assert (x.to_numpy() == points[ids.to_numpy()]).all() and (other.to_numpy() == np.arange(100)).all()


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_quantized_fields_keep_their_bits(backend):
    count, rng = 64, np.random.default_rng(0)
    shared = ti.Vector.field(2, quant.float(exp=5, frac=9))
    fine, stays = ti.field(quant.int(31, False)), ti.field(quant.int(6))
    word = ti.BitpackedFields(64)
    word.place(shared, shared_exponent=True)
    word.place(stays, fine)
    ti.root.dense(ti.i, count).place(word)
    nibbles, ids = ti.field(quant.int(4)), numbered(count)
    ti.root.dense(ti.i, 8).quant_array(ti.i, 8, max_num_bits=32).place(nibbles)
    shared.from_numpy(rng.normal(size=(count, 2)) * 10.0 ** rng.integers(-2, 2, (count, 1)))
    fine.from_numpy(rng.integers(0, 2**31, count))
    stays.from_numpy(np.arange(count) - 32)
    nibbles.from_numpy(rng.integers(-8, 8, count))
    before = [each.to_numpy() for each in (shared, fine, nibbles)]
    ti.particles.shuffle(shared, fine, nibbles, ids, count=61)
    assert (ids.to_numpy()[:61] != np.arange(61)).sum() > 50
    for each, values in zip((shared, fine, nibbles), before, strict=True):
        assert (each.to_numpy() == values[ids.to_numpy()]).all()
    assert (stays.to_numpy() == np.arange(count) - 32).all()
    with pytest.raises(ValueError, match="share an exponent"):
        ti.particles.shuffle(ids, shared.get_scalar_field(0))


def test_a_fixed_point_position_keeps_digits_that_its_compute_type_lacks():
    x = ti.field(quant.fixed(32, signed=False, max_value=4.0), shape=50)
    codes = np.random.default_rng(0).integers(0, 2**32 - 2**10, 50, dtype=np.uint32)
    x.fill(0)
    words = x.storage.for_reading().view(np.uint32)[:50]
    words[:] = codes
    cells = np.floor(x.to_numpy())
    ti.particles.sort(x, cell_size=1)
    assert (words == codes[by_cell(cells)]).all()


@pytest.mark.parametrize(
    ("backend", "kind"), [("cpu", "dynamic"), ("cpu", "pointer"), ("cuda", "bitmasked")], indirect=["backend"]
)
def test_the_particles_of_a_sparse_field_are_its_active_cells(backend, kind):
    x, ids = ti.field(ti.f32), numbered(64)
    getattr(ti.root, kind)(ti.i, 64).place(x)
    active = list(range(20)) if kind == "dynamic" else list(range(3, 63, 3))
    for k, p in enumerate(active):
        x[p] = 19 - k

    @ti.kernel
    def sum_of_indices() -> int:
        total = 0
        for p in x:
            total += p
        return total

    ti.particles.sort(x, ids, cell_size=1)
    assert x.to_numpy()[active].tolist() == list(range(20)) and sum_of_indices() == sum(active)
    expected = np.arange(64)
    expected[active] = active[::-1]
    assert (ids.to_numpy() == expected).all()


def test_sparse_fields_must_be_active_together():
    x, y = ti.field(ti.f32), ti.field(ti.f32)
    for each in (x, y):
        ti.root.bitmasked(ti.i, 8).place(each)
    ti.particles.shuffle(x, y)
    x[1], x[2], y[1], y[3] = 2, 1, 5, 6
    with pytest.raises(ValueError, match="same active cells"):
        ti.particles.sort(x, y, cell_size=1)
    x[3], y[2] = 0, 7
    ti.particles.sort(x, y, cell_size=1)
    assert y.to_numpy()[1:4].tolist() == [6, 7, 5]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e30])
def test_a_lost_particle_is_named_and_nothing_moves(bad):
    points = scattered(50)
    points[[17, 30], 1] = bad
    x, ids = filled(points), numbered(50)
    with pytest.raises(ValueError, match="particle 17 is at"):
        ti.particles.block(x, ids, cell_size=1)
    np.testing.assert_array_equal(x.to_numpy(), points)
    assert (ids.to_numpy() == np.arange(50)).all()


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: ti.particles.shuffle(x, numbered(9)), ValueError, r"\(10,\) and \(9,\)"),
        (lambda x: ti.particles.shuffle(x, numbered(10, offset=1)), ValueError, r"from \(1,\)"),
        (lambda x: ti.particles.shuffle(ti.field(ti.f32, shape=(2, 5))), ValueError, "one axis"),
        (lambda x: ti.particles.shuffle(x, ti.field(ti.f32)), ti.TaichiRuntimeError, "not been placed"),
        (lambda x: ti.particles.shuffle(x, np.zeros(10)), TypeError, "not in `ndarray`"),
        (lambda x: ti.particles.shuffle(), TypeError, "no fields"),
        (lambda x: ti.particles.shuffle(x, count=11), ValueError, "length of 10"),
        (lambda x: ti.particles.shuffle(x, count=-1), ValueError, "length of 10"),
        (lambda x: ti.particles.shuffle(x, seed=-1), ValueError, "seed"),
        (lambda x: ti.particles.sort(x, cell_size=0), ValueError, "positive"),
        (lambda x: ti.particles.sort(x, cell_size=(1, 1)), ValueError, "3 of them"),
        (lambda x: ti.particles.sort(x, cell_size=1, origin=np.nan), ValueError, "finite"),
        (lambda x: ti.particles.sort(x, cell_size=1e-8), ValueError, "more than 2.64"),
        (lambda x: ti.particles.sort(ti.Matrix.field(2, 2, ti.f32, 10), x, cell_size=1), TypeError, "first"),
    ],
)
def test_a_mistake_is_named_and_nothing_moves(call, error, text):
    x = filled(points := scattered(10, axes=3))
    with pytest.raises(error, match=text):
        call(x)
    assert (x.to_numpy() == points).all()


def test_it_is_refused_while_a_tape_records():
    x, loss = numbered(4), ti.field(ti.f32, shape=(), needs_grad=True)
    with pytest.raises(ti.TaichiRuntimeError, match="derivative"), ti.ad.Tape(loss):
        ti.particles.shuffle(x)


def test_an_interrupt_waits_until_every_field_has_moved(monkeypatch):
    ids, wide = numbered(40), filled(np.arange(40.0))
    launch, interrupted = Program.launch, set()

    def launch_and_interrupt(program, params, arrays):
        if program.name.endswith("_particles") and program not in interrupted:
            interrupted.add(program)
            launch(program, params, arrays)
            raise KeyboardInterrupt
        return launch(program, params, arrays)

    monkeypatch.setattr(Program, "launch", launch_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        ti.particles.shuffle(ids, wide)
    assert len(interrupted) == 4 and (ids.to_numpy() == wide.to_numpy()).all()
    assert sorted(ids.to_numpy()) == list(range(40)) != ids.to_numpy().tolist()


def test_fields_stay_on_the_gpu(emulator):
    x = filled(scattered(2000))
    ti.particles.block(x, cell_size=1)
    emulator.counts.clear()
    ti.particles.block(x, cell_size=1)
    assert emulator.counts["downloaded"] + emulator.counts["uploaded"] < 500, (
        "the positions take 16,000 bytes"
    )


def test_the_staging_rows_are_freed_with_the_fields():
    x, known = numbered(10), set(permutation._plans)
    ti.particles.shuffle(x)
    (staging,) = (weakref.ref(plan.staging) for key, plan in permutation._plans.items() if key not in known)
    del x
    gc.collect()
    assert staging() is None


def test_the_lab_undoes_it_and_gets_one_result_in_every_layout():
    points = scattered(200)
    earlier = numbered(200)

    def set_up():
        x = filled(points)
        return lambda: ti.particles.block(x, earlier, cell_size=1)

    lab = Experiment(set_up, counters="off")
    for layout in ("as_written", "aosoa:8", "pointer:8"):
        lab.run(layout=layout)
    assert lab.results.error.isna().all() and lab.results.matches.all() and len(lab.results) == 3
    assert (earlier.to_numpy() == in_blocks(np.floor(points))).all(), "as after one run"
