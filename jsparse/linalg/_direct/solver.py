"""What the methods that factorise share. Each is a subclass of `Planned`."""

import abc
import dataclasses
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._core.array import SparseArray
from jsparse._core.batching import Batchable
from jsparse._core.convert import to_format
from jsparse._kernels.factor.diagnostics import Fault, solution_error, sound_error
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._kernels.runtime.pytrees import exportable
from jsparse.linalg._arguments import widened
from jsparse.linalg._direct.condition import estimate_norm
from jsparse.linalg._direct.plan import Plan, make_plan
from jsparse.linalg._errors import SINGULAR, if_concrete, raise_unless
from jsparse.linalg._operator import Operator, Spread, Whole
from jsparse.linalg._solve import Options, SolveInfo, Solver

CAUSES: dict[int, str] = {
    Fault.DAMAGED: "the indices of A or the leaves of the plan are damaged",
    Fault.FAILED_ARRAY: "the entries of A overflow",
    Fault.OFF_PATTERN: "A is not on the plan's pattern. It must store just the entries that were "
    "analysed, zeros included, and so must each member of a batch",
    Fault.NOT_HERMITIAN: "A is not symmetric, or Hermitian, within rounding. Pass the whole matrix "
    "and not one triangle, or use method='lu'",
    Fault.NOT_DEFINITE: "A is not positive definite to the precision of its entries. Use "
    "method='ldl', or float64 if A is only ill-conditioned",
    Fault.SINGULAR: SINGULAR,
    Fault.UNSUITED_PLAN: "the plan's pivots do not suit A, and an exported program has no others",
}


def first_fault(A: SparseArray, plan: Plan, checks: dict[Fault, jax.Array]) -> jax.Array:
    """The fault of the first check that is false, after those that all methods make."""
    return Fault.first({Fault.FAILED_ARRAY: A._ok(), Fault.OFF_PATTERN: plan._fits(A), **checks})


def worst_fault(faults: jax.Array, *tolerated: Fault) -> int:
    """Among the members of a batch, as far as they are known."""
    known = if_concrete(faults)
    found = [] if known is None else to_numpy(known).ravel().tolist()
    return max(set(found) - {Fault.NONE, *tolerated}, default=Fault.NONE)


def check_plan(op: str, plan: object, kind: str, n: int) -> Plan:
    """`plan`, which a user gave for a system of `n` equations."""
    if not isinstance(plan, Plan):
        raise TypeError(f"{op}: plan must come from analyze, got {type(plan).__name__}.")
    if plan.kind != kind:
        raise ValueError(
            f"{op}: the plan is for {plan.kind!r}, but method needs one for {kind!r}. "
            f"Leave method out, or analyze with kind={kind!r}."
        )
    if plan.tree.n != n:
        counted = "rows and columns together" if kind == "lstsq" else "rows"
        raise np.linalg.LinAlgError(
            f"{op}: A is not on the plan's pattern: it has {n} {counted}, not {plan.tree.n}."
        )
    return plan


@exportable
@dataclasses.dataclass(frozen=True, eq=False)
class Factors(Batchable):
    """The part of a factorisation that is computed from the values."""

    panels: jax.Array  # For LU and LDL^H, the fields are those of a `Decomposition`.
    fault: jax.Array
    error: jax.Array | None = None
    sign: jax.Array | None = None
    logabsdet: jax.Array | None = None

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.fault.shape

    @property
    def ok(self) -> jax.Array:
        return self.fault == Fault.NONE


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
        return solution_error(self.A.row_sizes(transposed), b, size, r) / self.tolerance(b.dtype)

    def tolerance(self, dtype: np.dtype) -> jax.Array:
        return jnp.maximum(self.rtol, sound_error(dtype))

    def cause(self, info: SolveInfo) -> str:
        residuals = info.residual[~info.converged & np.isfinite(info.residual)]
        if not residuals.size:
            return f"{SINGULAR}, or the solution overflows"
        return f"the factorisation is unstable: the residual is {residuals.max():.3g} times b"


@dataclasses.dataclass(frozen=True, eq=False)
class Planned(Direct):
    """The factors of a CSR matrix, on the pivots of a plan."""

    kind: ClassVar[str]
    plan: Plan
    factors: Factors

    @classmethod
    @abc.abstractmethod
    def factor(cls, A: SparseArray, plan: Plan, *, given: np.dtype) -> Factors:
        """For a batch too. `given` is the dtype that the entries were rounded to."""

    @abc.abstractmethod
    def slogdet(self) -> tuple[jax.Array, jax.Array]:
        """For one member of a batch, with derivatives."""

    @classmethod
    def analyze(cls, op: str, A: SparseArray, plan: object) -> Plan:
        """The `plan` that a user gave for a CSR matrix, or a new one."""
        if plan is None:
            return make_plan(op, A, cls.kind, "auto")
        return check_plan(op, plan, cls.kind, A.shape[-1])

    @classmethod
    def factorize(cls, op: str, A: SparseArray, options: Options) -> Self:
        """For a CSR matrix."""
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
        if fault := worst_fault(self.factors.fault, *tolerated):
            raise_unless(op, False, self.A, lambda: CAUSES[fault])

    def condition(self) -> jax.Array:
        """For one member of a batch, an estimate in the 1-norm."""
        wide = dataclasses.replace(self, A=widened(self.A, self.A.dtype))
        sums = wide.A.row_sizes(transposed=True)
        estimate = sums.max(initial=0) * estimate_norm(wide.solve_or_nan, sums.astype(wide.A.dtype))
        # A solution that overflows is NaN.
        overflows = self.factors.ok & jnp.isnan(estimate)
        return jnp.where(overflows | (self.factors.fault == Fault.SINGULAR), jnp.inf, estimate)

    def cause(self, info: SolveInfo) -> str:
        return CAUSES.get(worst_fault(self.factors.fault)) or super().cause(info)
