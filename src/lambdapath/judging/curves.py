"""Calibration, lift and the ROC curve: what was observed, along the order of the predictions."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.families import Outcome
from lambdapath.judging.censoring import kaplan_meier, known_at
from lambdapath.selection.ranking import tied_sums

if TYPE_CHECKING:
    import pandas as pd

BINS = 10
RISK_GROUPS = 4
MOST_POINTS = 500  # of a curve: more than a figure can show
COLUMNS = ["predicted", "observed", "weight"]


def equal_bins(values: Floats, weights: Floats, count: int = BINS) -> Ints:
    """Bins of about equal weight, numbered from the lowest values. Equal values share one, so there may be fewer."""
    ranks = np.unique(values, return_inverse=True)[1]
    weight = np.bincount(ranks, weights)
    middle = (weight.cumsum() - weight / 2) / weight.sum()
    return np.unique((middle * count).astype(np.int64).clip(max=count - 1), return_inverse=True)[1][ranks]


def calibration(outcome: Outcome, means: Floats, labels: list[Any]) -> "pd.DataFrame":
    weights, tables = outcome.weights, []
    for y, mean in zip(outcome.y.T, means.T, strict=True):
        bins = equal_bins(mean, weights)
        weight = np.bincount(bins, weights)
        averages = [np.bincount(bins, weights * values) / weight for values in (mean, y)]
        tables.append(dict(zip(COLUMNS, [*averages, weight], strict=True)))
    return _stacked(tables, "output", labels if len(labels) > 1 else None)


def survival_calibration(outcome: Outcome, risks: Floats | None, times: Floats) -> "pd.DataFrame":
    """The chance of an event by each time. Without late entry, `observed` is 1 less the bin's Kaplan–Meier curve."""
    if risks is None:
        return _stacked([dict.fromkeys(COLUMNS, np.empty(0))], "time", [np.nan])
    tables = []
    for time, risk in zip(times[:, None], risks.T, strict=True):
        rows = np.flatnonzero(known_at(outcome.y, outcome.weights, time).entered)
        bins = equal_bins(risk[rows], outcome.weights[rows])
        lines = []
        for own in (rows[bins == k] for k in np.unique(bins)):
            weights = outcome.weights[own]
            failed = known_at(outcome.y[own], weights, time).failed[:, 0]
            total = weights.sum()
            lines.append([weights @ risk[own] / total, min(weights @ failed / total, 1.0), total])
        tables.append(dict(zip(COLUMNS, np.reshape(lines, (-1, len(COLUMNS))).T, strict=True)))
    return _stacked(tables, "time", times.tolist())


def of_order(outcome: Outcome, means: Floats, labels: list[Any], has_two_classes: bool) -> dict[str, "pd.DataFrame"]:
    """From the highest prediction down. "lift" is the mean of y among the rows so far, for each share of the weight."""
    weights = outcome.weights
    lifts = []
    drawn = {}
    shares = np.arange(1, 101) / 100
    for y, mean in zip(outcome.y.T, means.T, strict=True):
        found, weight = (np.append(0, sums.cumsum()) for sums in tied_sums(-mean, weights * y, weights))
        reached = shares * weight[-1]
        lifts.append({"share": shares, "observed": np.interp(reached, weight, found) / reached})
        missed = weight - found
        if has_two_classes and outcome.y.min() < 1 and outcome.y.max() > 0:
            kept = _thinned(len(found))
            drawn["roc"] = _stacked([{"false": missed[kept] / missed[-1], "true": found[kept] / found[-1]}], "", None)
    return {"lift": _stacked(lifts, "output", labels if len(labels) > 1 else None), **drawn}


def survival_by_risk(outcome: Outcome, eta: Floats) -> "pd.DataFrame":
    """The Kaplan–Meier curve of each group of rows, from the lowest predicted hazard up."""
    groups = equal_bins(eta, outcome.weights, RISK_GROUPS)
    tables = []
    for own in (groups == k for k in range(groups.max() + 1)):
        times, survival = kaplan_meier(outcome.y[own], outcome.weights[own])
        kept = _thinned(len(times))
        tables.append({"time": times[kept], "survival": survival[kept]})
    return _stacked(tables, "group", list(range(len(tables))))


def _thinned(length: int) -> Ints:
    return np.linspace(0, length - 1, min(length, MOST_POINTS)).round().astype(np.int64)


def _stacked(tables: list[dict[str, Any]], key: str, labels: list[Any] | None) -> "pd.DataFrame":
    """One table under another, each with its label if there are any."""
    import pandas as pd

    if labels is None:
        return pd.DataFrame(tables[0])
    frames = [pd.DataFrame({key: label, **table}) for label, table in zip(labels, tables, strict=True)]
    return pd.concat(frames, ignore_index=True)
