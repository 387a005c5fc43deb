"""The printed and HTML summaries of an assessment, a stability selection, and the intervals from `infer`.

Each says what was computed, and what its numbers do not show.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lambdapath.presentation.formatting import (
    DIGITS,
    Section,
    align_table,
    counted,
    format_number,
    html_paragraph,
    html_table,
    list_names,
    wrapped,
)
from lambdapath.selection.metrics import Metric
from lambdapath.selection.rules import RULES

if TYPE_CHECKING:
    import pandas as pd

    from lambdapath.evaluation.assessment import AssessmentRecord
    from lambdapath.evaluation.stability import SelectionFrequencies

MAX_LISTED = 20  # At most this many unselected variables are listed.
MIN_LISTED_FREQUENCY = 0.25
MAX_LEVELS = 30  # Of a variable with more levels, only the heaviest are shown.
NOTABLE_ERRORS = 2  # A level is marked if it is off by more than this many standard errors.
NOTABLE_TIES = 0.05  # A value with this share of the weight makes a quantile's coverage hard to read.
DEVIANCE_TOL = 1e-9  # Deviances within this relative distance count as equal.


class Summary(NamedTuple):
    title: str
    opening: str
    rows: list[list[str]]  # a table, whose first row is its header
    notes: list[str]
    n_labels: int = 1  # how many of the table's columns are labels

    def text(self) -> str:
        table = align_table(self.rows, self.n_labels) if len(self.rows) > 1 else []
        return "\n".join([self.title, wrapped(self.opening), *table, *map(wrapped, self.notes)])

    def section(self) -> Section:
        blocks = [html_paragraph(self.opening), html_table(self.rows, self.n_labels), *map(html_paragraph, self.notes)]
        return Section(self.title, blocks)


def intervals_summary(table: "pd.DataFrame") -> str:
    """Format the table that `infer` returns, with notes made from its `attrs`."""
    attrs = table.attrs
    rows = [["feature", *table.columns, "controls"]]
    for name, *values in table.itertuples():
        rows.append([name, *map(_cell, values), f"{len(attrs['controls'][name]):,}"])
    counts_by_way = np.array([np.ravel(counts or []) for counts in attrs["clusters"].values()]).T.tolist()
    clusters = " and within ".join(f"{_format_range(counts)} clusters" for counts in counts_by_way)
    errors = f"allow for dependence within {clusters}" if clusters else "take the rows as independent"
    used = _format_range(list(attrs["rows"].values()))
    notes = [f"The intervals are at {100 * attrs['level']:g}%, from {used} rows. They {errors}."]
    within: dict[tuple[str, ...], list[str]] = {}
    for name, factors in attrs["fixed_effects"].items():
        if factors:
            within.setdefault(tuple(factors), []).append(name)
    for factors, names in within.items():
        notes.append(
            f"For {list_names(names)}, rows are compared only within the fixed effects of {list_names(factors)}."
        )
    if any(dropped := list(attrs["dropped"].values())):
        notes.append(f"Rows left out for a missing value: {_format_range(dropped)}.")
    for name, reason in dict.fromkeys(pair for reasons in attrs["left_out"].values() for pair in reasons.items()):
        notes.append(f"The controls leave out {name}, since {reason}.")
    if combined := [name for name, is_combined in attrs["combined"].items() if is_combined]:
        notes.append(f"For {list_names(combined)}, one combination of the unchosen columns is a control too.")
    if sparse := [name for name, unchosen in attrs["unchosen"].items() if unchosen and name not in combined]:
        notes.append(f"For {list_names(sparse)}, the interval assumes that the unchosen columns confound little.")
    if corrected := [name for name, bias in attrs["bias"].items() if bias]:
        notes.append(
            f"For {list_names(corrected)}, the bias that comes of fitting many coefficients has been subtracted."
        )
    if attrs["ratio"]:
        notes.append(f"The ratio is the {attrs['ratio']}: to the base level, or for one unit more.")
    if bases := list(dict.fromkeys(filter(None, attrs["base"].values()))):
        notes.append(f"Levels are compared with {list_names(bases)}.")
    notes.append(
        "The intervals hold only for variables that were named before any fit to these rows was seen. An effect is "
        "causal only if every confounder is among the columns."
    )
    return "\n".join([*align_table(rows), *map(wrapped, notes)])


def assessment_summaries(record: "AssessmentRecord") -> list[Summary]:
    """Summarize the scores, and then the comparison by any variables."""
    return [_scores_summary(record), *([_by_summary(record)] if record.groupings else [])]


def compared_quantity(record: "AssessmentRecord") -> str:
    """Name what the observed and predicted values of an assessment are."""
    if record.family._predicts_survival:
        cause = record.family._event
        if record.risks is None:
            return f"events of {cause} per row" if cause else "events per row"
        return f"chance of {cause or 'an event'}"
    if record.family._is_classifier:
        return "chance"
    if level := record.family._quantile_level:
        return f"{level:g} quantile"
    return "mean per unit of exposure" if record.per_exposure else "mean"


def shown_levels(table: "pd.DataFrame") -> "pd.DataFrame":
    """Keep the heaviest levels of one variable's rows of `Assessment.by`, in their order."""
    heaviest = table.groupby("level", sort=False)["weight"].sum().nlargest(MAX_LEVELS).index
    return table[table["level"].isin(heaviest)]


def _by_summary(record: "AssessmentRecord") -> Summary:
    keys = record.by.columns.intersection(["output", "time"]).tolist()
    total = "exposure" if record.per_exposure else "rows" if (record.outcome.weights == 1).all() else "weight"
    rows = [["", *keys, total, "observed", "predicted", "se", ""]]
    notes = [
        f"* marks a difference of over {NOTABLE_ERRORS} standard errors, as about one level in 20 has by chance. The "
        "errors take the rows as independent, which those close in time or from one subject seldom are."
    ]
    family = record.family
    if not (family._predicts_mean or family._quantile_level or family._predicts_survival):
        notes.append(f"The {family.name} family does not aim at the mean, so with a skewed y every level may be off.")
    for name, table in record.by.groupby("variable", sort=False):
        shown = shown_levels(table)
        for line in shown.to_dict("records"):
            labels = [format_number(line[key]) if key == "time" else str(line[key]) for key in keys]
            mark = "*" if abs(line["observed"] - line["predicted"]) > NOTABLE_ERRORS * line["se"] > 0 else ""
            weight = f"{line['weight']:,.0f}" if line["weight"] >= 1000 else _cell(line["weight"])
            numbers = [_cell(line["observed"]), _cell(line["predicted"]), _cell(line["se"], 2)]
            rows.append([f"{name}: {line['level']}", *labels, weight, *numbers, mark])
        if len(shown) < len(table):
            notes.append(f"Of the {table['level'].nunique():,} levels of {name}, the {MAX_LEVELS} heaviest are shown.")
    opening = f"The table has the {compared_quantity(record)} in each level, and the standard error of the difference."
    return Summary(f"Checked by {list_names(list(record.groupings))}", opening, rows, notes, 1 + len(keys))


def _scores_summary(record: "AssessmentRecord") -> Summary:
    scores, choices = record.scores, record.choices
    rule = f"the {RULES[record.rule].title}" if record.rule else None
    lambdas = _format_range(choices["lambda"].tolist())
    sizes = choices["n_nonzero"].tolist()
    kept = f"{_format_range(sizes)} nonzero column{'' if set(sizes) == {1} else 's'}"
    if record.is_nested:
        title = f"Nested cross-validation, {record.family.name} family: {counted(record.n_rows, 'row')}"
        folds = f"{len(choices):,} outer folds"
        how = f"In each of {folds}, {rule} chose λ anew" if rule else f"There were {folds}"
        scored = "the period after its training rows" if record.is_forward else "the rows that it left out"
        opening = f"{how}: λ = {lambdas}, with {kept}. Each fold's model was scored on {scored}."
    else:
        title = f"Scores on {counted(record.n_rows, 'row')}, {record.family.name} family"
        how = f", which {rule} chose," if rule else ""
        opening = (
            f"The model at λ = {lambdas}{how} has {kept}. Its scores are honest only if it has not seen these rows."
        )

    labels = {"score": "model", "se": "se", "null": "null model"}
    columns = [name for name in labels if name in scores]
    rows = [["", *(labels[name] for name in columns), "better is"]]
    ideals = {"observed_over_predicted": 1, "calibration_slope": 1, "coverage": record.family._quantile_level}
    by_time = {"brier": record.brier, "auc": record.auc} if len(record.brier) else {}
    for name, line in scores.iterrows():
        if name == "observed_over_predicted" and record.observed.min() < 0:
            continue  # The totals of values of both signs may be near 0, and their ratio then says nothing.
        metric = Metric(name)
        lines = {metric.label: line}
        if name in by_time:
            lines = {f"{metric.label} at {format_number(time)}": at for time, at in by_time[name].iterrows()}
            lines |= {f"{metric.label}, mean": line} if len(lines) > 1 else {}
        better = f"nearer {ideals[name]:g}" if name in ideals else "higher" if metric.higher_is_better else "lower"
        rows += [[label, *(_cell(line[column]) for column in columns), better] for label, line in lines.items()]
    return Summary(title, opening, rows, _assessment_notes(record))


def _assessment_notes(record: "AssessmentRecord") -> list[str]:
    scores = record.scores
    columns = "with only the unpenalized columns" if record.null_has_columns else "without any column"
    notes = [f"The null model is the training rows' fit {columns}."]
    model, null = scores.iloc[0][["score", "null"]]
    if np.isnan(null):
        notes = ["The null model is not known: a version 1 file does not keep it."]
    elif model >= null * (1 - DEVIANCE_TOL * np.sign(null)):
        notes[0] += f" By {Metric(scores.index[0]).label}, the model is no better."
    if not np.isnan(scores.loc["calibration_slope", "score"]):
        notes.append("A slope below 1 means that the predictions are too extreme, and above 1 too cautious.")
    if "coverage" in scores.index:
        values, codes = np.unique(record.observed[:, 0], return_inverse=True)
        shares = np.bincount(codes, record.outcome.weights) / record.outcome.weights.sum() * (np.bincount(codes) > 1)
        if shares.max() >= NOTABLE_TIES:
            notes.append(
                f"{shares.max():.0%} of y is exactly {format_number(values[shares.argmax()])}, so coverage jumps as "
                "predictions pass that value, and may not reach its level. Compare models by the pinball loss."
            )
    if record.per_exposure:
        notes.append("Scores are of rates, weighted by exposure.")
    if record.family._predicts_survival:
        notes.append(
            "The deviance is what each fold's rows add to that of its training rows, as in cross-validation."
            if record.is_nested
            else "The deviance is over these rows' own risk sets, so it grows with their number. Compare it with the "
            "null model's, and not with a cross-validated one."
        )
    if record.family._response_scales:
        notes.append("Errors are summed over the responses, each scaled to the same standard deviation as in the fit.")
    if unscored := [Metric(name).label for name in scores.index[scores["score"].isna()]]:
        notes.append(f"The rows or their predictions are too few or too alike to give the {list_names(unscored)}.")
    by_fold = record.choices[scores.index[scores["score"].notna()]]
    if partial := [Metric(name).label for name in by_fold.columns[by_fold.isna().any()]]:
        notes.append(
            f"Some folds are too small or too alike to give the {list_names(partial)}, so only the rest count."
        )
    return notes


def stability_summary(table: "pd.DataFrame", selection: "SelectionFrequencies", threshold: float) -> Summary:
    chosen = int(table["selected"].sum())
    unit = "group" if selection.grouped else "variable"
    title = f"Stability selection: {chosen:,} of {counted(len(table), 'variable')} selected"
    max_kept, n_short = max(selection.kept), sum(kept < selection.max_selected for kept in selection.kept)
    first = f"{_format_range(selection.kept)} {unit}{'' if max_kept == 1 else 's'}"
    opening = (
        f"Each of {selection.n_halves:,} halves of the rows kept the first {first} to enter its path, "
        f"of {selection.n_candidates:,}. Those kept by at least {threshold:.0%} of the halves are selected."
    )
    listed = table[table["frequency"] >= MIN_LISTED_FREQUENCY].head(chosen + MAX_LISTED)
    rows = [list(table)]
    for name, share, is_in, *group in listed.fillna("").itertuples(index=False):
        rows.append([name, f"{share:.2f}", "yes" if is_in else "no", *group])
    is_limited = selection.max_selected < selection.n_candidates
    limit = f", and a half may keep only {selection.max_selected:,}" if is_limited else ""
    notes = [
        f"The expected number of false selections is at most {format_number(selection.bound, 3)}. A {unit} "
        "counts as false if a half is no more likely to keep it than one picked at random.",
        f"One that is not selected may still matter: correlated variables take turns to be kept{limit}.",
    ]
    if n_short:
        notes.append(
            f"In {counted(n_short, 'half', 'halves')} the path ended before {selection.max_selected:,} had entered."
        )
    if selection.grouped:
        notes.append("The variables of a group are kept together. One in no group counts as its own.")
    if selection.forced:
        notes.append(f"Unpenalized, and so in every model and not judged here: {list_names(selection.forced)}.")
    return Summary(title, opening, rows, notes)


def _format_range(values: Sequence[float]) -> str:
    """Write the range of some values, as in "12" or "9 to 14"."""
    ends = [min(values), max(values)] if values else []
    return " to ".join(dict.fromkeys(f"{end:,}" if isinstance(end, int) else format_number(end) for end in ends))


def _cell(value: float, digits: int = DIGITS) -> str:
    return "–" if np.isnan(value) else format_number(value, digits)
