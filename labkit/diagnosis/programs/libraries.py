"""Quantized types, meshes, gradients, the algorithms that come with the language, and the lab."""

import numpy as np

import labkit as ti
from labkit.diagnosis.programs.data import field_of, uniform, whole_numbers
from labkit.profiling import Experiment


def quantized(n):
    quant, x = ti.types.quant, field_of(uniform(n))
    fields = [ti.field(each) for each in (quant.int(7), quant.fixed(bits=12), quant.float(exp=5, frac=8))]
    count, fixed, real = fields
    word = ti.BitpackedFields(max_num_bits=32)
    word.place(*fields)
    ti.root.dense(ti.i, n).place(word)

    @ti.kernel
    def store():
        for i in x:
            fixed[i], real[i] = x[i] / 2, x[i]
            count[i // 16] += 1

    store()
    return {"int": count.to_numpy(), "fixed": fixed.to_numpy(), "float": real.to_numpy()}


def bit_vectors(n):
    old, new = (ti.field(ti.types.quant.int(1, signed=False)) for _ in range(2))
    for field in (old, new):
        ti.root.dense(ti.ij, (n // 128, 4)).quant_array(ti.j, 32, max_num_bits=32).place(field)
    old.from_numpy(whole_numbers(old.shape, 0, 2, np.uint32))

    @ti.kernel
    def evolve():
        ti.loop_config(bit_vectorize=True)
        for i, j in old:
            new[i, j] = old[i - 1, j] + old[i, j + 1] + old[i + 1, j - 1] == 2

    evolve()
    return {"bits": new.to_numpy()}


def meshes(n):
    count = n // 8
    strip = np.arange(count - 3, dtype=np.int32)[:, None] + np.arange(4, dtype=np.int32)
    mesh = ti.Patcher.from_arrays(points := uniform((count, 3)), strip, relations=["CV"])
    mesh.verts.place({"position": ti.math.vec3, "force": ti.math.vec3}, reorder=True)
    mesh.verts.position.from_numpy(points)

    @ti.kernel
    def pull():
        ti.mesh_local(mesh.verts.position, mesh.verts.force)
        for cell in mesh.cells:
            for k in ti.static(range(3)):
                cell.verts[k].force += cell.verts[3].position - cell.verts[k].position

    pull()
    return {"forces": mesh.verts.force.to_numpy()}


def gradients(n):
    x, loss = (ti.field(ti.f32, shape, needs_grad=True, needs_dual=True) for shape in (n, ()))
    x.from_numpy(uniform(n))

    @ti.kernel
    def energy():
        for i in range(n - 1):
            loss[None] += ti.sin(x[i]) * x[i + 1] ** 2

    with ti.ad.Tape(loss=loss):
        energy()
    reverse = x.grad.to_numpy()
    with ti.ad.FwdMode(loss=loss, param=x, seed=[1.0] * n):
        energy()
    return {"reverse": reverse, "forward": loss.dual[None]}


def decompositions(n):
    matrices, sigma = ti.Matrix.field(3, 3, ti.f32, n), ti.Vector.field(3, ti.f32, n)
    matrices.from_numpy(uniform((n, 3, 3)) + 3 * np.eye(3, dtype=np.float32))

    @ti.kernel
    def decompose():
        for i in matrices:
            _, diagonal, _ = ti.svd(matrices[i])
            sigma[i] = [diagonal[0, 0], diagonal[1, 1], diagonal[2, 2]]

    decompose()
    return {"singular values": sigma.to_numpy()}


def sparse_matrix(n):
    @ti.kernel
    def assemble(matrix: ti.types.sparse_matrix_builder()):
        for i in range(n):
            matrix[i % 100, i % 7] += i % 5

    assemble(builder := ti.linalg.SparseMatrixBuilder(100, 7, max_num_triplets=n))
    return {"product": builder.build() @ np.arange(7, dtype=np.float32)}


def sorts_and_scans(n):
    keys, sums = field_of(whole_numbers(n, -1000, 1000)), field_of(whole_numbers(n, 0, 9))
    ti.algorithms.parallel_sort(keys)
    ti.algorithms.PrefixSumExecutor(n).run(sums)
    return {"sorted": keys.to_numpy(), "prefix sums": sums.to_numpy()}


def particles(n):
    x = ti.Vector.field(2, ti.f32, n)
    x.from_numpy(uniform((n, 2)))
    ti.particles.sort(x, cell_size=1 / 32)
    return {"positions": x.to_numpy()}


def lab(n):
    def set_up():
        x = field_of(uniform(n))

        @ti.kernel
        def scale():
            for i in x:
                x[i] *= 1.5

        return scale

    rows = Experiment(set_up, counters="off").sweep(block_dim=[64])
    if rows.error.notna().any():
        raise RuntimeError(rows.error.dropna().iloc[0])
    return {"matches": rows.matches.all(), "timed": (rows.time_ms > 0).all()}
