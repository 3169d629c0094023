"""Jacobians and Hessians from one product per colour of columns or rows."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, ParamSpec, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.bsr import as_sparse
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, run_now
from jsparse._kernels.runtime.jaxprs import Program, inner_programs, opened
from jsparse._ops.creation.asarray import asarray
from jsparse._transforms.recovery import Recovery
from jsparse._transforms.sparsity import find_pattern

Function = Callable[..., Any]
P = ParamSpec("P")

# Patterns that a function keeps, for arguments of different shapes or indices.
_MOST_KEPT = 16
_OWN_RULES = ("stop_gradient", "custom_jvp_call", "custom_vjp_call")


class SparseDerivative(Protocol[P]):
    """A function of `x`, and of the arguments that `f` takes after it."""

    def __call__(self, x: Any, *args: P.args, **kwargs: P.kwargs) -> SparseArray: ...


def _has_plain_derivatives(program: Program) -> bool:
    """Whether no rule of its own could make its second derivatives unsymmetric."""
    return all(
        eqn.primitive.name not in _OWN_RULES
        and all(map(_has_plain_derivatives, inner_programs(eqn)))
        for eqn in opened(program)[0].eqns
    )


def _is_hessian_symmetric(f: Callable[[jax.Array], jax.Array], x: jax.Array) -> bool:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return False
    try:
        return _has_plain_derivatives(jax.make_jaxpr(f)(x))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # It branches on the values of `x`.
        return False


def _with_given_pattern(
    op: str, f: Function, pattern: SparseArray, scalar: Function | None, has_effects: bool = False
) -> Function:
    """`scalar` is the function whose gradient `f` is, if there is one."""
    pattern = as_sparse(op, pattern, "pattern")
    if pattern.ndim != 2 or pattern.sparse_ndim != 2:
        raise ValueError(f"{op}: pattern must be a matrix, got {pattern!r}.")
    if not pattern._has_concrete_pattern:
        raise TypeError(
            f"{op}: pattern must be concrete, to be coloured. Close over it, and do not pass it through jit."
        )
    recovery = Recovery(op, pattern)
    symmetry: dict[np.dtype, bool] = {}

    def derivative(x: Any, *args: Any, **kwargs: Any) -> SparseArray:
        x = jnp.asarray(x)

        def flat(vector: jax.Array) -> jax.Array:
            return jnp.ravel(f(vector.reshape(x.shape), *args, **kwargs))

        if scalar is not None and x.dtype not in symmetry:
            symmetry[x.dtype] = _is_hessian_symmetric(lambda x: scalar(x, *args, **kwargs), x)
        is_symmetric = symmetry.get(x.dtype, False)
        result = recovery.jacobian(
            flat, x.ravel(), is_symmetric=is_symmetric, has_effects=has_effects
        )
        return result.check() if is_concrete(result.status) else result

    return derivative


def _is_float_array(x: Any) -> bool:
    is_numeric = isinstance(x, jax.Array | np.ndarray | np.generic | float | complex)
    return is_numeric and jnp.issubdtype(jnp.result_type(x), jnp.inexact)


def _cache_key(leaf: Any) -> Any:
    """What a pattern may depend on: a float's type, and anything else's value if that is known."""
    if _is_float_array(leaf) or not is_concrete(leaf):
        return jnp.shape(leaf), jnp.result_type(leaf)
    if isinstance(leaf, jax.Array | np.ndarray):
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf.shape, leaf.dtype, "key"
        return leaf.shape, leaf.dtype, hashlib.sha256(to_numpy(leaf).tobytes()).digest()
    return leaf if isinstance(leaf, Hashable) else id(leaf)


def pattern_at(f: Function, x: jax.Array, *args: Any, **kwargs: Any) -> tuple[SparseArray, bool]:
    """`find_pattern` for any values of the float arguments, and these values of the others."""
    leaves, tree = jax.tree.flatten((args, kwargs))
    floats = {i: leaf for i, leaf in enumerate(leaves) if _is_float_array(leaf)}

    def of_floats(x: jax.Array, *values: Any) -> Any:
        new = dict(zip(floats, values, strict=True))
        args, kwargs = jax.tree.unflatten(tree, [new.get(i, leaf) for i, leaf in enumerate(leaves)])
        return f(x, *args, **kwargs)

    input_type = jax.ShapeDtypeStruct(x.shape, x.dtype)
    found, closes_over_ref = find_pattern(of_floats, input_type, *floats.values())
    with run_now():
        return asarray(found), closes_over_ref


def _with_found_pattern(op: str, f: Function, scalar: Function | None) -> Function:
    known: dict[Any, Function] = {}

    def derivative(x: Any, *args: Any, **kwargs: Any) -> SparseArray:
        x = jnp.asarray(x)
        leaves, tree = jax.tree.flatten((x, args, kwargs))
        key = (tree, *map(_cache_key, leaves))
        if key not in known:
            if len(known) == _MOST_KEPT:
                del known[next(iter(known))]
            pattern, closes_over_ref = pattern_at(f, x, *args, **kwargs)
            known[key] = _with_given_pattern(op, f, pattern, scalar, closes_over_ref)
        return known[key](x, *args, **kwargs)

    return derivative


def _sparse_derivative(
    op: str, f: Function, pattern: SparseArray | None, scalar: Function | None = None
) -> Function:
    if pattern is None:
        return _with_found_pattern(op, f, scalar)
    return _with_given_pattern(op, f, pattern, scalar)


def jacobian_pattern(f: Function, x: Any) -> SparseArray:
    """The derivatives of `f` that can be non-zero at any input of the shape of `x`.

    It reads the program and runs none of it on `x`. So both sides of a `where` count, and an index that
    is not concrete may be any. A dense solve or an FFT mixes only its own member of a batch. After
    a primitive or effect that it does not know, everything depends on everything.
    It runs no callback, and leaves a `Ref` that `f` closes over alone.

    Args:
      f: A function from an array to an array. Both count as flat.
      x: An array of floats, or a `jax.ShapeDtypeStruct`.

    Returns:
      A concrete boolean CSR matrix, with a row for each output and a column for each input.

    Raises:
      MemoryError: More than 2^27 derivatives could be non-zero.

    Examples:
      >>> js.jacobian_pattern(lambda x: x * jnp.roll(x, 1), jnp.zeros(3)).todense().astype(int)
      Array([[1, 0, 1],
             [1, 1, 0],
             [0, 1, 1]], dtype=int32)
    """
    pattern, _ = pattern_at(f, x if hasattr(x, "dtype") else jnp.asarray(x))
    return pattern


def jacobian(
    f: Callable[Concatenate[Any, P], Any], pattern: SparseArray | None = None
) -> SparseDerivative[P]:
    """A function of `f`'s arguments that gives its Jacobian by the first, as a sparse matrix.

    The pattern is coloured once, and each call makes one batched JVP with a tangent per colour of columns,
    and a random one that checks the result. Long rows come from a batched VJP, if `f` is real and has one.
    `f` may read a `Ref` that it closes over, and may write it if the pattern is left to be found.

    Args:
      f: A function from an array to an array. Both count as flat.
      pattern: A concrete matrix that stores every derivative that can be non-zero. By default it is found
        as by `jacobian_pattern`, once for all values of the arguments that are floats.

    Returns:
      A function whose results have shape `(outputs, inputs)`, and the format, capacity and slots of
      `pattern`. With none, they are CSR.

    Raises:
      TypeError: `pattern` is traced.
      ValueError: `pattern` is not a matrix. In a call, it has the wrong shape, or misses a derivative
        that is not lost in its row's rounding. If the call is traced, a miss gives a failed array.
      MemoryError: In a call with no `pattern`, more than 2^27 derivatives could be non-zero.

    Examples:
      >>> js.jacobian(lambda x: x**2)(jnp.array([1., 3.])).values
      Array([2., 6.], dtype=float32)
    """
    return _sparse_derivative("jacobian", f, pattern)


def hessian(
    f: Callable[Concatenate[Any, P], Any], pattern: SparseArray | None = None
) -> SparseDerivative[P]:
    """A function of `f`'s arguments that gives its Hessian by the first, as a sparse matrix.

    Each call makes one Hessian-vector product per colour, and one that checks the result. An entry is read
    from either triangle, so a few dense rows add only a product each. A `stop_gradient` or a custom rule
    could break that symmetry, so with one in `f` this is `jacobian` of the gradient.

    Args:
      f: A function from an array, which counts as flat, to a real scalar.
      pattern: A concrete matrix that stores every second derivative that can be non-zero, in both
        triangles. By default it is found, once for all values of the arguments that are floats.

    Returns:
      A function whose results have shape `(inputs, inputs)`, and the format, capacity and slots of
      `pattern`. With none, they are CSR.

    Raises:
      TypeError: `pattern` is traced.
      ValueError: `pattern` is not a matrix. In a call, it has the wrong shape, or misses a derivative
        that is not lost in its row's rounding. If the call is traced, a miss gives a failed array.
      MemoryError: In a call with no `pattern`, more than 2^27 derivatives could be non-zero.

    Examples:
      >>> js.hessian(lambda x: (x**3).sum())(jnp.array([1., 3.])).values
      Array([ 6., 18.], dtype=float32)
    """
    return _sparse_derivative("hessian", jax.grad(f), pattern, scalar=f)
