"""`js.optim` on real Optax, and sparse weights inside Flax and Equinox modules."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jsparse as js
from tests.helpers import (
    assert_equal,
    assert_same,
    eager_and_jit,
    failed,
    in_turn,
    make,
    random_dense,
)

TABLE = random_dense((6, 3), density=1)
SCHEDULE = optax.linear_schedule(0.1, 0.02, 3)


def train(opt, params, gradient_of, steps=4, wrap=jax.jit, apply=js.optim.apply_updates):
    @wrap
    def step(params, state, i):
        updates, state = opt.update(gradient_of(params, i), state, params)
        return apply(params, updates), state

    state = opt.init(params)
    for i in range(steps):
        params, state = step(params, state, jnp.int32(i))
    return params, state


def clipped(tx, wrap=lambda tx: tx):
    return optax.chain(wrap(optax.clip_by_global_norm(0.5)), tx)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            clipped(js.optim.lazy_adam(SCHEDULE, nesterov=True), js.optim.on_values),
            clipped(optax.adam(SCHEDULE, nesterov=True)),
        ),
        (js.optim.lazy_adagrad(0.1), optax.adagrad(0.1)),
    ],
)
def test_a_mixed_tree_follows_optax_when_the_rows_repeat(ours, theirs):
    (weights, dense), ids = make("csr"), np.array([1, 4, 4])

    def loss(p):
        return (js.nn.embedding(p["table"], ids) ** 2).sum() + (
            (p["weights"] @ p["bias"]) ** 2
        ).sum()

    def sparse_gradient(p, i):
        return js.grad(loss)({**p, "table": js.nn.active_rows(p["table"], ids + 0 * i)})

    params = {"table": TABLE, "weights": weights, "bias": np.ones(4, np.float32)}
    actual, _ = train(ours, params, sparse_gradient)
    expected, _ = train(
        theirs,
        {**params, "weights": dense},
        lambda p, _: jax.grad(lambda p: loss({**p, "weights": p["weights"] * (dense != 0)}))(p),
    )
    assert_same([actual[name] for name in params], [expected[name] for name in params])
    assert actual["weights"].capacity == weights.capacity


def rows_gradient(table, i):
    ids = jnp.array([i % 3, 5])
    return js.grad(lambda t: (js.nn.embedding(t, ids) ** 2).sum())(js.nn.active_rows(table, ids))


def test_lazy_adam_matches_torch():
    torch = pytest.importorskip("torch")
    table = torch.tensor(TABLE, requires_grad=True)
    # PyTorch adds epsilon before the bias correction and Optax after, so make it negligible.
    opt = torch.optim.SparseAdam([table], lr=0.1, betas=(0.5, 0.75), eps=1e-20)
    for i in range(4):
        opt.zero_grad()
        (
            torch.nn.functional.embedding(torch.tensor([i % 3, 5]), table, sparse=True) ** 2
        ).sum().backward()
        opt.step()
    actual, state = train(js.optim.lazy_adam(0.1, 0.5, 0.75, eps=1e-20), TABLE, rows_gradient)
    assert_same(
        [actual, state[0].mu], [table.detach().numpy(), opt.state[table]["exp_avg"].numpy()]
    )
    assert_equal(actual[3:5], TABLE[3:5])


@eager_and_jit
@pytest.mark.parametrize(
    "build",
    [
        lambda tx: optax.MultiSteps(js.optim.on_values(tx), 2),
        lambda tx: js.optim.on_values(optax.MultiSteps(tx, 2)),
    ],
)
def test_multi_steps(build, wrap):
    (x, dense), tx = make("coo"), clipped(optax.adamw(0.1))
    actual, _ = train(build(tx), x, lambda x, i: x**2 * (i + 1.0), 5, wrap)
    assert_same(actual, train(optax.MultiSteps(tx, 2), dense, lambda x, i: x * x * (i + 1.0), 5)[0])


@pytest.mark.parametrize(
    "opt",
    [
        optax.sgd(0.1),
        optax.chain(optax.scale(0.5), js.optim.on_values(optax.sgd(0.1))),
        optax.chain(optax.scale(0.5), js.optim.lazy_adam(0.1)),
    ],
)
def test_stock_optax_on_sparse_leaves_fails(opt):
    x, _ = train(opt, make("csr")[0], lambda x, _: x, 1)
    with pytest.raises(ValueError, match="on_values"):
        x.check()


@pytest.mark.parametrize("opt", [js.optim.lazy_adam(0.1), js.optim.on_values(optax.sgd(0.1))])
def test_a_failed_gradient_shows(opt):
    for gradient in (failed(rows_gradient(TABLE, 0)), failed(js.asarray(0 * TABLE, sparse_ndim=1))):
        with pytest.raises(js.CapacityError):
            train(opt, TABLE, lambda *_, g=gradient: g, 1, lambda f: f)
        updates = opt.update(gradient, opt.init(TABLE), TABLE)[0]
        result = jax.jit(js.optim.apply_updates)(TABLE, updates)
        assert np.isnan(result[0]).all() and np.array_equal(result[1:5], TABLE[1:5])
    assert not train(opt, js.eye(2), lambda x, _: failed(js.eye(2)), 1)[0].ok


def test_misuse():
    with pytest.raises(TypeError, match="lazy_adam"):
        train(js.optim.on_values(optax.adam(0.1)), TABLE, rows_gradient)
    with pytest.raises(ValueError, match="does not suit"):
        js.optim.apply_updates(TABLE, js.eye(3))
    with pytest.raises(ValueError, match="pattern"):
        train(js.optim.lazy_adam(0.1), js.eye(2), lambda x, _: x[::-1], 1, lambda f: f)


@pytest.mark.parametrize("opt", [js.optim.lazy_adam(0.1), js.optim.on_values(optax.sgd(0.1))])
@pytest.mark.parametrize("format", ["coo", "csr"])
def test_a_gradient_in_other_slots_loses_no_entry(opt, format):
    x, inside = js.eye(2), js.asarray([[0.0, 0.0], [0.0, 1.0]], format=format, capacity=3)
    assert_same(train(opt, x, lambda *_: inside, 1)[0], np.diag([1, 0.9]), tolerance=1e-5)
    outside = inside.at[0, 1].set(5, capacity=3)
    assert not train(opt, x, lambda *_: outside, 1)[0].ok
    with pytest.raises(ValueError, match="pattern"):
        train(opt, x, lambda *_: outside, 1, lambda f: f)


@pytest.mark.parametrize("mode", ["Auto", "Explicit"])
def test_a_lazy_step_leaves_a_sharded_table_where_it_is(mode):
    mesh = jax.make_mesh((4,), ("d",), (getattr(jax.sharding.AxisType, mode),))
    table, opt = np.ones((4000, 8), np.float32), js.optim.lazy_adam(0.5)
    gradient = js.COO([[1], [3999]], np.ones((2, 8)), table.shape)

    @jax.jit
    def step(table, state):
        updates, state = opt.update(gradient, state)
        return js.optim.apply_updates(table, updates), state

    placed = jax.device_put(table, jax.NamedSharding(mesh, jax.P(None, "d")))
    with jax.set_mesh(mesh):
        compiled = step.lower(placed, state := opt.init(placed)).compile()
    table[[1, 3999]] = 0.5
    assert "f32[4000,8]" not in compiled.as_text()
    assert_same(compiled(placed, state)[0], table, tolerance=1e-5)


WEIGHTS = random_dense((4, 4))


def squares(w):
    return sum(((x * np.arange(1.0, 5)) ** 2).sum() for x in w.values())


def trained(opt, capacity, wrap, line_search=False):
    w = {
        "sparse": js.asarray(WEIGHTS, capacity=capacity),
        "other": js.asarray(WEIGHTS, capacity=16),
    }

    def step(w, state):
        value, gradient = js.value_and_grad(squares)(w)
        extra = {"value": value, "grad": gradient, "value_fn": squares} if line_search else {}
        updates, state = opt.update(gradient, state, w, **extra)
        return js.optim.apply_updates(w, updates), state

    step = wrap(step)
    return step(*step(w, opt.init(w)))[0]


LABELS = {"sparse": "a", "other": "b"}


on_values = js.optim.on_values


@eager_and_jit
@pytest.mark.parametrize("tx", [optax.adafactor(0.1), optax.clip_by_block_rms(0.1)])
def test_a_mean_over_padding_is_refused(tx, wrap):
    opt = on_values(optax.partition({"a": tx, "b": optax.sgd(0.01)}, LABELS))
    assert all(x.ok for x in trained(opt, None, wrap).values())
    with pytest.raises(ValueError, match="averages over all slots"):
        trained(opt, 32, wrap)["sparse"].check()


@pytest.mark.parametrize(
    "opt",
    [
        on_values(optax.lbfgs()),
        on_values(optax.lamb(0.1)),
        on_values(optax.partition({"a": optax.adam(0.1), "b": optax.sgd(0.01)}, LABELS)),
        optax.partition({"a": on_values(optax.adam(0.1)), "b": js.optim.lazy_adam(0.1)}, LABELS),
    ],
    ids=["lbfgs", "lamb", "partition inside", "partition outside"],
)
def test_a_step_is_the_same_at_any_capacity(opt, request):
    search = "lbfgs" in request.node.name
    with jax.numpy_rank_promotion("allow"):
        small, large = (trained(opt, capacity, jax.jit, search) for capacity in (None, 32))
    assert_same(small["sparse"], large["sparse"], tolerance=1e-5)
    assert squares(small) < 0.95 * squares({"sparse": WEIGHTS, "other": WEIGHTS})


NOISE, CLIP = optax.add_noise(1, 0, key=0), optax.clip_by_global_norm(1)


def stateless(f):
    return optax.stateless_with_tree_map(lambda gradient, _: f(gradient))


def in_a_loop(x):
    return jax.lax.while_loop(lambda x: abs(x).sum() > 1, lambda x: x / 2, x)


AFTER_NOISE = {
    "clip": CLIP,
    "maximum": stateless(lambda x: x / abs(x).max() - jnp.exp(x).min()),
    "loop": stateless(in_a_loop),
    "trust ratio": optax.lamb(0.1),
    "unitwise": optax.adaptive_grad_clip(0.1),
    "novograd": optax.novograd(0.1),
    "sm3": optax.sm3(0.1),
    "lbfgs": optax.scale_by_lbfgs(2),
    "accumulated": optax.MultiSteps(optax.chain(NOISE, CLIP), 2),
    "flattened": optax.flatten(optax.chain(NOISE, CLIP)),
}


def assert_steps_as_with_no_padding(tx, x, used, wrap):
    """`x.values[used]` are the entries. Optax on those alone gives the expected steps."""
    params = {"sparse": x, "dense": np.ones(x.capacity, np.float32)}
    plain = {**params, "sparse": np.asarray(x.values)[used]}
    with jax.numpy_rank_promotion("allow"):
        actual, _ = train(on_values(tx), params, lambda p, _: p, 2, wrap)
        expected, _ = train(tx, plain, lambda p, _: p, 2)
    assert actual["sparse"].ok.all()
    assert_same(
        [actual["sparse"].values[used], actual["dense"]],
        [expected["sparse"], expected["dense"]],
        tolerance=1e-5,
    )


@in_turn(2, name=list(AFTER_NOISE))
def test_noise_in_padding_reaches_no_entry(name):
    tx = optax.chain(NOISE, AFTER_NOISE[name])
    assert_steps_as_with_no_padding(tx, js.eye(3, capacity=50), np.s_[:3], jax.jit)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["eager", "rows", "batch", "empty"])
def test_noise_in_any_layout(layout):
    x, used = {
        "eager": lambda: (js.eye(3, capacity=50), np.s_[:3]),
        "rows": lambda: (js.asarray(TABLE, sparse_ndim=1, capacity=8), np.s_[:6]),
        "batch": lambda: (jax.vmap(js.eye(3, capacity=5).__mul__)(jnp.ones(2)), np.s_[:, :3]),
        "empty": lambda: (js.asarray(0 * TABLE, capacity=1), np.s_[:0]),
    }[layout]()
    tx = optax.chain(NOISE, optax.scale_by_trust_ratio(), CLIP)
    assert_steps_as_with_no_padding(tx, x, used, (lambda f: f) if layout == "eager" else jax.jit)


@pytest.mark.slow
def test_flattened_state_stays_in_line_after_a_single_slot():
    tx, x, rest = optax.flatten(optax.sgd(0.1, momentum=0.5)), js.eye(1), np.float32([2, 3])
    actual, _ = train(on_values(tx), [x, rest], lambda p, _: p)
    expected, _ = train(tx, [np.ones((1, 1), np.float32), rest], lambda p, _: p)
    assert_same(actual, expected, tolerance=1e-5)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x - jnp.median(x),
        lambda x: x + x[::-1],
        lambda x: x - x[-1],
        lambda x: jnp.roll(x, 1),
        lambda x: x * np.linspace(0, 1, len(x), dtype="float32"),
        lambda x: jnp.where(jnp.sum(x > 0) > len(x) - 1, x, 0),
    ],
    ids=["median", "reversed", "last", "rolled", "ramp", "count"],
)
def test_using_the_order_or_number_of_slots_is_refused(f):
    x, opt = js.eye(3, capacity=50), on_values(stateless(f))
    with pytest.raises(ValueError, match="padding"):
        opt.update(x, opt.init(x))


def test_noise_is_refused_where_no_pattern_shows_the_padding():
    gradient = jax.grad(js.sum, allow_int=True)(js.eye(3, capacity=50))
    opt = on_values(optax.chain(NOISE, CLIP))
    with pytest.raises(ValueError, match="integer leaves"):
        opt.update(gradient, opt.init(gradient))


def test_a_partition_keeps_state_for_the_dense_gradient_alone():
    params = {"sparse": TABLE, "other": TABLE}

    def step(sparse_tx):
        opt = on_values(optax.partition({"a": sparse_tx, "b": optax.adam(0.1)}, LABELS))
        return train(opt, params, lambda p, i: {**p, "sparse": rows_gradient(TABLE, i)}, 1)[0]

    actual, rate = step(optax.sgd(0.1)), np.float32([0.2, 0, 0, 0, 0, 0.2])[:, None]
    assert_same(actual["sparse"], TABLE - rate * TABLE, tolerance=1e-5)
    assert_same(actual["other"], TABLE - 0.1 * np.sign(TABLE), tolerance=1e-5)
    for tx in (optax.adam(0.1), optax.adafactor(0.1, min_dim_size_to_factor=2)):
        with pytest.raises(TypeError, match="lazy_adam"):
            step(tx)
