"""Pytrees that mix sparse and dense arrays."""

from collections.abc import Callable
from typing import Any

import jax

from jsparse._core.array import SparseArray


def map_arrays(f: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """`jax.tree.map` for which a sparse array is one leaf."""
    return jax.tree.map(f, tree, *rest, is_leaf=lambda x: isinstance(x, SparseArray))


def values_of(tree: Any) -> Any:
    """`tree` with each sparse array replaced by its values."""
    return map_arrays(lambda x: x.values if isinstance(x, SparseArray) else x, tree)


def patterns_of(tree: Any) -> Any:
    """`tree` without its values. A dense leaf becomes 0, to keep its place."""
    return map_arrays(lambda x: x._pattern() if isinstance(x, SparseArray) else 0, tree)
