"""Sparse @ dense, its transpose and the sampled product."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.forms import Form, Shape
from jsparse._kernels.index import compress, expand
from jsparse._kernels.segments import masked, scatter, take

VALUES, BY_ROW, BY_COLUMN = range(3)

# Elements in a temporary of a portable product.
CHUNK = 1 << 18


@dataclasses.dataclass(frozen=True)
class DenseProduct(Form):
    """The sum of `values[p] * by_row[row[p]] . by_column[column[p]]`.

    The pattern is `(indptr, indices)` or `(pairs,)`. Pairs out of range are padding.
    """

    in_order: bool = True  # Whether pairs are sorted by row, with the padding last.

    def has_columns(self, wanted: int) -> bool:
        return wanted != VALUES

    def native(
        self, wanted: int, shape: Shape, pattern: Any, u: jax.Array, v: jax.Array, ok: jax.Array
    ) -> jax.Array:
        kernel, swapped = ("sampled", "gather", "scatter")[wanted], False
        if wanted == BY_ROW and len(pattern) == 1:
            if self.in_order and shape[1] > 1:
                pattern = (compress(pattern[0][:, 0], shape[0]), pattern[0][:, 1])
            else:
                kernel, swapped = "scatter", True
        options = [swapped, self.in_order]
        return cpu.call(kernel, [(shape, u.dtype)], *pattern, u, v, options=options, ok=ok)[0]

    def portable(
        self, wanted: int, shape: Shape, pattern: Any, u: jax.Array, v: jax.Array
    ) -> jax.Array:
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
            return masked(rows < m, (take(u, rows) * take(v, columns)).sum(1, dtype=u.dtype))

        def add(out: jax.Array, chunk: Any) -> tuple[jax.Array, None]:
            rows, columns, values = chunk
            return scatter(out, rows, values[:, None] * take(v, columns), "add"), None

        size = max(1, min(capacity, CHUNK // v.shape[1]) if v.shape[1] > 1 else capacity)
        whole = capacity // size * size
        arrays = (rows, columns) if wanted == VALUES else (rows, columns, u)
        chunks = tuple(x[:whole].reshape(-1, size) for x in arrays)
        rest = tuple(x[whole:] for x in arrays)
        if wanted == VALUES:
            return jnp.concatenate(
                [jax.lax.map(lambda c: sample(*c), chunks).ravel(), sample(*rest)]
            )
        return add(jax.lax.scan(add, jnp.zeros(shape, u.dtype), chunks)[0], rest)[0]
