"""The one solve that every method goes through: its check, its derivatives and its errors."""

import abc
import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._core import batching
from jsparse._kernels.factor.diagnostics import largest_of
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse._kernels.runtime.poison import guard, poison
from jsparse._kernels.runtime.segments import accumulator
from jsparse._kernels.runtime.tangents import with_tangent
from jsparse._kernels.vectors.dense import Linear, length, safe_divide
from jsparse.linalg._arguments import Shaped, Vectors, as_columns, as_vectors, widened
from jsparse.linalg._errors import check_gradients, check_operands, check_tangent, fail, if_concrete
from jsparse.linalg._operator import Operator


class SolveInfo(NamedTuple):
    """How a solve went, for each right-hand side.

    Attributes:
      converged: Whether the solution met the tolerance.
      iterations: How many it took: cycles for GMRES, and 0 for a direct method.
      residual: The norm of the residual, over that of the right-hand side.

    Examples:
      >>> x, info = js.linalg.solve(js.diags([2., 0.]), jnp.ones(2), full_output=True)
      >>> isinstance(info, js.linalg.SolveInfo), bool(info.converged)
      (True, False)
    """

    converged: jax.Array
    iterations: jax.Array
    residual: jax.Array


jax.export.register_namedtuple_serialization(SolveInfo, serialized_name="jsparse.Info")


class Attempt(NamedTuple):
    """A solver's answer for some columns, from `Solver.check`."""

    x: jax.Array
    residual: jax.Array
    error: jax.Array  # For each column, over what is allowed. It is infinite unless `x` is finite.
    iterations: jax.Array | int = 0


class Options(NamedTuple):
    """What a user gave `solve`, besides the system. Each method refuses those that it cannot use."""

    given: np.dtype  # That the entries of the matrix were rounded to.
    plan: object = None
    rtol: ArrayLike = 0
    atol: ArrayLike = 0
    maxiter: int | None = None
    restart: int | None = None
    x0: Vectors | None = None
    preconditioner: str | Linear | None = None
    full_output: bool = False
    is_traced: bool = False  # Whether the system is, so that derivatives may follow.


class Method(Protocol):
    """A row of the table of methods."""

    def set_up(self, op: str, A: Operator, options: Options) -> "Solver":
        """Analyse the pattern of `A`, and do the work on its values that right-hand sides share."""


class Solver(abc.ABC):
    """A method that has been set up on the values of `A`. It is a pytree, with no derivative rules."""

    A: Operator
    is_pure = True  # Whether its leaves are all that it depends on, so that `jit` can take it.

    @abc.abstractmethod
    def apply(self, b: jax.Array, transposed: bool) -> Attempt:
        """Solve for columns `b`, with `A` or with its transpose, and `check` the solution."""

    @abc.abstractmethod
    def error(self, b: jax.Array, size: jax.Array, r: jax.Array, transposed: bool) -> jax.Array:
        """Each column's residual `r` over the largest allowed. `size` is its largest unknown's."""

    def check(self, b: jax.Array, x: jax.Array, residual: jax.Array, transposed: bool) -> Attempt:
        """The one check of a solution, by its true residual."""
        size = largest_of(abs(x))
        error = self.error(b, size, residual, transposed)
        return Attempt(x, residual, jnp.where(jnp.isfinite(size) & (error >= 0), error, jnp.inf))

    @abc.abstractmethod
    def cause(self, info: SolveInfo) -> str:
        """On the host, why a solution was refused and what to do about it."""

    def for_derivatives(self, b: jax.Array) -> tuple[Operator, Self]:
        """The operator to differentiate, and the solver for right-hand sides other than `b`."""
        return self.A, self

    def solve(self, b: jax.Array, transposed: bool) -> tuple[jax.Array, SolveInfo]:
        """The solution for columns `b`, whether or not it can be trusted, and the record of that."""
        attempt = self.apply(b, transposed) if b.size else self.check(b, b, b, transposed)
        converged = attempt.error <= 1
        iterations = jnp.broadcast_to(jnp.int32(attempt.iterations), converged.shape)
        residual = safe_divide(length(attempt.residual), length(b))
        return attempt.x, SolveInfo(converged, iterations, residual)

    def solve_or_nan(self, b: jax.Array, transposed: bool = False) -> jax.Array:
        """The solution for a vector or columns, with NaN for any that fails the check."""
        solver, columns = vary_together(self, b[:, None] if b.ndim == 1 else b)
        x, info = solver.solve(columns, transposed)
        return jnp.where(info.converged[None], x, jnp.nan).reshape(b.shape)


def invert(
    product: Linear, b: jax.Array, solve: Callable[[jax.Array, bool], jax.Array]
) -> jax.Array:
    """`solve(b, False)`, as the inverse of `product`: linear in `b`, with derivatives of any order.

    `solve(b, True)` must invert the transpose. Neither is itself differentiated.
    """
    return jax.lax.custom_linear_solve(
        product, b, lambda _, b: solve(b, False), lambda _, b: solve(b, True)
    )


_Inputs = tuple[Operator, jax.Array, Solver]


def _tangent(x: jax.Array, inputs: _Inputs, tangents: _Inputs, *, transposed: bool) -> jax.Array:
    """Solves `A dx = db - dA x`."""
    A, _, solver = inputs
    dA, db, _ = tangents
    _, moved = jax.jvp(lambda A: A.times(x, transposed), (A,), (dA,))
    product = functools.partial(A.times, transposed=transposed)
    return invert(product, db - moved, lambda r, flip: solver.solve_or_nan(r, flip != transposed))


def _solve_member(
    solver: Solver, b: jax.Array, *, transposed: bool, strict: bool
) -> tuple[jax.Array, SolveInfo]:
    solver, b = vary_together(solver, b)
    fixed, columns = jax.lax.stop_gradient((solver, b))
    x, info = jax.lax.stop_gradient(fixed.solve(columns, transposed))
    ok = info.converged if strict else jnp.isfinite(info.residual) & jnp.isfinite(x).all(0)
    A, solver = solver.for_derivatives(columns)
    inputs = guard(A, ok.all()), guard(b.T, ok).T, jax.lax.stop_gradient(solver)
    x = with_tangent(functools.partial(_tangent, transposed=transposed), x, *inputs)
    return poison(x.T, ok).T, info


_solve_compiled = batching.batched_jit_of_trees(_solve_member)


class Solution(NamedTuple):
    """A solution for columns, which is NaN where it failed, and what can be said of that."""

    x: jax.Array
    cause: Callable[[], str]  # It is called only if everything is concrete.
    info: SolveInfo | None = None


def solve_columns(
    solver: Solver, b: jax.Array, *, transposed: bool = False, strict: bool = True
) -> Solution:
    """The checked solution, with its derivatives. Unless `strict`, an inaccurate one is kept."""
    columns = batching.Batched(solver.A.placed(b), 2)
    uncompiled = functools.partial(batching.over_batches_of_trees, _solve_member)
    solve = _solve_compiled if solver.is_pure else uncompiled
    x, info = solve(solver, columns, transposed=transposed, strict=strict)
    return Solution(x, lambda: solver.cause(jax.tree.map(to_numpy, if_concrete(info))), info)


@batching.constant_folded
@batching.batched_jit
def _narrowed(
    x: jax.Array, b: jax.Array, *, dtype: np.dtype, exact: bool, is_vector: bool
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`x` as a user gets it, with NaN for a column that does not fit; which are solved; and which fit too."""
    values = jax.lax.stop_gradient(x)
    is_blank = values == 0
    if exact:  # Zero is then the solution for zero alone.
        is_blank &= jnp.broadcast_to(b == 0, x.shape)
    size = jnp.where(is_blank, -1, abs(values)).max(-2, initial=-1)
    is_zero, limits = size < 0, jnp.finfo(dtype)
    is_solved = ~jnp.isnan(x[..., :1, :]).any(-2)  # A column that failed is NaN throughout.
    # Below the smallest normal number, rounding changes a solution by more than its precision.
    fits = is_zero | ((size >= float(limits.tiny)) & (size <= float(limits.max)))
    factors = jnp.where(fits, 1, jnp.nan).astype(x.dtype)
    x = (x * factors[..., None, :]).astype(dtype)
    return x[..., 0] if is_vector else x, is_solved, is_solved & fits


System = TypeVar("System", bound=Shaped)


def run(
    op: str,
    solve: Callable[[System, jax.Array], Solution],
    A: System,
    b: Vectors,
    *,
    exact: bool = True,
    full_output: bool = False,
) -> tuple[jax.Array, SolveInfo | None]:
    """`solve` for a user's `b`, in a dtype that suits both. A concrete failure is raised.

    An `exact` solve has no tolerance that 0 could meet. With `full_output` only bad operands and
    solutions that do not fit are raised, and a derivative that fails is only NaN.
    """
    b = as_vectors(op, "b", b)
    columns = as_columns(op, "b", b, A.shape)
    dtype = jnp.result_type(A.dtype, columns, 1.0)
    wide = accumulator(dtype)
    operands = widened(A, wide), columns.astype(wide)
    x, cause, info = solve(*(operands if full_output else check_gradients(op, operands)))
    x = x if full_output else check_tangent(op, x)
    x, is_solved, is_returned = _narrowed(
        x, columns, dtype=dtype, exact=exact, is_vector=b.ndim == 1
    )

    known = if_concrete((is_returned, is_solved, operands))
    if known and not (returned := to_numpy(known[0])).all():
        solved = to_numpy(known[1])
        check_operands(op, *known[2])
        if not (full_output or solved.all()):
            fail(op, cause())
        if (solved & ~returned).any():
            fail(op, f"the solution is too large or small for {dtype}. Scale b, or widen the dtype")
    if not (info and full_output):
        return x, None
    info = info._replace(converged=info.converged & is_returned)
    return x, jax.tree.map(lambda x: x[..., 0], info) if b.ndim == 1 else info
