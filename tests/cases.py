"""The contract suite's table. An op joins the suite by adding a row.

A row's name starts with that of its public function. Its op is a function of a namespace and two
arrays, and is called with `jsparse` and sparse arrays. The right answer comes from its `reference`,
or else from the op itself with NumPy, on dense arrays of float64.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optax
import scipy.linalg
import scipy.special
from scipy.sparse import csgraph
from scipy.spatial import distance_matrix

from tests.helpers import LAYOUTS, random_dense

ROOM = {"capacity": 200}
MATRICES = ("coo", "csr", "csc", "bsr")
BATCHES = (*MATRICES, "batched")
ALL_SPARSE = ("coo", "csr", "csc", "coo3d")
GRIDS = ("grid", "blocks")

# The last two axes of the operands. No two axes are as long, unless the op needs that.
ALIKE = ((4, 6), (4, 6))
CHAINED = ((4, 6), (6, 8))
SQUARE = ((4, 4), (4, 6))


class Dense:
    """NumPy, without the options that only sparse arrays have."""

    def __getattr__(self, name):
        def function(*args, capacity=None, sparse=None, **options):
            return getattr(np, name)(*args, **options)

        return function


@dataclasses.dataclass(frozen=True)
class Case:
    op: Callable
    reference: Callable | None = None
    layouts: tuple = tuple(LAYOUTS)
    shapes: tuple = ALIKE
    smooth: bool = True  # Whether it has float results with derivatives.
    exports: bool = True
    raw: bool = False  # Whether it goes through dense arrays or leaves, which have no status.

    def expected(self, x, y):
        x, y = x.astype(float), y.astype(float)
        return self.reference(x, y) if self.reference else self.op(Dense(), x, y)


def dense(y):
    """A dense operand with no zeros, which follows `y` through every transform."""
    return (y.todense() if hasattr(y, "todense") else y) + 2


def constant(*shape, like):
    return random_dense(shape, 5, 1.0).astype(like.dtype)


def distinct(x):
    """As `dense`, with no ties among the absent entries."""
    return dense(x) * constant(*x.shape, like=x)


def stored(x, values):
    return np.where(x != 0, values, 0)


def same(x, y):
    return x


def each_matrix(f):
    """A reference from a function of one matrix, mapped over a leading axis if there is one."""

    def reference(x, y):
        if x.ndim == 2:
            return f(x, y)
        return jax.tree.map(lambda *parts: np.stack(parts), *map(f, x, y))

    return reference


def largest(x, k):
    ranks = np.argsort(np.argsort(-abs(x)))
    return np.where(ranks < k, x, 0)


def highest(x, k):
    """The largest values among the non-zeros."""
    ranks = np.argsort(np.argsort(np.where(x == 0, np.inf, -x)))
    return np.where(ranks < k, x, 0)


def unary(name, **options):
    return Case(lambda xp, x, y: getattr(xp, name)(x), **options)


def reduction(name, smooth=True, **options):
    return Case(lambda xp, x, y: getattr(xp, name)(x, **options), smooth=smooth)


def from_leaves(*layouts):
    return Case(
        lambda xp, x, y: type(x)(x.indptr, x.indices, x.values, x.shape), same, layouts, raw=True
    )


def index(*key):
    return Case(lambda xp, x, y: x[key])


def ids(x):
    return (np.array([0, 2, 2]), np.array([3, 1, 1]), np.array([5, 2, 2]))[: x.ndim]


def added_at_ids(x, y):
    np.add.at(x, ids(x), y.sum())
    return x


def set_at_ids(x, y):
    x[ids(x)] = y.sum()
    return x


def cubes(x):
    return (x**3).sum()


def squared_differences(v):
    return jnp.diff(v) ** 2


def differences(n):
    return np.diff(np.eye(n), axis=0)


_UNARY = """abs negative sign square sin tan arcsin arctan sinh tanh arcsinh arctanh log1p expm1
    floor ceil round trunc deg2rad rad2deg conj real imag"""
_SAMPLE_ROW = (lambda xp, x, y: xp.sample(x[1], y), lambda x, y: stored(y, x[1][None]))

ARRAYS = {
    "SparseArray/todense": Case(lambda xp, x, y: x.todense(), same),
    "SparseArray/tocoo": Case(lambda xp, x, y: x.tocoo(), same),
    "SparseArray/tocsr": Case(lambda xp, x, y: x.tocsr(), same),
    "SparseArray/tocsc": Case(lambda xp, x, y: x.tocsc(), same),
    "SparseArray/tobsr": Case(lambda xp, x, y: x.tobsr((2, 2)), same),
    "SparseArray/with_capacity": Case(lambda xp, x, y: x.with_capacity(80), same),
    "SparseArray/with_values": Case(
        lambda xp, x, y: x.with_values(2 * x.values), lambda x, y: 2 * x
    ),
    "issparse": Case(lambda xp, x, y: x if xp.issparse(x) else y, same),
    "asarray/blocks": Case(lambda xp, x, y: xp.asarray(x.tocoo(), sparse_ndim=1), same),
    "asarray/dense": Case(lambda xp, x, y: xp.asarray(x.todense(), **ROOM), same, raw=True),
    "asarray/csc": Case(
        lambda xp, x, y: xp.asarray(x.todense(), format="csc", **ROOM), same, raw=True
    ),
    "COO": Case(
        lambda xp, x, y: xp.COO(
            jnp.stack(x.coords, -1)[..., ::-1, :],
            x.values[..., ::-1],
            x.shape,
            mask=x.mask[..., ::-1],
        ),
        same,
        (*ALL_SPARSE, "batched"),
        raw=True,
    ),
    "CSR": from_leaves("csr", "batched"),
    "CSC": from_leaves("csc", "blocks"),
    "BSR": from_leaves("bsr"),
    "zeros": Case(lambda xp, x, y: x + xp.zeros(x.shape, dtype=x.dtype)),
    "eye": Case(lambda xp, x, y: x + xp.eye(4, 6, k=1, dtype=x.dtype), layouts=BATCHES),
    "diags": Case(
        lambda xp, x, y: xp.diags(dense(x)[0], 1),
        lambda x, y: np.diag(dense(x)[0], 1),
        MATRICES,
        raw=True,
    ),
    "random": Case(
        lambda xp, x, y: x * xp.random(jax.random.key(x.nnz), (9, 7), 5).nnz.astype(x.dtype),
        lambda x, y: 5 * x,
        MATRICES,
    ),
    "batch": Case(lambda xp, x, y: xp.batch([x, y]), lambda x, y: np.stack([x, y]), raw=True),
    "unbatch": Case(lambda xp, x, y: xp.unbatch(x), lambda x, y: list(x), ("batched",)),
    "top_k": Case(
        lambda xp, x, y: xp.top_k(x, 3), lambda x, y: largest(x.ravel(), 3).reshape(x.shape)
    ),
    "top_k/along": Case(lambda xp, x, y: xp.top_k(x, 2, axis=-2), lambda x, y: largest(x.mT, 2).mT),
    "top_k/dense": Case(
        lambda xp, x, y: xp.top_k(x.todense(), 2, axis=-2),
        lambda x, y: largest(x.mT, 2).mT,
        raw=True,
    ),
    **{name: unary(name) for name in _UNARY.split()},
    **{name: unary(name, smooth=False) for name in ("isnan", "isinf")},
    "sqrt": Case(lambda xp, x, y: xp.sqrt(abs(x))),
    "map_values": Case(
        lambda xp, x, y: xp.map_values(lambda v: 1 / v, x),
        lambda x, y: stored(x, 1 / np.where(x == 0, 1, x)),
    ),
    "map_values/layer": Case(
        lambda xp, x, y: xp.map_values(lambda v, w: jnp.stack([v / w, v * w]), x, abs(x)),
        lambda x, y: np.stack([np.sign(x), x * abs(x)], -1),
        BATCHES,
    ),
    "top_k/value": Case(
        lambda xp, x, y: xp.top_k(x, 2, axis=-1, by="value"), lambda x, y: highest(x, 2)
    ),
    "add": Case(lambda xp, x, y: x + y),
    "add/scaled": Case(
        lambda xp, x, y: xp.add(x, y, alpha=y.sum(), beta=-2), lambda x, y: y.sum() * x - 2 * y
    ),
    "add/transposed": Case(lambda xp, x, y: x + y.mT, shapes=((4, 6), (6, 4))),
    "add/broadcast": Case(lambda xp, x, y: x[..., :1] + y[1:2]),
    "add/dense": Case(lambda xp, x, y: x + dense(y)),
    "subtract": Case(lambda xp, x, y: x - y),
    "multiply": Case(lambda xp, x, y: x * y),
    "multiply/scalar": Case(lambda xp, x, y: y.sum() * x),
    "multiply/row": Case(lambda xp, x, y: y[1:2] * x),
    "multiply/outer": Case(lambda xp, x, y: x[..., :1] * y[..., 1:2, :]),
    "multiply/dense": Case(lambda xp, x, y: x[..., 1:2, :] * dense(y)),
    "divide": Case(lambda xp, x, y: x / dense(y)[..., :1]),
    "divide/floor": Case(lambda xp, x, y: x // 0.13),
    "divide/remainder": Case(lambda xp, x, y: x % 0.13),
    "power": Case(lambda xp, x, y: x**3),
    "maximum": Case(lambda xp, x, y: xp.maximum(x, y)),
    "minimum": Case(lambda xp, x, y: xp.minimum(x, y)),
    "SparseArray/compare": Case(
        lambda xp, x, y: [x > y, x < y, x != y, x > 0.5, x <= -0.5, x == dense(y)], smooth=False
    ),
    "SparseArray/logic": Case(
        lambda xp, x, y: [(x > 0) & (y > 0), (x > 0) | (y > 0), (x > 0) ^ (y > 0)], smooth=False
    ),
    "allclose": Case(
        lambda xp, x, y: [xp.allclose(x, x * (1 + 1e-6)), xp.allclose(x, y)], smooth=False
    ),
    "array_equal": Case(
        lambda xp, x, y: [xp.array_equal(x, x), xp.array_equal(x, y)], smooth=False
    ),
    "sample": Case(lambda xp, x, y: xp.sample(x, y), lambda x, y: stored(y, x)),
    "sample/row": Case(*_SAMPLE_ROW, tuple(name for name in LAYOUTS if name != "rows")),
    "sample/dense_row": Case(*_SAMPLE_ROW, ("rows",), raw=True),
    "sample/dense": Case(
        lambda xp, x, y: xp.sample(dense(x)[..., :1], y),
        lambda x, y: stored(y, dense(x)[..., :1]),
        raw=True,
    ),
    "locate": Case(
        lambda xp, x, y: xp.locate(x, np.stack(ids(x), 1)) < x.capacity,
        lambda x, y: x[ids(x)] != 0,
        (*ALL_SPARSE, "bsr"),
        smooth=False,
    ),
    "retain": Case(
        lambda xp, x, y: xp.retain(x, x.values > 0),
        lambda x, y: np.maximum(x, 0),
        (*ALL_SPARSE, "batched"),
    ),
    "eliminate_zeros": Case(
        lambda xp, x, y: xp.eliminate_zeros(xp.nn.relu(x)), lambda x, y: np.maximum(x, 0)
    ),
    "sum": reduction("sum"),
    "sum/first": reduction("sum", axis=0),
    "sum/last": reduction("sum", axis=-1, keepdims=True),
    "sum/sparse": reduction("sum", axis=1, sparse=True),
    "mean": reduction("mean", axis=-2),
    "prod": reduction("prod", axis=-1),
    "max": reduction("max", axis=1),
    "min": reduction("min", axis=(0, -1), sparse=True, keepdims=True),
    "argmax": reduction("argmax", axis=-1, smooth=False),
    "argmin": reduction("argmin", smooth=False),
    "any": reduction("any", axis=0, smooth=False),
    "all": reduction("all", axis=-1, smooth=False),
    "count_nonzero": reduction("count_nonzero", axis=1, smooth=False),
    "var": reduction("var", axis=0, ddof=1),
    "std": reduction("std"),
    "transpose": Case(lambda xp, x, y: x.T),
    "transpose/mT": Case(lambda xp, x, y: x.mT),
    "reshape": Case(lambda xp, x, y: x.reshape(-1, 8)),
    "reshape/split": Case(lambda xp, x, y: x.reshape(*x.shape[:-1], 2, 3)),
    "expand_dims": Case(lambda xp, x, y: xp.expand_dims(x, (0, -1))),
    "squeeze": Case(lambda xp, x, y: xp.squeeze(x[..., 1:2])),
    "broadcast_to": Case(lambda xp, x, y: xp.broadcast_to(x[..., :1], (2, *x.shape))),
    "concatenate/first": Case(lambda xp, x, y: xp.concatenate([x, y, x])),
    "concatenate/last": Case(
        lambda xp, x, y: xp.concatenate([x, y], axis=-1), shapes=((4, 6), (4, 8))
    ),
    "stack": Case(lambda xp, x, y: xp.stack([x, y], axis=1)),
    "hstack": Case(lambda xp, x, y: xp.hstack([x, y])),
    "vstack": Case(lambda xp, x, y: xp.vstack([x, dense(y)])),
    "split": Case(lambda xp, x, y: xp.split(x, 2, axis=-1)),
    "array_split": Case(lambda xp, x, y: xp.array_split(x, 3)),
    "pad": Case(lambda xp, x, y: xp.pad(x, (1, 2))),
    "block": Case(lambda xp, x, y: xp.block([[x, y], [y, x]])),
    "block_diag": Case(
        lambda xp, x, y: xp.block_diag([x, y]),
        scipy.linalg.block_diag,
        (*MATRICES, "rows"),
        CHAINED,
    ),
    "block_diag/batch": Case(
        lambda xp, x, y: xp.block_diag(x),
        lambda x, y: scipy.linalg.block_diag(*x),
        ("coo3d", "batched", "blocks"),
    ),
    "kron": Case(
        lambda xp, x, y: xp.kron(x, y),
        layouts=(*ALL_SPARSE, "rows", "blocks", "bsr"),
        shapes=((4, 6), (5, 2)),
    ),
    "kronsum": Case(
        lambda xp, x, y: xp.kronsum(x, y),
        lambda x, y: np.kron(np.eye(6), x) + np.kron(y, np.eye(4)),
        (*MATRICES, "rows"),
        ((4, 4), (6, 6)),
    ),
    "tril": Case(lambda xp, x, y: xp.tril(x)),
    "triu": Case(lambda xp, x, y: xp.triu(x, 1)),
    "diagonal": Case(lambda xp, x, y: xp.diagonal(x, 1)),
    "trace": Case(lambda xp, x, y: xp.trace(x, -1, -1, -2)),
    "take/first": Case(lambda xp, x, y: xp.take(x, np.array([2, 0, 2]), axis=0, **ROOM)),
    "take/last": Case(lambda xp, x, y: xp.take(x, np.array([[3, 0], [-1, 1]]), axis=-1, **ROOM)),
    "SparseArray/integer": index(1),
    "SparseArray/slices": index(slice(None, None, -2), None, slice(1, 4)),
    "SparseArray/column": index(..., -1),
    "SparseArray/points": Case(lambda xp, x, y: x[ids(x)]),
    "SparseArray/at_add": Case(
        lambda xp, x, y: x.at[ids(x)].add(y.sum()), added_at_ids, (*ALL_SPARSE, "bsr")
    ),
    "SparseArray/at_set": Case(
        lambda xp, x, y: x.at[ids(x)].set(y.sum()), set_at_ids, (*ALL_SPARSE, "bsr")
    ),
}

PRODUCTS = {
    "matmul": Case(lambda xp, x, y: x @ dense(y), shapes=CHAINED),
    "matmul/vector": Case(lambda xp, x, y: x @ dense(y).ravel()[:6]),
    "matmul/transposed": Case(lambda xp, x, y: x.mT @ dense(y), shapes=((4, 6), (4, 8))),
    "matmul/left": Case(lambda xp, x, y: dense(y) @ x, shapes=((4, 6), (5, 4))),
    "matmul/sparse": Case(lambda xp, x, y: xp.matmul(x, y, **ROOM), shapes=CHAINED),
    "matmul/top_k": Case(
        lambda xp, x, y: xp.matmul(x, y, top_k=2), lambda x, y: highest(x @ y, 2), shapes=CHAINED
    ),
    "matmul/sparse_vector": Case(lambda xp, x, y: xp.matmul(x, y.reshape(-1)[:6], **ROOM)),
    "matmul/max_times": Case(
        lambda xp, x, y: xp.matmul(abs(x), abs(y), semiring="max_times", **ROOM),
        lambda x, y: abs(x[..., None] * y[..., None, :, :]).max(-2),
        BATCHES,
        CHAINED,
    ),
    "tensordot": Case(
        lambda xp, x, y: xp.tensordot(x, dense(y), ([0], [0])), shapes=((4, 6), (4, 8))
    ),
    "tensordot/sparse": Case(
        lambda xp, x, y: xp.tensordot(x, y, ([-1], [-2]), capacity=300), shapes=CHAINED
    ),
    "einsum": Case(
        lambda xp, x, y: xp.einsum("...ij,...ik,jk->...k", x, dense(y), constant(6, 8, like=y)),
        shapes=((4, 6), (4, 8)),
    ),
    "einsum/diagonal": Case(lambda xp, x, y: xp.einsum("...ii->i...", x), shapes=SQUARE),
    "sampled_matmul": Case(
        lambda xp, x, y: xp.sampled_matmul(dense(x), constant(6, 8, like=x), y),
        lambda x, y: stored(y, dense(x) @ constant(6, 8, like=x)),
        shapes=((4, 6), (4, 8)),
        raw=True,
    ),
    "sampled_matmul/sparse": Case(
        lambda xp, x, y: xp.sampled_matmul(x, y, y), lambda x, y: stored(y, x @ y), shapes=SQUARE
    ),
    "sampled_matmul/mixed": Case(
        lambda xp, x, y: xp.sampled_matmul(x, dense(y), y),
        lambda x, y: stored(y, x @ dense(y)),
        shapes=SQUARE,
    ),
}

TRANSFORMS = {
    "grad": Case(lambda xp, x, y: xp.grad(cubes)(x), lambda x, y: 3 * x**2),
    "value_and_grad": Case(
        lambda xp, x, y: xp.value_and_grad(cubes)(x), lambda x, y: [cubes(x), 3 * x**2]
    ),
    "jvp": Case(lambda xp, x, y: xp.jvp(xp.sin, [x], [x])[1], lambda x, y: np.cos(x) * x),
    "vjp": Case(lambda xp, x, y: xp.vjp(xp.sin, x)[1](x)[0], lambda x, y: np.cos(x) * x),
    "jacobian": Case(
        lambda xp, x, y: xp.jacobian(squared_differences)(dense(x)[0]),
        lambda x, y: 2 * np.diff(x[0])[:, None] * differences(6),
        MATRICES,
        raw=True,
    ),
    "hessian": Case(
        lambda xp, x, y: xp.hessian(lambda v: cubes(jnp.diff(v)))(dense(x)[0]),
        lambda x, y: differences(6).T * 6 * np.diff(x[0]) @ differences(6),
        MATRICES,
        raw=True,
    ),
    "jacobian_pattern": Case(
        lambda xp, x, y: xp.sample(x, xp.jacobian_pattern(lambda v: v[:4] * v[2:], dense(x)[0])),
        lambda x, y: x * (np.eye(4, 6) + np.eye(4, 6, 2)),
        MATRICES,
    ),
}


def masked_softmax(scores, mask, axis, f=scipy.special.softmax):
    return stored(mask, f(np.where(mask != 0, scores, -1e4), axis))


def aggregation(reduce):
    def reference(x, y):
        terms, present = x[..., None] * dense(y)[..., None, :, :], (x != 0)[..., None]
        if reduce == "max":
            return np.where(present.any(-2), terms.max(-2, where=present, initial=-9), 0)
        return terms.sum(-2) / (np.maximum(present.sum(-2), 1) if reduce == "mean" else 1)

    return Case(
        lambda xp, x, y: xp.nn.aggregate(x, dense(y), reduce=reduce), reference, BATCHES, CHAINED
    )


def queries_and_keys(x, y):
    """Four queries and six keys, with two heads of width three."""
    return dense(x).reshape(4, 2, 3), dense(y).reshape(6, 2, 3) / 2


def attention(xp, x, y):
    queries, keys = queries_and_keys(x, y)
    return xp.nn.attention(queries, keys, keys, x)


def dense_attention(x, y):
    queries, keys = queries_and_keys(x, y)
    weights = masked_softmax(np.einsum("qhw,khw->hqk", queries, keys) / 3**0.5, x, -1)
    return np.einsum("hqk,khw->qhw", weights, keys)


def convolved(x, weight):
    """Along the middle axis, with a window of 3 and a padding of 1."""
    padded = np.pad(x, [(0, 0), (1, 1), (0, 0)])
    return sum(padded[:, k : k + 4] @ weight[k] for k in range(3))


def at_stored_cells(x, values):
    return stored(x[..., :1], values)


def pooled(x, how):
    windows = x.reshape(3, 2, 2, 6)
    present = windows != 0
    if how == "max":
        return stored(present.any(2), windows.max(2, where=present, initial=-9))
    return windows.sum(2) / np.maximum(present.sum(2), 1)


def batch_norm(xp, x, y):
    ones = np.ones(6, x.dtype)
    return xp.nn.batch_norm(x, ones, ones, scale=dense(y)[0, 0], training=True)[0]


def dense_batch_norm(x, y):
    entries = x[x.any(-1)]
    if not len(entries):
        return x
    return stored(x, (x - entries.mean(0)) / np.sqrt(entries.var(0) + 1e-5) * dense(y)[0, 0])


def optimiser_step(make_optimiser, change):
    """A row for one step from `x`, whose gradient is `x**2`. `change` is the step for a gradient."""

    def op(xp, x, y):
        optimiser = make_optimiser(xp.optim)
        with jax.numpy_dtype_promotion("standard"):  # Optax raises floats to integer powers.
            updates, _ = optimiser.update(x**2, optimiser.init(x), x)
        return xp.optim.apply_updates(x, updates)

    return Case(op, lambda x, y: x + change(x**2))


def without_the_smallest_fifth(x, y):
    nnz = np.count_nonzero(x)
    return largest(x.ravel(), nnz - round(nnz / 5)).reshape(x.shape)


# JAX fails on one int64 array that is traced both with x64 and without.
BAGS = np.int32([[2, 0, 2], [1, 3, 0]])
POINTS = np.float32([[0.5], [2.5], [0.7], [1.5]])
VOXEL_MEANS = np.array([[0.5, 0, 0.5, 0], [0, 0, 0, 1], [0, 1, 0, 0], [0] * 4, [0] * 4])

LEARNING = {
    "nn.relu": Case(lambda xp, x, y: xp.nn.relu(x), lambda x, y: np.maximum(x, 0)),
    "nn.relu6": Case(lambda xp, x, y: xp.nn.relu6(10 * x), lambda x, y: np.clip(10 * x, 0, 6)),
    "nn.leaky_relu": Case(
        lambda xp, x, y: xp.nn.leaky_relu(x, 0.2), lambda x, y: np.maximum(x, 0.2 * x)
    ),
    "nn.dropout": Case(lambda xp, x, y: xp.nn.dropout(jax.random.key(0), x, 0.0), same),
    "nn.softmax": Case(lambda xp, x, y: xp.nn.softmax(x, 1), lambda x, y: masked_softmax(x, x, 1)),
    "nn.log_softmax": Case(
        lambda xp, x, y: xp.nn.log_softmax(x, 1),
        lambda x, y: masked_softmax(x, x, 1, scipy.special.log_softmax),
    ),
    **{f"nn.aggregate/{reduce}": aggregation(reduce) for reduce in ("sum", "mean", "max")},
    "nn.aggregate/filters": Case(
        lambda xp, x, y: xp.nn.aggregate(x, dense(y)[0], reduce="mean"),
        lambda x, y: (x * dense(y)[:1]).sum(1) / np.maximum((x != 0).sum(1), 1),
        GRIDS,
    ),
    "nn.attention": Case(attention, dense_attention, MATRICES, ((4, 6), (6, 6))),
    "nn.attention_mask": Case(
        lambda xp, x, y: xp.sample(x, xp.nn.attention_mask(4, window=1, causal=True)),
        lambda x, y: np.triu(np.tril(x), -1),
        MATRICES,
        SQUARE,
    ),
    "nn.embedding": Case(
        lambda xp, x, y: xp.nn.embedding(dense(x), BAGS), lambda x, y: dense(x)[BAGS], MATRICES
    ),
    "nn.embedding/sparse": Case(
        lambda xp, x, y: xp.nn.embedding(x, BAGS), lambda x, y: x[BAGS], ("rows",)
    ),
    "nn.active_rows": Case(
        lambda xp, x, y: xp.nn.active_rows(dense(x), BAGS[0]),
        lambda x, y: dense(x) * [[1], [0], [1], [0]],
        MATRICES,
        raw=True,
    ),
    "nn.embedding_bag": Case(
        lambda xp, x, y: xp.nn.embedding_bag(x, BAGS, weights=dense(y)[:2, :3], mode="mean"),
        lambda x, y: (x[BAGS] * dense(y)[:2, :3, None]).mean(1),
        ("rows",),
    ),
    "nn.embedding_bag/max": Case(
        lambda xp, x, y: xp.nn.embedding_bag(
            distinct(x), BAGS.ravel(), indptr=[0, 3, 6], mode="max"
        ),
        lambda x, y: distinct(x)[BAGS].max(1),
        MATRICES,
    ),
    "nn.conv": Case(
        lambda xp, x, y: xp.nn.conv(x, dense(y), stride=2, padding=1),
        lambda x, y: convolved(x, dense(y))[:, ::2],
        GRIDS,
        CHAINED,
    ),
    "nn.submanifold_conv": Case(
        lambda xp, x, y: xp.nn.submanifold_conv(x, dense(y)),
        lambda x, y: at_stored_cells(x, convolved(x, dense(y))),
        GRIDS,
        CHAINED,
    ),
    "nn.conv_transpose": Case(
        lambda xp, x, y: xp.nn.conv_transpose(x, dense(y), x, padding=1),
        lambda x, y: at_stored_cells(x, convolved(x, dense(y)[::-1])),
        GRIDS,
        CHAINED,
    ),
    "nn.neighbors": Case(
        lambda xp, x, y: xp.nn.conv(
            x, dense(y), padding=1, neighbors=xp.nn.neighbors(x, 3, padding=1)
        ),
        lambda x, y: convolved(x, dense(y)),
        GRIDS,
        CHAINED,
    ),
    "nn.conv_transpose/generative": Case(
        lambda xp, x, y: xp.nn.conv_transpose(x, dense(y), padding=1),
        lambda x, y: convolved(x, dense(y)[::-1]),
        GRIDS,
        CHAINED,
    ),
    "nn.conv/depthwise": Case(
        lambda xp, x, y: xp.nn.conv(x, dense(y)[:, :1], padding=1, groups=6),
        lambda x, y: convolved(x, dense(y)[:, :1] * np.eye(6)),
        GRIDS,
    ),
    "nn.max_pool": Case(
        lambda xp, x, y: xp.nn.max_pool(x, 2), lambda x, y: pooled(x, "max"), GRIDS
    ),
    "nn.avg_pool": Case(
        lambda xp, x, y: xp.nn.avg_pool(x, 2), lambda x, y: pooled(x, "mean"), GRIDS
    ),
    "nn.batch_norm": Case(batch_norm, dense_batch_norm, GRIDS),
    "nn.voxelize": Case(
        lambda xp, x, y: xp.nn.voxelize(POINTS, dense(x), 1.0, (5,))[0],
        lambda x, y: (VOXEL_MEANS @ dense(x))[None],
        MATRICES,
        raw=True,
    ),
    "optim.apply_updates": Case(
        lambda xp, x, y: xp.optim.apply_updates(x, x**2), lambda x, y: x + x**2
    ),
    "optim.on_values": optimiser_step(
        lambda optim: optim.on_values(optax.sgd(0.1)), lambda g: -0.1 * g
    ),
    "optim.lazy_adam": optimiser_step(
        lambda optim: optim.lazy_adam(0.1, b2=0.5, eps=1.0, eps_root=0.5),
        lambda g: -0.1 * g / (np.sqrt(g**2 + 0.5) + 1),
    ),
    "optim.lazy_adagrad": optimiser_step(
        lambda optim: optim.lazy_adagrad(0.1, eps=0.5), lambda g: -0.1 * g / np.sqrt(g**2 + 0.6)
    ),
    "optim.prune_and_regrow": Case(
        lambda xp, x, y: xp.optim.prune_and_regrow(jax.random.key(0), x, None, fraction=0.2)[0],
        without_the_smallest_fifth,
        ALL_SPARSE,
    ),
}


def sparse_matrix_add(xp, x, y):
    """The values of the sum of two matrices that have two entries each, and share one."""
    a = ((2, 6), [0, 2], [0, 1, 2], [0, 1], dense(x)[0, :2])
    b = ((2, 6), [0, 2], [0, 0, 2], [1, 4], dense(y)[0, :2])
    return xp.compat.sparse_matrix_add(*a, *b, 2, 1)[4]


COMPAT = {
    "compat.sparse_concat": Case(
        lambda xp, x, y: xp.compat.sparse_concat([x, y], 1),
        lambda x, y: np.concatenate([x, y], 1),
    ),
    "compat.sparse_split": Case(
        lambda xp, x, y: xp.compat.sparse_split(
            1, [[0, 2], [1, 0], [1, 1]], dense(x)[0, :3], (2, 3), 2
        )[2:4],
        lambda x, y: [dense(x)[0, 1:3], dense(x)[0, :1]],
        MATRICES,
    ),
    "compat.sparse_matrix_add": Case(
        sparse_matrix_add,
        lambda x, y: np.pad(2 * dense(x)[0, :2], (0, 1)) + np.pad(dense(y)[0, :2], (1, 0)),
        MATRICES,
        raw=True,
    ),
    "compat.lookup_table_v2": Case(
        lambda xp, x, y: xp.compat.lookup_table_v2(dense(x), BAGS),
        lambda x, y: dense(x)[BAGS],
        MATRICES,
    ),
}


def plus(xp, x, matrix):
    """`x` plus a constant matrix, in the format of `x`."""
    return x + xp.asarray(matrix.astype(x.dtype))


def on_graph(op, reference, layouts=BATCHES, **options):
    """A row for a function of `js.graph`, whose reference takes one matrix."""
    return Case(op, each_matrix(lambda x, y: reference(x)), layouts, ((6, 6), (4, 6)), **options)


def components(x, connection):
    count, labels = csgraph.connected_components(x, connection=connection)
    smallest_nodes = np.unique(labels, return_index=True)[1]
    return np.int32(count), np.argsort(np.argsort(smallest_nodes))[labels]


def levels(x):
    hops = csgraph.dijkstra(abs(x), indices=1, unweighted=True)
    return np.where(np.isinf(hops), -1, hops).astype(int)


def pagerank(x):
    sums = abs(x).sum(1, keepdims=True)
    chances = np.where(sums == 0, 1 / len(x), abs(x) / np.where(sums == 0, 1, sums))
    return np.linalg.solve(np.eye(len(x)) - 0.85 * chances.T, np.full(len(x), 0.15 / len(x)))


def normalized(x, y):
    sums = abs(x).sum(-1, keepdims=True) * abs(x).sum(-2, keepdims=True)
    return abs(x) / np.sqrt(np.where(sums == 0, 1, sums))


def reverse_cuthill_mckee(x):
    linked = (x != 0) | (x != 0).T
    by_degree = np.argsort(linked.sum(1), kind="stable").tolist()
    order = []
    for turn in range(len(x)):
        unplaced = [node for node in by_degree if node not in order]
        if turn == len(order):
            order.append(unplaced.pop(0))
        order += [node for node in unplaced if linked[order[turn], node]]
    return np.array(order[::-1])


def near_points(x, keep):
    distances = distance_matrix(distinct(x), distinct(x))
    return distances * keep(distances)


RING = 3.1 * np.roll(np.eye(6), 1, 1)  # With these edges, every node can be reached.
NODES = np.int32([3, 0, 3, 5])

GRAPHS = {
    "graph.connected_components": on_graph(
        lambda xp, x, y: xp.graph.connected_components(x),
        lambda x: components(x, "weak"),
        smooth=False,
    ),
    "graph.connected_components/strong": on_graph(
        lambda xp, x, y: xp.graph.connected_components(x, connection="strong"),
        lambda x: components(x, "strong"),
        smooth=False,
    ),
    "graph.breadth_first": on_graph(
        lambda xp, x, y: xp.graph.breadth_first(x, 1)[0], levels, smooth=False
    ),
    "graph.shortest_path": on_graph(
        lambda xp, x, y: xp.graph.shortest_path(plus(xp, abs(x), RING), [1, 4]),
        lambda x: csgraph.dijkstra(abs(x) + RING, indices=[1, 4]),
    ),
    "graph.minimum_spanning_tree": on_graph(
        lambda xp, x, y: xp.graph.minimum_spanning_tree(abs(x)),
        lambda x: csgraph.minimum_spanning_tree(abs(x)).toarray(),
    ),
    "graph.pagerank": on_graph(lambda xp, x, y: xp.graph.pagerank(abs(x)), pagerank),
    "graph.laplacian": on_graph(lambda xp, x, y: xp.graph.laplacian(x), csgraph.laplacian),
    "graph.normalize": Case(lambda xp, x, y: xp.graph.normalize(abs(x)), normalized, BATCHES),
    "graph.reverse_cuthill_mckee": on_graph(
        lambda xp, x, y: xp.graph.reverse_cuthill_mckee(x), reverse_cuthill_mckee, smooth=False
    ),
    "graph.sample_neighbors": on_graph(
        lambda xp, x, y: xp.graph.sample_neighbors(jax.random.key(0), x, NODES, 6),
        lambda x: x[NODES],
    ),
    "graph.sample_neighbors/weighted": on_graph(
        lambda xp, x, y: xp.graph.sample_neighbors(
            jax.random.key(0), abs(x), NODES, 6, weighted=True
        ),
        lambda x: abs(x[NODES]),
    ),
    "graph.pack": Case(
        lambda xp, x, y: xp.graph.pack([x, y], nodes=11, capacity=60)[0],
        each_matrix(lambda x, y: scipy.linalg.block_diag(x, y, 0)),
        BATCHES,
        ((6, 6), (4, 4)),
    ),
    "graph.subgraph": on_graph(
        lambda xp, x, y: xp.graph.subgraph(x, NODES), lambda x: x[np.ix_(NODES, NODES)]
    ),
    "graph.knn_graph": Case(
        lambda xp, x, y: xp.graph.knn_graph(distinct(x), 2),
        lambda x, y: near_points(x, lambda distances: distances.argsort().argsort() <= 2),
        MATRICES,
        raw=True,
    ),
    "graph.radius_graph": Case(
        lambda xp, x, y: xp.graph.radius_graph(distinct(x), 4.0, capacity=12),
        lambda x, y: near_points(x, lambda distances: distances <= 4),
        MATRICES,
        raw=True,
    ),
}

# Added to any `x`, these give one pattern, a strong diagonal and values that are well apart.
STRONG = np.diag([12.0, 8, 16, 22]) + 0.5
WIDE = np.pad(STRONG / 4, [(0, 0), (0, 2)], constant_values=0.5)


def general(xp, x):
    return plus(xp, x, STRONG) if xp else x + STRONG


def definite(xp, x):
    return general(xp, x + x.mT)


def plan(xp, kind):
    return xp.linalg.analyze(xp.asarray(STRONG), kind=kind)


def tight(x):
    return 10 * np.finfo(x.dtype).eps


def solver(solve, matrix=general, **options):
    """A row for `solve(xp, A, b)`."""
    return Case(
        lambda xp, x, y: solve(xp, matrix(xp, x), dense(y)),
        lambda x, y: np.linalg.solve(matrix(None, x), dense(y)),
        BATCHES,
        SQUARE,
        **options,
    )


def iterative(method, matrix):
    return solver(lambda xp, A, b: xp.linalg.solve(A, b, method=method, rtol=tight(b)), matrix)


def preconditioned(xp, A, b):
    P = xp.linalg.preconditioner(A, "jacobi")
    return xp.linalg.solve(A, b, method="cg", rtol=tight(b), preconditioner=P)


def factorized(xp, x):
    return xp.linalg.factorize(definite(xp, x), method="cholesky", plan=plan(xp, "cholesky"))


def leading_part(values, left, right):
    """The values, and the outer products of their vectors, in which those vectors' signs cancel."""
    return values, left[..., None] * right[..., None, :, :]


def eigsh(xp, x, y):
    w, V = xp.linalg.eigsh(definite(xp, x), 2)
    return leading_part(w, V, V.mT)


def dense_eigsh(x, y):
    w, V = np.linalg.eigh(definite(None, x))
    return leading_part(w[..., 2:], V[..., 2:], V[..., 2:].mT)


def eigs(xp, x, y):
    w, V = xp.linalg.eigs(general(xp, x), 1)
    return w.real, abs(V) ** 2


def dense_eigs(x, y):
    w, V = np.linalg.eig(general(None, x))
    largest = [abs(w).argmax()]
    return w[largest].real, abs(V[:, largest]) ** 2


def by_lineax(xp, A, b):
    solver = xp.linalg.as_solver(plan=plan(xp, "lu"))
    return lineax.linear_solve(xp.linalg.as_operator(A), b, solver, throw=False).value


def svds(xp, x, y):
    U, s, Vh = xp.linalg.svds(plus(xp, x, WIDE), 2)
    return leading_part(s, U, Vh)


def dense_svds(x, y):
    U, s, Vh = np.linalg.svd(x + WIDE)
    return leading_part(s[..., :2], U[..., :2], Vh[..., :2, :])


def pca(xp, x, y):
    found = xp.linalg.pca(plus(xp, x, WIDE), 2)
    return found.explained_variance, found.scores @ found.components, found.mean


def dense_pca(x, y):
    mean = (x + WIDE).mean(0)
    s, outer_products = dense_svds(x - mean, y)
    return s**2 / 3, s @ outer_products, mean


LINEAR_ALGEBRA = {
    "linalg.solve/lu": solver(lambda xp, A, b: xp.linalg.solve(A, b), exports=False),
    "linalg.analyze/lu": solver(lambda xp, A, b: xp.linalg.solve(A, b, plan=plan(xp, "lu"))),
    "linalg.solve/cholesky": solver(
        lambda xp, A, b: xp.linalg.solve(A, b, method="cholesky", plan=plan(xp, "cholesky")),
        definite,
    ),
    "linalg.solve/ldl": solver(
        lambda xp, A, b: xp.linalg.solve(A, b, plan=plan(xp, "ldl")), definite
    ),
    "linalg.solve/cg": iterative("cg", definite),
    "linalg.solve/minres": iterative("minres", definite),
    "linalg.solve/bicgstab": iterative("bicgstab", general),
    "linalg.solve/gmres": iterative("gmres", general),
    "linalg.preconditioner": solver(preconditioned, definite),
    "linalg.factorize": Case(
        lambda xp, x, y: factorized(xp, x).selected_inverse(),
        lambda x, y: np.linalg.inv(definite(None, x)),
        BATCHES,
        SQUARE,
    ),
    "linalg.slogdet": Case(
        lambda xp, x, y: xp.linalg.slogdet(
            definite(xp, x), method="cholesky", plan=plan(xp, "cholesky")
        )[1],
        lambda x, y: np.linalg.slogdet(definite(None, x))[1],
        BATCHES,
        SQUARE,
    ),
    "linalg.solve_triangular": Case(
        lambda xp, x, y: xp.linalg.solve_triangular(general(xp, x), dense(y), lower=True),
        lambda x, y: np.linalg.solve(np.tril(general(None, x)), dense(y)),
        shapes=SQUARE,
    ),
    "linalg.lstsq": Case(
        lambda xp, x, y: xp.linalg.lstsq(plus(xp, x, WIDE), dense(y), rtol=tight(x)),
        lambda x, y: np.linalg.pinv(x + WIDE) @ dense(y),
        BATCHES,
        ((4, 6), (4, 2)),
    ),
    "linalg.eigsh": Case(eigsh, dense_eigsh, BATCHES, SQUARE),
    "linalg.eigs": Case(eigs, each_matrix(dense_eigs), BATCHES, SQUARE, exports=False),
    "linalg.svds": Case(svds, dense_svds, BATCHES),
    "linalg.pca": Case(pca, each_matrix(dense_pca), BATCHES),
    "linalg.expm_multiply": Case(
        lambda xp, x, y: xp.linalg.expm_multiply(x, dense(y)),
        lambda x, y: scipy.linalg.expm(x) @ dense(y),
        BATCHES,
        SQUARE,
    ),
    "linalg.norm": Case(lambda xp, x, y: xp.linalg.norm(x), lambda x, y: np.linalg.norm(x)),
    "linalg.as_operator": Case(
        lambda xp, x, y: xp.linalg.as_operator(x).mv(dense(y)[0]),
        lambda x, y: x @ dense(y)[0],
        MATRICES,
    ),
    "linalg.as_solver": Case(
        lambda xp, x, y: by_lineax(xp, general(xp, x), dense(y)[:, 0]),
        lambda x, y: np.linalg.solve(general(None, x), dense(y)[:, 0]),
        MATRICES,
        SQUARE,
        smooth=False,  # Lineax raises where a derivative fails, and takes no mesh.
    ),
}

CASES = ARRAYS | PRODUCTS | TRANSFORMS | LEARNING | COMPAT | GRAPHS | LINEAR_ALGEBRA

# The public names that can have no row, by the reason.
WITHOUT_A_ROW = {
    "They take or give host data.": "find spy show_config io.read io.write io.to_scipy io.to_bcoo",
    "It needs a concrete pattern, and tests/ops/test_prepared.py transforms its result.": "prepare",
    "It is an exception.": "CapacityError",
    "They are the types of what functions with a row return.": (
        "linalg.Factorization linalg.Plan linalg.Preconditioner linalg.SolveInfo"
    ),
    "It must be the outermost transform.": "auto_jit",
    "They need a mesh of their own, and tests/sharding transforms them on one.": (
        "sharding.shard_rows sharding.from_local_rows sharding.partition sharding.ShardedCSR"
    ),
}
