"""On one thread a loop means what it means in order, and it is vector code wherever that is the same."""

import dataclasses

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.cpu.iteration_order import keep_iteration_order
from labkit.runtime import config
from tests.compiler.stages import Launch, rewritten
from tests.compiler.targets import AVX2
from tests.meshes import cube

N = 40
PROVED, TESTED, IN_ORDER = "proved", "tested", "in order"

SOURCE = """
x, y = (ti.field(ti.i32, (N, N)) for _ in range(2))
line, count = ti.field(ti.i32, N * N), ti.field(ti.i32, ())
solid, links = ti.field(ti.i32, (N, N)), ti.field(ti.i32, N * N)

@ti.func
def around(i, j):
    return x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]

@ti.kernel
def run(p: int, q: int):
"""

LOOPS = {
    "running sum": (IN_ORDER, "for i in range(1, N * N): line[i] += line[i - 1]"),
    "Gauss-Seidel": (IN_ORDER, "for i, j in x: x[i, j] = around(i, j) // 4"),
    "Gauss-Seidel inside borders": (
        IN_ORDER,
        "for i, j in x:\n if 0 < i < N - 1 and 0 < j < N - 1: x[i, j] = around(i, j) // 4",
    ),
    "two stores": (IN_ORDER, "for i in range(N):\n line[i] = i\n line[i + 1] = -i"),
    "tickets in a loop": (
        IN_ORDER,
        "for i in range(N):\n for k in range(3): line[ti.atomic_add(count[None], 1)] = i",
    ),
    "shift to the left": (PROVED, "for i in line: line[i] = line[i + 1]"),
    "row from the row above": (PROVED, "for i, j in x: x[i, j] += x[i - 1, j + 1]"),
    "long distance": (PROVED, "for i in line: line[i] += line[i - 64]"),
    "halves": (PROVED, "for i in range(N): line[i] += line[2 * N - 1 - i]"),
    "odd from even": (PROVED, "for i in range(N): line[2 * i + 1] = line[2 * i] + line[2 * i + 2]"),
    "time step": (PROVED, "for i in range(N): x[p, i] = x[p - 1, i + 1] + x[p - 1, i - 1]"),
    "flattened": (PROVED, "for i in range(N * N): x[i // N, i % N] = 2 * x[i // N, i % N]"),
    "scatter that adds": (PROVED, "for i in line:\n line[links[i]] += i\n line[links[i] // 2] += 1"),
    "scatter that stores": (PROVED, "for i in line: line[links[i] // 8] = i"),
    "marks": (PROVED, "for i in line:\n for k in range(3): line[links[i] // (k + 2)] = p"),
    "compaction": (PROVED, "for i in line:\n if links[i] % 3 == 0: line[ti.atomic_add(count[None], 1)] = i"),
    "red-black": (PROVED, "for i, j in x:\n if (i + j) % 2 == p: x[i, j] = around(i, j)"),
    "red-black by a constant": (PROVED, "for i, j in x:\n if (i + j) % 2 == 0: x[i, j] = around(i, j)"),
    "red-black by bits": (PROVED, "for i, j in x:\n if (i + j + p) & 1: x[i, j] = around(i, j)"),
    "red-black by continue": (
        PROVED,
        "for i, j in x:\n if (i + j) % 2 != p: continue\n x[i, j] = around(i, j)",
    ),
    "red-black by steps": (
        PROVED,
        "for i, k in ti.ndrange(N, N // 2):\n j = 2 * k + (i + p) % 2\n x[i, j] = around(i, j)",
    ),
    "red-black in fluid": (
        PROVED,
        "for i, j in x:\n if (i + j) % 2 == p and solid[i, j] == 0: x[i, j] = around(i, j)",
    ),
    "red-black, periodic": (
        PROVED,
        "for i, j in x:\n if (i + j) % 2 == p: x[i, j] = x[i, (j - 1) % N] + x[(i + 1) % N, j]",
    ),
    "red-black, clamped": (
        PROVED,
        "for i, j in x:\n if (i + j) % 2 == p: x[i, j] = x[i, max(j - 1, 0)] + x[min(i + 1, N - 1), j]",
    ),
    "red-black by xor": (TESTED, "for i, j in x:\n if (i ^ j) & 1: x[i, j] = around(i, j)"),
    "two times": (TESTED, "for i in range(N): x[p, i] = x[q, i - 1] + 1"),
    "two halves of time": (TESTED, "for i in range(N): x[p % 2, i] = x[(p + q) % 2, i - 1] + 1"),
    "run-time distance": (TESTED, "for i in line: line[i] += line[i - 7 * q]"),
    "walls": (TESTED, "for i, j in x:\n if solid[i, j]: x[i, j] = x[i, j - 1] + 1"),
    "histogram": (TESTED, "for i in line: line[links[i] // 4] = line[links[i] // 4] + 1"),
    "constraints": (
        TESTED,
        "for e in range(N * N - 1):\n a, b = links[e], links[(e * 7) % N]\n d = (line[a] - line[b]) // 2\n"
        " line[a] -= d\n line[b] += d",
    ),
    "loads around a store": (
        TESTED,
        "for i in range(N):\n y[0, i] = line[links[i] % 20]\n if i % 2: line[i // 2] = i\n"
        " y[1, i] = line[links[i] % 20]",
    ),
    "first maximum": (
        TESTED,
        "for i in line:\n if line[i] > count[None]:\n  count[None] = line[i]\n  y[0, 0] = i",
    ),
}


def _program(run_cell, loop):
    program = run_cell(SOURCE + "".join(f"    {line}\n" for line in loop.splitlines()), {"N": N})
    rng = np.random.default_rng(0)
    for name in ("x", "line"):
        program[name].from_numpy(rng.integers(0, 99, program[name].shape))
    program["solid"].from_numpy(rng.random((N, N)) < 0.2)
    program["links"].from_numpy(rng.permutation(N * N))
    return program


def _state(program):
    return [program[name].to_numpy().tolist() for name in ("x", "y", "line", "count")]


def interpreting():
    return config.using(dataclasses.replace(config.current(), backend="interpreter"))


def outcome(launch):
    if "runs in order, without vectors" in launch.notes:
        assert "x8 =" not in launch.ir("vectorized") and "x16 =" not in launch.ir("vectorized")
        return IN_ORDER
    assert "x8 =" in launch.ir("vectorized") or "x16 =" in launch.ir("vectorized")
    return TESTED if "each vector of them is tested" in launch.notes else PROVED


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_takes_effect_in_order(name, run_cell):
    expected, loop = LOOPS[name]
    program, reference = _program(run_cell, loop), _program(run_cell, loop)
    launch = Launch(program["run"], 1, 0, threads=1, target=AVX2)
    Launch(program["run"], 1, 1, threads=1)
    with interpreting():
        reference["run"](1, 0)
        reference["run"](1, 1)
    assert _state(program) == _state(reference)
    assert outcome(launch) == expected


@pytest.mark.parametrize(
    ("row", "heading"),
    [
        (
            "%old",
            [
                "  parallel ordered %i in 0:1000:",
                "    conflict_test x ((0 0)) per_launch 1_u1, 1_u1, %old, %new",
            ],
        ),
        ("%1", ["  parallel %i in 0:1000:"]),
    ],
    ids=["any row", "the row before"],
)
def test_only_rows_that_may_be_equal_are_tested(row, heading):
    before = f"""
        kernel step(%new: i32, %old: i32):
          @x: f32[0:9, 0:1000]
          task:
            %1: i32 = add %new, -1
            parallel %i in 0:1000:
              %2: i32 = add %i, -1
              %3: f32 = load @x[{row}, %2]
              store @x[%new, %i], %3
        """
    after = rewritten(before, keep_iteration_order)
    assert [line for line in after if "parallel" in line or "conflict" in line] == heading


@pytest.mark.parametrize("n", [2, 32, 33, 34, 1000])
def test_a_recurrence_is_right_at_every_length(n):
    x = ti.field(ti.i32, n)
    x.fill(1)

    @ti.kernel
    def scan():
        for i in range(1, n):
            x[i] += x[i - 1]

    Launch(scan)
    assert x.to_numpy().tolist() == list(range(1, n + 1))


def test_constraints_in_place_equal_the_same_loop_in_numpy():
    rng = np.random.default_rng(0)
    chain = np.stack([np.arange(99), np.arange(1, 100)], axis=1)
    edges = np.concatenate([chain, chain[::2], chain[1::2]])  # Lanes collide in the first part only.
    want = np.stack([np.arange(100.0), rng.normal(0, 0.3, 100)], axis=1)
    ends, x = ti.Vector.field(2, ti.i32, len(edges)), ti.Vector.field(2, ti.f64, 100)
    ends.from_numpy(edges)
    x.from_numpy(want)

    @ti.kernel
    def relax():
        for e in ends:
            a, b = ends[e]
            d = x[a] - x[b]
            move = 0.5 * (d.norm() - 1) * d.normalized()
            x[a] -= move
            x[b] += move

    assert outcome(Launch(relax, target=AVX2)) == TESTED
    for a, b in edges:
        move = 0.5 * (want[a] - want[b]) * (1 - 1 / np.linalg.norm(want[a] - want[b]))
        want[a], want[b] = want[a] - move, want[b] + move
    np.testing.assert_allclose(x.to_numpy(), want, atol=1e-12)


def test_a_dependence_between_rows_leaves_the_lanes_one_row_of_a_block():
    x = ti.field(ti.i32)
    ti.root.dense(ti.ij, 8).dense(ti.ij, 4).place(x)
    x.fill(1)

    @ti.kernel
    def scan_columns():
        for i, j in x:
            x[i, j] += x[i - 1, j]

    assert "takes only 4 lanes" in Launch(scan_columns).notes
    np.testing.assert_array_equal(x.to_numpy(), np.ones((32, 32)).cumsum(axis=0))


@pytest.mark.parametrize("steps", [100, 512])
def test_a_short_loop_of_heavy_dependent_iterations_stays_on_one_thread(steps):
    x = ti.field(ti.i32, (513, 2048))

    @ti.kernel
    def simulate(steps: int):
        for t in range(steps):
            for i in range(2048):
                x[t + 1, i] = x[t, i] + 1

    launch = Launch(simulate, steps)
    assert "block_dim=512" in launch.ir("order kept") and "along this inner loop" in launch.notes
    assert (x.to_numpy()[steps] == steps).all()


def test_lanes_take_an_inner_loop_that_a_launch_shows_to_be_independent():
    start = np.random.default_rng(0).integers(0, 9, (2, N, N))
    x = ti.field(ti.i32, (2, N, N))
    x.from_numpy(start)

    @ti.kernel
    def advance(new: int, old: int):
        for i in range(N):
            for j in range(1, N):
                x[new, i, j] = x[old, i, j - 1] + 1

    assert "along this inner loop" in Launch(advance, 1, 0).notes
    np.testing.assert_array_equal(x.to_numpy()[1, :, 1:], start[0, :, :-1] + 1)
    advance(0, 0)
    np.testing.assert_array_equal(x.to_numpy()[0], start[0, :, :1] + np.arange(N))


@pytest.mark.parametrize(
    ("views", "expected"),
    [
        (lambda a: (a[:50], a[50:]), PROVED),
        (lambda a: (a, a), PROVED),
        (lambda a: (a[1:], a[:-1]), IN_ORDER),
        (lambda a: (a, a[::-1]), IN_ORDER),
    ],
    ids=["apart", "the same", "shifted", "reversed"],
)
def test_arrays_that_share_memory(views, expected):
    got, want = np.arange(100, dtype=np.int32), np.arange(100, dtype=np.int32)

    @ti.kernel
    def add_one(out: ti.types.ndarray(), source: ti.types.ndarray()):
        for i in out:
            out[i] = source[i] + 1

    assert outcome(Launch(add_one, *views(got), target=AVX2)) == expected
    out, source = views(want)
    for i in range(len(out)):
        out[i] = source[i] + 1
    np.testing.assert_array_equal(got, want)


TREES = """
x, seen = ti.field(ti.i32), ti.field(ti.i32, 64)
node = ti.root.{}
node.place(x)
for i in range(0, 64, 9):
    x[i] = 1
lists = ti.field(ti.i32)
ti.root.dense(ti.i, 4).dynamic(ti.j, 256, chunk_size=8).place(lists)

@ti.kernel
def run():
"""


@pytest.mark.parametrize("tree", ["bitmasked(ti.i, 64)", "pointer(ti.i, 16).bitmasked(ti.i, 4)"])
@pytest.mark.parametrize(
    "loop",
    [
        "for i in range(63):\n if ti.is_active(node, i): ti.activate(node, i + 1)",
        "for i in x:\n seen[i] = 1\n if i % 9 < 4 and i < 63: ti.activate(node, i + 1)",
        "for i in range(63):\n seen[i] = x[i]\n ti.deactivate(node, i + 1)",
        "for i in range(64):\n lists[i % 4].append(i)\n lists[i % 3].append(-i)",
        "for i in range(64):\n seen[i] = lists[i % 4].length()\n lists[i % 4].append(i)",
    ],
)
def test_changes_to_a_sparse_tree_take_effect_in_order(tree, loop, run_cell):
    def result():
        source = TREES.format(tree) + "".join(f"    {line}\n" for line in loop.splitlines())
        program = run_cell(source + "    for i in x:\n        seen[i] += 10\nrun()\n")
        return [program[name].to_numpy().tolist() for name in ("x", "seen", "lists")]

    got = result()
    with interpreting():
        assert got == result()


def test_lanes_that_miss_a_tile_keep_their_place_in_the_order():
    source, last, jumps = ti.field(ti.i32), ti.field(ti.i32, 16), ti.field(ti.i32, 256)
    ti.root.dense(ti.i, 16).dense(ti.i, 16).place(source)
    source.from_numpy(np.arange(256))
    jumps.from_numpy(np.where(np.arange(256) % 16 == 12, -100, 0))

    @ti.kernel
    def keep_last():
        ti.block_local(source)
        for i in source:
            near, total = ti.assume_in_range(i + jumps[i], i, 0, 1), 0
            for k in ti.static(range(9)):
                total += source[near - k]
            last[i // 16] = total

    assert "`source` is cached" in Launch(keep_last).notes
    assert last.to_numpy().tolist() == [sum(range(i - 8, i + 1)) for i in range(15, 256, 16)]


def test_a_mesh_for_that_works_in_place_runs_in_order_of_id():
    points, cells = cube(3)
    mesh = ti.Patcher.from_arrays(points, cells, relations=["CV"], patch_size=16)
    mesh.verts.place({"label": ti.i32}, reorder=True)

    @ti.kernel
    def relabel():
        ti.mesh_local(mesh.verts.label)
        for c in mesh.cells:
            c.verts[0].label = c.verts[1].label + c.id

    assert "run in order of id" in Launch(relabel).notes
    want = np.zeros(len(points), int)
    for number, cell in enumerate(cells):
        want[cell[0]] = want[cell[1]] + number
    np.testing.assert_array_equal(mesh.verts.label.to_numpy(), want)


def test_bits_that_depend_on_each_other_are_not_vectorized():
    x = ti.field(ti.types.quant.int(bits=1, signed=False))
    ti.root.dense(ti.i, 4).quant_array(ti.i, 32, max_num_bits=32).place(x)
    x[5] = 1

    @ti.kernel
    def flood():
        ti.loop_config(bit_vectorize=True)
        for i in x:
            x[i] = x[i] | x[i - 1]

    assert "may depend on each other" in Launch(flood).notes
    assert x.to_numpy().tolist() == [0] * 5 + [1] * 123
