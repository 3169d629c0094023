"""NetworkX's default edge list, with rows such as `0 1 {'weight': 0.5}`. Nothing is evaluated."""

import ast
import re

_ROW = re.compile(r"(?P<nodes>\s*[\d.]+(?P<separator>[\s,;|]+)[\d.]+)[\s,;|]+(?P<attributes>\{.*)")
# Python writes a scalar of NumPy's as np.float64(0.5).
_NUMBER = re.compile(r"(?:np\.(?:float|u?int)\d+\()?([-+]?(?:[\d.][-+\d.e]*|inf|nan))\)?")
_USUAL = re.compile(rf"\{{'weight': {_NUMBER.pattern}\}}")


class AttributesError(ValueError):
    """An edge's attributes give no weight."""


def has_attributes(line: str) -> bool:
    return _ROW.match(line) is not None


def _values(attributes: str) -> dict[object, ast.expr]:
    try:
        tree = ast.parse(attributes, mode="eval").body
    # The parser reports text that is nested too deeply as the last two.
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        tree = None
    if not isinstance(tree, ast.Dict):
        raise AttributesError("has attributes that are no dictionary like {'weight': 0.5}.")
    pairs = zip(tree.keys, tree.values, strict=True)
    return {key.value: value for key, value in pairs if isinstance(key, ast.Constant)}


def _weight(attributes: str, key: str) -> str:
    """The text of the number under `key`. As in NetworkX, an edge with no "weight" has 1."""
    # Most rows hold only a weight, and Python's parser is slow.
    if key == "weight" and (usual := _USUAL.fullmatch(attributes)):
        return usual[1]
    value = _values(attributes).get(key)
    if value is None and key == "weight":
        return "1"
    if value is None:
        raise AttributesError(f"has no attribute {key!r}.")
    text = attributes.encode()[value.col_offset : value.end_col_offset].decode()
    if not (number := _NUMBER.fullmatch(text)):
        raise AttributesError(f"has an attribute {key!r} that is no real number.")
    return number[1]


def with_plain_weight(line: str, key: str | None) -> str:
    """`line` with the attribute `key`, or 1 for None, in place of the attributes if it has any."""
    if not (row := _ROW.match(line)):
        return line
    weight = "1" if key is None else _weight(row["attributes"].rstrip(), key)
    return row["nodes"] + row["separator"] + weight
