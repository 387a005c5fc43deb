"""Scores of predictions on rows that a fit has not seen."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints
from lambdapath._support.vectors import listing
from lambdapath.errors import Argument, InputError, InputTypeError
from lambdapath.families import Family, Outcome
from lambdapath.families.risk_sets import distinct_times
from lambdapath.inputs.values import Values
from lambdapath.results.formula import Formula
from lambdapath.results.prediction import Predictor, likeliest

RANK_METRICS = ("auc", "c_index")
_LABELS = {
    "mse": "mean squared error",
    "mae": "mean absolute error",
    "error_rate": "error rate",
    "auc": "AUC",
    "c_index": "C-index",
}

Scorer = Callable[[Floats], Floats]  # from η without the offset, (rows, outputs, points), to each point's score


@dataclass(frozen=True)
class Metric:
    """A score by its name, or the caller's own function."""

    name: str
    function: Callable[[Any, Any, Any], float] | None = None

    @classmethod
    def read(cls, metric: Any, family: Family) -> "Metric":
        if callable(metric):
            return cls(
                f"{name} (custom)" if (name := getattr(metric, "__name__", "")).isidentifier() else "custom score",
                metric,
            )
        if not isinstance(metric, str) or metric not in family.metrics:
            words = f" for the {family.name} family must be one of {listing(list(family.metrics), 12)}, not {metric!r}."
            raise InputError(Argument("metric"), words)
        return cls("mse" if metric == "deviance" and family.least_squares else metric)

    @property
    def higher_is_better(self) -> bool:
        return self.name in RANK_METRICS

    @property
    def ranks(self) -> bool:
        """Whether it compares pairs of rows."""
        return self.name in RANK_METRICS

    @property
    def is_mean(self) -> bool:
        """Whether it is a weighted mean over rows, in a family whose rows do not interact."""
        return not (self.function or self.ranks)

    @property
    def label(self) -> str:
        return _LABELS.get(self.name, self.name)

    def scorer(self, family: Family, outcome: Outcome) -> Scorer:
        if self.name == "deviance":
            likelihood = family.bind(outcome.normalized())
            return lambda eta: 2 * likelihood.evaluate(eta, slice(0, len(eta)))
        score = self._of_one_point(family, outcome)
        offset = 0.0 if outcome.offset is None else outcome.offset
        return lambda eta: np.array([score(eta[:, :, k] + offset) for k in range(eta.shape[2])], dtype=float)

    def of_formula(self, formula: Formula, values: Values, family: Family, outcome: Outcome) -> Floats:
        """Each point's score on these rows."""
        scorer = self.scorer(family, outcome)
        return np.concatenate([scorer(eta) for eta in formula.predictors(values)])

    def _of_one_point(self, family: Family, outcome: Outcome) -> Callable[[Floats], Any]:
        y, weights = outcome.y, outcome.weights / outcome.weights.sum()
        if function := self.function:
            target = family.for_metric(y)
            return lambda eta: _one_number(function(target.copy(), _flat(family.mean(eta)), outcome.weights.copy()))
        if self.name == "c_index":
            return _concordance(
                y, weights, outcome.strata, np.arange(len(y)), "c_index needs an event before another row's time"
            )
        if self.name == "auc":
            # As survival data: each row's successes fail at once, and its failures outlive them.
            timeline = np.repeat([[-1.0, 0.0, 1.0], [-1.0, 1.0, 0.0]], len(y), axis=0)
            shares, rows = np.concatenate([weights * y[:, 0], weights * (1 - y[:, 0])]), np.tile(np.arange(len(y)), 2)
            return _concordance(
                timeline[shares > 0], shares[shares > 0], None, rows[shares > 0], "auc needs both classes"
            )
        if self.name == "error_rate":
            shares = y if y.shape[1] > 1 else np.hstack([1 - y, y])
            return lambda eta: weights @ (1 - shares[np.arange(len(y)), likeliest(family.mean(eta))])
        size = np.square if self.name == "mse" else np.abs
        return lambda eta: (weights @ size(y - family.mean(eta))).sum()


def weighted_score(
    predictor: Predictor, metric: Metric, unseen: str, X: Any, given: dict[str, Any]
) -> tuple[float, float] | None:
    """For new rows: the score times their weight, and that weight."""
    family, schema, new = predictor.family, predictor.schema, predictor.read(X, given, unseen)
    outcome = new.roles.outcome(family, new.usable, schema.classes, schema.strata)
    if family.n_outputs(outcome.y) != predictor.n_outputs:
        raise InputError(f"y has {outcome.y.shape[1]} columns, but the model predicts {predictor.n_outputs}.")
    rows, weight = np.flatnonzero(outcome.weights), outcome.weights.sum()
    if not weight:
        return None
    return weight * metric.scorer(family, outcome.take(rows))(predictor.linear(new)[rows, :, None])[0], weight


def _one_number(score: Any) -> float:
    if score is None or np.size(score) != 1:
        raise InputTypeError("The metric function must return one number.")
    return float(np.ravel(score)[0])


def _flat(values: Floats) -> Floats:
    return values[:, 0] if values.shape[1] == 1 else values


def _concordance(y: Floats, weights: Floats, strata: Ints | None, rows: Ints, needs: str) -> Callable[[Floats], float]:
    """Harrell's C in O(n log n). An event is compared with each row of its stratum that is at risk and survives."""
    start, stop = distinct_times(y[:, :2])[1].T
    event = y[:, 2]
    everyone = np.arange(len(y))
    deaths = np.flatnonzero(event)
    # Backwards in time. At one instant: entrants leave, the censored join, events are compared, and then they join.
    who = np.concatenate([everyone, deaths, everyone])
    times = np.concatenate([stop, stop[deaths], start])
    turn = np.concatenate([1 + 2 * event, np.full(len(deaths), 2), np.zeros(len(y))])
    order = np.lexsort((turn, -times, np.zeros(len(who)) if strata is None else strata[who]))
    who, changes = who[order], np.repeat([1, 0, -1], [len(y), len(deaths), len(y)])[order]
    comparing = (changes == 0) & (np.cumsum(changes) > 0)
    if not comparing.any():
        raise InputError(f"The metric {needs}.")
    pairs = weights[who[comparing]] @ np.cumsum(changes * weights[who])[comparing]

    def score(eta: Floats) -> float:
        ranks = np.unique(eta[:, 0], return_inverse=True)[1]
        # Ranks stay below the tree's size, since every row appears at least once.
        return round(native.concordant_weight(who, changes, ranks[rows], weights) / pairs, 12)

    return score
