"""Whether a factorised matrix is singular but for rounding, by measures that units do not change."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

# From this condition number on, the factorisation's own rounding decides the answer.
SINGULAR_CONDITION = 0.1 / np.finfo(np.float64).eps
# An entry may have been rounded several times, as a sum is.
_ROUNDINGS = 4


def backward_error(matrix: Any, x: np.ndarray, b: np.ndarray) -> float:
    """The least relative change to each entry of `matrix` and `b` that makes `x` exact."""
    residual = abs(b - matrix @ x)
    scale = abs(matrix) @ abs(x) + abs(b) + 1e-290
    return np.max(residual / scale, initial=0)


class Probe(NamedTuple):
    """The result of inverse iteration, which turns towards a null vector if there nearly is one."""

    x: np.ndarray
    error: float  # Its backward error, which shows how stable the factorisation is.
    condition: float  # An estimate, from the row whose terms cancel most.
    row: int  # That row.


def probe(matrix: Any, lu: Any) -> Probe:
    """Two steps of inverse iteration with `lu`, the factorisation of `matrix`."""
    rng = np.random.default_rng(0)
    sizes = abs(matrix)
    terms = sizes.sum(1)
    for _ in range(2):
        b = (terms * rng.uniform(0.5, 1, len(terms))).astype(matrix.dtype)
        x = lu.solve(b)
        terms = sizes @ abs(x)
    growth = terms / abs(b)
    return Probe(x, backward_error(matrix, x, b), growth.max(), growth.argmax())


def is_singular(entries: Any, factors: Any, found: Probe, given: np.dtype) -> bool:
    """Whether rounding the COO `entries` to dtype `given` could account for all of a solution."""
    if not found.condition < SINGULAR_CONDITION:
        return True
    if not jnp.issubdtype(given, jnp.inexact):
        return False
    bits = jnp.finfo(given).nmant + 1
    rounding = _ROUNDINGS * 2.0**-bits
    if found.condition * rounding < 0.01:
        return False
    # How much one large unknown moves, relatively, with each entry.
    rows, columns = entries.coords
    x = found.x
    terms = entries.data * x[columns]
    unknown = columns[np.where(rows == found.row, abs(terms), -1).argmax()]
    unit = (np.arange(len(x)) == unknown).astype(x.dtype)
    effects = factors.solve(unit, transposed=True)[rows] * terms / x[unknown]
    # Entries with one mantissa were rounded alike, and those with a short one not at all.
    mantissas, alike = np.unique(np.frexp(abs(entries.data))[0], return_inverse=True)
    totals = np.zeros(len(mantissas), x.dtype)
    np.add.at(totals, alike, effects)
    rounded = np.ldexp(mantissas, bits // 2) % 1 != 0
    return not rounding * np.linalg.norm(totals[rounded]) < 1
