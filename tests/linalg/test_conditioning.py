"""Solvers: units change nothing, singular means singular, and failures name their cause."""

import jax
import jax.numpy as jnp
import lineax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg
from jax.sharding import PartitionSpec as P

import jsparse as js
from tests.helpers import (
    assert_allclose,
    assert_same,
    eager_and_jit,
    in_turn,
    linux_only,
    python,
    random_dense,
    slow,
)
from tests.matrices import (
    laplacian,
    lattice,
    tridiagonal,
)

LinAlgError = np.linalg.LinAlgError
ITERATIVE = ["cg", "bicgstab", "gmres"]


def random_weights(graph):
    upper = sp.triu(graph).tocsr()
    upper.data = np.random.default_rng(0).uniform(0.1, 1, upper.nnz)
    return upper + upper.T


TRIANGLE = laplacian(sp.csr_array([[0, 0.1, 0.2], [0.1, 0, 0.7], [0.2, 0.7, 0]]))
SINGULAR = {
    "triangle": TRIANGLE,
    "tiny triangle": 1e-12 * TRIANGLE,
    "triangle with a large row": sp.diags_array([1e12, 1, 1]) @ TRIANGLE,
    "triangle with a small column": TRIANGLE @ sp.diags_array([1, 1e-12, 1]),
    "triangle beside a tiny block": sp.block_diag([TRIANGLE, 1e-20 * tridiagonal(5)]),
    "random grid": laplacian(random_weights(lattice(60, 2))),
    "even grid": laplacian(0.1 * lattice(12, 3)),
    "rank 4": sp.csr_array(random_dense((9, 4), 0, 1, float) @ random_dense((4, 9), 1, 1, float)),
    "no full diagonal": sp.csr_array([[1.0, 2, 3], [4, 0, 0], [5, 0, 0]]),
    "empty row": sp.csr_array([[1.0, 2], [0, 0]]),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SINGULAR)
def test_singular_but_for_rounding(name, dtype, x64):
    A = js.asarray(SINGULAR[name].tocsr(), dtype=dtype)
    b = np.eye(1, len(A), dtype=dtype)[0]
    for attempt in (lambda: js.linalg.solve(A, b), lambda: js.linalg.factorize(A)):
        with pytest.raises(LinAlgError, match="singular"):
            attempt()
    assert np.isnan(jax.jit(js.linalg.solve)(A, b)).all()


def test_half_precision_entries_are_judged_as_such():
    with pytest.raises(LinAlgError, match="singular"):
        js.linalg.solve(js.asarray(TRIANGLE, dtype="float16"), np.float32([1, 0, 0]))


@pytest.mark.parametrize(("n", "scale"), [(20_000, 1), (20_000, 1e-12), (300_000, 0.1)])
def test_ill_conditioned_is_not_singular(n, scale):
    A, i = js.asarray(scale * tridiagonal(n, 2)), np.arange(1, n + 1)
    expected = i * (n + 1 - i) / 2 / scale
    assert_allclose(js.linalg.solve(A, np.ones(n)), expected, rtol=1e-5)


def test_structurally_singular_matrices_do_not_crash():
    rng = np.random.default_rng(0)
    for _ in range(60):
        a = sp.random_array((40, 40), density=0.1, rng=rng).toarray()
        a[:12, 11:] = 0
        with pytest.raises(LinAlgError, match="singular"):
            js.linalg.factorize(js.asarray(rng.permutation(a), capacity=200))


def scalings(n, extreme):
    """Pairs of factors for the rows and the columns."""
    ones, rng = np.ones(n), np.random.default_rng(0)
    for factor in (extreme, 1 / extreme):
        one = np.where(np.arange(n) == n // 3, factor, 1)
        yield from [(factor * ones, ones), (one, ones), (ones, one), (one**0.5, one[::-1] ** 0.5)]
    yield from extreme ** rng.uniform(-0.5, 0.5, (4, 2, n))


@in_turn(
    1,
    kind=["shuffled", "band", "band", "shuffled"],
    dtype=["float32", "float64"],
    extreme=[1e12, 1e200],
)
def test_lu_in_any_units(kind, dtype, extreme, x64):
    n, rng = 900, np.random.default_rng(1)
    a = tridiagonal(n)
    if kind == "shuffled":
        a = (a + sp.random_array((n, n), density=2 / n, rng=0) / 2).tocsr()[rng.permutation(n)]
    x, tolerance = rng.uniform(1, 2, n), 1e-5 if dtype == "float32" else 1e-9
    for rows, columns in scalings(n, extreme):
        A = js.asarray((sp.diags_array(rows) @ a @ sp.diags_array(columns)).tocsr(), dtype=dtype)
        b = (rows * (a @ x)).astype(dtype)
        for found in (js.linalg.solve(A, b), js.linalg.factorize(A).solve(b)):
            assert_allclose(found * columns, x, rtol=10 * tolerance)


def test_lu_with_extreme_entries(x64):
    a, b = np.array([[2, 1e-16], [1, 3e-16]]), np.array([3.0, 4.0])
    assert_allclose(js.linalg.solve(js.asarray(a), b), [1, 1e16], rtol=1e-14)
    assert_allclose(js.linalg.solve(js.diags([2.0, 4.0]), 1e200 * b), [1.5e200, 1e200])
    hilbert = scipy.linalg.hilbert(9)
    x = js.linalg.solve(js.asarray(hilbert), np.eye(9)[8])
    assert_allclose(x, scipy.linalg.invhilbert(9)[8], rtol=1e-3)


@pytest.mark.parametrize(("dtype", "extreme"), [("float32", 1e12), ("float64", 1e200)])
@pytest.mark.parametrize("preconditioner", [None, *slow("jacobi")])
@pytest.mark.parametrize("method", ITERATIVE)
def test_iterating_in_any_units(method, preconditioner, dtype, extreme, x64):
    a, b = tridiagonal(30), np.random.default_rng(0).uniform(1, 2, 30)
    x = scipy.sparse.linalg.spsolve(a, b)
    units = [(s, 1) for s in (10, 1e6, extreme, 1 / extreme)]
    units += [(1, extreme), (1, 1 / extreme), (extreme, extreme), (1 / extreme, 1 / extreme)]
    for of_a, of_b in units:
        A, side = js.asarray(of_a * a, dtype=dtype), (of_b * b).astype(dtype)
        found = js.linalg.solve(A, side, method=method, preconditioner=preconditioner)
        assert_allclose(np.asarray(found, float) * of_a / of_b, x, rtol=1e-4)


@pytest.mark.parametrize("method", ["bicgstab", "gmres"])
@pytest.mark.parametrize("scale", [1e12, 1e-12])
def test_jacobi_undoes_a_columns_units(method, scale):
    a, x, units = tridiagonal(30), np.linspace(1, 2, 30), np.where(np.arange(30) == 7, scale, 1)
    A = js.asarray((a @ sp.diags_array(units)).tocsr())
    found = js.linalg.solve(A, a @ x, method=method, preconditioner="jacobi")
    assert_allclose(found * units, x, rtol=1e-4)


@pytest.mark.parametrize("method", ITERATIVE)
def test_a_guess_far_from_a_zero_or_tiny_answer(method):
    A, guess = js.asarray(tridiagonal(30)), np.ones(30)
    assert not js.linalg.solve(A, np.zeros(30), method=method, x0=guess).any()
    for size in (1e-5, 1e-20):
        found = js.linalg.solve(A, size * (A @ guess), method=method, x0=guess)
        assert_allclose(found, size * guess, rtol=1e-4)


@pytest.mark.parametrize(
    "a",
    [
        2 * np.eye(30) - np.eye(30, k=-1),
        np.roll(np.eye(6), 1, 0),
        np.array([[0.0, 1], [-1, 0]]),
    ],
    ids=["bidiagonal", "cycle", "rotation"],
)
def test_bicgstab_recovers_from_a_breakdown(a):
    b = np.eye(len(a))[0]
    found = js.linalg.solve(js.asarray(a), b, method="bicgstab")
    assert_same(found, np.linalg.solve(a, b), tolerance=2e-5)


def test_restart():
    A, b = js.asarray(np.roll(np.eye(30), 1, 0)), np.eye(30)[0]
    with pytest.raises(LinAlgError, match="did not converge"):
        js.linalg.solve(A, b, method="gmres")
    assert_same(js.linalg.solve(A, b, method="gmres", restart=30, maxiter=1), np.eye(30)[-1])
    for options in ({"method": "cg", "restart": 5}, {"method": "gmres", "restart": 0}):
        with pytest.raises(ValueError, match="restart must be"):
            js.linalg.solve(A, b, **options)


SOLVERS = {
    **{
        method: lambda A, b, method=method: js.linalg.solve(A, b, method=method)
        for method in ["lu", *ITERATIVE]
    },
    "triangular": js.linalg.solve_triangular,
}


@pytest.mark.parametrize("name", SOLVERS)
def test_no_unknowns(name):
    assert SOLVERS[name](js.zeros((0, 0)), np.zeros(0)).shape == (0,)


@pytest.mark.parametrize(
    ("dtype", "pivot", "side"),
    [
        ("float16", 1e-3, 1e3),
        ("float16", 1e4, 1e-4),
        ("float32", 1e-30, 1e30),
        ("float32", 1e30, 1e-30),
    ],
)
@pytest.mark.parametrize("name", SOLVERS)
def test_a_solution_that_does_not_fit(name, dtype, pivot, side):
    A, b = js.diags(np.array([pivot, pivot], dtype)), np.array([side, side], dtype)
    with pytest.raises(LinAlgError):
        SOLVERS[name](A, b)
    assert np.isnan(jax.jit(SOLVERS[name])(A, b)).all()


def test_a_failed_derivative_is_an_error():
    a, n = tridiagonal(50, 2), 50
    A, b = js.asarray(a), np.sin(np.pi * np.arange(1, n + 1, dtype=np.float32) * 25 / (n + 1))

    def f(A, b):
        return js.linalg.solve(A, b, method="cg", maxiter=3, rtol=1e-4)[0]

    first = np.eye(n, dtype=np.float32)[0]
    for derivative in (
        js.grad(f),
        js.grad(f, 1),
        lambda A, b: jax.jvp(lambda b: f(A, b), [b], [first]),
    ):
        with pytest.raises(LinAlgError, match=r"derivative did not converge.*raise maxiter"):
            derivative(A, b)


@pytest.mark.slow
@pytest.mark.parametrize("sharded", ["b", "A"])
@pytest.mark.parametrize("name", [*SOLVERS, "factorization", "preconditioned"])
def test_under_shard_map(name, sharded):
    a = tridiagonal(6).toarray() if name != "triangular" else np.triu(tridiagonal(6).toarray())
    A, sides = js.asarray(a, format="csr"), random_dense((2, 6), density=1)
    lu, scales = js.linalg.factorize(A), np.float32([1, 2])

    def solve(scale, b):
        if name == "preconditioned":
            return js.linalg.solve(
                scale * A, b, method="cg", preconditioner=lambda r: r / A.diagonal()
            )
        return lu.solve(b) / scale if name == "factorization" else SOLVERS[name](scale * A, b)

    mesh = jax.make_mesh(
        (2,), ("d",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")[:2]
    )
    specs = (P(), P("d")) if sharded == "b" else (P("d"), P())

    @jax.shard_map(mesh=mesh, in_specs=specs, out_specs=P())
    def total(scales, sides):
        return jax.lax.psum((solve(scales[0], sides[0]) ** 2).sum(), "d")

    def expected(scales, sides):
        pairs = [(0, 0), (0, 1)] if sharded == "b" else [(0, 0), (1, 0)]
        return sum((jnp.linalg.solve(scales[i] * a, sides[j]) ** 2).sum() for i, j in pairs)

    found, right = (
        jax.jit(jax.value_and_grad(f, (0, 1)))(scales, sides) for f in (total, expected)
    )
    assert_same(found, right, tolerance=1e-4)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("SUPERLU_MALLOC fails for buf")])
@pytest.mark.parametrize("kernels", ["portable"], indirect=True)
def test_no_memory_is_not_singular(error, monkeypatch, kernels):
    A = js.diags([3.0, 7.0 + len(str(error))])

    def fail(*_, **__):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(scipy.sparse.linalg, "splu", fail)
        with pytest.raises(MemoryError, match="out of memory"):
            js.linalg.factorize(A)
        with pytest.raises(Exception, match="ran out of memory"):
            js.linalg.solve(A, A.values)
    assert_same(js.linalg.solve(A, A.values), np.ones(2))


@pytest.mark.slow
@linux_only
def test_kept_factors_are_freed():
    code = """
import ctypes, jax, numpy as np, jsparse as js
from jsparse._kernels.pivoting import on_host
from tests.matrices import laplacian, lattice
on_host._KEPT_BYTES = 2**24
A = js.asarray(laplacian(lattice(90, 2)).tocsr())
solve = jax.jit(lambda shift: js.linalg.solve(A + shift * js.eye(len(A)), np.ones(len(A))))
def pages_after(shifts):
    for shift in shifts: solve(1.0 + shift).block_until_ready()
    ctypes.CDLL(None).malloc_trim(0)  # Freed pages that malloc holds on to are no leak.
    return int(open("/proc/self/statm").read().split()[1])
print(-pages_after(range(15)) + pages_after(range(15, 75)))
"""
    assert int(python(code, JSPARSE_KERNELS="portable")) * 4096 < 40e6  # Sixty factors take 200 MB.


@eager_and_jit
def test_lineax_diagonal_tag(wrap):
    def solve(A, b):
        return lineax.linear_solve(js.linalg.as_operator(A, tags=lineax.diagonal_tag), b).value

    with jax.numpy_rank_promotion("allow"):
        assert_same(wrap(solve)(js.diags([2.0, 4.0]), jnp.array([6.0, 8.0])), np.array([3.0, 2.0]))
