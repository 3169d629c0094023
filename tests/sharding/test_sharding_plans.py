"""Halo exchange, partitioning and the ops on sharded matrices, on four virtual devices."""

import importlib.util
import pathlib
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jsparse as js
from benchmarks.sharding import compiled, embedding_step, grid, operand, received_bytes
from jsparse.sharding import _plan
from tests.helpers import (
    FORMATS,
    MESHES,
    assert_same,
    in_turn,
    make_mesh,
    random_dense,
    sharded,
)

FLAG = 8  # Devices also add up one integer, to share failure.


def banded(m, n):
    """Entries near the diagonal, a few far from it, and none on the second of four devices."""
    rows, columns = np.indices((m, n))
    keep = abs(rows * n // m - columns) <= 1
    keep[0, [-1, -4]] = keep[-1, 1] = True
    keep[-(-m // 4) : 2 * -(-m // 4)] = False
    return np.where(keep, random_dense((m, n), density=1), 0)


def is_planned(S):
    devices = len(S.values)
    return S.traffic < 0.8 * S.dtype.itemsize * S.shape[1] * (devices - 1) / devices


@in_turn(2, mesh=MESHES, shape=[(32, 48), (45, 39), (3, 41), (45, 39)])
def test_products_with_a_halo(shape, mesh):
    dense = banded(*shape)
    S, (x, y) = sharded(dense, mesh), (random_dense((n, 3), n, 1) for n in shape[::-1])
    assert is_planned(S)

    def loss(A, x, y):
        products = A @ x, A.T @ y, jax.vmap(lambda v: A @ v, 1, 1)(x)
        return sum((out**2).sum() for out in products), products

    (dS, *gradients), products = jax.jit(js.grad(loss, (0, 1, 2), has_aux=True))(S, x, y)
    found = [dS.gather(), *gradients, *products]
    with jax.set_mesh(None):
        (dA, *gradients), products = jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))(dense, x, y)
        assert_same(found, [np.where(dense != 0, dA, 0), *gradients, *products])


@pytest.mark.parametrize("per_row", [1, 3], ids=["search", "table"])
def test_a_scattered_halo(per_row):
    n, random = 400, np.random.default_rng(0)
    dense = np.float32(sum(np.eye(n, k=k) for k in range(per_row)))
    dense[random.integers(n, size=90), random.integers(n, size=90)] = 2
    S, x = sharded(dense, make_mesh((4,))), random_dense((n,), 1, 1)
    assert S._plan.columns.table.shape[1] > 16
    assert_same(jax.jit(lambda S: [S @ x, S.T @ x])(S), [dense @ x, dense.T @ x])


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (8, 8)])
def test_no_entries(shape):
    S, (y, x) = sharded(np.zeros(shape, np.float32), make_mesh((4,))), map(jnp.ones, shape)
    assert_same(jax.jit(lambda S: [S @ x, S.T @ y])(S), [0 * y, 0 * x])


@pytest.mark.parametrize("seed", range(20))
def test_a_plan_delivers_each_column(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(_plan, "MOST_RUNS", [2, 4096][seed % 2])
    monkeypatch.setattr(_plan, "_WORTH_PLANNING", np.inf)
    devices, n = random.integers(2, 9), random.integers(1, 200)
    owned, columns = -(-n // devices), [random.integers(n, size=2 * i) for i in range(devices)]
    plan = _plan.make_plan([_plan.needed_runs(c, i, owned) for i, c in enumerate(columns)], n)

    def renumber(runs):
        return {i: i + shift for start, stop, shift in runs for i in range(start, stop)}

    held = [{i: device * owned + i for i in range(owned)} for device in range(devices)]
    for step in plan.rounds:
        assert all(len(set(side)) == len(side) for side in zip(*step.pairs, strict=True))
        for sender, receiver in step.pairs:
            for place, row in renumber(plan.sent.table[sender]).items():
                if step.start <= place < step.stop:
                    held[receiver][owned + place] = held[sender][row]
    for device, needed in enumerate(columns):
        places = renumber(plan.columns.table[device])
        assert [held[device][places[column]] for column in needed] == needed.tolist()
        if seed % 2:
            assert {c for c in places if c // owned != device} <= set(needed)


@pytest.mark.parametrize(
    "make, rows", [(lambda: grid(16), 32), (lambda: js.asarray(np.ones((64, 64), np.float32)), 48)]
)
def test_traffic_is_what_the_program_receives(make, rows):
    mesh = make_mesh((4,))
    S = js.sharding.shard_rows(make(), mesh, "rows")
    for A in (S, S.T):
        program = compiled(lambda A, X: A @ X, A, operand(mesh, S.shape[0], 5))
        assert A.traffic == 4 * rows
        assert 0 <= received_bytes(program, 4) - 5 * A.traffic <= FLAG
    assert f"traffic={4 * rows} B/column, balance=1.0" in repr(S)


def test_uneven_rows_stay_sharded_between_products():
    mesh = make_mesh((4,))
    S = js.sharding.shard_rows(grid(15), mesh, "rows")
    program = compiled(lambda S, x: (S.T @ (S @ (S @ x))).sum(), S, operand(mesh, 225))
    assert received_bytes(program, 4) <= 3 * (S.traffic + FLAG) + FLAG


def test_scratch_memory_falls_with_the_devices():
    def scratch(devices):
        mesh = make_mesh((devices,))
        S, X = js.sharding.shard_rows(grid(64), mesh, "rows"), operand(mesh, 64**2, 32)
        return compiled(lambda S, X: S @ X, S, X).memory_analysis().temp_size_in_bytes

    assert scratch(4) < 0.6 * scratch(2)


def attention_layer(A, x):
    ones = jnp.ones(len(x))
    scores = js.sampled_matmul(jnp.stack([x[:, 0], ones], 1), jnp.stack([ones, x[:, 1]]), A)
    return js.nn.aggregate(js.nn.softmax(js.nn.leaky_relu(scores, 0.2)), x)


OPS = {
    "attention": attention_layer,
    "aggregate": lambda A, x: [js.nn.aggregate(A, x, reduce=how) for how in ("mean", "max")],
    "maps": lambda A, x: js.map_values(lambda v: v + x[0, 0], js.sqrt(abs(-A)) / 2) @ x,
    "scaling": lambda A, x: js.multiply(x[:, :1], (A / (2 + x[:, 1] ** 2)).T) @ x,
    "sums": lambda A, x: [js.sum(A, 1), A.sum(0, keepdims=True), A.T.sum(0), js.sum(A)],
    "diagonals": lambda A, x: [js.diagonal(A), A.diagonal(1), A.T.diagonal(1), A.diagonal(99)],
    "transposed": lambda A, x: js.nn.log_softmax(js.sampled_matmul(x, x.T**2, A.T), 0) @ x,
}


@in_turn(7, name=[*OPS, *OPS], format=["halo", "gathering"], mesh=MESHES)
def test_ops_match_one_device(name, format, mesh):
    dense = banded(30, 30) if format == "halo" else random_dense((12, 12), density=0.7)
    S, x = sharded(dense, mesh), random_dense((len(dense), 2), 1, 1)
    assert is_planned(S) == (format == "halo")

    def loss(A, x):
        results = jax.tree.leaves(OPS[name](A, x))
        return sum((out**2).sum() for out in results), results

    f = jax.jit(js.grad(loss, (0, 1), has_aux=True))
    (dS, dx), results = f(S, x)
    found = [dS.gather(), dx, *results]
    with jax.set_mesh(None):
        (dA, dx), results = f(js.asarray(dense, format="csr"), x)
        assert_same(found, [dA.todense(), dx, *results])


def test_ops_outside_jit(mesh):
    dense = banded(32, 48)
    S, rows, columns = sharded(dense, mesh), np.arange(32.0)[:, None], np.arange(48.0)
    found = [(2 * js.square(rows * S * columns)).sum(1), S.diagonal(-1), js.isnan(S).sum()]
    expected = np.float32(2 * ((rows * dense * columns) ** 2).sum(1))
    assert_same(found, [expected, dense.diagonal(-1), np.int32(0)])


@pytest.mark.slow
def test_attention_moves_only_halos():
    mesh = make_mesh((4,))
    S = js.sharding.shard_rows(grid(32), mesh, "rows")
    gradient = jax.grad(lambda x, S: (attention_layer(S, x) ** 2).sum())
    # Scores and features have two columns each, and travel forwards and back.
    assert received_bytes(compiled(gradient, operand(mesh, 1024, 2), S), 4) < 9 * S.traffic


def test_block_jacobi_inverts_the_diagonal_blocks(mesh):
    # ILU is exact for a tridiagonal block.
    dense = np.float32(4 * np.eye(15) - np.eye(15, k=1) - 2 * np.eye(15, k=-1))
    device, b = np.arange(15) // -(-15 // mesh.shape["rows"]), random_dense((15,), 1, 1)
    M = js.linalg.preconditioner(sharded(dense, mesh).T, "block_jacobi")
    assert_same(M(b), np.linalg.solve(dense.T * (device[:, None] == device), b))


@in_turn(0, mesh=MESHES[:2])
def test_block_jacobi_saves_iterations(mesh):
    with jax.set_mesh(None):
        dense = np.asarray(grid(15).todense())
    S, b, steps = sharded(dense, mesh), random_dense((225,), 1, 1), []
    for kind in ("jacobi", "block_jacobi"):
        x, info = js.linalg.solve(S, b, method="cg", preconditioner=kind, full_output=True)
        assert np.linalg.norm(dense @ np.asarray(x) - b) < 2e-5 * np.linalg.norm(b)
        steps.append(int(info.iterations))
    assert steps[1] < 0.7 * steps[0]


def test_stored_matrices_load():
    """The file has the leaves and a pickle of a matrix that was sharded with no plan."""
    stored = pickle.loads(
        (pathlib.Path(__file__).parents[1] / "fixtures/sharded.pickle").read_bytes()
    )
    dense = np.float32(np.diag(np.arange(1, 31)) + 2 * np.eye(30, k=1) - np.eye(30, k=-1))
    mesh, x = make_mesh((4,)), random_dense((30,), 1, 1)
    template = sharded(np.sign(dense), mesh)
    assert is_planned(template)
    places = {jax.tree_util.keystr(k): v for k, v in jax.tree.leaves_with_path(template)}
    assert list(places) == list(stored["leaves"])
    leaves = [jax.device_put(stored["leaves"][k], v.sharding) for k, v in places.items()]
    assert [leaf.shape for leaf in leaves] == [leaf.shape for leaf in places.values()]
    restored = jax.tree.unflatten(jax.tree.structure(template), leaves)
    pickled = jax.device_put(stored["matrix"], NamedSharding(mesh, P("rows")))
    assert_same([restored @ x, pickled @ x], [dense @ x] * 2)

    # A plan that was made for another pattern cannot serve these leaves.
    other = jax.tree.unflatten(jax.tree.structure(sharded(np.eye(30), mesh)), leaves)
    assert restored.ok
    assert not other.ok
    assert np.isnan(other @ x).all()


@pytest.fixture(params=["metis", "without"])
def method(request, monkeypatch):
    if request.param == "metis":
        pytest.importorskip("pymetis")
    else:
        find = importlib.util.find_spec
        monkeypatch.setattr(
            importlib.util,
            "find_spec",
            lambda name, *a: None if name == "pymetis" else find(name, *a),
        )


def partitioned(matrix, parts):
    """The balance, and the most rows that a part needs as a share of all the others' rows."""
    p, n = js.sharding.partition(js.asarray(matrix), parts), matrix.shape[0]
    assert sorted(p) == list(range(n))
    height, matrix = -(-n // parts), matrix[p][:, p]
    blocks = [matrix[i * height : (i + 1) * height] for i in range(-(-n // height))]
    needs = [len(np.unique(x.indices[x.indices // height != i])) for i, x in enumerate(blocks)]
    return max(x.nnz for x in blocks) * parts / max(matrix.nnz, 1), max(needs) / max(n - height, 1)


def test_partition_finds_a_shuffled_grid(method):
    shuffle = np.random.default_rng(0).permutation(31**2)
    balance, needs = partitioned(js.io.to_scipy(grid(31))[shuffle][:, shuffle], 4)
    assert balance < 1.06
    assert needs < 0.12


@pytest.mark.parametrize("n, parts, density", [(1, 3, 1), (5, 4, 0.5), (3, 8, 1), (9, 2, 0)])
def test_partition_of_small_matrices(n, parts, density, method):
    partitioned(sp.csr_array(random_dense((n, n), density=density)), parts)


@pytest.mark.slow
@pytest.mark.parametrize("name, most", [("usroads", 0.1), ("email-Enron", 0.9)])
def test_partition_of_real_graphs(name, most, method, data):
    matrix = js.io.to_scipy(js.io.read(data / f"matrices/{name}.mtx.gz"))
    balance, needs = partitioned(matrix, 8)
    assert balance < 1.15
    assert needs < most


def test_an_embedding_step_moves_only_the_batch(mesh):
    pytest.importorskip("optax")
    optimiser, ids = js.optim.lazy_adam(0.1), np.array([63, 0, 17, 63])
    step, values = (
        jax.jit(lambda *args: embedding_step(*args, optimiser)),
        random_dense((4096, 4), 1, 1),
    )
    table = jax.device_put(values, NamedSharding(mesh, P("rows")))
    program = step.lower(table, state := optimiser.init(table), ids * 65).compile()
    # The rows of the table, twice, and of the two moments, each by an all-reduce.
    assert 0 < received_bytes(program, mesh.shape["rows"]) <= 2 * 4 * values[ids].nbytes
    new, state = program(table, state, ids * 65)
    assert all(x.sharding.is_equivalent_to(table.sharding, 2) for x in (new, state[0].mu))
    expected = values.copy()  # The table may share `values`, and the program may still be running.
    expected[ids * 65] -= np.float32(0.1) * np.sign(values[ids * 65])
    assert_same(new, expected)


@pytest.mark.parametrize(
    "dims, spec", [((20, 8), P(None, "rows")), ((4, 20, 3), P("rows"))], ids=["columns", "batch"]
)
@in_turn(2, mesh=MESHES, format=FORMATS)
def test_a_plain_product_leaves_its_operand_in_place(dims, spec, format, mesh):
    dense, x = random_dense((12, 20)), random_dense(dims, 1, 1)
    with jax.set_mesh(None):
        A = js.asarray(dense, format=format)
    A, X = jax.device_put((A, x), (NamedSharding(mesh, P()), NamedSharding(mesh, spec)))
    product = compiled(lambda A, X: A @ X, A, X)
    gradient = compiled(js.grad(lambda A, X: ((A @ X) ** 2).sum() / 2, (0, 1)), A, X)
    assert received_bytes(product, 4) == 0
    assert "kernel = " in product.as_text(), "it must stay in the C++"
    assert "all-gather" not in gradient.as_text()
    y, (dA, dX) = dense @ x, gradient(A, X)
    by_entry = (y @ x.mT).reshape(-1, 12, 20).sum(0) * (dense != 0)
    assert_same([product(A, X), dX, dA.todense()], [y, dense.T @ y, by_entry])


def test_errors():
    S, x = sharded(np.eye(4, 6, dtype=np.float32), make_mesh((2,))), np.ones((4, 2))
    for op, error, message in [
        (lambda: S * np.ones((4, 6)), ValueError, r"\(4, 1\) for its rows"),
        (lambda: S * S, TypeError, "gather"),
        (lambda: js.divide(1, S), TypeError, "gather"),
        (lambda: js.add(S, 1), TypeError, "gather"),
        (lambda: js.multiply(S, 2, capacity=9), TypeError, "capacity=9"),
        (lambda: js.nn.softmax(S, 0), ValueError, "before it is sharded"),
        (lambda: js.nn.softmax(S.T), ValueError, "before it is sharded"),
        (lambda: js.nn.aggregate(S.T, x), ValueError, "before it is sharded"),
        (lambda: js.nn.aggregate(S, x), ValueError, "6 rows"),
        (lambda: js.sampled_matmul(x, x.T, S), ValueError, r"\(k, 6\)"),
        (lambda: js.sharding.partition(js.eye(4, 6), 2), ValueError, "square"),
        (lambda: js.sharding.partition(js.eye(4), 0), ValueError, "1 or more"),
        (lambda: jax.jit(lambda A: js.sharding.partition(A, 2))(js.eye(4)), TypeError, "outside"),
    ]:
        with pytest.raises(error, match=message):
            op()


@pytest.mark.parametrize("spec", [P("other", "rows"), P(None, "other"), P()], ids=str)
@pytest.mark.parametrize("wrap", [lambda A: A, js.prepare], ids=["plain", "prepared"])
def test_a_product_on_several_devices_takes_any_sharding(wrap, spec, x64):
    mesh, dense, x = (
        make_mesh((2, 2)),
        random_dense((12, 20), dtype=float),
        random_dense((20, 8), 1, 1, float),
    )
    A, X = jax.device_put(
        (wrap(js.asarray(dense)), x), (NamedSharding(mesh, P()), NamedSharding(mesh, spec))
    )
    dA, dX = jax.jit(js.grad(lambda A, X: ((A @ X) ** 2).sum() / 2, (0, 1)))(A, X)
    assert_same([dX, dA], [dense.T @ dense @ x, (dense @ x @ x.T) * (dense != 0)])
