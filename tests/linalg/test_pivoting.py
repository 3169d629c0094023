"""LU and LDL^H on values that a plan did not foresee, against dense LAPACK."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg
from numpy.linalg import LinAlgError

import jsparse as js
from jsparse._kernels.runtime import choice
from jsparse.linalg import analyze, factorize, slogdet, solve
from jsparse.linalg._direct.pivoted import decompose
from tests.helpers import assert_allclose, assert_close, assert_equal, in_turn, slow
from tests.matrices import bordered_path, grid, lattice, network_lp, normal, skewed

pytestmark = pytest.mark.usefixtures("x64")
each_method = pytest.mark.parametrize("method", ["lu", "ldl"])

PATTERNS = {
    "small": lambda: grid(4).toarray() != 0,
    "grid": lambda: grid(14).toarray() != 0,
    # Two cliques that share a third give fronts of more than one tile.
    "cliques": lambda: np.kron([[1, 0, 1], [0, 1, 1], [1, 1, 1]], np.ones((140, 140))) != 0,
}


def draws(pattern, method, dtype, count):
    """Regular matrices whose diagonals in turn dominate, shrink, partly vanish and vanish."""
    rng, n = np.random.default_rng(0), len(pattern)
    for seed in range(count):
        a = normal(n, n, dtype=dtype, seed=seed) * pattern
        a = a + a.conj().T if method == "ldl" else a
        pivots = [
            9 * np.sign(a.diagonal().real),
            10 ** rng.uniform(-12, 0, n),
            rng.random(n) < 0.5,
            0,
        ]
        np.fill_diagonal(a, pivots[seed % 4])
        if np.linalg.cond(a) * np.finfo(dtype).eps < 1e-3:
            yield a


def backward_error(a, x, b):
    """Of each equation, beside its own terms."""
    x = np.asarray(x)
    return (abs(a @ x - b) / (abs(a) @ abs(x) + abs(b))).max()


@each_method
@in_turn(
    1,
    pattern=["grid", "grid", "cliques", "cliques", "small", "small", "small"],
    dtype=["float64", "complex128", "float64", "complex128", "float32", "float32", "complex128"],
    forms=[*["native"] * 5, "portable", "portable"],
)
def test_seeded_values_on_a_fixed_plan(method, pattern, dtype, forms):
    pattern = PATTERNS[pattern]()
    matrices = list(draws(pattern, method, dtype, 4 if len(pattern) > 200 else 40))
    assert len(matrices) >= 4
    A, b = js.asarray(matrices[0], format="csr"), normal(len(pattern), 2, dtype=dtype)
    rows, columns = np.nonzero(pattern)
    direction = normal(len(rows), dtype=dtype)

    @jax.jit
    def run(values):
        F = factorize(A.with_values(values), plan=plan)
        gradient = jax.grad(lambda v: slogdet(A.with_values(v), plan=plan)[1])
        results = F.solve(b), F.solve(b, transpose=True), *jax.jvp(gradient, [values], [direction])
        return results, F.slogdet(), F.condition(), F.inertia() if method == "ldl" else None

    with choice.override(forms):
        plan = analyze(A, kind=method)
        found = [run(a[pattern]) for a in matrices]
    for a, (results, (sign, logabsdet), estimate, inertia) in zip(matrices, found, strict=True):
        a = a.astype(np.result_type(a, float))
        inverse, condition, change = np.linalg.inv(a), np.linalg.cond(a, 1), np.zeros_like(a)
        change[pattern] = direction
        change = (change + change.conj().T) / 2 if method == "ldl" else change
        curvature = -inverse @ change @ inverse
        expected = [inverse @ b, inverse.T @ b, inverse[columns, rows], curvature[columns, rows]]
        tolerance = max(condition * np.finfo(dtype).eps, np.finfo(dtype).eps ** (2 / 3)) * 30
        assert_close([x.astype(a.dtype) for x in results], expected, tolerance)
        assert_allclose([sign, logabsdet], np.linalg.slogdet(a), rtol=tolerance, atol=tolerance)
        assert condition / 4 < estimate < condition * 1.01
        if method == "ldl":
            signs = np.sign(np.linalg.eigvalsh(a))
            assert_equal(inertia, [(signs > 0).sum(), (signs < 0).sum(), 0])


SHRINKING = np.float32(
    [
        [2.7, 0, 0.9, 0.5, 0, 0, 0, 0],
        [0, 2.3, 0, 0, 0, 0.7, 0, -0.3],
        [0.9, 0, 3.3, 0, -0.6, 0, 0, -0.4],
        [-0.8, 0, 0, 2.7, 0.3, -0.8, 0, 0],
        [0, 0, 0.4, 0.6, 3.2, -0.8, -0.5, -0.9],
        [0, 0.7, 0, 0.7, 0.1, 3.6, 0, -0.9],
        [0, 0, 0, 0, 0.6, 0, 2.7, 0],
        [0, -0.9, 0.2, 0, 0.9, -0.1, 0, 2.4],
    ]
)


@in_turn(1, forms=["native", "native", "portable"], static_pivots=[False, True, False])
def test_small_pivots_do_not_spoil_the_gradient_of_a_determinant(forms, static_pivots):
    A, rng = js.asarray(SHRINKING, format="csr"), np.random.default_rng(0)
    is_stored = SHRINKING != 0
    matrices = np.where(rng.random((300, 8, 8)) < 0.1, np.float32(1e-5), SHRINKING) * is_stored
    matrices[0] = SHRINKING
    matrices[0, [0, 5, 5], [0, 4, 5]] = 1e-5
    matrices = matrices[np.linalg.cond(matrices) < 100]

    def logabsdet(values):
        return factorize(A.with_values(values), plan=plan, static_pivots=static_pivots).slogdet()[1]

    with choice.override(forms):
        plan = analyze(A, kind="lu")
        found = jax.jit(jax.vmap(jax.grad(logabsdet)))(matrices[:, is_stored])
    assert_close(list(found), list(np.linalg.inv(matrices).mT[:, is_stored]), 1e-4)


@pytest.mark.parametrize("forms", ["native", *slow("portable")])
def test_the_inverse_is_stable_on_a_long_chain_of_unsymmetric_pivots(forms):
    """Without exchanges or growth, this tests the recurrence alone."""
    a = normal(150, 150)
    lower, upper = scipy.linalg.lu(a)[1:]
    a = lower @ upper
    A = js.asarray(a, format="csr")
    with choice.override(forms):
        plan = analyze(js.asarray(np.eye(150) + 1e-3), kind="lu", ordering="natural")
        F = factorize(A, plan=plan, static_pivots=True)
        entries = jax.jit(lambda p, x: p.at_slots(p.selected_inverse(x)[::-1], A.capacity))
        assert_close(entries(plan._pivots, F.factors.panels), np.linalg.inv(a).T.ravel(), 1e-11)


@each_method
def test_an_interior_point_method_keeps_its_factors(method):
    plan = analyze(js.asarray(network_lp(20, 0)), kind=method)
    for decades in range(9):
        a = network_lp(20, decades)
        F, b = factorize(js.asarray(a), plan=plan), normal(a.shape[0])
        assert F.kept
        assert backward_error(a, F.solve(b), b) < 1e-13
        if method == "ldl":
            assert not F.replanned
            assert_equal(F.inertia(), [400, 760, 0])


@each_method
def test_a_dense_row_delays_few_pivots(method):
    a = bordered_path(30_000)
    A, x = js.asarray(a, dtype="float32"), np.arange(30_001, dtype=np.float32) % 7
    F = factorize(A, plan=analyze(A, kind=method))
    assert F.kept and not F.replanned
    for found in (F.solve(np.float32(a @ x)), solve(A, np.float32(a @ x), method=method)):
        assert_close(found, x, 1e-5)


def test_a_plan_that_does_not_suit_is_replaced_once():
    """With nothing on the diagonal of a mesh, the plan's order would delay half of the pivots."""
    edges = sp.triu(lattice(16, 3), format="csr")
    edges.data = np.random.default_rng(0).uniform(0.5, 2, edges.nnz)
    a = (edges + edges.T).tocsr()
    typical, b = js.asarray(a + 20 * sp.eye_array(16**3)), normal(16**3)
    plan = analyze(typical, kind="lu", ordering="amd")
    F = factorize(js.sample(js.asarray(a), typical), plan=plan)
    assert F.replanned and F.kept and not factorize(typical, plan=plan).replanned
    assert backward_error(a, F.solve(b), b) < 1e-13


def with_words(F, words):
    return jax.tree.map(lambda x: words if x is F.factors.panels else x, F)


@each_method
def test_a_solve_uses_the_factors_and_does_without_those_that_did_not_fit(method):
    a = grid(5)
    A, b = js.asarray(a), normal(25)
    plan = analyze(A, kind=method)
    F, other = factorize(A, plan=plan), factorize(A * 5, plan=plan)
    with pytest.raises(LinAlgError, match="unstable"):
        with_words(F, other.factors.panels).solve(b)
    words = decompose(F.matrix, plan, hermitian=method == "ldl", given=A.dtype, room=64).panels
    assert not words[8:].any()
    cramped = with_words(F, words)
    assert cramped.ok and not cramped.kept
    assert_close(cramped.solve(b), np.linalg.solve(a.toarray(), b))


@each_method
def test_damaged_factors_cannot_crash_the_process(method):
    a, rng = grid(30) - 3 * sp.eye_array(900), np.random.default_rng(0)
    A = js.asarray(a.tocsr())
    F = factorize(A, plan=analyze(A, kind=method))

    @jax.jit
    def run(F):
        return F.solve(jnp.ones((900, 5))), js.grad(lambda F: F.slogdet()[1], allow_int=True)(
            F
        ).matrix.values

    words = np.asarray(F.factors.panels)
    used = np.flatnonzero(words)[-1]
    for places in [(1, 8), (8, used), (used - 300, used)] * 20:
        spoilt = words.copy()
        spoilt[rng.integers(*places, 3)] = rng.choice([0, 1, 7, 899, 2**31 - 1, 2**32 - 1])
        jax.block_until_ready(run(with_words(F, spoilt)))
    assert_close(run(F)[0], np.linalg.solve(a.toarray(), np.ones((900, 5))))


def test_lu_with_no_plan_runs_in_the_program_and_factorises_once_for_a_gradient():
    A, b = js.asarray(skewed(grid(4))), normal(16)

    def kernels(f, *args):
        text = jax.jit(f).lower(*args).compile().as_text()
        assert "callback" not in text
        return text.count('kernel = "decompose'), text.count('kernel = "backsolve')

    gradient = jax.grad(lambda values: solve(A.with_values(values), b).sum())
    assert kernels(gradient, A.values) == (1, 2)
    assert kernels(solve, A, b) == (0, 1)


@each_method
def test_real_factors_solve_for_complex_and_wider_sides(method):
    a = (grid(4) - 3 * sp.eye_array(16)).astype(np.float32)
    A, b = js.asarray(a), normal(16, dtype=complex)
    F = factorize(A, plan=analyze(A, kind=method))
    assert_close(F.solve(b), np.linalg.solve(a.toarray().astype(float), b), 1e-12)


@pytest.mark.slow
@each_method
def test_an_exported_program_says_when_its_pivots_fail(method):
    good, b = np.array([[2.0, 1], [1, 3]]), normal(2)
    A = js.asarray(good, format="csr")
    plan = analyze(A, kind=method)
    f = jax.jit(lambda values: factorize(A.with_values(values), plan=plan))
    exported = jax.export.export(f)(A.values).call
    assert_close(exported(A.values).solve(b), np.linalg.solve(good, b))
    with pytest.raises(LinAlgError, match="the plan's pivots do not suit A"):
        exported(np.array([0.0, 1, 1, 0])).solve(b)


@in_turn(2, method=["lu", "cholesky", "ldl", "lu"], planned=[False, True, True, True])
def test_condition_of_a_batch_and_of_triangles(method, planned):
    a = grid(5, complex) - 0.9 * sp.eye_array(25)
    matrices = [skewed(a) if method == "lu" else a, a + sp.eye_array(25)][: 1 + planned]
    A = js.batch(list(map(js.asarray, matrices))) if planned else js.asarray(matrices[0])
    exact = np.squeeze([np.linalg.cond(x.toarray(), 1) for x in matrices])
    found = factorize(A, method=method).condition()
    assert (
        found.shape == exact.shape and (exact / 3 < found).all() and (found < exact * 1.001).all()
    )


HARD = "adder_dcop_05 bayer10 hangGlider_2 olm500 tumorAntiAngiogenesis_2 west0479 young1c"


@pytest.mark.parametrize("name", ["nnc1374", *slow(*HARD.split())])
def test_hard_matrices(data, name):
    A = js.io.read(data / "hard" / f"{name}.mtx.gz")
    a, x = js.io.to_scipy(A), normal(len(A))
    b, is_hermitian = a @ x, not abs(a - a.conj().T).max()
    planned = [
        factorize(A, plan=analyze(A, kind=kind)) for kind in ["lu", "ldl"][: 1 + is_hermitian]
    ]
    assert all(F.kept and not F.replanned for F in planned)
    for found in (solve(A, b), *(F.solve(b) for F in planned)):
        assert backward_error(a, found, b) < 1e-13
        assert_close(found, x.astype(a.dtype), 0.01)
    found = np.asarray(factorize(A).solve(b))
    assert abs(a @ found - b).max() < 1e-13 * scipy.sparse.linalg.norm(a, np.inf) * abs(found).max()
