import cProfile
import math

import numpy as np
import pytest

import labkit as ti
from labkit.base.scalars import SCALAR_TYPES

pytestmark = pytest.mark.usefixtures("backend")


def placed(*nodes):
    made = ti.Vector.field(2, ti.i32)
    for at in range(2):
        nodes[at % len(nodes)].place(made.get_scalar_field(at))
    return made


def reversed_components():
    made = ti.Vector.field(2, ti.i32)
    ti.root.dense(ti.ij, (4, 6)).place(made.get_scalar_field(1), made.get_scalar_field(0))
    return made


LAYOUTS = {
    "aos": lambda: ti.Vector.field(2, ti.i32, (4, 6)),
    "soa": lambda: ti.Vector.field(2, ti.i32, (4, 6), layout=ti.Layout.SOA),
    "columns": lambda: ti.Vector.field(2, ti.i32, (4, 6), order="ji"),
    "offset": lambda: ti.Vector.field(2, ti.i32, (4, 6), offset=(-2, 5)),
    "blocks": lambda: placed(ti.root.dense(ti.ij, 2).dense(ti.ij, (2, 3))),
    "unlike": lambda: placed(ti.root.dense(ti.ij, (4, 6)), ti.root.dense(ti.j, 6).dense(ti.i, 4)),
    "reversed": reversed_components,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cells_agree_with_the_whole_array_and_end_at_its_edges(layout):
    field, values = LAYOUTS[layout](), np.arange(48).reshape(4, 6, 2)
    top, left = (-2, 5) if layout == "offset" else (0, 0)
    for i, j in np.ndindex(4, 6):
        field[top + i, left + j] = values[i, j].tolist()
    assert field.to_numpy().tolist() == values.tolist()
    field.from_numpy(-values)
    assert [[list(field[top + i, left + j]) for j in range(6)] for i in range(4)] == (-values).tolist()
    for i, j in (-1, 0), (4, 0), (0, -1), (0, 6):
        with pytest.raises(IndexError, match="out of range"):
            field[top + i, left + j] = 1


def test_components_of_unlike_shapes_have_no_cells():
    field = placed(ti.root.dense(ti.i, 8), ti.root.dense(ti.i, 2))
    with pytest.raises(ti.TaichiRuntimeError, match="one shape"):
        field[5] = 1


@pytest.mark.parametrize("dtype", SCALAR_TYPES.values(), ids=str)
def test_a_cell_rounds_as_its_type_does_and_gives_a_python_number(dtype):
    field = ti.field(dtype, 1)
    reals = [0.1, 3, 65519.0, 65520.0, 2**60 + 2**36 + 1, -1e300, math.inf]
    for value in reals if dtype.is_float else [dtype.min, dtype.max]:
        field[0] = value
        assert field[0] == dtype.wrap(value)
        assert type(field[0]) is (float if dtype.is_float else bool if dtype is ti.u1 else int)


def test_a_view_of_a_destroyed_field_raises():
    builder, field = ti.FieldsBuilder(), ti.Vector.field(2, ti.f32)
    builder.dense(ti.i, 2).place(field)
    tree, view = builder.finalize(), field[1]
    view.x = 1
    tree.destroy()
    with pytest.raises(ti.TaichiRuntimeError, match="destroyed"):
        view.norm()


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    ("statement", "most"),
    [("v[1].x += 1.0", 60), ("v[1] = a * 0.5 + a", 80), ("s[1].r = v[1].norm()", 90)],
)
def test_common_statements_take_few_calls(statement, most):
    names = {"v": ti.Vector.field(3, ti.f32, 2), "s": ti.Struct.field({"r": ti.f32}, 2), "a": ti.math.vec3(1)}
    exec(code := compile(statement, "", "exec"), names)
    with cProfile.Profile() as profile:
        exec(code, names)
    assert sum(entry.callcount for entry in profile.getstats()) <= most
