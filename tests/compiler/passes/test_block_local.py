"""The form of block-local storage: footprints, refusals and the loops around a block."""

import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch, options


def blocked(*fields, kind="dense", blocks=4, size=4):
    getattr(ti.root, kind)(ti.ij, blocks).dense(ti.ij, size).place(*fields)
    return fields


def filled(a):
    values = np.random.default_rng(0).integers(1, 100, (*a.shape, *a.element_shape))
    a.from_numpy(values.astype(a.dtype.numpy))
    return values


@pytest.fixture
def pair():
    a, b = blocked(ti.field(ti.f32), ti.field(ti.f32))
    return a, b, filled(a)


def cell_loop(launch):
    """The nested loop that holds the user's body."""
    return launch.ir("blocks cached").partition(".block threads=1")[2].partition("      parallel")[0]


def test_the_footprint_is_the_box_around_the_accesses(pair):
    a, b, values = pair

    @ti.kernel
    def stencil():
        ti.block_local(a)
        for i, j in a:
            b[i, j] = a[i - 1, j] + a[i, j + 2]

    launch = Launch(stencil)

    assert "block_local: `a` is cached for reading in 5 x 6 cells, 120 bytes" in launch.notes
    assert "in 0:5, 0:6:" in launch.ir("blocks cached")
    assert cell_loop(launch).count("load @a'2[") == 2
    assert "load @a[" not in cell_loop(launch) and "if " not in cell_loop(launch)
    padded = np.pad(values, 2)
    assert np.array_equal(b.to_numpy(), padded[1:-3, 2:-2] + padded[2:-2, 4:])


@pytest.mark.parametrize(
    ("cells", "footprint"),
    [
        (lambda i, j, n: [(i // 2, j // 2 + 1)], "2 x 2"),
        (lambda i, j, n: [(2 * i, j), (2 * i + 1, j)], "8 x 4"),
        (lambda i, j, n: [(j, 3 - i), (j + 1, 3 - i)], "5 x 4"),
        (lambda i, j, n: [(i + n, j), (i + n + 1, j)], "5 x 4"),
        (lambda i, j, n: [(ti.max(i - 1, 0), j), (ti.min(i + 1, 15), j)], "6 x 4"),
        (lambda i, j, n: [(i, (j - 1) % 16), (i, (j + 1) % 16)], "4 x 6"),
        (lambda i, j, n: [(ti.cast(i, ti.i64) + 1, ti.cast(j, ti.u8))], "4 x 4"),
        (lambda i, j, n: [(ti.assume_in_range(i + j * n % 7, i, 0, 3), j)], "6 x 4"),
        (
            lambda i, j, n: [(ti.assume_in_range(i + ti.cast(j % n, ti.i64) * 2**16 * 2**16, i, 0, 1), j)],
            "4 x 4",
        ),
        (lambda i, j, n: [(i, j), (i + 1, j), (j * n, i)], "5 x 4"),
    ],
)
def test_footprints_of_other_indices(pair, cells, footprint):
    a, b, _ = pair

    @ti.kernel
    def stencil(n: int):
        ti.block_local(a)
        for i, j in a:
            for cell in ti.static(cells(i, j, n)):
                b[i, j] += a[cell]

    with options(bls="off"):
        stencil(3)
    expected = b.to_numpy()
    b.fill(0)

    assert f"reading in {footprint} cells" in Launch(stencil, 3).notes
    assert np.array_equal(b.to_numpy(), expected)


def test_inner_loops_and_vector_fields():
    a, b = blocked(ti.Vector.field(3, ti.f32), ti.Vector.field(3, ti.f32))
    padded = np.pad(filled(a), [(0, 40), (0, 0), (0, 0)])

    @ti.kernel
    def window():
        ti.block_local(a)
        for i, j in a:
            for k in range(40):
                b[i, j] += a[i + k, j]

    assert "`a` is cached for reading in 43 x 4 cells, 2,064 bytes" in Launch(window).notes
    assert np.array_equal(b.to_numpy(), sum(padded[k : k + 16] for k in range(40)))


def test_sums_go_to_a_private_tile_and_activate_at_the_flush():
    (a,), (b,) = blocked(ti.field(ti.f32), kind="pointer"), blocked(ti.field(ti.f32), kind="pointer")
    a[5, 7] = 2

    @ti.kernel
    def scatter():
        ti.block_local(b)
        for i, j in a:
            b[i, j] += a[i, j]
            b[i, j + 1] += a[i, j]

    launch = Launch(scatter)

    assert "`b` is cached for adding in 4 x 5 cells, 80 bytes" in launch.notes
    assert cell_loop(launch).count("atomic add contended=False @b") == 2
    assert "activate" not in cell_loop(launch)
    assert launch.ir("blocks cached").count("activate") == 1
    assert (b[5, 7], b[5, 8], b.to_numpy().sum()) == (2, 2, 4)


def test_activation_stays_in_the_loop_if_an_uncached_write_relies_on_it():
    (a,), (b, c) = blocked(ti.field(ti.i32)), blocked(ti.field(ti.i32), ti.field(ti.i32), kind="pointer")

    @ti.kernel
    def scatter():
        ti.block_local(b)
        for i, j in a:
            if j < 15:
                b[i, j] += 1
                b[i, j + 1] += 1
                c[i, j] = 7

    assert "each update of `b` still activates its cell" in Launch(scatter).notes
    assert (b.to_numpy().sum(), c.to_numpy().sum()) == (2 * 16 * 15, 7 * 16 * 15)


def test_off_ignores_hints_and_auto_finds_what_is_reused():
    a, b, c = blocked(ti.field(ti.f32), ti.field(ti.f32), ti.field(ti.f32), size=8)

    @ti.kernel
    def laplace(hint: ti.template()):
        if ti.static(hint):
            ti.block_local(a)
        for i, j in a:
            b[i, j] = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1] + c[i, j]

    off, plain, auto = (
        Launch(laplace, True, bls="off"),
        Launch(laplace, False),
        Launch(laplace, False, bls="auto"),
    )

    assert off.ir("vectorized") == plain.ir("vectorized")
    assert "`a` is not cached, because block-local storage is off" in off.notes
    assert "blocks cached" not in plain.listings
    assert "`a` is cached for reading in 10 x 10 cells" in auto.notes and "`c`" not in auto.notes


@pytest.mark.parametrize("hinted", [True, False], ids=["hinted", "auto"])
def test_a_tile_that_is_too_large_gives_its_size(hinted):
    a, b = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.ij, 2).dense(ti.ij, 128).place(a, b)

    @ti.kernel
    def blur():
        if ti.static(hinted):
            ti.block_local(a)
        for i, j in b:
            b[i, j] = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1] + a[i, j]

    notes = Launch(blur, bls="auto").notes
    assert (
        "`a` is not cached, because its tile of 130 x 130 cells does not fit: it needs 67,600 bytes" in notes
    )
    assert "`b` is not cached" not in notes


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("range", "the loop is over a range"),
        ("flat", "the loop follows `flat`, whose layout has no blocks"),
        ("serial", "the loop is serial"),
        ("reads and writes", "the loop neither only reads it nor only adds to it"),
        ("uses the sum", "the loop neither only reads it nor only adds to it"),
        ("owns", "the loop writes it"),
        ("unknown", "its indices are not known to stay within 45,056 bytes"),
        ("wide", "its tile of 204 x 204 cells does not fit"),
        ("deactivates", "the loop deactivates cells"),
        ("grows", "the loop may activate cells of `bits`"),
        ("unused", "no cell of it is accessed"),
    ],
)
def test_a_hint_that_does_not_apply_says_why(case, reason):
    a, b = blocked(ti.field(ti.i32), ti.field(ti.i32), kind="pointer")
    flat, bits = ti.field(ti.i32, (16, 16)), ti.field(ti.i32)
    ti.root.pointer(ti.ij, 4).bitmasked(ti.ij, 4).place(bits)
    domain = {"range": ti.ndrange(16, 16), "flat": flat, "grows": bits}.get(case, a)

    @ti.kernel
    def hinted():
        flat[0, 0] = bits[0, 0]
        ti.loop_config(serialize=ti.static(case == "serial"))
        ti.block_local(a)
        for i, j in domain:
            if ti.static(case == "reads and writes"):
                ti.atomic_add(a[i // 2, j], a[i, j])
            elif ti.static(case == "uses the sum"):
                b[i, j] = ti.atomic_add(a[i // 2, j], 1)
            elif ti.static(case == "owns"):
                a[i, j] += 1
            elif ti.static(case == "unknown"):
                b[i, j] = a[b[i, j], j]
            elif ti.static(case == "wide"):
                b[i, j] = a[i - 100, j - 100] + a[i + 100, j + 100]
            elif ti.static(case == "deactivates"):
                ti.deactivate(bits.parent(), [a[i, j], j])
            elif ti.static(case == "grows"):
                bits[i // 2, j] = a[i, j]
            else:
                b[i, j] = 1 if ti.static(case == "unused") else a[i, j]

    launch = Launch(hinted)

    assert f"is not cached, because {reason}" in launch.notes
    assert "tile" not in launch.listings["blocks cached"]


@pytest.mark.parametrize(
    ("hint", "problem"),
    [
        (lambda i: ti.block_local(3), "takes fields, not `int`"),
        (lambda i: ti.cache_read_only(i), "takes fields"),
        (lambda i: ti.assume_in_range(i * 0.5, i, 0, 1), "are integers"),
        (lambda i: ti.assume_in_range(ti.Vector([i, i]), i, 0, 1), "are integers"),
        (lambda i: ti.assume_in_range(i, i, 0, i), "known while compiling"),
        (lambda i: ti.assume_in_range(i, i, 2, 2), "is empty"),
    ],
)
def test_bad_hints_are_errors(hint, problem):
    @ti.kernel
    def hinted(i: int):
        hint(i)

    with pytest.raises(ti.TaichiCompilationError, match=problem):
        hinted(1)


def test_block_dim_still_counts_cells_on_the_cpu():
    a, b = blocked(ti.field(ti.f32), ti.field(ti.f32), blocks=64, size=8)

    @ti.kernel
    def shift():
        ti.block_local(a)
        for i, j in a:
            b[i, j] = a[i + 1, j]

    assert "chunks 4096_i64, 3_i64" in Launch(shift, block_dim=3 * 64).ir("vectorized")


def test_auto_leaves_a_short_list_alone():
    mass, ids = ti.field(ti.f32), ti.field(ti.i32)
    blocks = ti.root.pointer(ti.i, 8)
    blocks.dense(ti.i, 4).place(mass)
    blocks.dynamic(ti.j, 100).place(ids)

    @ti.kernel
    def deposit():
        for block, entry in ids:
            mass[ti.assume_in_range(ids[block, entry], 4 * block, 0, 4)] += 1

    notes = Launch(deposit, bls="auto").notes

    assert notes.count("is cached") == notes.count("`mass` is cached for adding in 4 cells") == 1
