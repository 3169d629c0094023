"""Any Optax transformation on sparse arrays' values, and applying the result."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray
from jsparse._core.axes import fold_batches
from jsparse._core.batching import batched_jit, constant_folded
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import with_blocks_of
from jsparse._core.extras import from_extra
from jsparse._core.trees import map_arrays, values_of
from jsparse._core.values import astype, cleaned, status_of_match, with_values
from jsparse._kernels.nn import rows
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.segments import scatter
from jsparse._ops.elementwise.binary import add
from jsparse._ops.indexing.sample import sample
from jsparse._ops.manipulation.broadcast import broadcast_to
from jsparse._ops.reductions import count_nonzero
from jsparse.optim._frameworks import for_framework, lacks_pattern, with_pattern_of
from jsparse.optim._padding import Plan, Slots, Step, resized, state_shapes

if TYPE_CHECKING:
    from optax import GradientTransformationExtraArgs, Updates

Params = TypeVar("Params")


def _has_slots_of(x: SparseArray, model: Any) -> bool:
    """Whether the two have one format, shape and capacity, whatever their patterns."""
    return type(x) is type(model) and (x.shape, x.values.shape) == (model.shape, model.values.shape)


def _with_pattern_where(use: jax.Array, x: SparseArray, model: SparseArray) -> SparseArray:
    """`x`, with the indices and status of `model` if `use` is true."""

    def choose(ours: jax.Array, theirs: jax.Array) -> jax.Array:
        return jnp.where(use, theirs, ours.astype(theirs.dtype))

    return jax.tree.map(choose, x._pattern(), model._pattern())._with_raw_values(x.values)


def _resampled(gradient: SparseArray, parameter: SparseArray) -> SparseArray:
    """`gradient` read at the slots of `parameter`. It fails if that loses a non-zero."""
    moved = sample(gradient, parameter)
    is_whole = count_nonzero(moved) == count_nonzero(broadcast_to(gradient, parameter.shape))
    mismatch = statuses.unless(is_whole | ~gradient.ok.all(), statuses.MISMATCH)
    return cleaned(moved._replace(status=statuses.combine(moved.status, mismatch)))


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
        return _resampled(gradient, parameter)
    # `optax.MultiSteps` averages every leaf in float32. That rounds the status and may round
    # indices, but unlike other arithmetic it leaves the values right.
    averaged = (gradient.status == statuses.HEALTHY - 1).all()
    gradient = _with_pattern_where(averaged, gradient, parameter)
    return _expect_pattern(gradient, parameter)


@batched_jit
def _expect_pattern(gradient: SparseArray, parameter: SparseArray) -> SparseArray:
    """`gradient`, cleaned. It fails unless it has the pattern of `parameter`."""
    match = status_of_match(gradient, parameter)
    status = statuses.combine(gradient.status, parameter.status, match)
    return cleaned(gradient._replace(status=status))


def in_pattern_of(model: Any, values: Any) -> Any:
    """The reverse of `values_of`: `values` in the slots of `model`, if that is sparse."""
    if lacks_pattern(model):
        return model._replace(values=values)
    return with_values(model, values) if isinstance(model, SparseArray) else values


def _slots_if_padded(x: SparseArray | jax.Array) -> Slots | None:
    """Where `x.values` has padding, unless `x` is dense or known to be full."""
    if not isinstance(x, SparseArray) or x.values.size == 0:
        return None
    if lacks_pattern(x):
        return Slots(axis=0, mask=None)
    used = x._slots_used
    if is_concrete(used) and (to_numpy(used) == x.capacity).all():
        return None
    # The NaNs of a failed array must reach a global norm.
    return Slots(len(x.batch_shape), x.mask | ~x.ok[..., None])


@constant_folded
@batched_jit
def _status_unless_padded(x: SparseArray) -> jax.Array:
    full = x._nnz() == x.capacity
    return statuses.combine(x.status, statuses.unless(full, statuses.COUNTS_PADDING))


def _fail_if_padded(x: SparseArray) -> SparseArray:
    if lacks_pattern(x):
        raise ValueError(
            "on_values: this transformation would count every slot, so it must know which are padding. "
            "Give update the parameters with their integer leaves."
        )
    x = cleaned(x._replace(status=_status_unless_padded(x._pattern())))
    return x.check() if is_concrete(x.status) else x


def _of_values(f: Any, params: Any) -> Any:
    """`f`, for a line search that knows only the values of `params`."""

    @functools.wraps(f)  # Optax reads the signature.
    def on_given(values: Any, *args: Any, **kwargs: Any) -> Any:
        return f(map_arrays(in_pattern_of, params, values), *args, **kwargs)

    return on_given


def _values_for(gradient: Any, parameter: Any) -> Any:
    """The values of `parameter` that line up with those of `gradient`."""
    if lacks_pattern(parameter):
        return parameter.values
    if isinstance(parameter, SparseArray):
        return cleaned(parameter).values
    if not isinstance(gradient, SparseArray):
        return parameter
    return sample(parameter, gradient).values


def _refuse_state_per_element(
    tx: "GradientTransformationExtraArgs", gradients: "Updates", params: "Updates"
) -> None:
    """Raise if the state of `tx` grows with a dense parameter whose gradient is sparse."""
    values = values_of(params)
    shapes = []

    def enlarged(gradient: object, parameter: jax.Array, value: jax.Array) -> object:
        if not isinstance(gradient, SparseArray) or isinstance(parameter, SparseArray):
            return value
        shapes.append(gradient.shape)
        return resized(value, [2 * length for length in gradient.shape])

    larger = map_arrays(enlarged, gradients, params, values)
    if shapes and state_shapes(tx, larger) != state_shapes(tx, values):
        raise TypeError(
            "on_values: the transformation keeps state for each element of a dense parameter of shape "
            f"{' or '.join(map(str, shapes))}, but its gradient is sparse. Use js.optim.lazy_adam or "
            "lazy_adagrad."
        )


def on_values(tx: Any) -> "GradientTransformationExtraArgs":
    """Run an Optax transformation on the values of sparse arrays, and on dense arrays as usual.

    It suits sparse parameters, whose gradients have their pattern. For the row-sparse gradient of
    a dense parameter it suits transformations with no state for each element, such as clipping.

    A step does not depend on the capacity: padding is masked out of every sum, norm and maximum,
    and takes no random numbers. A transformation that uses the number or the order of the slots, as
    the mean in `optax.adafactor` does, refuses an array that has padding.

    Three limits remain. Python code that chooses by an array's size, such as a mask of the arrays
    with over 1,000 elements, sees the capacity. Noise has the same distribution at any capacity, but
    not the same numbers, if its key is not of JAX's default kind, or if it is for a batch or under
    `optax.flatten` while a mesh is set. And if neither the gradient nor the parameter has its
    integer leaves, nothing shows the padding, so it counts as entries whose gradient is zero.

    Args:
      tx: An Optax transformation. Its state is for the values alone.

    Returns:
      An Optax transformation that passes extra arguments on to `tx`. A sparse parameter or gradient
      gives a sparse update, for `js.optim.apply_updates`.

    Raises:
      ImportError: Optax, the extra `optim`, is not installed.
      TypeError: From `update`, if a dense parameter has a sparse gradient and `tx` keeps state for
        each of that parameter's elements.
      ValueError: From `update`, if `tx` uses the number or the order of the slots of an array that
        has padding. If that is traced, the update has `ok` false instead.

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
    # Finding out traces `tx` several times, so it is done once for each set of shapes.
    plans: dict[Hashable, Plan] = {}

    def plan_for(step: Step, padded: dict[int, Slots]) -> Plan:
        values, tree = jax.tree.flatten((step.gradients, step.params))
        kinds = [(i, slots.axis, slots.mask is None) for i, slots in padded.items()]
        key = (tree, *kinds, *map(jnp.shape, values), *step.extra)
        if key not in plans:
            plans[key] = step.plan(padded)
        return plans[key]

    def init(params: Any) -> Any:
        return inner.init(values_of(params))

    def update(gradients: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        clean = clean_gradients(gradients, params)
        if "grad" in extra:
            extra["grad"] = values_of(clean_gradients(extra["grad"], params))
        if params is not None:
            _refuse_state_per_element(inner, clean, params)
            if "value_fn" in extra:
                extra["value_fn"] = _of_values(extra["value_fn"], params)
            params = map_arrays(_values_for, clean, params)

        arrays, tree = jax.tree.flatten(clean, lambda x: isinstance(x, SparseArray))
        padded = {i: slots for i, x in enumerate(arrays) if (slots := _slots_if_padded(x))}
        step = Step(inner, values_of(clean), state, params, extra)
        plan = plan_for(step, padded)
        if plan.refused:
            checked = [_fail_if_padded(x) if i in plan.refused else x for i, x in enumerate(arrays)]
            clean = jax.tree.unflatten(tree, checked)
            step = dataclasses.replace(step, gradients=values_of(clean))
        updates, state = step.run({i: padded[i] for i in sorted(plan.masked)})
        updates = map_arrays(in_pattern_of, clean, updates)
        return for_framework(updates, gradients), state

    return optax.GradientTransformationExtraArgs(init, update)


def clean_gradients(gradients: Any, params: Any) -> Any:
    """`_as_gradient_of` for each array of a tree. `params` may be None."""
    if params is None:
        return map_arrays(lambda gradient: _as_gradient_of(gradient, None), gradients)
    return map_arrays(_as_gradient_of, gradients, params)


@batched_jit
def _add_to_dense(parameter: jax.Array, update: SparseArray) -> jax.Array:
    coords = update._coords()
    steps = poison(update.values, update._ok()).astype(parameter.dtype)
    out = rows.write(parameter, coords, rows.read(parameter, coords) + steps)
    if not jnp.issubdtype(out.dtype, jnp.inexact):
        return out
    # A failed update with no entries must still show, and writing to every row would cost too much.
    first_row_or_none = jnp.where(~update._ok() & (update._nnz() <= 0), 0, -1)
    return scatter(out, first_row_or_none, jnp.nan)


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
        zeroed = (update.status == 0).all() & ~update.values.any()
        update = _with_pattern_where(zeroed, update, parameter)
    if is_concrete(update.status):
        update.check()
    if isinstance(parameter, SparseArray):
        update = with_blocks_of(parameter, update)
        return astype(add(parameter, update, capacity=parameter.capacity), parameter.dtype)
    return _add_to_dense(parameter, fold_batches(without_blocks(update)))


def apply_updates(params: Params, updates: Any) -> Params:
    """Add updates to parameters, either of which may be sparse or dense.

    A sparse update touches only its entries of a dense parameter, in place if that is donated.
    A sparse parameter takes a dense update at its own pattern.

    Args:
      params: A pytree of sparse and dense arrays.
      updates: A pytree of the same structure and shapes. None leaves a parameter as it is.

    Returns:
      The new parameters, each with the kind, dtype, format and capacity of the old.

    Raises:
      ValueError: A sparse update has another shape than its parameter, or has failed, in which case
        this is its own error. A traced failure makes a sparse parameter fail, and a dense one's
        updated entries NaN.
      CapacityError: A concrete update adds more entries than a sparse parameter has room for. A traced
        one makes `ok` false.

    Examples:
      >>> js.optim.apply_updates(jnp.ones(3), js.asarray([0., 5., 0.]))
      Array([1., 6., 1.], dtype=float32)
    """
    return jax.tree.map(
        _apply, params, updates, is_leaf=lambda x: x is None or isinstance(x, SparseArray)
    )
