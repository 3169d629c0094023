"""Runs functions written for one member of a batch: compiled, and mapped over batch axes."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self, TypeVar

import jax

from jsparse._core.arguments import Shape, broadcast_shapes
from jsparse._kernels.eager.routes import LazyJit, try_on_numpy
from jsparse._kernels.runtime import direct
from jsparse._kernels.runtime.jax_compat import (
    Tracer,
    is_concrete,
    is_untransformed,
    run_now,
    without_explicit_sharding,
)
from jsparse._kernels.runtime.numpy_too import on_numpy

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., object])

# XLA folds larger constants slowly, one op at a time.
_LARGEST_FOLDED = 1024


class Batchable:
    """A pytree whose leaves all start with the axes `batch_shape`."""

    @property
    def batch_shape(self) -> Shape:
        raise NotImplementedError

    def _check_leaves(self) -> None:
        """Raise if the leaves disagree."""

    def _member(self) -> Any:
        """What a function under `batched_jit` receives once no batch axis is left."""
        return self


class Unbatched:
    """A pytree that is never a batch, although it may hold one."""


@jax.tree_util.register_pytree_node_class
class Batched(Batchable):
    """A dense argument whose axes before the last `ndim` are batch axes."""

    def __init__(self, array: Any, ndim: int) -> None:
        self.array, self.ndim = array, ndim

    @property
    def batch_shape(self) -> Shape:
        return self.array.shape[: max(0, self.array.ndim - self.ndim)]

    def _member(self) -> Any:
        return self.array

    def tree_flatten(self) -> tuple[tuple[Any], int]:
        return (self.array,), self.ndim

    @classmethod
    def tree_unflatten(cls, ndim: int, leaves: Sequence[Any]) -> Self:
        return cls(leaves[0], ndim)


def over_batches(f: Callable[..., Any], *args: Any) -> Any:
    """Map `f` over the broadcast batch axes of the `Batchable` arguments. The rest are shared."""
    for x in args:
        if isinstance(x, Batchable):
            x._check_leaves()
    shapes = [x.batch_shape if isinstance(x, Batchable) else () for x in args]
    if not any(shapes):
        return f(*(x._member() if isinstance(x, Batchable) else x for x in args))
    if on_numpy.get():
        raise direct.NeedsJax
    batch = broadcast_shapes("batch axes", *shapes)
    leading = [shape[0] if len(shape) == len(batch) else None for shape in shapes]
    args = tuple(
        jax.tree.map(lambda leaf: leaf[0], x) if size not in (None, batch[0]) else x
        for x, size in zip(args, leading, strict=True)
    )
    axes = [0 if size == batch[0] else None for size in leading]
    return jax.vmap(functools.partial(over_batches, f), axes)(*args)


# The keyword arguments of a call, and the places among its leaves of the large constants.
_Static = tuple[tuple[tuple[str, Hashable], ...], tuple[int, ...]]


def runs_on_numpy(f: Function) -> Function:
    """Marks a function for `batched_jit`, or one that makes a `Draft`, as written for NumPy too.

    Eager calls then need not trace it. See `numpy_too.py` for what such a function may use.
    """
    return runs_on_numpy_if(lambda **options: True)(f)


def runs_on_numpy_if(test: Callable[..., bool]) -> Callable[[Function], Function]:
    """As `runs_on_numpy`, for calls whose keyword arguments pass `test`."""

    def mark(f: Function) -> Function:
        vars(f)["runs_on_numpy"] = test
        return f

    return mark


def is_for_numpy(f: Callable[..., object], options: Mapping[str, object]) -> bool:
    test = getattr(f, "runs_on_numpy", None)
    return test is not None and test(**options)


def batched_jit(f: Callable[..., Any]) -> Callable[..., Any]:
    """`jit` of `f`, mapped over batch axes, so that `f` sees one member. Keyword arguments are static.

    An eager call is compiled only if it must be, or comes often: see `routes.py`.
    """

    def run(static: _Static, args: Any) -> Any:
        options, constant = static
        member = functools.partial(f, **dict(options))
        leaves, tree = jax.tree.flatten(args)
        for i in constant:
            leaves[i] = jax.lax.optimization_barrier(leaves[i])
        return over_batches(without_explicit_sharding(member), *jax.tree.unflatten(tree, leaves))

    run.__name__ = f.__name__.lstrip("_")
    lazy_jit = LazyJit(run)

    @functools.wraps(f)
    def call(*args: Any, **options: Any) -> Any:
        if on_numpy.get():
            return over_batches(functools.partial(f, **options), *args)
        if is_untransformed():
            static, results = (tuple(options.items()), ()), None
            if is_for_numpy(f, options):
                results = try_on_numpy(functools.partial(call, **options), args, (f, static))
            return lazy_jit(static, args) if results is None else results
        constant = [
            i
            for i, leaf in enumerate(jax.tree.leaves(args))
            if not isinstance(leaf, Tracer) and getattr(leaf, "size", 0) > _LARGEST_FOLDED
        ]
        return lazy_jit.compiled((tuple(options.items()), tuple(constant)), args)

    return call


def _parts_of(args: object) -> tuple[list[object], jax.tree_util.PyTreeDef]:
    return jax.tree.flatten(args, lambda x: isinstance(x, Batchable | Unbatched))


def over_batches_of_trees(f: Callable[..., T], *args: object, **options: object) -> T:
    """As `over_batches`, for arguments that hold `Batchable` parts, each with batch axes of its own."""
    parts, tree = _parts_of(args)
    return over_batches(lambda *parts: f(*jax.tree.unflatten(tree, parts), **options), *parts)


def batched_jit_of_trees(f: Callable[..., T]) -> Callable[..., T]:
    """As `batched_jit`, for the arguments of `over_batches_of_trees`."""

    @batched_jit
    @functools.wraps(f)
    def of_parts(*parts: object, tree: jax.tree_util.PyTreeDef, **options: object) -> T:
        return f(*jax.tree.unflatten(tree, parts), **options)

    @functools.wraps(f)
    def call(*args: object, **options: object) -> T:
        parts, tree = _parts_of(args)
        return of_parts(*parts, tree=tree, **options)

    return call


def constant_folded(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, run at trace time if its arguments are concrete, so that its result is concrete too."""

    @functools.wraps(f)
    def call(*args: Any, **options: Any) -> Any:
        with run_now() if is_concrete(args) else contextlib.nullcontext():
            return f(*args, **options)

    return call
