"""`DataFile`, the interface to an opened file of any format, and `ReadingFlags`, which say how to read one."""

import copy
import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from types import MappingProxyType
from typing import Annotated, Any

import numpy as np
import typer

from lambdapath._support.types import Ints
from lambdapath._support.vectors import format_list
from lambdapath.cli.parsing import option
from lambdapath.errors import Argument, InputError, MessagePart, Use
from lambdapath.inputs.arguments import choice, suggestion
from lambdapath.inputs.codebook import ValueLabels, missing_by_cell
from lambdapath.inputs.plink import SUFFIXES
from lambdapath.inputs.tables import MAX_NAMES_LISTED

PANEL = "Reading the file"
GENOTYPES_PANEL = "Genotypes"
NA = "NA"
# A saved model remembers these options. They describe the values, and the others describe one file's layout.
VALUE_OPTIONS = ("decimal", "thousands", "na", "not_na")

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm")
STATISTICAL = (".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt")


@dataclass(frozen=True)
class ReadingFlags:
    """How to read a file: the flags that were typed, and the options that a saved model has `remembered`."""

    sep: Annotated[str | None, option("The separator, such as ';' or 'tab'. By default, it is detected.", PANEL)] = None
    decimal: Annotated[str | None, option("The decimal mark, if not '.'.", PANEL)] = None
    thousands: Annotated[str | None, option("The thousands separator, if any.", PANEL)] = None
    na: Annotated[
        list[str] | None,
        option("A cell that marks a missing value, such as '?' or -999; or age=99 for one column.", PANEL, "CELL"),
    ] = None
    not_na: Annotated[
        list[str] | None,
        option("A cell that is a real value, such as a level NA; or country=NA for one column.", PANEL, "CELL"),
    ] = None
    header: Annotated[bool | None, option("Whether there is a header. If not, columns are named 1, 2, …", PANEL)] = None
    encoding: Annotated[str | None, option("The text encoding if not UTF-8, such as cp1252 or utf-16.", PANEL)] = None
    skip_rows: Annotated[int, option("Lines to skip at the top.", PANEL, min=0)] = 0
    skip_footer: Annotated[int, option("Rows to leave off the end, such as totals or notes.", PANEL, min=0)] = 0
    totals: Annotated[str | None, option("Rows that look like totals: drop or keep.", PANEL, "WORD")] = None
    transpose: Annotated[
        bool, typer.Option("--transpose", help="The file has a row for each variable.", rich_help_panel=PANEL)
    ] = False
    sheet: Annotated[str | None, option("The workbook's sheet.", PANEL)] = None
    catalog: Annotated[str | None, option("For a SAS file: the .sas7bcat file of its labels.", PANEL, "FILE")] = None
    scheduler: Annotated[
        str | None, option("A Dask scheduler, for a folder or pattern of Parquet files.", PANEL, "ADDRESS")
    ] = None
    bfile: Annotated[
        list[str] | None,
        option(
            "PLINK files of genotypes, which make the data file the covariates. Repeat it for chromosomes.",
            GENOTYPES_PANEL,
            "PREFIX",
        ),
    ] = None
    covar: Annotated[
        list[str] | None,
        option("With --bfile: another file of covariates, joined by IID and FID.", GENOTYPES_PANEL, "FILE"),
    ] = None
    remembered: dict[str, Any] = field(default_factory=dict)
    first_names: tuple[str, ...] = ()  # Without a header, the first columns get these in place of their numbers.

    def __post_init__(self) -> None:
        if self.totals is not None:
            choice(self.totals, "totals", ("drop", "keep"))
        if self.covar and not self.bfile:
            raise InputError(Argument("covar"), " is for ", Argument("bfile"), ".")
        if both := set(self.na or ()) & set(self.not_na or ()):
            raise InputError(f"Both --na and --not-na name {min(both)!r}.")
        for name, mark in (("decimal", self.decimal), ("thousands", self.thousands)):
            if mark is not None and (len(mark) != 1 or mark.isalnum() or mark in "+-"):
                raise InputError(Argument(name), f" must be one mark, such as ',', not {mark!r}.")
        if self.thousands == (self.decimal or "."):
            raise InputError(
                "--thousands and --decimal must differ. For 1.234,5 give ", Use(thousands=".", decimal=",")
            )

    @property
    def marks(self) -> tuple[str | None, str | None]:
        """The decimal mark and the thousands separator. A typed mark replaces a remembered one that clashes with it."""
        decimal = self.decimal or self.remembered.get("decimal")
        thousands = self.thousands or self.remembered.get("thousands")
        return (self.decimal, self.thousands) if thousands == (decimal or ".") else (decimal, thousands)

    def markers(self, column: str) -> list[str]:
        """Return the cells that `--na` marks as missing in this column."""
        return [cell for cell, is_missing in self._missing_by_cell(column).items() if is_missing]

    def real_values(self, column: str) -> list[str]:
        """Return the cells that `--not-na` confirms as real values in this column."""
        return [cell for cell, is_missing in self._missing_by_cell(column).items() if not is_missing]

    def columns_with_markers(self) -> set[str]:
        """Return every name that a COLUMN=CELL in `--na` or `--not-na` could mean. Both parts may hold "="."""
        flags = (options.get(name) or () for options in (self.remembered, vars(self)) for name in ("na", "not_na"))
        return {cell[: found.start()] for cells in flags for cell in cells for found in re.finditer("=", cell)}

    def _missing_by_cell(self, column: str) -> dict[str, bool]:
        return missing_by_cell(column, self.remembered, vars(self))

    def refuse(self, kind_of_file: str, *names: str) -> None:
        """Raise if any of these flags was given, because it does not apply to this kind of file."""
        for name in names:
            if getattr(self, name) != getattr(ReadingFlags, name):
                raise InputError(Argument(name), f" does not apply to {kind_of_file}.")

    def allow_only(self, kind_of_file: str, *names: str) -> None:
        allowed = (*names, "bfile", "covar", "remembered", "first_names")
        self.refuse(kind_of_file, *(item.name for item in fields(self) if item.name not in allowed))

    @property
    def other_inputs(self) -> list[str]:
        """The files that these flags name, which no output may replace."""
        prefixes = [prefix.removesuffix(".bed") for prefix in self.bfile or ()]
        genotypes = [glob.escape(prefix) + suffix for prefix in prefixes for suffix in SUFFIXES]
        return [*genotypes, *(self.covar or ()), *([self.catalog] if self.catalog else ())]

    def cluster(self) -> AbstractContextManager[Any]:
        """Return a context in which Dask's work goes to the scheduler, if one was given."""
        if self.scheduler is None:
            return nullcontext()
        from distributed import Client

        return Client(self.scheduler, timeout="10s")


class ColumnKind(Enum):
    """What a command knows about a column before it is read."""

    PREDICTOR = auto()  # numbers or a factor
    TARGET = auto()  # numbers or classes
    CLASSES = auto()
    NUMBERS = auto()
    LABELS = auto()  # text that is never parsed as numbers


class DataFile(ABC):
    """An opened file, or folder of files."""

    file: str
    names: list[str]
    index_columns: tuple[str, ...] = ()  # the columns that are a stored index, and only number the rows
    header_hint = ""  # advice to add to the error for a column that is not found
    value_labels: ValueLabels = MappingProxyType({})
    encoded_numbers: ValueLabels = MappingProxyType({})  # labels that are all numbers, and have replaced their codes
    missing_codes: Mapping[str, Sequence[str]] = MappingProxyType({})  # the codes that the file declares as missing

    @property
    @abstractmethod
    def n_lines(self) -> int:
        """The number of lines from below the header to the last row of data, including any that `table` leaves out."""

    @abstractmethod
    def table(self, kinds: dict[str, ColumnKind]) -> tuple[Any, list[InputError]]:
        """Return these columns as a pandas or Dask frame, and the errors that were found in them.

        The frame is what the errors' remedies would give, so that the library can find any further problems in the same
        run. The index of a pandas frame holds each row's line.
        """

    @abstractmethod
    def copy(self, name: str, as_text: bool, is_number: bool) -> Any:
        """Return a column exactly as the file has it, as an Arrow array with a cell for each line.

        `as_text` says that it will be written as text. Otherwise a text file's cells stay text, unless `is_number` is
        set.
        """

    def parts(self) -> Iterator["DataFile"]:
        """Yield the rows in order, in parts that fit in memory."""
        yield self

    def factors_with_na(self, kinds: dict[str, ColumnKind]) -> list[str]:
        """Return those of these columns that are text, and in which a cell NA is read as a missing value."""
        return []

    def require(self, names: list[str], *why: MessagePart) -> None:
        present = set(self.names)
        absent = [name for name in names if name not in present]
        if absent:
            listed = format_list(self.names, MAX_NAMES_LISTED)
            hint = suggestion(absent[0], self.names) or f" Its columns are {listed}.{self.header_hint}"
            raise InputError(f"{self.file} has no column {format_list(absent)}, which ", *why, f".{hint}")


class WrappedFile(DataFile):
    """A file that is another one, but for what a subclass changes."""

    def __init__(self, source: DataFile) -> None:
        self.source, self.file, self.names = source, source.file, source.names
        self.index_columns, self.header_hint = source.index_columns, source.header_hint
        self.value_labels, self.missing_codes = source.value_labels, source.missing_codes
        self.encoded_numbers = source.encoded_numbers

    @property
    def n_lines(self) -> int:
        return self.source.n_lines

    def copy(self, name: str, as_text: bool, is_number: bool) -> Any:
        return self.source.copy(name, as_text, is_number)

    def parts(self) -> Iterator[DataFile]:
        for part in self.source.parts():
            wrapped = copy.copy(self)
            wrapped.source = part
            yield wrapped

    def factors_with_na(self, kinds: dict[str, ColumnKind]) -> list[str]:
        return self.source.factors_with_na(kinds)


def on_lines(column: Any, lines: Ints, n_lines: int) -> Any:
    """Spread an Arrow column over these lines, with null on all the others."""
    import pyarrow as pa

    if len(lines) == n_lines:
        return column
    rows = np.full(n_lines, -1)
    rows[lines] = np.arange(len(lines))
    return column.take(pa.array(rows, mask=rows < 0))
