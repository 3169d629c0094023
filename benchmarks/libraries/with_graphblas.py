import graphblas as gb
import numpy as np
import scipy.sparse as sp

from benchmarks.libraries import with_scipy

VERSION = ".".join(map(str, gb.ss.about["library_version"]))


def to_host(result):
    if isinstance(result, list | tuple):
        return [to_host(part) for part in result]
    return result.to_dense(0) if result.ndim == 1 else gb.io.to_scipy_sparse(result, "csr")


def convert(x):
    if sp.issparse(x):
        return gb.io.from_scipy_sparse(x)
    return gb.Vector.from_dense(x) if x.ndim == 1 else gb.Matrix.from_dense(x)


def done(f):
    """GraphBLAS defers work, sorting too, until it is told to wait."""
    return lambda *args: f(*args).wait()


def call(f, *args):
    return with_scipy.call(done(f), *map(convert, args))


def repeated(f, *args):
    return with_scipy.repeated(done(f), *map(convert, args))


def product(a, x):
    return (a @ x).new()


def transposed(a, x):
    return (a.T @ x).new()


def by_columns(a):
    out = gb.Matrix(a.dtype, *a.shape)
    out.ss.config["format"] = "by_col"
    out << a
    return out


def split(o, *chunks):
    a = convert(o.a)
    return lambda: [tile.wait() for row in a.ss.split(chunks) for tile in row]


def build(o):
    rows, columns, values = o.triplets
    make = done(
        lambda *args: gb.Matrix.from_coo(*args, nrows=o.m, ncols=o.n, dup_op=gb.binary.plus)
    )
    return with_scipy.call(make, rows.astype(np.uint64), columns.astype(np.uint64), values)


OPS = {
    "A @ x": lambda o: repeated(product, o.a, o.dense(o.n)),
    "A @ X, 16": lambda o: call(product, o.a, o.dense(o.n, 16)),
    "A @ X, 64": lambda o: call(product, o.a, o.dense(o.n, 64)),
    "A.T @ x": lambda o: repeated(transposed, o.a, o.dense(o.m)),
    "A.T @ X, 64": lambda o: call(transposed, o.a, o.dense(o.m, 64)),
    "sampled, 64": lambda o: call(
        lambda a, u, v: (u @ v.T).new(mask=a.S), o.a, o.dense(o.m, 64), o.dense(o.n, 64)
    ),
    "build": build,
    "add": lambda o: call(lambda a, b: a.ewise_add(b, gb.binary.plus).new(), o.a, o.other),
    "add, same pattern": lambda o: call(
        lambda a, b: a.ewise_add(b, gb.binary.plus).new(), o.a, o.a
    ),
    "CSR to CSC": lambda o: call(by_columns, o.a),
    "concatenate, axis 0": lambda o: call(lambda a, b: gb.ss.concat([[a], [b]]), o.a, o.other),
    "concatenate, axis 1": lambda o: call(lambda a, b: gb.ss.concat([[a, b]]), o.a, o.other),
    "split, axis 0": lambda o: split(o, [o.m // 2, None], None),
    "split, axis 1": lambda o: split(o, None, [o.n // 2, None]),
    "dense to sparse": lambda o: call(lambda x: x.select("!=", 0).new(), o.corner),
    "sparse @ sparse": lambda o: call(product, o.a, o.factor),
}
