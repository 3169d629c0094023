"""`svds` and `pca`, through the eigenvectors of the smaller Gram matrix."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jsparse._core.arguments import as_size
from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit
from jsparse._core.convert import to_format
from jsparse._kernels.gram import Gram
from jsparse._kernels.poison import guard, poison
from jsparse._kernels.segments import with_derivative_of
from jsparse.linalg._eigsh import Outcome, as_count, find_eigenpairs
from jsparse.linalg._linear import (
    adjoint_times,
    as_matrix,
    dot,
    gain_of,
    length,
    over,
    times,
)
from jsparse.linalg._system import as_tolerance, in_dtype, raise_unless, with_alarm, working_dtype


def _centred(x: jax.Array) -> jax.Array:
    return x - x.mean(0, keepdims=True)


# Taking the mean out of each column of a matrix takes it out of each product.
def _forward(A: Any, center: bool, x: jax.Array) -> jax.Array:
    return _centred(times(A, x)) if center else times(A, x)


def _backward(A: Any, center: bool, y: jax.Array) -> jax.Array:
    return adjoint_times(A, _centred(y) if center else y)


def _column_means(A: Any) -> jax.Array:
    return adjoint_times(A, jnp.ones(A.shape[0], A.dtype)).conj() / A.shape[0]


def _gram(A: Any, gain: jax.Array, center: bool) -> Any:
    """The smaller Gram matrix of `A / gain`, as an operator."""
    is_tall, mean = A.shape[0] >= A.shape[1], _column_means(A) if center else None
    there, back = (_forward, _backward) if is_tall else (_backward, _forward)

    def by_products(A: Any, gain: jax.Array, x: jax.Array) -> jax.Array:
        return back(A, center, there(A, center, x / gain)) / gain

    if not isinstance(A, SparseArray):
        return Partial(by_products, A, gain)

    def in_one_pass(A: Any, gain: jax.Array, mean: Any, x: jax.Array) -> jax.Array:
        if x.ndim == 2:
            return by_products(A, gain, x)
        x, zero = poison(x / gain, A._ok()), jnp.zeros((), x.dtype)
        if not is_tall:
            x = _centred(x) if center else x
            z = Gram()(A._kernel_pattern, A.values, x.conj(), zero)[1].conj()
            return (_centred(z) if center else z) / gain
        y, z = Gram()(A._kernel_pattern, A.values, x, dot(mean, x) if center else zero)
        return (z - mean.conj() * y.sum() if center else z) / gain

    return Partial(in_one_pass, to_format(A, "csr" if is_tall else "csc"), gain, mean)


def _triplets(A: Any, key: Any, tol: Any, *, k: int, center: bool, maxiter: int | None) -> Any:
    """Under `batched_jit`, `U`, `s`, `V` and an `Outcome`."""
    is_tall, size = A.shape[0] >= A.shape[1], min(A.shape)
    gain = gain_of(A, A.shape[1], A.dtype)
    operator = _gram(A, gain.astype(A.dtype), center)
    start = jnp.zeros(size, A.dtype) if key is None else jax.random.normal(key, (size,), A.dtype)
    w, V, outcome = find_eigenpairs(
        operator, None, start, tol=tol, k=k, which="LA", maxiter=maxiter
    )
    images = (_forward if is_tall else _backward)(guard(A, outcome == Outcome.FOUND), center, V)
    sizes = length(jax.lax.stop_gradient(images))
    order = jnp.argsort(-sizes)
    images, V = images[:, order], V[:, order]
    # QR gives orthonormal columns even where a singular value is zero.
    Q, R = jnp.linalg.qr(jax.lax.stop_gradient(images))
    signs = jnp.where(R.diagonal() == 0, 1, jnp.sign(R.diagonal()))
    # The lengths are the more accurate, but the eigenvalues have derivatives that need no solve.
    roots = jnp.where(w > 0, jnp.sqrt(jnp.where(w > 0, w, 1)), 0)
    s = with_derivative_of(sizes[order], gain * roots[order])
    U = with_derivative_of(Q * signs[None], over(images, s[None]))
    return (U, s, V, outcome) if is_tall else (V, s, U, outcome)


_svds = batched_jit(_triplets)


def _cause(outcomes: Any) -> str:
    if outcomes.max() == Outcome.NOT_CONVERGED:
        return "the iteration did not converge. Raise maxiter or tol"
    return "rounding swamps the products with A. Use float64"


def svds(
    A: Any, k: int = 6, *, tol: Any = None, maxiter: int | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The largest singular values, with their vectors.

    They come from the eigenvectors of `A^H A` or `A A^H`, so a value below `sqrt(eps)` of the
    largest is known only to be that small.

    Args:
      A: A matrix, a batch of them, or a `ShardedCSR`.
      k: How many, up to the smaller side.
      tol: As for `eigsh`.
      maxiter: As for `eigsh`.

    Returns:
      `(U, s, Vh)`, with `s` descending. `U * s @ Vh` is the nearest matrix of rank `k`.

    Raises:
      numpy.linalg.LinAlgError: `A` is concrete, and not finite or the iteration failed. If it is traced,
        the results are NaN.

    Examples:
      >>> js.linalg.svds(js.asarray([[3., 0., 0.], [0., 0., -4.]]), 2)[1].round(4)
      Array([4., 3.], dtype=float32)
    """
    op = "svds"
    A = as_matrix(op, A)
    dtype, k = jnp.result_type(A.dtype, 1.0), as_count(op, k, min(A.shape[-2:]))
    U, s, V, outcome = _svds(
        with_alarm(op, in_dtype(A, working_dtype(dtype))),
        None,
        None if tol is None else as_tolerance(op, "tol", tol),
        k=k,
        center=False,
        maxiter=None if maxiter is None else as_size(op, "maxiter", maxiter),
    )
    raise_unless(op, outcome == Outcome.FOUND, A, _cause, outcome)
    return U.astype(dtype), s.astype(jnp.finfo(dtype).dtype), V.conj().mT.astype(dtype)


class PrincipalComponents(NamedTuple):
    scores: jax.Array
    components: jax.Array
    explained_variance: jax.Array
    mean: jax.Array


jax.export.register_namedtuple_serialization(
    PrincipalComponents, serialized_name="jsparse.PrincipalComponents"
)


@batched_jit
def _pca(A: Any, key: Any, *, k: int, center: bool, dtype: Any) -> tuple[Any, jax.Array]:
    m, n = A.shape
    # The variances are then exact to rounding.
    tol = jnp.asarray(jnp.finfo(A.dtype).eps ** 0.5)
    U, s, V, outcome = _triplets(A, key, tol, k=k, center=center, maxiter=None)
    largest = jnp.take_along_axis(V, abs(V).argmax(0)[None], 0)
    turns = largest.conj() / abs(largest).astype(A.dtype)
    mean = _column_means(A) if center else jnp.zeros(n, A.dtype)
    result = PrincipalComponents(
        (U * turns * s[None].astype(A.dtype)).astype(dtype),
        (V * turns).conj().T.astype(dtype),
        (s**2 / max(m - 1, 1)).astype(jnp.finfo(dtype).dtype),
        mean.astype(dtype),
    )
    return result, outcome


def pca(A: Any, k: int, *, center: bool = True, key: Any = None) -> PrincipalComponents:
    """The first principal components of the rows of `A`, which is centred without being made dense.

    Args:
      A: A matrix with a sample in each row, a batch of them, or a `ShardedCSR`.
      k: How many, up to the smaller side.
      center: Whether to take out each column's mean.
      key: Chooses the start vector, which changes the result only within its tolerance.

    Returns:
      A named tuple, with scikit-learn's meanings and signs: `scores` of shape `(samples, k)`,
      `components` of shape `(k, features)`, `explained_variance`, and the `mean` that was taken out.

    Raises:
      numpy.linalg.LinAlgError: As for `svds`.

    Examples:
      >>> js.linalg.pca(js.asarray([[0., 1.], [2., 1.], [4., 1.]]), 1).explained_variance.round(4)
      Array([4.], dtype=float32)
    """
    op = "pca"
    A = as_matrix(op, A)
    dtype, k = jnp.result_type(A.dtype, 1.0), as_count(op, k, min(A.shape[-2:]))
    wide = with_alarm(op, in_dtype(A, working_dtype(dtype)))
    result, outcome = _pca(wide, key, k=k, center=bool(center), dtype=dtype)
    raise_unless(op, outcome == Outcome.FOUND, A, _cause, outcome)
    return result
