"""What is particular to LDL^H: inertia, saddle points, and least squares."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.linalg import LinAlgError

import jsparse as js
from jsparse._kernels.runtime import choice
from jsparse.linalg import analyze, factorize, lstsq, slogdet, solve
from tests.helpers import assert_close, assert_equal, failed, in_turn, slow, with_nan_padding
from tests.matrices import grid, incidence, normal, rectangle

pytestmark = pytest.mark.usefixtures("x64")


def saddle(side, dtype=float):
    """Constraints on a definite block, with nothing stored in the corner."""
    constraints = incidence(side)[1:]
    top = sp.diags_array(normal(constraints.shape[1]) ** 2 + 1)
    return sp.block_array([[top, constraints.T], [constraints, None]], format="csr").astype(dtype)


@pytest.mark.parametrize("forms", ["native", *slow("portable")])
@in_turn(1, ordering=["auto", "natural"])
def test_the_plans_own_pivots_suit_zeros_on_the_diagonal(forms, ordering):
    """Plain JAX has no others. The last block needs 2 x 2 pivots, of which some are definite."""
    hollow = sp.triu(grid(4, complex), 1)
    pairs = sp.kron(sp.diags_array([1.0, -1]), [[1e-3, 1], [1, 2e3]])
    lopsided = sp.csr_array([[0, 1, 20, 0], [1, 0, 0, 20], [20, 0, 500, 0], [0, 20, 0, 500.0]])
    a = sp.block_diag([saddle(3), pairs, lopsided, hollow + hollow.conj().T], format="csr")
    A, b = js.asarray(a), normal(a.shape[0])
    signs = np.sign(np.linalg.eigvalsh(a.toarray()))
    with choice.override(forms):
        F = factorize(A, plan=analyze(A, kind="ldl", ordering=ordering))
        assert not F.replanned
        assert_equal(F.inertia(), [(signs > 0).sum(), (signs < 0).sum(), 0])
        expected = np.linalg.solve(a.toarray(), b), *np.linalg.slogdet(a.toarray())
        assert_close([F.solve(b), *F.slogdet()], expected)


@in_turn(1, dtype=["float64", "float32", "float32"], forms=["native", "native", "portable"])
def test_a_singular_matrix_has_an_inertia_and_no_solution(dtype, forms):
    edges = incidence(6)
    laplacian = edges @ sp.diags_array(abs(normal(edges.shape[1])) + 0.1) @ edges.T
    A = js.asarray(sp.block_diag([laplacian, -1e-9 * laplacian, [[0, 1], [1, 0]]]), dtype=dtype)
    with choice.override(forms):
        F = factorize(A, method="ldl")
        assert not F.ok and F.condition() == np.inf
        assert_equal(F.inertia(), [36, 36, 2])
        for refused in (F.selected_inverse, lambda: F.solve(np.ones(74, dtype))):
            with pytest.raises(LinAlgError, match="singular"):
                refused()
        zeros = js.zeros((3, 3), dtype=dtype)
        assert_equal(factorize(zeros, method="ldl").inertia(), [0, 0, 3])
        assert_equal(slogdet(zeros, method="ldl"), [0, -np.inf])


def test_what_ldl_refuses():
    a = saddle(2)
    A, plan = js.asarray(a, capacity=40), analyze(js.asarray(a), kind="ldl")

    @jax.jit
    def everything(A):
        F = factorize(A, plan=plan)
        gradient = js.grad(lambda A: slogdet(A, plan=plan)[1])(A).values[:7]
        results = F.solve(jnp.ones(7)), *F.slogdet(), F.condition(), F.selected_inverse().values[:7]
        return jnp.hstack([*results, gradient]), F.inertia()

    for message, bad in [
        ("not symmetric", a + 1e-9 * sp.triu(a, 1)),
        ("not on the plan's pattern", a + sp.eye_array(7)),
        ("NaN or infinity", a * np.inf),
    ]:
        B = js.asarray(bad.tocsr(), capacity=40)
        with pytest.raises(LinAlgError, match=message):
            factorize(B, plan=plan)
        results, inertia = everything(B)
        assert np.isnan(results).all() and inertia == (-1, -1, -1)
    assert np.isnan(everything(failed(A))[0]).all()
    rounded = js.asarray((a + 4e-16 * sp.triu(a, 1)).tocsr(), capacity=40)
    assert_close(everything(with_nan_padding(rounded)), everything(A))
    with pytest.raises(LinAlgError, match="not one triangle"):
        solve(js.tril(A), np.ones(7), method="ldl")
    with pytest.raises(ValueError, match="method='ldl', not 'lu'"):
        factorize(A).inertia()
    with pytest.raises(ValueError, match="static_pivots is for method='lu'"):
        factorize(A, plan=plan, static_pivots=True)


def test_a_batch_has_an_inertia_for_each_member():
    a = grid(3)
    shifts, eigenvalues = np.array([0.0, 3.5, 9]), np.linalg.eigvalsh(a.toarray())
    batch = js.batch([js.asarray((a - shift * sp.eye_array(9)).tocsr()) for shift in shifts])
    above = (eigenvalues > shifts[:, None]).sum(1)
    assert_equal(factorize(batch, method="ldl").inertia(), [above, 9 - above, 0 * above])


def dense_lstsq(a, b, damp):
    m, n = a.shape
    if m < n:
        return a.conj().T @ jnp.linalg.solve(a @ a.conj().T + damp**2 * jnp.eye(m), b)
    return jnp.linalg.solve(a.conj().T @ a + damp**2 * jnp.eye(n), a.conj().T @ b)


@in_turn(
    1,
    shape=[(12, 7), (7, 12), (12, 7), (7, 12)],
    dtype=[float, complex, complex, float],
    format=["csr", "coo", "csc"],
    forms=["native", "native", "native", "portable"],
)
def test_least_squares_with_derivatives_in_a_batch(shape, dtype, format, forms):
    a = rectangle(shape, dtype) + sp.eye_array(*shape)
    A, b = js.asarray(a, format=format), normal(shape[0], 2, dtype=dtype)

    def results(solve):
        def loss(values, b, damp):
            x = solve(A.with_values(values), b, damp)
            return abs(x).sum(), x

        with_gradients = jax.grad(loss, (0, 1, 2), has_aux=True)
        return jax.jit(jax.vmap(with_gradients, (None, None, 0)))(A.values, b, np.array([0, 0.3]))

    with choice.override(forms):
        plan = analyze(A, kind="lstsq")
        found = results(lambda A, b, damp: lstsq(A, b, plan=plan, damp=damp))
    assert_close(found, results(lambda A, b, damp: dense_lstsq(A.todense(), b, damp)))


@in_turn(1, shape=[(60, 20), (20, 60)])
def test_least_squares_does_not_square_the_condition(shape):
    left, right = (np.linalg.qr(normal(n, 20, seed=n))[0] for n in shape)
    x = right @ normal(20)
    for decades in (1, 6, 9, 12):
        a = left * np.logspace(0, -decades, 20) @ right.T
        assert_close(lstsq(js.asarray(a), a @ x, method="ldl"), x, 1e-14 * 10**decades)
    # Nor do the units matter, of the columns or else of the rows.
    units = 10 ** np.random.default_rng(0).uniform(-30, 30, 20)
    a = left @ right.T
    if shape[0] > shape[1]:
        assert_close(lstsq(js.asarray(a * units), a @ x, method="ldl") * units, x)
    else:
        assert_close(lstsq(js.asarray(a * units[:, None]), a @ x * units, method="ldl"), x)


def test_least_squares_needs_full_rank_or_damping():
    a = incidence(4).T
    A, b = js.asarray(a), normal(24)
    with pytest.raises(LinAlgError, match=r"does not have full rank.*damp"):
        lstsq(A, b, method="ldl")
    x, info = lstsq(A, b, method="ldl", damp=1e-4, full_output=True)
    assert_close(x, np.linalg.lstsq(a.toarray(), b)[0], 1e-6)
    assert info.converged and info.iterations == 0
    assert_close(info.residual, np.linalg.norm(a @ x - b) / np.linalg.norm(b), 1e-6)

    plan = analyze(A, kind="lstsq")
    for error, message, call in [
        (ValueError, "method must be one of 'lsmr', 'ldl'", lambda: lstsq(A, b, method="qr")),
        (ValueError, "plan is for method='ldl'", lambda: lstsq(A, b, method="lsmr", plan=plan)),
        (ValueError, "for the iterative", lambda: lstsq(A, b, plan=plan, maxiter=3)),
        (ValueError, "kind='lstsq'", lambda: lstsq(A, b, plan=analyze(js.eye(40), kind="ldl"))),
        (ValueError, "method must be", lambda: solve(js.eye(40), np.ones(40), plan=plan)),
        (LinAlgError, "39 rows and columns together", lambda: lstsq(A[1:], b[1:], plan=plan)),
        (LinAlgError, "plan's pattern", lambda: lstsq(js.asarray(a.tocsr()[::-1]), b, plan=plan)),
        (TypeError, "concrete", lambda: jax.jit(lambda A: lstsq(A, b, method="ldl"))(A)),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["matrices/illc1850", "hard/lp_share1b"])
def test_least_squares_on_real_matrices(data, name):
    A = js.io.read(data / f"{name}.mtx.gz")
    b = normal(len(A))
    assert_close(lstsq(A, b, method="ldl"), np.linalg.lstsq(A.todense(), b)[0], 1e-10)
