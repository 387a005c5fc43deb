"""Presents partitioned data to the rest of the package as an ordinary `Training`, `Sample`, `Loss` and `FoldedData`.

These objects live on the client. Whatever they need from the rows is a request for a function in `worker`.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from lambdapath._support import cost_model
from lambdapath._support.types import Array, Floats, Ints
from lambdapath.backends.dask import worker
from lambdapath.backends.dask.data import PartitionedData, learned_knots_error, require_rows, unsupported
from lambdapath.backends.dask.worker import Overview, PartitionRequest, overview
from lambdapath.families import Family, FitTotals
from lambdapath.inputs.encoding import Encoder
from lambdapath.inputs.encoding.encoder import basis_sums
from lambdapath.inputs.histograms import RowSubsample
from lambdapath.inputs.schema import Variable
from lambdapath.losses import MomentSample
from lambdapath.losses.sample import Sample, null_scales, null_start
from lambdapath.problem.solution import Solution
from lambdapath.results.model import FittedModel
from lambdapath.selection.folded import FoldedData, FoldMoments
from lambdapath.selection.metrics import Metric, RowLosses
from lambdapath.solver.interfaces import Curvature, Loss, NullScales, PassCost
from lambdapath.solver.scaling import Scaling
from lambdapath.training import Checksum, MissingRowCounts, Training

MAX_UNSCREENED_COLUMNS = 1000  # With more columns than this, an iteration reads only the strong set.
MAX_FOLDS = 200  # Each fold needs a thread.

Ask = Callable[..., Any]  # The type of `PartitionedTraining.ask`.

Result = TypeVar("Result")


class PartitionedSample(Sample):
    """Training data whose rows stay on the workers."""

    def __init__(self, ask: Ask, family: Family, classes: Any, summaries: Any) -> None:
        """`summaries` is the sum of `worker.summarize` over the partitions."""
        self.ask, self.family, self.classes = ask, family, classes
        self.summary, self.response, self.offset_sums, self.entries = summaries
        self.n_outputs = len(self.response.mean)

    def loss(self, scaling: Scaling) -> "PartitionedLoss":
        start = null_start(self.family, self.response, self.offset_sums, self.classes)
        return PartitionedLoss(self, worker.LossSpec(scaling, self.summary.weight, start))


class PartitionedLoss(Loss):
    """A loss for which each evaluation is one pass, which reads only the columns that it needs."""

    def __init__(self, sample: PartitionedSample, spec: worker.LossSpec) -> None:
        self.ask = sample.ask
        self.spec = spec
        self.start = spec.start
        self.layout = spec.scaling.layout
        self.n_rows = sample.summary.rows
        self.quadratic = sample.family._is_least_squares
        self.screens = len(spec.scaling.columns) > MAX_UNSCREENED_COLUMNS
        self._entries_per_column = sample.entries / len(sample.summary.mean)

    def request(self, function: Callable[..., Any], coordinates: Ints, *arguments: Any) -> Any:
        """Sum `function(rows, spec, *arguments)` over the partitions, reading the columns of these coordinates."""
        columns = np.unique(self.layout.column[coordinates])
        return self.ask(function, (self.spec, *arguments), columns=self.spec.scaling.columns[columns[columns > 0] - 1])

    def evaluate(self, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
        loss, gradient = self.request(worker.evaluate, coordinates, coordinates, np.ascontiguousarray(beta))
        return loss, gradient

    def curvature(self, coordinates: Ints, beta: Floats, exact: bool = False) -> Curvature:
        return _PartitionedCurvature(self, coordinates, beta, exact)

    def scales(self, intercepts: Floats) -> NullScales:
        squares, curvature = self.request(worker.null_sums, np.zeros(1, np.int64), intercepts)
        return null_scales(squares, curvature, intercepts, self.quadratic)

    def separation_constraints(self, coordinates: Ints, direction: Floats) -> Floats:
        return self.request(worker.separation_constraints, coordinates, coordinates, direction).vectors

    def pass_cost(self, coordinates: Ints) -> PassCost:
        entries = self._entries_per_column * len(coordinates)
        fixed = cost_model.PARTITIONED_PASS + cost_model.PARTITIONED_ENTRY * entries / self.n_outputs
        products = 2 * cost_model.DENSE_ENTRY * entries
        return PassCost(fixed, products + cost_model.ROW_LOSS * self.n_rows * self.n_outputs)

    def hessian_cost(self, coordinates: Ints) -> float:
        per_entry = self._entries_per_column**2 / self.n_rows + cost_model.PARTITIONED_HESSIAN_ENTRY
        return self.pass_cost(coordinates).fixed + per_entry * len(coordinates) ** 2


class _PartitionedCurvature(Curvature):
    """The Hessian at one point. Each part of it that is asked for takes one pass."""

    def __init__(self, loss: PartitionedLoss, coordinates: Ints, beta: Floats, exact: bool) -> None:
        self.loss = loss
        self.point = coordinates, beta, exact

    def block(self, coordinates: Ints) -> Floats:
        return self._ask(None, coordinates)

    def border(self, new: Ints, coordinates: Ints) -> Floats:
        return self._ask(new, coordinates)

    def _ask(self, new: Ints | None, coordinates: Ints) -> Floats:
        involved = np.concatenate([self.point[0], coordinates] if new is None else [self.point[0], new, coordinates])
        entries, self.magnitude = self.loss.request(worker.hessian, involved, self.point, new, coordinates)
        return entries


class PartitionedTraining(Training):
    """The training rows of one fit, in partitions.

    A pass costs far more than the sums that it computes, so the first requests of a fit are anticipated and share one.
    """

    def __init__(self, data: PartitionedData, fold: int | None = None, whole: Training | None = None) -> None:
        super().__init__(data.family, data.plan, whole)
        self.data = data
        self.fold = fold
        self._overview: Overview | None = None
        self._level_counts: Any = None
        self._sums_read_ahead: Any = None

    def read_ahead(self, folds: Sequence["PartitionedTraining"] = ()) -> None:
        """Compute the sums that `sample` will need on the first pass, if the columns are known without reading."""
        if self.data.plan.is_fixed:
            (found,) = self.read_with(folds, [self._sample_request(self.data.plan)])
            self._sums_read_ahead = found if self.encoder.has_columns_of(self.data.plan) else None

    def read_with(self, folds: Sequence["PartitionedTraining"], requests: list[PartitionRequest]) -> list[Any]:
        """Run the whole data's first pass, and return its answers to these requests.

        The same pass records the `Overview`, and counts the factors' levels for the whole data and for each fold.
        """
        counted, arguments = [self, *folds], (basis_sums, (self.data.plan.bases,))
        counts = [PartitionRequest(worker.apply_to_values, arguments, fold=training.fold) for training in counted]
        found, *answers = self.data.answer([self._overview_request(), *counts, *requests])
        self._overview = require_rows(found)
        for training, answer in zip(counted, answers, strict=False):
            training._level_counts = answer
        return answers[len(counted) :]

    def ask(self, function: Callable[..., Any], arguments: tuple[Any, ...], columns: Ints | None = None) -> Any:
        """Sum `function(rows, *arguments)` over the partitions, with at least these columns in the rows' matrix."""
        variables = None if columns is None else self.encoder.variables_of(np.unique(columns))
        return self.data.ask(PartitionRequest(function, arguments, self.encoder, self.fold, variables=variables))

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if function is basis_sums and self._level_counts is not None:
            return self._level_counts
        return self.data.ask(PartitionRequest(worker.apply_to_values, (function, arguments), fold=self.fold))

    def total_with_outcome(self, function: Callable[..., Any]) -> Any:
        return self.data.ask(PartitionRequest(worker.apply_to_rows, (function,), fold=self.fold))

    def distribution(self, variable: Variable) -> tuple[Floats, Floats]:
        raise learned_knots_error(variable)

    def sample(self) -> Sample:
        request = self._sample_request(self.encoder)
        found = self._sums_read_ahead
        self._sums_read_ahead = None
        if found is None and self.fold is None:
            self._overview, found = map(require_rows, self.data.answer([self._overview_request(), request]))
        elif found is None:
            found = self.data.ask(request)
        if request.function is worker.moments:
            return MomentSample(found, len(found.mean) - self.encoder.width)
        return PartitionedSample(self.ask, self.family, self.data.schema.classes, found)

    def checksum(self, sample: Sample) -> Checksum:
        assert self._overview
        return Checksum(np.frombuffer(self._overview.checksum.to_bytes(8), np.uint8).astype(float))

    def call(self, function: Callable[[Any, Any], Any]) -> Any:
        raise unsupported("a function of its rows")

    def fit_totals(self, solution: Solution) -> FitTotals:
        return self.ask(worker.fit_totals, (self.encoder, solution))

    def subsample(self, positions: Ints) -> RowSubsample:
        assert self._overview
        return self._overview.subsample.only(positions)

    def missing_row_counts(self) -> MissingRowCounts:
        return MissingRowCounts(self._overview.dropped if self._overview else 0)

    def weight_unit(self) -> float:
        """Return the whole data's unit even for a fold, which saves the fold a pass."""
        if self.whole is not self:
            return self.whole.weight_unit()
        assert self._overview
        return self._overview.weight_summary.unit(self.family)

    def _sample_request(self, encoder: Encoder) -> PartitionRequest:
        function = worker.moments if self.data.suits_moments(encoder.width, 1) else worker.summarize
        return PartitionRequest(function, (), encoder, self.fold)

    def _overview_request(self) -> PartitionRequest:
        return PartitionRequest(overview, (self.data.collection.n_partitions,))


class PartitionedFolded(FoldedData):
    """The folds of partitioned data. They are fitted at the same time, and share each pass."""

    def __init__(self, data: PartitionedData) -> None:
        assert data.splitter
        self.data = data
        self.names = data.splitter.names
        self.repeat = data.splitter.repeat
        self.ids = None
        folds = range(len(self.names))
        plan = data.plan
        if len(folds) > MAX_FOLDS:
            raise unsupported(f"more than {MAX_FOLDS} folds, counting repeats")
        self.whole = whole = PartitionedTraining(data)
        self.trainings = trainings = [PartitionedTraining(data, fold, whole) for fold in folds]
        self.weights = np.zeros(len(folds))
        if not plan.is_fixed:
            return
        if not data.suits_moments(plan.width, len(folds)):
            whole.read_ahead(trainings)
            return
        requests = [PartitionRequest(worker.moments, (), plan, fold, held_out=True) for fold in folds]
        if self.is_holdout or data.splitter.plan.forward:
            requests.append(PartitionRequest(worker.moments, (), plan, fold=0))
        blocks = whole.read_with(trainings, requests)
        self.weights = np.array([block.weight for block in blocks[: len(folds)]])
        if whole.encoder.has_columns_of(plan):
            self.moments = FoldMoments(blocks, self.repeat, len(blocks[0].mean) - plan.width)

    def score_rows(self, fold: int, model: FittedModel, metric: Metric) -> Floats:
        request = PartitionRequest(worker.score, (model, metric), fold=fold, held_out=True, variables=model.variables)
        total, self.weights[fold] = self.data.ask(request)
        return total / self.weights[fold]

    def row_losses(self, fold: int, model: FittedModel, metric: Metric, baseline: FittedModel | None) -> RowLosses:
        variables = model.variables if baseline is None else np.union1d(model.variables, baseline.variables)
        arguments = (model, metric, baseline)
        return self.data.ask(
            PartitionRequest(worker.row_losses, arguments, fold=fold, held_out=True, variables=variables)
        )

    def may_pause(self, fold: int, size: int) -> bool:
        return True  # The folds run side by side in any case.

    def predict_held_out(self, models: list[FittedModel], kind: str) -> Array:
        raise unsupported("out_of_fold. Give folds a label for each row, and predict with fold_paths")

    def residuals(self, models: list[FittedModel]) -> tuple[list[Floats], int]:
        raise unsupported("predict_interval, which needs every row's residual; cross-validate a sample in memory")

    def each(self, function: Callable[[int], Result]) -> list[Result]:
        return self.data.shared.each(function, range(len(self.names)))
