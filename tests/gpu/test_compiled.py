"""The programs that an H100 would run. `make gpu-check` runs this; `make test` does not."""

import functools

import jax
import jax.numpy as jnp
import pytest

import jsparse as js
from benchmarks.inputs import narrow, poisson, power_law
from jsparse._kernels.runtime import choice
from tests.gpu import h100

ROWS, ENTRIES, WIDTH = 10**6, 10**7, 64
Type = jax.ShapeDtypeStruct


def build(pairs, values, format="csr"):
    return js.asarray(js.COO(pairs, values, (ROWS, ROWS)), format=format)


TRIPLETS = Type((ENTRIES, 2), "int32"), Type((ENTRIES,), "float32")
COO, CSR = (jax.eval_shape(functools.partial(build, format=f), *TRIPLETS) for f in ("coo", "csr"))
x, X, IDS = Type((ROWS,), "float32"), Type((ROWS, WIDTH), "float32"), Type((ROWS,), "int32")
BLOCKS = jax.eval_shape(lambda A: A.tobsr(32, capacity=ENTRIES // 1024), CSR)
VOXELS = Type((10**5, 4), "int32"), Type((10**5, 32), "float32")
GRID = jax.eval_shape(lambda *entries: js.COO(*entries, (1, 41, 1600, 1408, 32)), *VOXELS)
DENSE, POINTS = Type((1000, 10**4), "float32"), Type((ROWS, 3), "float32")
X8, FILTERS = (
    Type((ROWS, 8), "float32"),
    jax.eval_shape(lambda A: A.with_values(jnp.ones((ENTRIES, 8))), CSR),
)
largest = functools.partial(js.nn.aggregate, reduce="max")


def convolve(x, weight, groups=1):
    return js.nn.submanifold_conv(x, weight, groups=groups).values


def sample_by_weight(A, nodes):
    return js.graph.sample_neighbors(jax.random.key(0), A, nodes, 10, weighted=True)


def radial_layer(A, W):
    return js.map_values(lambda r: jnp.sin(jnp.arange(8) * r) / r @ W, A).values


def gradient(f):
    return js.grad(lambda A, X: (f(A, X) ** 2).sum(), (0, 1))


# A function, its arguments, and the most loops and temporary bytes for each entry.
PROGRAMS = {
    "A @ x": (js.matmul, [CSR, x], 0, 16),
    "A @ X": (js.matmul, [CSR, X], 0, 16),
    "A.T @ X": (lambda A, X: A.T @ X, [CSR, X], 0, 16),
    "COO A @ x": (js.matmul, [COO, x], 0, 16),
    "COO A @ X": (js.matmul, [COO, X], 0, 16),
    "sampled_matmul": (lambda A, U, V: js.sampled_matmul(U, V.T, A), [CSR, X, X], 0, 16),
    "softmax": (js.nn.softmax, [CSR], 0, 16),
    "gradient of A @ X": (gradient(js.matmul), [CSR, X], 0, 64),
    "aggregate max": (largest, [CSR, X], 0, 64),
    "build": (build, TRIPLETS, 0, 64),
    "concatenate rows": (lambda *pair: js.concatenate(pair), [CSR, CSR], 0, 64),
    "concatenate columns": (lambda *pair: js.concatenate(pair, 1), [CSR, CSR], 0, 64),
    "split rows": (lambda A: js.split(A, 2), [CSR], 0, 32),
    "split columns": (lambda A: js.split(A, 2, 1), [CSR], 0, 32),
    "tocsc": (lambda A: A.tocsc(), [CSR], 0, 48),
    "add": (js.add, [CSR, CSR], 0, 96),
    "COO add": (js.add, [COO, COO], 0, 96),
    "A @ B": (functools.partial(js.matmul, capacity=10 * ENTRIES), [CSR, CSR], 2, 800),
    "solve_triangular": (js.linalg.solve_triangular, [CSR, x], 1, 64),
    "take rows": (lambda A, ids: js.take(A, ids, 0, capacity=ENTRIES), [COO, IDS], 0, 64),
    "argmax": (lambda A: js.argmax(A, 0), [CSR], 0, 64),
    "einsum": (functools.partial(js.einsum, "ij,jr,ir->ir"), [COO, X, X], 0, 64),
    "gradient of aggregate max": (gradient(largest), [CSR, X], 0, 144),
    "gradient of BSR @ X": (gradient(js.matmul), [BLOCKS, X], 0, 64),
    "gradient of submanifold_conv": (
        gradient(convolve),
        [GRID, Type((3, 3, 3, 32, 32), "float32")],
        3,
        16,
    ),
    "top_k": (lambda A: js.top_k(A, 3, axis=1), [CSR], 0, 64),
    "top_k of a dense array": (lambda x: js.top_k(x, 16, axis=1, by="value"), [DENSE], 0, 64),
    "matmul top_k": (functools.partial(js.matmul, top_k=10), [CSR, CSR], 2, 160),
    "radius_graph": (lambda x: js.graph.radius_graph(x, 0.01, capacity=ENTRIES), [POINTS], 1, 160),
    "knn_graph": (lambda x: js.graph.knn_graph(x, 10), [POINTS], 1, 64),
    "weighted sample_neighbors": (sample_by_weight, [CSR, IDS], 1, 128),
    "gradient of map_values": (gradient(radial_layer), [CSR, Type((8, 1), "float32")], 0, 64),
    "gradient of aggregate by channel": (gradient(js.nn.aggregate), [FILTERS, X8], 0, 32),
    "gradient of a depthwise convolution": (
        gradient(functools.partial(convolve, groups=32)),
        [GRID, Type((3, 3, 3, 1, 32), "float32")],
        3,
        16,
    ),
    "gradient of max_pool": (js.grad(lambda x: js.nn.max_pool(x, 2).values.sum()), [GRID], 0, 16),
    "avg_pool": (lambda x: js.nn.avg_pool(x, 2), [GRID], 0, 16),
    "generative conv_transpose": (
        functools.partial(js.nn.conv_transpose, stride=2),
        [GRID, Type((2, 2, 2, 32, 32), "float32")],
        1,
        32,
    ),
    "components": (js.graph.connected_components, [CSR], 2, 32),
    # One of its loops is for negative weights, and only one of the two runs.
    "shortest_path": (lambda A: js.graph.shortest_path(A, 0), [CSR], 2, 32),
    "minimum_spanning_tree": (js.graph.minimum_spanning_tree, [CSR], 3, 64),
    "pagerank": (js.graph.pagerank, [CSR], 1, 64),
    "CG": (functools.partial(js.linalg.solve, method="cg"), [CSR, x], 2, 24),
    "min_plus": (functools.partial(js.matmul, semiring="min_plus"), [CSR, X], 0, 64),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_suits_a_gpu(name):
    f, types, loops, bytes_per_entry = PROGRAMS[name]
    program = h100.inspect(f, *types)
    print(f"{name}: {program.loops} loops, {program.temporary_bytes / ENTRIES:.1f} bytes per entry")
    assert program.comparison_sorts == 0
    assert program.loops <= loops
    assert program.temporary_bytes <= bytes_per_entry * ENTRIES


@pytest.mark.parametrize("columns", [(), (WIDTH,)], ids=["x", "X"])
def test_a_prepared_product_has_no_scatter(columns):
    a = narrow(power_law(ENTRIES // 10))
    with choice.override("accelerator"):
        P = js.prepare(js.asarray(a))
    f = jax.grad(lambda x, P: ((P @ x) ** 2).sum())
    program = h100.inspect(f, Type((a.shape[1], *columns), "float32"), jax.eval_shape(lambda: P))
    print(f"prepared {columns}: {program.temporary_bytes / a.nnz:.1f} bytes per entry")
    assert (program.loops, program.comparison_sorts, program.scatters) == (0, 0, 0)
    assert program.temporary_bytes <= (16 + 2 * sum(columns)) * a.nnz


def test_the_inspection_sees_loops_sorts_and_scatters():
    def f(a, b):
        return jax.lax.fori_loop(0, a[0], lambda _, b: jnp.sin(b), b), jnp.lexsort([a, a // 3])

    assert h100.inspect(f, IDS, x)[:2] == (1, 1)
    assert h100.inspect(js.matmul, CSR, x).scatters > 0


def test_cholesky_has_loops_by_size_of_front_and_none_by_row():
    A = js.asarray(poisson(100, 2), dtype="float32")
    plan = js.linalg.analyze(A)
    f = js.grad(lambda A, plan: js.linalg.slogdet(A, method="cholesky", plan=plan)[1])
    program = h100.inspect(f, *jax.eval_shape(lambda: (A, plan)))
    print(
        f"slogdet: {program.loops} loops, {program.temporary_bytes / plan.nnz:.0f} bytes per entry"
    )
    assert program.comparison_sorts == 0
    # Three walks, each over the levels, and within a level over each bucket and its row search.
    assert program.loops <= 3 * (1 + 2 * len(plan.tree.buckets))


@pytest.mark.parametrize("kind", ["lu", "ldl"])
def test_static_pivots_have_no_loop_by_row(kind):
    A = js.asarray(poisson(100, 2), dtype="float32")
    plan = js.linalg.analyze(A, kind=kind)
    f = js.grad(lambda A, plan: js.linalg.slogdet(A, plan=plan)[1])
    # The way back to the host cannot be lowered with no card, and an export leaves it out.
    exported = jax.export.export(jax.jit(f), platforms=["cuda"])(A, plan)
    program = h100.inspect(exported.call, *jax.eval_shape(lambda: (A, plan)))
    print(
        f"{kind}: {program.loops} loops, {program.temporary_bytes / plan.nnz:.0f} bytes per entry"
    )
    assert program.comparison_sorts == 0
    # As for Cholesky, with the substitutions that test the factors.
    assert program.loops <= 8 * (1 + 2 * len(plan.tree.buckets))
