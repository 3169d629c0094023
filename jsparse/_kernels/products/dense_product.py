"""Sparse @ dense, its transpose and the sampled product."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jsparse._kernels.products import cusparse
from jsparse._kernels.products.trilinear import Trilinear
from jsparse._kernels.reductions.sums import CutRows
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.segments import masked, scatter, take
from jsparse._kernels.runtime.table import (
    Arrays,
    Axis,
    BatchForm,
    Kernel,
    Shape,
    Shaped,
    Type,
    is_batched,
)
from jsparse._kernels.structure.pattern import Pattern

VALUES, BY_ROW, BY_COLUMN = range(3)
_CPU_KERNELS = {VALUES: "sampled", BY_ROW: "product", BY_COLUMN: "transposed_product"}

# The batch axes of a product's structure, of its two arrays and of `ok`.
ProductAxes = tuple[object, Axis, Axis, Axis]

# Elements in a temporary of the reference form.
CHUNK = 1 << 18
# The most terms that a `careful` product adds up in one plain sum.
_PIECE = 128


@dataclasses.dataclass(frozen=True)
class DenseProduct(Trilinear[Pattern], name="dense_product"):
    """The sum of `values[p] * by_row[row[p]] . by_column[column[p]]` over a matrix's pattern.

    The dense arrays are matrices, or vectors. A position may repeat.
    """

    in_order: bool = True  # If not, COO's pairs may come in any order, with padding anywhere.
    column_major: bool = False  # Whether `by_row` and `by_column` are transposed.
    # Whether every form adds up a long row in pieces, as the C++ does. It costs a copy of the result.
    careful: bool = False

    def shapes(self, pattern: Pattern, v: Type) -> list[Shape]:
        pattern.check(matrix=True)
        may_be_vector = not self.column_major
        if not (v.ndim == 2 or (v.ndim == 1 and may_be_vector)):
            raise ValueError(f"a dense factor of shape {v.shape} is not a matrix.")
        if self.column_major:
            dense: list[Shape] = [(v.shape[0], n) for n in pattern.shape]
        else:
            dense = [(n, *v.shape[1:]) for n in pattern.shape]
        return [(pattern.capacity,), *dense]

    def column_axis(self, pattern: Pattern, u: Shaped, v: Shaped, ok: Shaped) -> int | None:
        axis = 0 if self.column_major else 1
        return axis if v.ndim == 2 and v.shape[axis] != 1 else None

    def batch_form(
        self, operands: tuple[Pattern, Type, Type, Type], axes: ProductAxes
    ) -> BatchForm | None:
        """A batch of dense operands is one operand with more columns."""
        axis = lone_dense_axis(self, axes)
        return None if axis is None else folding(self, operands[-2], axis)

    def _via_matrices(
        self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: ArrayLike
    ) -> jax.Array:
        """The kernel for dense arrays that are vectors or transposed, from that for matrices."""
        kernel = dataclasses.replace(self, column_major=False)
        columns = jnp.atleast_2d(v).T
        if self.wanted == VALUES:
            return kernel(pattern, jnp.atleast_2d(u).T, columns, ok)
        out = kernel(pattern, u, columns, ok)
        return out.T if self.column_major else out[:, 0]

    def call_cpu(
        self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: jax.Array, result: Type
    ) -> Arrays | jax.Array | None:
        if v.ndim == 1 or (self.column_major and (self.wanted == VALUES or len(v) == 1)):
            return self._via_matrices(pattern, u, v, ok)
        # Pairs in no order are a transposed product, with their rows and columns swapped.
        swapped = self.wanted == BY_ROW and not self.in_order
        kernel = _CPU_KERNELS[BY_COLUMN if swapped else self.wanted]
        if self.column_major:
            kernel += "_column_major"
        if kernel == "product" and _suits_bfloat16_kernel(v):
            kernel = "product_bfloat16"
        elif u.dtype not in cpu.INEXACT:
            return None
        options = [swapped, self.in_order]
        return cpu.call(kernel, [result], *pattern.for_cpu(), u, v, options=options, ok=ok)

    @Form("cuda", opt_in="cusparse", exported=False, batched=False)
    def on_cusparse(
        self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: jax.Array
    ) -> jax.Array | None:
        is_plain_product = self.wanted != VALUES and self.in_order and not self.column_major
        has_dtypes = pattern.dtype == jnp.int32 and u.dtype in cpu.INEXACT
        if not (is_plain_product and has_dtypes and all((*pattern.shape, u.size, v.size))):
            return None
        rows = pattern.in_layout(compressed=True)
        return poison(cusparse.product(rows, u, v, transposed=self.wanted == BY_COLUMN), ok)

    def product(
        self, pattern: Pattern, u: jax.Array, v: jax.Array, shape: Shape, *, parallel: bool
    ) -> jax.Array:
        if v.ndim == 1 or self.column_major:
            return self._via_matrices(pattern, u, v, True)
        rows, columns = pattern.coords()
        if self.wanted == BY_COLUMN:
            rows, columns = columns, rows
        height = len(u) if self.wanted == VALUES else shape[0]
        stored = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < len(v))
        rows = jnp.where(stored, rows, height)
        rows_are_sorted = self.wanted == BY_ROW and self.in_order
        is_single = u.dtype in (jnp.float32, jnp.complex64)
        is_cut = self.careful and rows_are_sorted and is_single and pattern.capacity > _PIECE

        def sample(pair: tuple[jax.Array, jax.Array]) -> jax.Array:
            rows, columns = pair
            stored = rows < height
            terms = take(u, rows) * take(v, columns)
            return masked(stored, terms.sum(-1, dtype=u.dtype))

        def add(
            out: jax.Array, rows: jax.Array, columns: jax.Array, values: jax.Array
        ) -> jax.Array:
            terms = values[:, None] * take(v, columns)
            is_sorted = rows_are_sorted and not is_cut
            return scatter(out, rows, terms, "add", indices_are_sorted=is_sorted)

        size = chunk_size(pattern.capacity, v.shape[1], parallel=parallel)
        if is_cut:
            cut = CutRows.of(rows, height, _PIECE)
            zeros = jnp.zeros((height + len(cut.owners), shape[1]), u.dtype)
            return cut.joined(fold_chunks(add, zeros, (cut.targets, columns, u), size))
        if self.wanted != VALUES:
            return fold_chunks(add, jnp.zeros(shape, u.dtype), (rows, columns, u), size)
        if size == pattern.capacity:
            return sample((rows, columns))
        return jax.lax.map(sample, (rows, columns), batch_size=size)


def _suits_bfloat16_kernel(v: jax.Array) -> bool:
    width = v.shape[1]
    return v.dtype == jnp.bfloat16 and width >= 8 and width % 2 == 0


def lone_dense_axis(kernel: Trilinear, axes: ProductAxes) -> int | None:
    """The batch axis of the dense operand of sparse @ dense, if no other operand has one."""
    pattern_axes, values_axis, dense_axis, ok_axis = axes
    if kernel.wanted == VALUES or is_batched([pattern_axes, values_axis, ok_axis]):
        return None
    return dense_axis


def fold_into_columns(kernel: Kernel, axis: int) -> BatchForm:
    """The batch form that makes `axis` more columns. The kernel's last operands are the dense one and `ok`."""

    def folded(*operands: jax.Array) -> jax.Array:
        *matrix, v, ok = operands
        v = jnp.moveaxis(v, axis, 1)
        out = kernel(*matrix, jax.lax.collapse(v, 1), ok)
        return out.reshape(len(out), *v.shape[1:])

    return folded, [1]


def _fold_into_rows(kernel: Kernel, axis: int) -> BatchForm:
    """As `fold_into_columns`, for a kernel that is `column_major`."""

    def folded(*operands: jax.Array) -> jax.Array:
        *matrix, v, ok = operands
        v = jnp.moveaxis(v, axis, 0)
        out = kernel(*matrix, jax.lax.collapse(v, 0, v.ndim - 1), ok)
        return out.reshape(*v.shape[:-1], out.shape[1])

    return folded, [0]


def folding(kernel: Kernel, v: Type, axis: int) -> BatchForm:
    """The better of those two for a batch `v`, if the kernel has the option `column_major`."""
    # Batched vectors stay as they lie, so that nothing needs transposing.
    by_rows = dataclasses.replace(kernel, column_major=True)  # type: ignore[call-arg]
    if kernel == by_rows or (v.ndim == 2 and axis == 0):
        return _fold_into_rows(by_rows, axis)
    return fold_into_columns(kernel, axis)


def chunk_size(entries: int, width: int, *, parallel: bool) -> int:
    """How many entries to take at a time, if each makes `width` terms.

    XLA stores the terms on a CPU. On an accelerator it fuses them away, so all go at once.
    """
    if jax.export.is_symbolic_dim(width):
        width = 64
    if parallel or width <= 1:
        return max(1, entries)
    return max(1, min(entries, CHUNK // width))


def fold_chunks(
    step: Callable[..., jax.Array], out: jax.Array, arrays: Sequence[jax.Array], size: int
) -> jax.Array:
    """Fold `step(out, *chunks)` over `arrays`, `size` entries at a time."""
    if size >= len(arrays[0]):
        return step(out, *arrays)
    in_whole_chunks = len(arrays[0]) // size * size
    chunks = [x[:in_whole_chunks].reshape(-1, size) for x in arrays]
    out, _ = jax.lax.scan(lambda out, chunk: (step(out, *chunk), None), out, chunks)
    remainders = [x[in_whole_chunks:] for x in arrays]
    return step(out, *remainders)
