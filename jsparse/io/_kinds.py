"""Which format and compression a file has, by its name or by `kind=`."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from typing import Any, NamedTuple

from jsparse._core.array import SparseArray
from jsparse.io import (
    _edges,
    _harwell_boeing,
    _hdf5,
    _matlab,
    _matrix_market,
    _npz,
    _svmlight,
    _tns,
)


class Kind(NamedTuple):
    """A file format."""

    suffixes: tuple[str, ...]  # The first is the kind's own name.
    read: Callable[..., SparseArray]
    write: Callable[..., None] | None = None
    options: tuple[str, ...] = ()  # The arguments of `read` that only some kinds take.
    is_text: bool = True


_KINDS = [
    Kind(("mtx", "mm"), _matrix_market.read, _matrix_market.write),
    Kind(("tns",), _tns.read, _tns.write),
    Kind(("npz",), _npz.read, _npz.write, is_text=False),
    Kind(("rb", "hb", *_harwell_boeing.TYPES), _harwell_boeing.read),
    Kind(("mat",), _matlab.read, options=("name",), is_text=False),
    Kind(("h5", "h5ad", "hdf5"), _hdf5.read, options=("name",), is_text=False),
    Kind(
        ("edges", "edgelist", "el", "csv", "tsv", "txt"),
        _edges.read,
        options=("shape", "first_index", "directed", "header", "columns"),
    ),
    Kind(("svmlight", "svm", "libsvm"), _svmlight.read, options=("name", "shape", "first_index")),
]
_BY_SUFFIX = {suffix: kind for kind in _KINDS for suffix in kind.suffixes}

# Each wraps an open file, given a mode. Without a name or a time, equal arrays give equal files.
COMPRESSIONS: dict[str, Callable[..., Any]] = {
    "gz": lambda file, mode: gzip.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0),
    "bz2": bz2.BZ2File,
    "xz": lzma.LZMAFile,
}


def _suffixes(name: str) -> tuple[str, str | None]:
    """The format's suffix, and the compression's if there is one."""
    stem, _, last = name.lower().rpartition(".")
    if last in COMPRESSIONS:
        return stem.rpartition(".")[2], last
    return last, None


def choose(op: str, name: str, kind: str | None, is_stream: bool) -> tuple[Kind, str | None]:
    """The kind and the compression. The name of a stream that is already decoded implies none."""
    suffix, compression = _suffixes(name) if "." in name else ("", None)
    if is_stream:
        compression = None
    if kind is not None:
        suffix, stated = _suffixes(str(kind))
        compression = stated or compression
    found = _BY_SUFFIX.get(suffix)
    if found is not None and (op == "read" or found.write):
        return found, compression
    usable = [each.suffixes[0] for each in _KINDS if op == "read" or each.write]
    if found is not None:
        problem = f"cannot write {name}, since the format {suffix!r} is only read"
    elif kind is not None:
        problem = f"kind={kind!r}, given for {name}, is unknown"
    else:
        problem = f"cannot tell the format of {name}"
    raise ValueError(
        f"{op}: {problem}. Its name must end in a suffix such as .{', .'.join(usable)}, "
        'perhaps with .gz, .bz2 or .xz after it, or kind= must give one, as in kind="mtx".'
    )
