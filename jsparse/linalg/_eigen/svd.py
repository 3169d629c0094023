"""`svds` and `pca`, through the eigenvectors of the smaller Gram matrix."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jsparse._core.arguments import as_size
from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit_of_trees
from jsparse._core.convert import to_format
from jsparse._kernels.products.gram import Gram
from jsparse._kernels.runtime.poison import guard, poison
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse._kernels.vectors.dense import Linear, dot, length, safe_divide
from jsparse._ops import reductions
from jsparse.linalg._arguments import MatrixLike, as_matrix, as_tolerance, widened
from jsparse.linalg._eigen.arguments import as_count
from jsparse.linalg._eigen.problem import Outcome, find_eigenpairs, is_found
from jsparse.linalg._errors import check_gradients, raise_unless
from jsparse.linalg._operator import Function, Identity, Matrix, Whole, gain_of

_Given = jax.Array | None
# If lines have this many entries, reading the matrix once beats reading two copies in a better layout.
_LONG_LINE = 64


def _centred(x: jax.Array) -> jax.Array:
    return x - x.mean(0, keepdims=True)


# Taking the mean out of each column of a matrix takes it out of each product.
def _forward(A: Matrix, center: bool, x: jax.Array) -> jax.Array:
    return _centred(A.times(x)) if center else A.times(x)


def _backward(A: Matrix, center: bool, y: jax.Array) -> jax.Array:
    return A.adjoint_times(_centred(y) if center else y)


def _column_means(A: Matrix) -> jax.Array:
    return A.placed(reductions.sum(A.entries, 0)) / A.shape[0]


def _without_offsets(A: Matrix) -> tuple[Matrix, jax.Array]:
    """`A` with their means taken out of the columns that store every row, and those means.

    Only such a column can be far from 0 beside its spread, and then centring its products would cancel.
    """
    values = A.entries.values
    counts = reductions.sum(A.with_values(jnp.ones(values.shape, jnp.int32)).entries, 0)
    offsets = jnp.where(A.placed(counts) == A.shape[0], _column_means(jax.lax.stop_gradient(A)), 0)
    at_slots = A.with_values(jnp.ones_like(values)).times_diagonal(offsets)
    return A.with_values(values - at_slots.entries.values), offsets


def _gram(A: Matrix, gain: jax.Array, center: bool) -> Linear:
    """The product with the smaller Gram matrix of `A / gain`, as a pytree."""
    is_tall = A.shape[0] >= A.shape[1]
    mean = _column_means(A) if center else None
    there, back = (_forward, _backward) if is_tall else (_backward, _forward)

    def by_products(A: Matrix, gain: jax.Array, x: jax.Array) -> jax.Array:
        return back(A, center, there(A, center, x / gain)) / gain

    if not isinstance(A, Whole) or A.copies or A.entries.capacity < _LONG_LINE * max(A.shape):
        return Partial(by_products, A.for_loop().for_loop(transposed=True), gain)

    def in_one_pass(A: SparseArray, gain: jax.Array, mean: jax.Array, x: jax.Array) -> jax.Array:
        if x.ndim == 2:
            return by_products(Whole(A), gain, x)
        x = poison(x / gain, A._ok())
        gram = functools.partial(Gram(), A._kernel_pattern, A.values)
        zero = jnp.zeros((), x.dtype)
        if is_tall:
            y, z = gram(x, dot(mean, x) if center else zero)
            return (z - mean.conj() * y.sum() if center else z) / gain
        _, z = gram((_centred(x) if center else x).conj(), zero)
        return (_centred(z) if center else z).conj() / gain

    return Partial(in_one_pass, to_format(A.entries, "csr" if is_tall else "csc"), gain, mean)


def _triplets(
    A: Matrix, key: _Given, tol: _Given, *, k: int, center: bool, maxiter: int | None
) -> tuple[jax.Array, ...]:
    """For one member of a batch, `U`, `s`, `V` and an `Outcome`."""
    is_tall, size = A.shape[0] >= A.shape[1], min(A.shape)
    gain = gain_of(A)
    gram = Function(_gram(A, gain.astype(A.dtype), center), (size, size), A.dtype)
    start = jnp.zeros(size, A.dtype) if key is None else jax.random.normal(key, (size,), A.dtype)
    w, V, outcome = find_eigenpairs(
        gram,
        Identity.of(gram),
        start,
        tol=tol,
        k=k,
        which="LA",
        maxiter=maxiter,
        normwise=True,
        is_local=isinstance(A, Whole),
    )
    product = _forward if is_tall else _backward
    images = product(guard(A, outcome == Outcome.FOUND), center, V)
    sizes = length(jax.lax.stop_gradient(images))
    order = jnp.argsort(-sizes)
    images, V = images[:, order], V[:, order]
    # QR gives orthonormal columns even where a singular value is zero.
    Q, R = jnp.linalg.qr(jax.lax.stop_gradient(images))
    signs = jnp.where(R.diagonal() == 0, 1, jnp.sign(R.diagonal()))
    # The lengths are the more accurate, but the eigenvalues have derivatives that need no solve.
    roots = jnp.where(w > 0, jnp.sqrt(jnp.where(w > 0, w, 1)), 0)
    s = with_derivative_of(sizes[order], gain * roots[order])
    U = with_derivative_of(Q * signs[None], safe_divide(images, s[None]))
    return (U, s, V, outcome) if is_tall else (V, s, U, outcome)


_svds = batched_jit_of_trees(_triplets)


def _as_problem(op: str, A: MatrixLike, k: int) -> tuple[Matrix, int, np.dtype]:
    """The matrix in a dtype to work in, the count, and the dtype of the results."""
    matrix = as_matrix(op, A)
    wide = check_gradients(op, widened(matrix, matrix.dtype))
    return wide, as_count(op, k, min(matrix.shape[-2:])), jnp.result_type(matrix.dtype, 1.0)


def _cause(outcomes: np.ndarray) -> str:
    if outcomes.max() == Outcome.NOT_CONVERGED:
        return "the iteration did not converge. Raise maxiter or tol"
    return "rounding swamps the products with A. Use float64"


def svds(
    A: MatrixLike, k: int = 6, *, tol: ArrayLike | None = None, maxiter: int | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The largest singular values, with their vectors.

    They come from the eigenvectors of `A^H A` or `A A^H`, so a value below `sqrt(eps)` of the
    largest is known only to be that small.

    Args:
      A: A matrix, a batch of them, or a `ShardedCSR`.
      k: How many, up to the smaller side.
      tol: The residual of the Gram matrix, relative to its eigenvalue. By default, `eps ** 0.75`.
      maxiter: The most restarts of Lanczos. By default, 10 times the smaller side.

    Returns:
      `(U, s, Vh)`, of shapes `(*batch, m, k)`, `(*batch, k)` and `(*batch, k, n)`, with `s` real and
      descending. `U * s @ Vh` is the nearest matrix of rank `k`.

    Raises:
      numpy.linalg.LinAlgError: `A` is not a matrix. Or it is concrete, and not finite or the iteration
        failed. If it is traced, the results are NaN.
      ValueError: `k` is out of range, or `tol` or `maxiter` is negative.

    Examples:
      >>> js.linalg.svds(js.asarray([[3., 0., 0.], [0., 0., -4.]]), 2)[1].round(4)
      Array([4., 3.], dtype=float32)
    """
    op = "svds"
    matrix, k, dtype = _as_problem(op, A, k)
    tol = None if tol is None else as_tolerance(op, "tol", tol)
    maxiter = None if maxiter is None else as_size(op, "maxiter", maxiter)
    U, s, V, outcome = _svds(matrix, None, tol, k=k, center=False, maxiter=maxiter)
    raise_unless(op, is_found(outcome), matrix, _cause, outcome)
    return U.astype(dtype), s.astype(jnp.finfo(dtype).dtype), V.conj().mT.astype(dtype)


class PrincipalComponents(NamedTuple):
    """What `pca` returns. A batch of matrices adds its axes in front of each field.

    Attributes:
      scores: The samples along the components, of shape `(samples, k)`.
      components: Orthonormal rows, of shape `(k, features)`. The largest entry of each is positive.
      explained_variance: The variance along each component, descending, of shape `(k,)`.
      mean: What was taken out of each column, of shape `(features,)`. It is zero without `center`.
    """

    scores: jax.Array
    components: jax.Array
    explained_variance: jax.Array
    mean: jax.Array


jax.export.register_namedtuple_serialization(
    PrincipalComponents, serialized_name="jsparse.PrincipalComponents"
)


@batched_jit_of_trees
def _pca(
    A: Matrix, key: jax.Array | None, *, k: int, center: bool, dtype: np.dtype
) -> tuple[PrincipalComponents, jax.Array]:
    m, n = A.shape
    A, mean = _without_offsets(A) if center else (A, jnp.zeros(n, A.dtype))
    # The variances are then exact to rounding.
    tol = jnp.asarray(jnp.finfo(A.dtype).eps ** 0.5)
    U, s, V, outcome = _triplets(A, key, tol, k=k, center=center, maxiter=None)
    largest = jnp.take_along_axis(V, abs(V).argmax(0)[None], 0)
    signs = largest.conj() / abs(largest).astype(A.dtype)
    if center:
        mean += _column_means(A)
    result = PrincipalComponents(
        scores=(U * signs * s[None].astype(A.dtype)).astype(dtype),
        components=(V * signs).conj().T.astype(dtype),
        explained_variance=(s**2 / max(m - 1, 1)).astype(jnp.finfo(dtype).dtype),
        mean=mean.astype(dtype),
    )
    return result, outcome


def pca(
    A: MatrixLike, k: int, *, center: bool = True, key: jax.Array | None = None
) -> PrincipalComponents:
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
      numpy.linalg.LinAlgError: `A` is not a matrix. Or it is concrete, and not finite or the iteration
        failed. If it is traced, the results are NaN.
      ValueError: `k` is out of range.

    Examples:
      >>> js.linalg.pca(js.asarray([[0., 1.], [2., 1.], [4., 1.]]), 1).explained_variance.round(4)
      Array([4.], dtype=float32)
    """
    op = "pca"
    matrix, k, dtype = _as_problem(op, A, k)
    result, outcome = _pca(matrix, key, k=k, center=bool(center), dtype=dtype)
    raise_unless(op, is_found(outcome), matrix, _cause, outcome)
    return result
