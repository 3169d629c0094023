"""How factors whose size depends on the values lie in an array of static size.

The array has 32-bit *words*, and begins with a header. What follows depends on the form that wrote it:

- The C++ writes a block for each front, in double precision. factors.h has the details.
- Plain JAX writes the panels of LU on the plan's own pivots.
- Nothing follows if the factors did not fit.

A form that cannot read what it is given factorises again. The words are a stored format.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime.table import Shaped

HEADER_WORDS = 8
# The factors may be this many times the size that a plan foresees, but no more than so many bytes larger.
_GROWTH, _MOST_SPARE = 3, 4 << 30
# A small matrix has this many bytes more, or room for dense factors.
_LEAST_SPARE = 64 << 10
# For the scales, the pivots, and a block's place in the list.
_BYTES_PER_ROW = 96


class Layout(enum.IntEnum):
    NONE = 0
    PANELS = 1
    BLOCKS = 2


class Header(NamedTuple):
    layout: ArrayLike
    replanned: ArrayLike  # Whether the plan's pivots were given up.
    # How many eigenvalues have each sign, or -1 if that is not known.
    positive: ArrayLike = -1
    negative: ArrayLike = -1


class Decomposition(NamedTuple):
    """Factors, and what was found out about them."""

    words: jax.Array  # Or bare panels, which are floats, for LU with static pivots.
    fault: jax.Array
    error: jax.Array  # The backward error. For panels that are of no use it is infinite.
    sign: jax.Array
    logabsdet: jax.Array

    @property
    def header(self) -> Header:
        if is_bare(self.words):
            return Header(Layout.PANELS, jnp.isinf(self.error))
        return Header(*self.words[: len(Header._fields)].view(np.int32))

    def panels(self, size: int) -> jax.Array:
        """They are junk unless the layout is theirs."""
        if is_bare(self.words):
            return self.words
        dtype = self.sign.dtype
        words = self.words[HEADER_WORDS : HEADER_WORDS + 2 * size * dtype.itemsize // 4]
        parts = words.view(self.error.dtype)
        if jnp.issubdtype(dtype, jnp.complexfloating):
            parts = jax.lax.complex(*parts.reshape(2, -1))
        return parts.reshape(2, size)


def is_bare(words: Shaped) -> bool:
    return words.dtype != np.uint32


def as_words(header: Header, room: int, panels: jax.Array | None = None) -> jax.Array:
    fields = jnp.stack([jnp.asarray(field).astype(np.int32) for field in header])
    words = jnp.pad(fields.view(np.uint32), (0, HEADER_WORDS - len(fields)))
    if panels is not None:
        parts = jnp.stack([panels.real, panels.imag]) if jnp.iscomplexobj(panels) else panels
        words = jnp.concatenate([words, parts.ravel().view(np.uint32)])
    return jnp.pad(words, (0, room - len(words)))


def room_for(n: int, values: int, labels: int, dtype: np.dtype, *, hermitian: bool) -> int:
    """The words for factors that are foreseen to have so many values, and rows of fronts, in each triangle."""
    triangles = 1 if hermitian else 2
    bytes_each = 16 if jnp.issubdtype(dtype, jnp.complexfloating) else 8
    foreseen = triangles * (values * bytes_each + labels * 4)
    spare = min((_GROWTH - 1) * foreseen, _MOST_SPARE) + min(4 * n * n * bytes_each, _LEAST_SPARE)
    needed = max(foreseen + spare, 2 * values * dtype.itemsize) + n * _BYTES_PER_ROW
    # Whole cache lines keep each member of a batch aligned.
    return (HEADER_WORDS + needed // 4) // 16 * 16 + 16
