"""The metrics that score predictions on held-out rows.

Each is prepared once for a set of rows, and then scores every λ. The functions at the end of the file are the rank
metrics, which depend only on the order of the predictions.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from operator import call
from typing import Any

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints
from lambdapath._support.vectors import format_list
from lambdapath.designs.moments import Moments, column_moments
from lambdapath.errors import Argument, InputError, InputTypeError, Use
from lambdapath.families import Family, Outcome
from lambdapath.families.cox import distinct_times
from lambdapath.inputs.dataset import Dataset
from lambdapath.inputs.new_rows import read_new
from lambdapath.inputs.values import Values
from lambdapath.results.model import FittedModel, likeliest

RANK_DIGITS = 12  # Rank scores are rounded, so that two λ that order the rows alike tie exactly.

RankScore = Callable[[Floats], float]  # scores one linear predictor, (rows,), by its order alone

HIGHER_IS_BETTER = ("auc", "c_index", "average_precision", "gini", "r2")
NOTHING_TO_SCORE = "No row is left to score: each has a missing value or no weight."
_LABELS = {
    "mse": "mean squared error",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "r2": "R²",
    "brier": "Brier score",
    "rps": "ranked probability score",
    "error_rate": "error rate",
    "auc": "AUC",
    "average_precision": "average precision",
    "gini": "Gini coefficient",
    "c_index": "C-index",
    "observed_over_predicted": "observed ÷ predicted",
    "calibration_slope": "calibration slope",
    "pinball": "pinball loss",
    "log_loss": "log loss",
}

# Maps η without the offset, (rows, outputs, lambdas), to the score of each λ.
Scorer = Callable[[Floats], Floats]


class Unscorable(InputError):
    """The metric has no value on these rows, as AUC has none on one class."""


@dataclass(frozen=True)
class Metric:
    """A built-in metric, by its name, or the caller's function."""

    name: str
    function: Callable[[Any, Any, Any], float] | None = None

    @classmethod
    def read(cls, metric: Any, family: Family, but: str = "") -> "Metric":
        """Check the `metric` argument. An error offers all of the family's metrics `but` one.

        The least-squares deviance becomes "mse", which fold moments can compute.
        """
        metric = family._metrics[0] if metric is None else metric
        if callable(metric):
            name = getattr(metric, "__name__", "")
            return cls(f"{name} (custom)" if name.isidentifier() else "custom score", metric)
        if not isinstance(metric, str) or metric not in family._metrics:
            known = format_list([name for name in family._metrics if name != but], limit=12)
            message = f" for the {family.name} family must be one of {known}, not {metric!r}."
            if metric == "deviance" and (unknown := family._unknown_settings):
                message += f" Each fold learns its own {unknown[0]}, so their deviances cannot be compared."
            raise InputError(Argument("metric"), message)
        return cls("mse" if metric == "deviance" and family._is_least_squares else metric)

    @classmethod
    def for_search(cls, metric: Any, family: Family) -> "Metric":
        """Check the `metric` that is to choose λ."""
        if isinstance(metric, str) and metric == "coverage" and metric in family._metrics:
            message = " cannot be coverage, which even a model without any column gets right. Choose λ by "
            raise InputError(Argument("metric"), message, Use(metric="pinball"), ".")
        return cls.read(metric, family, but="coverage")

    @property
    def higher_is_better(self) -> bool:
        return self.name in HIGHER_IS_BETTER

    @property
    def compares_rows(self) -> bool:
        """Whether the metric compares rows with each other, and so has no value on one row or on identical rows."""
        return self.name in HIGHER_IS_BETTER

    @property
    def is_mean(self) -> bool:
        """Whether the metric is a weighted mean over rows, given a family whose loss is a sum over rows."""
        return not (self.function or self.compares_rows or self.name == "rmse")

    def has_row_losses(self, family: Family) -> bool:
        """Return whether the score is the weighted mean of a loss for each row."""
        return self.is_mean and family._sums_over_rows

    @property
    def label(self) -> str:
        return _LABELS.get(self.name, self.name)

    def scorer(self, family: Family, outcome: Outcome) -> Scorer:
        """Prepare to score linear predictors against this outcome. Several responses are scaled as in the fit."""
        if family._response_scales and not self.function:
            return _on_common_scale(self.scorer, family, outcome)
        if self.name == "deviance" and not family._has_thresholds:  # Its likelihood would fit new thresholds.
            likelihood = family._bind(outcome.normalized())
            return lambda eta: 2 * likelihood.evaluate(eta, slice(0, len(eta)))
        score = self._point_scorer(family, outcome)
        offset = 0.0 if outcome.offset is None else outcome.offset
        return lambda eta: np.array([score(eta[:, :, k] + offset) for k in range(eta.shape[2])], dtype=float)

    def score_path(self, model: FittedModel, values: Values, outcome: Outcome) -> Floats:
        """Score every λ of `model` on these rows."""
        scorer = self.scorer(model.family, outcome)
        return np.concatenate([scorer(eta) for eta in model.linear_predictors(values)])

    def row_losses(
        self, model: FittedModel, baseline: FittedModel | None, values: Values, outcome: Outcome
    ) -> "RowLosses":
        """Summarize these rows' losses at every λ of `model`, less their losses under a `baseline` of one λ."""
        losses_of = self._row_scorer(model.family, outcome)
        base = 0.0 if baseline is None else losses_of(next(baseline.linear_predictors(values)))
        return RowLosses.of((losses_of(eta) - base for eta in model.linear_predictors(values)), outcome.weights)

    def _row_scorer(self, family: Family, outcome: Outcome) -> Scorer:
        """Prepare to give each row's loss at each λ, (rows, lambdas)."""
        if family._response_scales:
            return _on_common_scale(self._row_scorer, family, outcome)
        loss = self._row_loss(family, outcome)
        offset = 0.0 if outcome.offset is None else outcome.offset
        return lambda eta: np.array([loss(eta[:, :, k] + offset) for k in range(eta.shape[2])]).T

    def _row_loss(self, family: Family, outcome: Outcome) -> Callable[[Floats], Floats]:
        """Prepare to give each row's loss for one linear predictor, (rows, outputs), that includes the offset."""
        if own := family._own_metric(self.name, outcome):
            return own
        y = outcome.y
        if self.name == "deviance":
            return lambda eta: family.deviance(y, eta).sum(axis=1)
        if self.name == "error_rate":
            shares = y if y.shape[1] > 1 else np.hstack([1 - y, y])
            return lambda eta: 1 - shares[np.arange(len(y)), likeliest(family.mean(eta))]
        if self.name == "mae":
            return lambda eta: np.abs(y - family.mean(eta)).sum(axis=1)
        # The Brier score is for single trials, so a row with a proportion adds the variance among its trials.
        within = (y * (1 - y)).sum(axis=1) if self.name == "brier" else 0.0
        return lambda eta: np.square(y - family.mean(eta)).sum(axis=1) + within

    def _point_scorer(self, family: Family, outcome: Outcome) -> Callable[[Floats], Any]:
        """Prepare to score one linear predictor, (rows, outputs), that includes the offset."""
        y = outcome.y
        weights = outcome.weights / outcome.weights.sum()
        if function := self.function:
            target = family._y_for_metric(y)
            return lambda eta: _one_number(function(target.copy(), _squeezed(family.mean(eta)), outcome.weights.copy()))
        if self.name == "r2":
            return _r_squared(family, y, weights)
        if self.compares_rows:
            scores = self._rank_scorers(family, y, weights, outcome.strata)
            return lambda eta: np.mean(list(map(call, scores, family._without_thresholds(eta).T)))
        loss, power = self._row_loss(family, outcome), 0.5 if self.name == "rmse" else 1.0
        return lambda eta: (weights @ loss(eta)) ** power

    def _rank_scorers(self, family: Family, y: Floats, weights: Floats, strata: Ints | None) -> list[RankScore]:
        """Prepare a rank score for each output."""
        if self.name == "c_index":
            return [c_index(family._y_for_concordance(y), weights, strata)]
        if self.name == "average_precision":
            return [average_precision(y[:, 0], weights)]
        if not family._is_classifier:
            return [gini(response, weights) for response in y.T]
        area = auc(y[:, 0], weights, self.name)
        return [area if self.name == "auc" else lambda eta: 2 * area(eta) - 1]


@dataclass(frozen=True)
class RowLosses:
    """The sums that give the mean of some rows' losses at each λ, and its standard error. Partitions merge with `+`."""

    weight: float
    total: Floats  # the weighted sum of the losses
    spread: Moments  # their moments under the squares of the weights

    @classmethod
    def of(cls, chunks: Iterable[Floats], weights: Floats) -> "RowLosses":
        """Summarize losses that come a few λ at a time, each chunk as (rows, lambdas)."""
        squares = weights**2
        parts = [(weights @ losses, column_moments(losses, squares)) for losses in chunks]
        total, mean, scatter = np.hstack([[total, part.mean, part.scatter] for total, part in parts])
        return cls(weights.sum(), total, Moments(len(weights), squares.sum(), mean, scatter))

    def __add__(self, other: "RowLosses") -> "RowLosses":
        return RowLosses(self.weight + other.weight, self.total + other.total, self.spread + other.spread)

    @property
    def n_rows(self) -> int:
        return self.spread.rows

    @property
    def mean(self) -> Floats:
        return self.total / self.weight

    @property
    def se(self) -> Floats:
        """The standard error of a weighted mean of independent rows. With equal weights it is sd / √rows."""
        spread = self.spread
        squares = spread.weight * (spread.variance + (spread.mean - self.mean) ** 2)
        return np.sqrt(squares * spread.rows / (spread.rows - 1)) / self.weight


def _on_common_scale(prepare: Callable[[Family, Outcome], Scorer], family: Family, outcome: Outcome) -> Scorer:
    """Prepare a scorer that divides several responses by their scales in the fit."""
    scales = np.array(family._response_scales)
    offset = None if outcome.offset is None else outcome.offset / scales
    unscaled = family._with_response_scales(np.ones(len(scales)))
    scorer = prepare(unscaled, replace(outcome, y=outcome.y / scales, offset=offset))
    return lambda eta: scorer(eta / scales[:, None])


def _r_squared(family: Family, y: Floats, weights: Floats) -> Callable[[Floats], float]:
    """Prepare R², measured against the mean of the scored rows and averaged over the outputs."""
    if (y.min(axis=0) == y.max(axis=0)).any():
        raise Unscorable("The metric r2 needs y to vary.")
    variance = weights @ np.square(y - weights @ y)
    return lambda eta: float(1 - (weights @ np.square(y - family.mean(eta)) / variance).mean())


def read_scored(
    model: FittedModel, X: Any, given: dict[str, Any], unseen: str, variables: Ints | None = None
) -> tuple[Dataset, Outcome]:
    """Read new rows together with their response. By default, only the model's `variables` are read."""
    family = model.family
    new = read_new(X, given, model.schema, model.variables if variables is None else variables, unseen)
    outcome = new.read_outcome(family)
    if family._n_outputs(outcome.y) != model.n_outputs:
        raise InputError(f"y has {outcome.y.shape[1]} columns, but the model predicts {model.n_outputs}.")
    return new, outcome


def weighted_score(
    model: FittedModel, metric: Metric, unseen: str, X: Any, given: dict[str, Any]
) -> tuple[float, float] | None:
    """Return the score of new rows times their total weight, and that weight, so that partitions can be summed."""
    family = model.family
    new, outcome = read_scored(model, X, given, unseen)
    rows = np.flatnonzero(outcome.weights)
    weight = outcome.weights.sum()
    if not weight:
        return None
    eta = model.against_thresholds(model.linear(new))
    return weight * metric.scorer(family, outcome.take(rows))(eta[rows, :, None])[0], weight


def _one_number(score: Any) -> float:
    if score is None or np.size(score) != 1:
        raise InputTypeError("The metric function must return one number.")
    return float(np.ravel(score)[0])


def _squeezed(values: Floats) -> Floats:
    return values[:, 0] if values.shape[1] == 1 else values


def tied_sums(eta: Floats, *values: Floats) -> list[Floats]:
    """Sum each vector over the rows that share a prediction, in increasing order of the prediction."""
    ranks = np.unique(eta, return_inverse=True)[1]
    return [np.bincount(ranks, vector).astype(float) for vector in values]


def c_index(y: Floats, weights: Floats, strata: Ints | None) -> RankScore:
    """Prepare Harrell's concordance index (Harrell et al., 1982). y has the columns (start, stop, event)."""
    return _concordance(
        y, weights, strata, np.arange(len(y)), "c_index needs an event before another row's time, or two classes"
    )


def auc(y: Floats, weights: Floats, name: str = "auc") -> RankScore:
    """Prepare the area under the ROC curve, as a C-index."""
    # As (start, stop, event), each row's successes have an event at time 0, and its failures are censored later.
    timeline = np.repeat([[-1.0, 0.0, 1.0], [-1.0, 1.0, 0.0]], len(y), axis=0)
    shares = np.concatenate([weights * y, weights * (1 - y)])
    rows = np.tile(np.arange(len(y)), 2)
    return _concordance(timeline[shares > 0], shares[shares > 0], None, rows[shares > 0], f"{name} needs both classes")


def average_precision(y: Floats, weights: Floats) -> RankScore:
    """Prepare the average precision: the mean, over the successes, of the precision at each one's rank."""
    successes = weights * y
    if not successes.any():
        raise Unscorable("The metric average_precision needs a row of the second class.")

    def score(eta: Floats) -> float:
        found, flagged = tied_sums(-eta, successes, weights)
        return round(float(found @ (found.cumsum() / flagged.cumsum()) / found.sum()), RANK_DIGITS)

    return score


def gini(y: Floats, weights: Floats) -> RankScore:
    """Prepare the Gini coefficient: the Lorenz curve's area from the diagonal, over that of a perfect order."""
    if y.min() == y.max():
        raise Unscorable("The metric gini needs y to vary.")
    excess = weights * (y - weights @ y / weights.sum())

    def area(eta: Floats) -> float:
        total, weight = tied_sums(eta, excess, weights)
        return float(total @ (weight.cumsum() - (weight + weight.sum()) / 2))

    perfect = area(y)
    return lambda eta: round(area(eta) / perfect, RANK_DIGITS)


def _concordance(y: Floats, weights: Floats, strata: Ints | None, rows: Ints, needs: str) -> RankScore:
    """Prepare the weighted share of concordant pairs, which takes O(n log n) time for each λ.

    An event is compared with each row of its stratum that is at risk and survives it. `rows` maps the rows of y to
    those of the prediction, and `needs` says in an error what is lacking if there is no pair.
    """
    start, stop = distinct_times(y[:, :2])[1].T
    event = y[:, 2]
    all_rows = np.arange(len(y))
    events = np.flatnonzero(event)
    # Sweep backwards in time, keeping the risk set. At one instant, rows that start then leave it, censored rows join
    # it, events are compared with it, and then they join it too. `tie_order` numbers those four steps from 0 to 3.
    sweep = np.concatenate([all_rows, events, all_rows])
    times = np.concatenate([stop, stop[events], start])
    tie_order = np.concatenate([1 + 2 * event, np.full(len(events), 2), np.zeros(len(y))])
    order = np.lexsort((tie_order, -times, np.zeros(len(sweep)) if strata is None else strata[sweep]))
    sweep = sweep[order]
    changes = np.repeat([1, 0, -1], [len(y), len(events), len(y)])[order]
    comparing = (changes == 0) & (np.cumsum(changes) > 0)
    if not comparing.any():
        raise Unscorable(f"The metric {needs}.")
    pairs = weights[sweep[comparing]] @ np.cumsum(changes * weights[sweep])[comparing]

    def score(eta: Floats) -> float:
        ranks = np.unique(eta, return_inverse=True)[1]
        # The kernel needs each rank to be below len(y). That holds, since `rows` includes every row of η.
        return round(native.concordant_weight(sweep, changes, ranks[rows], weights) / pairs, RANK_DIGITS)

    return score
