"""The cumulative logit, or proportional odds, model for ordered classes (McCullagh, 1980).

The thresholds are profiled out: the loss at any η is its minimum over them, as Cox's is over the baseline hazard. That
leaves a convex loss with one output, whose gradient is the full likelihood's at the best thresholds.
"""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.tiles import thread_slices
from lambdapath._support.types import Array, Floats, Ints
from lambdapath._support.vectors import format_list
from lambdapath.errors import Argument, MessagePart, NoOptimumError
from lambdapath.families.base import Likelihood, Outcome, RowMetric, RowWeights
from lambdapath.families.classification import MAX_NAMED_CLASSES, ClassFamily
from lambdapath.families.cox import FROM_THE_START
from lambdapath.families.elementwise import exp
from lambdapath.families.links import LOGISTIC, InverseLink

MAX_LOW_RANK = 32  # With more thresholds, it is cheaper to multiply by the Hessian than to write out its low-rank part.
MIN_CURVATURE = 1e-20  # A threshold that lies between separated classes still has this much.
NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


@dataclass(frozen=True)
class Ordinal(ClassFamily):
    """Ordered classes, such as grades or ratings. ``family="ordinal"`` is the same.

    The model is P(y ≤ k) = expit(t_k − η), with one linear predictor η and a threshold t_k after each class but the
    last. So a positive coefficient favours the higher classes. Their order is that of y's categorical type if it has
    one, and otherwise they are sorted. `predict` gives the chance of each class, and `thresholds` gives the t_k.

    References
    ----------
    McCullagh, P. (1980). Regression models for ordinal data. *Journal of the Royal Statistical Society B*, 42(2),
    109–142.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(5000, 3))
    >>> stars = 1 + np.digitize(rng.logistic(X[:, 0]), [-1, 2])
    >>> path = lp.fit_path(X, stars, family=lp.Ordinal())
    >>> path.thresholds(0.01).round().tolist()
    [-1.0, 2.0]
    >>> path.predict([[-3, 0, 0], [0, 0, 0], [3, 0, 0]], 0.01, "class").tolist()
    [1, 2, 3]
    """

    name = "ordinal"
    _has_thresholds = _has_fixed_loss = True
    _has_intercept = False
    _metrics = ("deviance", "rps", "c_index", "error_rate", "brier")

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """Return each row's deviance, as one column. `eta` holds η − t_k for each threshold.

        A class that had no weight in training has no chance, so every λ would get an infinite deviance. Such a row is
        scored by the chance of the classes on either side of it.
        """
        logits = _with_ends(eta)
        positions = np.arange(y.shape[1])
        has_chance = (logits[:, :-1] > logits[:, 1:]).any(axis=0)
        first = np.maximum.accumulate(np.where(has_chance, positions, 0))
        last = np.minimum.accumulate(np.where(has_chance, positions, positions[-1])[::-1])[::-1]
        rows, classes = np.arange(len(y)), y.argmax(axis=1)
        lower, upper = logits[rows, first[classes]], logits[rows, last[classes] + 1]
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * (_softplus(upper) + _softplus(-lower) - np.log(-np.expm1(upper - lower)))[:, None]

    def mean(self, eta: Floats) -> Floats:
        """Return the chance of each class. `eta` holds η − t_k for each threshold."""
        logits = _with_ends(eta)
        lower, upper = logits[:, :-1], logits[:, 1:]
        with np.errstate(invalid="ignore"):  # As a product, the difference of two chances loses no digits.
            return np.where(lower == upper, 0.0, -np.expm1(upper - lower) / (1 + exp(upper)) / (1 + exp(-lower)))

    def _own_metric(self, name: str, outcome: Outcome) -> RowMetric | None:
        if name != "rps":
            return None
        # The ranked probability score is the mean Brier score of the cumulative chances (Epstein, 1969).
        is_at_most = outcome.y.cumsum(axis=1)[:, :-1]
        return lambda eta: np.square(is_at_most - 1 / (1 + exp(eta))).mean(axis=1)

    def _find_classes(self, labels: Array) -> Array:
        classes = super()._find_classes(labels)
        if classes.dtype.kind == "U" and all(map(NUMBER.fullmatch, classes.tolist())):
            return classes[classes.astype(float).argsort()]
        return classes

    def _undeclared_order_hint(self, classes: Array) -> tuple[MessagePart, ...]:
        labels = classes.tolist()
        if classes.dtype.kind != "U" or len(labels) == 2 or labels != sorted(labels) or _shows_its_order(labels):
            return ()
        return (
            f" has classes in words, which are taken in alphabetical order: {_in_order(classes)}. To declare their "
            "order, make it an ordered categorical, or in the shell give --order.",
        )

    def _n_outputs(self, y: Floats) -> int:
        return 1

    def _n_predictions(self, y: Floats) -> int:
        return y.shape[1]

    def _without_thresholds(self, eta: Floats) -> Floats:
        return eta[:, [np.isfinite(eta[0]).argmax()]]

    def _y_for_concordance(self, y: Floats) -> Floats:
        """Treat a higher class as an earlier event."""
        return np.column_stack([np.full(len(y), FROM_THE_START), y.shape[1] - y.argmax(axis=1), np.ones(len(y))])

    def _rarest_outcome(self, y: Floats, classes: Array | None) -> tuple[int, str]:
        """A fit may lack any one class, so long as it has two."""
        assert classes is not None
        counts = np.count_nonzero(y, axis=0)
        return len(y) - int(counts.max()), f"rows outside class {classes.item(counts.argmax())!r}"

    def _null_intercepts(self, mean: Floats, classes: Array | None) -> Floats:
        assert classes is not None
        if np.count_nonzero(mean) < 2:
            label = classes.item(mean.argmax())
            raise NoOptimumError(Argument("y"), f" has only one class, {label!r}, and the ordinal family needs two.")
        return np.zeros(1)

    def _bind(self, outcome: Outcome) -> "ProfileLikelihood":
        return ProfileLikelihood(self, outcome)

    def _describe_outcome(self, classes: Array | None) -> str:
        assert classes is not None
        return f"Classes, in order: {_in_order(classes)}."

    def _describe_effect(self, response: str, classes: Array | None) -> str:
        return f"the log odds of a higher class of {response}"

    def _describe_ratio(self, response: str, classes: Array | None) -> str:
        return f"the odds of a higher class of {response}"

    def _describe_prediction(self, response: str, classes: Array | None) -> str:
        return f"the chance of each class of {response}"

    @property
    def _inverse_link(self) -> InverseLink:
        """The link that turns η − t_k into the chance of a class above the k-th."""
        return LOGISTIC


def _with_ends(logits: Floats) -> Floats:
    """Add the logits of being above a threshold before the first class, and above one after the last."""
    end = np.full((len(logits), 1), np.inf)
    return np.hstack([end, logits, -end])


def _softplus(x: Floats) -> Floats:
    return np.maximum(x, 0) + np.log1p(exp(-np.abs(x)))


def _shows_its_order(labels: list[str]) -> bool:
    """Return whether sorted labels are single letters, or hold increasing numbers, as "2 fair" and "3 good" do."""
    if all(len(label) == 1 for label in labels):
        return True
    numbers = [float(found[0]) for label in labels if (found := NUMBER.search(label))]
    return len(numbers) == len(labels) and all(low < high for low, high in pairwise(numbers))


def _in_order(classes: Array) -> str:
    labels = [format_list([label]) for label in classes.tolist()]
    return " < ".join(
        labels if len(labels) <= MAX_NAMED_CLASSES else [*labels[: MAX_NAMED_CLASSES - 2], "…", labels[-1]]
    )


class ProfileLikelihood(Likelihood):
    """The ordinal loss at the best thresholds. Every row moves those, so a pass takes all the rows at once."""

    rows_interact = True

    def __init__(self, family: Ordinal, outcome: Outcome) -> None:
        super().__init__(family, outcome)
        given = outcome.y.argmax(axis=1)
        is_present = np.bincount(given, minlength=outcome.y.shape[1]) > 0
        self._n_present_up_to = is_present.cumsum()
        self._class = self._n_present_up_to[given] - 1  # An absent class gets no number, and no threshold of its own.
        self._class_weights = np.bincount(self._class, outcome.weights)
        self._order = self._class.argsort(kind="stable")
        self._starts = np.append(0, np.bincount(self._class).cumsum())
        self._rows = native.OrdinalRows(self._order, self._starts, outcome.weights[self._order])

    def thresholds(self, eta: Floats) -> Floats:
        """Return the best thresholds, (points, classes − 1), for an `eta` of (rows, points).

        An absent class lies between equal thresholds, which are infinite if it is at an end.
        """
        found = self._profile(eta if self.outcome.offset is None else eta + self.outcome.offset)
        ends = np.full((len(found), 1), np.inf)
        return np.hstack([-ends, found, ends])[:, self._n_present_up_to[:-1]]

    def separable_below(self) -> float:
        # Below this, each row's own class has a chance above a half, so its η lies between that class's thresholds.
        return np.log(2) * self.outcome.weights.min() if self.outcome.offset is None else 0.0

    def separation_pairs(self, move: Floats) -> tuple[Ints, Ints]:
        classes = np.split(self._order, self._starts[1:-1])
        highest = np.array([rows[move[rows, 0].argmax()] for rows in classes])
        above_lowest = self._order[self._starts[1] :]
        return above_lowest, highest[self._class[above_lowest] - 1]

    def _evaluate(self, eta: Floats, rows: slice) -> Floats:
        loss = np.empty(eta.shape[2])
        self._profile(eta[:, 0], loss)
        return loss

    def _profile(self, eta: Floats, loss: Floats | None = None) -> Floats:
        """Return each point's thresholds. Given `loss`, fill it in, and overwrite `eta` with its derivative."""
        n_points = eta.shape[1]
        thresholds = np.empty((n_points, len(self._class_weights) - 1))
        runtime.parallel_map(
            lambda points: self._rows.profile_thresholds(eta, points.start, points.stop, thresholds, loss),
            thread_slices(n_points, eta.size * self.row_cost),
        )
        return thresholds

    def _curvature(self, eta: Floats) -> RowWeights:
        """Return the Hessian in η, less what the thresholds take up: diag(h) − C T⁻¹ C'.

        T is the Hessian in the thresholds, and C holds each row's curvature in the two thresholds of its class.
        """
        thresholds = self._profile(np.ascontiguousarray(eta))[0]
        n, count = len(eta), len(thresholds)
        beside = self._class[:, None] + [-1, 0]
        tails = exp(-np.abs(eta - np.append(thresholds, np.inf)[beside]))  # An end class has one infinite threshold.
        curvatures = self.outcome.weights[:, None] * tails / (1 + tails) ** 2
        columns = beside.clip(0, count - 1).ravel()
        cross = sp.csr_array((curvatures.ravel(), columns, np.arange(0, 2 * n + 1, 2)), (n, count))
        odds = 1 / np.expm1(np.diff(thresholds).clip(max=700))
        root = _inverse_root(cross.sum(axis=0) + MIN_CURVATURE, self._class_weights[1:-1] * odds * (1 + odds))
        diagonal = curvatures[:, :1] + curvatures[:, 1:]

        def times(vectors: Floats) -> Floats:
            return diagonal * vectors - cross @ (root @ (root.T @ (cross.T @ vectors)))

        return RowWeights(
            diagonal.T, times=times, low_rank_part=lambda: cross @ root if count <= MAX_LOW_RANK else None
        )


def _inverse_root(diagonal: Floats, links: Floats) -> Floats:
    """Return R with R R' = T⁻¹, where x'T x = Σ diagonal x² + Σ links (Δx)².

    A rare class has a huge link, which would cost a general Cholesky factorization its digits. This never subtracts.
    """
    root, pivots = np.eye(len(diagonal)), diagonal.copy()
    for k, link in enumerate(links.tolist()):
        share = link / (link + pivots[k])
        root[:, k + 1] += share * root[:, k]
        pivots[k + 1] += share * pivots[k]
    return root / np.sqrt(pivots + np.append(links, 0))
