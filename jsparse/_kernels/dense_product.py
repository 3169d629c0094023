"""Sparse @ dense, its transpose and the sampled product."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.segments import masked, scatter, take
from jsparse._kernels.table import BatchForm, Shape, Type
from jsparse._kernels.trilinear import Trilinear

VALUES, BY_ROW, BY_COLUMN = range(3)

# Elements in a temporary of the reference form.
CHUNK = 1 << 18


@dataclasses.dataclass(frozen=True)
class DenseProduct(Trilinear, name="dense_product"):
    """The sum of `values[p] * by_row[row[p]] . by_column[column[p]]` over a matrix's pattern.

    The dense arrays are matrices, or vectors. A position may repeat.
    """

    in_order: bool = True  # If not, COO's pairs may come in any order, with padding anywhere.
    across: bool = False  # Whether `by_row` and `by_column` are transposed.

    def shapes(self, pattern: Pattern, v: Type) -> list[Shape]:
        pattern.check(matrix=True)
        if v.ndim not in (1 + self.across, 2):
            raise ValueError(f"a dense factor of shape {v.shape} is not a matrix.")
        dense = [(*v.shape[:1], n) if self.across else (n, *v.shape[1:]) for n in pattern.shape]
        return [(pattern.capacity,), *dense]

    def batch_form(self, operands: Any, axes: Any) -> BatchForm | None:
        """A batch of dense operands is one operand with more columns."""
        axis, rank = axes[2], operands[2].ndim - 1
        if self.wanted == VALUES or axis is None or len(jax.tree.leaves(axes)) > 1:
            return None
        # Batched vectors stay as they lie, so that nothing needs transposing.
        across = self.across or (rank == 1 and axis == 0)

        def folded(pattern: Pattern, values: jax.Array, v: jax.Array, ok: jax.Array) -> jax.Array:
            kernel, v = dataclasses.replace(self, across=across), jnp.moveaxis(v, axis, 1 - across)
            if across:
                out = kernel(pattern, values, jax.lax.collapse(v, 0, rank), ok)
                return out.reshape(*v.shape[:-1], out.shape[1])
            out = kernel(pattern, values, jax.lax.collapse(v, 1), ok)
            return out.reshape(len(out), *v.shape[1:])

        return folded, [1 - across]

    def _by_columns(self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: Any) -> jax.Array:
        """The kernel for dense arrays that are vectors or transposed, from that for matrices."""
        kernel, columns = dataclasses.replace(self, across=False), jnp.atleast_2d(v).T
        if self.wanted == VALUES:
            return kernel(pattern, jnp.atleast_2d(u).T, columns, ok)
        out = kernel(pattern, u, columns, ok)
        return out.T if self.across else out[:, 0]

    def call_cpu(self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: Any, result: Type) -> Any:
        if v.ndim == 1 or (self.across and (self.wanted == VALUES or len(v) == 1)):
            return self._by_columns(pattern, u, v, ok)
        swapped = self.wanted == BY_ROW and not self.in_order
        kernel = ("sampled", "product", "transposed_product")[self.wanted + swapped]
        kernel += "_across" * self.across
        if (
            kernel == "product"
            and u.dtype == jnp.bfloat16
            and v.shape[1] >= 8
            and v.shape[1] % 2 == 0
        ):
            kernel = "product_bfloat16"
        elif u.dtype not in cpu.INEXACT:
            return None
        options = [swapped, self.in_order]
        return cpu.call(kernel, [result], *pattern.for_cpu(), u, v, options=options, ok=ok)

    def product(self, pattern: Pattern, u: jax.Array, v: jax.Array, shape: Shape) -> jax.Array:
        if v.ndim == 1 or self.across:
            return self._by_columns(pattern, u, v, True)
        wanted, capacity, (rows, columns) = self.wanted, pattern.capacity, pattern.coords()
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
