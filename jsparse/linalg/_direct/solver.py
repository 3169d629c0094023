"""What the methods that factorise share. Each is a subclass of `Planned`."""

import abc
import dataclasses
import enum
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._core.array import SparseArray
from jsparse._core.batching import Batchable
from jsparse._core.convert import to_format
from jsparse._kernels.factor.diagnostics import ROUNDING_ALONE, backward_error, sound_error
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._kernels.runtime.loops import counted_loop
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.pytrees import exportable
from jsparse.linalg._direct.plan import Plan, make_plan
from jsparse.linalg._errors import SINGULAR, if_concrete, raise_unless
from jsparse.linalg._operator import Operator, Spread, Whole
from jsparse.linalg._solve import Attempt, Options, SolveInfo, Solver

_PASSES = 4  # The most substitutions for one solution.


class Fault(enum.IntEnum):
    NONE = 0
    FAILED_ARRAY = 1
    OFF_PATTERN = 2
    NOT_HERMITIAN = 3
    NOT_DEFINITE = 4
    SINGULAR = 5


_CAUSES: dict[int, str] = {
    Fault.FAILED_ARRAY: "the entries of A overflow",
    Fault.OFF_PATTERN: "A is not on the plan's pattern. It must store just the entries that were "
    "analysed, zeros included, and so must each member of a batch",
    Fault.NOT_HERMITIAN: "A is not symmetric, or Hermitian, within rounding. Pass the whole matrix "
    "and not one triangle, or use method='lu'",
    Fault.NOT_DEFINITE: "A is not positive definite to the precision of its entries. Use "
    "method='lu', or float64 if A is only ill-conditioned",
    Fault.SINGULAR: SINGULAR,
}


def first_fault(A: SparseArray, plan: Plan, checks: dict[Fault, jax.Array]) -> jax.Array:
    """The fault of the first check that is false."""
    checks = {Fault.FAILED_ARRAY: A._ok(), Fault.OFF_PATTERN: plan._fits(A), **checks}
    return jnp.select([~holds for holds in checks.values()], list(checks)).astype(jnp.int32)


@exportable
@dataclasses.dataclass(frozen=True, eq=False)
class Factors(Batchable):
    """The part of a factorisation that is computed from the values."""

    panels: jax.Array
    fault: jax.Array
    # For LU: the backward error of the panels, infinite if they are of no use, and the determinant.
    error: jax.Array | None = None
    sign: jax.Array | None = None
    logabsdet: jax.Array | None = None

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.fault.shape

    @property
    def ok(self) -> jax.Array:
        return self.fault == Fault.NONE

    @property
    def error_to_refine(self) -> jax.Array:
        """`error`, but 0 where the method is always stable, or fresh pivots take over."""
        error = jnp.zeros((), self.panels.real.dtype) if self.error is None else self.error
        return jnp.where(jnp.isfinite(error), error, 0)


@dataclasses.dataclass(frozen=True, eq=False)
class Direct(Solver):
    """A solver that is judged by its backward error."""

    A: Whole
    rtol: ArrayLike

    @staticmethod
    def as_whole(op: str, A: Operator, options: Options) -> Whole:
        """The matrix to factorise. Raises if there is none, or an option is not for a direct method."""
        iterative = options.maxiter, options.restart, options.x0, options.preconditioner
        if any(option is not None for option in iterative):
            raise ValueError(
                f"{op}: maxiter, restart, x0 and preconditioner are for the iterative methods. "
                "Pass method= too."
            )
        if not isinstance(A, Whole):
            fix = ", or A.gather()" if isinstance(A, Spread) else ""
            raise TypeError(f"{op}: this method needs the whole matrix. Use an iterative one{fix}.")
        return A

    def error(self, b: jax.Array, size: jax.Array, r: jax.Array, transposed: bool) -> jax.Array:
        """Each row's residual is set against the size of that row times the solution's."""
        terms = self.A.row_sizes(transposed)[:, None] * size[None]
        error = backward_error(r, terms, b) / jnp.maximum(self.rtol, sound_error(b.dtype))
        # A derivative may underflow. A user's own solution that does is refused later.
        return jnp.where(size < jnp.finfo(b.dtype).tiny, 0, error)

    def cause(self, info: SolveInfo) -> str:
        residuals = info.residual[~info.converged & np.isfinite(info.residual)]
        if not residuals.size:
            return f"{SINGULAR}, or the solution overflows"
        return f"the factorisation is unstable: the residual is {residuals.max():.3g} times b"


@dataclasses.dataclass(frozen=True, eq=False)
class Planned(Direct):
    """The factors of a CSR matrix, on the pivots of a plan."""

    kind: ClassVar[str]
    hermitian: ClassVar[bool]
    plan: Plan
    factors: Factors

    @staticmethod
    @abc.abstractmethod
    def factor(A: SparseArray, plan: Plan, *, given: np.dtype) -> Factors:
        """For a batch too. `given` is the dtype that the entries were rounded to."""

    @abc.abstractmethod
    def substitute(self, b: jax.Array, transposed: bool) -> jax.Array:
        """The solution for columns `b` that the factors give."""

    @abc.abstractmethod
    def slogdet(self) -> tuple[jax.Array, jax.Array]:
        """For one member of a batch, with derivatives."""

    @classmethod
    def analyze(cls, op: str, A: SparseArray, plan: object) -> Plan:
        """The `plan` that a user gave for a CSR matrix, or a new one."""
        if plan is None:
            return make_plan(op, A, cls.kind, "auto", hermitian=cls.hermitian)
        if not isinstance(plan, Plan):
            raise TypeError(f"{op}: plan must come from analyze, got {type(plan).__name__}.")
        if plan.kind != cls.kind:
            raise ValueError(
                f"{op}: the plan is for {plan.kind!r}, but method is {cls.kind!r}. "
                f"Leave method out, or analyze with kind={cls.kind!r}."
            )
        if plan.tree.n != A.shape[-1]:
            raise np.linalg.LinAlgError(
                f"{op}: A is not on the plan's pattern: it has {A.shape[-1]} rows, not {plan.tree.n}."
            )
        return plan

    @classmethod
    def factorize(cls, op: str, A: SparseArray, options: Options) -> Self:
        A = to_format(A, "csr")
        plan = cls.analyze(op, A, options.plan)
        return cls(Whole(A), options.rtol, plan, cls.factor(A, plan, given=options.given))

    @classmethod
    def set_up(cls, op: str, A: Operator, options: Options) -> Solver:
        matrix = to_format(cls.as_whole(op, A, options).entries, "csr")
        solver = cls.factorize(op, matrix._replace(values=without_tangent(matrix.values)), options)
        if options.full_output:  # Bad input is still an error.
            solver.raise_if_failed(op, Fault.SINGULAR, Fault.NOT_DEFINITE)
        return dataclasses.replace(solver, A=Whole(matrix))

    def raise_if_failed(self, op: str, *tolerated: Fault) -> None:
        """Raise if the factorisation is known to have failed, other than in the `tolerated` ways."""
        if (known := if_concrete(self.factors.fault)) is not None:
            faults = to_numpy(known)
            fault = faults[~np.isin(faults, tolerated)].max(initial=Fault.NONE)
            raise_unless(op, fault == Fault.NONE, self.A, lambda: _CAUSES[fault])

    def apply(self, b: jax.Array, transposed: bool) -> Attempt:
        """Substitution, and iterative refinement if the factors or the check call for it."""
        error = self.factors.error_to_refine
        rounding = ROUNDING_ALONE * jnp.finfo(error.dtype).eps

        def refine(_: jax.Array, old: Attempt) -> Attempt:
            x = old.x + self.substitute(old.residual, transposed)
            return self.check(b, x, b - self.A.times(x, transposed), transposed)

        def goes_on(passes: jax.Array, now: Attempt) -> jax.Array:
            is_refused = ((now.error > 1) & jnp.isfinite(now.error)).any()
            is_rough = error ** passes.astype(error.dtype) > rounding
            return self.factors.ok & (passes < _PASSES) & (is_refused | is_rough)

        # It stays NaN if the factorisation has failed.
        x = poison(jnp.zeros_like(b), self.factors.ok)
        start = Attempt(x, b + x, jnp.full(b.shape[1], jnp.inf, b.real.dtype))
        return counted_loop(goes_on, refine, start, b)[1]

    def cause(self, info: SolveInfo) -> str:
        return _CAUSES.get(to_numpy(if_concrete(self.factors.fault)).max()) or super().cause(info)
