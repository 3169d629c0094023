"""Matrix Market files."""

import dataclasses
from typing import IO, Any

import numpy as np

from jsparse._core.arguments import index_dtype
from jsparse._core.array import SparseArray
from jsparse.io._entries import MIRRORS, build, first_mirrored, with_mirror_images
from jsparse.io._export import host_entries
from jsparse.io._text import Text, parsed_as, write_rows

_FIELDS = {
    "real": np.float64,
    "double": np.float64,
    "float": np.float64,
    "complex": np.complex128,
    "integer": np.int64,
    "unsigned-integer": np.uint64,
    "pattern": None,
}
_BANNER = {
    "object": ["matrix"],
    "format": ["coordinate", "array"],
    "field": [*_FIELDS],
    "symmetry": ["general", *MIRRORS],
}


@dataclasses.dataclass(frozen=True)
class _Header:
    dense: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    count: int


def _read_banner(text: Text) -> tuple[str, str, str]:
    """The layout, field and symmetry."""
    banner = text.header_line(skip_comments=False)
    first, *words = banner.lower().split() or [""]
    if first not in ("%%matrixmarket", "%matrixmarket") or len(words) != 4:
        raise ValueError(
            "the first line should be a banner like '%%MatrixMarket matrix coordinate real general', "
            f"in ASCII or UTF-8, but is {banner[:80]!r}."
        )
    for word, (part, allowed) in zip(words, _BANNER.items(), strict=True):
        if word not in allowed:
            raise ValueError(
                f"the banner's {part} is {word[:80]!r}, but should be {' or '.join(allowed)}."
            )
    _, layout, field, symmetry = words
    lacks_values = layout == "array" and field == "pattern"
    lacks_signs = symmetry == "skew-symmetric" and field == "unsigned-integer"
    if lacks_values or lacks_signs:
        raise ValueError(
            f"the banner's field {field!r} does not go with {layout!r} and {symmetry!r}."
        )
    return layout, field, symmetry


def _read_sizes(text: Text, dense: bool) -> list[int]:
    """The counts of rows and columns, and unless the file is dense, of entries."""
    line = text.header_line()
    if not line:
        raise ValueError("the file is truncated: it has no size line.")
    words = line.split()
    expected = 2 if dense else 3
    if len(words) != expected or not all(word.isdecimal() for word in words):
        wanted = "rows and columns" if dense else "rows, columns and entries"
        raise ValueError(
            f"line {text.number}, {line[:80]!r}, should be the size: the counts of {wanted}."
        )
    return [int(word) for word in words]


def _dense_count(symmetry: str, m: int, n: int) -> int:
    """How many values an array file lists."""
    if symmetry == "general":
        return m * n
    if symmetry == "skew-symmetric":
        return n * (n - 1) // 2
    return n * (n + 1) // 2


def _read_header(text: Text) -> _Header:
    layout, field, symmetry = _read_banner(text)
    dense = layout == "array"
    m, n, *entries = _read_sizes(text, dense)
    index_dtype((m, n))  # Refuses sizes that cannot be indexed.
    if symmetry != "general" and m != n:
        raise ValueError(f"a {symmetry} matrix must be square, but the size is {m} by {n}.")
    count = _dense_count(symmetry, m, n) if dense else entries[0]
    return _Header(dense, field, symmetry, (m, n), count)


def _dense_positions(header: _Header) -> np.ndarray:
    """Where an array file's values go: down each column, from the diagonal if it is mirrored."""
    if header.symmetry == "general":
        columns, rows = np.divmod(np.arange(header.count), max(1, header.shape[0]))
    else:
        first_diagonal = 1 if header.symmetry == "skew-symmetric" else 0
        columns, rows = np.triu_indices(header.shape[0], first_diagonal)
    return np.stack([rows, columns], 1)


def _mirrored(
    text: Text, symmetry: str, indices: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = indices.T
    if symmetry == "skew-symmetric":
        on_diagonal = (rows == columns) & (values != 0)
        if on_diagonal.any():
            line = text.describe_row(int(on_diagonal.argmax()))
            raise ValueError(f"{line} is on the diagonal of a skew-symmetric matrix.")
    if (row := first_mirrored(indices)) is not None:
        raise ValueError(
            f"{text.describe_row(row)} mirrors another entry, but a {symmetry} file lists one "
            "triangle. If it lists both, its banner should say general."
        )
    return with_mirror_images(symmetry, indices, values)


def read(file: IO[bytes], format: str | None, dtype: Any, capacity: int | None) -> SparseArray:
    text = Text(file, "%")
    header = _read_header(text)
    indices, values = text.rows(0 if header.dense else 2, _FIELDS[header.field])
    if len(values) != header.count:
        fault = "is truncated" if len(values) < header.count else "is too long"
        raise ValueError(
            f"the file {fault}: its size line calls for {header.count} entries, but it has {len(values)}."
        )
    if header.dense:
        stored = values != 0
        indices, values = _dense_positions(header)[stored], values[stored]
    else:
        indices = text.from_zero(indices, header.shape)
    if header.symmetry != "general":
        indices, values = _mirrored(text, header.symmetry, indices, values)
    dtype = text.noted_dtype() if dtype is None else dtype
    return build(indices, values, header.shape, format, dtype, capacity)


def write(file: IO[bytes], x: SparseArray) -> None:
    if x.ndim != 2:
        raise ValueError(
            f"write: a .mtx file holds a matrix, but the shape is {x.shape}. Use .tns or .npz."
        )
    indices, values = host_entries(x)
    field = next(name for name, dtype in _FIELDS.items() if dtype == parsed_as(x.dtype))
    banner = f"%%MatrixMarket matrix coordinate {field} general"
    note = f"% jsparse dtype={x.dtype}"
    sizes = f"{x.shape[0]} {x.shape[1]} {len(values)}"
    write_rows(file, [banner, note, sizes], indices, values)
