"""`as_operator` and `as_solver`, which import Lineax only when they are called."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax.numpy as jnp

from jsparse._core.array import SparseArray
from jsparse._core.axes import sparsify
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import compressed
from jsparse._core.extras import from_extra
from jsparse._core.values import astype
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse.linalg._arguments import as_choice
from jsparse.linalg._direct.methods import DIRECT, method_name
from jsparse.linalg._direct.plan import Plan

if TYPE_CHECKING:
    import lineax


def as_operator(A: SparseArray, *, tags: object = ()) -> "lineax.AbstractLinearOperator":
    """A Lineax operator for a matrix. Solve with `as_solver`, or iteratively.

    A solver that needs it dense, as Lineax's default does, raises a `TypeError`.

    Args:
      A: One matrix, with no batch axes.
      tags: A Lineax tag or several, such as `lineax.positive_semidefinite_tag`.

    Returns:
      An operator with the shape of `A` and a float dtype, which holds it as CSR or CSC in `matrix`.

    Raises:
      ValueError: `A` is not one matrix.
      ImportError: The extra `lineax` is not installed.

    Examples:
      >>> import lineax
      >>> operator = js.linalg.as_operator(js.diags([2., 4.]), tags=lineax.positive_semidefinite_tag)
      >>> lineax.linear_solve(operator, jnp.array([6., 8.]), lineax.CG(1e-5, 1e-5)).value.round()
      Array([3., 2.], dtype=float32)
    """
    with from_extra("lineax"):
        from jsparse.linalg._lineax.operator import SparseOperator

    A = as_sparse("as_operator", A, "A")
    if A.ndim != 2 or A.batch_shape:
        raise ValueError(
            f"as_operator: A must be one matrix, got {A!r}. For a batch, use jax.vmap."
        )
    A = sparsify(A, 2)
    A = astype(compressed(A), jnp.result_type(A.dtype, 1.0))
    return SparseOperator(A, frozenset(tags if isinstance(tags, Iterable) else [tags]))


def as_solver(
    method: str | None = None, *, plan: Plan | None = None
) -> "lineax.AbstractLinearSolver":
    """A Lineax solver that factorises sparsely, for `lineax.linear_solve`, Diffrax and Optimistix.

    From an operator that is not `as_operator`'s, such as a Jacobian, it recovers the matrix by colouring.
    A pattern is analysed once, and each operator is factorised once.

    Args:
      method: As for `factorize`. By default, the plan's kind or `"lu"`.
      plan: From `analyze`, for a pattern that stores every entry which can be non-zero, or for that of
        `as_operator`'s matrix. By default the pattern is found as by `js.jacobian_pattern`. That cannot
        follow arrays of indices that Lineax has traced, as it does those of a finite-element residual.

    Returns:
      A solver for square operators between any pytrees. Lineax reports the system as singular if it is, or
      if it is not of the kind that `method` needs, or has an entry that the plan's pattern lacks.

    Raises:
      ValueError: `method` is unknown. In a solve, the operator is not square, or the plan is of another kind.
      TypeError: `plan` is traced.
      MemoryError: In a solve with no plan, more than 2^27 entries could be non-zero.
      ImportError: The extra `lineax` is not installed.

    Examples:
      >>> import lineax
      >>> operator = lineax.JacobianLinearOperator(lambda x, _: x**2, jnp.array([1., 2.]))
      >>> lineax.linear_solve(operator, jnp.array([6., 8.]), js.linalg.as_solver()).value
      Array([3., 2.], dtype=float32)
    """
    with from_extra("lineax"):
        from jsparse.linalg._lineax.solver import Held, SparseSolver

    name = method_name(method, plan)
    as_choice("as_solver", "method", name, DIRECT)
    if not is_concrete(plan):
        raise TypeError(
            "as_solver: plan must be concrete. Close over it, and do not pass it through jit."
        )
    return SparseSolver(name, Held(plan))
