"""The small dense eigenproblems of Arnoldi's method, which LAPACK solves on the host.

JAX has a Schur form only for a CPU, and cannot reorder it. There the C++ saves the trip for each restart.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.host import call_on_host
from jsparse._kernels.runtime.jax_compat import vary_like
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect

WHICH = ("LM", "SM", "LR", "SR", "LI", "SI")  # As `Which` in schur.cc.
_MOST_ROTATED = 100  # LAPACK is the quicker on more rows.

Values = TypeVar("Values", np.ndarray, jax.Array)
_Types = Sequence[tuple[tuple[int, ...], np.dtype]]


def merit(values: Values, which: str, is_real: bool) -> Values:
    """Larger for the eigenvalues that are wanted more. Those of a real matrix rank as their conjugates do."""
    height = abs(values.imag) if is_real else values.imag
    size = {"M": abs(values), "R": values.real, "I": height}[which[1]]
    return size if which[0] == "L" else -size


def level_with(values: jax.Array, last: jax.Array, which: str, is_real: bool) -> jax.Array:
    """For each of `values`, the nearest point that is wanted just as much as `last`."""
    if which[1] == "M":
        return jnp.sign(jnp.where(values == 0, last, values)) * abs(last).astype(values.dtype)
    if which[1] == "R":
        return jax.lax.complex(jnp.full(values.shape, last.real), values.imag)
    # No eigenvalue of a real matrix is nearer to the real axis than one that is on it.
    is_unbeaten = (last.imag == 0) & (is_real and which == "SI")
    return jnp.where(
        is_unbeaten, last, jax.lax.complex(values.real, jnp.full(values.shape, last.imag))
    )


def _by_merit(values: np.ndarray, which: str, is_real: bool) -> np.ndarray:
    """The order in which they are wanted. Conjugates stay together, the upper one first."""
    return np.lexsort(
        [-values.imag, -abs(values.imag), -values.real, -merit(values, which, is_real)]
    )


def _for_each_member(
    task: Callable[..., Sequence[ArrayLike]], types: _Types, matrix: np.ndarray, *others: np.ndarray
) -> list[np.ndarray]:
    """`task` of each matrix of a batch. One that is not finite, or that LAPACK fails on, gives NaN or 0."""
    batch = np.broadcast_shapes(matrix.shape[:-2], *(x.shape[:-1] for x in others))
    results = [
        np.full(batch + shape, 0 if dtype.kind == "i" else np.nan, dtype) for shape, dtype in types
    ]
    arrays = [np.broadcast_to(matrix, batch + matrix.shape[-2:])]
    arrays += [np.broadcast_to(x, batch + x.shape[-1:]) for x in others]
    for member in np.ndindex(batch):
        operands = [x[member] for x in arrays]
        if np.isfinite(operands[0]).all():
            with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
                for result, found in zip(results, task(*operands), strict=True):
                    result[member] = found
    return results


def _on_host(
    task: Callable[..., Sequence[ArrayLike]], types: _Types, *operands: jax.Array
) -> list[jax.Array]:
    found = call_on_host(functools.partial(_for_each_member, task, types), types, *operands)
    return vary_like(found, operands)


class Schur(NamedTuple):
    """`H @ vectors = vectors @ triangle`. For a real `H`, conjugate eigenvalues share a 2 x 2 block."""

    triangle: jax.Array
    vectors: jax.Array
    values: jax.Array  # Along the diagonal.
    ends: jax.Array  # Of the wanted columns, and of all that are to be kept.


def _ordered_schur(H: np.ndarray, *, which: str, k: int, thick: int) -> Sequence[ArrayLike]:
    import scipy.linalg

    is_real = not np.iscomplexobj(H)
    gees, trsen = scipy.linalg.get_lapack_funcs(["gees", "trsen"], [H])
    T, _, *parts, Q, _, failure = gees(lambda *_: False, H)
    if failure:
        raise np.linalg.LinAlgError

    def lead_with(count: int, among: int) -> int:
        """Moves the best of the first eigenvalues to the front, and returns how many that takes."""
        nonlocal T, Q, parts
        chosen = np.zeros(len(H), np.int32)
        chosen[_by_merit(as_complex(parts)[:among], which, is_real)[:count]] = 1
        # Blocks that are too close to swap stay as they are, which is still a Schur form.
        T, Q, *parts, end, _, _, _ = trsen(chosen, T, Q, job="N")
        return end + (0 < end < len(H) and T[end, end - 1] != 0)

    def as_complex(parts: list[np.ndarray]) -> np.ndarray:
        return parts[0] + 1j * parts[1] if is_real else parts[0]

    kept = lead_with(thick, len(H))
    wanted = lead_with(k, kept)
    return T, Q, as_complex(parts), np.array([wanted, kept])


@dataclasses.dataclass(frozen=True)
class OrderedSchur(Kernel, name="ordered_schur"):
    """`H` to the fields of `Schur`, with the `k` most wanted eigenvalues first, and `thick` of them in all.

    A pair makes either count one more. If `H` is not finite, both are 0.
    """

    which: str
    k: int
    thick: int
    shards = True

    def results(self, H: Type) -> tuple[Type, ...]:
        expect("H", H, [None, H.shape[0]], *cpu.INEXACT)
        if not 1 <= self.k <= self.thick <= H.shape[0]:
            raise ValueError(f"{self.k} and {self.thick} rows do not fit H of shape {H.shape}.")
        return H, H, Type(H.shape[:1], np.result_type(H.dtype, np.complex64)), Type((2,), np.int32)

    def reference(self, H: jax.Array) -> tuple[jax.Array, ...]:
        task = functools.partial(_ordered_schur, which=self.which, k=self.k, thick=self.thick)
        return tuple(_on_host(task, [(x.shape, x.dtype) for x in self.types(H)], H))

    @Form("cpu")
    def on_cpu(self, H: jax.Array) -> Arrays | None:
        if H.shape[-1] > _MOST_ROTATED:
            return None
        options = [WHICH.index(self.which), self.k, self.thick]
        return cpu.call("ordered_schur", self.types(H), H, options=options)


class Eigenvectors(NamedTuple):
    """The most wanted first. The right ones have length 1, and `left.T @ right` has a unit diagonal."""

    values: jax.Array
    right: jax.Array
    left: jax.Array


def _substituted(T: np.ndarray, places: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """The eigenvectors of an upper triangle that have a 1 at these places.

    The copies of a repeated eigenvalue get independent ones, if only noise couples them.
    """
    X = np.eye(len(T), dtype=T.dtype)[:, places]
    values = T.diagonal()[places]
    for i in reversed(range(len(T))):
        sums, gaps = T[i, i + 1 :] @ X[i + 1 :], values - T[i, i]
        is_copy = (abs(gaps) <= ties) & (abs(sums) <= ties)
        gaps = np.where(gaps == 0, ties / 100, gaps)
        X[i] = np.where((i < places) & ~is_copy, sums / gaps, X[i])
    return X


def _eigenvectors(
    H: np.ndarray, size: np.ndarray, tol: np.ndarray, *, which: str, k: int
) -> Sequence[ArrayLike]:
    import scipy.linalg

    is_real, n, eps = not np.iscomplexobj(H), max(int(size[0]), k), np.finfo(H.dtype).eps
    T, Q = scipy.linalg.schur(H[:n, :n].astype(float if is_real else complex))
    values = T.diagonal().astype(complex)
    if is_real:  # Each block is [[a, b], [c, a]], so its eigenvalues can be exact conjugates.
        heights = np.sqrt(abs(T.diagonal(1))) * np.sqrt(abs(T.diagonal(-1)))
        T, Q = scipy.linalg.rsf2csf(T, Q, check_finite=False)
        values += 1j * np.copysign(np.append(heights, 0) + np.append(0, heights), T.diagonal().imag)
    places = _by_merit(values, which, is_real)[:k]
    ties = 100 * (tol[0] * abs(values[places]) + eps * abs(values).max())
    right = _substituted(T, places, ties)
    left = _substituted(T[::-1, ::-1].T, n - 1 - places, ties)[::-1]
    lengths, spare = np.linalg.norm(right, axis=0), [(0, len(H) - n), (0, 0)]
    return (
        values[places],
        np.pad(Q @ right / lengths, spare),
        np.pad(Q.conj() @ left * lengths, spare),
    )


def eigenvectors(H: jax.Array, size: jax.Array, tol: jax.Array, which: str, k: int) -> Eigenvectors:
    """Of the leading block of this `size`, whose entries have the relative error `tol`."""
    dtype = np.result_type(H.dtype, np.complex64)
    types = [((k,), dtype), ((len(H), k), dtype), ((len(H), k), dtype)]
    task = functools.partial(_eigenvectors, which=which, k=k)
    return Eigenvectors(*_on_host(task, types, H, size[None], tol[None]))
