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


def is_integer(dtype: Any) -> bool:
    """Whether `dtype`, which may be None, is an integer one."""
    return dtype is not None and np.dtype(dtype).kind in "iu"


def _parts_of(value: Any) -> tuple[Any, Shape]:
    """The dtype and shape of the numbers that spell one value of dtype `value`."""
    if value is None:
        return np.float64, (0,)
    if np.dtype(value).kind == "c":
        return np.float64, (2,)
    return value, (1,)


def _row_in_words(ndim: int, value: Any) -> str:
    items = [f"{ndim} whole-number indices"] if ndim else []
    if is_integer(value):
        items.append("a whole number of 64 bits")
    elif value is not None:
        is_complex = np.dtype(value).kind == "c"
        items.append("a real and an imaginary part" if is_complex else "a number like -2.5e-1")
    return " and ".join(items)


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
            if skip_comments:
                line = self._without_comment(line)
            if content := line.strip():
                return content
        return ""

    def unread_line(self) -> None:
        """Make the last header line the first row."""
        self.number -= 1
        self._rewind()

    def noted_dtype(self) -> np.dtype | None:
        return named_dtype(self.notes["dtype"]) if "dtype" in self.notes else None

    def _without_comment(self, line: str) -> str:
        return line.partition(self._comment)[0]

    def _rewind(self) -> None:
        """Go back to the end of the header."""
        self._file.seek(0)
        for _ in range(self.number):
            self._file.readline()

    def _numbered(self) -> Iterator[tuple[int, str]]:
        """The lines after the header, each after its number."""
        self._rewind()
        return enumerate(self._file, self.number + 1)

    def rows(self, ndim: int, value: Any) -> tuple[np.ndarray, np.ndarray]:
        """The remaining lines' `ndim` indices, and values of dtype `value`, which are 1 for None."""
        table = self._table(ndim, value)
        if value is None:
            return table["indices"], np.ones(len(table))
        parts = table["parts"]
        if parts.dtype.kind == "f" and np.isinf(parts).any():
            self._check_infinities(parts)
        return table["indices"], np.ascontiguousarray(parts).view(value)[:, 0]

    def _table(self, ndim: int, value: Any) -> np.ndarray:
        fields = [("indices", np.int64, (ndim,)), ("parts", *_parts_of(value))]

        # As in SciPy, a pattern is ones whatever follows its indices.
        used = range(ndim) if value is None else None

        def parse(lines: Any, **options: Any) -> np.ndarray:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*input contained no data")
                return np.loadtxt(
                    lines, fields, comments=self._comment, usecols=used, ndmin=1, **options
                )

        with contextlib.suppress(ValueError):
            return parse(self._file)

        # A slower pass reads 3.0 as an integer, or else stops on the line at fault.
        last = (0, "")

        def noting_the_last() -> Iterator[str]:
            nonlocal last
            for number, line in self._numbered():
                last = (number, line)
                yield line

        converters = {ndim: whole_number} if is_integer(value) else None
        try:
            return parse(noting_the_last(), converters=converters)
        except ValueError:
            raise ValueError(
                f"{quote(*last)} should be {_row_in_words(ndim, value)}, with spaces between."
            ) from None

    def _check_infinities(self, parts: np.ndarray) -> None:
        """Raise if one is a finite number that was too large to parse."""
        for (number, line), count in zip(self._rows(), np.isinf(parts).sum(1), strict=True):
            if count > self._without_comment(line).lower().count("inf"):
                raise ValueError(
                    f"{quote(number, line)} has a value that does not fit float64. Scale the "
                    "values down, or write inf if that is meant."
                )

    def _rows(self) -> Iterator[tuple[int, str]]:
        return ((n, line) for n, line in self._numbered() if self._without_comment(line).strip())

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
    """The integer that `word` spells, as 3 or 3.0. It is exact, which `float` is not beyond 2^53."""
    if not abs(float(word)) <= 2**64:
        raise ValueError(word)
    number = decimal.Decimal(word)
    if number != int(number):
        raise ValueError(word)
    return int(number)


def quote(number: int, line: str) -> str:
    return f"line {number}, {line.strip()[:80]!r},"


def parsed_as(dtype: Any) -> np.dtype:
    """The 64-bit dtype in which to read or print values of `dtype`."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return np.dtype(complex if jnp.issubdtype(dtype, jnp.complexfloating) else float)
    return np.dtype(np.uint64 if dtype == np.uint64 else np.int64)


def _number_format(dtype: np.dtype) -> str:
    """With enough digits to read every bit back."""
    wide = parsed_as(dtype)
    if is_integer(wide):
        return "%d"
    return "%r" if dtype == wide else "%.9g"


def write_rows(
    file: IO[bytes], header: Sequence[str], indices: np.ndarray, values: np.ndarray
) -> None:
    """Write the header, then a line for each entry, with indices from 1."""
    wide = values.astype(parsed_as(values.dtype))
    parts = [wide.real, wide.imag] if np.iscomplexobj(wide) else [wide]
    number = _number_format(values.dtype)
    row = " ".join(["%d"] * indices.shape[1] + [number] * len(parts)) + "\n"
    file.write("".join(f"{line}\n" for line in header).encode())
    columns = [*(indices.astype(np.int64) + 1).T, *parts]
    for start in range(0, len(values), _ROWS_PER_WRITE):
        pieces = [column[start : start + _ROWS_PER_WRITE].tolist() for column in columns]
        rows = zip(*pieces, strict=True)
        file.write("".join(map(row.__mod__, rows)).encode())
