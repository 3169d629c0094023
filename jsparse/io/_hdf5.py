"""Matrices in HDF5 files, through h5py: those of AnnData, 10x Genomics and MATLAB 7.3."""

import contextlib
import math
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from jsparse._core.arguments import Shape
from jsparse._core.array import SparseArray
from jsparse._core.extras import from_extra
from jsparse.io._entries import build, choose_array, index_pairs, matrix_shape, nonzeros

if TYPE_CHECKING:
    from h5py import Group, HLObject

Entries = tuple[np.ndarray, np.ndarray, Shape]

_CELLS_PER_READ = 1 << 24
_MATLAB_DTYPES = {"logical": np.bool_, "single": np.float32, "double": np.float64}


def _attribute(node: Any, *names: str) -> str:
    """The first of these attributes that `node` has, as text."""
    for name in names:
        if name in node.attrs:
            return np.asarray(node.attrs[name]).astype(str).item()
    return ""


def _member(group: "Group", path: str) -> "HLObject":
    """What `path` leads to, through soft and hard links."""
    node = None
    with contextlib.suppress(RuntimeError):  # Soft links may form a loop.
        node = group.get(path)
    # Given an open file, h5py would look for another file's array in this one.
    if node is None or node.file != group.file:
        raise ValueError(
            f"its {path!r} is missing, or is a link that is broken or leads to another file."
        )
    return node


def _check_written(dataset: Any) -> None:
    """HDF5 reads what was never written as zeros, however large it claims to be."""
    if dataset.chunks:
        sizes = zip(dataset.shape, dataset.chunks, strict=True)
        is_whole = dataset.id.get_num_chunks() >= math.prod(-(-n // step) for n, step in sizes)
    else:
        is_whole = dataset.id.get_storage_size() >= dataset.nbytes
    if not is_whole or dataset.external:
        raise ValueError(f"its dataset {dataset.name!r} is not all in the file.")


def _numbers(dataset: Any, part: Any = ()) -> np.ndarray:
    _check_written(dataset)
    values = np.asarray(dataset[part])
    if values.dtype.names == ("real", "imag"):
        joined = values["real"].astype(np.result_type(values["real"].dtype, np.complex64))
        joined.imag = values["imag"]
        return joined
    if values.dtype.kind not in "biufc":
        raise ValueError(f"its dataset {dataset.name!r} holds {values.dtype}, not numbers.")
    return values


def _compressed(parts: list[np.ndarray], shape: Shape, by_columns: bool) -> Entries:
    pointers, minors, values = parts
    if values.shape != minors.shape:
        raise ValueError(f"it has {minors.size} indices, but {values.size} values.")
    if by_columns:
        return index_pairs(pointers, minors, shape[::-1])[:, ::-1], values, shape
    return index_pairs(pointers, minors, shape), values, shape


def _single_cell(group: Any) -> Entries:
    """A sparse matrix of AnnData or 10x."""
    # AnnData before 0.7 has the second name of each attribute. 10x has none, and stores columns.
    encoding = _attribute(group, "encoding-type", "h5sparse_format")
    if encoding.removesuffix("_matrix") in ("csr", "csc"):
        shape = group.attrs["shape" if "shape" in group.attrs else "h5sparse_shape"]
    elif "barcodes" in group:
        shape = _numbers(_member(group, "shape"))
    else:
        raise ValueError(
            f"its group {group.name!r} has neither AnnData's encoding-type nor 10x's barcodes, "
            "to tell rows from columns."
        )
    parts = [_numbers(_member(group, key)) for key in ("indptr", "indices", "data")]
    return _compressed(parts, matrix_shape(shape), by_columns=not encoding.startswith("csr"))


def _matlab_sparse(group: Any) -> Entries:
    pointers = _numbers(_member(group, "jc"))
    shape = matrix_shape((int(group.attrs["MATLAB_sparse"]), len(pointers) - 1))
    # A matrix with no entries has neither of these.
    rows = _numbers(_member(group, "ir")) if "ir" in group else np.zeros(0, int)
    values = _numbers(_member(group, "data")) if "data" in group else np.zeros(0)
    return _compressed([pointers, rows, values], shape, by_columns=True)


def _dense(dataset: Any) -> Entries:
    """A block of rows at a time, since the whole may not fit in memory."""
    step = max(1, _CELLS_PER_READ // max(1, math.prod(dataset.shape[1:])))
    blocks = []
    rows = len(dataset) if dataset.size else 1  # One empty block gives the dtype.
    for start in range(0, rows, step):
        indices, values = nonzeros(_numbers(dataset, slice(start, start + step)))
        indices[:, 0] += start
        blocks.append((indices, values))
    indices, values = map(np.concatenate, zip(*blocks, strict=True))
    if "MATLAB_class" in dataset.attrs:  # Stored with its axes reversed.
        return indices[:, ::-1], values, dataset.shape[::-1]
    return indices, values, dataset.shape


def _is_sparse(node: Any) -> bool:
    return "MATLAB_sparse" in node.attrs or (hasattr(node, "keys") and "indptr" in node)


def _is_dense(node: Any) -> bool:
    return (
        getattr(node, "ndim", 0) >= 2
        and (node.dtype.kind in "biufc" or node.dtype.names == ("real", "imag"))
        and _attribute(node, "MATLAB_class") != "char"
        and "MATLAB_object_decode" not in node.attrs
    )


def _matrix_at(root: "Group", path: str) -> "HLObject | None":
    """The group or dataset at `path`, if there is one and it holds a matrix."""
    try:
        node = _member(root, path)
        return node if _is_sparse(node) or _is_dense(node) else None
    # h5py raises a TypeError for a datatype that NumPy lacks.
    except (ValueError, TypeError):
        return None


def _matrices(root: "Group") -> dict[str, "HLObject"]:
    """By name. One that has several links is listed under the first."""
    paths: list[str] = []
    root.visit_links(paths.append)
    names: dict[HLObject, str] = {}
    for path in paths:
        # MATLAB keeps the contents of cells under #refs#, by names that mean nothing.
        if not path.startswith("#") and (node := _matrix_at(root, path)) is not None:
            names.setdefault(node, path.replace("/", ".") if "MATLAB_class" in node.attrs else path)
    return {name: node for node, name in names.items()}


def _choose_node(root: "Group", name: str | None) -> "HLObject":
    """The group or dataset that holds the wanted matrix."""
    paths = ["X", "Problem/A"] if name is None else [name, name.replace(".", "/")]
    for path in paths:
        if (node := _matrix_at(root, path)) is not None:
            return node
    # A layer or a graph never stands in for AnnData's missing X.
    wanted = "X" if name is None and "obs" in root and "var" in root else name
    if root.get(paths[0], getlink=True) is not None:
        _member(root, paths[0])  # Raises if the link is at fault.
    nodes = _matrices(root)
    is_sparse = {path: _is_sparse(node) for path, node in nodes.items()}
    return nodes[choose_array(is_sparse, wanted, usual="X")]


def _entries(node: Any) -> Entries:
    if not _is_sparse(node):
        indices, values, shape = _dense(node)
    elif "MATLAB_sparse" in node.attrs:
        indices, values, shape = _matlab_sparse(node)
    else:
        indices, values, shape = _single_cell(node)
    class_dtype = _MATLAB_DTYPES.get(_attribute(node, "MATLAB_class"))
    if class_dtype and values.dtype.kind != "c":
        values = values.astype(class_dtype, copy=False)
    return indices, values, shape


def read(
    file: IO[bytes], format: str | None, dtype: Any, capacity: int | None, name: str | None = None
) -> SparseArray:
    with from_extra("hdf5"):
        import h5py

    try:
        with h5py.File(file, "r") as root:
            indices, values, shape = _entries(_choose_node(root, name))
    # h5py reports damage, or a missing member, as any of these.
    except (OSError, KeyError, RuntimeError, TypeError, OverflowError, AttributeError) as error:
        raise ValueError(f"it is damaged, or not an HDF5 file of a known layout: {error}") from None
    return build(indices, values, shape, format, dtype, capacity)
