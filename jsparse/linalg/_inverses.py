"""The inverse of `A - shift * M` as an operator, by the best means that the arguments allow."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jsparse._core.array import SparseArray
from jsparse._core.convert import to_format
from jsparse._kernels.runtime.jax_compat import is_concrete, without_tangent
from jsparse._ops.creation.matrices import eye
from jsparse._ops.elementwise.binary import add
from jsparse._ops.indexing.sample import sample
from jsparse.linalg import _direct
from jsparse.linalg._iterative import Method, iterate
from jsparse.linalg._linear import length, pseudorandom, times
from jsparse.linalg._plan import Plan, plan_for


class Shifted(NamedTuple):
    """`A - shift * M`, ready to be factorised."""

    matrix: Any = None  # None unless `A` and `M` are both sparse.
    mass: Any = None  # `M` on that pattern.
    plan: Plan | None = None  # None if SuperLU must do without one.


def prepare(op: str, A: Any, M: Any, shift: Any, plan: Plan | None, kind: str) -> Shifted:
    """The part of the work that needs a concrete pattern. `kind` is for a plan that is made here."""
    if not isinstance(A, SparseArray) or not isinstance(M, SparseArray | None):
        return Shifted()
    A = to_format(A, "csr")
    M = eye(A.shape[-1], dtype=A.dtype, format="csr") if M is None else M
    A, M = (x._replace(values=without_tangent(x.values)) for x in (A, M))
    shifted = add(A, M, beta=-jnp.asarray(shift).astype(A.dtype))
    can_plan = is_concrete(shifted._pattern()) and not shifted.batch_shape
    if plan is not None or can_plan:
        plan = plan_for(op, shifted, getattr(plan, "kind", kind), plan)
    return Shifted(shifted, sample(M, shifted), plan)


def _by_factors(matrix: SparseArray, plan: Plan | None, factors: Any, b: jax.Array) -> jax.Array:
    if plan is None:
        x, _ = _direct.solve_on_host(matrix, b[:, None], 0, given=matrix.dtype)
    else:
        x = _direct.solve_factored(matrix, plan, factors, b[:, None])
    return x[:, 0]


def _shifted_times(A: Any, M: Any, shift: jax.Array, x: jax.Array) -> jax.Array:
    return times(A, x) - shift.astype(x.dtype) * times(M, x)


def _by_iterating(shifted: Any, preconditioner: Any, b: jax.Array) -> jax.Array:
    """As exact as it gets. The eigenpairs are checked in the end."""
    target = jnp.finfo(b.dtype).eps ** 0.75 * length(b)
    return iterate(shifted, b, None, preconditioner, target, Method("minres", None, 0)).x


def invert(
    A: Any, M: Any, sigma: Any, offset: jax.Array, prepared: Shifted, preconditioner: Any
) -> Partial:
    """Under `batched_jit`, the inverse for a shift that is `offset` below `sigma`, which was prepared."""
    shifted, mass, plan = prepared
    if shifted is None:
        return Partial(_by_iterating, Partial(_shifted_times, A, M, sigma - offset), preconditioner)
    matrix = shifted._replace(values=shifted.values + offset.astype(shifted.dtype) * mass.values)
    factors = None if plan is None else _direct.factor(matrix, plan, given=matrix.dtype)
    return Partial(_by_factors, matrix, plan, factors)


def is_inverse(inverse: Partial, A: Any, M: Any, shift: jax.Array, like: jax.Array) -> jax.Array:
    """Whether it roughly solves a typical system with `A - shift * M`, as it cannot if that is singular."""
    b = pseudorandom(len(like), dtype=like.dtype)
    return length(b - _shifted_times(A, M, shift, inverse(b))) < 1e-3 * length(b)
