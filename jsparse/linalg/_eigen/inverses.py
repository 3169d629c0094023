"""The inverse of `A - shift * M` as an operator, by the best means that the arguments allow."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial, register_dataclass

from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit, constant_folded
from jsparse._core.convert import swap_matrix_axes, to_format
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._kernels.vectors.dense import length, pseudorandom
from jsparse._ops.creation.matrices import eye
from jsparse._ops.elementwise.binary import add
from jsparse._ops.elementwise.unary import conj
from jsparse._ops.indexing.sample import sample
from jsparse.linalg._arguments import as_choice
from jsparse.linalg._direct.methods import DIRECT, method_name
from jsparse.linalg._direct.pivoted import Unplanned
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._direct.room import room_by_guess
from jsparse.linalg._krylov.driver import iterate
from jsparse.linalg._krylov.methods import KRYLOV
from jsparse.linalg._operator import Function, Identity, Operator, Whole
from jsparse.linalg._solve import Options, Solver


class Shifted(NamedTuple):
    """`A - shift * M`, ready to be factorised."""

    matrix: SparseArray
    mass: SparseArray  # `M` on that pattern.
    plan: Plan | None  # None for a traced pattern, or a batch.


@constant_folded
@batched_jit
def _negated(shift: jax.Array | int, *, dtype: np.dtype) -> jax.Array:
    return -jnp.asarray(shift).astype(dtype)


def prepare(
    op: str, A: Operator, M: Operator, shift: jax.Array | int, plan: Plan | None, kind: str
) -> Shifted | None:
    """The work that needs a concrete pattern, if both are sparse. `kind` is for a plan made here."""
    if not isinstance(A, Whole) or not isinstance(M, Whole | Identity):
        return None
    A, M = jax.tree.map(without_tangent, (A, M))
    matrix = to_format(A.entries, "csr")
    mass = M.entries if isinstance(M, Whole) else eye(A.shape[-1], dtype=A.dtype, format="csr")
    shifted = add(matrix, mass, beta=_negated(shift, dtype=A.dtype))
    # `eigsh` lets a matrix be further from Hermitian than a factorisation does.
    if plan is None and kind != "lu":
        shifted = add(shifted, conj(swap_matrix_axes(shifted)), alpha=0.5, beta=0.5)
    can_plan = shifted._has_concrete_pattern and not shifted.batch_shape
    if plan is not None or can_plan:
        plan = as_choice(op, "the plan's kind", method_name(None, plan, kind), DIRECT).analyze(
            op, shifted, plan
        )
    return Shifted(shifted, sample(mass, shifted), plan)


def _shifted_times(A: Operator, M: Operator, shift: jax.Array, x: jax.Array) -> jax.Array:
    return A.times(x) - shift.astype(x.dtype) * M.times(x)


@register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class _Inverse(Function):
    f: Callable[..., jax.Array]  # It takes `transposed` too.

    def times(self, x: jax.Array, transposed: bool = False) -> jax.Array:
        return self.f(x, transposed).astype(x.dtype)


def _by_iterating(
    method: str, shifted: Operator, preconditioner: Operator, b: jax.Array, transposed: bool
) -> jax.Array:
    """As exact as it gets. The eigenpairs are checked in the end."""
    A = shifted.T if transposed else shifted

    def solve(b: jax.Array) -> jax.Array:
        target = jnp.finfo(b.dtype).eps ** 0.75 * length(b)
        return iterate(A, b, None, preconditioner, target, KRYLOV[method]).x

    return jax.vmap(solve, 1, 1)(b) if b.ndim == 2 else solve(b)


_ITERATIONS = {
    hermitian: functools.partial(_by_iterating, "minres" if hermitian else "gmres")
    for hermitian in (False, True)
}


def invert(
    A: Operator,
    M: Operator,
    sigma: jax.Array,
    offset: jax.Array,
    prepared: Shifted | None,
    preconditioner: Operator | None,
    *,
    hermitian: bool,
) -> Operator:
    """For one member, the inverse for a shift that is `offset` below `sigma`, which was prepared."""
    if prepared is None:
        shifted = Function.like(
            A, Partial(_shifted_times, A, M, sigma - offset.astype(sigma.dtype))
        )
        return _Inverse.like(
            A, Partial(_ITERATIONS[hermitian], shifted, preconditioner or Identity.of(A))
        )
    matrix, mass, plan = prepared
    matrix = matrix._replace(values=matrix.values + offset.astype(matrix.dtype) * mass.values)
    solver: Solver
    if plan is None:
        room = room_by_guess(matrix, hermitian=hermitian)
        solver = Unplanned.of(matrix, 0.0, matrix.dtype, room, hermitian=hermitian)
    else:
        solver = DIRECT[plan.kind].factorize(
            "eigsh" if hermitian else "eigs", matrix, Options(matrix.dtype, plan)
        )
    return _Inverse.like(A, Partial(Solver.solve_or_nan, solver))


def is_inverse(inverse: Operator, A: Operator, M: Operator, shift: jax.Array) -> jax.Array:
    """Whether it roughly solves a typical system with `A - shift * M`, as it cannot if that is singular."""
    b = pseudorandom(A.shape[0], dtype=A.dtype)
    return length(b - _shifted_times(A, M, shift, inverse.times(b))) < 1e-3 * length(b)
