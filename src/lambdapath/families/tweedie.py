"""The Tweedie family, its density, and the estimation of its power."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from lambdapath._support import cost_model
from lambdapath._support.kernels import native
from lambdapath._support.tiles import even_slices
from lambdapath._support.types import Floats
from lambdapath.families.base import Likelihood, Outcome, RowMetric, check_setting
from lambdapath.families.elementwise import exp
from lambdapath.families.pilot import Pilot, PilotFit
from lambdapath.families.regression import LogLink

FIRST_POWER, MIN_POWER, MAX_POWER = 1.5, 1.01, 1.99
POWER_TOLERANCE = 2e-4
AT_LIMIT = 5 * POWER_TOLERANCE

# The density's series is summed over this many terms on each side of its peak. They are spaced so that at least
# `TERMS_PER_SD` fall within a standard deviation, which makes the trapezoid rule exact to about eight digits.
HALF_TERMS, TERMS_PER_SD = 20, 1.5
MAX_LOG_CLAIMS = 15.0  # Beyond this the series is its normal limit, and its terms would lose their digits.
SERIES_ROWS = 2000  # The series is summed for this many rows at a time.
NODE_SPACING = 0.1  # The likelihood interpolates the series between nodes this far apart, on a log scale.
MAX_DISPERSION_STEPS, DISPERSION_TOLERANCE = 30, 1e-3
MIN_DEVIANCE = 1e-14  # A smaller mean deviance, for a y of mean 1, is rounding.


@dataclass(frozen=True)
class Tweedie(LogLink):
    """Nonnegative amounts with exact zeros, such as insurance claims, with a log link.

    This is the compound Poisson-gamma distribution, whose variance is ``dispersion * mean ** power``.

    Parameters
    ----------
    power : float, optional
        The variance power, strictly between 1 (Poisson) and 2 (gamma). By default each fit estimates it from its own
        rows by maximum likelihood, between 1.01 and 1.99, and `family.power` of the result has it. The held-out score
        is then "log_loss", since deviances at different powers cannot be compared.
    dispersion : float, optional
        Leave this out. A fit that estimates the power records here the dispersion that goes with it, which is for an
        exposure of 1. The coefficients do not depend on it.

    References
    ----------
    Jørgensen, B. (1987). Exponential dispersion models. *Journal of the Royal Statistical Society B*, 49(2), 127–162.

    Dunn, P. K. and Smyth, G. K. (2005). Series evaluation of Tweedie exponential dispersion model densities.
    *Statistics and Computing*, 15(4), 267–280.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3))
    >>> y = rng.gamma(rng.poisson(np.exp(0.5 * X[:, 0])))  # A third of these are 0.
    >>> path = lp.fit_path(X, y, family=lp.Tweedie())
    >>> round(path.family.power, 1), (path.coef(0.1) > 0).tolist()
    (1.5, [True, False, False])
    """

    power: float | None = field(default=None, metadata={"help": "between 1 and 2. By default it is estimated."})
    dispersion: float | None = field(default=None, compare=False, repr=False)

    name = "tweedie"

    def __post_init__(self) -> None:
        if self.power is not None:
            check_setting(self.power, "power", 1, 2, " Those are the poisson and the gamma family.")
        if self.dispersion is not None:
            check_setting(self.dispersion, "dispersion")
            self._known(self.power)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        (rising, falling), power = self._terms(y, eta), self._known(self.power)
        return 2 * (rising / (2 - power) + falling / (power - 1) - self._minimum(y))

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        rising, falling = self._terms(y, eta)
        return rising - falling

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        (rising, falling), power = self._terms(y, eta), self._known(self.power)
        return (2 - power) * rising + (power - 1) * falling

    def _terms(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """Return the two terms of the gradient: the one that rises with η, and the one that falls."""
        power = self._known(self.power)
        return exp((2 - power) * eta), y * exp((1 - power) * eta)

    def _minimum(self, y: Floats) -> Floats:
        power = self._known(self.power)
        return y ** (2 - power) / ((2 - power) * (power - 1))

    def _bind(self, outcome: Outcome) -> Likelihood:
        if not self._keeps_loss_of(Tweedie):
            return Likelihood(self, outcome)
        y = outcome.y.ravel()
        kernel = native.TweedieLoss(y, self._minimum(y), self._known(self.power), outcome.weights)
        return Likelihood(self, outcome, kernel, cost_model.TWEEDIE_LOSS)

    @property
    def _metrics(self) -> tuple[str, ...]:
        if self.power is None or self.dispersion is not None:
            return ("log_loss", *self._deviance_if_known, *super()._metrics[1:])
        return super()._metrics

    def _own_metric(self, name: str, outcome: Outcome) -> RowMetric | None:
        if name != "log_loss":
            return None
        y, exposure = outcome.y[:, 0], outcome.exposures
        power, dispersion = self._known(self.power), self._known(self.dispersion)
        best = np.zeros(len(y))  # Each row's log likelihood if its mean is y itself.
        positive = np.flatnonzero(y)
        for part in even_slices(len(positive), SERIES_ROWS):
            rates, lengths = y[positive[part]], exposure[positive[part]]
            claims = lengths * rates ** (2 - power) / (dispersion * (2 - power))
            best[positive[part]] = _log_series(np.log(claims), power)[0] - np.log(rates * lengths)
        return lambda eta: self.deviance(y, eta[:, 0]) / (2 * dispersion) - best / exposure

    @property
    def _unknown_settings(self) -> tuple[str, ...]:
        return ("power",) if self.power is None else ()

    def _learn(self, pilot: Pilot) -> "Tweedie":
        def estimate(fit: PilotFit) -> Tweedie:
            power, dispersion = _PowerLikelihood(pilot.outcome, fit).maximize()
            return replace(self, power=power, dispersion=dispersion)

        return pilot.settle(replace(self, power=FIRST_POWER), estimate, lambda family: family._known(family.power))

    def _describe_settings(self, has_exposure: bool) -> list[str]:
        if self.dispersion is None:
            return []
        power = self._known(self.power)
        per = " at an exposure of 1" if has_exposure else ""
        sentences = [f"The power is estimated as {power:.3f}, with a dispersion of {self.dispersion:.4g}{per}."]
        if not MIN_POWER + AT_LIMIT < power < MAX_POWER - AT_LIMIT:
            nearest = "poisson" if power < FIRST_POWER else "gamma"
            sentences.append(f"That power is at the end of its range, next to the {nearest} family.")
        return sentences


def _log_series(log_claims: Floats, power: float) -> Floats:
    """Return log(y f(y)) for the density f whose mean is y itself, with its first two derivatives, as (3, values).

    A positive y is the sum of a Poisson number of gamma claims. The result depends only on the power and on the
    expected number of claims, whose logarithm is the argument. The series runs over their actual number (Dunn and
    Smyth, 2005).
    """
    from scipy.special import gammaln

    shape = (2 - power) / (power - 1)
    beyond = np.maximum(log_claims - MAX_LOG_CLAIMS, 0)
    logs = (log_claims - beyond)[:, None]
    claims = np.exp(logs)
    stride = np.maximum(np.sqrt(claims / (1 + shape)) // TERMS_PER_SD, 1)
    numbers = np.maximum(claims.round() - HALF_TERMS * stride, 1) + stride * np.arange(2 * HALF_TERMS + 1)
    terms = numbers * ((1 + shape) * logs + shape * math.log(shape)) - gammaln(numbers + 1) - gammaln(numbers * shape)
    largest = terms.max(axis=1, keepdims=True)
    shares = exp(terms - largest)
    total = shares.sum(axis=1, keepdims=True)
    excess = (1 + shape) * (numbers - claims)
    first, second = ((shares * excess**k).sum(axis=1, keepdims=True) / total for k in (1, 2))
    value = largest + np.log(total * stride) - (1 + shape) * claims + beyond[:, None] / 2
    return np.hstack([value, first, second - first**2 - (1 + shape) * claims]).T


class _PowerLikelihood:
    """The log likelihood of some rows at a pilot's means, as a function of the power and the dispersion.

    It allows for the coefficients that the pilot fitted, by the adjustment of Cox and Reid (1987). y is divided by its
    mean, so that its units cannot affect the search.
    """

    def __init__(self, outcome: Outcome, fit: PilotFit) -> None:
        y, exposure = outcome.y[:, 0], outcome.exposures
        self._unit = float(np.average(y, weights=outcome.weights))
        self._weights = outcome.weights / np.mean(outcome.weights / exposure)
        self._eta, self._leverage = fit.eta - math.log(self._unit), fit.leverage
        positive = y > 0
        self._log_y, self._log_exposure = np.log(y[positive] / self._unit), np.log(exposure[positive])
        self._positive_eta, self._positive_weights = self._eta[positive], self._weights[positive]
        self._repeats = self._positive_weights / exposure[positive]

    def maximize(self) -> tuple[float, float]:
        """Return the best power and dispersion."""
        from scipy.optimize import minimize_scalar

        found = minimize_scalar(
            lambda power: -self._profile(power)[0], bounds=(MIN_POWER, MAX_POWER), options={"xatol": POWER_TOLERANCE}
        )
        power = float(found.x)
        return power, self._profile(power)[1] * self._unit ** (2 - power)

    def _profile(self, power: float) -> tuple[float, float]:
        """Return the log likelihood at this power, up to a constant, and the dispersion that maximizes it."""
        up, down = 2 - power, power - 1
        falling = exp(self._log_y - down * self._positive_eta) / down - exp(up * self._log_y) / (up * down)
        loss = self._weights @ exp(up * self._eta) / up + self._positive_weights @ falling
        loss = max(loss, MIN_DEVIANCE * self._weights.sum())
        nodes, repeats = _on_nodes(up * self._log_y + self._log_exposure - math.log(up), self._repeats)
        df = self._leverage.sum()
        # Newton's method finds the log of 1 / dispersion, from the saddlepoint approximation.
        log_precision = math.log(self._repeats.sum() / (2 * loss))
        for _ in range(MAX_DISPERSION_STEPS):
            value, slope, second = _log_series(nodes + log_precision, power) @ repeats
            scaled = loss * math.exp(log_precision)
            value, slope = value - scaled - df * log_precision / 2, slope - scaled - df / 2
            step = min(max(slope / (scaled + max(-second, 0)), -1), 1)
            log_precision += step
            if abs(step) < DISPERSION_TOLERANCE:
                value += slope * step / 2
                break
        return value - up * (self._leverage @ self._eta) / 2, math.exp(-log_precision)


def _on_nodes(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Move weights to evenly spaced nodes, so that the weighted sum of any locally quadratic function is unchanged."""
    nearest = np.rint(values / NODE_SPACING)
    offsets, first = values / NODE_SPACING - nearest, nearest.min()
    which = (nearest - first).astype(np.int64)
    total, tilt, bend = (np.bincount(which, weights * factor) for factor in (1, offsets / 2, offsets**2 / 2))
    moved = np.convolve(total, [0, 1, 0]) + np.convolve(tilt, [-1, 0, 1]) + np.convolve(bend, [1, -2, 1])
    used = np.flatnonzero(moved)
    return (first - 1 + used) * NODE_SPACING, moved[used]
