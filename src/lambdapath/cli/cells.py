"""A file's cells, all as text. Nothing here decides what they mean."""

import codecs
import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from lambdapath.vectors import listing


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


def text_cells(file: Path, dialect: Dialect) -> list[Any]:
    """A column of text for each field. A null marks a row that ended before that field."""
    import duckdb

    dialect.refuse("a text file", "sheet")
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "table.csv")
        try:  # Python knows many more encodings than DuckDB does
            with file.open(encoding=dialect.encoding or "utf-8-sig") as source, plain.open("w", encoding="utf-8", newline="") as copy:
                copy.writelines(itertools.islice(source, dialect.skip_rows, None))
        except UnicodeError as error:
            name = dialect.encoding or "UTF-8"
            raise ValueError(f"{file} is not {name} text ({error}). Name its encoding, such as --encoding cp1252 or --encoding utf-16.") from None
        sep = {"tab": "\t", "\\t": "\t"}.get(dialect.sep or "", dialect.sep)
        settings = {"header": False, "all_varchar": True, "skiprows": 0, "null_padding": True, "na_values": ["\0"], "comment": ""}
        try:
            with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
                rows = database.read_csv(str(plain), sep=sep, quotechar='"', escapechar='"', parallel=False, sample_size=-1, **settings)
                return [column.cast(pa.string()) for column in pa.table(rows.arrow()).columns]
        except duckdb.Error as error:
            reason = " ".join(str(error).replace(str(plain), str(file)).splitlines()[:3])
            raise ValueError(f"{file} cannot be read as a table. Check its quotes, or give --sep or --skip-rows. ({reason})") from None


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
        visible = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible" and any(map(any, sheet.values))]
        if dialect.sheet is None and len(visible) > 1:
            raise ValueError(f"{file} has several sheets: {listing(visible)}. Choose one with --sheet.")
        if dialect.sheet is not None and dialect.sheet not in sheets:
            raise ValueError(f"{file} has no sheet {dialect.sheet!r}. --sheet must be one of {listing(list(sheets))}.")
        sheet = sheets[dialect.sheet or (visible or list(sheets))[0]]
        sheet.reset_dimensions()  # some writers record a size that is too small
        rows = [[_as_text(cell, dialect) for cell in row] for row in sheet.iter_rows(min_row=dialect.skip_rows + 1, values_only=True)]
    finally:
        book.close()
    return [pa.array(column, pa.string()) for column in itertools.zip_longest(*rows, fillvalue="")]


def _as_text(cell: Any, dialect: Dialect) -> str:
    if isinstance(cell, float):  # the exponent marks it as a true number, whose point cannot be a thousands separator
        return str(int(cell)) if cell.is_integer() else f"{cell:.16e}".replace(".", dialect.decimal or ".")
    return "" if cell is None else str(cell)


def check_encoding(name: str | None) -> None:
    try:
        codecs.lookup(name or "utf-8")
    except LookupError:
        raise ValueError(f"--encoding {name!r} is not a known encoding.") from None
