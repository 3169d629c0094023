"""Embeddings, optimisers, graph networks and attention, beside PyTorch and plain JAX."""

import functools
import importlib.util
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import sparse as jax_sparse

import jsparse as js
from benchmarks import inputs
from benchmarks.libraries.jitting import Call
from benchmarks.timing import (
    check,
    ratio,
    row,
    seconds,
    speed_up,
)
from examples import gcn

torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
warnings.filterwarnings("ignore", "Sparse ")
rng = np.random.default_rng(0)
WIDTH = 64


def adam_step(rows, lazy):
    opt, ids = (
        (js.optim.lazy_adam if lazy else optax.adam)(1e-3),
        jnp.asarray(rng.integers(0, rows, 4096)),
    )

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(table, state, ids):
        source = js.nn.active_rows(table, ids) if lazy else table
        updates, state = opt.update(
            js.grad(lambda t: (js.nn.embedding(t, ids) ** 2).sum())(source), state
        )
        return js.optim.apply_updates(table, updates), state

    carry = [table := jnp.ones((rows, WIDTH)), opt.init(table)]

    def run():
        carry[:] = jax.block_until_ready(step(*carry, ids))

    run()
    check(carry[0][ids], np.full((4096, WIDTH), 0.999), 1e-5)
    return run


def torch_adam_step(rows):
    table, ids = (
        torch.ones(rows, WIDTH, requires_grad=True),
        torch.tensor(rng.integers(0, rows, 4096)),
    )
    opt = torch.optim.SparseAdam([table])

    def run():
        opt.zero_grad()
        (torch.nn.functional.embedding(ids, table, sparse=True) ** 2).sum().backward()
        opt.step()

    run()
    check(table.detach()[ids], np.full((4096, WIDTH), 0.999), 1e-5)
    return run


def optimisers():
    small, middle = adam_step(10**5, True), adam_step(10**6, True)
    growth = ratio(adam_step(10**7, True), small)
    yield row("`lazy_adam` step, 4,096 ids, 10M rows", "time, over that at 0.1M rows", growth)
    case = "`lazy_adam` step, 4,096 ids, 1M rows"
    yield speed_up(case, "Optax's dense Adam", ratio(adam_step(10**6, False), middle))
    if torch:
        yield speed_up(case, "PyTorch's `SparseAdam`", ratio(torch_adam_step(10**6), middle))


def embeddings():
    table, ids = (
        rng.random((100_000, WIDTH), np.float32),
        rng.integers(0, 100_000, (4096, 32), np.int32),
    )
    ours, theirs = (
        Call(js.nn.embedding, table, ids[:, :8]),
        Call(lambda t, i: jnp.take(t, i, 0), table, ids[:, :8]),
    )
    check(ours(), theirs())
    yield speed_up("`embedding`, 32,768 ids", "`jnp.take`", ratio(theirs, ours))
    if not torch:
        return
    weight, bags = torch.tensor(table, requires_grad=True), torch.tensor(ids)

    def forward():
        return torch.nn.functional.embedding_bag(bags, weight, mode="sum")

    for name, ours, theirs in [
        ("forward", Call(js.nn.embedding_bag, table, ids), torch.no_grad()(forward)),
        (
            "forward and backward",
            Call(jax.grad(lambda t, i: (js.nn.embedding_bag(t, i) ** 2).sum()), table, ids),
            lambda: torch.autograd.grad((forward() ** 2).sum(), weight)[0],
        ),
    ]:
        check(ours(), theirs())
        yield speed_up(f"`embedding_bag` {name}, 4,096 bags of 32", "PyTorch", ratio(theirs, ours))


def gcn_step(name, a, x, labels):
    """One step of gradient descent on a two-layer network with sparse features."""
    weights = [
        rng.normal(0, 1, shape).astype(np.float32)
        for shape in [(x.shape[1], 16), (16, labels.max() + 1)]
    ]

    def in_jax(convert, times):
        def loss(weights, A, X, labels):
            logits = times(A, jax.nn.relu(times(A, times(X, weights[0]))) @ weights[1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        def step(weights, *graph):
            return [
                w - 100 * g for w, g in zip(weights, jax.grad(loss)(weights, *graph), strict=True)
            ]

        return Call(step, weights, convert(a), convert(x), labels)

    def by_segments(m, h):
        return jax.ops.segment_sum(
            m[0][:, None] * h[m[2]], m[1], len(labels), indices_are_sorted=True
        )

    ours = in_jax(js.asarray, js.matmul)
    peers = {
        "BCOO": in_jax(jax_sparse.BCOO.from_scipy_sparse, lambda m, h: m @ h),
        "`segment_sum`": in_jax(lambda m: (m.data, *m.tocoo().coords), by_segments),
    }
    if torch:
        A, X = (torch.sparse_csr_tensor(m.indptr, m.indices, m.data, m.shape) for m in (a, x))
        ws, targets = [torch.tensor(w, requires_grad=True) for w in weights], torch.tensor(labels)

        def in_torch():
            loss = torch.nn.functional.cross_entropy(
                A @ (torch.relu(A @ (X @ ws[0])) @ ws[1]), targets
            )
            return [
                w.detach() - 100 * g for w, g in zip(ws, torch.autograd.grad(loss, ws), strict=True)
            ]

        peers["PyTorch CSR"] = in_torch
    for peer in peers.values():
        check(peer()[0], ours()[0])
    times = {peer: seconds(call) for peer, call in peers.items()}
    best = min(times, key=times.get)
    return speed_up(f"GCN step, {name}", f"the fastest peer ({best})", ratio(peers[best], ours))


def graph_networks(cora=None):
    graphs = {"a million edges": gcn.generate(nodes=250_000)}
    if cora:
        graphs["Cora"] = gcn.load(cora)
    for name, (adjacency, features, labels, _) in graphs.items():
        a, x = (inputs.narrow(js.io.to_scipy(m)) for m in gcn.normalise(adjacency, features))
        yield gcn_step(name, a, x, labels)


def aggregation(millions=1):
    o = inputs.operands(millions)
    A, x, entries = js.asarray(o.a), o.dense(o.n, WIDTH), o.a.tocoo()

    def calls(how):
        """Forward, and forward and backward, both checked on the first column."""
        f = functools.partial(js.nn.aggregate, reduce=how)
        forward, both = Call(f, A, x), Call(jax.grad(lambda A, x: (f(A, x) ** 2).sum(), 1), A, x)
        terms, y = entries.data * x[entries.col, 0], np.zeros(o.m, np.float32)
        # No term is negative, so zero is where both reductions start.
        (np.maximum if how == "max" else np.add).at(y, entries.row, terms)
        slopes = entries.data * (terms == y[entries.row] if how == "max" else 1)
        check(forward()[:, 0], y)
        check(both()[:, 0], np.bincount(entries.col, 2 * y[entries.row] * slopes, o.n))
        return forward, both

    names = ["forward", "forward and backward"]
    for name, largest, total in zip(names, calls("max"), calls("sum"), strict=True):
        case = f"`aggregate` with `max`, {name}, {millions:g}M edges"
        yield row(case, "time, over `sum`", ratio(largest, total))


def attention():
    n = 8192
    mask = js.random(jax.random.key(0), (n, n), n * n // 100, format="csr", dtype=bool)
    q, k, v = rng.standard_normal((3, n, 2, WIDTH), np.float32)
    ours = Call(js.nn.attention, q, k, v, mask)
    dense = Call(
        lambda q, k, v, mask: jax.nn.dot_product_attention(q, k, v, mask=mask),
        q,
        k,
        v,
        mask.todense(),
    )
    check(ours(), dense())
    case = "`attention`, 8,192 tokens, 2 heads, 1% stored"
    yield speed_up(case, "dense attention", ratio(dense, ours))
    yield row(case, "temporary memory, over dense attention's", ours.bytes()[1] / dense.bytes()[1])


PARTS = [optimisers, embeddings, graph_networks, aggregation, attention]
