import numpy as np
import scipy
import scipy.sparse as sp
import scipy.sparse.linalg

from benchmarks import inputs
from benchmarks.libraries import programs, transformed

VERSION = scipy.__version__


def to_host(result):
    return result


def call(f, *args):
    return lambda: f(*args)


def repeated(f, a, x):
    def loop():
        for _ in range(inputs.loop(a.shape)):
            result = f(a, x)
        return result

    return loop


def product(a, x):
    return a @ x


def sampled(a, left, right):
    rows, step = np.repeat(np.arange(a.shape[0]), np.diff(a.indptr)), 2048
    parts = [
        np.einsum("ek,ek->e", left[rows[i : i + step]], right[a.indices[i : i + step]])
        for i in range(0, a.nnz, step)
    ]
    return sp.csr_array((np.concatenate(parts), a.indices, a.indptr), shape=a.shape)


def value_and_gradient(a, x):
    y = a @ x
    return np.einsum("ij,ij->i", y, y).sum() / 2, sampled(a, y, x), a.T @ y


def in_order(a):
    a.sort_indices()
    return a


def without_zeros(a):
    a = a.copy()
    a.eliminate_zeros()
    return a


OPS = {
    "A @ x": lambda o: repeated(product, o.a, o.dense(o.n)),
    "A @ X, 16": lambda o: call(product, o.a, o.dense(o.n, 16)),
    "A @ X, 64": lambda o: call(product, o.a, o.dense(o.n, 64)),
    "A.T @ x": lambda o: repeated(product, o.a.T, o.dense(o.m)),
    "A.T @ X, 64": lambda o: call(product, o.a.T, o.dense(o.m, 64)),
    "COO A @ x": lambda o: repeated(product, o.a.tocoo(), o.dense(o.n)),
    "COO A @ X, 64": lambda o: call(product, o.a.tocoo(), o.dense(o.n, 64)),
    "COO A.T @ x": lambda o: repeated(product, o.a.tocoo().T, o.dense(o.m)),
    "COO A.T @ X, 64": lambda o: call(product, o.a.tocoo().T, o.dense(o.m, 64)),
    "sampled, 64": lambda o: call(sampled, o.a, o.dense(o.m, 64), o.dense(o.n, 64)),
    "value and gradient": lambda o: call(value_and_gradient, o.a, o.dense(o.n, 64)),
    "build": lambda o: call(
        lambda i, j, v: sp.csr_array((v, (i, j)), shape=o.a.shape), *o.triplets
    ),
    "add": lambda o: call(lambda a, b: a + b, o.a, o.other),
    "add, same pattern": lambda o: call(lambda a, b: a + b, o.a, o.a.copy()),
    "CSR to CSC": lambda o: o.a.tocsc,
    "concatenate, axis 0": lambda o: call(sp.vstack, [o.a, o.other], "csr"),
    "concatenate, axis 1": lambda o: call(sp.hstack, [o.a, o.other], "csr"),
    "split, axis 0": lambda o: lambda: [o.a[: o.m // 2], o.a[o.m // 2 :]],
    "split, axis 1": lambda o: lambda: [o.a[:, : o.n // 2], o.a[:, o.n // 2 :]],
    "dense to sparse": lambda o: call(sp.csr_array, o.corner),
    "sparse @ sparse": lambda o: call(lambda a, b: in_order(a @ b), o.a, o.factor),
    "multiply": lambda o: call(o.a.multiply, o.a + o.other),
    "scale rows": lambda o: call(o.a.multiply, o.dense(o.m, 1)),
    "maximum": lambda o: call(o.a.maximum, o.other),
    "compare": lambda o: call(lambda a, b: a > b, o.a, o.other),
    "tanh": lambda o: o.a.tanh,
    "eliminate_zeros": lambda o: call(without_zeros, o.a),
    "sum, axis 0": lambda o: call(o.a.sum, 0),
    "sum, axis 1": lambda o: call(o.a.sum, 1),
    "max, axis 1": lambda o: lambda: o.a.max(1).toarray(),
    "argmax, axis 1": lambda o: call(o.a.argmax, 1),
    "tril": lambda o: lambda: sp.tril(o.a, format="csr"),
    "diagonal": lambda o: o.a.diagonal,
    "slice with steps": lambda o: lambda: o.a[::2, ::3],
    "take rows": lambda o: call(o.a.__getitem__, o.picks(o.m)),
    "take columns": lambda o: call(lambda j: in_order(o.a[:, j]), o.picks(o.n)),
    "read entries": lambda o: call(o.a.__getitem__, o.triplets[:2]),
    "reshape": lambda o: call(
        lambda a: a.reshape(2 * o.m, o.n // 2).tocsr(), o.a[:, : o.n // 2 * 2]
    ),
    "kron": lambda o: call(sp.kron, o.a, sp.eye_array(2, dtype=np.float32, format="csr"), "csr"),
    "block_diag": lambda o: call(sp.block_diag, [o.a, o.other], "csr"),
}


def holding(a, values):
    return sp.csr_array((values, a.indices, a.indptr), shape=a.shape)


def masked(c, a):
    return c.multiply(holding(a, np.ones_like(a.data)))


def halves(a, axis):
    cut = a.shape[axis] // 2
    return [a[:, :cut], a[:, cut:]] if axis else [a[:cut], a[cut:]]


FUNCTIONS = {
    "add": lambda a, b: a + b,
    "multiply": lambda a, b: a.multiply(b),
    "concatenate, axis 0": lambda *pair: sp.vstack(pair),
    "concatenate, axis 1": lambda *pair: sp.hstack(pair, "csr"),
    "split, axis 0": lambda a: halves(a.tocsr(), 0),
    "split, axis 1": lambda a: halves(a.tocsr(), 1),
    "transpose": lambda a: a.tocsc() if a.format == "csr" else a.T.tocsr(),
    "tril": sp.tril,
    "A @ x": product,
}
# SciPy has no derivatives, so these take a result's cotangent to those of the sparse operands.
PULLBACKS = {
    "add": lambda c, a, b: [masked(c, a), masked(c, b)],
    "multiply": lambda c, a, b: [c.multiply(b), c.multiply(a)],
    "concatenate, axis 0": lambda c, a, b: halves(c, 0),
    "concatenate, axis 1": lambda c, a, b: halves(c, 1),
    "split, axis 0": lambda c, a: [sp.vstack(c, "csr")],
    "split, axis 1": lambda c, a: [sp.hstack(c, "csr")],
    "transpose": lambda c, a: [c.tocsr()],
    "tril": lambda c, a: [c.tocsr()],
    "A @ x": lambda c, a, x: [holding(a, np.repeat(c, np.diff(a.indptr)) * x[a.indices])],
}


def each_part(f, result):
    return [f(part) for part in result] if isinstance(result, list) else f(result)


def values(result):
    return each_part(lambda part: part.data if sp.issparse(part) else part, result)


def in_coo(op, o):
    def f(*args):
        return each_part(lambda part: part.tocoo(), FUNCTIONS[op](*args))

    return call(f, *(a.tocoo() for a in o.of(op)[0]))


def gradient(op, o):
    def f(*args):
        result = FUNCTIONS[op](*args)
        value = np.sum(each_part(lambda part: (values(part) ** 2).sum(), result))
        return value, PULLBACKS[op](each_part(lambda part: 2 * part, result), *args)

    matrices, dense = o.of(op)
    return call(f, *matrices, *dense)


def vmap(op, o):
    (a, *others), dense = o.of(op)
    each = [holding(a, v) for v in o.value_sets]
    return lambda: [values(FUNCTIONS[op](a, *others, *dense)) for a in each]


TRANSFORMS = transformed(in_coo, gradient, vmap)


def network_step(o):
    x, weights = o.network()
    return call(programs.network_gradients, weights, o.a, x)


PROGRAMS = {
    "GCN step": network_step,
    "convolution": lambda o: call(programs.convolution, *o.voxels_as_matrix()),
    "CG": lambda o: call(programs.conjugate_gradients, *o.iterative_system()),
    "Cholesky": lambda o: call(scipy.sparse.linalg.spsolve, *o.direct_system()),
}
