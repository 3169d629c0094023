"""`read` and `write`: opening and replacing files, and naming them in errors."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import pathlib
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from typing import IO, Any

from jsparse._core.arguments import as_format
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.eager import assembled_on_host
from jsparse._core.status import CapacityError
from jsparse._kernels.runtime.jax_compat import run_now
from jsparse.io._kinds import COMPRESSIONS, Kind, by_contents, choose, matrix_in_folder

File = str | os.PathLike[str] | IO[Any]
# These keep the name of a compressed file, but deal in its plain contents.
_STREAMS = (gzip.GzipFile, bz2.BZ2File, lzma.LZMAFile, io.TextIOBase)


def _identify(
    op: str, path: File, kind: str | None, options: Collection[str] = ()
) -> tuple[str, Kind, str | None]:
    """The file's name for messages, its kind and its compression."""
    if isinstance(path, str | os.PathLike):
        name = str(pathlib.Path(path))
    elif hasattr(path, op):
        name = str(getattr(path, "name", "") or f"<{type(path).__name__}>")
    else:
        raise TypeError(f"{op}: path must be a path or an open file, got {type(path).__name__}.")
    chosen, compression = choose(op, name, kind, isinstance(path, _STREAMS), options)
    return name, chosen, compression


@contextlib.contextmanager
def _errors_naming(name: str) -> Iterator[None]:
    """Turns each way in which a bad file shows into a `ValueError` that starts with `name`."""
    try:
        yield
    except CapacityError as error:
        raise CapacityError(f"{name}: {error}", error.needed) from None
    except (
        ValueError,
        IndexError,
        EOFError,
        OSError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
    ) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise  # The system failed, not the contents.
        raise ValueError(f"{name}: {str(error).removeprefix('read: ')}") from None


@contextlib.contextmanager
def _opened(path: File, kind: Kind, compression: str | None) -> Iterator[IO[bytes]]:
    """The plain bytes, in a file that a reader may rewind and close."""
    with contextlib.ExitStack() as stack:
        file: IO[bytes]
        if isinstance(path, str | os.PathLike):
            file = stack.enter_context(open(path, "rb"))
        else:
            content = path.read()
            file = io.BytesIO(content.encode() if isinstance(content, str) else content)
        if compression:
            file = stack.enter_context(COMPRESSIONS[compression](file, "rb"))
        # Binary formats jump about, and each jump back would decompress from the start.
        yield io.BytesIO(file.read()) if compression and not kind.is_text else file


def _check_arguments(label: str, kind: Kind, format: str | None, options: Collection[str]) -> None:
    may_hold_blocks = "npz" in kind.suffixes
    if format is not None and not (format == "bsr" and may_hold_blocks):
        as_format("read", format)
    if unused := [key for key in options if key not in kind.options]:
        raise ValueError(
            f"read: {unused[0]}= does not apply to {label}, of kind {kind.suffixes[0]!r}. Leave it "
            "out, or pass kind= if the file is of another kind."
        )


def read(
    path: File,
    *,
    kind: str | None = None,
    format: str | None = None,
    dtype: Any = None,
    capacity: int | None = None,
    name: str | None = None,
    shape: Sequence[int] | None = None,
    first_index: int | None = None,
    directed: bool | None = None,
    header: bool | None = None,
    columns: Sequence[int | str] | None = None,
) -> SparseArray:
    """Read a sparse array from a file, which may be compressed as `.gz`, `.bz2` or `.xz`.

    The formats are Matrix Market (`.mtx`), FROSTT (`.tns`), NumPy (`.npz`), Rutherford-Boeing and
    Harwell-Boeing (`.rb`, `.hb`), MATLAB (`.mat`), AnnData and 10x (`.h5ad`, `.h5`), edge lists
    (`.edges`, `.csv`, `.tsv`, `.txt`) and svmlight (`.svm`).

    Args:
      path: A path, a 10x folder, or an open file, which is read from its position on and left open.
      kind: The suffix to go by, such as `"mtx"` or `"edges.gz"`. By default, the file's own,
        unless that is an edge list's and the file starts as another format does.
      format: By default CSR for a matrix and COO otherwise, or as `write` stored it in an `.npz`.
      dtype: By default the file's, in 32 bits unless x64 is on. A number that overflows is an error.
      capacity: Slots in the result. By default, its `nnz`, or as `write` stored it in an `.npz`.
      name: Which array of a MATLAB or HDF5 file, such as `"Problem.b"` or `"layers/counts"`.
        For svmlight, `"features"`, the default, or `"labels"`.
      shape: Of an edge list's or svmlight file's matrix. By default, the largest index decides.
      first_index: 0 or 1. By default, an edge list counts from 0 and svmlight from 1.
      directed: If false, each line of an edge list gives both directions. By default, true.
      header: Whether an edge list starts with a header row. By default, if that row has no number.
      columns: An edge list's source, target and, if wanted, weight, as positions from 0 or names
        in the header. By default, the file has just these two or three, in that order. In a
        file from NetworkX, the third may name an attribute.

    Returns:
      A concrete array of the file's shape, with repeated entries summed.

    Raises:
      ValueError: The file is invalid, or an argument does not apply to its kind. The message has
        the file's name and the cause.
      CapacityError: The entries do not fit `capacity`.
      ImportError: The format needs the extra `hdf5` or `svmlight`.
      OSError: The file cannot be opened.
      TypeError: `path` is neither a path nor an open file.

    Examples:
      >>> js.io.write(folder / "eye.mtx.gz", js.eye(3))
      >>> js.io.read(folder / "eye.mtx.gz")
      CSR(float32[3,3], nnz=3, capacity=3)
      >>> import io
      >>> js.io.read(io.StringIO("1,2,0.5"), kind="edges", first_index=1, directed=False).todense()
      Array([[0. , 0.5],
             [0.5, 0. ]], dtype=float32)
    """
    options = {
        "name": name,
        "shape": shape,
        "first_index": first_index,
        "directed": directed,
        "header": header,
        "columns": columns,
    }
    given = {key: value for key, value in options.items() if value is not None}
    if first_index not in (None, 0, 1):
        raise ValueError(f"read: first_index must be 0 or 1, got {first_index!r}.")
    if isinstance(path, str | os.PathLike) and os.path.isdir(path):
        path = matrix_in_folder(pathlib.Path(path))
    label, chosen, compression = _identify("read", path, kind, given)
    _check_arguments(label, chosen, format, given)
    with _errors_naming(label), _opened(path, chosen, compression) as file, run_now():
        if kind is None:
            chosen = by_contents(file, chosen)
            _check_arguments("this file", chosen, format, given)
        return assembled_on_host(chosen.read)(file, format, dtype, capacity, **given)


@contextlib.contextmanager
def _replacing(path: pathlib.Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is complete."""
    target = path.resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def _write_to(file: IO[bytes], x: SparseArray, kind: Kind, compression: str | None) -> None:
    assert kind.write is not None
    if compression is None:
        kind.write(file, x)
        return
    with COMPRESSIONS[compression](file, "wb") as compressed:
        if kind.is_text:
            kind.write(compressed, x)
        else:
            buffer = io.BytesIO()  # An archive's writer seeks back.
            kind.write(buffer, x)
            compressed.write(buffer.getvalue())


def write(path: File, x: SparseArray, *, kind: str | None = None) -> None:
    """Write an array as `.npz`, `.mtx` or `.tns`. If that fails, an existing file is kept.

    `.npz` holds any array whole. `.mtx` and `.tns` hold the shape, the dtype and the entries.

    Args:
      path: A path, or an open file, which is left open. `.gz`, `.bz2` or `.xz` compresses it.
      x: A concrete sparse array. For `.mtx` it must have two axes.
      kind: The suffix to go by, such as `"mtx"` or `"tns.xz"`. By default, the file's own.

    Raises:
      ValueError: The format is not one that is written or cannot hold `x`, or a file that is open for
        text would get bytes. If `x` has failed, the error is that of `x.check()`.
      OSError: The file cannot be written.
      TypeError: `x` is not sparse or is traced, or `path` is neither a path nor an open file.

    Examples:
      >>> js.io.write(folder / "both.npz", js.batch([js.eye(1), js.eye(2)]))
      >>> js.io.read(folder / "both.npz").batch_shape
      (2,)
    """
    label, chosen, compression = _identify("write", path, kind)
    expect_sparse("write", x).check()
    wants_text = hasattr(path, "encoding")  # A temporary text file is no TextIOBase.
    if wants_text and (compression or not chosen.is_text):
        raise ValueError(f'write: {label} is open for text. Open it with mode "wb".')
    with run_now():
        if isinstance(path, str | os.PathLike):
            with _replacing(pathlib.Path(path)) as file:
                _write_to(file, x, chosen, compression)
        else:
            buffer = io.BytesIO()
            _write_to(buffer, x, chosen, compression)
            path.write(buffer.getvalue().decode() if wants_text else buffer.getvalue())
