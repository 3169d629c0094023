"""Optimisers that touch only the entries that a sparse gradient stores."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from jsparse._core.array import SparseArray
from jsparse._core.axes import fold_batches
from jsparse._core.bsr import without_blocks
from jsparse._core.extras import from_extra
from jsparse._core.trees import map_arrays, values_of
from jsparse._kernels import rows
from jsparse.optim._frameworks import in_kind
from jsparse.optim._updates import clean_gradients, like

# A sparse parameter's state is {_VALUES: array}, which tells it from a dense parameter's.
_VALUES = "values"


def _is_lazy(gradient: Any, moment: Any) -> bool:
    if not isinstance(gradient, SparseArray) or isinstance(moment, Mapping):
        return False
    if gradient.shape != moment.shape:
        raise ValueError(
            f"A gradient of shape {gradient.shape} does not suit a parameter of shape {moment.shape}."
        )
    return True


def _read(gradient: Any, moment: Any) -> Any:
    if _is_lazy(gradient, moment):
        return rows.read(moment, gradient.coords)
    return moment[_VALUES] if isinstance(moment, Mapping) else moment


def _write(gradient: Any, moment: Any, new: Any) -> Any:
    if _is_lazy(gradient, moment):
        return rows.write(moment, gradient.coords, new)
    return jax.tree.map(lambda _: new, moment)


def _lazily(tx: Any, moments: Sequence[str], learning_rate: Any) -> Any:
    """`tx`, run on the part of each of its state's `moments` that the gradients store."""
    with from_extra("optim"):
        import optax

    def change(state: Any, f: Any, tree: Any, *others: Any) -> Any:
        return state._replace(
            **{name: map_arrays(f, tree, *(getattr(s, name) for s in others)) for name in moments}
        )

    scale = optax.scale_by_learning_rate(learning_rate)

    # The state is that of `optax.chain(tx, scale)`.
    def init(params: Any) -> Any:
        def mark(parameter: Any, moment: Any) -> Any:
            return {_VALUES: moment} if isinstance(parameter, SparseArray) else moment

        values = values_of(params)
        state = tx.init(values)
        return change(state, mark, params, state), scale.init(values)

    def update(gradients: Any, states: Any, params: Any = None, **_: Any) -> tuple[Any, Any]:
        (state, schedule), given = states, gradients
        gradients = map_arrays(
            lambda g, moment: fold_batches(without_blocks(g)) if _is_lazy(g, moment) else g,
            clean_gradients(gradients, params),
            getattr(state, moments[0]),
        )
        updates, new = tx.update(values_of(gradients), change(state, _read, gradients, state))
        updates, schedule = scale.update(updates, schedule)
        state = change(new, _write, gradients, state, new)
        return in_kind(map_arrays(like, gradients, updates), given), (state, schedule)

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
    with from_extra("optim"):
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
    with from_extra("optim"):
        import optax

    return _lazily(
        optax.scale_by_rss(initial_accumulator_value, eps), ["sum_of_squares"], learning_rate
    )
