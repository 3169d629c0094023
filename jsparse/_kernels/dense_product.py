"""Sparse @ dense, its transpose and the sampled product."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.forms import Folded, Form, Shape
from jsparse._kernels.index import compress, expand
from jsparse._kernels.segments import masked, scatter, take

VALUES, BY_ROW, BY_COLUMN = range(3)

# Elements in a temporary of a portable product.
CHUNK = 1 << 18


@dataclasses.dataclass(frozen=True)
class DenseProduct(Form):
    """The sum of `values[p] * by_row[row[p]] . by_column[column[p]]`.

    The pattern is `(indptr, indices)` or `(pairs,)`. Pairs out of range are padding.
    The dense arrays are matrices, or vectors.
    """

    in_order: bool = True  # Whether pairs are sorted by row, with the padding last.
    across: bool = False  # Whether `by_row` and `by_column` are transposed.

    def folded(self, wanted: int, shape: Shape, v: jax.Array, axis: int) -> Folded | None:
        if wanted == VALUES:
            return None
        size, rank = v.shape[axis], len(shape)
        # Batched vectors stay as they lie, so that nothing needs transposing.
        across = self.across or (rank == 1 and axis < v.ndim - 1)
        length, k = (shape[0], 1) if rank == 1 else shape[::-1] if across else shape
        v = jnp.moveaxis(v, axis, -rank - across)
        batch, form = v.shape[: -rank - 1], dataclasses.replace(self, across=across)
        if across:
            return Folded(form, (size * k, length), v.reshape(*batch, size * k, v.shape[-1]), 0)
        return Folded(form, (length, size * k), v.reshape(*batch, v.shape[-rank - 1], size * k), 1)

    def _as_columns(
        self,
        run: Callable[..., jax.Array],
        wanted: int,
        shape: Shape,
        pattern: Any,
        u: jax.Array,
        v: jax.Array,
        *rest: Any,
    ) -> jax.Array:
        """`run`, for dense arrays that are vectors or transposed."""

        def columns(x: jax.Array) -> jax.Array:
            return jnp.atleast_2d(x).T

        form = dataclasses.replace(self, across=False)
        if wanted == VALUES:
            return run(form, wanted, shape, pattern, columns(u), columns(v), *rest)
        v = columns(v)
        return run(form, wanted, (shape[-1], v.shape[1]), pattern, u, v, *rest).T.reshape(shape)

    def native(
        self, wanted: int, shape: Shape, pattern: Any, u: jax.Array, v: jax.Array, ok: jax.Array
    ) -> jax.Array:
        if v.ndim == 1 or (self.across and (wanted == VALUES or len(v) == 1)):
            return self._as_columns(DenseProduct.native, wanted, shape, pattern, u, v, ok)
        kernel, swapped = ("sampled", "gather", "scatter")[wanted], False
        if wanted == BY_ROW and len(pattern) == 1:
            length, k = shape[::-1] if self.across else shape
            if self.in_order and k > 1:
                pattern = (compress(pattern[0][:, 0], length), pattern[0][:, 1])
            else:
                kernel, swapped = "scatter", True
        kernel += "_across" * self.across
        options = [swapped, self.in_order]
        return cpu.call(kernel, [(shape, u.dtype)], *pattern, u, v, options=options, ok=ok)[0]

    def portable(
        self, wanted: int, shape: Shape, pattern: Any, u: jax.Array, v: jax.Array
    ) -> jax.Array:
        if v.ndim == 1 or self.across:
            return self._as_columns(DenseProduct.portable, wanted, shape, pattern, u, v)
        capacity = len(pattern[-1])
        rows, columns = (
            (expand(pattern[0], capacity), pattern[1]) if len(pattern) == 2 else pattern[0].T
        )
        if wanted == BY_COLUMN:
            rows, columns = columns, rows
        m = len(u) if wanted == VALUES else shape[0]
        stored = (rows >= 0) & (rows < m) & (columns >= 0) & (columns < len(v))
        rows = jnp.where(stored, rows, m)

        def sample(rows: jax.Array, columns: jax.Array) -> jax.Array:
            return masked(rows < m, (take(u, rows) * take(v, columns)).sum(dtype=u.dtype))

        def add(
            out: jax.Array, rows: jax.Array, columns: jax.Array, values: jax.Array
        ) -> jax.Array:
            return scatter(out, rows, values[:, None] * take(v, columns), "add")

        if wanted != VALUES:
            return fold_chunks(add, jnp.zeros(shape, u.dtype), (rows, columns, u), v.shape[1])
        size = _chunk_size(capacity, v.shape[1])
        return jax.lax.map(lambda pair: sample(*pair), (rows, columns), batch_size=size)


def _chunk_size(entries: int, width: int) -> int:
    return max(1, min(entries, CHUNK // width) if width > 1 else entries)


def fold_chunks(
    step: Callable[..., jax.Array], out: jax.Array, arrays: Sequence[jax.Array], width: int
) -> jax.Array:
    """Fold `step(out, *chunks)` over `arrays`, in chunks that stay small when `width` times as wide."""
    size = _chunk_size(len(arrays[0]), width)
    whole = len(arrays[0]) // size * size
    chunks = [x[:whole].reshape(-1, size) for x in arrays]
    out = jax.lax.scan(lambda out, chunk: (step(out, *chunk), None), out, chunks)[0]
    return step(out, *(x[whole:] for x in arrays))
