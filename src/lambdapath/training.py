"""The link between the inputs and the core: from the training rows and the user's options to a `Problem`.

Each backend implements `Training` for the place where its rows live.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints
from lambdapath.designs import Design, Matrix, Moments
from lambdapath.errors import InputTypeError
from lambdapath.families import Family, FitTotals, Outcome
from lambdapath.inputs.arguments import number
from lambdapath.inputs.column_rules import read_rules
from lambdapath.inputs.encoding import Encoder
from lambdapath.inputs.histograms import RowSubsample
from lambdapath.inputs.options import AccuracyOptions, AlgorithmOptions, GridOptions, ObjectiveOptions, Options
from lambdapath.inputs.schema import Variable
from lambdapath.losses import RowSample, Sample
from lambdapath.penalties import PenaltyForm
from lambdapath.problem.pilot import LassoPilot
from lambdapath.problem.problem import Problem
from lambdapath.problem.solution import Solution
from lambdapath.problem.specification import ColumnRules, Specification

PILOT_POINTS = 8  # The adaptive lasso's ridge path has this many λ. All but the last are only warm starts.
# Summing in another order may move a checksum by these shares of a column's standard deviation and of its mean.
SD_ROUNDING, MEAN_ROUNDING = 1e-12, 1e-14
PROBE_MEAN = 2  # The checksum's pseudo-random weights have this mean, so that none of them is near 0.
CHUNK_ENTRIES = 2**16  # About this many linear predictors are computed at a time, so that they stay in cache.
MIN_CHUNK_POINTS = 16  # With fewer points in a chunk, X would be read too often.


def specification_of(options: Options) -> Specification:
    """Pick out the options that the core needs."""
    objective, accuracy, algorithm = options.objective, options.accuracy, options.algorithm
    return Specification(
        family=objective.family,
        l1_ratio=objective.l1_ratio,
        penalty=objective.penalty,
        intercept=objective.intercept,
        scale_y=objective.divides_ridge,
        standardize_y=objective.standardize_y,
        tol=accuracy.tol,
        max_iter=accuracy.max_iter,
        solver=algorithm.solver,
        step=algorithm.step,
        warm_start=algorithm.warm_start,
        trace=algorithm.trace,
    )


class TrainingProblem(Problem):
    """A problem that is posed from the user's options, and keeps them."""

    def __init__(self, sample: Sample, rules: ColumnRules, options: Options, describe: Callable[[int], str]) -> None:
        super().__init__(sample, rules, specification_of(options), describe)
        self.options = options

    def grid(self) -> Floats:
        """Return the λ that the user gave, or else the automatic grid."""
        grid = self.options.grid
        if grid.lambdas is not None:
            return grid.lambdas
        return self.solver.automatic_grid(grid.n_lambdas, grid.lambda_min_ratio)


@dataclass(frozen=True)
class AdaptiveLasso:
    """The adaptive lasso, as a value for `penalty_factor`.

    Each column's penalty factor is ``1 / abs(beta) ** power``, so that strong effects are shrunk less and weak ones
    more. Here `beta` is the column's standardized coefficient at the end of a ridge path with the same family, weights
    and offset. In cross-validation, that ridge path is fitted again on each fold's training rows.

    Parameters
    ----------
    power : float, default=1.0
        The exponent, which Zou (2006) calls γ. It must be positive.

    References
    ----------
    Zou, H. (2006). The adaptive lasso and its oracle properties. *Journal of the American Statistical Association*,
    101(476), 1418–1429.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 10))
    >>> y = 2 * X[:, 0] - X[:, 1] + rng.normal(size=200)
    >>> cv = lp.cv_path(X, y, penalty_factor=lp.AdaptiveLasso())
    >>> np.flatnonzero(cv.coef("1se")).tolist()
    [0, 1]
    """

    power: float = 1.0

    def __post_init__(self) -> None:
        number(self.power, "power", 0, math.inf)

    def _factors(self, sample: Sample, options: Options, encoder: Encoder, whole: Encoder) -> Floats:
        """Return the penalty factor of each column of `encoder`. The options refer to the columns of `whole`."""
        ridge = replace(
            options,
            objective=replace(options.objective, l1_ratio=0.0, penalty=PenaltyForm(), scale_y=False),
            grid=GridOptions(n_lambdas=PILOT_POINTS),
            algorithm=AlgorithmOptions(),
            accuracy=AccuracyOptions(options.accuracy.tol),
        )
        rules = read_rules(ridge, encoder, whole, sample.n_outputs, learned_factors=1.0)
        pilot = TrainingProblem(sample, rules, ridge, encoder.describe)
        last = pilot.solve(pilot.grid())[0][-1]
        squares = np.zeros(encoder.width)
        squares[last.columns] = np.square(last.coefs[0] / pilot.scaling.y_scale[:, None]).sum(axis=0)
        squares *= np.where(np.isnan(rules.scale), pilot.deviations, rules.scale) ** 2
        if rules.groups is not None:
            group_means = np.bincount(rules.groups, squares) / np.bincount(rules.groups, encoder.present).clip(1)
            squares = group_means[rules.groups]
        return np.where(rules.factor > 0, squares ** (-self.power / 2), 0.0)  # Covariates stay unpenalized.


@dataclass(frozen=True)
class Checksum:
    """Numbers that a change to the training data would move. A path checks them before it solves any more λ."""

    values: Floats
    tolerance: Floats | float = 0.0

    def matches(self, other: "Checksum") -> bool:
        same_shape = self.values.shape == other.values.shape
        return same_shape and bool((np.abs(self.values - other.values) <= self.tolerance).all())

    @classmethod
    def of_rows(cls, summary: Moments, fingerprint: Floats) -> "Checksum":
        sd = np.sqrt(summary.variance)
        tolerance = SD_ROUNDING * (sd + np.abs(fingerprint)) + MEAN_ROUNDING * np.abs(summary.mean)
        return cls(np.array([summary.mean, sd, fingerprint]), tolerance)

    @classmethod
    def of_moments(cls, moments: Moments) -> "Checksum":
        """Use only the moments, since least squares depends on nothing else. X is not read again."""
        sd = np.sqrt(moments.variance)
        tolerance = SD_ROUNDING * sd + MEAN_ROUNDING * np.abs(moments.mean)
        divisor = np.where(sd > 0, sd, np.inf)
        # A pseudo-random combination of the correlations stands for the whole matrix.
        probe = PROBE_MEAN + native.probe_vector(len(sd))
        combined = moments.scatter @ (probe / divisor) / (moments.weight * divisor)
        combined_tolerance = np.full(len(sd), math.hypot(*(tolerance / divisor).tolist()))
        values = np.concatenate([moments.mean, sd, combined])
        return cls(values, np.concatenate([tolerance, tolerance, combined_tolerance]))


class MissingRowCounts(NamedTuple):
    """The numbers of rows that were dropped for a missing value, and of rows in which one was imputed."""

    dropped: int = 0
    filled: int = 0


class Training(ABC):
    """The rows that one fit learns from. They are all the rows, or a subset of the `whole`, such as a fold's."""

    def __init__(self, family: Family, plan: Encoder, whole: "Training | None" = None) -> None:
        self.family = family  # Its unknown settings are filled in when the first problem is posed.
        self._plan = plan
        self._whole = whole

    @property
    def whole(self) -> "Training":
        return self._whole or self

    @cached_property
    def encoder(self) -> Encoder:
        """The encoder, which is learned from these rows alone so that no held-out row leaks into it."""
        return self._plan.fit(self)

    @abstractmethod
    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the sum of `function(values, weights, *arguments)` over the partitions of the rows."""

    @abstractmethod
    def total_with_outcome(self, function: Callable[[Any, Outcome], Any]) -> Any:
        """Return the sum of `function(values, outcome)` over the partitions of the rows."""

    @abstractmethod
    def distribution(self, variable: Variable) -> tuple[Floats, Floats]:
        """Return a numeric variable's sorted distinct values, and the total weight of each."""

    def level_outcomes(self, variable: Variable) -> Floats:
        """Return the weighted sums of y in each level of a factor. Only a backend that imputes is asked for them."""
        raise NotImplementedError

    @abstractmethod
    def sample(self) -> Sample:
        """Return the encoded rows. Once the fit has been returned to the user, each call reads them again."""

    @abstractmethod
    def checksum(self, sample: Sample) -> Checksum:
        """Return the checksum of the rows that `self.sample()` has just returned."""

    @abstractmethod
    def call(self, function: Callable[[Any, Any], Any]) -> Any:
        """Call the user's function of (X, y) on these rows."""

    @abstractmethod
    def fit_totals(self, solution: Solution) -> FitTotals:
        """Compute `Family._fit_totals` on these rows."""

    @abstractmethod
    def subsample(self, positions: Ints) -> RowSubsample:
        """Return a few rows of these numeric variables, for their histograms."""

    @abstractmethod
    def missing_row_counts(self) -> MissingRowCounts: ...

    @abstractmethod
    def weight_unit(self) -> float:
        """Compute `Family._weight_unit` on these rows."""

    def release(self) -> None:  # noqa: B027
        """Free whatever was cached for the duration of the fit."""

    def problem(self, options: Options, sample: Sample, rules: ColumnRules | None = None) -> TrainingProblem:
        """Pose the problem on these rows. Unless `rules` are given, they are read from the options."""
        encoder, whole = self.encoder, self.whole.encoder
        factor, found = options.per_column.penalty_factor, None
        if rules is None and callable(factor):
            found = self.called_factors(factor)
        if options.family._unknown_settings:
            options = replace(options, objective=replace(options.objective, family=self._learn(options, sample, found)))
        if isinstance(sample, RowSample) and sample.family is not self.family:
            sample = sample.with_family(self.family)
        if rules is None:
            if isinstance(factor, AdaptiveLasso):
                found = factor._factors(sample, options, encoder, whole)
            rules = read_rules(options, encoder, whole, sample.n_outputs, found, self.level_outcomes)
        return TrainingProblem(sample, rules, options, encoder.describe)

    def called_factors(self, function: Callable[[Any, Any], Any]) -> Any:
        """Return what the user's `penalty_factor` function gives for these rows."""
        if (found := self.call(function)) is None:
            raise InputTypeError("The penalty_factor function returned None, and must return a factor for each column.")
        return found

    def _learn(self, options: Options, sample: Sample, factors: Any) -> Family:
        """Return the family with the settings that it learns, once, from these rows.

        The pilot is a standardized lasso whatever the penalty is. It keeps the limits and the penalty factors, of
        which `factors` are those that the user's function returned.
        """
        if self.family._unknown_settings:
            assert isinstance(sample, RowSample)
            lasso = replace(
                options,
                objective=ObjectiveOptions(self.family, intercept=options.objective.intercept),
                algorithm=AlgorithmOptions(),
                accuracy=AccuracyOptions(options.accuracy.tol),
            )
            factors = 1.0 if isinstance(options.per_column.penalty_factor, AdaptiveLasso) else factors
            rules = read_rules(lasso, self.encoder, self.whole.encoder, sample.n_outputs, factors, self.level_outcomes)
            rules = replace(rules, groups=None, group_size=np.ones(self.encoder.width))
            self.family = self.family._learn(LassoPilot(sample, rules, specification_of(lasso), self.encoder.describe))
        return self.family


def point_chunks(n_points: int, entries_each: int) -> list[slice]:
    """Split a path's points into runs whose linear predictors fit in cache."""
    step = MIN_CHUNK_POINTS * max(1, CHUNK_ENTRIES // (MIN_CHUNK_POINTS * entries_each))
    return [slice(first, first + step) for first in range(0, n_points, step)]


def compute_fit_totals(
    matrix: Matrix, outcome: Outcome, family: Family, encoder: Encoder, solution: Solution
) -> FitTotals:
    """Implement `Training.fit_totals` for encoded rows in memory."""

    def predictors() -> Iterator[Floats]:
        for points in point_chunks(len(solution), len(outcome.y)):
            runtime.check_interrupt()
            coefs, intercepts = solution.coefs[points].T, solution.intercepts[points].T
            eta = matrix.times(solution.columns, coefs.reshape(len(coefs), intercepts.size), intercepts.ravel())
            yield eta.reshape(len(eta), *intercepts.shape)

    @cache
    def levels() -> Design:
        return matrix.raw_design(encoder.level_columns)

    def totals(values: Floats) -> Floats:
        return levels().transposed_times(np.arange(1 + len(encoder.level_columns)), values).T

    return family._fit_totals(outcome, predictors(), totals)
