"""The rows behind a fit. A path keeps a reference to them, to solve other λ later."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Array, Floats, Ints
from lambdapath.designs import Matrix
from lambdapath.designs.base import row_tiles
from lambdapath.errors import DataChangedError
from lambdapath.families import Cox, Family, Outcome
from lambdapath.inputs.column_rules import ColumnRules, read_rules
from lambdapath.inputs.dataset import Dataset
from lambdapath.inputs.options import Options, Study
from lambdapath.inputs.schema import Schema
from lambdapath.losses import MomentSample, RowSample, Sample
from lambdapath.losses.moments import suits_moments
from lambdapath.losses.rows import without_offset
from lambdapath.problem.adaptive import AdaptiveLasso
from lambdapath.problem.problem import Problem
from lambdapath.problem.solution import Solution

Tally = dict[str, Array]  # sums over the training rows; "fitted" has a row for each point


class Training(ABC):
    schema: Schema
    family: Family

    @abstractmethod
    def sample(self) -> Sample: ...

    def call(self, function: Callable[[Any, Any], Any]) -> Any:
        """The caller's function of (X, y), on these rows."""
        raise NotImplementedError

    @abstractmethod
    def tally(self, solution: Solution, means: Floats) -> Tally:
        """Cox's baseline hazard, or else the totals behind the relativities."""

    def problem(self, options: Options, sample: Sample | None = None) -> Problem:
        sample = sample or self.sample()
        factor = options.per_column.penalty_factor
        if isinstance(factor, AdaptiveLasso):
            factor = factor.factors(sample, options, self.schema)
        elif callable(factor) and (factor := self.call(factor)) is None:
            raise TypeError("The penalty_factor function returned None, and must return a factor for each column.")
        return Problem(
            sample, read_rules(options, factor, self.schema, sample.n_outputs), options, self.schema.describe
        )


class MemoryTraining(Training):
    def __init__(self, dataset: Dataset, rows: Callable[[], Ints] | None = None) -> None:
        self.dataset, self.schema, self.family = dataset, dataset.schema, dataset.family
        self._rows = rows

    @property
    def rows(self) -> Ints:
        return self._rows() if self._rows else self.dataset.rows

    def sample(self) -> Sample:
        features, outcome = self.dataset.take(self.rows)
        matrix = features.imputed(outcome.weights)
        sample: Sample
        if self.family.least_squares and suits_moments(*matrix.shape, matrix.entries):
            y = without_offset(outcome).y
            runtime.require_memory(48.0 * matrix.shape[1] ** 2, f"The Gram matrix of {matrix.shape[1]:,} columns", "")
            sample = MomentSample(matrix.moments(outcome.weights, y, [np.arange(len(y))])[0], y.shape[1])
        else:
            sample = RowSample(matrix, self.family, outcome)
        self.dataset.check_finite(sample.summary)
        return sample

    def call(self, function: Callable[[Any, Any], Any]) -> Any:
        return function(*self.dataset.as_given(self.rows))

    def tally(self, solution: Solution, means: Floats) -> Tally:
        features, outcome = self.dataset.take(self.rows)
        if isinstance(self.family, Cox):
            return baseline_hazard(features.filled(means), outcome, self.family, solution)
        return level_totals(features.filled(means), outcome, self.schema, solution)


def predictors(matrix: Matrix, solution: Solution, points: slice) -> Floats:
    """η without the offset: (rows, outputs, points)."""
    runtime.checkpoint()
    coefs, intercepts = solution.coefs[points].T, solution.intercepts[points].T
    eta = matrix.times(solution.columns, coefs.reshape(len(coefs), intercepts.size), intercepts.ravel())
    return eta.reshape(len(eta), *intercepts.shape)


def point_chunks(n_points: int, entries_each: int) -> list[slice]:
    """Few enough points at a time that their linear predictors stay small."""
    step = 12 * max(1, 2**16 // (12 * entries_each))
    return [slice(first, first + step) for first in range(0, n_points, step)]


def score_points(matrix: Matrix, solution: Solution, scorer: Callable[[Floats], Floats]) -> Floats:
    chunks = point_chunks(len(solution), solution.intercepts.shape[1] * matrix.shape[0])
    return np.concatenate([scorer(predictors(matrix, solution, points)) for points in chunks])


def baseline_hazard(matrix: Matrix, outcome: Outcome, family: Cox, solution: Solution) -> Tally:
    likelihood = family.bind(outcome)
    chunks = point_chunks(len(solution), len(outcome.y))
    hazards = [likelihood.log_cumulative_hazard(predictors(matrix, solution, points)[:, 0]) for points in chunks]
    return {"times": likelihood.sets.times, "strata": likelihood.sets.time_strata, "fitted": np.hstack(hazards).T}


def level_totals(matrix: Matrix, outcome: Outcome, schema: Schema, solution: Solution) -> Tally:
    """Exposure, observed and fitted totals: over all rows, and then for each indicator."""
    columns = np.concatenate([np.arange(span.start, span.stop) for _, span in schema.factors()])
    design = matrix.design(columns, np.zeros(len(columns)), np.ones(len(columns)))
    exposure = outcome.weights[:, None] * (1.0 if outcome.offset is None else np.exp(outcome.offset))

    def totals(values: Floats) -> Floats:
        return design.transposed_times(np.arange(design.n_columns), values).T

    fitted = []
    for points in row_tiles(len(solution), 8):
        fitted.append(totals(exposure * np.exp(predictors(matrix, solution, points)[:, 0])))
    observed = totals(outcome.weights[:, None] * outcome.y)[0]
    return {"exposure": totals(exposure)[0], "observed": observed, "fitted": np.vstack(fitted)}


@dataclass(frozen=True)
class Source:
    """What a path needs to pose its problem again."""

    training: Training
    options: Options
    rules: ColumnRules
    fingerprint: Floats

    def open(self) -> Problem:
        changed = DataChangedError(
            "The training data have changed since this path was fitted. Fit it again, or use a λ on its grid."
        )
        options = replace(self.options, study=Study())
        try:
            problem = Problem(self.training.sample(), self.rules, options, self.training.schema.describe)
        except ValueError as error:
            raise (error if isinstance(error, MemoryError) else changed) from error
        found, blur = problem.fingerprint()
        if found.shape != self.fingerprint.shape or not (np.abs(found - self.fingerprint) <= blur).all():
            raise changed
        return problem


def require_room(dataset: Dataset, options: Options, paths: int = 1) -> None:
    """Refuses at once a run whose arrays cannot fit. The curvature is not counted: it adapts to what is left."""
    matrix, outputs = dataset.features.matrix, dataset.family.n_outputs(dataset.outcome.y)
    (n, p), points = matrix.shape, options.grid.n_lambdas if options.grid.lambdas is None else len(options.grid.lambdas)
    live = min(p, matrix.entries)
    kept = min(
        live,
        options.grid.max_features or live,
        3 * n if options.objective.l1_ratio == 1 and options.per_column.groups is None else live,
    )
    one_fit = (
        800.0 * live * outputs + 100.0 * p + 400.0 * n * outputs + matrix.copy_size + 24.0 * points * kept * outputs
    )
    one_path = 8.0 * points * (kept * outputs * (1 + options.objective.relax) + 12) + 64.0 * p
    baseline = 16.0 * points * dataset.outcome.y[:, 2].sum() if isinstance(dataset.family, Cox) else 0.0
    size = one_fit * min(paths, runtime.current().threads) + one_path * paths + baseline
    what = f"Fitting {points:,} λ on {n:,} rows and {p:,} columns"
    runtime.require_memory(size, what, "Use fewer λ, folds or threads, or set max_features.")
