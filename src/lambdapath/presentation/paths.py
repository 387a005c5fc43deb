"""A path as it is shown: its coefficient curves, where they enter and leave the model, and the cross-validation scores.

The views at the end are plain arrays, from which both the Matplotlib figures and the report draw.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.errors import DataChangedError
from lambdapath.presentation.effects import adjusting_terms, effect_sizes, term_shapes
from lambdapath.presentation.formatting import format_number, output_title, title
from lambdapath.presentation.summary import ModelSummary
from lambdapath.problem.events import Event, grid_events
from lambdapath.problem.solution import Solution
from lambdapath.results.records import CvCurve, Fit
from lambdapath.results.resolver import Resolver
from lambdapath.results.term_effects import Shape
from lambdapath.selection.metrics import Metric

if TYPE_CHECKING:
    import pandas as pd

# Exact events take about a second or less within these limits. "Active" counts the coefficients that are nonzero
# anywhere on the path, and "work" is that count times the size of the design matrix.
MAX_EXACT_ACTIVE = 300
MAX_EXACT_WORK = 2e8
# The columns of step and spline terms are highly correlated, and enter and leave far more often.
MAX_EXACT_WORK_WITH_TERMS = 2e7
MAX_EXACT_ACTIVE_WITH_TERMS = 100
NO_SIGN = 0

# A figure hides the overfitted end of a path. That begins where the coefficients are MAX_GROWTH times their size at the
# chosen λ, or where the score is both worse than at the first λ and MIN_SCORE_RANGE_SES standard errors from the best.
MAX_GROWTH = 2.5
MIN_SCORE_RANGE_SES = 3.0
# However, the figure always goes past the chosen λ, by this fraction of the points before it and by this many points.
MIN_FRACTION_AFTER_BEST = 0.15
MIN_POINTS_AFTER_BEST = 5
SCORE_MARGIN = 1.5  # The score axis extends to this multiple of a curve's `relevant_range`.
LOG_SCALE_RATIO = 5.0  # Scores that vary by this factor get a log scale, which keeps their best part from looking flat.
SHOW_ALL_FRACTION = 0.9  # If more than this fraction of the path would be shown, all of it is.


class CurveValues(NamedTuple):
    """The values of some coefficient curves along a path, with shape (points, outputs, curves)."""

    curves: Ints
    values: Floats
    bundled: Mask  # the curves that stand for several columns, whose value is the unsigned size of their effect


class CoefficientCurves:
    """The grouping of a fit's columns into the curves of a path plot.

    A numeric column or a factor's level is one curve. So are all the columns of a step term, a smooth or an interaction
    together. A curve is identified by the index of its first column.
    """

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self.of_column = np.arange(fit.encoder.width)
        self.terms: dict[int, int] = {}  # the term of each curve that stands for a whole term
        shapes = term_shapes(fit)
        for term, spans in fit.encoder.spans_by_term.items():
            if shapes.get(term) not in (Shape.LINE, Shape.LEVELS):
                first = spans[0][1].start
                self.of_column[first : spans[-1][1].stop] = first
                self.terms[first] = term
        self.is_bundled = np.bincount(self.of_column, minlength=fit.encoder.width) > 1

    def name(self, curve: int) -> str:
        encoder = self._fit.encoder
        return encoder.term_name(self.terms[curve]) if curve in self.terms else encoder.name(curve)

    def along(self, solution: Solution, standardized: bool = True) -> CurveValues:
        """Return the values of the curves that are nonzero somewhere in `solution`."""
        curves, firsts = np.unique(self.of_column[solution.columns], return_index=True)
        values = solution.coefs[:, :, firsts]
        if standardized:
            values = values * self._fit.deviations[solution.columns[firsts]]
        bundled = self.is_bundled[curves]
        for k in np.flatnonzero(bundled):
            values[:, :, k] = effect_sizes(self._fit, self.terms[curves[k]], solution)
        return CurveValues(curves, values, bundled)


class ActiveRange(NamedTuple):
    """A range of λ over which a curve is in the model."""

    start: float
    end: float
    sign: int


class PathEvents:
    """The λ at which each coefficient curve enters or leaves the model.

    An event's `column` identifies a curve. If `exact` is false, events are located only to an interval of the grid,
    as they always are for some penalties.
    """

    def __init__(self, resolver: Resolver, exact: bool) -> None:
        self.exact = exact = exact and resolver.fit.penalty._has_exact_events
        self._fit = fit = resolver.fit
        self._curves = CoefficientCurves(fit)
        self._first = fit.solution[0]
        self.events: list[Event] = []
        if fit.settings.l1_ratio > 0:
            events = self._exact(resolver) if exact else grid_events(fit.solution, fit.selectable, fit.signed)
            self.events = self._merge_by_curve(events)

    @classmethod
    def exact_if_cheap(cls, resolver: Resolver) -> "PathEvents":
        """Locate the events exactly if that is quick and the training data are at hand, or else on the grid."""
        fit = resolver.fit
        active = len(fit.solution.columns) * fit.n_outputs
        work = fit.settings.n_rows * fit.encoder.width * fit.n_outputs * active
        if CoefficientCurves(fit).terms:
            is_quick = active <= MAX_EXACT_ACTIVE_WITH_TERMS and work <= MAX_EXACT_WORK_WITH_TERMS
        else:
            is_quick = active <= MAX_EXACT_ACTIVE and work <= MAX_EXACT_WORK
        if resolver.source is not None and is_quick:
            with suppress(DataChangedError):
                return cls(resolver, exact=True)
        return cls(resolver, exact=False)

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        events, labels = self.events, self._fit.output_labels
        table = pd.DataFrame(
            {
                "lambda": np.array([event.lam for event in events], float),
                "feature": [self._curves.name(event.column) for event in events],
                "event": ["enters" if event.enters else "leaves" for event in events],
                "sign": np.array([event.sign for event in events], int),
            }
        )
        if self._fit.n_outputs > 1:
            table["output"] = [labels[event.output] for event in events]
        if not self.exact:
            table["lambda_above"] = np.array([event.above for event in events], float)
        table.attrs["exact"] = self.exact
        return table

    def entered(self) -> Floats:
        """Return the λ at which each column's curve first enters: infinity if it starts in, and NaN if never."""
        curve_of = self._curves.of_column
        entered = np.full(len(curve_of), np.nan)
        for event in reversed(self.events):
            if event.enters:
                entered[event.column] = event.lam
        entered[curve_of[self._first.columns]] = np.inf
        return entered[curve_of]

    def active_ranges(self) -> dict[str, list[ActiveRange]]:
        """Return the ranges of each curve by its name, in the order of entry."""
        fit, curves = self._fit, self._curves
        top, end = fit.lambdas[[0, -1]].tolist()

        def sign(curve: int, value: float) -> int:
            return int(np.sign(value)) if fit.signed[curve] and not curves.is_bundled[curve] else NO_SIGN

        at_first = zip(curves.of_column[self._first.columns].tolist(), self._first.coefs[0, 0], strict=True)
        ranges = {curve: [ActiveRange(top, end, sign(curve, coef))] for curve, coef in at_first}
        for event in self.events:
            if event.enters:
                ranges.setdefault(event.column, []).append(ActiveRange(event.lam, end, sign(event.column, event.sign)))
            elif event.column in ranges:
                ranges[event.column][-1] = ranges[event.column][-1]._replace(end=event.lam)
        return {curves.name(curve): of_curve for curve, of_curve in ranges.items()}

    def _exact(self, resolver: Resolver) -> list[Event]:
        """Return the exact events, with any entry that they miss at the top of the path.

        The search for events is more precise than the path. It may see a column as active already at the first λ, where
        the path has a zero, and so never report its entry.
        """
        fit = self._fit
        events = resolver.exact_events()
        enters_later = {event.column: event.enters for event in reversed(events)}
        top = fit.lambdas.item(0)
        at_top = [
            event._replace(lam=top, above=top)
            for event in grid_events(fit.solution[:2], fit.selectable, fit.signed)
            if event.enters and event.column not in self._first.columns and not enters_later.get(event.column)
        ]
        return [*at_top, *events] if fit.solution.converged[:2].all() else events

    def _merge_by_curve(self, events: list[Event]) -> list[Event]:
        """Convert events of columns to events of curves. A term is in the model while any of its columns is."""
        curve_of, is_bundled = self._curves.of_column, self._curves.is_bundled
        active: dict[int, set[int]] = defaultdict(set)
        for column in self._first.columns.tolist():
            active[curve_of.item(column)].add(column)
        merged = []
        for _, together in groupby(events, key=lambda event: event.lam):
            was_in: dict[int, tuple[bool, Event]] = {}
            for event in together:
                curve = curve_of.item(event.column)
                if not is_bundled[curve]:
                    merged.append(event)
                    continue
                was_in.setdefault(curve, (bool(active[curve]), event))
                if event.enters:
                    active[curve].add(event.column)
                else:
                    active[curve].discard(event.column)
            for curve, (before, event) in was_in.items():
                if before != bool(active[curve]):
                    merged.append(event._replace(column=curve, enters=not before, sign=NO_SIGN))
        return merged


@dataclass(frozen=True)
class PathView:
    """The data of a path plot. `values` has shape (lambdas, outputs, curves), with NaN where a refit failed."""

    title: str
    lambdas: Floats
    names: list[str]
    values: Floats
    bundled: Mask
    hidden: Mask  # the curves of unpenalized covariates, which are counted but not drawn
    outputs: list[str]
    deviance_explained: Floats  # that of the penalized fit, even for a relaxed path
    l1_norm: Floats
    converged: Mask

    @property
    def drawn(self) -> Floats:
        """The values, with 0 for the hidden curves."""
        return self.values * ~self.hidden if self.hidden.any() else self.values


class RuleMark(NamedTuple):
    """The grid point that a rule chose, and its label."""

    point: int
    label: str


@dataclass(frozen=True)
class CurveView:
    """One cross-validation curve. `best` and `threshold` come from the winning curve, which may be another."""

    name: str
    scored: str  # "cross-validated" or "held-out"
    label: str
    lambdas: Floats
    mean: Floats
    se: Floats
    eligible: Mask
    best: float
    threshold: float  # the score that is one standard error worse than the best
    is_winner: bool

    @property
    def shown(self) -> Floats:
        return np.where(self.eligible, self.mean, np.nan)

    @property
    def relevant_range(self) -> float:
        """The distance from the best score within which scores are of interest."""
        scores = self.mean[self.eligible]
        gain = abs(scores[0] - self.best) if len(scores) else 0.0
        return max(gain, MIN_SCORE_RANGE_SES * abs(self.threshold - self.best))

    @property
    def limits(self) -> tuple[float, float]:
        """The range of scores to draw. An overfitted score can be huge, and must not flatten the rest."""
        margin = SCORE_MARGIN * self.relevant_range or np.inf
        # An error bar that nearly reaches 0 would stretch a log scale.
        lowest = self.best / LOG_SCALE_RATIO if 0 < self.best < self.threshold else -np.inf
        return max(self.best - margin, lowest), self.best + margin


def path_view(fit: Fit, gamma: float, standardized: bool = True) -> PathView:
    solution = fit.blend(gamma)
    curves = CoefficientCurves(fit)
    along = curves.along(solution, standardized)
    no_refit = fit.solution.converged & ~solution.converged
    norms = np.abs(solution.coefs * fit.deviations[solution.columns]).sum(axis=(1, 2))
    return PathView(
        title=title(fit, "path") + (f", relaxed with γ = {gamma:g}" if gamma < 1 else ""),
        lambdas=solution.lambdas,
        names=[curves.name(curve) for curve in along.curves.tolist()],
        values=np.where(no_refit[:, None, None], np.nan, along.values),
        bundled=along.bundled,
        hidden=adjusting_terms(fit)[fit.encoder.column_terms[along.curves]],
        outputs=[output_title(fit, output) for output in range(fit.n_outputs)],
        deviance_explained=solution.deviance_explained,
        l1_norm=np.where(no_refit, np.nan, norms),
        converged=fit.solution.converged,
    )


def rule_marks(summary: ModelSummary, gamma: float | None = None) -> dict[str, RuleMark]:
    """Return each rule's mark. The label names the rule's γ if that differs from the figure's `gamma`."""
    fit, marks = summary.fit, {}
    for rule, index in summary.chosen.items():
        chosen_gamma = fit.gammas[index.gamma]
        of_gamma = "" if gamma in (None, chosen_gamma) else f" (γ = {chosen_gamma:g})"
        marks[rule] = RuleMark(index.lam, f"lambda_{rule} = {format_number(fit.lambdas[index.lam])}{of_gamma}")
    return marks


def curve_view(summary: ModelSummary, gamma: float) -> CurveView | None:
    """Return the cross-validation curve at this γ, or None if there is none."""
    if summary.validation is None or gamma not in summary.fit.gammas:
        return None
    return _curve_view(summary, summary.validation.best, summary.fit.gammas.index(gamma), f"γ = {gamma:g}")


def search_curves(summary: ModelSummary) -> dict[str, list[CurveView]]:
    """Return the curves of the searches over l1_ratio and over γ, by the title of each search."""
    validation = summary.validation
    assert validation
    searches: dict[str, list[CurveView]] = {}
    best = validation.best
    relaxed = len(validation.best.gammas) > 1
    if len(validation.curves) > 1 or not relaxed:
        views = searches["Search over l1_ratio"] = []
        for curve in validation.curves:
            row = int(curve.losses(Metric(validation.metric).higher_is_better).min(axis=1).argmin())
            row = summary.chosen["min"].gamma if curve is best else row
            views.append(_curve_view(summary, curve, row, f"l1_ratio = {curve.l1_ratio:g}"))
    if relaxed:
        heading = f"Search over γ, from the refit (0) to the penalized fit (1), at l1_ratio = {best.l1_ratio:g}"
        searches[heading] = [_curve_view(summary, best, row, f"γ = {gamma:g}") for row, gamma in enumerate(best.gammas)]
    return searches


def points_to_show(values: Floats, curve: CurveView | None, marked: dict[str, RuleMark]) -> int:
    """Return how many grid points to draw, so that an overfitted tail does not flatten the rest."""
    total = len(values)
    if curve is None:
        return total
    last = max(mark.point for mark in marked.values())
    sizes = np.nan_to_num(np.abs(values)).max(axis=(1, 2), initial=0)
    useful = curve.eligible & (np.abs(curve.mean - curve.best) <= curve.relevant_range)
    if largest := sizes[: last + 1].max():
        useful &= sizes <= MAX_GROWTH * largest
    minimum = last + 1 + max(MIN_POINTS_AFTER_BEST, round(MIN_FRACTION_AFTER_BEST * last))
    count = minimum + int(np.append(useful[minimum:], False).argmin())
    return count if count < SHOW_ALL_FRACTION * total else total


def _curve_view(summary: ModelSummary, curve: CvCurve, row: int, name: str) -> CurveView:
    assert summary.validation
    metric = Metric(summary.validation.metric)
    winner = summary.validation.best
    index = summary.chosen["min"]
    best, se = winner.mean.item(index), winner.se.item(index)
    return CurveView(
        name=name,
        scored=summary.scored,
        label=metric.label,
        lambdas=curve.lambdas,
        mean=curve.mean[row],
        se=curve.se[row],
        eligible=curve.eligible[row],
        best=best,
        threshold=best - se if metric.higher_is_better else best + se,
        is_winner=curve is winner and row == index.gamma,
    )
