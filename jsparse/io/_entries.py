"""A file's numbers to an array, with nothing lost on the way."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import Shape, as_dense, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.create import from_entries


def named_dtype(name: str) -> np.dtype:
    scalar = getattr(jnp, name, None)
    if not isinstance(scalar, type(jnp.float32)):
        raise ValueError(f"{name!r} is not a dtype that JAX has.")
    return np.dtype(scalar)


def cast(values: np.ndarray, dtype: Any) -> np.ndarray:
    """`values` in `dtype`, or their own, as JAX holds it. Floats may round, but no more than that."""
    wanted = np.dtype(values.dtype if dtype is None else dtype).newbyteorder("=")
    target = jax.dtypes.canonicalize_dtype(wanted)
    if values.dtype == target:
        return values
    if np.iscomplexobj(values) and target.kind != "c":
        raise ValueError(f"the values are complex, which {target} cannot hold.")
    with np.errstate(all="ignore"):
        result = as_dense("read", "the values", values, wanted)
        lost = (
            np.isfinite(result) != np.isfinite(values)
            if jnp.issubdtype(target, jnp.inexact)
            else result != values
        )
    if target != np.bool_ and lost.any():
        fix = "Turn jax_enable_x64 on." if target != wanted else "Pass a wider dtype."
        raise ValueError(f"the value {values[lost][0]} does not fit {target}. {fix}")
    return result


def build(
    indices: np.ndarray, values: np.ndarray, shape: Shape, format: str | None, capacity: int | None
) -> SparseArray:
    """An array from indices that are known to be in range."""
    format = format or ("csr" if len(shape) == 2 else "coo")
    if format != "coo" and len(shape) != 2:
        raise ValueError(
            f'{format.upper()} holds matrices, but the shape is {shape}. Use format="coo".'
        )
    return from_entries(
        "read", indices.astype(index_dtype(shape), copy=False), values, shape, format, capacity
    )
