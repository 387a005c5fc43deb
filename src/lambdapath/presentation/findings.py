"""The findings that open the report: which variables the predictions depend on, and by how much.

Each finding sets one variable to two values, and averages the linear predictor over the training rows at each. This
partial dependence holds for any family, with or without interactions.
"""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.families.links import IDENTITY
from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.presentation.effects import (
    EffectList,
    central_values,
    missing_item,
    ranked_terms,
    rare_share,
    unpenalized_terms,
)
from lambdapath.presentation.formatting import (
    capitalized,
    counted,
    digits_for_spread,
    event_name,
    format_exp,
    format_number,
    format_signed,
    joined,
    list_names,
    output_title,
    response_name,
    role_name,
)
from lambdapath.presentation.panels import LabelledValues, labelled_numbers, partners, rounded_apart, values_to_show
from lambdapath.presentation.partial_dependence import AverageRow, bins_of, over_grid
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit
from lambdapath.results.term_effects import Interaction, MainEffect, Shape

MAX_TERMS = 6  # The findings cover at most this many terms of one output.
MAX_TERMS_IN_ALL = 12  # Several outputs share about this many.
N_NAMED = 3  # The opening sentence names this many variables.
CURVE_POINTS = 13  # A curve is compared at about this many values.
EXTREME_SHARE = 0.02  # Levels with the most extreme effects are passed over while their weight is below this share.
MIN_TURN = 0.25  # A valley or a peak is mentioned if it is this fraction of the range of the effect.
DIGITS = 3
MIN_PLAIN_CHANGE = 0.01  # A ratio nearer to 1 than this needs more than two decimals.
MAX_DECIMALS = 3  # of a percentage
MAX_PERCENT_RATIO = 2.0  # A larger ratio is written as a multiple, and not as a percentage.
MIN_PERCENT_RATIO = 0.05  # A smaller ratio is written as a divisor.


class Finding(NamedTuple):
    """The change in one output's prediction when one variable goes from `start` to `end`."""

    variable: str
    start: str
    end: str
    condition: str  # the value of an interacting variable, as in "where sex is male"
    change: float  # on the scale of η if that has a meaning, and otherwise on that of the prediction
    predictions: list[list[float]]  # each quantity at the two values
    rare: list[str]  # those of the two values that few rows have
    shape: Shape
    turns: str = ""  # how the effect turns, if it does not only rise or fall


class FindingLine(NamedTuple):
    """One line of the table of findings, as text. `bar` is its bar's signed length, as a share of the width."""

    variable: str
    values: str
    remark: str
    change: str
    bar: float
    predictions: list[str]


class Quantity(NamedTuple):
    """What is predicted for an average row. `of_linear` gives it from η, and both are (rows, outputs)."""

    name: str
    is_chance: bool
    of_linear: Callable[[Floats], Floats]


def _quantities(fit: Fit, model: FittedModel, times: Floats | None) -> list[Quantity]:
    """Choose the predictions to show. There are none if they would depend on a stratum, or on an unknown baseline."""
    family = fit.family
    if family._has_thresholds:
        name = f"chance of {fit.prediction_labels[-1]}"
        return [Quantity(name, True, lambda eta: family.mean(model.against_thresholds(eta))[:, -1:])]
    if not family._predicts_survival:
        per = f" per unit of {role_name(fit, 'exposure')}" if "exposure" in fit.schema.roles else ""
        return [Quantity("chance" if family._is_classifier else f"prediction{per}", family._is_classifier, family.mean)]
    if "strata" in fit.schema.roles or model.index is None or model.gamma not in fit.totals:
        return []
    baseline = fit.totals[model.gamma] | {"fitted": fit.totals[model.gamma]["fitted"][model.index]}
    if times is None:
        times = np.array([min(float(f"{np.median(baseline['times']):.2g}"), baseline["times"].max())])

    def risk(time: float, eta: Floats) -> Floats:
        return 1 - family._survival(baseline, eta, np.zeros(len(eta), np.int64), np.array([time]))

    return [Quantity(f"chance by time {format_number(time)}", True, partial(risk, time)) for time in times.tolist()]


class Findings:
    """The findings about one model. `lists` has the effects of each output, and risks are given at `times`."""

    def __init__(self, fit: Fit, model: FittedModel, lists: list[EffectList], times: Floats | None = None) -> None:
        self._fit, self._model, self._lists = fit, model, lists
        self._row = AverageRow(fit, model)
        self._ratio_name = fit.family._ratio_name
        self._is_linear = bool(self._ratio_name) or fit.family._inverse_link is IDENTITY
        self._is_forced = unpenalized_terms(fit)[0]
        self._is_chance = fit.family._is_classifier
        # A prediction without its offset may be far from any that the model makes, so it is shown only if it must be.
        self._has_offset = "offset" in fit.schema.roles
        self._quantities = [] if self._is_linear and self._has_offset else _quantities(fit, model, times)
        limit = min(MAX_TERMS, -(-MAX_TERMS_IN_ALL // len(lists)))
        self.comparisons = [
            {term: list(self._findings_of(term, output)) for term in self._leading_terms(listed, limit)}
            for output, listed in enumerate(lists)
        ]
        self.has_lines = any(self.comparisons)

        # Classes share one scale for their bars. Responses have different units, so each has a scale of its own.
        by_output = [[one.change for found in terms.values() for one in found] for terms in self.comparisons]
        largest = [max(map(abs, changes), default=0) or 1.0 for changes in by_output]
        self._bar_units = [1.0] * len(lists) if self._is_chance else largest
        lengths = [x / unit for changes, unit in zip(by_output, self._bar_units, strict=True) for x in changes]
        self._bar_range = low, high = min([0, *lengths]), max([0, *lengths])
        self.zero = -low / (high - low or 1)  # where the bars start, as a share of the width

    def opening(self) -> list[str]:
        """Say how many variables the model uses, which have the largest effects, and how large the first one is."""
        fit = self._fit
        if not len(self._model.variables):
            return [f"The model uses no variable, of the {fit.schema.n_variables:,} that it was given."]
        uses = f"The model uses {self._count_variables()}."
        # The effects on different responses have different units, and so no order.
        if not self.has_lines or (fit.n_outputs > 1 and not self._is_chance):
            return [uses]
        terms = ranked_terms(self._lists)[: N_NAMED**2].tolist()
        # Name the variables of the largest terms, but only whole terms, and never every variable of the model.
        leading = [list(map(fit.schema.name, dict.fromkeys(some))) for some in accumulate(map(self._positions, terms))]
        leading = [names for names in leading if len(names) <= min(N_NAMED, len(self._model.variables) - 1)]
        sentences = [f"The predictions depend most on {joined(names)}." for names in leading[-1:]]
        output = int(np.argmax([listed.usual_sizes[terms[0]] for listed in self._lists]))
        if found := self.comparisons[output].get(terms[0]):
            sentences.append(self._sentence(max(found, key=lambda one: abs(one.change)), terms[0], output))
        if correlated := self._correlated(terms[0]):
            name = fit.schema.name(terms[0])
            sentences.append(
                f"In the data, {name} is highly correlated with {joined(correlated)}, so read their effects together."
            )
        return [*sentences, uses]

    def headings(self) -> list[str]:
        """Return the headings of the columns for the change and for the predictions."""
        change = "the chance" if self._is_chance else "the prediction"
        names = [quantity.name for quantity in self._quantities]
        predictions = [f"{capitalized(joined(names))}, for an average row"] if names else []
        return [f"Change in {self._subject() if self._ratio_name else change}", *predictions]

    def groups(self) -> list[tuple[str, list[FindingLine]]]:
        """Return the lines of each output, under its title if there are several."""
        low, high = self._bar_range
        return [
            (
                capitalized(output_title(self._fit, output)) if self._fit.n_outputs > 1 else "",
                [
                    self._line(one, term, self._bar_units[output] * (high - low))
                    for term, found in terms.items()
                    for one in found
                ],
            )
            for output, terms in enumerate(self.comparisons)
        ]

    def notes(self) -> list[str]:
        """Say how the table was made, what it leaves out, and what it does not show."""
        fit, model = self._fit, self._model
        if not self.has_lines:
            return []
        notes = ["These are patterns in the data, not proof of cause."]
        if any(self._correlated(term) for terms in self.comparisons for term in terms):
            notes.append("Highly correlated variables seldom change alone, and their effects can offset each other.")
        if model.lam > 0 and model.gamma > 0 and fit.penalized[model.solution.columns].any():
            effects = "Effects" if fit.penalty._is_convex else "Small effects"
            notes.append(f"{effects} may be understated, since the fit shrinks them to guard against chance.")
        no_offset = ", with no offset" if self._quantities and self._has_offset else ""
        notes.append(
            f"Each line changes one variable, and averages the effects of the others over all rows{no_offset}."
        )
        if self._quantities and fit.family._inverse_link is not IDENTITY:
            notes.append("The average row has those average effects, so its prediction is not the mean prediction.")
        is_all = sum(map(len, self.comparisons)) == sum(np.count_nonzero(listed.sizes) for listed in self._lists)
        notes.append(f"The effects that matter most come first{'' if is_all else ', and lesser ones are left out'}.")
        return notes

    def _leading_terms(self, listed: EffectList, limit: int) -> list[int]:
        """Return the largest terms. One with no spread is constant, or only in an interaction, whose lines cover it."""
        return [term for term in ranked_terms([listed])[:limit].tolist() if listed.sizes[term] > 0]

    def _count_variables(self) -> str:
        schema, used = self._fit.schema, self._model.variables

        def some_of(count: int, total: int, noun: str) -> str:
            if count == total:
                return f"its one {noun}" if total == 1 else f"both {noun}s" if total == 2 else f"all {total:,} {noun}s"
            return f"{f'{count:,}' if count else 'none'} of the {counted(total, noun)}"

        if schema.variants is None:
            return some_of(len(used), schema.n_variables, "variable")
        n_covariates = len(schema.covariates)
        in_covariates = int(np.count_nonzero(used < n_covariates))
        variants = some_of(len(used) - in_covariates, schema.n_variables - n_covariates, "variant")
        return f"{variants}, and {some_of(in_covariates, n_covariates, 'covariate')}" if n_covariates else variants

    def _positions(self, term: int) -> list[int]:
        pair = self._fit.encoder.interactions_by_term.get(term)
        return [variable.position for variable in pair[0].variables] if pair else [term]

    def _findings_of(self, term: int, output: int) -> Iterator[Finding]:
        effects = self._lists[output].effects
        effect = effects[term]
        if isinstance(effect, MainEffect):
            found = self._finding(effect, self._values_to_compare(effect, output), output)
            yield found._replace(turns=self._turns(effect, output))
            return
        mains = [effects.main(bins.variable.position) for bins in effect.bins]
        all_candidates = list(map(self._candidates, mains))
        corners = _strongest_contrast(effect, all_candidates)
        chosen = [candidates.take(ends) for candidates, ends in zip(all_candidates, corners, strict=True)]
        # A number changes rather than a factor, or else the variable with more bins. The other is held at two values.
        changing, held = sorted([0, 1], key=lambda k: (not mains[k].bins.n_ranges, -len(mains[k].bins)))
        for label, x in zip(chosen[held].labels, chosen[held].x, strict=True):
            found = self._finding(mains[changing], chosen[changing], output, {mains[held].term: np.array([x])})
            yield found._replace(condition=f"where {mains[held].name} is {_quoted(label, mains[held].shape)}")

    def _turns(self, effect: MainEffect, output: int) -> str:
        """Say whether an ordered variable's effect has a clear valley or peak, which two values alone would hide."""
        if effect.shape in (Shape.LINE, Shape.LEVELS):
            return ""
        x = self._candidates(effect).x
        if effect.shape is Shape.CURVE and (histogram := self._fit.histograms.get(effect.term)):
            x = np.union1d(x, [histogram.low, histogram.high])
        eta = self._row.linear({effect.term: x[~np.isnan(x)]})[:, output]
        valley, peak = _has_valley(eta), _has_valley(-eta)
        if valley and peak:
            return "rises and falls"
        return "falls, then rises" if valley else "rises, then falls" if peak else ""

    def _candidates(self, effect: MainEffect) -> LabelledValues:
        # One class's chance depends on the others' effects, which may step within this one's merged bands.
        return values_to_show(self._fit, effect, CURVE_POINTS, merged=self._is_linear and effect.bins.n_ranges > 0)

    def _values_to_compare(self, effect: MainEffect, output: int) -> LabelledValues:
        """Choose the values of a variable to compare. A missing value is one if it gives most of the spread."""
        candidates = self._candidates(effect)
        for item in missing_item(effect) if effect.bins.n_ranges else ():
            share = item.rows / self._fit.settings.n_rows
            if 2 * share * (1 - share) * item.value**2 > self._lists[output].sizes[effect.term] ** 2:
                k = np.nan_to_num(candidates.shares).argmax()
                return LabelledValues(
                    [candidates.labels[k], MISSING_LEVEL], np.array([candidates.x[k], np.nan]), np.full(2, np.nan)
                )
        eta = self._row.linear({effect.term: candidates.x})[:, output]
        if not np.ptp(eta) and effect.shape is Shape.CURVE:  # The curve is flat except in its tails.
            candidates = labelled_numbers(
                np.union1d(candidates.x, rounded_apart(effect.bins.cuts[[0, -1]], np.ptp(candidates.x)))
            )
            eta = self._row.linear({effect.term: candidates.x})[:, output]
        return candidates.take(_extreme_values(effect, candidates, eta, rare_share(self._fit)))

    def _finding(
        self, effect: MainEffect, ends: LabelledValues, output: int, held: dict[int, Floats] | None = None
    ) -> Finding:
        eta = self._row.linear({effect.term: ends.x, **(held or {})})
        with np.errstate(over="ignore"):
            predictions = [quantity.of_linear(eta)[:, output].tolist() for quantity in self._quantities]
        before, after = eta[:, output].tolist() if self._is_linear else predictions[0]
        start, end = ends.labels
        rare = list(compress(ends.labels, ends.shares < rare_share(self._fit)))
        return Finding(effect.name, start, end, "", after - before, predictions, rare, effect.shape)

    def _subject(self, output: int = 0) -> str:
        """Name what a comparison's change is a change in, as in "the odds of status being ill"."""
        fit = self._fit
        described = response_name(fit), fit.schema.classes
        if fit.n_outputs > 1:
            return f"the chance of {output_title(fit, output)}"
        describe = fit.family._describe_ratio if self._ratio_name else fit.family._describe_prediction
        return re.sub("^the prediction of", "predicted", describe(*described))

    def _predicted(self, output: int) -> str:
        """Name the first of the quantities in full, as in "the chance of status being ill"."""
        fit, name = self._fit, self._quantities[0].name
        if fit.family._predicts_survival:
            return f"the chance of {event_name(fit)}{name.removeprefix('chance')}"
        if fit.family._has_thresholds:
            return f"the chance of {response_name(fit)} being {fit.prediction_labels[-1]}"
        if fit.n_outputs > 1:
            return self._subject(output)
        return fit.family._describe_prediction(response_name(fit), fit.schema.classes)

    def _sentence(self, found: Finding, term: int, output: int) -> str:
        """Put one comparison into words. It describes the model's predictions, and so claims no cause."""
        start, end = (_quoted(label, found.shape) for label in (found.start, found.end))
        where = f"where {found.variable} is {end}"
        # A chance is plainer than odds.
        if self._quantities and (self._quantities[0].is_chance or not self._is_linear):
            before, after = self._predictions(found)[0]
            opening = f"For an average row {found.condition}".strip()
            subject = self._predicted(output)
            return f"{opening}, the model puts {subject} at {after} {where}, and at {before} where it is {start}."
        is_average = found.condition or self._partners(term)
        opening = f"On average {found.condition}".strip() if is_average else "Other things being equal"
        size, verbs = abs(found.change), ("lowers", "raises")
        if not self._ratio_name:
            amount = format_number(size, DIGITS)
        elif math.log(MIN_PERCENT_RATIO) < found.change < math.log(MAX_PERCENT_RATIO):
            amount = f"{format_number(100 * abs(math.expm1(found.change)), 2)}%"
        else:
            amount, verbs = format_exp(size).removeprefix("×"), ("divides", "multiplies")
        change = f"{verbs[found.change > 0]} {self._subject(output)} by {amount}"
        return f"{opening}, the model {change} {where}, compared with where it is {start}."

    def _correlated(self, term: int) -> list[str]:
        """Name the model's variables that are so correlated with this one that it seldom changes without them."""
        histogram = self._fit.histograms.get(term)
        correlated = (histogram and histogram.correlated) or []
        return [self._fit.schema.name(j) for j in correlated if j in self._model.variables][:N_NAMED]

    def _partners(self, term: int) -> list[str]:
        return partners([listed.effects for listed in self._lists], *self._positions(term))

    def _predictions(self, found: Finding) -> list[list[str]]:
        return list(map(_format_pair, found.predictions, (quantity.is_chance for quantity in self._quantities)))

    def _line(self, found: Finding, term: int, width: float) -> FindingLine:
        if self._ratio_name:
            is_plain = MIN_PLAIN_CHANGE < abs(found.change) < math.log(10)
            change = f"×{math.exp(found.change):.2f}" if is_plain else format_exp(found.change)
        elif self._is_chance:
            change = f"{format_signed(100 * found.change, 2)} points"
        else:
            change = format_signed(found.change, DIGITS)
        others = [] if found.condition else self._partners(term)
        remarks = [
            found.condition or (f"averaged over {list_names(others, limit=N_NAMED)}" if others else ""),
            found.turns,
        ]
        correlated = self._correlated(term)
        remarks.append(f"highly correlated with {joined(correlated)}" if correlated else "")
        rare = " or ".join(_quoted(label, found.shape) for label in found.rare)
        remarks.append(f"few rows have {rare}" if rare else "")
        remarks.append("forced into the model" if self._is_forced[term] else "")
        predictions = list(map(" → ".join, self._predictions(found)))
        bar = found.change / width if 0 < width < math.inf else 0.0
        # A band of several words is bracketed, so that it does not run into the other.
        ends = [f"({end})" if found.shape is Shape.BANDS and " " in end else end for end in (found.start, found.end)]
        names = sorted(map(self._fit.schema.name, self._positions(term)), key=found.variable.__ne__)
        return FindingLine(
            " by ".join(names),
            " → ".join(ends),
            "; ".join(filter(None, remarks)),
            change,
            bar,
            predictions,
        )


def _quoted(label: str, shape: Shape) -> str:
    """Write a value for a sentence. A level is quoted, since its name could run into the words around it."""
    if label == MISSING_LEVEL:
        return "missing"
    return f"“{label}”" if shape in (Shape.LEVELS, Shape.RANKS) else label


def _format_pair(values: list[float], is_chance: bool) -> list[str]:
    """Format two predictions, with enough digits to show their difference and their ratio."""
    difference = abs(values[1] - values[0])
    if not is_chance:
        return [format_number(value, max(digits_for_spread(value, difference, 2), DIGITS)) for value in values]
    finest = 100 * min(5 * difference or 1, *values, *(5 - 5 * value for value in values))
    decimals = min(max(math.ceil(math.log10(10 / max(finest, 10**-MAX_DECIMALS))), 0), MAX_DECIMALS)
    return [_format_chance(value, decimals) for value in values]


def _format_chance(chance: float, decimals: int) -> str:
    """Write a percentage, without letting its rounding make an outcome look impossible or certain."""
    least = 10.0 ** -(decimals + 2)
    bound = "<" if chance < least else ">" if chance > 1 - least else ""
    return f"{bound}{min(max(chance, least), 1 - least):.{decimals}%}"


def _has_valley(y: Floats) -> bool:
    """Return whether some value is well below both an earlier and a later one."""
    rim = np.minimum(np.maximum.accumulate(y), np.maximum.accumulate(y[::-1])[::-1])
    return bool((rim - y).max() > MIN_TURN * np.ptp(y))


def _extreme_values(effect: MainEffect, candidates: LabelledValues, eta: Floats, rare: float) -> list[int]:
    """Choose the two values whose effects differ most, passing over rare ones unless only they differ.

    They are in their own order if they have one or there are only two, and otherwise the lower effect is first.
    """
    shares = np.nan_to_num(candidates.shares, nan=1.0)
    common = shares * (shares >= rare)
    low, high = central_values(eta, common if common.sum() > shares.sum() / 2 else shares, EXTREME_SHARE)
    if low == high:
        low, high = (low, eta.max()) if eta.max() - low >= low - eta.min() else (eta.min(), high)
    ends = (
        [int(np.where(eta == value, shares, -1).argmax()) for value in (low, high)] if low < high else [0, len(eta) - 1]
    )
    return sorted(ends) if effect.bins.n_ranges or effect.bins.variable.ranked or len(eta) == 2 else ends


def _strongest_contrast(pair: Interaction, candidates: list[LabelledValues]) -> list[list[int]]:
    """Choose two values of each variable, such that the effect of one differs most between the values of the other.

    A rare combination counts by the square root of its weight, so that one with few rows is seldom chosen.
    """
    values = over_grid(pair.pieces, candidates[0].x, candidates[1].x)
    cells = np.ix_(*map(bins_of, pair.bins, (candidates[0].x, candidates[1].x)))
    weights = np.sqrt(np.fmin(pair.counts[0][cells] / pair.counts[0].sum(), EXTREME_SHARE))
    centred = values - values.mean(axis=0) - values.mean(axis=1, keepdims=True) + values.mean()
    i, j = np.unravel_index(np.argmax(np.abs(centred) * weights), values.shape)
    contrasts = values - values[i] - values[:, [j]] + values[i, j]
    support = np.minimum(weights, np.minimum.outer(weights[:, j], weights[i]))
    scores = np.abs(contrasts) * (support if (contrasts * support).any() else 1.0)
    k, m = np.unravel_index(np.argmax(scores), values.shape)
    return [sorted([int(i), int(k)]), sorted([int(j), int(m)])]
