"""The matrices that stand for graphs."""

from typing import Any

import jax.numpy as jnp

from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.axes import as_matrix_batch
from jsparse._core.bsr import nonzero_entries
from jsparse._core.convert import to_format
from jsparse._core.formats import BSR
from jsparse._kernels.runtime.jax_compat import is_concrete


def as_edges(op: str, A: Any) -> SparseArray:
    """`A` with an entry for each edge. The zeros that fill a `BSR`'s blocks are none."""
    return nonzero_entries(op, A) if isinstance(A, BSR) else expect_sparse(op, A, "A")


def as_matrices(op: str, A: Any, *, square: bool = True) -> SparseArray:
    """A matrix, or a batch of them, in its own format. It may have dense axes, for edge features."""
    A = as_edges(op, A)
    if A.sparse_ndim != 2 and A.ndim >= 2:
        A = as_matrix_batch(A)
    if A.sparse_ndim != 2 or (square and A._shape[0] != A._shape[1]):
        wanted = "square matrix" if square else "matrix"
        raise ValueError(f"{op}: A must be a {wanted}, got shape {A.shape}.")
    return A


def as_graph(op: str, A: Any) -> SparseArray:
    """A square CSR, or a batch of them."""
    return to_format(as_matrices(op, A), "csr")


def check_weights(op: str, A: SparseArray, *, real: bool = True) -> None:
    if A._dense_shape or (real and jnp.iscomplexobj(A.values)):
        wanted = "real weight" if real else "weight"
        raise TypeError(f"{op}: A must have one {wanted} for each edge, got {A!r}.")


def check_if_concrete(A: SparseArray) -> SparseArray:
    """`A`, unless it is known to have failed. It is for ops whose results could not show that."""
    return A.check() if is_concrete(A.status) else A
