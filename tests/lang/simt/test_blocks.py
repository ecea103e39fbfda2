"""Shared memory and barriers mean the same on the interpreter, the CPU and CUDA."""

import numpy as np
import pytest

import labkit as ti

block = ti.simt.block
Array = ti.types.ndarray()
pytestmark = pytest.mark.usefixtures("backend")


def numbers(*shape):
    return np.random.default_rng(0).integers(0, 9, shape).astype(np.float32)


def test_tiled_matrix_product():
    tile = 4

    @ti.kernel
    def product(a: Array, b: Array, c: Array, n: int):
        ti.loop_config(block_dim=tile * tile)
        for bi, bj, y, x in ti.ndrange(n // tile, n // tile, tile, tile):
            left = block.SharedArray((tile, tile), ti.f32)
            right = block.SharedArray((tile, tile), ti.f32)
            i, j, total = bi * tile + y, bj * tile + x, 0.0
            for step in range(n // tile):
                left[y, x] = a[i, step * tile + x]
                right[y, x] = b[step * tile + y, j]
                block.sync()
                for k in range(tile):
                    total += left[y, k] * right[k, x]
                block.sync()
            c[i, j] = total

    (a, b), c = numbers(2, 12, 12), np.zeros((12, 12), np.float32)
    product(a, b, c, 12)
    assert (c == a @ b).all()


@ti.func
def block_sum(partial: ti.template(), value):
    thread = block.thread_idx()
    partial[thread] = value
    block.sync()
    stride = partial.shape[0] // 2
    while stride > 0:
        if thread < stride:
            partial[thread] += partial[thread + stride]
        block.sync()
        stride //= 2
    return partial[0]


def test_several_loops_reduce_through_a_func_with_a_last_block_that_is_not_full():
    @ti.kernel
    def normalize(x: Array, sums: Array) -> float:
        total = 0.0
        ti.loop_config(block_dim=64)
        for i in x:
            whole = block_sum(block.SharedArray(64, ti.f32), x[i])
            if block.thread_idx() == 0:
                sums[i // 64] = whole
                total += whole
        ti.loop_config(block_dim=8)
        for i in x:
            x[i] = block_sum(block.SharedArray((8,), float), x[i]) + total
        return total

    x, sums = numbers(150), np.zeros(3, np.float32)
    before = x.copy()
    assert normalize(x, sums) == before.sum()
    assert (sums == np.add.reduceat(before, range(0, 150, 64))).all()
    assert (x == np.add.reduceat(before, range(0, 150, 8)).repeat(8)[:150] + before.sum()).all()


def test_tiles_of_splats_stop_when_all_their_pixels_are_opaque():
    size = 16

    @ti.kernel
    def blend(starts: Array, splats: ti.types.ndarray(ti.math.vec2), image: Array, rounds: Array):
        ti.loop_config(block_dim=size)
        for pixel in range(image.shape[0]):
            tile, thread = pixel // size, pixel % size
            cached = block.SharedArray(size, ti.math.vec2)
            begin, end, light, colour, done = starts[tile], starts[tile + 1], 1.0, 0.0, False
            for group in range((end - begin + size - 1) // size):
                if block.sync_all_nonzero(predicate=ti.cast(done, ti.i32)):
                    break
                first = begin + group * size
                if first + thread < end:
                    cached[thread] = splats[first + thread]
                block.sync()
                rounds[pixel] += 1
                for k in range(ti.min(size, end - first)):
                    if done:
                        break
                    if (k + thread) % 3:
                        continue
                    colour += light * cached[k].x
                    light *= cached[k].y
                    done = light < 0.01
            image[pixel] = colour

    starts, splats = np.array([0, 0, 5, 105], np.int32), numbers(105, 2)
    splats[:, 1] = 0.5
    image, rounds = np.zeros(48, np.float32), np.zeros(48, np.int32)
    blend(starts, splats, image, rounds)
    for pixel in range(48):
        own = splats[starts[pixel // size] : starts[pixel // size + 1], 0]
        seen = own[(np.arange(len(own)) % size + pixel % size) % 3 == 0][:7]
        assert image[pixel] == (seen * 0.5 ** np.arange(len(seen))).sum()
    assert rounds[::size].tolist() == [0, 1, 2]


def test_votes_and_barriers_under_conditions_that_are_uniform_only_at_run_time():
    @ti.kernel
    def rotate(x: Array, turns: Array, votes: Array):
        ti.loop_config(block_dim=12)
        for i in x:
            ring, thread = block.SharedArray(12, ti.i32), block.thread_idx()
            for turn in range(turns[i]):
                if block.sync_any_nonzero(turn == 1 and thread == 3):
                    continue
                ring[thread] = x[i]
                if turns[i] > 0:
                    block.sync()
                    x[i] = ring[(thread + 1) % 12]
            votes[i] = block.sync_count_nonzero(i % 4) * 100 + ti.global_thread_idx()

    x, votes = np.arange(36, dtype=np.int32), np.zeros(36, np.int32)
    rotate(x, np.repeat(np.int32([0, 1, 4]), 12), votes)
    expected = [np.roll(row, -by) for row, by in zip(np.arange(36).reshape(3, 12), (0, 1, 3), strict=True)]
    assert (x == np.ravel(expected)).all() and (votes == 900 + np.arange(36)).all()


def test_arrays_start_as_zeros_and_take_matrices_and_atomics():
    x = ti.field(ti.i32, shape=(5, 6), offset=(1, -2))
    out = ti.Matrix.field(2, 2, ti.f64, shape=(5, 6), offset=(1, -2))

    @ti.kernel
    def count():
        ti.loop_config(block_dim=12)
        for i, j in x:
            sums = block.SharedArray((2, 1, 3), ti.types.matrix(2, 2, ti.f64))
            tickets = block.SharedArray(1, ti.u8)
            sums[0, 0, j % 3] += ti.Matrix([[1, i], [0, 0]])
            ti.atomic_max(sums[0, 0, j % 3][1, 0], j)
            x[i, j] = ti.atomic_add(tickets[0], 1)
            early = tickets[0]  # A race, which must not stand for the read after the barrier.
            block.sync()
            out[i, j] = sums[0, 0, j % 3] + sums[1, 0, 0] + sums[2, 0, -1]
            out[i, j][1, 1] = tickets[0] + (early == 0)

    count()
    assert [sorted(part) for part in np.split(x.to_numpy().ravel(), [12, 24])] == [
        [*range(n)] for n in (12, 12, 6)
    ]
    assert out[2, -2].to_numpy().tolist() == [[4, 6], [1, 12]]
    assert out[5, 3].to_numpy().tolist() == [[2, 10], [3, 6]]


def test_a_struct_for_fills_its_blocks_in_memory_order_and_skips_padding():
    x = ti.field(ti.i32)
    ti.root.dense(ti.ij, (2, 3)).morton().dense(ti.ij, 2).place(x)

    @ti.kernel
    def number():
        ti.loop_config(block_dim=8)
        for i, j in x:
            x[i, j] = 10 * block.sync_count_nonzero(1) + block.thread_idx() % 4

    number()
    got = x.to_numpy()
    assert (got % 10 == np.tile([[0, 1], [2, 3]], (2, 3))).all() and set(got.ravel() // 10) <= {4, 8}


def test_large_locals_and_random_numbers_live_across_barriers_in_a_large_shared_array():
    @ti.kernel
    def reverse(out: Array):
        ti.loop_config(block_dim=4)
        for i in out:
            small, large = block.SharedArray(3, ti.i8), block.SharedArray(13000, ti.i32)
            own, draw = ti.Vector([0] * 70), ti.random()
            own[i * 9] = i + 1
            small[0], large[12999 - i % 4] = ti.i8(1), i
            block.sync()
            out[i] = large[12996 + i % 4] + 100 * own[i * 9] * small[0] * (draw != ti.random())

    out = np.zeros(8, np.int32)
    reverse(out)
    assert out.tolist() == [103, 202, 301, 400, 507, 606, 705, 804]


def test_the_last_block_to_finish_sees_what_all_have_fenced():
    partial, finished = ti.field(ti.i32, 6), ti.field(ti.i32, ())

    @ti.kernel
    def total(out: Array):
        ti.loop_config(block_dim=4)
        for i in range(24):
            partial[i // 4] += i
            block.mem_sync()
            ti.simt.grid.memfence()
            if block.sync_any_nonzero(ti.atomic_add(finished[None], 1) == 23):
                for k in range(block.thread_idx(), 6, 4):
                    out[0] += partial[k]

    out = np.zeros(1, np.int32)
    total(out)
    assert out[0] == sum(range(24))


@pytest.mark.filterwarnings("error")
def test_a_fence_makes_no_thread_wait_so_it_may_stand_inside_a_lock():
    lock, counter = ti.field(ti.i32, ()), ti.field(ti.i32, ())

    @ti.kernel
    def add():
        ti.loop_config(block_dim=8)
        for _ in range(24):
            while ti.atomic_or(lock[None], 1):
                pass
            counter[None] = counter[None] + 1
            ti.simt.grid.memfence()
            ti.atomic_and(lock[None], 0)

    add()
    assert counter[None] == 24


def test_barriers_order_the_accesses_to_fields_of_every_kind():
    plain, sparse, out = ti.field(ti.i32, 16), ti.field(ti.i32), ti.field(ti.i32, 16)
    packed = ti.field(ti.types.quant.int(4, False))
    ti.root.pointer(ti.i, 2).dense(ti.i, 8).place(sparse)
    ti.root.dense(ti.i, 2).quant_array(ti.i, 8, 32).place(packed)

    @ti.kernel
    def mirror(rounds: int):
        ti.loop_config(block_dim=16)
        for i in range(16):
            sparse[i], packed[i] = i, i
            for _ in range(rounds):
                plain[i] += i
                block.sync()
            out[i] = plain[15 - i] + sparse[15 - i] + packed[15 - i]

    mirror(3)
    assert out.to_numpy().tolist() == [5 * (15 - i) for i in range(16)]


def test_mistakes_raise_at_their_line_and_hang_nothing():
    @ti.kernel
    def faulty(mistake: int, x: Array):
        ti.loop_config(block_dim=40)
        for i in range(80):
            flags, thread = block.SharedArray(2, ti.i32), block.thread_idx()
            if mistake == 1 and i >= 75:
                continue
            if mistake == 2 and thread % 2:
                block.sync()  # Half of them.
            flags[1 + (mistake == 3)] = 1
            while block.sync_any_nonzero(flags[0] == 0):
                block.sync()
                if thread == 7:
                    flags[0] = 10 // (4 - mistake)
                block.sync()
            x[i] = 1

    x = np.zeros(80, np.int32)
    for mistake, error, message in [
        (1, ti.TaichiRuntimeError, r"only 35 of the 40 threads of block 1 reach this barrier\n.*while block"),
        (
            2,
            ti.TaichiRuntimeError,
            r"only 20 of the 40 threads of block \d reach this barrier\n.*Half of them",
        ),
        (3, IndexError, r"write to `flags` at index \[2\] is out of range: its shape is \(2,\)"),
        (4, ZeroDivisionError, "10 // "),
    ]:
        with pytest.raises(error, match=message):
            faulty(mistake, x)
    x[:] = 0
    faulty(0, x)
    assert x.all()
