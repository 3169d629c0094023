"""The capacity rule: how every op that makes a new pattern is run.

An op describes its result as a `Draft`. This module picks the capacity, works a concrete pattern
out at once, and turns an overflow into an error or a failed array.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import guesses
from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, as_size, index_dtype
from jsparse._core.array import SparseArray, wrap
from jsparse._core.draft import Draft
from jsparse._core.eager import cut, room_for
from jsparse._core.staging import Batchable, over_batches, staged
from jsparse._kernels.poison import guard, poison
from jsparse._kernels.segments import masked
from jsparse._kernels.unstable import is_concrete, run_now

Describe = Callable[..., Draft]


def restructure(
    op: str,
    describe: Describe,
    operands: Sequence[Any],
    data: Sequence[Any] = (),
    *,
    capacity: int | None,
    bound: int | None,
    **options: Any,
) -> SparseArray:
    """The array that `describe(*operands, *data, **options)` drafts for each member of the batch.

    Args:
      op: The public name, for errors.
      describe: Makes the draft. It is traced, with `options` static.
      operands: Sparse arrays, and dense arrays that the new pattern depends on.
      data: Dense arrays that only the new values depend on.
      capacity: The caller's choice, if any.
      bound: A capacity that always suffices, if shapes alone give a useful one.
    """
    if capacity is not None:
        capacity = as_size(op, "capacity", capacity)
        index_dtype([capacity])
    recipe = _Recipe(describe, tuple(options.items()), len(operands))
    args = (*operands, *data)
    if is_concrete(args):
        return _eagerly(op, recipe, args, capacity, bound)
    patterns, values = recipe.split(args)
    if is_concrete(patterns):
        return _on_known_pattern(op, recipe, patterns, values, capacity, bound)
    if capacity is None and bound is None:
        return _with_guess(op, recipe, args)
    return _build(*args, recipe=recipe, capacity=bound if capacity is None else capacity)[0]


def at_most(bound: int, shape: Shape) -> int:
    """`bound`, or the number of positions in the sparse axes `shape` if that is smaller."""
    return min(bound, math.prod(shape))


@dataclasses.dataclass(frozen=True)
class _Recipe:
    describe: Describe
    options: tuple[tuple[str, Any], ...]
    operands: int

    def draft(self, args: Sequence[Any]) -> Draft:
        return self.describe(*args, **dict(self.options))

    def split(self, args: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """What the new pattern depends on, and the rest."""
        operands, data = args[: self.operands], args[self.operands :]
        patterns = [x._pattern() if isinstance(x, SparseArray) else x for x in operands]
        return patterns, [
            *(x.values if isinstance(x, SparseArray) else None for x in operands),
            *data,
        ]

    def join(self, patterns: Sequence[Any], values: Sequence[Any]) -> list[Any]:
        pairs = zip(patterns, values, strict=False)
        operands = [x._replace(values=v) if isinstance(x, SparseArray) else x for x, v in pairs]
        return [*operands, *values[self.operands :]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Plan(Batchable):
    pattern: SparseArray
    needed: jax.Array
    maps: Any

    @property
    def batch_shape(self) -> Shape:
        return self.needed.shape


def _plan_of(draft: Draft, capacity: int, leaves: Any, count: jax.Array, maps: Any = ()) -> _Plan:
    status = statuses.combine(draft.status, statuses.of_count(count, capacity))
    # A failed input stays the reason for the failure, whatever it makes of the count.
    needed = jnp.where(draft.status == statuses.HEALTHY, count, jnp.minimum(count, capacity))
    return _Plan(wrap(draft.format, leaves, None, status, draft.shape), needed, maps)


def _make_plan(*args: Any, recipe: _Recipe, capacity: int) -> _Plan:
    draft = recipe.draft(args)
    leaves, maps, count = draft.plan(capacity)
    return _plan_of(draft, capacity, leaves, count, maps)


def _move_values(plan: _Plan, *args: Any, recipe: _Recipe) -> jax.Array:
    ok = plan.pattern._ok()
    values = recipe.draft(guard(args, ok)).move(plan.maps, plan.pattern.capacity)
    return poison(masked(plan.pattern._mask(), values), ok)


@staged
def _build(*args: Any, recipe: _Recipe, capacity: int) -> tuple[SparseArray, jax.Array]:
    draft = recipe.draft(args)
    if draft.make:
        leaves, values, count = draft.make(capacity, draft.status == statuses.HEALTHY)
        plan = _plan_of(draft, capacity, leaves, count)
    else:
        leaves, maps, count = draft.plan(capacity)
        plan = _plan_of(draft, capacity, leaves, count, maps)
        values = _move_values(plan, *args, recipe=recipe)
    return plan.pattern._holding(values), plan.needed


_staged_move = staged(_move_values)


@staged
def _plan_alone(patterns: Any, *, recipe: _Recipe, values: Any, capacity: int) -> _Plan:
    tree, types = values
    # Weakly typed zeros stand for Python scalars. XLA drops all work on these stand-ins.
    zeros = [
        jnp.full(shape, dtype.type(0).item() if weak else dtype.type(0))
        for shape, dtype, weak in types
    ]
    args = recipe.join(patterns, jax.tree.unflatten(tree, zeros))
    return over_batches(functools.partial(_make_plan, recipe=recipe, capacity=capacity), *args)


def _most(op: str, needed: jax.Array, capacity: int | None) -> int:
    counts = np.asarray(needed)
    most = int(counts.max(initial=0)) if counts.ndim else max(int(counts), 0)
    if capacity is not None and most > capacity:
        raise statuses.too_small(op, most, capacity)
    if most == np.iinfo(counts.dtype).max:
        raise ValueError(
            f"{op} needs {most} slots or more. Use int64 indices, with jax_enable_x64."
        )
    return most


def _eagerly(
    op: str, recipe: _Recipe, args: Any, capacity: int | None, bound: int | None
) -> SparseArray:
    with run_now():
        if (first := bound if capacity is None else capacity) is not None:
            result, needed = _build(*args, recipe=recipe, capacity=first)
            most = _most(op, needed, capacity)
            return cut(result, most) if capacity is None else result
        room = room_for((recipe, *(x.shape for x in jax.tree.leaves(args))))
        result, needed = _build(*args, recipe=recipe, capacity=room.capacity)
        enough = room.fit(most := _most(op, needed, None))
        if most > result.capacity:
            result, _ = _build(*args, recipe=recipe, capacity=enough)
        return cut(result, most)


def _on_known_pattern(
    op: str, recipe: _Recipe, patterns: Any, values: Any, capacity: int | None, bound: int | None
) -> SparseArray:
    leaves, tree = jax.tree.flatten(values)
    types = tuple((x.shape, x.dtype, x.weak_type) for x in map(jax.typeof, leaves))
    first = (bound or 0) if capacity is None else capacity
    with run_now():
        plan = _plan_alone(patterns, recipe=recipe, values=(tree, types), capacity=first)
        most = _most(op, plan.needed, capacity)
        if capacity is None and most != first:
            plan = _plan_alone(patterns, recipe=recipe, values=(tree, types), capacity=most)
    return plan.pattern._holding(_staged_move(plan, *recipe.join(patterns, values), recipe=recipe))


def _with_guess(op: str, recipe: _Recipe, args: Any) -> SparseArray:
    known = guesses.current.value
    if known is None:
        raise TypeError(
            f"{op} cannot tell how many entries its result has while the pattern is traced. "
            "Pass capacity=, or wrap the function in js.auto_jit."
        )
    # No capacity is in the key, so a guess survives when an earlier op's guess grows.
    key = (op, *(x.shape for x in args if hasattr(x, "shape")))
    capacity = known.capacity(key)
    result, needed = _build(*args, recipe=recipe, capacity=capacity)
    known.watch(key, capacity, needed)
    return result
