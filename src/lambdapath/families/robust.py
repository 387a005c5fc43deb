"""The families that outliers in y cannot drag far: Huber's loss, and the smoothed pinball loss of a quantile.

Both are functions of the residual y − η. Both have one setting in the units of y, which each fit learns from the
residuals of a pilot fit, so that the units and the origin of y do not matter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from lambdapath._support import cost_model
from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Floats
from lambdapath.errors import Argument, InputError
from lambdapath.families.base import Family, Likelihood, Outcome, RowMetric, RowWeights, check_setting
from lambdapath.families.elementwise import exp
from lambdapath.families.pilot import Pilot, PilotFit

NORMAL_MAD = 0.6744897501960817  # The median absolute deviation of the standard normal distribution.
SHARE_ROUNDING = 1e-12  # Shares of the weight that differ by less than this are equal.
HEAVY_TIE = 0.3  # A value with this share of the weight does not count in the spread of y.

# If enough rows can be fitted exactly, the residuals' spread shrinks to 0 and the loss gets a corner. A learned setting
# is therefore at least a share of y's own spread. That share grows with the weight on y's most common value.
MIN_SHARE, MIN_SHARE_IF_TIED = 1e-4, 2e-3

# Far from the fit the loss is linear. Newton's method is given a share of the curvature of the quadratic that bounds it
# there, or a fit with few rows nearby would have no direction. A Hessian that serves many λ gets the larger share,
# since rows come nearer meanwhile. The optimum depends on neither.
ROUGH_FLOOR, EXACT_FLOOR = 0.2, 1e-4

# `Quantile._width_for` explains these.
SAMPLING_FACTOR, OVERFIT_FACTOR, MAX_REACH, MAX_SHARE = 0.4, 0.4, 0.5, 0.7
MIN_FIRST_WIDTH = 0.03  # A share of y's spread. The ties in a rounded y would make the first pilot needlessly sharp.
WIDTH_TOLERANCE = 0.5  # The residuals hardly depend on the pilot's width, so it may be off by a factor of 2.


def weighted_quantiles(values: Floats, weights: Floats, levels: list[float]) -> Floats:
    """Return the quantiles of values that count as often as their weights say. Between two values, take the middle."""
    order = values.argsort()
    shares = weights[order].cumsum()
    ends = (shares / shares[-1]).searchsorted(np.add.outer([-SHARE_ROUNDING, SHARE_ROUNDING], levels))
    return values[order[ends.clip(max=len(order) - 1)]].mean(axis=0)


def robust_sd(residuals: Floats, weights: Floats) -> float:
    """Return the median absolute residual, scaled to estimate the standard deviation of normal noise."""
    return weighted_quantiles(np.abs(residuals), weights, [0.5]).item() / NORMAL_MAD


def _most_common(y: Floats, weights: Floats) -> tuple[float, float]:
    """Return the value with the most weight, and its share of the weight."""
    values, which = np.unique(y, return_inverse=True)
    totals = np.bincount(which, weights)
    return values[totals.argmax()], totals.max() / totals.sum()


def _rounded(value: float, digits: int = 4) -> str:
    return f"{float(f'{value:.{digits}g}'):,.12g}"


class _Floored(Likelihood):
    """A compiled loss whose curvature has one floor for steering, and a lower one where it should be exact."""

    def __init__(
        self, family: Family, outcome: Outcome, kernel: Callable[[float], native.CompiledLoss], row_cost: float
    ) -> None:
        super().__init__(family, outcome, kernel(ROUGH_FLOOR), row_cost)
        self._exact = Likelihood(family, outcome, kernel(EXACT_FLOOR), row_cost)

    def exact_curvature(self, eta: Floats) -> RowWeights:
        return self._exact.curvature(eta)


class _Robust(Family):
    """A loss of the residual whose slope is bounded."""

    _is_location = _needs_medians = True
    _predicts_mean = False

    def _centre_and_spread(self, y: Floats, weights: Floats) -> tuple[float, float]:
        median, centre = weighted_quantiles(y, weights, [0.5, self._quantile_level or 0.5]).tolist()
        mode, share = _most_common(y, weights)
        differs = (y != median) & ((y != mode) | (share < HEAVY_TIE))  # A y that is mostly 0 still has a spread.
        return centre, robust_sd(y[differs] - median, weights[differs]) if differs.any() else 0.0

    def _least_setting(self, pilot: Pilot) -> float:
        y, weights = pilot.outcome.y[:, 0], pilot.outcome.weights
        tied = _most_common(y, weights)[1]
        spread = pilot.response_sd or MIN_SHARE * (abs(y.item(0)) or 1.0)
        return float(spread * max(MIN_SHARE, MIN_SHARE_IF_TIED * tied))


@dataclass(frozen=True)
class Huber(_Robust):
    """Robust regression: least squares near the fit, and absolute errors far from it. This is ``family="huber"``.

    A row's deviance is r² if its residual r is within δ = ``k * scale`` of 0, and 2δ|r| − δ² beyond. So no value of y,
    however wild, pulls harder than one at δ. The held-out score is the mean absolute error.

    Parameters
    ----------
    k : float, default=1.345
        Where the loss turns linear, in robust standard deviations of the residuals. The default keeps 95% of the
        efficiency of least squares if the noise is normal. A smaller one is more robust.
    scale : float, optional
        That standard deviation, in the units of y. By default each fit learns it from its own rows, as the median
        absolute residual of a pilot fit over 0.6745, and `family.scale` of the result has it.

    See Also
    --------
    Quantile : The median, or any other quantile.

    References
    ----------
    Huber, P. J. (1964). Robust estimation of a location parameter. *Annals of Mathematical Statistics*, 35(1), 73–101.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3))
    >>> y = 2 * X[:, 0] + rng.normal(size=2000)
    >>> y[:20] = 1e6
    >>> path = lp.fit_path(X, y, family=lp.Huber())
    >>> path.coef(0.1).round(1).tolist(), round(path.family.scale, 1)
    ([1.9, 0.0, 0.0], 1.0)
    """

    k: float = field(default=1.345, metadata={"help": "the loss is quadratic within k robust standard deviations."})
    scale: float | None = None

    name = "huber"

    def __post_init__(self) -> None:
        check_setting(self.k, "k")
        if self.scale is not None:
            check_setting(self.scale, "scale")

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        slope = self.gradient(y, eta)
        return slope * (2 * (eta - y) - slope)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return np.clip(eta - y, -self._threshold, self._threshold)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return (np.abs(eta - y) <= self._threshold).astype(float)

    @property
    def _threshold(self) -> float:
        return self.k * self._known(self.scale)

    @property
    def _metrics(self) -> tuple[str, ...]:
        return ("mae", *self._deviance_if_known, "mse", "rmse", "r2", "gini")

    @property
    def _unknown_settings(self) -> tuple[str, ...]:
        return ("scale",) if self.scale is None else ()

    def _learn(self, pilot: Pilot) -> "Huber":
        y, weights, least = pilot.outcome.y[:, 0], pilot.outcome.weights, self._least_setting(pilot)

        def estimate(fit: PilotFit) -> Huber:
            return replace(self, scale=max(robust_sd((y - fit.eta) / np.sqrt(1 - fit.leverage), weights), least))

        start = replace(self, scale=max(pilot.response_sd, least))
        return pilot.settle(start, estimate, lambda family: family._threshold)

    def _bind(self, outcome: Outcome) -> Likelihood:
        if not self._keeps_loss_of(Huber):
            return Likelihood(self, outcome)
        y, weights = outcome.y.ravel(), outcome.weights
        return _Floored(
            self, outcome, lambda floor: native.HuberLoss(y, self._threshold, floor, weights), cost_model.SQUARED_LOSS
        )

    def _describe_effect(self, response: str, classes: Array | None) -> str:
        return response

    def _describe_settings(self, has_exposure: bool) -> list[str]:
        return [
            f"The loss is quadratic for residuals up to {_rounded(self._threshold)}, which is {self.k:g} times their "
            f"robust standard deviation of {_rounded(self._known(self.scale))}, and linear beyond."
        ]


@dataclass(frozen=True)
class Quantile(_Robust):
    """Quantile regression, which predicts the value that a share `level` of y falls below.

    The loss is the pinball loss with its corner rounded: for a residual r and a width h, it is
    ``level * r + h * log(1 + exp(-r / h))``. The certificate is for that loss. The held-out score is the plain pinball
    loss, and "coverage" is the share of y at or below the prediction.

    Parameters
    ----------
    level : float, default=0.5
        The quantile's level, strictly between 0 and 1. The default is the median.
    width : float, optional
        The width h, in the units of y. By default each fit learns one from its own rows, which is small enough that
        the smoothing moves the share below the fit by at most about its sampling error. `family.width` of the result
        has it.

    See Also
    --------
    Huber : A robust fit of the centre, which is more precise than the median if most of the noise is normal.

    References
    ----------
    Koenker, R. and Bassett, G. (1978). Regression quantiles. *Econometrica*, 46(1), 33–50.

    He, X., Pan, X., Tan, K. M. and Zhou, W.-X. (2023). Smoothed quantile regression with large-scale inference.
    *Journal of Econometrics*, 232(2), 367–388.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(2000, 3))
    >>> y = rng.exponential(1 + 2 * X[:, 0])
    >>> path = lp.fit_path(X, y, family=lp.Quantile(level=0.9))
    >>> round(path.score(X, y, at=0.01, metric="coverage"), 2)
    0.9
    """

    level: float = field(default=0.5, metadata={"help": "the share of y that falls below the prediction."})
    width: float | None = None

    name = "quantile"
    _has_unitless_gradient = True

    def __post_init__(self) -> None:
        if np.ndim(self.level):
            raise InputError(Argument("level"), " must be one number. Fit a separate path for each level.")
        check_setting(self.level, "level", high=1)
        if self.width is not None:
            check_setting(self.width, "width")

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        corner = np.log1p(self._tail(y, eta)) - self._entropy
        return 2 * (self._pinball(y, eta) + self._known(self.width) * corner)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        tail = self._tail(y, eta)
        return np.where(eta > y, 1.0, tail) / (1 + tail) - self.level

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        tail = self._tail(y, eta)
        return tail / (1 + tail) ** 2 / self._known(self.width)

    def _tail(self, y: Floats, eta: Floats) -> Floats:
        return exp(-np.abs(y - eta) / self._known(self.width))

    def _pinball(self, y: Floats, eta: Floats) -> Floats:
        return (y - eta) * (self.level - (y < eta))

    @property
    def _entropy(self) -> float:
        """The least value of the smoothed loss, in widths."""
        return -self.level * math.log(self.level) - (1 - self.level) * math.log1p(-self.level)

    @property
    def _quantile_level(self) -> float:
        return self.level

    @property
    def _metrics(self) -> tuple[str, ...]:
        return ("pinball", "coverage", *self._deviance_if_known, "mae")

    def _own_metric(self, name: str, outcome: Outcome) -> RowMetric | None:
        y = outcome.y
        metrics: dict[str, RowMetric] = {
            "pinball": lambda eta: self._pinball(y, eta)[:, 0],
            "coverage": lambda eta: (y <= eta)[:, 0].astype(float),
        }
        return metrics.get(name)

    @property
    def _unknown_settings(self) -> tuple[str, ...]:
        return ("width",) if self.width is None else ()

    def _learn(self, pilot: Pilot) -> "Quantile":
        y, weights, least = pilot.outcome.y[:, 0], pilot.outcome.weights, self._least_setting(pilot)
        first = max(self._width_for(y, weights, 0, 0), MIN_FIRST_WIDTH * pilot.response_sd, least)

        def estimate(fit: PilotFit) -> Quantile:
            width = self._width_for(y - fit.left_out, weights, fit.df, fit.df - fit.leverage.sum())
            return replace(self, width=max(min(width, max(first, pilot.response_sd)), least))

        start = replace(self, width=first)
        return pilot.settle(start, estimate, lambda family: family._known(family.width), WIDTH_TOLERANCE)

    def _width_for(self, residuals: Floats, weights: Floats, df: int, n_drawn_in: float) -> float:
        """Return the width for the residuals of a fit with these degrees of freedom. The rule is ours.

        Let t be the smaller tail's share, and f the residuals' density at the quantile. A width h takes a share of
        about 1.6 (h f)² / t out of that tail. This is kept below the sampling error, √(t / n), plus the share that
        overfitting adds to the tail for new rows, which is about (½ − t) df / n (Bai et al., 2021). Measuring f at the
        quantile itself keeps the width small where y is dense, as at the low end of a skewed y.

        A fit draws about one residual to 0 for each coefficient. `n_drawn_in` counts those that are still there.
        """
        n = weights.sum() ** 2 / (weights @ weights)
        tail = min(self.level, 1 - self.level)
        share = SAMPLING_FACTOR * tail * (n * tail) ** -0.25  # This is h f.
        # f is measured between two levels that span more rows than were drawn in, and leave out the most extreme row.
        reach = max(min(2 * share, MAX_REACH * tail), (2 + n_drawn_in) / n)
        outer = max(tail - min(reach, MAX_REACH * tail), min(1.5 / n, 0.25))
        inner = min(outer + 2 * reach, 1 - outer)
        ends = weighted_quantiles(residuals if self.level < 0.5 else -residuals, weights, [outer, inner])
        share = min((share**2 + OVERFIT_FACTOR * tail * (0.5 - tail) * df / n) ** 0.5, MAX_SHARE * tail)
        return float(share * np.ptp(ends) / (inner - outer))

    def _bind(self, outcome: Outcome) -> Likelihood:
        if not self._keeps_loss_of(Quantile):
            return Likelihood(self, outcome)
        y, width = outcome.y.ravel(), self._known(self.width)
        rising, falling, minima = (np.full(len(y), width * x) for x in (1 - self.level, self.level, self._entropy))
        slope = width * min(self.level, 1 - self.level)

        def kernel(floor: float) -> native.SoftplusLoss:
            return native.SoftplusLoss(y, rising, falling, minima, width, floor * slope, outcome.weights)

        return _Floored(self, outcome, kernel, cost_model.SOFTPLUS_LOSS)

    def _describe_effect(self, response: str, classes: Array | None) -> str:
        return f"the median of {response}" if self.level == 0.5 else f"the {self.level:g} quantile of {response}"

    def _describe_prediction(self, response: str, classes: Array | None) -> str:
        return self._describe_effect(response, classes)

    def _describe_settings(self, has_exposure: bool) -> list[str]:
        width = _rounded(self._known(self.width), 3)
        return [
            f"The level is {self.level:g}. The pinball loss is smoothed over a width of {width}, and the "
            "certificate is for the smoothed loss."
        ]
