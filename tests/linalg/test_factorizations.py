"""Cholesky, LDL^H and LU with a plan, against dense LAPACK."""

import functools
import pathlib
import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from numpy.linalg import LinAlgError

import jsparse as js
from jsparse._kernels.runtime import choice
from jsparse.linalg import analyze, factorize, slogdet, solve
from tests.helpers import (
    assert_close,
    assert_equal,
    assert_same,
    each_format,
    failed,
    in_turn,
    replace,
    with_nan_padding,
)
from tests.matrices import (
    grid,
    normal,
    skewed,
)

pytestmark = pytest.mark.usefixtures("x64")
each_method = pytest.mark.parametrize("method", ["cholesky", "lu", "ldl"])


def matrix_for(method, *args):
    a = grid(*args)
    indefinite = (a - 3.1 * sp.eye_array(a.shape[0])).astype(a.dtype)
    return {"cholesky": a, "lu": skewed(a), "ldl": indefinite}[method]


def both_ways(a, method, dtype=None):
    """A matrix's values, and functions from them to all results: jsparse's, and dense ones."""
    A = js.asarray(a.astype(dtype or a.dtype), format="csr")
    plan, b = analyze(A, kind=method), normal(len(A), 2, dtype=A.dtype)

    def sparse(values):
        F = factorize(A.with_values(values), method=method, plan=plan)
        results = F.solve(b), F.solve(b, transpose=True), *F.slogdet()
        return (*results, F.selected_inverse().values) if method != "lu" else results

    def dense(values):
        M = jnp.zeros(A.shape, values.dtype).at[A.coords].add(values)
        M = (M + M.conj().T) / 2 if method != "lu" else M
        inverse = jnp.linalg.inv(M)
        results = inverse @ b, inverse.T @ b, *jnp.linalg.slogdet(M)
        return (*results, inverse[A.coords]) if method != "lu" else results

    return A.values, sparse, dense


def with_derivatives(f, values):
    """The results, their tangents, and a gradient. A sign's tangent is 0 or nearly, so it is shifted."""

    def run(values):
        change = values * normal(len(values), dtype=values.dtype)
        results, tangents = jax.jvp(f, (values,), (change,))
        weights = tuple(jnp.asarray(normal(*x.shape, dtype=x.dtype)) for x in results)
        gradient = jax.vjp(f, values)[1](weights)
        return results, (*tangents[:2], tangents[2] + 1, *tangents[3:]), gradient

    return jax.jit(run)(values)


@pytest.mark.parametrize(
    "name, size, tolerance",
    [("bcsstk16", 700, 1e-9), ("jnlbrng1", 700, 1e-10), ("mhd1280b", 400, 1e-8)],
)
@each_method
@pytest.mark.slow
def test_real_matrices_and_their_derivatives(data, name, size, tolerance, method):
    a = js.io.to_scipy(js.io.read(data / "matrices" / f"{name}.mtx.gz"))[:size, :size]
    values, sparse, dense = both_ways(a, method)
    assert_close(with_derivatives(sparse, values), with_derivatives(dense, values), tolerance)


@each_method
@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-5), ("complex64", 1e-5)])
@pytest.mark.slow
def test_single_precision(method, dtype, tolerance):
    values, sparse, dense = both_ways(matrix_for(method, 6, dtype), method)
    assert_close(jax.jit(sparse)(values), jax.jit(dense)(values), tolerance)


@pytest.mark.slow
@each_method
def test_complex_derivatives(method):
    values, sparse, dense = both_ways(matrix_for(method, 5, complex), method)
    assert_close(with_derivatives(sparse, values), with_derivatives(dense, values))


@pytest.mark.slow
@each_method
def test_fronts_larger_than_a_tile(method):
    """Two cliques that share a third give wide supernodes with many rows below them."""
    blocks = np.kron([[1, 0, 1], [0, 1, 1], [1, 1, 1]], np.ones((270, 270)))
    half = normal(810, 810) * blocks
    a = half + (half.T if method != "lu" else 0) + 120 * np.eye(810)
    values, sparse, dense = both_ways(sp.csr_array(a), method)
    assert_close(with_derivatives(sparse, values), with_derivatives(dense, values))


@in_turn(1, dtype=["float64", "complex64", "float32", "complex128"])
def test_fronts_of_every_size(dtype):
    """Cliques that share three rows leave every remainder of the dense product's strips and tiles."""
    sizes = [*range(1, 36), 63, 300]
    pattern = sp.block_diag([np.ones((n, n)) for n in [*sizes, 3]]).toarray()
    pattern[-3:] = pattern[:, -3:] = 1
    half = normal(*pattern.shape, dtype=dtype) * pattern
    a = (half + half.conj().T + 200 * np.eye(len(half))).astype(dtype)
    x = normal(len(a), 13, dtype=dtype)
    F = factorize(js.asarray(sp.csr_array(a)), method="cholesky")
    assert_close(F.solve(a @ x), x, 100 * np.finfo(dtype).eps)


@pytest.mark.slow
@each_method
def test_second_derivatives(method):
    def second(f, values):
        def loss(values):
            x, _, _, logabsdet, *inverse = f(values)
            return logabsdet + abs(x).sum() + jnp.square(abs(jnp.array(inverse))).sum()

        change = normal(len(values), dtype=complex)
        forward = jax.jvp(jax.grad(loss), (values,), (change,))[1]
        return forward, jax.grad(lambda v: (jax.grad(loss)(v) * change).real.sum())(values)

    values, sparse, dense = both_ways(matrix_for(method, 12, complex), method)
    ours, theirs = (jax.jit(functools.partial(second, f))(values) for f in (sparse, dense))
    assert_close(ours, theirs)


@in_turn(1, dtype=[complex, float])
def test_samples_have_the_inverse_as_covariance_and_derivatives(dtype):
    a, key = grid(3, dtype), jax.random.key(0)
    A = js.asarray(a)
    F = factorize(A, method="cholesky")
    x = np.asarray(F.sample(key, (200, 200))).reshape(-1, 9)
    assert_close(x.T @ x.conj() / len(x), np.linalg.inv(a.toarray()), 0.03)
    assert F.sample(key).shape == (9,)
    p, noise = F.plan.permutation, jax.random.normal(key, (2, 9), dtype)

    def dense(values):
        lower = jnp.linalg.cholesky(jnp.zeros((9, 9), dtype).at[A.coords].add(values)[p][:, p])
        return jnp.linalg.solve(lower.T, noise.T[p]).conj()[jnp.argsort(p)].T

    def sparse(values):
        return factorize(A.with_values(values), method="cholesky").sample(key, 2)

    def derivatives(f):
        out, tangent = jax.jvp(f, (A.values,), (normal(A.capacity, dtype=dtype),))
        return out, tangent, jax.grad(lambda v: abs(f(v)).sum())(A.values)

    assert_close(*(jax.jit(functools.partial(derivatives, f))() for f in (sparse, dense)))


@each_format
def test_any_format_and_capacity_takes_the_plan_as_an_argument(format):
    a, b = grid(4, complex), normal(16)
    A = with_nan_padding(js.asarray(a, format=format, capacity=70))

    @jax.jit
    def run(A, plan):
        F = factorize(A, method="cholesky", plan=plan)
        gradient = js.grad(lambda A: slogdet(A, method="cholesky", plan=plan)[1])(A)
        return F.solve(b), F.selected_inverse(), gradient

    x, inverse, gradient = run(A, analyze(js.asarray(a)))
    expected = np.linalg.inv(a.toarray())
    assert (inverse.format, inverse.capacity) == (format, 70)
    on_pattern = expected * (a.toarray() != 0)
    assert_same([x, inverse, gradient], [expected @ b, on_pattern, on_pattern.T])


@each_method
def test_vmap_scan_and_batch_axes(method):
    a = matrix_for(method, 4)
    A, b, scales = js.asarray(a), normal(3, 16), np.array([1.0, 2.0, 4.0])
    plan, x = analyze(A, kind=method), np.linalg.solve(a.toarray(), b.T).T

    def one(scale, b):
        return solve(A * scale, b, method=method, plan=plan)

    @jax.jit
    def run(scales, b):
        F = jax.vmap(lambda scale: factorize(A * scale, method=method, plan=plan))(scales)
        return [
            jax.vmap(one)(scales, b),
            jax.vmap(one, (0, None))(scales, b[0]),
            jax.vmap(one, (None, 0))(1.0, b),
            jax.lax.scan(lambda _, pair: (None, one(*pair)), None, (scales, b))[1],
            F.solve(b[..., None])[..., 0],
            slogdet(js.batch([A, A * 2, A * 4]), method=method, plan=plan)[1],
        ]

    scaled, logs = x / scales[:, None], np.linalg.slogdet(a.toarray())[1] + 16 * np.log(scales)
    assert_close(run(scales, b), [scaled, x[0] / scales[:, None], x, scaled, scaled, logs])


@each_method
@pytest.mark.slow
def test_under_shard_map(method):
    a, mesh = matrix_for(method, 3), jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))
    A, b = js.asarray(a), normal(2, 9)
    plan = analyze(A, kind=method)

    def loss(A, b):
        F = factorize(A, method=method, plan=plan)
        return F.solve(b.T).sum() + len(b) * F.slogdet()[1]

    def sharded(A, b):
        total = jax.shard_map(
            lambda A, b: jax.lax.psum(loss(A, b), "i"),
            mesh=mesh,
            in_specs=(jax.P(), jax.P("i")),
            out_specs=jax.P(),
        )
        return total(A, b)

    assert_same(*(jax.jit(js.grad(f))(A, b) for f in (sharded, loss)))


@pytest.mark.parametrize("forms", ["native", "portable"])
@pytest.mark.parametrize("ordering", ["auto", "natural", "nested_dissection", "given"])
def test_a_plan_counts_the_factor_of_its_permutation(forms, ordering):
    if ordering == "nested_dissection":
        pytest.importorskip("pymetis")
    a, given = (
        sp.block_diag([grid(9), grid(2), sp.eye_array(2)]),
        np.random.default_rng(0).permutation(87),
    )
    with choice.override(forms):
        plan = analyze(js.asarray(a), ordering=given if ordering == "given" else ordering)
    p = np.asarray(plan.permutation)
    assert plan.nnz == np.count_nonzero(np.linalg.cholesky(a.toarray()[p][:, p]))
    if ordering in ("natural", "given"):
        assert_equal(p, given if ordering == "given" else np.arange(87))
    else:
        assert plan.nnz < 0.9 * analyze(js.asarray(a), ordering="natural").nnz
    assert_close(solve(js.asarray(a), a @ np.ones(87), method="cholesky", plan=plan), np.ones(87))


def amd_entries(a):
    with choice.override("native"):
        plan = analyze(js.asarray(a.tocsr()), ordering="amd")
    assert_equal(np.sort(plan.permutation), np.arange(a.shape[0]))
    return plan.nnz


def test_amd_adds_no_fill_where_none_is_needed():
    n, rng = 1000, np.random.default_rng(0)
    tree = sp.coo_array((np.ones(n - 1), (np.arange(1, n), rng.integers(np.arange(1, n)))), (n, n))
    arrow = sp.coo_array(np.arange(n)[:, None] < np.full(n, 3), dtype=float)  # Three dense rows.
    cliques = sp.block_diag([np.ones((k, k)) for k in (1, 2, 7, 30)])
    for a in (tree, arrow, cliques, sp.block_diag([arrow, tree]), sp.eye_array(n)):
        p = rng.permutation(a.shape[0])
        a = (a + a.T + sp.eye_array(len(p))).tocsr()[p][:, p]
        assert amd_entries(a) == sp.tril(a).nnz


@pytest.mark.parametrize("sides", [(60, 60), (14, 14, 14)])
def test_amd_fills_a_grid_about_as_little_as_superlu(sides):
    lines = (sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)) for n in sides)
    p = np.random.default_rng(0).permutation(np.prod(sides))  # In order, ties decide too much.
    a = functools.reduce(sp.kronsum, lines).tocsc()[p][:, p]
    lu = scipy.sparse.linalg.splu(a, "MMD_AT_PLUS_A", options={"SymmetricMode": True})
    assert amd_entries(a) < 1.05 * lu.L.nnz


def test_what_cholesky_refuses():
    a = grid(3)
    A, plan = js.asarray(a, capacity=40), analyze(js.asarray(a))
    cases = [
        ("not positive definite", a - 3 * sp.eye_array(9)),
        ("not positive definite", a - sp.diags_array(a.sum(1))),
        ("not symmetric", a + 1e-9 * sp.triu(a, 1)),
        ("not on the plan's pattern", a + sp.eye_array(9, k=8) + sp.eye_array(9, k=-8)),
        ("not on the plan's pattern", sp.eye_array(9)),
        ("NaN or infinity", a * np.nan),
    ]

    @jax.jit
    def everything(A):
        def results(A):
            F = factorize(A, method="cholesky", plan=plan)
            return (
                F.solve(jnp.ones(9)),
                *F.slogdet(),
                F.sample(jax.random.key(0)),
                F.selected_inverse().values[:9],
            )

        gradients = (
            js.grad(lambda A, i=i: results(A)[i].sum())(A).values[:9] for i in (0, 2, 3, 4)
        )
        return jnp.hstack([*results(A), *gradients])

    for message, bad in cases:
        B = js.asarray(bad.tocsr(), capacity=40)
        for f in (factorize, slogdet, functools.partial(solve, b=np.ones(9))):
            with pytest.raises(LinAlgError, match=message):
                f(B, method="cholesky", plan=plan)
        assert np.isnan(everything(B)).all()
    assert np.isnan(everything(failed(A))).all() and np.isfinite(everything(A)).all()
    with pytest.raises(LinAlgError, match="not one triangle"):
        factorize(js.tril(A), method="cholesky")
    rounded = js.asarray((a + 4e-16 * sp.triu(a, 1)).tocsr(), capacity=40)
    assert np.isfinite(everything(rounded)).all()


@each_method
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_laplacian_is_solved_whatever_its_rounding(method, dtype):
    edges, rng = sp.triu(grid(8), 1).tocsr(), np.random.default_rng(0)
    A = js.asarray(grid(8, dtype))
    plan, values = analyze(A, kind=method), []
    for spread in np.linspace(0.1, 3, 200):
        edges.data = 10 ** rng.uniform(0, spread, edges.nnz)
        weights = (edges + edges.T).astype(dtype)
        values.append((sp.diags_array(weights.sum(1)) - weights).tocsr().sorted_indices().data)
    is_ok = jax.vmap(lambda v: factorize(A.with_values(v), method=method, plan=plan).ok)
    assert not jax.jit(is_ok)(np.array(values)).any()


@each_method
def test_units_do_not_matter(method):
    a, rng = matrix_for(method, 5), np.random.default_rng(0)
    plan, x = analyze(js.asarray(a), kind=method), normal(25)
    for rows, columns in [(1e100, 1e100), (1e-100, 1e-100), 10 ** rng.uniform(-12, 12, (2, 25))]:
        rows, columns = (
            np.broadcast_to(rows, 25),
            np.broadcast_to(columns if method == "lu" else rows, 25),
        )
        A = js.asarray((sp.diags_array(rows) @ a @ sp.diags_array(columns)).tocsr())
        assert_close(solve(A, rows * (a @ x), method=method, plan=plan) * columns, x)


@in_turn(1, forms=["native", "native", "portable"], dtype=[float, complex, complex])
def test_lu_pivots_afresh_when_the_plans_pivots_fail(forms, dtype):
    a = skewed(grid(4, dtype))
    is_diagonal = np.equal(*a.tocoo().coords)
    with choice.override(forms):
        values, sparse, dense = both_ways(a, "lu")
        batch = jnp.stack(
            [jnp.where(is_diagonal, pivot, values) for pivot in (0, 1e-13, 1e-7, 1e-3, 4)]
        )
        batch *= np.random.default_rng(0).uniform(0.5, 2, batch.shape)
        ours, theirs = (
            jax.vmap(functools.partial(with_derivatives, f))(batch) for f in (sparse, dense)
        )
    assert_close(ours, theirs, 1e-9)


def test_lu_takes_its_pivots_from_off_the_diagonal_and_has_no_callback():
    a = skewed(grid(6))[np.random.default_rng(0).permutation(36)]
    A, b = js.asarray(a), normal(36)
    plan = analyze(A, kind="lu")
    F = factorize(A, plan=plan)
    assert F.factors.error < 1e-15 and not F.replanned
    assert_close(
        [F.solve(b), *F.slogdet()],
        [np.linalg.solve(a.toarray(), b), *np.linalg.slogdet(a.toarray())],
    )
    assert "callback" not in jax.jit(lambda A: solve(A, b, plan=plan)).lower(A).as_text()


@pytest.mark.slow
def test_shuffled_rows_do_not_stall_the_search_for_pivots():
    a = grid(150)
    shuffled = a[np.random.default_rng(0).permutation(150**2)]
    A, x = js.asarray(shuffled), normal(150**2)
    plan = analyze(A, kind="lu")
    assert plan.nnz == analyze(js.asarray(a), kind="lu").nnz
    assert_close([solve(A, shuffled @ x), solve(A, shuffled @ x, plan=plan)], [x, x])


@pytest.mark.parametrize("rows", [[[1.0, 2], [2, 4]], [[1.0, 2], [0, 0]], [[0.0, 0], [0, 0]]])
def test_singular_lu(rows):
    A = js.asarray(np.array(rows), capacity=4)
    assert tuple(map(float, slogdet(A))) == (0, -np.inf)
    with pytest.raises(LinAlgError, match="singular"):
        factorize(A, plan=analyze(A, kind="lu"))


@each_method
@in_turn(1, forms=["native", "portable"])
def test_no_rows_one_row_and_integers(method, forms):
    with choice.override(forms):
        for n in (0, 1):
            A = js.asarray(4 * np.eye(n, dtype=int))
            F = factorize(A, method=method, plan=analyze(A, kind=method))
            assert_close(
                [F.solve(np.ones(n)), *F.slogdet()],
                [np.full(n, 0.25), np.float64(1), n * np.log(4)],
            )


def test_triangles_transpose_and_have_a_determinant(cpu_kernels):
    for seed in range(3):
        a = skewed(grid(4, complex))[np.random.default_rng(seed).permutation(16)]
        F, b = factorize(js.asarray(a)), normal(16)
        expected = [np.linalg.solve(a.toarray().T, b), *np.linalg.slogdet(a.toarray())]
        assert_close([F.solve(b, transpose=True), *F.slogdet()], expected)


@each_method
def test_factorisations_are_pickled_and_exported(method):
    a, b = matrix_for(method, 2), normal(4)
    A, expected = js.asarray(a), np.linalg.solve(a.toarray(), b)
    plan = pickle.loads(pickle.dumps(analyze(A, kind=method)))
    F = pickle.loads(pickle.dumps(factorize(A, method=method, plan=plan)))
    f = jax.jit(lambda A, plan, F: (solve(A, b, method=method, plan=plan), F.solve(b)))
    exported = jax.export.export(f, platforms=["cpu", "cuda", "tpu"])(A, plan, F)
    assert_close(jax.export.deserialize(exported.serialize()).call(A, plan, F), [expected] * 2)


def test_stored_plans_factorisations_and_preconditioners_still_load():
    stored = pickle.loads(
        (pathlib.Path(__file__).parents[1] / "fixtures" / "plans.pickle").read_bytes()
    )
    a, b = grid(3), normal(9)
    x = np.linalg.solve(a.toarray(), b)
    for method in ("cholesky", "lu"):
        assert_close(stored[method].solve(b), x)
    assert_close(solve(js.asarray(a), b, method="cholesky", plan=stored["cholesky"].plan), x)
    for kind in ("chebyshev", "ichol"):
        assert_close(stored[kind](b), js.linalg.preconditioner(js.asarray(a), kind)(b))


def test_a_damaged_plan_cannot_crash_the_process():
    A, rng = js.asarray(grid(30)), np.random.default_rng(0)
    leaves, tree = jax.tree.flatten(analyze(A))

    @jax.jit
    def run(plan):
        F = factorize(A, method="cholesky", plan=plan)
        return F.solve(jnp.ones((900, 5))), F.selected_inverse()

    for i, leaf in enumerate(map(np.asarray, leaves)):
        for junk in (-1, 2**31 - 1, 1):
            spoilt = np.where(rng.random(leaf.shape) < 0.05, junk, leaf).astype(leaf.dtype)
            jax.block_until_ready(run(tree.unflatten([*leaves[:i], spoilt, *leaves[i + 1 :]])))
    assert np.isfinite(run(tree.unflatten(leaves))[0]).all()
    with pytest.raises(ValueError, match="the plan's in_parent has shape"):
        plan = tree.unflatten(leaves)
        run(jax.tree.map(lambda x: x[:-1] if x is plan.tree.in_parent else x, plan))


def test_bad_arguments(monkeypatch):
    A = js.asarray(grid(3))
    plan = analyze(A)
    n = 200_000
    arrow = sp.coo_array((np.ones(n), (np.zeros(n, int), np.arange(n))), (n, n))
    monkeypatch.setitem(sys.modules, "pymetis", None)
    for error, message, call in [
        (
            MemoryError,
            "20,000,100,000 entries",
            lambda: analyze(js.asarray(arrow), ordering="natural"),
        ),
        (ImportError, r"jsparse\[metis\]", lambda: analyze(A, ordering="nested_dissection")),
        (ValueError, "ordering must be", lambda: analyze(A, ordering="best")),
        (ValueError, "permutation of range", lambda: analyze(A, ordering=[0] * 9)),
        (ValueError, "kind must be", lambda: analyze(A, kind="qr")),
        (ValueError, "method must be", lambda: slogdet(A, method="cg")),
        (ValueError, "the plan is for 'cholesky'", lambda: factorize(A, method="lu", plan=plan)),
        (
            ValueError,
            "plan is for the methods",
            lambda: solve(A, np.ones(9), method="cg", plan=plan),
        ),
        (LinAlgError, "4 rows, not 9", lambda: slogdet(js.eye(4), method="cholesky", plan=plan)),
        (LinAlgError, "square", lambda: analyze(A[:2])),
        (TypeError, "js.linalg.analyze outside jit", lambda: jax.jit(slogdet)(A)),
        (TypeError, "plan must come from", lambda: slogdet(A, plan=np.arange(9))),
        (ValueError, "indices", lambda: analyze(replace(A, indices=A.indices + 100))),
    ]:
        with pytest.raises(error, match=message):
            call()
