"""`BSR`, and attention with masks and biases. The contract suite runs every op on a BSR too."""

import itertools
import pathlib
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse as sp

import jsparse as js
from tests.helpers import (
    KERNELS,
    assert_same,
    in_turn,
    make,
    random_dense,
    with_nan_padding,
)


def test_scipy_files_and_pickles(tmp_path):
    source = sp.bsr_array(random_dense((6, 8), density=0.2), blocksize=(3, 2))
    x = js.asarray(source, format="bsr", capacity=12)
    js.io.write(tmp_path / "ours.npz", x)
    sp.save_npz(tmp_path / "theirs.npz", source)
    for y in (
        js.io.read(tmp_path / "ours.npz"),
        js.io.read(tmp_path / "theirs.npz", format="bsr"),
        pickle.loads(pickle.dumps(x)),
        js.asarray(js.io.to_scipy(x), format="bsr"),
        js.asarray(sp.load_npz(tmp_path / "ours.npz"), format="bsr"),
    ):
        assert (y.format, y.blocksize, y.nnz) == ("bsr", (3, 2), source.nnz)
        assert_same(y, source)
    js.io.write(tmp_path / "a.mtx", x)
    assert_same(js.io.read(tmp_path / "a.mtx"), source)
    assert x.trim().capacity == x.mask.sum() == len(source.data) and "BSR" in x._repr_html_()


def test_stored_blocks_still_load():
    folder = pathlib.Path(__file__).parents[1] / "fixtures"
    for x in (
        js.io.read(folder / "blocks.npz"),
        pickle.loads((folder / "blocks.pickle").read_bytes()),
    ):
        assert (x.format, x.capacity) == ("bsr", 2)
        assert_same(x, np.pad(np.float32([[1, 2], [3, 4]]), [(0, 2), (2, 0)]))


def test_ops_that_keep_blocks_and_errors():
    x, dense = make("bsr")
    kept = [
        x + x,
        x * dense,
        x * dense[0],
        2 * x,
        js.tanh(x),
        js.nn.log_softmax(x),
        js.batch([x, x]),
    ]
    assert {(y.format, y.blocksize) for y in kept} == {("bsr", (1, 2))} and x.T.blocksize == (2, 1)
    i, j = np.argwhere(dense)[-1]
    assert x.values[js.locate(x, (i, j)), 0, j % 2] == dense[i, j]
    for call, message in [
        (lambda: x.tobsr(3), "do not tile"),
        (lambda: x.with_values(jnp.ones(x.capacity)), "blocks of"),
        (lambda: js.asarray(dense, format="bsr"), "tobsr"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(11, 16, 53), (3, 5, 1), (32, 4, 8)], ids=str)
def test_products_and_gradients(shape):
    r, c, k = shape
    dense = random_dense((5, 4, r, c), sparse_ndim=2).swapaxes(1, 2).reshape(5 * r, 4 * c)
    x = with_nan_padding(js.asarray(dense).tobsr((r, c), capacity=20))
    h = random_dense((2, 4 * c, k), 1, 1)
    both = jax.jit(js.value_and_grad(lambda x, h: jnp.sin(x @ h).mean(), (0, 1)))
    (value, (dx, dh)), (expected, (ex, eh)) = both(x, h), both(dense, h)
    assert_same(
        [value, dx * 100, dh * 100], [expected, np.where(dense != 0, ex, 0) * 100, eh * 100]
    )


def test_masks():
    i, j = np.indices((12, 12))
    for window, causal, first, blocksize in itertools.product(
        [None, 0, 4], [0, 1], [0, 3], [None, (2, 3)]
    ):
        sees = (abs(i - j) <= (12 if window is None else window)) | (i < first) | (j < first)
        mask = js.nn.attention_mask(
            12, window=window, causal=causal, global_tokens=first, blocksize=blocksize
        )
        assert_same(mask, sees & ((j <= i) | (not causal)))
        assert np.asarray(mask.values).reshape(mask.capacity, -1).any(1).all()


@in_turn(
    2,
    kind=2 * ["csc", "narrow blocks", "wide blocks", "one for each head"],
    per_head=[False, True, True, False, True, False, False, True],
    kernels=["native", *KERNELS[:2]],
)
def test_attention_with_bias(kind, per_head, kernels):
    visible = np.array(js.nn.attention_mask(32, window=5, global_tokens=1).todense())
    visible[3] = False
    mask = js.asarray(visible, format="csc")
    if "blocks" in kind:
        mask = mask.tobsr((2, 2) if kind == "narrow blocks" else (4, 16))
    elif kind != "csc":
        mask = js.asarray(visible := np.stack([visible, visible.T]))
    q, k, v = 3 * random_dense((3, 32, 2, 4), 1, 1)
    bias = random_dense(mask.values.shape + (2,) * per_head, 2, 1)

    def dense(q, k, v, bias):
        spread = [mask.with_values(bias[..., h] if per_head else bias).todense() for h in (0, 1)]
        full = jnp.stack([x[h] if x.ndim == 3 else x for h, x in enumerate(spread)])
        allowed = jnp.broadcast_to(visible, full.shape)
        return jax.nn.dot_product_attention(q, k, v, full, allowed) * allowed.any(2).T[..., None]

    def both(f):
        return jax.jit(jax.value_and_grad(lambda *xs: jnp.sin(f(*xs)).mean(), (0, 1, 2, 3)))(
            q, k, v, bias
        )

    assert_same(
        both(lambda q, k, v, bias: js.nn.attention(q, k, v, mask, bias=bias)),
        both(dense),
        tolerance=2e-6,
    )


def test_attention_hides_what_is_masked_out(cpu_kernels):
    def results(mask, q, k, v):
        out, pull_back = jax.vjp(lambda *xs: js.nn.attention(*xs, mask), q, k, v)
        return out, *pull_back(out)

    run = jax.jit(results)
    masks = [js.nn.attention_mask(16, window=3, causal=True, blocksize=size) for size in (8, None)]
    for which, token, bad in itertools.product(range(3), [15, 6], [np.nan, np.inf, -np.inf]):
        qkv = random_dense((3, 16, 2, 4), 1, 1)
        qkv[which, token, 0, 1] = bad
        by_blocks, by_entries = (run(mask, *qkv) for mask in masks)
        spoilt = np.flatnonzero(~np.isfinite(by_blocks[0]).all((1, 2)))
        assert set(spoilt) <= set(range(token, token + 4))
        for ours, theirs in zip(by_blocks, by_entries, strict=True):
            assert_same(*(np.where(np.isfinite(x), x, 99) for x in (ours, theirs)))


@pytest.mark.slow
def test_attention_links_only_the_tokens_of_a_block():
    mask = js.nn.attention_mask(16, window=1, causal=True, blocksize=2)
    pattern = js.jacobian_pattern(
        lambda x: js.nn.attention(*[x.reshape(16, 1, 1)] * 3, mask).ravel(), jnp.ones(16)
    )
    assert pattern.nnz == mask.nnz


def test_training_and_solving():
    x, dense = make("bsr")
    opt = js.optim.on_values(optax.sgd(0.5))
    updates, _ = opt.update(js.grad(lambda x: (x * x).sum() / 2)(x), opt.init(x), x)
    assert_same(stepped := js.optim.apply_updates(x, updates), dense / 2)
    assert (stepped.format, stepped.capacity) == ("bsr", x.capacity)
    A = (x + 5 * js.eye(4)).tobsr(2)
    assert_same(js.linalg.factorize(A).solve(A @ jnp.ones(4)), np.ones(4, np.float32))
