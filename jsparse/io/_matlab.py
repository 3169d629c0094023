"""MATLAB files, through SciPy, or through h5py for version 7.3."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import jax
import numpy as np

from jsparse._core.array import SparseArray
from jsparse.io import _hdf5
from jsparse.io._entries import build, choose_array, index_pairs, nonzeros
from jsparse.io._text import is_integer

_HEADER_BYTES = 128
_USUAL = "Problem.A"


class _Part(NamedTuple):
    """A MATLAB file of its own, which holds some of a file's variables."""

    content: bytes
    classes: dict[str, str]  # By variable. It is empty if SciPy cannot list them.


def _version(file: IO[bytes]) -> int:
    """0 for version 4, 1 for versions 5 to 7, and 2 for version 7.3."""
    import scipy.io

    try:
        return scipy.io.matlab.matfile_version(file)[0]
    except (ValueError, IndexError, scipy.io.matlab.MatReadError) as error:
        raise ValueError(
            f"it is damaged, or not a binary MATLAB file (in Octave, use save -v7): {error!r}"
        ) from None


def _part(content: bytes) -> _Part:
    import scipy.io

    try:
        variables = scipy.io.whosmat(io.BytesIO(content))
    # SciPy reports damage with whatever its parser happens to raise.
    except Exception:
        variables = []
    return _Part(content, {name: matlab_class for name, _, matlab_class in variables})


def _split(file: IO[bytes]) -> Iterator[_Part]:
    """A part for each variable. SciPy's `varmats_from_mat` would stop at one that is damaged."""
    header = file.read(_HEADER_BYTES)
    tag_format = "<2I" if header.endswith(b"IM") else ">2I"
    while tag := file.read(8):
        _, size = struct.unpack(tag_format, tag.ljust(8, b"\0"))
        # With no size, there is no telling where the next variable starts.
        yield _part(header + tag + file.read(size or -1))


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The arrays of numbers in a variable, by the names that MATLAB would give them."""
    from scipy.io.matlab import MatlabFunction, MatlabOpaque

    # The numbers in a table, a string or a function handle are MATLAB's own bookkeeping.
    if not hasattr(value, "dtype") or isinstance(value, MatlabFunction | MatlabOpaque):
        return
    if value.dtype.kind in "biufc":
        yield name, value
    elif value.dtype.names:
        for i, record in enumerate(np.asarray(value).ravel("F"), 1):
            prefix = name if value.size == 1 else f"{name}({i})"
            for field in value.dtype.names:
                yield from _arrays(f"{prefix}.{field}", record[field])
    elif value.dtype == object:
        for i, cell in enumerate(np.asarray(value).ravel("F"), 1):
            yield from _arrays(f"{name}{{{i}}}", cell)


def _load(part: _Part, mat_dtype: bool = False) -> dict[str, Any]:
    import scipy.io

    variables = scipy.io.loadmat(io.BytesIO(part.content), spmatrix=False, mat_dtype=mat_dtype)
    return {
        path: array
        for key, value in variables.items()
        if not key.startswith("__")
        for path, array in _arrays(key, value)
    }


def _may_hold_the_default(part: _Part) -> bool:
    return not part.classes or "Problem" in part.classes or "sparse" in part.classes.values()


def _choose(parts: list[_Part], name: str | None) -> tuple[str, Any, _Part]:
    """The wanted array's name, the array as the file packs it, and the part that has it."""
    variable = re.split(r"[.({]", name or "")[0]
    arrays, owners, unreadable = {}, {}, []
    for part in [part for part in parts if variable in part.classes] or parts:
        try:
            loaded = _load(part)
        except Exception as error:
            unreadable.append((part, error))
            continue
        arrays.update(loaded)
        owners.update(dict.fromkeys(loaded, part))
    is_sparse = {path: not isinstance(array, np.ndarray) for path, array in arrays.items()}
    has_sparse = any(is_sparse.values())
    for part, cause in unreadable:
        is_beside_the_point = name is None and has_sparse and not _may_hold_the_default(part)
        # No other array may stand in for one that cannot be read.
        if (name or _USUAL) not in arrays and not is_beside_the_point:
            which = ", ".join(map(repr, part.classes)) or "one of its variables"
            fix = f" Pass name= to read another, such as {next(iter(arrays))!r}." if arrays else ""
            raise ValueError(f"it is damaged, or SciPy cannot read {which}: {cause!r}.{fix}")
    path = choose_array(is_sparse, name, _USUAL)
    return path, arrays[path], owners[path]


def _class_dtype(path: str, array: Any, part: _Part) -> np.dtype:
    """That of the array's class. MATLAB packs whole numbers into any integers that hold them."""
    is_version_4 = _version(io.BytesIO(part.content)) == 0
    if is_version_4 or not isinstance(array, np.ndarray):
        is_logical = array.dtype == bool or part.classes.get(path) == "logical"
        real = np.dtype(bool if is_logical else float)
    else:
        # The values cannot come from this call, since it drops imaginary parts.
        with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
            real = _load(part, mat_dtype=True)[path].dtype
    return np.result_type(real, np.complex64) if array.dtype.kind == "c" else real


def _check_unrounded(values: np.ndarray, dtype: np.dtype) -> None:
    """SciPy rounds complex doubles to single precision if their real parts are packed as int32."""
    if values.dtype == np.complex64 and jax.dtypes.canonicalize_dtype(dtype) == np.complex128:
        parts = values.view(np.float32)
        if (parts != np.round(parts)).any() or (abs(parts) >= 2**24).any():
            raise ValueError(
                "SciPy reads this array only in single precision. Pass dtype=np.complex64, or "
                "save it with -v7.3."
            )


def read(
    file: IO[bytes], format: str | None, dtype: Any, capacity: int | None, name: str | None = None
) -> SparseArray:
    version = _version(file)
    if version == 2:
        return _hdf5.read(file, format, dtype, capacity, name)
    path, array, part = _choose(list(_split(file)) if version else [_part(file.read())], name)
    class_dtype = _class_dtype(path, array, part)
    if isinstance(array, np.ndarray):
        indices, values = nonzeros(array)
        if version and class_dtype == np.complex128:
            _check_unrounded(values, class_dtype if dtype is None else dtype)
    elif array.format == "coo":  # Version 4.
        indices, values = np.stack(array.coords, 1), array.data
    else:
        # SciPy has not checked these indices, and its own conversions would trust them.
        indices = index_pairs(array.indptr, array.indices, array.shape[::-1])[:, ::-1]
        values = array.data
    # Integers that are wanted as such skip float64, which would round large ones.
    if not is_integer(dtype):
        values = values.astype(class_dtype)
    return build(indices, values, array.shape, format, dtype, capacity)
