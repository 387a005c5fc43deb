"""The families for classes: binomial for two, and multinomial for any number."""

from dataclasses import dataclass, field

import numpy as np

from lambdapath._support import cost_model, runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Floats, Ints
from lambdapath._support.vectors import format_list, label_codes, reject_where
from lambdapath.errors import Argument, InputError, NoOptimumError, Use
from lambdapath.families.base import Dispersion, Family, Likelihood, Outcome, RowWeights
from lambdapath.families.elementwise import at_least, at_most, exp, namespace, normal_tail, x_log_x
from lambdapath.families.links import SOFTMAX, InverseLink

MAX_FRACTIONAL_CLASSES = 20  # A y with fractions and more distinct values than this is taken to be continuous.
MAX_NAMED_CLASSES = 40
MAX_LOG_RATE = 600.0  # The cloglog link's rate, exp(η), is capped here so that its sums cannot overflow.
MIN_RATE, MAX_RATE = 1e-16, 700.0  # Beyond these rates, the cloglog formulas have reached their limits.
MISCLASSIFIED_LOSS = 0.45  # For any link, a row on the wrong side of η = 0 has a larger loss than this.

# The loss of a row of one class is minus its log probability. This holds it, and its first two derivatives in η.
ClassLoss = tuple[Floats, Floats, Floats]


def _logit_loss(eta: Floats) -> ClassLoss:
    xp = namespace(eta)
    tail = exp(-abs(eta))
    small = tail / (1 + tail)
    return xp.log1p(tail) - at_most(eta, 0.0), -xp.where(eta > 0, small, 1 - small), small * (1 - small)


def _probit_loss(eta: Floats) -> ClassLoss:
    log_probability, hazard = normal_tail(eta)
    return -log_probability, -hazard, at_most(at_least(hazard * (hazard + eta), 0.0), 1.0)


def _cloglog_losses(eta: Floats) -> tuple[ClassLoss, ClassLoss]:
    xp = namespace(eta)
    rate = exp(at_most(eta, MAX_LOG_RATE))
    clipped = at_most(at_least(rate, MIN_RATE), MAX_RATE)
    probability = -xp.expm1(-clipped)
    ratio = clipped * xp.exp(-clipped) / probability
    second = ratio * at_least(clipped / probability - 1, 0.0)
    return (xp.where(rate < MIN_RATE, -eta, -xp.log(probability)), -ratio, second), (rate, rate, rate)


@dataclass(frozen=True)
class Binomial(Family):
    """Two classes, or shares of successes. ``family="binomial"`` is this with the logit link.

    y may hold any two labels, and the model is for the probability of the second in sorted order. It may instead hold
    shares between 0 and 1, with the numbers of trials as `weights`.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog"}, default="logit"
        The function of the probability that is linear in X.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). *Generalized Linear Models*, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3))
    >>> y = np.where(X[:, 0] > rng.normal(size=2000), "yes", "no")
    >>> path = lp.fit_path(X, y, family=lp.Binomial(link="probit"))
    >>> path.predict([[-2, 0, 0], [2, 0, 0]], 0.05, "class").tolist()
    ['no', 'yes']
    """

    link: str = field(default="logit", metadata={"help": "logit, probit or cloglog."})

    name = "binomial"
    _can_saturate = _is_classifier = _supports_inference = True
    _metrics = ("deviance", "error_rate", "brier", "auc", "average_precision", "gini", "mse", "rmse", "mae", "r2")
    _dispersion = Dispersion.FIXED

    def __post_init__(self) -> None:
        if self.link not in ("logit", "probit", "cloglog"):
            raise InputError(f"link must be 'logit', 'probit' or 'cloglog', not {self.link!r}.")

    def _class_losses(self, eta: Floats) -> tuple[ClassLoss, ClassLoss]:
        """Return the loss of the second class, which is the modelled one, and then that of the first."""
        if self.link == "cloglog":
            return _cloglog_losses(eta)
        loss = _logit_loss if self.link == "logit" else _probit_loss
        value, first, second = loss(-eta)
        return loss(eta), (value, -first, second)

    def _derivative(self, y: Floats, eta: Floats, order: int) -> Floats:
        yes, no = self._class_losses(eta)
        return y * yes[order] + (1 - y) * no[order]

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * (self._derivative(y, eta, 0) + (x_log_x(y) + x_log_x(1 - y)))

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return self._derivative(y, eta, 1)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        if self.link != "logit":
            return self._derivative(y, eta, 2)
        tail = exp(-np.abs(eta))
        return tail / (1 + tail) ** 2

    def mean(self, eta: Floats) -> Floats:
        return -np.expm1(-self._class_losses(eta)[1][0])

    def _find_classes(self, labels: Array) -> Array:
        if labels.dtype.kind in "fiu" and (labels >= 0).all() and (labels <= 1).all():
            return np.array([0, 1], labels.dtype)
        if len(labels) == 1:
            raise _one_class(labels.item(0))
        if len(labels) != 2:
            raise InputError(
                Argument("y"),
                f" has {len(labels):,} different values ({format_list(labels.tolist())}). The binomial family takes "
                "two classes, or shares between 0 and 1; for more classes use ",
                Use(family="multinomial"),
                ".",
            )
        return labels

    def _check_shape(self, y: Array) -> None:
        if y.ndim == 2 and y.shape[1] == 2:
            raise InputError(
                Argument("y"),
                " has 2 columns, and the binomial family takes one. For successes and failures, give the share of "
                "successes, with the number of trials as ",
                Argument("weights"),
                ".",
            )
        super()._check_shape(y)

    def _encode(self, y: Array, classes: Array | None) -> Floats:
        assert classes is not None
        self._check_shape(y)
        if classes.dtype.kind in "fiu" and classes.tolist() == [0, 1]:
            return super()._encode(y, classes)
        codes = label_codes(y, classes, "y")
        return np.where(codes < 0, np.nan, codes)[:, None]

    def check(self, y: Floats) -> None:
        reject_where((y < 0) | (y > 1), y, "y", "a binomial share lies between 0 and 1")

    def _fold_strata(self, y: Array) -> Array:
        return np.where((y > 0) & (y < 1), 0.5, y) if y.dtype.kind == "f" else y

    def _rarest_outcome(self, y: Floats, classes: Array | None) -> tuple[int, str]:
        assert classes is not None
        counts = [int(np.count_nonzero(y < 1)), int(np.count_nonzero(y > 0))]
        return min(counts), f"rows of class {classes.item(int(np.argmin(counts)))!r}"

    def _weight_unit(self, mean_weight: float, has_fractions: bool) -> float:
        return min(mean_weight, 1.0) if has_fractions else mean_weight

    def _n_observations(self, rows: int, weight: float, mean: Floats) -> float:
        return weight

    def _null_intercepts(self, mean: Floats, classes: Array | None) -> Floats:
        assert classes is not None
        if not 0 < mean[0] < 1:
            raise _one_class(classes.item(int(mean[0] > 0)))
        return np.log(mean / (1 - mean)) if self.link == "logit" else np.zeros(1)

    def _bind(self, outcome: Outcome) -> Likelihood:
        if not self._keeps_loss_of(Binomial):
            return Likelihood(self, outcome)
        if self.link != "logit":
            return _BinaryLikelihood(self, outcome)
        kernel = native.LogisticLoss(outcome.y.ravel(), outcome.weights)
        return _BinaryLikelihood(self, outcome, kernel, cost_model.LOGISTIC_LOSS)

    def _describe_outcome(self, classes: Array | None) -> str:
        assert classes is not None
        return f"Classes: the model gives the chance of {classes.item(1)!r}, against {classes.item(0)!r}."

    def _describe_effect(self, response: str, classes: Array | None) -> str:
        assert classes is not None
        return f"the {'log odds' if self.link == 'logit' else self.link} of {response} being {classes[1]}"

    def _describe_ratio(self, response: str, classes: Array | None) -> str:
        assert classes is not None
        return f"the odds of {response} being {classes[1]}"

    def _describe_prediction(self, response: str, classes: Array | None) -> str:
        assert classes is not None
        return f"the chance of {response} being {classes[1]}"


def _one_class(label: object) -> NoOptimumError:
    return NoOptimumError(Argument("y"), f" has only one class, {label!r}, and the binomial family needs two.")


class _BinaryLikelihood(Likelihood):
    def separable_below(self) -> float:
        # If no row is on the wrong side of η = 0, scaling η up only lowers the loss.
        pure = self.outcome.offset is None and not (self.outcome.y * (1 - self.outcome.y)).any()
        return MISCLASSIFIED_LOSS * self.outcome.weights.min() if pure else 0.0


class ClassFamily(Family):
    """A family for any number of classes, in which `Outcome.y` has an indicator column for each."""

    _can_saturate = _is_classifier = True
    _dispersion = Dispersion.FIXED

    def _find_classes(self, labels: Array) -> Array:
        if len(labels) < 2:
            raise NoOptimumError(
                Argument("y"),
                f" has only one class ({format_list(labels.tolist())}), and a classifier needs two or more.",
            )
        if labels.dtype.kind == "f" and (labels % 1).any() and len(labels) > MAX_FRACTIONAL_CLASSES:
            raise InputError(
                Argument("y"),
                f" looks continuous ({format_list(labels.tolist(), 3)}), and the {self.name} family takes classes.",
            )
        return labels

    def _encode(self, y: Array, classes: Array | None) -> Floats:
        assert classes is not None
        self._check_shape(y)
        runtime.require_memory(24.0 * len(y) * len(classes), f"y with {len(classes):,} classes", "Merge rare classes.")
        codes = label_codes(y, classes, "y")[:, None]
        return np.where(codes < 0, np.nan, codes == np.arange(len(classes)))

    def _y_for_metric(self, y: Floats) -> Array:
        return y.argmax(axis=1)

    def _fold_strata(self, y: Array) -> Array:
        return y

    def _rarest_outcome(self, y: Floats, classes: Array | None) -> tuple[int, str]:
        assert classes is not None
        counts = np.count_nonzero(y, axis=0)
        return int(counts.min()), f"rows of class {classes.item(counts.argmin())!r}"


@dataclass(frozen=True)
class Multinomial(ClassFamily):
    """Two or more classes, with a softmax link. ``family="multinomial"`` is this without grouping.

    Every class has a vector of coefficients, so none is a reference class.

    Parameters
    ----------
    grouped : bool, default=False
        If True, a column's coefficients for all classes are penalized as one group, so they enter together.

    References
    ----------
    Friedman, J., Hastie, T. and Tibshirani, R. (2010). Regularization paths for generalized linear models via
    coordinate descent. *Journal of Statistical Software*, 33(1), 1–22.

    Simon, N., Friedman, J. and Hastie, T. (2013). A blockwise descent algorithm for group-penalized multiresponse and
    multinomial regression. arXiv:1311.6529.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3))
    >>> y = rng.gumbel(np.outer(X[:, 0], [-1, 0, 1])).argmax(axis=1)
    >>> path = lp.fit_path(X, y, family=lp.Multinomial(grouped=True))
    >>> (path.coef(0.1) != 0).sum(axis=0).tolist()  # Column 0 enters for all three classes.
    [3, 0, 0]
    """

    grouped: bool = field(default=False, metadata={"help": "a column enters for all classes at once."})

    name = "multinomial"
    _has_fixed_loss = True
    _metrics = ("deviance", "error_rate", "brier", "mse", "rmse", "mae", "r2")
    _redundant_outputs = 1

    @property
    def _groups_outputs(self) -> bool:
        return self.grouped

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """Return each class's part of a row's deviance, which is 0 for all but the row's own class."""
        shifted = eta - eta.max(axis=1, keepdims=True)
        return 2 * y * (np.log(exp(shifted).sum(axis=1, keepdims=True)) - shifted)

    def mean(self, eta: Floats) -> Floats:
        odds = exp(eta - eta.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def _describe_outcome(self, classes: Array | None) -> str:
        assert classes is not None
        return f"Classes: the model gives the chance of each of {format_list(classes.tolist(), MAX_NAMED_CLASSES)}."

    def _describe_effect(self, response: str, classes: Array | None) -> str:
        return "a class's score: the difference between two classes' scores is the log odds of one against the other"

    def _describe_prediction(self, response: str, classes: Array | None) -> str:
        return f"the chance of each class of {response}"

    @property
    def _inverse_link(self) -> InverseLink | None:
        return SOFTMAX if type(self).mean is Multinomial.mean else None

    def _null_intercepts(self, mean: Floats, classes: Array | None) -> Floats:
        assert classes is not None
        if not (mean > 0).all():
            raise NoOptimumError(
                Argument("y"),
                f" has no rows of class {format_list(classes[mean <= 0].tolist())}, so there is no finite optimum.",
            )
        return np.log(mean / mean[-1])

    def _identify(self, coefs: Floats) -> Floats:
        return coefs - coefs.mean(axis=1, keepdims=True)

    def _bind(self, outcome: Outcome) -> Likelihood:
        return _SoftmaxLikelihood(self, outcome)


class _SoftmaxLikelihood(Likelihood):
    def __init__(self, family: Family, outcome: Outcome) -> None:
        self._class = outcome.y.argmax(axis=1)
        kernel = native.SoftmaxLoss(self._class, outcome.y.shape[1], outcome.weights)
        super().__init__(family, outcome, kernel, cost_model.SOFTMAX_LOSS)

    def separable_below(self) -> float:
        return np.log(2) * self.outcome.weights.min() if self.outcome.offset is None else 0.0

    def separation_pairs(self, move: Floats) -> tuple[Ints, Ints]:
        firsts = np.arange(len(move)) * move.shape[1]
        return firsts + self._class, firsts + move.argmax(axis=1)

    def _curvature(self, eta: Floats) -> RowWeights:
        by_class = np.ascontiguousarray(eta.T)
        probability = exp(by_class - by_class.max(axis=0))
        probability /= probability.sum(axis=0)
        return RowWeights(probability * self.outcome.weights, probability * np.sqrt(self.outcome.weights))
