"""Predictions out, in a form that no spreadsheet runs as a formula."""

import re
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from lambdapath._support.files import replacing
from lambdapath.present.words import printable

SUFFIXES = ("", ".csv", ".tsv", ".txt", ".parquet", ".pq", ".xlsx")
SHEET_ROWS = 2**20 - 1


def write_table(parts: Iterable[pd.DataFrame], file: Path | None) -> None:
    """To standard output as CSV, or to a file in the format that its suffix names."""
    if file is None:
        _write_text(parts, sys.stdout, ",")
        return
    suffix = file.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"--output must be a .csv, .tsv, .parquet or .xlsx file, not {suffix}.")
    with replacing(file) as draft:
        if suffix in (".parquet", ".pq"):
            _write_parquet(parts, draft)
        elif suffix == ".xlsx":
            _write_workbook(parts, draft)
        else:
            with draft.open("w", encoding="utf-8", newline="") as stream:
                _write_text(parts, stream, "\t" if suffix == ".tsv" else ",")


def _defused(value: Any) -> Any:
    """An apostrophe makes a spreadsheet show the cell as text."""
    if not isinstance(value, str):
        return value
    return "'" * (
        value.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d*\.?\d+", value)
    ) + printable(value)


def _write_text(parts: Iterable[pd.DataFrame], stream: TextIO, sep: str) -> None:
    for k, part in enumerate(parts):
        text = part.columns[[dtype.kind not in "fiub" for dtype in part.dtypes]]
        safe = part.assign(**{name: part[name].astype(object).map(_defused) for name in text}).rename(columns=_defused)
        safe.to_csv(stream, sep=sep, index=False, header=k == 0, na_rep="NA", lineterminator="\n")


def _write_parquet(parts: Iterable[pd.DataFrame], file: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = (pa.Table.from_pandas(part, preserve_index=False) for part in parts)
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_workbook(parts: Iterable[pd.DataFrame], file: Path) -> None:
    table = pd.concat(parts)
    if len(table) > SHEET_ROWS:
        raise ValueError(f"A sheet holds {SHEET_ROWS:,} rows, and there are {len(table):,}. Write CSV or Parquet.")
    with pd.ExcelWriter(file, engine="openpyxl") as writer:
        table.map(lambda value: printable(value) if isinstance(value, str) else value).to_excel(writer, index=False)
        for cell in chain.from_iterable(writer.book.active.iter_rows()):
            if isinstance(cell.value, str):
                cell.data_type = "s"
