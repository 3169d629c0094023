"""FROSTT tensor files: on each line, indices from 1 and a value."""

from typing import IO, Any

import numpy as np

from jsparse._core.array import SparseArray
from jsparse.io._entries import build
from jsparse.io._export import host_entries
from jsparse.io._text import Text, is_integer, parsed_as, write_rows


def read(file: IO[bytes], format: str | None, dtype: Any, capacity: int | None) -> SparseArray:
    text = Text(file, "#")
    first = text.header_line()
    noted = text.noted_dtype()
    if noted is not None:
        parsed = parsed_as(noted)
    else:
        # An integer dtype is parsed as one, since float64 would round large values.
        parsed = parsed_as(dtype if is_integer(dtype) else np.float64)
    shape = None
    if "shape" in text.notes:
        shape = tuple(int(size) for size in text.notes["shape"].split(","))
    ndim = len(shape) if shape else len(first.split()) - 1
    if ndim < 1:
        found = f"line {text.number} is {first[:80]!r}" if first else "the file has no entries"
        raise ValueError(
            f"each line should be indices and a value, with spaces between, but {found}."
        )
    if first:
        text.unread_line()
    indices, values = text.rows(ndim, parsed)
    if len(values) != int(text.notes.get("entries", len(values))):
        raise ValueError(
            f"the file is truncated or too long: it notes {text.notes['entries']} entries, but has {len(values)}."
        )
    shape = shape or tuple(max(1, int(column.max())) for column in indices.T)
    dtype = noted if dtype is None else dtype
    return build(text.from_zero(indices, shape), values, shape, format, dtype, capacity)


def write(file: IO[bytes], x: SparseArray) -> None:
    indices, values = host_entries(x)
    note = f"# jsparse shape={','.join(map(str, x.shape))} dtype={x.dtype} entries={len(values)}"
    write_rows(file, [note], indices, values)
