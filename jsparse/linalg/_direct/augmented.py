"""Least squares by LDL^H of the augmented system, whose condition is that of the matrix and not its square.

For a tall `B`, which is the matrix or its adjoint, that system is `[[I, B], [B^H, -damp^2 I]]`. Its unknowns
are the residual and the solution, or for a wide matrix the solution and its multipliers.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax.typing import ArrayLike

from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.convert import swap_matrix_axes, to_format
from jsparse._kernels.factor.diagnostics import Fault
from jsparse._kernels.runtime.floats import unit_scale
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse._kernels.vectors.dense import length, safe_divide
from jsparse._ops.creation.matrices import eye
from jsparse._ops.elementwise.binary import multiply
from jsparse._ops.elementwise.unary import conj
from jsparse._ops.manipulation.block import block
from jsparse.linalg._direct.ldl import LDL
from jsparse.linalg._direct.plan import Plan, plan_for_sizes, sizes_on_host
from jsparse.linalg._direct.solver import CAUSES, Direct, check_plan, worst_fault
from jsparse.linalg._errors import fail
from jsparse.linalg._operator import Matrix, Whole
from jsparse.linalg._solve import Options, Solution, SolveInfo, solve_columns

KIND = "lstsq"
_CAUSES = CAUSES | {
    Fault.NONE: "the solution overflows, or is inaccurate. Use method='lsmr'",
    Fault.SINGULAR: "A does not have full rank, to the precision of its entries. Pass a larger damp, or "
    "use method='lsmr'",
}


def _is_wide(A: SparseArray) -> bool:
    return A.shape[-2] < A.shape[-1]


def make_lstsq_plan(op: str, A: SparseArray, ordering: npt.ArrayLike) -> Plan:
    import scipy.sparse

    sizes = sizes_on_host(op, to_format(A, "csr"))
    tall = (sizes.T if _is_wide(A) else sizes).tocsr()
    sums = tall.sum(0)
    tall.data /= np.where(sums > 0, sums, 1)[tall.indices]
    top, corner = (scipy.sparse.eye_array(n, format="csr") for n in tall.shape)
    corner.data[:] = 0
    system = scipy.sparse.block_array([[top, tall], [tall.T, corner]], format="csr")
    return plan_for_sizes(op, system.sorted_indices(), A.dtype, KIND, ordering)


def _augmented(tall: SparseArray, damp: jax.Array) -> tuple[SparseArray, jax.Array]:
    """The system with the columns of `tall` scaled alike, and those scales."""
    norms = jnp.hypot(
        Whole(jax.lax.stop_gradient(tall)).column_norms(), jax.lax.stop_gradient(damp)
    )
    units = unit_scale(norms).astype(tall.dtype)
    scaled = multiply(tall, units[None])
    top, corner = (eye(n, dtype=tall.dtype, format="csr") for n in tall.shape)
    corner = corner.with_values(-jnp.square(damp.astype(tall.dtype) * units))
    return to_format(block([[top, scaled], [conj(swap_matrix_axes(scaled)), corner]]), "csr"), units


@batched_jit
def _solve(
    A: SparseArray,
    b: jax.Array,
    damp: jax.Array,
    rtol: ArrayLike,
    plan: Plan,
    *,
    given: np.dtype,
    strict: bool,
) -> tuple[jax.Array, SolveInfo, jax.Array]:
    A, b, damp, rtol, plan = vary_together(A, b, damp.astype(b.real.dtype), rtol, plan)
    m, n = A.shape
    system, units = _augmented(conj(swap_matrix_axes(A)) if _is_wide(A) else A, damp)
    solver = LDL(Whole(system), rtol, plan, LDL.factor(system, plan, given=given))
    zeros = jnp.zeros((n, b.shape[1]), b.dtype)
    sides = [zeros, b * units[:, None]] if _is_wide(A) else [b, zeros]
    unknowns, _, info = solve_columns(solver, jnp.concatenate(sides), strict=strict)
    x = unknowns[:n] if _is_wide(A) else unknowns[m:] * units[:, None]

    assert info is not None
    fixed, A, b, damp = jax.lax.stop_gradient((x, A, b, damp))
    misfit = jnp.hypot(length(b - Whole(A).times(fixed)), damp * length(fixed))
    return x, info._replace(residual=safe_divide(misfit, length(b))), solver.factors.fault


def solve_augmented(
    op: str, damp: jax.Array, options: Options, A: Matrix, b: jax.Array
) -> Solution:
    """For columns `b`."""
    matrix = Direct.as_whole(op, A, options).entries
    if options.plan is None:
        plan = make_lstsq_plan(op, matrix, "auto")
    else:
        plan = check_plan(op, options.plan, KIND, sum(A.shape[-2:]))
    static = {"given": options.given, "strict": not options.full_output}
    x, info, fault = _solve(matrix, Batched(b, 2), damp, options.rtol, plan, **static)
    if worst_fault(fault) == Fault.OFF_PATTERN:
        fail(op, _CAUSES[Fault.OFF_PATTERN])
    return Solution(x, lambda: _CAUSES[worst_fault(fault)], info)
