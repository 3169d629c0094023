"""One interface: however a system is solved, the verdict, the result and its type are the same."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.linalg import LinAlgError

import jsparse as js
from jsparse.linalg import _methods, analyze, factorize, slogdet, solve
from jsparse.linalg._krylov.driver import Krylov
from jsparse.linalg._krylov.run import inner, square
from tests.helpers import assert_allclose, assert_close, in_turn
from tests.matrices import grid, laplacian, normal, skewed, tridiagonal

# Every matrix of the table has one pattern, so that they share their compiled programs.
N = 2000
LINE = tridiagonal(N, 2)
ONES = np.ones(N)


def springs(weights):
    return laplacian(sp.diags_array([weights, weights], offsets=[-1, 1]).tocsr())


def in_units(a, rows, columns):
    return sp.diags_array(rows) @ a @ sp.diags_array(columns)


UNITS = 10 ** np.random.default_rng(0).uniform(-6, 6, (2, N))
WEIGHTS = np.random.default_rng(1).uniform(0.1, 1, N - 1)
SIGNS = np.random.default_rng(2).choice([-1.0, 1.0], N)
# Each with the size of the unknowns, and the error that float32 allows in those.
REGULAR = {
    "easy": (tridiagonal(N, 3), ONES, 1e-5),
    "badly scaled": (in_units(tridiagonal(N, 3), *UNITS), 1 / UNITS[1], 1e-5),
    "far apart": (in_units(tridiagonal(N, 3), 1e25**SIGNS, ONES), ONES, 1e-5),
    "tiny pivots": (LINE - (2 - 1e-6) * sp.eye_array(N), ONES, 1e-3),
    "ill-conditioned": (0.1 * LINE + 1e-5 * sp.eye_array(N), ONES, 1e-2),
    "nearly singular": (0.1 * LINE, ONES, 1e-2),
    "nearly singular, exact": (
        springs(ONES[1:]) + sp.diags_array(np.eye(1, N)[0] / 64),
        ONES,
        1e-2,
    ),
}
SINGULAR = {
    "exactly": springs(ONES[1:]),
    "but for rounding": springs(WEIGHTS),
    "with mixed signs": in_units(springs(WEIGHTS), SIGNS, SIGNS),
    "and badly scaled": in_units(springs(WEIGHTS), *UNITS),
}
PATTERN = js.asarray(tridiagonal(N, 3), format="csr", dtype="float32")


def on_pattern(a):
    return js.sample(js.asarray(a.tocsr(), dtype="float32"), PATTERN)


ROUTES = {
    "solve": lambda A, b, plan: solve(A, b),
    "solve with a plan": lambda A, b, plan: solve(A, b, plan=plan),
    "factorize": lambda A, b, plan: factorize(A).solve(b),
    "factorize with a plan": lambda A, b, plan: factorize(A, plan=plan).solve(b),
}


def with_gradient(route, values, b, weights, plan):
    """The solution, and the gradient in `b` of a weighted sum of it, while the values are traced too."""
    x, pull_back = jax.vjp(lambda v, b: ROUTES[route](PATTERN.with_values(v), b, plan), values, b)
    return x, pull_back(weights)[1]


compiled = jax.jit(with_gradient, static_argnums=0)
each_route = in_turn(
    3,
    route=[*ROUTES, "solve with a plan", "factorize", "solve"],
    kernels=[*["native"] * 4, "portable", "accelerator", "portable"],
)


@each_route
def test_every_way_solves_the_same_matrices(route, kernels):
    plan = analyze(PATTERN, kind="lu")
    for a, sizes, tolerance in REGULAR.values():
        A = on_pattern(a)
        exact = sp.linalg.splu(js.io.to_scipy(A).astype(float).tocsc())
        b, weights = np.float32(abs(a) @ sizes), np.float32(1 / sizes)
        rows = abs(a) @ sizes
        x, gradient = exact.solve(b.astype(float)), exact.solve(weights.astype(float), "T")
        found = [run(route, A.values, b, weights, plan) for run in (with_gradient, compiled)]
        for solution in (ROUTES[route](A, b, plan), *(pair[0] for pair in found)):
            assert_close(np.float64(solution) / sizes, x / sizes, tolerance)
        for _, derivative in found:
            assert_close(np.float64(derivative) * rows, gradient * rows, tolerance)


@each_route
def test_every_way_refuses_the_same_matrices(route, kernels):
    plan, b = analyze(PATTERN, kind="lu"), np.float32(ONES)
    for name, a in SINGULAR.items():
        A = on_pattern(a)
        with pytest.raises(LinAlgError, match="singular"):
            ROUTES[route](A, b, plan)
        with pytest.raises(LinAlgError, match="singular"):
            with_gradient(route, A.values, b, b, plan)
        assert np.isnan(compiled(route, A.values, b, b, plan)).all(), name


def test_the_determinant_of_a_nearly_singular_matrix_has_a_gradient():
    A = on_pattern(0.1 * LINE)
    rows, columns = (np.float64(index) + 1 for index in A.coords)
    inverse = np.minimum(rows, columns) * (N + 1 - np.maximum(rows, columns)) / (N + 1) / 0.1
    assert_allclose(js.grad(lambda A: slogdet(A)[1])(A).values, inverse, rtol=1e-5)


@in_turn(2, method=["lu", "cholesky"], dtype=["float32", "float32", "float16", "bfloat16"])
def test_a_factorisation_has_one_type_however_it_was_made(method, dtype):
    A, b = js.asarray(grid(3), dtype=dtype), np.float32(normal(9))
    a = np.float64(A.todense())

    def make(values, **options):
        return factorize(A.with_values(values), method=method, **options)

    for F in (
        make(A.values),
        jax.jit(make)(A.values),
        make(A.values, plan=analyze(A, kind=method)),
    ):
        assert type(F) is js.linalg.Factorization
        assert (F.method, F.shape, bool(F.ok)) == (method, (9, 9), True)
        assert_close(np.float64(F.solve(b)), np.linalg.solve(a, b), 1e-5)
        assert (
            type(js.grad(lambda F: F.solve(b).sum(), allow_int=True)(F)) is js.linalg.Factorization
        )
        if method == "lu":
            with pytest.raises(ValueError, match="method='cholesky'"):
                F.selected_inverse()


def test_a_plan_implies_its_method():
    a = grid(3).toarray()
    A, b = js.asarray(a, format="csr", dtype="float32"), np.float32(normal(9))
    plan = analyze(A)
    assert factorize(A, plan=plan).method == "cholesky"
    assert_close(np.float64(solve(A, b, plan=plan)), np.linalg.solve(a, b), 1e-5)
    with pytest.raises(LinAlgError, match="not positive definite"):
        slogdet(-A, plan=plan)


def test_choleskys_solutions_are_checked_and_refined():
    a = grid(3).toarray()
    b, F = np.float32(normal(9)), factorize(js.asarray(a, dtype="float32"), method="cholesky")

    def with_factor_times(scale):
        return jax.tree.map(lambda x: x * scale if x is F.factors.panels else x, F)

    assert_close(np.float64(with_factor_times(1.001).solve(b)), np.linalg.solve(a, b), 1e-5)
    with pytest.raises(LinAlgError, match="unstable: the residual is"):
        with_factor_times(2).solve(b)
    assert np.isnan(jax.jit(lambda F: F.solve(b))(with_factor_times(2))).all()


@pytest.mark.parametrize("kind", [None, "lu", "ldl", "cholesky"])
def test_full_output_reports_a_singular_matrix(kind):
    A = js.asarray(np.float32([[1, 2], [2, 4]]))
    plan, b = kind and analyze(A, kind=kind), np.ones((2, 3), np.float32)
    x, info = solve(A, b, plan=plan, full_output=True)
    assert type(info) is js.linalg.SolveInfo
    assert np.isnan(x).all() and info.converged.tolist() == [False] * 3
    with pytest.raises(LinAlgError, match="A holds NaN"):
        solve(A * np.nan, b, plan=plan, full_output=True)


def test_a_failed_column_spoils_no_other():
    A, b = js.diags([2.0, 4.0]), np.float32([[2, np.inf], [4, 1]])
    x, info = jax.jit(lambda b: solve(A, b, full_output=True))(b)
    assert (x[:, 0].tolist(), info.converged.tolist()) == ([1, 1], [True, False])


def test_a_new_krylov_method_is_a_function_and_a_row(monkeypatch):
    def least_residual(run):
        def step(_, state):
            x, r = state
            z = run.M(r)
            q = run.A(z)
            alpha = inner(q, r) / square(q)
            return x + alpha * z, r - alpha * q

        def goes_on(count, state):
            return (count < run.budget) & (square(state[1]) > run.tolerance**2)

        count, (x, _) = run.repeat(goes_on, step, (jnp.zeros_like(run.b), run.b))
        return x, count

    monkeypatch.setitem(_methods.METHODS, "new", Krylov(least_residual))
    a = np.float32(skewed(grid(3)).toarray())
    A, b = js.asarray(a), np.float32(normal(9))
    gradient = jax.grad(lambda b: solve(A, b, method="new", preconditioner="jacobi").sum())(b)
    assert_close(gradient, np.linalg.inv(a).sum(0), 1e-4)
    with pytest.raises(LinAlgError, match="least_residual did not converge"):
        solve(A, b, method="new", maxiter=1)


@pytest.mark.slow
@pytest.mark.parametrize("mesh", [((4,), "Explicit")], indirect=True, ids=str)
def test_a_preconditioner_is_called_as_it_was_given(mesh):
    a = np.float32(grid(3).toarray())
    A, b = js.asarray(a, format="csr"), np.float32(normal(9))

    def three_steps(r):  # It does not converge, so it has no derivative.
        return solve(A, r, method="cg", maxiter=3, full_output=True)[0]

    assert_close(
        solve(A, b, method="gmres", preconditioner=three_steps), np.linalg.solve(a, b), 1e-4
    )
