"""CSV and TSV files, read by Python's `csv` module, which alone reports both stray quotes and uneven rows."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from lambdapath.cli.reading.cells import TOP_ROWS, Cells, count_names, find_header, trimmed
from lambdapath.cli.reading.settings import Reading
from lambdapath.errors import Argument, InputError, Use

SEPARATORS = "\t;|,"  # on a tie the first wins, for commas also stand in names and numbers
LONGEST_CELL = 2**31 - 1  # the most that `csv` allows on every platform
ROWS_AT_ONCE = 2000  # as Python strings, which take ten times the room of Arrow's


def read_cells(file: Path, reading: Reading, wanted: list[str]) -> list[Cells]:
    separator = "\t" if reading.sep in ("tab", "\\t") else reading.sep
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(Argument("sep"), f" must be one character, or 'tab', not {separator!r}.")
    csv.field_size_limit(LONGEST_CELL)
    try:
        with file.open(encoding=reading.encoding or "utf-8-sig", newline="") as lines:
            top = list(islice(lines, reading.skip_rows, reading.skip_rows + TOP_ROWS))
            separator = separator or max(SEPARATORS, key=lambda candidate: _fitness(candidate, top, wanted))
            return _columns(_rows(chain(top, lines), separator, file, reading.skip_rows))
    except UnicodeError as error:
        raise InputError(
            f"{file} is not {reading.encoding or 'UTF-8'} text ({error}). Name its encoding, such as ",
            Use(encoding="cp1252"), " or ", Use(encoding="utf-16"),
        ) from None  # fmt: skip
    except LookupError:
        raise InputError(Argument("encoding"), f" {reading.encoding!r} is not a known text encoding.") from None


def _fitness(separator: str, top: list[str], wanted: list[str]) -> tuple[bool, bool, int]:
    """A good separator gives a header with the wanted names, and rows that are as long."""
    rows = list(csv.reader(top, delimiter=separator, skipinitialspace=True)) or [[]]
    header = rows[find_header(rows, wanted)]
    return count_names(header, wanted) > 0, len(header) > 1, sum(len(row) == len(header) for row in rows)


def _rows(lines: Iterable[str], separator: str, file: Path, lines_skipped: int) -> Iterator[list[str]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    lines_read = 0
    try:
        for row in reader:
            lines_read = reader.line_num
            yield row
    except csv.Error as error:
        raise InputError(
            f"{file} has a stray quote in the row that starts on line {lines_skipped + lines_read + 1} ({error}). "
            "Correct it, or check --sep and --skip-rows."
        ) from None


def _columns(rows: Iterator[list[str]]) -> list[Cells]:
    columns: list[list[Any]] = []  # each in pieces
    length = 0
    while batch := list(islice(rows, ROWS_AT_ONCE)):
        pieces = [trimmed(cells) for cells in zip_longest(*batch)]
        while len(columns) < len(pieces):
            columns.append([pa.nulls(length, pa.large_string())])
        for column, piece in zip_longest(columns, pieces, fillvalue=pa.nulls(len(batch), pa.large_string())):
            column.append(piece)
        length += len(batch)
    joined = []
    for column in columns:
        joined.append(Cells(pa.concat_arrays(column)))
        column.clear()  # so that the file is not in memory twice
    return joined
