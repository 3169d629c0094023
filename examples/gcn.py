"""Kipf and Welling's two-layer graph convolutional network.

FOLDER has adjacency.mtx.gz, features.mtx.gz and nodes.csv (node,label,split), or folders that do.
"""

import argparse
import csv
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jsparse as js

HIDDEN, DROPOUT, DECAY, EPOCHS, WINDOW = 16, 0.5, 5e-4, 200, 10
SPLITS = ("train", "val", "test")


def load(folder):
    with open(folder / "nodes.csv", newline="", encoding="utf-8-sig") as file:
        nodes = sorted(csv.DictReader(file), key=lambda row: int(row["node"]))
    labels = np.array([int(row["label"]) for row in nodes])
    splits = {name: np.array([row["split"] == name for row in nodes]) for name in SPLITS}
    return (
        js.io.read(folder / "adjacency.mtx.gz"),
        js.io.read(folder / "features.mtx.gz"),
        labels,
        splits,
    )


def generate(nodes=1500, classes=5, words=300):
    """Communities, whose members tend to link to each other and to share words."""
    rng, labels = np.random.default_rng(0), np.arange(nodes) % classes

    def links(count, size, loyalty):
        source, target = rng.integers(0, nodes, count), rng.integers(0, size, count)
        target = np.where(
            rng.random(count) < loyalty, target // classes * classes + labels[source], target
        )
        return js.COO(np.stack([source, target], 1), np.ones(count, bool), (nodes, size)).tocsr()

    edges = links(2 * nodes, nodes, 0.7)
    splits = {name: np.digitize(np.arange(nodes), [100, 600]) == i for i, name in enumerate(SPLITS)}
    return (
        (edges | edges.T).astype(float),
        links(12 * nodes, words, 0.3).astype(float),
        labels,
        splits,
    )


def normalise(adjacency, features):
    looped = adjacency + js.eye(len(adjacency), format="csr")
    scale = looped.sum(1) ** -0.5
    # An empty row has no entry to divide by its zero sum.
    return looped * scale[:, None] * scale, features / features.sum(1, keepdims=True)


def predict(weights, A, X, key=None):
    if key is not None:
        first, second = jax.random.split(key)
        X = js.nn.dropout(first, X, DROPOUT)
    hidden = jax.nn.relu(A @ (X @ weights[0]))
    if key is not None:
        hidden *= jax.random.bernoulli(second, 1 - DROPOUT, hidden.shape) / (1 - DROPOUT)
    return A @ (hidden @ weights[1])


def loss(weights, A, X, labels, chosen, key=None):
    errors = optax.softmax_cross_entropy_with_integer_labels(
        predict(weights, A, X, key), labels.clip(0)
    )
    return errors.mean(where=chosen) + DECAY * (weights[0] ** 2).sum() / 2


optimiser = optax.adam(0.01)


@jax.jit
def step(weights, state, key, A, X, labels, splits):
    key, dropout = jax.random.split(key)
    updates, state = optimiser.update(
        jax.grad(loss)(weights, A, X, labels, splits["train"], dropout), state
    )
    weights = optax.apply_updates(weights, updates)
    return weights, state, key, loss(weights, A, X, labels, splits["val"])


def train(seed, A, X, labels, splits):
    """The test accuracy and the number of epochs."""
    key, *keys = jax.random.split(jax.random.key(seed), 3)
    shapes = [(X.shape[1], HIDDEN), (HIDDEN, int(labels.max()) + 1)]
    weights = [
        jax.nn.initializers.glorot_uniform()(k, shape)
        for k, shape in zip(keys, shapes, strict=True)
    ]
    state, losses = optimiser.init(weights), []
    for epoch in range(EPOCHS):
        weights, state, key, validation = step(weights, state, key, A, X, labels, splits)
        losses.append(float(validation))
        if epoch > WINDOW and losses[-1] > np.mean(losses[-WINDOW - 1 : -1]):
            break
    return float(jnp.mean(predict(weights, A, X).argmax(1) == labels, where=splits["test"])), len(
        losses
    )


def evaluate(name, graph, seeds):
    adjacency, features, labels, splits = jax.device_put(graph)
    A, X = normalise(adjacency, features)
    accuracies = []
    for seed in range(seeds):
        accuracy, epochs = train(seed, A, X, labels, splits)
        accuracies.append(100 * accuracy)
        print(f"{name}, seed {seed}: {accuracies[-1]:.1f}% after {epochs} epochs", flush=True)
    print(
        f"{name}: mean test accuracy {np.mean(accuracies):.1f}%, deviation {np.std(accuracies):.1f}"
    )
    return np.mean(accuracies)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=pathlib.Path, metavar="FOLDER")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    if args.folder is None:
        evaluate("generated", generate(), args.seeds)
        return
    tables = sorted(args.folder.rglob("nodes.csv"))
    if not tables:
        parser.error(f"{args.folder} has no nodes.csv")
    for table in tables:
        evaluate(table.parent.name, load(table.parent), args.seeds)


if __name__ == "__main__":
    main()
