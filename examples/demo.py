"""The five founding ops and a product in one program, under `jit`, `vmap` and `grad`; then prepared products.

Usage: python examples/demo.py [MATRIX]
"""

import argparse
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental import sparse as jax_sparse

import jsparse as js

BATCH, WIDTH = 4, 16


def loss(A, weights, table, ids):
    D = js.asarray(weights, format="csr", capacity=weights.size)
    D = js.pad(D, [(0, n - k) for n, k in zip(A.shape, D.shape, strict=True)])
    left, right = js.array_split(A, 2, axis=1)
    B = js.nn.relu(js.add(js.concatenate([right, left], axis=1), A, beta=-0.5) + D)
    return ((B @ js.nn.embedding(table, ids)) ** 2).mean()


def loss_in_jax_sparse(A, weights, table, ids):
    def merged(x):
        return x.sum_duplicates(nse=x.nse, remove_zeros=False)

    D = jax_sparse.BCOO.fromdense(weights, nse=weights.size)
    # Its padding would come into range in a larger shape, but holds zeros.
    D = jax_sparse.BCOO((D.data, D.indices), shape=A.shape)
    cut = -(-A.shape[1] // 2)
    B = merged(jax_sparse.bcoo_concatenate([A[:, cut:], A[:, :cut]], dimension=1) + A * -0.5 + D)
    B = jax_sparse.BCOO((jax.nn.relu(B.data), B.indices), shape=B.shape)
    return ((B @ table[ids]) ** 2).mean()


def in_scipy(A, weights, table, batch):
    """The losses, and their gradients by the table and by the values of A, worked by hand."""
    D = sp.csr_array(weights)
    D.resize(A.shape)
    cut = -(-A.shape[1] // 2)
    B = (sp.hstack([A[:, cut:], A[:, :cut]], "csr") - 0.5 * A + D).maximum(0)
    rows, columns = A.tocoo().coords
    moved = (columns - cut) % A.shape[1]
    here, there = B[rows, columns] > 0, B[rows, moved] > 0
    results = []
    for ids in batch:
        X = table[ids]
        Y = B @ X
        dY, d_table = 2 * Y / Y.size, np.zeros_like(table)
        np.add.at(d_table, ids, B.T @ dY)
        d_values = np.einsum(
            "ek,ek->e", dY[rows], there[:, None] * X[moved] - 0.5 * here[:, None] * X[columns]
        )
        results.append(((Y**2).mean(), d_values, d_table))
    return [np.stack(part) for part in zip(*results, strict=True)]


def timed(f, *args):
    result, times = jax.block_until_ready(f(*args)), []
    while len(times) < 9 and sum(times) < 2:
        start = time.perf_counter()
        jax.block_until_ready(f(*args))
        times.append(time.perf_counter() - start)
    return result, statistics.median(times)


def compiled(value_and_grad, loss, field):
    def program(*args):
        value, (dA, d_table) = value_and_grad(loss, (0, 2))(*args)
        return value, getattr(dA, field), d_table

    return jax.jit(jax.vmap(program, in_axes=(None, None, None, 0)))


def compare_products(A, steps=20):
    """Prints the time of a power iteration on `A.T @ A`. Returns whether the results agree."""

    def step(A, x):
        x = A.T @ (A @ x)
        return x / abs(x).max()

    def by_scipy(a, x):
        for _ in range(steps):
            x = step(a, x)
        return x

    by_jax = jax.jit(lambda A, x: jax.lax.fori_loop(0, steps, lambda _, x: step(A, x), x))
    A, x = abs(A), np.ones(A.shape[1], np.float32)
    runs = {
        "jsparse, prepared": timed(by_jax, js.prepare(A), x),
        "jsparse": timed(by_jax, A, x),
        "SciPy": timed(by_scipy, js.io.to_scipy(A), x),
    }
    print(f"\n{steps} products with the matrix, and as many with its transpose:")
    return print_runs(runs)


def print_runs(runs):
    """From each library's results and time, ours first. Returns whether ours agree with SciPy's."""
    (expected, _), (_, first) = runs["SciPy"], next(iter(runs.values()))
    agreed = True
    for name, (result, took) in runs.items():
        pairs = zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True)
        error = np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
        print(
            f"  {name:24} {took * 1e3:9.2f} ms {took / first:6.1f}x   error against SciPy {error:.0e}"
        )
        agreed &= error < 1e-4 or not name.startswith("jsparse")
    return agreed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("matrix", nargs="?", help="a .mtx, .mtx.gz or .npz file")
    path = parser.parse_args().matrix
    try:
        A = (
            js.io.read(path, format="csr")
            if path
            else js.random(jax.random.key(0), (20_000, 20_000), 200_000, format="csr")
        )
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    js.show_config()
    print(f"matrix: {A}")
    if jnp.iscomplexobj(A.values):
        print("relu needs real values, so the program takes the real part.")
    A = A.real.astype(jnp.float32)
    A = A / abs(A).max()

    rng = np.random.default_rng(0)
    weights = rng.standard_normal(np.minimum(A.shape, 32), np.float32).clip(0)
    table, batch = (
        rng.random((1000, WIDTH), np.float32),
        rng.integers(0, 1000, (BATCH, A.shape[1]), np.int32),
    )
    dense = jax.device_put((weights, table, batch))
    in_jax_sparse = compiled(jax_sparse.value_and_grad, loss_in_jax_sparse, "data")
    runs = {
        "jsparse": timed(compiled(js.value_and_grad, loss, "values"), A, *dense),
        "SciPy": timed(in_scipy, js.io.to_scipy(A), weights, table, batch),
        "jax.experimental.sparse": timed(in_jax_sparse, js.io.to_bcoo(A), *dense),
    }
    print(f"\n{BATCH} losses with their gradients:")
    agreed = print_runs(runs)
    agreed &= compare_products(A)
    parser.exit(
        0 if agreed else 1, f"\njsparse {'agrees with' if agreed else 'DIFFERS from'} SciPy.\n"
    )


if __name__ == "__main__":
    main()
