"""The check that a sparse array's leaves suit its shape and each other.

They may not after `jax.tree.map`, or when a checkpoint is restored into another array's structure.
"""

import functools
from collections.abc import Mapping
from typing import Any

from jsparse._core.arguments import Shape

_NAMES = ("indptr", "indices", "values", "status")


def check_leaves(format: Any, shape: Shape, leaves: Mapping[str, Any]) -> None:
    """Raise `ValueError` for a leaf of the wrong shape. One that is no array, such as None, passes."""
    _check(format, shape, *[getattr(leaves.get(name), "shape", None) for name in _NAMES])


@functools.lru_cache(maxsize=1024)
def _check(
    format: Any,
    shape: Shape,
    indptr: Shape | None,
    indices: Shape | None,
    values: Shape | None,
    batch: Shape | None,
) -> None:
    if indices is None or batch is None:
        return

    def expect(name: str, found: Shape | None, wanted: Shape, why: str) -> None:
        if found not in (None, wanted):
            raise ValueError(
                f"This {format.__name__} array of shape {batch + shape} has a leaf that does not fit: "
                f"{name} has shape {found}, but {why} needs {wanted}. If it is from a checkpoint, "
                "restore that into an array of the shape and capacity that were saved."
            )

    sparse_ndim, wanted = format._index_shapes(shape, indices[len(batch) :])
    found = {"indptr": indptr, "indices": indices}
    for name, member in wanted.items():
        expect(name, found[name], batch + member, "that shape")
    slots = batch + wanted["indices"][:1]
    expect("values", values, slots + shape[sparse_ndim:], f"indices of shape {indices}")
