"""C++ kernels that make a compressed matrix, values included, in one call.

They are shortcuts: `assemble` defines each result, and is used for derivatives and other devices.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.assemble import Leaves
from jsparse._kernels.choice import choose
from jsparse._kernels.index import compress
from jsparse._kernels.segments import scatter

# The order of `Op` in merge.cc.
MERGES = ("add", "subtract", "multiply", "maximum", "minimum", "not_equal", "less", "greater")


def make(
    kernel: str,
    arrays: Sequence[jax.Array],
    options: Sequence[int],
    *,
    rows: int,
    capacity: int,
    index_dtype: Any,
    ok: Any = True,
    dtype: Any = None,
) -> tuple[Leaves, jax.Array, jax.Array]:
    """The pattern, values and count from `kernel`. `dtype` defaults to its last argument's."""
    results = [
        ((rows + 1,), index_dtype),
        ((capacity,), index_dtype),
        ((capacity,), arrays[-1].dtype if dtype is None else dtype),
        ((), index_dtype),
    ]
    indptr, indices, values, count = cpu.call(kernel, results, *arrays, options=options, ok=ok)
    return (indptr, indices), values, count


def nonzero(x: jax.Array, capacity: int, dtype: Any) -> tuple[Leaves, jax.Array]:
    """The compressed pattern of a dense matrix's non-zeros, and their count."""
    m = len(x)

    def portable(x: jax.Array) -> Any:
        flags = x != jnp.zeros((), x.dtype)
        lengths = flags.sum(1, dtype=dtype)
        starts = jnp.cumsum(lengths, dtype=dtype) - lengths
        slots = jnp.where(flags, starts[:, None] + jnp.cumsum(flags, 1, dtype=dtype) - 1, -1)
        rows, columns = (
            scatter(
                jnp.full(capacity, size, dtype),
                slots,
                jax.lax.broadcasted_iota(dtype, x.shape, axis),
            )
            for axis, size in enumerate(x.shape)
        )
        return (compress(rows, m), columns), lengths.sum(dtype=dtype)

    def native(x: jax.Array) -> Any:
        x = x if x.dtype in cpu.MOVABLE else x != jnp.zeros((), x.dtype)
        leaves, _, count = make("from_dense", [x], [], rows=m, capacity=capacity, index_dtype=dtype)
        return leaves, count

    return choose(portable, native, x)
