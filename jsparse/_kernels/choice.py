"""A primitive for two functions with one result: a portable one, and one that calls C++.

The choice is made when a program is lowered. Derivatives always come from the portable one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu, unstable
from jsparse._kernels.unstable import ad, batching

Function = Callable[..., Any]


def choose(portable: Function, native: Function, *arrays: Any) -> Any:
    """`portable(*arrays)`, computed by `native` where possible. Neither may close over tracers."""
    return shortcut(lambda xs, _: (portable(*xs), ()), lambda xs, _: (native(*xs), ()), arrays, ())[
        0
    ]


def shortcut(portable: Function, native: Function, pattern: Any, values: Any) -> Any:
    """As `choose`, for functions from `(pattern, values)` to a new such pair.

    The new pattern may not depend on `values`. Under `vmap` of values alone it stays shared.
    """
    leaves, tree = jax.tree.flatten((pattern, values))

    def flat(f: Function) -> Function:
        return lambda *xs: jax.tree.leaves(f(*jax.tree.unflatten(tree, xs)))

    types = [jax.typeof(x) for x in leaves]
    plain = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types]
    result = jax.eval_shape(native, *jax.tree.unflatten(tree, plain))
    out = _choice_p.bind(
        *unstable.vary_like(leaves, leaves),
        portable=flat(portable),
        native=flat(native),
        results=tuple((x.shape, x.dtype, ()) for x in jax.tree.leaves(result)),
        pattern_leaves=(len(jax.tree.leaves(pattern)), len(jax.tree.leaves(result[0]))),
    )
    return jax.tree.unflatten(jax.tree.structure(result), out)


def _abstract(*operands: Any, results: Any, **_: Any) -> list[Any]:
    return [unstable.result_type(operands, *result) for result in results]


def _implementation(
    *arrays: Any, native_allowed: bool, portable: Function, native: Function, **_: Any
) -> Any:
    return (native if native_allowed and cpu.in_use() else portable)(*arrays)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, portable: Function, **_: Any) -> Any:
    live = {i: t for i, t in enumerate(tangents) if type(t) is not ad.Zero}

    def f(moving: dict[int, Any]) -> Any:
        return unstable.vary_like(
            portable(*(moving.get(i, x) for i, x in enumerate(primals))), primals
        )

    out, derivatives = jax.jvp(f, ({i: primals[i] for i in live},), (live,))
    return out, [
        t if jnp.issubdtype(x.dtype, jnp.inexact) else unstable.zero_tangent(x)
        for x, t in zip(out, derivatives, strict=True)
    ]


def _batch(
    arrays: Sequence[Any],
    axes: Sequence[int | None],
    *,
    portable: Function,
    native: Function,
    results: Any,
    pattern_leaves: tuple[int, int],
) -> Any:
    inputs, outputs = pattern_leaves
    if all(axis is None for axis in axes[:inputs]):
        out_axes = [None] * outputs + [0] * (len(results) - outputs)
        out = jax.vmap(portable, tuple(axes), out_axes)(*arrays)
        return unstable.vary_like(out, arrays), out_axes
    model, axis = next(
        (jax.typeof(x), a) for x, a in zip(arrays, axes, strict=True) if a is not None
    )
    size, sharded = model.shape[axis], model.sharding.spec[axis]
    out = _choice_p.bind(
        *arrays,
        portable=jax.vmap(portable, tuple(axes)),
        native=jax.vmap(native, tuple(axes)),
        results=tuple(((size, *shape), dtype, (sharded, *spec)) for shape, dtype, spec in results),
        pattern_leaves=pattern_leaves,
    )
    return out, [0] * len(out)


_choice_p = unstable.define("choice", _abstract, _implementation, multiple_results=True)
ad.primitive_jvps[_choice_p] = _jvp
batching.primitive_batchers[_choice_p] = _batch
