import re

import pytest

import labkit as ti
from labkit import viz
from labkit.profiling import Experiment, byte_offsets, one_at_a_time
from labkit.viz import lines, orders
from labkit.viz.panel import field_image


def test_the_tree_is_drawn_as_it_was_built():
    a, b, c = ti.field(ti.f32), ti.field(ti.u8), ti.field(ti.f32)
    block = ti.root.dense(ti.i, 4)
    block.dense(ti.j, 2).place(a, b)
    block.place(c)

    assert re.sub("<.*?>", "", viz.tree(a=a, b=b, c=c).markup).splitlines() == [
        "root, 80 B",
        "└─ dense(i: 4)",
        "   ├─ dense(j: 2)",
        "   │  └─ place(a: f32, b: u8)",
        "   └─ place(c: f32)",
    ]


def test_cache_lines_list_the_cells_by_address():
    points = ti.Vector.field(2, ti.f32, shape=100)
    cells = re.findall(r">([^<>]*)<br>(\d+)<", viz.cache_lines(1, **{"<p": points}).markup)
    assert cells == [(f"&lt;p.{component}", str(index)) for index in range(8) for component in range(2)]


@pytest.mark.parametrize(
    ("other", "shown"), [("b.mass", {"pos.0", "mass"}), ("b.pos", {"a.pos.0", "b.pos.0"})]
)
def test_cache_lines_drop_the_owners_of_fields_unless_that_makes_two_alike(other, shown):
    second = ti.Vector.field(2, ti.f32, 4) if other == "b.pos" else ti.field(ti.f32, 4)
    markup = viz.cache_lines(**{"a.pos": ti.Vector.field(2, ti.f32, 4), other: second}).markup
    assert shown <= set(re.findall(r">([^<>]*)<br>", markup))


def test_a_struct_for_draws_the_same_path_as_memory_and_a_fixed_order_does_not():
    clock = ti.field(ti.i32, shape=())
    follows, fixed = (ti.field(ti.i32, shape=(4, 4), order="ji") for _ in range(2))

    @ti.kernel
    def stamp():
        for i, j in follows:
            follows[i, j] = ti.atomic_add(clock[None], 1)
        for i, j in ti.ndrange(4, 4):
            fixed[i, j] = ti.atomic_add(clock[None], 1)

    with one_at_a_time():
        stamp()

    assert (4 * follows.to_numpy() == byte_offsets(follows)).all()
    assert viz.access_order(x=follows) == viz.memory_order(x=follows) != viz.access_order(x=fixed)


@pytest.mark.parametrize("shape", [(), (1,), (700,), (300, 1), (1, 5, 200), (3, 4, 2, 2)])
def test_fields_of_any_shape_can_be_drawn(shape):
    def setup():
        x, m = ti.field(ti.i32, shape=shape), ti.Matrix.field(2, 2, ti.f32, shape=shape)
        return lambda: (x.fill(1), m.fill(float("nan")))

    fields = Experiment(setup).measurements[0].fields
    assert {field.name for field in fields} == {"x", "m"}
    assert orders.draw_memory_order(fields).png.startswith(b"\x89PNG")
    assert "<table" in lines.cache_lines_html(fields, 2)
    assert all(field_image.draw_field(field).png for field in fields)
