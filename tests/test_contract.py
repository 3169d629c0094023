"""What every op promises, checked for each row of `cases.py`.

Rows take turns at the layouts and kinds of kernel. JSPARSE_TEST_MORE=1 doubles the sample, and
JSPARSE_TEST_ALL=1 runs every combination.
"""

import functools
import os
import zlib

import chex
import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jsparse as js
from jsparse._kernels import cpu
from tests.cases import CASES, Dense
from tests.helpers import assert_same, failed, make

KERNELS = ["native", "portable"]


def sampled(turn, *, layouts=1, every=1, smooth=False, brief=False, exports=False):
    """Parametrise a check: each row, or one in `every`, at `layouts` of its layouts."""
    if not os.environ.get("JSPARSE_TEST_MORE"):
        layouts, every = 1, every * 2 if turn else every
    chosen = []
    for name, case in CASES.items():
        if (
            (smooth and not case.smooth)
            or (case.brief and not brief)
            or (exports and not case.exports)
        ):
            continue
        start = zlib.crc32(name.encode()) + turn
        if os.environ.get("JSPARSE_TEST_ALL"):
            chosen += [(name, layout, kind) for layout in case.layouts for kind in KERNELS]
        elif (start // 64 + turn) % every == 0:
            count = 1 if case.brief else min(layouts, len(case.layouts))
            chosen += [
                (
                    name,
                    case.layouts[(start + i) % len(case.layouts)],
                    KERNELS[(start // 8 + i + turn) % 2],
                )
                for i in range(count)
            ]
    return pytest.mark.parametrize("row", chosen, ids="-".join, indirect=True)


@pytest.fixture
def row(request):
    """The op, its dense reference and the layout."""
    name, layout, kind = request.param
    case = CASES[name]
    with cpu.override(kind), jax.numpy_dtype_promotion("strict"):
        reference = jax.numpy_dtype_promotion("standard")(
            lambda *xs: (case.reference or functools.partial(case.op, Dense()))(*xs)
        )
        yield functools.partial(case.op, js), jax.jit(reference), layout


def arrays(tree):
    return jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, js.SparseArray))


def densified(tree):
    return [x.todense() if isinstance(x, js.SparseArray) else x for x in arrays(tree)]


def loss(tree):
    return sum(
        (x * jnp.cos(jnp.arange(x.size, dtype=x.dtype)).reshape(x.shape)).sum()
        for x in densified(tree)
    )


@sampled(0, layouts=2, brief=True)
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


@sampled(4, every=2)
def test_eager_at_exact_capacity(row):
    op, reference, layout = row
    (x, dx), (y, dy) = (make(layout, seed, spare=False) for seed in (0, 1))
    assert_same(op(x, y), reference(dx, dy))


@sampled(5, every=3)
def test_capacity_zero(row):
    op, reference, layout = row
    x, dx = make(layout, density=0, spare=False)
    assert x.capacity == 0
    assert_same(jax.jit(op)(x, x), reference(dx, dx))


@sampled(6, every=2)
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


def dense_gradients(reference, dx, dy):
    gradients = jax.jit(jax.grad(lambda x, y: loss(reference(x, y)), (0, 1)))(dx, dy)
    return [np.where(d != 0, g, 0) for d, g in zip((dx, dy), gradients, strict=True)]


@sampled(7, smooth=True, brief=True)
def test_gradient_and_failure(row):
    op, reference, layout = row
    (x, dx), (y, dy) = make(layout, 0), make(layout, 1)

    def both(x, y):
        result = op(x, y)
        return loss(result), result

    compiled = jax.jit(js.grad(both, (0, 1), has_aux=True))
    gradients, _ = compiled(x, y)
    assert_same(gradients, dense_gradients(reference, dx, dy))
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
    "from_triplets",
    "from_compressed",
    "diags",
    "sample_dense",
    "sampled_matmul",
    "batch",
    "active_rows",
]


@sampled(8, every=3)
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


@sampled(9, smooth=True, every=3)
def test_second_derivatives_on_a_closed_over_pattern(row, x64):
    op, _, layout = row
    x, y = (make(layout, seed, dtype=np.float64, spare=False)[0] for seed in (0, 1))
    f = jax.jit(lambda u, v: densified(op(x.with_values(u), y.with_values(v))))
    with jax.numpy_dtype_promotion("standard"):
        jax.test_util.check_grads(f, (x.values, y.values), order=2, modes=["fwd", "rev"], eps=1e-6)


@sampled(10, smooth=True, every=3)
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
    expected = [dense_gradients(reference, dx, dy) for _, dx in members]
    assert_same([gx, gy], [np.stack([g for g, _ in expected]), sum(g for _, g in expected)])


@sampled(11, exports=True)
def test_exports_for_gpu_and_tpu(row):
    op, _, layout = row
    x, y = make(layout, 0)[0], make(layout, 1)[0]
    text = jax.export.export(jax.jit(op), platforms=["cpu", "cuda", "tpu"])(x, y).mlir_module()
    assert "custom_call" not in text.replace("custom_call @Sharding", "")


@sampled(12, smooth=True, every=4)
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
        [dense_gradients(reference, dx, dy) for _, dx in members],
    )
    with jax.set_mesh(mesh):
        gx, gy = jax.jit(
            js.grad(lambda xs, y: jax.vmap(lambda x: loss(op(x, y)))(xs).sum(), (0, 1))
        )(xs, y)
    assert_same([gx, gy], [np.stack([g for g, _ in expected]), sum(g for _, g in expected)])
