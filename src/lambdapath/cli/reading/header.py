"""Finding the header among a file's cells, and the rows of data below it."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from lambdapath._support.vectors import listing
from lambdapath.cli.reading.cells import NO_VALUE, TOP_ROWS, Cells, Line, find_header, first_full_line, folded
from lambdapath.cli.reading.doubts import is_placeholder
from lambdapath.cli.reading.settings import Reading
from lambdapath.cli.reading.sheet import Sheet
from lambdapath.errors import InputError, Part, Row, Use

UNNAMED = ("", "Unnamed: 0")  # what pandas and R write above their row labels, and what pandas reads that back as
NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")  # with any marks
MEASUREMENT = r"^-?\d*[.,]\d{2,}$"


def name_columns(columns: list[Cells], file: str, reading: Reading, wanted: list[str]) -> Sheet:
    """Leaves out titles, blank rows, empty columns without a name, and row labels."""
    columns = _without_blank_rows(columns)
    if not columns or not len(columns[0]):
        raise InputError(f"{file} has no rows of data.")
    if reading.header is False:
        used = [place for place, column in enumerate(columns) if _filled(column).any()]
        names = [str(place + 1) if used[0] <= place <= used[-1] else "" for place in range(len(columns))]
        first_row = 0
    else:
        top = list(zip(*(column.text[:TOP_ROWS].to_pylist() for column in columns), strict=True))
        place = find_header(top, wanted)
        if reading.header is None:
            _refuse_data_as_header(top, place, wanted, file)
        names = _spelt_as_wanted([cell or "" for cell in top[place]], wanted)
        first_row = place + 1
    rows = np.arange(first_row, len(columns[0]) - reading.skip_footer)
    if not len(rows):
        raise InputError(f"{file} has no rows of data.")
    columns = [column.take(rows) for column in columns]
    _refuse_short_rows(columns, names, file, reading)
    return Sheet(file, _by_name(columns, names, file), reading)


def _filled(column: Cells) -> np.ndarray:
    return pc.fill_null(pc.binary_length(column.text), 0).to_numpy() > 0


def _without_blank_rows(columns: list[Cells]) -> list[Cells]:
    if not columns:
        return columns
    filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        filled |= _filled(column)
    rows = np.flatnonzero(filled)
    if len(columns) == 1 and len(rows):  # with one column, a blank line is an empty cell
        only = replace(columns[0], text=pc.fill_null(columns[0].text, ""))
        return [only.take(np.arange(rows[0], rows[-1] + 1))]
    return columns if filled.all() else [column.take(rows) for column in columns]


def _refuse_data_as_header(top: Sequence[Line], place: int, wanted: list[str], file: str) -> None:
    """A row is data if it has numbers, or cells that come again below, and nothing that only a header would have."""
    first = first_full_line(top)
    names = {folded(name) for name in wanted}
    numbers = []
    repeats = False
    for j, cell in enumerate(top[place]):
        below = [line[j] or "" for line in top[place + 1 :]]
        if not cell or is_placeholder(cell):
            continue
        if NUMBER.fullmatch(cell):
            numbers.append(cell)
        elif any(map(NUMBER.fullmatch, below[:1])):
            return
        elif cell in below:
            repeats = True
        elif folded(cell) in names and place <= first:
            return
    if not (numbers or repeats) or (place == first and not repeats and _are_consecutive(numbers)):
        return
    raise InputError(
        f"{file} has no row that looks like a header with the columns that you name. Its first row has "
        f"{listing([cell for cell in top[first] if cell])}. If that is data, give ", Use(header=False),
        " and name the columns as 1, 2, …; if it is the header, check the names or give ", Use(header=True),
    )  # fmt: skip


def _are_consecutive(numbers: list[str]) -> bool:
    """As years are, and the names that pandas gives to an array's columns."""
    if len(numbers) < 2 or not all(map(str.isdecimal, numbers)):
        return False
    return all(int(number) == int(numbers[0]) + k for k, number in enumerate(numbers))


def _spelt_as_wanted(header: list[str], wanted: list[str]) -> list[str]:
    """A name in another letter case is the wanted one, unless that is there too."""
    present = set(header)
    named = set(wanted)
    spelling = {folded(name): name for name in wanted if name not in present}
    return [name if name in named else spelling.get(folded(name), name) for name in header]


def _refuse_short_rows(columns: list[Cells], names: list[str], file: str, reading: Reading) -> None:
    last = columns[max((place for place, name in enumerate(names) if name), default=0)].text
    if not last.null_count:
        return
    row = pc.index(last.is_null(), True).as_py()
    start = next(cell for column in columns if (cell := column.text[row].as_py()))
    name = next(name for name, column in zip(names, columns, strict=True) if name and not column.text[row].is_valid)
    remedy: list[Part] = ["check --sep and --skip-rows."]
    if row > 0 and row + last.null_count == len(last):
        remedy = ["if it is a note give ", Use(skip_footer=reading.skip_footer + last.null_count)]
    words = f" starts {start!r} and ends before column {name!r}. Complete or delete it, or "
    raise InputError(f"In {file}, ", Row(row), words, *remedy)


def _by_name(columns: list[Cells], names: list[str], file: str) -> dict[str, Cells]:
    named: dict[str, Cells] = {}
    for place, (name, column) in enumerate(zip(names, columns, strict=True)):
        if name in named:
            raise InputError(f"{file} has more than one column named {name!r}.")
        if name == NO_VALUE:
            raise InputError(f"The name of column {place + 1} is {NO_VALUE}. Open {file} in a spreadsheet and save it.")
        if name not in UNNAMED:
            named[name] = column
            continue
        filled = _filled(column)
        if filled.any() and (named or not filled.all() or not _labels_rows(column)):
            row = int(filled.argmax())
            raise InputError(
                f"Column {place + 1} of {file} has no name, but ", Row(row), f" has {column.text[row].as_py()!r} "
                "there. Name or delete it, quote any cell that holds the separator, or check --sep and --skip-rows.",
            )  # fmt: skip
    return named


def _labels_rows(column: Cells) -> bool:
    """Whether an unnamed first column could be the row numbers or names that pandas and R write."""
    mostly_different = 2 * pc.count_distinct(column.text).as_py() >= len(column)
    return mostly_different and not pc.any(pc.match_substring_regex(column.text, MEASUREMENT)).as_py()
