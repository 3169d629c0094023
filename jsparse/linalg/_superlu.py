"""SciPy's SuperLU on the host, in double precision."""

import collections
import hashlib
import threading
from typing import Any

import numpy as np

# Factorisations are kept by their matrix's contents, so that derivatives can reuse them.
_KEPT_BYTES = 2**28
_kept: collections.OrderedDict[bytes, tuple[Any, int]] = collections.OrderedDict()
_lock = threading.Lock()

_SINGULAR_CONDITION = 0.1 / np.finfo(np.float64).eps
# The minimum-degree order takes time quadratic in a column's length.
_LONGEST_COLUMN = 128


def to_scipy(format: str, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray) -> Any:
    """A matrix in double precision, or None if its leaves are invalid or not finite."""
    import scipy.sparse

    n, wide = len(indptr) - 1, np.result_type(values, np.float64)
    try:
        matrix = getattr(scipy.sparse, f"{format}_array")(
            (values.astype(wide), indices, indptr), (n, n), copy=True
        )
        matrix.check_format()
    except ValueError:
        return None
    return matrix if np.isfinite(matrix.data).all() else None


def _suits_symmetric_order(matrix: Any) -> bool:
    """Whether pivots stay on the diagonal of a symmetric pattern, which then fills in about half as much."""
    rows, sizes = matrix.tocsr(), abs(matrix)
    return bool(
        np.diff(matrix.indptr).max(initial=0) <= _LONGEST_COLUMN
        and (2.001 * sizes.diagonal() >= sizes.sum(0)).all()
        and np.array_equal(rows.indptr, matrix.indptr)
        and np.array_equal(rows.indices, matrix.indices)
    )


def factor(matrix: Any) -> Any:
    """The factorisation, or None if the matrix is singular."""
    import scipy.sparse.linalg

    matrix, options = matrix.tocsc(), {}
    if _suits_symmetric_order(matrix):
        options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    try:
        lu = scipy.sparse.linalg.splu(matrix, **options)
    except RuntimeError:
        return None
    # Rounding hides most zero pivots, but two steps of inverse iteration show them.
    scale, probe = abs(matrix).sum(1), np.random.default_rng(0).uniform(0.5, 1, matrix.shape[0])
    with np.errstate(all="ignore"):
        for _ in range(2):
            probe = lu.solve((scale * probe / abs(probe).max(initial=0)).astype(matrix.dtype))
    return lu if abs(probe).max(initial=0) < _SINGULAR_CONDITION else None


def _kept_factor(matrix: Any) -> Any:
    digest = hashlib.sha256(
        f"{matrix.format} {matrix.shape} {matrix.dtype} {matrix.indices.dtype}".encode()
    )
    for leaf in (matrix.indptr, matrix.indices, matrix.data):
        digest.update(leaf)
    key = digest.digest()
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
            return _kept[key][0]
    lu = factor(matrix)
    with _lock:
        _kept[key] = lu, 4096 + (lu.nnz * (matrix.data.itemsize + 4) if lu else 0)
        while len(_kept) > 1 and (
            len(_kept) > 256 or sum(size for _, size in _kept.values()) > _KEPT_BYTES
        ):
            _kept.popitem(last=False)
    return lu


def solve(
    indptr: Any, indices: Any, values: Any, b: Any, *, format: str, transposed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Solutions and their residuals' norms, NaN if singular. Batch axes have size 1 where shared."""
    leaves, b = [np.asarray(leaf) for leaf in (indptr, indices, values)], np.asarray(b)
    matrices = np.broadcast_shapes(*(leaf.shape[:-1] for leaf in leaves))
    b = np.broadcast_to(b, np.broadcast_shapes(matrices, b.shape[:-2]) + b.shape[-2:])
    x, residuals = (
        np.full(b.shape, np.nan, b.dtype),
        np.full(b.shape[:-2] + b.shape[-1:], np.nan, b.real.dtype),
    )
    for member in np.ndindex(matrices):
        matrix = to_scipy(
            format, *(np.broadcast_to(leaf, matrices + leaf.shape[-1:])[member] for leaf in leaves)
        )
        if matrix is None or (lu := _kept_factor(matrix)) is None:
            continue
        # All the right-hand sides that share this matrix become columns.
        sharing = tuple(
            slice(None) if size == 1 else i for i, size in zip(member, matrices, strict=True)
        )
        sides = np.moveaxis(b[sharing], -2, 0)
        columns = sides.reshape(len(sides), -1).astype(matrix.dtype)
        with np.errstate(all="ignore"):
            solution = lu.solve(columns, "T" if transposed else "N")
            left = (matrix.T if transposed else matrix) @ solution - columns
            x[sharing] = np.moveaxis(solution.reshape(sides.shape), 0, -2)
            residuals[sharing] = np.linalg.norm(left, axis=0).reshape(sides.shape[1:])
    return x, residuals
