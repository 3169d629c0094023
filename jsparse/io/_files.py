"""`read` and `write`: the choice of format by suffix, and what all formats share."""

import gzip
import os
import pathlib
import shutil
import uuid
import zipfile
import zlib
from typing import Any

from jsparse._core.arguments import as_format
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.status import CapacityError
from jsparse._kernels.unstable import run_now
from jsparse.io import _matrix_market, _npz, _tns

_FORMATS: dict[str, Any] = {
    ".mtx": _matrix_market,
    ".mtx.gz": _matrix_market,
    ".tns": _tns,
    ".tns.gz": _tns,
    ".npz": _npz,
}


def _module(op: str, path: pathlib.Path) -> Any:
    for suffix, module in _FORMATS.items():
        if path.name.lower().endswith(suffix):
            return module
    raise ValueError(
        f"{op}: cannot tell the format of {path}. Its name must end in {', '.join(_FORMATS)}."
    )


def _is_gzipped(path: pathlib.Path) -> bool:
    return path.suffix.lower() == ".gz"


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    dtype: Any = None,
    capacity: int | None = None,
) -> SparseArray:
    """Read a Matrix Market (`.mtx`), FROSTT (`.tns`) or NumPy (`.npz`) file. Text may be gzipped.

    Args:
      path: The file, whose suffix tells its format.
      format: By default CSR for a matrix and COO otherwise, or as `write` stored it in an `.npz`.
      dtype: By default the file's, in 32 bits unless x64 is on. A number that overflows is an error.
      capacity: Slots in the result. By default, its `nnz`, or as `write` stored it in an `.npz`.

    Raises:
      ValueError: The file is invalid. The message has its name and the cause.

    Examples:
      >>> js.io.write(folder / "eye.mtx.gz", js.eye(3))
      >>> js.io.read(folder / "eye.mtx.gz")
      CSR(float32[3,3], nnz=3, capacity=3)
    """
    path = pathlib.Path(path)
    module = _module("read", path)
    if format is not None and (format != "bsr" or module is not _npz):
        as_format("read", format)
    with (gzip.open if _is_gzipped(path) else open)(path, "rb") as file, run_now():
        try:
            return module.read(file, format, dtype, capacity)
        except CapacityError as error:
            raise CapacityError(f"{path}: {error}", error.needed) from None
        except (
            ValueError,
            IndexError,
            EOFError,
            zlib.error,
            gzip.BadGzipFile,
            zipfile.BadZipFile,
        ) as error:
            raise ValueError(f"{path}: {str(error).removeprefix('read: ')}") from None


def write(path: str | os.PathLike[str], x: SparseArray) -> None:
    """Write an array in the format that the suffix names. If that fails, an existing file is kept.

    `.npz` holds any array whole. `.mtx` and `.tns` hold the shape, the dtype and the entries.

    Examples:
      >>> js.io.write(folder / "both.npz", js.batch([js.eye(1), js.eye(2)]))
      >>> js.io.read(folder / "both.npz").batch_shape
      (2,)
    """
    path = pathlib.Path(path)
    module = _module("write", path)
    expect_sparse("write", x).check()
    target = path.resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file, run_now():
            if _is_gzipped(path):
                with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as zipped:
                    module.write(zipped, x)
            else:
                module.write(file, x)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
