import copy
import pickle

import numpy as np
import pytest
from labkit.math import vec2, vec3

import labkit as ti

tm = ti.math
RNG = np.random.default_rng(0)
A, B, U, W = RNG.normal(size=(3, 3)), RNG.normal(size=(4, 4)), RNG.normal(size=3), RNG.normal(size=3)
Z, Y = complex(*U[:2]), complex(*W[:2])


def pair(z):
    return [z.real, z.imag]


# A function of the matrices a and b and the vectors u and w, and its value.
CASES = [
    (lambda a, b, u, w: 2 * a - a * a / 3 + 1, 2 * A - A * A / 3 + 1),
    (lambda a, b, u, w: a @ a.transpose() @ u, A @ A.T @ U),
    (lambda a, b, u, w: u @ a + u @ w + [1, 2, 3], U @ A + U @ W + [1, 2, 3]),
    (lambda a, b, u, w: A @ u, A @ U),
    (lambda a, b, u, w: a.inverse(), np.linalg.inv(A)),
    (lambda a, b, u, w: tm.inverse(b), np.linalg.inv(B)),
    (lambda a, b, u, w: ti.inv(b[:2, 2:]), np.linalg.inv(B[:2, 2:])),
    (
        lambda a, b, u, w: [a.determinant(), tm.determinant(b), a.trace()],
        [*map(np.linalg.det, (A, B)), A.trace()],
    ),
    (
        lambda a, b, u, w: [a.sum(), a.max(), a.min(), a.norm()],
        [A.sum(), A.max(), A.min(), np.linalg.norm(A)],
    ),
    (
        lambda a, b, u, w: [u.norm(2), u.norm_inv(), u.norm_sqr()],
        [(U @ U + 2) ** 0.5, (U @ U) ** -0.5, U @ U],
    ),
    (lambda a, b, u, w: u.normalized(1), U / (np.linalg.norm(U) + 1)),
    (lambda a, b, u, w: u.cross(w) + u.xy.cross(w.xy), np.cross(U, W) + np.cross(U, W)[2]),
    (lambda a, b, u, w: u.outer_product(b[1, :]), np.outer(U, B[1])),
    (lambda a, b, u, w: [(u > 0).sum(), (u > 0).any(), (u > 0).all()], [(U > 0).sum(), True, False]),
    (lambda a, b, u, w: ti.select(u < w, abs(u), -w), np.where(U < W, abs(U), -W)),
    (lambda a, b, u, w: ti.max(ti.sin(u), w, 0), np.maximum(np.sin(U), W).clip(0)),
    (lambda a, b, u, w: (u * 10).cast(int) % 4, (U * 10).astype(int) % 4),
    (lambda a, b, u, w: ti.Matrix.rows([u, w]) + ti.Matrix.cols([u, w]).transpose(), 2 * np.array([U, W])),
    (lambda a, b, u, w: ti.Matrix.diag(2, u.x) + ti.Matrix.one(int, 2, 2), np.eye(2) * U[0] + 1),
    (lambda a, b, u, w: ti.Vector.unit(3, 1) + ti.Vector.zero(float, 3) + u.bgr, U[::-1] + np.eye(3)[1]),
    (lambda a, b, u, w: tm.mix(u, w, 0.25) + tm.clamp(u, 0, 0.5), 0.75 * U + 0.25 * W + U.clip(0, 0.5)),
    (lambda a, b, u, w: tm.step(w, u) + tm.sign(u) + tm.fract(u), (U >= W) + np.sign(U) + U % 1),
    (lambda a, b, u, w: tm.smoothstep(-4, 4, u), (U / 8 + 0.5) ** 2 * (2 - U / 4)),
    (lambda a, b, u, w: tm.mod(u, w) + tm.log2(abs(u)), U % W + np.log2(abs(U))),
    (lambda a, b, u, w: tm.degrees(u) + tm.radians(w), np.degrees(U) + np.radians(W)),
    (lambda a, b, u, w: tm.normalize(u) * tm.distance(u, w), U * np.linalg.norm(U - W) / np.linalg.norm(U)),
    (lambda a, b, u, w: tm.reflect(u, vec3(0, 1, 0)), U * [1, -1, 1]),
    (lambda a, b, u, w: tm.refract(vec2(0.6, -0.8), vec2(0, 1), 0.5), [0.3, -(0.91**0.5)]),
    (lambda a, b, u, w: tm.refract(vec2(0.6, -0.8), vec2(0, 1), 2), [0, 0]),
    (
        lambda a, b, u, w: tm.cdiv(tm.cmul(u.xy, u.xy), w.xy) + tm.cinv(tm.cconj(u.xy)),
        pair(Z * Z / Y + 1 / Z.conjugate()),
    ),
    (lambda a, b, u, w: tm.cexp(u.xy) + tm.clog(w.xy), pair(np.exp(Z) + np.log(Y))),
    (lambda a, b, u, w: tm.cpow(u.xy, 3) + tm.csqrt(w.xy), pair(Z**3 + Y**0.5)),
    (lambda a, b, u, w: tm.rotation2d(u.x) @ tm.vdir(u.y), pair(np.exp(1j * (U[0] + U[1])))),
    (lambda a, b, u, w: tm.translate(*u) @ tm.scale(*w) @ tm.vec4(1), [*(U + W), 1]),
    (lambda a, b, u, w: tm.vec4(1, 0, 0, 1) @ tm.rot_by_axis(vec3(2), 2 * tm.pi / 3), [0, 1, 0, 1]),
    (lambda a, b, u, w: tm.vec4(1, 2, 3, 1) @ tm.rotation3d(tm.pi / 2, tm.pi / 2, tm.pi / 2), [1, -3, 2, 1]),
]


@pytest.mark.parametrize(("function", "expected"), CASES, ids=range(len(CASES)))
def test_operations_agree_with_numpy_in_both_scopes(backend, function, expected):
    ti.init(default_fp=ti.f64)
    result = (
        ti.types.vector(len(expected), float)
        if np.ndim(expected) == 1
        else ti.types.matrix(*np.shape(expected), float)
    )

    @ti.kernel
    def apply(a: tm.mat3, b: tm.mat4, u: vec3, w: vec3) -> result:
        return function(a, b, u, w)

    np.testing.assert_allclose(apply(A, B, U, W), expected, atol=1e-12)
    in_python = function(ti.Matrix(A), ti.Matrix(B), ti.Vector(U), ti.Vector(W))
    np.testing.assert_allclose(in_python, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("a = ti.Vector([1, 2, 3]); a.zx = a.xy; a[1] += 5; print(a)", "[2, 7, 1]"),
        ("a = ti.Vector([1, 2]); b = a; b[0] = 9; a = [a[1], 4]; print(a, b)", "[2, 4] [9, 2]"),
        ("m = ti.Matrix.zero(int, 2, 2); m[:, 1] = [1, 2]; m[0, :] += 3; print(m)", "[[3, 4], [0, 2]]"),
        ("m = ti.Matrix.one(int, 1, 2); m.fill(4); print(m, m.n, m.m, len(m))", "[[4, 4]] 1 2 1"),
        (
            "i = y[0, 0] + 1; m = ti.Matrix([[1, 2], [3, 4]]); print(m[i, 0], m[i - 1, i], m[i, :])",
            "3 2 [3, 4]",
        ),
        (
            "i = y[0, 0] + 1; m = ti.Matrix.zero(int, 2, 2); m[i, i] = 5; m[0, i] -= 1; print(m)",
            "[[0, -1], [0, 5]]",
        ),
        ("i = y[0, 0] + 2; v[1][i] = 3; v[1][i - 1] += 2; v[1].x = v[1][i]; print(int(v[1]))", "[3, 2, 3]"),
        (
            "a = ti.Vector([1, 2]); print(a[y[0, 0] + 2], a[y[0, 0] - 1], ti.Vector.unit(2, y[0, 0]))",
            "0 0 [1, 0]",
        ),
        ("a = ti.Vector([1, 0]); print(a and ti.Vector([2, 2]), not a, 0 < a < 2)", "[1, 0] [0, 1] [1, 0]"),
        (
            "a: ti.math.vec2 = 1; b: 'ti.u8' = 7; print(a, ti.math.ivec3(a, b))",
            "[1.000000, 1.000000] [1, 1, 7]",
        ),
        ("print(ti.Vector([y[0, 0], 0.5]), ti.Vector([1.5, 2], ti.i8))", "[0.000000, 0.500000] [1, 2]"),
        ("print(ti.math.isnan(x[0] / 0), ti.math.isinf(1 / x[0]), ti.math.isnan(x[0]))", "1 1 0"),
        ("print(ti.math.popcnt(y[0, 0] + 7), ti.math.clz(y[0, 0] + 1))", "3 31"),
    ],
)
def test_entries_in_kernels(backend, run_body, capsys, body, shown):
    run_body(body)
    assert capsys.readouterr().out == shown + "\n"


def test_histogram_into_a_shared_vector(backend):
    @ti.kernel
    def histogram() -> tm.ivec3:
        counts = tm.ivec3(0)
        for i in range(100):
            counts[i * i % 3] += 1
        return counts

    assert list(histogram()) == [34, 66, 0]


@pytest.mark.parametrize("statement", ["a[i] = 1", "a[i] += 1", "v[0][i] = 1", "v[0][i] += 1"])
def test_write_to_an_entry_out_of_range_raises(backend, run_body, statement):
    with pytest.raises(IndexError, match=r"vector of 3 at index \[3\]"):
        run_body(f"a = v[1]; i = y[0, 0] + 3; {statement}")


def test_read_of_an_entry_out_of_range_raises_in_debug_mode(backend, run_body):
    ti.init(debug=True)
    with pytest.raises(ti.TaichiAssertionError, match="read of a vector of 3"):
        run_body("x[0] = v[0][y[0, 0] - 1]")


def test_matrices_in_python():
    m = tm.mat2([1, 2], [3, 4])
    twin = copy.copy(m)
    m[0, 1], m[1][0] = 5, 6
    assert m.to_list() == [[1, 5], [6, 4]]
    assert twin.to_list() == pickle.loads(pickle.dumps(twin)).to_list() == [[1, 2], [3, 4]]
    v = vec3(vec2(1, 2), 3)
    v.xy = v.yz
    assert isinstance(v, ti.Vector)
    assert (list(v), v[-1], str(v)) == ([2, 3, 3], 3, "[2. 3. 3.]")
    with pytest.raises(ValueError, match="one length"):
        ti.Matrix([[1, 2], [3]])
    with pytest.raises(ti.TaichiTypeError):
        ti.Vector(["a", "b"])
    with pytest.raises(ti.TaichiSyntaxError, match="takes 3 values"):
        vec3(1, 2)
