"""SuperLU from inside a program, where there is no C++. The host keeps the factors between calls."""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jsparse._kernels.factor.diagnostics import ROUNDING_ALONE, Fault, rounding_of
from jsparse._kernels.pivoting import superlu
from jsparse._kernels.runtime.host import call_on_host
from jsparse._kernels.runtime.table import Type
from jsparse._kernels.structure.pattern import Pattern

if TYPE_CHECKING:
    from scipy.sparse import sparray

# From a matrix and other flat operands to the results. Those that it leaves out are NaN.
Task = Callable[..., Sequence[ArrayLike]]

# SuperLU cannot count eigenvalues, so that is done on the dense matrix, up to this many rows.
MOST_ROWS_FOR_INERTIA = 4096
# Factors are kept by their matrix's contents, so that further solves and derivatives can reuse them.
_KEPT_BYTES, _KEPT_COUNT = 2**28, 256
_kept: collections.OrderedDict[bytes, tuple[superlu.Factors | None, int]] = (
    collections.OrderedDict()
)
# SciPy frees a factor's memory only in the thread that made it, so one thread does all the work.
_worker = concurrent.futures.ThreadPoolExecutor(1, "jsparse-lu")


def _fingerprint(matrix: sparray) -> bytes:
    digest = hashlib.sha256(repr((matrix.shape, matrix.dtype, matrix.indices.dtype)).encode())
    for leaf in (matrix.indptr, matrix.indices, matrix.data):
        digest.update(leaf)
    return digest.digest()


def _is_overfull() -> bool:
    return len(_kept) > _KEPT_COUNT or sum(size for _, size in _kept.values()) > _KEPT_BYTES


def _kept_factors(matrix: sparray) -> superlu.Factors | None:
    """`superlu.best_factors`. The least recently used are dropped."""
    key = _fingerprint(matrix)
    if key not in _kept:
        factors = superlu.best_factors(matrix)
        # SuperLU also holds several index arrays and some work space for each row.
        size = factors.lu.nnz * (matrix.data.itemsize + 4) + 64 * matrix.shape[0] if factors else 0
        _kept[key] = factors, size
    _kept.move_to_end(key)
    while len(_kept) > 1 and _is_overfull():
        _kept.popitem(last=False)
    return _kept[key][0]


def summarise(matrix: sparray, *, given: np.dtype) -> Sequence[ArrayLike]:
    """The fault, and the determinant's sign and logarithm."""
    if (factors := _kept_factors(matrix)) is None:
        return Fault.SINGULAR, 0, -np.inf
    return Fault.SINGULAR if factors.is_singular(matrix, given) else Fault.NONE, *factors.slogdet()


def count_signs(
    matrix: sparray, is_singular: np.ndarray, *, given: np.dtype
) -> Sequence[ArrayLike]:
    """How many eigenvalues are positive, and how many negative, by more than rounding if it is singular."""
    dense = matrix.toarray()
    scales = np.ones(len(dense))
    for _ in range(16):
        sums = abs(dense) @ scales
        scales = np.sqrt(scales / np.where(sums > 0, sums, scales))
    eigenvalues = np.linalg.eigvalsh(dense * scales[:, None] * scales)
    doubt = max(rounding_of(given), 4 * ROUNDING_ALONE * np.finfo(float).eps) * is_singular
    return (eigenvalues > doubt).sum(), (eigenvalues < -doubt).sum()


def solve(
    matrix: sparray, b: np.ndarray, *, given: np.dtype | None, transposed: bool
) -> Sequence[ArrayLike]:
    """The solution, and its residual from double precision."""
    factors = _kept_factors(matrix)
    if factors is None or (given is not None and factors.is_singular(matrix, given)):
        return ()
    columns = b.reshape(matrix.shape[0], -1)
    x = factors.refined(matrix, columns.astype(matrix.dtype), transposed).astype(b.dtype)
    return x, columns - (matrix.T if transposed else matrix) @ x


def invert(matrix: sparray, *directions: np.ndarray, capacity: int) -> Sequence[ArrayLike]:
    """The transposed inverse at each slot, or its derivative along `directions`.

    The inverse of `[[A, E], [0, A]]` has the derivative of A's along E as its upper right block.
    """
    import scipy.sparse

    rows, columns = matrix.tocoo().coords
    doubled = matrix
    for count, direction in enumerate(directions):
        change = scipy.sparse.coo_array((direction[: matrix.nnz], (rows, columns)), matrix.shape)
        changes = scipy.sparse.block_diag([change] * 2**count)
        doubled = scipy.sparse.block_array([[doubled, changes], [None, doubled]], format="csr")
    if (factors := _kept_factors(doubled)) is None:
        return ()
    entries = factors.inverse_at(columns, rows + doubled.shape[0] - matrix.shape[0])
    return [np.pad(entries, (0, capacity - len(entries)))]


def _nothing(result: Type) -> np.ndarray:
    fill = np.nan if np.issubdtype(result.dtype, np.inexact) else -1
    return np.full(result.shape, fill).astype(result.dtype)


def _for_each_member(task: Task, results: Sequence[Type], *arrays: np.ndarray) -> list[np.ndarray]:
    """The host's part of `run`. Each array is flat, behind batch axes that have size 1 if it is shared."""
    batch = np.broadcast_shapes(*(x.shape[:-1] for x in arrays))
    outs = [_nothing(Type((*batch, result.size), result.dtype)) for result in results]
    for member in np.ndindex(batch):
        needed, *own = (np.broadcast_to(x, batch + x.shape[-1:])[member] for x in arrays)
        if needed[0] and (matrix := superlu.to_scipy(*own[:3])) is not None:
            with np.errstate(all="ignore"):
                for out, found in zip(outs, task(matrix, *own[3:]), strict=False):
                    out[member] = np.ravel(found)
    return outs


def run(
    task: Task, results: Sequence[Type], needed: jax.Array, a: Pattern, *operands: jax.Array
) -> list[jax.Array]:
    """The results of `task` if they are `needed`, and otherwise NaN or -1. The first operand is `a`'s values."""

    def on_worker(*arrays: np.ndarray) -> list[np.ndarray]:
        return _worker.submit(_for_each_member, task, results, *arrays).result()

    def call() -> list[jax.Array]:
        arrays = [x.ravel() for x in (needed.astype(np.int32), *a.leaves, *operands)]
        flat = call_on_host(on_worker, [((x.size,), x.dtype) for x in results], *arrays)
        return [x.reshape(result.shape) for x, result in zip(flat, results, strict=True)]

    return jax.lax.cond(needed, call, functools.partial(nothing, results))


def nothing(results: Sequence[Type]) -> list[jax.Array]:
    """What stands for results that are not to be had."""
    return [jnp.broadcast_to(_nothing(Type((), x.dtype)), x.shape) for x in results]
