"""Each eigenvalue is right beside itself or is refused, whatever the scale of the other entries."""

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from numpy.linalg import LinAlgError

import jsparse as js
from jsparse.linalg import eigsh, pca
from tests.helpers import assert_allclose, assert_close, in_turn
from tests.matrices import laplacian, lattice, tridiagonal

pytestmark = pytest.mark.usefixtures("x64")


def pinned(n, penalty, dtype):
    """A string whose ends are held by a penalty, and its three lowest eigenvalues."""
    a = tridiagonal(n, 2).tolil()
    a[0, 0] = a[-1, -1] = penalty
    return js.asarray(a.tocsr(), dtype=dtype), 2 - 2 * np.cos(np.arange(1, 4) * np.pi / (n - 1))


@in_turn(1, n=[60, 20, 60], penalty=[1e30, 1e12, 1e12], dtype=["float64", "float32", "float32"])
def test_a_penalty_on_the_boundary(n, penalty, dtype):
    K, expected = pinned(n, penalty, dtype)
    assert_allclose(eigsh(K, 3, sigma=0)[0], expected, rtol=100 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_a_penalty_leaves_the_derivatives_of_eigenvectors_alone():
    def slope(K, ends):
        def weight(t):
            V = eigsh(K + t * js.diags(np.linspace(0, 1, 60)[ends]), 3, sigma=0)[1]
            return np.linspace(0, 1, 60)[ends] @ V[:, 0] ** 2

        return jax.grad(weight)(0.0)

    inner = js.asarray(tridiagonal(58, 2))
    assert_close(slope(pinned(60, 1e30, float)[0], np.s_[:]), slope(inner, np.s_[1:-1]), 1e-8)


def test_an_iteration_without_sigma_refuses_what_a_penalty_hides():
    K, expected = pinned(60, 100, "float32")
    assert_allclose(eigsh(K, 3, which="SA")[0], expected, rtol=1e-3)
    for penalty in (1e4, 1e12):
        with pytest.raises(LinAlgError, match="rounding swamps an eigenvalue"):
            eigsh(pinned(60, penalty, "float32")[0], 3, which="SA")


def beam(elements, lumped=False):
    """The stiffness and mass of a beam of cubic elements, which is clamped at one end."""
    h = 1 / elements
    units = np.outer([1, h, 1, h], [1, h, 1, h])
    bending = [[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]]
    inertia = [[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]]
    inertia = np.diag([210, 0, 210, 0]) if lumped else inertia
    K, M = np.zeros((2, 2 * elements + 2, 2 * elements + 2))
    for first in range(0, 2 * elements, 2):
        K[first : first + 4, first : first + 4] += bending * units / h**3
        M[first : first + 4, first : first + 4] += inertia * units * h / 420
    return K[2:, 2:], M[2:, 2:]


@pytest.mark.slow
def test_a_stiff_beam_in_single_precision():
    def lowest(elements, k):
        K, M = (js.asarray(x, dtype="float32") for x in beam(elements))
        return eigsh(K, k, M=M, sigma=0)[0]

    assert_allclose(lowest(64, 2), [12.362, 485.52], rtol=1e-3)
    for k in (1, 2):
        with pytest.raises(LinAlgError, match="Use float64"):
            lowest(256, k)


@in_turn(1, elements=[8, 16])
def test_a_lumped_mass_matrix_with_zeros(elements):
    K, M = beam(elements, lumped=True)
    w, V = eigsh(js.asarray(K), 3, M=js.asarray(M), sigma=0)
    assert_allclose(w, 1 / scipy.linalg.eigvalsh(M, K)[:-4:-1], rtol=1e-9)
    assert_close(K @ np.asarray(V), M @ np.asarray(V) * np.asarray(w), 1e-8)


@in_turn(0, k=[6, 12])
def test_sigma_is_an_eigenvalue_ten_times(k):
    a = lattice(10, 2).toarray()
    w, V = map(np.asarray, eigsh(js.asarray(a), k, sigma=0))
    assert_allclose(np.sort(abs(w)), np.sort(abs(np.linalg.eigvalsh(a)))[:k], atol=1e-12)
    assert_allclose(a @ V, V * w, atol=1e-7)


@pytest.mark.slow
def test_zero_and_tiny_eigenvalues_of_a_long_path_in_single_precision():
    n = 1000
    L = js.asarray(laplacian(lattice(n, 1)).tocsr(), dtype="float32")
    expected = 2 - 2 * np.cos(np.arange(3) * np.pi / n)
    for k in (1, 3):
        assert_allclose(eigsh(L, k, sigma=0)[0], expected[:k], atol=1e-4 * expected[1])


def test_both_ends_of_a_matrix_of_rank_one():
    u = np.arange(1.0, 61)
    for sign in (1, -1):
        w, _ = eigsh(js.asarray(sign * np.outer(u, u)), 4, which="BE")
        assert_close(w, np.sort([0, 0, 0, sign * u @ u]), 1e-14)


@pytest.mark.slow
def test_pca_with_columns_far_from_zero():
    rng = np.random.default_rng(0)
    for rows in (200, 10**6):
        counts = rng.poisson([0.2, 1, 3], (rows, 3))
        dense = np.column_stack([counts, np.full(rows, 10_000), rng.integers(2015, 2027, rows)])
        found = pca(js.asarray(sp.csr_array(dense), dtype="float32"), 3)
        assert_allclose(found.mean, dense.mean(0), rtol=1e-6)
        assert_allclose(found.explained_variance, np.linalg.eigvalsh(np.cov(dense.T))[:1:-1], 1e-4)
