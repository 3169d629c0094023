"""Edge lists: on each line a source, a target and perhaps a weight."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from jsparse._core.arguments import Shape, as_ints
from jsparse._core.array import SparseArray
from jsparse.io._entries import build, first_mirrored, matrix_shape, with_mirror_images
from jsparse.io._networkx import AttributesError, has_attributes, with_plain_weight
from jsparse.io._text import decoded, is_integer, parsed_as, quote, short_lines, whole_number

# A spreadsheet's #N/A or #REF! is a cell that failed, and must not hide its row.
_HASH = r"#(?!N/A|[A-Z/0]+[!?])"
_COMMENT = re.compile(rf'^[\s"]*(%|{_HASH}).*|\s+{_HASH}.*')
# A comma is last, since beside another separator it is a decimal comma.
_SEPARATORS = "\t;|,"
_EMPTY_ROW = f' \n"{_SEPARATORS}'
_NUMBER = r"[-+.\d][-+.\deE]*"
# A row with only spaces between two of its first three numbers.
_SPACED = re.compile(rf"\s*{_NUMBER}(?:\s+{_NUMBER})? +{_NUMBER}(?!\S)")
# Usual names in a header, for the source, the target and the weight.
_ROLES = (
    ("source", "src", "from", "fromnodeid"),
    ("target", "dst", "to", "tonodeid", "destination"),
    ("weight",),
)
_ROW_LABELS = ("", "id", "index", "unnamed: 0")
_NO_WEIGHTS = ("id", "time", "timestamp", "date", "type", "label")
_PICK = "Pass columns=(source, target) or (source, target, weight), as positions or names."


class _Rows:
    """The lines that are neither comments nor empty, and the one that was reached last."""

    def __init__(self, text: IO[str], attribute: str | None) -> None:
        self._text = text
        self._attribute = attribute  # Which of NetworkX's to take as the weight.
        self.last = (0, "")

    def __iter__(self) -> Iterator[str]:
        self._text.seek(0)
        for number, line in enumerate(short_lines(self._text), 1):
            self.last = (number, line)
            if "{" in line:
                line = self._without_attributes(line)
            if "#" in line or "%" in line:
                line = _COMMENT.sub("", line)
            is_excel_hint = number == 1 and line.startswith("sep=")
            if line.strip(_EMPTY_ROW) and not is_excel_hint:
                yield line

    def _without_attributes(self, line: str) -> str:
        try:
            return with_plain_weight(line, self._attribute)
        except AttributesError as error:
            raise AttributesError(
                f"{quote(*self.last)} {error} Pass columns=(0, 1) to leave the weights out."
            ) from None

    def after(self, count: int) -> Iterator[str]:
        return itertools.islice(self, count, None)

    def describe(self, row: int) -> str:
        """The number and text of a row's line, for an error."""
        next(self.after(row))
        return quote(*self.last)


def _separator(line: str) -> str | None:
    unquoted = re.sub('"[^"]*"', '""', line).strip()
    return next((each for each in _SEPARATORS if each in unquoted), None)


def _edge_separator(rows: _Rows, start: int, first: str, is_plain: bool) -> str | None:
    """None stands for any blanks. `is_plain` says that each cell is a node or a weight."""
    separator = _separator(first)
    # In a wider table, a cell between tabs may be empty or have spaces in it.
    if separator == "\t" and (is_plain or any(map(_SPACED.match, rows.after(start)))):
        return None
    return separator


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', line)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
    except csv.Error as error:
        raise ValueError(f"{line[:80]!r} is no row of an edge list: {error}.") from None


def _count_filled(cells: list[str]) -> int:
    """The count of cells before the empty ones that a spreadsheet leaves at the end."""
    return max((i + 1 for i, cell in enumerate(cells) if cell), default=0)


def _is_header(line: str) -> bool:
    cells = _cells(line, _separator(line))
    has_number = any(re.fullmatch(r"[-+.,\d]*\d[-+.,\deE]*", cell) for cell in cells)
    return not (has_number or _SPACED.match(line))


def _names(header: str, separator: str | None, width: int) -> list[str]:
    """The header's cells, over edges that have this separator and width."""
    names = _cells(header, _separator(header))
    words = _cells(header, None)
    mixes_blanks = separator is None and "\t" in header and len(words) == width
    return words if mixes_blanks and len(names) != width else names


def _columns_by_header(names: list[str], width: int, first_edge: str) -> Shape:
    """The columns that the header names, or all in order unless a name speaks against that."""
    count = _count_filled(names)
    lowered = [name.lower() for name in names[:count]]
    by_role = [[i for i, name in enumerate(lowered) if name in known] for known in _ROLES]
    named = tuple(places[0] for places in by_role if len(places) == 1)
    if 2 <= count <= width:
        sources, targets, _ = by_role
        has_row_labels = lowered[0] in _ROW_LABELS
        data_columns = count - 1 if has_row_labels else count
        if len(sources) == len(targets) == 1 and len(named) in (3, data_columns):
            return named
        is_in_order = all(places in ([], [i]) for i, places in enumerate(by_role))
        has_other_use = count == 3 and (has_row_labels or lowered[2] in _NO_WEIGHTS)
        if count <= 3 and is_in_order and not has_other_use:
            return tuple(range(count))
    raise ValueError(
        f"the header {names[:8]} does not tell which cells of {first_edge} are source, target and "
        f"weight. {_PICK} Put # before a title."
    )


def _default_columns(names: list[str] | None, cells: list[str], first_edge: str) -> Shape:
    count = _count_filled(cells)
    if count < 2:
        raise ValueError(
            f"{first_edge} should be a source and a target. Put # before a line that is no edge."
        )
    # R leaves the column of row names out of the header, so that every name is misplaced.
    if names is not None and count > _count_filled(names):
        raise ValueError(
            f"{first_edge} has more cells than the header {names[:8]}. {_PICK} Put # before a title."
        )
    if names is not None:
        return _columns_by_header(names, len(cells), first_edge)
    if count > 3:
        raise ValueError(f"{first_edge} has {count} columns. {_PICK}")
    return tuple(range(count))


def _chosen_columns(columns: Sequence[int | str], names: list[str] | None, width: int) -> Shape:
    known = names if names is not None and len(names) == width else []
    for column in columns:
        if isinstance(column, str) and known.count(column) != 1:
            raise ValueError(
                f"no single one of its {width} columns is named {column!r}. The header is {names}."
            )
    positions = [known.index(column) if isinstance(column, str) else column for column in columns]
    places = as_ints("read", "columns", positions)
    are_distinct = len(set(places)) == len(places)
    are_in_range = all(0 <= place < width for place in places)
    if not (len(places) in (2, 3) and are_distinct and are_in_range):
        raise ValueError(f"columns={columns} is not two or three of its {width} columns. {_PICK}")
    return places


def _table(
    rows: _Rows, start: int, separator: str | None, width: int, places: Shape, weight: np.dtype
) -> list[np.ndarray]:
    """Every column. Those outside `places` keep one character, to tell whether they are empty."""
    # Nodes are parsed as floats, since savetxt and pandas write 3 as 3.0.
    dtypes = dict(zip(places, [float, float, weight], strict=False))
    fields = [(str(i), dtypes.get(i, "U1")) for i in range(width)]
    converters: Any = dict.fromkeys(places[2:], whole_number) if is_integer(weight) else None
    try:
        table = np.loadtxt(
            rows.after(start),
            fields,
            comments=None,
            delimiter=separator,
            converters=converters,
            quotechar='"',
            ndmin=1,
        )
    except AttributesError:
        raise
    except ValueError:
        wanted = "two node numbers"
        if len(places) == 3:
            number = "a whole number" if is_integer(weight) else "a number like -2.5e-1"
            wanted += f" and, as its weight, {number}"
        raise ValueError(
            f"{quote(*rows.last)} should have {width} columns, separated as in the first edge, with "
            f"{wanted}. Put # before a line that is no edge, or pass columns= to leave a column out."
        ) from None
    return [table[name] for name, _ in fields]


def _refuse(rows: _Rows, start: int, is_bad: Any, cause: str) -> None:
    """Raise for the first edge at which `is_bad` is true, quoting its line."""
    if is_bad.any():
        raise ValueError(f"{rows.describe(start + int(is_bad.argmax()))} {cause}")


def _edges(
    rows: _Rows, start: int, first: str, columns: Sequence[int | str] | None, dtype: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of nodes, as the file counts them, and the weights."""
    separator = _edge_separator(rows, start, first, is_plain=not start and columns is None)
    cells = _cells(first, separator)
    names = _names(next(iter(rows)), separator, len(cells)) if start else None
    if start and _is_header(first):
        raise ValueError(
            f"{rows.describe(start)} has no node numbers, and only one row can be a header. Put # "
            "before a title or a second header. Nodes that have names must be numbered first."
        )
    if columns is None:
        places = _default_columns(names, cells, rows.describe(start))
    else:
        places = _chosen_columns(columns, names, len(cells))
    # An integer dtype is parsed as one, since float64 would round large values.
    weight = parsed_as(dtype if is_integer(dtype) else float)
    table = _table(rows, start, separator, len(cells), places, weight)
    if columns is None:
        for spare in table[_count_filled(names or cells) :]:
            is_filled = np.strings.strip(spare) != ""
            _refuse(rows, start, is_filled, "fills a column that is empty in the first row.")
    nodes = np.stack([table[place] for place in places[:2]], 1)
    is_node = (nodes == np.floor(nodes)) & (abs(nodes) < 2**53)
    _refuse(rows, start, ~is_node.all(1), "has a node that is no whole number below 2^53.")
    weights = table[places[2]] if len(places) == 3 else np.ones(len(nodes))
    is_infinite = np.isinf(weights)
    if is_infinite.any():
        is_meant = np.array(["inf" in line.lower() for line in rows.after(start)])
        _refuse(rows, start, is_infinite & ~is_meant, "has a weight that does not fit float64.")
    return nodes.astype(np.int64), np.ascontiguousarray(weights)


def _weight_attribute(columns: Sequence[int | str] | None) -> str | None:
    """Which attribute is the weight, should the file be NetworkX's."""
    if columns is not None and len(columns) != 3:
        return None
    return columns[2] if columns is not None and isinstance(columns[2], str) else "weight"


def _check_not_octave(text: IO[str]) -> None:
    """Octave's text would pass for edges that count from 0."""
    text.seek(0)
    if any(line.startswith("# type: sparse") for line in itertools.islice(short_lines(text), 4)):
        raise ValueError(
            "it is a sparse matrix of Octave's, which counts from 1. Pass first_index=1 and "
            "shape=, or save it with -v7 as a .mat file."
        )


def _check_undirected(rows: _Rows, start: int, nodes: np.ndarray, shape: Shape) -> None:
    if shape[0] != shape[1]:
        raise ValueError(f"directed=False needs a square shape, got {shape}.")
    if (row := first_mirrored(nodes)) is not None:
        raise ValueError(
            f"{rows.describe(start + row)} is also listed the other way round, so "
            "directed=False would count it twice. Leave that out, and if only some edges "
            "are listed both ways, take js.maximum(A, A.T) or A + A.T."
        )


def read(
    file: IO[bytes],
    format: str | None,
    dtype: Any,
    capacity: int | None,
    shape: Any = None,
    first_index: int | None = None,
    directed: bool = True,
    header: bool | None = None,
    columns: Sequence[int | str] | None = None,
) -> SparseArray:
    with decoded(file) as text:
        if first_index is None:
            _check_not_octave(text)
            first_index = 0
        attribute = _weight_attribute(columns)
        rows = _Rows(text, attribute)
        top = list(itertools.islice(rows, 2))
        if top and "\0" in top[0]:
            raise ValueError("it is not text in ASCII or UTF-8. Save it as UTF-8.")
        if columns is not None and attribute in columns and has_attributes(rows.last[1]):
            columns = (*columns[:2], 2)  # The attribute has taken the place of them all.
        if header is None:
            header = bool(top) and _is_header(top[0])
        start = int(header)  # The row of the first edge.
        if len(top) > start:
            nodes, weights = _edges(rows, start, top[start], columns, dtype)
        elif shape is None:
            raise ValueError("it has no edges. Pass shape= if the graph is meant to have none.")
        else:
            nodes, weights = np.zeros((0, 2), np.int64), np.zeros(0)
        nodes -= first_index
        _refuse(rows, start, (nodes < 0).any(1), f"has a node below first_index={first_index}.")
        if shape is None:
            shape = (int(nodes.max()) + 1,) * 2
        shape = matrix_shape(shape)
        outside = f"is outside the shape {shape}, with first_index={first_index}."
        _refuse(rows, start, (nodes >= shape).any(1), outside)
        if not directed:
            _check_undirected(rows, start, nodes, shape)
            nodes, weights = with_mirror_images("symmetric", nodes, weights)
    return build(nodes, weights, shape, format, dtype, capacity)
