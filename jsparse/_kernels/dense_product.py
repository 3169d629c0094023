"""Sparse @ dense, its transpose and the sampled product."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu, cusparse
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.poison import poison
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
    column_major: bool = False  # Whether `by_row` and `by_column` are transposed.

    def shapes(self, pattern: Pattern, v: Type) -> list[Shape]:
        pattern.check(matrix=True)
        if v.ndim not in (1 + self.column_major, 2):
            raise ValueError(f"a dense factor of shape {v.shape} is not a matrix.")
        dense = [
            (*v.shape[:1], n) if self.column_major else (n, *v.shape[1:]) for n in pattern.shape
        ]
        return [(pattern.capacity,), *dense]

    def column_axis(self, pattern: Pattern, u: Any, v: Any, ok: Any) -> int | None:
        return (
            1 - self.column_major if v.ndim == 2 and v.shape[1 - self.column_major] != 1 else None
        )

    def batch_form(self, operands: Any, axes: Any) -> BatchForm | None:
        """A batch of dense operands is one operand with more columns."""
        axis, rank = axes[2], operands[2].ndim - 1
        if self.wanted == VALUES or axis is None or len(jax.tree.leaves(axes)) > 1:
            return None
        # Batched vectors stay as they lie, so that nothing needs transposing.
        column_major = self.column_major or (rank == 1 and axis == 0)

        def folded(pattern: Pattern, values: jax.Array, v: jax.Array, ok: jax.Array) -> jax.Array:
            kernel, v = (
                dataclasses.replace(self, column_major=column_major),
                jnp.moveaxis(v, axis, 1 - column_major),
            )
            if column_major:
                out = kernel(pattern, values, jax.lax.collapse(v, 0, rank), ok)
                return out.reshape(*v.shape[:-1], out.shape[1])
            out = kernel(pattern, values, jax.lax.collapse(v, 1), ok)
            return out.reshape(len(out), *v.shape[1:])

        return folded, [1 - column_major]

    def _by_columns(self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: Any) -> jax.Array:
        """The kernel for dense arrays that are vectors or transposed, from that for matrices."""
        kernel, columns = dataclasses.replace(self, column_major=False), jnp.atleast_2d(v).T
        if self.wanted == VALUES:
            return kernel(pattern, jnp.atleast_2d(u).T, columns, ok)
        out = kernel(pattern, u, columns, ok)
        return out.T if self.column_major else out[:, 0]

    def call_cpu(self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: Any, result: Type) -> Any:
        if v.ndim == 1 or (self.column_major and (self.wanted == VALUES or len(v) == 1)):
            return self._by_columns(pattern, u, v, ok)
        swapped = self.wanted == BY_ROW and not self.in_order
        kernel = ("sampled", "product", "transposed_product")[self.wanted + swapped]
        kernel += "_across" * self.column_major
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

    def on_cusparse(self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: jax.Array) -> Any:
        plain = self.wanted != VALUES and self.in_order and not self.column_major
        typed = pattern.dtype == jnp.int32 and u.dtype in cpu.INEXACT
        if not (plain and typed and all((*pattern.shape, u.size, v.size))):
            return None
        rows = pattern.in_layout(compressed=True)
        return poison(cusparse.product(rows, u, v, transposed=self.wanted == BY_COLUMN), ok)

    def product(self, pattern: Pattern, u: Any, v: Any, shape: Shape, *, parallel: bool) -> Any:
        if v.ndim == 1 or self.column_major:
            return self._by_columns(pattern, u, v, True)
        wanted, capacity, (rows, columns) = self.wanted, pattern.capacity, pattern.coords()
        if wanted == BY_COLUMN:
            rows, columns = columns, rows
        m = len(u) if wanted == VALUES else shape[0]
        stored = (rows >= 0) & (rows < m) & (columns >= 0) & (columns < len(v))
        rows = jnp.where(stored, rows, m)

        def sample(pair: tuple[jax.Array, jax.Array]) -> jax.Array:
            rows, columns = pair
            return masked(rows < m, (take(u, rows) * take(v, columns)).sum(-1, dtype=u.dtype))

        def add(out: jax.Array, rows: Any, columns: Any, values: jax.Array) -> jax.Array:
            terms, ordered = values[:, None] * take(v, columns), wanted == BY_ROW and self.in_order
            return scatter(out, rows, terms, "add", indices_are_sorted=ordered)

        size = chunk_size(capacity, v.shape[1], parallel)
        if wanted != VALUES:
            return fold_chunks(add, jnp.zeros(shape, u.dtype), (rows, columns, u), size)
        pairs = (rows, columns)
        return sample(pairs) if size == capacity else jax.lax.map(sample, pairs, batch_size=size)


def chunk_size(entries: int, width: int, parallel: bool) -> int:
    """How many entries to take at a time, if each makes `width` terms.

    XLA stores the terms on a CPU. On an accelerator it fuses them away, so all go at once.
    """
    width = 64 if jax.export.is_symbolic_dim(width) else width
    return max(1, entries if parallel or width <= 1 else min(entries, CHUNK // width))


def fold_chunks(
    step: Callable[..., jax.Array], out: jax.Array, arrays: Sequence[jax.Array], size: int
) -> jax.Array:
    """Fold `step(out, *chunks)` over `arrays`, `size` entries at a time."""
    if size >= len(arrays[0]):
        return step(out, *arrays)
    whole = len(arrays[0]) // size * size
    chunks = [x[:whole].reshape(-1, size) for x in arrays]
    out = jax.lax.scan(lambda out, chunk: (step(out, *chunk), None), out, chunks)[0]
    return step(out, *(x[whole:] for x in arrays))
