"""One sparse array contracted with any dense ones, over labelled axes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Shape
from jsparse._core.array import SparseArray
from jsparse._core.axes import fold_batches, sparsify
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.coordinates import padded, ravel
from jsparse._core.values import nan_unless
from jsparse._kernels.products.dense_product import BY_ROW, CHUNK, DenseProduct
from jsparse._kernels.runtime import choice
from jsparse._kernels.runtime.jax_compat import vary_like
from jsparse._kernels.runtime.segments import accumulator, masked, scatter, take
from jsparse._kernels.structure.pattern import Pattern

# An integer names each axis. Axes with one label are indexed together.
Labels = tuple[int, ...]
_ENTRY = -1


def label_sizes(op: str, shapes: Sequence[Shape], labels: Sequence[Labels]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for shape, names in zip(shapes, labels, strict=True):
        for size, name in zip(shape, names, strict=True):
            known = sizes.get(name, 1)
            if 1 not in (size, known) and size != known:
                raise ValueError(
                    f"{op}: shapes {', '.join(map(str, shapes))} pair an axis of size {known} with one of {size}."
                )
            sizes[name] = known if size == 1 else size
    return sizes


def without_broadcasts(
    shapes: Sequence[Shape], labels: Sequence[Labels], sizes: dict[int, int]
) -> list[Labels]:
    """`labels`, with a label of its own for each axis of size 1 that faces a longer one."""
    spare = iter(range(max(sizes, default=0) + 1, 2**31))
    return [
        tuple(
            name if size == sizes[name] else next(spare)
            for size, name in zip(shape, names, strict=True)
        )
        for shape, names in zip(shapes, labels, strict=True)
    ]


def _arrange(x: jax.Array, labels: Sequence[int], wanted: Sequence[int]) -> jax.Array:
    """`x` with the axes `wanted`: it is summed over the rest, and read along repeated ones."""
    return jnp.einsum(x, [1 + name for name in labels], [1 + name for name in wanted])


def _add_terms(
    out: jax.Array, entries: Any, tables: Sequence[jax.Array], labels: Any, precision: Any
) -> jax.Array:
    """Add `einsum(values, *(table[gather]))` into rows of `out`. `entries` has those three."""
    rows, values, gathers = entries
    picked = (x if g is None else take(x, g) for x, g in zip(tables, gathers, strict=True))
    *terms, result = ([1 + name for name in names] for names in labels)
    pairs = [item for pair in zip([values, *picked], terms, strict=True) for item in pair]
    return scatter(out, rows, jnp.einsum(*pairs, result, precision=precision), "add")


def _in_chunks(add: Any, out: jax.Array, entries: Any, tables: Sequence[jax.Array]) -> jax.Array:
    """`add(out, entries, tables)`, a chunk of entries at a time, since a CPU would store every term."""
    rows, values, gathers = entries
    if any(jax.export.is_symbolic_dim(x.size) for x in jax.tree.leaves((out, entries, tables))):
        return add(out, entries, tables)
    gathered = [table for table, g in zip(tables, gathers, strict=True) if g is not None]
    width = max(1, *(math.prod(x.shape[1:]) for x in (out, *gathered)))
    # Each step of the gradient touches whole tables, so a chunk is no smaller than they are.
    size = max(1, min(len(rows), max([CHUNK, *(table.size for table in tables)]) // width))
    spare = -len(rows) % size

    def chunks(x: jax.Array, fill: int = -1) -> jax.Array:
        x = jnp.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1), constant_values=x.dtype.type(fill))
        return x.reshape(len(x) // size, size, *x.shape[1:])

    inputs = (chunks(rows), chunks(values, 0), jax.tree.map(chunks, gathers))
    return jax.lax.scan(lambda out, chunk: (add(out, chunk, tables), None), out, inputs)[0]


def _sum_terms(shape: Shape, entries: Any, tables: Sequence[jax.Array], **options: Any) -> Any:
    add = jax.checkpoint(functools.partial(_add_terms, **options), prevent_cse=False)
    (out,) = vary_like([jnp.zeros(shape, entries[1].dtype)], jax.tree.leaves((entries, tables)))
    on_cpu = add if choice.requested() == "accelerator" else functools.partial(_in_chunks, add)
    return jax.lax.platform_dependent(out, entries, tables, cpu=on_cpu, default=add)


def _coords_by_label(x: SparseArray, labels: Labels) -> tuple[dict[int, jax.Array], jax.Array]:
    """The index along each sparse label, and a mask of the entries that agree where one repeats."""
    coords: dict[int, jax.Array] = {}
    keep = x._mask()
    for name, c in zip(labels, x._coords(), strict=False):
        keep &= coords.setdefault(name, c) == c
    return coords, keep


def _contract_member(
    x: SparseArray, *dense: jax.Array, labels: tuple[Labels, ...], out: Labels, precision: Any
) -> jax.Array:
    sizes = label_sizes("einsum", [x._shape, *(d.shape for d in dense)], labels)
    dtype = jnp.result_type(x.dtype, *dense)
    wide = jnp.dtype("float32") if dtype == jnp.bool_ else accumulator(dtype)
    coords, keep = _coords_by_label(x, labels[0])

    def flatten(names: Sequence[int]) -> tuple[jax.Array, int]:
        shape = tuple(sizes[name] for name in names)
        flat = ravel([coords[name] for name in names], shape, x.indices)
        return jnp.where(keep, flat, -1), math.prod(shape)

    row_labels = [name for name in out if name in coords]
    rest = [name for name in out if name not in coords]
    rows, count = flatten(row_labels)
    shape = tuple(sizes[name] for name in rest)
    values = masked(keep, x.values).astype(wide)
    block = labels[0][x.sparse_ndim :]
    is_matmul = len(dense) == 1 and not block
    # Each dense operand becomes a table, in which every entry looks up a row.
    gathers, tables, terms = [], [], [(_ENTRY, *block)]
    for array, names in zip(dense, labels[1:], strict=True):
        indexed = [name for name in dict.fromkeys(names) if name in coords]
        free = rest if is_matmul else [name for name in dict.fromkeys(names) if name not in coords]
        table = _arrange(array.astype(wide), names, [*indexed, *free])
        if indexed or is_matmul:
            columns, length = flatten(indexed)
            table = table.reshape(length, *table.shape[len(indexed) :])
        gathers.append(columns if indexed or is_matmul else None)
        tables.append(table)
        terms.append((_ENTRY, *free) if indexed else tuple(free))
    if is_matmul:
        table = tables[0].reshape(len(tables[0]), math.prod(shape))
        sides = (count, len(table))
        matrix = Pattern((padded([rows, columns], sides, keep),), sides)
        result = DenseProduct(BY_ROW, in_order=False)(matrix, values, table, True)
    else:
        options = {"labels": [*terms, (_ENTRY, *rest)], "precision": precision}
        result = _sum_terms((count, *shape), (rows, values, gathers), tables, **options)
    result = result.reshape([sizes[name] for name in (*row_labels, *rest)])
    return _arrange(result, [*row_labels, *rest], out).astype(dtype)


@batched_jit
def _contract(x: SparseArray, *dense: jax.Array, **options: Any) -> jax.Array:
    return nan_unless(x._ok(), functools.partial(_contract_member, **options), x, *dense)


def _batch_first(array: Any, names: Labels, mapped: Labels) -> Any:
    """A dense operand with the axes `mapped` as batch axes, if it has any of them."""
    member = [name for name in names if name not in mapped]
    if len(member) == len(names):
        return array
    array = jnp.transpose(
        array, [names.index(name) for name in (*mapped, *member) if name in names]
    )
    missing = [axis for axis, name in enumerate(mapped) if name not in names]
    return Batched(jnp.expand_dims(array, missing), len(member))


def contract(
    op: str,
    x: SparseArray,
    dense: Sequence[Any],
    labels: Sequence[Labels],
    out: Labels,
    precision: Any,
) -> jax.Array:
    """The dense result with axes `out`. `labels` names the axes of `x`, then of each of `dense`."""
    shapes = [x.shape, *(d.shape for d in dense)]
    labels = without_broadcasts(shapes, labels, label_sizes(op, shapes, labels))
    # The entries index one dense axis per label, so a dense axis that repeats a label must be sparse.
    repeated = [axis for axis, name in enumerate(labels[0]) if name in labels[0][:axis]]
    mapped = labels[0][: len(x.batch_shape)]
    if any(name not in out or any(names.count(name) > 1 for names in labels) for name in mapped):
        x, mapped = fold_batches(x), ()
    x = sparsify(x, max(repeated, default=0) + 1 - len(mapped))
    *members, member_out = [
        tuple(name for name in names if name not in mapped) for names in (*labels, out)
    ]
    operands = [
        _batch_first(array, names, mapped) for array, names in zip(dense, labels[1:], strict=True)
    ]
    result = _contract(x, *operands, labels=tuple(members), out=member_out, precision=precision)
    if not mapped:
        return result
    return result.transpose([(*mapped, *member_out).index(name) for name in out])
