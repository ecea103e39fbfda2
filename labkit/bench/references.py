"""Reference results in NumPy and SciPy, in double precision. They share no code with the applications."""

import itertools
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.sparse
import scipy.sparse.linalg
from numpy.typing import NDArray

Array = NDArray[Any]


def stiffness_matrix(mu: Array, lam: Array) -> Any:
    """The stiffness matrix, from B^T D B in Voigt notation. Unknown 3 v + d is axis d of vertex v."""
    corners = np.indices((2, 2, 2)).reshape(3, 8).T
    d_mu, d_lambda = np.diag([2.0, 2, 2, 1, 1, 1]), np.pad(np.ones((3, 3)), (0, 3))
    k_mu, k_lambda = np.zeros((2, 24, 24))
    for point in itertools.product((np.polynomial.legendre.leggauss(2)[0] + 1) / 2, repeat=3):
        strain = np.zeros((6, 8, 3))
        for a, corner in enumerate(corners):
            (x, y, z), (sx, sy, sz) = np.where(corner, point, np.subtract(1, point)), 2 * corner - 1
            dx, dy, dz = sx * y * z, x * sy * z, x * y * sz
            strain[:, a] = [(dx, 0, 0), (0, dy, 0), (0, 0, dz), (0, dz, dy), (dz, 0, dx), (dy, dx, 0)]
        b = strain.reshape(6, 24)
        k_mu, k_lambda = k_mu + b.T @ d_mu @ b / 8, k_lambda + b.T @ d_lambda @ b / 8
    solid = (mu != 0) | (lam != 0)
    vertices = np.ravel_multi_index(
        tuple(np.moveaxis(np.argwhere(solid)[:, None] + corners, -1, 0)), mu.shape
    )
    unknowns = (3 * vertices[..., None] + np.arange(3)).reshape(-1, 24)
    values = mu[solid, None, None] * k_mu + lam[solid, None, None] * k_lambda
    places = np.repeat(unknowns, 24, axis=1).ravel(), np.tile(unknowns, 24).ravel()
    return scipy.sparse.csr_array((values.ravel(), places), shape=(3 * mu.size,) * 2)


def poisson_solution(inside: Array, b: Array) -> Array:
    """Solves Poisson's equation on the cells that are `inside`, by SciPy's conjugate gradients."""
    laplacian = scipy.sparse.linalg.LaplacianNd(inside.shape, boundary_conditions="dirichlet", dtype=float)
    unknowns = np.flatnonzero(inside)
    matrix = -laplacian.tosparse().tocsr()[unknowns][:, unknowns]
    x = np.zeros(inside.shape)
    x[inside], _ = scipy.sparse.linalg.cg(matrix, b[inside].astype(float), rtol=1e-10)
    return x


def dense_convolution(occupied: Array, weights: Array, features: Array) -> Array:
    """Convolves the whole grid, one pair of channels at a time, and gives the rows of the occupied voxels."""
    inputs, outputs = weights.shape[3:]
    x, y = np.zeros((inputs, *occupied.shape)), np.zeros((outputs, *occupied.shape))
    x[:, occupied] = features.T
    for source, target in np.ndindex(inputs, outputs):
        y[target] += scipy.ndimage.correlate(x[source], weights[..., source, target], mode="constant")
    return y[:, occupied].T
