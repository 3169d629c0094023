"""`as_operator`, which imports Lineax only when it is called."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax.numpy as jnp

from jsparse._core.array import SparseArray
from jsparse._core.axes import sparsify
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import compressed
from jsparse._core.extras import from_extra
from jsparse._core.values import astype

if TYPE_CHECKING:
    import lineax


def as_operator(A: SparseArray, *, tags: object = ()) -> "lineax.AbstractLinearOperator":
    """A Lineax operator for a matrix. A solver that needs it dense raises a `TypeError`.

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
