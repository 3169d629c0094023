"""GraphSAGE on sampled minibatches. A step, with its sampling, compiles once."""

import jax
import jax.numpy as jnp
import optax

import jsparse as js

FANOUTS, STEPS = (15, 10), 60
optimiser = optax.chain(
    optax.add_decayed_weights(0.01), optax.adam(optax.cosine_decay_schedule(0.01, STEPS))
)


def initial_weights(key, sizes):
    """For each layer, a matrix for a node's own features and one for its neighbours'."""
    glorot = jax.nn.initializers.glorot_uniform(batch_axis=0)
    keys = jax.random.split(key, len(sizes) - 1)
    return [glorot(key, (2, m, n)) for key, m, n in zip(keys, sizes, sizes[1:], strict=False)]


def sample(key, A, seeds):
    first, second = jax.random.split(key)
    near = js.graph.sample_neighbors(first, A, seeds, FANOUTS[0])
    # The first layer is needed at the seeds and at their neighbours.
    nodes = jnp.concatenate([seeds, near.indices])
    return nodes, near, js.graph.sample_neighbors(second, A, nodes, FANOUTS[1])


def logits(weights, features, nodes, near, far):
    (own, others), (own_out, others_out) = weights
    inputs = features.at[nodes].get(mode="fill", fill_value=0)
    hidden = jax.nn.relu(inputs @ own + js.nn.aggregate(far, features, reduce="mean") @ others)
    # After the seeds, `hidden` has a row for each slot of `near`.
    seeds, slots = jnp.split(hidden, [len(near)])
    means = js.nn.embedding_bag(slots, jnp.arange(len(slots)), indptr=near.indptr, mode="mean")
    return seeds @ own_out + means @ others_out


def learn(weights, state, features, labels, batch):
    def loss(weights):
        scores = logits(weights, features, *batch)
        return optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()

    updates, state = optimiser.update(jax.grad(loss)(weights), state, weights)
    return optax.apply_updates(weights, updates), state


@jax.jit
def step(key, weights, state, A, features, labels, train):
    pick, draw = jax.random.split(key)
    seeds = jax.random.choice(pick, train, (64,))
    return learn(weights, state, features, labels[seeds], sample(draw, A, seeds))


@jax.jit
def predict(weights, A, features):
    """With every neighbour, for all nodes."""
    hidden = features
    for own, others in weights:
        out = hidden @ own + js.nn.aggregate(A, hidden @ others, reduce="mean")
        hidden = jax.nn.relu(out)
    return out.argmax(1)


def train(key, A, features, labels, nodes):
    weights = initial_weights(key, (features.shape[1], 64, int(labels.max()) + 1))
    state = optimiser.init(weights)
    for i in range(STEPS):
        weights, state = step(
            jax.random.fold_in(key, i), weights, state, A, features, labels, nodes
        )
    return weights
