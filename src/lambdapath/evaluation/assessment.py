"""Score a model on rows that it was not fitted to, beside the null model.

`evaluate` does this for one model and new rows, and `nested.assess` does it for each outer fold. Both build
`HeldOutPredictions`, which `collect_assessment` pools into an `AssessmentRecord`. The calibration, lift and ROC curves
are computed from that record on request.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Array, Floats, Ints
from lambdapath.errors import Argument, InputError
from lambdapath.evaluation.calibration import (
    GroupComparison,
    calibration_slope,
    compare_means,
    compare_quantiles,
    compare_risks,
)
from lambdapath.evaluation.censoring import (
    CensoringWeights,
    aalen_johansen,
    auc_by_time,
    brier,
    censoring_weights,
    check_subjects,
)
from lambdapath.evaluation.groupings import ByColumn, RowLevels, group_rows, quantile_bins, read_by
from lambdapath.families import Family, FitTotals, Outcome
from lambdapath.families.cox import TIE_SHARE, check_follow_up
from lambdapath.inputs.values import Values
from lambdapath.results.model import FittedModel, PredictionRequest
from lambdapath.results.records import Fit
from lambdapath.results.resolver import Resolver
from lambdapath.selection.metrics import NOTHING_TO_SCORE, Metric, Unscorable, read_scored, tied_sums
from lambdapath.selection.rules import pool_folds

if TYPE_CHECKING:
    import pandas as pd

CALIBRATION_BINS = 10
RISK_GROUPS = 4
MAX_CURVE_POINTS = 500  # A figure cannot show more points than this.


@dataclass(frozen=True)
class HeldOutPredictions:
    """The predictions for some held-out rows with positive weight.

    Along the first axis of `eta`, `predicted` and `risks`, index 0 is the model and index 1 is the null model.
    """

    family: Family  # the fitted family, which holds what the fit learned, such as the scales of the responses
    rows: Ints
    outcome: Outcome
    eta: Floats  # the linear predictor without the offset: (2, rows, outputs)
    observed: Floats  # `observed` and `predicted` are those of `Family._observed_and_predicted`.
    predicted: Floats
    risks: Floats | None  # for survival, the probability of an event between entry and each time: (2, rows, times)
    deviance: Floats | None = None  # if given, the two deviances to report in place of those of the held-out rows alone

    @classmethod
    def of(
        cls, resolver: Resolver, model: FittedModel, rows: Ints, outcome: Outcome, eta: Floats, times: Floats | None
    ) -> "HeldOutPredictions":
        """`eta` is that of `with_null`."""
        family = resolver.fit.family
        baselines: list[Any] = [None, None]
        if family._predicts_survival:
            baselines = [totals := resolver.fit_totals(model), resolver.null_baseline(totals)]
        linear = eta if outcome.offset is None else eta + outcome.offset
        (observed, predicted), (_, by_null) = (
            family._observed_and_predicted(outcome, *pair) for pair in zip(linear, baselines, strict=True)
        )
        risks = None
        if times is not None:
            risks = np.stack([_risks(family, outcome, times, *pair) for pair in zip(linear, baselines, strict=True)])
        return cls(family, rows, outcome, eta, observed, np.stack([predicted, by_null]), risks)

    @property
    def linear(self) -> Floats:
        """The model's linear predictor, including the offset."""
        return self.eta[0] if self.outcome.offset is None else self.eta[0] + self.outcome.offset

    def scores(self) -> dict[str, Floats]:
        """Return the two models' scores by name. A score that is undefined on these rows is NaN."""
        family = self.family
        scores = {name: np.full(2, np.nan) for name in family._metrics}
        known = np.flatnonzero(~np.isnan(self.eta).any(axis=(1, 2)))
        for name in family._metrics:
            try:
                scorer = Metric.read(name, family).scorer(family, self.outcome)
            except Unscorable:
                continue
            scores[name][known] = scorer(np.ascontiguousarray(self.eta[known].transpose(1, 2, 0)))
        if self.deviance is not None:
            scores["deviance"] = self.deviance
        if family._predicts_mean and self.observed.shape[1] == 1:
            scores["observed_over_predicted"] = _observed_over_predicted([self])
        scores["calibration_slope"] = np.array([calibration_slope(family, self.outcome, eta) for eta in self.eta])
        return scores

    def scores_by_time(self, ipcw: CensoringWeights) -> dict[str, Floats]:
        """Return the scores of the predicted risks by name, each with shape (times, 2)."""
        assert self.risks is not None
        return {
            name: np.column_stack([score(ipcw, risks, self.outcome.weights) for risks in self.risks])
            for name, score in (("brier", brier), ("auc", auc_by_time))
        }


def null_model(fit: Fit) -> FittedModel | None:
    """Return the model of the unpenalized columns, or None if the null model has no columns."""
    return None if fit.unpenalized is None else FittedModel.of(fit, fit.unpenalized)


def with_null(fit: Fit, model: FittedModel, eta: Floats, values: Values) -> Floats:
    """Stack a model's η for some rows, (rows, outputs), with the null model's. Each is against its own thresholds."""
    eta = model.against_thresholds(eta)
    if null := null_model(fit):
        return np.stack([eta, null.against_thresholds(null.linear_predictor(values))])
    constant = fit.null.intercepts if fit.null.thresholds is None else -fit.null.thresholds
    return np.stack([eta, np.broadcast_to(constant, eta.shape)])


def _observed_over_predicted(parts: list[HeldOutPredictions]) -> Floats:
    """Return the ratio of the totals over all these parts, for the two models."""
    observed = sum(part.outcome.weights @ part.observed[:, 0] for part in parts)
    predicted = np.sum([part.predicted[:, :, 0] @ part.outcome.weights for part in parts], axis=0)
    return observed / np.where(predicted != 0, predicted, np.nan)


def _risks(family: Family, outcome: Outcome, times: Floats, linear: Floats, baseline: FitTotals) -> Floats:
    strata = outcome.stratum_codes
    # The times were checked against all the data, so a fold with shorter follow-up must not reject them.
    unlimited = baseline | {"follow_up": np.full(strata.max() + 1, np.inf)}
    return 1 - family._survival(unlimited, linear, strata, times, entries=outcome.y[:, 0])


@dataclass(frozen=True, eq=False)
class AssessmentRecord:
    """Everything that an assessment found. The public `Assessment` is a view of it.

    `choices` has a line for each scored model: one after `evaluate`, or one for each outer fold. The curves need a sort
    of all rows, so they are computed on first use.
    """

    family: Family
    n_rows: int
    rule: str | None  # the rule that chose λ, if any did
    per_exposure: bool
    is_forward: bool  # whether each outer fold was predicted from earlier rows
    null_has_columns: bool  # whether the null model is that of the unpenalized columns
    scores: "pd.DataFrame"
    brier: "pd.DataFrame"
    auc: "pd.DataFrame"
    choices: "pd.DataFrame"
    predictions: Array
    outcome: Outcome  # This and the fields down to `groupings` have a row for each time that a row was scored.
    eta: Floats
    observed: Floats
    predicted: Floats
    risks: Floats | None
    groupings: dict[str, RowLevels]
    labels: list[Any]  # the names of the outputs

    @property
    def is_nested(self) -> bool:
        return len(self.choices) > 1

    @cached_property
    def calibration(self) -> "pd.DataFrame":
        """The comparison in each decile of the predictions. For survival, it is that of the risk by each time."""
        if self.family._predicts_survival and self.risks is None:
            return _stacked([dict.fromkeys(GroupComparison._fields, np.empty(0))], "time", [np.nan])
        weights, tables = self.outcome.weights, []
        for k, predicted in enumerate(self._compared.T):
            rows: Any = slice(None)
            if self.risks is not None:
                rows = censoring_weights(self.outcome.y, weights, self.brier.index.to_numpy()[[k]]).entered[:, 0] > 0
            bins = np.full(len(weights), -1)
            bins[rows] = quantile_bins(predicted[rows], weights[rows], CALIBRATION_BINS)
            tables.append(self._compare(bins, k)._asdict())
        return self._stacked(tables)

    @cached_property
    def by(self) -> "pd.DataFrame":
        """The comparison in each level of each of the `groupings`."""
        import pandas as pd

        tables = []
        for name, (codes, labels, _) in self.groupings.items():
            levels = {"variable": name, "level": labels}
            columns = range(self._compared.shape[1])
            tables.append(self._stacked([levels | self._compare(codes, k)._asdict() for k in columns]))
        if not tables:
            return pd.DataFrame(columns=["variable", "level", *GroupComparison._fields])
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def curves(self) -> dict[str, "pd.DataFrame"]:
        """The tables from which the figure's other panels are drawn, by name."""
        if self.family._predicts_survival:
            name = self.family._curve_name
            return {name: curves_by_risk(self.outcome, self.eta[:, 0], name)}
        has_two_classes = self.family._is_classifier and len(self.labels) == 1
        return ranking_curves(self.outcome, self.predicted, self.labels, has_two_classes)

    @property
    def _compared(self) -> Floats:
        """The predictions that are compared with outcomes, with a column for each output or each time."""
        return self.predicted if self.risks is None else self.risks

    def _compare(self, codes: Ints, k: int) -> GroupComparison:
        if self.risks is not None:
            return compare_risks(codes, self.outcome, self.risks[:, k], self.brier.index[k])
        rows = codes, self.outcome.weights, self.observed[:, k], self.predicted[:, k]
        level = self.family._quantile_level
        return compare_quantiles(level, *rows) if level else compare_means(self.family, *rows)

    def _stacked(self, tables: list[dict[str, Any]]) -> "pd.DataFrame":
        if self.risks is not None:
            return _stacked(tables, "time", self.brier.index.tolist())
        return _stacked(tables, "output", self.labels if len(self.labels) > 1 else None)


def collect_assessment(
    fit: Fit,
    parts: list[HeldOutPredictions],
    repeat: Any,
    times: Floats | None,
    rule: str | None,
    choices: "pd.DataFrame",
    predictions: Array,
    by: dict[str, list[ByColumn]],
    is_forward: bool = False,
) -> AssessmentRecord:
    """Pool the scores of the held-out `parts`.

    `fit` is any one of the scored fits, and `repeat` says which repeat of the cross-validation each part is from.
    """
    import pandas as pd

    outcome = _concatenate_outcomes([part.outcome for part in parts])
    rows = np.concatenate([part.rows for part in parts])
    found = [part.scores() for part in parts]
    by_part = {name: np.array([scores[name] for scores in found]) for name in found[0]}
    if fit.family._metrics[0] != "deviance" and any(part.family != fit.family for part in parts):
        by_part.pop("deviance", None)  # Each fold learned its own settings, and so has a deviance on its own scale.
    weights = np.array([part.outcome.weights.sum() for part in parts])
    by_time = dict.fromkeys(["brier", "auc"], np.empty((len(parts), 0, 2)))
    risks = None
    if times is not None:
        ipcw = censoring_weights(outcome.y, outcome.weights, times)
        ends = np.cumsum([len(part.rows) for part in parts])
        spans = map(slice, [0, *ends[:-1]], ends)
        found = [part.scores_by_time(ipcw.take(span)) for part, span in zip(parts, spans, strict=True)]
        by_time = {name: np.array([scores[name] for scores in found]) for name in by_time}
        by_part |= {name: scores.mean(axis=1) for name, scores in by_time.items()}
        risks = np.concatenate([part.risks[0] for part in parts if part.risks is not None])
    scores = _pool_scores(np.stack([*by_part.values()], axis=1), weights, repeat, pd.Index([*by_part], name="metric"))
    if "observed_over_predicted" in by_part:  # A mean of the folds' ratios would not be the ratio of the totals.
        scores.loc["observed_over_predicted", ["score", "null"]] = _observed_over_predicted(parts)
    time_index = pd.Index([] if times is None else times, name="time", dtype=float)
    return AssessmentRecord(
        family=fit.family,
        n_rows=int(np.count_nonzero(np.bincount(rows))),
        rule=rule,
        per_exposure="exposure" in fit.schema.roles,
        is_forward=is_forward,
        null_has_columns=fit.unpenalized is not None,
        scores=scores,
        brier=_pool_scores(by_time["brier"], weights, repeat, time_index),
        auc=_pool_scores(by_time["auc"], weights, repeat, time_index),
        choices=choices.assign(**{name: values[:, 0] for name, values in by_part.items()}),
        predictions=predictions,
        outcome=outcome,
        eta=np.concatenate([part.linear for part in parts]),
        observed=np.concatenate([part.observed for part in parts]),
        predicted=np.concatenate([part.predicted[0] for part in parts]),
        risks=risks,
        groupings={name: group_rows(columns, rows, outcome.weights) for name, columns in by.items()},
        labels=fit.prediction_labels,
    )


def _pool_scores(scores: Floats, weights: Floats, repeat: Any, index: "pd.Index") -> "pd.DataFrame":
    """Average scores of shape (parts, lines, 2) over the folds in which each is defined, with standard errors."""
    import pandas as pd

    if len(scores) == 1:
        return pd.DataFrame(scores[0], index, ["score", "null"])
    table = np.full((len(index), 3), np.nan)
    for line, by_fold in zip(table, scores.swapaxes(0, 1), strict=True):
        defined = ~np.isnan(by_fold[:, 0])
        defined &= np.bincount(repeat, defined)[repeat] > 1  # A repeat needs two folds for a standard error.
        if defined.any():
            repeats = np.unique(repeat[defined], return_inverse=True)[1]
            mean, se = pool_folds(by_fold[defined, None], weights[defined], repeats)
            line[:] = *mean[0], se[0, 0]
    return pd.DataFrame(table, index, ["score", "null", "se"])


def _concatenate_outcomes(outcomes: list[Outcome]) -> Outcome:
    """Stack the outcomes, without offsets and strata, which the predictions already reflect."""
    return Outcome(np.concatenate([part.y for part in outcomes]), np.concatenate([part.weights for part in outcomes]))


def evaluate(
    resolver: Resolver,
    model: FittedModel,
    rule: str | None,
    X: Any,
    given: dict[str, Any],
    unseen: str,
    times: Floats | None,
    by: Any,
) -> AssessmentRecord:
    """Score one fitted model on new rows. For a Cox model, `times` asks for Brier scores at those times."""
    import pandas as pd

    null = null_model(resolver.fit) or model
    new, outcome = read_scored(model, X, given, unseen, np.union1d(model.variables, null.variables))
    columns = read_by(by, X, given.get("covariates"), model.schema, len(new.usable))
    rows = np.flatnonzero(outcome.weights)
    eta = model.linear(new)
    if not len(rows):
        raise InputError(NOTHING_TO_SCORE)
    scored = outcome.take(rows)
    if times is not None:
        check_subjects(new, outcome)
        _check_times(times, resolver.fit_totals(model), scored)
    predictions = model.from_linear(eta, outcome.offset, new.numbers("exposure"), PredictionRequest())
    both = with_null(resolver.fit, model, eta, new.values)[:, rows]
    held_out = HeldOutPredictions.of(resolver, model, rows, scored, both, times)
    choices = pd.DataFrame([describe_choice(resolver.fit, model)])
    repeat = np.zeros(1, np.int64)
    return collect_assessment(resolver.fit, [held_out], repeat, times, rule, choices, predictions, columns)


def _check_times(times: Floats, totals: FitTotals, scored: Outcome) -> None:
    """Check that both the training rows and the scored rows were followed up to the last time."""
    check_follow_up(times, totals["follow_up"], scored.stratum_codes, "the training rows")
    if np.isnan(totals["follow_up"]).any() and times[-1] > (last := totals["times"].max()) * (1 + TIE_SHARE):
        raise InputError(
            Argument("times"),
            f" has {times[-1]:g}, which is past the last event in the training rows, and a model saved in format 1 or "
            f"2 does not know their follow-up. Use times up to {last:.12g}, or fit it again.",
        )
    check_follow_up(times, scored.y[:, 1].max(keepdims=True), np.zeros(1, np.int64), "the scored rows")


def describe_choice(fit: Fit, model: FittedModel) -> dict[str, Any]:
    """Return the line of `AssessmentRecord.choices` that identifies a scored model."""
    count = int(model.solution.n_nonzero[0])
    return {"lambda": model.lam, "l1_ratio": fit.settings.l1_ratio, "gamma": model.gamma, "n_nonzero": count}


def ranking_curves(
    outcome: Outcome, means: Floats, labels: list[Any], has_two_classes: bool
) -> dict[str, "pd.DataFrame"]:
    """Return the lift curve, and for two classes the ROC curve.

    Rows are sorted from the highest prediction down. The lift curve is the mean of y among the top rows, for each
    percentage of the total weight, with the standard error of its difference from the mean of all rows.
    """
    import pandas as pd

    weights = outcome.weights
    lifts = []
    roc = {}
    shares = np.arange(1, 101) / 100
    for y, mean in zip(outcome.y.T, means.T, strict=True):
        centred = y - weights @ y / weights.sum()
        sums = tied_sums(-mean, weights * y, weights, *(weights**2 * centred**power for power in range(3)))
        positives, weight, *moments = (np.append(0, part.cumsum()) for part in sums)
        reached = shares * weight[-1]
        top = np.array([np.interp(reached, weight, moment) for moment in moments])
        rest = np.array(moments)[:, -1:] - top
        se = np.sqrt(_scatter(*top) * (1 / shares - 1) ** 2 + _scatter(*rest)) / weight[-1]
        lifts.append({"share": shares, "observed": np.interp(reached, weight, positives) / reached, "se": se})
        negatives = weight - positives
        if has_two_classes and outcome.y.min() < 1 and outcome.y.max() > 0:
            kept = _thinned(len(positives))
            roc["roc"] = pd.DataFrame(
                {"false": negatives[kept] / negatives[-1], "true": positives[kept] / positives[-1]}
            )
    return {"lift": _stacked(lifts, "output", labels if len(labels) > 1 else None), **roc}


def curves_by_risk(outcome: Outcome, eta: Floats, name: str) -> "pd.DataFrame":
    """Return the "survival" or "incidence" in each quartile of predicted hazard, lowest first, with standard errors."""
    groups = quantile_bins(eta, outcome.weights, RISK_GROUPS)
    tables = []
    for members in (groups == k for k in range(groups.max() + 1)):
        times, incidence, se = aalen_johansen(outcome.y[members], outcome.weights[members])
        kept, curve = _thinned(len(times)), incidence if name == "incidence" else 1 - incidence
        tables.append({"time": times[kept], name: curve[kept], "se": se[kept]})
    return _stacked(tables, "group", list(range(len(tables))))


def _scatter(weight: Floats, total: Floats, squares: Floats) -> Floats:
    """Return the weighted sum of squares about the mean."""
    return (squares - total**2 / np.where(weight > 0, weight, np.inf)).clip(0)


def _thinned(length: int) -> Ints:
    return np.linspace(0, length - 1, min(length, MAX_CURVE_POINTS)).round().astype(np.int64)


def _stacked(tables: list[dict[str, Any]], key: str, labels: list[Any] | None) -> "pd.DataFrame":
    """Concatenate tables, with a column `key` that holds each table's label if there are labels."""
    import pandas as pd

    if labels is None:
        return pd.DataFrame(tables[0])
    frames = [pd.DataFrame({key: label, **table}) for label, table in zip(labels, tables, strict=True)]
    return pd.concat(frames, ignore_index=True)
