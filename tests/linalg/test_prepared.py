"""Solvers take a prepared matrix, and lay a large plain one out by themselves."""

import functools

import jax
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as theirs

import jsparse as js
from tests.helpers import assert_allclose, assert_close, assert_equal, make_mesh, slow

N = 2500
B = np.random.default_rng(0).standard_normal(N)


@functools.cache
def matrix(symmetric):
    """Large enough to be copied, with a band, scattered entries and three outstanding eigenvalues."""
    a = sp.random_array((N, N), density=3 / N, rng=0) + sp.eye_array(N, k=1) + sp.eye_array(N, k=2)
    a = a + a.T if symmetric else a + 0.5 * a.T
    return (a + sp.diags_array(np.r_[90.0, 70, 50, np.full(N - 3, 20)])).tocsr()


def solve(**options):
    return lambda A: js.linalg.solve(A, B, rtol=1e-12, **options)


def solved(a):
    return theirs.gmres(a, B, rtol=1e-14)[0]


def pagerank(a):
    chances = 0.85 * (sp.diags_array(1 / a.sum(1)) @ a).T
    visits = theirs.gmres(sp.eye_array(N) - chances, np.ones(N), rtol=1e-14)[0]
    return visits / visits.sum()


# Whether the matrix must be symmetric, our call, and SciPy's.
SOLVERS = {
    "cg": (True, solve(method="cg", preconditioner="chebyshev"), solved),
    "bicgstab": (False, solve(method="bicgstab"), solved),
    "expm": (
        False,
        lambda A: js.linalg.expm_multiply(A, B, -0.1),
        lambda a: theirs.expm_multiply(-0.1 * a, B),
    ),
    "pagerank": (False, js.graph.pagerank, pagerank),
    "lstsq": (False, lambda A: js.linalg.lstsq(A, B, rtol=1e-13), solved),
    "eigsh": (True, lambda A: js.linalg.eigsh(A, 2)[0], lambda a: theirs.eigsh(a, 2, rng=0)[0]),
    "svds": (False, lambda A: js.linalg.svds(A, 2)[1], lambda a: theirs.svds(a, 2, rng=0)[1][::-1]),
}
NAMES = [*list(SOLVERS)[:4], *slow(*list(SOLVERS)[4:])]


@pytest.mark.parametrize("name", NAMES)
def test_a_traced_matrix_is_copied_for_the_loop(name, x64):
    symmetric, ours, reference = SOLVERS[name]
    a = matrix(symmetric)
    lowered = jax.jit(ours).lower(A := js.asarray(a))
    assert "copy_in_slices" in lowered.as_text()
    assert_close(lowered.compile()(A), reference(a), 1e-9)


@pytest.mark.parametrize("name", ["bicgstab", *slow(*(x for x in SOLVERS if x != "bicgstab"))])
def test_a_prepared_matrix_gives_the_same_values_and_gradients(name, x64):
    symmetric, ours, _ = SOLVERS[name]
    A = js.asarray(matrix(symmetric).astype(np.float32), format="coo")
    f = jax.value_and_grad(lambda v, M: (ours(M.with_values(v).T) ** 2).sum())
    values = np.asarray(A.values, float)
    assert_close(jax.jit(f)(values, js.prepare(A)), jax.jit(f)(values, A), 1e-8)


def test_a_prepared_matrix_is_not_copied_again(x64):
    P = js.prepare(js.asarray(matrix(False).astype(np.float32)))
    lowered = jax.jit(solve(method="gmres")).lower(P)
    assert "sliced_product" in lowered.as_text() and "copy_in_slices" not in lowered.as_text()
    assert_close(lowered.compile()(P), solved(matrix(False).astype(np.float32).astype(float)), 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda A: A, js.prepare], ids=["plain", "prepared"])
@pytest.mark.parametrize("name", ["cg", "lstsq", "pagerank"])
def test_gradients_in_shard_map_under_strict_promotion(name, wrap, x64):
    def loss(v, M):
        return (SOLVERS[name][1](M.with_values(v)) ** 2).sum()

    A = js.asarray(matrix(True))
    M, values, spec = wrap(A), np.stack([A.values, 2 * A.values]), jax.P("rows")
    gradient = jax.vmap(jax.grad(loss), (0, None))
    spread = jax.shard_map(gradient, mesh=make_mesh((2,)), in_specs=(spec, jax.P()), out_specs=spec)
    with jax.numpy_dtype_promotion("strict"):
        found = jax.jit(spread)(values, M)
    assert_close(found, jax.jit(gradient)(values, A), 1e-7)


def test_a_short_run_makes_no_copy():
    short = jax.jit(solve(method="cg", maxiter=5))
    assert "copy_in_slices" not in short.lower(js.asarray(matrix(True))).as_text()


def test_eager_and_jitted_solves_agree_bit_for_bit(x64):
    A, cg = js.asarray(matrix(True)), solve(method="cg")
    assert_equal(cg(A), jax.jit(cg)(A))


@pytest.mark.slow
def test_multigrid_copies_its_levels_and_is_stored_without_them(x64):
    a = matrix(True)
    A = js.asarray(a)
    M = js.linalg.preconditioner(A, "amg")
    f = jax.value_and_grad(
        lambda b, M: (
            js.linalg.solve(lambda x: A @ x, b, method="cg", rtol=1e-12, preconditioner=M) @ B
        )
    )
    assert "copy_in_slices" in jax.jit(f).lower(B, M).as_text()
    assert_close(jax.jit(f)(B, M)[1], solved(a), 1e-9)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(M)} == {"int32", "float64", "bool"}


def test_direct_methods_use_the_matrix():
    a = np.float32([[2, 1], [0, 4]])
    P, b = js.prepare(js.asarray(a)).T, np.float32([2, 9])
    for x in (
        js.linalg.solve(P, b),
        js.linalg.factorize(P, plan=js.linalg.analyze(P, kind="lu")).solve(b),
        js.linalg.solve_triangular(P, b, lower=True),
    ):
        assert_allclose(x, [1, 2], rtol=1e-6)
    assert_allclose(js.linalg.slogdet(P), [1, np.log(8)], rtol=1e-6)
