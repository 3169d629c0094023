"""NumPy archives: SciPy's layout, with more members for what it cannot say."""

import io
import math
import shutil
import tokenize
import zipfile
from typing import IO, Any

import numpy as np

from jsparse._core.arguments import Shape, as_format, as_shape, check_indptr_length
from jsparse._core.array import FORMATS, SparseArray
from jsparse._core.casting import Cast
from jsparse._core.construct import from_compressed, from_triplets
from jsparse._core.convert import resize, to_format
from jsparse._core.foreign import check_fill_value
from jsparse._kernels.runtime.host import to_numpy
from jsparse.io._entries import index_pairs, named_dtype

VERSION = 1
# Before a format's name, this makes SciPy refuse an array that it would misread.
_OURS_ALONE = "jsparse-"


class _Archive:
    """Arrays by name. Unlike `numpy.load`, it allocates only for the bytes that are really there."""

    def __init__(self, file: IO[bytes]) -> None:
        self._zip = zipfile.ZipFile(file)

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._zip.namelist()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise ValueError(
                f"it has no array {name!r}, so it is not a sparse array of jsparse or SciPy."
            )
        stream = io.BytesIO()
        with self._zip.open(f"{name}.npy") as member:
            shutil.copyfileobj(member, stream)  # One read would allocate the size that is claimed.
        data = stream.getvalue()
        stream.seek(0)
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, fortran, dtype = np.lib.format.read_array_header_2_0(stream)
        if dtype.hasobject or math.prod(shape) * dtype.itemsize != len(data) - stream.tell():
            raise ValueError(
                f"its array {name!r} is pickled, or has not the {shape} items that its header claims."
            )
        items = np.frombuffer(data, dtype, offset=stream.tell())
        return items.reshape(shape, order="F" if fortran else "C")

    def text(self, name: str) -> str:
        return self[name].astype(str).item()


def _by_scipy(
    archive: _Archive, format: str, data: np.ndarray, shape: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The entries of a format that only SciPy has."""
    import scipy.sparse

    check_indptr_length(max(shape), data.size)
    if format == "dia":
        matrix = scipy.sparse.dia_array((data, archive["offsets"]), shape=shape)
    else:
        matrix = scipy.sparse.bsr_array(
            (data, archive["indices"], archive["indptr"]), shape=shape, copy=True
        )
        matrix.check_format(full_check=True)
    matrix = matrix.tocoo()
    return np.stack(matrix.coords, 1), matrix.data


def _gcxs_indices(archive: _Archive, shape: Shape) -> np.ndarray:
    """pydata/sparse stores a CSR matrix whose rows run over the compressed axes."""
    if len(shape) == 1:
        return archive["indices"][:, None]
    compressed = archive["compressed_axes"].tolist()
    axes = compressed + [axis for axis in range(len(shape)) if axis not in compressed]
    if sorted(axes) != list(range(len(shape))):
        raise ValueError(f"its compressed axes, {compressed}, do not suit its shape, {shape}.")
    sizes = [shape[axis] for axis in axes]
    row_sizes, column_sizes = sizes[: len(compressed)], sizes[len(compressed) :]
    matrix_shape = (math.prod(row_sizes), math.prod(column_sizes))
    rows, columns = index_pairs(archive["indptr"], archive["indices"], matrix_shape).T
    coords = [*np.unravel_index(rows, row_sizes), *np.unravel_index(columns, column_sizes)]
    return np.stack(coords, 1)[:, np.argsort(axes)]


def _format(archive: _Archive) -> str:
    if "fill_value" not in archive:
        return archive.text("format").removeprefix(_OURS_ALONE)
    # It is from pydata/sparse, not all of whose releases name the format.
    if "coords" in archive:
        return "coo"
    if len(archive["shape"]) != 2:
        return "gcxs"
    return "csc" if archive["compressed_axes"].item() else "csr"


def _check_version(archive: _Archive) -> None:
    version = archive["jsparse_version"].item()
    if version != VERSION:
        raise ValueError(
            f"it has format version {version}, but this jsparse reads {VERSION}. Upgrade jsparse."
        )


def _stored_capacity(archive: _Archive, data: np.ndarray) -> int:
    """The slots of `data` and of the padding that `write` stored beside it."""
    axis = archive["batch_ndim"].item()
    padding = archive["padding"]

    def other_sizes(x: np.ndarray) -> Shape:
        return x.shape[:axis] + x.shape[axis + 1 :]

    if other_sizes(padding) != other_sizes(data):
        raise ValueError(
            f"its padding, of shape {padding.shape}, does not suit its data, of shape {data.shape}."
        )
    return data.shape[axis] + padding.shape[axis]


def _entries(
    archive: _Archive, format: str, data: np.ndarray, shape: Shape
) -> tuple[np.ndarray, np.ndarray]:
    """The indices and values of an array that is not read in compressed form."""
    if format == "csr":  # A vector.
        return archive["indices"][:, None], data
    if format == "coo":
        coords = (
            list(archive["coords"]) if "coords" in archive else [archive["row"], archive["col"]]
        )
        return np.stack(coords, -1), data
    if format == "gcxs":
        return _gcxs_indices(archive, shape), data
    if format in ("bsr", "dia"):
        return _by_scipy(archive, format, data, shape)
    raise ValueError(
        f"its format is {format[:80]!r}, but should be one of {', '.join(FORMATS)}, bsr or dia."
    )


def _read(archive: _Archive, dtype: Any, wants_blocks: bool) -> SparseArray:
    if "fill_value" in archive:
        check_fill_value("read", archive["fill_value"].item())
    format = _format(archive)
    data = archive["data"]
    shape = as_shape("read", archive["shape"])
    cast = Cast(dtype, strict=True)
    is_ours = "jsparse_version" in archive
    capacity = None
    if is_ours:
        _check_version(archive)
        capacity = _stored_capacity(archive, data)
        data = data.view(named_dtype(archive.text("dtype")))
    is_compressed_matrix = format in ("csr", "csc") and len(shape) > 1
    keeps_blocks = format == "bsr" and (is_ours or wants_blocks)
    if is_compressed_matrix or keeps_blocks:
        indptr, indices = archive["indptr"], archive["indices"]
        return from_compressed("read", format, indptr, indices, data, shape, capacity, cast)
    indices, data = _entries(archive, format, data, shape)
    # The shorter members of a batch are padded.
    batch_ndim = indices.ndim - 2
    mask = indices[..., 0] != shape[batch_ndim] if batch_ndim > 0 else None
    return from_triplets("read", indices, data, shape, mask=mask, capacity=capacity, cast=cast)


def read(file: IO[bytes], format: str | None, dtype: Any, capacity: int | None) -> SparseArray:
    try:
        archive = _Archive(file)
        x = _read(archive, dtype, wants_blocks=format == "bsr")
    # Damage to an archive or its headers shows as any of these.
    except (
        TypeError,
        OSError,
        OverflowError,
        ZeroDivisionError,
        SyntaxError,
        tokenize.TokenError,
        RuntimeError,
    ) as error:
        raise ValueError(f"it is corrupt: {error}") from None
    if format == "bsr" and x.format != "bsr":
        as_format("read", format)  # Raises, since the file has no block size.
    default = "csr" if x.ndim == 2 and "jsparse_version" not in archive else x.format
    return resize("read", to_format(x, format or default), capacity)


def write(file: IO[bytes], x: SparseArray) -> None:
    batch_ndim = len(x.batch_shape)
    most_used = int(to_numpy(x._slots_used).max(initial=0))
    used_slots = (slice(None),) * batch_ndim + (slice(most_used),)
    indices, values = to_numpy(x.indices)[used_slots], to_numpy(x.values)[used_slots]
    # NumPy's files have no name for bfloat16 and its kin, so their bits are stored.
    standard = np.dtype(values.dtype.type).isbuiltin == 1  # An unpickled dtype is a mere copy.
    data = values if standard else values.view(f"u{values.itemsize}")
    suits_scipy = standard and x.ndim == x.sparse_ndim
    members: dict[str, Any] = {
        "jsparse_version": VERSION,
        "format": (x.format if suits_scipy else _OURS_ALONE + x.format).encode(),
        "_is_array": True,
        "shape": x.shape,
        "batch_ndim": batch_ndim,
        "dtype": x.dtype.name.encode(),
        "data": data,
        # Real bytes, so that a short file cannot claim a huge capacity.
        "padding": np.zeros((*x.batch_shape, x.capacity - most_used, *x._dense_shape), data.dtype),
    }
    if x._compressed:
        members.update(indptr=to_numpy(x._index_leaves[0]), indices=indices)
    elif suits_scipy and x.ndim == 2:
        members.update(row=indices[:, 0], col=indices[:, 1])
    else:
        members.update(coords=np.moveaxis(indices, -1, 0))
    np.savez_compressed(file, **members)
