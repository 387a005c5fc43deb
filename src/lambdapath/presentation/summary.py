"""The summary that a result prints as, and the sentences about a fit that the explanation and the report reuse."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from lambdapath._support.types import Ints
from lambdapath._support.vectors import format_list
from lambdapath.presentation.effects import term_shapes
from lambdapath.presentation.formatting import (
    align_table,
    counted,
    format_number,
    format_percent,
    html_paragraph,
    html_table,
    html_text,
    list_names,
    model_name,
    printable,
    role_name,
)
from lambdapath.problem.solution import StopReason
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit, GridIndex, Validation
from lambdapath.results.term_effects import Shape
from lambdapath.selection.metrics import Metric
from lambdapath.selection.rules import RULES
from lambdapath.selection.search import EMPTY_MARGIN

SHOWN_POINTS = 6
SCORE_DIGITS = 5  # The two rules' scores are often close, so they get an extra digit.
BALANCE_TOL = 0.01  # A fitted total within this share of the observed one goes unremarked.
FAR_OFF_BALANCE = 1.25
NOTABLE_STOPS = [reason.value for reason in (StopReason.PAST_THE_BEST, StopReason.DIVERGED, StopReason.FOLD_DIVERGED)]
TRY_SMALLER = "A smaller one might do better."
HARMLESS_SD = (0.1, 10.0)  # If sd(y) is in this range, the units of y hardly change an elastic net.


@dataclass(frozen=True)
class ModelSummary:
    """A fit, its cross-validation if it has one, and the grid points that the rules for λ chose.

    `chosen` maps a rule's name to its grid point. If several rules chose one point, the text names the first. After
    cross-validation it always includes "min" and "1se".
    """

    fit: Fit
    validation: Validation | None
    chosen: dict[str, GridIndex]
    balance: Callable[[FittedModel], float]  # `Resolver.balance`

    @property
    def scored(self) -> str:
        """The adjective for the scores of the search."""
        return "held-out" if self.validation and self.validation.holdout else "cross-validated"

    @property
    def is_best_at_end(self) -> bool:
        """Whether the best λ is the last of the caller's own grid, which is never extended."""
        return self.fit.stop_reason == StopReason.BEST_AT_END.value

    def text(self) -> str:
        before, table, after = self._parts()
        return "\n".join(map(printable, [*before, *align_table(table), *after]))

    def html(self) -> str:
        (title, *details), table, after = self._parts()
        heading = f"<p><b>{html_text(title)}</b><br>{'<br>'.join(map(html_text, details))}</p>"
        return "\n".join([heading, html_table(table), html_paragraph(" ".join(after))])

    def choice(self, model: FittedModel) -> list[str]:
        """Return sentences on which rule chose this model, if any, and on how it scored against the best."""
        sentences = self._rule_sentence(model)
        if self.validation is None:
            return [*sentences, "This result has no cross-validated score. To get one, use cv_path."]
        curve, best = self.validation.best, self.chosen["min"]
        index = self._grid_index(model)
        label = Metric(self.validation.metric).label
        of_gamma = f" and γ = {curve.gammas[best.gamma]:g}" if len(curve.gammas) > 1 else ""
        of_best = f"{format_number(curve.mean[best])}, at λ = {format_number(curve.lambdas[best.lam])}{of_gamma}"
        if index is None:
            tried = "scored" if self.validation.holdout else "cross-validated"
            sentences.append(f"This point was not {tried}. The best {label} is {of_best}.")
        elif not curve.eligible[index]:
            sentences.append(
                "This point could not be selected: some fit here did not converge, or has no finite score. "
                f"The best {label} is {of_best}."
            )
        else:
            score = f"{format_number(curve.mean[index])}, with a standard error of {format_number(curve.se[index])}"
            sentences.append(f"The {self.scored} {label} here is {score}.")
            if index != best:
                errors = self._standard_errors_from_best(index)
                lead = f", which is better by {self._describe_errors(errors)}" if 0 < errors < np.inf else ""
                sentences.append(f"The best is {of_best}{lead}.")
            sentences += self._gain_sentence(index)
        if index == best and best.lam == len(curve.lambdas) - 1 and curve.lambdas[-1] > 0:
            sentences.append("This is the grid's smallest λ, so a smaller one might do better.")
        return sentences + self.warnings() + self.advice()

    def rules_for(self, model: FittedModel) -> list[str]:
        """Return the names of the rules that chose this model."""
        return [name for name, choice in self.chosen.items() if choice == self._grid_index(model)]

    def scored_index(self, model: FittedModel) -> GridIndex | None:
        """Return this model's point in the search, if it has a usable score there."""
        index = self._grid_index(model)
        return index if self.validation and index is not None and self.validation.best.eligible[index] else None

    def baseline(self) -> tuple[float, bool]:
        """Return the score at the first λ, or NaN if it has none, and whether it stands for the empty model."""
        assert self.validation
        curve, metric = self.validation.best, Metric(self.validation.metric)
        # A fold may have one tiny coefficient there. That can rank or classify rows well, unlike the empty model.
        is_empty = self._starts_empty and not (metric.compares_rows or metric.name == "error_rate")
        return curve.mean.item(-1, 0) if curve.eligible[-1, 0] else np.nan, is_empty

    @property
    def _starts_empty(self) -> bool:
        """Whether the first λ stands for the empty model. Under a concave penalty, the folds need a margin for that."""
        fit = self.fit
        return self._is_empty(0) and (fit.penalty._is_convex or fit.lambdas[0] >= EMPTY_MARGIN * fit.lambda_max)

    @property
    def has_no_clear_gain(self) -> bool:
        """Whether the path starts empty, and no λ beat that by more than one standard error."""
        if self.validation is None or not self._starts_empty or self._is_empty(-1):
            return False
        start = GridIndex(len(self.fit.gammas) - 1, 0)
        return self._is_empty(self.chosen["min"].lam) or self._standard_errors_from_best(start) <= 1

    def warnings(self) -> list[str]:
        """Return a warning if the penalized columns do not clearly improve the cross-validated score."""
        if self.validation is None or not self._starts_empty or self._is_empty(-1):
            return []
        if self._is_empty(self.chosen["min"].lam):
            return [f"No λ beat {self._empty_name}."]
        if self.has_no_clear_gain:
            return [f"No λ beat {self._empty_name} by more than one standard error of the {self._paired} differences."]
        if not self._is_empty(self.chosen["1se"].lam):
            return []
        errors = self._standard_errors_from_best(GridIndex(len(self.fit.gammas) - 1, 0))
        clearly = f", although lambda_min beats it by {self._describe_errors(errors)}" if errors < np.inf else ""
        return [f"The one-standard-error rule gives {self._empty_name}{clearly}."]

    def advice(self) -> list[str]:
        """Say when to prefer lambda_min and when lambda_1se, if they differ."""
        if self.validation is None or self.chosen["min"] == self.chosen["1se"]:
            return []
        simpler = "more strongly shrunk" if self.fit.settings.l1_ratio == 0 else "simpler"
        return [f"Prefer lambda_min for prediction, and lambda_1se for a {simpler} model at some cost in accuracy."]

    def _parts(self) -> tuple[list[str], list[list[str]], list[str]]:
        """Return the lines above the table, the table with its header first, and the lines below it."""
        fit = self.fit
        size = f"{counted(fit.settings.n_rows, 'row')}, {counted(fit.encoder.width, 'column')}, {len(fit.lambdas):,} λ"
        before = [f"{model_name(fit)} path, {fit.family.name} family: {size}"]
        before += [*describe_roles(fit), *describe_covariates(fit), *describe_missing(fit), *describe_terms(fit)]
        after = [
            describe_certificate(fit),
            *fit.family._describe_settings("exposure" in fit.schema.roles),
            *describe_units(fit),
        ]
        if self.validation is None:
            return before, _path_table(fit), [f"Stopped: {fit.stop_reason}.", *after]
        default = f"Unless told otherwise, methods use lambda_{self.validation.rule}."
        before.append(describe_folds(self))
        if fit.stop_reason in NOTABLE_STOPS:
            before.append(f"{fit.stop_reason[0].upper()}{fit.stop_reason[1:]}.")
        at_end = [f"The best λ is the smallest of those given. {TRY_SMALLER}"] if self.is_best_at_end else []
        if fit.balance is not None:
            at_end += describe_balance(fit.balance.item(self.chosen[self.validation.rule]))
        return before, _rule_table(self), [default, *at_end, *self.warnings(), *self.advice(), *after]

    @property
    def _paired(self) -> str:
        """Whose differences the paired standard errors come from."""
        holdout = self.validation and self.validation.holdout
        return "folds'" if not holdout else "held-out parts'" if holdout.n_parts else "held-out rows'"

    def _describe_errors(self, count: float) -> str:
        return f"{format_number(count, 2)} standard errors of the {self._paired} paired differences"

    def _standard_errors_from_best(self, index: GridIndex) -> float:
        """Return how far a point's score is from the best, in paired standard errors, or NaN if unknown."""
        assert self.validation
        curve = self.validation.best
        behind, se = abs(curve.mean.item(index) - curve.mean.item(self.chosen["min"])), curve.paired_se.item(index)
        return behind / se if se else (np.inf if behind else 0.0)

    def _grid_index(self, model: FittedModel) -> GridIndex | None:
        if model.index is None or model.gamma not in self.fit.gammas:
            return None
        return GridIndex(self.fit.gammas.index(model.gamma), model.index)

    def _rule_sentence(self, model: FittedModel) -> list[str]:
        for name in self.rules_for(model):
            return [f"The {RULES[name].title} chose this λ: {RULES[name].reason.format(scored=self.scored)}."]
        for name, choice in self.chosen.items():
            if choice.lam == model.index:
                return [f"The {RULES[name].title} chose this λ, but with γ = {self.fit.gammas[choice.gamma]:g}."]
        return []

    def _gain_sentence(self, index: GridIndex) -> list[str]:
        """Say how much of the best model's gain over the empty model this point gives up.

        The gain is a fairer scale than the score itself, most of which is often noise that no model can explain.
        """
        assert self.validation
        curve, best = self.validation.best, self.chosen["min"]
        first, is_empty = self.baseline()
        gain = curve.mean[best] - first
        if np.isnan(first) or not gain or index.lam == 0:
            return []
        baseline = self._empty_name if is_empty else "the grid's strongest penalty"
        score = format_number(first)
        if index == best:
            return [f"That of {baseline} is {score}."]
        share = (curve.mean[best] - curve.mean[index]) / gain
        if share > 1:
            return [f"This λ does worse than {baseline}, which scores {score}."]
        return [
            f"This λ gives up {format_percent(share)} of what the best gains over {baseline}, which scores {score}."
        ]

    def _is_empty(self, index: int) -> bool:
        """Return whether every penalized coefficient is zero at this position on the grid."""
        solution = self.fit.solution
        return not np.any(solution.coefs[index][:, self.fit.penalized[solution.columns]])

    @property
    def _empty_name(self) -> str:
        return "the model of the unpenalized columns alone" if self.fit.solution.coefs[0].any() else "the empty model"


def describe_balance(ratio: float) -> list[str]:
    """Say if the predictions for the training rows do not add up to their observed total."""
    if not abs(ratio - 1) > BALANCE_TOL:
        return []
    size = f"{format_percent(abs(ratio - 1))} {'more' if ratio > 1 else 'less'}"
    sentence = f"The model is off balance: on the training rows, it predicts {size} than the observed total."
    if ratio > FAR_OFF_BALANCE:
        sentence += " A few rows with extreme predictions can cause that, so look at the largest before rescaling any."
    return [sentence]


def describe_roles(fit: Fit) -> list[str]:
    """Name the response, exposure, offset, weights, strata and classes."""
    schema, parts = fit.schema, []
    if names := schema.roles["y"]:
        parts.append(f"Response: {list_names(names)}.")
    for role in ("exposure", "offset", "weights", "strata"):
        if role in schema.roles:
            parts.append(f"{role.capitalize()}: {role_name(fit, role) if schema.roles[role] else 'as given'}.")
    lines = [" ".join(parts)] if parts else []
    return lines + describe_event(fit)


def describe_event(fit: Fit) -> list[str]:
    """Say how y's classes or statuses were read, including what the command line was told is an event."""
    if outcome := fit.family._describe_outcome(fit.schema.y_labels):
        return [outcome]
    if not (statuses := fit.schema.codebook.events):
        return []
    is_counted = fit.family._predicts_survival and "weights" not in fit.schema.roles
    count = f", in {counted(fit.null.n_observations, 'training row')}" if is_counted else ""
    return [f"Event: {' or '.join(statuses)}{count}."]


def describe_covariates(fit: Fit) -> list[str]:
    """Name the covariates, and count the people who were matched and left out."""
    schema, lines = fit.schema, []
    if schema.covariates:
        in_covariates = fit.encoder.column_terms < len(schema.covariates)
        penalized = fit.encoder.column_terms[in_covariates & fit.penalized & ~fit.encoder.marks_missing]
        is_penalized = np.isin(np.arange(len(schema.covariates)), penalized)
        kinds = {"Unpenalized": ~is_penalized, "Penalized": is_penalized}
        named = {kind: list(compress(schema.covariates, mask)) for kind, mask in kinds.items()}
        lines.append(" ".join(f"{kind} covariates: {list_names(names)}." for kind, names in named.items() if names))
    if schema.unmatched:
        places = zip(schema.unmatched, ("genotypes", "covariates"), strict=True)
        left_out = " and ".join(f"{count:,} only in the {place}" for count, place in places if count)
        lines.append(f"People: matched by ID, leaving out {left_out}." if left_out else "People: all matched by ID.")
    return lines


def describe_missing(*fits: Fit) -> list[str]:
    """Count the rows that were dropped and imputed, as a range if the fits differ."""
    counts = {
        "dropped": [fit.settings.n_dropped or 0 for fit in fits],
        "with imputed values": [fit.settings.n_filled or 0 for fit in fits],
    }
    parts = []
    for fate, rows in counts.items():
        if max(rows):
            least = f"{min(rows):,} to " if min(rows) < max(rows) else ""
            parts.append(f"{least}{counted(max(rows), 'row')} {fate}")
    return [f"Missing values: {', and '.join(parts)}."] if parts else []


def describe_terms(fit: Fit) -> list[str]:
    shapes = term_shapes(fit)
    kinds = {
        "Steps": [term for term, shape in shapes.items() if shape in (Shape.BANDS, Shape.RANKS)],
        "Smooths": [term for term, shape in shapes.items() if shape is Shape.CURVE],
        "Interactions": list(fit.encoder.as_given.interactions_by_term),
    }
    name = fit.encoder.term_name
    lines = [f"{kind}: {list_names([name(term) for term in terms])}." for kind, terms in kinds.items() if terms]
    if fit.encoder.finds_pairs:
        lines.append(f"Interactions found: {', '.join(fit.encoder.found_names) or 'none'}.")
    if banded := [basis.name for basis in fit.encoder.bases if len(getattr(basis, "band_knots", ()))]:
        remedy = "To keep them continuous, use named pairs only."
        lines.append(f"Smooths that interact in bands, and so may jump: {list_names(banded)}. {remedy}")
    return lines


def describe_folds(summary: ModelSummary) -> str:
    validation = summary.validation
    assert validation
    text = f"Cross-validated on {counted(len(validation.fold_scores), 'fold')}."
    if holdout := validation.holdout:
        parts = f", with standard errors from {holdout.n_parts} parts of them" if holdout.n_parts else ""
        text = f"Scored on a hold-out of {counted(holdout.n_rows, 'row')}{parts}, and then fitted on all rows."
    if "forward" in (roles := summary.fit.schema.roles):
        order = f"By {role_name(summary.fit, 'forward') if roles['forward'] else 'time'}, "
        text += f" {order}{'those are the latest rows' if holdout else 'each was predicted from earlier rows only'}."
        if roles["forward"] and roles["forward"][0] not in summary.fit.schema.positions:
            text += " The date is not used as a predictor."
    if len(validation.curves) > 1:
        l1_ratios = ", ".join(f"{curve.l1_ratio:g}" for curve in validation.curves)
        text += f" l1_ratio={validation.best.l1_ratio:g} was the best of {l1_ratios}."
    if validation.pair_folds and not holdout:
        n_folds = len(validation.fold_scores)
        unsure = [f"{pair} in {count}" for pair, count in validation.pair_folds.items() if count < n_folds]
        found = f"Of the {n_folds} folds, only some found these pairs: {', '.join(unsure)}."
        text += f" {found if unsure else 'Each found the pairs above.'}"
    return text


def describe_searches(summaries: dict[Any, ModelSummary], failures: dict[Any, str]) -> str:
    """Summarize the separate searches of several responses, with a line for each."""
    first = next(iter(summaries.values()))
    assert first.validation
    rule, label = first.validation.rule, Metric(first.validation.metric).label
    rows = [["", "rows", f"lambda_{rule}", f"{first.scored} {label}", "se", "nonzero"]]
    for name, summary in summaries.items():
        assert summary.validation
        curve, index = summary.validation.best, summary.chosen[rule]
        scores = format_number(curve.mean[index], SCORE_DIGITS), format_number(curve.se[index])
        size, lam = f"{curve.n_nonzero[index.lam]:,}", format_number(curve.lambdas[index.lam])
        rows.append([str(name), f"{summary.fit.settings.n_rows:,}", lam, *scores, size])
    lines = [
        f"Separate searches for {counted(len(summaries), 'response')}, {first.fit.family.name} family",
        *describe_covariates(first.fit),
        *describe_missing(*(summary.fit for summary in summaries.values())),
        *align_table(rows),
    ]
    if at_end := [name for name, summary in summaries.items() if summary.is_best_at_end]:
        lines.append(f"For {format_list(at_end)}, the best λ is the smallest of those given. {TRY_SMALLER}")
    if unconverged := [name for name, summary in summaries.items() if not summary.fit.solution.converged.all()]:
        lines.append(f"Some λ did NOT converge for {format_list(unconverged)}.")
    else:
        lines.append(f"{_certified(first.fit)} (tol {first.fit.settings.tol:g}).")
    if first.fit.family._quantile_level:
        lines.append("The certificates are for the smoothed pinball loss.")
    if failures:
        lines.append(f"Not fitted: {format_list(list(failures))}.")
    return "\n".join(map(printable, lines))


def describe_certificate(fit: Fit) -> str:
    n_unconverged = np.count_nonzero(~fit.solution.converged)
    status = f"{n_unconverged} of {len(fit.lambdas)} λ did NOT converge" if n_unconverged else _certified(fit)
    return f"{status}: the worst KKT violation is {fit.solution.kkt.max():.1e} (tol {fit.settings.tol:g})."


def describe_units(fit: Fit) -> list[str]:
    """Say how the units of y affect the fit, if they do."""
    scaled = (
        "Each response is scaled to the same standard deviation, in the fit and its scores;"
        " standardize_y=False leaves them in their own units."
    )
    return [scaled, *_describe_ridge_units(fit)] if fit.family._response_scales else _describe_ridge_units(fit)


def _describe_ridge_units(fit: Fit) -> list[str]:
    l1_ratio, sd = fit.settings.l1_ratio, fit.settings.response_sd
    if not fit.family._is_location or l1_ratio == 1 or sd == 0:
        return []
    spread = "the robust sd(y)" if fit.family._needs_medians else "sd(y)"
    if fit.settings.scale_y:
        return [f"The ridge term is divided by {spread} = {format_number(sd)}; scale_y=False leaves it whole."]
    if l1_ratio == 0 or HARMLESS_SD[0] <= sd <= HARMLESS_SD[1]:
        return []
    effective = l1_ratio / (l1_ratio + (1 - l1_ratio) * sd)
    return [
        f"This elastic net depends on y's units: with {spread} = {format_number(sd)} it acts like "
        f"l1_ratio={effective:.3g} on a standardized y, which is nearer {'ridge' if sd > 1 else 'the lasso'}. "
        "scale_y=True frees it from units."
    ]


def _path_table(fit: Fit) -> list[list[str]]:
    shown = np.unique(np.linspace(0, len(fit.lambdas) - 1, SHOWN_POINTS).round().astype(int))
    columns = {"": [""] * len(shown), "λ": [format_number(lam) for lam in fit.lambdas[shown]]} | _counts(fit, shown)
    columns["deviance explained"] = [format_percent(max(share, 0)) for share in fit.solution.deviance_explained[shown]]
    return _as_rows(columns)


def _rule_table(summary: ModelSummary) -> list[list[str]]:
    assert summary.validation
    fit = summary.fit
    curve = summary.validation.best
    indices = summary.chosen.values()
    columns = {"": [f"lambda_{rule}" for rule in summary.chosen]}
    columns["λ"] = [format_number(curve.lambdas[index.lam]) for index in indices]
    if fit.refits:
        columns["γ"] = [f"{curve.gammas[index.gamma]:g}" for index in indices]
    label = Metric(summary.validation.metric).label
    columns[label] = [format_number(curve.mean[index], SCORE_DIGITS) for index in indices]
    columns["se"] = [format_number(curve.se[index]) for index in indices]
    return _as_rows(columns | _counts(fit, np.array([index.lam for index in indices])))


def _counts(fit: Fit, points: Ints) -> dict[str, list[str]]:
    """Count the nonzero columns at these points, and the variables too if a variable can have several columns."""
    solution = fit.solution
    active = [solution[k].columns for k in points.tolist()]
    counts = {"nonzero": [f"{len(columns):,}" for columns in active]}
    if fit.encoder.bases:
        counts["variables"] = [f"{len(fit.encoder.variables_of(columns)):,}" for columns in active]
    return counts


def _as_rows(columns: dict[str, list[str]]) -> list[list[str]]:
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _certified(fit: Fit) -> str:
    return "Every λ is certified" + ("" if fit.penalty._is_convex else " as a stationary point")
