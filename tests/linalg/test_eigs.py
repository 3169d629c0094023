"""`eigs`, against dense eigenvalues and closed forms."""

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment

import jsparse as js
from tests.derivatives import check_two_derivatives
from tests.helpers import (
    FORMATS,
    KERNELS,
    assert_allclose,
    assert_close,
    in_turn,
    make_mesh,
    sharded,
)

N = 60
MERITS = {
    "LM": abs,
    "SM": lambda w: -abs(w),
    "LR": np.real,
    "SR": lambda w: -w.real,
    "LI": np.imag,
    "SI": lambda w: -w.imag,
}


def matrix(seed=0, dtype=float, n=N):
    rng = np.random.default_rng(seed)
    real, imaginary = rng.normal(size=(2, n, n)) * (rng.random((n, n)) < 6 / n) + np.eye(n) / 2
    return real + 1j * imaginary if dtype is complex else real


def assert_wanted(pairs, a, merit, m=None, tolerance=1e-9):
    """They are eigenpairs, each of another eigenvalue, and the most wanted in order."""
    (w, V), m = map(np.asarray, pairs), np.eye(len(a)) if m is None else m
    exact = scipy.linalg.eigvals(a, m)
    exact = exact[np.isfinite(exact)]
    errors = abs(w[:, None] - exact[None])
    assert w.dtype == V.dtype and w.dtype.kind == "c"
    assert errors[linear_sum_assignment(errors)].max() <= tolerance * abs(w).max()
    assert_allclose(merit(w), np.sort(merit(exact))[::-1][: len(w)], atol=tolerance * abs(w).max())
    assert abs(a @ V - m @ V * w).max() <= tolerance * abs(a).max()
    assert_allclose(np.linalg.norm(V, axis=0), 1, rtol=tolerance)


@in_turn(
    2,
    which=["LM", "LR", "SR", "SM", "LI", "SI", "LI"],
    dtype=[float, complex],
    format=FORMATS,
    kernels=["native"] * 3 + KERNELS,
)
def test_which(which, dtype, format, kernels, x64):
    a = matrix(dtype=dtype)
    merit = (lambda w: abs(w.imag)) if (which, dtype) == ("LI", float) else MERITS[which]
    assert_wanted(js.linalg.eigs(js.asarray(a, format=format), 5, which=which), a, merit)


@in_turn(
    1,
    sigma=[0.3, 1 + 1j, None, 0.3, 0.3],
    mass=["regular", None, "regular", "singular", None],
    n=[N] * 4 + [7],
)
def test_shifts_and_masses(sigma, mass, n, x64):
    a, m = matrix(n=n), np.eye(n)
    if mass:
        m += matrix(1, n=n) / 9
        m[: 10 if mass == "singular" else 0] = 0
    merit = abs if sigma is None else lambda w: -abs(w - sigma)
    options = {"sigma": sigma, "M": js.asarray(m) if mass else None}
    assert_wanted(js.linalg.eigs(js.asarray(a), 4, **options), a, merit, m)
    assert_wanted(jax.jit(lambda A: js.linalg.eigs(A, 4, **options))(js.asarray(a)), a, merit, m)


@pytest.mark.slow
def test_functions_plans_shards_and_single_precision(x64):
    a, v0 = matrix(), np.ones(N)
    A, shifted = js.asarray(a), a + 9 * np.eye(N)
    assert_wanted(js.linalg.eigs(lambda x: A @ x, 3, v0=v0), a, abs)
    assert_wanted(js.linalg.eigs(lambda x: shifted @ x, 3, v0=v0, sigma=0), shifted, MERITS["SM"])
    assert_wanted(js.linalg.eigs(sharded(a, make_mesh((2,))), 3), a, abs)
    assert_wanted(js.linalg.eigs(A.astype(np.float32), 3), a, abs, tolerance=3e-5)
    plan = js.linalg.analyze(A, kind="lu")
    planned = jax.jit(lambda A, plan: js.linalg.eigs(A, 3, sigma=0, plan=plan))
    assert_wanted(planned(A, plan), a, MERITS["SM"])


largest = jax.jit(lambda A: js.linalg.eigs(A, 5, maxiter=200))
nearest = jax.jit(lambda A, sigma: js.linalg.eigs(A, 5, sigma=sigma, maxiter=200))


def padded(a):
    """At one capacity, so that all share a program."""
    return js.asarray(sp.csr_array(a), capacity=4000)


def test_conjugates_are_exact_and_the_upper_comes_first(x64):
    for w, V in (largest(padded(matrix())), nearest(padded(matrix()), 0.3)):
        (upper,) = np.nonzero(w.imag[:-1] > 0)
        assert len(upper) == (w.imag < 0).sum() > 0
        assert (w[upper].conj() == w[upper + 1]).all()
        assert_close(V[:, upper].conj(), V[:, upper + 1])


@pytest.mark.parametrize(
    "a",
    [np.kron(np.eye(3), matrix(n=N // 3)), np.eye(N), matrix() * 1e150, matrix() * 1e-150],
    ids=["three copies", "identity", "huge", "tiny"],
)
def test_repeated_eigenvalues_and_any_unit(a, x64):
    w, V = largest(padded(a))
    assert_wanted((w, V), a, abs)
    assert np.linalg.cond(V) < 100


def test_a_markov_chain_at_its_own_eigenvalue(x64):
    chances = abs(matrix()) + np.roll(np.eye(N), 1, 0)
    chances /= chances.sum(0)
    for a, sigma in [(chances, 1.0), (chances - np.eye(N), 0.0)]:
        w, V = nearest(padded(a), sigma)
        assert_wanted((w, V), a, lambda w, sigma=sigma: -abs(w - sigma))
        assert (V[:, 0].real > 0).all() and abs(V[:, 0].imag).max() < 1e-12


def convection(speed):
    """A matrix, and its eigenvalues in closed form."""
    a = 2 * np.eye(N) - (1 + speed) * np.eye(N, k=-1) - (1 - speed) * np.eye(N, k=1)
    return a, 2 + 2 * np.sqrt(complex(1 - speed**2)) * np.cos(np.pi * np.arange(1, N + 1) / (N + 1))


def jordan(size):
    diagonal = np.r_[[5.0] * size, np.linspace(0.5, 3, N - size)]
    return np.diag(diagonal) + np.diag(np.arange(1, N) < size, 1), diagonal


HARD = {f"speed {speed}": convection(speed) for speed in (0.1, 0.3, 0.5, 0.9, 1, 1.5)}
HARD |= {f"jordan {size}": jordan(size) for size in (2, 3, 6)}


@in_turn(1, dtype=[np.float64, np.float32])
def test_non_normal_matrices_give_right_values_or_none(dtype, x64):
    outcomes = set()
    for name, (a, exact) in HARD.items():
        A = padded(a.astype(dtype))
        for (w, V), merit in [(largest(A), abs), (nearest(A, 0.0), MERITS["SM"])]:
            outcomes.add(refused := bool(np.isnan(w).all() and np.isnan(V).all()))
            error = abs(merit(np.asarray(w)) - np.sort(merit(exact))[::-1][:5]).max()
            assert refused or error <= 10 * np.finfo(dtype).eps ** 0.5, name
    assert outcomes == {False, True}


@pytest.mark.slow
def test_eigenvalues_that_only_rounding_makes_are_refused():
    """Every eigenvalue is 2, but rounding would spread them over a disc of radius 1.8."""
    A = js.diags([-2.0, 2.0], [-1, 0], shape=(144, 144), format="csr")
    find = jax.jit(js.linalg.eigs, static_argnums=1)
    for k, sigma in [
        (3, 0.5 + 0.5j),
        (3, 1 + 1j),
        (1, 4.092345 - 1.570091j),
        (1, 4.060763 - 1.743295j),
    ]:
        assert np.isnan(find(A, k, sigma=sigma)[0]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sigma"), [("hard/olm500", None), ("hard/young1c", None), ("hard/olm500", 0.0)]
)
def test_real_matrices(name, sigma, data, x64):
    """In olm500 a complex pair converges long before a real eigenvalue that lies further right."""
    A = js.io.read(data / f"{name}.mtx.gz")
    which, merit = ("LR", np.real) if sigma is None else ("LM", MERITS["SM"])
    assert_wanted(js.linalg.eigs(A, sigma=sigma, which=which), np.asarray(A.todense()), merit)


@pytest.mark.slow
def test_tiny_eigenvalues_of_a_badly_scaled_matrix(data, x64):
    w, _ = js.linalg.eigs(js.io.read(data / "matrices/sherman3.mtx.gz"), sigma=0)
    assert_allclose(w, 1e-10, rtol=1e-9)


@in_turn(
    1,
    sigma=[None, 0.3, None, 1j],
    dtype=[float, float, complex, float],
    mass=[False, True, True, False],
)
def test_derivatives_are_those_of_the_dense_problem(sigma, dtype, mass, x64):
    a, m = matrix(dtype=dtype), np.eye(N) + mass * matrix(1) / 9
    A, M, weights = js.asarray(a), js.asarray(m), np.cos(np.arange(3 * N)).reshape(N, 3)

    def loss(w, V):
        return (w**3 * weights[0]).real.sum() + (abs(V) ** 2 * weights).sum()

    def ours(A, M):
        return loss(*js.linalg.eigs(A, 3, M=M if mass else None, sigma=sigma))

    def dense(a, m):
        w, V = np.linalg.eig(np.linalg.solve(m, a))
        chosen = abs(w[:, None] - found[None]).argmin(0)
        return loss(w[chosen], V[:, chosen])

    found = np.asarray(js.linalg.eigs(A, 3, M=M if mass else None, sigma=sigma)[0])
    gradients = jax.jit(js.grad(ours, (0, 1)))(A, M)
    da, dm = a * np.sin(7 * a.real), mass * np.sin(7 * m)
    slope = (dense(a + 1e-6 * da, m + 1e-6 * dm) - dense(a - 1e-6 * da, m - 1e-6 * dm)) / 2e-6
    assert_allclose((gradients[0] * da).sum().real + (gradients[1] * dm).sum(), slope, rtol=1e-6)


def test_an_exact_jordan_block_has_values_but_no_derivative(x64):
    A = js.asarray(np.eye(3) + np.eye(3, k=1))
    assert (js.linalg.eigs(A, 2)[0] == 1).all()
    for k in (1, 2):
        with pytest.raises(np.linalg.LinAlgError, match="derivative"):
            js.grad(lambda A, k=k: js.linalg.eigs(A, k)[0][0].real)(A)


@pytest.mark.slow
def test_second_derivatives_of_a_function(x64):
    a, b = matrix(), matrix(1)

    @jax.jit
    def parts(t):
        w, V = js.linalg.eigs(lambda x: (a + t[0] * b) @ x, 2, v0=np.ones(N))
        return w.real, w.imag, V.real, V.imag

    check_two_derivatives(parts, np.array([0.1]))


@pytest.mark.slow
def test_a_batch_fails_member_by_member(x64):
    members = [matrix(), jordan(4)[0], np.full((N, N), np.nan), matrix(2)]
    w, V = jax.vmap(largest)(js.batch(list(map(padded, members))))
    assert np.isnan(w[1:3]).all()
    for i in (0, 3):
        assert_wanted((w[i], V[i]), members[i], abs)


@in_turn(
    4,
    case=[
        (np.eye(3), {"which": "LA"}, ValueError, "'LR'"),
        (np.eye(3), {"k": 4}, ValueError, "from 1 to 3"),
        (np.eye(3), {"sigma": [1, 2]}, ValueError, "must be a number"),
        (np.eye(3), {"plan": object()}, ValueError, "with sigma or M"),
        (np.array([[2.0, 1], [-1, 4]]), {}, np.linalg.LinAlgError, "defective"),
        (jordan(4)[0], {}, np.linalg.LinAlgError, "defective"),
        (matrix(), {"maxiter": 1}, np.linalg.LinAlgError, "did not converge"),
        (matrix() * np.nan, {}, np.linalg.LinAlgError, "NaN or infinity"),
        (np.eye(3), {"M": js.zeros((3, 3))}, np.linalg.LinAlgError, "M is regular"),
    ],
)
def test_refusals(case, x64):
    a, options, error, message = case
    with pytest.raises(error, match=message):
        js.linalg.eigs(js.asarray(a), **{"k": 2, **options})
