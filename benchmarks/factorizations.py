"""Cholesky in float64, beside SuperLU, and CHOLMOD and Pardiso if installed."""

import functools
import importlib.util

import jax
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu, spsolve

import jsparse as js
from benchmarks.inputs import poisson
from benchmarks.libraries.jitting import Call
from benchmarks.timing import (
    check,
    race,
    ratio,
    row,
)

GRIDS = {"300 x 300 grid": (300, 2), "30^3 grid": (30, 3)}
SUPERLU = "SciPy's `splu`"
cholesky_solve = functools.partial(js.linalg.solve, method="cholesky")


def _superlu(a, b):
    a = a.tocsc()
    return lambda: splu(a).solve(b)


def _cholmod(a, b):
    from sksparse import cholmod

    a = sp.csc_matrix(a)
    factor = cholmod.analyze(a, ordering_method="best")

    def refactor_and_solve():
        factor.cholesky_inplace(a)
        return factor(b)

    return refactor_and_solve


def _pardiso(a, b):
    from pypardiso import PyPardisoSolver

    solver, upper, b = PyPardisoSolver(mtype=2), sp.triu(a, format="csr"), b[:, None]
    # Nested dissection, and no refinement. pypardiso has no public way to keep an analysis.
    solver.set_iparm(1, 1), solver.set_iparm(2, 2), solver.set_phase(11)
    solver._call_pardiso(upper, b)
    solver.set_phase(23)
    return lambda: solver._call_pardiso(upper, b)[:, 0]


def _peers():
    known = {"CHOLMOD": ("sksparse", _cholmod), "Pardiso": ("pypardiso", _pardiso)}
    return {name: f for name, (module, f) in known.items() if importlib.util.find_spec(module)}


def read(matrices, *names):
    paths = {name: matrices and matrices / f"{name}.mtx.gz" for name in names}
    return {name: js.io.to_scipy(js.io.read(p)) for name, p in paths.items() if p and p.exists()}


@jax.enable_x64(True)
def refactoring():
    rows = []
    for name, (side, ndim) in GRIDS.items():
        a, b = poisson(side, ndim), np.ones(side**ndim)
        A = js.asarray(a)
        plan = js.linalg.analyze(A)
        ours = Call(lambda A, b, plan: cholesky_solve(A, b, plan=plan), A, b, plan)
        case = f"Cholesky with a plan, factor and solve, {name}"
        peers = {SUPERLU: _superlu} | _peers()
        rows += [race(case, peer, prepare(a, b), ours) for peer, prepare in peers.items()]

        def factorized(A, plan):
            return js.linalg.factorize(A, method="cholesky", plan=plan)

        factor = Call(lambda *args: factorized(*args).factors, A, plan)
        both = Call(js.value_and_grad(lambda *args: factorized(*args).slogdet()[1]), A, plan)
        check(both()[1].values @ A.values, len(A), 1e-9)
        case = f"Cholesky's `slogdet` with its gradient, {name}"
        rows.append(row(case, "time, over the factorisation's", ratio(both, factor)))
    return rows


@jax.enable_x64(True)
def solving_once(matrices):
    systems = {name: poisson(side, ndim) for name, (side, ndim) in GRIDS.items()}
    rows = []
    for name, a in (systems | read(matrices, "bcsstk16")).items():
        A, b = js.asarray(a), np.ones(a.shape[0])
        case = f"Cholesky with no plan, analyse, factor and solve, {name}"
        ours = functools.partial(lambda A, b: cholesky_solve(A, b).block_until_ready(), A, b)
        rows.append(race(case, SUPERLU, _superlu(a, b), ours))
    return rows


@jax.enable_x64(True)
def small_systems():
    a, scales, b = poisson(16, 2), np.linspace(1, 2, 1000), np.ones((1000, 256))
    A, each = js.asarray(a), [(a * scale).tocsc() for scale in scales]
    batched = jax.vmap(lambda values, b: cholesky_solve(A.with_values(values), b))
    ours = Call(batched, scales[:, None] * a.data, b)
    case = "Cholesky under `vmap`, 1,000 systems of 256 unknowns"
    return [race(case, "a loop of SciPy's `spsolve`", lambda: list(map(spsolve, each, b)), ours)]


PARTS = [refactoring, solving_once, small_systems]
