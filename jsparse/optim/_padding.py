"""Whether an Optax transformation's step would depend on how many slots its arrays have."""

from collections.abc import Container, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal


def _constants(jaxpr: Any) -> Iterator[str]:
    """The scalars that a program computes floats from, those of its inner programs included."""
    for equation in jaxpr.eqns:
        # Arithmetic on indices uses lengths harmlessly.
        if any(jnp.issubdtype(x.aval.dtype, jnp.inexact) for x in equation.outvars):
            yield from (str(x.val) for x in equation.invars if isinstance(x, Literal))
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)


def _type_of(x: Any, longer_axis: int | None) -> jax.ShapeDtypeStruct:
    """The shape and dtype of `x`, with one more item along `longer_axis`."""
    aval = jax.typeof(x)
    shape = [size + 1 if axis == longer_axis else size for axis, size in enumerate(aval.shape)]
    return jax.ShapeDtypeStruct(shape, aval.dtype)


def counts_slots(tx: Any, values: Any, axes: list[int | None], extra: dict[str, Any]) -> list[bool]:
    """For each leaf of `values`, whether `tx` uses the length of its padded axis, as a mean does.

    Zeros change no sum. A mean shows as a constant in the program that changes with the length.
    """
    leaves, tree = jax.tree.flatten(values)

    def step(values: Any) -> Any:
        def total(values: Any, **_: Any) -> jax.Array:
            return sum((abs(x).sum() for x in jax.tree.leaves(values)), jnp.zeros(()))

        stand_ins = {"grad": values, "value_fn": total}
        given = {name: stand_ins.get(name, x) for name, x in extra.items()}
        return tx.update(values, tx.init(values), values, **given)

    def constants(lengthened: Container[int]) -> list[str]:
        types = [_type_of(x, axes[i] if i in lengthened else None) for i, x in enumerate(leaves)]
        program = jax.make_jaxpr(step)(jax.tree.unflatten(tree, types))
        return list(_constants(program))

    every_leaf = range(len(leaves))
    original = constants(lengthened=[])
    if constants(lengthened=every_leaf) == original:
        return [False] * len(leaves)
    return [axes[i] is not None and constants(lengthened=[i]) != original for i in every_leaf]
