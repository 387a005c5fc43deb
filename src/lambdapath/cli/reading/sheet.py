"""`Sheet`, which turns the named columns of a text file or a workbook into a typed table, and checks their cells.

Each check returns an error whose first remedy is the most likely one. The checks here are about how a file is written.
Whether a column holds numbers or labels is decided in `inputs.diagnostics`, as it is for a table in Python.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lambdapath._support.types import Floats, Ints
from lambdapath._support.vectors import format_list
from lambdapath.cli.messages import note
from lambdapath.cli.reading.cells import NO_VALUE, Cells, NumberFormat, ParsedColumn, joined_runs, runs, take_rows
from lambdapath.cli.reading.source import NA, ColumnKind, DataFile, ReadingFlags, on_lines
from lambdapath.cli.reading.totals import find_totals
from lambdapath.errors import InputError, MessagePart, Row, Use
from lambdapath.inputs.diagnostics import FEW_LABELS, holds_numbers, is_missing_marker
from lambdapath.inputs.missing import MissingCodeError, find_missing_codes
from lambdapath.presentation.formatting import counted

N_READ_SINGLY = 200  # After this many columns, those that hold only ordinary numbers are read in runs.
MIN_JOINED_COLUMNS = 8
JOINED_KINDS = (ColumnKind.PREDICTOR, ColumnKind.NUMBERS)
MAX_EXACT_INTEGER = 2.0**53  # Beyond this, different integers may round to the same float.

UNIT_OF_MEASURE = re.compile(r"\D+[23]?\D*")
MAX_MARKERS = 3  # More distinct words than this among numbers are not markers of missing values.
MAX_CODE_LEVELS = 50  # Numeric codes are taken for a factor only if they have at most this many values,
MIN_ROWS_PER_CODE = 3  # and at least this many rows for each.

NUMBER_FORMATS = (  # On a tie, as for 1,234, the first wins.
    NumberFormat(),
    NumberFormat(".", ","),
    NumberFormat(","),
    NumberFormat(",", "."),
    *(NumberFormat(decimal, thousands) for thousands in " '’_" for decimal in ".,"),
)
DIGITS_AND_MARKS = r"^[-+−]?[\d.,'’_\pZ]+([eE][-+]?\d+)?$"
# These two are templates. The first matches 0.5 or 1,234.5, and the second 1.234, whose mark could be of either kind.
FRACTION = r"^[-+−]?(\d*|\d{{1,3}}({other}\d{{3}})+){mark}\d+([eE][-+]?\d+)?$"
AMBIGUOUS = r"^[-+−]?[1-9]\d{{0,2}}{mark}\d{{3}}$"
OTHER_MARK = {".": ",", ",": "."}
MIN_AMBIGUOUS_CELLS = 3  # One or two fractions may have three decimals by chance.


@dataclass(eq=False)
class Sheet(DataFile):
    """A text file or a sheet, as cells by column name, without its blank rows."""

    file: str
    _cells: dict[str, Cells]
    _reading: ReadingFlags
    _lines: Ints  # each row's line, counted from below the header
    _row_labels: list[Cells]
    _deferred_errors: dict[str, InputError]  # why a column cannot be read, which matters only if it is used

    header_hint = " If the header was misread, give --sep, --skip-rows or --no-header."

    def __post_init__(self) -> None:
        self.names = list(self._cells)

    @property
    def n_lines(self) -> int:
        return int(self._lines[-1]) + 1

    def table(self, kinds: dict[str, ColumnKind]) -> tuple[Any, list[InputError]]:
        checked = (self._column_error(name, can_drop=kind is ColumnKind.PREDICTOR) for name, kind in kinds.items())
        errors = list(filter(None, checked))
        unreadable = {found.column for found in errors}
        parsed = {name: kind for name, kind in kinds.items() if name not in unreadable}

        # Each remedy is applied before the next check, so that the remedies together fix everything.
        reading = self._reading
        cells = self._cells
        lines = self._lines
        columns, numbers = _read(cells, parsed, reading)
        may_be_numbers = [*_may_be_numbers(columns), *(run.joined for run in numbers)]
        found = _check_marks(may_be_numbers, reading)
        found = found or _check_ambiguous_marks(may_be_numbers, numbers, list(cells.values()), reading)
        if found:
            errors.append(found)
            reading = replace(reading, **found.remedy)
            columns, numbers = _read(cells, parsed, reading)
        in_runs = {name for run in numbers for name in run.names}
        searched = [*self._row_labels, *(column for name, column in cells.items() if name not in in_runs)]
        if reading.totals != "keep" and (totals := find_totals(_may_be_numbers(columns), searched)):
            if reading.totals == "drop":
                note(f"Left out {counted(len(totals.rows), 'row')} of totals. For the first, {totals.evidence}.")
            else:
                errors.append(totals.error(len(lines), reading))
            rows = np.delete(np.arange(len(lines)), totals.rows)
            cells, lines = dict(zip(cells, take_rows(list(cells.values()), rows), strict=True)), lines[rows]
            columns, numbers = _read(cells, parsed, reading)
        value_errors = [found for column in _may_be_numbers(columns) if (found := _check_text_among_numbers(column))]
        value_errors += filter(None, map(_check_infinity, _may_be_numbers(columns)))
        quantities = {column.name: column.numbers for column in columns if _is_quantity(column)}
        for run in numbers:
            quantities.update(zip(run.names, run.numbers, strict=True))
        value_errors += check_missing_codes(quantities, reading)
        errors += value_errors
        if markers := [marker for found in value_errors for marker in found.remedy.get("na", ())]:
            columns, numbers = _read(cells, parsed, replace(reading, na=[*(reading.na or ()), *markers], not_na=None))
        errors += filter(None, map(_check_leading_zeros, columns))

        values = {column.name: _column_values(column) for column in columns}
        unfixable = {found.column for found in errors if not found.remedy} | unreadable
        values |= {name: np.ones(len(lines)) for name in unfixable if name in kinds}
        frame = pd.DataFrame({name: values[name] for name in kinds if name in values}, index=range(len(lines)))
        if numbers:
            names = [name for run in numbers for name in run.names]
            others = pd.DataFrame(np.vstack([run.numbers for run in numbers]).T, columns=names, copy=False)
            positions = {name: position for position, name in enumerate([*frame.columns, *names])}
            frame = pd.concat([frame, others], axis=1).iloc[:, [positions[name] for name in kinds]]
        return frame.set_axis(lines), errors

    def copy(self, name: str, as_text: bool, is_number: bool) -> Any:
        if found := self._column_error(name, can_drop=False):
            raise found
        if as_text:
            return pc.fill_null(on_lines(self._cells[name].text, self._lines, self.n_lines), "")
        return on_lines(self._typed_copy(name, is_number), self._lines, self.n_lines)

    def factors_with_na(self, kinds: dict[str, ColumnKind]) -> list[str]:
        columns = _read(self._cells, kinds, self._reading)[0]
        columns = [column for column in columns if pc.index(column.cells.text, NA).as_py() >= 0]
        return [column.name for column in columns if len(column.words) > column.n_numbers and not column.na_is_level]

    def _column_error(self, name: str, can_drop: bool) -> InputError | None:
        return self._deferred_errors.get(name) or _check_formulas(name, self._cells[name], can_drop)

    def _typed_copy(self, name: str, is_number: bool) -> Any:
        cells = self._cells[name]
        if cells.stored is not None:
            try:
                return pa.array(cells.stored, from_pandas=True)
            except (pa.ArrowException, OverflowError):  # The column mixes types, such as numbers and text.
                pass
        if is_number and (column := ParsedColumn.read(name, ColumnKind.NUMBERS, cells, self._reading)).is_numeric:
            return pa.array(column.as_numbers(), from_pandas=True)
        return pc.if_else(pc.equal(cells.text, ""), None, cells.text).cast(pa.string())


@dataclass(frozen=True)
class NumberRun:
    """Some columns whose cells are all ordinary numbers or missing, parsed as one."""

    names: Sequence[str]
    joined: ParsedColumn

    @property
    def numbers(self) -> Floats:
        """The numbers, with a row for each column."""
        return self.joined.numbers.reshape(len(self.names), -1)

    @property
    def is_ordinary(self) -> bool:
        """Whether no column needs a check of its own. One that may number the rows must be read as integers."""
        joined, numbers = self.joined, self.numbers
        if not joined.is_numeric or np.isinf(numbers).any() or joined.zero_padded:
            return False
        low, high = numbers.min(axis=1), numbers.max(axis=1)
        return not (np.isin(low, (0, 1)) & (high == low + numbers.shape[1] - 1)).any()


def _read(
    cells: dict[str, Cells], kinds: dict[str, ColumnKind], reading: ReadingFlags
) -> tuple[list[ParsedColumn], list[NumberRun]]:
    """Parse these columns. In a wide file, most are parsed in runs, and only the others are returned one by one."""
    with_flags = reading.columns_with_markers()
    later = islice(kinds.items(), N_READ_SINGLY, None)
    joinable = [name for name, kind in later if kind in JOINED_KINDS and name not in with_flags]
    pending = list(runs(joinable, len(cells[joinable[0]]) if joinable else 0))[::-1]
    numbers = []
    while pending:
        names = pending.pop()
        if len(names) < MIN_JOINED_COLUMNS:
            continue
        joined = Cells.joined([cells[name] for name in names])
        run = NumberRun(names, ParsedColumn.read(names[0], ColumnKind.NUMBERS, joined, reading))
        if run.is_ordinary:
            numbers.append(run)
        elif run.joined.mostly_numbers:  # Halving the run isolates the few other columns.
            pending += [names[len(names) // 2 :], names[: len(names) // 2]]
    in_runs = {name for run in numbers for name in run.names}
    singles = ((name, kind) for name, kind in kinds.items() if name not in in_runs)
    return [ParsedColumn.read(name, kind, cells[name], reading) for name, kind in singles], numbers


def _may_be_numbers(columns: list[ParsedColumn]) -> list[ParsedColumn]:
    return [column for column in columns if column.kind is not ColumnKind.LABELS]


def _is_quantity(column: ParsedColumn) -> bool:
    return column.kind not in (ColumnKind.LABELS, ColumnKind.CLASSES) and column.mostly_numbers


def _column_values(column: ParsedColumn) -> Any:
    if column.kind is ColumnKind.LABELS:
        return column.as_text()
    if not column.is_numeric:
        booleans = None if column.na_is_level and NA in column.cells.text.to_pylist() else column.as_booleans()
        return column.as_text() if booleans is None else booleans
    if column.kind is ColumnKind.PREDICTOR and column.zero_padded:
        return column.as_text().astype("category")
    if column.kind is ColumnKind.CLASSES and (column.zero_padded or (abs(column.numbers) >= MAX_EXACT_INTEGER).any()):
        return column.as_text()
    return column.as_numbers()


def _check_marks(columns: list[ParsedColumn], reading: ReadingFlags) -> InputError | None:
    """Return an error if other decimal or thousands marks would parse more cells as numbers, and no fewer."""
    current = NumberFormat.of(reading)
    unparsed = [column for column in columns if not column.is_numeric and _matching(column.words, DIGITS_AND_MARKS)]
    candidates = [marks for marks in NUMBER_FORMATS if reading.thousands in (None, marks.thousands)]
    if reading.decimal:
        candidates.sort(key=lambda marks: marks.decimal != reading.decimal)
    gains = {marks: sum(_cells_gained(column, marks) for column in unparsed) for marks in candidates}
    helpful = sorted((marks for marks in candidates if gains[marks]), key=lambda marks: -gains[marks])
    harmless = [marks for marks in helpful if marks.decimal == current.decimal or not _breaks_numbers(columns, marks)]
    if not harmless:
        return None
    best = harmless[0]
    column = next(column for column in unparsed if _cells_gained(column, best))
    cell = column.words.filter(best.matches(column.words))[0].as_py()
    parts: list[MessagePart] = [*_cite_cell(column, cell), ". To read such numbers, give "]
    parts.append(_marks_remedy(current, best))
    alternatives = [marks for marks in harmless if gains[marks] == gains[best] and marks.decimal == best.thousands]
    if alternatives:
        parts += [f" or, if its {best.thousands!r} starts a fraction, ", _marks_remedy(current, alternatives[0])]
    return InputError(*parts, column=column.name, cell=cell)


def _cells_gained(column: ParsedColumn, marks: NumberFormat) -> int:
    """Count the cells that these marks would turn into numbers, provided that the column is then mostly numbers."""
    gained = pc.sum(marks.matches(column.words)).as_py()
    left = column.words.filter(pc.invert(marks.matches(column.words)))
    counts = pc.value_counts(left).to_pylist() if gained else []
    words = sum(item["counts"] for item in counts if not is_missing_marker(item["values"]))
    return gained if column.n_numbers + gained > words else 0


def _breaks_numbers(columns: list[ParsedColumn], marks: NumberFormat) -> bool:
    for column in columns:
        if column.mostly_numbers:
            numbers = _text_to_parse(column.cells, column.text).filter(column.plain.is_valid())
            if not pc.all(marks.matches(numbers), min_count=0).as_py():
                return True
    return False


def _marks_remedy(current: NumberFormat, marks: NumberFormat) -> Use:
    return Use(**{name: mark for name, mark in vars(marks).items() if mark and mark != getattr(current, name)})


def _check_ambiguous_marks(
    columns: list[ParsedColumn], numbers: list[NumberRun], all_cells: list[Cells], reading: ReadingFlags
) -> InputError | None:
    """Refuse cells such as 1.234 or 1,234, which may be fractions or thousands, unless something settles which.

    A flag settles it, and so does any cell that can only be a fraction. So do the marks that a saved model
    remembers, unless this file seems to follow another convention.
    """
    if reading.decimal or reading.thousands:
        return None
    marks, is_remembered = NumberFormat.of(reading), any(reading.marks)
    if marks.decimal not in OTHER_MARK:
        return None
    other = OTHER_MARK[marks.decimal]
    if any(_proves_decimal(cells, marks.decimal) for cells in joined_runs(all_cells)):
        return None
    if is_remembered:
        # Programs that write decimal commas separate the cells with semicolons.
        has_usual_separator = marks.decimal == "." or reading.sep == ";"
        if has_usual_separator and not any(_proves_decimal(cells, other) for cells in joined_runs(all_cells)):
            return None
    pattern = AMBIGUOUS.format(mark=f"[{marks.decimal}{other if marks.thousands == other else ''}]")
    numeric = [column for column in columns if column.mostly_numbers]
    found = [(column, _matching(_text_to_parse(column.cells, column.text), pattern)) for column in numeric]
    if sum(len(cells) for _, cells in found) < (1 if is_remembered else MIN_AMBIGUOUS_CELLS):
        return None
    column, cell = next((column, cells[0].as_py()) for column, cells in found if len(cells))
    if run := next((run for run in numbers if run.joined is column), None):
        length = run.numbers.shape[1]
        index = pc.index(column.text, cell).as_py() // length
        column = ParsedColumn.read(run.names[index], column.kind, column.cells.split(length)[index], reading)
    mark = cell[-4]  # Three digits follow it.
    readings = [
        ("starts a fraction", Use(decimal=mark)),
        ("marks thousands", Use(thousands=mark, decimal=OTHER_MARK[mark])),
    ]
    if is_remembered and mark == marks.decimal:
        readings.reverse()
    (first, first_remedy), (second, second_remedy) = readings
    name = "point" if mark == "." else "comma"
    reason = ", and this file may not write numbers as the training file did" if is_remembered else ""
    return InputError(
        *_cite_cell(column, cell), f"{reason}. If the {name} {first}, give ", first_remedy,
        f" or, if it {second}, ", second_remedy, column=column.name, cell=cell,
    )  # fmt: skip


def _proves_decimal(cells: Cells, mark: str) -> bool:
    """Return whether some cell is a number in which this mark can only start a fraction."""
    marked = _text_to_parse(cells, cells.text).filter(pc.match_substring(cells.text, mark)).drop_null()
    if not len(marked):
        return False
    fractions = _matching(marked, FRACTION.format(mark=f"[{mark}]", other=f"[{OTHER_MARK[mark]}]"))
    return len(fractions) > len(_matching(fractions, AMBIGUOUS.format(mark=f"[{mark}]")))


def _text_to_parse(cells: Cells, text: Any) -> Any:
    """Return the text, with null for the cells that the file stores as numbers."""
    return text if cells.stored is None else pc.if_else(cells.stored_numbers(), None, text)


def check_missing_codes(columns: dict[str, Floats], reading: ReadingFlags) -> list[InputError]:
    """Return an error for each number, such as -999, that seems to stand for a missing value in these columns."""
    names, numbers = list(columns), list(columns.values())
    marks = NumberFormat.of(reading)

    def read(j: int) -> Floats:
        real = reading.real_values(names[j])
        return np.where(np.isin(numbers[j], marks.values_of(real)), np.nan, numbers[j]) if real else numbers[j]

    checked = list(map(read, range(len(names)))) if reading.not_na or reading.remembered else numbers
    extremes = [np.empty((2, 0))]
    for run in map(np.array, runs(checked, len(checked[0]) if checked else 0)):
        extremes.append(np.array([np.fmin.reduce(run, axis=1), np.fmax.reduce(run, axis=1)]))
    low, high = np.hstack(extremes)
    errors: list[InputError] = []
    for code in find_missing_codes(names, low, high, read):
        # A number that is ordinary in another column must stay a number there.
        is_ordinary = any((columns[name] == code.value).any() for name in columns.keys() - set(code.columns))
        markers = [f"{name}={code.text}" for name in code.columns] if is_ordinary else [code.text]
        remedies = " Give ", Use(na=markers), " or, if it is a real value, ", Use(not_na=[code.text])
        errors.append(MissingCodeError(*code.evidence(), *remedies, column=code.columns[0], cell=code.text))
    return errors


def _check_formulas(name: str, cells: Cells, can_drop: bool) -> InputError | None:
    if cells.stored is None or (row := pc.index(cells.text, NO_VALUE).as_py()) < 0:
        return None
    parts: list[MessagePart] = [
        f"Column {name!r} has a formula without a stored value in ", Row(row),
        ". Open the file in a spreadsheet and save it",
    ]  # fmt: skip
    parts += [", or give ", Use(drop=[name])] if can_drop else ["."]
    return InputError(*parts, column=name)


def _check_text_among_numbers(column: ParsedColumn) -> InputError | None:
    """Refuse text in a column that must be numeric, or that `holds_numbers` takes to be, and offer file options."""
    if column.is_numeric or not column.n_numbers:
        return None
    found = pc.value_counts(column.words)
    words = found.field("values").to_pylist()
    other_words = [word for word in words if not is_missing_marker(word)]
    numbers = pc.value_counts(column.text.filter(column.plain.is_valid())).field("counts").to_numpy()
    has_few_values = len(numbers) + len(words) <= FEW_LABELS and not _only_in_first_row(column)
    if other_words and column.kind is not ColumnKind.NUMBERS:
        could_be_classes = column.kind is ColumnKind.CLASSES and (has_few_values or _could_be_codes(column))
        word_counts = dict(zip(words, found.field("counts").to_pylist(), strict=True))
        if could_be_classes or not holds_numbers(numbers, word_counts, words):
            return None
    cell = (other_words or words)[0]
    parts = [*_cite_cell(column, cell), ", among numbers. "]
    is_predictor = column.kind is ColumnKind.PREDICTOR
    may_be_labels = is_predictor and _could_be_codes(column)
    as_factor = Use(categorical=[column.name])
    if (may_be_labels and len(other_words) > 1) or (is_predictor and has_few_values and other_words):
        parts += ["If its values are labels, give ", as_factor]
    elif len(other_words) <= MAX_MARKERS:
        if _only_in_first_row(column) and other_words and UNIT_OF_MEASURE.fullmatch(cell):
            parts += ["If that row holds units, delete it. "]
        parts += [f"Correct the cell, or to read {format_list(words)} as missing give ", Use(na=words)]
        if may_be_labels:
            parts += [" or, if its values are labels, ", as_factor]
    else:
        parts += ["Make each cell a plain number, without units or currency signs"]
        parts += [", or give ", Use(drop=[column.name])] if is_predictor else ["."]
    return InputError(*parts, column=column.name, cell=cell)


def _check_infinity(column: ParsedColumn) -> InputError | None:
    cells = pc.unique(column.text.filter(np.isinf(column.numbers))).to_pylist()
    if not cells or column.n_numbers < len(column.words):
        return None
    message = f", which is not finite. Correct the cell, or to read {format_list(cells)} as missing give "
    return InputError(*_cite_cell(column, cells[0]), message, Use(na=cells), column=column.name, cell=cells[0])


def _only_in_first_row(column: ParsedColumn) -> bool:
    return len(column.words) == 1 and bool(column.is_word[0])


def _check_leading_zeros(column: ParsedColumn) -> InputError | None:
    """Return an error for numbers with leading zeros, which suggest codes, unless they can be read as a factor."""
    if column.kind is not ColumnKind.PREDICTOR or not column.is_numeric or not column.zero_padded:
        return None
    if _could_be_codes(column):
        return None
    remedies = [Use(drop=[column.name]), Use(categorical=[column.name])]
    if _values_recur(column):
        remedies.reverse()
    return InputError(
        *_cite_cell(column, column.zero_padded), ", whose leading zero suggests a code. "
        "Remove the zeros if it is a quantity, or give ", remedies[0], " or ", remedies[1],
        column=column.name, cell=column.zero_padded,
    )  # fmt: skip


def _could_be_codes(column: ParsedColumn) -> bool:
    return pc.count_distinct(column.text).as_py() <= MAX_CODE_LEVELS and _values_recur(column)


def _values_recur(column: ParsedColumn) -> bool:
    return MIN_ROWS_PER_CODE * pc.count_distinct(column.text).as_py() <= pc.count(column.text).as_py()


def _cite_cell(column: ParsedColumn, cell: str) -> list[MessagePart]:
    return [f"Column {column.name!r} has {cell!r} in ", Row(pc.index(column.text, cell).as_py())]


def _matching(text: Any, pattern: str) -> Any:
    return text.filter(pc.match_substring_regex(text, pattern))
