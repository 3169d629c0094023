"""MINRES, least squares, exponentials and preconditioners."""

import sys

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
from jsparse.linalg import expm_multiply, lstsq, preconditioner, solve
from tests.helpers import assert_close, failed, in_turn
from tests.matrices import (
    POISSON,
    grid,
    hermitian,
    normal,
    rectangle,
    skewed,
)

pytestmark = pytest.mark.usefixtures("x64")


def test_minres_solves_and_differentiates_an_indefinite_system():
    a, b = (
        (grid(5, complex) - sp.diags_array(8.0 * (np.arange(25) % 2))).tocsr(),
        normal(25, dtype=complex),
    )
    A = js.asarray(a)

    @jax.jit
    def f(values, b):
        return solve(hermitian(A, values), b, method="minres", rtol=1e-12, preconditioner="jacobi")

    for scale in (1, 1e-12, 1e12):
        assert_close(f(A.values * scale, b) * scale, np.linalg.solve(a.toarray(), b))
    check_grads(f, (A.values, b), 1, modes=["rev"])
    with pytest.raises(LinAlgError, match="minres did not converge"):
        solve(js.diags([1.0, -1.0, 0.0]), np.ones(3), method="minres")


@pytest.mark.parametrize("method", ["cg", "gmres"])
def test_full_output_returns_the_last_iterate(method):
    b = np.stack([normal(64), np.zeros(64)], 1)
    x, info = solve(js.asarray(POISSON), b, method=method, rtol=1e-14, maxiter=2, full_output=True)
    assert (info.converged.tolist(), info.iterations.tolist()) == ([False, True], [2, 0])
    assert_close(info.residual, np.linalg.norm(b - POISSON @ x, axis=0) / np.linalg.norm(b), 1e-6)
    assert 0 < info.residual[0] < 1


def test_full_output_of_a_direct_method():
    x, info = solve(js.asarray(POISSON), np.ones(64), full_output=True)
    assert (x.shape, info.converged.item(), info.iterations.item()) == ((64,), True, 0)
    assert info.residual < 1e-14


@pytest.mark.slow
def test_a_function_stands_for_the_matrix():
    A, b = js.asarray(POISSON), normal(64, 2)

    @jax.jit
    def f(shift, b):
        return solve(lambda x: A @ x + shift * x, b, method="bicgstab", rtol=1e-12)

    assert_close(f(1j, b), np.linalg.solve(POISSON.toarray() + 1j * np.eye(64), b))
    check_grads(f, (0.5, b), 1, modes=["rev"])
    with pytest.raises(TypeError, match="needs the whole matrix"):
        solve(jnp.flip, b)
    with pytest.raises(ValueError, match="must map 64 values to 64"):
        solve(jnp.diff, b, method="cg")


@pytest.mark.parametrize("kind, share", [("chebyshev", 0.5), ("ichol", 0.5), ("amg", 0.2)])
def test_preconditioners_save_iterations_as_values_drift(kind, share):
    if kind == "amg":
        pytest.importorskip("pyamg")
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(50, 50))
    A, b = js.asarray(sp.kronsum(line, line, format="csr")), normal(2500)
    drifted = A + js.diags(np.linspace(0, 0.01, 2500))
    run = jax.jit(
        lambda A, P: solve(A, b, method="cg", rtol=1e-8, preconditioner=P, full_output=True)[1]
    )
    plain = run(drifted, preconditioner(A, "jacobi")).iterations
    for scale in (1e-12, 1e12):
        info = run(drifted * scale, preconditioner(A * scale, kind))
        assert info.converged and info.iterations <= share * plain


@in_turn(1, forms=["native", "portable"])
def test_incomplete_factors_agree_with_the_matrix_on_its_pattern(forms):
    a = skewed(grid(4, complex)).toarray()
    # Kershaw's matrix is positive definite, but its plain incomplete factor is not.
    kershaw = np.array([[3, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3.0]])
    with choice.override(forms):
        product = np.linalg.inv(preconditioner(js.asarray(a, capacity=70), "ilu")(np.eye(16)))
        mended = np.linalg.inv(preconditioner(js.asarray(kershaw), "ichol")(np.eye(4)))
    assert_close(product * (a != 0), a)
    off_diagonal = (kershaw != 0) & ~np.eye(4, dtype=bool)
    assert_close([mended, mended * off_diagonal], [mended.T, kershaw * off_diagonal])
    assert np.linalg.eigvalsh(mended).min() > 0


def test_a_gradient_through_a_preconditioned_solve():
    A, b = js.asarray(skewed(grid(4))), normal(16)
    P = preconditioner(A, "ilu")
    f = jax.jit(lambda v: solve(A.with_values(v), b, method="gmres", rtol=1e-12, preconditioner=P))
    check_grads(f, (A.values,), 1, modes=["rev"])


def test_what_preconditioners_refuse(monkeypatch):
    A = js.asarray(POISSON)
    indefinite = A - 2 * js.eye(64)
    for error, message, call in [
        (
            LinAlgError,
            "not Hermitian positive definite",
            lambda: preconditioner(indefinite, "ichol"),
        ),
        (LinAlgError, "pivot of A is zero", lambda: preconditioner(A * 0, "ilu")),
        (LinAlgError, "NaN or infinity", lambda: preconditioner(A * np.nan, "chebyshev")),
        (ValueError, "kind must be", lambda: preconditioner(A, "ssor")),
        (ValueError, "for 64 rows", lambda: preconditioner(A, "jacobi")(np.ones(3))),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert np.isnan(jax.jit(lambda A: preconditioner(A, "ichol")(np.ones(64)))(indefinite)).all()
    monkeypatch.setitem(sys.modules, "pyamg", None)
    with pytest.raises(ImportError, match=r"jsparse\[amg\]"):
        preconditioner(A, "amg")


@pytest.mark.slow
def test_lstsq_gives_the_shortest_solution():
    full = rectangle((30, 20)).toarray()
    low_rank, b = full[:, :5] @ full[:5], normal(30, 2)
    for dense in (full, low_rank, low_rank * 1e-12, low_rank * 1e12, full * 0):
        x = lstsq(js.asarray(dense, capacity=600), b, rtol=1e-12)
        assert_close(x, np.linalg.pinv(dense, rtol=1e-12) @ b, 1e-8)
    A = js.asarray(full, capacity=600)
    for message, call in [
        ("did not converge in 2", lambda: lstsq(A, b, maxiter=2)),
        ("NaN or infinity", lambda: lstsq(A * np.nan, b)),
    ]:
        with pytest.raises(LinAlgError, match=message):
            call()
    x, info = lstsq(A, b[:, 0], maxiter=2, full_output=True)
    assert not info.converged and info.iterations == 2
    assert_close(info.residual, np.linalg.norm(full @ x - b[:, 0]) / np.linalg.norm(b[:, 0]))


@pytest.mark.slow
def test_lstsq_on_a_real_matrix(data):
    A = js.io.read(data / "matrices" / "illc1850.mtx.gz")
    b = normal(len(A))
    assert_close(lstsq(A, b, rtol=1e-12), np.linalg.lstsq(A.todense(), b)[0], 1e-8)


@pytest.mark.slow
def test_derivatives_of_a_damped_complex_lstsq():
    a, b = rectangle((12, 8), complex), normal(12, dtype=complex)
    A, stacked = js.asarray(a), np.vstack([a.toarray(), 0.5 * np.eye(8)])
    f = jax.jit(lambda values, b, damp: lstsq(A.with_values(values), b, damp=damp, rtol=1e-13))
    assert_close(f(A.values, b, 0.5), np.linalg.lstsq(stacked, np.pad(b, (0, 8)))[0])
    check_grads(f, (A.values, b, 0.5), 1, modes=["rev"])


@pytest.mark.slow
def test_second_derivatives_of_lstsq_at_a_deficient_rank():
    full = js.asarray(np.ones((6, 5)))
    f = jax.jit(lambda u, v: lstsq(full.with_values((u @ v).ravel()), normal(6), rtol=1e-13))
    check_grads(f, (normal(6, 2), normal(2, 5, seed=2)), 2, modes=["rev"], eps=1e-5, rtol=1e-4)


@pytest.mark.parametrize("dtype, tolerance", [("float64", 1e-11), ("complex64", 2e-5)])
def test_expm_multiply(dtype, tolerance):
    a, b = -skewed(grid(4, dtype)), normal(16, 2, dtype=dtype)
    t = np.array([3, 0, -0.5, 20, 0.1], b.real.dtype)
    for scale in (1, 1e-12, 1e12):
        found = expm_multiply(js.asarray(a * scale), b, t / scale)
        exact = [
            scipy.linalg.expm(x * a.toarray().astype(np.result_type(dtype, float))) @ b for x in t
        ]
        assert_close(list(found), [x.astype(dtype) for x in exact], tolerance)


@pytest.mark.slow
def test_derivatives_of_expm_multiply_under_vmap():
    A, b = js.asarray(-grid(2)), normal(4)
    f = jax.jit(
        jax.vmap(lambda v, b, t: expm_multiply(A.with_values(v), b, 1j * t), (None, None, 0))
    )
    t = np.array([[0.0, 1], [200, 2]])
    assert_close(
        f(A.values, b, t)[1, 0], scipy.linalg.expm(200j * np.asarray(A.todense())) @ b, 1e-9
    )
    check_grads(f, (A.values, b, t), 1, eps=1e-6, rtol=1e-4)


def test_expm_multiply_at_the_edges():
    A, b = js.asarray(POISSON), np.ones(64)
    assert_close(expm_multiply(A * 0, b), b)
    for message, scale in [
        ("NaN or infinity", np.nan),
        ("overflows", 1e3),
        ("steps, and the limit", -1e12),
    ]:
        with pytest.raises(LinAlgError, match=message):
            expm_multiply(A * scale, b)


@pytest.mark.slow
def test_a_sharded_matrix():
    a, b = POISSON.toarray(), normal(64)
    S = js.sharding.shard_rows(js.asarray(POISSON), jax.make_mesh((4,), ("rows",)), "rows")
    x = np.linalg.solve(a, b)
    assert_close(solve(S, b, method="minres", rtol=1e-12, preconditioner="chebyshev"), x)
    assert_close(lstsq(S, b, rtol=1e-13), x)
    assert_close(expm_multiply(S, b, -1.0), scipy.linalg.expm(-a) @ b)
    assert_close(js.linalg.svds(S, 2)[1], np.linalg.svd(a)[1][:2])


SOLVERS = {
    "cholesky": lambda A, b: solve(A, b, method="cholesky"),
    "lu": lambda A, b: solve(A, b, plan=js.linalg.analyze(A, kind="lu")),
    "slogdet": lambda A, b: js.linalg.slogdet(A)[0],
    "selected_inverse": lambda A, b: (
        js.linalg.factorize(A, method="cholesky").selected_inverse().values
    ),
    "sample": lambda A, b: js.linalg.factorize(A, method="cholesky").sample(jax.random.key(0)),
    "minres": lambda A, b: solve(A, b, method="minres", preconditioner="jacobi"),
    "ichol": lambda A, b: solve(A, b, method="cg", preconditioner="ichol"),
    "chebyshev": lambda A, b: solve(A, b, method="cg", preconditioner="chebyshev"),
    "lstsq": lambda A, b: lstsq(A, b, damp=0.1),
    "expm_multiply": expm_multiply,
    "eigsh": lambda A, b: js.linalg.eigsh(A, 2, M=A)[1],
    "sigma": lambda A, b: js.linalg.eigsh(A, 2, sigma=0.5)[1],
    "lobpcg": lambda A, b: js.linalg.eigsh(A, 2, which="SA", preconditioner="jacobi")[1],
    "pca": lambda A, b: js.linalg.pca(A, 2).scores,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_export_for_accelerators_under_strict_promotion(name):
    A, b = js.asarray(grid(6, "complex64")), normal(36, dtype="complex64")
    f = jax.value_and_grad(lambda v: SOLVERS[name](A.with_values(v), b).sum().real)
    with jax.numpy_dtype_promotion("strict"):
        exported = jax.export.export(jax.jit(f), platforms=["cuda", "tpu"])(A.values)
    assert [x.dtype for x in exported.out_avals] == [np.float32, np.complex64]


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_and_their_gradients_trace_under_shard_map(name):
    A, b = js.asarray(grid(6, complex)), normal(36, dtype=complex)
    mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))
    f = jax.grad(lambda scale: SOLVERS[name](A * scale[0], b).sum().real)
    mapped = jax.shard_map(f, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))
    assert jax.eval_shape(mapped, np.ones(2)).shape == (2,)


@in_turn(1, dtype=["float32", "float64"], tolerance=[1e-3, 1e-4])
def test_lstsq_in_any_units(dtype, tolerance):
    a, b = normal(400, 40), normal(400, 40) @ np.ones(40) + normal(400, seed=2)
    expected = np.linalg.lstsq(a, b)[0]
    one = np.where(np.arange(40) == 7, 1e6, 1)
    for units in (one, 1 / one, np.logspace(-12, 12, 40)):
        x = lstsq(js.asarray(a * units, dtype=dtype), b.astype(dtype))
        assert_close(np.asarray(x) * units, expected, tolerance)


def test_lstsq_with_uneven_and_dependent_columns_is_still_the_shortest():
    a, b = normal(30, 20), normal(30, seed=2)
    a[:, 3] *= 1e6
    a[:, 4], a[:, 5] = 100 * a[:, 6], 0
    x = lstsq(js.asarray(a, capacity=600), b[:, None].repeat(2, 1), rtol=1e-8)
    assert_close(x[:, 0], np.linalg.lstsq(a, b)[0], 1e-6)


@in_turn(0, damp=[0, 0.5])
def test_derivatives_of_lstsq_with_uneven_columns(damp):
    a, b, units = normal(12, 5), normal(12, seed=2), np.array([1e5, 1, 1e-3, 1, 30])
    A = js.asarray(a)

    def ours(values):
        return lstsq(A.with_values(values.ravel()) * units[None], b, damp=damp, rtol=1e-12) @ units

    def dense(values):
        normal_matrix = values.T @ values + jnp.diag((damp / units) ** 2)
        return jnp.linalg.solve(normal_matrix, values.T @ b).sum()

    assert_close(*(jax.jit(jax.value_and_grad(f))(a) for f in (ours, dense)), 1e-8)


@pytest.mark.parametrize("f", [solve, lstsq, expm_multiply, js.linalg.solve_triangular])
def test_a_sparse_right_hand_side(f):
    A, b = js.asarray(POISSON / 8), np.eye(64, 2, dtype=int)
    for side in (js.asarray(b), sp.csr_array(b)):
        assert_close(f(A, side), f(A, b.astype(float)))
    with pytest.raises(js.CapacityError):
        f(A, failed(js.asarray(b.astype(float))))


@pytest.mark.parametrize("kind", ["ilu", "ichol"])
def test_incomplete_factors_with_a_hub_first(kind):
    """Reading the hub's row again for each other row would take minutes."""
    n = 400_000
    weights = np.full(n - 1, n**-0.5)
    spokes = sp.coo_array((weights, (np.zeros(n - 1, int), np.arange(1, n))), (n, n))
    a = (spokes + spokes.T + sp.eye_array(n)).tocsr()
    lower = spokes.T + sp.eye_array(n)
    pivots = np.r_[1, 1 - weights**2]
    x = normal(n)
    assert_close(preconditioner(js.asarray(a), kind)(lower @ (pivots * (lower.T @ x))), x, 1e-10)
