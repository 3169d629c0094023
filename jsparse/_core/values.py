"""Ops that keep the pattern, and the way to a dense array."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jsparse._core import status as statuses
from jsparse._core.arguments import as_dense
from jsparse._core.array import S, SparseArray
from jsparse._core.batching import Batched, batched_jit, constant_folded
from jsparse._kernels.runtime.poison import guard, poison
from jsparse._kernels.runtime.segments import masked, scatter


def nan_unless(ok: jax.Array, f: Callable[..., Any], *args: Any) -> Any:
    """`f(*args)`, whose float results and gradients are NaN unless `ok`."""
    return jax.tree.map(lambda out: poison(out, ok), f(*guard(args, ok)))


@batched_jit
def _new_values(x: SparseArray, *args: Any, f: Callable[..., jax.Array], options: Any) -> jax.Array:
    x, *inputs = guard((x, *args), x._ok())
    values = f(x, *inputs, **dict(options))
    # A weak dtype would change the tree's type from one pass of a loop to the next.
    values = jax.lax.convert_element_type(values, values.dtype)
    return x._tidied(values)


def revalue(f: Callable[..., jax.Array], x: S, *args: Any, **options: Any) -> S:
    """`x` with the values `f(x, *args, **options)`, which runs under `batched_jit`.

    `f` may ignore the padding. The pattern bypasses it, so a concrete one stays concrete.
    """
    return x._with_raw_values(_new_values(x, *args, f=f, options=tuple(options.items())))


@constant_folded
@batched_jit
def _first_failure(*patterns: SparseArray) -> jax.Array:
    return statuses.combine(*(x.status for x in patterns))


def inherit_failure(x: S, *others: SparseArray) -> S:
    """`x`, marked as failed where one of `others` is, for ops that read them into its pattern."""
    return x._replace(status=_first_failure(*(y._pattern() for y in others), x._pattern()))


# Plain JAX, unlike `revalue`, so that XLA can fuse it and keep a sharded batch where it is.
@batched_jit
def _cleaned_values(x: SparseArray, values: jax.Array) -> jax.Array:
    strong = jax.lax.convert_element_type(values, values.dtype)
    return nan_unless(x._ok(), masked, x._mask(), strong)


def with_values(x: S, values: Any) -> S:
    """This pattern with other values, which may have another dtype and other dense axes.

    Whatever computes `values` from `x.values` meets the padding too, and a NaN there spoils the
    gradients of its weights. `js.map_values` has no such risk.

    Args:
      values: A value for each slot, of shape `(*batch_shape, capacity, ...)`. Those of padding are
        ignored.

    Returns:
      An array with the same format, indices and capacity.

    Raises:
      ValueError: The leading axes differ. To make a batch of values, use `jax.vmap`.

    Examples:
      >>> js.eye(2).with_values(jnp.array([3, 4])).todense()
      Array([[3, 0],
             [0, 4]], dtype=int32)
    """
    values = as_dense("with_values", "values", values)
    leading = (*x.batch_shape, x.capacity)
    if values.shape[: len(leading)] != leading:
        raise ValueError(
            f"with_values: values has shape {values.shape}, but must start with {leading}, a value "
            "for each slot. To make a batch of values, use jax.vmap."
        )
    return x._with_raw_values(
        _cleaned_values(x._pattern(), Batched(values, values.ndim - len(x.batch_shape)))
    )


def cleaned(x: S) -> S:
    """`x` with zeros in its padding, or NaN throughout if it has failed, whatever its leaves held."""
    return with_values(x, x.values)


def status_of_match(
    x: SparseArray, model: SparseArray, *, failure: int = statuses.MISMATCH
) -> jax.Array:
    """Under `batched_jit`, the status of `x`, which fails unless it stores just what `model` does."""
    slots = min(x.capacity, model.capacity)
    ours, theirs = ([y._nnz(), *y._index_leaves[:-1], y.indices[:slots]] for y in (x, model))
    same = jnp.stack([(i.astype(j.dtype) == j).all() for i, j in zip(ours, theirs, strict=True)])
    return statuses.combine(x.status, statuses.unless(same, failure))


def _cast(x: SparseArray, *, dtype: Any) -> jax.Array:
    return x.values.astype(dtype)


def astype(x: S, dtype: DTypeLike) -> S:
    """This array with its values cast. Entries that become zero stay stored.

    Args:
      dtype: Any of JAX's.

    Examples:
      >>> js.asarray([0, 0.5, 2]).astype(int).values
      Array([0, 2], dtype=int32)
    """
    return x if x.dtype == dtype else revalue(_cast, x, dtype=dtype)


def dense_member(x: SparseArray) -> jax.Array:
    """`todense` under `batched_jit`, without the failure rule."""
    return scatter(
        jnp.zeros(x._shape, x.dtype), x._coords(), x.values, "max" if x.dtype == bool else "add"
    )


@batched_jit
def _todense(x: SparseArray) -> jax.Array:
    return x._untiled(nan_unless(x._ok(), dense_member, x))


def todense(x: SparseArray) -> jax.Array:
    """The dense array, which is all NaN if this one has failed and holds floats.

    Examples:
      >>> js.eye(1, 2).todense()
      Array([[1., 0.]], dtype=float32)
    """
    return _todense(x)


@batched_jit
def _todense_with(
    x: SparseArray, dense: jax.Array, *, f: Callable[..., jax.Array], options: Any
) -> jax.Array:
    return nan_unless(
        x._ok(), lambda x, dense: f(dense_member(x), dense, **dict(options)), x, dense
    )


def todense_with(
    f: Callable[..., jax.Array], x: SparseArray, dense: Any, **options: Any
) -> jax.Array:
    """`f(x.todense(), dense, **options)` for an elementwise `f`, under the failure rule."""
    return _todense_with(x, Batched(dense, len(x._shape)), f=f, options=tuple(options.items()))
