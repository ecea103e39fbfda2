import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch


def blocked_pair():
    u, v = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.dense(ti.ij, 3).dense(ti.ij, 5).place(u, v)
    v.from_numpy(np.arange(225, dtype=np.float32).reshape(15, 15))

    @ti.kernel
    def copy():
        for i, j in u:
            u[i, j] = v[i, j]

    return u, v, copy


@pytest.mark.parametrize(("without", "divides"), [((), False), (("lower_access",), True)])
def test_a_struct_for_over_blocks_finds_its_own_cell_without_division(without, divides):
    u, v, copy = blocked_pair()
    lowered = Launch(copy, without=frozenset(without)).ir("simplified again")
    assert "in 0:3, 0:3, 0:5, 0:5" in lowered
    assert ("floordiv" in lowered) == divides
    np.testing.assert_array_equal(u.to_numpy(), v.to_numpy())


def test_a_loop_across_the_memory_order_gets_a_note():
    u, v = ti.field(ti.f32, (32, 32)), ti.field(ti.f32, (32, 32), order="ji")

    @ti.kernel
    def written_order():
        for i, j in ti.ndrange(32, 32):
            u[i, j] = v[i, j]

    @ti.kernel
    def memory_order():
        for i, j in v:
            v[i, j] = 1

    notes = Launch(written_order).notes
    assert "keeps the order written, and runs fastest along axis 1 of `v`" in notes
    assert "gather, because `v` is column-major" in notes
    assert "`u`" not in notes
    assert "`v`" not in Launch(memory_order).notes


@pytest.mark.parametrize(("vector_loop", "blames_b"), [(None, False), ("inner", True)])
def test_an_inner_loop_across_memory_gets_no_note_if_the_lanes_run_along_it(vector_loop, blames_b):
    a, b, c = (ti.field(ti.f32, (64, 64)) for _ in range(3))

    @ti.kernel
    def multiply():
        ti.loop_config(vector_loop=vector_loop)
        for i, j in c:
            total = 0.0
            for k in range(64):
                total += a[i, k] * b[k, j]
            c[i, j] = total

    assert ("runs fastest along axis 0 of `b`" in Launch(multiply).notes) == blames_b


def test_the_note_on_an_uneven_gather_names_its_widest_gap():
    u, v = ti.field(ti.f32, 64), ti.field(ti.f32, 8192)

    @ti.kernel
    def pairs():
        for i in u:
            u[i] = v[i // 2 * 256 + i % 2 * 64]

    assert "cells of `v` lie up to 768 bytes apart" in Launch(pairs, lanes=8).notes


def test_more_than_two_billion_cells_have_their_own_addresses():
    n = 2**31 + 64
    x = ti.field(ti.u8, n)

    @ti.kernel
    def mark(begin: ti.i64, end: ti.i64):
        for i in range(begin, end):
            x[i] = ti.cast(i % 251, ti.u8)

    mark(n - 100, n)
    assert [x[i] for i in (63, n - 101, n - 100, n - 1)] == [0, 0, (n - 100) % 251, (n - 1) % 251]
    with pytest.raises(IndexError, match=str(n)):
        mark(n - 1, n + 1)


def test_only_the_second_simplification_merges_the_walks_of_one_block():
    x, y = ti.field(ti.i32), ti.field(ti.i32, 64)
    members = [ti.field(ti.i32) for _ in range(3)]
    ti.root.pointer(ti.i, 8).dense(ti.i, 8).place(x, *members)
    x[9] = 5

    @ti.kernel
    def add():
        for i in y:
            y[i] = x[i] + members[0][i] + members[1][i] + members[2][i]

    walks = [
        Launch(add, without=frozenset(without), lanes=1).ir("vectorized").count("@treeof")
        for without in ((), ("simplify_after",))
    ]
    assert walks == [1, 4] and y[9] == 5
