import numpy as np
import pytest

import labkit as ti
from tests.meshes import cube


@pytest.mark.parametrize(("reorder", "layout"), [(True, ti.Layout.SOA), (False, ti.Layout.AOS)])
def test_gradients_flow_through_relations_and_caches(backend, reorder, layout):
    points, cells = cube(2)
    mesh = ti.Patcher.from_arrays(points, cells, patch_size=10)
    verts, loss = mesh.verts, ti.field(ti.f32, (), needs_grad=True)
    verts.place({"pos": ti.math.vec3, "mean": ti.math.vec3, "tag": ti.i32}, reorder, True, layout)
    verts.pos.from_numpy(points)

    @ti.kernel
    def energy():
        ti.mesh_local(verts.pos, verts.mean)
        for e in mesh.edges:
            e.verts[0].mean += e.verts[1].pos
        ti.mesh_local(verts.pos, verts.pos.grad)
        for v in verts:
            for u in v.verts:
                loss[None] += (u.pos - v.pos).norm_sqr()
            loss[None] += v.mean.sum()

    with ti.ad.Tape(loss):
        energy()

    a, b = mesh.get_relation_as_numpy("EV").T
    expected = np.zeros_like(points)
    np.add.at(expected, a, 4 * (points[a] - points[b]))
    np.add.at(expected, b, 4 * (points[b] - points[a]) + 1)
    np.testing.assert_allclose(verts.pos.grad.to_numpy(), expected, atol=1e-4)


def test_forward_mode_sees_a_reordered_attribute_by_id():
    mesh = ti.Patcher.from_arrays(*cube(1), patch_size=2)
    mesh.verts.place({"x": ti.f32}, reorder=True)
    loss = ti.field(ti.f32, ())
    ti.root.lazy_dual()

    @ti.kernel
    def weigh():
        for v in mesh.verts:
            loss[None] += v.x * v.id

    with ti.ad.FwdMode(loss, mesh.verts.x, seed=[float(i == 5) for i in range(8)]):
        weigh()
    assert loss.dual[None] == 5


@pytest.mark.parametrize(("reorder", "layout"), [(True, ti.Layout.SOA), (False, ti.Layout.AOS)])
def test_quantized_attributes_are_packed_and_cached_as_words(backend, reorder, layout):
    points, cells = cube(2)
    mesh = ti.Patcher.from_arrays(points, cells, patch_size=10)
    verts, fixed = mesh.verts, ti.types.quant.fixed(bits=10, max_value=8)
    members = {"pos": ti.types.vector(3, fixed), "sum": fixed, "n": ti.types.quant.int(32)}
    verts.place(members, reorder=reorder, layout=layout)
    points = np.round(points * 64) / 64
    verts.pos.from_numpy(points)

    @ti.kernel
    def scatter():
        ti.mesh_local(verts.pos, verts.sum, verts.n)
        for c in mesh.cells:
            for v in c.verts:
                v.sum += c.verts[0].pos.y > v.pos.y
                v.sum -= 0.5 * (c.verts[0].pos.y > v.pos.y)
                v.n += 1

    scatter()
    above = np.bincount(cells.ravel(), (points[cells[:, :1], 1] > points[cells, 1]).ravel())
    assert np.array_equal(verts.pos.to_numpy(), points)
    assert np.array_equal(verts.sum.to_numpy()[above < 7], above[above < 7] / 2)
    assert np.array_equal(verts.n.to_numpy(), np.bincount(cells.ravel()))
    assert verts.pos[4][2] == points[4, 2]
    assert verts.pos.scalar_fields()[0].storage.nbytes == 27 * (4 if layout is ti.Layout.SOA else 12)


def test_a_reordered_attribute_goes_to_and_from_the_gpu_by_id(cuda):
    points, cells = cube(2)
    mesh = ti.Patcher.from_arrays(points, cells, patch_size=5)
    mesh.verts.place({"pos": ti.math.vec3}, reorder=True)
    plain, back = (ti.Vector.field(3, ti.f32, len(points)) for _ in range(2))
    plain.from_numpy(points)

    mesh.verts.pos.from_cupy(plain.to_cupy())
    back.from_cupy(mesh.verts.pos.to_cupy())

    assert np.array_equal(mesh.verts.pos.to_numpy(), points)
    assert np.array_equal(back.to_numpy(), points)
