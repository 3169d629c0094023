"""`top_k` and `prune_and_regrow`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jsparse as js
from tests.helpers import (
    FORMATS,
    KERNELS,
    assert_same,
    failed,
    in_turn,
    random_dense,
)

KEY = jax.random.key(0)


def pattern(x):
    return np.asarray(x.with_values(jnp.ones(x.values.shape, bool)).todense())


@in_turn(1, format=FORMATS, kernels=KERNELS)
def test_top_k_ties_nan_and_extremes(format, kernels):
    ties = js.asarray(np.float32([[0, 2, -2], [2, np.nan, 1]]), format=format)
    assert_same(js.top_k(ties, 3), np.float32([[0, 2, -2], [0, np.nan, 0]]), equal_nan=True)
    assert js.top_k(ties, 0).nnz == 0 and js.top_k(ties, 99, axis=0).nnz == 5
    assert_same(js.top_k(np.int8([127, -128, 5]), 1), np.int8([0, -128, 0]))


def test_top_k_of_many(kernels):
    x = np.random.default_rng(0).integers(-500, 500, 40_000).astype(np.float32)
    expected = np.sort(np.argsort(-abs(x), kind="stable")[:1234])
    assert_same(jax.jit(lambda x: js.top_k(x, 1234))(x).coords[0], expected.astype(np.int32))


@in_turn(
    2, kind=["dense", "random", "sparse", "few", "crowded"], format=FORMATS, kernels=KERNELS[:2]
)
def test_a_step_moves_entries_and_state(format, kind, kernels):
    dense = random_dense((40, 40), 0, 0.6 if kind == "crowded" else 0.05)
    had = dense != 0
    W = js.asarray(dense, format=format, capacity=had.sum() + 7)
    scores = random_dense((40, 40), 1, {"dense": 1, "sparse": 0.3}.get(kind, 0.003))
    given = {"dense": scores, "sparse": js.asarray(scores), "few": js.asarray(scores)}.get(kind)
    opt = js.optim.on_values(optax.adam(0.1))
    _, state = opt.update(W, opt.init(W), W)
    step = jax.jit(
        lambda W, state, f: js.optim.prune_and_regrow(KEY, W, state, fraction=f, scores=given)
    )
    new, after = step(W, state, 0.25)
    count = round(0.25 * had.sum())
    kept = np.where(abs(dense) > np.sort(abs(dense[had]))[count - 1], dense, 0)
    assert_same(new, kept)
    assert_same(new.with_values(after[0].mu), 0.1 * kept)
    grown = pattern(new) & (kept == 0)
    assert (new.format, new.capacity, after[0].count) == (format, W.capacity, 1)
    assert grown.sum() == count and not (grown & had).any()
    if given is not None:
        free = np.where(had, 0, abs(scores))
        assert grown[(free >= np.sort(free.ravel())[-count]) & (free > 0)].all()
    assert not step(W, state, 1.5)[0].ok and not step(failed(W), state, 0.25)[0].ok


@pytest.mark.slow
def test_a_model_of_blocks_batches_and_dense_arrays():
    blocks = js.asarray(np.kron(np.diag([1.0, 2, 3, 4]), np.ones((2, 2)))).tobsr(2)
    model = {
        "a": blocks,
        "b": js.batch([js.diags(jnp.arange(1.0, 5))] * 2),
        "c": jnp.ones((4, 2, 2)),
    }
    opt = js.optim.lazy_adam(0.1)
    _, state = opt.update(model, opt.init(model), model)
    new, (after, _) = js.optim.prune_and_regrow(KEY, model, state, fraction=0.5)
    assert_same(new["a"], np.kron(np.diag([0, 0, 3.0, 4]), np.ones((2, 2))))
    assert new["a"].nnz == 16 and new["b"].nnz.tolist() == [4, 4]
    for name in "ab":
        assert_same(after.mu[name]["values"], 0.1 * new[name].values)
    assert_same(after.mu["c"], state[0].mu["c"])


@pytest.mark.slow
def test_full_huge_and_misused():
    full = js.asarray([1.0, 2.0])
    assert_same(js.optim.prune_and_regrow(KEY, full, None, fraction=1)[0], full)
    huge = js.random(KEY, (10**6, 10**6), 50)
    new, _ = js.optim.prune_and_regrow(KEY, huge, None, fraction=0.2)
    assert new.nnz == 50 and js.count_nonzero(new) == 40
    with pytest.raises(ValueError, match="fraction"):
        js.optim.prune_and_regrow(KEY, full, None, fraction=2)
    with pytest.raises(TypeError, match="sparse array"):
        js.optim.prune_and_regrow(KEY, jnp.ones(2), None, fraction=0.5)
