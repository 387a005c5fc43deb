"""The data of each term's chart, from which both `plot_effects` and the report draw.

A panel has one or more series of effects, either along a numeric variable or at some labelled values. The series are
the outputs of a variable, or the values of the second variable of an interaction.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.inputs.histograms import Histogram
from lambdapath.inputs.labels import CALENDAR
from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.presentation.effects import (
    ROUNDING_TOL,
    EffectList,
    central_values,
    deviation_of,
    holds_integers,
    missing_item,
    number_range,
    rare_share,
    reference_label,
    unit_of,
)
from lambdapath.presentation.formatting import (
    EXACT_DIGITS,
    band_label,
    digits_for_spread,
    format_value,
    list_names,
)
from lambdapath.presentation.partial_dependence import average_effect, discontinuities, over_grid, value_in_each_bin
from lambdapath.results.records import Fit
from lambdapath.results.term_effects import KNOWN_BINS, Effects, Interaction, MainEffect, Shape

MAX_LINE_PANELS = 4  # More straight lines than this share one bar chart.
MAX_LEVELS = 12  # A panel shows at most this many levels.
MAX_DOTS = 24  # It shows fewer levels if their series would together have more dots than this.
MAX_SERIES = 7
MAX_NAMED = 2  # A label or a note names at most this many levels or variables.
MAX_STRETCH = 0.5  # Rare levels extend the scale by at most this fraction of it, at each end.
CURVE_POINTS = 40
BAND_MARGIN = 0.05  # A chart goes this fraction of its range past the outer cuts, to show the bands beyond them.


class LabelledValues(NamedTuple):
    """Some values of a variable, with a label for each. A level is given by its index, and a band by a value in it."""

    labels: list[str]
    x: Floats
    shares: Floats  # each one's share of the training weight, or NaN if that is not known

    def take(self, indices: Ints | list[int]) -> "LabelledValues":
        return LabelledValues([self.labels[k] for k in indices], self.x[indices], self.shares[indices])


@dataclass(frozen=True)
class EffectPanel:
    """One chart. `values` has shape (series, points), and the points are at `x`, or else at the `labels`."""

    title: str
    against: str  # what the effects are measured from, as in "against its mean"
    values: Floats
    series: list[str] = field(default_factory=list)  # the series' names, unless they are outputs
    x: Floats | None = None
    histogram: Histogram | None = None
    labels: list[str] = field(default_factory=list)
    ranges: list[str] = field(default_factory=list)  # if the labels are variables, the change in each
    shares: Floats | None = None  # each label's share of the training weight
    missing: Floats = field(default_factory=lambda: np.empty(0))  # each series' effect of a missing value, or NaN
    notes: list[str] = field(default_factory=list)

    def drawn_series(self) -> list[tuple[int, Floats]]:
        """Return each series with its index, except the outputs on which the variable has no effect."""
        return [(k, y) for k, y in enumerate(self.values) if self.series or y.any() or len(self.values) == 1]


def effect_range(fit: Fit, panels: list[EffectPanel]) -> tuple[float, float]:
    """Return the range of the panels' common scale. On a scale of its own, a tiny effect would look large.

    Rare levels can stretch it only so far, or one odd row would flatten every chart.
    """
    every, usual = [0.0], [0.0]
    for panel in panels:
        missing = panel.missing[~np.isnan(panel.missing)].tolist()
        every += [panel.values.min(), panel.values.max(), *missing]
        usual += missing
        for y in panel.values:
            usual += [y.min(), y.max()] if panel.shares is None else central_values(y, panel.shares, rare_share(fit))
    reach = MAX_STRETCH * (max(usual) - min(usual)) or np.inf
    return float(max(min(every), min(usual) - reach)), float(min(max(every), max(usual) + reach))


def typical_range(fit: Fit, position: int) -> Floats:
    """Return a low and a high round value of a numeric variable, between which its effect is stated."""
    if fit.schema.is_variant(position):
        return np.array([0.0, 1.0])
    mean, sd = fit.means.item(fit.encoder.first_column(position)), deviation_of(fit, position)
    histogram = fit.histograms.get(position)
    low, high = histogram.typical_values if histogram else (mean - sd, mean + sd)
    if not histogram and _is_indicator(fit, position):
        low, high = 0, 1
    elif low == high:  # The sample missed the few other values. If they are all the same, the moments give that value.
        other = mean + sd**2 / (mean - low) if mean != low else low + (sd or 1)
        low, high = sorted([low, other])
    return rounded_apart(np.array([low, high], float), high - low)


def rounded_apart(x: Floats, spread: float) -> Floats:
    """Round values to between a tenth and a hundredth of their spread, but keep two digits of a smaller value."""
    decimals = 1 - math.floor(math.log10(spread))
    needed = {value: 1 - math.floor(math.log10(abs(value))) if value else decimals for value in x.tolist()}
    return np.array([round(value, min(max(needed[value], decimals), decimals + 2)) + 0.0 for value in x.tolist()])


def _is_indicator(fit: Fit, position: int) -> bool:
    """Return whether a variable has the moments of one that is 0 or 1."""
    mean = fit.means.item(fit.encoder.first_column(position))
    return 0 < mean < 1 and math.isclose(deviation_of(fit, position) ** 2, mean * (1 - mean), rel_tol=1e-6)


def _binary_values(fit: Fit, effect: MainEffect) -> LabelledValues | None:
    """Return the values of a numeric variable that holds only two neighbouring integers, such as 0 and 1."""
    if effect.shape is not Shape.LINE:
        return None
    if _is_indicator(fit, effect.term):
        return labelled_numbers(
            np.array([0.0, 1.0]), np.array([1 - effect.distribution.centre, effect.distribution.centre])
        )
    histogram = fit.histograms.get(effect.term)
    if histogram and len(histogram.shares) == 2 and histogram.whole_range == (histogram.low, histogram.low + 2):
        return labelled_numbers(histogram.low + np.array([0.5, 1.5]), np.array(histogram.shares))
    return None


def labelled_numbers(x: Floats, shares: Floats | None = None) -> LabelledValues:
    return LabelledValues(
        [format_value(at, EXACT_DIGITS) for at in x], x, np.full(len(x), np.nan) if shares is None else shares
    )


def line_ends(fit: Fit, position: int) -> LabelledValues:
    """Return the two values between which a straight line's effect is stated."""
    ends = labelled_numbers(typical_range(fit, position))
    if fit.schema.is_variant(position):
        return ends._replace(labels=["0", unit_of(fit, position).replace("per", "1", 1)])
    return ends


def values_to_show(fit: Fit, effect: MainEffect, points: int = 2, merged: bool = True) -> LabelledValues:
    """Return a variable's levels or bands that have training rows, or else typical values of it.

    A straight line gets two values, and a curve about `points`. If `merged`, neighbours with one effect are one band.
    """
    if effect.base is None:
        ends = line_ends(fit, effect.term)
        if effect.shape is Shape.LINE:
            return ends
        return _round_values(fit, effect.term, np.linspace(ends.x[0], ends.x[1], points)[1:-1])
    bins, weights = (
        (effect.bins, effect.counts[0]) if merged else (effect.distribution.bins, effect.distribution.counts[0])
    )
    runs = effect.runs() if merged else [range(k, k + 1) for k in range(len(bins))]
    runs = [run for run in runs if run.start < len(weights[KNOWN_BINS]) and weights[run].any()]
    total = np.nan if np.isnan(effect.distribution.counts[1]).any() else weights.sum()  # Old files have no counts.
    shares = [weights[run].sum() / total for run in runs]
    x = value_in_each_bin(bins)[[run.start for run in runs]]
    integers = holds_integers(fit, effect.term)
    candidates = LabelledValues([band_label(bins, run, integers=integers) for run in runs], x, np.array(shares))
    if _have_calendar_order(candidates.labels) and not bins.variable.ranked:
        return candidates.take(np.argsort([CALENDAR[label.casefold()] for label in candidates.labels]))
    return candidates


def _have_calendar_order(labels: list[str]) -> bool:
    """Return whether the levels are all months or weekdays."""
    return all(label.casefold() in CALENDAR for label in labels)


def _drawn_range(fit: Fit, effect: MainEffect, steps: Floats) -> tuple[float, float]:
    """Return the range over which to draw a variable: that of its histogram, and of any `steps` in its effect."""
    histogram = fit.histograms.get(effect.term)
    low, high = histogram[:2] if histogram and histogram.low < histogram.high else number_range(fit, effect.term)
    if holds_integers(fit, effect.term) and high - low > 1 and effect.base is None:
        # A histogram of integers overhangs their range.
        last = histogram.extremes[1] if histogram and histogram.extremes else high
        return math.ceil(low), min(math.floor(high), last)
    margin = BAND_MARGIN * (high - low)
    return min([low, *steps[steps <= low] - margin]), max([high, *steps[steps >= high] + margin])


def straight_lines(lists: list[EffectList], terms: list[int]) -> list[int]:
    """Return those of the terms that should share a bar chart, because they are many and are only slopes."""
    coded = {term for listed in lists for term in listed.effects.coded}
    lines = [term for term in terms if term not in coded]
    return lines if len(lines) > MAX_LINE_PANELS else []


def lines_panel(fit: Fit, lists: list[EffectList], terms: list[int]) -> EffectPanel:
    """Chart what each straight line adds over its variable's typical range."""
    ranges, values = [], []
    for term in terms:
        candidates = line_ends(fit, term)
        ranges.append(" → ".join(candidates.labels))
        values.append([listed.effects.coefs[fit.encoder.plain_column(term)] * np.ptp(candidates.x) for listed in lists])
    names = list(map(fit.schema.name, terms))
    return EffectPanel(
        "Straight-line effects", "from a low to a high value", np.transpose(values), labels=names, ranges=ranges
    )


def variable_panel(fit: Fit, lists: list[EffectList], term: int) -> EffectPanel:
    """Chart one variable, with a series for each of these outputs."""
    outputs = [listed.effects for listed in lists]
    effects = [effects.main(term) for effects in outputs]
    first = effects[0]
    notes = _partner_note(outputs, term)
    binary = _binary_values(fit, first)

    def series(x: Floats) -> Floats:
        at = np.array([[_reference(fit, effect)[1], *x] for effect in effects])
        values = np.array([average_effect(output, term, points) for output, points in zip(outputs, at, strict=True)])
        return _without_rounding(values[:, 1:] - values[:, :1])

    has_missing = [bool(missing_item(effect)) for effect in effects]
    missing = np.where(has_missing, series(np.array([np.nan]))[:, 0] if any(has_missing) else 0.0, np.nan)
    if first.bins.n_ranges and not binary:
        x = _curve_points(fit, effects)
        if first.base is not None and len(effects) == 1:
            notes.insert(0, f"The base band is {_reference(fit, first)[0]}.")
        notes += _tail_note(fit, term, x)
        histogram = fit.histograms.get(term)
        return EffectPanel(
            first.name, _against(fit, first), series(x), x=x, histogram=histogram, missing=missing, notes=notes
        )
    candidates = binary or values_to_show(fit, first, merged=False)
    if binary and not np.isnan(missing).all():
        share = first.counts.item(0, first.bins.missing) / first.counts[0].sum()
        candidates = LabelledValues(
            [*candidates.labels, MISSING_LEVEL], np.append(candidates.x, np.nan), np.append(candidates.shares, share)
        )
    values = series(candidates.x)
    shown = np.arange(len(candidates.x)) if binary else _leading_levels(first, candidates, values, MAX_LEVELS)
    notes += _omission_note(len(shown), len(candidates.x), "levels")
    labels, _, shares = candidates.take(shown)
    return EffectPanel(
        first.name, _against(fit, first), values[:, shown], labels=labels, shares=_if_known(shares), notes=notes
    )


def interaction_panel(fit: Fit, effects: Effects, term: int) -> EffectPanel:
    """Chart the whole effect of two variables: a curve along one for each of some values of the other."""
    pair = effects[term]
    assert isinstance(pair, Interaction)
    mains = [effects.main(bins.variable.position) for bins in pair.bins]

    def along_axis(effect: MainEffect) -> tuple[bool, int]:
        return effect.bins.n_ranges > 0 and not _binary_values(fit, effect), len(effect.bins)

    is_swapped = along_axis(mains[1]) > along_axis(mains[0])
    across, down = mains[::-1] if is_swapped else mains
    is_curve = along_axis(across)[0]
    points = (
        labelled_numbers(np.empty(0))
        if is_curve
        else _binary_values(fit, across) or values_to_show(fit, across, merged=False)
    )
    x = _curve_points(fit, [across]) if is_curve else points.x
    series = _binary_values(fit, down) or values_to_show(fit, down)
    if down.base is None and not _binary_values(fit, down):
        series = _round_values(fit, down.term, np.array([down.distribution.centre]))
    # The first row and the first column are at the references, from which the rest are then measured.
    (across_label, across_base), (down_label, down_base) = _reference(fit, across), _reference(fit, down)
    at, held = np.append(across_base, x), np.append(down_base, series.x)
    joint = over_grid(pair.pieces, held, at) if is_swapped else over_grid(pair.pieces, at, held).T
    values = (
        joint + average_effect(effects, across.term, at, term) + average_effect(effects, down.term, held, term)[:, None]
    )
    joint, values = joint[1:, 1:], _without_rounding(values[1:, 1:] - values[0, 0])

    # Values with the same curve share a series. Keep the heaviest series, and those with the strongest interaction.
    rounding = ROUNDING_TOL * np.abs(values).max() or 1
    same: dict[bytes, list[int]] = {}
    for k, curve in enumerate(values):
        same.setdefault((np.round(curve / rounding) + 0.0).tobytes(), []).append(k)
    groups = list(same.values())
    weights = np.nan_to_num([series.shares[group].sum() for group in groups], nan=1.0)
    importance = weights * np.array([joint[group[0]].var() for group in groups])
    importance[weights.argmax()] = np.inf
    groups = [groups[k] for k in np.sort(np.lexsort([-weights, -importance])[:MAX_SERIES])]
    names = [list_names([series.labels[k] for k in group], limit=MAX_NAMED) for group in groups]
    notes = [f"The base is where {across.name} is {across_label} and {down.name} is {down_label}."]
    notes += _omission_note(sum(map(len, groups)), len(series.x), f"values of {down.name}")
    notes += _partner_note([effects], across.term, down.term)
    kept = [group[0] for group in groups]
    title, against = f"{across.name} by {down.name}", "against the base"
    if is_curve:
        notes += _tail_note(fit, across.term, x)
        return EffectPanel(title, against, values[kept], names, x, fit.histograms.get(across.term), notes=notes)
    shown = _leading_levels(across, points, joint[kept], min(MAX_LEVELS, MAX_DOTS // len(kept)), sort=False)
    notes += _omission_note(len(shown), len(x), f"values of {across.name}")
    labels, _, shares = points.take(shown)
    return EffectPanel(
        title, against, values[kept][:, shown], names, labels=labels, shares=_if_known(shares), notes=notes
    )


def _if_known(shares: Floats) -> Floats | None:
    return None if np.isnan(shares).any() else shares


def _round_values(fit: Fit, position: int, inner: Floats) -> LabelledValues:
    """Return a variable's typical values, with round values near the `inner` ones. Those of integers are whole."""
    ends = typical_range(fit, position)
    is_whole = holds_integers(fit, position) and not (ends % 1).any()
    return labelled_numbers(np.union1d(ends, inner.round() if is_whole else rounded_apart(inner, np.ptp(ends))))


def _reference(fit: Fit, effect: MainEffect) -> tuple[str, float]:
    """Return the label and value from which an effect is drawn: its base, the lower of two values, or its centre."""
    bins, base = effect.bins, effect.base
    if base is not None:
        label = band_label(bins, range(base, base + 1), integers=holds_integers(fit, effect.term))
        return label, value_in_each_bin(bins).item(base)
    binary = _binary_values(fit, effect)
    x = binary.x.item(0) if binary else effect.distribution.centre
    return format_value(x, digits_for_spread(x, deviation_of(fit, effect.term))), x


def _without_rounding(values: Floats) -> Floats:
    return np.where(np.abs(values) > ROUNDING_TOL * np.abs(values).max(), values, 0.0)


def _against(fit: Fit, effect: MainEffect) -> str:
    if not effect.bins.n_ranges:
        return f"against level {_reference(fit, effect)[0]}"
    binary = _binary_values(fit, effect)
    return f"against {binary.labels[0] if binary else reference_label(fit, effect)}"


def _curve_points(fit: Fit, effects: list[MainEffect]) -> Floats:
    """Return the values of a numeric variable at which its effects must be evaluated in order to draw them."""
    first = effects[0]
    steps = np.unique(np.concatenate([discontinuities(effect) for effect in effects]))
    low, high = _drawn_range(fit, first, steps)
    x = [low, high, *steps, *np.nextafter(steps, -np.inf)]
    if first.shape is not Shape.CURVE:
        return np.unique(x)
    cuts = first.distribution.bins.cuts  # These cuts are dense where the rows are, which is where the curve can bend.
    dense = cuts[np.linspace(0, len(cuts) - 1, CURVE_POINTS).astype(int)].clip(low, high)
    return np.unique([*x, *np.linspace(low, high, CURVE_POINTS), *dense])


def _leading_levels(effect: MainEffect, levels: LabelledValues, values: Floats, limit: int, sort: bool = True) -> Ints:
    """Choose at most `limit` levels: the base, and those with most weight × effect².

    With `sort`, they go by effect, unless they have an order of their own or there are several series.
    """
    weights = np.nan_to_num(levels.shares, nan=1.0)
    # Effects are measured from the median, where a lasso leaves most levels.
    typical = np.sort(values, axis=1)[:, [(values.shape[1] - 1) // 2]]
    importance = np.where(levels.x == effect.base, np.inf, weights * ((values - typical) ** 2).sum(axis=0))
    shown = np.sort(np.lexsort([-weights, -importance])[:limit])
    if not sort or effect.bins.variable.ranked or len(values) > 1 or _have_calendar_order(levels.labels):
        return shown
    return shown[np.argsort(-values[0, shown], kind="stable")]


def partners(outputs: list[Effects], *positions: int) -> list[str]:
    """Name the other variables with which these interact, in any of these outputs."""
    pairs = [pair.bins for effects in outputs for pair in effects.coded.values() if isinstance(pair, Interaction)]
    touching = [pair for pair in pairs if any(bins.variable.position in positions for bins in pair)]
    others = [bins.variable for pair in touching for bins in pair if bins.variable.position not in positions]
    return list(dict.fromkeys(variable.name for variable in others))


def _partner_note(outputs: list[Effects], *positions: int) -> list[str]:
    names = partners(outputs, *positions)
    return [f"Averaged over {list_names(names, limit=MAX_NAMED)}."] if names else []


def _tail_note(fit: Fit, position: int, x: Floats) -> list[str]:
    histogram = fit.histograms.get(position)
    if not (histogram and histogram.extremes):
        return []
    low, high = histogram.extremes
    beyond = [end for end, is_beyond in ((low, low < x[0]), (high, high > x[-1])) if is_beyond]
    ends = [format_value(end, digits_for_spread(end, high - low)) for end in beyond]
    return [f"A few rows lie off the chart, as far as {' and '.join(ends)}."] if ends else []


def _omission_note(shown: int, total: int, noun: str) -> list[str]:
    return [f"{shown:,} of {total:,} {noun} are drawn."] if shown < total else []
