"""`solve`, `solve_triangular`, norms and Lineax operators."""

import pickle

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.test_util
import lineax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg

import jsparse as js
from jsparse._kernels.pivoting import superlu
from tests.helpers import (
    assert_same,
    each_format,
    failed,
    make,
    random_dense,
)
from tests.matrices import (
    line,
)

LinAlgError = np.linalg.LinAlgError
each_method = pytest.mark.parametrize("method", ["lu", "cg", "bicgstab", "gmres"])


def system(method="lu", dtype=np.float64, seed=0, n=6):
    dense = random_dense((n, n), seed, dtype=dtype)
    dense = (dense + dense.conj().T if method == "cg" else dense) + n * np.eye(n, dtype=dtype)
    return js.asarray(dense, format="csr", capacity=n * n), dense, random_dense((n,), 9, 1, dtype)


@each_method
def test_complex_gradients(method, x64):
    A, dense, b = system(method, np.complex128)
    options = (
        {} if method == "lu" else {"preconditioner": "jacobi", "x0": np.ones(6), "atol": 1e-13}
    )
    value, gradients = jax.jit(
        js.value_and_grad(
            lambda A, b: abs(js.linalg.solve(A, b, method=method, rtol=1e-12, **options)).sum(),
            (0, 1),
        )
    )(A, b)
    expected, (dA, db) = jax.value_and_grad(lambda A, b: abs(jnp.linalg.solve(A, b)).sum(), (0, 1))(
        dense, b
    )
    assert_same([value, *gradients], [expected, np.where(dense != 0, dA, 0), db], tolerance=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["lu", "bicgstab"])
def test_second_derivatives(method, x64):
    A, _, b = system()
    f = jax.jit(lambda v, b: js.linalg.solve(A.with_values(v), b, method=method, rtol=1e-13))
    jax.test_util.check_grads(f, (A.values, b), order=2, modes=["fwd", "rev"])


@each_method
def test_vmap_and_a_failing_member(method):
    (A, dense, b), (B, other, _) = system(method, np.float32), system(method, np.float32, seed=1)
    matrices, sides = js.batch([A, 0 * A, B]), np.stack([b, 2 * b])
    x = jax.vmap(jax.vmap(lambda A, b: js.linalg.solve(A, b, method=method), (None, 0)), (0, None))(
        matrices, sides
    )
    expected = [
        np.linalg.solve(dense, sides.T).T,
        np.full((2, 6), np.nan, np.float32),
        np.linalg.solve(other, sides.T).T,
    ]
    assert_same(list(x), expected, tolerance=1e-5, equal_nan=True)


@pytest.mark.parametrize("method", ["lu", "cg"])
def test_tiny_and_zero_cotangents(method):
    A, b = js.diags([2.0, 4.0]), np.float32([6, 8])
    options = {} if method == "lu" else {"x0": b}
    pull_back = jax.jit(
        lambda t: (
            js.vjp(lambda A: js.linalg.solve(A, b, method=method, atol=1e-6, **options), A)[1](
                jnp.full(2, t)
            )[0].values
        )
    )
    assert_same(
        [pull_back(1.0), 1e30 * pull_back(1e-30), pull_back(0.0)],
        [[-1.5, -0.5], [-1.5, -0.5], [0, 0]],
    )


@pytest.mark.parametrize("kernels", ["portable"], indirect=True)
def test_on_the_host_one_factorisation_serves_many_sides_and_the_adjoint(monkeypatch, kernels):
    calls, factor = [], superlu.best_factors
    monkeypatch.setattr(superlu, "best_factors", lambda *args: calls.append(1) or factor(*args))
    A, _, b = system(dtype=np.float32, seed=77)
    gradient = jax.jit(
        js.grad(lambda A: jax.vmap(lambda b: js.linalg.solve(A, b))(np.stack([b] * 5)).sum())
    )(A)
    assert np.isfinite(gradient.values).all() and len(calls) == 1


def test_unconverged_derivative():
    A = line(50)
    b = np.sin(
        np.pi * np.arange(1, 51, dtype=np.float32) * 25 / 51
    )  # An eigenvector, so one iteration solves it.

    def f(b):
        return js.linalg.solve(A, b, method="cg", maxiter=3, rtol=1e-4)[0]

    assert np.isfinite(f(b)) and np.isnan(jax.jit(jax.grad(f))(b)).all()
    for derivative in (jax.grad(f), lambda b: jax.jvp(f, [b], [np.ones(50, np.float32)])):
        with pytest.raises(LinAlgError, match="derivative"):
            derivative(b)


NEUMANN = line(30).at[[0, 29], [0, 29]].set(1) * np.float32(0.1)


@pytest.mark.parametrize(
    ("A", "b", "options", "error", "message"),
    [
        (js.diags([1.0, 0.0]), np.ones(2), {}, LinAlgError, "singular"),
        (NEUMANN, np.ones(30), {}, LinAlgError, "singular"),
        (js.asarray(np.arange(1.0, 10).reshape(3, 3)), np.ones(3), {}, LinAlgError, "singular"),
        (NEUMANN, np.ones(30), {"method": "gmres"}, LinAlgError, "did not converge"),
        (line(50), np.ones(50), {"method": "cg", "maxiter": 2}, LinAlgError, r"the residual is \d"),
        (js.diags([1.0, np.nan]), np.ones(2), {}, LinAlgError, "A holds NaN"),
        (js.eye(2), np.array([1, np.inf]), {"method": "cg"}, LinAlgError, "b holds NaN or inf"),
        (failed(js.eye(2)), np.ones(2), {}, js.CapacityError, "overflowed"),
        (failed(js.eye(2)), np.zeros(2), {"method": "cg"}, js.CapacityError, "overflowed"),
    ],
)
def test_failure_is_an_error_or_nan(A, b, options, error, message):
    with pytest.raises(error, match=message):
        js.linalg.solve(A, b, **options)
    value, gradient = jax.jit(
        jax.value_and_grad(lambda b, A: js.linalg.solve(A, b, **options).sum())
    )(b, A)
    assert np.isnan(value) and np.isnan(gradient).all()


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        (lambda: js.linalg.solve(js.eye(2, 3), np.ones(2)), LinAlgError, "square"),
        (lambda: js.linalg.solve(js.eye(2), np.ones(3)), ValueError, "2 rows"),
        (lambda: js.linalg.solve(js.eye(2), np.ones(2), method="qr"), ValueError, "'qr'"),
        (lambda: js.linalg.solve(js.eye(2), np.ones(2), maxiter=3), ValueError, "iterative"),
        (lambda: js.linalg.solve_triangular(js.eye(2, k=1), np.zeros(2)), LinAlgError, "singular"),
        (lambda: js.linalg.factorize(NEUMANN), LinAlgError, "singular"),
        (lambda: jax.jit(js.linalg.factorize)(js.eye(2)), TypeError, "concrete"),
        (lambda: js.linalg.norm(js.eye(2), 2), ValueError, "ord=2"),
        (
            lambda: jax.jit(lambda p: js.jacobian(jnp.sin, p))(js.eye(2)),
            TypeError,
            "must be concrete",
        ),
        (lambda: js.jacobian(jnp.sin, js.eye(2))(np.ones(3)), ValueError, "3 inputs"),
        (
            lambda: js.jacobian(jnp.cumsum, js.asarray([[1, 1], [0, 1]]))(np.ones(2)),
            ValueError,
            "every non-zero",
        ),
    ],
)
def test_bad_input(op, error, message):
    with pytest.raises(error, match=message):
        op()


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize(
    ("lower", "unit", "columns"), [(True, True, ()), (False, False, ()), (False, True, (3,))]
)
def test_solve_triangular(format, lower, unit, columns, kernels, x64):
    dense, b = (
        random_dense((90, 90), density=0.6, dtype=np.complex128) / 9 + np.eye(90),
        random_dense((90, *columns), 1, 1),
    )
    x = js.linalg.solve_triangular(
        js.asarray(dense, format=format), b, lower=lower, unit_diagonal=unit
    )
    assert_same(x, scipy.linalg.solve_triangular(dense, b, lower=lower, unit_diagonal=unit))


@each_format
@pytest.mark.parametrize(("lower", "unit"), [(True, False), (False, True)])
def test_triangular_gradients(format, lower, unit, x64):
    A, dense, _ = system(dtype=np.complex128)
    b, options = random_dense((6, 2), 1, 1, np.complex128), {"lower": lower, "unit_diagonal": unit}

    def loss(solve):
        return lambda A, b: abs(solve(A, b, **options)).sum()

    ours = js.grad(loss(js.linalg.solve_triangular), (0, 1))(js.asarray(A, format=format), b)
    dA, db = jax.grad(loss(jax.scipy.linalg.solve_triangular), (0, 1))(dense, b)
    assert_same(ours, [np.where(dense != 0, dA, 0), db], tolerance=1e-10)


def test_factorize(x64):
    dense, b = random_dense((9, 9), 3, 0.6, np.float64), random_dense((9,), 1, 1, np.float64)
    A, inverse = js.asarray(dense), np.linalg.inv(dense)
    lu = pickle.loads(pickle.dumps(js.linalg.factorize(A)))
    twice = jax.jit(lambda lu, b: jax.lax.scan(lambda x, _: (lu.solve(x), None), b, length=2)[0])
    exported = jax.export.deserialize(jax.export.export(twice)(lu, b).serialize())
    assert_same([twice(lu, b), exported.call(lu, b)], [inverse @ inverse @ b] * 2, tolerance=1e-10)
    assert_same(jax.grad(lambda b: lu.solve(b).sum())(b), inverse.sum(0), tolerance=1e-10)
    preconditioned = jax.jit(
        jax.grad(
            lambda b, lu: js.linalg.solve(
                A, b, method="bicgstab", maxiter=1, preconditioner=lu.solve
            ).sum()
        )
    )
    assert_same(preconditioned(b, lu), inverse.sum(0), tolerance=1e-10)


@pytest.mark.parametrize("name", ["add32", "sherman3", "bcsstk16", "jnlbrng1", "mhd1280b"])
@pytest.mark.slow
def test_real_matrices(name, data, x64):
    A = js.io.read(data / f"matrices/{name}.mtx.gz")
    a = js.io.to_scipy(A)
    b = a @ np.random.default_rng(0).standard_normal(len(A))
    x = np.asarray(js.linalg.solve(A, b))
    assert (
        abs(a @ x - b).max() / (scipy.sparse.linalg.norm(a, np.inf) * abs(x).max() + abs(b).max())
        < 1e-12
    )
    if name not in ("add32", "sherman3"):
        x = np.asarray(js.linalg.solve(A, b, method="cg", preconditioner="jacobi", rtol=1e-10))
        assert np.linalg.norm(a @ x - b) <= 1e-10 * np.linalg.norm(b)


def test_norm():
    x, dense = make("csr", density=0.8, dtype=np.complex64)
    matrix, vector = ["fro", 1, -1, np.inf, -np.inf], [None, 0, 1, 3, -1, np.inf, -np.inf]
    cases = [*((order, None) for order in matrix), (1, (1, 0)), *((order, 1) for order in vector)]
    with np.errstate(divide="ignore"):
        assert_same(
            jax.jit(lambda x: [js.linalg.norm(x, *case) for case in cases])(x),
            [np.linalg.norm(dense, *case) for case in cases],
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "solver",
    [
        lineax.CG(1e-12, 1e-12),
        lineax.GMRES(1e-12, 1e-12),
        lineax.LSMR(1e-12, 1e-12),
        lineax.Normal(lineax.CG(1e-12, 1e-12)),
    ],
)
def test_lineax(solver, x64):
    _, dense, b = system("cg")
    square = isinstance(solver, lineax.CG | lineax.GMRES)
    dense, tags = (dense, lineax.positive_semidefinite_tag) if square else (dense[:, :4], ())
    with jax.numpy_rank_promotion("allow"):
        value, gradient = jax.jit(
            js.value_and_grad(
                lambda A: lineax.linear_solve(
                    js.linalg.as_operator(A, tags=tags), b, solver
                ).value.sum()
            )
        )(js.asarray(dense))
    expected, dA = jax.value_and_grad(lambda A: jnp.linalg.solve(A.T @ A, A.T @ b).sum())(dense)
    assert_same([value, gradient], [expected, np.where(dense != 0, dA, 0)], tolerance=1e-9)


def test_lineax_never_densifies():
    with pytest.raises(TypeError, match="as_solver"):
        lineax.linear_solve(js.linalg.as_operator(js.eye(2)), jnp.ones(2), lineax.LU())
