"""A recommender with a huge embedding table, ragged bags, a dense head and a sparse one.

It is saved with Orbax halfway, restored, and checked to continue identically.
"""

import argparse
import functools
import pathlib
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp

import jsparse as js

WIDTH, BAGS, MOST_IDS, STEPS = 8, 256, 2048, 60
optimiser = optax.chain(
    js.optim.on_values(optax.clip_by_global_norm(1.0)), js.optim.lazy_adam(0.03)
)


def make_batch(step, rows):
    """Each user's items, and whether most of them are even."""
    rng = np.random.default_rng(step)
    indptr = np.cumulative_sum(rng.integers(1, MOST_IDS // BAGS + 1, BAGS), include_initial=True)
    ids = rng.zipf(1.5, MOST_IDS) % rows * 7919 % rows
    even = np.add.reduceat(ids[: indptr[-1]] % 2 == 0, indptr[:-1]) / np.diff(indptr)
    return ids, indptr, even > 0.5


def initial(rows):
    keys = jax.random.split(jax.random.key(0), 3)
    params = {
        "table": 0.01 * jax.random.normal(keys[0], (rows, WIDTH)),
        "mix": js.random(keys[1], (WIDTH, 32), 96, format="csr"),
        "head": 0.1 * jax.random.normal(keys[2], (32,)),
    }
    return params, optimiser.init(params)


@functools.partial(jax.jit, donate_argnums=0)
def train(carry, ids, indptr, labels):
    def loss(params):
        users = js.nn.embedding_bag(params["table"], ids, indptr=indptr, mode="mean")
        return optax.sigmoid_binary_cross_entropy(
            jnp.tanh(users @ params["mix"]) @ params["head"], labels
        ).mean()

    params, state = carry
    value, gradient = js.value_and_grad(loss)(
        {**params, "table": js.nn.active_rows(params["table"], ids)}
    )
    updates, state = optimiser.update(gradient, state, params)
    return (js.optim.apply_updates(params, updates), state), value


def run(carry, steps, rows):
    losses = []
    for step in steps:
        carry, value = train(carry, *make_batch(step, rows))
        losses.append(float(value))
        if step % 10 == 9:
            print(f"step {step + 1}: loss {losses[-1]:.4f}", flush=True)
    return carry, losses


def main(rows):
    """The losses of the first half, of the second, and of the second again from the checkpoint."""
    carry, before = run(initial(rows), range(STEPS // 2), rows)
    with tempfile.TemporaryDirectory() as folder, ocp.StandardCheckpointer() as checkpointer:
        path = pathlib.Path(folder, "halfway")
        checkpointer.save(path, carry)
        checkpointer.wait_until_finished()
        carry, after = run(carry, range(STEPS // 2, STEPS), rows)
        restored = checkpointer.restore(path, carry)
    return before, after, run(restored, range(STEPS // 2, STEPS), rows)[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    _, after, again = main(parser.parse_args().rows)
    parser.exit(
        after != again, f"The restored run {'is identical' if after == again else 'DIFFERS'}.\n"
    )
