"""The inverse of `A - shift * M` as an operator, by the best means that the arguments allow."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched
from jsparse._core.convert import to_format
from jsparse._kernels.jax_compat import is_concrete, without_tangent
from jsparse._ops.creation.matrices import eye
from jsparse._ops.elementwise.binary import add
from jsparse._ops.indexing.sample import sample
from jsparse.linalg import _cholesky, _planned_lu
from jsparse.linalg._iterative import Method, iterate
from jsparse.linalg._linear import length, scrambled, times
from jsparse.linalg._plan import Plan, plan_for
from jsparse.linalg._solve import solve_on_host


def prepare(op: str, A: Any, M: Any, shift: Any, plan: Plan | None, kind: str) -> tuple[Any, ...]:
    """The shifted matrix, `M` on its pattern, and a plan if there can be one. None unless both are sparse."""
    if not isinstance(A, SparseArray) or not isinstance(M, SparseArray | None):
        return None, None, None
    A = to_format(A, "csr")
    M = eye(A.shape[-1], dtype=A.dtype, format="csr") if M is None else M
    A, M = (x._replace(values=without_tangent(x.values)) for x in (A, M))
    shifted = add(A, M, beta=-jnp.asarray(shift).astype(A.dtype))
    if plan is not None or (is_concrete(shifted._pattern()) and not shifted.batch_shape):
        plan = plan_for(op, shifted, getattr(plan, "kind", kind), plan)
    return shifted, sample(M, shifted), plan


def _by_factors(matrix: SparseArray, plan: Plan | None, factors: Any, b: jax.Array) -> jax.Array:
    if plan is None:
        return solve_on_host(matrix, b[:, None], 0, given=matrix.dtype)[0][:, 0]
    method = _planned_lu if plan.kind == "lu" else _cholesky
    return method.solve(matrix, plan, factors, Batched(b[:, None], 2), transposed=False)[:, 0]


def _shifted_times(A: Any, M: Any, shift: jax.Array, x: jax.Array) -> jax.Array:
    return times(A, x) - shift.astype(x.dtype) * times(M, x)


def _by_iterating(shifted: Any, preconditioner: Any, b: jax.Array) -> jax.Array:
    """As exact as it gets. The eigenpairs are checked in the end."""
    target = jnp.finfo(b.dtype).eps ** 0.75 * length(b)
    return iterate(shifted, b, None, preconditioner, target, Method("minres", None, 0)).x


def invert(
    A: Any, M: Any, shift: Any, nudge: Any, prepared: Any, preconditioner: Any, like: jax.Array
) -> tuple[Any, jax.Array]:
    """Under `batched_jit`, the inverse and its shift, which is `nudge` lower if that is singular."""
    shifted, mass, plan = prepared

    def moved(by: jax.Array) -> tuple[Any, jax.Array]:
        if shifted is None:
            operator = Partial(_shifted_times, A, M, shift - by)
            return Partial(_by_iterating, operator, preconditioner), shift - by
        matrix = shifted._replace(values=shifted.values + by.astype(like.dtype) * mass.values)
        method = _planned_lu if plan and plan.kind == "lu" else _cholesky
        factors = plan and method.factor(matrix, plan, given=matrix.dtype)
        return Partial(_by_factors, matrix, plan, factors), shift - by

    first = moved(jnp.zeros_like(shift))
    if nudge is None:
        return first
    b = scrambled(len(like), dtype=like.dtype)
    is_solved = length(b - _shifted_times(A, M, shift, first[0](b))) < 1e-3 * length(b)
    return jax.lax.cond(is_solved, lambda: first, lambda: moved(nudge))
