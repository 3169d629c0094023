"""Costs measured against jsparse itself or the machine: dtypes, padding, compiling, scale."""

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
from benchmarks.compare import label
from benchmarks.inputs import operands, repeats
from benchmarks.libraries import with_jax_sparse, with_jsparse
from benchmarks.libraries.jitting import Call
from benchmarks.timing import (
    check,
    in_new_process,
    ratio,
    row,
    seconds,
    speed_up,
)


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
            yield row(f"`{name}` in float64", "time, over float32", ratio(wide, base))
        padded = checked(Call(js.matmul, A.with_capacity(4 * A.capacity), x), y)
        yield row(
            f"`{name}` at a capacity of 4 nnz", "time, over an exact fit", ratio(padded, base)
        )
    for axis, xs, ys in [(0, X.T.copy(), y.T), (1, X, y)]:
        mapped = checked(Call(jax.vmap(js.matmul, (None, axis), axis), A, xs), ys)
        case = f"`vmap` of `A @ x` over 64 vectors along axis {axis}"
        yield row(case, "time, over `A @ X`", ratio(mapped, base))


def half_precision(millions=1):
    o = operands(millions)
    A, X = js.asarray(o.a), o.dense(o.n, 64)
    half = Call(js.matmul, A.astype(jnp.bfloat16), X.astype(jnp.bfloat16))
    check(half().astype(np.float32), o.a @ X, 1e-2)
    single = checked(Call(js.matmul, A, X), o.a @ X)
    yield row("`A @ X` in bfloat16", "time, over float32", ratio(half, single))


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
        how = "closed over" if closed else "as arguments"
        case = f"compiling with the matrices {how}, the worst of {len(ratios)} ops ({label(worst)})"
        yield speed_up(case, "JAX sparse", 1 / ratios[worst])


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
        step = f"at {more:g}M entries, over {fewer:g}M"
        median = np.median(list(times.values()))
        yield row(f"the median of {len(times)} ops", f"time {step}", median)
        worst = "; then ".join(map(label, sorted(times, key=times.get, reverse=True)[:3]))
        yield row(f"the worst of {len(times)} ops ({worst})", f"time {step}", max(times.values()))
        dense = [Call(jnp.negative, np.ones(int(m * 1e6), np.float32)) for m in (more, fewer)]
        yield row("negating a dense vector, for comparison", f"time {step}", ratio(*dense))
        yield row(f"the worst of {len(times)} ops", f"planned memory {step}", max(memory.values()))
    long = [js.random(jax.random.key(0), (n, n), 10**6) for n in (10**8, 10**9)]
    times = [seconds(Call(lambda x: [x + x.T, x[::2], x.sum(0, sparse=True)], x)) for x in long]
    case = "COO add, transpose, slice and sum"
    yield row(case, "time with axes of 10^9, over 10^8", times[1] / times[0])


def _status(field):
    return 1024 * int(
        re.search(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    )


def _millions_for(op):
    return 1 if op == "sparse @ sparse" else 10


def _peak_over_size(op):
    call = with_jsparse.OPS[op](operands(_millions_for(op)))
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
        yield row(
            f"{label(op)}, {_millions_for(op)}M entries",
            "peak memory, over inputs and outputs",
            peak,
        )
    peak = in_new_process(_peak_at_hundred_million)
    yield row("build, add and multiply, 100M entries", "peak memory", peak, " GB")


def bandwidth():
    stream = np.ones(10**8, np.float32)
    best = stream.nbytes / min(seconds(Call(jnp.sum, stream)), seconds(lambda: stream @ stream))
    yield row("a dense sum of 400 MB, for comparison", "bandwidth", best / 1e9, " GB/s")
    for name in ("stencil", "random"):
        o = operands(10, name)
        call = Call(js.matmul, js.asarray(o.a), o.dense(o.n))
        share = 100 * call.bytes()[0] / seconds(call) / best
        yield row(f"`A @ x` on `{name} 10M`", "bandwidth, as a share of a dense sum's", share, "%")


def reading():
    with tempfile.TemporaryDirectory() as folder:
        for suffix, skip in [(".mtx", 3), (".tns", 1)]:
            js.io.write(path := pathlib.Path(folder, f"a{suffix}"), js.asarray(operands(1).a))
            cost = ratio(
                functools.partial(js.io.read, path),
                functools.partial(np.loadtxt, path, skiprows=skip),
            )
            yield speed_up(f"reading a `{suffix}` file", "`numpy.loadtxt`", 1 / cost)


def importing():
    program = (
        "from time import perf_counter as now; a = now(); import jax; b = now(); import jsparse;"
        "print((now() - b) / (b - a))"
    )
    shares = [float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(7)]
    yield row("`import jsparse`", "time, over `import jax`", np.median(shares))


def displaying():
    A = _hundred_million()
    case = "showing 100M entries in a notebook"
    yield row(case, "time", 1e3 * seconds(A._repr_html_), " ms")
    yield row(case, "size of the HTML", len(A._repr_html_()) / 1e3, " kB")


PARTS = [
    products,
    half_precision,
    compiling,
    scaling,
    memory,
    bandwidth,
    reading,
    importing,
    displaying,
]
