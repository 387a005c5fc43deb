"""Detecting columns that should not be fitted as they stand.

A column of text may really be dates, identifiers, or numbers with units or faulty cells. A numeric column may be an
identifier. Its values alone cannot show that, because 1, 2, 3, … may be patients, days or ranks, so it is refused only
if its name agrees. All these rules are our own heuristics.
"""

import re
import unicodedata
from collections import Counter, defaultdict

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath._support.vectors import format_list
from lambdapath.errors import InputError, MessagePart, PathWarning, Row, Use

_SIGN = r"[-+−–(]?\s*"
_CURRENCY = r"(?:[^\w\s]{1,2}|[A-Z]{1,2}\$|(?:[A-Z]{3}|kr\.?|Rs\.?|Fr\.?)\s)?\s*"
_DIGITS = r"(?:\d[\d.,'’_\s]*|[.,]\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = re.compile(
    rf"{_SIGN}(?P<before>{_CURRENCY}){_SIGN}(?P<digits>{_DIGITS})[-)]?\s*(?P<after>[^\d]{{0,12}}|\w{{1,3}}[23])"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)|\d\d?[-. ]+{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:[ T].*)?|\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?",
    re.IGNORECASE,
)
_WITH_COMMAS = re.compile(r"\D{0,4}[\d.]+(?:,[\d.]+)+\D{0,4}")
_MISSING_MARKER = re.compile(
    r"[-–—.?*_]+|n/?a|n\.a\.?|<na>|nan|null|\\n|missing|#[a-z/0]+[!?]|#n/?[avd]", re.IGNORECASE
)
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!|CALC!)")


FEW_LABELS = 12  # Up to this many values, each repeated, are a factor even if most of them are numbers.
MAX_RECOMMENDED_LEVELS = 30  # With more levels than this, dropping a suspect column is recommended first.
MIN_ROWS_TO_JUDGE = 10  # With fewer rows, any column may differ in every row.
MAX_DISTINCT_SHARE = 0.8  # An identifier has more than this many distinct values per row.
MAX_RARE_LEVELS = 100  # More levels than this, with at most two rows for each, also mark an identifier.
MIN_DISTINCT_TO_OUTWEIGH = 5  # This many distinct numbers or dates outweigh a frequent word such as "none".
MIN_NUMBERS_WITH_UNIT = 3  # A suffix is a unit only if this many numbers share it, so "1st" and "2nd" have none.

_WORD = re.compile(r"ID(?![A-Z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ENTITY = (
    "account|acct|animal|case|claim|client|contract|cust|customer|emp|employee|household|indiv|individual|invoice|loan"
    "|member|obs|observation|participant|passenger|pat|patient|person|policy|record|respondent|row|sample|serial"
    "|specimen|student|study|subj|subject|user"
)
_NUMBER = "no|nr|num|number|code|key"

# These patterns match a name's words, in lower case and with single spaces between them.
_NAMES_AN_ORDER = re.compile(
    r"\b(?:t|time|timestamp|trend|period|wave|step|date|second|minute|hour|day|week|month|quarter|season|year|yr|age"
    r"|rank|ranking|position)s?\b"
)
_NAMES_AN_IDENTIFIER = re.compile(
    rf"(?:.* )?(?:[pu]?id|[gu]uid|identifier|rownames?|seqn|mrn|ssn|isbn|(?:{_ENTITY})id)"
    rf"|id .*|id(?:{_NUMBER}|{_ENTITY})|index|unnamed"
)
_MAY_NAME_AN_IDENTIFIER = re.compile(
    rf"(?:{_ENTITY}|seq) ?(?:{_NUMBER}|index|idx)?|(?!.* of )(?:.* )?(?:{_NUMBER}|idx)|\w+(?<![aiou])(?<!lip)id"
)

MIN_SERIAL_NUMBERS = 2 * MIN_ROWS_TO_JUDGE
MAX_SERIAL_RANGE = 3  # Serial numbers lie close together if their range is below this many times the number of rows.
MIN_SERIAL_DIGITS = 5


def date_error(name: str, example: object) -> InputError:
    return InputError(
        f"Column {name!r} holds dates or times, such as {str(example)!r}. Turn it into numbers (such as days since a "
        "start) or into categories (such as the month), or leave it out: ",
        Use(drop=[name]),
        ". To cross-validate a forecast, let it order the folds instead: ",
        Use(forward=name),
        ".",
        column=name,
        cell=str(example),
    )


def not_a_number(name: str, cell: str, row: int) -> InputError:
    """Build the error for text in a column that was numeric in training."""
    return InputError(f"Column {name!r} must hold numbers, but ", Row(row), f" has {cell!r}.", column=name, cell=cell)


def _remedies(name: str, n_labels: int) -> list[MessagePart]:
    as_factor: list[MessagePart] = ["pass ", Use(categorical=[name]), " if its values are labels"]
    drop: list[MessagePart] = ["leave it out: ", Use(drop=[name])]
    first, second = (as_factor, drop) if n_labels <= MAX_RECOMMENDED_LEVELS else (drop, as_factor)
    return [*first, "; or ", *second, "."]


def as_float(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def could_be_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def is_missing_marker(cell: str) -> bool:
    """Return whether the text is one of the ways in which people and programs mark a missing value, such as "?"."""
    return _MISSING_MARKER.fullmatch(cell) is not None


def holds_numbers(number_counts: Ints, others: dict[str, int], unparsed: list[str]) -> bool:
    """Decide whether a column of text is a numeric column with faulty cells, and not a factor.

    Python and the command line both decide it here. `number_counts` has the number of rows for each distinct number,
    and `others` for each other value. `unparsed` lists the values that could not be read as plain numbers.
    """
    if not _outweigh(number_counts, others):
        return False
    counts = np.append(number_counts, list(others.values()))
    if len(counts) > FEW_LABELS or counts.min() < 2:
        return True
    # A few repeated labels, such as "0", "1" and "2+", are a factor. But "0", "1" and "?", or "0,5" and "1,5", are not.
    return bool(unparsed) and all(is_missing_marker(text) or _WITH_COMMAS.fullmatch(text) for text in unparsed)


def _outweigh(counts: Ints, others: dict[str, int]) -> bool:
    """Return whether the values with these `counts` outweigh the `others`, in rows or in distinct values."""
    other_rows = sum(count for label, count in others.items() if not is_missing_marker(label))
    return bool(counts.sum() > other_rows) or (len(counts) >= MIN_DISTINCT_TO_OUTWEIGH and len(counts) > len(others))


def check_factor(name: str, labels: list[str], counts: Ints, first_rows: Ints) -> None:
    """Raise if a column of text looks like dates, numbers or identifiers, or holds a spreadsheet's error value.

    `labels` are in order of appearance. `counts` and `first_rows` give each one's number of rows and first row.
    """
    rows = counts.sum()

    def split(found: list[int]) -> tuple[Ints, dict[str, int]]:
        chosen = set(found)
        return counts[found], {label: int(counts[k]) for k, label in enumerate(labels) if k not in chosen}

    def error(k: int, opening: str, advice: str) -> InputError:
        parts = f"Column {name!r} {opening}", Row(int(first_rows[k])), f" has {labels[k]!r}. {advice}; or "
        return InputError(*parts, *_remedies(name, len(labels)), column=name, cell=labels[k])

    dates = [k for k, label in enumerate(labels) if could_be_date(label)]
    if dates and _outweigh(*split(dates)):
        raise date_error(name, labels[dates[0]])
    if numbers := _quantities(labels):
        number_counts, others = split(numbers)
        unparsed = [label for label in labels if as_float(label) is None]
        if holds_numbers(number_counts, others, unparsed):
            if not unparsed:
                raise error(numbers[0], "holds numbers as text; ", "Convert it to numbers")
            example = next((label for label in unparsed if label in others), unparsed[0])
            advice = "Make every cell a plain number or a missing value"
            raise error(labels.index(example), "is text but mostly numbers; ", advice)
    for k, label in enumerate(labels):
        if _SPREADSHEET_ERROR.fullmatch(label):
            raise error(k, "has a spreadsheet error: ", "Correct or empty the cell")
    if mostly_distinct(len(labels), rows):
        raise identifier_error(name, len(labels), rows, labels[0])


def mostly_distinct(n_values: int, n_rows: int) -> bool:
    """Return whether a column has too many distinct values to be a factor."""
    nearly_all_differ = n_rows >= MIN_ROWS_TO_JUDGE and n_values > MAX_DISTINCT_SHARE * n_rows
    return nearly_all_differ or (n_values > MAX_RARE_LEVELS and n_values >= n_rows / 2)


def identifier_error(name: str, n_values: int, n_rows: int, example: str) -> InputError:
    return InputError(
        f"Column {name!r} has {n_values:,} different values in {n_rows:,} rows, such as {example!r}, so it "
        "looks like an identifier. Leave it out: ",
        Use(drop=[name]),
        "; or pass ",
        Use(categorical=[name]),
        " to give each value an indicator.",
        column=name,
        cell=example,
    )


def case_clash(labels: list[str]) -> str | None:
    """If some labels are probably one label typed in two ways, return the middle of a message that says so."""
    keys = {label: unicodedata.normalize("NFKC", label).casefold().rstrip(".") for label in labels}
    uses = Counter(keys.values())
    clashing = sorted((label for label in labels if uses[keys[label]] > 1), key=keys.__getitem__)
    if not clashing:
        return None
    in_case = len({label.casefold() for label in clashing}) < len(clashing)
    how = "letter case" if in_case else "a full stop or the form of a letter"
    advice = "Spell each one way; or, if they really differ, "
    return f" has levels that differ only in {how}: {format_list(clashing)}. {advice}"


def _quantities(labels: list[str]) -> list[int]:
    """Return the indices of the labels that are numbers, with or without a unit or a currency."""
    by_unit = defaultdict(list)
    for k, label in enumerate(labels):
        if match := _QUANTITY.fullmatch(label):
            by_unit[match["before"].strip(), match["after"].strip()].append(k)
    # The empty string, for a number without a unit, is also "in" the string of symbols.
    kept = (found for unit, found in by_unit.items() if "".join(unit) in "%$€£¥" or len(found) >= MIN_NUMBERS_WITH_UNIT)
    return sorted(k for found in kept for k in found)


def could_name_identifier(name: str) -> bool:
    """Return whether a column of this name needs `numeric_identifier_error`. Most do not, and need not be read."""
    words = _words(name)
    fits = _NAMES_AN_IDENTIFIER.fullmatch(words) or _MAY_NAME_AN_IDENTIFIER.fullmatch(words)
    return bool(fits) and not _NAMES_AN_ORDER.search(words)


def numeric_identifier_error(name: str, column: Floats) -> InputError | None:
    """Return an error if the column is named like an identifier, and holds integers that mostly differ."""
    values = column[np.isfinite(column)]
    if not could_name_identifier(name) or (values % 1).any():
        return None
    n_distinct = len(np.unique(values))
    if _NAMES_AN_IDENTIFIER.fullmatch(_words(name)):
        is_identifier = mostly_distinct(n_distinct, len(values))
    else:
        is_identifier = n_distinct == len(values) >= MIN_SERIAL_NUMBERS and _are_serial(values)
    if not is_identifier:
        return None
    error = identifier_error(name, n_distinct, len(values), str(int(values[0])))
    return error.adding(" If it is a quantity, give it another name.")


def row_number_warning(name: str, column: Floats) -> PathWarning | None:
    """Return a warning if the column counts the rows, and its name does not suggest a time or a rank."""
    if len(column) < MIN_SERIAL_NUMBERS or _NAMES_AN_ORDER.search(_words(name)):
        return None
    if not np.array_equal(np.sort(column), column.min() + np.arange(len(column))):
        return None
    opening = f"Column {name!r} looks like a row number, but is fitted as a quantity. "
    return PathWarning(opening + "If it is a row number, leave it out: ", Use(drop=[name]), ".")


def _words(name: str) -> str:
    """Split a name into lower-case words, so that "PatientID" and "patient_id_2" both give "patient id"."""
    return " ".join(_WORD.findall(name)).lower()


def _are_serial(values: Floats) -> bool:
    """Serial numbers lie close together, or increase from row to row, or all have the same large number of digits."""
    low, high = values.min(), values.max()
    same_digits = low >= 10 ** (MIN_SERIAL_DIGITS - 1) and len(str(int(low))) == len(str(int(high)))
    return bool(high - low < MAX_SERIAL_RANGE * len(values) or (np.diff(values) > 0).all() or same_digits)
