"""Whole programs, each under `jit`, on real data where it fits."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
import scipy.sparse.csgraph

import jsparse as js
from tests.helpers import assert_equal, assert_same, random_dense


def test_pagerank(data):
    links = js.io.read(data / "matrices/wiki-Vote.mtx.gz")
    n = len(links)

    @jax.jit
    def pagerank(links):
        degree = links.sum(1)
        walk = links / degree[:, None]

        def step(state):
            rank = 0.85 * (state[0] @ walk)
            return rank + (1 - rank.sum()) / n, state[0]

        return jax.lax.while_loop(
            lambda s: abs(s[0] - s[1]).sum() > 1e-6, step, (jnp.full(n, 1 / n), jnp.zeros(n))
        )[0]

    a, expected = js.io.to_scipy(links).astype(float), np.full(n, 1 / n)
    for _ in range(200):
        expected = 0.85 * (expected / np.maximum(a.sum(1), 1)) @ a
        expected += (1 - expected.sum()) / n
    assert abs(pagerank(links) - expected).sum() < 1e-5


def test_breadth_first_levels(data):
    roads = js.io.read(data / "matrices/usroads.mtx.gz", dtype=bool)

    @jax.jit
    def levels(graph, start):
        def step(state):
            level, front, depth = state
            front = (front @ graph) & (level < 0)
            return jnp.where(front, depth, level), front, depth + 1

        front = jnp.arange(len(graph)) == start
        return jax.lax.while_loop(lambda s: s[1].any(), step, (jnp.where(front, 0, -1), front, 1))[
            0
        ]

    distance = scipy.sparse.csgraph.shortest_path(js.io.to_scipy(roads), unweighted=True, indices=7)
    assert_equal(levels(roads, 7), np.where(np.isinf(distance), -1, distance))


def test_tf_idf_with_empty_rows_and_a_mini_batch(data):
    words = js.io.read(data / "graphs/citeseer/features.mtx.gz")

    @jax.jit
    def features(counts, rows):
        weighted = counts * jnp.log(len(counts) / js.count_nonzero(counts, 0))
        unit = weighted / jnp.sqrt((weighted**2).sum(1, keepdims=True))
        return js.take(unit, rows, axis=0, capacity=4096)

    counts = js.io.to_scipy(words).toarray().astype(float)
    rows = np.r_[np.flatnonzero(counts.sum(1) == 0), 5, 5, 3000:3040]
    weighted = (counts * np.log(len(counts) / (counts != 0).sum(0)))[rows]
    assert not weighted[0].any()
    assert_same(
        features(words, rows),
        weighted / np.maximum(np.linalg.norm(weighted, axis=1, keepdims=True), 1e-30),
    )


def test_finite_element_assembly():
    n = 30
    elements = np.stack([np.arange(n - 1), np.arange(1, n)], 1)
    cells = np.stack([np.repeat(elements, 2, 1), np.tile(elements, 2)], -1).reshape(-1, 2)
    pattern = js.COO(cells, np.zeros(len(cells)), (n, n)).tocsr()
    slots, fixed, local = (
        js.locate(pattern, cells),
        np.isin(np.arange(n), [0, n - 1]),
        np.float32([[1, -1, -1, 1]]),
    )

    @jax.jit
    def assemble(stiffness):
        K = pattern.with_values(
            jnp.zeros(pattern.capacity).at[slots].add((stiffness[:, None] * local).ravel())
        )
        return K * ~fixed[:, None] + js.diags(fixed)

    stiffness = np.linspace(1, 2, n - 1, dtype=np.float32)
    expected = sp.coo_array(((stiffness[:, None] * local).ravel(), cells.T)).toarray()
    expected[fixed] = np.eye(n)[fixed]
    assert assemble(stiffness).capacity == pattern.capacity
    assert_same(assemble(stiffness), expected)


def test_prune_and_regrow_in_scan():
    dense = random_dense((8, 8), density=0.4)
    weights, moves = js.asarray(dense, format="csr"), random_dense((5, 8, 8), 1, 1)

    def step(w, scores):
        smallest = jnp.argsort(jnp.where(w.mask, abs(w.values), jnp.inf))[:3]
        w = js.retain(w, jnp.ones(w.capacity, bool).at[smallest].set(False))
        best = jax.lax.top_k(abs(scores).at[w.coords].set(0, mode="drop").ravel(), 3)[1]
        return w.at[jnp.divmod(best, 8)].set(scores.ravel()[best], capacity=w.capacity), None

    for scores in moves:
        dense.flat[np.argsort(np.where(dense != 0, abs(dense), np.inf), None)[:3]] = 0
        best = np.argsort(-abs(scores) * (dense == 0), None)[:3]
        dense.flat[best] = scores.flat[best]
    assert_same(jax.jit(lambda w: jax.lax.scan(step, w, moves)[0])(weights), dense)


TRIANGLES = """
import resource, sys, jax, jsparse as js
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
jax.numpy.ones(1).block_until_ready()
before = peak()
A = js.io.read(sys.argv[1], dtype=int)
print(jax.jit(lambda A: js.sampled_matmul(A, A, A).sum() // 6)(A), peak() - before)
"""


def test_triangles_in_little_memory(data):
    # A shell in between, since a child's peak memory starts at its parent's.
    command = [
        "sh",
        "-c",
        '"$@"; exit',
        "sh",
        sys.executable,
        "-c",
        TRIANGLES,
        data / "matrices/email-Enron.mtx.gz",
    ]
    count, memory = map(
        int, subprocess.run(command, check=True, capture_output=True).stdout.split()
    )
    assert count == 727_044
    assert 0 < memory < 200e6


def test_mttkrp(data):
    tensor = js.io.read(data / "tensors/jf17k-3.tns.gz")
    assert tensor.size > 1.5e14 and tensor.nnz == 34_544
    factors = [np.random.default_rng(0).random((n, 16), np.float32) for n in tensor.shape]
    i, j, k, m = np.asarray(tensor.indices).T
    expected = np.zeros(factors[1].shape)
    np.add.at(expected, j, factors[0][i].astype(float) * factors[2][k] * factors[3][m])
    result = jax.jit(lambda t, a, c, d: js.einsum("ijkl,ir,kr,lr->jr", t, a, c, d))(
        tensor, factors[0], *factors[2:]
    )
    assert_same(result, expected)
