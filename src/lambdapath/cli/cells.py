"""A file's cells, all as text. Nothing here decides what they mean."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from lambdapath._support.vectors import listing

HEADER_WITHIN = 30  # rows
SEPARATORS = "\t;|,"


@dataclass(frozen=True)
class Dialect:
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    sheet: str | None = None

    def refuse(self, kind: str, *names: str) -> None:
        for name in names:
            if getattr(self, name):
                raise ValueError(f"--{name.replace('_', '-')} does not apply to {kind}.")


def text_cells(file: Path, dialect: Dialect, wanted: list[str]) -> list[Any]:
    """A column of text for each field. A null marks a row that ended before that field."""
    dialect.refuse("a text file", "sheet")
    sep = {"tab": "\t", "\\t": "\t"}.get(dialect.sep or "", dialect.sep)
    if sep is not None and len(sep) != 1:
        raise ValueError(f"--sep must be one character, or 'tab', not {sep!r}.")
    rows: Any = csv.reader([])
    try:
        with file.open(encoding=dialect.encoding or "utf-8-sig", newline="") as source:
            top = list(itertools.islice(source, dialect.skip_rows, dialect.skip_rows + HEADER_WITHIN))
            rows = csv.reader(
                itertools.chain(top, source),
                delimiter=sep or _separator(top, wanted),
                skipinitialspace=True,
                strict=True,
            )
            return _by_column(rows, None)
    except UnicodeError as error:
        name = dialect.encoding or "UTF-8"
        raise ValueError(
            f"{file} is not {name} text ({error}). Name its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {dialect.encoding!r} is not a known text encoding.") from None
    except csv.Error as error:
        raise ValueError(
            f"{file} has a stray quote at or before line {dialect.skip_rows + rows.line_num} ({error}). "
            "Correct it, or check --sep."
        ) from None


def _separator(top: list[str], wanted: list[str]) -> str:
    """Sniffed from the header alone, where decimal commas cannot mislead."""
    header = max(
        top,
        key=lambda line: (
            sum(name.casefold() in line.casefold() for name in wanted),
            sum(map(line.count, SEPARATORS)) > 1,
        ),
        default="",
    )
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(SEPARATORS, key=header.count, reverse=True)
    return sniffer.sniff(header, SEPARATORS).delimiter if any(map(header.count, SEPARATORS)) else "\t"


def _by_column(rows: Iterator[Sequence[str]], padding: str | None) -> list[Any]:
    parts = []
    while chunk := list(itertools.islice(rows, 2000)):
        parts.append(
            (len(chunk), [pa.array(cells, pa.string()) for cells in itertools.zip_longest(*chunk, fillvalue=padding)])
        )
    return [
        pa.chunked_array(
            [columns[j] if j < len(columns) else pa.array([padding] * count, pa.string()) for count, columns in parts]
        )
        for j in range(max((len(columns) for _, columns in parts), default=0))
    ]


def sheet_cells(file: Path, dialect: Dialect) -> list[Any]:
    import openpyxl

    dialect.refuse("a workbook", "sep", "encoding")
    try:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    except OSError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise ValueError(f"{file} is not a readable .xlsx workbook ({error}).") from None
    try:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        visible = [
            name for name, sheet in sheets.items() if sheet.sheet_state == "visible" and any(map(any, sheet.values))
        ]
        if dialect.sheet is None and len(visible) > 1:
            raise ValueError(f"{file} has several sheets: {listing(visible)}. Choose one with --sheet.")
        if dialect.sheet is not None and dialect.sheet not in sheets:
            raise ValueError(f"{file} has no sheet {dialect.sheet!r}. --sheet must be one of {listing(list(sheets))}.")
        sheet = sheets[dialect.sheet or (visible or list(sheets))[0]]
        sheet.reset_dimensions()  # some writers record a size that is too small
        rows = sheet.iter_rows(min_row=dialect.skip_rows + 1, values_only=True)
        return _by_column(([_as_text(cell, dialect) for cell in row] for row in rows), "")
    finally:
        book.close()


def _as_text(cell: Any, dialect: Dialect) -> str:
    if isinstance(cell, float):
        text = str(int(cell)) if cell.is_integer() else repr(cell)
        # A fourth digit shows that this point is no thousands separator.
        return (text + "0" * bool(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text))).replace(".", dialect.decimal or ".")
    return "" if cell is None else str(cell)
