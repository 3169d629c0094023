"""A message-passing network that classifies small graphs by the features of their edges.

Each graph is like a molecule, with bonds of three kinds. It is positive if two bonds of the first kind
meet at an atom. `js.graph.pack` gives every minibatch one shape, so a single program is compiled.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jsparse as js

KINDS, WIDTH, LAYERS = 3, 64, 3
BATCH, NODES, CAPACITY = 32, 1024, 2048


def make_graph(rng):
    """A random tree with an edge each way for each bond, and its label."""
    size = rng.integers(10, 41)
    children = np.arange(1, size)
    parents = (rng.random(size - 1) * children).astype(int)
    edges = np.concatenate([[children, parents], [parents, children]], 1).T
    kinds = np.tile(rng.choice(KINDS, size - 1, p=[0.14, 0.43, 0.43]), 2)
    features = np.eye(KINDS, dtype=np.float32)[kinds]
    label = np.bincount(edges[kinds == 0, 0], minlength=1).max() > 1
    return js.COO(edges, features, (size, size, KINDS)), label


def initial_weights(rng):
    def normal(*shape):
        return jnp.asarray(rng.standard_normal(shape, np.float32) / shape[0] ** 0.5)

    layers = [
        {
            "bond": normal(KINDS, WIDTH),
            "sender": normal(WIDTH, WIDTH),
            "update": normal(WIDTH, WIDTH),
        }
        for _ in range(LAYERS)
    ]
    return {
        "atom": normal(1, WIDTH),
        "layers": layers,
        "readout": 0.01 * normal(WIDTH),
        "bias": jnp.zeros((), np.float32),
    }


def pass_messages(layer, A, h):
    """Each node sums its neighbours' features, times filters that their bonds give."""
    filters = js.map_values(lambda bond: jnp.tanh(bond @ layer["bond"]), A)
    return h + jnp.tanh(js.nn.aggregate(filters, h @ layer["sender"]) @ layer["update"])


def classify(weights, A, ids):
    """A logit for each graph. The ids of spare nodes are out of range, so pooling drops them."""
    h = jnp.tile(weights["atom"], (len(ids), 1))
    for layer in weights["layers"]:
        h = pass_messages(layer, A, h)
    return jax.ops.segment_sum(h, ids, BATCH) @ weights["readout"] + weights["bias"]


optimiser = optax.adam(0.002)


def training_step(model):
    @jax.jit
    def step(weights, state, graphs, labels):
        def loss(weights):
            logits = model(weights, *graphs)
            return optax.sigmoid_binary_cross_entropy(logits, labels).mean(), logits

        gradient, logits = jax.grad(loss, has_aux=True)(weights)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(weights, updates), state, ((logits > 0) == labels).mean()

    return step


def main(count=2048, epochs=10):
    """Yields each epoch's accuracy."""
    rng = np.random.default_rng(0)
    graphs, labels = zip(*(make_graph(rng) for _ in range(count)), strict=True)
    weights, step = initial_weights(rng), training_step(classify)
    state = optimiser.init(weights)
    for _ in range(epochs):
        accuracies = []
        for chosen in rng.permutation(count).reshape(-1, BATCH):
            packed = js.graph.pack([graphs[i] for i in chosen], nodes=NODES, capacity=CAPACITY)
            weights, state, accuracy = step(weights, state, packed, np.take(labels, chosen))
            accuracies.append(accuracy)
        yield np.mean(accuracies)


if __name__ == "__main__":
    for epoch, accuracy in enumerate(main(), 1):
        print(f"epoch {epoch}: accuracy {accuracy:.1%}")
