import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labkit as ti
from labkit.compiler import pipeline
from labkit.compiler.ir import ops
from labkit.compiler.schedule.cpu_target import host
from labkit.compiler.schedule.gpu_target import GpuTarget
from labkit.runtime import config
from tests.meshes import KINDS, cube, names_for, rows, scatter_on, soup


def use(**options):
    current = config.current()
    config.replace_current(dataclasses.replace(current, options=current.options.changed(**options)))


def program_of(kernel):
    return list(kernel._instances.values())[-1].program


def notes_of(kernel, gpu=None):
    program = program_of(kernel)
    ir, options = program.kernel, program.config.options
    *_, (_, last) = pipeline.stages(ir, options, gpu or host())
    return [note.text.removeprefix("mesh_local: ") for note in last.remarks if "mesh_local" in note.text]


def check_exchange(arrays, name, patch_size, reorder, layout=ti.Layout.SOA):
    """Reads, sums, maxima and a reduction through one relation, against NumPy. Integers make it exact."""
    mesh = ti.Patcher.from_arrays(*arrays, patch_size=patch_size)
    sources, targets = (getattr(mesh, KINDS[letter]) for letter in name)
    targets.place({"x": ti.math.ivec3, "sum": ti.math.vec3, "top": ti.i64}, reorder=reorder[0], layout=layout)
    sources.place({"got": ti.i32}, reorder=reorder[1])
    x = np.random.default_rng(0).integers(-9, 9, (len(targets), 3))
    targets.x.from_numpy(x)
    targets.sum.fill(1)
    plain = ti.field(ti.i32, len(targets))

    @ti.kernel
    def exchange() -> int:
        total = 0
        ti.mesh_local(targets.x, targets.sum, targets.top, plain)
        for element in sources:
            if element.id % 5 == 4:
                continue
            for other in getattr(element, KINDS[name[1]]):
                element.got += other.x.sum()
                other.sum += other.x * (element.id % 7)
                ti.atomic_max(other.top, element.id)
                plain[other.id] += 1
                total += other.x[1]
            if ti.static(name[0] == name[1]):
                element.sum -= element.x
        return total

    total = exchange()
    pairs = [(i, j) for i, row in enumerate(rows(mesh, name)) for j in row if i % 5 != 4]
    i, j = np.array(pairs, int).reshape(-1, 2).T
    sums, top = 1 + x * np.bincount(j, i % 7, len(x))[:, None], np.zeros(len(x), int)
    sums -= x * (np.arange(len(x)) % 5 != 4)[:, None] * (name[0] == name[1])
    np.maximum.at(top, j, i)
    assert total == x[j, 1].sum()
    assert np.array_equal(sources.got.to_numpy(), np.bincount(i, x[j].sum(axis=1), len(sources)))
    assert np.array_equal(targets.sum.to_numpy(), sums)
    assert np.array_equal(targets.top.to_numpy(), top)
    assert np.array_equal(plain.to_numpy(), np.bincount(j, minlength=len(x)))
    return exchange


@settings(max_examples=15)
@given(st.data())
def test_no_patch_size_order_or_hint_changes_a_result(data):
    draw = data.draw
    arrays = draw(
        st.builds(soup, st.integers(1, 60), st.integers(1, 90), st.sampled_from([3, 4]), st.just(0))
    )
    use(
        bls=draw(st.sampled_from(["on", "auto", "off"])),
        threads=draw(st.sampled_from([2, 1])),
        block_dim=draw(st.sampled_from([None, 1, 64])),
        without=draw(st.frozensets(st.sampled_from(["demote_atomics", "simplify_before", "lower_access"]))),
    )
    name, patch_size = draw(st.sampled_from(names_for(arrays[1]))), draw(st.sampled_from([16, 1, 5, 1024]))
    reorder = draw(st.tuples(st.booleans(), st.booleans()))
    check_exchange(arrays, name, patch_size, reorder, draw(st.sampled_from(ti.Layout)))


@pytest.mark.parametrize(("name", "reorder"), [("CV", (True, False)), ("VV", (False, True))])
def test_caches_give_the_same_result_on_each_back_end(backend, name, reorder):
    kernel = check_exchange(cube(2), name, 10, reorder)
    assert [" is cached " in note for note in notes_of(kernel)] == [True] * 4


@pytest.mark.parametrize("name", ["CV", "VV", "EC"])
def test_threads_lose_no_update_where_patches_meet(name):
    use(threads=2)
    arrays = cube(11)
    assert len(arrays[1]) * 20 > host().wake_work
    check_exchange(arrays, name, 48, (True, True))


def test_the_cpu_accumulates_without_any_atomic_or_copy_and_in_a_fixed_order():
    use(threads=2)
    mesh = ti.Patcher.from_arrays(*cube(12), patch_size=64)
    scatter, results = scatter_on(mesh), set()
    for _ in range(5):
        mesh.verts.force.fill(0)
        scatter()
        results.add(mesh.verts.force.to_numpy().tobytes())

    program = program_of(scatter)
    *_, (_, last) = pipeline.stages(program.kernel, program.config.options, host())
    assert not any(isinstance(op, ops.Update) and op.contended for op in last.body.walk())
    assert "copies" not in [buffer.name for buffer in last.buffers]
    assert len(results) == 1


def test_cuda_keeps_the_caches_in_shared_memory(needs_nvrtc):
    scatter = scatter_on(ti.Patcher.from_arrays(*cube(3), patch_size=64))
    scatter()
    source = program_of(scatter).executable.recipe.cuda_c()
    assert source.count("__shared__ f32") == 2
    assert "__launch_bounds__(64)" in source


@pytest.mark.parametrize("reorder", [False, True])
def test_updates_of_the_loops_own_element_are_not_atomic(reorder):
    mesh = ti.Patcher.from_arrays(*cube(2))
    mesh.verts.place({"n": ti.i32}, reorder=reorder)

    @ti.kernel
    def gather():
        for v in mesh.verts:
            for u in v.verts:
                v.n += u.id

    gather()
    assert "atomic" not in program_of(gather).executable.recipe.listings()["patches visited"]


def test_accesses_beyond_the_nearest_neighbours_go_to_memory(backend):
    use(threads=2)
    points, cells = cube(2)
    mesh = ti.Patcher.from_arrays(points, cells, patch_size=8)
    mesh.verts.place({"n": ti.i32}, reorder=True)

    @ti.kernel
    def spread():
        ti.mesh_local(mesh.verts.n)
        for c in mesh.cells:
            for v in c.verts:
                v.n += 100
                for u in v.verts:
                    u.n += 1

    spread()
    valence = np.bincount(cells.ravel())
    assert mesh.verts.n.to_numpy().tolist() == [
        100 * n + valence[r].sum() for n, r in zip(valence, rows(mesh, "VV"), strict=True)
    ]
    assert notes_of(spread)[1] == "accesses to `verts.n` beyond the nearest neighbours go to memory"


def test_a_hint_that_cannot_apply_says_why():
    mesh = ti.Patcher.from_arrays(*cube(1))
    verts = mesh.verts
    verts.place({"mixed": ti.i32, "unused": ti.i32, "narrow": ti.u8, "big": ti.types.matrix(3, 3, ti.f64)})
    mesh.cells.place({"own": ti.f32})

    @ti.kernel
    def refused():
        ti.mesh_local(verts.mixed, verts.unused, verts.narrow, mesh.cells.own)
        for c in mesh.cells:
            c.own += 1
            c.verts[0].mixed = 1
            c.verts[0].narrow += 1
        ti.mesh_local(verts.mixed)
        for i in range(3):
            verts.mixed[i] = 0
        ti.mesh_local(verts.big)
        for c in mesh.cells:
            c.own = ti.atomic_add(c.verts[0].mixed, 1)

    refused()
    assert [note.replace(" is not cached, because", ":") for note in notes_of(refused)] == [
        "`verts.mixed`: the loop neither only reads it nor only accumulates in it",
        "`verts.unused`: the loop does not use it",
        "`verts.narrow`: sums of u8 are too narrow for a cache",
        "`cells.own`: the loop does not use it at the neighbours of its element",
        "`verts.mixed`: the loop is not over the elements of a mesh",
        "`verts.big`: iterations may depend on each other, and run in order of id",
    ]


def test_auto_takes_what_occupancy_allows_for_written_attributes_and_then_the_most_loaded():
    use(bls="auto")
    mesh = ti.Patcher.from_arrays(*cube(6), patch_size=2000)  # 343 vertices, so 10,976 bytes for each.
    mesh.verts.place(dict.fromkeys(["once", "rare", "often", "written"], ti.types.vector(4, ti.f64)))

    @ti.kernel
    def step():
        for c in mesh.cells:
            sums = c.verts[0].rare + c.verts[1].rare + c.verts[2].once
            for v in c.verts:
                sums += v.often
            c.verts[0].written += sums

    def cached(gpu):
        return [note.split("`")[1] for note in notes_of(step, gpu) if " is cached " in note]

    step()
    # Eight blocks of 256 threads share 228 KiB on sm_90, and six share 100 KiB on sm_86.
    assert cached(GpuTarget(90)) == cached(None) == ["verts.written", "verts.often"]
    assert cached(GpuTarget(86)) == ["verts.written"]
    assert "a patch needs 10,976 bytes for it, and 6,208 are left" in notes_of(step, GpuTarget(90))[2]


def test_auto_copies_no_reordered_attribute_that_the_cpu_only_reads():
    use(bls="auto")
    mesh = ti.Patcher.from_arrays(*cube(3))
    mesh.verts.place({"ordered": ti.f32, "written": ti.f32}, reorder=True)
    mesh.verts.place({"scattered": ti.f32})

    @ti.kernel
    def step():
        for c in mesh.cells:
            for v in c.verts:
                v.written += v.ordered * v.scattered

    def cached(gpu):
        return {note.split("`")[1] for note in notes_of(step, gpu) if " is cached " in note}

    step()
    assert cached(None) == {"verts.written", "verts.scattered"}
    assert cached(GpuTarget(90)) == {"verts.written", "verts.scattered", "verts.ordered"}
