import cupy
import cupyx.scipy.sparse as cusp
import scipy.sparse as sp
from cupyx.scipy.sparse.linalg import spsolve

from benchmarks.libraries import programs, with_scipy
from benchmarks.libraries.with_scipy import each_part, product

VERSION = cupy.__version__


def to_host(result):
    return each_part(lambda part: part.get(), result)


def on_device(x):
    if isinstance(x, list):
        return [on_device(part) for part in x]
    if not sp.issparse(x):
        return cupy.asarray(x)
    return cusp.coo_matrix(x) if x.format == "coo" else cusp.csr_matrix(x)


def finished(run):
    def run_and_wait():
        result = run()
        cupy.cuda.runtime.deviceSynchronize()
        return result

    return run_and_wait


def call(f, *args):
    return finished(with_scipy.call(f, *map(on_device, args)))


def network_step(o):
    x, weights = o.network()
    return call(programs.network_gradients, weights, o.a, x)


OPS = {
    "A @ x": lambda o: finished(with_scipy.repeated(product, *on_device([o.a, o.dense(o.n)]))),
    "A @ X, 16": lambda o: call(product, o.a, o.dense(o.n, 16)),
    "A @ X, 64": lambda o: call(product, o.a, o.dense(o.n, 64)),
    "A.T @ X, 64": lambda o: call(lambda a, x: a.T @ x, o.a, o.dense(o.m, 64)),
    "COO A @ X, 64": lambda o: call(product, o.a.tocoo(), o.dense(o.n, 64)),
    "build": lambda o: call(
        lambda i, j, v: cusp.coo_matrix((v, (i, j)), shape=o.a.shape).tocsr(), *o.triplets
    ),
    "add": lambda o: call(lambda a, b: a + b, o.a, o.other),
    "CSR to CSC": lambda o: call(lambda a: a.tocsc(), o.a),
}

PROGRAMS = {
    "GCN step": network_step,
    "convolution": lambda o: call(programs.convolution, *o.voxels_as_matrix()),
    "CG": lambda o: call(programs.conjugate_gradients, *o.iterative_system()),
    "Cholesky": lambda o: call(spsolve, *o.direct_system()),
}
