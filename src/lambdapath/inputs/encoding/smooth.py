"""The basis of `Smooth`: a linear column, and a group of cubic splines for the nonlinear part.

Penalizing the two separately lets an effect be zero, linear or curved, as in GAMSEL (Chouldechova and Hastie, 2015).
The roughness penalty follows P-splines (Eilers and Marx, 1996), and monotone curves use I-splines (Ramsay, 1988). The
scaling of the curved group and the handling of outliers are our own.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.errors import Argument, InputError
from lambdapath.inputs.encoding.basis import (
    INDICATOR_SCALE,
    EncodedColumns,
    NumericSummary,
    TrainingRows,
    UnivariateBasis,
)
from lambdapath.inputs.encoding.interactions import LinearBasis
from lambdapath.inputs.encoding.pieces import Bins, PiecewisePolynomial, just_above
from lambdapath.inputs.schema import MISSING
from lambdapath.inputs.terms import SHARE_TOLERANCE, Smooth, learned_knots
from lambdapath.inputs.values import Values

DEGREE = 3
MAX_KNOTS = 500  # The time to set up a smooth grows with the cube of the number of knots.
# The number of straight segments between two knots. By Markov's inequality for polynomials, 78 or more approximate a
# cubic to within 0.1% of its range.
SEGMENTS_PER_KNOT = 80
MIN_CURVE_SIZE = 1e-7  # A nonlinear part below this size is rounding error, as for a binary variable.
NEGLIGIBLE_VARIANCE = 1e-12  # A curve whose variance is below this share of the largest is only rounding error.

N_TAIL_VALUES = 1000  # Outliers are looked for among this many distinct values at each end.
MAX_OUTLIER_WEIGHT = 0.1  # At each end, outliers have at most this share of the weight,
MAX_OUTLIER_VALUES = 1 / 3  # and are at most this share of the distinct values.
OUTLIER_RANGE_RATIO = 4  # Values that would multiply the range by more than this are outliers.


@dataclass(frozen=True, eq=False)
class SplineBasis(UnivariateBasis):
    """Column 0 is x, clipped to the outer `knots`. The other columns are the cubic B-splines times `curves`.

    `curves` has shape (B-splines, width - 1). It is scaled so that the norm of the coefficients is the curve's
    roughness or, for a monotone term, it sums the B-splines into I-splines, which each rise from 0 to 1.

    Any outliers lie beyond the knots at `low` and `high`. A missing value is imputed to `centre`, which is the mean of
    x after it is clipped to those two.

    `band_knots` are those of any steps with which the variable enters an interaction. They change no column, but the
    rows are counted on each side of them.
    """

    term: Smooth
    knots: Floats = field(default_factory=lambda: np.zeros(2))
    low: float = 0.0
    high: float = 0.0
    centre: float = 0.0
    curves: Floats = field(default_factory=lambda: np.empty((0, 0)))
    band_knots: Floats = field(default_factory=lambda: np.empty(0))

    is_indicators = False
    needs_summary = True

    @property
    def width(self) -> int:
        return 1 + self.curves.shape[1]

    @property
    def feature_names(self) -> list[str]:
        return [self.name, *(f"{self.name}~{k}" for k in range(1, self.width))]

    @property
    def key(self) -> Hashable:
        return self.knots.tobytes(), self.centre, self.curves.tobytes()

    @property
    def present(self) -> Mask:
        return np.concatenate([[True], self.curves.any(axis=0)])

    @property
    def sign(self) -> int:
        return self.term.sign

    @cached_property
    def bins(self) -> Bins:
        """Ranges so narrow that every curve is nearly straight in each. Their origins are their midpoints."""
        n_segments = (len(self.knots) - 1) * SEGMENTS_PER_KNOT
        ends = np.interp(np.arange(n_segments + 1) / SEGMENTS_PER_KNOT, np.arange(len(self.knots)), self.knots)
        ends = np.sort(np.append(ends, np.setdiff1d(self.band_knots, ends[:-1])))
        middles = np.concatenate([ends[:1], (ends[1:] + ends[:-1]) / 2, ends[-1:]])
        return Bins(self.variable, np.append(ends[:-1], just_above(ends[-1])), middles)

    @property
    def multiplicities(self) -> Ints:
        """How often the B-splines repeat each knot. Repeats allow a corner where the outliers begin."""
        counts = np.where(np.isin(self.knots, [self.low, self.high]), DEGREE, 1)
        counts[[0, -1]] = DEGREE + 1
        return counts

    def as_margin(self) -> LinearBasis:
        # The margin's upper limit must be one of this basis's cuts, and the last cut is just above the last knot.
        high = just_above(self.high) if self.high == self.knots[-1] else self.high
        return LinearBasis(self.variable, self.centre, self.low, high)

    def with_band_knots(self, knots: Floats, rows: TrainingRows) -> Self:
        basis = replace(self, band_knots=knots)
        return replace(basis, counts=rows.total(partial(UnivariateBasis.training_sums, basis)))

    def scales(self, standardize: bool | str) -> Floats:
        if not standardize:
            return np.ones(self.width)
        return np.concatenate([[np.nan], np.full(self.width - 1, INDICATOR_SCALE if self.sign else 1.0)])

    def placed(self, summary: NumericSummary, rows: TrainingRows) -> Self:
        position = self.variable.position
        low, high = rows.total(TailValues.of, position).main_range()
        if self.term.learns_knots:
            distinct, weights = rows.distribution(self.variable)
            near = (low <= distinct) & (distinct <= high)
            inner = distinct[near][learned_knots(distinct[near], weights[near], self.term.max_knots, finer_tails=False)]
        else:
            inner = self.term.given_knots(self.name)
        if len(inner) > MAX_KNOTS:
            message = f" would have {len(inner):,} knots, and a smooth takes at most {MAX_KNOTS}. Use fewer, or steps."
            raise InputError("In ", Argument("terms"), f", {self.name!r}{message}", column=self.name)
        inner = np.union1d(inner, [low, high])
        knots = np.concatenate([[summary.low], inner[(summary.low < inner) & (inner < summary.high)], [summary.high]])
        centre = summary.mean
        if (low, high) != (summary.low, summary.high):
            total, weight = rows.total(_clipped_sum, position, low, high)
            centre = float(np.clip(total / weight, low, high))
        return replace(self, knots=knots, low=low, high=high, centre=centre, band_knots=np.empty(0))

    def training_sums(self, values: Values, weights: Floats) -> list[Floats]:
        x, totals = values.distribution(self.variable.position, weights)
        counts = super().training_sums(values, weights)
        at_centre = x.searchsorted(self.centre)
        x, totals = np.insert(x, at_centre, self.centre), np.insert(totals, at_centre, counts[0, MISSING])
        firsts, polynomials = self._polynomials
        gram = np.zeros((firsts[-1] + DEGREE + 1,) * 2)
        ends = [0, *x.searchsorted(self.knots[1:-1]).tolist(), len(x)]
        for k, first in enumerate(firsts.tolist()):
            part, block = slice(ends[k], ends[k + 1]), slice(first, first + DEGREE + 1)
            splines = polynomials[k].T @ self._powers(x[part], k)
            gram[block, block] += (splines * totals[part]) @ splines.T
        return [gram, counts]

    def fitted(self, sums: list[Floats]) -> Self:
        runtime.check_interrupt()
        gram, counts = sums
        n_splines = len(gram)
        curves = self._penalized_curves(gram / gram.sum())
        if self.sign and curves.size:
            curves = np.tri(n_splines, n_splines - 1, -1)
        if not self.term.learns_knots:  # Every fold gets the same columns, whichever knots fall in its range.
            width = len(self.term.given_knots(self.name)) + DEGREE - (0 if self.sign else 1)
            curves = np.pad(curves, ((0, 0), (0, max(width - curves.shape[1], 0))))
        return replace(self, curves=curves, counts=counts)

    def encode(self, values: Values) -> EncodedColumns:
        return EncodedColumns((self.axis,), write=partial(self.pieces(np.eye(self.width)).of_rows, values))

    def pieces(self, coefs: Floats) -> PiecewisePolynomial:
        """Return a cubic between each pair of knots, and a constant beyond each end."""
        knots, (firsts, polynomials) = self.knots, self._polynomials
        bins = Bins(self.variable, np.append(knots[:-1], just_above(knots[-1])), np.append(knots[0], knots))
        of_splines = self.curves @ coefs[1:]
        # The B-splines add up to 1. Taking out the first one's coefficient leaves a flat piece exactly flat.
        cubics = polynomials @ (of_splines[firsts[:, None] + np.arange(DEGREE + 1)] - of_splines[firsts, None])
        cubics[:, 0] += of_splines[firsts]
        # The first range and the last three bins (the upper range, unseen and missing) are constant.
        table = np.zeros((len(bins), DEGREE + 1, coefs.shape[1]))
        table[1:-3] = cubics / self._widths[:, None, None] ** np.arange(DEGREE + 1)[:, None]
        table[0, 0], table[-3, 0] = of_splines[0], of_splines[-1 if knots[-1] > knots[0] else 0]
        k = int(knots[1:-1].searchsorted(self.centre, "right"))
        table[-2:, 0] = self._powers(np.array([self.centre]), k).T @ cubics[k]
        table[:, 0] += np.append(bins.origins, [self.centre, self.centre])[:, None] * coefs[0]  # type: ignore[arg-type]
        table[1:-3, 1] += coefs[0]
        return PiecewisePolynomial((bins,), table)

    def _penalized_curves(self, gram: Floats) -> Floats:
        """Return curves whose roughness is the norm of their coefficients, made orthogonal to 1 and x.

        `gram` is the weighted mean of the products of the B-splines. Roughness is measured as if the knots were evenly
        spaced, as in P-splines, so that no long interval of x outweighs the others. A function that is linear on that
        even scale is penalized as much as the smoothest curve.
        """
        n_splines = len(gram)
        even = _greville_abscissae(np.arange(len(self.knots), dtype=float).repeat(self.multiplicities))
        steps = np.diff(even)
        slopes = np.diff(np.eye(n_splines), axis=0) / steps[:, None]
        second_differences = np.diff(slopes, axis=0) * ((steps[1:] + steps[:-1]) / 2)[:, None]
        x = _greville_abscissae(self._padded_knots)
        x, even = (line - gram.sum(axis=0) @ line for line in (x, even))
        if not min(x @ gram @ x, even @ gram @ even) > MIN_CURVE_SIZE**2:
            return np.empty((n_splines, 0))
        curves = _residuals(even, np.linalg.pinv(second_differences).astype(float), gram)
        size = max(_largest_sd(curves, gram), MIN_CURVE_SIZE)
        curves = _residuals(x, np.column_stack([curves / size, even / np.sqrt(even @ gram @ even)]), gram)
        # One combination of these columns is now 0. Dropping it does not change the minimum norm of any curve.
        directions, lengths, _ = np.linalg.svd(curves, full_matrices=False)
        curves = (directions * lengths)[:, :-1]
        remaining = _largest_sd(curves, gram)
        if size > MIN_CURVE_SIZE and remaining > MIN_CURVE_SIZE:
            return _identifiable(curves / remaining, gram)
        return np.empty((n_splines, 0))

    @property
    def _span(self) -> float:
        return float(self.knots[-1] - self.knots[0]) or 1.0

    def _scaled(self, x: Floats) -> Floats:
        """Centre and scale x. Without centring, an outlier would make the other values lose precision."""
        return (x - self.centre) / self._span

    @property
    def _padded_knots(self) -> Floats:
        knots = self._scaled(self.knots)
        return (knots if knots[-1] > knots[0] else np.array([0.0, 1.0])).repeat(self.multiplicities)

    @cached_property
    def _widths(self) -> Floats:
        """The length of each interval between knots, or 1 for a constant variable."""
        return np.diff(self.knots) if self.knots[-1] > self.knots[0] else np.ones(1)

    def _powers(self, x: Floats, interval: int) -> Floats:
        """Return the powers 0 to 3 of each x's position in this interval, which runs from 0 to 1."""
        powers = np.ones((DEGREE + 1, len(x)))
        powers[1] = ((x - self.knots[interval]) / self._widths[interval]).clip(0, 1)
        for power in range(2, DEGREE + 1):
            np.multiply(powers[power - 1], powers[1], out=powers[power])
        return powers

    @cached_property
    def _polynomials(self) -> tuple[Ints, Floats]:
        """The first B-spline that is nonzero in each interval, and the four that are, as (intervals, powers, splines).

        They are polynomials in the position within the interval, from the recursion of Cox and de Boor (de Boor, 1978).
        """
        counts = self.multiplicities
        padded = (self.knots if self.knots[-1] > self.knots[0] else np.array([0.0, 1.0])).repeat(counts)
        starts = counts.cumsum()[:-1, None] - 1  # Each interval starts at this one of the padded knots.
        splines = np.zeros((len(starts), DEGREE + 1, 1))
        splines[:, 0] = 1
        for degree in range(1, DEGREE + 1):
            low, high = padded[starts + np.arange(1 - degree, 1)], padded[starts + np.arange(1, degree + 1)]
            # Each spline of the last degree is shared between two of this one, by a weight that rises from low to high.
            rising = splines * ((padded[starts] - low) / (high - low))[:, None]
            rising[:, 1:] += splines[:, :-1] * (self._widths[:, None] / (high - low))[:, None]
            falling, splines = splines - rising, np.zeros((len(starts), DEGREE + 1, degree + 1))
            splines[:, :, :-1] = falling
            splines[:, :, 1:] += rising
        return starts[:, 0] - DEGREE, splines

    @property
    def curved(self) -> Mask:
        return np.arange(self.width) > 0


def _clipped_sum(values: Values, weights: Floats, position: int, low: float, high: float) -> Floats:
    """Return the weighted sum of a variable, clipped to `low` and `high`, and the weight of its non-missing rows."""
    x = values.number(position)
    known = ~np.isnan(x)
    return np.array([weights[known] @ x[known].clip(low, high), weights[known].sum()])


def _greville_abscissae(padded_knots: Floats) -> Floats:
    """Return the coefficients with which the B-splines add up to x (de Boor, 1978)."""
    return np.convolve(padded_knots[1:-1], np.ones(DEGREE) / DEGREE, "valid")


def _residuals(centred_line: Floats, curves: Floats, gram: Floats) -> Floats:
    """Return the residuals of the curves after weighted regression on a constant and this line."""
    curves = curves - gram.sum(axis=0) @ curves
    return curves - np.outer(centred_line, centred_line @ gram @ curves / (centred_line @ gram @ centred_line))


def _identifiable(curves: Floats, gram: Floats) -> Floats:
    """Drop the curves that the data cannot tell from 0, and return the rest as principal components, largest first.

    This matters if x has few distinct values. A penalty would give those curves 0, but a refit would be singular.
    """
    variances, directions = np.linalg.eigh(curves.T @ gram @ curves)
    curves = curves @ directions[:, variances > NEGLIGIBLE_VARIANCE][:, ::-1]
    return np.where(curves[0] < 0, -curves, curves)


def _largest_sd(curves: Floats, gram: Floats) -> float:
    """Return the standard deviation of the curves' leading principal component."""
    return float(np.sqrt(max(np.linalg.eigvalsh(curves.T @ gram @ curves)[-1], 0)))


@dataclass(frozen=True)
class TailValues:
    """A variable's smallest and largest distinct values, with their weights and the `total` weight of all its values.

    Those of several partitions can be added together.
    """

    values: Floats
    weights: Floats
    total: float

    @classmethod
    def of(cls, values: Values, weights: Floats, position: int) -> "TailValues":
        distinct, totals = values.distribution(position, weights)
        return cls._trimmed(distinct, totals, float(totals.sum()))

    def __add__(self, other: "TailValues") -> "TailValues":
        distinct, indices = np.unique(np.append(self.values, other.values), return_inverse=True)
        weights = np.bincount(indices, np.append(self.weights, other.weights), len(distinct)).astype(float)
        return self._trimmed(distinct, weights, self.total + other.total)

    @classmethod
    def _trimmed(cls, values: Floats, weights: Floats, total: float) -> "TailValues":
        middle = slice(N_TAIL_VALUES, -N_TAIL_VALUES)
        return cls(np.delete(values, middle), np.delete(weights, middle), total)

    def main_range(self) -> tuple[float, float]:
        """Return the range without outliers, which are a few values that would multiply the range of the rest."""
        values = self.values
        if not len(values):
            return 0.0, 0.0
        tail_weight = (MAX_OUTLIER_WEIGHT + SHARE_TOLERANCE) * self.total
        first, from_top = (
            min(int(np.searchsorted(weights.cumsum(), tail_weight)), int(MAX_OUTLIER_VALUES * len(values)))
            for weights in (self.weights, self.weights[::-1])
        )
        last = len(values) - 1 - from_top
        if first >= last:
            return values.item(0), values.item(-1)
        return -_last_inlier(-values[: last + 1][::-1], last - first), _last_inlier(values[first:], last - first)


def _last_inlier(values: Floats, start: int) -> float:
    """Go up from `start` while no step doubles the range, and it grows by at most OUTLIER_RANGE_RATIO in all."""
    widths = values[start:] - values[0]
    jumps = widths[1:] > (1 + SHARE_TOLERANCE) * np.minimum(2 * widths[:-1], OUTLIER_RANGE_RATIO * widths[0])
    return values.item(start + int(np.append(jumps, True).argmax()))
