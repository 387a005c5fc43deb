"""The cells of a text file or a sheet: as raw text (`Cells`), and parsed into numbers (`ParsedColumn`)."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.cli.reading.source import NA, ColumnKind, ReadingFlags

TOP_ROWS = 30  # The header is looked for in this many rows,
TOP_CHARACTERS, ROWS_BEYOND = 10**6, 4  # or only until they have this many characters, and in a few more.
# Arrow takes as long to start an operation as to apply it to a hundred cells. So short columns are joined end to end,
# up to this many cells and columns, and are then treated as one.
MAX_JOINED_CELLS, MAX_JOINED_COLUMNS = 2**18, 512
PADDING = " \t\r\n\0\xa0\u3000\ufeff\u200b"  # invisible characters that are trimmed from a cell
CELL_BREAK = "\x01"  # a character that is not white space, and that no name has
NO_VALUE = "(a formula without a stored value)"  # the text that stands in for such a cell
NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")  # with any decimal mark or thousands separator

CellRow = Sequence[str | None]
Item = TypeVar("Item")

ALWAYS_MISSING = ("", NA)
ANY_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
BOOLEANS = pa.array(["true", "false"], pa.large_string())


@dataclass(frozen=True, slots=True)
class Cells:
    """One column as Arrow text. A null marks a row that ended before this column."""

    text: Any
    stored: Array | None = None  # the values of a file that has types, such as a workbook: numbers, dates and text

    def __len__(self) -> int:
        return len(self.text)

    def take(self, rows: Ints) -> "Cells":
        return Cells(self.text.take(rows), None if self.stored is None else self.stored[rows])

    def slice(self, start: int, stop: int) -> "Cells":
        return Cells(self.text.slice(start, stop - start), None if self.stored is None else self.stored[start:stop])

    @staticmethod
    def joined(columns: Sequence["Cells"]) -> "Cells":
        """Join some columns end to end."""
        if len(columns) == 1:
            return columns[0]
        stored = [column.stored for column in columns if column.stored is not None]
        return Cells(pa.concat_arrays([column.text for column in columns]), np.concatenate(stored) if stored else None)

    def split(self, length: int) -> list["Cells"]:
        """Undo `joined`, for columns of this length."""
        return [self.slice(start, start + length) for start in range(0, len(self), length)]

    def filled(self) -> Mask:
        return np.asarray(pc.binary_length(self.text).to_numpy(zero_copy_only=False) > 0)

    def stored_numbers(self) -> Any:
        """Return a mask of the cells that the file stores as numbers, to which no number format applies."""
        assert self.stored is not None
        if self.stored.dtype.kind in "fi":
            return pa.array(np.ones(len(self), bool))
        return pa.array([type(value) in (int, float) for value in self.stored], pa.bool_())


def runs(items: Sequence[Item], length: int) -> Iterator[Sequence[Item]]:
    """Divide some columns of this length, or their names, into the runs that should be joined."""
    step = min(max(MAX_JOINED_CELLS // max(length, 1), 1), MAX_JOINED_COLUMNS)
    return (items[first : first + step] for first in range(0, len(items), step))


def joined_runs(columns: Sequence[Cells]) -> Iterator[Cells]:
    return map(Cells.joined, runs(columns, len(columns[0]) if columns else 0))


def take_rows(columns: Sequence[Cells], rows: Ints) -> list[Cells]:
    """Keep only these rows, of which there must be at least one."""
    length, kept = len(columns[0]), []
    for run in joined_runs(columns):
        kept += run.take((np.arange(0, len(run), length)[:, None] + rows).ravel()).split(len(rows))
    return kept


def trimmed(cells: Any) -> Any:
    """Trim a sequence of strings or an Arrow array of them, and return an Arrow array."""
    return pc.utf8_trim(pa.array(cells, pa.large_string()), PADDING)


def normalize_name(name: str) -> str:
    """Return a name without differences of letter case, spacing or Unicode form."""
    return unicodedata.normalize("NFC", " ".join(name.strip(PADDING).split())).casefold()


def count_names(line: CellRow, wanted: list[str]) -> int:
    """Count the wanted names in a line, which is normalized in one piece because it may have very many cells."""
    text = normalize_name(CELL_BREAK.join(filter(None, line))) if wanted else ""
    cells = map(str.strip, text.split(CELL_BREAK) if text else (), repeat(PADDING))
    return len(set(map(normalize_name, wanted)).intersection(cells))


def n_top_rows(sizes: Any) -> int:
    """Return the number of rows to search for the header, given how many characters the first TOP_ROWS have."""
    return min(int(np.cumsum(sizes).searchsorted(TOP_CHARACTERS)) + ROWS_BEYOND, len(sizes))


def first_full_line(lines: Sequence[CellRow]) -> int:
    """Return the first line that is more than half full, and so is not a title."""
    widths = [sum(map(bool, line)) for line in lines]
    return next((k for k, width in enumerate(widths) if 2 * width > max(widths)), 0)


def find_header(lines: Sequence[CellRow], wanted: list[str]) -> int:
    """Return the first line that has the most of the wanted names, preferring one that is not a title."""
    first_full = first_full_line(lines)
    return max(range(len(lines)), key=lambda k: (count_names(lines[k], wanted), k >= first_full))


@dataclass(frozen=True)
class NumberFormat:
    """The marks with which a file writes its numbers."""

    decimal: str = "."
    thousands: str | None = None

    @classmethod
    def of(cls, reading: ReadingFlags) -> "NumberFormat":
        decimal, thousands = reading.marks
        return cls(decimal or ".", thousands)

    def values_of(self, cells: list[str]) -> Floats:
        """Parse cells that flags such as `--na` name. They may be written in another file's format."""
        return _values_of(self, tuple(cells))

    def matches(self, text: Any) -> Any:
        point = re.escape(self.decimal)
        integer_part = r"\d+"
        if self.thousands:
            # The groups of two digits are for Indian numbers, such as 12,34,567.
            integer_part = rf"[1-9]\d{{0,2}}(?:{self._separator}\d\d)*(?:{self._separator}\d{{3}})+|\d+"
        number = rf"^[-+−]?(?:(?:(?:{integer_part})(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?|inf|infinity|nan)$"
        return pc.match_substring_regex(text, number, ignore_case=True)

    def plain(self, text: Any) -> Any:
        """Rewrite the numbers in the form that Arrow parses, with null for every other cell."""
        text = pc.if_else(self.matches(text), text, None)
        if self.thousands:
            text = pc.replace_substring_regex(text, self._separator, "")
        return pc.replace_substring(pc.replace_substring(text, "−", "-"), self.decimal, ".")

    @property
    def _separator(self) -> str:
        return ANY_SPACE if self.thousands == " " else re.escape(self.thousands or "")


@dataclass(frozen=True)
class ParsedColumn:
    """A column's cells, parsed under one set of flags."""

    name: str
    kind: ColumnKind
    cells: Cells
    text: Any  # Arrow text, with null for a missing value
    plain: Any  # the numbers as text that Arrow can parse, with null for every other cell
    numbers: Floats  # NaN where `plain` is null
    na_is_level: bool  # whether NA is a label; in a numeric column it is a missing value regardless

    @classmethod
    def read(cls, name: str, kind: ColumnKind, cells: Cells, reading: ReadingFlags) -> "ParsedColumn":
        marks = NumberFormat.of(reading)
        markers = reading.markers(name)
        is_missing = pc.is_in(cells.text, pa.array([*ALWAYS_MISSING, *markers], pa.large_string()))
        text = pc.if_else(is_missing, None, cells.text)
        plain, numbers = _parse(text, cells, marks)
        if markers and (marked := np.isin(numbers, marks.values_of(markers))).any():  # -999 also marks -999.0
            text = pc.if_else(pa.array(marked), None, text)
            plain, numbers = _parse(text, cells, marks)
        return cls(name, kind, cells, text, plain, numbers, NA in reading.real_values(name))

    @property
    def is_numeric(self) -> bool:
        return self.plain.null_count == self.text.null_count

    @property
    def n_numbers(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.numbers)))

    @property
    def mostly_numbers(self) -> bool:
        n_words = self.plain.null_count - self.text.null_count
        return self.n_numbers > n_words

    @cached_property
    def is_word(self) -> Mask:
        """A mask of the cells that are neither numbers nor missing."""
        return pc.and_(self.text.is_valid(), self.plain.is_null()).to_numpy(zero_copy_only=False)

    @cached_property
    def words(self) -> Any:
        return self.text.filter(self.is_word)

    @cached_property
    def zero_padded(self) -> str | None:
        """The first integer that has a leading zero, if any does."""
        candidates = self.text.filter(pc.and_(pc.starts_with(self.text, "0"), pc.ascii_is_decimal(self.text)))
        found = candidates.filter(pc.greater(pc.binary_length(candidates), 1))
        return found[0].as_py() if len(found) else None

    def as_text(self) -> pd.Series:
        text = pc.if_else(pc.equal(self.cells.text, NA), NA, self.text) if self.na_is_level else self.text
        return text.to_pandas()

    def as_numbers(self) -> Any:
        """Return the numbers. Integers stay exact, even in a column with missing values."""
        missing = np.isnan(self.numbers)
        if missing.all() or not (missing | (self.numbers == np.floor(self.numbers))).all():
            return self.numbers
        try:
            integers = pc.cast(pc.if_else(missing, "0", pc.utf8_ltrim(self.plain, "+")), pa.int64()).to_numpy()
        except pa.ArrowInvalid:  # The integers are written as 12.0, or are too large.
            return self.numbers
        return pd.arrays.IntegerArray(integers, missing) if missing.any() else integers

    def as_booleans(self) -> Any:
        """Return the column as booleans, or None unless every cell is true, false or missing."""
        if self.n_numbers or not pc.all(pc.is_in(pc.ascii_lower(pc.unique(self.words)), BOOLEANS)).as_py():
            return None
        booleans = pc.fill_null(pc.equal(pc.ascii_lower(self.text), "true"), False).to_numpy(zero_copy_only=False)
        return booleans if self.is_word.all() else pd.arrays.BooleanArray(booleans, ~self.is_word)


@cache
def _values_of(marks: NumberFormat, cells: tuple[str, ...]) -> Floats:
    text = pa.array(cells, pa.large_string())
    return _floats(pc.coalesce(*(candidate.plain(text) for candidate in (marks, NumberFormat(), NumberFormat(",")))))


def _parse(text: Any, cells: Cells, marks: NumberFormat) -> tuple[Any, Floats]:
    if marks == NumberFormat():
        try:
            return text, _floats(text)  # This is the usual case, and far faster than a regular expression.
        except pa.ArrowInvalid:
            pass
    plain = marks.plain(text)
    if cells.stored is not None:
        plain = pc.if_else(cells.stored_numbers(), text, plain)
    return plain, _floats(plain)


def _floats(plain: Any) -> Floats:
    return pc.cast(plain, pa.float64()).to_numpy(zero_copy_only=False)
