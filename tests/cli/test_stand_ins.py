import importlib
import sys

import numpy as np
import pytest

import labkit as ti
from labkit.base.taichi_alias import standing_in

IMPORTS = """
import taichi.lang.impl, taichi.lang.ops as ops, taichi.types.primitive_types, taichi.types.quant
import taichi.linalg, taichi.sparse, taichi.ui, taichi.ui.utils, taichi.lang.simt, taichi.simt.warp
from taichi.algorithms import PrefixSumExecutor
from taichi.linalg import SparseMatrixBuilder
from taichi.linalg.matrixfree_cg import LinearOperator
from taichi.ui.utils import euler_to_vec
from taichi._lib import core
from taichi.experimental import real_func
from taichi.lang import impl, Matrix
from taichi.lang.matrix import VectorType
from taichi.lang.simt.block import SharedArray
from taichi.lang.struct import StructType
from taichi.lang.util import *
from taichi.profiler.memory_profiler import print_memory_profiler_info
from taichi.types.primitive_types import f32, integer_types
"""
TETRAHEDRON = "MeshVersionFormatted 1\nDimension 3\nVertices\n4\n0 0 0 0\n1 0 0 0\n0 1 0 0\n0 0 1 0\n"
TETRAHEDRON += "Tetrahedra\n1\n1 2 3 4 0\nEnd\n"


def test_inner_modules_import_in_every_spelling():
    with standing_in():
        exec(IMPORTS, names := {})
        with pytest.raises(ImportError, match=r"taichi\.lang\.transformer"):
            importlib.import_module("taichi.lang.transformer")
    assert names["impl"] is ti.lang.impl and names["impl"].current_cfg().arch == names["core"].Arch.x64
    assert names["to_numpy_type"](names["f32"]) is np.float32 and names["real_func"] is ti.real_func
    assert isinstance(ti.math.vec2, names["VectorType"]) and names["Matrix"] is ti.Matrix


@pytest.fixture
def patcher():
    with standing_in():
        yield importlib.import_module("meshtaichi_patcher")
    assert "meshtaichi_patcher" not in sys.modules


def test_a_program_in_the_style_of_meshtaichi(patcher, backend, tmp_path):
    (path := tmp_path / "one.mesh").write_text(TETRAHEDRON)
    larger = patcher.load_mesh_rawdata(str(path))
    assert {key: each.shape for key, each in larger.items()} == {0: (4, 3), 3: (1, 4)}
    larger[0] = 2 * larger[0] + [5, 0, 0]

    @ti.data_oriented
    class Model:
        def __init__(self, models):
            self.mesh = patcher.load_mesh(models, relations=["CV", "CE", "EV", "VV"], cache=True)
            self.mesh.verts.place({"x": ti.math.vec3, "m": ti.f32, "degree": ti.i32}, reorder=True)
            self.mesh.edges.place({"rest": ti.f32})
            self.mesh.verts.x.from_numpy(self.mesh.get_position_as_numpy())
            self.indices = ti.field(ti.u32, shape=len(self.mesh.cells) * 4)

        @ti.kernel
        def prepare(self):
            ti.loop_config(block_dim=64)
            ti.mesh_local(self.mesh.verts.x, self.mesh.verts.m)
            for c in self.mesh.cells:
                edges = ti.Matrix.cols([c.verts[i].x - c.verts[3].x for i in ti.static(range(3))])
                for i in range(4):
                    c.verts[i].m += ti.abs(edges.determinant())
                    self.indices[c.id * 4 + i] = c.verts[i].id
                for e in c.edges:
                    e.rest = (e.verts[0].x - e.verts[1].x).norm()
            for v in self.mesh.verts:
                v.degree = v.verts.size

    model = Model([path, larger])
    model.prepare()
    verts = model.mesh.verts
    assert verts.keys == ["x", "m", "degree"] and verts.x[5].to_list() == [7, 0, 0]
    assert verts.m.to_numpy().tolist() == [1] * 4 + [8] * 4 and set(verts.degree.to_numpy()) == {3}
    assert sorted(model.indices.to_numpy()) == list(range(8))
    assert model.mesh.edges.rest.to_numpy().sum() == pytest.approx(9 * (1 + 2**0.5))
    assert len(patcher.load_mesh(larger).verts) == 4


@pytest.mark.parametrize(
    ("meshes", "cause"),
    [
        ([], "one mesh or more"),
        ({0: np.eye(3)}, "triangles under 2"),
        ([{0: np.eye(3), 2: [[0, 1, 2]]}, {0: np.eye(4, 3), 3: [[0, 1, 2, 3]]}], "one kind of element"),
        ([{0: np.eye(3), 2: [[0, 1, 3]]}, {0: np.eye(3), 2: [[0, 1, 2]]}], "there are 3 points"),
    ],
)
def test_bad_raw_data_is_refused(patcher, meshes, cause):
    with pytest.raises(ValueError, match=cause):
        patcher.load_mesh(meshes)
