import weakref

import numpy as np
import pytest

import labkit as ti
from labkit.base.scalars import SCALAR_TYPES
from labkit.lang.fields.arranging import arranging
from labkit.layouts.declarations import as_written
from labkit.layouts.tree import Node


def placed(build, **options):
    field = ti.field(ti.i32)
    build(ti.root).place(field, **options)
    return field


def cell_numbers(field):
    """The position of each cell in memory."""
    addresses = np.array([ti.get_addr(field, index) for index in np.ndindex(field.shape)])
    return ((addresses - addresses.min()) // 4).reshape(field.shape).tolist()


LAYOUTS = {
    "row-major": lambda: ti.field(ti.i32, (6, 4)),
    "column-major": lambda: ti.field(ti.i32, (6, 4), order="ji"),
    "nested": lambda: placed(lambda root: root.dense(ti.j, 4).dense(ti.i, 6)),
    "blocked": lambda: placed(lambda root: root.dense(ti.ij, 2).dense(ti.ij, (3, 2))),
    "morton": lambda: placed(lambda root: root.dense(ti.ij, (6, 4)).morton()),
    "component": lambda: ti.Matrix.field(2, 2, ti.i32, (6, 4)).get_scalar_field(1, 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_python_and_kernels_see_the_same_cells(backend, layout):
    x, values = LAYOUTS[layout](), np.arange(24).reshape(6, 4)

    @ti.kernel
    def add_indices() -> ti.u64:
        for i, j in x:
            x[i, j] += 100 * i + 1000 * j + x[i, j + 9]
        return ti.get_addr(x, [5, 2])

    x.from_numpy(values)
    x[1, 2] = values[1, 2] = -1
    assert add_indices() == ti.get_addr(x, (5, 2))
    np.testing.assert_array_equal(
        x.to_numpy(), values + np.add.outer(100 * np.arange(6), 1000 * np.arange(4))
    )
    assert x[ti.Vector([5, 3])] == 3523


def test_the_declared_layout_is_the_physical_one():
    assert cell_numbers(ti.field(ti.i32, (2, 3), order="ji")) == [[0, 2, 4], [1, 3, 5]]
    assert cell_numbers(placed(lambda r: r.dense(ti.j, 2).dense(ti.ij, 2))) == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert cell_numbers(placed(lambda r: r.dense(ti.ij, (2, 4)).morton())) == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert cell_numbers(ti.Vector.field(3, ti.i32, 3)) == [0, 3, 6]
    assert cell_numbers(ti.Vector.field(3, ti.i32, 3, layout=ti.Layout.SOA)) == [0, 1, 2]
    pairs, block = ti.Vector.field(2, ti.i32), ti.root.dense(ti.i, 2)
    for component in range(2):
        block.dense(ti.i, 2).place(pairs.get_scalar_field(component))
    assert cell_numbers(pairs) == [0, 1, 4, 5]


def test_more_cells_than_i32_counts(backend):
    x, array = ti.field(ti.u8, 2**31 + 8), np.broadcast_to(np.uint8(3), 2**31 + 8)

    @ti.kernel
    def copy_the_end(array: ti.types.ndarray()):
        for i in range(2**31, array.shape[0]):
            x[i] = array[i]

    copy_the_end(array)
    assert [x[0], x[2**31 - 1], x[2**31], x[2**31 + 7]] == [0, 0, 3, 3]


def test_offsets_move_the_indices(backend):
    x, y = ti.field(ti.i32, (2, 3), offset=(-1, 4)), placed(lambda r: r.dense(ti.ij, (2, 3)), offset=(-1, 4))

    @ti.kernel
    def label():
        for i, j in x:
            y[i, j] = x[i, j] + 10 * j + i

    x[-1, 4] = 100
    label()
    assert y.to_numpy().tolist() == [[139, 49, 59], [40, 50, 60]]
    with pytest.raises(IndexError, match=r"from \(-1, 4\)"):
        x[0, 0]


def test_addresses_count_from_zero_in_python_too():
    plain, moved = ti.field(ti.i32), ti.field(ti.i32)
    ti.root.dense(ti.i, 8).place(plain).place(moved, offset=-4)
    assert ti.get_addr(moved, 7) - ti.get_addr(plain, 7) == 4
    with pytest.raises(IndexError):
        ti.get_addr(moved, -1)


def test_nodes_know_their_shapes_and_can_be_looped_over(backend):
    x, blocks = ti.field(ti.i32), ti.root.dense(ti.ij, (2, 3))
    cells = blocks.dense(ti.ij, 2).place(x)

    @ti.kernel
    def mark():
        for i, j in blocks:
            x[2 * i, 2 * j] = 10
        for cell in ti.grouped(x.snode):
            x[cell] += 1

    mark()
    assert (x.parent(), x.parent(2), x.snode.parent(3), x.parent(4)) == (cells, blocks, ti.root, None)
    assert (x.shape, x.snode.shape, blocks.shape) == ((4, 6), (4, 6), (2, 3))
    np.testing.assert_array_equal(x.to_numpy(), np.tile([[11, 1], [1, 1]], (2, 3)))


@pytest.mark.parametrize("dtype", SCALAR_TYPES.values(), ids=str)
def test_every_type_round_trips(backend, dtype):
    x, extreme = ti.field(dtype, 3), 1.5 if dtype.is_float else dtype.max

    @ti.kernel
    def swap(value: dtype) -> dtype:
        x[1] = value
        return x[0]

    x[0] = extreme
    assert swap(extreme) == x[1] == extreme
    assert type(x[1]) is (float if dtype.is_float else bool if dtype is ti.u1 else int)
    assert (x.to_numpy().dtype, x.dtype) == (dtype.numpy, dtype)


def test_cells_of_vector_fields_are_live_views():
    v, m = ti.math.vec3.field(shape=2), ti.field(ti.types.matrix(2, 2, int), ())
    view = v[1]
    view.y, v[1][2] = 5, 6
    v[1] += 1
    m[None][0, 1] = 3
    m[None][1][0] = 4
    assert list(view) == [1, 6, 7]
    assert v.to_numpy(keep_dims=True).shape == (2, 3, 1)
    assert m.to_numpy(dtype=float).tolist() == [[0, 3], [4, 0]]


def test_fill_and_copy(backend):
    v, w, array = ti.Vector.field(2, ti.f32, 3), ti.Vector.field(2, ti.i32, 3), np.zeros(2, np.float32)

    @ti.kernel
    def fill(value: float, array: ti.types.ndarray()):
        v.fill(v[0] + value)
        array.fill(value)

    v.fill([1, 2])
    fill(0.5, array)
    w.copy_from(v)
    assert (v.to_numpy().tolist(), w.to_numpy().tolist()) == ([[1.5, 2.5]] * 3, [[1, 2]] * 3)
    assert array.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        ("x[4]", IndexError),
        ("x[-1] = 0", IndexError),
        ("x[0, 0]", IndexError),
        ("x[0:2]", TypeError),
        ("x[0.0]", TypeError),
        ("x[0] = 1.5", TypeError),
        ("x[0] = 'a'", TypeError),
        ("list(x)", NotImplementedError),
        ("import copy; copy.deepcopy(x)", TypeError),
        ("x.from_numpy(np.zeros(5))", ValueError),
        ("x.from_numpy(np.zeros(4, complex))", TypeError),
        ("x.copy_from(ti.field(int, 5))", ValueError),
        ("ti.Vector.field(3, int, 2)[0] = [1, 2]", TypeError),
        ("ti.Vector.field(3, int, 2).get_scalar_field(3)", IndexError),
        ("ti.Vector.field(0, int, 2)", ValueError),
        ("ti.field(int)[0]", ti.TaichiRuntimeError),
        ("ti.field(int, 0)", ti.TaichiRuntimeError),
        ("ti.field(int, 2.5)", TypeError),
        ("ti.field(int, (1,) * 13)", ti.TaichiRuntimeError),
        ("ti.field('int', 2)", ValueError),
        ("ti.field(int, (2, 2), order='ik')", ti.TaichiSyntaxError),
        ("ti.field(int, (2, 2), offset=(1,))", ti.TaichiSyntaxError),
        ("ti.field(int, offset=1)", ti.TaichiSyntaxError),
        ("ti.root.dense(ti.i, 4).place(x)", ti.TaichiRuntimeError),
        ("ti.root.dense(ti.i, 4).place(3)", ValueError),
        ("ti.root.dense(ti.ij, (1, 2, 3))", ti.TaichiRuntimeError),
        ("ti.root.dense(0, 4)", TypeError),
        ("x[0]; x.parent().place(ti.field(int))", ti.TaichiRuntimeError),
        ("b = ti.FieldsBuilder(); b.finalize(); b.dense(ti.i, 2)", ti.TaichiRuntimeError),
        ("t = ti.FieldsBuilder().finalize(); t.destroy(); t.destroy()", ti.TaichiRuntimeError),
    ],
)
def test_misuse_raises_and_leaves_the_field_intact(run_cell, misuse, error):
    x = ti.field(ti.i32, 4)
    with pytest.raises(error):
        run_cell(misuse, {"x": x})
    assert not x.to_numpy().any()


def test_destroyed_tree_frees_its_memory_and_refuses_every_use(backend, without_collector):
    x, builder = ti.Vector.field(2, ti.i32), ti.FieldsBuilder()
    builder.dense(ti.i, 4).place(x)
    tree = builder.finalize()

    @ti.kernel
    def paint():
        x.fill(1)

    paint()
    view, block = x[0], weakref.ref(x.get_scalar_field(0).storage.copies)
    tree.destroy()
    assert block() is None
    for use in (paint, x.to_numpy, lambda: view[0], lambda: x.fill(0)):
        with pytest.raises(ti.TaichiRuntimeError, match="destroyed"):
            use()


def test_arranger_gets_the_pending_fields_together():
    batches = []

    def interleaved(declarations):
        batches.append(declarations)
        leaves = tuple(leaf for declared in declarations for leaf in declared.leaves)
        return [Node(((0, 8),), leaves)]

    with arranging(interleaved) as record:
        a, by_hand, b = ti.field(ti.i32, 5), placed(lambda r: r.dense(ti.i, 2)), ti.Vector.field(2, ti.i32, 5)
        assert (a.shape, batches) == ((5,), [])
        a[4] = 1
        c = ti.field(ti.i32, 3, offset=2)
    assert [[(d.shape, d.origin, len(d.leaves)) for d in batch] for batch in batches] == [
        [((5,), (0,), 1), ((5,), (0,), 2)],
        [((3,), (2,), 1)],
    ]
    assert (record.fields, list(record.declared)) == ([a, by_hand, b, c], [a, b, c])
    assert cell_numbers(a) == [0, 3, 6, 9, 12]
    assert a.storage is b.scalar_fields()[1].storage
    assert a.tree_layout.nbytes == 8 * 12


def test_arranged_fields_are_freed_without_the_collector(without_collector):
    with arranging(as_written):
        x = ti.field(ti.f32, 4)
    storage = weakref.ref(x.storage)
    del x
    assert storage() is None


def test_a_field_that_is_not_placed_says_so_under_either_class():
    for x in (ti.field(ti.f32), ti.Struct.field({"a": ti.f32})):
        with pytest.raises(ti.TaichiRuntimeError, match="has not been placed") as raised:
            _ = x.shape
        assert isinstance(raised.value, AttributeError)
