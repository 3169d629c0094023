"""The rules of the JAX primitives that `table.py` defines, which are the same for every kernel.

A kernel's methods take pytrees, for one member of a batch. Its primitive takes flat arrays, and
has three parameters: the `kernel`; the `tree` of its operands; and the `rank` of the batch. That
many batch axes lead every operand, at size 1 where the members share it.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.tree_util import PyTreeDef

from jsparse._kernels.runtime import jax_compat
from jsparse._kernels.runtime.jax_compat import ad

Type = jax.ShapeDtypeStruct
Results = TypeVar("Results")


class Row(Hashable, Protocol):
    """What the rules use of a `Kernel`, which `table.py` builds on them."""

    primitive: ClassVar[jax_compat.Primitive]
    results: Callable[..., Any]
    jvp: Callable[..., tuple[object, object]]
    transpose: Callable[..., object]
    batch_form: Callable[..., tuple[Callable[..., object], Sequence[int | None]] | None]
    column_axis: Callable[..., int | None]


def is_inexact(x: jax.Array | ShapedArray) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


# A cache compares types fastest if equal ones are one object.
_shared_type = functools.lru_cache(maxsize=4096)(Type)


def member_types(arrays: Sequence[jax.Array | ShapedArray], rank: int) -> tuple[Type, ...]:
    """The types of `arrays` without their batch axes."""
    shaped = (x if hasattr(x, "shape") else jax.typeof(x) for x in arrays)
    return tuple([_shared_type(x.shape[rank:], x.dtype) for x in shaped])


@functools.lru_cache(maxsize=4096)
def result_types(kernel: Row, tree: PyTreeDef, types: tuple[Type, ...]) -> Any:
    """The kernel's shape rule, with its name in the errors."""
    try:
        return kernel.results(*tree.unflatten(types))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{kernel.primitive.name}: {error}") from None


def map_members(f: Callable[..., Results], rank: int, *arrays: jax.Array) -> Results:
    """`f` mapped over the batch axes of `arrays`. An array that the members share is not copied."""
    if rank == 0:
        return f(*arrays)
    (size,) = jnp.broadcast_shapes(*(x.shape[:1] for x in arrays))
    in_axes = [0 if x.shape[0] == size else None for x in arrays]
    squeezed = [x if x.shape[0] == size else x[0] for x in arrays]
    over_later_axes = functools.partial(map_members, f, rank - 1)
    return jax.vmap(over_later_axes, in_axes)(*squeezed)


def abstract_eval(
    *operands: ShapedArray, kernel: Row, tree: PyTreeDef, rank: int
) -> list[ShapedArray]:
    batch_shape = jnp.broadcast_shapes(*(x.shape[:rank] for x in operands))
    types = member_types(operands, rank)
    results = jax.tree.leaves(result_types(kernel, tree, types))

    # Results keep the sharding of the batch axes, and of the columns if the kernel can split those.
    spec = [_mesh_axes(operands, axis) for axis in range(rank)]
    column_axis = kernel.column_axis(*tree.unflatten(types))
    if column_axis is not None and results[0].ndim == 2:
        matrices = [x for x in operands if x.ndim == rank + 2]
        spec += [None] * column_axis
        spec.append(matrices[-1].sharding.spec[rank + column_axis])
    return [jax_compat.result_type(operands, batch_shape + x.shape, x.dtype, spec) for x in results]


def _mesh_axes(operands: Sequence[ShapedArray], axis: int) -> jax_compat.MeshAxes:
    """How the first operand that is sharded along `axis` is split there, or None."""
    for x in operands:
        if x.sharding.spec[axis]:
            return x.sharding.spec[axis]
    return None


def jvp(
    primals: Sequence[jax.Array],
    tangents: Sequence[jax.Array | ad.Zero],
    *,
    kernel: Row,
    tree: PyTreeDef,
    rank: int,
) -> tuple[list[jax.Array], list[jax.Array | ad.Zero]]:
    count = len(primals)
    nonzero = {i: t for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)}

    def member(*arrays: jax.Array) -> list[list[jax.Array]]:
        operands = tree.unflatten(arrays[:count])
        given = dict(zip(nonzero, arrays[count:], strict=True))
        operand_tangents = tree.unflatten([given.get(i) for i in range(count)])
        pair = kernel.jvp(operands, operand_tangents)
        return [jax_compat.vary_like(jax.tree.leaves(part), arrays) for part in pair]

    results, derivatives = map_members(member, rank, *primals, *nonzero.values())
    remaining = iter(derivatives)  # The kernel gives none for integer and boolean results.
    result_tangents = [
        next(remaining) if is_inexact(x) else jax_compat.zero_tangent(x) for x in results
    ]
    return results, result_tangents


def transpose(
    cotangents: Sequence[jax.Array | ad.Zero],
    *operands: Any,
    kernel: Row,
    tree: PyTreeDef,
    rank: int,
) -> list[jax.Array | None]:
    if all(type(x) is ad.Zero for x in cotangents):
        return [None] * len(operands)
    count = len(cotangents)
    linear = {i: x.aval for i, x in enumerate(operands) if ad.is_undefined_primal(x)}
    known = [x for i, x in enumerate(operands) if i not in linear]
    types = member_types([linear.get(i, x) for i, x in enumerate(operands)], rank)
    result_tree = jax.tree.structure(result_types(kernel, tree, types))

    def member(*arrays: jax.Array) -> list[jax.Array]:
        result_cotangents = jax.tree.unflatten(result_tree, arrays[:count])
        remaining = iter(arrays[count:])
        leaves = [x if i in linear else next(remaining) for i, x in enumerate(types)]
        return jax.tree.leaves(kernel.transpose(result_cotangents, *tree.unflatten(leaves)))

    of_members = map_members(member, rank, *map(ad.instantiate_zeros, cotangents), *known)
    operand_cotangents: list[jax.Array | None] = [None] * len(operands)
    for i, cotangent in zip(linear, of_members, strict=True):
        operand_cotangents[i] = _unbroadcast(cotangent, linear[i], rank)
    return operand_cotangents


def _unbroadcast(cotangent: jax.Array, operand: ShapedArray, rank: int) -> jax.Array:
    """`cotangent` summed over the members that share `operand`, and sharded as that is."""
    shared_axes = [i for i in range(rank) if operand.shape[i] != cotangent.shape[i]]
    if shared_axes:
        cotangent = cotangent.sum(shared_axes, keepdims=True)
    if jax.typeof(cotangent).sharding.spec != operand.sharding.spec:
        cotangent = jax.sharding.reshard(cotangent, operand.sharding)
    return cotangent


def batch(
    arrays: Sequence[jax.Array],
    axes: Sequence[int | None],
    *,
    kernel: Row,
    tree: PyTreeDef,
    rank: int,
) -> tuple[list[jax.Array], list[int | None]]:
    """The kernel's `batch_form` if it has one that applies, or else one more batch axis."""
    batched = _try_batch_form(arrays, axes, kernel, tree, rank)
    if batched is not None:
        return batched
    leading = [
        jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(arrays, axes, strict=True)
    ]
    results = kernel.primitive.bind(*leading, kernel=kernel, tree=tree, rank=rank + 1)
    return results, [0] * len(results)


def _try_batch_form(
    arrays: Sequence[jax.Array], axes: Sequence[int | None], kernel: Row, tree: PyTreeDef, rank: int
) -> tuple[list[jax.Array], list[int | None]] | None:
    # The new axis goes behind the earlier batch axes, where a member sees it as one of its own.
    pairs = list(zip(arrays, axes, strict=True))
    moved = [
        x if axis is None or axis >= rank else jnp.moveaxis(x, axis, rank) for x, axis in pairs
    ]
    member_axes = [None if axis is None else max(axis - rank, 0) for axis in axes]
    form = kernel.batch_form(tree.unflatten(member_types(moved, rank)), tree.unflatten(member_axes))
    if form is None:
        return None
    f, out_axes = form

    # A form that leaves no result shared folds the batch into an axis, which would lose its sharding.
    sharded = any(axis is not None and jax.typeof(x).sharding.spec[axis] for x, axis in pairs)
    if sharded and None not in out_axes:
        return None

    def member(*leaves: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(f(*tree.unflatten(leaves)))

    results = jax_compat.vary_like(map_members(member, rank, *moved), arrays)
    return results, [None if axis is None else rank + axis for axis in out_axes]
