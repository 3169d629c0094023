"""Eager jobs on sizes that the process has not seen, as in a notebook. Each runs in a new process."""

import functools
import operator
import time

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

import jsparse as js
from benchmarks.inputs import poisson
from benchmarks.libraries.with_jsparse import to_host
from benchmarks.timing import check, in_new_process, ratio, row, same
from benchmarks.workloads import compilations

_MOLECULES, _MINIBATCH, _SPINS = 5000, 128, 14


def _timed(job):
    """A job's result, seconds and compiled programs."""
    with compilations() as compiled:
        start = time.perf_counter()
        result = jax.block_until_ready(job())
        return result, time.perf_counter() - start, len(compiled)


def _rows(case, ours, programs, theirs, peer="SciPy"):
    return [
        row(case, "time", 1000 * ours, " ms"),
        row(case, f"time, over {peer}'s", ours / theirs),
        row(case, "programs compiled", programs, ""),
    ]


def _everyday(n=5000, entries=50_000):
    rng = np.random.default_rng(0)
    indices = rng.integers(0, n, (entries, 2), np.int32)
    values, x = (rng.standard_normal(size, np.float32) for size in (entries, n))
    dense = rng.standard_normal((1000, 1000), np.float32) * (rng.random((1000, 1000)) < 0.05)
    ids, small = rng.integers(0, n, 1000), np.float32([[0, 1], [2, 0]])
    bands = [x[1:], x, x[:-1]]

    def ours():
        built = js.COO(indices, values, (n, n))
        A, B = built.tocsr(), js.diags(bands, [-1, 0, 1], format="csr")
        return [
            *(built, js.asarray(dense, format="csr"), A, A.tocsc(), B, js.nn.relu(A), A + B),
            *(A * B, js.concatenate([A, B]), js.split(A, 2), A[ids], js.tril(A)),
            *(js.kron(A, js.asarray(small)), js.block_diag([A, B]), A @ x, A @ B, A.sum(0)),
        ]

    def theirs():
        built = sp.coo_array((values, indices.T), (n, n))
        built.sum_duplicates()
        a, b = built.tocsr(), sp.diags_array(bands, offsets=[-1, 0, 1], format="csr")
        return [
            *(built, sp.csr_array(dense), a, a.tocsc(), b, a.maximum(0), a + b),
            *(a * b, sp.vstack([a, b]), [a[: n // 2], a[n // 2 :]], a[ids], sp.tril(a, 0, "csr")),
            *(sp.kron(a, small, "csr"), sp.block_diag([a, b], "csr"), a @ x, a @ b, a.sum(0)),
        ]

    (found, took, programs), (expected, peer, _) = _timed(ours), _timed(theirs)
    same(to_host(found), expected)
    return _rows("17 everyday calls on 50,000 entries", took, programs, peer)


def _molecule(rng):
    """A chain of 5 to 40 atoms with a few rings, and each bond in both directions."""
    atoms = int(rng.integers(5, 41))
    ends = rng.choice(np.arange(4, atoms), min(rng.integers(0, 8), atoms - 4), replace=False)
    bonds = np.concatenate([np.arange(atoms - 1)[:, None] + [0, 1], ends[:, None] - [0, 4]])
    return np.concatenate([bonds, bonds[:, ::-1]]), np.ones(2 * len(bonds), np.float32), atoms


def _molecules():
    rng = np.random.default_rng(0)
    graphs = [_molecule(rng) for _ in range(_MOLECULES)]
    ours, took, programs = _timed(lambda: [js.COO(i, v, (n, n)) for i, v, n in graphs])
    theirs, peer, _ = _timed(lambda: [sp.coo_array((v, i.T), (n, n)) for i, v, n in graphs])
    same(to_host(ours[:50]), theirs[:50])
    rows = _rows(f"a `COO` for each of {_MOLECULES:,} molecules", took, programs, peer)

    batches = rng.permutation(_MOLECULES)[: 20 * _MINIBATCH].reshape(20, -1)
    joined, took, programs = _timed(lambda: [js.block_diag([ours[i] for i in b]) for b in batches])
    expected, peer, _ = _timed(lambda: [sp.block_diag([theirs[i] for i in b]) for b in batches])
    same(to_host(joined), expected)
    return rows + _rows(f"`block_diag` of {_MINIBATCH} of them", took / 20, programs, peer / 20)


def _heisenberg(asarray, kron):
    """The Hamiltonian of a chain of spins."""
    paulis = [[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]]
    one, *paulis = (asarray(np.complex64(x)) for x in [np.eye(2), *paulis])
    terms = (
        functools.reduce(kron, [pauli if k in (i, i + 1) else one for k in range(_SPINS)])
        for i in range(_SPINS - 1)
        for pauli in paulis
    )
    return functools.reduce(operator.add, terms)


def _hamiltonian():
    ours = functools.partial(js.asarray, format="csr"), js.kron
    theirs = sp.csr_array, functools.partial(sp.kron, format="csr")
    found, took, programs = _timed(lambda: _heisenberg(*ours))
    expected, peer, _ = _timed(lambda: _heisenberg(*theirs))
    assert abs(js.io.to_scipy(found) - expected).max() == 0
    return _rows(f"a Hamiltonian of {_SPINS} spins from `kron` and `+`", took, programs, peer)


def _small_and_repeated():
    a = poisson(10, 2).astype(np.float32)
    b, by_columns = np.ones(100, np.float32), a.tocsc()
    A, x = js.asarray(a), jnp.asarray(b)
    rows = []
    for name, ours, theirs in [
        ("A @ x", lambda: A @ x, lambda: a @ b),
        (
            "solve",
            lambda: js.linalg.solve(A, x),
            lambda: scipy.sparse.linalg.spsolve(by_columns, b),
        ),
    ]:
        check(ours(), theirs())

        def finished(ours=ours):
            return ours().block_until_ready()

        _timed(lambda: [finished() for _ in range(2000)])
        _, took, _ = _timed(lambda: [finished() for _ in range(2000)])
        case = f"`{name}`, n = 100, repeated"
        rows.append(row(case, "time", took / 2000 * 1e6, " µs"))
        rows.append(row(case, "time, over SciPy's", ratio(finished, theirs)))
    return rows


def _eager_over_jitted():
    A, x = js.random(jax.random.key(0), (30, 30), 100, format="csr"), jnp.ones(30)
    B = A.T.tocsr()
    rows = []
    for name, f in {
        "A @ x": lambda A, B, x: A @ x,
        "A + B": lambda A, B, x: A + B,
        "2 * A": lambda A, B, x: 2 * A,
        "relu(A)": lambda A, B, x: js.nn.relu(A),
        "A.sum(1)": lambda A, B, x: A.sum(1),
        "concatenate": lambda A, B, x: js.concatenate([A, B], 1),
        "A[:, 5:]": lambda A, B, x: A[:, 5:],
    }.items():
        compiled = jax.jit(f)
        eager, jitted = ((lambda g=g: jax.block_until_ready(g(A, B, x))) for g in (f, compiled))
        cost = ratio(eager, jitted, pause=0)
        rows.append(row(f"`{name}` on 100 entries, repeated", "time, over a jitted call", cost))
    return rows


def _first_eigsh(**options):
    a = poisson(50, 2).astype(np.float32)
    A = js.asarray(a)
    (w, _), took, programs = _timed(lambda: js.linalg.eigsh(A, 4, **options))
    check(w, np.sort(scipy.sparse.linalg.eigsh(a.astype(float), 4, **options)[0]))
    case = f"the first `eigsh`{' with `sigma`' * bool(options)}, n = 2,500"
    return [row(case, "time", 1000 * took, " ms"), row(case, "programs compiled", programs, "")]


def everyday_calls():
    return in_new_process(_everyday)


def molecules():
    return in_new_process(_molecules)


def hamiltonian():
    return in_new_process(_hamiltonian)


def small_calls():
    return in_new_process(_small_and_repeated) + in_new_process(_eager_over_jitted)


def first_eigenvalues():
    return in_new_process(_first_eigsh) + in_new_process(functools.partial(_first_eigsh, sigma=0.0))


PARTS = [everyday_calls, molecules, hamiltonian, small_calls, first_eigenvalues]
