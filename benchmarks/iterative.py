"""Eigenvalues, least squares, exponentials and preconditioners, in float64, beside their peers."""

import functools
import importlib.util

import jax
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as theirs

import jsparse as js
from benchmarks.factorizations import read
from benchmarks.inputs import cantilever, poisson
from benchmarks.libraries.jitting import Call
from benchmarks.timing import (
    check,
    race,
    row,
)

TOL = 1e-10


@jax.enable_x64(True)
def eigenvalues(matrices):
    def compare(what, a, **options):
        A = js.asarray(a := a.astype(float))

        def ours():
            return js.linalg.eigsh(A, 10, tol=TOL, **options)[0].block_until_ready()

        def peer():
            return np.sort(theirs.eigsh(a, 10, tol=TOL, rng=0, **options)[0])

        # ARPACK may miss copies of a repeated eigenvalue, so only the first is compared.
        first = 0 if options else -1
        return race(
            what, "SciPy's `eigsh`", lambda: peer()[first], lambda: np.asarray(ours())[first]
        )

    graphs, stiff = read(matrices, "email-Enron"), read(matrices, "bcsstk16")
    stiff["300 x 300 grid"] = poisson(300, 2)
    rows = [compare(f"`eigsh`, 10 largest eigenpairs, {name}", a) for name, a in graphs.items()]
    return rows + [
        compare(f"`eigsh`, 10 smallest with `sigma=0`, {k}", a, sigma=0) for k, a in stiff.items()
    ]


@jax.enable_x64(True)
def unsymmetric_eigenvalues(matrices):
    def compare(what, a, **options):
        A = js.asarray(a := a.astype(float))

        def ours():
            return np.sort(abs(np.asarray(js.linalg.eigs(A, tol=TOL, **options)[0])))

        def peer():
            return np.sort(abs(theirs.eigs(a, tol=TOL, rng=0, **options)[0]))

        return race(f"`eigs`, 6 {what}", "SciPy's `eigs`", peer, ours)

    given = read(matrices and matrices.parent / "hard", "olm500") | read(matrices, "sherman3")
    lines = [
        sp.diags_array([-1 - p, 2, -1 + p], offsets=[-1, 0, 1], shape=(500, 500))
        for p in (0.004, 0.002)
    ]
    grid = {"convection and diffusion on a 500 x 500 grid": sp.kronsum(*lines).tocsr()}
    rows = [compare(f"largest, {name}", a) for name, a in given.items()]
    return rows + [
        compare(f"smallest with `sigma=0`, {k}", a, sigma=0) for k, a in (given | grid).items()
    ]


@jax.enable_x64(True)
def principal_components():
    if not importlib.util.find_spec("sklearn"):
        return []
    from sklearn.decomposition import PCA

    # Columns of unlike sizes give variances that decay, as real data's do.
    a = sp.random_array((20_000, 5_000), density=0.08, rng=0, format="csr")
    a.data *= (1 + a.indices) ** -0.25
    peer = PCA(50, svd_solver="arpack", tol=np.finfo(float).eps ** 0.25, random_state=0)
    ours = Call(lambda A: js.linalg.pca(A, 50).explained_variance, js.asarray(a))
    case = "`pca`, 50 components of 20,000 x 5,000 with 8M entries"
    return [race(case, "scikit-learn", lambda: peer.fit(a).explained_variance_, ours, 1e-10)]


@jax.enable_x64(True)
def least_squares(matrices):
    def compare(name, a):
        b = np.random.default_rng(0).standard_normal(a.shape[0])
        ours = Call(functools.partial(js.linalg.lstsq, rtol=TOL), js.asarray(a), b)
        peer = functools.partial(theirs.lsmr, a, b, atol=TOL, btol=TOL, maxiter=10**5)
        return race(f"`lstsq`, {name}", "SciPy's `lsmr`", lambda: peer()[0], ours, 1e-5)

    return [compare(*pair) for pair in read(matrices, "illc1850").items()]


@jax.enable_x64(True)
def exponential():
    a, b = -10 * poisson(500, 2), np.random.default_rng(0).standard_normal(500**2)
    ours = Call(js.linalg.expm_multiply, js.asarray(a), b)
    case = "`expm_multiply`, heat on a 500 x 500 grid to time 10"
    return [race(case, "SciPy", lambda: theirs.expm_multiply(a, b), ours, 1e-12)]


def _cg(a, b, kind, **options):
    def solve(A, b, P):
        return js.linalg.solve(A, b, method="cg", rtol=1e-8, preconditioner=P, full_output=True)

    A = js.asarray(a)
    blocked = A.tobsr(a.blocksize) if a.format == "bsr" else A
    call = Call(solve, A, b, js.linalg.preconditioner(blocked, kind, **options))
    x, info = call()
    check(a @ np.asarray(x), b, 1e-8)
    return call, int(info.iterations)


@jax.enable_x64(True)
def preconditioners():
    rng = np.random.default_rng(0)
    a, b = poisson(300, 2), rng.standard_normal(300**2)
    share = _cg(a, b, "ichol")[1] / _cg(a, b, "jacobi")[1]
    rows = [row("CG with `ichol`, 300 x 300 grid", "iterations, over those with `jacobi`", share)]
    if not importlib.util.find_spec("pyamg"):
        return rows
    import pyamg

    a, b = poisson(1000, 2), rng.standard_normal(1000**2)
    (ours, iterations), peer = _cg(a, b, "amg"), pyamg.smoothed_aggregation_solver(a)
    peer = functools.partial(peer.solve, b, tol=1e-8, accel="cg")
    case = "CG with `amg` to 1e-8, 1000 x 1000 grid, set-up apart"
    return [
        *rows,
        row(case, "iterations", iterations, ""),
        race(case, "PyAMG", peer, lambda: ours()[0]),
    ]


@jax.enable_x64(True)
def elasticity():
    if not importlib.util.find_spec("pyamg"):
        return []
    import pyamg

    def compare(*cubes):
        a, motions = cantilever(*cubes)
        b = np.tile([0.0, 0.0, -1.0], a.shape[0] // 3)
        ours, iterations = _cg(a, b, "amg", near_null_space=motions)
        peer = pyamg.smoothed_aggregation_solver(a, motions, smooth="energy")
        peer = functools.partial(peer.solve, b, tol=1e-8, accel="cg")
        case = f"CG with `amg` to 1e-8, a cantilever of {len(b):,} unknowns, set-up apart"
        return [
            row(case, "iterations", iterations, ""),
            race(case, "PyAMG", peer, lambda: ours()[0]),
        ]

    return compare(80, 8, 8) + compare(180, 18, 18)


PARTS = [
    eigenvalues,
    unsymmetric_eigenvalues,
    principal_components,
    least_squares,
    exponential,
    preconditioners,
    elasticity,
]
