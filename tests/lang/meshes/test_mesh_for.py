import numpy as np
import pytest

import labkit as ti
from labkit.profiling import byte_offsets
from tests.meshes import KINDS, brute_force, cube, rows, soup


def elements_of(mesh, letter):
    return getattr(mesh, KINDS[letter])


@pytest.mark.parametrize("corners", [3, 4])
def test_kernels_see_every_relation_without_its_being_listed(backend, corners):
    points, elements = soup(12, 9, corners)
    mesh = ti.Patcher.from_arrays(points, elements, patch_size=2)
    expected = brute_force(len(points), elements)
    for letter in "VEFC"[:corners]:
        elements_of(mesh, letter).place({"seen": ti.types.vector(4, ti.u64)}, reorder=letter in "VF")

    @ti.kernel
    def look(model: ti.template()):
        for source in ti.static("VEFC"[:corners]):
            for element in getattr(model, KINDS[source]):
                for column, target in ti.static(enumerate("VEFC"[:corners])):
                    for other in getattr(element, KINDS[target]):
                        element.seen[column] |= ti.u64(1) << other.id

    look(mesh)
    for name, neighbours in expected.items():
        seen = elements_of(mesh, name[0]).seen.to_numpy()[:, "VEFC".index(name[1])]
        assert seen.tolist() == [sum(1 << j for j in row) for row in neighbours], name


def test_indexing_sizes_nested_loops_and_functions(backend):
    points, cells = cube(2)
    mesh = ti.Patcher.from_arrays(points, cells, relations=["CV"], patch_size=7)
    mesh.verts.place({"last": ti.i32, "ring": ti.i32, "patch": ti.i32})
    mesh.cells.place({"sum": ti.i32, "near": ti.i32}, reorder=True)

    @ti.func
    def last_cell(v):
        return v.cells[v.cells.size - 1]

    @ti.kernel
    def look() -> int:
        for v in mesh.verts:
            v.last, v.patch = last_cell(v).id, ti.mesh_patch_idx()
            for c in v.cells:
                for u in c.verts:
                    if u != v:
                        v.ring += u.id
        for c in mesh.cells:
            c.sum = sum([v.id for v in c.verts]) + len(c.verts) * len(mesh.verts)
            for k in range(c.cells.size):
                c.near += c.cells[k].verts[k].id
        return mesh.cells[5].verts[2].id

    assert look() == cells[5, 2]
    vc = rows(mesh, "VC")
    assert mesh.verts.last.to_numpy().tolist() == [row[-1] for row in vc]
    assert mesh.verts.ring.to_numpy().tolist() == [cells[r].sum() - v * len(r) for v, r in enumerate(vc)]
    assert np.array_equal(mesh.verts.patch.to_numpy(), mesh.verts.get_patches_as_numpy())
    assert np.array_equal(mesh.cells.sum.to_numpy(), cells.sum(axis=1) + 4 * len(points))
    assert mesh.cells.near.to_numpy().tolist() == [cells[r, range(len(r))].sum() for r in rows(mesh, "CC")]


def test_elements_come_out_of_branches_and_early_returns(backend):
    points, cells = cube(2)
    mesh = ti.Patcher.from_arrays(points, cells, patch_size=7)
    mesh.cells.place({"found": ti.types.struct(lower=ti.i32, odd=ti.i32)}, reorder=True)

    @ti.func
    def first_odd(c):
        for v in c.verts:
            if v.id % 2:
                return v
        return c.verts[0]

    @ti.kernel
    def choose():
        for c in mesh.cells:
            a, b = c.verts[0], c.verts[1]
            c.found.lower, c.found.odd = (a if a.id < b.id else b).id, first_odd(c).id

    choose()
    found = mesh.cells.found.to_numpy()
    assert np.array_equal(found["lower"], cells[:, :2].min(axis=1))
    assert np.array_equal(found["odd"], cells[range(48), np.argmax(cells % 2, axis=1)])


def test_a_variable_walks_from_element_to_element(backend):
    mesh = ti.Patcher.from_arrays(*cube(2), patch_size=7)
    mesh.verts.place({"arrivals": ti.i32})

    @ti.func
    def uphill(v):
        for u in v.verts:
            if u.id > v.id:
                v = u
        return v

    @ti.kernel
    def climb():
        ti.mesh_local(mesh.verts.arrivals)
        for start in mesh.verts:
            at = start
            while uphill(at) != at:
                at = uphill(at)
            at.arrivals += 1

    climb()
    step = np.array([max(v, *row) for v, row in enumerate(rows(mesh, "VV"))])
    for _ in range(5):
        step = step[step]
    assert np.array_equal(mesh.verts.arrivals.to_numpy(), np.bincount(step))


def test_a_reordered_attribute_goes_by_id_everywhere(backend):
    points, cells = cube(2)
    mesh = ti.Patcher.from_arrays(points, cells, patch_size=5)
    mesh.verts.place({"pos": ti.math.vec3, "n": ti.i32}, reorder=True)
    pos, n, plain = mesh.verts.pos, mesh.verts.n, ti.Vector.field(3, ti.f32, len(points))
    pos.from_numpy(mesh.get_position_as_numpy())

    @ti.kernel
    def number(at: ti.i64) -> float:
        for i in n:
            n[i] = 2 * i
        for v in mesh.verts:
            plain[v.id] = pos[v.id] + v.n
        return pos[at].x

    @ti.kernel
    def write(at: int):
        n[at] = 1

    assert (number(4), number(-1), number(2**32 + 4)) == (points[4, 0], 0, 0)
    assert np.array_equal(plain.to_numpy(), points + np.float32(2 * np.arange(27))[:, None])
    n[3] = -1
    assert (n[3], n[4], pos[7][1]) == (-1, 8, points[7, 1])
    assert n.to_numpy()[:5].tolist() == [0, 2, 4, -1, 8]
    pos.copy_from(plain)
    assert np.array_equal(pos.to_numpy(), plain.to_numpy())
    n.fill(7)
    assert (n.to_numpy() == 7).all()
    with pytest.raises(IndexError, match=r"`verts.n` at index \[27\]"):
        write(27)
        ti.sync()


def test_reorder_stores_an_attribute_patch_by_patch():
    mesh = ti.Patcher.from_arrays(*cube(3), patch_size=16)
    mesh.verts.place({"a": ti.f32}, reorder=True)
    mesh.verts.place({"b": ti.f32, "c": ti.f32}, layout=ti.Layout.AOS)
    a, b, c = ([ti.get_addr(getattr(mesh.verts, name), i) for i in range(64)] for name in "abc")

    assert np.array_equal(np.argsort(a), np.argsort(mesh.verts.get_patches_as_numpy(), kind="stable"))
    assert np.array_equal(byte_offsets(mesh.verts.a), np.subtract(a, min(a)))
    assert set(np.diff(b)) == {8}
    assert set(np.subtract(c, b)) == {4}


def test_random_numbers_and_serial_order_do_not_depend_on_the_patches(backend):
    def run(patch_size, reorder):
        ti.init(random_seed=3)
        mesh = ti.Patcher.from_arrays(*cube(2), patch_size=patch_size)
        mesh.verts.place({"noise": ti.i32, "turn": ti.i32}, reorder=reorder)

        @ti.kernel
        def draw():
            for v in mesh.verts:
                v.noise = ti.random(ti.i32) + v.verts.size
            turn = 0
            ti.loop_config(serialize=True)
            for v in mesh.verts:
                if turn == 20:
                    break
                v.turn = turn
                turn += 1  # noqa: SIM113

        draw()
        assert mesh.verts.turn.to_numpy().tolist() == [*range(20), *[0] * 7]
        return mesh.verts.noise.to_numpy()

    assert np.array_equal(run(3, True), run(100, False))


def test_placing_an_attribute_again_reaches_kernels_that_were_compiled():
    mesh = ti.Patcher.from_arrays(*cube(1))

    @ti.kernel
    def count():
        for c in mesh.cells:
            for v in c.verts:
                v.n += 1

    kept = []
    for dtype in (ti.i32, ti.f64):
        mesh.verts.place({"n": dtype})
        kept.append(mesh.verts.n)
        count()
    assert [field.to_numpy().sum() for field in kept] == [24, 24]


def test_an_index_past_the_neighbours_raises(backend):
    mesh = ti.Patcher.from_arrays(*cube(1))
    mesh.verts.place({"n": ti.i32})

    @ti.kernel
    def pick(k: int):
        for v in mesh.verts:
            v.n = v.cells[k].id

    pick(1)
    for k in (-1, 2):
        with pytest.raises(IndexError, match=rf"index {k} is out of range: there are \d cells"):
            pick(k)
            ti.sync()


MISTAKES = [
    "there are 3 verts",
    "index -1 is out of range",
    "must be an integer",
    "cannot be sliced",
    r"\.faces\.size",
    "has no cells",
    "no attribute `mass`(.|\n)*they have `pos`",
    "compared only with another",
    "`.id`",
]


@pytest.mark.parametrize("case", range(len(MISTAKES)))
def test_mistakes_in_a_kernel_name_their_cause(case):
    mesh = ti.Patcher.from_arrays(*soup(8, 4, 3))
    mesh.verts.place({"pos": ti.f32})

    @ti.kernel
    def wrong():
        for f in mesh.faces:
            print(
                f.verts[3] if case == 0
                else f.verts[-1] if case == 1
                else f.verts[0.5] if case == 2
                else f.verts[:2] if case == 3
                else len(f.faces) if case == 4
                else f.cells if case == 5
                else f.verts[0].mass if case == 6
                else f == f.verts[0] if case == 7
                else mesh.verts.pos[f.verts[0]]
            )  # fmt: skip

    with pytest.raises(ti.TaichiCompilationError, match=MISTAKES[case]):
        wrong()


def test_enumerate_counts_neighbours_at_run_time_and_while_compiling(backend):
    points, cells = cube(1)
    mesh = ti.Patcher.from_arrays(points, cells, patch_size=2)
    mesh.verts.place({"by_cells": ti.i32, "by_verts": ti.i32}, reorder=True)

    @ti.kernel
    def weigh():
        ti.mesh_local(mesh.verts.by_cells)
        for c in mesh.cells:
            for k, v in enumerate(c.verts):
                v.by_cells += k
            for k, v in ti.static(enumerate(c.verts, 1)):
                v.by_cells += (0, 10, 20, 30, 40)[k]
        for v in mesh.verts:
            for k, u in enumerate(v.verts, start=v.id):
                v.by_verts += k * u.id

    weigh()
    weights = np.tile([10, 21, 32, 43], len(cells))
    assert mesh.verts.by_cells.to_numpy().tolist() == np.bincount(cells.ravel(), weights).tolist()
    around = rows(mesh, "VV")
    expected = [sum(k * u for k, u in enumerate(row, v)) for v, row in enumerate(around)]
    assert mesh.verts.by_verts.to_numpy().tolist() == expected


def test_grouping_elements_and_attributes_of_all_neighbours_are_refused():
    mesh = ti.Patcher.from_arrays(*cube(1))

    @ti.kernel
    def grouped():
        for c in ti.grouped(mesh.cells):
            print(c.id)

    @ti.kernel
    def all_at_once():
        for c in mesh.cells:
            print(c.verts.id)

    with pytest.raises(ti.TaichiSyntaxError, match="cannot be grouped"):
        grouped()
    with pytest.raises(ti.TaichiCompilationError, match="have a `size`, but no `id`"):
        all_at_once()


def test_all_attributes_go_to_and_from_a_dict_of_arrays():
    points, cells = cube(1)
    verts = ti.Patcher.from_arrays(points, cells, patch_size=2).verts
    verts.place({"pos": ti.math.vec3, "n": ti.i32}, reorder=True)
    verts.from_numpy({"pos": points})
    with pytest.raises(AttributeError, match="no attribute `m`"):
        verts.from_numpy({"pos": 2 * points, "m": points})
    arrays = verts.to_numpy()
    assert np.allclose(arrays["pos"], points) and not arrays["n"].any()
    assert verts.get_member_field("n") is verts.n


def test_forward_mode_seeds_a_reordered_attribute_by_id():
    points, cells = cube(2)
    mesh = ti.Patcher.from_arrays(points, cells, patch_size=5)
    mesh.verts.place({"x": ti.f32}, reorder=True, needs_dual=True)
    loss = ti.field(ti.f32, (), needs_dual=True)

    @ti.kernel
    def total():
        for c in mesh.cells:
            loss[None] += 3 * c.verts[0].x

    with ti.ad.FwdMode(loss=loss, param=mesh.verts.x, seed=list(range(len(points)))):
        total()
    assert loss.dual[None] == 3 * cells[:, 0].sum()
