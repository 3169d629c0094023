"""The table of kernels. Each row is a subclass of `Kernel`, and one JAX primitive.

A row is written for one member of a batch, over pytrees. This module flattens those, and adds the
batch axes: `rank` of them lead every operand, at size 1 where the members share it.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels import choice, cpu, jax_compat
from jsparse._kernels.jax_compat import ad, batching

Shape = tuple[int, ...]
Type = jax.ShapeDtypeStruct
# A function of batched operands, and the batch axis of each array that it returns, or None.
BatchForm = tuple[Callable[..., Any], Sequence[int | None]]

INDEX = tuple(map(np.dtype, ["int32", "int64"]))
TABLE: dict[str, type["Kernel"]] = {}


@dataclasses.dataclass(frozen=True)
class Kernel(abc.ABC):
    """A row of the table, if it is given a `name`. Its fields are static options."""

    primitive: ClassVar[jax_compat.Primitive]
    shards: ClassVar[bool] = False  # Whether XLA can run the reference form on a sharded operand.

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is None:
            return
        TABLE[name] = cls
        cls.primitive = jax_compat.define(name, _abstract, _lower, multiple_results=True)
        ad.primitive_jvps[cls.primitive] = _jvp
        ad.primitive_transposes[cls.primitive] = _transpose
        batching.primitive_batchers[cls.primitive] = _batch

    def __call__(self, *operands: Any) -> Any:
        leaves, tree = jax.tree.flatten(operands)
        arrays = [x if isinstance(x, jax.Array) else jnp.asarray(x) for x in leaves]
        results: Any = jax.tree.structure(_results(self, tree, _member_types(arrays, 0)))
        arrays = jax_compat.vary_like(arrays, arrays)
        return results.unflatten(self.primitive.bind(*arrays, kernel=self, tree=tree, rank=0))

    @abc.abstractmethod
    def results(self, *operands: Any, **_: Any) -> Any:
        """The shape rule: the results' types from the operands', each of which it must check."""

    @abc.abstractmethod
    def reference(self, *operands: Any, **_: Any) -> Any:
        """The form that defines the kernel, in plain JAX and other kernels."""

    def on_cpu(self, *operands: Any, **_: Any) -> Any:
        """The form that calls C++, or None for operands that it does not cover."""
        return None

    def on_accelerator(self, *operands: Any, **_: Any) -> Any:
        """The form for a GPU or TPU, or None if the reference form has no loop or sort to avoid."""
        return None

    def on_cusparse(self, *operands: Any, **_: Any) -> Any:
        """The form that calls cuSPARSE, or None for operands that it does not cover."""
        return None

    def in_export(self, *operands: Any, **_: Any) -> Any:
        """The form for `jax.export`, or None unless the reference form calls the host."""
        return None

    def jvp(self, operands: Any, tangents: Any) -> tuple[Any, Any]:
        """The results, and the tangents of the inexact ones. A tangent that is zero comes as None."""
        results = self(*operands)
        if any(map(_is_inexact, jax.tree.leaves(results))):
            raise NotImplementedError(f"{self.primitive.name} has no derivative.")
        return results, ()

    def transpose(self, cotangents: Any, *operands: Any, **_: Any) -> Any:
        """The cotangents of the operands that come as a `Type`, in which the kernel is linear."""
        raise NotImplementedError(f"{self.primitive.name} is not linear.")

    def batch_form(self, operands: Any, axes: Any) -> BatchForm | None:
        """A better way than member by member, given the types and batch axes of the operands."""
        return None

    def column_axis(self, *operands: Any, **_: Any) -> int | None:
        """The axis of the last matrix operand along which XLA can split the reference form, if any.

        A result that is a matrix has that axis too.
        """
        return None

    def types(self, *operands: Any) -> Any:
        """The types of the results for these arrays."""
        leaves, tree = jax.tree.flatten(operands)
        return _results(self, tree, _member_types(leaves, 0))


class Fusion(Kernel):
    """A kernel that does the work of several at once. Its reference form binds those."""

    def jvp(self, operands: Any, tangents: Any) -> tuple[Any, Any]:
        return differentiate(self.reference, operands, tangents)


def differentiate(f: Callable[..., Any], operands: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp`, with tangents as a kernel's rule takes and gives them."""
    tree: Any = jax.tree.structure(operands)
    leaves = jax.tree.leaves(operands)
    live = {i: t for i, t in enumerate(tree.flatten_up_to(tangents)) if t is not None}

    def of_live(moving: dict[int, Any]) -> Any:
        return f(*tree.unflatten([moving.get(i, x) for i, x in enumerate(leaves)]))

    results, derivatives = jax.jvp(of_live, ({i: leaves[i] for i in live},), (live,))
    return results, list(filter(_is_inexact, jax.tree.leaves(derivatives)))


def more_columns(kernel: Kernel, axes: Any) -> BatchForm | None:
    """The batch form of a solve, for which a batch of its last operand alone is more columns."""
    if jax.tree.leaves(axes[:-1]):
        return None

    def folded(*operands: Any) -> jax.Array:
        b = jnp.moveaxis(operands[-1], axes[-1], 1)
        return kernel(*operands[:-1], jax.lax.collapse(b, 1)).reshape(b.shape)

    return folded, [1]


def expect(name: str, x: Any, shape: Sequence[int | None], *dtypes: Any) -> None:
    """Raise unless `x` has one of `dtypes`, if any are given, and `shape`, in which None is any size."""
    if x.ndim != len(shape) or any(n not in (None, m) for m, n in zip(x.shape, shape, strict=True)):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise ValueError(f"{name} has shape {x.shape}, but must have ({wanted}).")
    if dtypes and x.dtype not in dtypes:
        wanted = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        raise TypeError(f"{name} has dtype {x.dtype}, but must have {wanted}.")


def _is_inexact(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def _member_types(arrays: Sequence[Any], rank: int) -> tuple[Type, ...]:
    types = (x if hasattr(x, "shape") else jax.typeof(x) for x in arrays)
    return tuple(Type(x.shape[rank:], x.dtype) for x in types)


@functools.lru_cache(maxsize=4096)
def _results(kernel: Kernel, tree: Any, types: tuple[Type, ...]) -> Any:
    try:
        return kernel.results(*tree.unflatten(types))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{kernel.primitive.name}: {error}") from None


def _each_member(f: Callable[..., Any], rank: int, *arrays: Any) -> Any:
    if not rank:
        return f(*arrays)
    (size,) = jnp.broadcast_shapes(*(x.shape[:1] for x in arrays))
    axes = [0 if len(x) == size else None for x in arrays]
    members = jax.vmap(functools.partial(_each_member, f, rank - 1), axes)
    return members(*(x if len(x) == size else x[0] for x in arrays))


def _abstract(*operands: Any, kernel: Kernel, tree: Any, rank: int) -> list[Any]:
    batch = jnp.broadcast_shapes(*(x.shape[:rank] for x in operands))
    spec = [next(filter(None, (x.sharding.spec[i] for x in operands)), None) for i in range(rank)]
    types = _member_types(operands, rank)
    results = jax.tree.leaves(_results(kernel, tree, types))
    if (axis := kernel.column_axis(*tree.unflatten(types))) is not None and results[0].ndim == 2:
        dense = [x for x in operands if x.ndim == rank + 2][-1]
        spec += [None] * axis + [dense.sharding.spec[rank + axis]]
    return [jax_compat.result_type(operands, batch + x.shape, x.dtype, spec) for x in results]


def _forms(
    kernel: Kernel, target: jax_compat.Target, batched: bool, shards: bool
) -> list[Callable[..., Any]]:
    """The forms to try for a target, the best first."""
    chosen = choice.requested()
    if target.platform == "cuda" and chosen == "cusparse" and not (target.exported or batched):
        return [kernel.on_cusparse, kernel.on_accelerator, kernel.reference]
    if target.platform != "cpu" or chosen == "accelerator":
        return [kernel.on_accelerator, kernel.reference]
    if target.exported or (target.partitioned and shards) or not cpu.in_use():
        return [kernel.reference]
    return [kernel.on_cpu, kernel.reference]


def _lower(*arrays: Any, target: jax_compat.Target, kernel: Kernel, tree: Any, rank: int) -> Any:
    def member(*arrays: Any) -> list[Any]:
        operands = tree.unflatten(arrays)
        shards = kernel.shards or kernel.column_axis(*operands) is not None
        forms = [kernel.in_export] * target.exported + _forms(kernel, target, rank > 0, shards)
        results = (form(*operands) for form in forms)
        return jax.tree.leaves(next(x for x in results if x is not None))

    return _each_member(member, rank, *arrays)


def reference_of(eqn: Any) -> Any:
    """The program of the reference form, for an equation that binds a kernel. None for any other."""
    if not isinstance(kernel := eqn.params.get("kernel"), Kernel):
        return None

    def member(*arrays: Any) -> list[Any]:
        return jax.tree.leaves(kernel.reference(*eqn.params["tree"].unflatten(arrays)))

    types = [Type(x.aval.shape, x.aval.dtype) for x in eqn.invars]
    return jax.make_jaxpr(functools.partial(_each_member, member, eqn.params["rank"]))(*types)


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, kernel: Kernel, tree: Any, rank: int
) -> Any:
    count, live = len(primals), {i: t for i, t in enumerate(tangents) if type(t) is not ad.Zero}

    def member(*arrays: Any) -> Any:
        given = dict(zip(live, arrays[count:], strict=True))
        pair = kernel.jvp(
            tree.unflatten(arrays[:count]), tree.unflatten(map(given.get, range(count)))
        )
        return [jax_compat.vary_like(jax.tree.leaves(part), arrays) for part in pair]

    results, derivatives = _each_member(member, rank, *primals, *live.values())
    return results, [
        derivatives.pop(0) if _is_inexact(x) else jax_compat.zero_tangent(x) for x in results
    ]


def _transpose(
    cotangents: Sequence[Any], *operands: Any, kernel: Kernel, tree: Any, rank: int
) -> list[Any]:
    if all(type(x) is ad.Zero for x in cotangents):
        return [None] * len(operands)
    linear = {i: x.aval for i, x in enumerate(operands) if ad.is_undefined_primal(x)}
    types = _member_types([linear.get(i, x) for i, x in enumerate(operands)], rank)
    results, count = jax.tree.structure(_results(kernel, tree, types)), len(cotangents)

    def member(*arrays: Any) -> list[Any]:
        known = iter(arrays[count:])
        given = tree.unflatten([x if i in linear else next(known) for i, x in enumerate(types)])
        return jax.tree.leaves(
            kernel.transpose(jax.tree.unflatten(results, arrays[:count]), *given)
        )

    known = [x for i, x in enumerate(operands) if i not in linear]
    found = _each_member(member, rank, *map(ad.instantiate_zeros, cotangents), *known)
    fitted = {i: _summed_like(linear[i], x, rank) for i, x in zip(linear, found, strict=True)}
    return [fitted.get(i) for i in range(len(operands))]


def _summed_like(aval: Any, cotangent: jax.Array, rank: int) -> jax.Array:
    """The cotangent of an operand that members of a batch may share."""
    if shared := [i for i in range(rank) if aval.shape[i] != cotangent.shape[i]]:
        cotangent = cotangent.sum(shared, keepdims=True)
    if jax.typeof(cotangent).sharding.spec != aval.sharding.spec:
        cotangent = jax.sharding.reshard(cotangent, aval.sharding)
    return cotangent


def _batch(
    arrays: Sequence[Any], axes: Sequence[Any], *, kernel: Kernel, tree: Any, rank: int
) -> Any:
    pairs = list(zip(arrays, axes, strict=True))
    # Seen from a member of the earlier batch axes, the new one is an axis of the operand.
    inner = [None if axis is None else max(axis - rank, 0) for axis in axes]
    moved = [
        x if axis is None or axis >= rank else jnp.moveaxis(x, axis, rank) for x, axis in pairs
    ]
    sharded = any(axis is not None and jax.typeof(x).sharding.spec[axis] for x, axis in pairs)
    form = kernel.batch_form(tree.unflatten(_member_types(moved, rank)), tree.unflatten(inner))
    # A form that leaves no result shared folds the batch into an axis, which would lose its sharding.
    if form and (not sharded or None in form[1]):
        f, out_axes = form
        results = _each_member(lambda *xs: jax.tree.leaves(f(*tree.unflatten(xs))), rank, *moved)
        return jax_compat.vary_like(results, arrays), [
            a if a is None else rank + a for a in out_axes
        ]
    leading = [jnp.expand_dims(x, 0) if a is None else jnp.moveaxis(x, a, 0) for x, a in pairs]
    results = kernel.primitive.bind(*leading, kernel=kernel, tree=tree, rank=rank + 1)
    return results, [0] * len(results)
