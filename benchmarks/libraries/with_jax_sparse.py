import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental import sparse
from jax.experimental.sparse.linalg import spsolve

from benchmarks.libraries import programs, transformed
from benchmarks.libraries.jitting import Call, half_square, network_step, repeated, sum_of_squares
from benchmarks.libraries.with_scipy import each_part

VERSION = jax.__version__
jax.config.update("jax_bcoo_cusparse_lowering", True)  # It affects only a GPU.


def to_host(result):
    if isinstance(result, list | tuple):
        return [to_host(part) for part in result]
    if not isinstance(result, sparse.BCOO):
        return np.asarray(result)
    indices = np.asarray(result.indices)
    stored = (indices < result.shape).all(1)
    return sp.coo_array((np.asarray(result.data)[stored], indices[stored].T), shape=result.shape)


def coo(a):
    return sparse.BCOO.from_scipy_sparse(a.tocoo())


def merged(a):
    return a.sum_duplicates(nse=a.nse, remove_zeros=False)


def transposed(a, x):
    return a.T @ x


def sampled(a, left, right):
    values = sparse.bcoo_dot_general_sampled(
        left, right, a.indices, dimension_numbers=(((1,), (1,)), ((), ()))
    )
    return sparse.BCOO((values, a.indices), shape=a.shape)


def halves(a, axis):
    cut, (m, n) = a.shape[axis] // 2, a.shape
    corners = (
        [((0, 0), (cut, n)), ((cut, 0), (m, n))]
        if axis == 0
        else [((0, 0), (m, cut)), ((0, cut), (m, n))]
    )
    return [
        merged(sparse.bcoo_slice(a, start_indices=start, limit_indices=end))
        for start, end in corners
    ]


def concatenated(axis):
    return lambda o: Call(
        lambda *pair: merged(sparse.bcoo_concatenate(pair, dimension=axis)), coo(o.a), coo(o.other)
    )


def from_dense(x):
    count = np.count_nonzero(x)
    return Call(lambda x: sparse.BCOO.fromdense(x, nse=count), x)


# Its sparse @ sparse needs memory for every pair of entries, so it is left out.
OPS = {
    "A @ x": lambda o: repeated(
        lambda a, x: a @ x, sparse.BCSR.from_scipy_sparse(o.a), o.dense(o.n)
    ),
    "A @ X, 16": lambda o: Call(
        lambda a, x: a @ x, sparse.BCSR.from_scipy_sparse(o.a), o.dense(o.n, 16)
    ),
    "A @ X, 64": lambda o: Call(
        lambda a, x: a @ x, sparse.BCSR.from_scipy_sparse(o.a), o.dense(o.n, 64)
    ),
    "COO A @ x": lambda o: repeated(lambda a, x: a @ x, coo(o.a), o.dense(o.n)),
    "COO A @ X, 64": lambda o: Call(lambda a, x: a @ x, coo(o.a), o.dense(o.n, 64)),
    "COO A.T @ x": lambda o: repeated(transposed, coo(o.a), o.dense(o.m)),
    "COO A.T @ X, 64": lambda o: Call(transposed, coo(o.a), o.dense(o.m, 64)),
    "sampled, 64": lambda o: Call(sampled, coo(o.a), o.dense(o.m, 64), o.dense(o.n, 64)),
    "value and gradient": lambda o: Call(
        half_square(sparse.value_and_grad), coo(o.a), o.dense(o.n, 64)
    ),
    "build": lambda o: Call(
        lambda i, v: merged(sparse.BCOO((v, i), shape=o.a.shape)),
        np.stack(o.triplets[:2], 1),
        o.triplets[2],
    ),
    "add": lambda o: Call(lambda a, b: merged(a + b), coo(o.a), coo(o.other)),
    "CSR to CSC": lambda o: Call(lambda a: merged(a.T).T, coo(o.a)),
    "concatenate, axis 1": concatenated(1),
    "split, axis 1": lambda o: Call(lambda a: halves(a, 1), coo(o.a)),
    "dense to sparse": lambda o: from_dense(o.corner),
}


def tril(a):
    """It has no `tril`, so this turns the other entries into padding."""
    kept = a.indices[:, 0] >= a.indices[:, 1]
    indices = jnp.where(kept[:, None], a.indices, jnp.array(a.shape))
    return merged(sparse.BCOO((jnp.where(kept, a.data, 0), indices), shape=a.shape))


FUNCTIONS = {
    "add": lambda a, b: merged(a + b),
    "concatenate, axis 0": lambda *pair: sparse.bcoo_concatenate(pair, dimension=0),
    "concatenate, axis 1": lambda *pair: merged(sparse.bcoo_concatenate(pair, dimension=1)),
    "split, axis 0": lambda a: halves(a, 0),
    "split, axis 1": lambda a: halves(a, 1),
    "transpose": lambda a: merged(a.T),
    "tril": tril,
    "A @ x": lambda a, x: a @ x,
}


def values(result):
    return each_part(lambda part: part.data if isinstance(part, sparse.BCOO) else part, result)


def holding(a, v):
    return sparse.BCOO((v, a.indices), shape=a.shape)


def in_coo(op, o):
    return Call(FUNCTIONS[op], *map(coo, o.of(op)[0]))


def gradient(op, o):
    def loss(*args):
        return sum_of_squares(values(FUNCTIONS[op](*args)))

    matrices, dense = o.of(op)
    both = sparse.value_and_grad(loss, tuple(range(len(matrices))))
    return Call(both, *map(coo, matrices), *dense)


def vmap(op, o):
    def f(sets, a, *others):
        return jax.vmap(lambda v: values(FUNCTIONS[op](holding(a, v), *others)))(sets)

    matrices, dense = o.of(op)
    return Call(f, o.value_sets, *map(coo, matrices), *dense)


# Its multiply needs memory for every pair of entries too.
TRANSFORMS = transformed(in_coo, gradient, vmap, without=["multiply"])


def convolution(o):
    reads, *dense = o.voxels_as_matrix()
    exact = jax.default_matmul_precision("highest")(programs.convolution)
    return Call(exact, sparse.BCSR.from_scipy_sparse(reads), *dense)


def conjugate_gradients(o):
    def solve(a, b):
        return jax.scipy.sparse.linalg.cg(lambda x: a @ x, b, tol=0, maxiter=programs.CG_STEPS)[0]

    a, b = o.iterative_system()
    return Call(solve, sparse.BCSR.from_scipy_sparse(a), b)


def direct_solve(o):
    a, b = o.direct_system()
    return Call(spsolve, a.data, a.indices, a.indptr, b)


PROGRAMS = {
    "GCN step": lambda o: network_step(coo(o.a), *o.network()),
    "convolution": convolution,
    "CG": conjugate_gradients,
    "Cholesky": direct_solve,
}
