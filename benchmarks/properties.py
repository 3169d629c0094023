"""Costs measured against jsparse itself or the machine: dtypes, padding, dispatch, compiling, scale."""

import functools
import itertools
import pathlib
import re
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js
from benchmarks.inputs import operands, repeats
from benchmarks.libraries import with_jax_sparse, with_jsparse
from benchmarks.libraries.jitting import Call
from benchmarks.timing import at_most, check, in_new_process, ratio, row, seconds


def checked(call, expected):
    check(call(), expected)
    return call


def products(millions=1):
    o = operands(millions)
    A, X = js.asarray(o.a), o.dense(o.n, 64)
    for name, x in [("A @ x", X[:, 0]), ("A @ X", X)]:
        y = o.a @ x
        base = checked(Call(js.matmul, A, x), y)
        with jax.enable_x64(True):
            wide = checked(Call(js.matmul, A.astype(float), x.astype(float)), y)
            yield at_most(f"`{name}`, float64 over float32", ratio(wide, base), 2.2)
        padded = checked(Call(js.matmul, A.with_capacity(4 * A.capacity), x), y)
        yield at_most(f"`{name}`, capacity 4 nnz over an exact fit", ratio(padded, base), 1.3)
    for axis, xs, ys in [(0, X.T.copy(), y.T), (1, X, y)]:
        mapped = checked(Call(jax.vmap(js.matmul, (None, axis), axis), A, xs), ys)
        yield at_most(
            f"`vmap` over 64 vectors along axis {axis}, over `A @ X`", ratio(mapped, base), 1.3
        )


def half_precision(millions=1):
    o = operands(millions)
    A, X = js.asarray(o.a), o.dense(o.n, 64)
    half = Call(js.matmul, A.astype(jnp.bfloat16), X.astype(jnp.bfloat16))
    check(half().astype(np.float32), o.a @ X, 1e-2)
    single = checked(Call(js.matmul, A, X), o.a @ X)
    yield at_most("`A @ X`, bfloat16 over float32", ratio(half, single), 1)


def eager_calls():
    A, x = js.random(jax.random.key(0), (30, 30), 100, format="csr"), jnp.ones(30)
    B = A.T.tocsr()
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
        yield at_most(
            f"eager `{name}` on 100 entries, over a jitted call", ratio(eager, jitted, pause=0), 5
        )


def compiling():
    def took(call, closed):
        jax.clear_caches()
        f, args = (
            (lambda x: call.f(*call.args[:-1], x), call.args[-1:])
            if closed
            else (call.f, call.args)
        )
        start = time.perf_counter()
        jax.jit(f).lower(*args).compile()
        return time.perf_counter() - start

    o = operands(0.1)
    calls = {op: (with_jsparse.OPS[op](o), theirs(o)) for op, theirs in with_jax_sparse.OPS.items()}
    for closed in (False, True):
        ratios = {
            op: took(ours, closed) / took(theirs, closed)
            for op, (ours, theirs) in calls.items()
            if not closed or len(ours.args) > 1
        }
        worst = max(ratios, key=ratios.get)
        yield at_most(
            f"time to compile{', closed over,' * closed} over JAX sparse's: the worst of {len(ratios)} ops ({worst})",
            ratios[worst],
            5,
        )


def scaling():
    def costs(o):
        calls = (
            (op, make(o))
            for op, make in with_jsparse.OPS.items()
            if op not in ("sparse @ sparse", "dense to sparse")
        )
        return {
            op: (seconds(call, pause=0) / repeats(op, o.a.shape), sum(call.bytes()))
            for op, call in calls
        }

    by_size = {millions: costs(operands(millions)) for millions in (0.1, 1, 10)}
    for (fewer, small), (more, large) in itertools.pairwise(by_size.items()):
        times, memory = ({op: large[op][i] / small[op][i] for op in small} for i in (0, 1))
        step = f"{more:g}M entries over {fewer:g}M"
        yield at_most(
            f"{step}, time: the median of {len(times)} ops", np.median(list(times.values())), 15
        )
        slow = sorted((op for op in times if times[op] > 15), key=times.get, reverse=True)
        named = f" ({len(slow)} over the target, led by {'; '.join(slow[:3])})" if slow else ""
        yield at_most(f"the same, the worst{named}", max(times.values()), 15)
        dense = [Call(jnp.negative, np.ones(int(m * 1e6), np.float32)) for m in (more, fewer)]
        yield row("the same for negating a dense vector", ratio(*dense), "x")
        yield at_most(f"{step}, memory that XLA plans: the worst", max(memory.values()), 11)
    long = [js.random(jax.random.key(0), (n, n), 10**6) for n in (10**8, 10**9)]
    times = [seconds(Call(lambda x: [x + x.T, x[::2], x.sum(0, sparse=True)], x)) for x in long]
    yield row(
        "COO axes 10 times as long, time for add, transpose, slice and sum",
        times[1] / times[0],
        "x",
    )


def _status(field):
    return 1024 * int(
        re.search(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    )


def _peak_over_size(op):
    call = with_jsparse.OPS[op](operands(1 if op == "sparse @ sparse" else 10))
    size, run = call.bytes()[0], call.compiled.lower(*call.args).compile()
    jax.block_until_ready(call.args)
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _status("VmRSS")
    jax.block_until_ready(run(*call.args))
    return (_status("VmHWM") - before + sum(x.nbytes for x in jax.tree.leaves(call.args))) / size


def _hundred_million(first=0):
    shape = (10**7, 10**7 + 21)
    return js.diags([1.0] * 10, range(first, first + 20, 2), shape=shape, format="csr")


def _peak_at_hundred_million():
    A, B = _hundred_million(), _hundred_million(1)
    assert A.nnz == 10**8 and (jax.jit(js.add)(A, B) @ jnp.ones(A.shape[1]) == 20).all()
    return _status("VmHWM") / 1e9


def memory():
    if not pathlib.Path("/proc/self/clear_refs").exists() or jax.default_backend() != "cpu":
        return
    for op in ("value and gradient", "build", "add", "CSR to CSC", "sparse @ sparse"):
        peak = in_new_process(_peak_over_size, op)
        yield at_most(f"peak resident memory over inputs and outputs: {op}", peak, 3)
    peak = in_new_process(_peak_at_hundred_million)
    yield at_most("peak memory to build, add and multiply at 100 million entries", peak, 24, " GB")


def bandwidth():
    stream = np.ones(10**8, np.float32)
    best = stream.nbytes / min(seconds(Call(jnp.sum, stream)), seconds(lambda: stream @ stream))
    yield row("bandwidth of a streaming sum over 400 MB", best / 1e9, " GB/s")
    for name in ("stencil", "random"):
        o = operands(10, name)
        call = Call(js.matmul, js.asarray(o.a), o.dense(o.n))
        yield row(
            f"`A @ x` as a share of that, {name} 10M",
            100 * call.bytes()[0] / seconds(call) / best,
            "%",
        )


def reading():
    with tempfile.TemporaryDirectory() as folder:
        for suffix, skip in [(".mtx", 3), (".tns", 1)]:
            js.io.write(path := pathlib.Path(folder, f"a{suffix}"), js.asarray(operands(1).a))
            cost = ratio(
                functools.partial(js.io.read, path),
                functools.partial(np.loadtxt, path, skiprows=skip),
            )
            yield at_most(f"reading `{suffix}`, over `numpy.loadtxt`", cost, 1.5)


def importing():
    program = (
        "from time import perf_counter as now; a = now(); import jax; b = now(); import jsparse;"
        "print((now() - b) / (b - a))"
    )
    shares = [float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(7)]
    yield at_most("`import jsparse`, over `import jax`", np.median(shares), 0.25)


def displaying():
    A = _hundred_million()
    yield row("a notebook's card at 100 million entries, time", 1e3 * seconds(A._repr_html_), " ms")
    yield row("its size", len(A._repr_html_()) / 1e3, " kB")


PARTS = [
    products,
    half_precision,
    eager_calls,
    compiling,
    scaling,
    memory,
    bandwidth,
    reading,
    importing,
    displaying,
]
