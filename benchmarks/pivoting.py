"""LU and LDL^H on hard systems, in float64, beside SuperLU, and KLU, QDLDL and Pardiso if installed."""

import ctypes
import ctypes.util
import functools
import importlib.util
import statistics

import jax
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import norm, splu

import jsparse as js
from benchmarks.factorizations import SUPERLU, read
from benchmarks.inputs import poisson
from benchmarks.libraries.jitting import Call
from benchmarks.timing import race, ratio, row, speed_up

HARD = "adder_dcop_05 bayer10 hangGlider_2 nnc1374 olm500 tumorAntiAngiogenesis_2 west0479 young1c"
CIRCUITS_AND_PROCESSES = "add32 adder_dcop_05 bayer10 west0479"
_LOOP = 20


def _read(matrices, names):
    """From the folder of matrices, and from the folder `hard` beside it."""
    folders = [matrices, matrices.parent / "hard"] if matrices else []
    return {name: a for folder in folders for name, a in read(folder, *names.split()).items()}


def _side(a):
    return a @ np.random.default_rng(0).standard_normal(a.shape[1])


def _backward_error(a, x, b):
    x = np.ravel(x)
    return abs(a @ x - b).max() / (norm(a, np.inf) * abs(x).max() + abs(b).max())


def _speed(a, b, peer, ours):
    """Solutions of an ill-conditioned system differ, so each is checked by its backward error."""
    if not (_backward_error(a, ours(), b) < 1e-13 and _backward_error(a, peer(), b) < 1e-6):
        raise AssertionError("a solution is inaccurate")
    return ratio(peer, ours, pause=0.1)


def _mean_and_worst(case, peer, speeds):
    if not speeds:
        return []
    worst = min(speeds, key=speeds.get)
    mean = statistics.geometric_mean(speeds.values())
    return [
        speed_up(f"{case}, mean of {len(speeds)}", peer, mean),
        speed_up(f"{case}, worst ({worst})", peer, speeds[worst]),
    ]


def _planned(a, b, plan):
    return Call(lambda A, b, plan: js.linalg.solve(A, b, plan=plan), js.asarray(a), b, plan)


def _against_superlu(a):
    A, b, by_columns = js.asarray(a), _side(a), a.tocsc()
    plan, factors, on_device = js.linalg.analyze(A, kind="lu"), splu(by_columns), jax.device_put(b)

    def afresh():
        return splu(by_columns).solve(b)

    def again(**options):
        ours = Call(lambda F, b: F.solve(b), js.linalg.factorize(A, **options), b)
        return lambda: factors.solve(b), ours

    def in_a_loop(F, b):
        return jax.lax.fori_loop(0, _LOOP, lambda _, x: F.solve(b + 0 * x), b)

    pairs = {
        "eager `solve` with no plan": (
            afresh,
            lambda: js.linalg.solve(A, on_device).block_until_ready(),
        ),
        "LU with a plan, factor and solve": (afresh, _planned(a, b, plan)),
        "another solve with LU's factors from a plan": again(plan=plan),
        f"{_LOOP} such solves in one program": (
            lambda: [factors.solve(b) for _ in range(_LOOP)][-1],
            Call(in_a_loop, js.linalg.factorize(A, plan=plan), b),
        ),
        "another solve with LU's factors from no plan": again(),
    }
    return {case: _speed(a, b, *pair) for case, pair in pairs.items()}


@jax.enable_x64(True)
def hard_matrices(matrices):
    by_case = {}
    for name, a in _read(matrices, f"{HARD} add32 sherman3").items():
        for case, speed in _against_superlu(a).items():
            by_case.setdefault(case, {})[name] = speed
    return [x for case, speeds in by_case.items() for x in _mean_and_worst(case, SUPERLU, speeds)]


def _klu(library, a, b, pivots_afresh):
    """KLU keeps its analysis and, unless it `pivots_afresh`, its pivots, which it does not check."""
    a, settings = a.tocsc(), ctypes.create_string_buffer(1024)
    pattern = [x.astype(np.int32).ctypes for x in (a.indptr, a.indices)]
    library.klu_analyze.restype = library.klu_factor.restype = ctypes.c_void_p
    library.klu_defaults(settings)
    symbolic = ctypes.c_void_p(library.klu_analyze(len(b), *pattern, settings))
    numeric = ctypes.c_void_p(library.klu_factor(*pattern, a.data.ctypes, symbolic, settings))

    def factor_and_solve():
        if pivots_afresh:
            library.klu_free_numeric(ctypes.byref(numeric), settings)
            numeric.value = library.klu_factor(*pattern, a.data.ctypes, symbolic, settings)
        else:
            library.klu_refactor(*pattern, a.data.ctypes, symbolic, numeric, settings)
        x = b.copy()
        library.klu_solve(symbolic, numeric, len(b), 1, x.ctypes, settings)
        return x

    return factor_and_solve


@jax.enable_x64(True)
def circuits(matrices):
    if not (path := ctypes.util.find_library("klu")):
        return []
    library, rows = ctypes.CDLL(path), []
    for peer, pivots_afresh in [("`klu_factor`", True), ("`klu_refactor`", False)]:
        speeds = {}
        for name, a in _read(matrices, CIRCUITS_AND_PROCESSES).items():
            b, plan = _side(a), js.linalg.analyze(js.asarray(a), kind="lu")
            speeds[name] = _speed(a, b, _klu(library, a, b, pivots_afresh), _planned(a, b, plan))
        rows += _mean_and_worst("LU with a plan, circuits and processes", peer, speeds)
    return rows


def _along_each_axis(ndim, own, other):
    """For each axis, the Kronecker factors that are `own` along it and `other` along the rest."""
    return [[own if k == axis else other for k in range(ndim)] for axis in range(ndim)]


def _gradient(side, ndim):
    """A row for each edge of a grid, and a column for each node."""
    step = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
    factors = _along_each_axis(ndim, step, sp.eye_array(side))
    gradient = sp.vstack([functools.reduce(sp.kron, each) for each in factors], format="csr")
    gradient.eliminate_zeros()
    return gradient


def _network_lp(decades):
    edges = _gradient(45, 2)
    weights = 10 ** np.random.default_rng(0).uniform(-decades, decades, edges.shape[0])
    blocks = [[-sp.diags_array(weights), edges], [edges.T, 1e-9 * sp.eye_array(45**2)]]
    return sp.block_array(blocks, format="csr")


def _qdldl(a, b):
    import qdldl

    upper = sp.triu(a, format="csc")
    solver = qdldl.Solver(upper, upper=True)

    def factor_and_solve():
        solver.update(upper, upper=True)
        return solver.solve(b)

    return factor_and_solve


@jax.enable_x64(True)
def interior_point():
    plan = js.linalg.analyze(js.asarray(_network_lp(0)), kind="ldl")
    peers = {SUPERLU: lambda a, b: lambda: splu(a.tocsc()).solve(b)}
    peers |= {"QDLDL": _qdldl} if importlib.util.find_spec("qdldl") else {}
    steps = {f"{2 * decades} decades": _network_lp(decades) for decades in (0, 2, 4, 7)}
    ours = {name: _planned(a, _side(a), plan) for name, a in steps.items()}
    case, rows = "LDL^T with a plan, steps of a network LP", []
    for peer, prepare in peers.items():
        speeds = {
            name: _speed(a, _side(a), prepare(a, _side(a)), ours[name]) for name, a in steps.items()
        }
        rows += _mean_and_worst(case, peer, speeds)
    first, *later = ours.values()
    return [
        *rows,
        row(case, "the slowest's time, over the first's", max(ratio(x, first) for x in later)),
    ]


def _stokes(side):
    """On a staggered grid in three dimensions, with one pressure fixed."""
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side), format="csr")
    lines = _along_each_axis(3, line[1:, 1:], line)
    viscosity = sp.block_diag([functools.reduce(sp.kronsum, each[::-1]) for each in lines])
    gradient = _gradient(side, 3)[:, 1:]
    return sp.block_array([[viscosity, gradient], [gradient.T, None]], format="csr")


def _optimal_control(side):
    state, same = poisson(side, 3), sp.eye_array(side**3)
    blocks = [[same, None, state], [None, same / 100, -same], [state, -same, None]]
    return sp.block_array(blocks, format="csr")


def _pardiso(a, b):
    from pypardiso import PyPardisoSolver

    # It needs the diagonal to be stored.
    upper = sp.triu(a + sp.eye_array(len(b)), format="csr")
    upper.setdiag(a.diagonal())
    solver, column = PyPardisoSolver(mtype=-2), b[:, None]
    # Intel's advice for saddle points: nested dissection, refinement, scaling, matching and 2 x 2 pivots.
    for number, value in {1: 1, 2: 2, 8: 2, 10: 8, 11: 1, 13: 1, 21: 1}.items():
        solver.set_iparm(number, value)
    solver.set_phase(11)
    solver._call_pardiso(upper, column)
    solver.set_phase(23)
    return lambda: solver._call_pardiso(upper, column)


@jax.enable_x64(True)
def saddle_points():
    if not importlib.util.find_spec("pypardiso"):
        return []
    rows = []
    for name, a in {"3-d Stokes": _stokes(24), "3-d optimal control": _optimal_control(26)}.items():
        a.eliminate_zeros()
        b, plan = _side(a), js.linalg.analyze(js.asarray(a), kind="ldl")
        case = f"LDL^T with a plan, factor and solve, {name}, {len(b):,} unknowns"
        rows.append(speed_up(case, "Pardiso", _speed(a, b, _pardiso(a, b), _planned(a, b, plan))))
    return rows


@jax.enable_x64(True)
def least_squares():
    """A chain of poses with a few loops closed, and the first held in place."""
    poses, rng = 3000, np.random.default_rng(0)
    later = np.concatenate([np.arange(1, poses), rng.integers(60, poses, 300)])
    earlier = later - np.concatenate([np.ones(poses - 1, int), rng.integers(10, 60, 300)])
    same = sp.eye_array(poses, format="csr")
    links = sp.vstack([same[:1], same[later] - same[earlier]])
    weights = sp.block_diag(np.eye(3) + rng.normal(0, 0.2, (links.shape[0], 3, 3)))
    a = (weights @ sp.kron(links, sp.eye_array(3))).tocsr()
    A, b = js.asarray(a), rng.standard_normal(a.shape[0])
    plan = js.linalg.analyze(A, kind="lstsq")
    ours = Call(lambda A, b, plan: js.linalg.lstsq(A, b, plan=plan), A, b, plan)
    case = '`lstsq` by `"ldl"` with a plan, a graph of 3,000 poses'
    peer = "`splu` of the normal equations"
    return [race(case, peer, lambda: splu((a.T @ a).tocsc()).solve(a.T @ b), ours, 1e-6)]


PARTS = [hard_matrices, circuits, interior_point, saddle_points, least_squares]
