"""Cholesky and LU with a plan, in float64, beside SuperLU, and CHOLMOD and Pardiso if installed."""

import functools
import importlib.util

import jax
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu, spsolve

import jsparse as js
from benchmarks.inputs import poisson
from benchmarks.libraries.jitting import Call
from benchmarks.timing import at_most, check, ratio, speed_up

GRIDS = {"300 x 300 grid": (300, 2, 6), "30^3 grid": (30, 3, 15)}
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
    for name, (side, ndim, target) in GRIDS.items():
        a, b = poisson(side, ndim), np.ones(side**ndim)
        A = js.asarray(a)
        plan = js.linalg.analyze(A)
        ours = Call(lambda A, b, plan: cholesky_solve(A, b, plan=plan), A, b, plan)
        what = f"refactor and solve, {name}, speed-up over `splu`"
        rows.append(speed_up(what, _superlu(a, b), ours, target))
        rows += [speed_up(f"the same, over {k}", f(a, b), ours, 1) for k, f in _peers().items()]

        def factorized(A, plan):
            return js.linalg.factorize(A, method="cholesky", plan=plan)

        factor = Call(lambda *args: factorized(*args).factors, A, plan)
        both = Call(js.value_and_grad(lambda *args: factorized(*args).slogdet()[1]), A, plan)
        check(both()[1].values @ A.values, len(A), 1e-9)
        what = "value and gradient of `slogdet`, time over the factorisation's"
        rows.append(at_most(what, ratio(both, factor), 4))
    return rows


@jax.enable_x64(True)
def solving_once(matrices):
    systems = {name: poisson(side, ndim) for name, (side, ndim, _) in GRIDS.items()}
    rows = []
    for name, a in (systems | read(matrices, "bcsstk16")).items():
        A, b = js.asarray(a), np.ones(a.shape[0])
        what = f"analyse, factor and solve, {name}, speed-up over `splu`"
        ours = functools.partial(lambda A, b: cholesky_solve(A, b).block_until_ready(), A, b)
        rows.append(speed_up(what, _superlu(a, b), ours, 2.5))
    return rows


@jax.enable_x64(True)
def planned_lu(matrices):
    rows = []
    for name, a in read(matrices, "add32", "sherman3").items():
        A, b = js.asarray(a), np.ones(a.shape[0])
        plan = js.linalg.analyze(A, kind="lu")
        ours = Call(lambda A, b, plan: js.linalg.solve(A, b, plan=plan), A, b, plan)
        rows.append(
            speed_up(f"LU with a plan, {name}, speed-up over `splu`", _superlu(a, b), ours, 2)
        )
    return rows


@jax.enable_x64(True)
def small_systems():
    a, scales, b = poisson(16, 2), np.linspace(1, 2, 1000), np.ones((1000, 256))
    A, each = js.asarray(a), [(a * scale).tocsc() for scale in scales]
    batched = jax.vmap(lambda values, b: cholesky_solve(A.with_values(values), b))
    ours = Call(batched, scales[:, None] * a.data, b)
    what = "1,000 systems of 256 unknowns under `vmap`, speed-up over a loop of `spsolve`"
    return [speed_up(what, lambda: list(map(spsolve, each, b)), ours, 5)]


PARTS = [refactoring, solving_once, planned_lu, small_systems]
