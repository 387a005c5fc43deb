"""Reading Stata, SPSS and SAS files, through pyreadstat.

Their values become the cells of a `Sheet`, so they pass the same checks as a text file's, and give the same model.
"""

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lambdapath._support import machine, runtime
from lambdapath._support.types import Floats
from lambdapath._support.vectors import as_label, format_list
from lambdapath.cli.messages import note
from lambdapath.cli.reading.cells import Cells, runs, trimmed
from lambdapath.cli.reading.containers import TOO_LARGE, InputFile, damaged, find_file
from lambdapath.cli.reading.header import match_wanted_names
from lambdapath.cli.reading.sheet import MAX_EXACT_INTEGER, Sheet
from lambdapath.cli.reading.source import ReadingFlags
from lambdapath.errors import Argument, InputError, Use
from lambdapath.inputs.diagnostics import as_float


class DateFormat(NamedTuple):
    """The display formats under which a number counts units of `milliseconds` from an `origin`, and what is `shown`."""

    pattern: str
    origin: str
    milliseconds: int
    shown: Literal["D", "s"]  # days or seconds, in NumPy's notation


class Reader(NamedTuple):
    """pyreadstat's function for a format, the flags that apply beside those for the values, and its dates."""

    function: str
    flags: tuple[str, ...]
    dates: tuple[DateFormat, ...]


# pyreadstat's own conversion knows only some widths of each format, and fails the whole file for one impossible date.
DAY = 86_400_000
STATA_DATES = (DateFormat(r"%-?t?d.*", "1960-01-01", DAY, "D"), DateFormat(r"%-?t[cC].*", "1960-01-01", 1, "s"))
SPSS_DATES = (
    DateFormat(r"([AEJS]?DATE|MOYR|QYR|WKYR)[\d.]*", "1582-10-14", 1000, "D"),
    DateFormat(r"(DATETIME|YMDHMS)[\d.]*", "1582-10-14", 1000, "s"),
)
SAS_DATES = (
    DateFormat(
        r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|(WORD|WEEK)DAT[EX]|JULIAN|NLDATE"
        r"|(B|E|IS)8601DA)[\d.]*",
        "1960-01-01",
        DAY,
        "D",
    ),
    DateFormat(r"(DATETIME|DATEAMPM|MDYAMPM|DTDATE|NLDATM|(B|E|IS)8601D[NTZ])[\d.]*", "1960-01-01", 1000, "s"),
)
READERS = {
    ".dta": Reader("read_dta", ("encoding",), STATA_DATES),
    ".sav": Reader("read_sav", ("encoding",), SPSS_DATES),
    ".zsav": Reader("read_sav", ("encoding",), SPSS_DATES),
    ".por": Reader("read_por", (), SPSS_DATES),
    ".sas7bdat": Reader("read_sas7bdat", ("encoding", "catalog"), SAS_DATES),
    ".xpt": Reader("read_xport", ("encoding", "catalog"), SAS_DATES),
}
MEMORY_PER_CELL = 64
MAX_ROWS = 2**31 - 1  # pyreadstat counts rows in a C int.

STATA_ENDS = (b"<stata_dta>", b"</stata_dta>")  # since Stata 13
RECORD_BYTES = 80  # A SAS transport file is padded with spaces to a multiple of this.
TRANSPORT_TABLE = re.compile(rb"HEADER RECORD\*{7}MEMB.{144}(.{8})", re.DOTALL)
TRANSPORT_ROWS = b"HEADER RECORD*******OBS"


def read_statistical(file: InputFile, reading: ReadingFlags, wanted: list[str]) -> Sheet:
    """Read the file. Its declared and extended missing values are missing, and its codes are not yet labelled."""
    reader = READERS[file.suffix]
    reading.allow_only(f"a {file.suffix} file", "na", "not_na", "decimal", "thousands", *reader.flags)
    columns, metadata = _read_columns(reader.function, file, reading)
    first = next(iter(columns.values()))
    is_index = metadata.column_names[0] == "index" and set(map(type, first)) == {int} and len(set(first)) == len(first)
    label_sets = _label_sets(file, metadata, reading)
    as_stored = _cells_by_variable(columns, metadata, reader, len(first))
    cells, value_labels, encoded_numbers, missing_codes = {}, {}, {}, {}
    na, not_na = list(reading.na or ()), list(reading.not_na or ())
    for name, stored in zip(match_wanted_names(metadata.column_names, wanted), metadata.column_names, strict=True):
        storage = metadata.readstat_variable_types[stored]
        cells[name], dates = as_stored[stored]
        label_set = label_sets.get(metadata.variable_to_label.get(stored), {})
        labels, declared = _labels_and_missing_codes(label_set, metadata.missing_ranges.get(stored, ()), storage)
        if labels and (numbers := _as_numeric_labels(cells[name], labels)):
            cells[name], encoded_numbers[name] = numbers, labels
        elif labels and not dates:
            value_labels[name] = _told_apart(labels)
            marked = _codes_of(reading.markers(name), labels)
            na += [f"{name}={code}" for code in marked]
            not_na += [f"{name}={code}" for code in _codes_of(reading.real_values(name), labels)]
            declared += marked
        missing_codes[name] = declared
    reading = replace(reading, totals="keep", na=na, not_na=not_na)
    sheet = Sheet(file.name, cells, reading, np.arange(len(first)), [], {})
    sheet.header_hint, sheet.value_labels, sheet.missing_codes = "", value_labels, missing_codes
    sheet.encoded_numbers = encoded_numbers
    if is_index:
        sheet.index_columns = (sheet.names[0],)  # pandas writes this to a Stata file by default.
    return sheet


def _read_columns(function: str, file: InputFile, reading: ReadingFlags) -> tuple[dict[str, list[Any]], Any]:
    """Return the table and its metadata, unless it is empty, incomplete or too large."""
    import pyreadstat

    read = getattr(pyreadstat, function)
    options = _encoding_option(reading) | {"disable_datetime_conversion": True, "output_format": "dict"}
    # Only SPSS lets users declare codes as missing, and pyreadstat lists them only if it is asked to keep them.
    listing = {"user_missing": True} if function == "read_sav" else {}
    with _opened(file, reading) as stream:
        metadata = read(stream, metadataonly=True, **options, **listing)[1]
    row_bytes = MEMORY_PER_CELL * max(len(metadata.column_names), 1)
    if metadata.number_rows:
        runtime.require_memory(metadata.number_rows * row_bytes, f"Reading {file}", TOO_LARGE)
    else:  # The file does not say how many rows it has.
        options["row_limit"] = min(int(machine.free_memory()) // row_bytes + 1, MAX_ROWS)
    if file.suffix == ".xpt":
        _refuse_several_tables(file)
    with _opened(file, reading) as stream:
        columns = read(stream, **options)[0]
    n_rows = len(next(iter(columns.values()), ()))
    if n_rows == options.get("row_limit"):
        raise MemoryError(f"{file} has at least {n_rows:,} rows, which need more memory than is free. {TOO_LARGE}")
    _check_end(file, n_rows * sum(metadata.variable_storage_width.values()))
    if not n_rows:
        raise InputError(f"{file} has no rows of data.")
    return columns, metadata


def _encoding_option(reading: ReadingFlags) -> dict[str, Any]:
    """Spell `--encoding` as iconv does, which knows iso8859-1 but not latin-1."""
    try:
        return {"encoding": codecs.lookup(reading.encoding).name.replace("_", "-")} if reading.encoding else {}
    except LookupError:
        raise InputError(Argument("encoding"), f" {reading.encoding!r} is not a known text encoding.") from None


@contextmanager
def _opened(file: InputFile, reading: ReadingFlags) -> Iterator[Any]:
    """Open the file for pyreadstat, and reword its errors."""
    import pyreadstat

    try:
        with file.open() as stream:
            yield stream
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        if not isinstance(error, UnicodeError) and not re.search("encoding|character set", str(error)):
            raise damaged(file, error) from None
        raise InputError(
            f"{file} has text that is not in {reading.encoding or 'the expected encoding'} ({error}). Name its "
            "encoding, such as ", Use(encoding="cp1252"), " or ", Use(encoding="utf-8"),
        ) from None  # fmt: skip


def _refuse_several_tables(file: InputFile) -> None:
    """Raise for a SAS transport file of several tables, whose later ones pyreadstat would read as rows of the first."""
    with file.open() as stream:
        names = [name.decode("latin-1").strip() for name in TRANSPORT_TABLE.findall(stream.read())]
    if len(names) > 1:
        raise InputError(f"{file} has several tables: {format_list(names)}. In SAS, export only the one that you need.")


def _check_end(file: InputFile, row_bytes: int) -> None:
    """Raise for the files that pyreadstat reads though they are cut short. `row_bytes` is the size of all rows."""
    with file.open() as stream:
        if file.suffix == ".xpt":
            content = stream.read()
            end = content.find(TRANSPORT_ROWS) + RECORD_BYTES + row_bytes
            if len(content) % RECORD_BYTES or content[end:].strip(b" \0"):
                raise damaged(file, "it ends within a row")
        elif stream.read(len(STATA_ENDS[0])) == STATA_ENDS[0]:
            stream.seek(-RECORD_BYTES, 2)
            if STATA_ENDS[1] not in stream.read():
                raise damaged(file, "it ends within its value labels")


def _label_sets(file: InputFile, metadata: Any, reading: ReadingFlags) -> dict[str, dict[Any, str]]:
    """Return the sets of value labels, by the names that the variables use for them."""
    import pyreadstat

    used = set(metadata.variable_to_label.values())
    if not reading.catalog:
        if file.suffix == ".dta" and (absent := sorted(used - metadata.value_labels.keys())):
            note(f"{file} lacks the value labels {format_list(absent)} that it refers to, so their codes are numbers.")
        return dict(metadata.value_labels)
    catalog = find_file(reading.catalog)
    if catalog.suffix != ".sas7bcat":
        raise InputError(Argument("catalog"), f" takes a .sas7bcat file, not {catalog}.")
    with _opened(catalog, reading) as stream:
        formats = pyreadstat.read_sas7bcat(stream, **_encoding_option(reading))[1].value_labels
    by_name = {_format_name(name): labels for name, labels in formats.items()}
    found = {name: by_name[_format_name(name)] for name in used if _format_name(name) in by_name}
    if not found:
        raise InputError(f"{file} uses none of the formats in {catalog}, which ", Argument("catalog"), " names.")
    return found


def _format_name(name: str) -> str:
    """Drop the width from a SAS format, such as SEXFMT6., whose own name never ends in a digit."""
    return name.upper().rstrip("0123456789.")


def _cells_by_variable(
    columns: dict[str, list[Any]], metadata: Any, reader: Reader, n_rows: int
) -> dict[str, tuple[Cells, DateFormat | None]]:
    """Move the columns into cells, each with its date format. Short columns of one type are converted together."""
    by_type = defaultdict[tuple[str, str], list[str]](list)
    for name in columns:
        by_type[metadata.readstat_variable_types[name], metadata.original_variable_types[name] or ""].append(name)
    found = {}
    for (storage, style), names in by_type.items():
        dates = next((dates for dates in reader.dates if re.fullmatch(dates.pattern, style, re.IGNORECASE)), None)
        for run in runs(names, n_rows):
            joined = _cells(list(chain.from_iterable(map(columns.pop, run))), storage, dates)
            for name, cells in zip(run, joined.split(n_rows), strict=True):
                found[name] = _with_integers(cells), dates
    return found


def _with_integers(cells: Cells) -> Cells:
    """Store a column's numbers as integers if they all are."""
    numbers = cells.stored
    if numbers is None or numbers.dtype.kind != "f" or (numbers != np.floor(numbers)).any():
        return cells
    return Cells(cells.text, numbers.astype(np.int64)) if np.abs(numbers).max() < MAX_EXACT_INTEGER else cells


def _cells(values: list[Any], storage: str, dates: DateFormat | None) -> Cells:
    if storage == "string":
        text = pc.fill_null(trimmed(values), "")
        return Cells(text, text.to_numpy(zero_copy_only=False))
    numbers = np.array(values, float)
    return _date_cells(numbers, dates) if dates else _number_cells(numbers, is_single=storage == "float")


def _date_cells(numbers: Floats, dates: DateFormat) -> Cells:
    is_date = np.abs(numbers) < MAX_EXACT_INTEGER / dates.milliseconds
    elapsed = (np.where(is_date, numbers, np.nan) * dates.milliseconds).round().astype("timedelta64[ms]")
    times = (np.datetime64(dates.origin) + elapsed).astype(f"datetime64[{dates.shown}]")
    text = np.where(is_date, np.char.replace(np.datetime_as_string(times), "T", " "), "")
    # NumPy gives an integer for a year that Python's dates cannot hold.
    stored = [cell if isinstance(time, int) else time for cell, time in zip(text.tolist(), times.tolist(), strict=True)]
    return Cells(pa.array(text, pa.large_string()), np.array(stored, object))


def _number_cells(numbers: Floats, is_single: bool) -> Cells:
    is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    text = pa.array(np.where(is_whole, numbers, 0).astype(np.int64), mask=~is_whole).cast(pa.large_string())
    if is_whole.all():
        return Cells(text, numbers)
    # The shortest decimal form of a single-precision number is the one that was typed: 0.1, and not 0.100000001.
    fractions = pa.array(numbers.astype(np.float32 if is_single else float), mask=is_whole | np.isnan(numbers))
    text = pc.coalesce(text, fractions.cast(pa.large_string()))
    if is_single:
        numbers = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return Cells(pc.fill_null(text, ""), numbers)


def _labels_and_missing_codes(label_set: dict[Any, str], ranges: Any, storage: str) -> tuple[dict[str, str], list[str]]:
    """Return the labels of a variable's real values, and the codes that SPSS declares as missing.

    Of a range of missing codes, only those with a label are listed.
    """
    # A letter among the codes of a numeric variable is an extended missing value, such as .a.
    codes = [code for code in label_set if isinstance(code, str) == (storage == "string")]
    declared = [bounds["lo"] for bounds in ranges if bounds["lo"] == bounds["hi"]]
    declared += [code for code in codes for bounds in ranges if bounds["lo"] <= code <= bounds["hi"]]
    labels = {as_label(code): as_label(label_set[code]) for code in codes if code not in declared}
    return {code: label for code, label in labels.items() if label}, list(dict.fromkeys(map(as_label, declared)))


def _codes_of(cells: list[str], labels: dict[str, str]) -> list[str]:
    """Return the codes whose labels are among the cells that a flag names."""
    return [code for code, label in labels.items() if label in cells]


def _as_numeric_labels(cells: Cells, labels: dict[str, str]) -> Cells | None:
    """Return a column's labels as its cells if they are all numbers, as after Stata's `encode` of years."""
    if any(as_float(label) is None for label in labels.values()):
        return None
    positions = pc.index_in(cells.text, pa.array([*labels, ""], pa.large_string()))
    if positions.null_count:
        return None
    text = pa.array([*labels.values(), ""], pa.large_string()).take(positions)
    return Cells(text, np.array([*map(float, labels.values()), np.nan])[positions.to_numpy()])


def _told_apart(labels: dict[str, str]) -> dict[str, str]:
    """Add its code to a label that several codes share, since they are different levels."""
    uses = Counter(label.casefold() for label in labels.values())
    return {code: label if uses[label.casefold()] == 1 else f"{label} ({code})" for code, label in labels.items()}
