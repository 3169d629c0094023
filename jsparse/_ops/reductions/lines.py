"""Sums along the lines of one member of a batch, which stay accurate however long those are."""

import jax

from jsparse._core.array import SparseArray
from jsparse._core.coordinates import Numbering
from jsparse._kernels.products.dense_product import BY_ROW, DenseProduct
from jsparse._ops.reductions.reducers import Groups


def lines_along(x: SparseArray, axis: int) -> Groups:
    """The entries, grouped by their place along every sparse axis but `axis`."""
    others = [i for i in range(x.sparse_ndim) if i != axis]
    coords = x._coords()
    sizes = tuple(x._shape[i] for i in others)
    numbering = Numbering(sizes, ([coords[i] for i in others], x._mask()))
    return Groups(numbering.numbers[0], numbering.size, x._shape[axis])


def weighted_sums(x: SparseArray, weights: jax.Array, dense: jax.Array) -> jax.Array:
    """`x @ dense` with `weights` for the values of a row-major `x`. For CSC it is `x.T @ dense`."""
    return DenseProduct(BY_ROW, careful=True).promoting(x._kernel_pattern, weights, dense, x._ok())
