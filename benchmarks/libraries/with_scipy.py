import numpy as np
import scipy
import scipy.sparse as sp

from benchmarks import inputs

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
