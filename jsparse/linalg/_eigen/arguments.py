"""What `eigsh` and `eigs` do with their arguments, and with a failure."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._core.arguments import as_int, as_size
from jsparse._core.batching import batched_jit_of_trees
from jsparse.linalg._arguments import OperatorLike, as_operator_for, as_tolerance, widened
from jsparse.linalg._eigen import inverses
from jsparse.linalg._eigen.problem import Outcome, Problem, find_eigenpairs, is_found
from jsparse.linalg._errors import check_gradients, raise_unless
from jsparse.linalg._operator import Identity, Operator, Whole, trace_function

_CAUSES = {
    Outcome.NOT_CONVERGED: "the iteration did not converge. Raise maxiter or tol, or pass sigma for "
    "eigenvalues that lie close together",
    Outcome.INACCURATE: "rounding swamps an eigenvalue, which is tiny beside the entries of the "
    "matrix. Use float64, or a lower tol, or pass sigma near the small eigenvalues",
    Outcome.BROKE_DOWN: "the iteration broke down. Check that M is {regular}, or with sigma "
    "{singular}of rank k or more, and that a plan suits A - sigma * M",
    Outcome.NOT_HERMITIAN: "the matrix is not symmetric, or Hermitian, or not finite. For any other, "
    "use js.linalg.eigs",
    Outcome.SENSITIVE: "an eigenvalue is too sensitive to rounding to be trusted: the matrix is defective "
    "or strongly non-normal. Use float64 or a lower tol, or scale the unknowns so that it is more symmetric",
}


_find_for_each = batched_jit_of_trees(find_eigenpairs)


def as_count(op: str, k: int, size: int) -> int:
    k = as_int(op, "k", k)
    if not 1 <= k <= size:
        raise ValueError(f"{op}: k must be from 1 to {size} for this matrix, got {k}.")
    return k


def as_pencil(
    op: str,
    A: OperatorLike,
    M: OperatorLike | None,
    v0: jax.Array | None,
    *,
    is_complex: bool = False,
) -> tuple[Operator, Operator, np.dtype]:
    """`A` and `M` in one dtype to work in, and the dtype of the eigenvectors."""
    if callable(A) and (v0 is None or v0.ndim != 1):
        raise ValueError(f"{op}: A is a function, so pass a vector v0 to give its size and dtype.")
    start = np.zeros(0) if v0 is None else v0
    operator = as_operator_for(op, A, start)
    n, dtype = operator.shape[-1], jnp.result_type(operator.dtype, 1j if is_complex else 1.0)
    if v0 is not None and v0.shape != (n,):
        raise ValueError(f"{op}: v0 has shape {v0.shape}, but A has {n} rows.")
    mass = None if M is None else as_operator_for(op, M, jax.ShapeDtypeStruct((n,), dtype), "M")
    if mass is not None:
        if mass.shape[-1] != n:
            raise ValueError(f"{op}: M has shape {mass.shape}, but A has {n} rows.")
        dtype = jnp.result_type(dtype, mass.dtype)
    if callable(A) and operator.dtype != dtype:
        operator = trace_function(op, A, n, dtype)
    operator = widened(operator, dtype)
    return operator, Identity.of(operator) if mass is None else widened(mass, dtype), dtype


def check_which(op: str, which: str, choices: tuple[str, ...]) -> None:
    if which not in choices:
        raise ValueError(f"{op}: which must be one of {str(choices)[1:-1]}, got {which!r}.")


def find_or_raise(
    op: str,
    kind: type[Problem],
    A: Operator,
    M: Operator,
    start: jax.Array | None,
    shift: jax.Array | None,
    tol: ArrayLike | None,
    preconditioner: Operator | None,
    prepared: inverses.Shifted | None,
    k: int,
    which: str,
    maxiter: int | None,
) -> tuple[jax.Array, jax.Array]:
    """`find_eigenpairs` for each member of a batch. A concrete failure is raised."""
    w, V, outcome = _find_for_each(
        *check_gradients(op, (A, M)),
        np.zeros(A.shape[-1], A.dtype) if start is None else start.astype(A.dtype),
        shift,
        None if tol is None else as_tolerance(op, "tol", tol),
        preconditioner,
        prepared,
        k=k,
        which=which,
        is_local=isinstance(A, Whole) and preconditioner is None,
        maxiter=None if maxiter is None else as_size(op, "maxiter", maxiter),
        kind=kind,
    )

    def cause(outcomes: np.ndarray) -> str:
        regular, singular = (
            ("positive definite", "semidefinite ") if kind.hermitian else ("regular", "")
        )
        return _CAUSES[outcomes.max()].format(regular=regular, singular=singular)

    raise_unless(op, is_found(outcome), (A, M), cause, outcome)
    return w, V
