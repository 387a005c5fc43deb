"""The negative binomial family, and the estimation of its θ."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from lambdapath._support import cost_model
from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Floats
from lambdapath.errors import Argument, InputError
from lambdapath.families.base import Dispersion, Likelihood, Outcome, RowMetric, check_setting
from lambdapath.families.elementwise import at_most, exp, log_or_zero, namespace
from lambdapath.families.pilot import Pilot, PilotFit
from lambdapath.families.regression import LogLink, Poisson

MAX_LOG_MEAN = 600.0  # Beyond this, the gradient has reached its limit, and would overflow.
# Half of all Poisson samples have a finite θ that fits a little better. So a finite θ must raise twice the log
# likelihood by this much, which 1% of them do.
MIN_LIKELIHOOD_RATIO = 5.41
BRACKET_STEP, MAX_BRACKET_STEPS = math.log(4), 12  # The search for log θ goes this far from its start.
LOG_THETA_TOLERANCE = 1e-8
WHOLE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class NegativeBinomial(LogLink):
    """Overdispersed counts, whose variance is ``mean + mean ** 2 / theta``, with a log link.

    Parameters
    ----------
    theta : float, optional
        The shape, which is positive. As it grows, the family approaches the Poisson. By default each fit estimates it
        from its own rows by maximum likelihood, and `family.theta` of the result has it. The estimate is infinite,
        which is the Poisson limit, if the counts show no overdispersion. The held-out score is then "log_loss", since
        deviances at different θ cannot be compared.
    estimated : bool, default=False
        Leave this out. A fit records here that it estimated θ.

    References
    ----------
    Lawless, J. F. (1987). Negative binomial and mixed Poisson regression. *Canadian Journal of Statistics*, 15(3),
    209–225.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3))
    >>> y = rng.poisson(rng.gamma(2, np.exp(0.5 * X[:, 0])))
    >>> path = lp.fit_path(X, y, family=lp.NegativeBinomial())
    >>> round(path.family.theta), (path.coef(0.1) > 0).tolist()
    (2, [True, False, False])
    """

    theta: float | None = field(
        default=None, metadata={"help": "the variance is mean + mean² / theta. By default it is estimated."}
    )
    estimated: bool = field(default=False, compare=False, repr=False)

    name = "negative_binomial"
    _dispersion = Dispersion.FIXED

    def __post_init__(self) -> None:
        if self.theta is not None and not (self.estimated and self.theta == math.inf):
            check_setting(self.theta, "theta")

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        xp, theta = namespace(y), self._known(self.theta)
        if theta == math.inf:
            return Poisson().deviance(y, eta)
        log_ratio = xp.logaddexp(xp.zeros_like(y), eta - math.log(theta)) - xp.log1p(y / theta)
        return 2 * (y * (log_or_zero(y) - eta) + (y + theta) * log_ratio)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        mean = exp(at_most(eta, MAX_LOG_MEAN))
        return (mean - y) / (1 + mean / self._known(self.theta))  # In this form, a huge count costs no digits.

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        mean, theta = exp(at_most(eta, MAX_LOG_MEAN)), self._known(self.theta)
        inflation = 1 + mean / theta
        return mean / inflation * (1 + y / theta) / inflation

    def _bind(self, outcome: Outcome) -> Likelihood:
        y, theta = outcome.y.ravel(), self._known(self.theta)
        if not self._keeps_loss_of(NegativeBinomial):
            return Likelihood(self, outcome)
        if theta == math.inf:
            return Poisson()._bind(outcome)
        minima = theta * np.log1p(y / theta) + y * np.log1p(theta / np.where(y > 0, y, 1))
        centres, rising = np.full(len(y), math.log(theta)), np.full(len(y), float(theta))
        kernel = native.SoftplusLoss(centres, rising, y, minima, 1.0, 0.0, outcome.weights)
        return Likelihood(self, outcome, kernel, cost_model.SOFTPLUS_LOSS)

    @property
    def _metrics(self) -> tuple[str, ...]:
        if self.theta is None or self.estimated:
            return ("log_loss", *self._deviance_if_known, *super()._metrics[1:])
        return super()._metrics

    def _own_metric(self, name: str, outcome: Outcome) -> RowMetric | None:
        if name != "log_loss":
            return None
        from scipy.special import betaln, gammaln

        y, exposure, theta = outcome.y[:, 0], outcome.exposures, self._known(self.theta)
        counts, sizes = y * exposure, theta * exposure
        # This is each row's log likelihood if its mean is y itself.
        if theta == math.inf:
            best = counts * (log_or_zero(counts) - 1) - gammaln(counts + 1)
        else:
            best = counts * log_or_zero(y / (y + theta)) - sizes * np.log1p(y / theta)
            best -= betaln(counts + 1, sizes) + np.log(counts + sizes)
        return lambda eta: self.deviance(y, eta[:, 0]) / 2 - best / exposure

    @property
    def _unknown_settings(self) -> tuple[str, ...]:
        return ("theta",) if self.theta is None else ()

    def _learn(self, pilot: Pilot) -> "NegativeBinomial":
        outcome = pilot.outcome
        _refuse_rates(outcome)
        likelihood = _ThetaLikelihood(outcome)
        mean = float(np.average(outcome.y[:, 0], weights=outcome.weights))
        return pilot.settle(
            replace(self, theta=likelihood.latest),
            lambda fit: replace(self, theta=likelihood.maximize(fit), estimated=True),
            lambda family: 1 + mean / family._known(family.theta),  # This stays finite in the Poisson limit.
        )

    def _describe_settings(self, has_exposure: bool) -> list[str]:
        if self.theta == math.inf:
            return ["The counts show no overdispersion, so θ is infinite, and this is the Poisson limit."]
        per = " per unit of exposure, so a row's count has the shape θ × its exposure" if has_exposure else ""
        return [f"The shape θ is estimated as {self.theta:.4g}{per}."] if self.estimated else []


def _refuse_rates(outcome: Outcome) -> None:
    """Refuse a y of rates whose weights are their exposures, since the likelihood needs the counts."""

    def is_whole(values: Floats) -> bool:
        return np.allclose(values, values.round(), rtol=0, atol=WHOLE_TOLERANCE)

    y = outcome.y[:, 0]
    if outcome.exposure is None and not is_whole(y) and is_whole(y * outcome.weights):
        raise InputError(
            Argument("y"), " holds rates, and θ is estimated from counts. Give the counts as y, and their ",
            Argument("exposure"), " in place of the weights. Or give ", Argument("theta"), ".",
        )  # fmt: skip


class _ThetaLikelihood:
    """The log likelihood of some rows as a function of θ. With an exposure e, a row's count has the shape e θ.

    It allows for the coefficients that the pilot fitted, by the adjustment of Cox and Reid (1987).
    """

    def __init__(self, outcome: Outcome) -> None:
        self._y, exposure = outcome.y[:, 0], outcome.exposures
        self._weights = outcome.weights / np.mean(outcome.weights / exposure)
        self.latest = float(1 / exposure.mean())  # The next search starts here.
        # The gamma functions are needed only for the distinct positive counts.
        positive = self._y > 0
        self._counts, self._exposure = (self._y * exposure)[positive], exposure[positive]
        self._repeats: Array = (self._weights / exposure)[positive]
        if outcome.exposure is None:
            self._counts, which = np.unique(self._counts, return_inverse=True)
            self._exposure, self._repeats = np.ones(len(self._counts)), np.bincount(which, self._repeats)

    def maximize(self, fit: PilotFit) -> float:
        """Return the best θ for the pilot's means, or infinity if no θ is clearly better than that."""
        from scipy.optimize import brentq

        mean = exp(fit.eta)
        near = math.log(self.latest)
        step = math.copysign(BRACKET_STEP, self._slope(near, mean, fit.leverage))
        for _ in range(MAX_BRACKET_STEPS):
            near += step
            if step * self._slope(near, mean, fit.leverage) <= 0:
                near = brentq(self._slope, near - step, near, (mean, fit.leverage), LOG_THETA_TOLERANCE)
                break
        theta = math.exp(near)
        if not 2 * self._gain_over_poisson(theta, mean, fit.leverage) > MIN_LIKELIHOOD_RATIO:
            return math.inf
        self.latest = theta
        return theta

    def _slope(self, log_theta: float, mean: Floats, leverage: Floats) -> float:
        from scipy.special import digamma

        theta = math.exp(log_theta)
        sizes = theta * self._exposure
        gammas = self._repeats @ (sizes * (digamma(self._counts + sizes) - digamma(sizes)))
        rest = self._weights @ ((mean - self._y) / (mean + theta) - np.log1p(mean / theta))
        return float(gammas + theta * rest - leverage @ (mean / (mean + theta)) / 2)

    def _gain_over_poisson(self, theta: float, mean: Floats, leverage: Floats) -> float:
        from scipy.special import betaln, gammaln

        sizes, counts, log_inflation = theta * self._exposure, self._counts, np.log1p(mean / theta)
        gammas = self._repeats @ (gammaln(counts) - betaln(counts, sizes) - counts * np.log(sizes))
        return float(gammas + self._weights @ (mean - (self._y + theta) * log_inflation) + leverage @ log_inflation / 2)
