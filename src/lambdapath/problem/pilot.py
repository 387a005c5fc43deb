"""The pilot fits from which a family learns its settings.

A pilot that is too simple counts signal as noise, and one that is too complex hides the noise. With few columns it is
the unpenalized fit. Otherwise it is the lasso whose approximate leave-one-out loss is least (Rahnama Rad and Maleki,
2020). As in generalized cross-validation, the rows' leverages come from the degrees of freedom alone. No rows are drawn
at random, so their order does not matter.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats
from lambdapath.families import Family, Pilot, PilotFit
from lambdapath.losses import RowSample
from lambdapath.problem.problem import PathRun, Problem
from lambdapath.problem.solution import Solution
from lambdapath.problem.specification import ColumnRules, Specification

LASSO_RATIOS = 0.9 ** np.arange(113)  # The lasso's λ, as shares of lambda_max.
SPACING = 4  # Of these, only one in so many is judged. The others keep the solver's steps short.
SMALL_SHARE = 0.1  # With fewer nonzeros than this share of the rows, two such stretches are solved at a time.
MAX_CHANGE = 2.0  # The search is repeated once the gradients have changed by this factor.
# These lead to a practically unpenalized fit. Unlike λ = 0, it has an optimum even if a level has no events.
UNPENALIZED_RATIOS = np.array([1e-1, 1e-2, 1e-4])
# The least of many noisy losses favours a fit that has been lucky, so Kim and Gu (2004) inflate the effect of leaving a
# row out. Here it grows by this share of the log of the number of candidates for each column that was selected.
CAUTION = 0.07
MAX_DF_SHARE = 0.6  # The leverages cannot be trusted with more degrees of freedom than this share of the rows.
UNPENALIZED_TOLERANCE = 1e-3
LASSO_TOLERANCE = 2.0  # This over √rows is about twice the relative standard error of a scale.
FLAT_SHARE = 0.05  # Once most columns are in, the lasso ends if its loss moves by less than this share of that.
MAX_LEVERAGE_STEPS, LEVERAGE_TOLERANCE = 50, 1e-9


class LassoPilot(Pilot):
    """Pilot fits by the lasso. `spec` and `rules` must describe a plain lasso, without groups."""

    def __init__(
        self, sample: RowSample, rules: ColumnRules, spec: Specification, describe: Callable[[int], str]
    ) -> None:
        self.outcome, self.response_sd = sample.outcome, sample.response.variance.item(0) ** 0.5
        self._sample, self._rules, self._spec, self._describe = sample, rules, spec, describe
        self._latest: Solution | None = None
        self._searched = 0.0, 1.0  # The last search's best λ, and the size of the gradients there.
        n_rows = sample.summary.rows
        self._n_columns = np.count_nonzero((rules.factor < np.inf) & (sample.summary.variance > 0))
        # Fitting p columns biases a variance by a share p / n, and its standard error is a share √(2 / n).
        self._has_few_columns = self._n_columns**2 <= 2 * n_rows
        self.tolerance = UNPENALIZED_TOLERANCE if self._has_few_columns else LASSO_TOLERANCE / n_rows**0.5

    def fit(self, family: Family) -> PilotFit:
        spec = replace(self._spec, family=family)
        problem = Problem(self._sample.with_family(family), self._rules, spec, self._describe)
        with runtime.without_progress():
            point = self._unpenalized(problem) if self._has_few_columns else self._lasso(problem)
        self._latest, fit = point, self._as_fitted(point)
        return fit if self._has_few_columns else self._leave_one_out(family, fit)[0]

    def _unpenalized(self, problem: Problem) -> Solution:
        lambdas = np.unique(problem.lambda_max * UNPENALIZED_RATIOS)[::-1]
        return problem.solve(lambdas[-1:] if self._latest else lambdas, self._latest)[0][-1]

    def _lasso(self, problem: Problem) -> Solution:
        """Search for the best λ, unless the rows' gradients are still about the size that they were in the last search.

        Then λ is kept in proportion to them, as in the scaled lasso (Sun and Zhang, 2012).
        """
        if self._latest:
            lam, size = self._searched
            change = self._gradient_size(problem.family, self._latest) / size
            if 1 / MAX_CHANGE < change < MAX_CHANGE:
                return problem.solve(np.array([lam * change]), self._latest)[0]
        best = self._search(problem)
        self._searched = best.lambdas.item(), self._gradient_size(problem.family, best) or 1.0
        return best

    def _search(self, problem: Problem) -> Solution:
        run = PathRun(problem, np.unique(problem.lambda_max * LASSO_RATIOS)[::-1])
        best, least, loss = None, np.inf, np.inf
        for point in _spaced_points(run, problem.n_rows):
            previous = loss
            fit, loss = self._leave_one_out(problem.family, self._as_fitted(point))
            if best is None or loss < least:
                best, least = point, loss
            is_clearly_worse = loss > least * (1 + self.tolerance) or fit.df > MAX_DF_SHARE * len(fit.eta)
            is_flat = 2 * fit.df > self._n_columns and abs(loss - previous) < FLAT_SHARE * self.tolerance * least
            if is_clearly_worse or is_flat:
                break
        assert best is not None
        return best

    def _gradient_size(self, family: Family, point: Solution) -> float:
        gradients = family.gradient(self.outcome.y[:, 0], self._as_fitted(point).eta)
        return float(np.average(gradients**2, weights=self.outcome.weights)) ** 0.5

    def _as_fitted(self, point: Solution) -> PilotFit:
        """Describe a point as though it had absorbed no noise."""
        eta = self._sample.matrix.times(point.columns, point.coefs[:, 0].T, point.intercepts[:, 0])
        eta = (eta if self.outcome.offset is None else eta + self.outcome.offset)[:, 0]
        return PilotFit(eta, eta, np.zeros_like(eta), point.n_nonzero.item() + self._spec.fits_intercept)

    def _leave_one_out(self, family: Family, fit: PilotFit) -> tuple[PilotFit, float]:
        """Add the leverages to a fit. Also return about the loss that its rows would have if each were left out."""
        y, weights, eta = self.outcome.y[:, 0], self.outcome.weights, fit.eta
        curvature = weights * family.curvature(y, eta)
        variance = _variance_of_fit(curvature, fit.df) if fit.df <= MAX_DF_SHARE * len(y) else np.inf
        if variance == np.inf:
            return fit, np.inf
        move = variance * weights * family.gradient(y, eta)
        caution = 1 + CAUTION * np.log((self._n_columns + 1) / max(fit.df, 1))
        loss = float(weights @ family.deviance(y, eta + caution * move))
        return fit._replace(left_out=eta + move, leverage=1 - 1 / (1 + variance * curvature)), loss


def _spaced_points(run: PathRun, n_rows: int) -> Iterator[Solution]:
    """Yield every few points of a path. Several are solved together while the model is small, which is cheaper."""
    count = 1
    while len(run.remaining):
        points = run.advance(min(count, len(run.remaining)))
        yield from (points[k] for k in range((len(points) - 1) % SPACING, len(points), SPACING))
        count = SPACING * (2 if points.n_nonzero[-1] < SMALL_SHARE * n_rows else 1)


def _variance_of_fit(curvature: Floats, df: float) -> float:
    """Return the v for which the leverages c v / (1 + c v) add up to `df`, or infinity if too few rows have curvature.

    It stands for x' H⁻¹ x in every row. The sum is concave in v, so Newton's method rises to the root from 0.
    """
    variance = 0.0
    for _ in range(MAX_LEVERAGE_STEPS if np.count_nonzero(curvature) > df else 0):
        rest = 1 / (1 + variance * curvature)
        shortfall = df - (len(rest) - rest.sum())
        if shortfall <= LEVERAGE_TOLERANCE * len(rest):
            return variance
        variance += shortfall / (curvature @ rest**2)
    return np.inf
