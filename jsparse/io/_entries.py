"""A file's numbers to an array, with nothing lost on the way."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import Shape, as_ints, as_shape, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.casting import Cast
from jsparse._core.construct import from_entries

MIRRORS = {"symmetric": np.positive, "skew-symmetric": np.negative, "hermitian": np.conjugate}
_MOST_NAMES_SHOWN = 20


def named_dtype(name: str) -> np.dtype:
    scalar = getattr(jnp, name, None)
    if not isinstance(scalar, type(jnp.float32)):
        raise ValueError(f"{name!r} is not a dtype that JAX has.")
    return np.dtype(scalar)


def matrix_shape(shape: Any, rows: int = -1) -> Shape:
    """`shape`, checked. A first size of -1 stands for `rows`, where the file tells those."""
    sizes = as_ints("read", "each size in shape", shape)
    if len(sizes) != 2:
        raise ValueError(f"the shape must have two sizes, got {sizes}.")
    return as_shape("read", (rows if sizes[0] == -1 else sizes[0], sizes[1]))


def choose_array(is_sparse: dict[str, bool], name: str | None, usual: str) -> str:
    """Of a file's arrays: the one named, else the usual one, else the only sparse or only one."""
    sparse = [key for key in is_sparse if is_sparse[key]]
    dense = [key for key in is_sparse if not is_sparse[key]]
    candidates = [usual] if usual in is_sparse else (sparse or dense)
    if name is None and len(candidates) == 1:
        return candidates[0]
    if name is not None and name in is_sparse:
        return name
    if not is_sparse:
        raise ValueError("it holds no matrix of a layout that jsparse knows.")
    names = sparse + dense
    shown = ", ".join(map(repr, names[:_MOST_NAMES_SHOWN]))
    if len(names) > _MOST_NAMES_SHOWN:
        shown += f" and {len(names) - _MOST_NAMES_SHOWN} more"
    problem = "it holds several arrays" if name is None else f"it has no array {name!r}"
    raise ValueError(f"{problem}. Pass name= with one of {shown}.")


def nonzeros(dense: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.argwhere(dense), dense[dense != 0]


def index_pairs(
    pointers: np.ndarray, minors: np.ndarray, shape: Shape, first_index: int = 0
) -> np.ndarray:
    """The checked (major, minor) pairs of a compressed matrix, whose `shape` is in that order."""
    if pointers.dtype.kind not in "iu" or minors.dtype.kind not in "iu" or minors.ndim != 1:
        raise ValueError("its pointers and indices should be vectors of integers.")
    if pointers.shape != (shape[0] + 1,):
        raise ValueError(f"it has {pointers.size} pointers, but its shape needs {shape[0] + 1}.")
    pointers, minors = (part.astype(np.int64) - first_index for part in (pointers, minors))
    lengths = np.diff(pointers)
    if pointers[0] != 0 or pointers[-1] != len(minors) or (pointers[1:] < pointers[:-1]).any():
        raise ValueError(
            f"its pointers should rise from {first_index} to {len(minors) + first_index}, to suit "
            f"its {len(minors)} indices."
        )
    outside = (minors < 0) | (minors >= shape[1])
    if outside.any():
        raise ValueError(
            f"its index {minors[outside][0] + first_index} is outside an axis of size {shape[1]}. "
            f"Indices count from {first_index}."
        )
    return np.stack([np.repeat(np.arange(shape[0]), lengths), minors], 1)


def first_mirrored(indices: np.ndarray) -> int | None:
    """The first entry above the diagonal whose mirror image is listed too."""
    rows, columns = indices.T
    above = np.flatnonzero(rows < columns)
    below = np.flatnonzero(rows > columns)
    if not (len(above) and len(below)):
        return None
    # Sorted by pair of nodes, each pair's entries below the diagonal come just before those above.
    entries = np.concatenate([below, above])
    pairs = np.sort(indices[entries], axis=1)
    order = np.lexsort(pairs.T)
    pairs = pairs[order]
    is_above = order >= len(below)
    is_mirrored = (pairs[1:] == pairs[:-1]).all(1) & is_above[1:] & ~is_above[:-1]
    return int(entries[order[1:][is_mirrored]].min()) if is_mirrored.any() else None


def with_mirror_images(
    symmetry: str, indices: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    off_diagonal = indices[:, 0] != indices[:, 1]
    positions = indices[off_diagonal, ::-1]
    images = MIRRORS[symmetry](values[off_diagonal])
    return np.concatenate([indices, positions]), np.concatenate([values, images])


def build(
    indices: np.ndarray,
    values: np.ndarray,
    shape: Shape,
    format: str | None,
    dtype: Any,
    capacity: int | None,
) -> SparseArray:
    """An array from indices that are known to be in range."""
    format = format or ("csr" if len(shape) == 2 else "coo")
    if format != "coo" and len(shape) != 2:
        raise ValueError(
            f'{format.upper()} holds matrices, but the shape is {shape}. Use format="coo".'
        )
    indices = indices.astype(index_dtype(shape), copy=False)
    cast = Cast(dtype, strict=True)
    return from_entries("read", indices, values, shape, format, capacity, cast=cast)
