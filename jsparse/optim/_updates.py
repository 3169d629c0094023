"""Any Optax transformation on sparse arrays' values, and applying the result."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray
from jsparse._core.axes import fold_batches
from jsparse._core.batching import batched_jit, constant_folded
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import with_blocks_of
from jsparse._core.extras import from_extra
from jsparse._core.trees import map_arrays, values_of
from jsparse._core.values import astype, cleaned, status_of_match, with_values
from jsparse._kernels import rows
from jsparse._kernels.jax_compat import is_concrete
from jsparse._kernels.poison import poison
from jsparse._kernels.segments import scatter
from jsparse._ops.elementwise.binary import add
from jsparse._ops.indexing.sample import sample
from jsparse._ops.manipulation.broadcast import broadcast_to
from jsparse._ops.reductions.functions import count_nonzero
from jsparse.optim._frameworks import in_kind, lacks_pattern, with_pattern_of
from jsparse.optim._padding import counts_slots


def _has_slots_of(x: SparseArray, model: Any) -> bool:
    return type(x) is type(model) and (x.shape, x.values.shape) == (model.shape, model.values.shape)


def _with_pattern_where(use: jax.Array, x: SparseArray, model: SparseArray) -> SparseArray:
    def choose(ours: jax.Array, theirs: jax.Array) -> jax.Array:
        return jnp.where(use, theirs, ours.astype(theirs.dtype))

    return jax.tree.map(choose, x._pattern(), model._pattern())._with_raw_values(x.values)


def _as_gradient_of(gradient: Any, parameter: Any) -> Any:
    """`gradient` with clean padding, and in the slots of `parameter` if that is sparse."""
    if lacks_pattern(gradient):
        if parameter is None or lacks_pattern(parameter):
            return gradient
        gradient = with_pattern_of(gradient, parameter)
    if not isinstance(parameter, SparseArray):
        return cleaned(gradient) if isinstance(gradient, SparseArray) else gradient
    if not isinstance(gradient, SparseArray):
        return sample(gradient, parameter)
    if not _has_slots_of(gradient, parameter):
        moved = sample(gradient, parameter)
        whole = count_nonzero(moved) == count_nonzero(broadcast_to(gradient, parameter.shape))
        status = statuses.combine(
            moved.status, statuses.unless(whole | ~gradient.ok.all(), statuses.MISMATCH)
        )
        return cleaned(moved._replace(status=status))
    # `optax.MultiSteps` averages every leaf in float32. That rounds the status and may round
    # indices, but unlike other arithmetic it leaves the values right.
    averaged = (gradient.status == statuses.HEALTHY - 1).all()
    return _in_slots_of(_with_pattern_where(averaged, gradient, parameter), parameter)


@batched_jit
def _in_slots_of(gradient: SparseArray, parameter: SparseArray) -> SparseArray:
    status = statuses.combine(
        gradient.status, parameter.status, status_of_match(gradient, parameter)
    )
    return cleaned(gradient._replace(status=status))


def like(gradient: Any, values: Any) -> Any:
    if lacks_pattern(gradient):
        return gradient._replace(values=values)
    return with_values(gradient, values) if isinstance(gradient, SparseArray) else values


def _padded_axis(x: Any) -> int | None:
    """The axis of the slots in `x.values`, unless `x` is dense or known to be full."""
    if not isinstance(x, SparseArray):
        return None
    if lacks_pattern(x):
        return 0
    full = is_concrete(nnz := x._slots_used) and (np.asarray(nnz) == x.capacity).all()
    return None if full else len(x.batch_shape)


@constant_folded
@batched_jit
def _status_unless_padded(x: SparseArray) -> jax.Array:
    full = x._nnz() == x.capacity
    return statuses.combine(x.status, statuses.unless(full, statuses.COUNTS_PADDING))


def _unless_padded(x: SparseArray) -> SparseArray:
    if lacks_pattern(x):
        raise ValueError(
            "on_values: this transformation takes a mean over slots, so it must know which are padding. "
            "Give update the parameters with their integer leaves."
        )
    x = cleaned(x._replace(status=_status_unless_padded(x._pattern())))
    return x.check() if is_concrete(x.status) else x


def _of_values(f: Any, params: Any) -> Any:
    """`f`, for a line search that knows only the values of `params`."""

    @functools.wraps(f)  # Optax reads the signature.
    def on_given(values: Any, *args: Any, **kwargs: Any) -> Any:
        return f(map_arrays(like, params, values), *args, **kwargs)

    return on_given


def on_values(tx: Any) -> Any:
    """Run an Optax transformation on the values of sparse arrays, and on dense arrays as usual.

    It suits sparse parameters, whose gradients have their pattern. For the row-sparse gradient of
    a dense parameter it suits transformations with no state for each element, such as clipping.

    A step never depends on the capacity. A transformation that takes a mean over an array, as
    `optax.adafactor` does, would count the padding. So with padding it raises a `ValueError`, or
    if traced gives a failed update.

    Examples:
      >>> import optax
      >>> w, opt = js.asarray([2., 0.]), js.optim.on_values(optax.sgd(0.5))
      >>> updates, _ = opt.update(js.grad(js.sum)(w), opt.init(w), w)
      >>> js.optim.apply_updates(w, updates).todense()
      Array([1.5, 0. ], dtype=float32)
    """
    with from_extra("optim"):
        import optax

    inner = optax.with_extra_args_support(tx)
    verdicts: dict[Any, list[bool]] = {}

    def refuse_if_padding_counts(gradients: Any, extra: dict[str, Any]) -> Any:
        arrays, tree = jax.tree.flatten(gradients, lambda x: isinstance(x, SparseArray))
        padded, values = list(map(_padded_axis, arrays)), values_of(gradients)
        if all(axis is None for axis in padded):
            return gradients
        key = (tree, *padded, *map(jnp.shape, jax.tree.leaves(values)), *extra)
        if key not in verdicts:
            verdicts[key] = counts_slots(inner, values, padded, extra)
        pairs = zip(arrays, verdicts[key], strict=True)
        return jax.tree.unflatten(tree, [_unless_padded(x) if counts else x for x, counts in pairs])

    def update(gradients: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        def read(gradient: Any, parameter: Any) -> Any:
            if isinstance(parameter, SparseArray):
                return (parameter if lacks_pattern(parameter) else cleaned(parameter)).values
            if not isinstance(gradient, SparseArray):
                return parameter
            if any(jnp.shape(leaf) == gradient.shape for leaf in jax.tree.leaves(state)):
                raise TypeError(
                    f"on_values: the transformation keeps state for each element of a dense parameter of shape "
                    f"{gradient.shape}, but its gradient is sparse. Use js.optim.lazy_adam or lazy_adagrad."
                )
            return sample(parameter, gradient).values

        given = gradients
        gradients = refuse_if_padding_counts(clean_gradients(gradients, params), extra)
        if "grad" in extra:
            extra["grad"] = values_of(clean_gradients(extra["grad"], params))
        if "value_fn" in extra and params is not None:
            extra["value_fn"] = _of_values(extra["value_fn"], params)
        params = None if params is None else map_arrays(read, gradients, params)
        updates, state = inner.update(values_of(gradients), state, params, **extra)
        return in_kind(map_arrays(like, gradients, updates), given), state

    return optax.GradientTransformationExtraArgs(
        lambda params: inner.init(values_of(params)), update
    )


def clean_gradients(gradients: Any, params: Any) -> Any:
    if params is None:
        return map_arrays(lambda gradient: _as_gradient_of(gradient, None), gradients)
    return map_arrays(_as_gradient_of, gradients, params)


@batched_jit
def _add_to_dense(parameter: jax.Array, update: SparseArray) -> jax.Array:
    coords, steps = update._coords(), poison(update.values, update._ok()).astype(parameter.dtype)
    out = rows.write(parameter, coords, rows.read(parameter, coords) + steps)
    # A failed update with no entries must still show, and writing to every row would cost too much.
    first = jnp.where(~update._ok() & (update._nnz() <= 0), 0, -1)
    return scatter(out, first, jnp.nan) if jnp.issubdtype(out.dtype, jnp.inexact) else out


def _apply(parameter: Any, update: Any) -> Any:
    if parameter is None or update is None:
        return parameter
    if lacks_pattern(update):
        update = with_pattern_of(update, parameter)
    if not isinstance(update, SparseArray):
        if not isinstance(parameter, SparseArray):
            return (parameter + update).astype(jnp.result_type(parameter))
        update = sample(update, parameter)
    if update.shape != parameter.shape:
        raise ValueError(
            f"apply_updates: an update of shape {update.shape} does not suit a parameter of shape {parameter.shape}."
        )
    if _has_slots_of(update, parameter):
        # Between its steps, `optax.MultiSteps` multiplies every leaf by 0.
        update = _with_pattern_where(
            (update.status == 0).all() & ~update.values.any(), update, parameter
        )
    if is_concrete(update.status):
        update.check()
    if isinstance(parameter, SparseArray):
        update = with_blocks_of(parameter, update)
        return astype(add(parameter, update, capacity=parameter.capacity), parameter.dtype)
    return _add_to_dense(parameter, fold_batches(without_blocks(update)))


def apply_updates(params: Any, updates: Any) -> Any:
    """Add updates to parameters, keeping each parameter's kind, dtype and capacity.

    A sparse update touches only its entries of a dense parameter, in place if that is donated.
    A sparse parameter takes a dense update at its own pattern. A failed update raises its error,
    or if traced makes a sparse parameter fail and a dense one's updated entries NaN.

    Examples:
      >>> js.optim.apply_updates(jnp.ones(3), js.asarray([0., 5., 0.]))
      Array([1., 6., 1.], dtype=float32)
    """
    return jax.tree.map(
        _apply, params, updates, is_leaf=lambda x: x is None or isinstance(x, SparseArray)
    )
