"""Vector and matrix norms."""

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Axes, as_axes
from jsparse._core.array import SparseArray
from jsparse._core.bsr import as_sparse
from jsparse._core.values import astype
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.segments import accumulator
from jsparse._ops import reductions
from jsparse._ops.elementwise import unary
from jsparse._ops.reductions.along_axes import root_of_powers


def norm(x: SparseArray, ord: float | str | None = None, axis: Axes = None) -> jax.Array:
    """A norm as in `numpy.linalg.norm`, as a dense array.

    Args:
      x: A sparse array.
      ord: For a matrix, `"fro"`, 1, -1, `inf` or `-inf`. For vectors, any number. By default, the
        root of the sum of squares.
      axis: One axis for vectors, or two for matrices. By default, all.

    Returns:
      A real float array, with the axes of `x` that are not in `axis`. It is NaN if `x` has failed.

    Raises:
      ValueError: `ord` does not suit the number of axes, as 2 and `"nuc"` do not suit a matrix.

    Examples:
      >>> js.linalg.norm(js.asarray([[3., 0.], [0., -4.]]))
      Array(5., dtype=float32)
    """
    x = as_sparse("norm", x)
    axes = as_axes("norm", axis, x.ndim)
    inexact = jnp.result_type(x.dtype, 1.0)
    dtype = jnp.finfo(inexact).dtype
    sizes = unary.abs(astype(x, accumulator(inexact)))
    if ord is None or (ord in ("fro", "f") and len(axes) == 2):
        result = root_of_powers(sizes, axes, 2)
    elif len(axes) == 2 and not isinstance(ord, str) and abs(ord) in (1, jnp.inf):
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        sums = reductions.sum(sizes, summed, sparse=True)
        if compared > summed:
            compared -= 1
        result = reductions.max(sums, compared) if ord > 0 else reductions.min(sums, compared)
    elif len(axes) != 1 or isinstance(ord, str):
        raise ValueError(
            f"norm: ord={ord!r} does not suit {len(axes)} axes. A matrix takes 'fro', 1, -1, inf or -inf, "
            "and vectors take a number."
        )
    elif abs(ord) == jnp.inf:
        result = reductions.max(sizes, axes) if ord > 0 else reductions.min(sizes, axes)
    elif ord == 0:
        result = poison(reductions.count_nonzero(sizes, axes).astype(dtype), x.ok.all())
    else:
        result = root_of_powers(sizes, axes, float(ord))
    return result.astype(dtype)
