"""What every op promises, checked for each row of `cases.py`.

A check runs on a sample of the rows, each at one layout and kind of kernel, which
JSPARSE_TEST_SEED chooses. JSPARSE_TEST_ALL=1 runs every combination, and JSPARSE_KERNELS
picks one kind.
"""

import functools
import os
import random

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jsparse as js
from jsparse._kernels import choice
from tests import helpers
from tests.cases import CASES, Dense
from tests.helpers import assert_same, failed

KERNELS = os.environ["JSPARSE_TEST_KERNELS"].split()
make = functools.cache(helpers.make)  # No check changes its inputs.


def sampled(*, every=1, smooth=False, brief=False, exports=False):
    """Parametrise a check over one in `5 * every` of the rows that it applies to."""
    rows = {
        name: [(name, layout, kind) for layout in case.layouts for kind in KERNELS]
        for name, case in CASES.items()
        if (case.smooth or not smooth)
        and (brief or not case.brief)
        and (case.exports or not exports)
    }

    def parametrise(check):
        if os.environ.get("JSPARSE_TEST_ALL"):
            chosen = [each for row in rows.values() for each in row]
        else:
            rng = random.Random(f"{os.environ['JSPARSE_TEST_SEED']} {check.__name__}")
            chosen = [
                rng.choice(row) for row in rng.sample([*rows.values()], len(rows) // (5 * every))
            ]
        return pytest.mark.parametrize("row", chosen, ids="-".join, indirect=True)(check)

    return parametrise


class Reference:
    """A row's dense op and its gradients, compiled once for all layouts and kinds of kernel."""

    def __init__(self, case):
        op = jax.numpy_dtype_promotion("standard")(
            lambda *xs: (case.reference or functools.partial(case.op, Dense()))(*xs)
        )
        self._op = jax.jit(op)
        self._gradients = jax.jit(jax.grad(lambda x, y: loss(op(x, y)), (0, 1)))

    def __call__(self, dx, dy):
        with choice.override(None), jax.default_matmul_precision("highest"):
            return self._op(dx, dy)

    def gradients(self, dx, dy):
        with choice.override(None), jax.default_matmul_precision("highest"):
            gradients = self._gradients(dx, dy)
        return [np.where(d != 0, g, 0) for d, g in zip((dx, dy), gradients, strict=True)]


@functools.lru_cache(1)  # The cases of a row run one after another.
def reference_for(name):
    return Reference(CASES[name])


@pytest.fixture
def row(request):
    """The op, its dense reference and the layout."""
    name, layout, kind = request.param
    with choice.override(kind), jax.numpy_dtype_promotion("strict"):
        yield functools.partial(CASES[name].op, js), reference_for(name), layout


def arrays(tree):
    return jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, js.SparseArray))


def densified(tree):
    return [x.todense() if isinstance(x, js.SparseArray) else x for x in arrays(tree)]


def loss(tree):
    return sum(
        (x * jnp.cos(jnp.arange(x.size, dtype=x.dtype)).reshape(x.shape)).sum()
        for x in densified(tree)
    )


@sampled(brief=True)
def test_one_trace_serves_any_nnz_with_nan_padding(row):
    op, reference, layout = row
    chex.clear_trace_counter()
    compiled = jax.jit(chex.assert_max_traces(lambda x, y: op(x, y), n=1))
    for densities in [(0.5, 0.5), (0.75, 0.2), (0, 0.5), (0, 0)]:
        (x, dx), (y, dy) = (make(layout, seed, density) for seed, density in enumerate(densities))
        result = compiled(x, y)
        assert_same(result, reference(dx, dy))
    for out in arrays(result):
        if isinstance(out, js.SparseArray):
            padding = np.asarray(out.values)[~np.asarray(out.mask)]
            assert not padding.any() or np.isnan(padding).all()  # NaN if the leaf passed through.


@sampled(every=4)
def test_eager_at_exact_capacity(row):
    op, reference, layout = row
    (x, dx), (y, dy) = (make(layout, seed, spare=False) for seed in (0, 1))
    assert_same(op(x, y), reference(dx, dy))


@sampled(every=6)
def test_capacity_zero(row):
    op, reference, layout = row
    x, dx = make(layout, density=0, spare=False)
    assert x.capacity == 0
    assert_same(jax.jit(op)(x, x), reference(dx, dx))


@sampled(every=4)
def test_vmap_over_values_pattern_and_both(row):
    op, reference, layout = row
    members = [make(layout, seed) for seed in (2, 3)]
    xs, (y, dy) = (
        jax.tree.map(lambda *leaves: np.stack(leaves), *(x for x, _ in members)),
        make(layout, 1),
    )
    first, shared = members[0][0], np.nan_to_num(members[0][0].values, nan=0.1)

    def all_three(xs, first, y):
        return (
            jax.vmap(lambda v: op(first.with_values(v), y))(
                jnp.stack([first.values, 0.5 * first.values])
            ),
            jax.vmap(lambda x: op(x.with_values(shared), y))(xs),
            jax.vmap(op, (0, None))(xs, y),
        )

    results = jax.jit(all_three)(xs, first, y)
    for i, (x, dx) in enumerate(members):
        inputs = [members[0][1] / (1 + i), x.with_values(shared).todense(), dx]
        for result, dense in zip(results, inputs, strict=True):
            assert_same(
                jax.tree.map(lambda leaf, i=i: np.asarray(leaf)[i], result), reference(dense, dy)
            )


@sampled(every=2, smooth=True, brief=True)
def test_gradient_and_failure(row):
    op, reference, layout = row
    (x, dx), (y, dy) = make(layout, 0), make(layout, 1)

    def both(x, y):
        result = op(x, y)
        return loss(result), result

    compiled = jax.jit(js.grad(both, (0, 1), has_aux=True))
    gradients, _ = compiled(x, y)
    assert_same(gradients, reference.gradients(dx, dy))
    for gradient in gradients:
        assert not np.asarray(gradient.values)[~np.asarray(gradient.mask)].any()
    gradients, result = compiled(failed(x), y)
    assert np.isnan(gradients[0].values).all()
    assert all(np.isnan(out).all() for out in densified(result)[:1] if not takes_raw_arrays(op))


def takes_raw_arrays(op):
    return op.func in [CASES[name].op for name in RAW]


# These rows go through dense arrays or leaves, which carry NaN but no status.
RAW = [
    "from_dense",
    "from_dense_csc",
    "top_k_dense",
    "from_triplets",
    "from_compressed",
    "diags",
    "sample_dense",
    "sample_dense_row",
    "sampled_matmul",
    "batch",
    "active_rows",
]


@sampled(every=6)
def test_failure_is_passed_on(row):
    op, _, layout = row
    x, y = failed(make(layout, 0)[0]), failed(make(layout, 1)[0])
    for out in arrays(jax.jit(op)(x, y)):
        if not isinstance(out, js.SparseArray):
            assert out.dtype != np.float32 or np.isnan(out).all()
        elif takes_raw_arrays(op):
            assert np.isnan(out.values).any()
        else:
            assert not np.asarray(out.ok).any()
            assert out.dtype != np.float32 or np.isnan(out.values).all()
            with pytest.raises(js.CapacityError):
                out.check()


def check_two_derivatives(f, *args, eps=1e-6):
    """Compare both modes, and each applied to each, with finite differences.

    `jax.test_util.check_grads` does so with about fifteen programs, and this with one.
    """
    rng = np.random.default_rng(0)

    def like(tree):
        return jax.tree.map(lambda x: rng.standard_normal(x.shape).astype(x.dtype), tree)

    def dot(xs, ys):
        return sum(map(np.vdot, jax.tree.leaves(xs), jax.tree.leaves(ys)))

    def first(args, tangents):
        out, pull = jax.vjp(f, *args)
        return jax.jvp(f, args, tangents), pull(out), out

    @jax.jit
    def second(point, direction, weights):
        out, pull = jax.vjp(first, *point)
        return f(*point[0]), out, pull(weights), *jax.jvp(first, point, direction)

    def run(step, weights):
        moved = jax.tree.map(lambda x, d: np.asarray(x) + step * d, point, direction)
        return jax.tree.map(np.asarray, second(moved, direction, weights))

    point = (args, args)
    direction, out = like(point), jax.eval_shape(f, *args)
    weights = like(((out, out), args, out))
    plain, pulled_out, _, pushed_out, pushed = run(0, weights)
    numerical = jax.tree.map(
        lambda a, b: (a - b) / (2 * eps), run(eps, weights)[1], run(-eps, weights)[1]
    )
    assert_same([pushed_out[0][0], pushed_out[2]], [plain, plain], tolerance=1e-5)
    assert_same(pulled_out, pushed_out, tolerance=1e-5)
    assert_same(pushed, numerical, tolerance=1e-5)
    # One result at a time, so that a large derivative cannot hide the error in a small one.
    leaves, tree = jax.tree.flatten(weights)
    for i in range(len(leaves)):
        only = tree.unflatten([w * (i == j) for j, w in enumerate(leaves)])
        assert_same(dot(run(0, only)[2], direction), dot(numerical, only), tolerance=1e-5)


@sampled(every=6, smooth=True)
def test_second_derivatives_on_a_closed_over_pattern(row, x64):
    op, _, layout = row
    x, y = (make(layout, seed, dtype=np.float64, spare=False)[0] for seed in (0, 1))
    f = jax.jit(lambda u, v: densified(op(x.with_values(u), y.with_values(v))))
    with jax.numpy_dtype_promotion("standard"):
        check_two_derivatives(f, x.values, y.values)


@sampled(every=6, smooth=True)
def test_gradient_under_shard_map(row):
    op, reference, layout = row
    members, (y, dy) = [make(layout, seed) for seed in (2, 3)], make(layout, 1)
    xs = jax.tree.map(lambda *leaves: np.stack(leaves), *(x for x, _ in members))
    mesh = jax.make_mesh(
        (2,), ("d",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")[:2]
    )

    @jax.shard_map(mesh=mesh, in_specs=(P("d"), P()), out_specs=P())
    def total(xs, y):
        return jax.lax.psum(loss(op(jax.tree.map(lambda leaf: leaf[0], xs), y)), "d")

    gx, gy = jax.jit(js.grad(total, (0, 1)))(xs, jax.tree.map(np.asarray, y))
    expected = [reference.gradients(dx, dy) for _, dx in members]
    assert_same([gx, gy], [np.stack([g for g, _ in expected]), sum(g for _, g in expected)])


@sampled(brief=True, exports=True)
def test_exports_for_gpu_and_tpu(row):
    op, _, layout = row
    x, y = make(layout, 0)[0], make(layout, 1)[0]
    text = jax.export.export(jax.jit(op), platforms=["cpu", "cuda", "tpu"])(x, y).mlir_module()
    assert "custom_call" not in text.replace("custom_call @Sharding", "")


@sampled(every=8, smooth=True)
@pytest.mark.parametrize("mode", ["Auto", "Explicit"])
def test_batch_sharded_over_devices(row, mode):
    op, reference, layout = row
    members, (y, dy) = [make(layout, seed) for seed in (2, 3)], make(layout, 1)
    mesh = jax.make_mesh(
        (2,), ("d",), (getattr(jax.sharding.AxisType, mode),), devices=jax.devices("cpu")[:2]
    )
    xs = jax.device_put(
        jax.tree.map(lambda *leaves: np.stack(leaves), *(x for x, _ in members)),
        jax.NamedSharding(mesh, P("d")),
    )
    y, expected = (
        jax.tree.map(np.asarray, y),
        [reference.gradients(dx, dy) for _, dx in members],
    )
    with jax.set_mesh(mesh):
        gx, gy = jax.jit(
            js.grad(lambda xs, y: jax.vmap(lambda x: loss(op(x, y)))(xs).sum(), (0, 1))
        )(xs, y)
    assert_same([gx, gy], [np.stack([g for g, _ in expected]), sum(g for _, g in expected)])
