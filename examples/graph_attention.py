"""A multi-head graph attention network, on batches of graphs of different sizes.

The task is to tell trees from rings. Padded to one shape and capacity, all batches share one program.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jsparse as js

NODES, HEADS, WIDTH = 24, 4, 8
CAPACITY = 3 * NODES


def attend(layer, graph, x):
    h = jnp.einsum("nf,fhw->nhw", x, layer["project"])
    target, source = (jnp.einsum("nhw,hw->nh", h, a) for a in layer["score"])
    rows, columns = graph.coords
    scores = js.nn.leaky_relu(graph.with_values(target[rows] + source[columns]), 0.2)
    return jax.nn.elu(js.nn.aggregate(js.nn.softmax(scores), h)).reshape(len(x), -1)


def classify(params, graph):
    degree = graph.sum(1)
    x = jax.nn.one_hot(degree.clip(max=5).astype(int), 6)
    for layer in params["layers"]:
        x = attend(layer, graph, x)
    return x.mean(0, where=degree[:, None] > 0) @ params["readout"]


def make_batch(rng, size=16):
    labels, graphs = rng.integers(0, 2, size), []
    for is_ring in labels:
        nodes = np.arange(rng.integers(6, NODES + 1))
        parents = np.roll(nodes, 1) if is_ring else (rng.random(len(nodes)) * nodes).astype(int)
        edges = np.concatenate([[nodes, parents], [parents, nodes], [nodes, nodes]], 1).T
        graphs.append(js.COO(edges, np.ones(len(edges)), (NODES, NODES), capacity=CAPACITY))
    return js.batch(graphs), labels


optimiser = optax.adam(0.02)


@jax.jit
def step(params, state, graphs, labels):
    def loss(params):
        logits = jax.vmap(classify, (None, 0))(params, graphs)
        return optax.sigmoid_binary_cross_entropy(logits, labels).mean()

    value, gradient = jax.value_and_grad(loss)(params)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(params, updates), state, value


def main():
    """Yields each step's loss."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return jnp.asarray(0.3 * rng.standard_normal(shape, np.float32))

    layers = [
        {"project": normal(n, HEADS, WIDTH), "score": normal(2, HEADS, WIDTH)}
        for n in (6, HEADS * WIDTH)
    ]
    params = {"layers": layers, "readout": normal(HEADS * WIDTH)}
    state = optimiser.init(params)
    for _ in range(60):
        params, state, value = step(params, state, *make_batch(rng))
        yield float(value)


if __name__ == "__main__":
    for i, value in enumerate(main()):
        if i % 10 == 9:
            print(f"step {i + 1}: loss {value:.4f}")
