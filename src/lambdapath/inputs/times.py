"""Reading the time of each row, for forward folds: numbers, dates, periods, or dates that are written as text.

Text is parsed by trying each of a list of formats on the whole column. A format is never guessed cell by cell, which
would read 01/02 and 13/02 in different ways, and so put some of the future among a fold's training rows.
"""

import re
from datetime import timedelta
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from lambdapath._support.types import Array, Ints
from lambdapath._support.vectors import as_numbers, missing_mask, reject_where
from lambdapath.errors import Argument, InputError, Row
from lambdapath.inputs.diagnostics import as_float
from lambdapath.inputs.labels import CategoryOrder

if TYPE_CHECKING:
    import pandas as pd

# The formats of a date, once `_words` has put single spaces between its parts.
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "%d %m %Y", "%m %d %Y", "%y %m %d"
FORMATS = (
    "%Y %m %d", DAY_FIRST, MONTH_FIRST, "%d %m %y", "%m %d %y", YEAR_FIRST, "%d %b %Y", "%b %d %Y", "%Y %b %d",
    "%d %b %y", "%b %d %y", "%Y %m", "%m %Y", "%b %Y", "%Y %b", "%b %y", "%G w %V %u",
)  # fmt: skip
CLOCK = r"(?i)^(.*?)(?:[ T:_]*?(?:(?<=\d{4}):|(?<![\d:]))(\d\d?:\d\d.*))?$"
NUMBERED = re.compile(r"\D*(\d+|\d{4}\D+\d+)\D*")  # one number, or a year and then another number
QUARTERS = {"1": "jan", "2": "apr", "3": "jul", "4": "oct"}
MAX_SHORT_YEARS = 90  # Years of two digits that seem to span more than this were put in the wrong centuries.
MAX_SHORT_GAP = 50  # Labels of two digits with a wider gap than this, as FY99 and FY00 have, may cross a century.
ADVICE = " Write every date in one way, such as 2024-01-31."


def read_row_times(values: Array, order: CategoryOrder | None, argument: Argument) -> Array:
    """Return numbers or NumPy times that are in the same order as these, with missing values kept."""
    import pandas as pd

    if values.dtype.kind not in "OUST":
        reject_where(np.isinf(values), values, argument.name, "values must be finite")
        return _with_months_as_dates(values)
    codes, distinct = pd.factorize(values.astype(object))
    cells = distinct.tolist()
    if order and order.ranked:
        position = {value: k for k, value in enumerate(order.values)}
        times = np.array([position[cell] for cell in cells], "m8[s]")
    elif all(isinstance(cell, Real) for cell in cells):
        return _with_months_as_dates(as_numbers(values, argument.name))
    elif all(isinstance(cell, pd.Period) for cell in cells):
        times = pd.DatetimeIndex([cell.start_time for cell in cells]).to_numpy()
    elif all(isinstance(cell, timedelta) for cell in cells):
        times = pd.to_timedelta(cells).to_numpy()
    elif (numbers := _numbers_in([str(cell).strip() for cell in cells])) is not None:
        times = np.unique(numbers, axis=0, return_inverse=True)[1].ravel().astype("m8[s]")
    else:
        times = _parse_dates(pd.Series(cells, dtype=object).map(str).str.strip(), codes, argument)
    return np.append(times, times.dtype.type("NaT", "s"))[codes]


def is_quantity(times: Array) -> bool:
    """Return whether these times are numbers that a trend could be linear in, as 20240131 and 202401 are not."""
    if _with_months_as_dates(times).dtype.kind not in "fiu":
        return False
    known = times[~missing_mask(times)].astype(float)
    months = np.where((known >= 10**7).all(), known // 100, known)
    is_month = (months >= 1800_00) & (months < 2200_00) & (months % 100 >= 1) & (months % 100 <= 12)
    return not (is_month & (known % 1 == 0)).all()


def _with_months_as_dates(times: Array) -> Array:
    """Convert numbers such as 12.2019 and 1.2020, which is what a file reader makes of months, and keep any others."""
    if times.dtype.kind != "f":
        return times
    is_known = np.isfinite(times)
    months = np.floor(times[is_known])
    years = (times[is_known] - months) * 10_000
    is_month = (months >= 1) & (months <= 12) & (years > 1900) & (years < 2100) & (abs(years - years.round()) < 0.01)
    if not is_month.all() or len(np.unique(years.round())) < 2:
        return times
    dates = np.full(times.shape, np.datetime64("NaT", "s"))
    dates[is_known] = (12 * (years.round() - 1970) + months - 1).astype(int).astype("M8[M]")
    return dates


def _numbers_in(cells: list[str]) -> Array | None:
    """Return the numbers that order some labels, if all are numbers, or are alike as "week 7" or "2019/20" are."""
    if all(as_float(cell) is not None for cell in cells):
        return _with_months_as_dates(np.array(cells, float))
    if not all(map(NUMBERED.fullmatch, cells)) or len({re.sub(r"\d+", "0", cell) for cell in cells}) > 1:
        return None
    digits = np.array([re.findall(r"\d+", cell) for cell in cells])
    numbers = digits.astype(float)
    has_two_digits = (np.char.str_len(digits) == 2).all()
    return None if has_two_digits and (np.diff(np.unique(numbers)) > MAX_SHORT_GAP).any() else numbers


def _parse_dates(cells: "pd.Series", codes: Ints, argument: Argument) -> Array:
    """Parse the distinct cells, which are in their order of appearance. `codes` gives each row's cell."""
    import pandas as pd

    def unreadable(cell: int, reason: str) -> InputError:
        return InputError(argument, f" has {cells[cell]!r} in ", Row(int((codes == cell).argmax())), reason, ADVICE)

    if cells.str.match(r"\d{4}-\d\d-\d\d").all():
        iso = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
        if iso.notna().all():
            return iso.dt.tz_localize(None).to_numpy()
    parts = cells.str.extract(CLOCK)
    day_codes, days = pd.factorize(parts[0])
    words = _words(pd.Series(days))
    readings = {form: pd.to_datetime(words, format=form, errors="coerce").to_numpy()[day_codes] for form in FORMATS}
    clock_codes, clocks = pd.factorize(parts[1].fillna("0:00"))
    midnight = pd.Timestamp("2000-01-01", tz="UTC")
    since = pd.to_datetime("2000-01-01 " + clocks, format="mixed", utc=True, errors="coerce") - midnight
    readings = {form: dates + since.to_numpy()[clock_codes] for form, dates in readings.items()}

    best = min(readings.values(), key=lambda times: np.isnat(times).sum())
    if np.isnat(best).any():
        like = "a date or a number" if np.isnat(best).all() else "a date like the others"
        raise unreadable(int(np.isnat(best).argmax()), f", which is not {like}.")
    readings = {form: times for form, times in readings.items() if not np.isnat(times).any()}
    (form, times), *others = _likeliest(readings, cells[0]).items()
    for _, other in others:
        if (np.argsort(other, kind="stable") != np.argsort(times, kind="stable")).any():
            reason = ", and no cell shows which part is the day, so the order of the dates is not known."
            raise unreadable(int((other != times).argmax()), reason)
    if "%y" in form and np.ptp(times.astype("M8[Y]").astype(int)) > MAX_SHORT_YEARS:
        raise unreadable(int(times.argmax()), ", whose century is not clear.")
    return times


def _likeliest(readings: dict[str, Array], example: str) -> dict[str, Array]:
    """Of the formats that fit every cell, keep those that put the rows in order, or else those that are customary."""
    in_order = {form: times for form, times in readings.items() if len(np.unique(times[1:] > times[:-1])) < 2}
    unusual = [] if "-" in example else [YEAR_FIRST]
    if unusual and "." in example:  # Dates with points start with the day.
        unusual += [MONTH_FIRST, "%m %d %y"]
    readings = in_order or readings
    return {form: times for form, times in readings.items() if form not in unusual} or readings


def _words(days: "pd.Series") -> "pd.Series":
    """Reduce dates to numbers and short months. A quarter becomes its first month, and a week its first day."""
    words = days.str.lower().str.replace(
        r"(?<=\d)(st|nd|rd|th)\b|\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*", "", regex=True
    )
    words = words.str.findall(r"\d+|[^\W\d_]+").str.join(" ").str.replace(r"\b([a-z]{3})[a-z]+", r"\1", regex=True)
    words = words.str.replace(r"\bq ([1-4])\b", lambda found: QUARTERS[found[1]], regex=True)
    return words.str.replace(r"( w \d+)$", r"\1 1", regex=True)
