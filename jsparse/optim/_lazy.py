"""Optimisers that touch only the entries that a sparse gradient stores."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax

from jsparse._core.array import SparseArray
from jsparse._core.axes import fold_batches
from jsparse._core.bsr import without_blocks
from jsparse._core.extras import from_extra
from jsparse._core.trees import map_arrays, values_of
from jsparse._kernels.nn import rows
from jsparse.optim._frameworks import for_framework
from jsparse.optim._updates import clean_gradients, in_pattern_of

if TYPE_CHECKING:
    from optax import GradientTransformationExtraArgs

# A sparse parameter's state is {_VALUES: array}, which tells it from a dense parameter's.
_VALUES = "values"


def _is_lazy(gradient: Any, moment: Any) -> bool:
    """Whether this is a sparse gradient of a dense parameter."""
    if not isinstance(gradient, SparseArray) or isinstance(moment, Mapping):
        return False
    if gradient.shape != moment.shape:
        raise ValueError(
            f"A gradient of shape {gradient.shape} does not suit a parameter of shape {moment.shape}."
        )
    return True


def _mark_if_sparse(parameter: Any, moment: Any) -> Any:
    return {_VALUES: moment} if isinstance(parameter, SparseArray) else moment


def _as_entries_if_lazy(gradient: Any, moment: Any) -> Any:
    """`gradient` with no blocks or batch axes, so that its `coords` index a dense `moment`."""
    return fold_batches(without_blocks(gradient)) if _is_lazy(gradient, moment) else gradient


def _read(gradient: Any, moment: Any) -> Any:
    """The part of `moment` that lines up with the values of `gradient`."""
    if _is_lazy(gradient, moment):
        return rows.read(moment, gradient.coords)
    return moment[_VALUES] if isinstance(moment, Mapping) else moment


def _write(gradient: Any, moment: Any, new: Any) -> Any:
    """`moment`, with `new` for the part that `_read` gave."""
    if _is_lazy(gradient, moment):
        return rows.write(moment, gradient.coords, new)
    return jax.tree.map(lambda _: new, moment)


def _lazily(
    tx: Any, moments: Sequence[str], learning_rate: Any
) -> "GradientTransformationExtraArgs":
    """`tx`, run on the part of each of its state's `moments` that the gradients store."""
    with from_extra("optim"):
        import optax

    scale = optax.scale_by_learning_rate(learning_rate)

    def map_moments(f: Any, tree: Any, *states: Any) -> Any:
        """The last of `states`, with each moment mapped by `f` of `tree` and that moment in all."""
        mapped = {}
        for name in moments:
            mapped[name] = map_arrays(f, tree, *(getattr(state, name) for state in states))
        return states[-1]._replace(**mapped)

    # The state is that of `optax.chain(tx, scale)`.
    def init(params: Any) -> Any:
        values = values_of(params)
        return map_moments(_mark_if_sparse, params, tx.init(values)), scale.init(values)

    def update(gradients: Any, states: Any, params: Any = None, **_: Any) -> tuple[Any, Any]:
        state, schedule = states
        clean = clean_gradients(gradients, params)
        clean = map_arrays(_as_entries_if_lazy, clean, getattr(state, moments[0]))
        touched = map_moments(_read, clean, state)
        updates, touched = tx.update(values_of(clean), touched)
        updates, schedule = scale.update(updates, schedule)
        state = map_moments(_write, clean, state, touched)
        updates = map_arrays(in_pattern_of, clean, updates)
        return for_framework(updates, gradients), (state, schedule)

    return optax.GradientTransformationExtraArgs(init, update)


def lazy_adam(
    learning_rate: Any,
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-8,
    eps_root: Any = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
) -> "GradientTransformationExtraArgs":
    """`optax.adam`, where a sparse gradient changes only its own entries and their moments.

    The bias correction uses the global step. On dense gradients the result is Optax's.

    Args:
      learning_rate: A scalar, or an Optax schedule of the global step.
      b1: The decay of the mean of the gradients.
      b2: The decay of the mean of their squares.
      eps: Added to the denominator, outside the square root.
      eps_root: Added inside the square root.
      mu_dtype: The dtype of the first moment. By default, the parameter's.
      nesterov: Whether to use Nesterov's momentum.

    Returns:
      An Optax transformation for any mix of sparse and dense parameters and gradients. A sparse
      gradient gives a sparse update, for `js.optim.apply_updates`.

    Raises:
      ImportError: Optax, the extra `optim`, is not installed.
      ValueError: From `update`, if a sparse gradient has not the shape of its parameter.

    Examples:
      >>> table, opt = jnp.zeros((3, 1)), js.optim.lazy_adam(0.5)
      >>> gradient = js.COO([[1]], [[4.]], table.shape)
      >>> updates, state = opt.update(gradient, opt.init(table), table)
      >>> js.optim.apply_updates(table, updates).round(3).tolist()
      [[0.0], [-0.5], [0.0]]
    """
    with from_extra("optim"):
        import optax

    adam = optax.scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov=nesterov)
    return _lazily(adam, ["mu", "nu"], learning_rate)


def lazy_adagrad(
    learning_rate: Any, initial_accumulator_value: Any = 0.1, eps: Any = 1e-7
) -> "GradientTransformationExtraArgs":
    """`optax.adagrad`, where a sparse gradient changes only its own entries and their sums.

    Args:
      learning_rate: A scalar, or an Optax schedule of the global step.
      initial_accumulator_value: Where each sum of squares starts.
      eps: Added to the sum, inside the square root.

    Returns:
      An Optax transformation for any mix of sparse and dense parameters and gradients. A sparse
      gradient gives a sparse update, for `js.optim.apply_updates`.

    Raises:
      ImportError: Optax, the extra `optim`, is not installed.
      ValueError: From `update`, if a sparse gradient has not the shape of its parameter.

    Examples:
      >>> table, opt = jnp.zeros((3, 1)), js.optim.lazy_adagrad(0.5)
      >>> opt.update(js.COO([[1]], [[4.]], table.shape), opt.init(table))[0]
      COO(float32[3,1], sparse_ndim=1, nnz=1, capacity=1)
    """
    with from_extra("optim"):
        import optax

    adagrad = optax.scale_by_rss(initial_accumulator_value, eps)
    return _lazily(adagrad, ["sum_of_squares"], learning_rate)
