"""Host values to the dtype that is wanted: repeats are summed first, and nothing is lost on the way."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import option


class Cast(NamedTuple):
    """How a constructor is to convert its values."""

    dtype: Any = None  # By default their own, as JAX holds it.
    strict: bool = False  # Whether dropping a fraction or an imaginary part is an error too.

    def wanted(self, values: Any) -> np.dtype:
        return np.dtype(values.dtype if self.dtype is None else self.dtype).newbyteorder("=")

    def target(self, values: Any) -> np.dtype:
        return jax.dtypes.canonicalize_dtype(self.wanted(values))

    def roughly(self, values: np.ndarray) -> np.ndarray:
        target = self.target(values)
        if np.iscomplexobj(values) and target.kind not in "cb":
            if self.strict:
                raise ValueError(f"the values are complex, which {target} cannot hold.")
            values = values.real
        if values.dtype == object:  # Python's integers would raise an error of their own.
            is_integer = target.kind in "iu"
            values = (values % 2**64).astype(np.uint64) if is_integer else values.astype(float)
        with np.errstate(all="ignore"):
            return values.astype(target, copy=False)

    def check(self, op: str, values: np.ndarray, result: np.ndarray) -> None:
        """Raise if `result` has lost more of `values` than rounding would."""
        if result.dtype == np.bool_ or result is values:
            return
        if jnp.issubdtype(result.dtype, jnp.inexact):
            lost = np.isfinite(result) != (values.dtype == object or np.isfinite(values))
        elif self.strict or values.dtype.kind in "biuO":
            lost = result != values
        else:
            lost = result != np.trunc(values.real)
        if lost.any():
            narrowed = self.dtype is None or result.dtype != np.dtype(self.dtype)
            helps = narrowed and not option("jax_enable_x64")
            fix = "Turn jax_enable_x64 on." if helps else "Pass a wider dtype."
            raise ValueError(
                f"{op}: the value {values[lost][0]} does not fit {result.dtype}. {fix}"
            )


def _summed_into_first(positions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each position's sum at its first entry, and 0 at its others, in a dtype that holds it."""
    order = np.lexsort(positions.T)
    ordered = positions[order]
    fresh = np.r_[True, (ordered[1:] != ordered[:-1]).any(1)]
    if values.dtype.kind in "iu":
        is_small = abs(values.astype(float)).sum() < 2**62
        values = values.astype(np.int64 if is_small else object)
    elif values.dtype != np.bool_:
        values = values.astype(complex if np.iscomplexobj(values) else float)
    sums = np.zeros_like(values)
    with np.errstate(all="ignore"):
        np.add.at(sums, order[fresh][np.cumsum(fresh) - 1], values[order])
    return sums


def sum_then_cast(
    op: str,
    build: Callable[[np.ndarray], SparseArray],
    values: np.ndarray,
    cast: Cast,
    used: np.ndarray,
    coords: Callable[[], np.ndarray],
) -> SparseArray:
    """`build` of the cast values, as if repeats had been summed before the cast.

    `used` is true at the entries that count, and `coords()` gives the position of each of those.
    """
    x = build(rough := cast.roughly(values))
    if to_numpy(x.nnz).sum() == used.sum():
        whole = used.all()
        cast.check(op, values if whole else values[used], rough if whole else rough[used])
        return x
    members = np.argwhere(used)[:, :-1]
    sums = _summed_into_first(np.column_stack([members, coords()]), values[used])
    exact, rough = cast._replace(dtype=cast.wanted(values)), np.zeros_like(rough)
    rough[used] = exact.roughly(sums)
    exact.check(op, sums, rough[used])
    return build(rough)
