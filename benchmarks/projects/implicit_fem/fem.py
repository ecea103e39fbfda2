"""Corotated linear elasticity, stepped by backward Euler: (M + h^2 K) v' = M v + h f."""

import numpy as np
import taichi as ti

real = ti.f32
mat3 = ti.types.matrix(3, 3, real)


@ti.func
def rotation_of(F):
    U, sig, V = ti.svd(F, real)
    if U.determinant() < 0:
        U[:, 2] *= -1
    if V.determinant() < 0:
        for i in ti.static(range(3)):
            V[i, 2] = -V[i, 2]
    return U @ V.transpose()


@ti.data_oriented
class ImplicitFEM:
    def __init__(self, mesh, solver="LLT", E=4e5, nu=0.3, density=1000.0, dt=1 / 60):
        self.mesh = mesh
        self.E, self.nu, self.density, self.dt = E, nu, density, dt
        self.damping = 0.01
        self.NV, self.NT = len(mesh.vertices), len(mesh.tets)

        self.x = ti.Vector.field(3, real, self.NV)
        self.v = ti.Vector.field(3, real, self.NV)
        self.force = ti.Vector.field(3, real, self.NV)
        self.mass = ti.field(real, self.NV)
        self.fixed = ti.field(ti.u1, self.NV)
        self.stress = ti.field(real, self.NV)
        self.tets = ti.Vector.field(4, ti.i32, self.NT)
        self.elements = ti.Struct.field({"B": mat3, "R": mat3, "volume": real}, shape=(self.NT,))
        self.gravity = ti.Vector([0.0, -9.8, 0.0])

        self.tets.from_numpy(mesh.tets.astype(np.int32))
        self.reset()
        self.precompute()

        n = 3 * self.NV
        self.b = ti.ndarray(real, shape=n)
        self.v_flat = ti.ndarray(real, n)
        builder = ti.linalg.SparseMatrixBuilder(n, n, max_num_triplets=n, dtype=real)
        self.fill_mass(builder)
        self.M = builder.build()
        self.K_builder = ti.linalg.SparseMatrixBuilder(n, n, max_num_triplets=144 * self.NT)
        self.solver = (
            None if solver == "CG" else ti.linalg.SparseSolver(dtype=real, solver_type=solver, ordering="AMD")
        )
        self.analyzed = False

    @property
    def lame(self):
        return self.E / (2 * (1 + self.nu)), self.E * self.nu / ((1 + self.nu) * (1 - 2 * self.nu))

    def reset(self):
        self.x.from_numpy(self.mesh.vertices.astype(np.float32))
        self.v.fill(0)

    @ti.func
    def Ds(self, verts):
        return ti.Matrix.cols([self.x[verts[i]] - self.x[verts[0]] for i in ti.static(range(1, 4))])

    @ti.kernel
    def precompute(self):
        for e in self.tets:
            Dm = self.Ds(self.tets[e])
            self.elements[e].B = Dm.inverse()
            self.elements[e].volume = ti.abs(Dm.determinant()) / 6
            for i in range(4):
                self.mass[self.tets[e][i]] += self.elements[e].volume * self.density / 4
        for i in self.x:
            self.fixed[i] = self.x[i].x < 1e-6

    @ti.kernel
    def fill_mass(self, M: ti.types.sparse_matrix_builder()):
        for i, d in ti.ndrange(self.NV, 3):
            M[3 * i + d, 3 * i + d] += self.mass[i]

    @ti.func
    def shape_gradients(self, e) -> ti.types.matrix(4, 3, real):
        B = self.elements[e].B
        return ti.Matrix.rows([-B[0, :] - B[1, :] - B[2, :], B[0, :], B[1, :], B[2, :]])

    @ti.kernel
    def compute_force(self, mu: real, lam: real, gravity: ti.math.vec3):
        for i in self.force:
            self.force[i] = gravity * self.mass[i]
            self.stress[i] = 0
        for e in self.elements:
            verts = self.tets[e]
            F = self.Ds(verts) @ self.elements.B[e]
            R = rotation_of(F)
            self.elements[e].R = R
            I = ti.Matrix.identity(real, 3)
            P = 2 * mu * (F - R) + lam * (R.transpose() @ F - I).trace() * R
            H = -self.elements[e].volume * P @ self.shape_gradients(e).transpose()
            for i in ti.static(range(4)):
                self.force[verts[i]] += H[:, i]
                ti.atomic_max(self.stress[verts[i]], P.norm())

    @ti.kernel
    def assemble(self, K: ti.types.sparse_matrix_builder(), mu: real, lam: real):
        for e in range(self.NT):
            element = self.elements[e]
            G = self.shape_gradients(e) @ element.R.transpose()
            for a, b in ti.ndrange(4, 4):
                i, j = self.tets[e][a], self.tets[e][b]
                if self.fixed[i] or self.fixed[j]:
                    continue
                ga = ti.Vector([G[a, k] for k in ti.static(range(3))])
                gb = ti.Vector([G[b, 0], G[b, 1], G[b, 2]])
                block = lam * ga.outer_product(gb) + mu * (gb.outer_product(ga) + ga.dot(gb) * ti.math.eye(3))
                for r, c in ti.static(ti.ndrange(3, 3)):
                    K[3 * i + r, 3 * j + c] += element.volume * block[r, c]

    @ti.kernel
    def flatten(self, dest: ti.types.ndarray(dtype=real, ndim=1), source: ti.template()):
        for i in source:
            for d in ti.static(range(source.n)):
                dest[3 * i + d] = source[i][d]

    @ti.kernel
    def compute_rhs(self, b: ti.types.ndarray(), Mv: ti.types.ndarray()):
        for i, d in ti.ndrange(self.NV, 3):
            b[3 * i + d] = 0.0 if self.fixed[i] else Mv[3 * i + d] + self.dt * self.force[i][d]

    @ti.kernel
    def advance(self, v: ti.types.ndarray()):
        for i in self.x:
            if not self.fixed[i]:
                self.v[i] = ti.Vector([v[3 * i], v[3 * i + 1], v[3 * i + 2]])
                self.x[i] += self.dt * self.v[i]

    def step(self):
        h = self.dt
        self.compute_force(*self.lame, self.gravity)
        self.assemble(self.K_builder, *self.lame)
        K = self.K_builder.build()
        A = self.M + (h**2 + h * self.damping) * K
        self.flatten(self.v_flat, self.v)
        self.compute_rhs(self.b, self.M @ self.v_flat)
        if self.solver is None:
            v, converged = ti.linalg.SparseCG(A, self.b, self.v_flat, max_iter=500, atol=1e-5).solve()
            if not converged:
                print("CG did not converge")
        else:
            if not self.analyzed:
                self.solver.analyze_pattern(A)
                self.analyzed = True
            self.solver.factorize(A)
            v = self.solver.solve(self.b)
            assert self.solver.info(), "the solve failed"
        self.advance(v)

    @ti.kernel
    def kinetic_energy(self) -> real:
        total = 0.0
        for i in self.v:
            total += 0.5 * self.mass[i] * self.v[i].norm_sqr()
        return total
