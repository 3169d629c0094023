"""Convolutions on voxels, block sparsity and pruning, beside spconv, PyTorch and plain JAX."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jsparse as js
from benchmarks.inputs import LIDAR, surfaces
from benchmarks.learning import torch
from benchmarks.libraries.jitting import Call
from benchmarks.timing import (
    check,
    ratio,
    row,
    seconds,
    speed_up,
)

rng = np.random.default_rng(0)


def convolution_peers(x, weight, table):
    """For each peer, a function of features and weights that reuses its own table."""
    sources = np.asarray(table.table, np.int64)
    pairs = [(torch.tensor(s[s >= 0]), torch.tensor(np.flatnonzero(s >= 0))) for s in sources]

    def by_index_add(features, weight):
        out = torch.zeros(len(features), weight.shape[-1])
        for (inputs, outputs), matrix in zip(pairs, weight.flatten(0, 2), strict=True):
            out.index_add_(0, outputs, features.index_select(0, inputs) @ matrix)
        return out

    yield "PyTorch `index_add`", by_index_add
    if not importlib.util.find_spec("spconv"):
        return
    spconv = importlib.import_module("spconv.pytorch")
    layer = spconv.SubMConv3d(*weight.shape[-2:], 3, bias=False, indice_key="table")
    indices = torch.tensor(np.asarray(x.indices))
    first = layer(
        spconv.SparseConvTensor(torch.tensor(np.asarray(x.values)), indices, x.shape[1:-1], 1)
    )

    def by_spconv(features, weight):
        given = {"weight": weight.permute(4, 0, 1, 2, 3).contiguous()}
        return torch.func.functional_call(layer, given, first.replace_feature(features)).features

    yield "spconv", by_spconv


def convolution():
    x = js.COO(surfaces(100_000), rng.standard_normal((100_000, 32), np.float32), (*LIDAR, 32))
    weight = rng.standard_normal((3, 3, 3, 32, 32), np.float32)
    build = Call(lambda x: js.nn.neighbors(x, 3, submanifold=True).table, x)
    table = js.nn.neighbors(x, 3, submanifold=True)

    def layer(x, weight, table):
        return js.nn.submanifold_conv(x, weight, neighbors=table).values

    forward = Call(layer, x, weight, table)
    both = Call(js.grad(lambda *args: (layer(*args) ** 2).sum(), (0, 1)), x, weight, table)
    case = "3 x 3 x 3 `submanifold_conv`, 100,000 voxels, 32 channels"
    yield row(case, "time of `neighbors`, over a forward pass", ratio(build, forward))
    if not torch:
        return
    given = [torch.tensor(np.asarray(a), requires_grad=True) for a in (x.values, weight)]
    forwards, gradients = {}, {}
    for name, f in convolution_peers(x, weight, table):
        forwards[name] = torch.no_grad()(lambda f=f: f(*given))
        if name != "spconv":  # On a CPU it has no backward pass, and its threads race.
            gradients[name] = lambda f=f: torch.autograd.grad((f(*given) ** 2).sum(), given)[1]
            check(forwards[name](), forward())
            check(gradients[name](), both()[1])
    for what, peers, ours in [("forward", forwards, forward), ("with gradients", gradients, both)]:
        best = min(peers, key=lambda name: seconds(peers[name]))
        yield speed_up(f"{case}, {what}", f"the fastest peer ({best})", ratio(peers[best], ours))


def block_product():
    stored = np.kron(rng.random((128, 128)) < 0.1, np.ones((32, 32), np.float32))
    dense, x = stored * rng.random(stored.shape, np.float32), rng.random((4096, 256), np.float32)
    ours, full = Call(js.matmul, js.asarray(dense).tobsr(32), x), Call(jnp.matmul, dense, x)
    check(ours(), full())
    case = "`BSR @ X`, 4,096 square, blocks of 32, 10% full, 256 columns"
    yield speed_up(case, "the dense product", ratio(full, ours))
    if torch:
        a, b = torch.tensor(dense).to_sparse_bsr((32, 32)), torch.tensor(x)
        check(a @ b, ours())
        yield speed_up(case, "PyTorch's BSR", ratio(lambda: a @ b, ours))


def hand_blocked(q, k, v, window=128):
    """Each block of queries attends to its own block of keys and to those on either side."""
    q, k, v = (x.swapaxes(0, 1).reshape(x.shape[1], -1, window, x.shape[2]) for x in (q, k, v))
    k, v = (jnp.concatenate([jnp.roll(x, 1, 1), x, jnp.roll(x, -1, 1)], 2) for x in (k, v))
    i = np.arange(q.shape[1] * window).reshape(-1, window, 1)
    j = i[:, :1] - window + np.arange(3 * window)
    sees = (abs(i - j) <= window) & (j >= 0) & (j < i.size)
    weights = jax.nn.softmax(jnp.where(sees[None], q @ k.mT / q.shape[-1] ** 0.5, -jnp.inf))
    return (weights @ v).reshape(len(q), i.size, -1).swapaxes(0, 1)


def block_attention():
    q, k, v = rng.standard_normal((3, 4096, 4, 64), np.float32)
    mask = js.nn.attention_mask(4096, window=128, blocksize=32)

    def both(f, *args):
        return Call(jax.value_and_grad(lambda *xs: (f(*xs) ** 2).sum(), (0, 1, 2)), q, k, v, *args)

    ours, theirs = both(js.nn.attention, mask), both(hand_blocked)
    check(ours()[1], theirs()[1])
    case = "`attention` with gradients, 4,096 tokens, 4 heads of 64, window of 128, blocks of 32"
    yield speed_up(case, "dense blocks in plain JAX", ratio(theirs, ours))


def pruning():
    scores = rng.standard_normal((2048, 2048), np.float32)
    W = js.random(key := jax.random.key(0), scores.shape, scores.size // 10, format="csr")
    state = js.optim.on_values(optax.adam(0.1)).init(W)

    def step(W, state, scores):
        return js.optim.prune_and_regrow(key, W, state, fraction=0.3, scores=scores)

    for name, given in [("by scores", scores), ("at random", None)]:
        what = f"`prune_and_regrow` {name}, 2,048 square, 10% full, with Adam's state"
        yield row(what, "time", 1000 * seconds(Call(step, W, state, given)), " ms")


PARTS = [convolution, block_product, block_attention, pruning]
