"""`grad`, `jvp`, `vjp` and `auto_jit`."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import (
    assert_close,
    assert_same,
    each_format,
    eager_and_jit,
    failed,
    make,
    random_dense,
)


@eager_and_jit
def test_grad_of_a_mixed_tree(wrap):
    (x, dense), w = make("csr"), np.float32([1, 2, 3, 4])

    def f(scale, tree, *, shift):
        return scale * (tree["x"] @ tree["w"]).sum() + shift, -tree["x"]

    (value, aux), gradient = wrap(js.value_and_grad(f, -1, has_aux=True))(
        2.0, {"x": x, "w": w}, shift=1.0
    )
    assert_same([value, aux], [2 * (dense @ w).sum() + 1, -dense])
    assert_same([gradient["x"], gradient["w"]], [2 * (dense != 0) * w, 2 * dense.sum(0)])
    assert gradient["x"].format == "csr" and gradient["x"].capacity == x.capacity


@each_format
@eager_and_jit
def test_jvp_and_vjp(format, wrap):
    x, dense = make(format)
    t = x.with_values(x.values**2)
    assert_same(
        wrap(lambda x, t: js.jvp(js.sin, [x], [t]))(x, t), [np.sin(dense), np.cos(dense) * dense**2]
    )

    def pulled(x):
        y, pull_back, aux = js.vjp(lambda x: (x + x.T, 7), x, has_aux=True)
        return pull_back(y)[0], aux

    assert_same(wrap(pulled)(x), [2 * (dense + dense.T) * (dense != 0), 7])


def test_tangent_with_another_pattern():
    x, t = js.asarray([1.0, 0.0]), js.asarray([0.0, 1.0])
    for bad in (t, np.ones(2), js.asarray([1.0, 1.0])):
        with pytest.raises(ValueError, match="pattern"):
            js.jvp(js.sin, [x], [bad])
    with pytest.raises(ValueError, match="pattern"):
        js.vjp(js.sin, x)[1](t)
    sparse, dense = jax.jit(lambda x, t: js.jvp(lambda x: (js.sin(x), x.sum()), [x], [t])[1])(x, t)
    assert not sparse.ok and np.isnan(dense)


def test_tangent_whose_pattern_differs_only_in_its_rows():
    x, t = (js.asarray(rows, format="csr") for rows in ([[1.0], [0.0]], [[0.0], [1.0]]))
    with pytest.raises(ValueError, match="pattern"):
        js.jvp(js.sin, [x], [t])


def test_complex_gradient_follows_jax(cpu_kernels):
    (x, dense), w = make("csr", dtype=np.complex64), random_dense((4, 3), 1, 1, np.complex64)

    def f(x, w):
        return abs(x @ w).sum() + abs((x @ x).sum())

    gx, gw = jax.grad(f, (0, 1))(dense, w)
    assert_same(js.grad(f, (0, 1))(x, w), [np.where(dense != 0, gx, 0), gw])


def square_sum(dense):
    x = js.asarray(dense, format="csr")
    return (x @ x).sum()


_inner = jax.jit(square_sum)
PLACES = {
    "plain": square_sum,
    "inner jit": _inner,
    "nested": js.auto_jit(square_sum),
    "scan": lambda d: jax.lax.scan(
        lambda c, d: (c + square_sum(d), None), 0.0, jnp.stack([0 * d, d])
    )[0],
    "while": lambda d: jax.lax.while_loop(
        lambda c: c[0] < 2, lambda c: (c[0] + 1, square_sum(d * c[0])), (0, 0.0)
    )[1],
    "cond": lambda d: jax.lax.cond(d.sum() < 1e9, square_sum, lambda d: 0.0, d),
    "vmap": lambda d: jax.vmap(square_sum)(jnp.stack([0 * d, d])).sum(),
    "grad": lambda d: (jax.grad(square_sum)(d) * d).sum() / 2,
}


@pytest.mark.parametrize("place", PLACES)
def test_auto_jit(place):
    f = js.auto_jit(PLACES[place])
    for density in (0.02, 0.4):
        dense = abs(random_dense((12, 12), density=density))
        assert_same(f(dense), (dense @ dense).sum())


def test_auto_jit_under_vmap_and_grad():
    dense = abs(random_dense((2, 12, 12)))
    assert_same(jax.vmap(js.auto_jit(square_sum))(dense), (dense @ dense).sum((1, 2)))
    expected = np.where(dense[0] != 0, jax.grad(lambda d: (d @ d).sum())(dense[0]), 0)
    assert_same(jax.grad(js.auto_jit(square_sum))(dense[0]), expected)


def test_auto_jit_compiles_rarely_and_sees_integer_results():
    chex.clear_trace_counter()
    count = js.auto_jit(chex.assert_max_traces(lambda d: js.asarray(d).nnz, n=5))
    for n in range(0, 256, 3):
        assert count((np.arange(256) < n).astype(np.int32)) == n


def test_auto_jit_does_not_grow_on_nan():
    f = js.auto_jit(lambda d: js.asarray(js.asarray(d).todense().ravel()))
    assert f(np.eye(100, dtype=np.float32)).capacity == 128


@pytest.mark.parametrize(
    "outer", [jax.jit, jax.checkpoint, lambda f: lambda d: jax.lax.map(f, d[None])]
)
def test_auto_jit_refuses_to_be_staged(outer):
    with pytest.raises(TypeError, match="outermost"):
        outer(js.auto_jit(square_sum))(np.eye(2))


@eager_and_jit
def test_a_derivative_through_a_failed_array_fails(wrap, cpu_kernels):
    H, F = make("csr", 0)[0], failed(make("csr", 1)[0])

    def loss(H, F):
        return ((H + F) ** 2).sum()

    with pytest.raises(js.CapacityError):
        wrap(js.grad(loss))(H, F).check()
    for derivative in (
        js.grad(lambda H: loss(H, F)),
        js.grad(lambda H: loss(H[:2], F[:2])),
        lambda H: js.vjp(lambda H: loss(H, F), H)[1](1.0)[0],
        lambda H: js.jvp(lambda H: H * (F @ np.ones(4)), [H], [H])[1],
    ):
        assert not wrap(derivative)(H).ok
    # Neither an unused failure nor the NaN of arithmetic is one.
    assert wrap(js.grad(lambda H, F: H.sum()))(H, F).ok
    gradient = wrap(js.grad(lambda H: js.sqrt(-abs(H)).sum()))(H)
    assert gradient.ok and np.isnan(gradient.values[0])


def test_only_the_failed_members_gradient_fails():
    H, F = make("coo", 0)[0], make("coo", 1)[0]
    pair = jax.tree.map(lambda *leaves: jnp.stack(leaves), F, failed(F))
    gradients = jax.vmap(js.grad(lambda H, F: ((H + F) ** 2).sum()), (None, 0))(H, pair)
    assert gradients.ok.tolist() == [True, False]


def test_one_failed_member_fails_the_gradient_of_what_a_batch_shares():
    A = make("csr")[0]
    pair = jax.tree.map(lambda *leaves: jnp.stack(leaves), A, failed(A))

    def total(x):
        return jax.vmap(lambda A: js.nn.aggregate(A, x, reduce="max"))(pair).sum()

    assert np.isnan(jax.grad(total)(random_dense((A.shape[1], 2)))).all()


def test_auto_jit_under_debug_nans():
    A = js.eye(100)
    with jax.debug_nans(True):
        assert js.auto_jit(lambda A: A @ A)(A).nnz == 100
        with pytest.raises(FloatingPointError):
            js.auto_jit(lambda A: js.sqrt(-(A @ A)))(A)


def test_truth_value_under_eager_grad():
    def f(x):
        return x.sum() if js.asarray(x) else -x.sum()

    assert_close(jax.grad(f)(np.ones(1, np.float32)), np.ones(1, np.float32))
