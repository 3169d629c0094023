"""Finds which derivatives can be non-zero, by reading the program of a function's JVP."""

import dataclasses
import itertools
import math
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
from jsparse._transforms.dependence import (
    MOST_ENTRIES,
    Tangent,
    TooDenseError,
    gathered,
    propagate,
    union,
)
from jsparse._transforms.long_scans import Tangents, digest, follow_steps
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
# A long scan is followed for so many steps before a shortcut is tried.
_EXACT_STEPS = 16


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


def _joins_columns(eqn: JaxprEqn) -> bool:
    """Whether it sets arrays side by side along their last axis, which has size 1 in each."""
    if eqn.primitive.name != "concatenate":
        return False
    shape = type_of(eqn.outvars[0]).shape
    return all(type_of(x).shape == (*shape[:-1], 1) for x in eqn.invars)


def _is_straight(program: Program) -> bool:
    """Whether it has no loop of unknown length, and none of our kernels."""
    return all(
        eqn.primitive.name != "while"
        and "kernel" not in eqn.params
        and all(map(_is_straight, inner_programs(eqn)))
        for eqn in opened(program)[0].eqns
    )


def _tangents(values: Sequence[Value]) -> list[Tangent | None]:
    return [x if isinstance(x, Tangent) else None for x in values]


def _of_steps(x: Tangent, steps: np.ndarray, length: int) -> Tangent:
    """These steps of an array that has `length` along its first axis."""
    size = x.rows.shape[0] // length
    return Tangent(x.rows[(steps[:, None] * size + np.arange(size)).ravel()])


def _at_step(x: Value, step: int, length: int) -> Value:
    if isinstance(x, Tangent):
        return _of_steps(x, np.array([step]), length)
    return x[step, ...] if isinstance(x, np.ndarray) else None


def _stacked(runs: Sequence[Any], size: int, steps: np.ndarray) -> Any:
    """What is known of a scan's output, from its values for `steps`. The last stands for all that are left."""
    import scipy.sparse

    rows = [x.rows for x in runs if isinstance(x, Tangent)]
    if not rows:
        is_known = bool(runs) and all(x is not None for x in runs)
        return np.stack(runs)[steps] if is_known else None
    lengths = [1] * (len(runs) - 1) + [len(steps) - len(runs) + 1]
    parts = [
        x.rows
        if isinstance(x, Tangent)
        else scipy.sparse.csr_array((n * size, rows[0].shape[1]), dtype=bool)
        for x, n in zip(runs, lengths, strict=True)
    ]
    return _of_steps(Tangent(scipy.sparse.vstack(parts, "csr")), steps, len(steps))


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

        joined = {eqn.outvars[0]: eqn for eqn in jaxpr.eqns if _joins_columns(eqn)}

        def apply(eqn: JaxprEqn) -> list[Value]:
            operands = list(map(read, eqn.invars))
            if eqn.primitive.name == "gather" and isinstance(x := operands[0], Tangent):
                # The indices along some axes may be known, although those along others are not.
                indices = eqn.invars[1]
                if operands[1] is None and isinstance(indices, Var) and indices in joined:
                    columns = [
                        y if isinstance(y, np.ndarray) else None
                        for y in map(read, joined[indices].invars)
                    ]
                    return [gathered(eqn, x, columns)]
            return self._apply(eqn, operands)

        for eqn in jaxpr.eqns:
            try:
                results = apply(eqn)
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

    def _linear_solve(self, eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
        """Follows a direct dense solve. An iteration or a sparse solve would mix everything anyway."""
        lengths, solve = eqn.params["const_lengths"], eqn.params["jaxprs"].solve
        if not _is_straight(solve):
            return self._apply_primitive(eqn, operands)
        start = lengths.matvec + lengths.vecmat
        return self.run(
            solve, [*operands[start : start + lengths.solve], *operands[sum(lengths) :]]
        )

    def _scan(self, eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
        shared_count, carried = scan_sizes(eqn)
        length, body = eqn.params["length"], eqn.params["jaxpr"]
        shared, scanned = operands[:shared_count], operands[shared_count + carried :]
        if any(isinstance(x, Cell) for x in scanned):
            return self._unknown(eqn, operands)

        def advance(shared: Sequence[Value], *changing: Sequence[Value]) -> list[Value]:
            return self.run(body, [*shared, *itertools.chain(*changing)])

        def blind_step(tangents: Tangents, carry: Tangents, inputs: Tangents) -> Tangents:
            """With no known values but those that all steps share."""
            known = [
                x if isinstance(x, np.ndarray) else y for x, y in zip(shared, tangents, strict=True)
            ]
            return _tangents(advance(known, carry, inputs))

        steps = np.arange(length)[:: -1 if eqn.params["reverse"] else 1]
        carry = list(operands[shared_count : shared_count + carried])
        outputs: list[list[Value]] = []
        may_hurry = length > 2 * _EXACT_STEPS and not body.effects
        for done, step in enumerate(steps):
            inputs = [_at_step(x, step, length) for x in scanned]
            results = advance(shared, carry, inputs)
            if may_hurry and done == _EXACT_STEPS:
                before = _tangents(shared), _tangents(carry)
                # If the known values made no difference to this step, none is taken to need them.
                if digest(blind_step(*before, _tangents(inputs))) == digest(results):
                    rest = [x and _of_steps(x, steps[done:], length) for x in _tangents(scanned)]
                    shapes = [type_of(x).shape for x in opened(body)[0].outvars]
                    found = follow_steps(blind_step, *before, rest, length - done, shapes)
                    carry = list(found[:carried])
                    outputs.append(list(found[carried:]))
                    break
            carry = results[:carried]
            outputs.append(results[carried:])
        sizes = [math.prod(type_of(x).shape[1:]) for x in eqn.outvars[carried:]]
        return carry + [
            _stacked([run[i] for run in outputs], size, steps) for i, size in enumerate(sizes)
        ]


_CONTROL_FLOW = {
    "cond": _Search._cond,
    "while": _Search._while,
    "scan": _Search._scan,
    "custom_linear_solve": _Search._linear_solve,
}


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
