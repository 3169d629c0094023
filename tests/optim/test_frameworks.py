"""A sparse weight trains in Equinox and in Flax NNX."""

import equinox as eqx
import jax
import optax
import pytest

import jsparse as js
from tests.helpers import import_nnx, make, random_dense

nnx = import_nnx()
each_layout = pytest.mark.parametrize("layout", ["coo", "csr", "bsr"])
OPTIMISERS = {
    "on_values": lambda: js.optim.on_values(optax.adam(0.05)),
    "chain": lambda: optax.chain(
        js.optim.on_values(optax.clip_by_global_norm(1)), js.optim.lazy_adam(0.05)
    ),
}
each_method = pytest.mark.parametrize("method", OPTIMISERS)


class EquinoxLayer(eqx.Module):
    weight: js.SparseArray

    def __call__(self, x):
        return x @ self.weight


class FlaxLayer(nnx.Module):
    def __init__(self, weight):
        self.weight = nnx.Param(weight)

    def __call__(self, x):
        return x @ self.weight.get_value()


def regression(layout):
    (truth, dense), inputs = make(layout), random_dense((32, 4), 1, 1)
    return 0.0 * truth, lambda layer: ((layer(inputs) - inputs @ dense) ** 2).mean()


@each_layout
@each_method
@pytest.mark.parametrize(
    ("grad", "apply", "keep"),
    [
        (eqx.filter_grad, eqx.apply_updates, eqx.is_array),
        (eqx.filter_grad, js.optim.apply_updates, eqx.is_inexact_array),
        (js.grad, js.optim.apply_updates, eqx.is_array),
    ],
    ids=["equinox", "mixed", "jsparse"],
)
@pytest.mark.slow
def test_equinox(layout, method, grad, apply, keep):
    (start, loss), opt = regression(layout), OPTIMISERS[method]()
    layer = EquinoxLayer(start)
    state = opt.init(eqx.filter(layer, keep))

    @eqx.filter_jit
    def step(layer, state):
        updates, state = opt.update(grad(loss)(layer), state, eqx.filter(layer, keep))
        return apply(layer, updates), state

    for _ in range(200):
        layer, state = step(layer, state)
    assert layer.weight.check().nnz == start.nnz and loss(layer) < 1e-6


def through_split(loss):
    def gradient(layer):
        graph, params = nnx.split(layer)
        return js.grad(lambda params: loss(nnx.merge(graph, params)))(params)

    return gradient


@each_layout
@each_method
@pytest.mark.parametrize(
    "grad", [lambda loss: nnx.grad(loss, allow_int=True), through_split], ids=["flax", "jsparse"]
)
def test_nnx_optimizer(layout, method, grad):
    start, loss = regression(layout)
    layer = FlaxLayer(start)
    optimiser = nnx.Optimizer(layer, OPTIMISERS[method](), wrt=nnx.Param)
    step = nnx.jit(lambda layer, optimiser: optimiser.update(layer, grad(loss)(layer)))
    for _ in range(200):
        step(layer, optimiser)
    assert layer.weight.get_value().check().nnz == start.nnz and loss(layer) < 1e-6


def test_nnx_state_with_our_own_updates():
    start, loss = regression("csr")
    (graph, params), opt = nnx.split(FlaxLayer(start)), js.optim.lazy_adam(0.05)
    gradient = through_split(loss)(nnx.merge(graph, params))
    updates, _ = opt.update(gradient, opt.init(params), params)
    assert updates["weight"].get_value().check().nnz == start.nnz
    assert loss(nnx.merge(graph, js.optim.apply_updates(params, updates))) < loss(FlaxLayer(start))


def test_misuse_raises():
    start, loss = regression("csr")
    layer = FlaxLayer(start)
    with pytest.raises(TypeError, match="allow_int"):
        nnx.grad(loss)(layer)
    with pytest.raises(TypeError):
        stock = nnx.Optimizer(layer, optax.adam(0.1), wrt=nnx.Param)
        stock.update(layer, nnx.grad(loss, allow_int=True)(layer))
    gradient = eqx.filter_grad(loss)(EquinoxLayer(start))
    with pytest.raises(ValueError, match="padding"):
        opt = js.optim.on_values(optax.clip_by_block_rms(1))
        opt.update(gradient, opt.init(gradient))
    with pytest.raises(ValueError, match="does not suit"):
        js.optim.apply_updates(jax.numpy.ones((4, 4)), gradient.weight)
