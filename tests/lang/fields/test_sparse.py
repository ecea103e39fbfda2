import numpy as np
import pytest

import labkit as ti
from labkit.compiler.passes.sparse.allocation import MAX_BATCH_UNITS
from labkit.compiler.schedule.cpu_target import host
from labkit.lang.fields import trees
from labkit.layouts.heap import UNIT_BYTES
from labkit.runtime import launch_log
from labkit.runtime.storage import memory
from tests.compiler.stages import Launch, options


@ti.kernel
def census(x: ti.template()) -> ti.i64:
    count = ti.i64(0)
    for _ in ti.grouped(x):
        count += 1
    return count


def blocks(kind="pointer", n=8, block=4, dtype=ti.i32):
    x = ti.field(dtype)
    node = getattr(ti.root, kind)(ti.ij, n)
    node.dense(ti.ij, block).place(x)
    return x, node


@pytest.mark.parametrize("kind", ["pointer", "bitmasked", "hash"])
def test_writes_activate_reads_do_not_and_freed_blocks_come_back_zeroed(backend, kind):
    x, node = blocks(kind)
    assert (x[5, 6], census(x)) == (0, 0)
    x[5, 6] = 7
    x.fill(2)
    assert (census(x), census(node), x.to_numpy().sum()) == (16, 1, 32)
    node.deactivate_all()
    assert (x[5, 6], census(x)) == (0, 0)
    x[20, 21] += 1
    assert (x.to_numpy().sum(), x[20, 21]) == (1, 1)


def test_nodes_count_their_own_cells_from_zero(backend):
    x = ti.field(ti.i32)
    top = ti.root.pointer(ti.i, 4)
    cells = top.bitmasked(ti.i, 8)
    cells.place(x, offset=-16)

    @ti.kernel
    def story() -> ti.types.vector(7, ti.i32):
        ti.activate(top, [1])
        before = ti.is_active(top, 1), ti.is_active(cells, 13)
        x[-3] = 5
        block = ti.rescale_index(x, top, [-3 + 16])
        written = ti.is_active(cells, 13), ti.is_active(x, -3)
        ti.deactivate(top, block)
        return ti.Vector([*before, block[0], *written, x[-3], ti.is_active(top, 99)])

    assert story().to_list() == [1, 0, 1, 1, 1, 0, 0]


def test_append_reaches_members_with_different_offsets(backend):
    a, b = ti.field(ti.i32), ti.field(ti.i32)
    lists = ti.root.pointer(ti.i, 8).dynamic(ti.j, 16, chunk_size=4)
    lists.place(a, offset=(-200, 0)).place(b, offset=(3, -1))

    @ti.kernel
    def add(at: ti.u8) -> ti.i32:
        ti.append(lists, at, (7, 8))
        return ti.length(a, int(at) - 200)

    assert (add(1), a[-199, 0], b[4, -1]) == (1, 7, 8)
    with pytest.raises(IndexError, match=r"\[8, 0\] is out of range"):
        add(8)


def test_a_later_loop_of_one_kernel_sees_what_an_earlier_one_changed(backend):
    x, node = blocks()

    @ti.kernel
    def grow_and_prune() -> int:
        for i in range(32):
            x[i, i] = i // 4
        for i, j in node:
            if i % 2 == 0:
                ti.deactivate(node, [i, j])
        total = 0
        for i, j in x:
            total += x[i, j] + 100
        return total

    assert grow_and_prune() == 4 * (1 + 3 + 5 + 7) + 100 * 64


@pytest.mark.parametrize("kind", ["pointer", "bitmasked"])
def test_no_activate_drops_writes_to_inactive_cells(backend, kind):
    x, node = blocks(kind)
    x[0, 0] = 1

    @ti.kernel
    def paint():
        ti.no_activate(node)
        for i, j in ti.ndrange(32, 32):
            x[i, j] += 1

    paint()
    assert (census(x), x.to_numpy().sum(), x[31, 31]) == (16, 17, 0)


def test_a_hash_node_takes_far_and_negative_coordinates(backend):
    x = ti.field(ti.i64)
    ti.root.hash(ti.ijk, 32).pointer(ti.ijk, 2).dense(ti.ijk, 2).place(x)
    points = np.random.default_rng(0).integers(-(10**9), 10**9, (60, 3)).astype(np.int32)

    @ti.kernel
    def scatter(at: ti.types.ndarray(ti.math.ivec3, 1)):
        for n in at:
            x[at[n]] += at[n].x

    @ti.kernel
    def misplaced() -> int:
        count = 0
        for i, j, k in x:
            count += x[i, j, k] != 0 and x[i, j, k] != i
        return count

    scatter(points)
    assert (census(x), misplaced()) == (60 * 8, 0)
    assert x[tuple(points[7])] == points[7, 0]
    with pytest.raises(IndexError):
        x[2**30, 0, 0] = 1


def test_a_hash_table_grows_while_two_threads_fill_it():
    x = ti.field(ti.i32)
    ti.root.hash(ti.i, 4).place(x)

    @ti.kernel
    def count():
        for n in range(400_000):
            x[n % 100_000 * 7 - 300_000] += 1

    @ti.kernel
    def wrong() -> int:
        errors = 0
        for i in x:
            errors += x[i] != 4 or (i + 300_000) % 7 != 0
        return errors

    with options(threads=2):
        count()
        assert (census(x), wrong()) == (100_000, 0)


def test_lists_grow_by_append_and_by_writes_and_can_be_emptied(backend):
    x = ti.Vector.field(2, ti.i32)
    lists = ti.root.pointer(ti.i, 3).dynamic(ti.j, 100, chunk_size=8)
    lists.place(x)

    @ti.kernel
    def build() -> int:
        for n in range(150):
            x[n % 2].append([n, 1])
        x[2, 20] = [9, 9]
        return ti.append(lists, 2, ti.Vector([5, 5]))

    @ti.kernel
    def empty_first() -> ti.math.ivec3:
        x[0].deactivate()
        return ti.Vector([x[0].length(), ti.length(lists, [1]), x[2].length()])

    assert build() == 21
    assert sorted(x.to_numpy()[1, :75, 0]) == list(range(1, 150, 2))
    assert census(x) == 172
    assert empty_first().to_list() == [0, 75, 22]
    assert (census(x), x.to_numpy()[0].any()) == (97, False)


def test_from_numpy_activates_only_what_is_not_zero_and_overwrites_the_rest(backend):
    x, _ = blocks(dtype=ti.f32)
    x[0, 1] = 3
    values = np.zeros((32, 32), np.float32)
    values[9, 9], values[30, 2] = 1.5, np.nan
    x.from_numpy(values)
    assert census(x) == 48
    np.testing.assert_array_equal(x.to_numpy(), values)


def test_a_serialized_loop_runs_one_cell_at_a_time(backend):
    x, _ = blocks()
    x[0, 0] = x[31, 31] = 1

    @ti.kernel
    def number() -> int:
        last = 0
        ti.loop_config(serialize=True)
        for i, j in x:
            last = last + 1
            x[i, j] = last
        return last

    assert number() == 32
    assert np.unique(x.to_numpy()).tolist() == list(range(33))


@pytest.mark.parametrize("threads", [1, 2])
def test_memory_follows_the_active_cells_and_is_reused(threads):
    ti.init(cpu_max_num_threads=threads)
    x = ti.field(ti.f32)
    top = ti.root.pointer(ti.ijk, 16)
    top.pointer(ti.ijk, 16).dense(ti.ijk, 8).place(x)

    @ti.kernel
    def slab(depth: int, start: int):
        for i, j, k in ti.ndrange((start, start + depth), 128, 128):
            x[i, j, k] = 1

    used = []
    for depth, start in [(8, 0), (80, 0), (80, 1024), (80, 512), (80, 256)]:
        top.deactivate_all()
        slab(depth, start)
        assert census(x) == depth * 128 * 128
        used.append(x.storage.used_bytes)
    # How much of its last batch of blocks each thread leaves unused depends on how they shared the loop.
    unused = threads * MAX_BATCH_UNITS * UNIT_BYTES if threads > 1 else 0
    assert 8 * used[0] < used[1] < 1.05 * 4 * 80 * 128 * 128 + unused
    assert used[3] == used[4] < 1.02 * used[1]


def test_running_out_of_blocks_raises_and_leaves_the_tree_usable(backend):
    ti.init(arch=ti.cuda if backend == "cuda" else ti.cpu, device_memory_GB=2**-14)
    x, node = blocks(n=32, block=16)

    @ti.kernel
    def diagonal(rows: int) -> int:
        for i, j in ti.ndrange(rows, 32):
            x[16 * i, 16 * j] = 1
        return 0

    diagonal(1)
    with pytest.raises(MemoryError, match="sparse tree of `x`"):
        diagonal(32)
    assert x[0, 16] == 1
    node.deactivate_all()
    diagonal(1)
    assert census(node) == 32


def made_for_the_cpu():
    """A hash tree with the limit of a machine of 8 GiB."""
    ti.init(arch=ti.cpu)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trees, "heap_limit", lambda: 1 << 32)
        x, node = blocks("hash", block=16)
        x[-5, 3] = 7
    return x, node


@ti.kernel
def write_row(x: ti.template(), count: int):
    for i in range(count):
        x[16 * i, 0] = i + 1


def test_a_tree_that_was_made_for_the_cpu_takes_an_eighth_of_a_gpus_free_memory(emulator):
    x, node = made_for_the_cpu()
    write_row(x, 5)
    ti.init(arch=ti.cuda)
    before = emulator.allocated_bytes()
    write_row(x, 9)
    assert 1 < (emulator.allocated_bytes() - before) / ((emulator.capacity - before) // 8) < 1.05
    assert (x[-5, 3], x[128, 0], census(node)) == (7, 9, 10)
    saved, used = [part.copy() for part in x.storage.contents()], x.storage.used_bytes
    for arch in (ti.cuda, ti.cpu, ti.cuda):  # Blocks that one side has freed, the other reuses.
        node.deactivate_all()
        ti.init(arch=arch)
        write_row(x, 10)
        assert (x[-5, 3], x[144, 0], census(node)) == (0, 10, 10)
    assert x.storage.used_bytes < used + 2048
    x.storage.restore(saved)
    write_row(x, 1)
    assert (x[-5, 3], x[144, 0], census(node)) == (7, 0, 10)


def test_the_gpus_part_of_a_heap_is_a_limit_and_grows_with_the_tree(emulator, monkeypatch):
    monkeypatch.setattr(memory, "DEVICE_HEAP_BYTES", 1 << 16)
    x, node = made_for_the_cpu()
    ti.init(arch=ti.cuda)
    with pytest.raises(MemoryError, match="on a GPU"):
        write_row(x, 100)
        ti.sync()
    ti.init(arch=ti.cpu)
    write_row(x, 200)
    ti.init(arch=ti.cuda)
    write_row(x, 300)
    assert (x[-5, 3], x[16 * 299, 0], census(node)) == (7, 300, 301)
    fresh = memory.Storage(x.storage.nbytes, x.storage.heap)
    fresh.restore(x.storage.contents())
    assert all(np.array_equal(*pair) for pair in zip(fresh.contents(), x.storage.contents(), strict=True))


def test_a_stencil_walks_to_each_block_once_and_neither_gathers_nor_activates():
    u, v = ti.field(ti.f32), ti.field(ti.f32)
    block = ti.root.pointer(ti.ij, 16)
    block.dense(ti.ij, 16).place(u)
    block.dense(ti.ij, 16).place(v)
    values = np.zeros((256, 256), np.float32)
    values[16:64, :48] = np.random.default_rng(0).integers(1, 9, (48, 48))
    v.from_numpy(values)

    @ti.kernel
    def blur():
        for i, j in u:
            u[i, j] = v[i, j - 1] + v[i, j] + v[i, j + 1]

    launch = Launch(blur, lanes=16)
    loop = launch.ir("vectorized").split("  task:")[-1]
    assert "activate" not in launch.ir("simplified")
    assert "scalarized" not in loop
    assert "gather" not in launch.notes or host().vector_bytes < 32
    assert loop.count("floordiv") <= 3 + loop.count("i64 = floordiv")  # One for each handle.
    padded = np.pad(values, 1)
    np.testing.assert_array_equal(
        u.to_numpy(), (padded[1:-1, :-2] + values + padded[1:-1, 2:]) * (values > 0)
    )


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: ti.root.dynamic(ti.ij, 4), "one axis"),
        (lambda: ti.root.dense(ti.i, 2).dynamic(ti.i, 4), "one axis"),
        (lambda: ti.root.dynamic(ti.i, 4).dense(ti.i, 2), "axis of a dynamic"),
        (lambda: ti.root.hash(ti.i, 4).morton(), "Z-order"),
        (lambda: ti.root.pointer(ti.i, 0), "positive"),
    ],
)
def test_an_impossible_tree_is_refused(build, complaint):
    with pytest.raises(ti.TaichiRuntimeError, match=complaint):
        build()


def test_a_wrong_use_of_a_node_names_the_way_out():
    x, node = blocks()

    @ti.kernel
    def misuse(which: ti.template()):
        if ti.static(which == 0):
            ti.deactivate(x.parent(), [0, 0])
        elif ti.static(which == 1):
            ti.append(node, [0], 1)
        else:
            ti.is_active(node, [0])

    for which, complaint in enumerate(["rescale_index", "dynamic node", "2 axes"]):
        with pytest.raises(ti.TaichiCompilationError, match=complaint):
            misuse(which)


def test_a_body_that_moves_through_a_hash_grid_needs_no_more_memory(backend):
    x = ti.field(ti.i32)
    cells = ti.root.hash(ti.i, 4)
    cells.place(x)
    count = 9000 if backend == "cpu" else 40

    @ti.kernel
    def move(start: int):
        for i in x:
            if i % 50 != 0 or start % 2:
                ti.deactivate(cells, i)
        for i in range(start, start + count):
            x[i] = i

    used = []
    for step in range(8):
        move(step * 100_001)
        used.append(x.storage.used_bytes)
    assert used[-1] < 1.01 * used[4]
    assert (census(x), x[700_009]) == (count, 700_009)


def test_a_loop_may_empty_and_refill_one_list_many_times():
    x = ti.field(ti.i32)
    ti.root.dense(ti.i, 16).dynamic(ti.j, 64, chunk_size=16).place(x)

    @ti.kernel
    def churn():
        for i in range(16):
            for n in range(20_000):
                x[i].deactivate()
                x[i].append(n)

    churn()
    assert (census(x), x[3, 0]) == (16, 19_999)


@pytest.mark.parametrize(("kind", "dtype"), [("hash", ti.f32), ("pointer", ti.f64)])
def test_a_coarse_field_straight_under_a_sparse_node_is_read_by_a_fine_one(backend, kind, dtype):
    coarse, (fine, _) = ti.field(dtype), blocks(dtype=dtype)
    getattr(ti.root, kind)(ti.ij, 16).place(coarse)
    coarse[1, 0], fine[0, 0] = 5, 1

    @ti.kernel
    def prolong():
        for i, j in fine:
            fine[i, j] += coarse[i // 2, j // 2]

    prolong()
    assert (fine.to_numpy().sum(), fine[3, 1]) == (21, 5)


def test_copy_from_covers_the_cells_of_a_hash_field_outside_its_shape(backend):
    (x, _), (y, _) = blocks("hash"), blocks("hash", dtype=ti.f32)
    x[100, 0], x[-1, 2], y[50, 50] = 1, 2, 3
    y.copy_from(x)
    y.copy_from(y)
    assert (y[100, 0], y[-1, 2], y[50, 50]) == (1, 2, 0)


def test_printing_a_vast_field_does_not_make_it_dense():
    x, _ = blocks("hash", n=1 << 17, block=8)
    assert "1048576" in str(x)


def test_an_index_beyond_a_hash_field_does_not_name_another_cell(backend):
    x = ti.field(ti.i32)
    ti.root.hash(ti.i, 4).place(x)
    x[-1] = 7

    @ti.kernel
    def read(at: int) -> int:
        return x[at]

    assert (read(-1), read(2**31 - 1)) == (7, 0)


@pytest.mark.parametrize("kind", ["pointer", "hash"])
def test_the_neighbours_of_a_block_are_looked_up_outside_the_loop_over_its_cells(kind):
    u, v = ti.field(ti.i32), ti.field(ti.i32)
    getattr(ti.root, kind)(ti.ijk, 3).dense(ti.ijk, 8).place(u, v)
    values = np.random.default_rng(0).integers(1, 9, (24, 24, 24)).astype(np.int32)
    values[8:16, :8] = 0
    v.from_numpy(values)

    @ti.kernel
    def diagonal():
        for i, j, k in u:
            u[i, j, k] = v[i - 1, j + 1, k - 9]

    per_block, _, per_vector = Launch(diagonal).ir("vectorized").rpartition("for ^")
    assert "read @treeof" in per_block.rpartition("for ^")[2]
    assert "read @treeof" not in per_vector
    want = np.pad(values, 9)[8:32, 10:34, :24] * (values > 0)
    np.testing.assert_array_equal(u.to_numpy(), want)


def test_components_under_one_node_share_the_kernels_that_copy_them(backend):
    x = ti.Matrix.field(3, 6, ti.i32)
    node = ti.root.pointer(ti.i, 4)
    node.dense(ti.i, 2).place(x)
    values = np.zeros((8, 3, 6), np.int32)
    values[0], values[5, 2, 5] = np.arange(18).reshape(3, 6), 7
    launch_log.compilations.clear()
    x.from_numpy(values)
    np.testing.assert_array_equal(x.to_numpy(), values)
    assert len(launch_log.compilations) == 4  # Two each way, for 16 components and for 2.
    assert census(node) == 2


@pytest.mark.parametrize(("blocks_across", "in_parallel"), [(64, False), (512, True)])
def test_a_table_is_listed_in_order_unless_it_is_large(blocks_across, in_parallel):
    x, total = ti.field(ti.i32), ti.field(ti.i32, ())
    ti.root.pointer(ti.ij, blocks_across).pointer(ti.ij, 4).dense(ti.ij, 2).place(x)
    cells = sorted({(8 * i, 8 * j) for i, j in np.random.default_rng(0).integers(0, 64, (50, 2)).tolist()})
    for number, cell in enumerate(cells, 1):
        x[cell] = number

    @ti.kernel
    def add_up():
        for i, j in x:
            total[None] += x[i, j]

    assert ("parallel vectorize=False" in Launch(add_up).ir("accesses lowered")) == in_parallel
    assert total[None] == sum(range(len(cells) + 1))


def test_threads_share_a_block_only_if_it_is_large():
    def rows_are_clamped(block):
        x, _ = blocks(block=block)
        x[0, 0] = 1

        @ti.kernel
        def count_up():
            for i, j in x:
                x[i, j] += 1

        vector_code = Launch(count_up).ir("vectorized").rpartition("task:")[2]
        assert x.to_numpy().sum() == block**2 + 1
        assert " if " not in vector_code  # A listed block has memory.
        return " = max " in vector_code.partition("chunks")[2]

    assert not rows_are_clamped(8)
    assert rows_are_clamped(512)
