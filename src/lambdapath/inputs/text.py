"""Deciding whether a column of text is really a factor. Most that are not were numbers, saved in another spelling."""

import re
import unicodedata
from collections import Counter, defaultdict

from lambdapath._support.types import Ints
from lambdapath._support.vectors import listing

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
_PLACEHOLDERS = {"n/a", "na", "nan", "null", "missing", ".", "-", "?"}
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!|CALC!)")


def date_error(name: str, example: object) -> ValueError:
    return ValueError(
        f"Column {name!r} holds dates or times, such as {str(example)!r}. Turn it into numbers (such as days since a "
        "start) or into categories (such as the month), or leave it out."
    )


class NotNumbersError(ValueError):
    """A text column that is mostly numbers. A reader of files can add the option that would have read it."""

    def __init__(self, column: str, cell: str, row: int) -> None:
        self.column, self.cell, self.row = column, cell, row
        super().__init__(
            f"Column {column!r} is text but mostly numbers; row {row} has {cell!r}. Make every cell a plain number "
            "or a gap, or name the column in `categorical` if its values are labels."
        )

    def __reduce__(self) -> tuple[type, tuple[str, str, int]]:
        return type(self), (self.column, self.cell, self.row)


def as_float(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def check_factor(name: str, labels: list[str], counts: Ints, first_rows: Ints) -> None:
    """Raises unless these labels, in order of appearance and with their numbers of rows, look like categories."""
    rows = counts.sum()
    known = rows - sum(count for label, count in zip(labels, counts, strict=True) if label.casefold() in _PLACEHOLDERS)

    def dominate(found: list[int]) -> bool:
        return 2 * counts[found].sum() > known or (len(found) >= 5 and 2 * len(found) > len(labels))

    dates = [k for k, label in enumerate(labels) if _DATE.fullmatch(label)]
    if dominate(dates):
        raise date_error(name, labels[dates[0]])
    if dominate(numbers := _quantities(labels)):
        words = sorted(set(range(len(labels))) - set(numbers))
        odd = (words or [k for k in numbers if as_float(labels[k]) is None] or numbers)[0]
        raise NotNumbersError(name, labels[odd], int(first_rows[odd]))
    for k, label in enumerate(labels):
        if _SPREADSHEET_ERROR.fullmatch(label):
            raise ValueError(
                f"Column {name!r} has the spreadsheet error {label!r} in row {first_rows[k]}. Correct or "
                "empty the cell."
            )
    if (rows >= 10 and len(labels) > 0.8 * rows) or (len(labels) > 100 and len(labels) >= rows / 2):
        raise ValueError(
            f"Column {name!r} has {len(labels):,} different values in {rows:,} rows, such as {labels[0]!r}, "
            "so it looks like "
            "an identifier. Leave it out, or name it in `categorical` to give each value an indicator."
        )


def check_case(name: str, labels: list[str], remedy: str = "") -> None:
    """Raises if two labels are probably one, typed in two ways."""
    keys = {label: unicodedata.normalize("NFKC", label).casefold().rstrip(".") for label in labels}
    uses = Counter(keys.values())
    if clashing := sorted((label for label in labels if uses[keys[label]] > 1), key=keys.__getitem__):
        how = (
            "letter case"
            if len({label.casefold() for label in clashing}) < len(clashing)
            else "a full stop or the form of a letter"
        )
        raise ValueError(
            f"{name} has levels that differ only in {how}: {listing(clashing)}. Spell each one way{remedy}."
        )


def _quantities(labels: list[str]) -> list[int]:
    """The labels that are numbers, bare or with a unit. "1st" and "2nd" are not: a unit comes with several numbers."""
    by_unit = defaultdict(list)
    for k, label in enumerate(labels):
        if match := _QUANTITY.fullmatch(label):
            by_unit[match["before"].strip(), match["after"].strip()].append(k)
    return sorted(k for unit, found in by_unit.items() if "".join(unit) in "%$€£¥" or len(found) >= 3 for k in found)
