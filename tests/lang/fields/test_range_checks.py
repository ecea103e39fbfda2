"""A value from Python that does not fit an integer cell raises, and nothing is written."""

import numpy as np
import pytest

import labkit as ti

quant = ti.types.quant
Inner = ti.types.struct(v=ti.types.vector(2, ti.i16))
Cell = ti.types.struct(a=ti.f32, inner=Inner, n=ti.i32)
Wide = ti.types.struct(a=ti.f32, inner=Inner, n=ti.i64)


def placed(field, kind="dense"):
    getattr(ti.root, kind)(ti.i, 2).place(field)
    return field


def holding(dtype, values, kind="dense"):
    field = placed(ti.field(dtype), kind)
    field.from_numpy(np.array(values))
    return field


def members(n):
    return {"a": np.ones(2), "inner": {"v": np.ones((2, 2))}, "n": np.array([1, n])}


@pytest.mark.parametrize(
    ("dtype", "value", "stored"),
    [
        (ti.i32, 2**32 - 1, -1),
        (ti.i32, -(2**31), -(2**31)),
        (ti.i32, 2.0**31 - 0.5, 2**31 - 1),
        (ti.i32, -2.7, -2),
        (ti.u8, -128, 128),
        (ti.u8, -0.9, 0),
        (ti.i64, 2**64 - 1, -1),
        (ti.i64, -(2.0**63), -(2**63)),
        (ti.u64, 2.0**63, 2**63),
        (ti.u1, 256, True),
        (quant.int(5), 33, 1),
    ],
)
def test_a_number_that_fits_is_converted(dtype, value, stored):
    filled = ti.field(dtype, 2)
    filled.fill(value)
    assert filled[0] == holding(dtype, [value] * 2)[0] == stored


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (ti.i32, 2**32),
        (ti.i32, -(2**31) - 1),
        (ti.i32, 2.0**31),
        (ti.i32, np.nan),
        (ti.i32, np.float16("-inf")),
        (ti.u8, np.int16(-129)),
        (ti.u8, -1.0),
        (ti.i64, 2.0**63),
        (ti.u32, np.uint64(2**64 - 1)),
        (quant.int(5), 2**32),
    ],
)
def test_a_number_out_of_range_is_refused(dtype, value):
    x = ti.field(dtype, 2)
    for write in (x.fill, lambda v: x.__setitem__(0, v), lambda v: x.from_numpy(np.array([1, v], type(v)))):
        with pytest.raises(OverflowError, match="cannot hold"):
            write(value)
    assert not x.to_numpy().any()


def test_a_typed_vector_converts_what_fits_and_keeps_the_rest():
    assert ti.math.ivec3(0xFFFFFFFF, -2.5, 2**40).to_list() == [-1, -2, 2**40]


def test_the_message_names_the_value_and_its_index():
    with pytest.raises(
        ValueError, match=r"i8 cannot hold 300, which the array has at \[1, 0\]\n.*-128 to 127"
    ):
        ti.Vector.field(2, ti.i8, 2).from_numpy(np.array([[1, 2], [300, 4]], ">i4"))


@pytest.mark.parametrize("kind", ["dense", "pointer"])
@pytest.mark.parametrize(
    "write",
    [
        "s[0] = dict(a=1, inner=dict(v=[1, 1]), n=2**40)",
        "s[0] = Cell(a=1, n=2**40)",
        "s[0] = Cell(a=1, n=3e9)",
        "s[0].n += 2**40",
        "s[0].inner = Inner([1, 2**20])",
        "s[0].inner.v = [1, 2**20]",
        "s[0].inner.v.yx = [1, 2**20]",
        "s[0].inner.v[1] = 2**20",
        "s.inner.v[0] = ti.Vector([1, 2**20], ti.i16)",
        "s.inner.v.fill([1, 2**20])",
        "s.fill(2**20)",
        "s.from_numpy(members(2**40))",
        "wide = Wide.field(2); wide.from_numpy(members(2**40)); s.copy_from(wide)",
    ],
)
def test_no_member_of_a_struct_is_written(kind, write):
    s = placed(Cell.field(), kind)
    with pytest.raises(OverflowError):
        exec(write, globals() | {"s": s})
    assert not any(scalar.to_numpy().any() for scalar in s.scalar_fields())


def test_a_struct_field_stays_whole_when_a_later_array_has_the_wrong_shape():
    s = Cell.field(2)
    with pytest.raises(ValueError, match="shape"):
        s.from_numpy(members(1) | {"n": np.ones(3)})
    assert not s.a.to_numpy().any()


@pytest.mark.parametrize("write", ["a[0] = 256", "a.fill(np.nan)", "a.from_numpy(np.array([1, 256]))"])
def test_ndarrays(write):
    a = ti.ndarray(ti.u8, 2)
    with pytest.raises(OverflowError):
        exec(write, {"a": a, "np": np})
    assert not a.to_numpy().any()


@pytest.mark.parametrize("reorder", [False, True])
def test_no_attribute_of_a_mesh_is_written(reorder):
    mesh = ti.Patcher.from_arrays(np.eye(3), [[0, 1, 2]])
    mesh.verts.place({"mass": ti.f32, "label": ti.u8}, reorder=reorder)
    with pytest.raises(OverflowError):
        mesh.verts.from_numpy({"mass": np.ones(3), "label": np.array([1, 2, 300])})
    assert not any(values.any() for values in mesh.verts.to_numpy().values())


@pytest.mark.parametrize("kind", ["dense", "pointer"])
@pytest.mark.parametrize(("dtype", "good", "bad"), [(ti.f32, -8.5, np.nan), (ti.i32, -8, 256)])
def test_copies_are_checked_in_every_layout(backend, kind, dtype, good, bad):
    x, source = placed(ti.field(ti.i8), kind), holding(dtype, [7, good], kind)
    x.copy_from(source)
    source.from_numpy(np.array([1, bad]))
    with pytest.raises(OverflowError, match=f"cannot hold {bad}"):
        x.copy_from(source)
    assert x.to_numpy().tolist() == [7, -8]
