"""What kernels see of a sparse array's indices."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jsparse._kernels.runtime.numpy_too import array_module
from jsparse._kernels.runtime.table import INDEX, Shape, Type, expect
from jsparse._kernels.structure.index import Compress, Expand, compress, expand

# `(indices,)` of COO, or `(indptr, indices)` of a compressed matrix.
Leaves = tuple[Any, ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pattern:
    """Entries in row-major order, then padding. A CSC matrix comes as its transpose."""

    leaves: Leaves
    shape: Shape = dataclasses.field(metadata={"static": True})

    @property
    def is_compressed(self) -> bool:
        return len(self.leaves) == 2

    @property
    def capacity(self) -> int:
        return self.leaves[-1].shape[0]

    @property
    def dtype(self) -> np.dtype:
        return self.leaves[-1].dtype

    def check(self, like: "Pattern | None" = None, *, matrix: bool = False) -> None:
        """Raise unless the leaves suit the shape and each other, and the layout and dtype of `like`."""
        dtypes = (like.dtype,) if like else INDEX
        if (matrix or self.is_compressed) and len(self.shape) != 2:
            raise ValueError(f"a pattern of shape {self.shape} is not a matrix.")
        if like and like.is_compressed != self.is_compressed:
            raise ValueError("one pattern is compressed, and another is not.")
        if self.is_compressed:
            expect("indices", self.leaves[1], [None], *dtypes)
            expect("indptr", self.leaves[0], [self.shape[0] + 1], self.dtype)
        else:
            expect("indices", self.leaves[0], [None, len(self.shape)], *dtypes)

    def check_compressed(self, like: "Pattern | None" = None) -> None:
        if not self.is_compressed:
            raise ValueError("the pattern must be compressed.")
        self.check(like)

    def nnz(self) -> jax.Array:
        return self.leaves[0][-1] if self.is_compressed else self.mask().sum(dtype=self.dtype)

    def mask(self) -> jax.Array:
        if self.is_compressed:
            return array_module().arange(self.capacity, dtype=self.dtype) < self.nnz()
        return self.leaves[0][:, 0] < self.shape[0]

    def coords(self) -> list[jax.Array]:
        if self.is_compressed:
            return [expand(self.leaves[0], self.capacity), self.leaves[1]]
        return [self.leaves[0][:, axis] for axis in range(len(self.shape))]

    def in_layout(self, *, compressed: bool) -> "Pattern":
        """A matrix in either layout. Its slots stay as they are."""
        if compressed == self.is_compressed:
            return self
        if compressed:
            return Pattern(tuple(Compress(self.shape[0])(*self.leaves)), self.shape)
        return Pattern((Expand(self.capacity)(*self.leaves),), self.shape)

    def for_cpu(self) -> Leaves:
        """`(indptr, indices)` as the C++ takes them, for which COO has an empty `indptr`."""
        return self.leaves if self.is_compressed else (np.zeros(0, self.dtype), *self.leaves)


def pattern_type(shape: Shape, capacity: int, dtype: DTypeLike, *, compressed: bool) -> Pattern:
    if compressed:
        return Pattern((Type((shape[0] + 1,), dtype), Type((capacity,), dtype)), shape)
    return Pattern((Type((capacity, len(shape)), dtype),), shape)


def from_coords(coords: Sequence[jax.Array], shape: Shape, *, compressed: bool) -> Pattern:
    """The pattern of entries that are in order and padded already."""
    if compressed:
        return Pattern((compress(coords[0], shape[0]), coords[1]), shape)
    return Pattern((jnp.stack(coords, 1),), shape)


def key_bits(shape: Shape) -> int:
    """How many bits a position takes when its coordinates are packed into one integer."""
    return sum((max(size, 1) - 1).bit_length() for size in shape)
