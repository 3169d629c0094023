"""Sparse gradients and updates as Equinox and Flax pass them: values, with stand-ins for the indices.

Those frameworks add an update to every leaf of a parameter. So its integer leaves must add nothing.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.trees import map_arrays


def lacks_pattern(x: Any) -> bool:
    """Whether `x` is from `eqx.filter_grad`, from `allow_int=True`, or from `without_pattern`."""
    return isinstance(x, SparseArray) and (
        x.status is None or x.status.dtype in (jax.dtypes.float0, np.bool_)
    )


def without_pattern(x: SparseArray, values: Any) -> SparseArray:
    """`values`, with integer leaves that are None if those of `x` are, and otherwise all false."""
    stand_in = jax.tree.map(lambda leaf: np.zeros(leaf.shape, bool), x._pattern())
    return stand_in._replace(values=values)


def with_pattern_of(x: SparseArray, parameter: Any) -> SparseArray:
    if not isinstance(parameter, SparseArray) or parameter.values.shape != x.values.shape:
        raise ValueError(
            f"A sparse gradient or update with no indices does not suit {parameter!r}."
        )
    return parameter._replace(values=x.values)


def _is_for_nnx_optimizer(gradients: Any) -> bool:
    """`nnx.Optimizer` passes an `nnx.State` whose arrays it has taken out of their variables."""
    if not type(gradients).__module__.startswith("flax.nnx."):
        return False
    leaves = jax.tree.leaves(gradients, lambda x: not isinstance(x, Mapping))
    return any(isinstance(leaf, SparseArray) for leaf in leaves)


def for_framework(updates: Any, gradients: Any) -> Any:
    """`updates` as the framework that gave these gradients can apply them."""
    adds_all_leaves = _is_for_nnx_optimizer(gradients)

    def convert(update: Any, gradient: Any) -> Any:
        if lacks_pattern(gradient):
            return without_pattern(gradient, update.values)
        if adds_all_leaves and isinstance(update, SparseArray):
            return without_pattern(update, update.values)
        return update

    return map_arrays(convert, updates, gradients)
