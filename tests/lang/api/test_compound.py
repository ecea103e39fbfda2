"""The user's vector, matrix and struct classes stand for the values that operations give."""

import pickle

import labkit as ti


def test_results_of_operations_are_instances_of_the_public_classes():
    vector, matrix = ti.Vector([1, 2]) + 1, ti.Matrix([[1, 2], [3, 4]]) + 1
    assert isinstance(vector, ti.Vector) and isinstance(vector, ti.Matrix)
    assert isinstance(matrix, ti.Matrix) and not isinstance(matrix, ti.Vector)
    assert issubclass(ti.Vector, ti.Matrix) and not isinstance([1, 2], ti.Vector)
    assert isinstance(ti.types.struct(a=ti.f32)(1.0), ti.Struct)
    assert pickle.loads(pickle.dumps(ti.Struct(a=vector))).a.to_list() == [2, 3]


def test_a_subclass_has_only_its_own_instances():
    class Point(ti.Vector):
        pass

    assert isinstance(Point([1, 2]), ti.Vector) and isinstance(Point([1, 2]), Point)
    assert not isinstance(ti.Vector([1, 2]), Point)


def test_a_written_and_a_computed_vector_share_a_compiled_kernel(capsys):
    @ti.kernel
    def first(v: ti.template()) -> ti.i32:
        ti.static_print("compiled")
        return v[0]

    assert first(ti.Vector([2, 3])) == first(ti.Vector([1, 2]) + 1) == 2
    assert capsys.readouterr().out.count("compiled") == 1


def test_the_types_that_fields_and_arrays_report_can_declare_more():
    array = ti.Vector.ndarray(2, float, 3)
    assert array.element_type == ti.types.vector(2, ti.f32)
    assert array.element_type.field(shape=4).shape == (4,)
    particles = ti.Struct.field({"x": ti.f32}, shape=2, needs_grad=True)
    assert particles.grad.struct_type.field(shape=3).shape == (3,)
