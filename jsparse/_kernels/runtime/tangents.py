"""Values whose derivatives come from a rule, and not from the steps that computed them.

This is a primitive, since JAX drops a `custom_jvp` rule from a loop that it transposes. A second
derivative would then follow those steps after all, and could be silently wrong.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime import jax_compat
from jsparse._kernels.runtime.jax_compat import ad, batching

T = TypeVar("T")
# From lists of the values, the inputs and the inputs' tangents, to the values' tangents.
FlatRule = Callable[[list[jax.Array], list[jax.Array], list[jax.Array]], list[jax.Array]]


def with_tangent(rule: Callable[..., T], value: T, *inputs: object) -> T:
    """`value`, whose tangent is `rule(value, inputs, tangents of the inputs)`. All are pytrees.

    `value` holds float arrays. `rule` must not close over traced ones.
    """
    values, value_tree = jax.tree.flatten(jax.lax.stop_gradient(value))
    leaves, input_tree = jax.tree.flatten(inputs)
    arrays = [jnp.asarray(x) for x in (*values, *leaves)]
    results = _with_tangent_p.bind(
        *jax_compat.vary_together(*arrays),
        rule=_Flattened(rule, value_tree, input_tree),
        count=len(values),
    )
    return jax.tree.unflatten(value_tree, results)


def with_derivative_of(value: jax.Array, other: jax.Array) -> jax.Array:
    """`value`, with the derivative of `other`, which is not otherwise computed."""
    return with_tangent(_of_the_input, value, other)


def _of_the_input(value: jax.Array, inputs: object, tangents: Sequence[jax.Array]) -> jax.Array:
    return tangents[0]


@dataclasses.dataclass(frozen=True)
class _Flattened:
    rule: Callable[..., object]
    value_tree: jax.tree_util.PyTreeDef
    input_tree: jax.tree_util.PyTreeDef

    def __call__(self, values: list, inputs: list, tangents: list) -> list[jax.Array]:
        trees = (self.value_tree, self.input_tree, self.input_tree)
        return jax.tree.leaves(
            self.rule(*map(jax.tree.unflatten, trees, (values, inputs, tangents)))
        )


@dataclasses.dataclass(frozen=True)
class _Mapped:
    """The rule for a batch, which is the first axis of the values."""

    rule: FlatRule
    input_axes: tuple[int | None, ...]

    def __call__(self, values: list, inputs: list, tangents: list) -> list[jax.Array]:
        axes = list(self.input_axes)
        return jax.vmap(self.rule, (0, axes, axes))(values, inputs, tangents)


def _values(*arrays: T, count: int, **_: object) -> list[T]:
    return list(arrays[:count])


def _jvp(
    primals: Sequence[jax.Array],
    tangents: Sequence[jax.Array | ad.Zero],
    *,
    rule: FlatRule,
    count: int,
) -> tuple[list[jax.Array], list[jax.Array]]:
    values = _with_tangent_p.bind(*primals, rule=rule, count=count)
    changes = [ad.instantiate_zeros(x) for x in tangents[count:]]
    return values, rule(list(values), list(primals[count:]), changes)


def _batch(
    arrays: Sequence[jax.Array], axes: Sequence[int | None], *, rule: FlatRule, count: int
) -> tuple[list[jax.Array], list[int]]:
    # Mapping a function that only returns the values gives each of them the batch axis, in front.
    values = jax.vmap(lambda *member: member[:count], tuple(axes))(*arrays)
    mapped = _Mapped(rule, tuple(axes[count:]))
    return _with_tangent_p.bind(*values, *arrays[count:], rule=mapped, count=count), [0] * count


_with_tangent_p = jax_compat.define("with_tangent", _values, _values, multiple_results=True)
_with_tangent_p.def_impl(_values)
ad.primitive_jvps[_with_tangent_p] = _jvp
batching.primitive_batchers[_with_tangent_p] = _batch
