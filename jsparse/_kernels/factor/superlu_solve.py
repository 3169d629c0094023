"""Solves by SuperLU from inside a program: batches of systems, and the factors that are kept."""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import hashlib
from typing import TYPE_CHECKING

import jax
import numpy as np

from jsparse._kernels.factor import superlu
from jsparse._kernels.runtime.host import call_on_host
from jsparse._kernels.runtime.jax_compat import vary_like

if TYPE_CHECKING:
    from scipy.sparse import sparray

# Factors are kept by their matrix's contents, so that derivatives can reuse them.
_KEPT_BYTES, _KEPT_COUNT = 2**28, 256
_kept: collections.OrderedDict[bytes, tuple[superlu.Factors | None, int]] = (
    collections.OrderedDict()
)
# SciPy frees a factor's memory only in the thread that made it, so one thread does all the work.
_worker = concurrent.futures.ThreadPoolExecutor(1, "jsparse-lu")


def _fingerprint(matrix: sparray, given: np.dtype) -> bytes:
    facts = (matrix.format, matrix.shape, matrix.dtype, matrix.indices.dtype, given)
    digest = hashlib.sha256(repr(facts).encode())
    for leaf in (matrix.indptr, matrix.indices, matrix.data):
        digest.update(leaf)
    return digest.digest()


def _is_overfull() -> bool:
    return len(_kept) > _KEPT_COUNT or sum(size for _, size in _kept.values()) > _KEPT_BYTES


def _kept_factors(matrix: sparray, given: np.dtype) -> superlu.Factors | None:
    """The factors of `matrix`, or None if it is singular. The least recently used are dropped."""
    key = _fingerprint(matrix, given)
    if key not in _kept:
        factors = superlu.factor(matrix, given)
        # SuperLU also holds several index arrays and some work space for each row.
        size = factors.lu.nnz * (matrix.data.itemsize + 4) + 64 * matrix.shape[0] if factors else 0
        _kept[key] = factors, size
    _kept.move_to_end(key)
    while len(_kept) > 1 and _is_overfull():
        _kept.popitem(last=False)
    return _kept[key][0]


def _solve_member(
    matrix: sparray, b: np.ndarray, given: np.dtype, transposed: bool
) -> tuple[np.ndarray, np.ndarray]:
    if (factors := _kept_factors(matrix, given)) is None:
        return np.full_like(b, np.nan), np.full_like(b, np.nan)
    with np.errstate(all="ignore"):
        x = factors.refined(matrix, b.astype(matrix.dtype), transposed).astype(b.dtype)
        residual = b - (matrix.T if transposed else matrix) @ x
        return x, residual.astype(b.dtype)


def _solve_batch(
    format: str, given: np.dtype, transposed: bool, *arrays: np.ndarray
) -> list[np.ndarray]:
    """The host's part of `solve`. Batch axes have size 1 where they are shared."""
    *leaves, b = arrays
    batch = np.broadcast_shapes(*(leaf.shape[:-1] for leaf in leaves))
    leaves = [np.broadcast_to(leaf, batch + leaf.shape[-1:]) for leaf in leaves]
    b = np.broadcast_to(b, np.broadcast_shapes(batch, b.shape[:-2]) + b.shape[-2:])
    results = [np.full(b.shape, np.nan, b.dtype) for _ in range(2)]
    for member in np.ndindex(batch):
        matrix = superlu.to_scipy(format, *(leaf[member] for leaf in leaves))
        if matrix is None:
            continue
        # All the right-hand sides that share this matrix become columns.
        sharing = tuple(
            slice(None) if size == 1 else i for i, size in zip(member, batch, strict=True)
        )
        by_rows = np.moveaxis(b[sharing], -2, 0)
        columns = by_rows.reshape(len(by_rows), -1)
        found = _worker.submit(_solve_member, matrix, columns, given, transposed).result()
        for result, part in zip(results, found, strict=True):
            result[sharing] = np.moveaxis(part.reshape(by_rows.shape), 0, -2)
    return results


def solve(
    format: str, leaves: list[jax.Array], b: jax.Array, given: np.dtype, transposed: bool
) -> list[jax.Array]:
    """The solution for columns `b`, and its residual from double precision. Both are NaN if singular.

    `leaves` are `indptr`, `indices` and the values, which were rounded to dtype `given`.
    """
    callback = functools.partial(_solve_batch, format, given, transposed)
    return vary_like(call_on_host(callback, [(b.shape, b.dtype)] * 2, *leaves, b), [b])
