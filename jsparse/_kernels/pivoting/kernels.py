"""LU and LDL^H that choose their pivots by the values, and what is computed from their factors.

The C++ is a multifrontal method that delays pivots, and makes a new plan if it must. Plain JAX uses the
plan's own pivots. Where those are unsound it binds the kernel again with no plan, which goes to SuperLU
on the host. An exported program cannot call the host, so it then has no answer.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.factor.diagnostics import (
    Fault,
    largest_of,
    precision_of,
    solution_error,
    sound_error,
)
from jsparse._kernels.factor.pivots import Pivots
from jsparse._kernels.pivoting import on_host
from jsparse._kernels.pivoting.factors import (
    HEADER_WORDS,
    Decomposition,
    Header,
    Layout,
    as_words,
    is_bare,
)
from jsparse._kernels.pivoting.hermitian import hermitian_part, is_nearly
from jsparse._kernels.pivoting.static import StaticLU
from jsparse._kernels.products.dense_product import BY_COLUMN, BY_ROW, DenseProduct
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import masked
from jsparse._kernels.runtime.table import (
    Arrays,
    BatchForm,
    Kernel,
    Shaped,
    Type,
    expect,
    more_columns,
)
from jsparse._kernels.structure.pattern import Pattern

_INT = Type((), np.int32)
MOST_INDICES = 2**30


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class System:
    """The first operand of each kernel: a square CSR matrix, and its plan if it has one."""

    a: Pattern
    values: jax.Array
    pivots: Pivots | None
    needed: jax.Array  # If not, the kernel does no work and its results are junk.

    @property
    def n(self) -> int:
        return self.a.shape[0]

    def check(self) -> None:
        self.a.check_compressed()
        if self.a.shape != (self.n, self.n) or self.n + self.a.capacity >= MOST_INDICES:
            raise ValueError("A must be square, with fewer than 2^30 rows and entries together.")
        expect("values", self.values, [self.a.capacity], *cpu.INEXACT)
        expect("needed", self.needed, [], np.bool_)
        if self.pivots:
            self.pivots.check(self.n)

    def without_plan(self, needed: jax.Array) -> "System":
        return System(self.a, self.values, None, self.needed & needed)

    def with_values(self, values: jax.Array) -> "System":
        return dataclasses.replace(self, values=values)


@dataclasses.dataclass(frozen=True)
class _Pivoting(Kernel):
    hermitian: bool  # Whether the factors are L D L^H.
    given: np.dtype | None  # That the entries were rounded to. None if they have been accepted.

    def call_cpu(
        self,
        name: str,
        results: Sequence[Type],
        system: System,
        *arrays: jax.Array,
        options: Sequence[int] = (),
    ) -> Arrays:
        empty = np.zeros(0, np.int32)
        plan: list[ArrayLike] = [*[empty] * 10, np.zeros((2, 0), np.int32)]
        if pivots := system.pivots:
            plan = [*pivots.tree.for_cpu(), pivots.row_order, pivots.column_order, pivots.slots]
        matrix = [*(leaf.astype(np.int32) for leaf in system.a.leaves), system.values]
        bits = 0 if self.given is None else precision_of(self.given)
        options = [self.hermitian, bits, *options]
        return cpu.call(name, results, *plan, *matrix, *arrays, options=options, ok=system.needed)


@dataclasses.dataclass(frozen=True)
class Decompose(_Pivoting, name="decompose"):
    """`(system,)` to its `Decomposition`."""

    given: np.dtype
    room: int | None  # The number of words, or None for bare panels on the plan's own pivots.

    def results(self, system: System) -> object:
        system.check()
        dtype = system.values.dtype
        real = Type((), jnp.finfo(dtype).dtype)
        if self.room is not None:
            words = Type((self.room,), np.uint32)
        elif system.pivots:
            words = Type((2, system.pivots.tree.size), dtype)
        else:
            raise ValueError("static pivots need a plan.")
        return Decomposition._make([words, _INT, real, Type((), dtype), real])

    @Form("cpu")
    def on_cpu(self, system: System) -> Arrays | None:
        if self.room is None or not system.n:
            return None
        return self.call_cpu("decompose", self.types(system), system)

    @Form("any", exported=True)
    def in_export(self, system: System) -> Decomposition:
        return self.reference(system, has_host=False)

    def reference(self, system: System, *, has_host: bool = True) -> Decomposition:
        values = masked(system.a.mask(), system.values)
        checks = {Fault.FAILED_ARRAY: jnp.isfinite(values).all()}
        if self.hermitian:
            values = hermitian_part(system.a, values, unpaired=0)
            checks[Fault.NOT_HERMITIAN] = is_nearly(system.a, system.values, values, self.given)
        fault = Fault.first(checks)
        system = dataclasses.replace(
            system, values=values, needed=system.needed & (fault == Fault.NONE)
        )
        if not system.n:
            found = self._of_nothing(system)
        elif system.pivots:
            found = self._by_plan(system, system.pivots, has_host)
        else:
            found = self._by_superlu(system)
        return found._replace(fault=jnp.where(fault == Fault.NONE, found.fault, fault))

    def _words(self, header: Header, panels: jax.Array) -> jax.Array:
        return panels if self.room is None else as_words(header, self.room, panels)

    def _of_nothing(self, system: System) -> Decomposition:
        one = jnp.ones((), system.values.dtype)
        words = self._words(Header(Layout.PANELS, False, 0, 0), jnp.zeros((2, 0), one.dtype))
        return Decomposition(words, jnp.int32(Fault.NONE), 0 * one.real, one, 0 * one.real)

    def _by_plan(self, system: System, pivots: Pivots, has_host: bool) -> Decomposition:
        lu = StaticLU.of(pivots, system.a, system.values)
        error, is_singular = lu.judge(self.given)
        is_unsound = jnp.isinf(error)
        # Pivots that refinement makes up for in a solve would spoil a determinant.
        is_rough = error > sound_error(system.values.dtype)
        afresh = Decompose(self.hermitian, self.given, HEADER_WORDS)
        others = system.without_plan(is_rough | (is_singular & self.hermitian))
        other = afresh(others) if has_host else afresh._unknown(others)

        own_fault = jnp.where(is_singular, Fault.SINGULAR, Fault.NONE).astype(np.int32)
        header = Header(Layout.PANELS, is_unsound)
        if self.hermitian:
            positive = lu.count_positive()
            is_counted = ~is_unsound & ~is_singular
            header = header._replace(
                positive=jnp.where(is_counted, positive, other.header.positive),
                negative=jnp.where(is_counted, system.n - positive, other.header.negative),
            )
        sign, logabsdet = lu.slogdet()
        return Decomposition(
            self._words(header, lu.panels),
            jnp.where(is_unsound, other.fault, own_fault),
            error,
            jnp.where(is_rough, other.sign, sign),
            jnp.where(is_rough, other.logabsdet, logabsdet),
        )

    def _unknown(self, system: System) -> Decomposition:
        unknown = Decomposition(*on_host.nothing(self.types(system)))
        return unknown._replace(fault=jnp.int32(Fault.UNSUITED_PLAN))

    def _by_superlu(self, system: System) -> Decomposition:
        types, matrix = self.types(system), (system.a, system.values)
        task = functools.partial(on_host.summarise, given=self.given)
        results = [types.fault, types.sign, types.logabsdet]
        fault, sign, logabsdet = on_host.run(task, results, system.needed, *matrix)
        header = Header(Layout.NONE, True)
        if self.hermitian and system.n <= on_host.MOST_ROWS_FOR_INERTIA:
            task = functools.partial(on_host.count_signs, given=self.given)
            is_singular = (fault == Fault.SINGULAR).astype(np.int32)
            counts = on_host.run(task, [_INT, _INT], system.needed, *matrix, is_singular)
            header = Header(Layout.NONE, True, *counts)
        words = as_words(header, types.words.size)
        return Decomposition(words, fault, jnp.full_like(logabsdet, jnp.inf), sign, logabsdet)


def _check_factors(system: System, factors: Decomposition | None) -> None:
    system.check()
    if factors is None or is_bare(factors.words):
        return
    expect("the factors' words", factors.words, [None], np.uint32)
    if factors.words.size < HEADER_WORDS:
        raise ValueError("the factors have no header.")


def _words_for_cpu(factors: Decomposition | None) -> jax.Array:
    return jnp.zeros(HEADER_WORDS, np.uint32) if factors is None else factors.words


def _static_lu(
    system: System, pivots: Pivots, factors: Decomposition, has_host: bool
) -> tuple[StaticLU, jax.Array]:
    """The panels in `factors`, and their backward error, which is infinite if there are none."""
    panels = factors.panels(pivots.tree.size)
    has_panels = jnp.asarray(factors.header.layout) == Layout.PANELS
    error = jnp.where(has_panels, factors.error, jnp.inf)
    if not (has_host or is_bare(factors.words)):  # The C++ may have made them.

        def factorise() -> jax.Array:
            return StaticLU.of(pivots, system.a, system.values).panels

        kept = panels.astype(system.values.dtype)
        panels = jax.lax.cond(has_panels, lambda: kept, factorise)
        error = jnp.where(has_panels, error, sound_error(error.dtype))
    return StaticLU(pivots, system.a, system.values, panels), error


class Solved(NamedTuple):
    x: jax.Array
    residual: jax.Array
    error: jax.Array  # One row, with each column's `solution_error`, or a negligible bound on it.


def _measured(system: System, b: jax.Array, found: Arrays, transposed: bool) -> Solved:
    """A solution and its residual, with their error."""
    x, residual = found
    sizes = abs(system.values)
    product = DenseProduct(BY_COLUMN if transposed else BY_ROW)
    row_sizes = product(system.a, sizes, jnp.ones(system.n, sizes.dtype), True)
    return Solved(x, residual, solution_error(row_sizes, b, largest_of(abs(x)), residual)[None])


@dataclasses.dataclass(frozen=True)
class Backsolve(_Pivoting, name="backsolve"):
    """`(system, factors, b)` to the refined solution for each column of `b`, as `Solved`.

    With None for the factors it makes its own, and the solution is NaN if it refuses the matrix.
    """

    transposed: bool

    def results(self, system: System, factors: Decomposition | None, b: Type) -> object:
        _check_factors(system, factors)
        expect("b", b, [system.n, None], system.values.dtype)
        return Solved._make([b, b, Type((1, b.shape[1]), jnp.finfo(b.dtype).dtype)])

    def batch_form(
        self, operands: tuple[object, ...], axes: tuple[object, ...]
    ) -> BatchForm | None:
        return more_columns(self, axes, results=3)

    @Form("cpu")
    def on_cpu(self, system: System, factors: Decomposition | None, b: jax.Array) -> Arrays | None:
        words = _words_for_cpu(factors)
        if is_bare(words) or not b.size:
            return None
        if factors and jnp.iscomplexobj(b) and not jnp.iscomplexobj(factors.sign):
            real = system.with_values(system.values.real)
            parts = self(real, factors, jnp.hstack([b.real, b.imag]))
            found = [jax.lax.complex(*jnp.hsplit(part, 2)) for part in parts[:2]]
            return _measured(real, b, found, self.transposed)
        results = self.types(system, factors, b)
        return self.call_cpu("backsolve", results, system, words, b, options=[self.transposed])

    @Form("any", exported=True)
    def in_export(self, system: System, factors: Decomposition | None, b: jax.Array) -> Solved:
        return self.reference(system, factors, b, has_host=False)

    def reference(
        self, system: System, factors: Decomposition | None, b: jax.Array, *, has_host: bool = True
    ) -> Solved:
        results = self.types(system, factors, b)
        if not b.size:
            return Solved(b, b, jnp.zeros_like(results.error))
        if not (system.pivots and factors):
            return _measured(system, b, self._by_superlu(system, b), self.transposed)
        lu, error = _static_lu(system, system.pivots, factors, has_host)
        is_sound = system.needed & jnp.isfinite(error)
        own = lu.solve(b, self.transposed, error, is_sound)
        if has_host:
            other = self(system.without_plan(~is_sound), None, b)[:2]
        else:
            other = on_host.nothing(results[:2])
        found = [jnp.where(is_sound, x, y) for x, y in zip(own, other, strict=True)]
        return _measured(system, b, found, self.transposed)

    def _by_superlu(self, system: System, b: jax.Array) -> Arrays:
        task = functools.partial(on_host.solve, given=self.given, transposed=self.transposed)
        results = [Type(b.shape, b.dtype)] * 2
        return on_host.run(task, results, system.needed, system.a, system.values, b)


_Operands = tuple[System, Decomposition | None, Sequence[jax.Array]]


@dataclasses.dataclass(frozen=True)
class SelectInverse(_Pivoting, name="select_inverse"):
    """`(system, factors, directions)` to the transposed inverse at each slot, or NaN if it is inaccurate.

    That is the gradient of the determinant's logarithm. With `directions`, which are changes of the
    values, it is the derivative of that along all of them.
    """

    def results(
        self, system: System, factors: Decomposition | None, directions: Sequence[Type]
    ) -> Type:
        _check_factors(system, factors)
        for direction in directions:
            expect("a direction", direction, system.values.shape, system.values.dtype)
        return Type(system.values.shape, system.values.dtype)

    @Form("cpu")
    def on_cpu(
        self, system: System, factors: Decomposition | None, directions: Arrays
    ) -> Arrays | None:
        words, values = _words_for_cpu(factors), system.values
        if is_bare(words) or not system.n:
            return None
        stacked = jnp.array(directions, values.dtype).reshape(len(directions), len(values))
        result = self.types(system, factors, directions)
        return self.call_cpu("select_inverse", [result], system, words, stacked)

    @Form("any", exported=True)
    def in_export(
        self, system: System, factors: Decomposition | None, directions: Arrays
    ) -> jax.Array:
        return self.reference(system, factors, directions, has_host=False)

    def reference(
        self,
        system: System,
        factors: Decomposition | None,
        directions: Arrays,
        *,
        has_host: bool = True,
    ) -> jax.Array:
        if not (system.n and system.a.capacity):
            return jnp.zeros_like(system.values)
        if not (system.pivots and factors):
            task = functools.partial(on_host.invert, capacity=system.a.capacity)
            results = [self.types(system, factors, directions)]
            return on_host.run(task, results, system.needed, system.a, system.values, *directions)[
                0
            ]
        lu, error = _static_lu(system, system.pivots, factors, has_host)
        own, is_sound = lu.inverse(directions)
        is_sound &= error <= sound_error(error.dtype)
        other = self(system.without_plan(~is_sound), None, directions) if has_host else jnp.nan
        return jnp.where(is_sound, own, other)

    def jvp(self, operands: _Operands, tangents: _Operands) -> tuple[jax.Array, jax.Array]:
        system, factors, directions = operands
        moved, _, changes = tangents
        variants = [[*directions, moved.values]]
        variants += [
            [*directions[:i], change, *directions[i + 1 :]] for i, change in enumerate(changes)
        ]
        terms = [
            self(system, factors, each) for each in variants if all(x is not None for x in each)
        ]
        result = self(*operands)
        return result, sum(terms[1:], start=terms[0]) if terms else jnp.zeros_like(result)

    def transpose(
        self,
        cotangent: jax.Array,
        system: System,
        factors: Decomposition | None,
        directions: Sequence[Shaped],
    ) -> jax.Array:
        # A derivative is symmetric in its directions, of which the cotangent is one more.
        return self(system, factors, [cotangent if isinstance(x, Type) else x for x in directions])
