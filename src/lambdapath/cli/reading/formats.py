"""Reading the cells of a text file or an xlsx sheet.

Lines with quotes are parsed by Python's `csv` module, which reports stray ones, and other lines are split by Arrow.
Both keep uneven rows.
"""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lambdapath._support import runtime
from lambdapath._support.vectors import format_list
from lambdapath.cli.reading.cells import NO_VALUE, TOP_ROWS, Cells, count_names, find_header, n_top_rows, runs, trimmed
from lambdapath.cli.reading.containers import TOO_LARGE, InputFile
from lambdapath.cli.reading.source import ReadingFlags
from lambdapath.errors import Argument, InputError, Use

SEPARATORS = "\t;|,"  # On a tie the first wins. The comma is last, because it also occurs in names and numbers.
MAX_CELL_LENGTH = 2**31 - 1  # the largest limit that `csv` accepts on every platform
BATCH_ROWS = 2000  # This many rows are turned into columns at a time.
MAX_PENDING_CHARACTERS = 2**18  # Cells soon go to Arrow, because Python's strings take ten times the memory.
ROW_TYPE = pa.large_list(pa.large_string())

FORMULA_TYPE = "f"  # openpyxl's data type for a formula
EMPTY_TEXT_TYPE = "str"  # its data type for a formula whose stored value is ""
NOT_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')


def read_text_cells(file: InputFile, reading: ReadingFlags, wanted: list[str]) -> tuple[list[Cells], str]:
    """Return the columns of a CSV or TSV file, and its separator."""
    separator = "\t" if reading.sep in ("tab", "\\t") else reading.sep
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(Argument("sep"), f" must be one character, or 'tab', not {separator!r}.")
    csv.field_size_limit(MAX_CELL_LENGTH)
    try:
        with file.open() as stream, io.TextIOWrapper(stream, reading.encoding or "utf-8-sig", newline="") as lines:
            top = list(islice(lines, reading.skip_rows, reading.skip_rows + TOP_ROWS))
            first = top[: n_top_rows(list(map(len, top)))]
            separator = separator or max(SEPARATORS, key=lambda candidate: _separator_score(candidate, first, wanted))
            rows: Iterator[str] = chain(top, lines)
            if reading.bfile and not reading.sep and _is_blank_separated(first, separator, wanted, reading.header):
                rows, separator = map(_with_spaces, rows), " "
            return _text_columns(_text_rows(rows, separator, file, reading.skip_rows)), separator
    except UnicodeError as error:
        raise InputError(
            f"{file} is not {reading.encoding or 'UTF-8'} text ({error}). Name its encoding, such as ",
            Use(encoding="cp1252"), " or ", Use(encoding="utf-16"),
        ) from None  # fmt: skip
    except LookupError:
        raise InputError(Argument("encoding"), f" {reading.encoding!r} is not a known text encoding.") from None


def _separator_score(separator: str, top: list[str], wanted: list[str]) -> tuple[bool, bool, int]:
    """Score a separator. A good one gives a header with the wanted names, and rows of the same length."""
    rows = list(csv.reader(top, delimiter=separator, skipinitialspace=True)) or [[]]
    header = rows[find_header(rows, wanted)]
    return count_names(header, wanted) > 0, len(header) > 1, sum(len(row) == len(header) for row in rows)


def _is_blank_separated(top: list[str], separator: str, wanted: list[str], header: bool | None) -> bool:
    """Return whether runs of spaces and tabs separate the cells, as in PLINK's files, better than `separator` does."""
    score, other = _separator_score(" ", list(map(_with_spaces, top)), wanted), _separator_score(separator, top, wanted)
    if score != other or separator != "\t" or not top:
        return score > other
    # The lines are even under both. A name may hold a space, but an ID does not, as in "FID IID<tab>height".
    cells = top[0].strip().split("\t")
    return any(" " in cell for cell in (cells if header is False else cells[:1]))


def _with_spaces(line: str) -> str:
    return line.replace("\t", " ").strip() + "\n"


def _text_rows(lines: Iterator[str], separator: str, file: InputFile, lines_read: int) -> Iterator[Any]:
    """Yield the rows a few at a time, as Arrow arrays with a list of cells for each row."""
    while some := _some_lines(lines):
        if separator != " " and '"' not in "".join(some):  # Arrow is several times faster, but cannot read quotes.
            yield pc.split_pattern(pc.ascii_rtrim(pa.array(some, pa.large_string()), "\r\n"), separator).cast(ROW_TYPE)
            lines_read += len(some)
            continue
        # A quoted cell may continue past the last of these lines.
        reader = csv.reader(chain(some, lines), delimiter=separator, skipinitialspace=True, strict=True)
        rows, n_lines = [], 0
        try:
            while n_lines < len(some):
                rows.append(next(reader))
                n_lines = reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{file} has a stray quote in the row that starts on line {lines_read + n_lines + 1} ({error}). "
                "Correct it, or check --sep and --skip-rows."
            ) from None
        lines_read += n_lines
        yield pa.array(rows, ROW_TYPE)


def _some_lines(lines: Iterator[str]) -> list[str]:
    some, size = [], 0
    for line in lines:
        some.append(line)
        size += len(line)
        if size >= MAX_PENDING_CHARACTERS:
            break
    return some


def _text_columns(rows: Iterator[Any]) -> list[Cells]:
    columns: list[list[Any]] = []  # the chunks of each column
    length = 0
    for batch in _batches(rows):
        chunks = _by_column(batch)
        while len(columns) < len(chunks):
            columns.append([pa.nulls(length, pa.large_string())] if length else [])
        for column, chunk in zip_longest(columns, chunks, fillvalue=pa.nulls(len(batch), pa.large_string())):
            column.append(chunk)
        length += len(batch)
    joined = []
    for column in columns:
        joined.append(Cells(pa.concat_arrays(column) if len(column) > 1 else column[0]))
        column.clear()  # Free the chunks, so that the file is not in memory twice.
    return joined


def _batches(rows: Iterator[Any]) -> Iterator[Any]:
    """Join short arrays of rows, until each has at least BATCH_ROWS."""
    parts, length = [], 0
    for part in rows:
        parts.append(part)
        length += len(part)
        if length >= BATCH_ROWS:
            batch, parts, length = pa.concat_arrays(parts), [], 0
            yield batch
    if parts:
        batch, parts = pa.concat_arrays(parts), []
        yield batch


def _by_column(batch: Any) -> list[Any]:
    """Return the trimmed columns of some rows, with null where a row has ended."""
    starts = batch.offsets.to_numpy()
    lengths, columns = np.diff(starts), []
    for run in runs(range(lengths.max()), len(batch)):
        positions = np.array(run)[:, None]
        indices = pa.array((starts[:-1] + positions).ravel(), mask=(positions >= lengths).ravel())
        text = trimmed(batch.values.take(indices))
        columns += [text.slice(start, len(batch)) for start in range(0, len(text), len(batch))]
    return columns


def read_sheet_cells(file: InputFile, reading: ReadingFlags, wanted: list[str]) -> list[Cells]:
    """Return the columns of the workbook's sheet that holds the data."""
    rows: list[list[Any]] = []
    formulas: list[tuple[int, int]] = []
    with _open_workbook(file, data_only=False) as book:
        title = _choose_sheet(book, file, reading, wanted)
        for i, cells in enumerate(_sheet_rows(book[title], reading)):
            rows.append([cell.value for cell in cells])
            formulas += [(i, j) for j, cell in enumerate(cells) if cell.data_type == FORMULA_TYPE]
    if formulas:
        rows = _with_formula_values(file, title, reading, formulas)
    return [
        Cells(trimmed([_cell_text(value) for value in column]), np.array(column, dtype=object))
        for column in zip_longest(*rows)
    ]


@contextmanager
def _open_workbook(file: InputFile, data_only: bool) -> Iterator[Any]:
    """Open the workbook for either its formulas or their stored values. A sheet is parsed only as it is read."""
    import openpyxl

    with file.open() as stream, warnings.catch_warnings():
        # openpyxl warns about styles and the like, which it could not save again.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            with zipfile.ZipFile(stream) as archive:  # It unpacks no more of a member than the size that is claimed.
                size = max(member.file_size for member in archive.infolist())
            runtime.require_memory(size, f"Reading {file}", TOO_LARGE)
            with closing(openpyxl.load_workbook(stream, read_only=True, data_only=data_only)) as book:
                yield book
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
            raise InputError(f"{file} is not a readable .xlsx workbook ({error}).") from None


def _sheet_rows(sheet: Any, reading: ReadingFlags) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # Some programs record a size that is too small.
    for row in sheet.iter_rows(min_row=reading.skip_rows + 1):
        cells = list(row)
        # Drop the trailing cells that have a format but no value.
        while cells and cells[-1].value is None and cells[-1].data_type != EMPTY_TEXT_TYPE:
            cells.pop()
        yield cells


def _choose_sheet(book: Any, file: InputFile, reading: ReadingFlags, wanted: list[str]) -> str:
    """Return the sheet that was asked for, or else the visible one whose header has the most of the wanted names."""
    titles = [sheet.title for sheet in book.worksheets]
    if reading.sheet is not None:
        if reading.sheet not in titles:
            raise InputError(Argument("sheet"), f" must be one of {format_list(titles)}, not {reading.sheet!r}.")
        return reading.sheet
    names_found = {}
    for title in titles:
        top = list(islice(filter(None, _sheet_rows(book[title], reading)), TOP_ROWS))
        if top and book[title].sheet_state == "visible":
            names_found[title] = max(count_names([_cell_text(cell.value) for cell in row], wanted) for row in top)
    best = [title for title, found in names_found.items() if found == max(names_found.values())]
    if len(best) > 1:
        raise InputError(
            f"{file} has several sheets that could hold the data: {format_list(best)}. Choose one, as in ",
            Use(sheet=best[0]),
        )
    return (best or titles)[0]


def _with_formula_values(
    file: InputFile, title: str, reading: ReadingFlags, formulas: list[tuple[int, int]]
) -> list[list[Any]]:
    """Read the rows with each formula's stored value. A file that a script wrote may store none, or 0 for all."""
    with _open_workbook(file, data_only=True) as book:
        rows = [
            ["" if cell.data_type == EMPTY_TEXT_TYPE else cell.value for cell in cells]
            for cells in _sheet_rows(book[title], reading)
        ]
    for i, j in formulas:
        rows[i] += [None] * (j + 1 - len(rows[i]))
    are_placeholders = all(rows[i][j] == 0 for i, j in formulas) and _awaits_calculation(file)
    for i, j in formulas:
        if are_placeholders or rows[i][j] is None:
            rows[i][j] = NO_VALUE
    return rows


def _awaits_calculation(file: InputFile) -> bool:
    """Return whether the workbook asks to be recalculated. openpyxl's own flag is set even if it does not."""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        parts = [name for name in archive.namelist() if name.endswith("workbook.xml")]
        return any(NOT_CALCULATED.search(archive.read(name)) for name in parts)


def _cell_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value).replace("_x000D_", "\r")  # Excel's escape, which openpyxl leaves in
