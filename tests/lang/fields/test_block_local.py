"""Caching hints change no result, and activate nothing more, on any back end."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labkit as ti
from labkit.profiling.counters import count
from labkit.runtime import config
from labkit.runtime.launch_hook import observing
from tests.compiler.stages import options
from tests.cuda.conftest import Programs

TREES = {
    "dense": lambda axes, n, size: ti.root.dense(axes, n).dense(axes, size),
    "morton": lambda axes, n, size: ti.root.dense(axes, n).morton().dense(axes, size).morton(),
    "pointer": lambda axes, n, size: ti.root.pointer(axes, n).dense(axes, size),
    "bitmasked blocks": lambda axes, n, size: ti.root.bitmasked(axes, n).dense(axes, size),
    "bitmasked cells": lambda axes, n, size: ti.root.pointer(axes, n).bitmasked(axes, size),
    "hash": lambda axes, n, size: ti.root.hash(axes, n).dense(axes, size),
    "deep": lambda axes, n, size: ti.root.pointer(axes, n).pointer(axes, 1).dense(axes, size),
}


def active_cells(field):
    box = ti.field(ti.i32, field.shape, offset=field.scalar_fields()[0].placement.origin)

    @ti.kernel
    def mark():
        for cell in ti.grouped(box):
            box[cell] = ti.is_active(field, cell)

    with config.using(config.Config()):
        mark()
    return box.to_numpy()


@st.composite
def problems(draw):
    ndim = draw(st.sampled_from([2, 2, 1, 3]))
    offsets = st.lists(st.tuples(*[st.integers(-2, 2)] * ndim), min_size=2, max_size=5, unique=True)
    return {
        "ndim": ndim,
        "trees": [draw(st.sampled_from(list(TREES))) for _ in range(2)],
        "size": draw(st.tuples(*[st.sampled_from([4, 2, 3])] * ndim)),
        "origin": draw(st.sampled_from([0, -1])),
        "reads": draw(offsets),
        "adds": draw(offsets),
        "drift": draw(st.integers(0, 3)),  # Beyond 1, the kernel's assumption is false for some cells.
        "block_dim": draw(st.sampled_from([None, 5, 64])),
        "seed": draw(st.integers(0, 99)),
    }


def solve(bls, ndim, trees, size, origin, reads, adds, drift, block_dim, seed):
    """A stencil, a scatter and a reduction in one loop."""
    a, b, c = ti.field(ti.i32), ti.field(ti.i32), ti.Vector.field(2, ti.i32)
    axes, first = ti.axes(*range(ndim)), [origin * n for n in size]
    TREES[trees[0]](axes, 3, size).place(a, b, offset=first)
    TREES[trees[1]](axes, 7, size).place(c, offset=[at - 2 * n for at, n in zip(first, size, strict=True)])
    random = np.random.default_rng(seed)
    for cell in random.integers(0, a.shape, (12, ndim)):
        a[tuple(cell + first)] = int(random.integers(1, 50))

    @ti.kernel
    def step() -> int:
        total = 0
        ti.loop_config(block_dim=block_dim)
        if ti.static(bls != "auto"):
            ti.block_local(a, c)
        for cell in ti.grouped(a):
            if cell.sum() % 5 == 3:
                continue
            value = 0
            for at in ti.static(range(len(reads))):
                value += (at + 1) * a[cell + ti.Vector(reads[at])]
            b[cell] = value
            total += value
            target = cell
            if ti.static(drift):
                target[0] = ti.assume_in_range(cell[0] + value % drift, cell[0], 0, 1)
            if a[cell]:
                for offset in ti.static(adds):
                    c[target + ti.Vector(offset)] += ti.Vector([value % 3 - 1, 0])
        return total

    with options(bls=bls, threads=2):
        return step(), b.to_numpy(), c.to_numpy(), active_cells(c)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)  # The interpreter ignores hints.
@settings(max_examples=4)
@given(problem=problems())
def test_off_on_and_auto_agree(backend, problem):
    expected = solve("off", **problem)
    for bls in ("on", "auto"):
        np.testing.assert_equal(solve(bls, **problem), expected)


def test_particle_to_grid_and_back(backend):
    """The `misplaced` particles are in the wrong block's list, so that the assumption is false for them."""
    particles, misplaced = 300, 40
    mass, velocity, ids = ti.field(ti.f32), ti.Vector.field(2, ti.f32), ti.field(ti.i32)
    blocks = ti.root.pointer(ti.ij, 8)
    blocks.dense(ti.ij, 4).place(mass)
    blocks.dense(ti.ij, 4).place(velocity)
    blocks.dynamic(ti.k, 1024, chunk_size=16).place(ids)
    cells, gathered = ti.Vector.field(2, ti.i32, particles), ti.field(ti.f32, particles)
    positions = np.random.default_rng(0).integers(5, 18, (particles, 2), dtype=np.int32)
    cells.from_numpy(positions)

    @ti.func
    def cell_of(p, entry):
        corner = ti.rescale_index(ids, mass, entry)
        return ti.Vector([ti.assume_in_range(cells[p][d], corner[d], 0, 1) for d in ti.static(range(2))])

    @ti.kernel
    def transfer():
        for p in cells:
            ti.append(ids.parent(), cells[p] // 4 + 2 * (p < misplaced), p)
        ti.block_local(mass, velocity)
        for entry in ti.grouped(ids):
            base = cell_of(ids[entry], entry)
            for offset in ti.static(ti.grouped(ti.ndrange(3, 3))):
                mass[base + offset] += 1
                velocity[base + offset] += offset
        ti.block_local(mass)
        for entry in ti.grouped(ids):
            base = cell_of(ids[entry], entry)
            for offset in ti.static(ti.grouped(ti.ndrange(3, 3))):
                gathered[ids[entry]] += mass[base + offset]

    with observing(programs := Programs()):
        transfer()

    masses, velocities = np.zeros((32, 32)), np.zeros((32, 32, 2))
    touched = [(tuple((positions + offset).T), offset) for offset in np.ndindex(3, 3)]
    for at, offset in touched:
        np.add.at(masses, at, 1)
        np.add.at(velocities, at, offset)
    assert np.array_equal(mass.to_numpy(), masses) and np.array_equal(velocity.to_numpy(), velocities)
    assert np.array_equal(gathered.to_numpy(), sum(masses[at] for at, _ in touched))
    active = masses.reshape(8, 4, 8, 4).any((1, 3))
    active[tuple((positions[:misplaced] // 4 + 2).T)] = True
    assert np.array_equal(active_cells(mass)[::4, ::4], active)
    if backend != "interpreter":
        notes = "\n".join(note.text for note in programs.seen[0].executable.remarks)
        assert "`velocity` is cached for adding in 6 x 6 cells, 288 bytes" in notes
        assert "`mass` is cached for reading in 6 x 6 cells, 144 bytes" in notes


def test_a_write_out_of_range_raises_at_its_line(backend):
    a, b = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.dense(ti.i, 4).dense(ti.i, 8).place(a, b)

    @ti.kernel
    def scatter():
        ti.block_local(b)
        for i in a:
            b[i] += 1
            b[i + 1] += 1

    with pytest.raises(IndexError, match=r"(?s)write to `b` at index \[32\].*b\[i \+ 1\] \+= 1"):
        scatter()
        ti.sync()


def test_updates_that_add_nothing_still_activate(backend):
    a, b = ti.field(ti.i32), ti.field(ti.i32)
    ti.root.pointer(ti.i, 8).dense(ti.i, 8).place(a)
    ti.root.pointer(ti.i, 64).dense(ti.i, 2).place(b)
    a[19] = 1

    @ti.kernel
    def scatter():
        ti.block_local(b)
        for i in a:
            if a[i]:
                for offset in ti.static([0, 1, 2, 3, 4, 5, 6, 11]):
                    b[i + offset] += 0

    scatter()

    assert np.flatnonzero(active_cells(b)).tolist() == [*range(18, 26), 30, 31]


@pytest.mark.parametrize("arch", ["cpu", "cuda"])
def test_counters_see_the_fill_and_on_the_cpu_the_tile(arch):
    a, b = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.dense(ti.ij, 4).dense(ti.ij, 8).place(a, b)

    @ti.kernel
    def stencil():
        ti.block_local(a)
        for i, j in a:
            b[i, j] = a[i - 1, j] + a[i, j] + a[i + 1, j]

    got = count(stencil, arch=arch, source="simulated").fields.set_index("field")

    cells, halos = 32 * 32, 6 * 32  # No read is made beyond the field's edge.
    assert got.loads.to_dict() == {"a": cells + halos, "b": 0} | (
        {"a (tile)": 3 * cells} if arch == "cpu" else {"a (shared)": 0}
    )
    assert got.stores.b == cells


def test_blocks_of_an_unbounded_domain_with_random_numbers(backend):
    def solve(bls):
        ti.init(random_seed=1)
        a, b = ti.field(ti.i32), ti.field(ti.i32)
        ti.root.hash(ti.i, 4).dense(ti.i, 4).place(a, b)
        for at in (-(10**9), -1, 7, 10**9):
            a[at] = 5

        @ti.kernel
        def spread():
            ti.block_local(a, b)
            for i in a:
                for step in ti.static((-1, 1)):
                    b[i + step] += a[i - step] + ti.random(ti.i32) % 9

        with options(bls=bls):
            spread()
        return [b[at + step] for at in (-(10**9), -1, 7, 10**9) for step in range(-5, 6)]

    assert solve("on") == solve("off")
