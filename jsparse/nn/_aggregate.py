"""Message passing: each row reduces the features of its neighbours."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_dense
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.convert import row_major
from jsparse._core.staging import Batched, staged
from jsparse._core.values import failing_with
from jsparse._kernels.dense_product import fold_chunks
from jsparse._kernels.segments import accumulator, scatter, segment_sum, take
from jsparse._kernels.unstable import vary_like
from jsparse._ops.dense_products import times_dense
from jsparse._ops.reducers import worst


def _extreme(A: SparseArray, values: jax.Array, x: jax.Array, how: str) -> jax.Array:
    """Finds the winning entry for each element, so the gradient needs no term for the others."""
    (rows, columns), shape = A._coords(), (A._shape[0], x.shape[1])
    weights, features = jax.lax.stop_gradient((values, x))
    arrays = (rows, columns, weights, jnp.arange(A.capacity, dtype=rows.dtype))

    def search(start: Any, update: Any, how: str) -> jax.Array:
        def step(out: jax.Array, rows: Any, columns: Any, weights: Any, slots: Any) -> jax.Array:
            return scatter(
                out, rows, update(weights[:, None] * take(features, columns), rows, slots), how
            )

        return fold_chunks(
            step, vary_like([jnp.full(shape, start)], [*arrays, x])[0], arrays, shape[1]
        )

    def slot_if_best(terms: jax.Array, rows: jax.Array, slots: jax.Array) -> jax.Array:
        return jnp.where((terms == take(best, rows)) | jnp.isnan(terms), slots[:, None], A.capacity)

    best = search(worst(x.dtype, how), lambda terms, *_: terms, how)
    winners = search(jnp.asarray(A.capacity, rows.dtype), slot_if_best, "min")
    return take(values, winners) * take(
        x, (take(columns, winners, -1), jnp.arange(shape[1], dtype=rows.dtype)[None])
    )


def reduce_rows(A: SparseArray, values: jax.Array, x: jax.Array, how: str) -> jax.Array:
    """In a staged function, `aggregate` of a row-major pattern with these values and a matrix `x`."""
    dtype = jnp.result_type(values, x, 1.0) if how == "mean" else jnp.result_type(values, x)
    values, x = values.astype(accumulator(dtype)), x.astype(accumulator(dtype))
    if how in ("max", "min"):
        return failing_with(
            A._ok(), lambda values, x: _extreme(A, values, x, how), values, x
        ).astype(dtype)
    out = times_dense(A, x, values=values)
    if how == "mean":
        rows = A._coords()[0]
        counts = (
            jnp.diff(A._leaves[0])
            if A.format == "csr"
            else segment_sum(jnp.ones_like(rows), rows, len(out))
        )
        out /= jnp.maximum(counts, 1).astype(out.dtype)[:, None]
    return out.astype(dtype)


@staged
def _aggregate(A: SparseArray, x: jax.Array, *, how: str) -> jax.Array:
    heads, width = math.prod(A._dense_shape), math.prod(x.shape[1 + len(A._dense_shape) :])
    values, features = A.values.reshape(A.capacity, heads), x.reshape(len(x), heads, width)
    out = jax.vmap(lambda v, f: reduce_rows(A._pattern(), v, f, how), 1, 1)(values, features)
    return out.reshape(len(out), *x.shape[1:])


def aggregate(A: SparseArray, x: Any, *, reduce: str = "sum") -> jax.Array:
    """Row `i` reduces `A[i, j] * x[j]` over its stored `j`. An empty row gives 0.

    Args:
      A: A matrix, or a batch of them. Its dense axes, for heads, are also axes of `x`: values of
        shape `(E, H)` or `(E, H, F)` go with `x` of shape `(N, H, F)`.
      x: Features with a row for each column of `A`, after the batch axes of `A`.
      reduce: `"sum"`, `"mean"`, `"max"` or `"min"`. In a tie, the first entry gets the gradient.

    Examples:
      >>> js.nn.aggregate(js.asarray([[1., 1.], [0., 0.]]), jnp.array([2., 4.]), reduce="mean")
      Array([3., 0.], dtype=float32)
    """
    op = "aggregate"
    if reduce not in ("sum", "mean", "max", "min"):
        raise ValueError(f"{op}: reduce must be 'sum', 'mean', 'max' or 'min', got {reduce!r}.")
    if expect_sparse(op, A, "A").sparse_ndim != 2:
        raise ValueError(f"{op}: A must have 2 sparse axes, got {A!r}.")
    x, start = as_dense(op, "x", x), (*A.batch_shape, *A._shape[1:])
    if x.shape[: len(start)] != start:
        raise ValueError(
            f"{op}: for A of shape {A.shape}, the shape of x must start with {start}, got {x.shape}."
        )
    return _aggregate(
        A if reduce == "sum" else row_major(A), Batched(x, x.ndim - len(A.batch_shape)), how=reduce
    )
