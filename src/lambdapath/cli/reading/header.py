"""Finding the header among a file's cells, and the rows of data below it.

This also handles files that have a row for each variable, as tables of gene expression do.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lambdapath._support.vectors import format_list
from lambdapath.cli.reading.cells import (
    NO_VALUE,
    NUMBER,
    TOP_ROWS,
    CellRow,
    Cells,
    count_names,
    find_header,
    first_full_line,
    joined_runs,
    n_top_rows,
    normalize_name,
    take_rows,
)
from lambdapath.cli.reading.sheet import Sheet
from lambdapath.cli.reading.source import ReadingFlags
from lambdapath.errors import InputError, MessagePart, Row, Use
from lambdapath.inputs.diagnostics import MAX_DISTINCT_SHARE, is_missing_marker

# pandas and R leave the cell above their row labels empty, and pandas reads that back as "Unnamed: 0".
ROW_LABEL_HEADERS = ("", "Unnamed: 0")
MEASUREMENT = r"^-?\d*[.,]\d{2,}$"  # a number with two or more decimals, which a row label would not have


def name_columns(columns: list[Cells], file: str, reading: ReadingFlags, wanted: list[str]) -> Sheet:
    """Name the columns, leaving out titles, blank rows, row labels, and empty columns that have no name."""
    columns, lines = _without_blank_rows(columns)
    if not len(lines):
        raise InputError(f"{file} has no rows of data.")
    if reading.transpose:
        columns = _transpose(columns, file)
        lines = np.arange(len(columns[0]))
    if reading.header is False:
        used = [position for position, column in enumerate(columns) if column.filled().any()]
        given = dict(enumerate(reading.first_names))
        names = [given.get(j, str(j + 1)) if used[0] <= j <= used[-1] else "" for j in range(len(columns))]
        first_row, first_line, width = 0, lines[0], len(columns)
    else:
        top = _top_rows(columns)
        position = find_header(top, wanted)
        if reading.header is None:
            if not reading.transpose:
                _refuse_variables_in_rows(columns, top, position, wanted, file)
            _refuse_data_as_header(top, position, wanted, file)
        names = match_wanted_names([cell or "" for cell in top[position]], wanted)
        first_row, first_line, width = position + 1, lines[position] + 1, len(columns) - top[position].count(None)
    last_row = len(lines) - reading.skip_footer
    if last_row <= first_row:
        raise InputError(f"{file} has no rows of data.")
    columns = [column.slice(first_row, last_row) for column in columns]
    _refuse_short_rows(columns, names, file, reading)
    _refuse_long_rows(columns, names, width, file)
    if reading.transpose and names[0] not in wanted and _is_sample_names(columns[0]):
        names[0] = ""  # The corner cell said what the variables are, such as "gene".
    named, row_labels, deferred_errors = _by_name(columns, names, wanted, file)
    return Sheet(file, named, reading, lines[first_row:last_row] - first_line, row_labels, deferred_errors)


def _without_blank_rows(columns: list[Cells]) -> tuple[list[Cells], np.ndarray]:
    """Drop the blank rows. Also return the lines of the rows that remain."""
    filled = np.zeros(len(columns[0]) if columns else 0, bool)
    for run in joined_runs(columns):
        filled |= run.filled().reshape(-1, len(filled)).any(axis=0)
        if filled.all():
            return columns, np.arange(len(filled))
    rows = np.flatnonzero(filled)
    return take_rows(columns, rows) if len(rows) else [], rows


def _top_rows(columns: list[Cells]) -> list[CellRow]:
    """Return the rows in which the header is looked for."""
    length = min(len(columns[0]), TOP_ROWS)
    text = pa.concat_arrays([column.text.slice(0, length) for column in columns])
    sizes = pc.binary_length(text).fill_null(0).to_numpy().reshape(-1, length).sum(axis=0)
    n_rows = n_top_rows(sizes)
    text = text.take((np.arange(0, len(text), length)[:, None] + np.arange(n_rows)).ravel())
    return text.to_numpy(zero_copy_only=False).reshape(-1, n_rows).T.tolist()


def _refuse_data_as_header(top: Sequence[CellRow], index: int, wanted: list[str], file: str) -> None:
    """Raise if the header has numbers, or cells that recur below, and nothing that only a header would have."""
    first = first_full_line(top)
    names = {normalize_name(name) for name in wanted}
    numbers = []
    repeats = False
    for j, cell in enumerate(top[index]):
        below = [line[j] or "" for line in top[index + 1 :]]
        if not cell or is_missing_marker(cell):
            continue
        if NUMBER.fullmatch(cell):
            numbers.append(cell)
        elif any(map(NUMBER.fullmatch, below[:1])):
            return
        elif cell in below:
            repeats = True
        elif normalize_name(cell) in names and index <= first:
            return
    if not (numbers or repeats) or (index == first and not repeats and _are_consecutive(numbers)):
        return
    raise InputError(
        f"{file} has no row that looks like a header with the columns that you name. Its first row has "
        f"{format_list([cell for cell in top[first] if cell])}. If that is data, give ", Use(header=False),
        " and name the columns as 1, 2, …; if it is the header, check the names or give ", Use(header=True),
    )  # fmt: skip


def _are_consecutive(numbers: list[str]) -> bool:
    """Return whether the numbers count up by one, as years and pandas' default column names do."""
    if len(numbers) < 2 or not all(map(str.isdecimal, numbers)):
        return False
    return all(int(number) == int(numbers[0]) + k for k, number in enumerate(numbers))


def match_wanted_names(header: list[str], wanted: list[str]) -> list[str]:
    """Rename a column that differs from a wanted name only in case or spacing, unless that name is present too."""
    present = set(header)
    named = set(wanted)
    by_key = {normalize_name(name): name for name in wanted if name not in present}
    if not by_key:
        return header
    return [name if name in named else by_key.get(normalize_name(name), name) for name in header]


def _last_named(names: list[str]) -> int:
    return max((index for index, name in enumerate(names) if name), default=0)


def _refuse_short_rows(columns: list[Cells], names: list[str], file: str, reading: ReadingFlags) -> None:
    last = columns[_last_named(names)].text
    if not last.null_count:
        return
    row = pc.index(last.is_null(), True).as_py()
    start = next(cell for column in columns if (cell := column.text[row].as_py()))
    name = next(name for name, column in zip(names, columns, strict=True) if name and not column.text[row].is_valid)
    remedy: list[MessagePart] = ["check --sep and --skip-rows."]
    if row > 0 and row + last.null_count == len(last):
        remedy = ["if it is a note give ", Use(skip_footer=reading.skip_footer + last.null_count)]
    message = f" starts {start!r} and ends before column {name!r}. Complete or delete it, or "
    raise InputError(f"In {file}, ", Row(row), message, *remedy)


def _refuse_long_rows(columns: list[Cells], names: list[str], width: int, file: str) -> None:
    """Raise for a cell beyond the last name if some row lacks the header's `width`, since cells may have shifted."""
    has_longer_rows = any(column.text.null_count < len(column) for column in columns[width:])
    if not (has_longer_rows or columns[width - 1].text.null_count):
        return
    for index in range(_last_named(names) + 1, len(columns)):
        if (filled := columns[index].filled()).any():
            row = int(filled.argmax())
            raise InputError(
                f"Column {index + 1} of {file} has no name, but ", Row(row),
                f" has {columns[index].text[row].as_py()!r} there. Name or delete it, quote any cell that holds the "
                "separator, or check --sep and --skip-rows.",
            )  # fmt: skip


def _by_name(
    columns: list[Cells], names: list[str], wanted: list[str], file: str
) -> tuple[dict[str, Cells], list[Cells], dict[str, InputError]]:
    """Return the columns by name, any row labels, and the errors that are raised only if their column is used."""
    named: dict[str, Cells] = {}
    row_labels = []
    deferred_errors = {
        name: InputError(f"{file} has more than one column named {name!r}.", column=name)
        for name, count in Counter(names).items()
        if count > 1
    }
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        if name not in (*ROW_LABEL_HEADERS, NO_VALUE):
            named[name] = column
            continue
        filled = column.filled()
        if not filled.any():
            continue
        placeholder = f"unnamed_{index + 1}"
        if not named and name != NO_VALUE and filled.all() and _is_row_labels(column) and placeholder not in wanted:
            row_labels.append(column)
            continue
        named[placeholder] = column
        row = int(filled.argmax())
        parts: list[MessagePart] = [
            f"Column {index + 1} of {file} has no name, but ", Row(row), f" has {column.text[row].as_py()!r} there. "
            "To use it, name it in the file",
        ]  # fmt: skip
        if name == NO_VALUE:
            parts = [
                f"The name of column {index + 1} is {NO_VALUE}. To use it, open {file} in a spreadsheet and save it"
            ]
        if placeholder not in wanted:
            deferred_errors[placeholder] = InputError(
                *parts, "; or leave it out: ", Use(drop=[placeholder]), column=placeholder
            )
    return named, row_labels, deferred_errors


def _is_sample_names(column: Cells) -> bool:
    return _is_row_labels(column) and not any(map(NUMBER.fullmatch, column.text.to_pylist()))


def _is_row_labels(column: Cells) -> bool:
    """Return whether an unnamed first column could be the row numbers or names that pandas and R write."""
    mostly_different = 2 * pc.count_distinct(column.text).as_py() >= len(column)
    return mostly_different and not pc.any(pc.match_substring_regex(column.text, MEASUREMENT)).as_py()


def _transpose(columns: list[Cells], file: str) -> list[Cells]:
    """Turn the rows into columns. There must be no blank row."""
    filled = np.concatenate([run.filled().reshape(-1, len(columns[0])).any(axis=1) for run in joined_runs(columns)])
    columns = list(compress(columns, filled))
    if columns[-1].text.null_count:
        row = pc.index(columns[-1].text.is_null(), True).as_py()
        raise InputError(
            f"In {file}, the row that starts {columns[0].text[row].as_py()!r} is shorter than others, so the table "
            "cannot be transposed. Complete it, or check --sep and --skip-rows."
        )
    width, length = len(columns), len(columns[0])
    by_row = np.arange(width * length).reshape(width, length).T.ravel()
    return Cells.joined(columns).take(by_row).split(width)


def _refuse_variables_in_rows(
    columns: list[Cells], top: Sequence[CellRow], index: int, wanted: list[str], file: str
) -> None:
    """Raise if the wanted names run down the first column. `top[index]` is the most likely header."""
    names = [name for name in wanted if not NUMBER.fullmatch(name)]
    header = [cell for cell in top[index] if cell]
    in_header = count_names(header, wanted)
    has_repeats = 2 * len(set(header)) <= len(header) + 2  # Only about half of the cells are distinct.
    is_numeric = 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in header) > len(header)
    looks_like_data = has_repeats or (index > first_full_line(top) and is_numeric)
    if in_header > 1 or (in_header and not (looks_like_data and len(header) > 3)):
        return
    first = next(column for column in columns if column.filled().any()).text
    labels = pc.unique(first).drop_null().to_pylist()
    is_text = 2 * sum(bool(NUMBER.fullmatch(label)) for label in labels) < len(labels)
    if is_text and len(labels) > MAX_DISTINCT_SHARE * len(first) and count_names(labels, names):
        name = next(label for label in labels if normalize_name(label) in map(normalize_name, names))
        raise InputError(
            f"{file} has {name!r} at the start of a row, so it seems to have a row for each variable and a column for "
            "each observation. To read it that way, give ", Use(transpose=True),
        )  # fmt: skip
