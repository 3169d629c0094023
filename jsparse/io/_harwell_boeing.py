"""Harwell-Boeing and Rutherford-Boeing files: compressed columns in Fortran's fixed fields.

SciPy's `hb_read` is of no use here. It refuses symmetric, rectangular, pattern and complex
matrices and right-hand sides, and cannot split fields that touch.
"""

import itertools
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from jsparse._core.array import SparseArray
from jsparse.io._entries import build, first_mirrored, index_pairs, with_mirror_images
from jsparse.io._fortran import CARD_WIDTH, PARENTHESES, Format, parse_format, split, to_numbers
from jsparse.io._text import decoded, quote, short_lines

Lines = Iterator[tuple[int, str]]

_SYMMETRIES = {"u": None, "r": None, "s": "symmetric", "h": "hermitian", "z": "skew-symmetric"}
# Real, complex, integer or pattern; the symmetry; assembled. Old files have this as their suffix.
TYPES = tuple(f"{field}{symmetry}a" for field in "rcip" for symmetry in _SYMMETRIES)
_LINES_PER_STEP = 1 << 12


class _Header(NamedTuple):
    type: str
    shape: tuple[int, int]
    entries: int
    formats: list[Format]
    has_right_sides: bool


def _header_line(lines: Lines) -> tuple[int, str]:
    if (line := next(lines, None)) is None:
        raise ValueError("the file is truncated: it ends within its header.")
    return line


def _counts(line: tuple[int, str], start: int, least: int, meaning: str) -> list[int]:
    """The `least` or more whole numbers on a line, from its column `start` on."""
    words = line[1][start:CARD_WIDTH].split()
    if len(words) < least or not all(word.isdecimal() for word in words):
        raise ValueError(f"{quote(*line)} should be {meaning}, in ASCII or UTF-8.")
    return [int(word) for word in words]


def _formats(line: tuple[int, str], needed: int) -> list[Format]:
    problem = f"{quote(*line)} should be {needed} Fortran formats, like (16I5) (16I5) (4E20.12)"
    texts = re.findall(PARENTHESES, "".join(line[1].upper().split()))
    try:
        formats = [parse_format(text) for text in texts[:needed]]
    except ValueError as error:
        raise ValueError(f"{problem}: {error}.") from None
    if len(formats) < needed or not all(each.is_integer for each in formats[:2]):
        raise ValueError(f"{problem}.")
    return formats


def _read_header(lines: Lines) -> _Header:
    _header_line(lines)  # The title.
    line_counts = _counts(_header_line(lines), 0, 4, "the counts of lines, after one line of title")
    sizes = _header_line(lines)
    type = sizes[1][:3].lower()
    if type not in TYPES:
        raise ValueError(
            f"{quote(*sizes)} should start with the type of an assembled matrix, like RUA or psa. "
            "Elemental matrices and supplementary data are not read."
        )
    m, n, count, *_ = _counts(sizes, 3, 3, "a type, and the counts of rows, columns and entries")
    if _SYMMETRIES[type[1]] and m != n:
        raise ValueError(f"a matrix of type {type} must be square, but the size is {m} by {n}.")
    formats = _formats(_header_line(lines), 2 if type[0] == "p" else 3)
    has_right_sides = any(line_counts[4:])
    if has_right_sides:
        _header_line(lines)
    return _Header(type, (m, n), count, formats, has_right_sides)


def _numbers(
    lines: list[tuple[int, str]], count: int, format: Format, ends: list[int]
) -> np.ndarray:
    """The numbers on `lines`, of which there are `count` at most, in fields with these `ends`."""
    counts = [min(len(ends), count - i * len(ends)) for i in range(len(lines))]
    try:
        fields = [
            field
            for (_, line), on_line in zip(lines, counts, strict=True)
            for field in split(line, ends[:on_line])
        ]
        return to_numbers(fields, format)
    except (ValueError, OverflowError) as error:
        if len(lines) > 1:  # Find the line at fault.
            for line, on_line in zip(lines, counts, strict=True):
                _numbers([line], on_line, format, ends)
        raise ValueError(
            f"{quote(*lines[0])} should be {counts[0]} numbers in the format {format.text}: {error}."
        ) from None


def _section(lines: Lines, what: str, count: int, format: Format) -> np.ndarray:
    """The next `count` numbers. `what` names them in errors."""
    parts = [np.zeros(0, np.int64 if format.is_integer else float)]
    left = count
    ends, most_lines = format.ends, 1  # The first line may be laid out unlike the rest.
    while left:
        needed = min(-(-left // len(ends)), most_lines)
        step = list(itertools.islice(lines, needed))
        if not step:
            raise ValueError(
                f"the file is truncated: its header calls for {count} {what}, but it has {count - left}."
            )
        parts.append(_numbers(step, left, format, ends))
        left -= len(parts[-1])
        ends, most_lines = format.later_ends, _LINES_PER_STEP
    return np.concatenate(parts)


def _values(lines: Lines, header: _Header) -> np.ndarray:
    if header.type[0] == "p":
        return np.ones(header.entries)
    if header.type[0] == "c":
        parts = _section(lines, "real and imaginary parts", 2 * header.entries, header.formats[2])
        return parts.astype(float).view(complex)
    values = _section(lines, "values", header.entries, header.formats[2])
    return values.astype(float) if header.type[0] == "r" else values


def read(file: IO[bytes], format: str | None, dtype: Any, capacity: int | None) -> SparseArray:
    with decoded(file) as text:
        lines = enumerate(short_lines(text), 1)
        header = _read_header(lines)
        body = (line for line in lines if line[1].strip())
        pointers = _section(body, "column pointers", header.shape[1] + 1, header.formats[0])
        rows = _section(body, "row indices", header.entries, header.formats[1])
        values = _values(body, header)
        # Reading to the end also has a compressed file's checksum tested.
        for line in body:
            if not header.has_right_sides:
                raise ValueError(f"the file is too long: {quote(*line)} follows the last entry.")
    indices = index_pairs(pointers, rows, header.shape[::-1], first_index=1)[:, ::-1]
    if symmetry := _SYMMETRIES[header.type[1]]:
        if first_mirrored(indices) is not None:
            raise ValueError(f"its type, {header.type}, lists one triangle, but it has both.")
        if symmetry == "skew-symmetric" and values[indices[:, 0] == indices[:, 1]].any():
            raise ValueError("it has a value on the diagonal of a skew-symmetric matrix.")
        indices, values = with_mirror_images(symmetry, indices, values)
    return build(indices, values, header.shape, format, dtype, capacity)
