"""JAX's derivatives, taken with respect to the values of sparse arrays anywhere in a pytree."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit, constant_folded
from jsparse._core.convert import resize
from jsparse._core.trees import map_arrays, patterns_of, values_of
from jsparse._core.values import revalue, status_of_match
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, vary_like, without_tangent
from jsparse._kernels.runtime.poison import is_poisoned, poison
from jsparse._ops.linear_algebra.prepared import Prepared, unprepared

Function = Callable[..., Any]
P = ParamSpec("P")
T = TypeVar("T")
Aux = TypeVar("Aux")


def _with_patterns(patterns: Any, values: Any) -> Any:
    """The tree that `patterns_of` and `values_of` took apart."""

    def join(x: Any, values: Any) -> Any:
        return x._with_raw_values(values) if isinstance(x, SparseArray) else values

    return map_arrays(join, patterns, values)


def _is_prepared(x: object) -> bool:
    return isinstance(x, Prepared)


def _plain(tree: T) -> T:
    """`tree` with the matrix in place of each prepared one, whose copies have no derivative."""
    return jax.tree.map(unprepared, tree, is_leaf=_is_prepared)


def _prepared_like(given: T, plain: T) -> T:
    """Undoes `_plain(given)`."""
    return jax.tree.map(
        lambda x, y: x._holding(y) if _is_prepared(x) else y, given, plain, is_leaf=_is_prepared
    )


def _as_given(_: SparseArray, values: jax.Array) -> jax.Array:
    return values


@constant_folded
@batched_jit
def _some_failure(known: list[jax.Array]) -> jax.Array:
    """One of these statuses that is not healthy, if there is one. A batch of them may be sharded."""
    last = np.iinfo(np.int32).max
    codes = [jnp.where(x == statuses.HEALTHY, last, x).min(initial=last) for x in known]
    least = functools.reduce(jnp.minimum, codes, jnp.int32(last))
    return jnp.where(least == last, statuses.HEALTHY, least).astype(jnp.int32)


@constant_folded
@batched_jit
def _derivative_status(
    x: SparseArray, tangent: jax.Array, failure: jax.Array, value: Any
) -> jax.Array:
    """The status of a derivative of `x`, which has failed if a failure made its values NaN."""
    cause = statuses.combine(x.status, failure)

    def search(tangent: jax.Array) -> jax.Array:
        unknown = statuses.unless(~is_poisoned(tangent), statuses.FROM_FAILED)
        return jnp.where(jnp.isnan(tangent).any(), statuses.combine(cause, unknown), x.status)

    if value is None:
        return search(tangent)
    # A sound value has a sound gradient, which then needs no pass over it.
    tangent, status = vary_like([tangent, x.status], [tangent, cause, value])
    return jax.lax.cond(jnp.isnan(value), search, lambda _: status, tangent)


def _statuses(tree: Any) -> list[Any]:
    arrays = jax.tree.leaves(tree, lambda x: isinstance(x, SparseArray))
    return [x.status for x in arrays if isinstance(x, SparseArray)]


def _as_derivative(
    patterns: Any, tangents: Any, sources: Any, *, status: Any = None, value: Any = None
) -> Any:
    """`tangents` in the patterns of their primals. All of them fail if `status` has.

    `sources` has the function's sparse arguments or results, and `value` is its scalar result.
    """
    known = _statuses(sources)

    def restore(x: Any, tangent: Any) -> Any:
        if not isinstance(x, SparseArray):
            return tangent if status is None else poison(tangent, status == statuses.HEALTHY)
        if tangent.dtype == jax.dtypes.float0:
            tangent = jnp.zeros(tangent.shape)
        if status is not None:
            x = x._replace(status=statuses.combine(x.status, status))
        rank = tangent.ndim - len(x.batch_shape)
        plain = without_tangent(tangent)
        # A traced status would cost a concrete pattern its exact capacities.
        if is_concrete(plain) or not is_concrete((x, known)):
            failure = _some_failure(known)
            inherited = _derivative_status(x, Batched(plain, rank), failure, without_tangent(value))
            x = x._replace(status=inherited)
        # Unlike `with_values`, this touches only the padding of what a kernel has just written.
        return revalue(_as_given, x, Batched(tangent, rank))

    return map_arrays(restore, patterns, tangents)


@constant_folded
@batched_jit
def _match_status(primal: SparseArray, tangent: SparseArray) -> jax.Array:
    # A failed primal has failed tangents, which is no news.
    return jnp.where(primal._ok(), status_of_match(tangent, primal), statuses.HEALTHY)


def _tangent_values(op: str, patterns: Any, tangents: Any) -> tuple[Any, Any]:
    """The values of `tangents`, and a status for their patterns unless they are known to match."""
    found = []

    def unwrap(x: Any, tangent: Any) -> Any:
        if not isinstance(x, SparseArray):
            return tangent
        if isinstance(tangent, SparseArray) and tangent._layout == x._layout:
            status = _match_status(x, tangent._pattern())
        else:
            status = statuses.MISMATCH
        if is_concrete(status) and (to_numpy(status) == statuses.MISMATCH).any():
            raise ValueError(
                f"{op}: the tangent {tangent!r} does not have the format and pattern of its primal. "
                "Make it with primal.with_values(...) or js.sample(tangent, primal)."
            )
        if not is_concrete(status) or statuses.error_of(status):
            found.append(status)
        values = resize(op, tangent, x.capacity).values
        if jnp.issubdtype(values.dtype, jnp.inexact):
            return values
        return np.zeros(values.shape, jax.dtypes.float0)

    values = map_arrays(unwrap, patterns, tangents)
    return values, _some_failure(found) if found else None


def value_and_grad(
    fun: Callable[P, T],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[P, tuple[T, Any]]:
    """`jax.value_and_grad`, where a sparse argument's gradient is sparse with its pattern.

    Args:
      fun: A function with a scalar result.
      argnums: The position of the argument to differentiate by, or several. Each is a pytree of
        sparse and dense arrays.
      has_aux: Whether `fun` returns a pair of the scalar and other data.
      holomorphic: Whether to take `fun` as holomorphic, with complex arguments and result.
      allow_int: Whether to allow integer arguments. A sparse one gets a gradient of float zeros.

    Returns:
      A function of `fun`'s arguments that gives `(value, gradient)`, or with `has_aux`
      `((value, aux), gradient)`. The gradient is as from `grad`.

    Raises:
      TypeError: In a call, `argnums` is out of range, the result is not a scalar, or a dtype does not
        suit `holomorphic` and `allow_int`.

    Examples:
      >>> js.value_and_grad(lambda x: (x * x).sum())(js.asarray([3., 0.]))
      (Array(9., dtype=float32), COO(float32[2], nnz=1, capacity=1))
    """
    single = not isinstance(argnums, Sequence)
    chosen = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)

    @functools.wraps(fun)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= i < len(args) for i in chosen):
            raise TypeError(
                f"argnums={argnums} needs more than the {len(args)} positional arguments given."
            )
        plain = {i % len(args): _plain(args[i]) for i in chosen}
        patterns = patterns_of(plain)

        def of_values(*inputs: Any, **kwargs: Any) -> Any:
            restored: Any = list(inputs)
            for i, pattern in patterns.items():
                restored[i] = _prepared_like(args[i], _with_patterns(pattern, inputs[i]))
            return fun(*restored, **kwargs)

        inputs = [values_of(plain[i]) if i in plain else x for i, x in enumerate(args)]
        differentiated = jax.value_and_grad(of_values, chosen, has_aux, holomorphic, allow_int)
        value, gradients = differentiated(*inputs, **kwargs)
        scalar = value[0] if has_aux else value
        gradients = tuple(
            _as_derivative(patterns[i % len(args)], g, (args, kwargs), value=scalar)
            for i, g in zip(chosen, gradients, strict=True)
        )
        return value, (gradients[0] if single else gradients)

    return wrapped


@overload
def grad(
    fun: Callable[P, tuple[Any, Aux]],
    argnums: int | Sequence[int] = ...,
    *,
    has_aux: Literal[True],
    holomorphic: bool = ...,
    allow_int: bool = ...,
) -> Callable[P, tuple[Any, Aux]]: ...
@overload
def grad(
    fun: Callable[P, Any],
    argnums: int | Sequence[int] = ...,
    has_aux: bool = ...,
    holomorphic: bool = ...,
    allow_int: bool = ...,
) -> Callable[P, Any]: ...
def grad(
    fun: Callable[P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[P, Any]:
    """`jax.grad`, where a sparse argument's gradient is sparse with its pattern.

    Args:
      fun: A function with a scalar result.
      argnums: The position of the argument to differentiate by, or several. Each is a pytree of
        sparse and dense arrays.
      has_aux: Whether `fun` returns a pair of the scalar and other data.
      holomorphic: Whether to take `fun` as holomorphic, with complex arguments and result.
      allow_int: Whether to allow integer arguments. A sparse one gets a gradient of float zeros.

    Returns:
      A function of `fun`'s arguments that gives the gradient, or with `has_aux` `(gradient, aux)`. The
      gradient has the tree structure of its argument, and each sparse array in it has the format,
      capacity and slots of its primal. A prepared matrix gets its matrix's. For a sequence `argnums` it is
      a tuple of those.

    Raises:
      TypeError: In a call, `argnums` is out of range, the result is not a scalar, or a dtype does not
        suit `holomorphic` and `allow_int`.

    Examples:
      >>> js.grad(lambda x: (x * x).sum())(js.asarray([3., 0.])).todense()
      Array([6., 0.], dtype=float32)
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @functools.wraps(fun)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return wrapped


def _on_values(
    fun: Function, primals: tuple[object, ...], patterns: Any, has_aux: bool
) -> Function:
    """`fun` from values to values, with its result's patterns and its own aux as the aux."""

    def wrapped(*values: Any) -> Any:
        result = fun(*_prepared_like(primals, _with_patterns(patterns, values)))
        out, aux = result if has_aux else (result, None)
        out = _plain(out)
        return values_of(out), (patterns_of(out), aux)

    return wrapped


@overload
def jvp(
    fun: Callable[..., T],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: Literal[False] = ...,
) -> tuple[T, T]: ...
@overload
def jvp(
    fun: Callable[..., tuple[T, Aux]],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: Literal[True],
) -> tuple[T, T, Aux]: ...
@overload
def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool
) -> tuple[Any, ...]: ...
def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`jax.jvp`, where the tangent of a sparse array is a sparse array with its pattern.

    Args:
      fun: A function between pytrees of sparse and dense arrays.
      primals: Its positional arguments.
      tangents: A direction for each. A sparse one has its primal's format and pattern, at any capacity.
      has_aux: Whether `fun` returns a pair of its result and data that is not differentiated.

    Returns:
      `(result, tangent)`, or with `has_aux` `(result, tangent, aux)`. The tangent has the result's tree
      structure, formats, capacities and patterns.

    Raises:
      ValueError: A tangent has another format or pattern. If the patterns are traced and differ, the
        result's tangent fails instead.

    Examples:
      >>> x = js.asarray([3., 0.])
      >>> js.jvp(js.square, [x], [x.with_values(jnp.ones(1))])[1].todense()
      Array([6., 0.], dtype=float32)
    """
    plain = _plain(tuple(primals))
    patterns = patterns_of(plain)
    directions, status = _tangent_values("jvp", patterns, _plain(tuple(tangents)))
    f = _on_values(fun, tuple(primals), patterns, has_aux)
    values, derivatives, (out, aux) = jax.jvp(f, values_of(plain), directions, has_aux=True)
    result = _with_patterns(out, values)
    tangent = _as_derivative(out, derivatives, patterns, status=status)
    return (result, tangent, aux) if has_aux else (result, tangent)


def _pull_back(pullback: Function, inputs: Any, outputs: Any, cotangent: Any) -> Any:
    values, status = _tangent_values("vjp", outputs, cotangent)
    return _as_derivative(inputs, pullback(values), (inputs, outputs), status=status)


@overload
def vjp(
    fun: Callable[..., T], *primals: Any, has_aux: Literal[False] = ...
) -> tuple[T, Callable[[Any], tuple[Any, ...]]]: ...
@overload
def vjp(
    fun: Callable[..., tuple[T, Aux]], *primals: Any, has_aux: Literal[True]
) -> tuple[T, Callable[[Any], tuple[Any, ...]], Aux]: ...
@overload
def vjp(fun: Function, *primals: Any, has_aux: bool) -> tuple[Any, ...]: ...
def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`jax.vjp`, where the cotangent of a sparse array is a sparse array with its pattern.

    Args:
      fun: A function between pytrees of sparse and dense arrays.
      *primals: Its positional arguments.
      has_aux: Whether `fun` returns a pair of its result and data that is not differentiated.

    Returns:
      `(result, pull_back)`, or with `has_aux` `(result, pull_back, aux)`. `pull_back` is a pytree. It
      maps a cotangent of the result to a tuple with one for each primal, in that primal's format,
      capacity and pattern.

    Raises:
      ValueError: `pull_back` is given a cotangent with another format or pattern than the result's. If
        the patterns are traced and differ, its results fail instead.

    Examples:
      >>> y, pull_back = js.vjp(js.square, js.asarray([3., 0.]))
      >>> pull_back(y.with_values(jnp.ones(1)))[0].todense()
      Array([6., 0.], dtype=float32)
    """
    plain = _plain(primals)
    patterns = patterns_of(plain)
    f = _on_values(fun, primals, patterns, has_aux)
    values, pullback, (out, aux) = jax.vjp(f, *values_of(plain), has_aux=True)
    result = _with_patterns(out, values)
    pull_back = jax.tree_util.Partial(_pull_back, pullback, patterns, out)
    return (result, pull_back, aux) if has_aux else (result, pull_back)
