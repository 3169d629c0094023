"""Eigenvalues, least squares, exponentials and preconditioners, in float64, beside their peers."""

import functools
import importlib.util

import jax
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as theirs

import jsparse as js
from benchmarks.factorizations import read
from benchmarks.inputs import poisson
from benchmarks.libraries.jitting import Call
from benchmarks.timing import at_most, check, speed_up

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
        what = f"{what}, speed-up over SciPy's `eigsh`"
        return speed_up(what, lambda: peer()[first], lambda: np.asarray(ours())[first], 1.5)

    graphs, stiff = read(matrices, "email-Enron"), read(matrices, "bcsstk16")
    stiff["300 x 300 grid"] = poisson(300, 2)
    rows = [compare(f"10 largest eigenpairs, {name}", a) for name, a in graphs.items()]
    return rows + [
        compare(f"10 smallest with `sigma=0`, {k}", a, sigma=0) for k, a in stiff.items()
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
    what = "50 principal components of 20,000 x 5,000, 8M entries, speed-up over scikit-learn"
    return [speed_up(what, lambda: peer.fit(a).explained_variance_, ours, 2, 1e-10)]


@jax.enable_x64(True)
def least_squares(matrices):
    def compare(name, a):
        b = np.random.default_rng(0).standard_normal(a.shape[0])
        ours = Call(functools.partial(js.linalg.lstsq, rtol=TOL), js.asarray(a), b)
        peer = functools.partial(theirs.lsmr, a, b, atol=TOL, btol=TOL, maxiter=10**5)
        return speed_up(
            f"`lstsq`, {name}, speed-up over SciPy's `lsmr`", lambda: peer()[0], ours, 1.5, 1e-5
        )

    return [compare(*pair) for pair in read(matrices, "illc1850").items()]


@jax.enable_x64(True)
def exponential():
    a, b = -10 * poisson(500, 2), np.random.default_rng(0).standard_normal(500**2)
    ours = Call(js.linalg.expm_multiply, js.asarray(a), b)
    what = "`expm_multiply`, heat on a 500 x 500 grid to time 10, speed-up over SciPy"
    return [speed_up(what, lambda: theirs.expm_multiply(a, b), ours, 1.5, 1e-12)]


def _cg(a, b, kind):
    def solve(A, b, P):
        return js.linalg.solve(A, b, method="cg", rtol=1e-8, preconditioner=P, full_output=True)

    call = Call(solve, A := js.asarray(a), b, js.linalg.preconditioner(A, kind))
    x, info = call()
    check(a @ np.asarray(x), b, 1e-8)
    return call, int(info.iterations)


@jax.enable_x64(True)
def preconditioners():
    rng = np.random.default_rng(0)
    a, b = poisson(300, 2), rng.standard_normal(300**2)
    share = _cg(a, b, "ichol")[1] / _cg(a, b, "jacobi")[1]
    rows = [at_most("CG on a 300 x 300 grid, iterations with `ichol` over `jacobi`", share, 0.5)]
    if not importlib.util.find_spec("pyamg"):
        return rows
    import pyamg

    a, b = poisson(1000, 2), rng.standard_normal(1000**2)
    (ours, iterations), peer = _cg(a, b, "amg"), pyamg.smoothed_aggregation_solver(a)
    peer = functools.partial(peer.solve, b, tol=1e-8, accel="cg")
    return [
        *rows,
        at_most("CG with `amg` on a 1000 x 1000 grid to 1e-8, iterations", iterations, 20, ""),
        speed_up("its speed-up over PyAMG's own, set-up apart", peer, lambda: ours()[0], 1.5),
    ]


PARTS = [eigenvalues, principal_components, least_squares, exponential, preconditioners]
