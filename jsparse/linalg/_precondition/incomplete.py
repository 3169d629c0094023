"""LU and Cholesky with no fill, of a matrix or of each device's diagonal block."""

import functools

import jax
import jax.numpy as jnp

from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit
from jsparse._core.convert import to_format
from jsparse._kernels.factor.incomplete import IncompleteLU
from jsparse._kernels.runtime.loops import counted_loop
from jsparse._kernels.vectors.dense import dot, pseudorandom, safe_divide
from jsparse._ops.creation.matrices import eye
from jsparse._ops.elementwise.binary import add
from jsparse._ops.indexing.diagonals import diagonal
from jsparse.linalg._direct.triangular import substitute
from jsparse.linalg._operator import Spread, Whole, is_hermitian
from jsparse.sharding import ShardedCSR

# How much of the dropped fill goes to the diagonal, in each attempt at an incomplete factor.
_COMPENSATIONS = (0, 1 / 16, 1 / 4, 1)
_CURVATURE_STEPS = 50


def apply(factors: SparseArray, r: jax.Array) -> jax.Array:
    """The solution with both triangles of `factors`, of which the lower has a unit diagonal."""
    columns = r[:, None] if r.ndim == 1 else r
    y = substitute(factors, columns, lower=True, unit=True)
    return substitute(factors, y, lower=False, unit=False).reshape(r.shape)


def _seems_definite(A: SparseArray, factors: SparseArray, steps: jax.Array) -> jax.Array:
    """Whether so many steps of conjugate gradients meet no direction in which `A` is negative."""

    def step(_: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        r, p, rho_before, _ = state
        z = apply(factors, r)
        rho = dot(r.conj(), z)
        p = z + safe_divide(rho, rho_before) * p
        q = Whole(A).times(p)
        curvature = dot(p.conj(), q)
        is_noise = abs(rho) < jnp.finfo(A.dtype).eps ** 0.5
        is_positive = is_noise | (curvature.real > 0)
        return r - safe_divide(rho, curvature) * q, p, rho, is_positive

    r = pseudorandom(len(A), dtype=A.dtype) * jnp.sqrt(diagonal(A))
    start: tuple[jax.Array, ...] = r, 0 * r, 0 * r.sum(), jnp.bool_(True)
    _, (*_, is_positive) = counted_loop(lambda done, now: now[-1] & (done < steps), step, start, r)
    return is_positive


def _factor(A: SparseArray, *, definite: bool) -> tuple[SparseArray, jax.Array]:
    """The factors as one matrix. For a Hermitian one they are Cholesky's, but for a scaling."""
    originals = abs(diagonal(A))
    eps = jnp.finfo(A.dtype).eps

    def attempt(number: jax.Array, _: object) -> tuple[jax.Array, jax.Array]:
        weight = jnp.asarray(_COMPENSATIONS, A.dtype)[number]
        values = IncompleteLU()(A._kernel_pattern, A.values, weight)
        pivots = diagonal(A._replace(values=values))
        sizes = pivots.real if definite else abs(pivots)
        return values, (sizes > 8 * eps * originals).all() & jnp.isfinite(values).all()

    def goes_on(attempts: jax.Array, last: tuple[jax.Array, jax.Array]) -> jax.Array:
        return ~last[1] & (attempts < len(_COMPENSATIONS))

    attempts, (values, ok) = counted_loop(goes_on, attempt, (A.values, jnp.bool_(False)), A.values)
    if definite:
        # Compensation can hide that the matrix is indefinite.
        steps = jnp.where(attempts > 1, jnp.int32(_CURVATURE_STEPS), 0)
        factors = A._replace(values=values)
        ok &= is_hermitian(Whole(A)) & _seems_definite(A, factors, steps)
    return A._replace(values=jnp.where(ok, values, jnp.nan)), ok


_factor_each = batched_jit(_factor)


def set_up(A: Whole, *, definite: bool) -> tuple[SparseArray, jax.Array]:
    identity = eye(A.shape[-1], dtype=A.dtype, format="csr")  # Every pivot needs a slot.
    return _factor_each(add(to_format(A.entries, "csr"), identity, beta=0), definite=definite)


@batched_jit
def set_up_blocks(A: Spread) -> tuple[ShardedCSR, jax.Array]:
    return A.entries._factor_diagonal_blocks(functools.partial(_factor, definite=False))


def apply_blocks(factors: ShardedCSR, r: jax.Array) -> jax.Array:
    return factors._solve_by_blocks(apply, r)
