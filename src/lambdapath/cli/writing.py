"""Writing tables as CSV, Parquet or xlsx. Values are kept exact, and no cell can run as a spreadsheet formula."""

import csv
import datetime
import errno
import io
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from lambdapath._support.files import replacing
from lambdapath.cli.reading import PARQUET
from lambdapath.cli.reading.containers import COMPRESSIONS
from lambdapath.errors import InputError
from lambdapath.presentation.formatting import printable

SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
WRITTEN_COMPRESSIONS = (".gz", ".bz2", ".xz")
MISSING_TEXT = "NA"
BATCH_ROWS = 2**16  # This many rows are converted to Python objects at a time.
FORMULA_SIGNS = ("=", "+", "-", "@")
SIGNED_NUMBER = re.compile(r"[-+][.,]?\d[\d.,]*([eE][-+]?\d+)?")

# The limits of a spreadsheet.
SHEET_ROWS = 2**20 - 1  # below the header
CELL_CHARACTERS = 2**15 - 1
CELL_DIGITS = 15
NOT_IN_XML = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}  # besides the control characters


def is_text(file: Path | None) -> bool:
    """Return whether the output is a text format, and raise if it is a format that cannot be written."""
    if file is None or _text_suffix(file) in SEPARATORS:
        return True
    if file.suffix.lower() not in (*PARQUET, ".xlsx"):
        raise InputError(
            f"Cannot write {file}: a table goes to a .csv, .tsv, .parquet or .xlsx file. The first two may be "
            "compressed, as in .csv.gz, .csv.bz2 or .csv.xz."
        )
    return False


def _text_suffix(file: Path) -> str:
    """Return the suffix before any that names a compression."""
    return (file.with_suffix("") if file.suffix.lower() in WRITTEN_COMPRESSIONS else file).suffix.lower()


def write_table(parts: Iterable[Any], file: Path | None, missing: str = MISSING_TEXT) -> None:
    """Write Arrow tables of one schema to standard output as CSV, or to a file in the format of its suffix."""
    if file is None:
        _write_text(parts, sys.stdout, ",", missing)
        sys.stdout.flush()  # A full disk is then reported as any other error is.
        return
    with replacing(file) as draft:
        if is_text(file):
            with COMPRESSIONS.get(file.suffix.lower(), open)(draft, "wt", encoding="utf-8", newline="") as stream:
                _write_text(parts, stream, SEPARATORS[_text_suffix(file)], missing)
        elif file.suffix.lower() in PARQUET:
            _write_parquet(iter(parts), draft)
        else:
            _write_workbook(parts, draft)


def _rows(parts: Iterable[Any]) -> Iterator[Iterable[Any]]:
    """Yield the header, and then each row."""
    for k, part in enumerate(parts):
        if k == 0:
            yield part.column_names
        for batch in part.to_batches(BATCH_ROWS):
            yield from zip(*map(_values, batch.columns), strict=True)


def _values(column: Any) -> list[Any]:
    if column.type == pa.float32():  # Going through the shortest decimal form keeps 0.1 as 0.1.
        column = column.cast(pa.string()).cast(pa.float64())
    if isinstance(column.type, pa.ExtensionType):  # such as pandas' periods, which Arrow holds as numbers
        series = column.to_pandas()
        return series.astype(object).where(series.notna(), None).tolist()
    return column.to_pylist()


def _write_text(parts: Iterable[Any], stream: TextIO, separator: str, missing: str) -> None:
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
    writer.writerows([missing if value is None else _for_text(value) for value in row] for row in _rows(parts))


def _for_text(value: Any) -> Any:
    """Format a cell. A leading apostrophe makes a spreadsheet show what looks like a formula as text."""
    if isinstance(value, int | float):
        return value
    text = str(value)
    if text.lstrip().startswith(FORMULA_SIGNS) and not SIGNED_NUMBER.fullmatch(text):
        return "'" + printable(text)
    return text if text.isprintable() else printable(text)


def _write_parquet(parts: Iterator[Any], file: Path) -> None:
    import pyarrow.parquet as pq

    first = next(parts)
    with pq.ParquetWriter(file, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)


def _write_workbook(parts: Iterable[Any], file: Path) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    tables = []
    n_rows = 0
    for part in parts:
        tables.append(part)
        n_rows += len(part)
        if n_rows > SHEET_ROWS:
            raise InputError(f"A sheet holds only {SHEET_ROWS:,} rows. Write CSV or Parquet.")
    rows = [[_for_sheet(value) for value in row] for row in _rows(tables)]
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    with _closing_sheet(sheet):
        for row in rows:
            cells = [WriteOnlyCell(sheet, value) for value in row]
            for cell in cells:
                if isinstance(cell.value, str):
                    cell.data_type = "s"  # A string cell is never a formula.
            sheet.append(cells)
    buffer = io.BytesIO()  # After a failed write to disk, a ZipFile prints a traceback when it is collected.
    book.save(buffer)
    file.write_bytes(buffer.getbuffer())


@contextmanager
def _closing_sheet(sheet: Any) -> Iterator[None]:
    """Close the sheet, which openpyxl writes to the temporary folder. Report an I/O error as one about that folder."""
    try:
        yield
        sheet.close()
    except Exception as error:
        # Where lxml is installed it writes the file, and raises an error of its own, such as "IO_ENOSPC".
        if not isinstance(error, OSError) and not str(error).startswith("IO_"):
            raise
        with suppress(Exception):  # A sheet that is left open prints a traceback when it is collected.
            sheet.close()
        code = getattr(error, "errno", None) or getattr(errno, str(error).removeprefix("IO_"), errno.EIO)
        raise OSError(code, os.strerror(code), tempfile.gettempdir()) from None


def _for_sheet(value: Any) -> Any:
    """Convert to text any value that a spreadsheet cell cannot hold exactly."""
    if isinstance(value, float) and math.isnan(value):
        return None
    if value is None or _fits_a_cell(value):
        return value
    text = printable(str(value)).translate(NOT_IN_XML)
    if len(text) > CELL_CHARACTERS:
        raise InputError(
            f"A sheet's cell holds only {CELL_CHARACTERS:,} characters, and the one that starts {text[:20]!r} has "
            f"{len(text):,}. Write CSV or Parquet."
        )
    return text


def _fits_a_cell(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= CELL_DIGITS
    if isinstance(value, datetime.datetime | datetime.time):
        return value.tzinfo is None
    return isinstance(value, datetime.date | datetime.timedelta)
