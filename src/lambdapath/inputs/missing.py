"""Missing values: the errors that report them, and the detection of codes such as -999 that stand for them.

The detection is our own heuristic. A code is a column's minimum or maximum, is written as such codes usually are, and
lies apart from the other values.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath._support.vectors import format_list
from lambdapath.errors import Argument, InputError, MessagePart, PathWarning, Row, Use

MAX_COLUMNS_LISTED = 8
MAX_SHARE_TO_DROP = 0.05  # Up to this share of the rows, dropping is recommended before imputing.

# The rows that have a missing value, keyed by the description of a column or by a role.
MissingRows = dict[str | Argument, Ints]


def incomplete_rows(missing: MissingRows, n_rows: int) -> Mask:
    """Return a mask of the rows that have any of these missing values."""
    found = np.zeros(n_rows, bool)
    for rows in missing.values():
        found[rows] = True
    return found


def missing_values_error(missing: MissingRows, n_rows: int, *remedy: MessagePart) -> InputError:
    """Build an error that counts the missing values in each column, and ends with `remedy`."""
    parts: list[MessagePart] = [
        f"{incomplete_rows(missing, n_rows).sum():,} of {n_rows:,} rows have missing values (NaN)"
    ]
    for k, (place, rows) in enumerate(list(missing.items())[:MAX_COLUMNS_LISTED]):
        parts += [", " if k else ", in ", place, f" ({len(rows):,}, first in ", Row.first(rows), ")"]
    if len(missing) > MAX_COLUMNS_LISTED:
        parts.append(f" and {len(missing) - MAX_COLUMNS_LISTED:,} more columns")
    return InputError(*parts, ". ", *remedy)


def other_traits_advice(names: list[str], **also: str) -> list[MessagePart]:
    """Advise leaving out these covariates of a fit on genotypes. A file of phenotypes often holds several traits."""
    if not names:
        return []
    subject = "is another trait, and no covariate, leave it" if len(names) == 1 else "are other traits, leave them"
    return [f"If {format_list(names)} {subject} out with ", Use(drop=names, **also), ". "]


def training_missing_error(missing: MissingRows, n_rows: int, can_impute: bool, traits: list[str]) -> InputError:
    """Build the error for training data. It offers only remedies that leave rows to fit, and the better one first.

    `traits` lists the incomplete covariates that may be other traits.
    """
    lost = int(incomplete_rows(missing, n_rows).sum())
    in_roles: MissingRows = {place: rows for place, rows in missing.items() if isinstance(place, Argument)}
    drop: list[MessagePart] = [Use(missing="drop"), " to leave those rows out"]
    impute: list[MessagePart] = [Use(missing="impute"), " to impute the predictors"]
    if incomplete_rows(in_roles, n_rows).all():
        return missing_values_error(missing, n_rows, "No row is left to fit.")
    if not can_impute or len(in_roles) == len(missing):
        return missing_values_error(missing, n_rows, "Pass ", *drop, ".")
    leave_out = other_traits_advice(traits, **{"missing": "drop"} if in_roles else {})
    if lost <= MAX_SHARE_TO_DROP * n_rows and n_rows - lost >= 2:
        caution = [". ", *leave_out[:-1]] if traits else []
        return missing_values_error(missing, n_rows, "Pass ", *drop, ", or ", *impute, *caution, ".")
    indicate: list[MessagePart] = [Use(missing="indicate"), " to also give being missing an effect"]
    remedies = [*impute, ", or ", *indicate] if n_rows - lost < 2 else [*impute, ", ", *indicate, ", or ", *drop]
    return missing_values_error(missing, n_rows, *leave_out, "Otherwise pass " if traits else "Pass ", *remedies, ".")


# This matches codes such as 99, -999, 99.9, 997, 98, 888, 77 and -9.
_USUAL_CODE = re.compile(r"-?(?:9{2,}(?:\.9+)?|9+[78]|8{2,}|7{2,})|-9(?:\.9+)?")
MIN_POSITIVE_CODE = 77
MAX_CODES = 3  # A column may have several, such as for "refused", "does not know" and "not asked".
MIN_OTHER_ROWS = 10  # With fewer ordinary rows than this, no value is taken for a code.
# A code that lies this many times the other values' range from them needs no second column to confirm it.
MIN_RANGES_APART = 3
# A negative code among nonnegative values need only lie this many typical gaps below them. The typical gap is the
# median of those between the MIN_OTHER_VALUES smallest values.
MIN_SPACINGS_APART = 5
MIN_OTHER_VALUES = 10


class MissingCodeWarning(PathWarning):
    """A table holds a number that seems to be a code for a missing value."""


class MissingCodeError(InputError):
    """A file holds such a number. The command line refuses it, because `--not-na` can confirm a real value."""


@dataclass(frozen=True)
class MissingCode:
    """A number that seems to be a code for a missing value in these columns."""

    value: float
    columns: list[str]
    n_cells: int
    row: Row  # where it first occurs in the first of the columns

    @property
    def text(self) -> str:
        return _format_code(self.value)

    def evidence(self) -> list[MessagePart]:
        """Return the opening sentence of an error or a warning."""
        subject = "Column {} has" if len(self.columns) == 1 else "Columns {} have"
        cells = "one cell" if self.n_cells == 1 else f"{self.n_cells:,} cells"
        return [
            f"{subject.format(format_list(self.columns))} {self.text} in {cells} (first in ", self.row,
            "), apart from the other values, so it looks like a code for a missing value.",
        ]  # fmt: skip


class _CodeCandidate(NamedTuple):
    column: int
    n_cells: int
    is_far: bool


def find_missing_codes(names: list[str], low: Floats, high: Floats, read: Callable[[int], Floats]) -> list[MissingCode]:
    """Find the codes in a table's numeric columns.

    `low` and `high` hold each column's minimum and maximum. `read(j)` returns column j, and is called only for the
    columns whose extremes could be codes.
    """
    candidates = defaultdict[float, list[_CodeCandidate]](list)
    for extremes, sign in ((low, -1), (high, 1)):
        possible = np.unique(extremes[extremes < 0] if sign < 0 else extremes[extremes >= MIN_POSITIVE_CODE])
        possible = possible[np.isfinite(possible)]
        # A code has at most two decimals. This cheap test spares most measurements the regular expression.
        possible = possible[np.abs(possible - possible.round(2)) < 1e-4]
        may_have_code = np.isin(extremes, [value for value in possible if _looks_like_code(value)])
        for column in np.flatnonzero(may_have_code).tolist():
            for value, n_cells, is_far in _codes_at_end(read(column), sign):
                candidates[value].append(_CodeCandidate(column, n_cells, is_far))
    codes = []
    for value, seen in candidates.items():
        if _is_convincing(value, seen):
            columns = {candidate.column for candidate in seen} | set(np.flatnonzero(low == value).tolist())
            counts = {names[column]: np.count_nonzero(read(column) == value) for column in sorted(columns)}
            row = Row.first(np.flatnonzero(read(min(columns)) == value))
            codes.append(MissingCode(float(value), list(counts), int(sum(counts.values())), row))
    return codes


def _format_code(value: float) -> str:
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}"


def _looks_like_code(value: float) -> bool:
    return bool(_USUAL_CODE.fullmatch(_format_code(value))) or (value < 0 and value % 1 == 0)


def _codes_at_end(column: Floats, sign: int) -> Iterator[tuple[float, int, bool]]:
    """Yield each code at a column's low (-1) or high (1) end, with its count and whether it is far from the rest."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    values, counts = values[::-sign], counts[::-sign]
    for k in range(1, min(MAX_CODES, len(values) - 2) + 1):
        if not _looks_like_code(values[k - 1]) or counts[k:].sum() < MIN_OTHER_ROWS:
            return
        others = values[k:].astype(float)
        distance = abs(others[0] - values[k - 1])
        # The range of a nonnegative amount may be far wider than the distance from zero to its code.
        below_zero = (
            values[k - 1] < 0 <= others[0]
            and len(others) >= MIN_OTHER_VALUES
            and distance > MIN_SPACINGS_APART * np.median(np.diff(others[:MIN_OTHER_VALUES]))
        )
        if distance > np.ptp(others) or below_zero:
            for value, count in zip(values[:k], counts[:k].tolist(), strict=True):
                yield value, count, bool(distance > MIN_RANGES_APART * np.ptp(others))
            return


def _is_convincing(value: float, seen: list[_CodeCandidate]) -> bool:
    """Accept even one cell such as -999. Any other number must recur, because a real outlier seldom does."""
    if value < -MIN_POSITIVE_CODE and _USUAL_CODE.fullmatch(_format_code(value)):
        return True
    recurring = [candidate for candidate in seen if candidate.n_cells > 1]
    return len(recurring) > 1 or any(candidate.is_far for candidate in recurring)
