"""The contract suite's table. An op joins the suite by adding a row.

A row is a function of a namespace and two arrays of one shape. It is called with `jsparse` and
sparse arrays, and with `jax.numpy` and dense ones, which gives the right answer.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

from tests.helpers import LAYOUTS, random_dense

ROOM = {"capacity": 200}
MATRICES = ("coo", "csr", "csc", "bsr")


class Dense:
    """`jax.numpy`, without the options that only sparse arrays have."""

    nn = jax.nn

    def __getattr__(self, name):
        def function(*args, capacity=None, sparse=None, **options):
            return getattr(jnp, name)(*args, **options)

        return function


@dataclasses.dataclass(frozen=True)
class Case:
    op: Callable
    reference: Callable | None = None
    layouts: tuple = tuple(LAYOUTS)
    smooth: bool = True  # Whether it has float results with derivatives.
    exports: bool = True
    brief: bool = False  # Whether it shares all its code with another row, and needs fewer checks.


def dense(y):
    """A dense operand with no zeros, which follows `y` through every transform."""
    return (y.todense() if hasattr(y, "todense") else y) + 2


def constant(*shape, like):
    return random_dense(shape, 5, 1.0).astype(like.dtype)


def stored(x, values):
    return jnp.where(x != 0, values, 0)


def same(x, y):
    return x


def largest(x, k):
    ranks = jnp.argsort(jnp.argsort(-abs(x)))
    return jnp.where(ranks < k, x, 0)


def unary(name, prepare=lambda xp, x: x, **options):
    return Case(lambda xp, x, y: getattr(xp, name)(prepare(xp, x)), brief=True, **options)


def reduction(name, brief=False, smooth=True, **options):
    return Case(lambda xp, x, y: getattr(xp, name)(x, **options), brief=brief, smooth=smooth)


def index(*key):
    return Case(lambda xp, x, y: x[key])


def ids(x):
    return (np.array([0, 2, 2]), np.array([3, 1, 1]), np.array([0, 2, 2]))[: x.ndim]


def masked_softmax(x, log=False):
    scores = jnp.where(x != 0, x, -1e4)
    return stored(x, (jax.nn.log_softmax if log else jax.nn.softmax)(scores, 1))


def neighbours(reduce):
    def reference(x, y):
        terms, present = x[..., None] * dense(y)[..., None, :, :], (x != 0)[..., None]
        if reduce == "max":
            return jnp.where(present.any(-2), terms.max(-2, where=present, initial=-9), 0)
        return terms.sum(-2) / (jnp.maximum(present.sum(-2), 1) if reduce == "mean" else 1)

    return Case(
        lambda xp, x, y: xp.nn.aggregate(x, dense(y), reduce=reduce),
        reference,
        (*MATRICES, "batched"),
    )


def heads(x):
    return dense(x).reshape(4, 2, 2)


def dense_attention(x, y):
    weights = jax.nn.softmax(
        jnp.where((x != 0)[None], jnp.einsum("qhw,khw->hqk", heads(x), heads(y)) / 2**0.5, -1e4)
    )
    return jnp.einsum("hqk,khw->qhw", weights * (x != 0)[None], heads(y))


def along_middle_axis(x, y):
    padded = jnp.pad(x, [(0, 0), (1, 1), (0, 0)])
    return stored(x, sum(padded[:, k : k + 4] @ dense(y)[k] for k in range(3)))


def dominant(xp, x):
    """`x` with a strong diagonal."""
    return x + 5 * xp.eye(4, dtype=x.dtype).reshape(*[1] * (x.ndim - 2), 4, 4)


def solver(method, prepare=lambda x: x, **options):
    def op(xp, x, y):
        return xp.linalg.solve(
            dominant(xp, prepare(x)), dense(y), method=method, rtol=10 * np.finfo(x.dtype).eps
        )

    return Case(
        op,
        lambda x, y: jnp.linalg.solve(dominant(jnp, prepare(x)), dense(y)),
        (*MATRICES, "batched"),
        **options,
    )


# JAX fails on one int64 array that is traced both with x64 and without.
BAGS = np.int32([[2, 0, 2], [1, 3, 0]])
_PLAIN = "abs negative sign square sin tan arcsin arctan sinh tanh arcsinh arctanh log1p expm1"
_ROUNDING = "floor ceil round trunc deg2rad rad2deg conj real imag"
_SAMPLE_ROW = (lambda xp, x, y: xp.sample(x[1], y), lambda x, y: stored(y, x[1][None]))
_ALL_SPARSE = ("coo", "csr", "csc", "coo3d")

CASES = {
    "todense": Case(lambda xp, x, y: x.todense(), same),
    "tocoo": Case(lambda xp, x, y: x.tocoo(), same),
    "tocsr": Case(lambda xp, x, y: x.tocsr(), same),
    "tocsc": Case(lambda xp, x, y: x.tocsc(), same),
    "tobsr": Case(lambda xp, x, y: x.tobsr((2, 2)), same),
    "top_k": Case(
        lambda xp, x, y: xp.top_k(x, 3), lambda x, y: largest(x.ravel(), 3).reshape(x.shape)
    ),
    "top_k_along": Case(lambda xp, x, y: xp.top_k(x, 2, axis=-2), lambda x, y: largest(x.mT, 2).mT),
    "top_k_dense": Case(
        lambda xp, x, y: xp.top_k(x.todense(), 2, axis=-2), lambda x, y: largest(x.mT, 2).mT
    ),
    "with_capacity": Case(lambda xp, x, y: x.with_capacity(41), same),
    "with_values": Case(lambda xp, x, y: x.with_values(2 * x.values), lambda x, y: 2 * x),
    "asarray_blocks": Case(lambda xp, x, y: xp.asarray(x.tocoo(), sparse_ndim=1), same),
    "batch": Case(lambda xp, x, y: xp.batch([x, y]), lambda x, y: jnp.stack([x, y])),
    "unbatch": Case(lambda xp, x, y: xp.unbatch(x), lambda x, y: list(x), ("batched",)),
    "from_dense": Case(lambda xp, x, y: xp.asarray(x.todense(), **ROOM), same),
    "from_dense_csc": Case(lambda xp, x, y: xp.asarray(x.todense(), format="csc", **ROOM), same),
    "from_triplets": Case(
        lambda xp, x, y: xp.COO(
            jnp.stack(x.coords, -1)[..., ::-1, :],
            x.values[..., ::-1],
            x.shape,
            mask=x.mask[..., ::-1],
        ),
        same,
        (*_ALL_SPARSE, "batched"),
    ),
    "from_compressed": Case(
        lambda xp, x, y: type(x)(x.indptr, x.indices, x.values, x.shape),
        same,
        ("csr", "csc", "batched", "blocks", "bsr"),
    ),
    "diags": Case(
        lambda xp, x, y: xp.diags(dense(x)[0], 1), lambda x, y: jnp.diag(dense(x)[0], 1), MATRICES
    ),
    **{name: unary(name) for name in f"{_PLAIN} {_ROUNDING}".split()},
    **{name: unary(name, smooth=False) for name in ("isnan", "isinf")},
    "sqrt": Case(
        lambda xp, x, y: xp.sqrt(abs(x)),
        lambda x, y: stored(x, jnp.sqrt(abs(x) + (x == 0).astype(x.dtype))),
    ),
    "map_values": Case(
        lambda xp, x, y: xp.map_values(lambda v: 1 / v, x),
        lambda x, y: stored(x, 1 / jnp.where(x == 0, 1, x)),
    ),
    "relu": Case(lambda xp, x, y: xp.nn.relu(x)),
    "relu6": Case(lambda xp, x, y: xp.nn.relu6(10 * x), brief=True),
    "leaky_relu": Case(lambda xp, x, y: xp.nn.leaky_relu(x, 0.2), brief=True),
    "add": Case(lambda xp, x, y: x + y),
    "add_scaled": Case(
        lambda xp, x, y: xp.add(x, y, alpha=y.sum(), beta=-2), lambda x, y: y.sum() * x - 2 * y
    ),
    "add_transposed": Case(lambda xp, x, y: x + y.mT),
    "add_broadcast": Case(lambda xp, x, y: x[..., :1] + y[1:2]),
    "add_dense": Case(lambda xp, x, y: x + dense(y)),
    "subtract": Case(lambda xp, x, y: x - y),
    "scale": Case(lambda xp, x, y: y.sum() * x),
    "multiply": Case(lambda xp, x, y: x * y),
    "multiply_row": Case(lambda xp, x, y: y[1:2] * x),
    "multiply_outer": Case(lambda xp, x, y: x[..., :1] * y[..., 1:2, :]),
    "multiply_dense": Case(lambda xp, x, y: x[..., 1:2, :] * dense(y)),
    "divide": Case(lambda xp, x, y: x / dense(y)[..., :1]),
    "floor_divide": Case(lambda xp, x, y: x // 0.13, brief=True),
    "remainder": Case(lambda xp, x, y: x % 0.13, brief=True),
    "power": Case(lambda xp, x, y: x**3),
    "maximum": Case(lambda xp, x, y: xp.maximum(x, y)),
    "minimum": Case(lambda xp, x, y: xp.minimum(x, y), brief=True),
    "compare": Case(
        lambda xp, x, y: [x > y, x < y, x != y, x > 0.5, x <= -0.5, x == dense(y)], smooth=False
    ),
    "logic": Case(
        lambda xp, x, y: [(x > 0) & (y > 0), (x > 0) | (y > 0), (x > 0) ^ (y > 0)], smooth=False
    ),
    "sample": Case(lambda xp, x, y: xp.sample(x, y), lambda x, y: stored(y, x)),
    "sample_row": Case(*_SAMPLE_ROW, tuple(name for name in LAYOUTS if name != "rows")),
    "sample_dense_row": Case(lambda xp, x, y: xp.sample(x[1], y), _SAMPLE_ROW[1], ("rows",)),
    "sample_dense": Case(
        lambda xp, x, y: xp.sample(dense(x)[..., :1], y), lambda x, y: stored(y, dense(x)[..., :1])
    ),
    "retain": Case(
        lambda xp, x, y: xp.retain(x, x.values > 0),
        lambda x, y: jnp.where(x > 0, x, 0),
        (*_ALL_SPARSE, "batched"),
    ),
    "eliminate_zeros": Case(
        lambda xp, x, y: xp.eliminate_zeros(xp.nn.relu(x)), lambda x, y: jax.nn.relu(x)
    ),
    "sum": reduction("sum"),
    "sum_first": reduction("sum", axis=0),
    "sum_last": reduction("sum", axis=-1, keepdims=True),
    "sum_sparse": reduction("sum", axis=1, sparse=True),
    "mean": reduction("mean", axis=-2),
    "prod": reduction("prod", axis=-1),
    "max": reduction("max", axis=1),
    "min": reduction("min", axis=(0, -1), sparse=True, keepdims=True),
    "argmax": reduction("argmax", axis=-1, smooth=False),
    "argmin": reduction("argmin", smooth=False),
    "any": reduction("any", axis=0, smooth=False, brief=True),
    "all": reduction("all", axis=-1, smooth=False, brief=True),
    "count_nonzero": reduction("count_nonzero", axis=1, smooth=False, brief=True),
    "var": reduction("var", axis=0, ddof=1),
    "std": reduction("std", brief=True),
    "transpose": Case(lambda xp, x, y: x.T),
    "mT": Case(lambda xp, x, y: x.mT, brief=True),
    "reshape": Case(lambda xp, x, y: x.reshape(-1, 8)),
    "reshape_split": Case(lambda xp, x, y: x.reshape(*x.shape[:-1], 2, 2), brief=True),
    "squeeze": Case(lambda xp, x, y: xp.squeeze(xp.expand_dims(x, (0, -1))), brief=True),
    "broadcast_to": Case(lambda xp, x, y: xp.broadcast_to(x[..., :1], (2, *x.shape))),
    "concatenate_first": Case(lambda xp, x, y: xp.concatenate([x, y, x])),
    "concatenate_last": Case(lambda xp, x, y: xp.concatenate([x, y], axis=-1)),
    "stack": Case(lambda xp, x, y: xp.stack([x, y], axis=1)),
    "hstack": Case(lambda xp, x, y: xp.hstack([x, y]), brief=True),
    "vstack": Case(lambda xp, x, y: xp.vstack([x, dense(y)]), brief=True),
    "split": Case(lambda xp, x, y: xp.split(x, 2, axis=-1)),
    "array_split": Case(lambda xp, x, y: xp.array_split(x, 3)),
    "pad": Case(lambda xp, x, y: xp.pad(x, (1, 2))),
    "block": Case(lambda xp, x, y: xp.block([[x, y], [y, x]]), brief=True),
    "block_diag": Case(
        lambda xp, x, y: xp.block_diag([x, y]), jax.scipy.linalg.block_diag, (*MATRICES, "rows")
    ),
    "block_diag_batch": Case(
        lambda xp, x, y: xp.block_diag(x),
        lambda x, y: jax.scipy.linalg.block_diag(*x),
        ("coo3d", "batched", "blocks"),
    ),
    "kron": Case(lambda xp, x, y: xp.kron(x, y), layouts=(*_ALL_SPARSE, "rows", "blocks", "bsr")),
    "kronsum": Case(
        lambda xp, x, y: xp.kronsum(x, y),
        lambda x, y: (
            jnp.kron(jnp.eye(4, dtype=x.dtype), x) + jnp.kron(y, jnp.eye(4, dtype=x.dtype))
        ),
        (*MATRICES, "rows"),
        brief=True,
    ),
    "tril": Case(lambda xp, x, y: xp.tril(x)),
    "triu": Case(lambda xp, x, y: xp.triu(x, 1), brief=True),
    "diagonal": Case(lambda xp, x, y: xp.diagonal(x, 1)),
    "trace": Case(lambda xp, x, y: xp.trace(x, 0, -1, -2)),
    "take_first": Case(lambda xp, x, y: xp.take(x, np.array([2, 0, 2]), axis=0, **ROOM)),
    "take_last": Case(lambda xp, x, y: xp.take(x, np.array([[3, 0], [-1, 1]]), axis=-1, **ROOM)),
    "index_integer": index(1),
    "index_slices": index(slice(None, None, -2), None, slice(1, 3)),
    "index_column": index(..., -1),
    "index_points": Case(lambda xp, x, y: x[ids(x)]),
    "at_add": Case(lambda xp, x, y: x.at[ids(x)].add(y.sum()), layouts=(*_ALL_SPARSE, "bsr")),
    "at_set": Case(lambda xp, x, y: x.at[ids(x)].set(y.sum()), layouts=(*_ALL_SPARSE, "bsr")),
    "matvec": Case(lambda xp, x, y: x @ dense(y).ravel()[:4]),
    "matmul": Case(lambda xp, x, y: x @ dense(y)[..., :3]),
    "matmul_transposed": Case(lambda xp, x, y: x.mT @ dense(y)),
    "matmul_left": Case(lambda xp, x, y: dense(y)[..., :3, :] @ x),
    "matmul_sparse": Case(lambda xp, x, y: xp.matmul(x, y, **ROOM)),
    "matmul_sparse_vector": Case(lambda xp, x, y: xp.matmul(x, y.reshape(-1)[:4], **ROOM)),
    "tensordot": Case(lambda xp, x, y: xp.tensordot(x, dense(y), ([0], [0]))),
    "tensordot_sparse": Case(lambda xp, x, y: xp.tensordot(x, y, ([-1], [1]), **ROOM)),
    "einsum": Case(
        lambda xp, x, y: xp.einsum("...ij,...ik,jk->...k", x, dense(y), constant(4, 4, like=y))
    ),
    "einsum_diagonal": Case(lambda xp, x, y: xp.einsum("...ii->i...", x), brief=True),
    "sampled_matmul": Case(
        lambda xp, x, y: xp.sampled_matmul(dense(x), dense(y), y),
        lambda x, y: stored(y, dense(x) @ dense(y)),
    ),
    "sampled_sparse": Case(
        lambda xp, x, y: xp.sampled_matmul(x, y, y), lambda x, y: stored(y, x @ y)
    ),
    "sampled_mixed": Case(
        lambda xp, x, y: xp.sampled_matmul(x, dense(y), y), lambda x, y: stored(y, x @ dense(y))
    ),
    "embedding": Case(
        lambda xp, x, y: xp.nn.embedding(dense(x), [[2, 0], [2, 1]]),
        lambda x, y: dense(x)[np.array([[2, 0], [2, 1]])],
        MATRICES,
    ),
    "embedding_sparse": Case(
        lambda xp, x, y: xp.nn.embedding(x, BAGS), lambda x, y: x[BAGS], ("rows",)
    ),
    "active_rows": Case(
        lambda xp, x, y: xp.nn.active_rows(dense(x), BAGS[0]),
        lambda x, y: dense(x) * np.float32([[1], [0], [1], [0]]),
        MATRICES,
    ),
    "embedding_bag": Case(
        lambda xp, x, y: xp.nn.embedding_bag(x, BAGS, weights=dense(y)[:2, :3], mode="mean"),
        lambda x, y: (x[BAGS] * dense(y)[:2, :3, None]).mean(1),
        ("rows",),
    ),
    "embedding_bag_max": Case(
        lambda xp, x, y: xp.nn.embedding_bag(
            dense(x) * constant(4, 4, like=x), BAGS.ravel(), indptr=[0, 3, 6], mode="max"
        ),
        lambda x, y: (dense(x) * constant(4, 4, like=x))[BAGS].max(1),
        MATRICES,
    ),
    "dropout": Case(lambda xp, x, y: xp.nn.dropout(jax.random.key(0), x, 0.0), same),
    "softmax": Case(lambda xp, x, y: xp.nn.softmax(x, 1), lambda x, y: masked_softmax(x)),
    "log_softmax": Case(
        lambda xp, x, y: xp.nn.log_softmax(x, 1), lambda x, y: masked_softmax(x, log=True)
    ),
    **{f"aggregate_{reduce}": neighbours(reduce) for reduce in ("sum", "mean", "max")},
    "attention": Case(
        lambda xp, x, y: xp.nn.attention(heads(x), heads(y), heads(y), x), dense_attention, MATRICES
    ),
    "submanifold_conv": Case(
        lambda xp, x, y: xp.nn.submanifold_conv(x, dense(y)), along_middle_axis, ("blocks",)
    ),
    "solve_lu": solver("lu", exports=False),
    "solve_cg": solver("cg", lambda x: x + x.mT),
    "solve_triangular": Case(
        lambda xp, x, y: xp.linalg.solve_triangular(dominant(xp, x), dense(y), lower=True),
        lambda x, y: jax.scipy.linalg.solve_triangular(dominant(jnp, x), dense(y), lower=True),
    ),
    "norm": Case(lambda xp, x, y: xp.linalg.norm(x), lambda x, y: jnp.linalg.norm(x)),
}
