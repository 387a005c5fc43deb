"""The numbers of the workbook as cells, each of which holds just the digits that it shows."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.families.links import IDENTITY
from lambdapath.presentation.formatting import weight_name
from lambdapath.presentation.spreadsheet import Cell
from lambdapath.presentation.workbook.experience import Experience
from lambdapath.presentation.workbook.tariff import MAX_PLAIN, Tariff

MEAN_DIGITS = 4
MAX_PLACES = 30  # A spreadsheet shows no more decimals than this.
COUNT = "#,##0"

Row = list[Any]


class CellFormatter:
    """Formats the effects of a tariff, and the totals beside them. Its columns are returned by their headings."""

    def __init__(self, tariff: Tariff) -> None:
        self._tariff, self._fit = tariff, tariff.fit
        self.weight = weight_name(self._fit, with_offset=self._fit.family.log_link)

    def number(self, value: float, output: int, extra_decimals: int = 0) -> Cell:
        places = self._tariff.decimals.item(output) + extra_decimals
        if self._tariff.in_ratios and value < 0.1:
            places -= 1 + math.floor(math.log10(value))
        if self._tariff.in_ratios and not 1 / MAX_PLAIN < value < MAX_PLAIN:
            return Cell(value, None, _with_exponent(self._tariff.decimals.item(output) + extra_decimals))
        return Cell(value, None, number_format(places))

    def number_columns(self, heading: str, numbers: Floats, extra_decimals: int = 0) -> dict[str, Row]:
        return {
            name: [self.number(value, k, extra_decimals)._replace(style="key number") for value in numbers[..., k].flat]
            for k, name in enumerate(for_each(heading, self._fit.output_labels))
        }

    def experience_columns(self, experience: Experience) -> dict[str, Row]:
        rows, weight, observed, fitted = experience
        columns = {}
        if rows is not None and not np.isnan(rows).all():
            columns["Rows"] = rounded(rows, 0)
        if weight is not None and self.weight != "rows" and not np.isnan(weight).all():
            columns[f"Weight ({self.weight})"] = rounded(weight, _places(weight, MEAN_DIGITS))
        if weight is None or observed is None or fitted is None:
            return columns
        divisor = np.where(weight > 0, 1.0 if self._fit.family._predicts_survival else weight, np.nan)
        labels = self._fit.prediction_labels
        for k, names in enumerate(zip(for_each("Observed", labels), for_each("Fitted", labels), strict=True)):
            means = observed[..., k] / divisor, fitted[..., k] / divisor
            places = _places(means[1], MEAN_DIGITS)
            columns |= {name: rounded(values, places) for name, values in zip(names, means, strict=True)}
        if len(labels) == 1 and self._fit.family._inverse_link is not IDENTITY:
            columns["Observed / fitted"] = rounded(observed / np.where(fitted > 0, fitted, np.nan), MEAN_DIGITS - 1)
        return columns


def for_each(heading: str, labels: list[Any]) -> list[str]:
    return [heading] if len(labels) == 1 else [f"{heading} for {label}" for label in labels]


def heading_row(labels: Sequence[Any], numbers: Sequence[Any]) -> Row:
    return [*(Cell(name, "label heading") for name in labels), *(Cell(name, "number heading") for name in numbers)]


def number_format(places: int) -> str:
    return f"{COUNT}.{'0' * places}" if places > 0 else COUNT


def _with_exponent(digits: int) -> str:
    return f"0.{'0' * (digits - 1)}E+00"


def _places(values: Floats, digits: int) -> int:
    """Return the decimal places that give a typical one of these values so many digits."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return min(max(digits - 1 - math.floor(math.log10(np.median(sizes))), 0), MAX_PLACES) if len(sizes) else 0


def rounded(values: Floats, places: int) -> Row:
    return [Cell(round(value, places), None, number_format(places)) for value in np.ravel(values).tolist()]


def significant(value: float, digits: int, style: str | None = None) -> Cell:
    if value and not 1 / MAX_PLAIN < value < MAX_PLAIN:
        return Cell(float(f"{value:.{digits}g}"), style, _with_exponent(digits))
    return rounded(np.array(value), _places(np.array([value]), digits))[0]._replace(style=style)


def from_text(text: str) -> Cell:
    """Store a printed number as a number, with the same digits."""
    if not re.fullmatch(r"-?\d[\d,]*(\.\d+)?", text):
        return Cell(text or None, "right label")
    return Cell(float(text.replace(",", "")), None, number_format(len(text.partition(".")[2])))
