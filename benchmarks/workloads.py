"""Uses that the comparison leaves out: hard patterns, eager calls, large reductions, first calls."""

import contextlib
import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

import jsparse as js
from benchmarks.inputs import narrow, operands
from benchmarks.libraries.jitting import Call
from benchmarks.libraries.with_jsparse import exactly, to_host
from benchmarks.libraries.with_scipy import in_order
from benchmarks.timing import (
    check,
    in_new_process,
    ratio,
    row,
    same,
    speed_up,
)


def eagerly(f, *args):
    return lambda: jax.block_until_ready(f(*args))


@contextlib.contextmanager
def compilations():
    """Gives a list that gains an item for each program compiled."""
    compiled = []

    def listen(event, *_, **__):
        if event == "/jax/core/compile/backend_compile_duration":
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        jax.jit(lambda: jnp.zeros(1))()
        assert compiled, "JAX no longer reports compilations under this name"
        compiled.clear()
        yield compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def far_diagonals(n=10**7):
    """Rows with few entries but a wide span, which a product must not sweep."""

    def squares(n):
        a = narrow(sp.eye_array(n) + sp.eye_array(n, k=n // 2))
        ours, theirs = exactly(js.matmul, *[js.asarray(a)] * 2), lambda: in_order(a @ a)
        same(to_host(ours()), theirs())
        return ours, theirs

    ours, theirs = squares(n)
    case = f"`A @ A` for `eye(n) + eye(n, k=n // 2)`, n = {n:,}"
    yield speed_up(case, "SciPy", ratio(theirs, ours))
    yield row(case, "time, over that at a tenth of n", ratio(ours, squares(n // 10)[0]))


def eager_product(millions=1):
    a = operands(millions).a
    A = js.asarray(a)
    eager, jitted = eagerly(js.matmul, A, A), exactly(js.matmul, A, A)
    same(to_host([eager(), jitted()]), [a @ a] * 2)
    case = f"eager `A @ A`, {millions:g}M entries"
    yield row(case, "time, over a jitted call at the exact capacity", ratio(eager, jitted))


def neighbour_sampling(millions=1):
    g = operands(millions).a
    # More batches than `ratio` can use, so that none comes twice.
    G, batches = js.asarray(g), np.random.default_rng(0).integers(0, g.shape[0], (2000, 1024))
    for ids in batches[:5]:
        same(to_host(G[ids]), g[ids])
    ours, theirs = iter(batches[5:]), iter(batches[5:])
    with compilations() as compiled:
        cost = ratio(eagerly(lambda: G[next(ours)]), lambda: g[next(theirs)])
    calls = len(batches[5:]) - len(list(ours))
    case = "eager `G[ids]`, 1,024 new row ids in each call"
    yield row(case, "programs compiled per call after the first 5", len(compiled) / calls, "")
    yield speed_up(case, "SciPy", 1 / cost)


def repeated_calls(millions=0.1, calls=5):
    a = operands(millions).a
    A = js.asarray(a)
    for name, call, expected in [
        # Each call makes a new function, as a line in a loop does.
        ("map_values(lambda ...)", lambda: js.map_values(lambda v: v * v, A).values, a.data**2),
        ("norm", lambda: js.linalg.norm(A), np.linalg.norm(a.data)),
        ("trace", lambda: js.trace(A), a.trace()),
    ]:
        check(call(), expected)
        with compilations() as compiled:
            for _ in range(calls):
                call()
        each = len(compiled) / calls
        yield row(f"eager `{name}`", "programs compiled per call after the first", each, "")


def over_scipy(name, ours, theirs):
    same(to_host(ours()), theirs())
    return speed_up(name, "SciPy", ratio(theirs, ours))


def column_selection(millions=8):
    o = operands(millions)
    A, shuffled = js.asarray(o.a), np.random.default_rng(0).permutation(o.n)[: o.n // 10]
    for name, columns in [("sorted", np.sort(shuffled)), ("shuffled", shuffled)]:
        yield over_scipy(
            f"eager `A[:, cols]`, a {name} tenth of the columns, {millions:g}M entries",
            eagerly(lambda j: A[:, j], columns),
            lambda j=columns: in_order(o.a[:, j]),
        )


def moments(millions=8):
    a = operands(millions).a
    A = js.asarray(a)

    def variance(axis):
        return a.multiply(a).mean(axis) - a.mean(axis) ** 2

    for name, ours, theirs in [("mean", js.mean, a.mean), ("var", js.var, variance)]:
        for axis in (0, 1):
            yield over_scipy(
                f"`{name}` along axis {axis}, {millions:g}M entries",
                Call(functools.partial(ours, axis=axis), A),
                functools.partial(theirs, axis),
            )


def _first_call(name, n=10_000):
    key, offsets = jax.random.key(0), range(-128, 129)
    diagonals = [np.ones(n - abs(k), np.float32) for k in offsets]
    call, nnz = {
        "diags": (eagerly(js.diags, diagonals, offsets), sum(map(len, diagonals))),
        "random": (eagerly(js.random, key, (n, n), 100_000), 100_000),
    }[name]
    jnp.zeros(1).block_until_ready()  # Starts the backend.
    start = time.perf_counter()
    A = call()
    took = time.perf_counter() - start
    assert A.nnz == nnz
    if name == "diags":
        same(to_host(A), sp.diags_array(diagonals, offsets=list(offsets)))
    return took


def first_calls():
    for name, size in [("diags", "257 diagonals"), ("random", "100,000 entries")]:
        took = in_new_process(_first_call, name)
        yield row(
            f"`{name}`, {size}, 10,000 rows", "time of the first call in a process", took, " s"
        )


PARTS = [
    far_diagonals,
    eager_product,
    neighbour_sampling,
    repeated_calls,
    column_selection,
    moments,
    first_calls,
]
