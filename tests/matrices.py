"""Matrices that the tests of several solvers share."""

import numpy as np
import scipy.sparse as sp

import jsparse as js


def grid(side, dtype=float, seed=0):
    """A positive definite matrix on a 5-point stencil."""
    rng = np.random.default_rng(seed)
    path = sp.diags_array([1.0], offsets=[1], shape=(side, side))
    edges = sp.kronsum(path, path, format="csr").astype(dtype)
    edges.data *= rng.uniform(-1, -0.5, edges.nnz)
    if edges.dtype.kind == "c":
        edges.data *= np.exp(1j * rng.uniform(0, 6, edges.nnz))
    return (edges + edges.conj().T + 4 * sp.eye_array(side**2)).tocsr().astype(dtype)


def skewed(a):
    """`a` with other values above the diagonal than below, and a negative determinant."""
    signs = sp.diags_array(np.append(-1, np.ones(a.shape[0] - 1)))
    return (signs @ (a + 0.3 * sp.triu(a, 1))).tocsr().astype(a.dtype)


def normal(*shape, dtype=float, seed=1):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def tridiagonal(n, middle=4.0):
    return sp.diags_array([-1.0, middle, -1.0], offsets=[-1, 0, 1], shape=(n, n)).tocsr()


def laplacian(weights):
    return sp.diags_array(weights.sum(1)) - weights


def lattice(side, rank):
    path = sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    return path if rank == 1 else sp.kronsum(lattice(side, rank - 1), path)


def incidence(side):
    """A row for each node of a square grid, and a column for each edge."""
    step = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
    same = sp.eye_array(side)
    edges = sp.vstack([sp.kron(step, same, "csr"), sp.kron(same, step, "csr")])
    return edges.T.tocsr()


def network_lp(side, decades):
    """A step of an interior-point method, whose diagonal spreads over so many decades either way."""
    edges = incidence(side)
    weights = 10 ** np.random.default_rng(0).uniform(-decades, decades, edges.shape[1])
    blocks = [[-sp.diags_array(weights), edges.T], [edges, 1e-9 * sp.eye_array(side**2)]]
    return sp.block_array(blocks, format="csr")


def bordered_path(n):
    """A path's Laplacian, which a row and a column of ones make regular."""
    ones = np.ones((n, 1))
    return sp.block_array([[laplacian(lattice(n, 1)), ones], [ones.T, None]], format="csr")


def line(n, dtype=np.float32):
    return js.diags([-1, 2, -1], [-1, 0, 1], shape=(n, n), dtype=dtype, format="csr")


# Most of its eigenvalues are double.
POISSON = sp.kronsum(tridiagonal(8, 2), tridiagonal(8, 2), format="csr")


def hermitian(pattern, values):
    half = pattern.with_values(values)
    return (half + half.conj().T) / 2


def rectangle(shape, dtype=float):
    return sp.random_array(shape, density=0.2, rng=0, dtype=dtype, format="csr")
