"""The host's side of `solve(method="lu")`: batches of systems, and the factors that are kept."""

import collections
import concurrent.futures
import hashlib
from typing import Any

import numpy as np

from jsparse._kernels.factor import superlu
from jsparse._kernels.runtime.host import to_numpy

# Factors are kept by their matrix's contents, so that derivatives can reuse them.
_KEPT_BYTES, _MOST_KEPT = 2**28, 256
_kept: collections.OrderedDict[bytes, tuple[Any, int]] = collections.OrderedDict()
# SciPy frees a factor's memory only in the thread that made it, so one thread does all the work.
_worker = concurrent.futures.ThreadPoolExecutor(1, "jsparse-lu")


def _fingerprint(matrix: Any, given: np.dtype) -> bytes:
    facts = (matrix.format, matrix.shape, matrix.dtype, matrix.indices.dtype, given)
    digest = hashlib.sha256(repr(facts).encode())
    for leaf in (matrix.indptr, matrix.indices, matrix.data):
        digest.update(leaf)
    return digest.digest()


def _is_overfull() -> bool:
    return len(_kept) > _MOST_KEPT or sum(size for _, size in _kept.values()) > _KEPT_BYTES


def _kept_factors(matrix: Any, given: np.dtype) -> superlu.Factors | None:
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


def _backward_errors(matrix: Any, x: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each column's backward error: its worst residual, relative to the size of that row."""
    sizes = abs(matrix).sum(1)[:, None] * abs(x).max(0, keepdims=True) + abs(b)
    return (abs(b - matrix @ x) / np.where(sizes == 0, 1, sizes)).max(0)


def _solve_member(matrix: Any, b: np.ndarray, given: np.dtype, transposed: bool) -> Any:
    if (factors := _kept_factors(matrix, given)) is None:
        return np.full_like(b, np.nan), np.full(b.shape[1], np.nan)
    with np.errstate(all="ignore"):
        wide = b.astype(matrix.dtype)
        x = factors.refined(matrix, wide, transposed).astype(b.dtype)
        return x, _backward_errors(matrix.T if transposed else matrix, x, wide)


def solve(
    indptr: Any, indices: Any, values: Any, b: Any, *, format: str, **options: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Solutions and their backward errors, NaN if singular. Batch axes have size 1 where shared."""
    leaves = [to_numpy(leaf) for leaf in (indptr, indices, values)]
    batch = np.broadcast_shapes(*(leaf.shape[:-1] for leaf in leaves))
    leaves = [np.broadcast_to(leaf, batch + leaf.shape[-1:]) for leaf in leaves]
    b = to_numpy(b)
    b = np.broadcast_to(b, np.broadcast_shapes(batch, b.shape[:-2]) + b.shape[-2:])
    x = np.full(b.shape, np.nan, b.dtype)
    errors = np.full(b.shape[:-2] + b.shape[-1:], np.nan, b.real.dtype)
    for member in np.ndindex(batch):
        matrix = superlu.to_scipy(format, *(leaf[member] for leaf in leaves))
        if matrix is None:
            continue
        # All the right-hand sides that share this matrix become columns.
        sharing = tuple(
            slice(None) if size == 1 else i for i, size in zip(member, batch, strict=True)
        )
        sides = np.moveaxis(b[sharing], -2, 0)
        columns = sides.reshape(len(sides), -1)
        solution, error = _worker.submit(_solve_member, matrix, columns, **options).result()
        x[sharing] = np.moveaxis(solution.reshape(sides.shape), 0, -2)
        errors[sharing] = error.reshape(sides.shape[1:])
    return x, errors
