"""The lines at which a table lists a variable: its levels, its bands, or a grid of round values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import ROUND_FLOOR, Context, Decimal
from itertools import pairwise
from typing import Self

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.errors import InputError
from lambdapath.inputs.encoding import Bins
from lambdapath.inputs.encoding.steps import MAX_FLOAT32_DIGITS, shortest_decimal
from lambdapath.inputs.histograms import Histogram
from lambdapath.inputs.schema import Variable
from lambdapath.presentation.effects import deviation_of, holds_integers, number_range
from lambdapath.presentation.formatting import bin_labels, round_trip_digits
from lambdapath.presentation.partial_dependence import value_in_each_bin
from lambdapath.presentation.spreadsheet import CELL_DIGITS
from lambdapath.results.records import Fit
from lambdapath.results.term_effects import Distribution

ROUND_STEPS = (1, 2, 5, 10)  # times a power of ten
CENTRAL_DEVIATIONS = 3  # A grid is even within this many standard deviations of the mean.
END_STEP = Decimal("0.01")  # The ends of a curve are rounded outwards, to about this share of the grid's step.
PROBES = 16  # A curve is compared with its chord at this many points in each interval, as well as at its own cuts.
MIN_RELATIVE_RANGE = 1e-11  # A cell has 15 digits, and a grid needs a few of them to vary.
FRACTIONAL_SPACINGS = ("0.5", "0.1")
MAX_HALVINGS = 20  # of one interval of a grid


@dataclass(frozen=True, eq=False)
class TableAxis:
    """One variable's lines in a table. Each is one of `bins`, by which the training rows are counted."""

    bins: Bins
    lines: Ints
    # For a number, the value at which each of its ranges is evaluated. A table interpolates between them if `is_grid`.
    points: Floats = field(default_factory=lambda: np.empty(0))
    is_grid: bool = False
    extends: bool = False  # whether the effect goes on as a straight line beyond the grid, or else stays constant
    spacing: float = 0.0  # If this is not 0, the grid is fine enough only for its multiples.

    @classmethod
    def of_bins(cls, bins: Bins, fills_missing: bool) -> Self:
        return cls(bins, bins.listed(fills_missing), value_in_each_bin(bins)[: bins.n_ranges])

    @classmethod
    def of_grid(cls, variable: Variable, points: Floats, fills_missing: bool, extends: bool, spacing: float) -> Self:
        """List a number at these points. Each training row is counted at the point nearest to it."""
        middles = np.maximum((points[:-1] + points[1:]) / 2, np.nextafter(points[:-1], np.inf))
        bins = Bins(variable, middles)
        return cls(bins, bins.listed(fills_missing), points, True, extends, spacing)

    @property
    def name(self) -> str:
        return self.bins.variable.name

    @property
    def grid(self) -> list[float]:
        """The points as they are shown. The two on either side of a jump are shown as the same value."""
        shown = list(map(shown_cut, self.points.tolist()))
        for k in np.flatnonzero(np.nextafter(self.points[:-1], np.inf) == self.points[1:]).tolist():
            shown[k] = shown[k + 1]
        return shown

    @property
    def is_indicator(self) -> bool:
        return self.is_grid and self.extends and self.points.tolist() == [0, 1]

    @property
    def cuts(self) -> list[float]:
        return list(map(shown_cut, self.bins.cuts.tolist()))

    @property
    def labels(self) -> list[str | float]:
        if self.is_grid:
            return [*self.grid, *bin_labels(self.bins, self.lines[len(self.points) :])]
        return [*bin_labels(Bins(self.bins.variable, np.array(self.cuts)), self.lines, rounded=False)]

    def values(self, x: Floats) -> Floats:
        """Return the values at which to evaluate the lines. A number's are `x`, and then any missing value."""
        return np.append(x, value_in_each_bin(self.bins)[self.lines[len(self.points) :]])

    def probes(self, cuts: Floats) -> Floats:
        """Return the values at which to measure the error of interpolation, given the cuts of the true effect."""
        return _probes(self.points, cuts, self.spacing) if self.is_grid else self.points

    def interpolated(self, table: Floats, x: Floats) -> Floats:
        """Read a table at `x` along its first axis. The line for a missing value stays last."""
        if not self.is_grid:
            return table
        position = np.interp(x, self.points, np.arange(len(self.points)))
        below = position.astype(np.int64)
        share = (position - below).reshape(-1, *[1] * (table.ndim - 1))
        between = table[below] + share * (table[(below + 1).clip(max=len(self.points) - 1)] - table[below])
        return np.concatenate([between, table[len(self.points) :]])


def shown_cut(cut: float) -> float:
    """Shorten a cut to what a cell can hold. It is rounded down, so that a value equal to it stays in the band above.

    A cut in single precision, such as 0.699999988, is at or below both itself and the decimal that it stands for.
    """
    decimal = shortest_decimal(cut)
    if decimal <= cut and round_trip_digits(decimal) <= CELL_DIGITS:
        return decimal
    return float(Context(CELL_DIGITS if decimal == cut else MAX_FLOAT32_DIGITS, ROUND_FLOOR).plus(Decimal(cut)))


def round_step(least: float) -> Decimal:
    """Return the smallest round step that is at least `least`."""
    power = Decimal(10) ** math.floor(math.log10(least))
    return next(step * power for step in ROUND_STEPS if step * power >= least * (1 - 1e-9))


def multiples(step: Decimal, low: float, high: float) -> list[float]:
    """List the multiples of `step` from `low` to `high`."""
    first, last = math.ceil(Decimal(repr(low)) / step), math.floor(Decimal(repr(high)) / step)
    return [float(k * step) for k in range(first, last + 1)]


@dataclass(frozen=True)
class NumberRange:
    """Where a numeric variable's training values lie, as far as the fit recorded it."""

    low: float
    high: float
    centre: float
    deviation: float
    spacing: float  # The values seem to be multiples of this, or else it is 0.

    @classmethod
    def of(cls, fit: Fit, position: int) -> Self:
        low, high = number_range(fit, position)
        distribution = Distribution.of(fit, position)
        histogram = fit.histograms.get(position)
        is_whole = holds_integers(fit, position)
        if len(knots := distribution.bins.cuts):
            low, high = knots[0], np.nextafter(knots[-1], -np.inf)
        elif histogram and histogram.extremes:
            low, high = histogram.extremes
        elif is_whole:  # A histogram of integers overhangs their range by half a unit.
            low, high = math.ceil(low), math.floor(high)
        if 0 < high - low < MIN_RELATIVE_RANGE * abs(low):
            message = f"The values of {fit.schema.name(position)!r} differ only in digits that a spreadsheet loses."
            raise InputError(f"{message} Subtract a constant from them, and fit again.")
        spacing = 1.0 if is_whole and low % 1 == high % 1 == 0 else _spacing(histogram) if histogram else 0.0
        return cls(float(low), float(high), distribution.centre, deviation_of(fit, position), spacing)

    def step(self, intervals: int) -> Decimal:
        """Return a round step that divides the central range into at most about this many intervals."""
        low, high = self._central
        return round_step(max((high - low) / intervals, self.spacing) or abs(low) or 1.0)

    def unit(self, intervals: int) -> float:
        """Return the power of ten at or below the `step`."""
        return float(Decimal(10) ** self.step(intervals).adjusted())

    def base_value(self, intervals: int) -> float:
        """Return a round value near the centre."""
        step = self.step(intervals)
        return float(np.clip(float(round(Decimal(self.centre) / step) * step), *self.ends(_fine(step))))

    def ends(self, step: Decimal) -> tuple[float, float]:
        """Round the range outwards to multiples of `step`."""
        low, high = (Decimal(repr(shortest_decimal(end))) / step for end in (self.low, self.high))
        return float(math.floor(low) * step), float(math.ceil(high) * step)

    def grid(self, intervals: int, extends: bool) -> list[float]:
        """Return even steps over the central range, and the ends. A line's ends can be rounder than a curve's."""
        step = self.step(intervals)
        low, high = self.ends(step if extends else _fine(step))
        reach = float(step) / 2
        inner = multiples(step, max(self._central[0] - reach, low), min(self._central[1] + reach, high))
        return sorted({low, *inner, high if high > low or not extends else low + float(step)})

    @property
    def _central(self) -> tuple[float, float]:
        reach = CENTRAL_DEVIATIONS * self.deviation
        low, high = np.clip([self.centre - reach, self.centre + reach], self.low, self.high).tolist()
        return low, high


def refined(points: Floats, curve: Callable[[Floats], Floats], cuts: Floats, spacing: float) -> Floats:
    """Add round points to a grid until linear interpolation is within 1 of the `curve`.

    The curve has a column for each output, and is in units of the error that is allowed.
    """

    def between(low: float, high: float, depth: int) -> list[float]:
        ends = np.array([low, high])
        x = _probes(ends, cuts, spacing)
        first, last = curve(ends)
        error = np.abs(first + np.outer((x - low) / (high - low), last - first) - curve(x)).max(initial=0)
        if error <= 1 or depth == MAX_HALVINGS or np.nextafter(low, np.inf) == high:
            return []
        middle = _roundest(low + (high - low) / 4, high - (high - low) / 4)
        if not low < middle < high:
            return []
        return [*between(low, middle, depth + 1), middle, *between(middle, high, depth + 1)]

    return np.union1d(points, [x for low, high in pairwise(points.tolist()) for x in between(low, high, 0)])


def _spacing(histogram: Histogram) -> float:
    """Recognize a number that takes a few round values, such as 0, 0.5 and 1, by the empty bins between them."""
    edges = np.linspace(histogram.low, histogram.high, len(histogram.shares) + 1).tolist()
    filled = [ends for ends, share in zip(pairwise(edges), histogram.shares, strict=True) if share]
    width = edges[1] - edges[0]
    if not histogram.extremes or histogram.whole_range != (histogram.low, histogram.high) or not width:
        return 0.0
    slack = width * 1e-6
    for step in map(Decimal, FRACTIONAL_SPACINGS):
        ends_fit = all(multiples(step, end - slack, end + slack) for end in histogram.extremes)
        if step > 2 * width and ends_fit and all(multiples(step, low - slack, high + slack) for low, high in filled):
            return float(step)
    return 0.0


def _fine(step: Decimal) -> Decimal:
    """Return the power of ten to which the ends of a grid with this step are rounded."""
    return Decimal(10) ** (step * END_STEP).adjusted()


def _roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits in a range. Among those, prefer a final 5, and then the middle."""
    step = Decimal(10) ** math.ceil(math.log10(high - low))
    while not (found := multiples(step, low, high) or multiples(step / 2, low, high)):
        step /= 10
    return found[(len(found) - 1) // 2]


def _probes(points: Floats, cuts: Floats, spacing: float) -> Floats:
    even = np.interp(np.arange(PROBES * (len(points) - 1) + 1) / PROBES, np.arange(len(points)), points)
    x = np.append(even, cuts)
    x = np.unique((x / spacing).round() * spacing if spacing else x)
    return x[(points[0] <= x) & (x <= points[-1])]
