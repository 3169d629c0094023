"""`einsum`."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax

from jsparse._core.array import SparseArray
from jsparse._core.bsr import without_blocks
from jsparse._ops.linear_algebra.arguments import as_precision
from jsparse._ops.linear_algebra.contraction import Labels, contract
from jsparse._ops.linear_algebra.matmul import as_factor


def _parse(subscripts: str, ndims: Sequence[int]) -> tuple[list[Labels], Labels]:
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    text = subscripts.replace(" ", "")
    if not re.fullmatch(f"{term}(,{term})*(->{term})?", text):
        raise ValueError(
            f"einsum: cannot read the subscripts {subscripts!r}. They look like 'ij,jk->ik'."
        )
    inputs, arrow, output = text.partition("->")
    terms = inputs.split(",")
    hidden = [ndim - len(t.replace("...", "")) for t, ndim in zip(terms, ndims, strict=False)]
    fits = (n == 0 or (n > 0 and "..." in t) for t, n in zip(terms, hidden, strict=True))
    if len(terms) != len(ndims) or not all(fits):
        raise ValueError(f"einsum: {subscripts!r} does not suit operands with {list(ndims)} axes.")

    def labels(term: str, count: int) -> Labels:
        # An ellipsis's axes are numbered from the right, below every letter.
        before, dots, after = term.partition("...")
        return (*map(ord, before), *reversed(range(count if dots else 0)), *map(ord, after))

    if not arrow:
        once = [letter for letter, n in Counter(inputs).items() if n == 1 and letter.isalpha()]
        output = "..." + "".join(sorted(once))
    out = labels(output, max(hidden))
    if len(set(out)) < len(out) or not set(output) <= set(inputs + "."):
        raise ValueError(
            f"einsum: each output letter of {subscripts!r} must come once, and be in an input."
        )
    return [labels(t, n) for t, n in zip(terms, hidden, strict=True)], out


def einsum(subscripts: str, *operands: Any, precision: Any = None) -> jax.Array:
    """`numpy.einsum` of one sparse operand and any dense ones.

    Time follows the stored entries, so the sparse operand's dense size may be any.

    Args:
      subscripts: A letter for each axis of each operand, such as `"ij,jk->ik"`. The output may be
        left out, and `...` stands for more axes.
      *operands: One sparse array, and any number of dense ones, in any order.
      precision: As for `matmul`.

    Returns:
      A dense array.

    Raises:
      TypeError: There is no sparse operand, or more than one.
      ValueError: The subscripts do not suit the operands.

    Examples:
      >>> js.einsum("ij,i,j->", js.eye(2), jnp.array([1., 2.]), jnp.array([3., 4.]))
      Array(11., dtype=float32)
    """
    arrays = [without_blocks(as_factor("einsum", "each operand", x)) for x in operands]
    sparse = [i for i, x in enumerate(arrays) if isinstance(x, SparseArray)]
    if len(sparse) != 1:
        raise TypeError(
            f"einsum takes exactly one sparse operand, got {len(sparse)}. For two, use js.tensordot."
        )
    labels, out = _parse(subscripts, [x.ndim for x in arrays])
    x, names = arrays.pop(sparse[0]), labels.pop(sparse[0])
    return contract("einsum", x, arrays, [names, *labels], out, as_precision(precision))
