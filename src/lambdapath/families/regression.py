"""The families for a numeric y: least squares, and counts and amounts with a log link."""

from dataclasses import dataclass, field, replace

import numpy as np

from lambdapath._support import cost_model
from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Floats
from lambdapath._support.vectors import reject_where
from lambdapath.errors import Argument, MessagePart, NoOptimumError, Use
from lambdapath.families.base import Dispersion, Family, Likelihood, Outcome
from lambdapath.families.elementwise import exp, log_or_zero, namespace

STATUS_CODES = range(4)  # A second response with only these values may be the status of a survival time.


@dataclass(frozen=True)
class Gaussian(Family):
    """Least squares, for one response or several. This is ``family="gaussian"``, the default.

    With several responses, a column enters for all of them at once.

    Parameters
    ----------
    response_scales : tuple of float, default=()
        Leave this out. A fit records here what it divided several responses by.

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
    >>> y = 2 * X[:, 0] + rng.normal(size=2000)
    >>> lp.fit_path(X, y, family="gaussian").coef(0.1).round(1).tolist()
    [1.9, 0.0, 0.0]
    """

    name = "gaussian"
    _is_least_squares = _is_location = _has_fixed_loss = _supports_inference = True
    _dispersion = Dispersion.FROM_DEVIANCE
    response_scales: tuple[float, ...] = field(default=(), compare=False, repr=False)

    @property
    def _response_scales(self) -> tuple[float, ...]:
        return self.response_scales

    def _with_response_scales(self, scales: Floats) -> "Gaussian":
        learned = tuple(scales.tolist()) if (scales != 1).any() else ()
        return self if learned == self.response_scales else replace(self, response_scales=learned)

    @property
    def _groups_outputs(self) -> bool:
        return True

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return (y - eta) ** 2

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return eta - y

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return np.ones_like(eta)

    def _check_shape(self, y: Array) -> None:
        """Accept any number of responses."""

    def _wrong_family_hint(self, y: Floats) -> tuple[MessagePart, ...]:
        if y.shape[1] not in (2, 3):
            return ()
        is_binary = ((y == 0) | (y == 1)).all(axis=0)
        if is_binary[-2] or (y < 0).any():
            return ()
        opening = f" is fitted as {y.shape[1]} gaussian responses. If it holds times and "
        if is_binary[-1]:
            return f"{opening}an event, pass ", Use(family="cox"), "."
        if y.shape[1] == 2 and np.isin(y[:, 1], STATUS_CODES).all() and not np.isin(y[:, 0], STATUS_CODES).all():
            return f"{opening}a status, pass ", Use(family="fine_gray"), " for competing risks, or else use cox."
        return ()

    def _describe_effect(self, response: str, classes: Array | None) -> str:
        return response

    def _bind(self, outcome: Outcome) -> Likelihood:
        return Likelihood(self, outcome, native.SquaredLoss(outcome.y, outcome.weights), cost_model.SQUARED_LOSS)


class LogLink(Family):
    """The families for counts and amounts, whose mean is exp(η)."""

    log_link = True

    def check(self, y: Floats) -> None:
        reject_where(y < 0, y, "y", f"the {self.name} family allows no negative values")

    def _fold_strata(self, y: Array) -> Array | None:
        return self._encode(y, None)[:, 0] > 0  # Rare positive values must reach every training fold.

    def _rarest_outcome(self, y: Floats, classes: Array | None) -> tuple[int, str]:
        return int(np.count_nonzero(y)), "rows" if y.all() else "rows with y above 0"

    def _null_intercepts(self, mean: Floats, classes: Array | None) -> Floats:
        if not mean[0] > 0:
            raise NoOptimumError(Argument("y"), f" is all zero, so the {self.name} fit has no finite optimum.")
        return np.log(mean)


@dataclass(frozen=True)
class Poisson(LogLink):
    """Counts whose variance equals their mean, with a log link. This is ``family="poisson"``.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). *Generalized Linear Models*, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3))
    >>> y = rng.poisson(np.exp(1 + 0.5 * X[:, 0]))
    >>> lp.fit_path(X, y, family="poisson").coef(0.1).round(1).tolist()
    [0.5, 0.0, 0.0]
    """

    name = "poisson"
    _supports_inference = True
    _dispersion = Dispersion.FIXED

    def _weight_unit(self, mean_weight: float, has_fractions: bool) -> float:
        return 1.0 if has_fractions else mean_weight

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * (exp(eta) - y - y * (eta - log_or_zero(y)))

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return exp(eta) - y

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return exp(eta)

    def _bind(self, outcome: Outcome) -> Likelihood:
        if not self._keeps_loss_of(Poisson):
            return Likelihood(self, outcome)
        counts = outcome.y.ravel()
        kernel = native.PoissonLoss(counts, log_or_zero(counts), outcome.weights)
        return Likelihood(self, outcome, kernel, cost_model.POISSON_LOSS)


@dataclass(frozen=True)
class Gamma(LogLink):
    """Positive amounts with a constant coefficient of variation, with a log link. This is ``family="gamma"``.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). *Generalized Linear Models*, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3))
    >>> y = rng.gamma(5, np.exp(0.5 * X[:, 0]))
    >>> lp.fit_path(X, y, family="gamma").coef(0.03).round(1).tolist()
    [0.5, 0.0, 0.0]
    """

    name = "gamma"
    _dispersion = Dispersion.FROM_DEVIANCE

    def check(self, y: Floats) -> None:
        reject_where(y <= 0, y, "y", "the gamma family needs positive values; the tweedie family allows zeros")

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        log_ratio = namespace(y).log(y) - eta
        return 2 * (exp(log_ratio) - 1 - log_ratio)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return 1 - self.curvature(y, eta)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return exp(namespace(y).log(y) - eta)

    def _bind(self, outcome: Outcome) -> Likelihood:
        if not self._keeps_loss_of(Gamma):
            return Likelihood(self, outcome)
        kernel = native.GammaLoss(log_or_zero(outcome.y.ravel()), outcome.weights)
        return Likelihood(self, outcome, kernel, cost_model.GAMMA_LOSS)
