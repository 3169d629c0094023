"""SciPy's SuperLU, for where there is no C++: in double precision, with answers that do not depend on units."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jsparse._kernels.factor.diagnostics import Factored, Probe, backward_error
from jsparse._kernels.factor.matching import has_full_rank, parity
from jsparse._kernels.pivoting.triangles import ScaledTriangles

if TYPE_CHECKING:
    from scipy.sparse import coo_array, sparray
    from scipy.sparse.linalg import SuperLU

# The minimum-degree order takes time quadratic in a column's length.
_LONGEST_COLUMN = 128
# Backward errors of a factorisation: one that no scaling could better, one that needs no search for
# a better, and one that refining can mend.
_STABLE, _FAIR, _USABLE = 2e-14, 1e-10, 1e-4
_SCALING_SWEEPS = 1000
_REFINEMENTS = 4


@dataclasses.dataclass(frozen=True)
class Factors:
    """SuperLU's factors of a matrix whose rows were multiplied by `scales`, which are powers of 2."""

    lu: SuperLU
    scales: np.ndarray
    probe: Probe[np.ndarray] | None = None

    def solve(self, b: np.ndarray, transposed: bool = False) -> np.ndarray:
        scales = self.scales.reshape(-1, *[1] * (b.ndim - 1))
        return self.lu.solve(b, "T") * scales if transposed else self.lu.solve(b * scales)

    def refined(self, matrix: sparray, b: np.ndarray, transposed: bool) -> np.ndarray:
        """The solution, improved until each equation holds to rounding."""
        matrix = matrix.T if transposed else matrix
        x = self.solve(b, transposed)
        last_error = np.inf
        for _ in range(_REFINEMENTS):
            residual = b - matrix @ x
            error = backward_error(residual, abs(matrix) @ abs(x), b).max(initial=0)
            if not _STABLE < error < last_error / 2:
                break
            x = x + self.solve(residual, transposed)
            last_error = error
        return x

    def is_singular(self, matrix: sparray, given: np.dtype) -> bool:
        """As far as entries of dtype `given` can tell."""
        if (found := self.probe) is None:
            return False
        with np.errstate(all="ignore"):
            return bool(_to_judge(matrix, self).judge(found.condition, lambda: found, given)[1])

    def triangles(self) -> ScaledTriangles:
        rows = np.argsort(self.lu.perm_r).astype(self.lu.perm_r.dtype)
        lower, upper = self.lu.L.tocoo(), self.lu.U.tocoo()
        return ScaledTriangles(lower, upper, rows, self.lu.perm_c, self.scales[rows])

    def slogdet(self) -> tuple[complex, float]:
        pivots = self.lu.U.diagonal()
        sign = parity(self.lu.perm_r) * parity(self.lu.perm_c) * np.sign(pivots).prod()
        return sign, np.log(abs(pivots)).sum() - np.log(self.scales).sum()

    def inverse_at(self, rows: np.ndarray, columns: np.ndarray) -> list[complex]:
        """Entries of the inverse, by Erisman and Tinney's recurrence on the entries that they need."""
        lower, upper = self.triangles().unscaled()
        below, beside = _past_diagonal(lower.T), _past_diagonal(upper)
        pivots = upper.diagonal()
        permuted = (self.lu.perm_c[rows].tolist(), self.lu.perm_r[columns].tolist())
        wanted = list(zip(*permuted, strict=True))
        known: dict[tuple[int, int], complex] = {}
        stack = wanted.copy()
        while stack:
            entry = stack.pop()
            if entry in known:
                continue
            i, j = entry
            if i > j:
                terms = [((i, k), x) for k, x in below[j]]
            else:
                terms = [((k, j), x) for k, x in beside[i]]
            missing = [other for other, _ in terms if other not in known]
            if missing:
                stack += [entry, *missing]
                continue
            identity = 1 if i == j else 0
            total = identity - sum(known[other] * x for other, x in terms)
            known[entry] = total if i > j else total / pivots[i]
        return [known[entry] for entry in wanted]


def _to_judge(matrix: sparray, factors: Factors) -> Factored[np.ndarray]:
    def times(values: np.ndarray, x: np.ndarray) -> np.ndarray:
        return type(matrix)((values, matrix.indices, matrix.indptr), matrix.shape) @ x

    return Factored(
        matrix.shape[0], matrix.data, lambda: matrix.tocoo().coords, times, factors.solve
    )


def _past_diagonal(matrix: sparray) -> list[list[tuple[int, complex]]]:
    """For each row, the columns and values of its entries to the right of the diagonal."""
    rows = matrix.tolil()
    pairs = enumerate(map(zip, rows.rows, rows.data))
    return [[(j, value) for j, value in row if j > i] for i, row in pairs]


def to_scipy(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray) -> sparray | None:
    """A CSR matrix in double precision, or None if its leaves are invalid or not finite."""
    import scipy.sparse

    n = len(indptr) - 1
    wide = np.result_type(values, np.float64)
    try:
        matrix = scipy.sparse.csr_array((values.astype(wide), indices, indptr), (n, n), copy=True)
        matrix.check_format(full_check=True)
    except ValueError:
        return None
    return matrix if np.isfinite(matrix.data).all() else None


def _suits_symmetric_order(matrix: sparray) -> bool:
    """Whether pivots stay on the diagonal of a symmetric pattern, which then fills in about half as much."""
    rows, sizes = matrix.tocsr(), abs(matrix)
    return bool(
        np.diff(matrix.indptr).max(initial=0) <= _LONGEST_COLUMN
        and (2.001 * sizes.diagonal() >= sizes.sum(0)).all()
        and np.array_equal(rows.indptr, matrix.indptr)
        and np.array_equal(rows.indices, matrix.indices)
    )


def _splu(matrix: sparray) -> SuperLU | None:
    """SuperLU's factorisation, or None if it meets a pivot of 0."""
    import scipy.sparse.linalg

    options = {}
    if _suits_symmetric_order(matrix):
        options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    try:
        return scipy.sparse.linalg.splu(matrix, **options)
    except (RuntimeError, MemoryError) as error:
        if "singular" in str(error):
            return None
        if isinstance(error, RuntimeError) and "alloc" not in str(error).lower():
            raise
        raise MemoryError(
            f"SuperLU ran out of memory on a matrix with {matrix.shape[0]} rows and {matrix.nnz} "
            "entries. Use an iterative method."
        ) from error


def _row_exponents(entries: coo_array) -> Iterator[np.ndarray]:
    """Ever costlier ways to equilibrate the rows. The columns' scales do not affect pivoting."""
    import scipy.sparse.linalg

    n = entries.shape[0]
    rows, columns = entries.coords
    logs = np.log2(abs(entries.data))

    def by_largest(logs: np.ndarray) -> np.ndarray:
        largest = np.full(n, -np.inf)
        np.maximum.at(largest, rows, logs)
        return -largest

    yield np.full(n, -(logs.max() + logs.min()) / 2)
    yield by_largest(logs)
    # With rows and columns both in odd units, fit a factor to each, as Curtis and Reid do.
    pairs = np.stack([rows, n + columns], 1).ravel()
    starts = np.arange(0, 2 * len(logs) + 1, 2)
    both = scipy.sparse.csr_array((np.ones(len(pairs)), pairs, starts), (len(logs), 2 * n))
    fitted = scipy.sparse.linalg.lsqr(both, logs, atol=1e-8, btol=1e-8, iter_lim=_SCALING_SWEEPS)[0]
    yield by_largest(logs - fitted[n + columns])


def _nonzeros(matrix: sparray) -> coo_array:
    entries = matrix.tocoo(copy=True)
    entries.eliminate_zeros()
    return entries


def best_factors(matrix: sparray) -> Factors | None:
    """The most stable factors that scaling the rows gives, or None if a pivot is always zero."""
    matrix, entries = matrix.tocsc(), _nonzeros(matrix)
    if not matrix.shape[0]:
        return Factors(_splu(matrix), np.ones(0))
    if not has_full_rank(entries):  # SuperLU may crash on such a matrix.
        return None
    best = None
    least_error = _USABLE
    with np.errstate(all="ignore"):
        for exponents in _row_exponents(entries):
            # Rows that are alike in size leave nothing to gain.
            if least_error <= _FAIR and np.ptp(exponents) < 4:
                break
            scales = np.exp2(exponents.round().clip(-1000, 1000))
            scaled = matrix.copy()
            scaled.data *= scales[scaled.indices]
            lu = _splu(scaled) if np.isfinite(scaled.data).all() else None
            if lu is None:
                continue
            found = _to_judge(scaled, Factors(lu, np.ones(len(scales)))).probe()
            if found.error < least_error:
                best = Factors(lu, scales, found)
                least_error = float(found.error)
            if least_error <= _STABLE:
                break
    return best


def triangles(matrix: sparray, given: np.dtype) -> ScaledTriangles | None:
    """None if the matrix is singular as far as entries of dtype `given` can tell."""
    factors = best_factors(matrix)
    return None if factors is None or factors.is_singular(matrix, given) else factors.triangles()
