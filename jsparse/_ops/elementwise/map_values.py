"""`map_values`: a user's function of each entry, which padding cannot reach."""

import contextlib
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jsparse._core import status as statuses
from jsparse._core.arguments import broadcast_shapes, pad_widths
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.axes import with_batch_shape
from jsparse._core.batching import batched_jit, constant_folded, over_batches
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import to_format
from jsparse._core.formats import BSR
from jsparse._core.sharded import MaybeSharded, Sharded
from jsparse._core.values import status_of_match, with_values
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import Tracer, is_staging, is_untransformed
from jsparse._kernels.runtime.poison import guard
from jsparse._kernels.runtime.segments import rowwise

EntryFunction = Callable[..., ArrayLike]


@constant_folded
@batched_jit
def _status_if_alike(x: SparseArray, *others: SparseArray) -> jax.Array:
    matches = (status_of_match(y, x, failure=statuses.OTHER_PATTERN) for y in others)
    return statuses.combine(x.status, *matches)


def _common_pattern(x: SparseArray, others: Sequence[SparseArray]) -> SparseArray:
    """The pattern of `x` at the batch shape of all, failed unless the others have it too."""
    if not others:
        return x._pattern()
    batch = broadcast_shapes("map_values", *(y.batch_shape for y in (x, *others)))
    status = _status_if_alike(x._pattern(), *(y._pattern() for y in others))
    statuses.raise_if_known(
        status,
        statuses.OTHER_PATTERN,
        "map_values: the arrays store different entries. To read y at the entries of x, "
        "use js.sample(y, x).",
    )
    return with_batch_shape(x._pattern(), batch)._replace(status=status)


def _in_order_of(x: SparseArray, other: SparseArray) -> SparseArray:
    if other._sparse_shape != x._sparse_shape:
        raise ValueError(
            f"map_values: the arrays must have the same sparse axes, got {x!r} and {other!r}."
        )
    return to_format(other, x.format)


def _without_junk(mask: jax.Array, values: jax.Array) -> jax.Array:
    """A value for each slot of `mask`. Padding repeats the first entry, at which `f` must be safe."""
    if len(values) != len(mask):
        values = values[: len(mask)]
        values = jnp.pad(values, pad_widths(values, 0, len(mask)))
    stored = rowwise(mask, values)
    stand_in = jnp.where(stored[:1], jax.lax.stop_gradient(values[:1]), jnp.ones((), values.dtype))
    return jnp.where(stored, values, stand_in)


def _with_guarded_closure(
    f: Callable[..., jax.Array], pattern: SparseArray, values: Sequence[jax.Array]
) -> jax.Array:
    """`f(*values)`. What `f` closes over gets no gradient if there is only padding to compute on."""
    counts = (pattern._nnz() > 0) | ~pattern._ok()  # A failed array's NaN must get through.

    def guarded(x: jax.Array) -> jax.Array:
        is_array = isinstance(x, Tracer) and isinstance(jax.typeof(x), jax.core.ShapedArray)
        if not (is_array and jnp.issubdtype(x.dtype, jnp.inexact)):
            return x
        # Under `vmap`, `where` needs all its operands to be sharded as the batch is.
        x = x * (counts | True).astype(x.dtype)
        return jnp.where(counts, x, jax.lax.stop_gradient(x))

    # Outside `jit`, `f` may count on concrete results from concrete arrays.
    with contextlib.nullcontext() if is_staging() else jax.ensure_compile_time_eval():
        program = jax.make_jaxpr(f)(*values)
    (result,) = jax.core.eval_jaxpr(program.jaxpr, list(map(guarded, program.consts)), *values)
    return result


def _is_known_to_have_entries(pattern: SparseArray) -> bool:
    return pattern._has_concrete_pattern and bool(to_numpy(pattern.nnz).all())


def _mapped(f: EntryFunction, x: SparseArray, others: Sequence[SparseArray]) -> SparseArray:
    others = [_in_order_of(x, y) for y in others]
    pattern = _common_pattern(x, others)
    is_closure_safe = is_untransformed() or _is_known_to_have_entries(pattern)

    def of_all_slots(*values: jax.Array) -> jax.Array:
        result = jax.vmap(f)(*values)
        if not isinstance(result, jax.Array):
            raise ValueError(
                f"map_values: f must return one array, got a {type(result).__name__}. "
                "Stack its results, or call map_values for each."
            )
        return result

    def of_member(pattern: SparseArray, *arrays: SparseArray) -> jax.Array:
        mask = pattern._mask()
        values = [_without_junk(mask, guard(y.values, pattern._ok())) for y in arrays]
        if is_closure_safe:
            return of_all_slots(*values)
        return _with_guarded_closure(of_all_slots, pattern, values)

    return with_values(pattern, over_batches(of_member, pattern, x, *others))


def map_values(f: EntryFunction, x: MaybeSharded, *others: SparseArray | Sharded) -> MaybeSharded:
    """Apply a function to each stored entry. Absent entries stay absent, whatever `f(0)` is.

    This is the way to apply a layer to the entries of an array, or to combine arrays that have one
    pattern. Padding spoils no gradient, not even that of weights which `f` closes over.

    Args:
      f: It takes one entry of each array, a scalar or a block of the dense axes, and returns an array
        of any shape. For a `ShardedCSR` that must be a scalar.
      x: A sparse array.
      *others: Arrays that store the same positions. Their formats, capacities, dense axes and dtypes
        may differ, and batch axes broadcast.

    Returns:
      An array with the pattern, format and capacity of `x`, whose dense axes and dtype are those of
      the result of `f`. A `BSR` gives CSR, unless that is a scalar and all the arrays have its blocks.

    Raises:
      TypeError: An array is not sparse, or only some are sharded.
      ValueError: `f` does not return one array, or the patterns differ. If they are traced, the
        result has `ok` false instead.

    Examples:
      >>> x = js.asarray([0, 1, 2])
      >>> js.map_values(lambda v: v + 10, x).todense()
      Array([ 0, 11, 12], dtype=int32)
      >>> js.map_values(lambda v, w: jnp.stack([v, w]), x, -x).todense().tolist()
      [[0, 0], [1, -1], [2, -2]]
    """
    if isinstance(x, Sharded):
        return x._map_values(f, *others)
    first = expect_sparse("map_values", cast(SparseArray, x))
    rest = [expect_sparse("map_values", cast(SparseArray, y), "each of others") for y in others]
    if isinstance(x, BSR) and all(isinstance(y, BSR) and y.blocksize == x.blocksize for y in rest):
        blocks = _mapped(jax.vmap(jax.vmap(f)), x._as_blocks(), [y._as_blocks() for y in rest])
        if blocks._dense_shape == x.blocksize:
            return cast(MaybeSharded, x._from_blocks(blocks))
    return cast(MaybeSharded, _mapped(f, without_blocks(first), list(map(without_blocks, rest))))
