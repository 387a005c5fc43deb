"""Reading CSV, TSV, xlsx and Parquet files into tables, or saying why a file cannot be read safely.

A text file or a workbook passes through `formats` (bytes to cells), `header` (cells to named columns) and `sheet`
(columns to typed values, with the help of `cells` and `totals`). `parquet` reads Parquet. Both give a `DataFile`, which
is defined in `source`. `cohort` joins the files of people that go with genotypes. The checks for ambiguous cells are
our own heuristics.
"""

import glob
from dataclasses import replace
from pathlib import Path

from lambdapath.cli.reading.cohort import CohortFile
from lambdapath.cli.reading.recoding import EventCodedFile
from lambdapath.cli.reading.source import PARQUET, WORKBOOKS, ColumnKind, DataFile, ReadingFlags
from lambdapath.errors import Argument, InputError

__all__ = ["PARQUET", "ColumnKind", "DataFile", "ReadingFlags", "open_source"]


def open_source(name: str, reading: ReadingFlags, wanted: list[str]) -> DataFile:
    """Open a file or a folder. The `wanted` column names help to find the header row, and the right sheet."""
    source = CohortFile(name, reading, wanted, _open) if reading.bfile else _open(name, reading, wanted)
    if reading.remembered.keys() >= {"status", "event"}:
        return EventCodedFile(source, reading.remembered["status"], reading.remembered["event"])
    return source


def _open(name: str, reading: ReadingFlags, wanted: list[str]) -> DataFile:
    # These are slow to import, and `--help` does not need them.
    from lambdapath.cli.reading import formats, header, parquet

    file = Path(name)
    if file.is_dir() or (not file.exists() and glob.has_magic(name)):
        reading.allow_only("Parquet", "na", "not_na", "scheduler")
        return parquet.open_many(name, reading)
    if not file.exists():
        raise FileNotFoundError(f"There is no file {name!r}.")
    if reading.scheduler:
        raise InputError(Argument("scheduler"), " is for a folder or a pattern of Parquet files.")
    suffix = formats.readable_suffix(file, reading.encoding)
    if suffix in PARQUET:
        reading.allow_only("Parquet", "na", "not_na")
        return parquet.open_one(file, reading)
    if reading.header is False:
        wanted = []  # Without a header, a cell that holds 1 is no evidence of the column named 1.
    if suffix in WORKBOOKS:
        reading.refuse("a workbook", "sep", "encoding")
        columns = formats.read_sheet_cells(file, reading, wanted)
    else:
        reading.refuse("a text file", "sheet")
        columns, separator = formats.read_text_cells(file, reading, wanted)
        reading = replace(reading, sep=separator)
    return header.name_columns(columns, name, reading, wanted)
