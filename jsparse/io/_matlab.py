"""MATLAB files, through SciPy, or through h5py for version 7.3."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from jsparse._core.array import SparseArray
from jsparse.io import _hdf5
from jsparse.io._entries import build, choose_array, index_pairs, nonzeros


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The arrays of numbers in a variable, by the names that MATLAB would give them."""
    if not hasattr(value, "dtype"):
        return
    if value.dtype.kind in "biufc":
        yield name, value
    elif value.dtype.names:
        for i, struct in enumerate(np.asarray(value).ravel("F"), 1):
            prefix = name if value.size == 1 else f"{name}({i})"
            for field in value.dtype.names:
                yield from _arrays(f"{prefix}.{field}", struct[field])
    elif value.dtype == object:
        for i, cell in enumerate(np.asarray(value).ravel("F"), 1):
            yield from _arrays(f"{name}{{{i}}}", cell)


def _variables(file: IO[bytes]) -> dict[str, Any] | None:
    """All of them, or None for version 7.3, which is HDF5."""
    import scipy.io

    try:
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            return None
        return scipy.io.loadmat(file, spmatrix=False)
    # SciPy reports damage with whatever its parser happens to raise.
    except Exception as error:
        raise ValueError(
            f"it is damaged, or not a binary MATLAB file (in Octave, use save -v7): {error!r}"
        ) from None


def read(
    file: IO[bytes], format: str | None, dtype: Any, capacity: int | None, name: str | None = None
) -> SparseArray:
    if (variables := _variables(file)) is None:
        return _hdf5.read(file, format, dtype, capacity, name)
    arrays = {
        path: array
        for key, value in variables.items()
        if not key.startswith("__")
        for path, array in _arrays(key, value)
    }
    is_sparse = {path: not isinstance(array, np.ndarray) for path, array in arrays.items()}
    array = arrays[choose_array(is_sparse, name, usual="Problem.A")]
    if isinstance(array, np.ndarray):
        indices, values = nonzeros(array)
    elif array.format == "coo":  # Version 4.
        indices, values = np.stack(array.coords, 1), array.data
    else:
        # SciPy has not checked these indices, and its own conversions would trust them.
        indices = index_pairs(array.indptr, array.indices, array.shape[::-1])[:, ::-1]
        values = array.data
    # MATLAB packs whole doubles into small integers, in which arithmetic would wrap around.
    if values.dtype.kind in "iu" and values.itemsize < 4:
        values = values.astype(float)
    return build(indices, values, array.shape, format, dtype, capacity)
