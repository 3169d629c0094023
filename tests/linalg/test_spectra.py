"""Eigenvalues, singular values and principal components, against dense LAPACK."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from jax.test_util import check_grads
from numpy.linalg import LinAlgError

import jsparse as js
from jsparse._kernels.runtime import choice
from jsparse.linalg import eigsh, pca, svds
from tests.helpers import assert_allclose, assert_close, assert_equal, in_turn
from tests.matrices import (
    POISSON,
    grid,
    hermitian,
    normal,
    rectangle,
)

pytestmark = pytest.mark.usefixtures("x64")
MASS = (sp.eye_array(64) + 0.1 * abs(grid(8))).tocsr()


def assert_eigenpairs(a, found, expected, mass=None, tolerance=1e-9):
    (w, V), mass = map(np.asarray, found), sp.eye_array(a.shape[0]) if mass is None else mass
    scale = abs(a).max() or 1
    assert_allclose(w, np.sort(expected), rtol=0, atol=tolerance * scale)
    assert_allclose(a @ V, mass @ V * w, rtol=0, atol=100 * tolerance * scale)
    assert_allclose(V.conj().T @ mass @ V, np.eye(len(w)), atol=100 * tolerance)


@pytest.mark.parametrize("which", ["LM", "SM", "LA", "SA", "BE"])
def test_each_end_comes_with_its_multiplicity(which):
    a = (POISSON - 3.1 * sp.eye_array(64)).tocsr()
    w = np.linalg.eigvalsh(a.toarray())
    by_size = w[np.argsort(abs(w))]
    expected = {
        "LM": by_size[-6:],
        "SM": by_size[:6],
        "LA": w[-6:],
        "SA": w[:6],
        "BE": w[[0, 1, 2, -3, -2, -1]],
    }
    assert_eigenpairs(a, eigsh(js.asarray(a), which=which), expected[which])


@pytest.mark.parametrize(
    "options", [{"which": "SA"}, {"sigma": 0}, {"which": "SA", "preconditioner": "jacobi"}], ids=str
)
def test_a_disconnected_graph_has_a_zero_for_each_component(options):
    parts = [grid(4, float, seed) for seed in range(5)]
    a = sp.block_diag([x - sp.diags_array(x.sum(1)) for x in parts], format="csr")
    assert_eigenpairs(a, eigsh(js.asarray(a), 7, **options), np.linalg.eigvalsh(a.toarray())[:7])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"which": "SA"}, {"sigma": 1.3}, {"which": "SA", "preconditioner": "ichol"}],
    ids=str,
)
def test_a_complex_pencil(options):
    a = grid(8, complex)
    w = scipy.linalg.eigvalsh(a.toarray(), MASS.toarray())
    found = eigsh(js.asarray(a), 3, M=js.asarray(MASS), **options)
    assert_eigenpairs(a, found, w[np.argsort(abs(w - options.get("sigma", 0)))[:3]], MASS)


@pytest.mark.slow
def test_real_matrices(data):
    a = js.io.to_scipy(js.io.read(data / "matrices" / "bcsstk16.mtx.gz"))[:900, :900]
    w = np.linalg.eigvalsh(a.toarray())
    k = int((w < 2).sum()) + 2
    found = eigsh(js.asarray(a), k, sigma=0)
    assert_close(found[0], w[:k], 1e-11)
    # Inverting leaves residuals of eps times the ratio of the last eigenvalue to the first.
    assert_eigenpairs(a, found, w[:k], tolerance=np.finfo(float).eps * w[k] / w[0])


@pytest.mark.slow
def test_functions_sharding_traced_patterns_and_vmap():
    A, w = js.asarray(POISSON), np.linalg.eigvalsh(POISSON.toarray())
    S = js.sharding.shard_rows(A, jax.make_mesh((4,), ("rows",)), "rows")
    assert_eigenpairs(POISSON, eigsh(S, 3), w[-3:])
    assert_eigenpairs(POISSON, eigsh(lambda x: A @ x, 3, sigma=0.1, v0=np.ones(64)), w[:3])
    assert_eigenpairs(POISSON, jax.jit(lambda A: eigsh(A, 3, sigma=0))(A), w[:3])
    plan, scales = js.linalg.analyze(A), np.array([1e-12, 1, 1e12, np.nan])
    found = jax.jit(jax.vmap(lambda s: eigsh(A * s, 3, sigma=0, plan=plan)[0] / s))(scales)
    assert_close(found[:3], np.tile(w[:3], (3, 1)))
    assert np.isnan(found[3]).all()


def test_single_precision_at_any_scale_and_with_no_cpp():
    w = np.linalg.eigvalsh(POISSON.toarray())
    with choice.override("portable"):
        for scale in (1e-12, 1e12, 0):
            found = eigsh(js.asarray(POISSON * scale, dtype="float32"), 3)
            assert found[0].dtype == found[1].dtype == np.float32
            assert_eigenpairs(POISSON * scale, found, w[-3:] * scale, tolerance=1e-5)


def test_eigsh_at_the_edges():
    A = js.asarray(POISSON)
    assert_eigenpairs(POISSON, eigsh(A, 64), np.linalg.eigvalsh(POISSON.toarray()))
    assert_equal(eigsh(A)[1], eigsh(A)[1])
    for error, message, call in [
        (ValueError, "k must be from 1 to 64", lambda: eigsh(A, 65)),
        (ValueError, "which must be", lambda: eigsh(A, which="max")),
        (ValueError, "pass a vector v0", lambda: eigsh(jnp.sin)),
        (ValueError, "needs which='SA'", lambda: eigsh(A, preconditioner="jacobi")),
        (ValueError, "M has shape", lambda: eigsh(A, M=js.eye(3))),
        (LinAlgError, "NaN or infinity", lambda: eigsh(A * np.nan)),
        (LinAlgError, "not symmetric", lambda: eigsh(A.with_values(normal(A.capacity)))),
        (LinAlgError, "did not converge", lambda: eigsh(A, maxiter=1)),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.slow
@in_turn(dtype=[complex, float], sigma=[0.5, None], order=[1, 2])
def test_derivatives_of_eigenpairs(dtype, sigma, order):
    A, M = js.asarray(grid(6, dtype)), js.asarray(MASS[:36, :36])

    @jax.jit
    def f(values, weights):
        mass = None if sigma is None else hermitian(M, weights)
        return eigsh(hermitian(A, values), 2, M=mass, sigma=sigma)

    check_grads(f, (A.values, M.values), order, modes=["rev"], eps=1e-6, atol=1e-4, rtol=1e-4)


def test_a_sum_over_a_repeated_eigenvalue_has_a_gradient():
    A, V = js.asarray(POISSON), np.linalg.eigh(POISSON.toarray())[1][:, :3]
    gradient = js.grad(lambda A: eigsh(A, 3, which="SA")[0].sum())(A)
    assert_close(gradient.values, (V @ V.T)[POISSON.nonzero()], 1e-8)


@pytest.mark.parametrize("shape, dtype", [((70, 40), float), ((40, 70), complex)])
@pytest.mark.slow
def test_svds_and_its_derivatives(shape, dtype):
    a = rectangle(shape, dtype)
    A, (U, s, Vh) = js.asarray(a), np.linalg.svd(a.toarray())

    @jax.jit
    def f(values):
        U, s, Vh = svds(A.with_values(values), 3)
        return s, U * s[None] @ Vh

    assert_close(f(A.values), [s[:3], U[:, :3] * s[:3] @ Vh[:3]])
    check_grads(f, (A.values,), 1, modes=["rev" if dtype is float else "fwd"], eps=1e-6)


def test_svds_at_the_edges():
    low_rank = (rectangle((50, 2)) @ rectangle((2, 40))).toarray()
    for dense in (low_rank, low_rank * 1e-12, low_rank * 1e12, low_rank * 0):
        U, s, Vh = svds(js.asarray(dense, capacity=2000), 4)
        assert_close([s, U * s[None] @ Vh], [np.linalg.svd(dense)[1][:4], dense])
        assert_close([U.T @ U, Vh @ Vh.T], [np.eye(4)] * 2)
    with pytest.raises(LinAlgError, match="NaN or infinity"):
        svds(js.asarray(low_rank, capacity=2000) * np.nan, 4)
    with pytest.raises(ValueError, match="k must be from 1 to 40"):
        svds(js.asarray(low_rank), 41)


@in_turn(1, shape=[(70, 40), (40, 70), (9, 4)], center=[True, True, False])
def test_pca(shape, center):
    dense = rectangle(shape).toarray()
    A, mean = js.asarray(dense), dense.mean(0) * center
    _, s, Vh = np.linalg.svd(dense - mean)
    components = Vh[:3] * np.sign(Vh[np.arange(3), abs(Vh[:3]).argmax(1)])[:, None]
    expected = (dense - mean) @ components.T, components, s[:3] ** 2 / (shape[0] - 1), mean
    f = functools.partial(pca, k=3, center=center, key=jax.random.key(0))
    assert_close(f(A), expected, 1e-6)
    if not center:
        check_grads(jax.jit(lambda v: f(A.with_values(v))), (A.values,), 1, modes=["rev"], eps=1e-6)
