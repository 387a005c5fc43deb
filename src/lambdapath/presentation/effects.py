"""The model at one λ, listed term by term. The explanation, the effect figures and the report all show this list.

A term is one variable or one interaction. `results.effects` supplies its effect as a table of polynomial pieces, and
this module adds what a reader needs: labels, row counts and a measure of size.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.inputs.encoding import Bins, PiecewisePolynomial
from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.presentation.formatting import (
    DIGITS,
    EXACT_DIGITS,
    band_label,
    bin_labels,
    digits_for_spread,
    format_value,
)
from lambdapath.presentation.genome import effect_allele
from lambdapath.problem.solution import Solution
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit
from lambdapath.results.term_effects import Distribution, Effects, Interaction, MainEffect, Shape, fitted_pieces

INTERACTION = "interaction"
PER_UNIT = "per unit"
KNOWN_BINS = slice(-2)  # all but the last two bins, which are for an unseen level and a missing value
ROUNDING_TOL = 1e-12  # An effect below this fraction of its variable's largest effect is rounding error.
# A level is rare if it has less than this share of the rows, and fewer than this many.
RARE_SHARE, RARE_ROWS = 0.01, 30
MIN_USUAL_FRACTION = 1e-3  # An effect that only rare levels have keeps this fraction of its size, and so has a rank.

# Without a histogram, a variable is drawn this many standard deviations either side of its mean.
DEFAULT_RANGE_SDS = 2.0
KNOT_MARGIN = 0.05  # A figure extends this fraction of the knots' range beyond them, to show the outer bands.
# A histogram has one of these ranges if its variable holds only 0, both 0 and 1, or only 1.
BINARY_HISTOGRAM_RANGES = ((-0.5, 0.5), (-0.5, 1.5), (0.5, 1.5))
COUNT_RANGE = (-0.5, 2.5)  # This would be the range of a histogram of a variant's counts.
CENTRE_TOLERANCE = 1e-6  # A centre within this many standard deviations of the mean is called the mean.


class EffectItem(NamedTuple):
    """One line of an entry, such as a level, a band or a slope. Unknown numbers are NaN.

    `value` is added to η, either once or per unit of whatever `per` names.
    """

    label: str
    value: float
    per: str = ""
    rows: float = np.nan
    share: float = np.nan  # the item's fraction of the total weight
    is_base: bool = False
    low: float = np.nan  # A band runs from `low` to `high`.
    high: float = np.nan


@dataclass(frozen=True, eq=False)
class EffectEntry:
    """One term of the model, ready to be shown.

    `kind` is the value of a `Shape`, or "interaction". `size` is the standard deviation of the effect over the training
    rows.
    """

    effect: MainEffect | Interaction
    kind: str
    size: float
    items: list[EffectItem]

    @property
    def name(self) -> str:
        return self.effect.name


class EffectList:
    """The terms of one output at one λ. Entries are built on request, because there may be millions."""

    def __init__(self, fit: Fit, model: FittedModel, output: int) -> None:
        self.fit = fit
        self.effects = effects = Effects.of(fit, model.solution, output)
        self.sizes = np.zeros(len(fit.encoder.covariate_terms))
        used = fit.encoder.using(model.solution.columns)[0]
        plain = fit.encoder.plain_columns[used]
        self.sizes[fit.encoder.plain[used]] = np.abs(effects.coefs[plain]) * fit.deviations[plain]
        # Without an intercept a constant column can be in the model, and its "deviation" is then its size.
        for term in fit.encoder.plain[used][fit.deviations[plain] == np.abs(fit.means[plain])].tolist():
            if (histogram := fit.histograms.get(term)) and histogram.extremes and not np.ptp(histogram.extremes):
                self.sizes[term] = 0
        for term in effects.coded.keys() & fit.encoder.spans_by_term.keys():
            self.sizes[term] = effect_sizes(fit, term, model.solution)[0, output]

    @cached_property
    def terms(self) -> Ints:
        """The terms that are in the model, the largest effect first."""
        terms = self.effects.terms
        return terms[np.argsort(-self.sizes[terms], kind="stable")]

    @cached_property
    def usual_sizes(self) -> Floats:
        """The `sizes`, less what a few rows in a rare level or band contribute. A size that was positive stays so."""
        sizes = self.sizes.copy()
        for term, effect in self.effects.coded.items():
            if isinstance(effect, MainEffect) and effect.base is not None:
                values, weights = effect.values, effect.counts[0]
                usual = values.clip(*central_values(values, weights, rare_share(self.fit)))
                before, after = (np.cov(y, aweights=weights, ddof=0) for y in (values, usual))
                sizes[term] *= max(np.sqrt(after / before), MIN_USUAL_FRACTION) if before else 1
        return sizes

    def entry(self, term: int) -> EffectEntry:
        effect = self.effects[term]
        size = self.sizes.item(term)
        if isinstance(effect, Interaction):
            return EffectEntry(effect, INTERACTION, size, _interaction_items(self.fit, effect))
        if effect.base is not None:
            return EffectEntry(effect, effect.shape.value, size, _band_items(effect, holds_integers(self.fit, term)))
        return EffectEntry(effect, effect.shape.value, size, _numeric_items(effect, unit_of(self.fit, term)))


def rare_share(fit: Fit) -> float:
    """Return the share of the weight below which a level is too rare to rank a variable, or to set a chart's scale."""
    return min(RARE_SHARE, RARE_ROWS / fit.settings.n_rows)


def central_values(values: Floats, weights: Floats, tail: float) -> tuple[float, float]:
    """Return the lowest and the highest value, once a `tail` share of the weight is passed over at each end."""
    order = np.argsort(values, kind="stable")
    below = weights[order].cumsum()
    low, high = values[order[below.searchsorted([tail * below[-1], (1 - tail) * below[-1]])]].tolist()
    return low, high


def ranked_terms(lists: Collection[EffectList]) -> Ints:
    """Return the terms that any of these outputs uses, by their largest spread over the usual rows."""
    sizes = np.max([listed.usual_sizes for listed in lists], axis=0)
    used = np.unique(np.concatenate([listed.terms for listed in lists]))
    return used[np.argsort(-sizes[used], kind="stable")]


def unpenalized_terms(fit: Fit) -> tuple[Mask, Mask]:
    """Return, for each term, whether any of its columns is unpenalized, and whether all are."""
    terms = fit.encoder.column_terms
    n_unpenalized = np.bincount(terms, ~fit.penalized)
    return n_unpenalized > 0, n_unpenalized == np.bincount(terms, fit.encoder.present)


def adjusting_terms(fit: Fit) -> Mask:
    """Mark the terms of the unpenalized covariates. A path plot leaves them out, since they would dwarf X's curves."""
    return fit.encoder.covariate_terms & unpenalized_terms(fit)[0]


def unit_of(fit: Fit, position: int) -> str:
    """Say what the slope of a numeric variable is per."""
    if not fit.schema.is_variant(position):
        return PER_UNIT
    allele = effect_allele(fit, position - len(fit.schema.covariates))
    return f"per copy of {allele}" if allele else "per copy"


def _band_items(effect: MainEffect, integers: bool) -> list[EffectItem]:
    bins = effect.bins
    weights, counts = effect.counts
    values, rows, shares = effect.values.tolist(), counts.tolist(), (weights / weights.sum()).tolist()
    low, high, missing = bins.low.tolist(), bins.high.tolist(), bins.missing
    items = []
    for band in effect.runs():
        first = band.start
        bins_in_band = slice(band.start, band.stop)
        if first != missing or shares[first] > 0:
            label = band_label(bins, band, integers=integers)
            item = EffectItem(label, values[first], rows=sum(rows[bins_in_band]), share=sum(shares[bins_in_band]))
            items.append(item._replace(is_base=effect.base in band, low=low[first], high=high[first]))
    return items


def _numeric_items(effect: MainEffect, unit: str) -> list[EffectItem]:
    """List a slope, or points along a curve. A missing value is compared with the variable's centre."""
    if effect.slope is not None:
        items = [EffectItem("", effect.slope, unit, effect.counts[1, : effect.bins.missing].sum())]
    else:
        x = _round_numbers(np.unique(effect.bins.centres[KNOWN_BINS]))
        items = [
            EffectItem(f"at {format_value(at)}", value) for at, value in zip(x, effect.at(x).tolist(), strict=True)
        ]
    return [*items, *missing_item(effect)]


def missing_item(effect: MainEffect) -> list[EffectItem]:
    """Return the item for a numeric variable's missing values, if it had any and their effect is not 0."""
    missing = effect.bins.missing
    if not (effect.fills_missing and (rows := effect.counts.item(1, missing))):
        return []
    at_centre = 0.0 if effect.base is not None else effect.at(np.array([effect.distribution.centre])).item()
    extra = effect.values.item(missing) - at_centre
    is_rounding = abs(extra) <= ROUNDING_TOL * np.abs(effect.values).max()
    return [] if is_rounding else [EffectItem(MISSING_LEVEL, extra, rows=rows)]


def _round_numbers(x: Floats) -> Floats:
    """Round increasing values to the fewest digits that keep them well apart."""
    for digits in range(DIGITS - 1, EXACT_DIGITS):
        rounded = np.array([float(f"{value:.{digits}g}") for value in x])
        if (np.abs(rounded - x) <= np.diff(x).min() / 10).all():
            return rounded
    return x


def _interaction_items(fit: Fit, effect: Interaction) -> list[EffectItem]:
    """List the pairs of bins that have an effect. With a numeric variable, an item is a change in slope."""
    table, counts = effect.pieces.table[..., 0], effect.counts
    lines, labels, per = [], [], []
    for axis, (bins, listed) in enumerate(zip(effect.bins, effect.listed, strict=True)):
        name = bins.variable.name
        if bins.origins is None:
            has_missing = counts[0].sum(axis=1 - axis)[bins.missing] > 0
            lines.append(listed if has_missing else listed[listed != bins.missing])
            separators = [" " if k < bins.n_ranges else " = " for k in lines[-1]]
            bands = bin_labels(bins, lines[-1], integers=holds_integers(fit, bins.variable.position))
            labels.append([name + s + label for s, label in zip(separators, bands, strict=True)])
        else:
            # A smooth is constant in its first and last range, so take the middle one.
            lines.append(np.array([bins.n_ranges // 2]))
            labels.append([""])
            per.append(_centred_name(fit, bins))
    # The highest power is the slope of a numeric variable, and the constant of any other.
    values, rows = table[:, -1, :, -1][np.ix_(*lines)], counts[1][np.ix_(*lines)]
    unit = f"{PER_UNIT} of {' × '.join(per)}" if per else ""
    return [
        EffectItem(", ".join(filter(None, [labels[0][i], labels[1][j]])), values.item(i, j), unit, rows.item(i, j))
        for i, j in np.argwhere(np.abs(values) > ROUNDING_TOL * np.abs(values).max(initial=0)).tolist()
    ]


def _centred_name(fit: Fit, bins: Bins) -> str:
    centre = bins.centres.item(0)
    digits = digits_for_spread(centre, deviation_of(fit, bins.variable.position))
    return f"({bins.variable.name} {'+' if centre < 0 else '-'} {format_value(abs(centre), digits)})"


def term_shapes(fit: Fit) -> dict[int, Shape]:
    """Return the shape of each variable that has a basis, by its position."""
    terms = fit.encoder.spans_by_term
    return {term: Distribution.of(fit, term).shape for term in terms if term < fit.schema.n_variables}


def effect_sizes(fit: Fit, term: int, solution: Solution) -> Floats:
    """Return the standard deviation of a term's effect over the training rows, with shape (points, outputs).

    The term must have a basis. The rows themselves are not needed, because the fit keeps their count in each bin.
    Interactions are centred, so a main effect is measured on average over the variables that it interacts with.
    """
    if term in fit.encoder.interactions_by_term:
        basis, span = fit.encoder.interactions_by_term[term]
        coefs = _span_coefs(solution, span)
        variance = basis.mean_square(coefs) - (fit.means[span] @ coefs) ** 2
    else:
        distribution = Distribution.of(fit, term)
        pieces = fitted_pieces(fit, term, partial(_span_coefs, solution))
        table = PiecewisePolynomial.total(distribution.bins, pieces).table
        shares = distribution.counts[0] / distribution.counts[0].sum()
        variance = shares @ (table[:, 0] - shares @ table[:, 0]) ** 2
        if distribution.shape is Shape.LINE:  # A line has a single bin, so its variance lies within that bin.
            variance += (table[0, 1] * fit.deviations[fit.encoder.plain_column(term)]) ** 2
    return np.sqrt(variance.clip(0)).reshape(solution.intercepts.shape)


def _span_coefs(solution: Solution, span: slice) -> Floats:
    """Return the coefficients of a span of columns, with shape (columns, points × outputs)."""
    first, last = solution.columns.searchsorted([span.start, span.stop])
    coefs = np.zeros((span.stop - span.start, solution.intercepts.size))
    coefs[solution.columns[first:last] - span.start] = solution.coefs[:, :, first:last].reshape(coefs.shape[1], -1).T
    return coefs


def number_range(fit: Fit, position: int) -> tuple[float, float]:
    """Return the range of a numeric variable, from its histogram, knots or moments."""
    if fit.schema.is_variant(position):
        return COUNT_RANGE
    ends: list[float] = []
    if histogram := fit.histograms.get(position):
        ends += histogram.whole_range
    knots = Distribution.of(fit, position).bins.cuts
    if len(knots):
        margin = 0.0 if histogram and ends[0] <= knots[0] and knots[-1] < ends[1] else KNOT_MARGIN
        margin *= np.ptp(knots) or abs(knots[0]) or 1
        ends += [knots[0] - margin, knots[-1] + margin]
    elif not histogram:
        column = fit.encoder.plain_column(position)
        ends += list(fit.means[column] + DEFAULT_RANGE_SDS * fit.deviations[column] * np.array([-1, 1]))
    low, high = float(min(ends)), float(max(ends))
    return (low, high) if low < high else (low - 1, high + 1)


def holds_integers(fit: Fit, position: int) -> bool:
    """Return whether a numeric variable seems to hold only integers, which its histogram puts midway between edges."""
    histogram = fit.histograms.get(position)
    if histogram is None:
        return fit.schema.is_variant(position)
    return histogram.low % 1 == histogram.high % 1 == 0.5 and not any(end % 1 for end in histogram.extremes or ())


def may_be_boolean(fit: Fit, position: int) -> bool:
    """Return whether a numeric variable may have held only 0 and 1 in training."""
    if histogram := fit.histograms.get(position):
        return histogram.whole_range in BINARY_HISTOGRAM_RANGES
    low, high = number_range(fit, position)
    return low >= -1 and high <= 2


def reference_label(fit: Fit, effect: MainEffect) -> str:
    """Name the reference against which a numeric variable's effect is shown, such as "its mean"."""
    if effect.base is not None:
        return "the base band"
    centre, column = effect.distribution.centre, fit.encoder.first_column(effect.term)
    # A smooth clips outliers before it takes its centre, so the centre need not be the mean.
    is_mean = abs(centre - fit.means.item(column)) <= CENTRE_TOLERANCE * fit.deviations.item(column)
    return "its mean" if is_mean else f"its value at {format_value(centre, DIGITS)}"


def deviation_of(fit: Fit, position: int) -> float:
    """Return a numeric variable's standard deviation, which is that of its first column."""
    return fit.deviations.item(fit.encoder.first_column(position))
