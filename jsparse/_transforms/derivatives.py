"""JAX's derivatives, taken with respect to the values of sparse arrays anywhere in a pytree."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit, constant_folded
from jsparse._core.convert import resize
from jsparse._core.trees import map_arrays, patterns_of, values_of
from jsparse._core.values import revalue, status_of_match
from jsparse._kernels.jax_compat import is_concrete, vary_like, without_tangent
from jsparse._kernels.poison import is_poisoned, poison

Function = Callable[..., Any]


def _rebuilt(patterns: Any, values: Any) -> Any:
    return map_arrays(
        lambda x, v: x._with_raw_values(v) if isinstance(x, SparseArray) else v, patterns, values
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
def _inherited(x: SparseArray, tangent: jax.Array, failure: jax.Array, value: Any) -> jax.Array:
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
        x = x if status is None else x._replace(status=statuses.combine(x.status, status))
        rank = tangent.ndim - len(x.batch_shape)
        # A traced status would cost a concrete pattern its exact capacities.
        if is_concrete(plain := without_tangent(tangent)) or not is_concrete((x, known)):
            scalar = None if value is None else without_tangent(value)
            x = x._replace(status=_inherited(x, Batched(plain, rank), _some_failure(known), scalar))
        # Unlike `with_values`, this touches only the padding of what a kernel has just written.
        return revalue(_as_given, x, Batched(tangent, rank))

    return map_arrays(restore, patterns, tangents)


def _layout(x: Any) -> Any:
    return isinstance(x, SparseArray) and x._layout


@constant_folded
@batched_jit
def _compare(primal: SparseArray, tangent: SparseArray) -> jax.Array:
    # A failed primal has failed tangents, which is no news.
    return jnp.where(primal._ok(), status_of_match(tangent, primal), statuses.HEALTHY)


def _tangent_values(op: str, patterns: Any, tangents: Any) -> tuple[Any, Any]:
    """The values of `tangents`, and a status for their patterns unless they are known to match."""
    found = []

    def unwrap(x: Any, tangent: Any) -> Any:
        if not isinstance(x, SparseArray):
            return tangent
        status = (
            _compare(x, tangent._pattern()) if _layout(tangent) == _layout(x) else statuses.MISMATCH
        )
        if is_concrete(status) and (np.asarray(status) == statuses.MISMATCH).any():
            raise ValueError(
                f"{op}: the tangent {tangent!r} does not have the format and pattern of its primal. "
                "Make it with primal.with_values(...) or js.sample(tangent, primal)."
            )
        if not is_concrete(status) or statuses.error_of(status):
            found.append(statuses.combine_all(jnp.asarray(status)))
        values = resize(op, tangent, x.capacity).values
        return (
            values
            if jnp.issubdtype(values.dtype, jnp.inexact)
            else np.zeros(values.shape, jax.dtypes.float0)
        )

    values = map_arrays(unwrap, patterns, tangents)
    return values, statuses.combine(*found) if found else None


def value_and_grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """`jax.value_and_grad`, where a sparse argument's gradient is sparse with its pattern.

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
        patterns = {i % len(args): patterns_of(args[i]) for i in chosen}

        def of_values(*values: Any, **kwargs: Any) -> Any:
            return fun(
                *(_rebuilt(patterns[i], v) if i in patterns else v for i, v in enumerate(values)),
                **kwargs,
            )

        inputs = [values_of(x) if i in patterns else x for i, x in enumerate(args)]
        value, gradients = jax.value_and_grad(of_values, chosen, has_aux, holomorphic, allow_int)(
            *inputs, **kwargs
        )
        scalar = value[0] if has_aux else value
        gradients = tuple(
            _as_derivative(patterns[i % len(args)], g, (args, kwargs), value=scalar)
            for i, g in zip(chosen, gradients, strict=True)
        )
        return value, gradients[0] if single else gradients

    return wrapped


def grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """`jax.grad`, where a sparse argument's gradient is sparse with its pattern.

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


def _on_values(fun: Function, patterns: Any, has_aux: bool) -> Function:
    """`fun` from values to values, with its result's patterns and its own aux as the aux."""

    def wrapped(*values: Any) -> Any:
        result = fun(*_rebuilt(patterns, values))
        out, aux = result if has_aux else (result, None)
        return values_of(out), (patterns_of(out), aux)

    return wrapped


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`jax.jvp`, where the tangent of a sparse array is a sparse array with its pattern.

    Raises:
      ValueError: A tangent has another pattern. If they are traced, the result's tangent fails.

    Examples:
      >>> x = js.asarray([3., 0.])
      >>> js.jvp(js.square, [x], [x.with_values(jnp.ones(1))])[1].todense()
      Array([6., 0.], dtype=float32)
    """
    patterns = patterns_of(tuple(primals))
    directions, status = _tangent_values("jvp", patterns, tuple(tangents))
    f = _on_values(fun, patterns, has_aux)
    values, derivatives, (out, aux) = jax.jvp(
        f, values_of(tuple(primals)), directions, has_aux=True
    )
    result = (_rebuilt(out, values), _as_derivative(out, derivatives, patterns, status=status))
    return (*result, aux) if has_aux else result


def _pull_back(pullback: Function, inputs: Any, outputs: Any, cotangent: Any) -> Any:
    values, status = _tangent_values("vjp", outputs, cotangent)
    return _as_derivative(inputs, pullback(values), (inputs, outputs), status=status)


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`jax.vjp`, where the cotangent of a sparse array is a sparse array with its pattern.

    Examples:
      >>> y, pull_back = js.vjp(js.square, js.asarray([3., 0.]))
      >>> pull_back(y.with_values(jnp.ones(1)))[0].todense()
      Array([6., 0.], dtype=float32)
    """
    patterns = patterns_of(primals)
    values, pullback, (out, aux) = jax.vjp(
        _on_values(fun, patterns, has_aux), *values_of(primals), has_aux=True
    )
    result = (_rebuilt(out, values), jax.tree_util.Partial(_pull_back, pullback, patterns, out))
    return (*result, aux) if has_aux else result
