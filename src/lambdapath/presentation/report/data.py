"""The JSON that the report's scripts display, kept small enough to send by email.

Each step of the λ slider has a record of the model there. Arrays are packed in base64, and values that recur are stored
once. If the file would still be too large, steps and columns are left out, and the page says so.
"""

import base64
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lambdapath._support.types import Ints
from lambdapath._support.vectors import sorted_distinct
from lambdapath.presentation.effects import (
    EffectEntry,
    EffectItem,
    EffectList,
    adjusting_terms,
    ranked_terms,
    unpenalized_terms,
)
from lambdapath.presentation.explanation import Explanation
from lambdapath.presentation.formatting import COLOURS, capitalized, counted, format_percent, output_title, weight_name
from lambdapath.presentation.genome import GenomeAxis, effect_allele, variant_columns
from lambdapath.presentation.panels import (
    EffectPanel,
    effect_range,
    interaction_panel,
    lines_panel,
    straight_lines,
    variable_panel,
)
from lambdapath.presentation.paths import (
    LOG_SCALE_RATIO,
    CoefficientCurves,
    PathEvents,
    curve_view,
    path_view,
    points_to_show,
    rule_marks,
)
from lambdapath.presentation.summary import ModelSummary
from lambdapath.presentation.tables import indicator_rows
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit
from lambdapath.results.term_effects import MainEffect

MAX_BYTES = 4_500_000  # This leaves space under 5 MB for the scripts and an assessment.
MAX_COLUMNS = 40_000
MIN_COLUMNS = 4_000  # Of more columns than the maximum, the page keeps at least this many.
BYTES_PER_COLUMN, BYTES_PER_COEFFICIENT = 60, 11  # These are typical sizes in the file.
MAX_COEFFICIENTS = 120_000  # This limit on one step ensures that a few steps always fit.
MAX_EVENTS = 2_000

# Only this many plain numeric variables are charted. The scripts list the rest from their coefficients.
MAX_CHARTED = 24
MAX_ITEMS = 20_000

DIGITS = 8  # JSON numbers then lose no more than the single precision of `packed` does.


FindingsWriter = Callable[[FittedModel, list[EffectList]], str]  # gives a model's findings as HTML


def page_data(
    summary: ModelSummary, start: FittedModel, events: PathEvents, findings: FindingsWriter
) -> tuple[str, list[str]]:
    """Return the data as JSON, and sentences that say what had to be left out."""
    fit = summary.fit
    kept = _kept_columns(fit)
    gammas = sorted({1.0, start.gamma, *(fit.gammas[index.gamma] for index in summary.chosen.values())})
    data = {
        "scale": Explanation(summary, start).scale(),
        "ratioName": fit.family._ratio_name,
        "hasIntercept": fit.family._has_intercept,
        "outputNoun": "response" if fit.schema.classes is None else "class",
        "weightName": weight_name(fit),
        "colours": COLOURS,
        "logScaleRatio": LOG_SCALE_RATIO,
        "outputs": [output_title(fit, output) for output in range(fit.n_outputs)],
        "lambdas": fit.lambdas.tolist(),
        "unconverged": np.flatnonzero(~fit.solution.converged).tolist(),
        "columns": _columns(fit, kept, events),
        "genome": _genome(fit, kept) if fit.schema.variants else None,
        "blends": [_scores_at_gamma(summary, gamma) for gamma in gammas],
        "rules": [
            {"name": f"lambda_{rule}", "point": index.lam, "gamma": fit.gammas[index.gamma]}
            for rule, index in summary.chosen.items()
        ],
        "start": {"lambda": start.lam, "gamma": start.gamma},
        "events": events.table().head(MAX_EVENTS).to_dict("records"),
    }
    steps = SliderSteps(summary, kept, findings)
    needed, others = _slider_models(summary, start, gammas)
    records = [steps.at(model) for model in needed]
    size = json_size(data) + json_size(records)
    largest_step = 0  # The next step is assumed to add as many bytes as any so far.
    for model in others:
        before = size + steps.shared_size
        if before + max(largest_step, json_size(records[-1])) > MAX_BYTES:
            break
        records.append(steps.at(model))
        size += json_size(records[-1])
        largest_step = max(largest_step, size + steps.shared_size - before)
    data["steps"] = sorted(records, key=lambda record: -record["lambda"])
    data |= {"shared": list(steps.shared.indices), "variables": steps.variables}

    omissions = []
    if len(records) < (total := len(needed) + len(others)):
        omissions.append(f"To keep the file small, it holds the model at {len(records)} of the path's {total} points.")
    if len(kept) < fit.encoder.width:
        omissions.append(
            f"Its tables and charts have the {len(kept):,} of {fit.encoder.width:,} columns that grow largest."
        )
    if steps.omits_items:
        omissions.append("Of a variable with very many levels, it lists those with the largest effects.")
    if len(events.events) > MAX_EVENTS:
        omissions.append(f"It lists the first {MAX_EVENTS:,} of {len(events.events):,} entries and exits.")
    return as_json(data), omissions


def _kept_columns(fit: Fit) -> Ints:
    """Return the columns to include: all of them, or if there are too many, those that grow largest."""
    solution, limit = fit.solution, MAX_COLUMNS
    if np.count_nonzero(solution.coefs[-1]) > MAX_COEFFICIENTS:
        limit = min(limit, MAX_COEFFICIENTS // fit.n_outputs)
    if fit.encoder.width <= limit:
        return np.arange(fit.encoder.width)
    peaks, costs = np.zeros(fit.encoder.width), np.full(fit.encoder.width, BYTES_PER_COLUMN)
    peaks[solution.columns] = np.abs(solution.coefs).max(axis=(0, 1)) * fit.deviations[solution.columns]
    peaks[~fit.penalized] = np.inf
    costs[solution.columns] += BYTES_PER_COEFFICIENT * np.count_nonzero(solution.coefs, axis=(0, 1))
    order = np.argsort(-peaks, kind="stable")
    # The page cannot have every column anyway, so it gives up the smallest of them before it gives up steps.
    affordable = max(int(costs[order].cumsum().searchsorted(MAX_BYTES)), MIN_COLUMNS)
    return np.sort(order[: min(limit, affordable)])


def _genome(fit: Fit, kept: Ints) -> dict[str, Any]:
    axis = GenomeAxis.of(fit)
    variants, in_x = variant_columns(fit, kept)
    places, alleles = np.full(len(kept), np.nan), np.full(len(kept), "", object)
    # A saved model knows only the variants that are on its path.
    known = np.isin(kept[variants], fit.solution.columns)
    places[variants[known]] = axis.locate(in_x[known])[0]
    alleles[variants[known]] = [effect_allele(fit, j) for j in in_x[known].tolist()]
    return {
        "names": axis.labels if axis.has_positions else [],
        "starts": axis.starts.tolist(),
        "ends": axis.ends.tolist(),
        "places": packed(places),
        "alleles": alleles.tolist(),
    }


def _columns(fit: Fit, kept: Ints, events: PathEvents) -> dict[str, Any]:
    encoder = fit.encoder
    curves = CoefficientCurves(fit)
    rows = indicator_rows(fit)
    terms = encoder.column_terms[kept]
    return {
        "names": [encoder.name(column) for column in kept.tolist()],
        "deviations": packed(fit.deviations[kept], "<f8"),
        "entered": _entries(fit, kept, events, curves),
        "rows": None if rows is None else packed(rows[kept], "<f8"),
        "termOf": packed(terms, "<i4"),
        "curved": np.flatnonzero(encoder.curved_columns[kept]).tolist(),
        "unpenalized": np.flatnonzero(~fit.penalized[kept]).tolist(),
        "adjusting": np.flatnonzero(adjusting_terms(fit)).tolist(),
        "codedNames": {term: encoder.term_name(term) for term in encoder.spans_by_term},
        # Each term has its name, and whether it has several columns.
        "terms": {term: [curves.name(k), bool(curves.is_bundled[k])] for k, term in curves.terms.items()},
    }


def _entries(fit: Fit, kept: Ints, events: PathEvents, curves: CoefficientCurves) -> list[list[str]]:
    """Return, for each output, the kept columns that ever enter it and the λ at which they do.

    An event is that of a whole term, or of a column in any output. So the parts of those are read from the grid.
    """
    solution, exact = fit.solution, events.entered()
    is_part = curves.is_bundled[curves.of_column] | (fit.n_outputs > 1)
    found = []
    for nonzero in (solution.coefs != 0).transpose(1, 0, 2):
        on_grid = np.full(fit.encoder.width, np.nan)
        firsts = np.append(np.inf, fit.lambdas[1:])[nonzero.argmax(axis=0)]
        on_grid[solution.columns] = np.where(nonzero.any(axis=0), firsts, np.nan)
        entered = np.where(is_part, on_grid, exact)[kept]
        columns = np.flatnonzero(~np.isnan(entered))
        found.append([packed(columns, "<i4"), packed(entered[columns])])
    return found


def _scores_at_gamma(summary: ModelSummary, gamma: float) -> dict[str, Any]:
    """Return the cross-validation curve at one γ, and how much of the path to show at first."""
    curve = curve_view(summary, gamma)
    if curve is None:
        return {"gamma": gamma, "curve": None, "shownPoints": len(summary.fit.lambdas)}
    return {
        "gamma": gamma,
        "shownPoints": points_to_show(path_view(summary.fit, gamma).drawn, curve, rule_marks(summary)),
        "curve": {
            "label": f"{curve.scored.capitalize()} {curve.label}",
            "mean": json_numbers(curve.mean),
            "se": json_numbers(curve.se),
            "eligible": curve.eligible.tolist(),
            "threshold": json_number(curve.threshold),
            "limits": json_numbers(curve.limits),
        },
    }


def _slider_models(
    summary: ModelSummary, start: FittedModel, gammas: list[float]
) -> tuple[list[FittedModel], list[FittedModel]]:
    """Return the models that the page needs, and the optional ones.

    The optional ones are ordered so that any first few of them are spread evenly along the path.
    """
    fit = summary.fit
    wanted = {(fit.gammas[index.gamma], index.lam) for index in summary.chosen.values()}
    wanted |= {(gamma, 0) for gamma in gammas}
    needed = [start]
    others: list[FittedModel] = []
    blends = {gamma: fit.blend(gamma) for gamma in gammas}
    last = len(fit.lambdas) - 1
    # The last point comes first. The rest are ordered by k & -k, the largest power of two that divides k.
    for k in sorted(range(last + 1), key=lambda k: (k < last, -(k & -k))):
        for gamma, blend in blends.items():
            has_no_refit = fit.solution.converged[k] and not blend.converged[k]
            if not has_no_refit and (gamma, k) != (start.gamma, start.index):
                (needed if (gamma, k) in wanted else others).append(FittedModel.of(fit, blend[k], gamma, k))
    return needed, others


class SliderSteps:
    """The records of the slider's steps. Columns are numbered by their position among the `kept` ones."""

    def __init__(self, summary: ModelSummary, kept: Ints, findings: FindingsWriter) -> None:
        self._findings = findings
        self._summary = summary
        self._fit = summary.fit
        self._kept = kept
        self._curves = CoefficientCurves(summary.fit)
        self._is_unpenalized = unpenalized_terms(summary.fit)[0]
        self.shared = SharedValues()
        self.variables: dict[int, dict[str, Any]] = {}
        self.omits_items = False
        self._variables_size = 0

    @property
    def shared_size(self) -> int:
        """The size in bytes of the shared data that the steps refer to."""
        return self.shared.size + self._variables_size

    def at(self, model: FittedModel) -> dict[str, Any]:
        fit = self._fit
        explanation = Explanation(self._summary, model)
        lists = [EffectList(fit, model, output) for output in range(fit.n_outputs)]
        lines = set(straight_lines(lists, ranked_terms(lists).tolist()))
        counts = f"The model has {counted(len(model.solution.columns), 'nonzero column')}"
        if fit.n_outputs > 1:
            counts += f" over all {'responses' if fit.schema.classes is None else 'classes'}"
        counts += f", from {counted(len(model.variables), 'variable')}."
        if model.gamma == 1:
            explained = max(model.solution.deviance_explained[0], 0)
            counts += f" It explains {format_percent(explained)} of the training deviance."
        paragraphs = [explanation.choice(), counts, *explanation.remarks()]
        return {
            "lambda": model.lam,
            "gamma": model.gamma,
            "point": model.index,
            "description": explanation.describe_lambda(),
            "paragraphs": list(map(self.shared.add, paragraphs)),
            "findings": self.shared.add(self._findings(model, lists)),
            "outputs": [self._output_record(model, listed, lines, explanation) for listed in lists],
        }

    def _output_record(
        self, model: FittedModel, listed: EffectList, lines: set[int], explanation: Explanation
    ) -> dict[str, Any]:
        fit = self._fit
        coefs, columns = listed.effects.coefs, model.solution.columns
        standardized = coefs[self._kept] * fit.deviations[self._kept]
        nonzero = np.flatnonzero(standardized)
        n_curves = len(sorted_distinct(self._curves.of_column[columns[coefs[columns] != 0]]))
        sentences = [explanation.intercept(listed)]
        if n_curves != len(columns):
            shared = ", since a term's columns share one" if n_curves < np.count_nonzero(coefs) else ""
            sentences.insert(0, f"The chart counts {counted(n_curves, 'nonzero curve')}{shared}.")
        ranked = ranked_terms([listed])
        is_coded = np.isin(ranked, list(listed.effects.coded))
        terms = ranked[is_coded | ((~is_coded).cumsum() <= MAX_CHARTED)].tolist()
        panels = self._panels(listed, terms, [term for term in terms if term in lines])
        return {
            "intercept": json_number(listed.effects.intercept),
            "base": json_number(listed.effects.base),
            "words": self.shared.add(" ".join(sentences)),
            "nEffects": len(listed.terms),
            "nCurves": n_curves,
            "columns": self.shared.add_integers(nonzero),
            "standardized": packed(standardized[nonzero]),
            "entries": [self._entry(term, listed.entry(term)) for term in listed.effects.coded],
            "range": json_numbers(effect_range(fit, panels)),
            "panels": [
                [self.shared.add(_layout(panel)), packed([*panel.values.flat, *panel.missing])] for panel in panels
            ],
        }

    def _panels(self, listed: EffectList, terms: list[int], lines: list[int]) -> list[EffectPanel]:
        """Return the terms' panels in order. That of the straight lines takes the place of the largest one."""
        fit, panels = self._fit, []
        for term in terms:
            if term >= fit.schema.n_variables:
                panels.append(interaction_panel(fit, listed.effects, term))
            elif term not in lines:
                panels.append(variable_panel(fit, [listed], term))
            elif term == lines[0]:
                panels.append(lines_panel(fit, [listed], lines))
        return panels

    def _entry(self, term: int, entry: EffectEntry) -> list[Any]:
        """Return a term's index, size, item labels and item values."""
        items, effect = entry.items, entry.effect
        if len(items) > MAX_ITEMS:
            items = sorted(items, key=lambda item: (not item.is_base, -abs(item.value)))[:MAX_ITEMS]
            self.omits_items = True
        labels = self.shared.add_integers([self.shared.add(_item_label(item)) for item in items])
        if term not in self.variables:
            is_sorted = isinstance(effect, MainEffect) and not (effect.bins.n_ranges or effect.bins.variable.ranked)
            self.variables[term] = {
                "name": entry.name,
                "sorted": is_sorted,
                "unpenalized": bool(self._is_unpenalized[term]),
            }
            self._variables_size += json_size({term: self.variables[term]})
        return [term, json_number(entry.size), labels, packed([item.value for item in items])]


def _layout(panel: EffectPanel) -> str:
    """Return everything about a panel except its values. It seldom changes from step to step, and so is stored once."""
    histogram = panel.histogram
    return as_json(
        {
            "title": panel.title,
            "caption": " ".join([f"{capitalized(panel.against)}.", *panel.notes]),
            "series": panel.series,
            "x": None if panel.x is None else packed(panel.x, "<f8"),
            "histogram": histogram and [histogram.low, histogram.high, histogram.shares],
            "labels": panel.labels,
            "ranges": panel.ranges,
            "shares": None if panel.shares is None else [json_number(share, 4) for share in panel.shares],
        }
    )


def _item_label(item: EffectItem) -> tuple[Any, ...]:
    """Return everything about an item except its value, which changes from step to step."""
    return item.label, item.per, json_number(item.rows), int(item.is_base)


def as_json(value: Any) -> str:
    """Return compact JSON that is safe inside a script element, whatever text it holds."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).replace("<", r"\u003c")


def json_size(value: Any) -> int:
    return len(as_json(value).encode())


def json_number(value: float, digits: int = DIGITS) -> float | None:
    """Round a number for JSON. NaN and infinity, which JSON lacks, become None."""
    if not math.isfinite(value):
        return None
    return int(value) if value % 1 == 0 and abs(value) < 2**53 else float(f"{value:.{digits}g}")


def json_numbers(values: Any) -> list[float | None]:
    return [json_number(value) for value in np.asarray(values, float).tolist()]


def packed(values: Any, dtype: str = "<f4") -> str:
    """Encode an array as base64, which the scripts read into a typed array."""
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()


class SharedValues:
    """A store of values that recur between steps. Each is kept once, and referred to by its index."""

    def __init__(self) -> None:
        self.indices: dict[Any, int] = {}
        self.size = 0

    def add(self, value: Any) -> int:
        if value not in self.indices:
            self.indices[value] = len(self.indices)
            self.size += json_size(value) + 1
        return self.indices[value]

    def add_integers(self, values: Any) -> int:
        return self.add(packed(values, "<i4"))
