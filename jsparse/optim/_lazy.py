"""Optimisers that touch only the entries that a sparse gradient stores."""

from collections.abc import Sequence
from typing import Any

from jsparse._core.array import SparseArray
from jsparse._core.convert import fold_batches
from jsparse._core.trees import map_arrays, values_of
from jsparse._kernels.segments import scatter, take
from jsparse.optim._updates import clean_gradients, like, on_values

# A sparse parameter's state is {_VALUES: array}, which tells it from a dense parameter's.
_VALUES = "values"


def _is_lazy(gradient: Any, moment: Any) -> bool:
    if not isinstance(gradient, SparseArray) or isinstance(moment, dict):
        return False
    if gradient.shape != moment.shape:
        raise ValueError(
            f"A gradient of shape {gradient.shape} does not suit a parameter of shape {moment.shape}."
        )
    return True


def _read(gradient: Any, moment: Any) -> Any:
    if _is_lazy(gradient, moment):
        return take(moment, gradient.coords)
    return moment[_VALUES] if isinstance(moment, dict) else moment


def _write(gradient: Any, moment: Any, new: Any) -> Any:
    if _is_lazy(gradient, moment):
        return scatter(moment, gradient.coords, new.astype(moment.dtype))
    return {_VALUES: new} if isinstance(moment, dict) else new


def _lazily(tx: Any, moments: Sequence[str], learning_rate: Any) -> Any:
    """`tx`, run on the part of each of its state's `moments` that the gradients store."""
    import optax

    def change(state: Any, f: Any, tree: Any, *others: Any) -> Any:
        return state._replace(
            **{name: map_arrays(f, tree, *(getattr(s, name) for s in others)) for name in moments}
        )

    def init(params: Any) -> Any:
        state = tx.init(values_of(params))
        return change(
            state,
            lambda p, moment: {_VALUES: moment} if isinstance(p, SparseArray) else moment,
            params,
            state,
        )

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        gradients = clean_gradients(gradients, params)
        gradients = map_arrays(
            lambda g, moment: fold_batches(g) if _is_lazy(g, moment) else g,
            gradients,
            getattr(state, moments[0]),
        )
        updates, new = tx.update(values_of(gradients), change(state, _read, gradients, state))
        return map_arrays(like, gradients, updates), change(new, _write, gradients, state, new)

    return optax.chain(
        optax.GradientTransformation(init, update),
        on_values(optax.scale_by_learning_rate(learning_rate)),
    )


def lazy_adam(
    learning_rate: Any,
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-8,
    eps_root: Any = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
) -> Any:
    """`optax.adam`, where a sparse gradient changes only its own entries and their moments.

    The bias correction uses the global step. On dense gradients the result is Optax's.

    Examples:
      >>> table, opt = jnp.zeros((3, 1)), js.optim.lazy_adam(0.5)
      >>> gradient = js.COO([[1]], [[4.]], table.shape)
      >>> updates, state = opt.update(gradient, opt.init(table), table)
      >>> js.optim.apply_updates(table, updates).round(3).tolist()
      [[0.0], [-0.5], [0.0]]
    """
    import optax

    return _lazily(
        optax.scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov=nesterov),
        ["mu", "nu"],
        learning_rate,
    )


def lazy_adagrad(learning_rate: Any, initial_accumulator_value: Any = 0.1, eps: Any = 1e-7) -> Any:
    """`optax.adagrad`, where a sparse gradient changes only its own entries and their sums.

    Examples:
      >>> table, opt = jnp.zeros((3, 1)), js.optim.lazy_adagrad(0.5)
      >>> opt.update(js.COO([[1]], [[4.]], table.shape), opt.init(table))[0]
      COO(float32[3,1], sparse_ndim=1, nnz=1, capacity=1)
    """
    import optax

    return _lazily(
        optax.scale_by_rss(initial_accumulator_value, eps), ["sum_of_squares"], learning_rate
    )
