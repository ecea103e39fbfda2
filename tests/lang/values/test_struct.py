import pytest

import labkit as ti


def test_a_kernel_sees_changes_deep_inside_a_captured_struct():
    inner = ti.types.struct(a=int, v=ti.math.vec2)
    captured = ti.types.struct(inner=inner)(inner(a=1))

    @ti.kernel
    def read() -> float:
        copy = captured
        return copy.inner.a + copy.inner.v.y

    assert read() == 1
    captured.inner.a = 2
    assert read() == 2
    captured.inner.v.y = 5
    assert read() == 7


def test_members_may_be_quantized(backend):
    small = ti.types.quant.int(bits=5)
    packed = ti.types.struct(a=small, v=ti.types.vector(2, small))
    cells, word = packed.field(), ti.BitpackedFields(max_num_bits=16)
    word.place(cells)
    ti.root.dense(ti.i, 2).place(word)

    @ti.kernel
    def write():
        cells[1] = packed(15, [4, -5])
        cells[1].a += 1

    write()
    assert cells[1].to_dict() == {"a": -16, "v": [4, -5]}


def test_a_member_hides_an_attribute_and_a_misspelt_one_warns():
    with pytest.warns(UserWarning, match="ignores itmes"):
        assert ti.types.struct(items=int, keys=int)(keys=3, itmes=1).items == 0


def test_a_dataclass_reads_string_annotations_and_inherits():
    real = ti.f64

    class Base:
        mass: "real"

    @ti.dataclass
    class Particle(Base):
        x: "ti.math.vec2"

    assert Particle.members == {"mass": real, "x": ti.math.vec2}


def test_a_misspelt_member_warns_at_the_users_line_and_changes_nothing():
    bodies = ti.Struct.field({"mass": ti.f32}, shape=1)
    with pytest.warns(UserWarning, match="no member `mas`, only mass") as caught:
        bodies[0].mas = 1
    assert (caught[0].filename, bodies[0].mass) == (__file__, 0)
