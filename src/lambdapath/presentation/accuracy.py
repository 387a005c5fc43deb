"""How good a model is on rows that it did not see, in plain words, with where each score comes from."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.errors import Argument, InputError
from lambdapath.families import Family
from lambdapath.presentation.formatting import counted, format_number, list_names, response_name, role_name
from lambdapath.presentation.summary import ModelSummary
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit
from lambdapath.selection.metrics import Metric
from lambdapath.selection.rules import RULES

if TYPE_CHECKING:
    from lambdapath.evaluation.assessment import AssessmentRecord

MAX_SCORES = 3
N_TENTHS = 10
MIN_IN_A_TENTH = 10  # The top tenth is quoted only if it has this many rows, or this many predicted events.
DIGITS = 3
SAME_DEVIANCE = 1e-5  # Scored rows are taken for the training rows if their deviance is within this relative distance.
EMPTY_MODEL = "a model with no variables"
FORCED_MODEL = "a model of only the variables that were forced in"


class Score(NamedTuple):
    """A number, and the words that follow it."""

    value: str
    meaning: str


class Accuracy(NamedTuple):
    source: str  # the rows that were scored
    scores: list[Score]
    notes: list[str]


def check_same_outcome(assessment: "AssessmentRecord", fit: Fit) -> None:
    """Refuse an assessment of another family, or of responses with other names."""
    theirs, ours = [assessment.family._title], [fit.family._title]
    if all(isinstance(label, str) for label in (*assessment.labels, *fit.prediction_labels)):
        theirs, ours = [*theirs, *assessment.labels], [*ours, *fit.prediction_labels]
    if theirs != ours:
        raise InputError(Argument("assessment"), f" is of {_a_model(*theirs)}, but this is {_a_model(*ours)}.")


def _a_model(family: str, *responses: str) -> str:
    article = "an" if family[0].lower() in "aeiou" else "a"
    return f"{article} {family} model{' of ' if responses else ''}{list_names(responses)}"


def describe_accuracy(
    summary: ModelSummary, model: FittedModel, assessment: "AssessmentRecord | None", times: Floats | None
) -> Accuracy:
    """Describe the best evidence about this model: an assessment that covers it, or else the search's own score."""
    if assessment is None:
        return _from_search(summary, model)
    if not (caveats := assessment_caveats(summary, model, assessment)):
        return _from_assessment(assessment, summary.fit, times)
    found = _from_search(summary, model)
    return found._replace(notes=[*found.notes, *caveats])


def assessment_caveats(summary: ModelSummary, model: FittedModel, assessment: "AssessmentRecord") -> list[str]:
    """Say why an assessment is no test of this model on new rows, if it is not."""
    if _covers(assessment, summary, model):
        note = "The assessment below has the size and the error of the training rows, so it is no test of new ones."
        return [note] if _is_of_training_rows(assessment, summary.fit, model) else []
    if assessment.is_nested:
        return ["The nested assessment below is of another choice of model."]
    return [f"The test below is of another model, at λ = {format_number(assessment.choices['lambda'].iloc[0])}."]


def _covers(assessment: "AssessmentRecord", summary: ModelSummary, model: FittedModel) -> bool:
    """Return whether an assessment scored this model or, if it is nested, the way in which this model was chosen."""
    fit, choices = summary.fit, assessment.choices
    if assessment.is_nested and assessment.rule:
        return assessment.rule in summary.rules_for(model)
    expected = {"lambda": model.lam, "gamma": model.gamma, "l1_ratio": fit.settings.l1_ratio}
    if not assessment.is_nested:
        expected["n_nonzero"] = model.solution.n_nonzero[0]
    return bool(np.allclose(choices[list(expected)], list(expected.values()), atol=0))


def _is_of_training_rows(assessment: "AssessmentRecord", fit: Fit, model: FittedModel) -> bool:
    if assessment.is_nested or assessment.n_rows != fit.settings.n_rows or "deviance" not in assessment.scores.index:
        return False
    score, null = assessment.scores.loc["deviance", ["score", "null"]]
    by_null = fit.solution.deviance_explained[0] if assessment.null_has_columns else 0.0
    return math.isclose(score * (1 - by_null), null * (1 - model.solution.deviance_explained[0]), rel_tol=SAME_DEVIANCE)


def _from_assessment(assessment: "AssessmentRecord", fit: Fit, times: Floats | None) -> Accuracy:
    table = assessment.scores.dropna(subset="score")
    names = [name for name in _plainest_metrics(assessment.family) if name in table.index]
    baseline = FORCED_MODEL if assessment.null_has_columns else EMPTY_MODEL
    scores = [
        score for name in names for score in _in_words(fit, name, table["score"][name], table["null"][name], baseline)
    ]
    scores = [*scores[:1], *_top_and_bottom_tenth(assessment, fit, times), *scores[1:]][:MAX_SCORES]
    rows = counted(assessment.n_rows, "row")
    if not assessment.is_nested:
        return Accuracy(
            f"On a test set of {rows}", scores, ["The test is fair if none of its rows was used to build the model."]
        )
    left_out = "later rows" if assessment.is_forward else "rows that it had left out"
    note = (
        f"The whole fit{', with its choice of model,' if assessment.rule else ''} was repeated "
        f"{len(assessment.choices):,} times, and scored each time on {left_out}."
    )
    return Accuracy(f"By nested cross-validation on {rows}", scores, [note])


def _plainest_metrics(family: Family) -> list[str]:
    """Return the scores of an assessment that are easiest to understand, in the order in which to state them."""
    if family._predicts_survival:
        return ["c_index"]
    if family._is_classifier:
        return ["auc"] if "auc" in family._metrics else ["c_index", "error_rate", "deviance"]
    if family.log_link:  # The absolute error of a rare event would favour predicting none.
        return ["deviance" if "deviance" in family._metrics else "r2", "observed_over_predicted"]
    return [family._metrics[0], "coverage"]


def _top_and_bottom_tenth(assessment: "AssessmentRecord", fit: Fit, times: Floats | None) -> list[Score]:
    """Compare what was observed among the rows with the highest predictions, and among those with the lowest."""
    table, subject = assessment.calibration, f"the observed mean of {_response_with_unit(fit)}"
    if "time" in table and len(table):
        table = table[table["time"] == (time := table["time"].min() if times is None else times[0])]
        subject = f"the observed rate of the event by time {format_number(time)}"
    elif (classes := fit.schema.classes) is not None:
        subject = f"the observed rate of {response_name(fit)} being {classes[-1]}"
    if not fit.family._predicts_mean or len(table) != N_TENTHS or "output" in table or table["observed"].isna().any():
        return []
    is_chance = fit.family._is_classifier or fit.family._predicts_survival
    evidence = assessment.n_rows / N_TENTHS * (table["predicted"].iloc[-1] if is_chance else 1)
    if evidence < MIN_IN_A_TENTH or np.ptp(table["weight"]) > table["weight"].mean():
        return []
    low, high = (
        _percent(mean) if is_chance else format_number(mean, DIGITS) for mean in table["observed"].iloc[[0, -1]]
    )
    return [Score(f"{high} vs {low}", f"is {subject} in the top and the bottom tenth of the predictions")]


def _response_with_unit(fit: Fit) -> str:
    return response_name(fit) + (f" per unit of {role_name(fit, 'exposure')}" if "exposure" in fit.schema.roles else "")


def _from_search(summary: ModelSummary, model: FittedModel) -> Accuracy:
    validation, index = summary.validation, summary.scored_index(model)
    if validation is None or index is None:
        why = "It was fitted without cross-validation." if validation is None else "The search has no score at this λ."
        return Accuracy("This model has not been scored on rows that it did not see", [], [why])
    curve = validation.best
    null, is_empty = summary.baseline()
    baseline = FORCED_MODEL if summary.fit.solution.coefs[0].any() else EMPTY_MODEL
    if not is_empty:
        baseline = "the simplest model that was tried"
    scores = _in_words(
        summary.fit, validation.metric, curve.mean.item(index), null if index.lam else math.nan, baseline
    )
    if validation.holdout:
        source = f"On {counted(validation.holdout.n_rows, 'held-out row')}"
        notes = ["The model was scored without those rows, and then fitted again on all rows."]
    else:
        source = f"By cross-validation in {counted(len(validation.fold_scores), 'fold')}"
        is_forward = "forward" in summary.fit.schema.roles
        notes = [
            f"Each fold's rows were predicted by a fit {'to earlier rows' if is_forward else 'that left them out'}."
        ]
    if any(RULES[rule].needs_folds for rule in summary.rules_for(model)) and len(curve.lambdas) > 1:
        notes.append("The same scores chose this model, so they tend to be optimistic.")
    if validation.metric == "deviance" and summary.fit.family._predicts_survival and not summary.has_no_clear_gain:
        notes.append("Even a useful survival model often lowers the deviance by only a few percent.")
    if summary.has_no_clear_gain:
        notes.append(f"No model in the search was clearly better than {baseline}.")
    return Accuracy(source, scores, notes)


def _in_words(fit: Fit, metric: str, score: float, null: float, baseline: str) -> list[Score]:
    """Put one score into words. `null` is the score of the `baseline`, and may be NaN."""
    label, response = Metric(metric).label, _response_with_unit(fit)

    def against(text: str) -> str:
        return "" if math.isnan(null) else f", against {text} for {baseline}"

    if metric in ("auc", "c_index"):
        pairs = "pairs of rows are ranked correctly by which has the event first"
        if fit.family._is_classifier:
            pairs = "pairs of rows from different classes are put in the right order"
        return [Score(_percent(score), f"of {pairs}, where guessing gets 50% ({label})")]
    if metric == "error_rate":
        return [Score(_percent(score), f"of rows are put in the wrong class{against(_percent(null))}")]
    if metric == "coverage" and (level := fit.family._quantile_level):
        return [Score(_percent(score), f"of rows were at or below their prediction, where the aim is {100 * level:g}%")]
    if metric == "observed_over_predicted":
        direction = "more" if score >= 1 else "less"
        return [Score(_percent(abs(score - 1)), f"{direction} was observed in total than was predicted")]
    if metric in ("mae", "rmse") and fit.n_outputs == 1 and not fit.family._is_classifier:
        kind = "average error" if metric == "mae" else "typical error (root mean square)"
        return [
            Score(format_number(score, DIGITS), f"is the {kind} in {response}{against(format_number(null, DIGITS))}")
        ]
    if metric == "r2" and score < 0:
        return [Score(_percent(-score), f"more squared error than the mean of the scored rows ({label} is negative)")]
    if metric == "r2":
        return [Score(_percent(score), f"of the variation in {response} is explained ({label})")]
    is_squared = metric == "mse" or (metric == "deviance" and fit.family._is_least_squares)
    scores = []
    if is_squared and fit.n_outputs == 1 and not fit.family._is_classifier:
        scores = _in_words(fit, "rmse", math.sqrt(score), math.sqrt(null), baseline)
    # A share of a score means something only if a perfect model would score 0.
    if not (metric in ("deviance", "mse", "rmse", "mae", "brier", "rps", "pinball") and null > 0):
        return scores or [Score(format_number(score, DIGITS), f"is the {label}{against(format_number(null, DIGITS))}")]
    gain = 1 - score / null
    error = "squared error" if is_squared else f"error ({label})"
    return [Score(_percent(abs(gain)), f"{'less' if gain >= 0 else 'more'} {error} than {baseline}"), *scores]


def _percent(share: float) -> str:
    """Write a whole percentage, with a decimal where rounding could hide a small amount or make it look complete."""
    percent = 100 * share
    return f"{percent + 0.0:,.{1 if 0 < abs(percent) < 10 or 99 < percent < 100 else 0}f}%"
