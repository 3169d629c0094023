"""Which format and compression a file has, by `kind=`, its name or its first lines."""

import bz2
import gzip
import lzma
import pathlib
import re
from collections.abc import Callable, Collection
from typing import IO, Any, NamedTuple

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

# How a file starts that has an edge list's suffix, such as .txt, but another format.
_COMMENTS = r"(?:[ \t]*(?:[%#].*)?\n)*"
_SIGNATURES = {
    "mtx": rf'{_COMMENTS}[ \t"]*%%?MatrixMarket[ \t,;]+(?:matrix|vector)',
    "tns": r"# jsparse shape=",
    "rb": rf".*\n.*\n(?:{'|'.join(_harwell_boeing.TYPES)}) .*\n *\(",
    "svmlight": rf"{_COMMENTS}[-+.\d]+(?:[ \t]+\w+:\S*)+[ \t]*(?:#|\n|$)",
}
_SIGNATURE_BYTES = 1 << 16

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


def _before_txt(name: str, options: Collection[str]) -> str:
    """The suffix to go by for a name that ends in .txt, which browsers and editors add."""
    suffix, _ = _suffixes(name.lower().rpartition(".txt")[0])
    kind = _BY_SUFFIX.get(suffix)
    has_two_suffixes = f".{suffix}.txt" in name.lower()
    suits = kind is not None and kind.is_text and set(options) <= set(kind.options)
    return suffix if has_two_suffixes and suits else "txt"


def by_contents(file: IO[bytes], named: Kind) -> Kind:
    """The kind of a file whose name says `named`. An edge list has no mark, so any other's wins."""
    if named is not _BY_SUFFIX["edges"]:
        return named
    start = file.read(_SIGNATURE_BYTES).decode("utf-8-sig", errors="replace")
    file.seek(0)
    start = "\n".join(start.splitlines())
    for suffix, signature in _SIGNATURES.items():
        if re.match(signature, start, re.IGNORECASE):
            return _BY_SUFFIX[suffix]
    return named


def matrix_in_folder(folder: pathlib.Path) -> pathlib.Path:
    """The matrix of a 10x folder. GEO prefixes its name, and Cell Ranger 2 has a folder per genome."""
    paths = list(folder.glob("*matrix.mtx*")) or list(folder.glob("*/*matrix.mtx*"))
    found = sorted(
        path for path in paths if _suffixes(path.name)[0] == "mtx" and not path.name.startswith(".")
    )
    if len(found) == 1:
        return found[0]
    shown = ", ".join(str(path.relative_to(folder)) for path in found[:4])
    holds = f"{len(found)} matrices, such as {shown}" if found else "no matrix.mtx of 10x's"
    raise ValueError(f"read: the folder {folder} holds {holds}. Pass the path of one file.")


def choose(
    op: str, name: str, kind: str | None, is_stream: bool, options: Collection[str] = ()
) -> tuple[Kind, str | None]:
    """The kind and the compression. The name of a stream that is already decoded implies none."""
    suffix, compression = _suffixes(name) if "." in name else ("", None)
    if suffix == "txt":
        suffix = _before_txt(name, options)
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
