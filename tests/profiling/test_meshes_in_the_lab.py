import numpy as np

import labkit as ti
from labkit.profiling import Experiment
from labkit.profiling.counters import count
from tests.meshes import cube, scatter_on


def test_patch_size_order_hint_and_layout_are_knobs_whose_results_match():
    arrays = cube(3)

    def set_up(patch_size=32, reorder=True):
        return scatter_on(ti.Patcher.from_arrays(*arrays, patch_size=patch_size), reorder)

    lab = Experiment(set_up, counters="off")
    for knobs in (
        {"patch_size": 7},
        {"reorder": False},
        {"bls": "off"},
        {"layout": "soa"},
        {"layout": "pointer:8"},
    ):
        lab.run(**knobs)

    assert lab.results.error.dropna().tolist() == []
    assert lab.results.matches.tolist() == [True] * 6
    assert [field.name for field in lab.measurements[0].fields] == ["mesh.verts.pos", "mesh.verts.force"]
    assert lab.why_inert("bls", ["off", "auto"]) == ""


def test_a_mesh_from_outside_is_compared_and_restored():
    mesh = ti.Patcher.from_arrays(*cube(2), patch_size=8)
    mesh.verts.place({"n": ti.i32}, reorder=True)
    mesh.verts.n.fill(5)

    def set_up(amount=1):
        mesh.cells.place({"amount": ti.i32})
        mesh.cells.amount.fill(amount)

        @ti.kernel
        def add():
            for c in mesh.cells:
                c.verts[0].n += c.amount

        return add

    lab = Experiment(set_up, counters="off")
    before = mesh.verts.n.to_numpy()
    lab.run(amount=2)

    assert lab.results.matches.tolist() == [True, False]
    assert np.array_equal(mesh.verts.n.to_numpy(), before)
    assert before.sum() == 5 * 27 + 48
    assert mesh.cells.amount[0] == 1


def test_the_counters_see_fewer_misses_in_patch_order_and_fewer_global_atomics_with_a_cache():
    mesh = ti.Patcher.from_arrays(*cube(10), patch_size=128)

    def counted(reorder, **options):
        return count(scatter_on(mesh, reorder), source="simulated", **options)

    shuffled, ordered = (counted(each, caches="64/8K:8,16K:8", threads=1).step for each in (False, True))
    assert ordered.l1_misses < 0.6 * shuffled.l1_misses
    on_gpu = counted(True, arch="cuda").fields.set_index("field")
    assert on_gpu.atomics["mesh.verts.force"] == 3 * (len(mesh.verts) + len(mesh.get_halo_as_numpy("CV")[1]))
