"""The table of kernels. Each row is a subclass of `Kernel`, and one JAX primitive.

A kernel is written for one member of a batch, over pytrees. `rules.py` flattens those and adds the
batch axes. Which of a kernel's forms runs is chosen here, at lowering, in the order of `forms.py`.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jax.tree_util import PyTreeDef
from jax.typing import DTypeLike

from jsparse._kernels.runtime import cpu, direct, jax_compat, partition, rules
from jsparse._kernels.runtime.forms import Form, declared_forms, ranked_forms
from jsparse._kernels.runtime.jax_compat import ad, batching
from jsparse._kernels.runtime.jaxprs import type_of
from jsparse._kernels.runtime.numpy_too import on_numpy

Shape = tuple[int, ...]
Type = jax.ShapeDtypeStruct
Shaped = Type | jax.Array
Arrays = Sequence[jax.Array]
Tangent = jax.Array | None  # None stands for zero.
Axis = int | None  # The batch axis of an array, or None if the members share it.
# A function of batched operands, and the batch axis of each array that it returns.
BatchForm = tuple[Callable[..., object], Sequence[Axis]]

Results = TypeVar("Results")

INDEX = tuple(map(np.dtype, ["int32", "int64"]))
TABLE: dict[str, type["Kernel"]] = {}


@dataclasses.dataclass(frozen=True)
class Kernel(abc.ABC):
    """A row of the table, if it is given a `name`. Its fields are static options.

    Besides `reference`, it may have any number of forms: methods that are decorated with `Form`.
    """

    primitive: ClassVar[jax_compat.Primitive]
    forms: ClassVar[list[tuple[str, Form]]]
    shards: ClassVar[bool] = False  # Whether XLA can run the reference form on a sharded operand.

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name is None:
            return
        TABLE[name] = cls
        cls.forms = declared_forms(cls)
        cls.primitive = jax_compat.define(name, rules.abstract_eval, _lower, multiple_results=True)
        ad.primitive_jvps[cls.primitive] = rules.jvp
        ad.primitive_transposes[cls.primitive] = rules.transpose
        batching.primitive_batchers[cls.primitive] = rules.batch

    def __call__(self, *operands: object) -> Any:
        if on_numpy.get():
            return self._on_numpy(operands)
        leaves, tree = jax.tree.flatten(operands)
        arrays = [x if isinstance(x, jax.Array) else jnp.asarray(x) for x in leaves]
        result_types = rules.result_types(self, tree, rules.member_types(arrays, rank=0))
        arrays = jax_compat.vary_like(arrays, arrays)
        results = self.primitive.bind(*arrays, kernel=self, tree=tree, rank=0)
        return jax.tree.unflatten(jax.tree.structure(result_types), results)

    def _on_numpy(self, operands: tuple[object, ...]) -> object:
        """The results from a form for a CPU, which calls the C++ at once."""
        tree = jax.tree.structure(self.types(*operands))
        for name in _forms_on_numpy(type(self)):
            if (results := getattr(self, name)(*operands)) is not None:
                return jax.tree.unflatten(tree, jax.tree.leaves(results))
        return self.reference_on_numpy(*operands)

    @abc.abstractmethod
    def results(self, *operands: Any, **_: Any) -> object:
        """The shape rule: the results' types from the operands', each of which it must check."""

    @abc.abstractmethod
    def reference(self, *operands: Any, **_: Any) -> object:
        """The form that defines the kernel, in plain JAX and other kernels."""

    def reference_on_numpy(self, *operands: Any, **_: Any) -> object:
        """`reference`, as far as that is written for NumPy too."""
        raise direct.NeedsJax

    def jvp(self, operands: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[object, object]:
        """The results, and the tangents of the inexact ones. A tangent that is zero comes as None."""
        results = self(*operands)
        if any(rules.is_inexact(x) for x in jax.tree.leaves(results)):
            raise NotImplementedError(f"{self.primitive.name} has no derivative.")
        return results, ()

    def transpose(self, cotangents: Any, *operands: Any, **_: Any) -> object:
        """The cotangents of the operands that come as a `Type`, in which the kernel is linear."""
        raise NotImplementedError(f"{self.primitive.name} is not linear.")

    def batch_form(self, operands: tuple[Any, ...], axes: tuple[Any, ...]) -> BatchForm | None:
        """A better way than member by member, given the types and batch axes of the operands."""
        return None

    def column_axis(self, *operands: Any, **_: Any) -> int | None:
        """The axis of the last matrix operand along which devices can share out the work, if any.

        Each float matrix has that axis, and there is one result, which is a matrix or a sum over it.
        """
        return None

    def types(self, *operands: object) -> Any:
        """The types of the results for these arrays."""
        leaves, tree = jax.tree.flatten(operands)
        return rules.result_types(self, tree, rules.member_types(leaves, rank=0))


@functools.cache
def _forms_on_numpy(kernel: type[Kernel]) -> list[str]:
    return ranked_forms(kernel.forms, jax_compat.NO_PROGRAM, batched=False, shards=False)


class Fusion(Kernel):
    """A kernel that does the work of several at once. Its reference form binds those."""

    def jvp(self, operands: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[object, object]:
        return differentiate(self.reference, operands, tangents)


class LinearMap(Kernel):
    """A kernel that is linear in its one inexact operand. Each operand is a single array."""

    def jvp(
        self, operands: tuple[jax.Array, ...], tangents: tuple[Tangent, ...]
    ) -> tuple[jax.Array, jax.Array]:
        pairs = zip(operands, tangents, strict=True)
        changed = [x if change is None else change for x, change in pairs]
        return self(*operands), self(*changed)


def differentiate(
    f: Callable[..., Results], operands: Sequence[object], tangents: Sequence[object]
) -> tuple[Results, Arrays]:
    """`jax.jvp`, with tangents as a kernel's rule takes and gives them."""
    tree: PyTreeDef = jax.tree.structure(operands)
    leaves = jax.tree.leaves(operands)
    nonzero = {i: t for i, t in enumerate(tree.flatten_up_to(tangents)) if t is not None}
    perturbed = {i: leaves[i] for i in nonzero}

    def of_perturbed(perturbed: dict[int, jax.Array]) -> Results:
        return f(*tree.unflatten([perturbed.get(i, x) for i, x in enumerate(leaves)]))

    results, derivatives = jax.jvp(of_perturbed, (perturbed,), (nonzero,))
    return results, [x for x in jax.tree.leaves(derivatives) if rules.is_inexact(x)]


def is_batched(axes: object) -> bool:
    """Whether there is a batch axis in this part of the `axes` that `batch_form` is given."""
    return bool(jax.tree.leaves(axes))


def more_columns(kernel: Kernel, axes: tuple[Any, ...], results: int = 1) -> BatchForm | None:
    """The batch form of a solve, for which a batch of its last operand alone is more columns."""
    *other_axes, axis = axes
    if is_batched(other_axes):
        return None

    def folded(*operands: Any) -> jax.Array:
        *others, b = operands
        b = jnp.moveaxis(b, axis, 1)
        found = kernel(*others, jax.lax.collapse(b, 1))
        return jax.tree.map(lambda x: x.reshape(len(x), *b.shape[1:]), found)

    return folded, [1] * results


@functools.lru_cache(maxsize=4096)
def _fits(shape: Shape, wanted: tuple[int | None, ...]) -> bool:
    return len(shape) == len(wanted) and all(
        n in (None, m) for m, n in zip(shape, wanted, strict=True)
    )


def expect(name: str, x: Shaped, shape: Sequence[int | None], *dtypes: DTypeLike) -> None:
    """Raise unless `x` has one of `dtypes`, if any are given, and `shape`, in which None is any size."""
    if not _fits(x.shape, tuple(shape)):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise ValueError(f"{name} has shape {x.shape}, but must have ({wanted}).")
    if dtypes and x.dtype not in dtypes:
        wanted = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        raise TypeError(f"{name} has dtype {x.dtype}, but must have {wanted}.")


def _lower(
    *arrays: jax.Array, target: jax_compat.Target, kernel: Kernel, tree: PyTreeDef, rank: int
) -> Arrays:
    """The results from the first form that covers the operands."""
    column_axis = kernel.column_axis(*tree.unflatten(rules.member_types(arrays, rank)))

    def product(*parts: jax.Array) -> jax.Array:
        return kernel.primitive.bind(*parts, kernel=kernel, tree=tree, rank=rank)[0]

    if column_axis is not None and target.can_split and cpu.in_use():
        result = jax.eval_shape(product, *arrays)
        if partition.can_split(arrays, result, rank):
            return [partition.split_by_columns(product, arrays, result, rank, column_axis)]

    def member(*arrays: jax.Array) -> Arrays:
        operands = tree.unflatten(arrays)
        shards = kernel.shards or column_axis is not None
        names = ranked_forms(kernel.forms, target, batched=rank > 0, shards=shards)
        attempts = (getattr(kernel, name)(*operands) for name in [*names, "reference"])
        return jax.tree.leaves(next(results for results in attempts if results is not None))

    return rules.map_members(member, rank, *arrays)


def reference_of(eqn: JaxprEqn) -> ClosedJaxpr | None:
    """The program of the reference form, for an equation that binds a kernel. None for any other."""
    kernel = eqn.params.get("kernel")
    if not isinstance(kernel, Kernel):
        return None

    def member(*arrays: jax.Array) -> Arrays:
        operands = eqn.params["tree"].unflatten(arrays)
        return jax.tree.leaves(kernel.reference(*operands))

    whole_batch = functools.partial(rules.map_members, member, eqn.params["rank"])
    types = [Type(x.shape, x.dtype) for x in map(type_of, eqn.invars)]
    return jax.make_jaxpr(whole_batch)(*types)
