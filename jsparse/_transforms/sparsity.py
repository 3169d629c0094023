"""Finds which derivatives can be non-zero, by reading the program of a function's JVP."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jsparse._kernels import table
from jsparse._kernels.jax_compat import bind, is_concrete, run_now, scan_sizes
from jsparse._transforms.dependence import MOST_ENTRIES, Tangent, propagate, union

_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
}
_IDENTITIES = ("optimization_barrier", "device_put", "jsparse_poison")


def _known(x: Any) -> Any:
    """A constant as a NumPy array, or None for one that is traced or is a key."""
    is_key = jnp.issubdtype(jax.typeof(x).dtype, jax.dtypes.extended)
    return np.asarray(x) if is_concrete(x) and not is_key else None


def _either(values: Sequence[Any]) -> Any:
    """What is known of a value that may be any of these."""
    if rows := [x.rows for x in values if isinstance(x, Tangent)]:
        return union(rows)
    are_equal = all(x is not None and np.array_equal(x, values[0]) for x in values)
    return values[0] if are_equal else None


def _cond(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    index, *rest = operands
    branches = eqn.params["branches"]
    taken = branches if index is None else [branches[int(index)]]
    results = [_run(branch, rest) for branch in taken]
    return [_either(values) for values in zip(*results, strict=True)]


def _while(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    """The passes that are known to happen, and then what holds after any number of further ones."""
    first = eqn.params["cond_nconsts"]
    end = first + eqn.params["body_nconsts"]

    def extent(values: Sequence[Any]) -> list[Any]:
        return [x.rows.nnz if isinstance(x, Tangent) else type(x) for x in values]

    def body(carry: Sequence[Any]) -> list[Any]:
        return _run(eqn.params["body_jaxpr"], [*operands[first:end], *carry])

    def condition(carry: Sequence[Any]) -> Any:
        return _run(eqn.params["cond_jaxpr"], [*operands[:first], *carry])[0]

    carry = list(operands[end:])
    while (goes_on := condition(carry)) is not None:
        if not goes_on.any():
            return carry
        if not goes_on.all():  # The members of a batch end at different times.
            break
        carry = body(carry)
    before = None
    while extent(carry) != before:
        before = extent(carry)
        carry = [_either(pair) for pair in zip(carry, body(carry), strict=True)]
    return carry


def _stacked(steps: Sequence[Any]) -> Any:
    """What is known of a scan's output, from its value at each step."""
    import scipy.sparse

    rows = [x.rows for x in steps if isinstance(x, Tangent)]
    if not rows:
        is_known = bool(steps) and all(x is not None for x in steps)
        return np.stack(steps) if is_known else None
    empty = scipy.sparse.csr_array(rows[0].shape, dtype=bool)
    return Tangent(scipy.sparse.vstack([getattr(x, "rows", empty) for x in steps], "csr"))


def _scan(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    shared, carried = scan_sizes(eqn)
    length = eqn.params["length"]

    def at(step: int, x: Any) -> Any:
        if not isinstance(x, Tangent):
            return x if x is None else np.asarray(x[step])
        size = x.rows.shape[0] // length
        return Tangent(x.rows[step * size : (step + 1) * size])

    carry = list(operands[shared : shared + carried])
    outputs = {}
    steps = reversed(range(length)) if eqn.params["reverse"] else range(length)
    for step in steps:
        inputs = [at(step, x) for x in operands[shared + carried :]]
        results = _run(eqn.params["jaxpr"], [*operands[:shared], *carry, *inputs])
        carry, outputs[step] = results[:carried], results[carried:]
    stacks = range(len(eqn.outvars) - carried)
    return carry + [_stacked([outputs[step][i] for step in range(length)]) for i in stacks]


_CONTROL_FLOW = {"cond": _cond, "while": _while, "scan": _scan}


def _apply(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    """What is known of an equation's results: each is a `Tangent`, an array or None."""
    name = eqn.primitive.name
    if all(isinstance(x, np.ndarray) for x in operands) and not eqn.effects:
        typed = [x.astype(y.aval.dtype) for x, y in zip(operands, eqn.invars, strict=True)]
        return [_known(x) for x in bind(eqn, typed)]
    if name in _IDENTITIES:
        return list(operands[: len(eqn.outvars)])
    if name in _CALLS:
        return _run(eqn.params[_CALLS[name]], operands)
    if name in _CONTROL_FLOW:
        return _CONTROL_FLOW[name](eqn, operands)
    if not any(isinstance(x, Tangent) for x in operands):
        return [None] * len(eqn.outvars)
    if (reference := table.reference_of(eqn)) is not None:
        return _run(reference, operands)
    try:
        results = propagate(eqn, operands)
    except MemoryError:
        raise MemoryError(
            f"The Jacobian is not sparse as far as its program shows: after {name}, over "
            f"{MOST_ENTRIES:,} derivatives could be non-zero. Close over indices and patterns as "
            "concrete arrays, or pass pattern=."
        ) from None
    are_floats = (jnp.issubdtype(x.aval.dtype, jnp.inexact) for x in eqn.outvars)
    return [x if is_float else None for x, is_float in zip(results, are_floats, strict=True)]


def _run(program: Any, arguments: Sequence[Any]) -> list[Any]:
    """`_apply` of each equation of a jaxpr, closed or not."""
    jaxpr = getattr(program, "jaxpr", program)
    constants = getattr(program, "consts", ())
    values = dict(zip(jaxpr.constvars, map(_known, constants), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(x: Any) -> Any:
        return _known(x.val) if isinstance(x, Literal) else values[x]

    for eqn in jaxpr.eqns:
        results = _apply(eqn, [read(x) for x in eqn.invars])
        values.update(zip(eqn.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def find_pattern(f: Callable[..., jax.Array], x: Any, *parameters: Any) -> Any:
    """A SciPy matrix of the derivatives of `f` in `x` that can be non-zero, at any values of all its arguments."""
    import scipy.sparse

    def jvp(tangent: jax.Array, x: jax.Array, *parameters: Any) -> jax.Array:
        return jax.jvp(lambda x: jnp.ravel(f(x, *parameters)), (x,), (tangent,))[1]

    program = jax.make_jaxpr(jvp)(x, x, *parameters)
    identity = Tangent(scipy.sparse.eye_array(x.size, dtype=bool, format="csr"))
    unknown = [None for _ in (x, *parameters)]
    with run_now():
        (result,) = _run(program, [identity, *unknown])
    if isinstance(result, Tangent):
        return result.rows
    return scipy.sparse.csr_array((program.out_avals[0].size, x.size), dtype=bool)
