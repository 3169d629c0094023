"""Runs a traced program on NumPy arrays and the C++, with the bits that XLA would give.

XLA is free to fuse two roundings into one, and to add in any order. A program in which it could
raises `NeedsJax`, as does one with a loop or an unknown primitive.
"""

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, Var

from jsparse._kernels.eager import exact, rounding
from jsparse._kernels.runtime import cpu, jax_compat
from jsparse._kernels.runtime.direct import NeedsJax
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jaxprs import (
    CALLS,
    ELEMENTWISE,
    Program,
    inner_programs,
    opened,
    type_of,
)
from jsparse._kernels.runtime.rules import is_inexact

# Their results are their first operands.
_IDENTITIES = frozenset(
    ["copy", "name", "optimization_barrier", "stop_gradient", "jsparse_with_tangent"]
)
_KNOWN = ELEMENTWISE | exact.RULES.keys() | {"cond"}
# XLA divides by a repeated number by multiplying with its reciprocal.
_DIVISIONS = ("div", "pow", "rem")


class _Value(NamedTuple):
    """An array of the program, and what XLA could see of where it comes from."""

    register: int
    scalar: np.ndarray | None = None  # Its value, if it is a scalar that no argument affects.
    constant: bool = False  # Whether no argument affects it.
    rounded: bool = False  # Whether arithmetic that XLA may fuse leads to it, with no kernel since.
    repeated: bool = False  # Whether a broadcast does.


_UNUSED = _Value(-1)


@dataclasses.dataclass
class _Step:
    function: exact.Function
    operands: list[int]
    results: list[int]
    has_several_results: bool
    finished: list[int] = dataclasses.field(default_factory=list)  # No later step needs these.


class Interpreter:
    """A program as a list of steps between numbered registers, of which the first are its arguments.

    Attributes:
      steps: In order.
      elements: How many the steps write in all.
    """

    def __init__(self, program: ClosedJaxpr) -> None:
        if program.effects:
            raise NeedsJax
        self.steps: list[_Step] = []
        self.elements = 0
        self._registers: list[np.ndarray | None] = []
        arguments = [_Value(self._new_register()) for _ in program.jaxpr.invars]
        self._results = [x.register for x in self._inline(program, arguments)]
        needed = set(self._results)
        for step in reversed(self.steps):
            step.finished = list({*step.operands, *step.results} - needed)
            needed.update(step.operands)

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        registers: list = [*arguments, *self._registers[len(arguments) :]]
        with np.errstate(all="ignore"):
            for step in self.steps:
                found = step.function(*[registers[i] for i in step.operands])
                if step.has_several_results:
                    for i, x in zip(step.results, found, strict=True):  # type: ignore[call-overload]
                        registers[i] = x
                else:
                    registers[step.results[0]] = found
                for i in step.finished:
                    registers[i] = None
        return [np.asarray(registers[i]) for i in self._results]

    def _new_register(self, content: np.ndarray | None = None) -> int:
        self._registers.append(content)
        return len(self._registers) - 1

    def _constant(self, x: object, aval: ShapedArray) -> _Value:
        if aval.dtype not in cpu.MOVABLE or not jax_compat.is_concrete(x):
            raise NeedsJax
        array = np.asarray(to_numpy(x), aval.dtype)
        return _Value(self._new_register(array), None if array.ndim else array, constant=True)

    def _inline(
        self, program: Program, arguments: Sequence[_Value], wanted: Sequence[bool] | None = None
    ) -> list[_Value]:
        """The results of `program`, of which those that are not `wanted` may be `_UNUSED`."""
        jaxpr, constants = opened(program)
        equations, needed = _needed_in(jaxpr, wanted)
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        for var, x in zip(jaxpr.constvars, constants, strict=True):
            values[var] = self._constant(x, type_of(var))

        def read(x: Var | Literal) -> _Value:
            if isinstance(x, Literal):
                return self._constant(x.val, type_of(x))
            return values.get(x, _UNUSED)

        for eqn in equations:
            operands = [read(x) for x in eqn.invars]
            if eqn.primitive.name in CALLS:
                (inner,) = inner_programs(eqn)
                results = self._inline(inner, operands, [x in needed for x in eqn.outvars])
            else:
                results = self._add(eqn, operands)
            values.update(zip(eqn.outvars, results, strict=True))
        return [read(x) for x in jaxpr.outvars]

    def _add(self, eqn: JaxprEqn, operands: list[_Value]) -> list[_Value]:
        name = eqn.primitive.name
        if name in _IDENTITIES:
            return operands[: len(eqn.outvars)]
        if name == "cond":
            which, *others = operands
            if which.scalar is None:
                raise NeedsJax
            return self._inline(eqn.params["branches"][int(which.scalar)], others)
        if eqn.primitive in jax_compat.IMPLEMENTATIONS:
            types = tuple(type_of(x) for x in eqn.invars)
            form = _cpu_form(eqn.primitive, tuple(eqn.params.items()), types, jax_compat.settings())
            return self._inline(form, operands)
        return self._add_step(eqn, operands)

    def _add_step(self, eqn: JaxprEqn, operands: list[_Value]) -> list[_Value]:
        name, types = eqn.primitive.name, [type_of(x) for x in eqn.outvars]
        if any(x.dtype not in cpu.MOVABLE for x in types):
            raise NeedsJax
        scalars = [x.scalar for x in operands]
        is_known = all(x is not None for x in scalars) and name != "ffi_call"
        function, rounds = _function_for(eqn, operands)
        if is_known and not eqn.primitive.multiple_results and types[0].ndim == 0:
            with np.errstate(all="ignore"):
                return [self._constant(function(*scalars), types[0])]

        origin = _UNUSED
        if name != "ffi_call":
            origin = origin._replace(
                constant=all(x.constant for x in operands),
                rounded=rounds or any(x.rounded for x in operands),
                repeated=name == "broadcast_in_dim" or any(x.repeated for x in operands),
            )
        results = [self._new_register() for _ in types]
        inputs = [x.register for x in operands]
        self.steps.append(_Step(function, inputs, results, eqn.primitive.multiple_results))
        self.elements += sum(x.size for x in types)
        return [
            origin._replace(register=i, rounded=origin.rounded and is_inexact(x))
            for i, x in zip(results, types, strict=True)
        ]


def _function_for(eqn: JaxprEqn, operands: Sequence[_Value]) -> tuple[exact.Function, bool]:
    """The function that computes an equation, and whether XLA could fuse it with later arithmetic."""
    name, result = eqn.primitive.name, type_of(eqn.outvars[0])
    try:
        function = exact.RULES[name](eqn)
    except (KeyError, NeedsJax):
        if name not in ELEMENTWISE:
            raise NeedsJax from None
        _check_stands_alone(eqn, operands)
        scalars = [x.scalar for x in operands]
        is_plain_sum = name in ("add", "sub") and all(x is None for x in scalars)
        return rounding.rule(eqn, scalars), not is_plain_sum
    if name == "scatter-add" and any(x.rounded for x in operands):
        raise NeedsJax
    # XLA turns a product with booleans that were converted into a choice, which drops a NaN.
    from_booleans = name == "convert_element_type" and type_of(eqn.invars[0]).dtype == np.bool_
    return function, is_inexact(result) and (from_booleans or name == "scatter-add")


def _check_stands_alone(eqn: JaxprEqn, operands: Sequence[_Value]) -> None:
    """Raise unless XLA computes this arithmetic as it would in a program that had nothing else."""
    # XLA widens narrow floats in one place or another, and flushes subnormal numbers accordingly.
    types = [type_of(x) for x in (*eqn.invars, *eqn.outvars)]
    if any(is_inexact(x) and x.dtype not in cpu.INEXACT for x in types):
        raise NeedsJax
    if any(x.rounded or (x.constant and x.scalar is None) for x in operands):
        raise NeedsJax
    if eqn.primitive.name in _DIVISIONS:
        shape = type_of(eqn.invars[1]).shape
        if operands[1].repeated or shape not in ((), type_of(eqn.outvars[0]).shape):
            raise NeedsJax


def _needed_in(jaxpr: Jaxpr, wanted: Sequence[bool] | None) -> tuple[list[JaxprEqn], set[Var]]:
    """The equations and variables that lead to the `wanted` results, or by default to any.

    Raises at once if an equation is unknown, which saves tracing the kernels before it.
    """
    results = jaxpr.outvars if wanted is None else itertools.compress(jaxpr.outvars, wanted)
    needed = {x for x in results if isinstance(x, Var)}
    equations = []
    for eqn in reversed(jaxpr.eqns):
        if needed.isdisjoint(eqn.outvars):
            continue
        operands = eqn.invars
        if eqn.primitive.name in CALLS:
            inner, _ = opened(*inner_programs(eqn))
            _, used = _needed_in(inner, [x in needed for x in eqn.outvars])
            operands = [x for x, own in zip(operands, inner.invars, strict=True) if own in used]
        elif eqn.primitive.name in _IDENTITIES:
            operands = operands[: len(eqn.outvars)]
        elif eqn.primitive.name not in _KNOWN and eqn.primitive not in jax_compat.IMPLEMENTATIONS:
            raise NeedsJax(eqn.primitive.name)
        equations.append(eqn)
        needed.update(x for x in operands if isinstance(x, Var))
    return equations[::-1], needed


@functools.lru_cache(maxsize=256)
def _cpu_form(
    primitive: Primitive,
    params: tuple[tuple[str, Hashable], ...],
    types: tuple[ShapedArray, ...],
    settings: Hashable,
) -> ClosedJaxpr:
    """The program that one of jsparse's primitives lowers to, under JAX's current `settings`."""
    implementation = jax_compat.IMPLEMENTATIONS[primitive]
    form = functools.partial(implementation, target=jax_compat.NO_PROGRAM, **dict(params))
    return jax.make_jaxpr(form)(*types)
