"""`Family`, which is a loss in the linear predictor η, and `Likelihood`, which is that loss on particular rows."""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lambdapath._support import cost_model, runtime
from lambdapath._support.kernels import native
from lambdapath._support.runtime import cached_property
from lambdapath._support.tiles import thread_slices
from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath._support.vectors import as_numbers, distinct_labels, format_list
from lambdapath.errors import Argument, InputError, InputTypeError, MessagePart, Use
from lambdapath.families.elementwise import exp
from lambdapath.families.links import InverseLink, recognize_link

if TYPE_CHECKING:
    from lambdapath.families.pilot import Pilot

# A model keeps these sums over its training rows: the totals of a factor's levels, or Cox's baseline hazard. The entry
# "fitted" has a row for each point of the path.
FitTotals = dict[str, Array]
RowMetric = Callable[[Floats], Floats]  # It maps η, which is (rows, outputs) with the offset, to each row's score.
LOSS_METHODS = ("deviance", "gradient", "curvature")

# A row's loss has no minimum if it is still falling at the first of these η, and rising at none of them. They span so
# wide a range because y may be in any units.
DISTANT_PREDICTORS = (5.0, 40.0, 700.0, 1e8, 1e150)


class Dispersion(Enum):
    """How the dispersion is found. An information criterion divides the deviance by it."""

    FIXED = auto()  # The family fixes it at 1.
    FROM_DEVIANCE = auto()  # The mean deviance estimates it.
    UNKNOWN = auto()


@dataclass(frozen=True)
class Outcome:
    """The data of each row other than X. `y` has a column for each output, or for Cox the start, stop and event."""

    y: Floats
    weights: Floats
    offset: Floats | None = None
    strata: Ints | None = None
    classes: Array | None = None
    exposure: Floats | None = None  # y has been divided by it, and the weights multiplied.

    @property
    def exposures(self) -> Floats:
        return np.ones(len(self.y)) if self.exposure is None else self.exposure

    def take(self, rows: Ints) -> "Outcome":
        offset = None if self.offset is None else self.offset[rows]
        strata = None if self.strata is None else self.strata[rows]
        exposure = None if self.exposure is None else self.exposure[rows]
        return Outcome(self.y[rows], self.weights[rows], offset, strata, self.classes, exposure)

    @property
    def stratum_codes(self) -> Ints:
        """Each row's stratum, or zeros if the model has no strata."""
        return np.zeros(len(self.y), np.int64) if self.strata is None else self.strata

    def normalized(self) -> "Outcome":
        return replace(self, weights=self.weights / self.weights.sum())


@dataclass(frozen=True)
class RowWeights:
    """The Hessian in η. Row i's block is diag(diagonal[:, i]) − coupling[:, i] coupling[:, i]'.

    Both matrices are (outputs, rows). With a coupling, each row of that block sums to zero. Where rows interact, the
    diagonal is only an upper bound, and `times` multiplies by the true Hessian. If `low_rank_part` then returns a few
    columns V, diag(diagonal) − V V' is also an upper bound, and usually a close one.
    """

    diagonal: Floats
    coupling: Floats | None = None
    times: Callable[[Floats], Floats] | None = None
    low_rank_part: Callable[[], Floats | None] | None = None

    @property
    def magnitude(self) -> float:
        """The second derivative along a standardized column, averaged over the outputs."""
        coupled = 0 if self.coupling is None else (self.coupling**2).sum()
        return float(self.diagonal.sum() - coupled) / len(self.diagonal)


def check_setting(value: Any, name: str, low: float = 0, high: float = math.inf, remark: str = "") -> None:
    """Raise an error unless a family's setting is a number strictly between these limits."""
    if isinstance(value, bool) or not (isinstance(value, Real) and low < float(value) < high):
        rule = "be positive and finite" if high == math.inf else f"lie between {low} and {high}"
        raise InputError(Argument(name), f" must {rule}, not {value!r}.{remark}")


class Family:
    """Base class for a family of your own: a loss that is convex in the linear predictor `eta`.

    A subclass must write `deviance`, `gradient` and `curvature`. It may also write `mean`, if the prediction is not
    `eta` itself, and `check`, to refuse values of y. Use NumPy operations that broadcast `y` against `eta`, because the
    solver evaluates many λ in one call. Members whose names start with an underscore are internal to lambdapath.

    Attributes
    ----------
    name : str, default="custom"
        The family's name in summaries and messages.
    log_link : bool, default=False
        Whether the mean is ``exp(eta)``. A log link allows `exposure`, and effects are then shown as relativities.

    See Also
    --------
    Huber, Quantile, Binomial, Multinomial, NegativeBinomial, Tweedie, Cox : The built-in families that have settings.

    Notes
    -----
    A subclass of a built-in family may change its loss too, unless that is the Gaussian, multinomial or Cox loss.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). *Generalized Linear Models*, 2nd edition. Chapman and Hall.

    Examples
    --------
    An expectile is least squares with more weight on the rows above the fit than on those below.

    >>> import numpy as np
    >>> import lambdapath as lp
    >>> class Expectile(lp.Family):
    ...     def curvature(self, y, eta):
    ...         return np.where(y > eta, 0.9, 0.1)
    ...
    ...     def gradient(self, y, eta):
    ...         return self.curvature(y, eta) * (eta - y)
    ...
    ...     def deviance(self, y, eta):
    ...         return self.curvature(y, eta) * (eta - y) ** 2
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3))
    >>> y = 2 * X[:, 0] + rng.normal(size=2000)
    >>> path = lp.fit_path(X, y, family=Expectile())
    >>> round(float(np.mean(y < path.predict(X, 0.01))), 1)
    0.8
    """

    name: ClassVar[str] = "custom"
    log_link: ClassVar[bool] = False

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """Compute each row's unit deviance, which is twice its loss and is 0 at a perfect fit.

        Parameters
        ----------
        y : ndarray
            The responses, in a shape that broadcasts against `eta`.
        eta : ndarray
            The linear predictors, including any offset.

        Returns
        -------
        ndarray
            The unweighted deviances, in the shape of `eta`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define deviance(y, eta)")

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        """Compute the derivative of half the deviance with respect to `eta`.

        It must be exact, because convergence is judged by it. The arguments and the result are as for `deviance`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define gradient(y, eta)")

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        """Compute the second derivative of half the deviance with respect to `eta`.

        An approximation slows the fit, but does not change it. The arguments and the result are as for `deviance`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define curvature(y, eta)")

    def mean(self, eta: Floats) -> Floats:
        """Apply the inverse link, which gives the prediction on the scale of y.

        By default it is `eta` itself, or ``exp(eta)`` if `log_link` is true.
        """
        return exp(eta) if self.log_link else eta

    def check(self, y: Floats) -> None:
        """Raise ValueError if `y` holds a value that the loss does not allow. By default, every value is allowed."""

    def __init_subclass__(cls) -> None:
        fixed = [base for base in cls.__mro__[1:] if vars(base).get("_has_fixed_loss")]
        if fixed and (changed := vars(cls).keys() & LOSS_METHODS):
            raise TypeError(f"{fixed[0].__name__} does not use {min(changed)}(), so subclass lp.Family to change it.")

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"

    # Everything below is internal. The built-in families override it, and the rest of the package reads it so that it
    # need not test which family it has.

    _is_least_squares: ClassVar[bool] = False
    _is_location: ClassVar[bool] = False  # If True, the loss is a function of y − η.
    _has_unitless_gradient: ClassVar[bool] = False  # If True, η is in the units of y, but λ is not.
    _needs_medians: ClassVar[bool] = False  # If True, `_centre_and_spread` replaces the mean and the sd of y.
    _is_classifier: ClassVar[bool] = False
    _has_intercept: ClassVar[bool] = True
    _takes_strata: ClassVar[bool] = False
    _predicts_survival: ClassVar[bool] = False
    _predicts_mean: ClassVar[bool] = True  # If False, the outcomes are not meant to average to the predictions.
    _has_competing_events: ClassVar[bool] = False
    _curve_name: ClassVar[str] = "survival"  # What a survival family predicts at a time. Incidence is 1 − `_survival`.
    # If True, the classes are ordered, and each point has thresholds. `mean` and `deviance` then take η less each one.
    _has_thresholds: ClassVar[bool] = False
    _supports_inference: ClassVar[bool] = False
    _can_saturate: ClassVar[bool] = False  # If True, even tall data may be fitted perfectly.
    _sums_over_rows: ClassVar[bool] = True  # If False, a row's loss depends on the other rows.
    _has_fixed_loss: ClassVar[bool] = False  # If True, the loss ignores LOSS_METHODS, so a subclass cannot change it.
    _redundant_outputs: ClassVar[int] = 0  # 1 if adding a constant to every output changes nothing.
    _dispersion: ClassVar[Dispersion] = Dispersion.UNKNOWN

    @property
    def _metrics(self) -> tuple[str, ...]:
        """The metrics that suit this family. The first is the default."""
        return ("deviance", "mse", "rmse", "mae", "r2", "gini")

    @property
    def _deviance_if_known(self) -> tuple[str, ...]:
        """A part of `_metrics`. Folds that each learn their own settings have deviances that cannot be compared."""
        return () if self._unknown_settings else ("deviance",)

    def _own_metric(self, name: str, outcome: Outcome) -> RowMetric | None:
        """Prepare to score these rows, if the metric is the family's own, or depends on its settings."""
        return None

    @classmethod
    def _parameter_names(cls) -> list[str]:
        return list(inspect.signature(cls).parameters)

    @property
    def _unknown_settings(self) -> tuple[str, ...]:
        """The names of the settings that each fit must learn from its own rows, by `_learn`."""
        return ()

    def _learn(self, pilot: "Pilot") -> "Family":
        """Return this family with no unknown setting. That is the one which the fit uses, shows and saves."""
        raise NotImplementedError

    def _known(self, setting: float | None) -> float:
        """Return one of the settings that a fit can learn, which must have a value."""
        if setting is None:
            name = self._unknown_settings[0]
            raise InputError(f"{self!r} has no {name} yet. Give one, or use the `family` of a fitted path.")
        return setting

    def _describe_settings(self, has_exposure: bool) -> list[str]:
        """Return sentences for the summary, about what the fit has learned and what is certified."""
        return []

    @property
    def _event(self) -> str | None:
        """The name of the event that is modelled, if others compete with it."""
        return None

    @property
    def _quantile_level(self) -> float | None:
        """The level of the quantile that the family predicts, if it predicts one."""
        return None

    def _centre_and_spread(self, y: Floats, weights: Floats) -> tuple[float, float]:
        """Return a guess at the null model's intercept and a standard deviation of y, which outliers cannot sway."""
        raise NotImplementedError

    @property
    def _groups_outputs(self) -> bool:
        """Whether a column's coefficients for all outputs are penalized as one group."""
        return False

    @property
    def _response_scales(self) -> tuple[float, ...]:
        """The divisors that a fit applied to several least-squares responses, or () if there were none."""
        return ()

    def _with_response_scales(self, scales: Floats) -> "Family":
        """Return the family of a fit whose responses were divided by these, so that its scores divide them too."""
        return self

    def _find_classes(self, labels: Array) -> Array | None:
        """Return a classifier's classes, given the distinct values of y."""
        return None

    def _undeclared_order_hint(self, classes: Array) -> tuple[MessagePart, ...]:
        """Return the words of a warning that follow "y", if the order of these classes matters and is in doubt."""
        return ()

    def _find_statuses(self, y: Array) -> tuple[int | str, ...]:
        """Return the statuses of competing risks in the user's training y, after checking the family against them."""
        return ()

    def _encode(self, y: Array, classes: Array | None) -> Floats:
        """Convert the user's y to `Outcome.y`, given its classes or statuses. Missing values become NaN."""
        self._check_shape(y)
        try:
            return as_numbers(y, "y").reshape(len(y), -1)
        except InputTypeError:
            labels = distinct_labels(y.ravel().astype(str), "y").tolist()
            if self._is_classifier or y.dtype.kind not in "OUST" or any(label[-1:].isdigit() for label in labels[2:]):
                raise
            found = f" holds labels ({format_list(labels)}), and the {self.name} family needs numbers."
            family = "binomial" if len(labels) == 2 else "multinomial"
            raise InputTypeError(Argument("y"), f"{found} To classify, pass ", Use(family=family), ".") from None

    def _check_shape(self, y: Array) -> None:
        """Raise an error if the user's y has the wrong number of columns."""
        if y.ndim == 2 and y.shape[1] != 1:
            raise InputError(Argument("y"), f" has {y.shape[1]} columns, and the {self.name} family takes one.")

    def _wrong_family_hint(self, y: Floats) -> tuple[MessagePart, ...]:
        """Return the words of a warning that follow "y", if y looks as though another family was meant."""
        return ()

    def _y_for_metric(self, y: Floats) -> Array:
        """Convert `Outcome.y` to the form that the user's metric function gets."""
        return y[:, 0] if y.shape[1] == 1 else y

    def _y_for_splitter(self, y: Array) -> Array:
        """Convert the user's y to the form that a scikit-learn splitter gets."""
        return y

    def _y_for_concordance(self, y: Floats) -> Floats:
        """Convert `Outcome.y` to (start, stop, event), in which a higher η should mean an earlier event."""
        return y

    def _n_outputs(self, y: Floats) -> int:
        return y.shape[1]

    def _without_thresholds(self, eta: Floats) -> Floats:
        """Turn what `mean` takes back into η, (rows, outputs), apart from a constant."""
        return eta

    def _n_predictions(self, y: Floats) -> int:
        """Return the number of columns that `mean` gives."""
        return self._n_outputs(y)

    def _fold_strata(self, y: Array) -> Array | None:
        """Return the labels to stratify folds by, given the user's y, or None for unstratified folds."""
        return None

    def _rarest_outcome(self, y: Floats, classes: Array | None) -> tuple[int, str]:
        """Count and describe the rarest kind of row that every fold needs, such as events."""
        return len(y), "rows"

    def _weight_unit(self, mean_weight: float, has_fractions: bool) -> float:
        """Return the weight of one observation. Weights are relative, unless they count trials or exposure."""
        return mean_weight

    def _n_observations(self, rows: int, weight: float, mean: Floats) -> float:
        """Return the n of an information criterion, given the rows' weight in observations and the mean of y."""
        return rows

    def _null_intercepts(self, mean: Floats, classes: Array | None) -> Floats:
        """Guess the null model's intercepts from y's means. Raise NoOptimumError if they are not finite."""
        return np.zeros(len(mean))

    def _identify(self, coefs: Floats) -> Floats:
        """Pick one among the unpenalized coefficients (points, outputs, columns) that give the same loss."""
        return coefs

    def _bind(self, outcome: Outcome) -> "Likelihood":
        return Likelihood(self, outcome)

    def _keeps_loss_of(self, base: type["Family"]) -> bool:
        """Return whether a kernel written for `base` computes this family's loss, which a subclass may have changed."""
        return all(getattr(type(self), name) is getattr(base, name) for name in LOSS_METHODS)

    def _has_fit_totals(self, has_levels: bool) -> bool:
        return self.log_link and has_levels

    def _fit_totals(
        self, outcome: Outcome, predictors: Iterable[Floats], totals: Callable[[Floats], Floats]
    ) -> FitTotals:
        """Compute the `FitTotals`. For a log link, they are the totals behind the relativities.

        `predictors` yields η without the offset, a few points at a time. `totals` sums each column of its argument over
        all rows, and then over each level of each factor.
        """
        weights, offset = outcome.weights[:, None], 0.0 if outcome.offset is None else outcome.offset
        exposure = weights if outcome.offset is None else weights * exp(outcome.offset)
        fitted = np.vstack([totals(weights * self.mean(eta[:, 0] + offset)) for eta in predictors])
        return {"exposure": totals(exposure)[0], "observed": totals(weights * outcome.y)[0], "fitted": fitted}

    def _may_be_off_balance(self, has_intercept: bool) -> bool:
        """Return whether the fitted counts, amounts or chances may add up to something other than the observed total.

        With an intercept they cannot, if the link is canonical, so that the gradient is just the residual.
        """
        if not (self.log_link or (self._is_classifier and self._has_intercept and not self._redundant_outputs)):
            return False
        y, eta = np.ones((2, 1)), np.array([[-0.7], [0.4]])
        return self._predicts_mean and not (has_intercept and np.allclose(self.gradient(y, eta), self.mean(eta) - y))

    def _observed_and_predicted(
        self, outcome: Outcome, linear: Floats, baseline: FitTotals | None
    ) -> tuple[Floats, Floats]:
        """Return what happened in each row and what was predicted for it, each (rows, columns).

        `linear` is η with the offset. Only a survival model needs its `baseline`.
        """
        return outcome.y, self.mean(linear)

    def _survival(
        self, baseline: FitTotals, eta: Floats, strata: Ints, times: Floats, entries: Floats | None = None
    ) -> Floats:
        """Return the probability that each row survives each time, given that it survived until its entry."""
        raise NotImplementedError

    @property
    def _title(self) -> str:
        """The family's name in a title."""
        return f"{level:g} {self.name}" if (level := self._quantile_level) else self.name.replace("_", " ")

    @property
    def _event_statuses(self) -> list[Any]:
        """The statuses that a survival family was told to count as its event, if any."""
        return []

    def _describe_outcome(self, classes: Array | None) -> str:
        """Say in a sentence how y's classes or statuses were read, if it has any."""
        return ""

    def _describe_effect(self, response: str, classes: Array | None) -> str:
        """Say what a coefficient changes, as in "the log odds of status being ill"."""
        return f"the log of the mean of {response}" if self.log_link else "the linear predictor"

    def _describe_ratio(self, response: str, classes: Array | None) -> str:
        """Say what a ratio multiplies, as in "the odds of status being ill"."""
        return self._describe_prediction(response, classes)

    def _describe_prediction(self, response: str, classes: Array | None) -> str:
        """Say what `mean` gives, as in "the chance of status being ill"."""
        return f"the prediction of {response}"

    @property
    def _inverse_link(self) -> InverseLink | None:
        """`mean` as a formula, or None if it is not a known one."""
        return recognize_link(self.mean)

    @property
    def _ratio_name(self) -> str | None:
        """The name of exp(coefficient), or None if the link gives it no meaning."""
        link = self._inverse_link
        return link.ratio if link else None


class Likelihood:
    """Half the weighted deviance of some rows. `eta` is (rows, outputs, points), without the offset."""

    rows_interact: ClassVar[bool] = False

    def __init__(
        self,
        family: Family,
        outcome: Outcome,
        kernel: native.CompiledLoss | None = None,
        row_cost: float = cost_model.NUMPY_LOSS,
    ) -> None:
        """A `kernel` is used in place of the family's formulas. `row_cost` is the cost of one row's loss."""
        self.family, self.outcome, self.kernel, self.row_cost = family, outcome, kernel, row_cost

    def evaluate(self, eta: Floats, rows: slice) -> Floats:
        """Return each point's loss, and overwrite `eta` with its derivative."""
        if self.outcome.offset is not None:
            eta += self.outcome.offset[rows, :, None]
        return self._evaluate(eta, rows)

    def curvature(self, eta: Floats) -> RowWeights:
        """Return the Hessian in η at one point, whose `eta` is (rows, outputs)."""
        return self._curvature(eta if self.outcome.offset is None else eta + self.outcome.offset)

    def exact_curvature(self, eta: Floats) -> RowWeights:
        """Do the same, for a family whose `curvature` departs from the truth in order to steer the solver."""
        return self.curvature(eta)

    def to_row_weights(self, eta: Floats) -> None:
        """Overwrite η, which is (rows, outputs, points), with `RowWeights.diagonal` at each point."""
        if isinstance(kernel := self.kernel, native.SingleOutputLoss):
            if self.outcome.offset is not None:
                eta += self.outcome.offset[:, :, None]
            parts = thread_slices(len(eta), eta.size * self.row_cost)
            runtime.parallel_map(lambda rows: kernel.to_curvatures(rows.start, eta[rows, 0]), parts)
        else:
            for point in range(eta.shape[2]):
                eta[:, :, point] = self.curvature(eta[:, :, point]).diagonal.T

    def thresholds(self, eta: Floats) -> Floats:
        """Return the thresholds of ordered classes at each point of `eta`, which is (rows, points)."""
        raise NotImplementedError

    def separable_below(self) -> float:
        """Return a value such that any smaller loss proves that the loss can be driven to zero."""
        return 0.0

    def separation_pairs(self, move: Floats) -> tuple[Ints, Ints]:
        """Return pairs of flat indices into η (rows, outputs), where −1 stands for a constant.

        No row's loss ever rises along `move` if and only if each pair's first entry gains at least as much as its
        second. Every other direction of recession must satisfy the same pairs.
        """
        rows = np.arange(len(move))
        constant = np.full(len(move), -1)
        may_rise, may_fall = self._unbounded_rows
        return np.append(rows[~may_fall], constant[~may_rise]), np.append(constant[~may_fall], rows[~may_rise])

    @cached_property
    def _unbounded_rows(self) -> tuple[Mask, Mask]:
        """Masks of the rows whose loss falls for ever as η rises, and of those whose loss falls for ever as η falls."""

        def falls_towards(sign: float) -> Mask:
            slopes = np.tile(sign * np.array(DISTANT_PREDICTORS), (len(self.outcome.y), 1, 1))
            self._evaluate(slopes, slice(0, len(slopes)))
            return (sign * slopes[:, 0, 0] < 0) & ~(sign * slopes[:, 0] > 0).any(axis=1)

        return falls_towards(1), falls_towards(-1)

    def _evaluate(self, eta: Floats, rows: slice) -> Floats:
        if self.kernel:
            return self.kernel.evaluate(rows.start, eta)
        y, weights = self.outcome.y[rows, :, None], self.outcome.weights[rows]
        loss = weights @ self.family.deviance(y, eta).reshape(len(eta), -1)
        np.multiply(self.family.gradient(y, eta), weights[:, None, None], out=eta)
        return loss.reshape(eta.shape[1:]).sum(axis=0) / 2

    def _curvature(self, eta: Floats) -> RowWeights:
        if isinstance(self.kernel, native.SingleOutputLoss):
            second = eta.copy()
            self.kernel.to_curvatures(0, second)
            return RowWeights(second.T)
        second = np.empty(eta.shape[::-1])
        second.T[:] = self.family.curvature(self.outcome.y, eta)
        np.fmax(second, 0, out=second)
        second *= self.outcome.weights
        return RowWeights(second)
