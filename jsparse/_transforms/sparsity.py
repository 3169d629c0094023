"""Finds which derivatives can be non-zero, by reading the program of a function's JVP."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from jsparse._kernels.runtime import table
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import bind, is_concrete, run_now, scan_sizes
from jsparse._kernels.runtime.jaxprs import CALLS, Program, inner_programs, opened, type_of
from jsparse._transforms.dependence import MOST_ENTRIES, Tangent, TooDenseError, propagate, union
from jsparse._transforms.references import (
    Cell,
    Value,
    access,
    as_tangent,
    is_reference,
    unknown_step,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Their results are their first operands.
_IDENTITIES = ("optimization_barrier", "device_put", "jsparse_poison", "jsparse_with_tangent")
_ACCESSES = ("get", "swap", "addupdate")


def _known(x: object) -> np.ndarray | None:
    """A constant as a NumPy array, or None for one that is traced or is a key."""
    is_key = jnp.issubdtype(jax.typeof(x).dtype, jax.dtypes.extended)
    return to_numpy(x) if is_concrete(x) and not is_key else None


def _is_safe_to_run(eqn: JaxprEqn) -> bool:
    """Whether it only computes arrays. Even a pure callback may print or raise."""
    calls_out = "callback" in eqn.params or eqn.primitive.name == "ffi_call"
    if calls_out or eqn.effects:
        return False
    return all(_is_safe_to_run(x) for inner in inner_programs(eqn) for x in opened(inner)[0].eqns)


def _gives_arrays(eqn: JaxprEqn) -> bool:
    return all(isinstance(x.aval, jax.core.ShapedArray) for x in eqn.outvars)


def _compares_floats(eqn: JaxprEqn) -> bool:
    """Such a test is constant almost everywhere. An integer, though, may hold a tangent's bits."""
    is_test = eqn.primitive.name in ("eq", "ne", "lt", "le", "gt", "ge", "is_finite")
    return is_test and jnp.issubdtype(type_of(eqn.invars[0]).dtype, jnp.inexact)


def _either(values: Sequence[Any]) -> Any:
    """What is known of a value that may be any of these."""
    if rows := [x.rows for x in values if isinstance(x, Tangent)]:
        return union(rows)
    are_equal = all(x is not None and np.array_equal(x, values[0]) for x in values)
    return values[0] if are_equal else None


def _stacked(steps: Sequence[Any]) -> Any:
    """What is known of a scan's output, from its value at each step."""
    import scipy.sparse

    rows = [x.rows for x in steps if isinstance(x, Tangent)]
    if not rows:
        is_known = bool(steps) and all(x is not None for x in steps)
        return np.stack(steps) if is_known else None
    empty = scipy.sparse.csr_array(rows[0].shape, dtype=bool)
    return Tangent(scipy.sparse.vstack([getattr(x, "rows", empty) for x in steps], "csr"))


@dataclasses.dataclass
class _Search:
    """Follows dependence through a program.

    Attributes:
      outside: All that effects such as callbacks may have stored, as one element.
      closed_over: The cell of each `Ref` that the program closes over, by its `id`.
    """

    outside: Cell = dataclasses.field(default_factory=lambda: Cell(()))
    closed_over: dict[int, Cell] = dataclasses.field(default_factory=dict)

    def run(self, program: Program, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, constants = opened(program)
        values = dict(zip(jaxpr.constvars, map(self._constant, constants), strict=True))
        values.update(zip(jaxpr.invars, arguments, strict=True))

        def read(x: Var | Literal) -> Value:
            return _known(x.val) if isinstance(x, Literal) else values[x]

        for eqn in jaxpr.eqns:
            try:
                results = self._apply(eqn, [read(x) for x in eqn.invars])
            except TooDenseError:
                raise MemoryError(
                    f"The Jacobian is not sparse as far as its program shows: after {eqn.primitive}, "
                    f"over {MOST_ENTRIES:,} derivatives could be non-zero. Close over indices and "
                    "patterns as concrete arrays, or pass pattern=."
                ) from None
            values.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _constant(self, x: object) -> Value:
        aval = jax.typeof(x)
        if is_reference(aval):  # It may hold other values at the next call.
            return self.closed_over.setdefault(id(x), Cell(aval.shape))
        return _known(x)

    def _cells(self, values: Sequence[Value]) -> list[Cell]:
        """The memory that a program with these arguments can write."""
        return [
            self.outside,
            *self.closed_over.values(),
            *(x for x in values if isinstance(x, Cell)),
        ]

    def _maybe_run(self, program: Program, arguments: Sequence[Value]) -> list[Value]:
        """`run`, for a program that may be skipped, so that cells may keep what they held."""
        before = [(cell, cell.content) for cell in self._cells(arguments)]
        results = self.run(program, arguments)
        for cell, content in before:
            cell.add(content)
        return results

    def _apply(self, eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
        """What is known of an equation's results."""
        name = eqn.primitive.name
        constants = [x for x in operands if isinstance(x, np.ndarray)]
        if len(constants) == len(operands) and _gives_arrays(eqn) and _is_safe_to_run(eqn):
            typed = [x.astype(type_of(y).dtype) for x, y in zip(constants, eqn.invars, strict=True)]
            return [_known(x) for x in bind(eqn, typed)]
        if name in _IDENTITIES:
            return list(operands[: len(eqn.outvars)])
        if name in CALLS:
            return self.run(inner_programs(eqn)[0], operands)
        if name in _CONTROL_FLOW:
            return _CONTROL_FLOW[name](self, eqn, operands)
        return self._apply_primitive(eqn, operands)

    def _apply_primitive(self, eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
        name = eqn.primitive.name
        if name == "new_ref":
            return [Cell(type_of(eqn.outvars[0]).shape, as_tangent(operands[0]))]
        if name == "freeze":
            return [as_tangent(operands[0])]
        if name in _ACCESSES:
            return access(eqn, operands)
        if eqn.effects or not _gives_arrays(eqn) or any(isinstance(x, Cell) for x in operands):
            return self._unknown(eqn, operands)
        if not any(isinstance(x, Tangent) for x in operands) or _compares_floats(eqn):
            return [None] * len(eqn.outvars)
        if (reference := table.reference_of(eqn)) is not None:
            return self.run(reference, operands)
        return propagate(eqn, operands)

    def _unknown(self, eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
        return unknown_step(eqn, [*operands, *self._cells([])] if eqn.effects else operands)

    def _cond(self, eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
        index, *rest = operands
        branches = eqn.params["branches"]
        if isinstance(index, np.ndarray):
            return self.run(branches[int(index)], rest)
        if index is not None:
            return self._unknown(eqn, operands)
        results = [self._maybe_run(branch, rest) for branch in branches]
        return [_either(values) for values in zip(*results, strict=True)]

    def _while(self, eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
        """The passes that are known to happen, and then what holds after any number of further ones."""
        first = eqn.params["cond_nconsts"]
        end = first + eqn.params["body_nconsts"]
        body, shared = eqn.params["body_jaxpr"], operands[first:end]

        def extent(carry: Sequence[Value]) -> list[object]:
            values = [*carry, *(cell.content for cell in self._cells(operands))]
            return [x.rows.nnz if isinstance(x, Tangent) else type(x) for x in values]

        def condition(carry: Sequence[Value]) -> Value:
            return self._maybe_run(eqn.params["cond_jaxpr"], [*operands[:first], *carry])[0]

        carry = list(operands[end:])
        while isinstance(goes_on := condition(carry), np.ndarray):
            if not goes_on.any():
                return carry
            if not goes_on.all():  # The members of a batch end at different times.
                break
            carry = self.run(body, [*shared, *carry])
        before = None
        while extent(carry) != before:
            before = extent(carry)
            after = self._maybe_run(body, [*shared, *carry])
            carry = [_either(pair) for pair in zip(carry, after, strict=True)]
            if isinstance(condition(carry), Tangent):
                return self._unknown(eqn, [*operands[:end], *carry])
        return carry

    def _scan(self, eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
        shared, carried = scan_sizes(eqn)
        length = eqn.params["length"]
        scanned = operands[shared + carried :]
        if any(isinstance(x, Cell) for x in scanned):
            return self._unknown(eqn, operands)

        def at(step: int, x: Value) -> Value:
            if not isinstance(x, Tangent):
                return x[step, ...] if isinstance(x, np.ndarray) else None
            size = x.rows.shape[0] // length
            return Tangent(x.rows[step * size : (step + 1) * size])

        carry = list(operands[shared : shared + carried])
        outputs = {}
        steps = reversed(range(length)) if eqn.params["reverse"] else range(length)
        for step in steps:
            inputs = [at(step, x) for x in scanned]
            results = self.run(eqn.params["jaxpr"], [*operands[:shared], *carry, *inputs])
            carry, outputs[step] = results[:carried], results[carried:]
        stacks = range(len(eqn.outvars) - carried)
        return carry + [_stacked([outputs[step][i] for step in range(length)]) for i in stacks]


_CONTROL_FLOW = {"cond": _Search._cond, "while": _Search._while, "scan": _Search._scan}


def find_pattern(f: Callable[..., jax.Array], x: Any, *parameters: Any) -> tuple["csr_array", bool]:
    """The derivatives of `f` in `x` that can be non-zero, at any values of all its arguments.

    The flag says whether `f` closes over a `Ref`.
    """
    import scipy.sparse

    def jvp(tangent: jax.Array, x: jax.Array, *parameters: Any) -> jax.Array:
        return jax.jvp(lambda x: jnp.ravel(f(x, *parameters)), (x,), (tangent,))[1]

    program = jax.make_jaxpr(jvp)(x, x, *parameters)
    identity = Tangent(scipy.sparse.eye_array(x.size, dtype=bool, format="csr"))
    unknown = [None for _ in (x, *parameters)]
    search = _Search()
    with run_now():
        (result,) = search.run(program, [identity, *unknown])
    empty = scipy.sparse.csr_array((program.out_avals[0].size, x.size), dtype=bool)
    return result.rows if isinstance(result, Tangent) else empty, bool(search.closed_over)
