"""Text files, and lines of numbers as Matrix Market and FROSTT files have them."""

import contextlib
import decimal
import io
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import Shape
from jsparse.io._entries import named_dtype

_ROWS_PER_WRITE = 1 << 16
# Headers are read no further than this along a line.
LONGEST_LINE = 1 << 20


def decoded(file: IO[bytes]) -> IO[str]:
    # Only comments can hold anything but ASCII, so their encoding does not matter.
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")


def short_lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise ValueError(f"it has a line longer than {LONGEST_LINE} characters.")
        yield line


class Text:
    """A text file: a header of comments and other lines, then rows of numbers."""

    def __init__(self, file: IO[bytes], comment: str) -> None:
        self._file = decoded(file)
        self._comment = comment
        self.number = 0  # Of the last header line read.
        self.notes: dict[str, str] = {}  # From a comment that `write` left.

    def __del__(self) -> None:
        self._file.close()

    def header_line(self, *, skip_comments: bool = True) -> str:
        """The next line that is not blank, or "" at the end of the file."""
        while line := self._file.readline(LONGEST_LINE):
            self.number += 1
            if len(line) == LONGEST_LINE:
                raise ValueError(f"line {self.number} is longer than {LONGEST_LINE} characters.")
            if line.startswith(f"{self._comment} jsparse "):
                self.notes.update(re.findall(r"(\w+)=(\S+)", line))
            if content := (line.partition(self._comment)[0] if skip_comments else line).strip():
                return content
        return ""

    def unread_line(self) -> None:
        """Make the last header line the first row."""
        self.number -= 1
        self._rewind()

    def noted_dtype(self) -> np.dtype | None:
        return named_dtype(self.notes["dtype"]) if "dtype" in self.notes else None

    def _rewind(self) -> None:
        self._file.seek(0)
        for _ in range(self.number):
            self._file.readline()

    def _numbered(self) -> Iterator[tuple[int, str]]:
        self._rewind()
        return enumerate(self._file, self.number + 1)

    def rows(self, ndim: int, value: Any) -> tuple[np.ndarray, np.ndarray]:
        """The remaining lines' `ndim` indices, and values of dtype `value`, which are 1 for None."""
        parts = 0 if value is None else 2 if np.dtype(value).kind == "c" else 1
        fields = [
            ("indices", np.int64, (ndim,)),
            ("parts", np.float64 if parts != 1 else value, (parts,)),
        ]

        def parse(lines: Any, **options: Any) -> np.ndarray:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*input contained no data")
                return np.loadtxt(lines, fields, comments=self._comment, ndmin=1, **options)

        whole, table = parts == 1 and np.dtype(value).kind in "iu", None
        with contextlib.suppress(ValueError):
            table = parse(self._file)
        try:
            # A slower pass reads 3.0 as an integer, or else stops on the line at fault.
            if table is None:
                lines = ((last := pair)[1] for pair in self._numbered())
                table = parse(lines, converters={ndim: whole_number} if whole else None)
        except ValueError:
            kind = "a whole number of 64 bits" if whole else "a number like -2.5e-1"
            wanted = [f"{ndim} whole-number indices"] * (ndim > 0) + [
                ["", kind, "a real and an imaginary part"][parts]
            ] * (parts > 0)
            raise ValueError(
                f"{quote(*last)} should be {' and '.join(wanted)}, with spaces between."
            ) from None
        if parts == 0:
            return table["indices"], np.ones(len(table))
        if not whole and np.isinf(table["parts"]).any():
            self._check_infinities(table["parts"])
        return table["indices"], np.ascontiguousarray(table["parts"]).view(value)[:, 0]

    def _check_infinities(self, parts: np.ndarray) -> None:
        """Raise if one is a finite number that was too large to parse."""
        for (number, line), count in zip(self._rows(), np.isinf(parts).sum(1), strict=True):
            if count > line.partition(self._comment)[0].lower().count("inf"):
                raise ValueError(
                    f"{quote(number, line)} has a value that does not fit float64. Scale the "
                    "values down, or write inf if that is meant."
                )

    def _rows(self) -> Iterator[tuple[int, str]]:
        return (pair for pair in self._numbered() if pair[1].partition(self._comment)[0].strip())

    def describe_row(self, row: int) -> str:
        return quote(*next(itertools.islice(self._rows(), row, None)))

    def from_zero(self, indices: np.ndarray, shape: Shape) -> np.ndarray:
        """Indices that count from 1, checked, and counting from 0."""
        for column, size in zip(indices.T, shape, strict=True):
            if len(column) and not 1 <= column.min() <= int(column.max()) <= size:
                line = self.describe_row(int(np.argmax((column < 1) | (column > size))))
                raise ValueError(f"{line} is outside the shape {shape}. Indices count from 1.")
        return indices - 1


def whole_number(word: str) -> int:
    """Exactly, which `float` is not beyond 2^53."""
    if not abs(float(word)) <= 2**64 or (number := decimal.Decimal(word)) != int(number):
        raise ValueError(word)
    return int(number)


def quote(number: int, line: str) -> str:
    return f"line {number}, {line.strip()[:80]!r},"


def parsed_as(dtype: Any) -> np.dtype:
    """The 64-bit dtype in which to read or print values of `dtype`."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return np.dtype(complex if jnp.issubdtype(dtype, jnp.complexfloating) else float)
    return np.dtype(np.uint64 if dtype == np.uint64 else np.int64)


def write_rows(
    file: IO[bytes], header: Sequence[str], indices: np.ndarray, values: np.ndarray
) -> None:
    """Write the header, then each entry, with enough digits to read every bit back."""
    wide = values.astype(parsed_as(values.dtype))
    parts = [wide.real, wide.imag] if np.iscomplexobj(wide) else [wide]
    number = "%d" if wide.dtype.kind in "iu" else "%r" if values.dtype == wide.dtype else "%.9g"
    row = " ".join(["%d"] * indices.shape[1] + [number] * len(parts)) + "\n"
    file.write("".join(f"{line}\n" for line in header).encode())
    columns = [*(indices.astype(np.int64) + 1).T, *parts]
    for start in range(0, len(values), _ROWS_PER_WRITE):
        rows = zip(
            *(column[start : start + _ROWS_PER_WRITE].tolist() for column in columns), strict=True
        )
        file.write("".join(map(row.__mod__, rows)).encode())
