import numpy as np
import pytest

import labkit as ti


def hard_matrices(n, count, rng):
    """Random matrices, and ones that are singular, reflected, repeated in value or extreme in size."""
    spectra = [
        [1, 1, 1],
        [1, -1, 1],
        [2, 2, 1],
        [2, 1, 1],
        [1, 0, 0],
        [1, 1e-4, 1e-8],
        [1, 1 + 1e-6, -1],
        [1, 1, 0],
    ]
    turned = [np.linalg.qr(rng.normal(size=(n, n)))[0] for _ in range(2 * len(spectra))]
    made = [u @ np.diag(s[:n]) @ v for s, u, v in zip(spectra, turned[::2], turned[1::2], strict=True)]
    plain = [
        np.zeros((n, n)),
        np.ones((n, n)),
        np.eye(n)[::-1],
        -np.eye(n),
        np.diag([1, -3, 2][:n]),
        np.eye(n, k=1),
    ]
    return np.array([*made, *plain, made[2] * 1e25, made[1] * 1e-25, *rng.normal(size=(count, n, n))])


@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize("dtype", [ti.f32, ti.f64], ids=str)
def test_factors_have_their_properties(backend, n, dtype):
    a = hard_matrices(n, 20_000 if backend == "cpu" else 4, np.random.default_rng(0)).astype(dtype.numpy)
    factors = np.zeros((5, *a.shape), a.dtype)
    matrices = ti.types.ndarray(ti.types.matrix(n, n, dtype))

    @ti.kernel
    def decompose(a: matrices, out: matrices):
        for i in a:
            out[0, i], out[1, i], out[2, i] = ti.svd(a[i], dtype)
            out[3, i], out[4, i] = ti.polar_decompose(a[i])

    decompose(a, factors)
    size = np.maximum(abs(a).max(axis=(1, 2), keepdims=True).astype(float), 1e-300)
    u, s, v, r, stretch = factors.astype(float)
    a, s, stretch = a / size, s / size, stretch / size

    def close(got, expected):
        np.testing.assert_allclose(
            got, np.broadcast_to(expected, got.shape), rtol=0, atol=40 * np.finfo(dtype.numpy).eps
        )

    close(u @ s @ v.mT, a)
    close(r @ stretch, a)
    close(stretch, stretch.mT)
    for factor in (u, v, r):
        close(factor @ factor.mT, np.eye(n))
    values = s.diagonal(axis1=1, axis2=2)
    close(abs(values), np.linalg.svd(a, compute_uv=False))
    assert (values[:, :2] >= 0).all()
    for rotation in (u, v, r) if n == 3 else (v,):
        close(np.linalg.det(rotation), 1)


def test_signs_are_taichis_in_two_dimensions():
    u, s, v = ti.svd(ti.Matrix([[1, 2], [3, 4]]))
    np.testing.assert_allclose(u, [[-0.404554, -0.914514], [-0.914514, 0.404554]], atol=1e-6)
    np.testing.assert_allclose(s, [[5.464986, 0], [0, 0.365966]], atol=1e-6)
    np.testing.assert_allclose(v, [[-0.576048, 0.817416], [-0.817416, -0.576048]], atol=1e-6)
