"""Quantized fields as users meet them."""

import numpy as np
import pytest

import labkit as ti
from labkit.examples.mesh_shapes import shuffled, torus
from labkit.runtime import workspace

quant = ti.types.quant
NODES = {
    "dense": lambda n: ti.root.dense(ti.i, n),
    "pointer": lambda n: ti.root.pointer(ti.i, n // 8).dense(ti.i, 8),
    "bitmasked": lambda n: ti.root.bitmasked(ti.i, n),
    "hash": lambda n: ti.root.hash(ti.i, n // 8).dense(ti.i, 8),
    "dynamic": lambda n: ti.root.dynamic(ti.i, n, 8),
}


def packed(node, bits, *fields, shared_exponent=False):
    node.place(ti.BitpackedFields(max_num_bits=bits).place(*fields, shared_exponent=shared_exponent))
    return fields


@pytest.mark.parametrize("node", NODES)
def test_kernels_and_python_see_the_same_cells(node):
    check_kernels_and_python_agree(node)


def test_every_back_end_reaches_sparse_words(backend):
    check_kernels_and_python_agree("pointer")


def check_kernels_and_python_agree(node):
    a, b = packed(NODES[node](32), 16, ti.field(quant.int(5)), ti.field(quant.fixed(11, max_value=64.0)))
    a.from_numpy(np.arange(32) - 16)
    b[3] = 1.53

    @ti.kernel
    def k():
        for i in range(32):
            b[i] += a[i] / 2 + a[i - 1]

    k()
    expected = (np.arange(32) - 16) / 2 + np.r_[0, np.arange(31) - 16] + 1.5 * (np.arange(32) == 3)
    np.testing.assert_array_equal(b.to_numpy(), expected)
    assert (a[0], a[31], b[3]) == (-16, 15, expected[3])


def test_fill_sets_one_member_of_active_cells():
    a, b = packed(NODES["pointer"](32), 8, ti.field(quant.int(3, False)), ti.field(quant.int(5)))
    a[9] = 7
    b.fill(-3)
    np.testing.assert_array_equal(b.to_numpy(), -3 * (np.arange(32) // 8 == 1))
    np.testing.assert_array_equal(a.to_numpy(), 7 * (np.arange(32) == 9))


@pytest.mark.parametrize("node", ["dense", "pointer"])
def test_a_shared_exponent_is_chosen_for_the_new_values_alone(node):
    (v,) = packed(NODES[node](8), 64, ti.Vector.field(3, quant.float(8, 14)), shared_exponent=True)
    source = ti.Vector.field(3, ti.f32)
    NODES[node](8).place(source)
    small = [0.5, -0.25, 0.125]
    source.from_numpy(np.tile(small, (8, 1)))

    @ti.kernel
    def assign():
        v[2] = small

    @ti.kernel
    def assign_if_active():
        ti.no_activate(v)
        v[2] = small

    writes = [
        assign,
        assign_if_active,
        lambda: v.__setitem__(2, small),
        lambda: v.fill(small),
        lambda: v.from_numpy(source.to_numpy()),
        lambda: v.copy_from(source),
    ]
    for write in writes:
        v[2] = [1, 2, 1e9]
        write()
        assert v.to_numpy()[2].tolist() == small


def test_a_write_to_one_float_rounds_those_that_share_its_exponent(backend):
    a, b = packed(ti.root, 32, *(ti.field(quant.float(6, 5)) for _ in range(2)), shared_exponent=True)

    @ti.kernel
    def k() -> ti.types.vector(2, float):
        a[None] = 1.375
        before = a[None]
        b[None] = 8
        return before, a[None]

    assert list(k()) == [1.375, 1.0]


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_threads_that_write_members_of_one_word_lose_nothing(backend, bits):
    n = 60_000 if backend == "cpu" else 60
    kinds = quant.int(bits // 4, False), quant.fixed(bits // 4, False, scale=1), quant.int(bits // 2, False)
    a, b, c = packed(ti.root.dense(ti.i, 4), bits, *map(ti.field, kinds))

    @ti.kernel
    def k():
        for i in range(4 * (n + 1)):
            a[i % 4] += 1
            b[(i + 1) % 4] = 2
            c[(i + 2) % 4] -= 1

    k()
    assert a.to_numpy().tolist() == [(n + 1) % 2 ** (bits // 4)] * 4
    assert b.to_numpy().tolist() == [2] * 4
    assert c.to_numpy().tolist() == [-(n + 1) % 2 ** (bits // 2)] * 4


def test_atomics_give_the_old_value_and_spare_their_neighbours(backend):
    kinds = quant.int(4), quant.int(7), quant.fixed(9, scale=0.25), quant.float(5, 8), quant.int(3)
    low, whole, fixed, real, high = packed(ti.root.dense(ti.i, 1), 64, *map(ti.field, kinds))
    low[0], whole[0], fixed[0], real[0], high[0] = -5, 6, 1.5, 3.0, -2
    olds = ti.field(float, 18)

    @ti.kernel
    def k(at: int):
        for _ in range(2):
            if _ == at:
                for n, x in ti.static(enumerate([whole, fixed, real])):
                    olds[5 * n] = ti.atomic_add(x[0], 2)
                    olds[5 * n + 1] = ti.atomic_mul(x[0], -2)
                    olds[5 * n + 2] = ti.atomic_max(x[0], -3)
                    olds[5 * n + 3] = ti.atomic_min(x[0], -4)
                    olds[5 * n + 4] = ti.atomic_sub(x[0], 1)
                olds[15] = ti.atomic_and(whole[0], 14)
                olds[16] = ti.atomic_or(whole[0], 1)
                olds[17] = ti.atomic_xor(whole[0], -1)

    k(1)
    assert olds.to_numpy().tolist() == [
        6,
        8,
        -16,
        -3,
        -4,
        1.5,
        3.5,
        -7,
        -3,
        -4,
        3,
        5,
        -10,
        -3,
        -4,
        -5,
        10,
        11,
    ]
    assert [x[0] for x in (low, whole, fixed, real, high)] == [-5, -12, -5, -5, -2]


@pytest.mark.parametrize("cells", [1, 5])
def test_fixed_point_sums_are_exact_and_saturate(backend, cells):
    total, count = (
        ti.field(quant.fixed(32, scale=1.0), cells),
        ti.field(quant.fixed(6, False, scale=1.0), cells),
    )
    n = 20_000 if backend == "cpu" else 70

    @ti.kernel
    def k(term: float):
        for i in range(cells * n):
            total[i % cells] += term
            count[i % cells] += term

    total.fill(2**30)
    k(1)
    assert count.to_numpy().tolist() == [63] * cells
    k(-(2**30) // n)
    assert total.to_numpy().tolist() == [2**30 + n + -(2**30) // n * n] * cells
    assert count.to_numpy().tolist() == [0] * cells
    k(-np.inf)
    k(np.nan)
    assert total.to_numpy().tolist() == [-(2**31)] * cells


@pytest.mark.parametrize(
    ("bits", "cells", "word"), [(1, 32, 32), (1, 64, 64), (2, 4, 8), (5, 3, 16), (21, 3, 64)]
)
@pytest.mark.parametrize("sparse", [False, True])
def test_quant_arrays(bits, cells, word, sparse):
    x = ti.field(quant.int(bits))
    top = ti.root.pointer(ti.i, 3) if sparse else ti.root.dense(ti.i, 3)
    top.dense(ti.j, 5).quant_array(ti.j, cells, max_num_bits=word).place(x, offset=(1, -7))
    values = np.random.default_rng(0).integers(-(2 ** (bits - 1)), 2 ** (bits - 1), x.shape)
    x.from_numpy(values)

    @ti.kernel
    def k():
        for i, j in x:
            x[i, j] = ~x[i, j]
        for n in range(x.shape[1]):
            x[2, n * 7 % x.shape[1] - 7] ^= -1

    k()
    values[[0, 2]] = ~values[[0, 2]]
    x[1, -6] = values[0, 1] = -1
    np.testing.assert_array_equal(x.to_numpy(), values)
    assert sparse or x.storage.nbytes == 15 * word // 8


def test_a_quant_array_of_reals_over_two_axes(backend):
    x = ti.field(quant.fixed(4, max_value=8.0))
    ti.root.dense(ti.ij, (3, 2)).quant_array(ti.ij, (2, 4), 32).place(x)

    @ti.kernel
    def k():
        for i, j in ti.ndrange((1, 6), (1, 7)):
            x[i, j] = i - j + 0.3

    k()
    i, j = np.indices(x.shape)
    np.testing.assert_array_equal(x.to_numpy(), (i - j) * ((i > 0) & (j > 0) & (j < 7)))


def test_out_of_range_reads_zero_and_writes_raise(backend):
    x = ti.field(quant.int(2, False))
    ti.root.dense(ti.i, 2).quant_array(ti.i, 4, 8).place(x)
    x.fill(3)

    @ti.kernel
    def k(i: int) -> int:
        x[i] = 1
        return x[i + 1] + 10 * x[i - 8]

    assert k(7) == 0
    with pytest.raises(IndexError, match=r"`x` at index \[8\].*\(8,\)"):
        k(8)
    assert x.to_numpy().tolist() == [3] * 7 + [1]


def test_appending_to_a_list_of_words():
    node = ti.root.dynamic(ti.i, 64)
    a, b = packed(node, 16, ti.field(quant.int(8)), ti.field(quant.fixed(8, scale=0.5)))

    @ti.kernel
    def k():
        for i in range(20):
            ti.append(node, [], (i, -i / 2))

    k()
    assert sorted(zip(a.to_numpy()[:20], b.to_numpy()[:20], strict=True)) == [(i, -i / 2) for i in range(20)]


def test_published_spellings():
    a, b, c = map(
        ti.field, (ti.quant.int(5, False), ti.quant.fixed(frac=10, range=4.0), ti.quant.int(1, False))
    )
    v = ti.Vector.field(2, ti.quant.float(exp=5, frac=6))
    node = ti.root.dense(ti.i, 2)
    node.bit_struct(num_bits=32).place(a, b).place(v, shared_exponent=True)
    ti.root.dense(ti.i, 2).bit_array(ti.i, 32, num_bits=32).place(c)
    a[1], b[1], c[63], v[1] = 31, -4, 1, [1, -3]
    assert (a[1], b[1], c[63], list(v[1])) == (31, -4, 1, [1, -3])
    assert a.storage.nbytes == c.storage.nbytes == 8


def test_a_field_with_a_shape_packs_itself():
    x = ti.Matrix.field(2, 2, quant.fixed(21), shape=10)
    x.fill([[0.5, -0.5], [0.25, 2]])
    assert x.to_numpy()[9].tolist() == [[0.5, -0.5], [0.25, 1 - 2**-20]]
    assert [word.bits for word, _ in x.scalar_fields()[0].node.description.words] == [64, 32]


def test_compute_types():
    kinds = (
        quant.int(3),
        quant.int(3, False),
        quant.int(40),
        quant.int(3, compute=ti.i8),
        quant.fixed(8, compute=ti.f64),
    )
    assert [ti.field(kind, 1).to_numpy().dtype.name for kind in kinds] == [
        "int32",
        "uint32",
        "int64",
        "int8",
        "float64",
    ]


def test_unquantized_fields_take_the_same_declarations():
    with workspace.using(quantize=False):
        x, flag, cells = map(ti.field, (quant.fixed(4), quant.int(1), quant.int(4)))
        packed(ti.root.dense(ti.i, 2), 8, x, flag)
        ti.root.quant_array(ti.i, 8, 32).place(cells)
    x[0], flag[0], cells[7] = 100.5, -1, 1000
    assert (x[0], flag[0], cells[7], x.quant, flag.quant) == (100.5, -1, 1000, None, quant.int(1))


def test_a_scheme_that_does_not_fit_shows_its_budget_and_changes_nothing():
    word, v = ti.BitpackedFields(32), ti.Vector.field(2, quant.float(8, 13), name="v")
    with pytest.raises(ti.TaichiRuntimeError, match="need 34 bits, 2 more than the word's 32") as raised:
        word.place(v, shared_exponent=True)
    assert [line.split()[:2] for line in str(raised.value).splitlines()[1:4]] == [
        ["8", "shared"],
        ["13", "v[0]:"],
        ["13", "v[1]:"],
    ]
    packed(ti.root, 64, v)
    with pytest.raises(ti.TaichiRuntimeError, match="11 cells x 3 bits"):
        ti.root.quant_array(ti.i, 11, 32).place(ti.field(quant.int(3)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("quant.int(0)", "from 1 to 64"),
        ("quant.int(2.5)", "integer"),
        ("quant.int(9, compute=ti.i8)", "compute type"),
        ("quant.fixed(8, max_value=0)", "positive"),
        ("quant.fixed(8, scale=1e38)", "beyond the range"),
        ("quant.fixed(8, compute=ti.i32)", "ti.f32"),
        ("quant.fixed(8, rounding='down')", "'toward_zero'"),
        ("quant.fixed(8, frac=8)", "one of `bits` and `frac`"),
        ("quant.float(9, 8)", "ti.f64"),
        ("ti.BitpackedFields(24)", "8, 16, 32 or 64"),
        ("ti.BitpackedFields(32).place(ti.field(ti.f32))", "only fields of quantized types"),
        ("ti.BitpackedFields(32).place(ti.field(quant.int(3), 4))", "placed already"),
        ("ti.BitpackedFields(32).place(x := ti.field(quant.int(3)), x)", "placed already"),
        ("ti.BitpackedFields(32).place(ti.field(quant.int(3)), shared_exponent=True)", "cannot share"),
        ("ti.root.quant_array(ti.i, 2, 8).place(ti.Vector.field(2, quant.int(1)))", "one scalar field"),
        ("ti.root.quant_array(ti.i, 2, 8).dense(ti.i, 2)", "no other node"),
        ("ti.cast(1, quant.int(3))", "for fields alone"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError, ti.TaichiRuntimeError), match=message):
        eval(mistake)


def test_members_of_a_struct_share_a_word():
    cell = ti.types.struct(a=quant.int(5), v=ti.types.vector(2, quant.fixed(8)))
    (s,) = packed(ti.root.dense(ti.i, 2), 32, cell.field())

    @ti.kernel
    def k():
        for i in s:
            s[i] = cell(a=32 + i, v=[0.5, 3])

    k()
    assert (s[1].a, list(s[1].v), s.a.storage.nbytes) == (1, [0.5, 127 / 128], 8)


@pytest.mark.parametrize("reorder", [False, True])
def test_attributes_of_a_mesh(reorder):
    points, triangles = shuffled(torus(40, 30))
    mesh = ti.Patcher.from_arrays(points, triangles)
    pair = ti.types.vector(2, quant.float(5, 10))
    mesh.verts.place({"sum": quant.fixed(16, scale=0.25), "pair": pair}, reorder=reorder)
    start = np.arange(2 * len(points)).reshape(-1, 2) % 100
    mesh.verts.pair.from_numpy(start)
    mesh.verts.pair[7] = start[7] = [-1, -2]

    @ti.kernel
    def k():
        ti.mesh_local(mesh.verts.sum, mesh.verts.pair)
        for f in mesh.faces:
            for v in f.verts:
                v.sum += 0.25
                v.pair += 1

    k()
    faces = np.bincount(triangles.ravel())
    np.testing.assert_array_equal(mesh.verts.sum.to_numpy(), faces / 4)
    np.testing.assert_array_equal(mesh.verts.pair.to_numpy(), start + faces[:, None])


def test_a_quantized_field_has_no_gradient():
    with pytest.raises(ti.TaichiRuntimeError, match="plain floats"):
        ti.field(quant.fixed(16), 4, needs_grad=True)


SMALL = {"a": 0.5, "inner": {"b": 0.25, "v": [0.125, 1.0]}, "n": 2}


def small_copy(field):
    other = field.struct_type.field(shape=2)
    other.fill(SMALL)
    return other


@pytest.mark.parametrize(
    "write",
    [
        lambda field: field.__setitem__(1, SMALL),
        lambda field: field.fill(SMALL),
        lambda field: field.from_numpy(small_copy(field).to_numpy()),
        lambda field: field.copy_from(small_copy(field)),
    ],
)
def test_members_of_a_struct_that_share_an_exponent_are_written_together(write):
    real = quant.float(exp=5, frac=9)
    inner = ti.types.struct(b=real, v=ti.types.vector(2, real))
    field = ti.types.struct(a=real, inner=inner, n=ti.i32).field()
    node = ti.root.dense(ti.i, 2).place(field.n)
    packed(node, 64, field.a, field.inner.b, field.inner.v, shared_exponent=True)
    field.fill(1000)
    write(field)
    assert field[1].to_dict() == SMALL


@pytest.mark.parametrize(
    "write",
    [
        lambda field: setattr(field[0], "inner", {"v": [0.25, 0.25]}),
        lambda field: setattr(field[0].inner, "v", [0.25, 0.25]),
        lambda field: setattr(field.inner.v[0], "yx", [0.25, 0.25]),
        lambda field: field.inner.v[0].fill(0.25),
    ],
)
def test_a_write_through_a_view_is_not_rounded_at_the_old_exponent(write):
    inner = ti.types.struct(v=ti.types.vector(2, quant.float(exp=5, frac=9)))
    field = ti.types.struct(inner=inner).field()
    packed(ti.root.dense(ti.i, 1), 32, field.inner.v, shared_exponent=True)
    field.fill(1000)
    write(field)
    assert field.inner.v.to_numpy().tolist() == [[0.25, 0.25]]
