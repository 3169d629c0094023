"""Row sharding on four virtual devices, and in two real processes."""

import dataclasses
import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jsparse as js
from examples import distributed
from tests.helpers import (
    MESHES,
    assert_allclose,
    assert_same,
    in_turn,
    make_mesh,
    random_dense,
    replace,
    sharded,
)


@in_turn(2, mesh=MESHES, shape=[(8, 12), (7, 5), (8, 12), (2, 4)])
def test_products_and_gradients(shape, mesh):
    dense, spec = random_dense(shape), P("rows" if shape == (8, 12) else None)
    S, (x, y) = sharded(dense, mesh), (random_dense((n, 3), n, 1) for n in shape[::-1])
    placed = jax.device_put((x, y), NamedSharding(mesh, spec))
    assert (S.shape, S.T.shape, S.dtype, S.nnz, S.ok) == (
        shape,
        shape[::-1],
        np.float32,
        (dense != 0).sum(),
        True,
    )

    def products(A, x, y):
        return A @ x, A.T @ y, A @ x[:, 0], y[:, 0] @ A, jax.vmap(lambda v: A @ v, 1, 1)(x)

    def loss(*args):
        return sum((out**2).sum() for out in products(*args))

    results = jax.jit(products)(S, *placed)
    dS, dx, dy = jax.jit(js.grad(loss, (0, 1, 2)))(S, *placed)
    d_values = jax.jit(jax.grad(lambda v, S: loss(S.with_values(v), x, y)))(S.values, S)
    gathered = [S.gather(), S.T.gather(), dS.gather(), S.with_values(d_values).gather()]
    if shape == (8, 12):
        assert all(
            len(out.addressable_shards[0].data) == len(out) // mesh.shape["rows"]
            for out in results[:2]
        )
    with jax.set_mesh(None):
        dA, *expected = jax.grad(loss, (0, 1, 2))(dense, x, y)
        assert_same([*results, dx, dy], [*products(dense, x, y), *expected])
        assert_same(gathered, [dense, dense.T, *[np.where(dense != 0, dA, 0)] * 2])


@in_turn(1, mesh=MESHES, n=[8, 7, 7, 8], method=["cg", "gmres", "bicgstab"])
def test_solve(n, method, mesh):
    dense, b = random_dense((n, n)), random_dense((n,), 1, 1)
    dense = dense + dense.T + n * np.eye(n, dtype=np.float32)
    f = js.value_and_grad(
        lambda S, b: js.linalg.solve(S, b, method=method, preconditioner="jacobi", rtol=1e-6).sum(),
        (0, 1),
    )
    value, (dS, db) = jax.jit(f)(sharded(dense, mesh), b)
    x, adjoint = np.linalg.solve(dense, b), np.linalg.solve(dense, np.ones(n, np.float32))
    assert_same([value, dS.gather(), db], [x.sum(), -np.outer(adjoint, x) * (dense != 0), adjoint])


def test_a_failed_block_shows_everywhere(mesh):
    S = sharded(np.eye(8, dtype=np.float32), mesh)
    status = np.array(S.blocks.status)
    status[1] = 0
    S = dataclasses.replace(
        S, blocks=replace(S.blocks, status=jax.device_put(status, S.blocks.status.sharding))
    )
    assert not S.ok
    assert np.isnan(
        [S @ np.ones(8), S.T @ np.ones(8), jax.grad(lambda x: (S @ x).sum())(np.ones(8))]
    ).all()


def test_sharding_under_jit_and_from_local_rows():
    dense, mesh = random_dense((7, 5)), make_mesh((4,))
    A, x = js.asarray(dense), np.ones(5, np.float32)
    gradient = jax.jit(js.grad(lambda A: (js.sharding.shard_rows(A, mesh, "rows") @ x).sum()))(A)
    assert_same(
        [gradient, js.sharding.from_local_rows(A, (7, 5), mesh, "rows").gather()],
        [np.float32(dense != 0), dense],
    )


def test_embedding_table_sharded_by_rows(mesh):
    table, ids = random_dense((8, 3), density=1), np.array([[7, 0], [3, 7]])
    placed = jax.device_put(table, NamedSharding(mesh, P("rows")))
    value, gradient = jax.jit(
        jax.value_and_grad(lambda t, ids: (js.nn.embedding(t, ids) ** 2).sum())
    )(placed, ids)
    assert_same(
        [value, gradient],
        [(table[ids] ** 2).sum(), 2 * table * np.bincount(ids.ravel()).astype(np.float32)[:, None]],
    )


def test_no_sparse_leaf_moves():
    n, sizes = 64, {}
    for devices in (1, 2, 4):
        mesh = make_mesh((devices,))
        S, x = (
            sharded(np.ones((n, n), np.float32), mesh),
            jax.device_put(np.ones(n, np.float32), NamedSharding(mesh, P("rows"))),
        )
        compiled = (
            jax.jit(js.grad(lambda S, x: (S.T @ (S @ x)).sum(), (0, 1))).lower(S, x).compile()
        )
        lines = re.findall(
            r"= (.*) (?:all-|collective-|reduce-scatter)[\w-]*\(", compiled.as_text()
        )
        moved = [
            np.prod([int(d) for d in dims.split(",") if d])
            for line in lines
            for dims in re.findall(r"\[([\d,]*)\]", line)
        ]
        assert devices == 1 or 0 < max(moved) <= n
        sizes[devices] = compiled.memory_analysis().argument_size_in_bytes
    assert all(sizes[devices] < 1.01 * sizes[1] / devices for devices in (2, 4))


def test_bad_input():
    mesh = make_mesh((2,))
    S = js.sharding.shard_rows(js.eye(4), mesh, "rows")
    for op, error, message in [
        (lambda: js.sharding.shard_rows(js.eye(4), mesh, "x"), ValueError, "no axis 'x'"),
        (
            lambda: js.sharding.from_local_rows(js.eye(3, 4), (4, 4), mesh, "rows"),
            ValueError,
            r"\(4, 4\), but gave \(3, 4\)",
        ),
        (lambda: S @ jnp.ones(3), ValueError, "4 rows"),
        (lambda: S + S, TypeError, "gather"),
        (lambda: js.eye(4) @ S, TypeError, "gather"),
        (lambda: np.asarray(S), TypeError, "gather"),
        (lambda: js.asarray(S), TypeError, "gather"),
        (lambda: js.max(S), TypeError, "gather"),
        (lambda: S.todense(), AttributeError, "gather"),
        (lambda: js.linalg.solve(S, np.ones(4)), TypeError, "iterative"),
    ]:
        with pytest.raises(error, match=message):
            op()


@pytest.fixture
def two_processes(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "JAX_PLATFORMS", "cpu")
    workers = distributed.start(["--save", str(tmp_path / "out.npz")])
    yield workers
    for worker in workers:
        worker.kill()
        worker.communicate()


@pytest.mark.slow
def test_two_processes(two_processes, tmp_path):
    assert [worker.wait(120) for worker in two_processes] == [0, 0]
    n, rows = distributed.N, np.arange(distributed.N)
    links, rank = (
        sp.csr_array((np.ones(3 * n), distributed.incoming_links(rows).T)),
        np.full(n, 1 / n),
    )
    for _ in range(100):
        rank = 0.85 * links @ (rank / np.maximum(links.sum(0), 1))
        rank += (1 - rank.sum()) / n
    pairs, values = distributed.heat_equation(rows)
    with np.load(tmp_path / "out.npz") as saved:
        assert_allclose(saved["rank"], rank, rtol=1e-4)
        x = scipy.sparse.linalg.spsolve(sp.csc_array((values, pairs.T)), distributed.source())
        assert np.linalg.norm(saved["x"] - x) < 41e-5 * np.linalg.norm(
            x
        )  # The condition number times rtol.
        assert saved["traffic"] == 8  # Each half of a ring needs the two ends of the other.
        alone = distributed.steady_state(js.COO(pairs, values, (n, n)))
        for name in ("by_source", "by_row"):
            error = np.linalg.norm(saved[name] - alone[name]) / np.linalg.norm(alone[name])
            assert error < 2 * 41e-5  # A gradient takes two solves.


@pytest.mark.slow
def test_the_survivor_ends_with_an_error(two_processes):
    survivor, victim = two_processes
    assert any("holds rows" in line for line in victim.stdout)
    victim.kill()
    assert survivor.wait(90) != 0


@in_turn(1, axes=[("rows",), ("other", "rows")])
def test_arrays_made_inside_shard_map_on_an_explicit_mesh(axes):
    dense, x = random_dense((4, 4)), random_dense((8,), 1, 1)

    @jax.shard_map(in_specs=P("rows"), out_specs=P("rows"), axis_names={"rows"})
    def products(x):
        made = js.eye(4), js.diags(np.diag(dense)), js.asarray(dense), js.jacobian(jnp.square)(x)
        return [*(A @ x for A in made), js.find(on_mesh)[2].sum() * x]

    with jax.set_mesh(make_mesh((2,) * len(axes), jax.sharding.AxisType.Explicit)):
        on_mesh = js.asarray(dense)
        results = jax.jit(products)(jax.device_put(x, P("rows")))
    halves = x.reshape(2, 4)
    expected = [x, halves * np.diag(dense), halves @ dense.T, 2 * x**2, dense.sum() * x]
    assert_same(results, [y.ravel() for y in expected])
