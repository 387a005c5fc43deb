"""The bases of `Steps`: an indicator of x ≥ t for each knot t.

The lasso on these columns is the fused lasso (Tibshirani, Saunders, Rosset, Zhu and Knight, 2005) on the *bands*
between the knots. Only each row's band is stored, and products with the columns are cumulative sums over the bands.
"""

import math
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.designs import Axis
from lambdapath.inputs.encoding.basis import (
    INDICATOR_SCALE,
    NO_COLUMN,
    NumericSummary,
    TrainingRows,
    UnivariateBasis,
    averaged,
)
from lambdapath.inputs.encoding.pieces import Bins, PiecewisePolynomial
from lambdapath.inputs.schema import MISSING, MISSING_LEVEL, UNSEEN
from lambdapath.inputs.terms import SHARE_TOLERANCE, Steps, learned_knots, quantile_cuts

MAX_INTERACTION_KNOTS = 8
FLOAT32_DIGITS = 7  # A decimal with at most this many digits can be recovered from its float32 value.
MAX_FLOAT32_DIGITS = 9  # Every float32 value can be written with this many digits.
EXPORT_TOLERANCE = 1e-14  # R and spreadsheets write a float32 value with only 15 digits.


@dataclass(frozen=True, eq=False)
class StepBasis(UnivariateBasis):
    """What numeric and ordinal steps share. A missing value is imputed to `filled_band`, the band of the median."""

    term: Steps
    filled_band: int = 0

    @property
    @abstractmethod
    def known_bands(self) -> Ints:
        """The band of each range, or of each level except the one for missing values."""

    @abstractmethod
    def with_knots(self, kept: Ints) -> Self:
        """Return the same steps with only these knots."""

    @property
    def axis(self) -> Axis:
        return Axis(self.width, cumulative=True, skipped=1)

    @property
    def cells(self) -> Ints:
        cells = np.full(len(self.bins), self.filled_band)
        cells[: len(self.known_bands)] = self.known_bands
        cells[UNSEEN] = NO_COLUMN
        return cells

    @property
    def sign(self) -> int:
        return self.term.sign

    def scales(self, standardize: bool | str) -> Floats:
        """Give all steps one scale. If each were standardized, a knot in a thin tail would enter too easily."""
        return np.full(self.width, INDICATOR_SCALE if standardize else 1.0)

    def fitted(self, sums: Floats) -> Self:
        bands = self.known_bands
        weights = sums[0, : len(bands)]
        median = int(np.searchsorted(weights.cumsum(), (0.5 - SHARE_TOLERANCE) * weights.sum()))
        return replace(self, counts=sums, filled_band=bands.item(median))

    def as_margin(self, max_knots: int = MAX_INTERACTION_KNOTS) -> Self:
        """Keep a few of the knots. They are a subset, so the main effect can fit whatever the margin can."""
        knots = np.flatnonzero(self.present)
        if self.width <= max_knots:
            return self
        weights = np.add.reduceat(self.cell_totals(self.counts[0]), np.append(0, knots + 1))
        cuts = quantile_cuts(weights, max_knots, finer_tails=True)
        return self.starting_at(1 + (knots[cuts - 1] if len(knots) else np.arange(1)))

    def starting_at(self, bands: Ints) -> Self:
        """Return coarser steps, with a knot only at the start of each of these bands."""
        return replace(self.with_knots(bands - 1), filled_band=int(np.searchsorted(bands, self.filled_band, "right")))

    def totals_by_bin(self, overall: Floats, by_column: Floats, missing: Floats | None) -> Floats:
        totals = np.zeros((len(self.bins), len(overall)))
        # A step's indicator covers its band and every band above, so a band's total is a difference.
        totals[: self.width + 1] = -np.diff(np.vstack([overall, by_column]), axis=0, append=0)
        if missing is not None:
            totals[self.bins.missing] = missing
            totals[self.filled_band] -= missing
        totals[self.counts[0] == 0] = 0  # The difference would leave a rounding error in an empty band.
        return totals.clip(0)


@dataclass(frozen=True, eq=False)
class NumericSteps(StepBasis):
    """Steps in a numeric variable.

    A value is compared with the knot's threshold, which allows for single precision: float32(0.7) is less than 0.7.
    """

    knots: Floats = field(default_factory=lambda: np.empty(0))
    thresholds: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def width(self) -> int:
        return len(self.knots)

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}>={_format_knot(knot)}" for knot in self.knots]

    @property
    def key(self) -> Hashable:
        return self.thresholds.tobytes(), self.filled_band if self.counts[0, MISSING] else None

    @property
    def bins(self) -> Bins:
        return Bins(self.variable, self.knots, thresholds=self.thresholds)

    @property
    def known_bands(self) -> Ints:
        return np.arange(self.width + 1)

    def placed(self, summary: NumericSummary, rows: TrainingRows) -> Self:
        if self.term.learns_knots:
            distinct, weights = rows.distribution(self.variable)
            indices = learned_knots(distinct, weights, self.term.max_knots, finer_tails=True)
            knots, below = distinct[indices], distinct[indices - 1]
            if not len(knots):  # A constant variable still has a column, whose coefficient stays 0.
                knots, below = np.append(distinct, 0.0)[:1], np.array([-np.inf])
        else:
            knots = self.term.given_knots(self.name)
            below = np.append(-np.inf, knots[:-1])
        lowest, written = np.array([(_knot_threshold(knot), shortest_decimal(knot)) for knot in knots.tolist()]).T
        thresholds = np.where(lowest > below, lowest, knots)
        return replace(self, knots=np.clip(written, thresholds, knots), thresholds=thresholds)

    def with_knots(self, kept: Ints) -> Self:
        coarse = replace(self, knots=self.knots[kept], thresholds=self.thresholds[kept])
        return replace(coarse, counts=coarse.bins.totals(self.bins, self.counts.T).T)

    @property
    def present(self) -> Mask:
        """Two columns with an empty band between them are identical, and only the first is present."""
        occupied = self.cell_totals(self.counts[0]) > 0
        return occupied[:-1] & (np.cumsum(occupied[::-1])[::-1][1:] > 0)


@dataclass(frozen=True, eq=False)
class OrdinalSteps(StepBasis):
    """Steps in an ordered categorical. The `knots` are indices into its levels."""

    knots: tuple[int, ...] = ()

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(level for level in self.variable.levels or () if level != MISSING_LEVEL)

    @property
    def width(self) -> int:
        return len(self.knots)

    @property
    def feature_names(self) -> list[str]:
        levels = self.levels
        return [f"{self.name}>={levels[knot]}" for knot in self.knots]

    @property
    def key(self) -> Hashable:
        return self.knots, self.filled_band if self.counts[0, self.bins.missing] else None

    @property
    def known_bands(self) -> Ints:
        return np.searchsorted(self.knots, np.arange(len(self.levels)), "right")

    def with_knots(self, kept: Ints) -> Self:
        return replace(self, knots=tuple(self.knots[k] for k in kept))

    @property
    def present(self) -> Mask:
        seen = self.cell_totals(self.counts[0]) > 0
        seen[seen.argmax()] = False
        return seen[1:]

    def pieces(self, coefs: Floats) -> PiecewisePolynomial:
        unseen = self.counts[0] == 0
        unseen[self.bins.missing] = False
        return averaged(super().pieces(coefs), unseen, self.counts[0])


def shortest_decimal(number: float) -> float:
    """Return the short decimal that a single-precision value stands for, as 0.699999988 does for 0.7.

    Any other number is returned unchanged.
    """
    with np.errstate(over="ignore"):
        single = np.float32(number)
        if number.is_integer() or not math.isclose(single, number, rel_tol=EXPORT_TOLERANCE):
            return number
        is_short = np.float32(f"{number:.{FLOAT32_DIGITS}g}") == single
    # A number such as 2000000.25 is exact in float32 by chance, and its shortest float32 form would lose a real digit.
    is_long = float(f"{number:.{MAX_FLOAT32_DIGITS}g}") != number
    return float(str(single)) if is_short or is_long else number


def _knot_threshold(knot: float) -> float:
    """Return the smallest value that means this knot: the knot itself, or the same decimal in the other precision."""
    with np.errstate(over="ignore"):
        single = float(np.float32(knot))
    return min(knot, single if shortest_decimal(single) == knot else shortest_decimal(knot))


def _format_knot(number: float) -> str:
    """Format a knot with all the digits that it was given with, and without a trailing ".0"."""
    return repr(shortest_decimal(float(number)) + 0.0).removesuffix(".0")  # Adding 0.0 turns -0.0 into 0.0.
