"""A program beside its twin, which is the same function traced with more slots.

An axis that is longer in the twin holds slots. Any other difference is a use of the capacity.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.jaxprs import ELEMENTWISE, Program, inner_programs, opened, type_of

# The name of a `jit` that ignores padding by itself, and so is neither compared nor masked.
IGNORES_PADDING = "ignores_padding"
_SHAPE_PARAMETERS = {"shape", "new_sizes", "sizes", "slice_sizes", "start_indices", "limit_indices"}

# The length of each axis, in the program and in its twin.
Lengths = tuple[tuple[int, int], ...]


class CountsPaddingError(ValueError):
    """The result of a program would depend on its padding, even if that is masked."""


def is_trusted(eqn: JaxprEqn) -> bool:
    return eqn.params.get("name") == IGNORES_PADDING


def slot_axes(lengths: Lengths) -> list[int]:
    return [axis for axis, (ours, longer) in enumerate(lengths) if ours != longer]


def _lengths(x: Var | Literal, twin: Var | Literal) -> Lengths:
    return tuple(zip(type_of(x).shape, type_of(twin).shape, strict=True))


class Equation(NamedTuple):
    """An equation with the lengths of its operands and results, and those of its inner programs."""

    eqn: JaxprEqn
    operands: list[Lengths]
    results: list[Lengths]
    inner: list["Twins"]

    @property
    def name(self) -> str:
        return self.eqn.primitive.name

    def walk(self) -> Iterator["Equation"]:
        yield self
        for twins in self.inner:
            for equation in twins.equations:
                yield from equation.walk()

    def has_slots(self) -> bool:
        return any(map(slot_axes, self.operands + self.results))


class Twins(NamedTuple):
    program: Program
    equations: list[Equation]


def _require(is_same: object, what: str) -> None:
    if not is_same:
        raise CountsPaddingError(f"on_values: the transformation's {what} depend on the capacity.")


def _same_constant(x: jax.Array, y: jax.Array) -> bool:
    if x is y or not is_concrete((x, y)):
        return x is y
    if jnp.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key):
        x, y = jax.random.key_data(x), jax.random.key_data(y)
    ours, theirs = to_numpy(x), to_numpy(y)
    return ours.shape == theirs.shape and ours.tobytes() == theirs.tobytes()


def _numbers_in_parameters(eqn: JaxprEqn) -> list[object]:
    others = {name: x for name, x in eqn.params.items() if name not in _SHAPE_PARAMETERS}
    return [x for x in jax.tree.leaves(others) if isinstance(x, int | float | np.number)]


def _ranks(eqn: JaxprEqn) -> list[int]:
    return [len(type_of(x).shape) for x in (*eqn.invars, *eqn.outvars)]


def _starts_of_slots(equation: Equation) -> list[int]:
    """The operands that say at which slot a slice starts. Only slices of all slots are run."""
    first = {"dynamic_slice": 1, "dynamic_update_slice": 2}.get(equation.name)
    return [] if first is None else [first + axis for axis in slot_axes(equation.operands[0])]


def _paired_equation(eqn: JaxprEqn, twin: JaxprEqn) -> Equation:
    _require(eqn.primitive is twin.primitive and _ranks(eqn) == _ranks(twin), "steps")
    _require(_numbers_in_parameters(eqn) == _numbers_in_parameters(twin), "constants")
    return Equation(
        eqn,
        operands=list(map(_lengths, eqn.invars, twin.invars)),
        results=list(map(_lengths, eqn.outvars, twin.outvars)),
        inner=[]
        if is_trusted(eqn)
        else list(map(paired, inner_programs(eqn), inner_programs(twin))),
    )


def paired(program: Program, twin: Program) -> Twins:
    """The two side by side. Raises `CountsPaddingError` unless only their lengths differ."""
    (ours, constants), (theirs, twin_constants) = opened(program), opened(twin)
    inputs, twin_inputs = ([*x.constvars, *x.invars] for x in (ours, theirs))
    _require(len(ours.eqns) == len(theirs.eqns) and len(inputs) == len(twin_inputs), "steps")
    _require(all(map(_same_constant, constants, twin_constants)), "constants")
    twin_of = dict(zip(inputs, twin_inputs, strict=True))

    counts: set[Var] = set()  # Computed from the capacity.

    def differs(x: Var | Literal, y: Var | Literal) -> bool:
        if isinstance(x, Literal):
            return not (isinstance(y, Literal) and _same_constant(x.val, y.val))
        _require(twin_of[x] is y, "steps")
        return x in counts

    equations = []
    for eqn, twin_eqn in zip(ours.eqns, theirs.eqns, strict=True):
        equation = _paired_equation(eqn, twin_eqn)
        pairs = enumerate(zip(eqn.invars, twin_eqn.invars, strict=True))
        if any(differs(x, y) for i, (x, y) in pairs if i not in _starts_of_slots(equation)):
            _require(equation.name in ELEMENTWISE, "constants")
            counts.update(eqn.outvars)
        equations.append(equation)
        twin_of.update(zip(eqn.outvars, twin_eqn.outvars, strict=True))
    _require(not any(map(differs, ours.outvars, theirs.outvars)), "constants")
    return Twins(program, equations)
