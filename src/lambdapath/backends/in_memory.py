"""The usual backend, for rows that are in this process's memory or are memory-mapped.

`MemoryTraining` holds the rows of one fit, and `MemoryFolded` divides them into folds. A fold is a list of row numbers,
so a dense X is never copied.
"""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.runtime import cached_property
from lambdapath._support.shared_passes import each_sharing_reads
from lambdapath._support.types import Array, Floats, Ints
from lambdapath.backends.base import Backend, RowFunction, row_values
from lambdapath.backends.pairs import with_found_pairs
from lambdapath.designs import JoinedMatrix, Matrix
from lambdapath.errors import Argument, InputError, Use
from lambdapath.families import FitTotals, Outcome
from lambdapath.inputs.dataset import Dataset
from lambdapath.inputs.encoding import Encoder
from lambdapath.inputs.encoding.plan import check_names, plan_encoder
from lambdapath.inputs.histograms import RowSubsample
from lambdapath.inputs.missing import incomplete_rows
from lambdapath.inputs.options import FoldOptions, Options
from lambdapath.inputs.schema import MISSING_LEVEL, Variable
from lambdapath.inputs.training_rows import read_training
from lambdapath.losses import MomentSample, RowSample, Sample
from lambdapath.losses.moments import suits_moments
from lambdapath.losses.sample import without_offset
from lambdapath.problem.solution import Solution
from lambdapath.results.model import FittedModel, PredictionRequest
from lambdapath.selection.folded import FoldedData, FoldMoments
from lambdapath.selection.folds import (
    FoldPlan,
    Folds,
    Splitter,
    StratumCounts,
    check_groups_together,
    from_splitter,
    rows_by_code,
)
from lambdapath.selection.metrics import Metric, RowLosses, Unscorable
from lambdapath.selection.stopping import STEP, min_size_to_stop
from lambdapath.training import Checksum, MissingRowCounts, Training, compute_fit_totals

Result = TypeVar("Result")

# These sizes are for `working_memory`. They are set above the peaks that benchmarks/memory.py measures.
COEFFICIENT_BYTES = 800.0  # Per coefficient: a window of iterates and gradients, and the history for warm starts.
COLUMN_BYTES = 100.0  # Per column, even an empty one: its mean, its scale and its penalty settings.
ROW_BYTES = 400.0  # Per row and output: a window of linear predictors and residuals.
SUMMED_ROW_BYTES = 120.0  # Per row and output, if the rows are only summed into moments.
GRAM_BYTES = 48.0  # Per entry of a Gram matrix: its sums, its scatter, and the loss's scaled copy.
CURVATURE_BYTES = 56.0  # Per pair of active coefficients: the Hessian and its Cholesky factor, as they grow.
ROUNDED_BYTES = 2.0  # Per entry of X, of which a fit of many classes may keep a 16-bit copy.
ENCODED_BYTES = 16.0  # Per entry of an encoded table: the matrix, and the parts that it is joined from.
SOLVED_BYTES = 48.0  # Per λ and coefficient, while a path is collected and converted to the units of X.
KEPT_BYTES = 8.0  # Per λ and coefficient of a finished path.
POINT_BYTES = 100.0  # Per λ of a finished path.
KEPT_COLUMN_BYTES = 64.0  # Per column of a finished path.
BASELINE_BYTES = 24.0  # Per λ and row, for a survival model's baseline hazard.
MAX_ACTIVE_PER_ROW = 3  # A lasso has at most one active column per row, but along the path columns come and go.

# The folds' moments are computed together if they have at most this many entries per entry of X, or are small anyway.
MAX_MOMENTS_PER_ENTRY = 10
SMALL_MOMENT_ENTRIES = 10**7
ROWS_TO_KEEP_MOMENTS = 100  # With this many rows per column, a fold keeps its own moments in case the grid is extended.
FOLD_MOMENT_BYTES = 64.0  # Per entry of a fold's moments: its sums, its scatter, and two merged copies.
# Below this many entries of X, or of its Gram matrix, a fold's time is mostly Python's, and threads would slow it.
MIN_ENTRIES_FOR_THREADS = 20_000
MAX_PAUSED = 64  # No more solvers than this are kept while a search looks at its curve. Any others start again.
PAUSE_HEADROOM = 2**31  # Nor is one kept unless there is still room for another Hessian, of up to this many bytes.
HOLDOUT_PARTS = 10  # For a metric without a loss for each row, this many parts of a hold-out give its standard error.


def working_memory(
    matrix: Matrix, outcome: Outcome, options: Options, paths: int, is_encoded: bool, may_stop: bool, paused: int = 0
) -> float:
    """Estimate the peak bytes of a run that fits this many paths, so that one too large can be refused at once.

    `paused` of the paths keep their solvers while the others run. The Hessian is counted only up to
    `runtime.ALWAYS_AVAILABLE`, because beyond that the solver adapts to the memory that is free. A search that
    `may_stop` collects a few λ at a time, and ends long before a lasso has a column for every row.
    """
    family, objective = options.family, options.objective
    outputs = family._n_outputs(outcome.y)
    n, p = matrix.shape
    points = options.grid.length
    n_nonempty = min(p, matrix.n_entries)
    ever_active = min(n_nonempty, options.grid.max_features or n_nonempty)
    if objective.l1_ratio == 1 and options.per_column.groups is None:
        ever_active = min(ever_active, n if may_stop else MAX_ACTIVE_PER_ROW * n)
    path_entries = points * ever_active * outputs
    copied = matrix.side if isinstance(matrix, JoinedMatrix) else matrix
    encoded = ENCODED_BYTES * copied.n_entries if is_encoded else 0.0

    per_running_fit = matrix.working_bytes + encoded + COLUMN_BYTES * p + COEFFICIENT_BYTES * n_nonempty * outputs
    per_running_fit += min(CURVATURE_BYTES * (ever_active * outputs) ** 2, runtime.ALWAYS_AVAILABLE)
    if family._is_least_squares and suits_moments(n, p, matrix.max_gram_entries):
        per_running_fit += SUMMED_ROW_BYTES * n * outputs + GRAM_BYTES * p**2
    else:
        per_running_fit += ROW_BYTES * n * outputs + ROUNDED_BYTES * matrix.n_entries * (outputs > 1)

    per_finished_fit = (
        KEPT_BYTES * path_entries * (2 if objective.relax else 1) + POINT_BYTES * points + KEPT_COLUMN_BYTES * p
    )
    baseline = BASELINE_BYTES * points * n if family._predicts_survival else 0.0
    n_running = 1 if paths == 1 else min(paths, runtime.current().threads)
    has_own_columns = is_encoded or callable(options.per_column.penalty_factor)
    per_paused_fit = per_running_fit - (0 if has_own_columns else matrix.shared_bytes)
    collected = SOLVED_BYTES * path_entries
    if may_stop:
        collected = min(collected * 2 * STEP / points + KEPT_BYTES * path_entries, collected)
    solvers = (per_running_fit + collected) * n_running + per_paused_fit * min(paused, paths - n_running)
    return solvers + per_finished_fit * paths + encoded + baseline


class MemoryTraining(Training):
    """The training rows of one fit, as a subset of a `Dataset`.

    While a run lasts, the folds whose encoders give the same columns as the whole data's share one encoded matrix.
    """

    whole: "MemoryTraining"

    def __init__(
        self,
        dataset: Dataset,
        plan: Encoder,
        whole: "MemoryTraining | None" = None,
        rows: Callable[[], Ints] | None = None,
        search_options: Options | None = None,
    ) -> None:
        """`rows` is a function that lists the rows, so that a thousand folds need not each store a list.

        If there are `search_options`, the encoder gets the interactions that a fit with those options lacks.
        """
        super().__init__(dataset.family, plan, whole)
        self.dataset = dataset
        self._rows = rows
        self._search_options = search_options
        self._cached_matrix: Matrix | None = None
        self._caches_matrix = whole is None
        self._cached_moments: dict[MemoryTraining, MomentSample] = {}

    @classmethod
    def read(cls, X: Any, values: dict[str, Any], options: Options) -> Self:
        """Read and check the user's data, and learn the encoder from all rows. `values` comes from `row_values`."""
        dataset = read_training(X, values, options.encoding, options.family)
        schema, rows = dataset.schema, dataset.rows
        imputed = np.empty(0, np.int64)
        if schema.imputes:
            imputed = dataset.values.take(np.flatnonzero(dataset.usable)).numbers_with_missing()
        plan = plan_encoder(schema, options, len(rows), imputed)
        if plan.finds_pairs and (n_outputs := dataset.family._n_outputs(dataset.outcome.y)) > 1:
            message = f" needs a model with one output, and this {dataset.family.name} model has {n_outputs}. "
            raise InputError(Use(interactions="auto"), message + "Name the pairs instead.")
        training = cls(dataset, plan, search_options=options if plan.finds_pairs else None)
        check_names(training.encoder)
        return training

    def subset(self, rows: Callable[[], Ints]) -> Self:
        """Return the training data of a separate fit on some of the rows, which will learn its encoder from those."""
        return type(self)(self.dataset, self.encoder, self.whole, rows, self._search_options)

    def restricted(self, rows: Ints) -> "MemoryTraining":
        """Return the training data of a whole separate search on some of the rows."""
        return MemoryTraining(self.dataset.restricted(rows), self.encoder, search_options=self._search_options)

    @cached_property
    def encoder(self) -> Encoder:
        if self._search_options is None:
            return self._plan.fit(self)
        additive = MemoryTraining(self.dataset, self._plan.as_given, rows=self._rows)
        whole = additive.encoder if self is self.whole else self.whole.encoder.as_given
        return with_found_pairs(additive, whole, self._search_options)

    def for_dataset(self, dataset: Dataset) -> Self:
        """Return a twin for the same rows with another response. It shares the encoding and the encoded matrix."""
        self.full_matrix()
        twin = copy.copy(self)
        twin.dataset, twin.encoder = dataset, replace(self.encoder, schema=dataset.schema)
        twin.family = dataset.family
        return twin

    @property
    def rows(self) -> Ints:
        """The rows of the dataset that this fit learns from. All have positive weight."""
        return self._rows() if self._rows else self._weighted_rows

    @cached_property
    def _weighted_rows(self) -> Ints:
        return self.dataset.rows

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        rows = self.rows
        return function(self.dataset.values.take(rows), self.dataset.outcome.weights[rows], *arguments)

    def total_with_outcome(self, function: Callable[[Any, Outcome], Any]) -> Any:
        return function(*self.dataset.take(self.rows))

    def distribution(self, variable: Variable) -> tuple[Floats, Floats]:
        return self.total(lambda values, weights: values.distribution(variable.position, weights))

    def level_outcomes(self, variable: Variable) -> Floats:
        values, outcome = self.dataset.take(self.rows)
        sums = np.zeros((len(variable.levels or ()), outcome.y.shape[1]))
        np.add.at(sums, values.codes(variable.position), outcome.weights[:, None] * outcome.y)
        return sums

    def full_matrix(self) -> Matrix:
        """Return every row of the dataset, encoded by this fit's encoder."""
        matrix = self._cached_matrix or self.encoder.transform(self.dataset.values)
        if self._caches_matrix:
            self._cached_matrix = matrix
        return matrix

    @property
    def _needs_copy(self) -> bool:
        """Whether encoding makes a new matrix, instead of using the numbers of X in place."""
        return bool(self.encoder.bases or len(self.encoder.imputed))

    def release(self) -> None:
        self._cached_matrix = None
        self._caches_matrix = False
        self._cached_moments = {}

    def encoded(self) -> tuple[Matrix, Outcome]:
        """Return the encoded matrix and the outcome of this fit's rows."""
        rows, whole = self.rows, self.whole
        values, outcome = self.dataset.take(rows)
        if not (self._needs_copy and whole._caches_matrix and self.encoder.has_columns_of(whole.encoder)):
            matrix = self.encoder.transform(values)
        else:
            matrix = whole.full_matrix()
            matrix = matrix if len(rows) == matrix.shape[0] else matrix.take(rows)
        return matrix.mean_filled(outcome.weights), outcome

    def sample(self) -> Sample:
        if known := self.whole._cached_moments.get(self):
            return known
        matrix, outcome = self.encoded()
        sample: Sample
        if self.family._is_least_squares and suits_moments(*matrix.shape, matrix.max_gram_entries):
            y = without_offset(outcome).y
            width = matrix.shape[1]
            runtime.require_memory(GRAM_BYTES * width**2, f"The Gram matrix of {width:,} columns", "")
            sample = MomentSample(matrix.moments(outcome.weights, y, [np.arange(len(y))])[0], y.shape[1])
            if self is not self.whole and self.whole._caches_matrix and ROWS_TO_KEEP_MOMENTS * width <= len(y):
                self.whole._cached_moments[self] = sample
        else:
            sample = RowSample(matrix, self.family, outcome)
        self.dataset.check_finite(sample.summary)
        return sample

    def checksum(self, sample: Sample) -> Checksum:
        if isinstance(sample, RowSample):
            return Checksum.of_rows(sample.summary, sample.fingerprint)
        assert isinstance(sample, MomentSample)
        return Checksum.of_moments(sample.moments)

    def call(self, function: Callable[[Any, Any], Any]) -> Any:
        return function(*self.dataset.original_rows(self.rows))

    def fit_totals(self, solution: Solution) -> FitTotals:
        return compute_fit_totals(*self.encoded(), self.family, self.encoder, solution)

    def subsample(self, positions: Ints) -> RowSubsample:
        return self.total(RowSubsample.of, positions)

    def missing_row_counts(self) -> MissingRowCounts:
        dataset = self.dataset
        unmatched = dataset.schema.unmatched[0] if dataset.schema.unmatched else 0
        dropped = np.count_nonzero(~dataset.usable) - unmatched if self is self.whole else 0
        if not dataset.schema.imputes:
            return MissingRowCounts(int(dropped))
        filled = incomplete_rows(dataset.values.missing_by_column(dataset.schema), len(dataset.usable))
        for position, factor in dataset.schema.factors.items():
            if MISSING_LEVEL in factor.level_positions:
                filled |= dataset.values.codes(position) == factor.level_positions[MISSING_LEVEL]
        return MissingRowCounts(int(dropped), int(np.count_nonzero(filled[self.rows])))

    def weight_unit(self) -> float:
        return self.dataset.weight_summary(self.rows).unit(self.family) if "weights" in self.dataset.per_row else 1.0

    def check_memory(self, options: Options, paths: int = 1, paused: int = 0, may_stop: bool = False) -> int:
        """Raise `TooLargeError` if fitting this many paths would need more memory than is free.

        Return how many of them, up to `paused`, have room to keep their solvers while the others run.
        """
        matrix = self.full_matrix()
        what = f"Fitting {options.grid.length:,} λ on {matrix.shape[0]:,} rows and {matrix.shape[1]:,} columns"
        estimate = partial(working_memory, matrix, self.dataset.outcome, options, paths, self._needs_copy, may_stop)
        while paused and not runtime.fits_in_memory(estimate(paused)):
            paused = paused * 3 // 4
        if not paused:
            runtime.require_memory(estimate(), what, "Use fewer λ, folds or threads, or set max_features.")
        return paused


class MemoryFolded(FoldedData):
    """The folds of rows in memory. Each has a `MemoryTraining`, and for tall least squares also its moments."""

    whole: MemoryTraining

    def __init__(
        self,
        whole: MemoryTraining,
        plan: FoldPlan,
        options: Options,
        searches: int,
        stop_early: bool | None,
        y: Floats | None = None,
    ) -> None:
        """`y` has the columns of several least-squares responses to sum in the moments, for `for_response`."""
        self._seed = plan.seed
        self.whole, self.dataset = whole, whole.dataset
        self._has_weight = self.dataset.outcome.weights > 0
        self.folds = make_folds(self.dataset, plan)
        self.names, self.repeat, self.ids = self.folds.names, self.folds.repeat, self.folds.ids
        self._held_out = [test[self._has_weight[test]] for test in self.folds.tests]
        self.weights = self._total_weights(self._held_out)
        for f, name in enumerate(self.names):
            if not len(self._held_out[f]) or (self.folds.trains and not len(self.folds.train(f, self._has_weight))):
                raise InputError(f"{name.capitalize()} has no held-out rows, or no training rows, with weight.")
        n_coefs = whole.encoder.width * self.dataset.family._n_outputs(self.dataset.outcome.y)
        n_paths = 1 + len(self.names)
        may_stop = n_coefs >= min_size_to_stop(stop_early, options.grid)
        paused = min(n_paths, MAX_PAUSED) if may_stop or whole.full_matrix().shares_reads else 0
        # One of the solvers is that of the path on all rows.
        self._n_paused = whole.check_memory(options, n_paths * searches, paused, may_stop) - 1
        self.shares_reads = whole.full_matrix().shares_reads and self._n_paused > 0
        self.trainings = [whole.subset(partial(self.folds.train, f, self._has_weight)) for f in range(len(self.names))]
        self.moments = self._gather_moments(y)

    def for_response(self, whole: MemoryTraining, columns: slice) -> Self:
        """Return the same folds for another response, which has these `columns` of the constructor's `y`."""
        twin = copy.copy(self)
        twin.whole, twin.dataset = whole, whole.dataset
        twin.trainings = [whole.subset(partial(self.folds.train, f, self._has_weight)) for f in range(len(self.names))]
        for ours, theirs in zip(self.trainings, twin.trainings, strict=True):
            is_whole = ours.encoder is self.whole.encoder
            theirs.encoder = whole.encoder if is_whole else replace(ours.encoder, schema=whole.dataset.schema)
        twin.moments = self.moments and self.moments.of_responses(columns)
        return twin

    def each(self, function: Callable[[int], Result]) -> list[Result]:
        matrix = self.whole.full_matrix()
        folds = range(len(self.names))
        entries = matrix.shape[1] ** 2 if self.moments else matrix.n_entries
        if entries * self.dataset.family._n_outputs(self.dataset.outcome.y) < MIN_ENTRIES_FOR_THREADS:
            return [function(fold) for fold in folds]
        return self._each_sharing(function, 0) if self.shares_reads else runtime.parallel_map(function, folds)

    def each_with_whole(
        self, whole: Callable[[], Solution], function: Callable[[int], Result]
    ) -> tuple[Solution, list[Result]]:
        added, *fitted = self._each_sharing(lambda fold: whole() if fold < 0 else function(fold), -1)
        return added, fitted

    def _each_sharing(self, function: Callable[[int], Any], first: int) -> list[Any]:
        """Run as many folds at once as have room for their solvers, and then the others."""
        count = min(self._n_paused, len(self.names))
        shared = each_sharing_reads(function, range(first, count))
        return shared + runtime.parallel_map(function, range(count, len(self.names)))

    def may_pause(self, fold: int, size: int) -> bool:
        # The estimate leaves out large Hessians, so the memory that is free now counts too.
        return fold < self._n_paused and runtime.fits_in_memory(min(CURVATURE_BYTES * size**2, PAUSE_HEADROOM))

    def score_rows(self, fold: int, model: FittedModel, metric: Metric) -> Floats:
        return self.score_sets(fold, model, metric, [self._held_out[fold]])[0]

    def score_sets(self, fold: int, model: FittedModel, metric: Metric, sets: list[Ints]) -> Floats:
        outcome, rows = self.dataset.outcome, self._held_out[fold]

        def score(sets: list[Ints]) -> Floats:
            scorers = [metric.scorer(model.family, outcome.take(each)) for each in sets]
            positions = [rows.searchsorted(each) if len(sets) > 1 else slice(None) for each in sets]
            chunks = [
                [scorer(eta[at]) for scorer, at in zip(scorers, positions, strict=True)]
                for eta in model.linear_predictors(self.dataset.values.take(rows))
            ]
            return np.hstack(chunks)

        if model.family._sums_over_rows or metric.name != "deviance":
            return score(sets)
        # A fold has too few rows to form Cox's risk sets, so its score is the deviance of all rows minus that of the
        # training rows (Verweij and van Houwelingen 1993).
        train = self.folds.train(fold, self._has_weight)
        rows = np.union1d(train, rows)
        joined = [train, *(np.union1d(train, each) for each in sets)]
        totals = score(joined) * self._total_weights(joined)[:, None]
        return (totals[1:] - totals[0]) / self._total_weights(sets)[:, None]

    def row_losses(self, fold: int, model: FittedModel, metric: Metric, baseline: FittedModel | None) -> RowLosses:
        values, outcome = self.dataset.take(self._held_out[fold])
        return metric.row_losses(model, baseline, values, outcome.normalized())

    def held_out_parts(self, metric: Metric) -> tuple[list[Ints], Floats]:
        dataset, rows = self.dataset, self._held_out[0]
        family, outcome = dataset.family, dataset.outcome

        def can_score(part: Ints) -> bool:
            try:
                metric.scorer(family, outcome.take(part))
            except Unscorable:
                return False
            return True

        # Each part needs two rows to compare, and one of the rarest kind.
        count = min(HOLDOUT_PARTS, len(rows) // 2)
        if metric.compares_rows:
            count = min(count, family._rarest_outcome(outcome.y[rows], outcome.classes)[0])
        plan = FoldPlan(count, None, False, False, 1, self._seed)
        parts = list(filter(can_score, make_folds(dataset.restricted(rows), plan).tests)) if count > 1 else []
        if len(parts) < 2:
            raise InputError(
                f"The {len(rows):,} held-out rows are too few, or too alike, to give the {metric.label} a standard "
                "error. Make ", Argument("holdout"), " larger, or use folds.",
            )  # fmt: skip
        return [rows, *parts], self._total_weights([rows, *parts])

    def _total_weights(self, sets: list[Ints]) -> Floats:
        return np.array([self.dataset.outcome.weights[rows].sum() for rows in sets])

    def predict_held_out(self, models: list[FittedModel], kind: str) -> Array:
        dataset = self.dataset
        outputs = models[0].n_outputs if kind == "link" else dataset.family._n_predictions(dataset.outcome.y)
        exposure = dataset.numbers("exposure")
        request = PredictionRequest("link" if kind == "link" else "response")
        total, count = np.zeros((len(dataset.usable), outputs)), np.zeros((len(dataset.usable), 1))
        for rows, model in zip(self.folds.tests, models, strict=True):
            values, outcome = dataset.take(rows)
            eta = model.linear_predictor(values)
            predicted = model.from_linear(eta, outcome.offset, None if exposure is None else exposure[rows], request)
            total[rows] += predicted.reshape(len(rows), outputs)
            count[rows] += 1
        mean = total / np.where(count > 0, count, np.nan)
        if kind == "class":
            return models[0].classes_of(mean)
        return mean[:, 0] if outputs == 1 else mean

    def residuals(self, models: list[FittedModel]) -> tuple[list[Floats], int]:
        residuals = []
        for rows, model in zip(self._held_out, models, strict=True):
            values, outcome = self.dataset.take(rows)
            residuals.append(without_offset(outcome).y - model.linear_predictor(values))
        return residuals, len(np.unique(np.concatenate(self._held_out)))

    def _gather_moments(self, y: Floats | None) -> FoldMoments | None:
        """Compute every fold's moments in one read of X, if this is tall least squares and they fit in memory."""
        if not (self.dataset.family._is_least_squares and self.whole.encoder.is_fixed) or self.folds.trains:
            return None
        matrix = self.whole.full_matrix()
        if matrix.fills_missing:  # Each fold fills with its own means, so the folds have no moments in common.
            return None
        blocks = self._held_out
        if self.is_holdout or self.folds.is_forward:
            blocks = [*blocks, self.folds.train(0, self._has_weight)]
        y = without_offset(self.dataset.outcome).y if y is None else y
        size = len(blocks) * matrix.shape[1] ** 2
        needed = FOLD_MOMENT_BYTES * len(blocks) * (matrix.shape[1] + y.shape[1]) ** 2
        if not suits_moments(*matrix.shape, matrix.max_gram_entries) or not runtime.fits_in_memory(needed):
            return None
        if size > max(MAX_MOMENTS_PER_ENTRY * matrix.n_entries, SMALL_MOMENT_ENTRIES):
            return None
        moments = FoldMoments(matrix.moments(self.dataset.outcome.weights, y, blocks), self.repeat, y.shape[1])
        self.dataset.check_finite(moments.training(None).summary)
        return moments


def make_folds(dataset: Dataset, plan: FoldPlan) -> Folds:
    """Divide the dataset's rows into folds, at random, by time, by their labels or with the user's splitter."""
    weighted = dataset.outcome.weights > 0
    groups = dataset.usable_values("fold_groups") if plan.grouped else None
    if plan.splitter is None:
        with dataset.naming("forward") if plan.forward else nullcontext():
            splitter = Splitter(plan, [StratumCounts.of(plan, dataset, dataset.family, weighted)])
        codes = splitter.assign_folds(dataset)
        tests = [test for repeat in codes for test in rows_by_code(repeat, splitter.count)]
        ids = dataset.per_row["folds"].copy() if plan.labelled else codes if plan.repeats > 1 else codes[0]
        folds = Folds(tests, splitter.repeat, splitter.names, ids, is_forward=plan.forward)
    else:
        y = dataset.family._y_for_splitter(dataset.usable_values("y"))
        folds = from_splitter(
            plan.splitter, dataset.X, np.array(y.tolist()) if y.dtype == object else y, groups, dataset.usable
        )
    if groups is not None and (plan.fixed_by or plan.splitter is not None):
        check_groups_together(folds, groups, weighted, plan.fixed_by or "folds")
    return folds


class InMemory(Backend):
    """The backend for NumPy arrays, sparse matrices, data frames and any `Matrix`."""

    folded_type = MemoryFolded

    def read(self, X: Any, values: dict[str, Any], options: Options) -> MemoryTraining:
        return MemoryTraining.read(X, values, options)

    def training(self, X: Any, y: Any, options: Options) -> MemoryTraining:
        training = self.read(X, row_values(y, options), options)
        training.check_memory(options)
        return training

    def folded(
        self, X: Any, y: Any, options: Options, fold_options: FoldOptions, metric: Metric, searches: int
    ) -> MemoryFolded:
        plan = FoldPlan.read(fold_options)
        whole = self.read(X, row_values(y, options, fold_options, plan), options)
        return self.folded_type(whole, plan, options, searches, fold_options.stop_early)

    def map_rows(self, X: Any, values: dict[str, Any], function: RowFunction, empty: Callable[[], np.ndarray]) -> Any:
        return function(X, values)

    def as_frame(self, X: Any, values: Any, columns: Any) -> Any:
        import pandas as pd

        return pd.DataFrame(values, X.index if isinstance(X, pd.DataFrame) else None, columns)

    def sum_rows(self, X: Any, values: dict[str, Any], function: RowFunction, is_sum: bool, what: str) -> Any:
        return function(X, values)

    def require_in_memory(self, what: str) -> None:
        """Do nothing, since the rows are in memory."""
