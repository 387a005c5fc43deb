"""Reading files into tables, or saying why a file cannot be read safely.

`recognition` tells a file's format, and `containers` unpacks it. A text file or a workbook passes through `formats`
(bytes to cells), `header` (cells to named columns) and `sheet` (columns to typed values, with the help of `cells` and
`totals`). `statistical` brings Stata, SPSS and SAS files to `sheet`, and `parquet` reads Parquet. All give a
`DataFile`, which is defined in `source`. `value_labels` and `recoding` then give codes their meaning, and `cohort`
joins the files of people that go with genotypes. The checks for ambiguous cells are our own heuristics.
"""

import glob
from dataclasses import replace
from pathlib import Path

from lambdapath.cli.reading.cohort import CohortFile
from lambdapath.cli.reading.containers import archive_of, find_file
from lambdapath.cli.reading.recoding import EventCodedFile
from lambdapath.cli.reading.recognition import recognize
from lambdapath.cli.reading.source import PARQUET, STATISTICAL, WORKBOOKS, ColumnKind, DataFile, ReadingFlags
from lambdapath.cli.reading.value_labels import LabelledFile
from lambdapath.errors import Argument, InputError

__all__ = ["PARQUET", "ColumnKind", "DataFile", "ReadingFlags", "open_source"]


def open_source(name: str, reading: ReadingFlags, wanted: list[str]) -> DataFile:
    """Open a file or a folder. The `wanted` column names help to find the header row, and the right sheet."""
    source = CohortFile(name, reading, wanted, _open) if reading.bfile else _open(name, reading, wanted)
    if reading.remembered.keys() >= {"status", "event"}:
        return EventCodedFile(source, reading.remembered["status"], reading.remembered["event"])
    return source


def _open(name: str, reading: ReadingFlags, wanted: list[str]) -> DataFile:
    source = _open_stored(name, reading, wanted)
    has_labels = source.value_labels or reading.remembered.keys() & {"value_labels", "encoded_numbers"}
    return LabelledFile(source, reading) if has_labels else source


def _open_stored(name: str, reading: ReadingFlags, wanted: list[str]) -> DataFile:
    # These are slow to import, and `--help` does not need them.
    from lambdapath.cli.reading import formats, header, parquet, statistical

    path = Path(name)
    if path.is_dir() or (not path.exists() and glob.has_magic(name) and not archive_of(name)):
        reading.allow_only("Parquet", "na", "not_na", "scheduler")
        return parquet.open_many(name, reading)
    file = find_file(name)
    if reading.scheduler:
        raise InputError(Argument("scheduler"), " is for a folder or a pattern of Parquet files.")
    file = recognize(file, reading.encoding)
    if file.suffix in PARQUET:
        reading.allow_only("Parquet", "na", "not_na")
        return parquet.open_one(path, reading)
    if file.suffix in STATISTICAL:
        return statistical.read_statistical(file, reading, wanted)
    if reading.header is False:
        wanted = []  # Without a header, a cell that holds 1 is no evidence of the column named 1.
    if file.suffix in WORKBOOKS:
        reading.refuse("a workbook", "sep", "encoding", "catalog")
        columns = formats.read_sheet_cells(file, reading, wanted)
    else:
        reading.refuse("a text file", "sheet", "catalog")
        columns, separator = formats.read_text_cells(file, reading, wanted)
        reading = replace(reading, sep=separator)
    return header.name_columns(columns, file.name, reading, wanted)
