"""From a file to a table whose columns mean what the file's author meant, or to the reasons why they may not."""

import glob
from pathlib import Path

from lambdapath.cli.reading.settings import Reading
from lambdapath.cli.reading.source import Kind, Source
from lambdapath.errors import Argument, InputError

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm")
UNSUPPORTED = (".xls", ".xlsb", ".ods", ".gz", ".bz2", ".xz", ".zip")

__all__ = ["PARQUET", "Kind", "Reading", "Source", "open_source"]


def open_source(name: str, reading: Reading, wanted: list[str]) -> Source:
    """The `wanted` column names tell the header from a title, and the sheet with the data from the others."""
    from lambdapath.cli.reading import delimited, header, parquet, workbook  # they load pandas and Arrow

    file = Path(name)
    if file.is_dir() or (not file.exists() and glob.has_magic(name)):
        reading.allow_only("Parquet", "scheduler")
        return parquet.open_many(name, reading.scheduler)
    if not file.exists():
        raise FileNotFoundError(f"There is no file {name!r}.")
    if reading.scheduler:
        raise InputError(Argument("scheduler"), " is for a folder or a pattern of Parquet files.")
    suffix = file.suffix.lower()
    if suffix in UNSUPPORTED:
        raise InputError(f"{suffix} files are not supported. Use CSV, TSV, Parquet or .xlsx.")
    if suffix in PARQUET:
        reading.allow_only("Parquet")
        return parquet.open_one(file)
    if reading.header is False:
        wanted = []  # a cell 1 is then no sign of the column 1
    if suffix in WORKBOOKS:
        reading.refuse("a workbook", "sep", "encoding")
        columns = workbook.read_cells(file, reading, wanted)
    else:
        reading.refuse("a text file", "sheet")
        columns = delimited.read_cells(file, reading, wanted)
    return header.name_columns(columns, name, reading, wanted)
