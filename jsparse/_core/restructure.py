"""The capacity rule: how every op that makes a new pattern is run.

An op names a kernel, or else returns a `Draft`. This module picks the capacity, works a concrete
pattern out at once, and turns an overflow into an error or a failed array.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import guesses
from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, as_size, index_dtype
from jsparse._core.array import SparseArray, wrap
from jsparse._core.batching import (
    Batchable,
    batched_jit,
    is_for_numpy,
    over_batches,
    runs_on_numpy,
)
from jsparse._core.eager import drop_padding, hint_for
from jsparse._core.values import inherit_failure
from jsparse._kernels.eager.routes import try_on_numpy
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, run_now
from jsparse._kernels.runtime.numpy_too import array_module, choose, converted
from jsparse._kernels.runtime.poison import guard, poison
from jsparse._kernels.runtime.segments import masked
from jsparse._kernels.structure.pattern import Leaves
from jsparse._kernels.structure.structural import NewPattern, Structural, Values


@dataclasses.dataclass(frozen=True)
class Draft:
    """One member of a result, before its capacity is known.

    Attributes:
      shape: The sizes of its sparse axes.
      values: What its values are computed from.
      plan: `capacity -> (pattern, maps, count)`, from indices alone.
      move: `(values, maps, capacity) -> new values`.
      build: `(capacity, ok) -> (pattern, new values, count)`, if one kernel does both steps.
    """

    shape: Shape
    format: str
    status: jax.Array
    values: Any
    plan: Callable[[int], NewPattern]
    move: Callable[[Any, Any, int], jax.Array]
    build: Callable[[int, jax.Array], NewPattern] | None = None

    @classmethod
    def of_kernel(
        cls,
        kernel: Structural,
        structure: Any,
        values: Values,
        shape: Shape,
        format: str,
        status: Any,
    ) -> Self:
        """The draft of what `kernel` makes of `structure` and `values`."""

        def sized(capacity: int) -> tuple[Structural, Any]:
            sizes = (*shape, capacity, sum(len(x) for x in values))
            return kernel.sized(structure, capacity, index_dtype(sizes))

        def plan(capacity: int) -> NewPattern:
            kernel, structure = sized(capacity)
            return kernel.plan(structure)

        def move(values: Values, maps: Any, capacity: int) -> jax.Array:
            kernel, structure = sized(capacity)
            return kernel.move(structure, maps, values, True)

        def build(capacity: int, ok: jax.Array) -> NewPattern:
            kernel, structure = sized(capacity)
            return kernel(structure, values, ok)

        status = array_module().asarray(status, np.int32)
        return cls(shape, format, status, values, plan, move, build)

    @classmethod
    @runs_on_numpy
    def of_arrays(cls, *arrays: SparseArray, kernel: Structural, shape: Shape, format: str) -> Self:
        """The draft of what `kernel` makes of the patterns and promoted values of `arrays`."""
        patterns = tuple(x._kernel_pattern for x in arrays)
        structure = patterns if kernel.takes_several else patterns[0]
        dtypes = {x.dtype for x in arrays}
        dtype = jnp.result_type(*dtypes) if len(dtypes) > 1 else arrays[0].dtype
        values = tuple(converted(x.values, dtype) for x in arrays)
        return cls.of_kernel(kernel, structure, values, shape, format, statuses.of_arrays(*arrays))

    def as_coo(self, shape: Shape, indices_of: Callable[[Leaves], jax.Array]) -> Self:
        """The same slots at other positions, which `indices_of` gives them in the same order."""

        def relabelled(step: Callable[..., NewPattern], *args: Any) -> NewPattern:
            pattern = step(*args)
            return pattern._replace(leaves=(indices_of(pattern.leaves),))

        plan = functools.partial(relabelled, self.plan)
        build = self.build and functools.partial(relabelled, self.build)
        return dataclasses.replace(self, shape=shape, format="coo", plan=plan, build=build)


def apply_kernel(
    op: str,
    kernel: Structural,
    arrays: Sequence[SparseArray],
    *,
    capacity: int | None,
    bound: int | None,
    shape: Shape | None = None,
    format: str | None = None,
) -> SparseArray:
    """What `kernel` makes of the patterns and promoted values of `arrays`.

    The sparse axes `shape` and the `format` are by default those of the first array. The rest is as
    for `restructure`.
    """
    shape, format = shape or arrays[0]._sparse_shape, format or arrays[0].format
    options: dict[str, Any] = {"kernel": kernel, "shape": shape, "format": format}
    return restructure(op, Draft.of_arrays, arrays, capacity=capacity, bound=bound, **options)


def restructure(
    op: str,
    draft: Callable[..., Draft],
    operands: Sequence[Any],
    data: Sequence[Any] = (),
    *,
    capacity: int | None,
    bound: int | None,
    **options: Any,
) -> SparseArray:
    """The array that `draft(*operands, *data, **options)` describes, for each member of the batch.

    Args:
      op: The public name, for errors.
      draft: It is traced, with `options` static.
      operands: Sparse arrays, and dense arrays that the new pattern depends on.
      data: Dense arrays that only the new values depend on.
      capacity: The caller's choice, if any.
      bound: A capacity that always suffices, if shapes alone give a useful one.
    """
    if capacity is not None:
        capacity = as_size(op, "capacity", capacity)
        index_dtype([capacity])
    recipe = _Recipe(draft, tuple(options.items()), len(operands))
    args = (*operands, *data)
    if is_concrete(args):
        return _eagerly(op, recipe, args, capacity, bound)
    patterns, _ = recipe.split(args)
    if is_concrete(patterns):
        return _on_known_pattern(op, recipe, args, capacity, bound)
    if capacity is None and bound is None:
        return _with_guess(op, recipe, args)
    return _build(*args, recipe=recipe, capacity=bound if capacity is None else capacity)[0]


def at_most(bound: int, shape: Shape) -> int:
    """`bound`, or the number of positions in the sparse axes `shape` if that is smaller."""
    return min(bound, math.prod(shape))


def unless_guessed(bound: int, x: SparseArray) -> int | None:
    """A `bound` that is often far too large, or None if `auto_jit` can guess a capacity in its place."""
    return bound if guesses.current.value is None or x._has_concrete_pattern else None


@dataclasses.dataclass(frozen=True)
class _Recipe:
    """The static half of a call of `restructure`."""

    function: Callable[..., Draft]
    options: tuple[tuple[str, Any], ...]
    operands: int  # How many of the arguments the new pattern depends on.

    def draft(self, args: Sequence[Any]) -> Draft:
        return self.function(*args, **dict(self.options))

    def split(self, args: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """What the new pattern depends on, and the rest."""
        operands, data = args[: self.operands], args[self.operands :]
        patterns = [x._indices_alone() if isinstance(x, SparseArray) else x for x in operands]
        values = [x.values if isinstance(x, SparseArray) else None for x in operands]
        return patterns, [*values, *data]

    def join(self, patterns: Sequence[Any], values: Sequence[Any]) -> list[Any]:
        pairs = zip(patterns, values, strict=False)
        operands = [x._replace(values=v) if isinstance(x, SparseArray) else x for x, v in pairs]
        return [*operands, *values[self.operands :]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Plan(Batchable):
    pattern: SparseArray
    needed: jax.Array
    payload: Any

    @property
    def batch_shape(self) -> Shape:
        return self.needed.shape


def _checked(draft: Draft, new: NewPattern, capacity: int) -> _Plan:
    """The pattern as an array, which has failed if it overflows."""
    status = statuses.combine(draft.status, statuses.of_count(new.count, capacity))
    # A failed input stays the reason for the failure, whatever it makes of the count.
    healthy = draft.status == statuses.HEALTHY
    needed = choose(healthy, new.count, array_module().minimum(new.count, capacity))
    return _Plan(wrap(draft.format, new.leaves, None, status, draft.shape), needed, new.payload)


def _moved_values(draft: Draft, plan: _Plan) -> jax.Array:
    ok = plan.pattern._ok()
    values = draft.move(guard(draft.values, ok), plan.payload, plan.pattern.capacity)
    return poison(masked(plan.pattern._mask(), values), ok)


@batched_jit
def _build(*args: Any, recipe: _Recipe, capacity: int) -> tuple[SparseArray, jax.Array]:
    """The result, and the slots that it needs."""
    draft = recipe.draft(args)
    if draft.build:
        plan = _checked(draft, draft.build(capacity, draft.status == statuses.HEALTHY), capacity)
        values = plan.payload
    else:
        plan = _checked(draft, draft.plan(capacity), capacity)
        values = _moved_values(draft, plan)
    return plan.pattern._with_raw_values(values), plan.needed


@batched_jit
def _values_alone(plan: _Plan, *args: Any, recipe: _Recipe) -> jax.Array:
    return _moved_values(recipe.draft(args), plan)


@batched_jit
def _plan_alone(patterns: Any, *, recipe: _Recipe, values: Any, capacity: int) -> _Plan:
    def plan(*args: Any) -> _Plan:
        draft = recipe.draft(args)
        return _checked(draft, draft.plan(capacity), capacity)

    tree, types = values
    # Weakly typed zeros stand for Python scalars. XLA drops all work on these stand-ins.
    zeros = [
        jnp.full(shape, dtype.type(0).item() if weak else dtype.type(0))
        for shape, dtype, weak in types
    ]
    args = recipe.join(patterns, jax.tree.unflatten(tree, zeros))
    return over_batches(plan, *args)


def _slots_needed(op: str, needed: jax.Array, capacity: int | None) -> int:
    """The most that a member of the batch needs, which must fit `capacity` if that is given."""
    counts = to_numpy(needed)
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
    build = functools.partial(_exactly_sized, op, recipe, capacity, bound)
    with run_now():
        result = None
        if is_for_numpy(recipe.function, dict(recipe.options)):
            result = try_on_numpy(build, args, (recipe, capacity))
        return build(*args) if result is None else result


def _exactly_sized(
    op: str, recipe: _Recipe, capacity: int | None, bound: int | None, *args: Any
) -> SparseArray:
    if capacity is not None:
        result, needed = _build(*args, recipe=recipe, capacity=capacity)
        _slots_needed(op, needed, capacity)
        return result
    if bound is not None:
        result, needed = _build(*args, recipe=recipe, capacity=bound)
        return drop_padding(result, _slots_needed(op, needed, None))
    hint = hint_for((recipe, *(x.shape for x in jax.tree.leaves(args))))
    result, needed = _build(*args, recipe=recipe, capacity=hint.capacity)
    most = _slots_needed(op, needed, None)
    enough = hint.fit(most)
    if most > result.capacity:
        result, _ = _build(*args, recipe=recipe, capacity=enough)
    return drop_padding(result, most)


def _on_known_pattern(
    op: str, recipe: _Recipe, args: Any, capacity: int | None, bound: int | None
) -> SparseArray:
    patterns, values = recipe.split(args)
    leaves, tree = jax.tree.flatten(values)
    types = tuple((x.shape, x.dtype, x.weak_type) for x in map(jax.typeof, leaves))
    first = (bound or 0) if capacity is None else capacity
    with run_now():
        plan = _plan_alone(patterns, recipe=recipe, values=(tree, types), capacity=first)
        most = _slots_needed(op, plan.needed, capacity)
        if capacity is None and most != first:
            plan = _plan_alone(patterns, recipe=recipe, values=(tree, types), capacity=most)
    if traced := [x for x in args if isinstance(x, SparseArray) and not is_concrete(x.status)]:
        plan = dataclasses.replace(plan, pattern=inherit_failure(plan.pattern, *traced))
    return plan.pattern._with_raw_values(_values_alone(plan, *args, recipe=recipe))


def _with_guess(op: str, recipe: _Recipe, args: Any) -> SparseArray:
    known = guesses.current.value
    if known is None:
        function = "take" if op == "indexing" else op
        raise TypeError(
            f"{op} cannot tell how many entries its result has while the pattern is traced. "
            f"Call {function} with capacity=, or wrap your function in js.auto_jit."
        )
    # No capacity is in the key, so a guess survives when an earlier op's guess grows.
    key = (op, *(x.shape for x in args if hasattr(x, "shape")))
    capacity = known.capacity(key)
    result, needed = _build(*args, recipe=recipe, capacity=capacity)
    known.watch(key, capacity, needed)
    return result
