"""LU of a concrete matrix as two sparse triangles, on the host."""

from __future__ import annotations

import ctypes
import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from jsparse._kernels.factor.diagnostics import precision_of
from jsparse._kernels.runtime import direct

if TYPE_CHECKING:
    from scipy.sparse import coo_array, csr_array


@dataclasses.dataclass(frozen=True)
class ScaledTriangles:
    """`(A[rows] * scales[:, None]) = (lower @ upper)[:, columns]`, in double precision.

    The lower has ones on its diagonal, and the scales are powers of 2.
    """

    lower: coo_array
    upper: coo_array
    rows: np.ndarray
    columns: np.ndarray
    scales: np.ndarray

    def unscaled(self) -> tuple[csr_array, csr_array]:
        """The factors of the matrix as it was given."""
        lower, upper = self.lower.copy(), self.upper.copy()
        with np.errstate(under="ignore"):
            lower.data *= self.scales[lower.col] / self.scales[lower.row]
            upper.data /= self.scales[upper.row]
        return lower.tocsr(), upper.tocsr()

    def can_be_stored(self, matrix: csr_array, dtype: np.dtype) -> bool:
        """Whether `unscaled` stays within the range of `dtype`, but for entries that do not matter."""
        limits, exponents = np.finfo(dtype), np.frexp(self.scales)[1] - 1
        lower, upper = self.lower, self.upper
        of_lower = np.frexp(abs(lower.data))[1] + exponents[lower.col] - exponents[lower.row]
        of_upper = np.frexp(abs(upper.data))[1] - exponents[upper.row]
        if max(of_lower.max(initial=0), of_upper.max(initial=0)) >= limits.maxexp:
            return False
        if min(of_lower.min(initial=0), of_upper.min(initial=0)) > limits.minexp:
            return True
        lower, upper = _with(lower, abs(lower.data)), _with(upper, abs(upper.data))
        lost_lower = _with(lower, lower.data * (of_lower <= limits.minexp))
        lost_upper = _with(upper, upper.data * (of_upper <= limits.minexp))
        typical = abs(self._substitute(abs(matrix).sum(1)[self.rows] * self.scales))
        halfway = upper @ typical
        lost = lost_lower @ halfway + lower @ (lost_upper @ typical)
        return bool((lost <= limits.eps * (lower @ halfway)).all())

    def _substitute(self, b: np.ndarray) -> np.ndarray:
        from scipy.sparse.linalg import spsolve_triangular

        y = spsolve_triangular(self.lower.tocsr(), b, lower=True)
        return spsolve_triangular(self.upper.tocsr(), y, lower=False)


def _with(entries: coo_array, values: np.ndarray) -> coo_array:
    return type(entries)((values, entries.coords), entries.shape)


def by_cpp(matrix: csr_array, given: np.dtype) -> ScaledTriangles | None:
    """For a canonical, finite matrix in double precision. None if it is singular for entries of dtype `given`."""
    import scipy.sparse

    n = matrix.shape[0]
    indptr, indices = (np.ascontiguousarray(x, np.int32) for x in (matrix.indptr, matrix.indices))
    arrays = (x.ctypes for x in (indptr, indices, matrix.data))
    options = ctypes.c_bool(np.iscomplexobj(matrix.data)), precision_of(given), direct.threads()
    found = direct.collect(
        "jsparse_triangles", f"factorise a matrix with {matrix.nnz} entries", n, *arrays, *options
    )
    if not found:
        return None

    def triangle(name: str) -> tuple[coo_array, np.ndarray, np.ndarray]:
        pivots = found[f"{name}_pivots"].view(np.int32)
        labels = found[f"{name}_labels"].view(np.int32)
        starts = found[f"{name}_starts"].view(np.int64)
        values = found[f"{name}_values"].view(matrix.dtype)
        steps = np.argsort(pivots).astype(np.int32)
        return (
            scipy.sparse.csc_array((values, steps[labels], starts), (n, n)).tocoo(),
            pivots,
            steps,
        )

    lower, rows, _ = triangle("lower")
    transposed_upper, _, columns = triangle("upper")
    return ScaledTriangles(
        lower, transposed_upper.T, rows, columns, found["scales"].view(float)[rows]
    )
