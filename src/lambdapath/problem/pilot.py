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

LASSO_RATIOS = 0.7 ** np.arange(33)  # The lasso's λ, as shares of lambda_max.
# These lead to a practically unpenalized fit. Unlike λ = 0, it has an optimum even if a level has no events.
UNPENALIZED_RATIOS = np.array([1e-1, 1e-2, 1e-4])
BATCH = 3  # The lasso solves this many λ at a time.
PATIENCE = 2  # It ends once this many in a row are no better than the best.
MAX_DF_SHARE = 0.6  # The leverages cannot be trusted with more degrees of freedom than this share of the rows.
UNPENALIZED_TOLERANCE = 1e-3
LASSO_TOLERANCE = 2.0  # This over √rows is about twice the relative standard error of a scale.
MAX_LEVERAGE_STEPS, LEVERAGE_TOLERANCE = 50, 1e-9


class LassoPilot(Pilot):
    """Pilot fits by the lasso. `spec` and `rules` must describe a plain lasso, without groups."""

    def __init__(
        self, sample: RowSample, rules: ColumnRules, spec: Specification, describe: Callable[[int], str]
    ) -> None:
        self.outcome, self.response_sd = sample.outcome, sample.response.variance.item(0) ** 0.5
        self._sample, self._rules, self._spec, self._describe = sample, rules, spec, describe
        n_rows = sample.summary.rows
        n_columns = np.count_nonzero((rules.factor < np.inf) & (sample.summary.variance > 0))
        # Fitting p columns biases a variance by a share p / n, and its standard error is a share √(2 / n).
        self._has_few_columns = n_columns**2 <= 2 * n_rows
        self.tolerance = UNPENALIZED_TOLERANCE if self._has_few_columns else LASSO_TOLERANCE / n_rows**0.5

    def fit(self, family: Family) -> PilotFit:
        spec = replace(self._spec, family=family)
        problem = Problem(self._sample.with_family(family), self._rules, spec, self._describe)
        with runtime.without_progress():
            if not self._has_few_columns:
                return self._best_lasso(problem)
            solution = problem.solve(np.unique(problem.lambda_max * UNPENALIZED_RATIOS)[::-1])[0]
        eta = self._predictors(solution[len(solution) - 1])[:, 0]
        return PilotFit(eta, eta, np.zeros_like(eta))

    def _best_lasso(self, problem: Problem) -> PilotFit:
        best, least, n_worse = None, np.inf, 0
        for eta, df in self._lasso_path(problem):
            fit, loss = self._leave_one_out(problem, eta, df)
            n_worse += 1
            if best is None or loss < least:
                best, least, n_worse = fit, loss, 0
            if n_worse >= PATIENCE and (least < np.inf or df > MAX_DF_SHARE * len(eta)):
                break
        assert best is not None
        return best

    def _lasso_path(self, problem: Problem) -> Iterator[tuple[Floats, int]]:
        """Yield the linear predictor and the degrees of freedom at each λ, for as long as they are wanted."""
        run = PathRun(problem, np.unique(problem.lambda_max * LASSO_RATIOS)[::-1])
        while len(run.remaining):
            solution = run.advance(min(BATCH, len(run.remaining)))
            yield from zip(self._predictors(solution).T, solution.n_nonzero + self._spec.fits_intercept, strict=True)

    def _predictors(self, solution: Solution) -> Floats:
        eta = self._sample.matrix.times(solution.columns, solution.coefs[:, 0].T, solution.intercepts[:, 0])
        return eta if self.outcome.offset is None else eta + self.outcome.offset

    def _leave_one_out(self, problem: Problem, eta: Floats, df: int) -> tuple[PilotFit, float]:
        """Return the fit with its leverages, and the loss that its rows would have if each were left out in turn."""
        y, weights, family = self.outcome.y[:, 0], self.outcome.weights, problem.family
        curvature = weights * family.curvature(y, eta)
        variance = _variance_of_fit(curvature, min(df, MAX_DF_SHARE * len(y)))
        if variance == np.inf:
            return PilotFit(eta, eta, np.full(len(y), min(df / len(y), MAX_DF_SHARE))), np.inf
        left_out = eta + variance * weights * family.gradient(y, eta)
        loss = float(weights @ family.deviance(y, left_out)) if df <= MAX_DF_SHARE * len(y) else np.inf
        return PilotFit(eta, left_out, 1 - 1 / (1 + variance * curvature)), loss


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
