"""Whether predictions are right on average: in groups of rows, and along their own range.

Groups are compared by their mean outcome and mean prediction. The calibration slope is that of Cox (1958), who
regressed the outcome on the linear predictor.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.evaluation.censoring import aalen_johansen, censoring_weights
from lambdapath.families import Family, Outcome
from lambdapath.families.cox import COMPETING, TIE_SHARE
from lambdapath.families.robust import weighted_quantiles
from lambdapath.selection.folds import rows_by_code

MIN_INFORMATIVE = 10  # With fewer rows or events than this, a group's own residuals say little about its error.
CONSTANT_SHARE = 1e-10  # Predictions that vary by less than this share of their size are constant but for rounding.
SLOPE_TOLERANCE = 1e-12
MAX_SLOPE_ITERATIONS = 200


class GroupComparison(NamedTuple):
    """Each group's total weight and weighted means. `se` is the standard error of the difference of the means."""

    weight: Floats
    observed: Floats
    predicted: Floats
    se: Floats


def compare_means(family: Family, codes: Ints, weights: Floats, observed: Floats, predicted: Floats) -> GroupComparison:
    """Compare one output's outcomes and predictions in each group. No group may be empty."""
    weight = np.bincount(codes, weights).astype(float)
    of_observed, of_predicted = (np.bincount(codes, weights * values) / weight for values in (observed, predicted))
    se = _standard_errors(family, codes, weights, observed, predicted)
    return GroupComparison(weight, of_observed, of_predicted, se)


def compare_quantiles(level: float, codes: Ints, weights: Floats, y: Floats, predicted: Floats) -> GroupComparison:
    """Compare each group's mean prediction with what it would be, if moved to leave this share of the rows below.

    The standard error is the binomial one of that share, over the residuals' density (Siddiqui, 1960). A group with
    few rows beyond its quantile borrows the density of all rows, if that is lower.
    """
    residuals, tail = y - predicted, min(level, 1 - level)

    def quantile_and_slope(rows: Any) -> tuple[float, float]:
        share_se = np.sqrt(level * (1 - level)) * np.linalg.norm(weights[rows]) / weights[rows].sum()
        step = min(2 * float(share_se), tail)
        low, middle, high = weighted_quantiles(residuals[rows], weights[rows], [level - step, level, level + step])
        return middle, (high - low) / (2 * step)

    weight = np.bincount(codes, weights).astype(float)
    mean = np.bincount(codes, weights * predicted) / weight
    shift, slope = np.array(list(map(quantile_and_slope, rows_by_code(codes, len(weight))))).T
    slope = np.maximum(slope, (tail * np.bincount(codes) < MIN_INFORMATIVE) * quantile_and_slope(slice(None))[1])
    return GroupComparison(
        weight, mean + shift, mean, slope * np.sqrt(level * (1 - level) * np.bincount(codes, weights**2)) / weight
    )


def compare_risks(codes: Ints, outcome: Outcome, risk: Floats, time: float) -> GroupComparison:
    """Compare each group's observed and predicted probability of an event by this time.

    The observed one is weighted for the group's own censoring. Without late entry it is 1 minus the Kaplan–Meier
    estimate, or with competing events the Aalen–Johansen estimate. It is NaN if the group's follow-up ends earlier,
    with some of its rows still free of the event.
    """
    lines = np.full((codes.max() + 1, len(GroupComparison._fields)), np.nan)
    for line, rows in zip(lines, rows_by_code(codes, len(lines)), strict=True):
        ipcw = censoring_weights(outcome.y[rows], outcome.weights[rows], np.array([time]))
        failed, survived, entered = (outcome.weights[rows] * part[:, 0] for part in ipcw)
        line[0] = total = entered.sum()
        if not total:
            continue
        line[2] = predicted = entered @ risk[rows] / total
        reached = survived[outcome.y[rows, COMPETING:].sum(axis=1) == 0].any()
        if (accounted := failed.sum() + survived.sum()) > total or np.isclose(accounted, total) or reached:
            line[1] = min(failed.sum() / total, 1.0)
            times, _, errors = aalen_johansen(outcome.y[rows], outcome.weights[rows])
            line[3] = errors[times.searchsorted(time + TIE_SHARE * times[-1], "right") - 1]
            if min(np.count_nonzero(failed), np.count_nonzero(entered) - np.count_nonzero(failed)) < MIN_INFORMATIVE:
                line[3] = max(line[3], np.sqrt(predicted * (1 - predicted) * (entered @ entered)) / total)
    return GroupComparison(*lines.T)


def _standard_errors(family: Family, codes: Ints, weights: Floats, observed: Floats, predicted: Floats) -> Floats:
    """Return the sandwich standard error of each group's mean residual, taking the rows as independent.

    That is far too small in a group with hardly any rows or events. There it is raised to what the predictions imply,
    with a variance like the binomial's or the Poisson's, whose scale comes from all the rows.
    """
    is_chance, is_count = family._is_classifier, family.log_link or family._predicts_survival
    residuals = observed - predicted
    weight, size = np.bincount(codes, weights), np.bincount(codes)
    centred = residuals - (np.bincount(codes, weights * residuals) / weight)[codes]
    squares = np.bincount(codes, np.square(weights * centred)) * size / np.maximum(size - 1, 1)
    informative = np.bincount(codes, observed > 0) if is_chance or is_count else size
    variance = predicted if is_count else np.ones(len(codes))
    if is_chance:
        informative, variance = np.minimum(informative, np.bincount(codes, observed < 1)), predicted * (1 - predicted)
    implied = np.bincount(codes, weights * variance).astype(float)
    implied *= np.square(weights * residuals).sum() / (implied.sum() or np.inf)
    return np.sqrt(np.where(informative < MIN_INFORMATIVE, np.maximum(squares, implied), squares)) / weight


def calibration_slope(family: Family, outcome: Outcome, eta: Floats) -> float:
    """Refit the intercepts and one factor on η, (rows, outputs), with any offset held fixed. Return the factor.

    It is NaN if η is constant, or if the loss falls for ever, as it does when η separates the classes.
    """
    from scipy.optimize import minimize

    outcome, eta = outcome.normalized(), family._without_thresholds(eta)
    if scales := np.array(family._response_scales).tolist():
        offset = None if outcome.offset is None else outcome.offset / scales
        outcome, eta = replace(outcome, y=outcome.y / scales, offset=offset), eta / scales
        family = family._with_response_scales(np.ones(len(scales)))
    centred = eta - outcome.weights @ eta
    spread = np.sqrt(outcome.weights @ np.square(centred).mean(axis=1))
    if not spread > CONSTANT_SHARE * np.abs(eta).max():
        return np.nan
    likelihood = family._bind(outcome)

    def loss_and_gradient(move: Floats) -> tuple[float, Floats]:
        """Take the change in the factor, and then those in the intercepts, in units of η's spread."""
        moved = np.ascontiguousarray((eta + move[0] * centred + spread * move[1:])[:, :, None])
        loss = likelihood.evaluate(moved, slice(0, len(moved))).item(0)
        return loss, np.append(np.vdot(centred, moved), spread * moved.sum(axis=(0, 2)))

    start = np.zeros(1 + eta.shape[1])
    scale = np.abs(loss_and_gradient(start)[1]).max()
    if not np.isfinite(scale):
        return np.nan
    with np.errstate(all="ignore"):
        found = minimize(
            lambda move: tuple(part / (scale or 1.0) for part in loss_and_gradient(move)),
            start,
            jac=True,
            method="BFGS",
            options={"gtol": SLOPE_TOLERANCE, "maxiter": MAX_SLOPE_ITERATIONS},
        )
        # At a true minimum, making all the predictions twice as extreme raises the loss.
        doubled = 2 * found.x + np.append(1.0, outcome.weights @ eta / spread)
        rises = not loss_and_gradient(doubled)[0] <= loss_and_gradient(found.x)[0]
    return 1 + found.x.item(0) if rises else np.nan
