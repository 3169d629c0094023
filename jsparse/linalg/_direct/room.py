"""How many words to set aside for factors that have no plan. Words that go unused take no memory."""

import jax
import numpy as np

from jsparse._core.arguments import INT32_MAX
from jsparse._core.array import SparseArray
from jsparse._kernels.factor import analysis
from jsparse._kernels.factor.matching import match_rows
from jsparse._kernels.pivoting.factors import HEADER_WORDS, room_for
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.host import device_memory
from jsparse.linalg._arguments import working_dtype
from jsparse.linalg._direct.plan import sizes_on_host


def _is_kept_in_words() -> bool:
    """Where SuperLU does the work, the host keeps the factors."""
    return jax.default_backend() == "cpu" and cpu.in_use()


def _within_memory(room: int) -> int:
    return min(room, device_memory() // 4 // 32 * 16)


def room_by_analysis(op: str, A: SparseArray) -> int:
    """For LU of a CSR matrix with a concrete pattern. It depends on that alone, so that programs are reused."""
    if not _is_kept_in_words():
        return 0
    pattern = sizes_on_host(op, A, of_values=False)
    rows = match_rows(pattern)
    found = analysis.analyze(pattern if rows is None else pattern[rows], None, INT32_MAX)
    if "rows" not in found:
        return 0
    widths, heights = analysis.sizes_of(found)
    n, dtype = A.shape[-1], working_dtype(A.dtype)
    return _within_memory(
        room_for(n, int(widths @ heights), len(found["rows"]), dtype, hermitian=False)
    )


def room_by_guess(A: SparseArray, *, hermitian: bool) -> int:
    """For LDL^H or LU on a traced pattern. It is what a mesh in three dimensions would need."""
    if not _is_kept_in_words():
        return HEADER_WORDS
    n = A.shape[-1]
    values = min(n * n, int((A.capacity + n) * (2 + np.cbrt(n) / 2)))
    return _within_memory(room_for(n, values, n, working_dtype(A.dtype), hermitian=hermitian))
