"""Numbers in the fixed fields of a Fortran format, such as `(16I5)` or `(1P,4(1X,E19.12))`."""

import re
from typing import NamedTuple

import numpy as np

from jsparse.io._text import LONGEST_LINE

# Parentheses and what they hold, to three levels.
PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_INNERMOST_GROUP = re.compile(r"(\d*)\(([^()]*)\)")
_DESCRIPTOR = re.compile(
    r"(?P<scale>[-+]?\d+)P|(?P<skip>\d*)X|(?P<repeat>[1-9]\d*)?(?P<letter>E[SN]|[IEDFG])"
    r"(?P<width>[1-9]\d*)(?:\.(?P<decimals>\d+))?(?:E\d+)?"
)
CARD_WIDTH = 72  # A punched card's serial number comes after this column.


class Format(NamedTuple):
    text: str
    # The column at which each field ends. Fortran starts later lines from the last group.
    ends: list[int]
    later_ends: list[int]
    is_integer: bool
    has_decimals: bool
    scale: int


def _check_length(length: int) -> None:
    if length > LONGEST_LINE:
        raise ValueError(f"it describes a line of more than {LONGEST_LINE} characters")


def _descriptors(items: str) -> list[re.Match[str]]:
    """Those of a list of items, with its groups written out."""
    while group := _INNERMOST_GROUP.search(items):
        repeats, body = int(group[1] or 1), f",{group[2]},"
        _check_length(len(items) + repeats * len(body))
        items = items[: group.start()] + repeats * body + items[group.end() :]
    if unknown := re.search("[^,]{1,20}", _DESCRIPTOR.sub(",", items)):
        raise ValueError(f"only I, E, D, F, G, P and X are read, but it has {unknown[0]!r}")
    return list(_DESCRIPTOR.finditer(items))


def _ends(descriptors: list[re.Match[str]]) -> list[int]:
    ends, column = [], 0
    for each in descriptors:
        if each["skip"] is not None:
            column += int(each["skip"] or 1)
        elif each["letter"]:
            for _ in range(int(each["repeat"] or 1)):
                column += int(each["width"])
                _check_length(column)
                ends.append(column)
    if not ends:
        raise ValueError("it has no field for a number")
    return ends


def parse_format(text: str) -> Format:
    """`text` is in capitals and in parentheses, and has no spaces."""
    items = text[1:-1]
    descriptors = _descriptors(items)
    restart = max((group.start() for group in re.finditer(rf"\d*{PARENTHESES}", items)), default=0)
    ends, later_ends = _ends(descriptors), _ends(_descriptors(items[restart:]))
    fields = [each for each in descriptors if each["letter"]]
    are_integers = {each["letter"] == "I" for each in fields}
    # A scale factor holds from where it stands on, and is 0 until then.
    scales = {int(each["scale"]) for each in descriptors if each["scale"]}
    if not any(each["scale"] for each in descriptors[: descriptors.index(fields[0])]):
        scales.add(0)
    if len(are_integers) > 1 or len(scales) > 1:
        raise ValueError("its fields differ in type or scale")
    has_decimals = any(int(each["decimals"] or 0) for each in fields)
    return Format(text, ends, later_ends, are_integers.pop(), has_decimals, scales.pop())


def split(line: str, ends: list[int]) -> list[str]:
    """The fields of a line that end at these columns."""
    if not line.endswith("\n") and len(line) < ends[-1]:
        raise ValueError("the last number may be cut short")
    # Writers in C and Python, SciPy among them, leave spaces but do not keep to the width.
    words = line.replace("E ", "E+").replace("D ", "D+").split()
    if len(words) == len(ends):
        return words
    starts = [0, *ends[:-1]]
    if line[ends[-1] : CARD_WIDTH].strip() or len(line.rstrip()) <= starts[-1]:
        raise ValueError("the count differs")
    return [line[start:end].strip() for start, end in zip(starts, ends, strict=True)]


def to_numbers(fields: list[str], format: Format) -> np.ndarray:
    if format.is_integer:
        return np.array(fields, np.int64)
    # Fortran may write an exponent as D+05, as E 05 or as a bare +05.
    text = "\n".join(fields).upper().replace("D", "E").replace("E ", "E+")
    words = re.sub(r"([-+])(?<=[\d.][-+])(?=\d+$)", r"E\1", text, flags=re.M).split("\n")
    values = np.array(words, float)
    if np.isinf(values).sum() > text.count("INF"):
        raise ValueError("a value does not fit float64")
    # Fortran would read 15 as 0.15 under F5.2, and other readers as 15.
    if format.has_decimals and text.count(".") < len(words):
        has_point = np.array(["." in word for word in words])
        if (~has_point & np.isfinite(values) & (values != 0)).any():
            raise ValueError("a value has no decimal point")
    if format.scale:
        values[["E" not in word for word in words]] /= 10.0**format.scale
    return values
