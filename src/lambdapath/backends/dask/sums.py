"""What a worker computes from one partition. Each result is a sum over rows, made by the in-memory code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.backends.dask.collection import Part
from lambdapath.designs import Matrix, Moments
from lambdapath.families import Family, Outcome
from lambdapath.inputs.dataset import Dataset, read_rows
from lambdapath.inputs.options import Options
from lambdapath.inputs.schema import Schema
from lambdapath.inputs.survey import Given
from lambdapath.losses.rows import RowLoss, offset_sums, row_loss, without_offset
from lambdapath.losses.sample import Scaling, column_moments
from lambdapath.problem.solution import Solution
from lambdapath.problem.training import Tally, level_totals, score_points
from lambdapath.selection.dealing import Dealer
from lambdapath.selection.metrics import Metric


class Piece(NamedTuple):
    """Some rows of a partition. `read` lists the columns of X that the matrix holds, if not all."""

    matrix: Matrix
    outcome: Outcome
    family: Family
    schema: Schema
    read: Ints | None

    def places(self, columns: Ints) -> Ints:
        return columns if self.read is None else np.searchsorted(self.read, columns).clip(max=len(self.read) - 1)


class Request(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    fold: int | None = None
    held_out: bool = False
    columns: Ints | None = None  # of X, if it needs only some


@dataclass(frozen=True)
class Answering:
    """Reads a partition once, for all requests."""

    options: Options
    schema: Schema
    read: Ints | None
    dealer: Dealer | None
    requests: list[Request]

    def __call__(self, part: Part) -> list[Any]:
        dataset = read_rows(Given.read(part.X, part.values, self.options), self.schema, self.options.family)
        wanted = any(request.fold is not None for request in self.requests)
        folds = self.dealer.deal(dataset, part.index) if self.dealer and wanted else np.empty((0, 0), int)
        return [self._answer(request, dataset, folds) for request in self.requests]

    def _answer(self, request: Request, dataset: Dataset, folds: Ints) -> Any:
        rows = dataset.rows
        if request.fold is not None and self.dealer:
            repeat, fold = divmod(request.fold, self.dealer.count)
            rows = rows[(folds[repeat, rows] == fold) == request.held_out]
        if not len(rows):
            return None
        features, outcome = dataset.take(rows)
        result = request.function(
            Piece(features.matrix, outcome, dataset.family, self.schema, self.read), *request.arguments
        )
        if request.function in (summarize, moments):
            dataset.check_finite(result[0])
        return result


def summarize(piece: Piece) -> tuple[Moments, Moments, Floats | None, int]:
    outcome = without_offset(piece.outcome) if piece.family.least_squares else piece.outcome
    summary, response = piece.matrix.summary(outcome.weights), column_moments(outcome.y, outcome.weights)
    return summary, response, offset_sums(piece.family, outcome), piece.matrix.entries


def moments(piece: Piece) -> list[Moments]:
    return piece.matrix.moments(
        piece.outcome.weights, without_offset(piece.outcome).y, [np.arange(piece.matrix.shape[0])]
    )


class Model(NamedTuple):
    """All that a worker needs to pose its share of a loss."""

    scaling: Scaling
    weight: float
    start: Floats

    def on(self, piece: Piece) -> RowLoss:
        outcome = without_offset(piece.outcome) if piece.family.least_squares else piece.outcome
        scaling = self.scaling._replace(columns=piece.places(self.scaling.columns))
        return row_loss(
            piece.matrix, piece.family, replace(outcome, weights=outcome.weights / self.weight), scaling, self.start
        )


def evaluate(piece: Piece, model: Model, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
    return model.on(piece).evaluate(coordinates, beta)


def hessian(
    piece: Piece, model: Model, coordinates: Ints, beta: Floats, left: Ints, right: Ints | None
) -> tuple[Floats, float]:
    curvature = model.on(piece).curvature(coordinates, beta)
    return curvature.block(left, left if right is None else right), curvature.level


def null_sums(piece: Piece, model: Model, intercepts: Floats) -> tuple[float, float]:
    return model.on(piece).null_sums(intercepts)


def score(piece: Piece, solution: Solution, metric: Metric) -> tuple[Floats, float]:
    weight = piece.outcome.weights.sum()
    local = replace(solution, columns=piece.places(solution.columns))
    return weight * score_points(piece.matrix, local, metric.scorer(piece.family, piece.outcome)), weight


def tally(piece: Piece, solution: Solution) -> Tally:
    return level_totals(piece.matrix, piece.outcome, piece.schema, solution)
