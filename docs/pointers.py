"""Writes the rows of coming-from.md that come from the table in `jsparse/_pointers.py`."""

import pathlib

from jsparse import _pointers

PAGE = pathlib.Path(__file__).with_name("coming-from.md")
START, END = "<!-- Written by docs/pointers.py. -->\n", "<!-- End of the written rows. -->\n"


def row(pointer, names):
    line = pointer.line.format(name=names[0])
    others = "Likewise for the others." if "{name}" in pointer.line and names[1:] else ""
    cells = [", ".join(f"`{name}`" for name in names), f"`{line}`", f"{others} {pointer.note}"]
    return f"| {' | '.join(cell.strip() for cell in cells)} |\n"


def table(title, pointers, *more_rows):
    rows = [row(pointer, pointer.names.split()) for pointer in pointers]
    return "".join([f"\n| {title} | Write | Note |\n| --- | --- | --- |\n", *more_rows, *rows])


def updated(page):
    assignment = row(_pointers.ASSIGNMENT, [_pointers.ASSIGNMENT.names])
    tables = [
        table("On an array", _pointers.ARRAY, assignment),
        table("In `scipy.sparse`", _pointers.SPARSE),
        table("In `scipy.sparse.linalg`", _pointers.LINALG),
    ]
    return f"{page[: page.index(START)]}{START}{''.join(tables)}\n{page[page.index(END) :]}"


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
