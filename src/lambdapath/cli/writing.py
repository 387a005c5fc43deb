"""Writing tables as CSV, Parquet or xlsx. Values are kept exact, and no cell can run as a spreadsheet formula."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from lambdapath._support.files import replacing
from lambdapath.cli.reading import PARQUET
from lambdapath.cli.reading.containers import COMPRESSIONS
from lambdapath.errors import InputError
from lambdapath.presentation.formatting import printable
from lambdapath.presentation.spreadsheet import SHEET_ROWS, OutputSheet, write_sheets

SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
WRITTEN_COMPRESSIONS = (".gz", ".bz2", ".xz")
MISSING_TEXT = "NA"
BATCH_ROWS = 2**16  # This many rows are converted to Python objects at a time.
FORMULA_SIGNS = ("=", "+", "-", "@")
SIGNED_NUMBER = re.compile(r"[-+][.,]?\d[\d.,]*([eE][-+]?\d+)?")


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
    tables = []
    n_rows = 0
    for part in parts:
        tables.append(part)
        n_rows += len(part)
        if n_rows > SHEET_ROWS:
            raise InputError(f"A sheet holds only {SHEET_ROWS:,} rows. Write CSV or Parquet.")
    write_sheets([OutputSheet("Sheet1", list(map(list, _rows(tables))))], file)
