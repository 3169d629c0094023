import pathlib
import tomllib

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js
from benchmarks.inputs import LIDAR
from benchmarks.libraries import programs, transformed
from benchmarks.libraries.jitting import Call, half_square, network_step, repeated, sum_of_squares

# The checkout is what gets measured, whether or not it is installed.
PROJECT = tomllib.loads((pathlib.Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
VERSION = f"{PROJECT['project']['version']} on JAX {jax.__version__}"


def to_host(result):
    if isinstance(result, list | tuple):
        return [to_host(part) for part in result]
    return js.io.to_scipy(result) if isinstance(result, js.SparseArray) else np.asarray(result)


def on(f, *names):
    """An op on the named matrices."""
    return lambda o: Call(f, *(js.asarray(getattr(o, name)) for name in names or ["a"]))


def csr(o):
    return js.asarray(o.a)


def prepared(o):
    return js.prepare(csr(o))


def coo(o):
    return csr(o).tocoo()


def exactly(f, *args):
    """`f`, which takes a capacity, at the one that its result needs."""
    capacity = f(*args, capacity=None).capacity
    return Call(lambda *args: f(*args, capacity=capacity), *args)


def transposed(a, x):
    return a.T @ x


OPS = {
    "P @ x": lambda o: repeated(js.matmul, prepared(o), o.dense(o.n)),
    "P @ X, 16": lambda o: Call(js.matmul, prepared(o), o.dense(o.n, 16)),
    "P @ X, 64": lambda o: Call(js.matmul, prepared(o), o.dense(o.n, 64)),
    "P.T @ x": lambda o: repeated(transposed, prepared(o), o.dense(o.m)),
    "P.T @ X, 16": lambda o: Call(transposed, prepared(o), o.dense(o.m, 16)),
    "P.T @ X, 64": lambda o: Call(transposed, prepared(o), o.dense(o.m, 64)),
    "A @ x": lambda o: repeated(js.matmul, csr(o), o.dense(o.n)),
    "A @ X, 16": lambda o: Call(js.matmul, csr(o), o.dense(o.n, 16)),
    "A @ X, 64": lambda o: Call(js.matmul, csr(o), o.dense(o.n, 64)),
    "A.T @ x": lambda o: repeated(transposed, csr(o), o.dense(o.m)),
    "A.T @ X, 64": lambda o: Call(transposed, csr(o), o.dense(o.m, 64)),
    "COO A @ x": lambda o: repeated(js.matmul, coo(o), o.dense(o.n)),
    "COO A @ X, 64": lambda o: Call(js.matmul, coo(o), o.dense(o.n, 64)),
    "COO A.T @ x": lambda o: repeated(transposed, coo(o), o.dense(o.m)),
    "COO A.T @ X, 64": lambda o: Call(transposed, coo(o), o.dense(o.m, 64)),
    "sampled, 64": lambda o: Call(
        lambda a, u, v: js.sampled_matmul(u, v.T, a), csr(o), o.dense(o.m, 64), o.dense(o.n, 64)
    ),
    "value and gradient": lambda o: Call(half_square(js.value_and_grad), csr(o), o.dense(o.n, 64)),
    "build": lambda o: Call(
        lambda i, v: js.COO(i, v, o.a.shape).tocsr(), np.stack(o.triplets[:2], 1), o.triplets[2]
    ),
    "add": on(js.add, "a", "other"),
    "add, same pattern": lambda o: exactly(js.add, csr(o), csr(o)),
    "CSR to CSC": on(lambda a: a.tocsc()),
    "concatenate, axis 0": on(lambda *pair: js.concatenate(pair), "a", "other"),
    "concatenate, axis 1": on(lambda *pair: js.concatenate(pair, 1), "a", "other"),
    "split, axis 0": on(lambda a: js.split(a, [a.shape[0] // 2])),
    "split, axis 1": on(lambda a: js.split(a, [a.shape[1] // 2], 1)),
    "dense to sparse": lambda o: exactly(
        lambda x, capacity: js.asarray(x, format="csr", capacity=capacity), o.corner
    ),
    "sparse @ sparse": lambda o: exactly(js.matmul, csr(o), js.asarray(o.factor)),
    "multiply": lambda o: Call(js.multiply, csr(o), js.asarray(o.a + o.other)),
    "scale rows": lambda o: Call(js.multiply, csr(o), o.dense(o.m, 1)),
    "maximum": on(js.maximum, "a", "other"),
    "compare": on(lambda a, b: a > b, "a", "other"),
    "tanh": on(js.tanh),
    "eliminate_zeros": on(js.eliminate_zeros),
    "sum, axis 0": on(lambda a: a.sum(0)),
    "sum, axis 1": on(lambda a: a.sum(1)),
    "max, axis 1": on(lambda a: a.max(1)),
    "argmax, axis 1": on(lambda a: js.argmax(a, 1)),
    "tril": on(js.tril),
    "diagonal": on(js.diagonal),
    "slice with steps": on(lambda a: a[::2, ::3]),
    "take rows": lambda o: exactly(
        lambda a, i, capacity: js.take(a, i, 0, capacity=capacity), csr(o), o.picks(o.m)
    ),
    "take columns": lambda o: exactly(
        lambda a, j, capacity: js.take(a, j, 1, capacity=capacity), csr(o), o.picks(o.n)
    ),
    "read entries": lambda o: Call(lambda a, i, j: a[i, j], csr(o), *o.triplets[:2]),
    "reshape": lambda o: Call(
        lambda a: a.reshape(2 * o.m, o.n // 2), js.asarray(o.a[:, : o.n // 2 * 2])
    ),
    "kron": lambda o: Call(js.kron, csr(o), js.eye(2, format="csr", dtype=jnp.float32)),
    "block_diag": on(lambda *pair: js.block_diag(pair), "a", "other"),
}

FUNCTIONS = {
    "add": js.add,
    "multiply": js.multiply,
    "concatenate, axis 0": lambda *pair: js.concatenate(pair),
    "concatenate, axis 1": lambda *pair: js.concatenate(pair, 1),
    "split, axis 0": lambda a: js.split(a, [a.shape[0] // 2]),
    "split, axis 1": lambda a: js.split(a, [a.shape[1] // 2], 1),
    "transpose": lambda a: a.tocsc() if a.format == "csr" else a.T,
    "tril": js.tril,
    "A @ x": js.matmul,
}


def values(result):
    if isinstance(result, list | tuple):
        return [values(part) for part in result]
    return result.values if isinstance(result, js.SparseArray) else result


def forward(op, o, format="coo"):
    matrices, dense = o.of(op)
    return Call(FUNCTIONS[op], *(js.asarray(a, format=format) for a in matrices), *dense)


def loss(op, o, transform=lambda f: f):
    def f(matrices, dense):
        return sum_of_squares(values(FUNCTIONS[op](*matrices, *dense)))

    matrices, dense = o.of(op)
    return Call(transform(f), [js.asarray(a) for a in matrices], dense)


def gradient(op, o):
    return loss(op, o, js.value_and_grad)


def revalued(op, o, batched=True):
    def f(v, matrices, dense):
        return values(FUNCTIONS[op](matrices[0].with_values(v), *matrices[1:], *dense))

    matrices, dense = o.of(op)
    operands = [js.asarray(a) for a in matrices], dense
    if batched:
        return Call(jax.vmap(f, (0, None, None)), o.value_sets, *operands)
    return Call(f, o.value_sets[-1], *operands)


TRANSFORMS = transformed(forward, gradient, revalued)


def convolution(o):
    cells, features, weight = o.voxels()
    x = js.COO(cells, features, (*LIDAR, 32))

    def layer(x, weight, table):
        return js.nn.submanifold_conv(x, weight, neighbors=table).values

    return Call(layer, x, weight, js.nn.neighbors(x, 3, submanifold=True))


def conjugate_gradients(o):
    def solve(A, b):
        options = {"rtol": 0, "maxiter": programs.CG_STEPS, "full_output": True}
        return js.linalg.solve(A, b, method="cg", **options)[0]

    a, b = o.iterative_system()
    return Call(solve, js.asarray(a), b)


def cholesky(o):
    def solve(A, b, plan):
        return js.linalg.solve(A, b, method="cholesky", plan=plan)

    a, b = o.direct_system()
    A = js.asarray(a)
    return Call(solve, A, b, js.linalg.analyze(A))


PROGRAMS = {
    "GCN step": lambda o: network_step(csr(o), *o.network()),
    "convolution": convolution,
    "CG": conjugate_gradients,
    "Cholesky": cholesky,
}
