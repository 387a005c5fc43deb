"""The loss of rows in memory: two products with the design around the family's derivative, a tile at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Array, Estimate, Floats, Ints
from lambdapath.designs import Design, Matrix, Moments
from lambdapath.families import Family, Likelihood, Outcome
from lambdapath.families.base import exp
from lambdapath.losses.hessian import RowHessian, column_layout
from lambdapath.losses.sample import Sample, Scaling, column_moments
from lambdapath.solver.interfaces import Loss, Scales


def without_offset(outcome: Outcome) -> Outcome:
    """For least squares, where an offset is only a change of y."""
    return outcome if outcome.offset is None else replace(outcome, y=outcome.y - outcome.offset, offset=None)


class RowSample(Sample):
    def __init__(self, matrix: Matrix, family: Family, outcome: Outcome) -> None:
        self.matrix, self.family = matrix, family
        self.outcome = without_offset(outcome) if family.least_squares else outcome
        self.n_outputs = family.n_outputs(outcome.y)
        self.summary = matrix.summary(outcome.weights)
        self.response = column_moments(self.outcome.y, outcome.weights)

    def loss(self, scaling: Scaling) -> "RowLoss":
        start = null_start(self.family, self.response, offset_sums(self.family, self.outcome), self.outcome.classes)
        return row_loss(self.matrix, self.family, self.outcome.normalized(), scaling, start)


def row_loss(matrix: Matrix, family: Family, outcome: Outcome, scaling: Scaling, start: Floats) -> "RowLoss":
    outcome = replace(outcome, y=outcome.y - scaling.origin) if family.least_squares else outcome
    return RowLoss(
        matrix.design(scaling.columns, scaling.centre, scaling.scale), family.bind(outcome), start, scaling.centred
    )


def offset_sums(family: Family, outcome: Outcome) -> Floats | None:
    return (
        None
        if outcome.offset is None
        else outcome.weights @ (exp(outcome.offset) if family.log_link else outcome.offset)
    )


def null_start(family: Family, response: Moments, offsets: Floats | None, classes: Array | None) -> Floats:
    """The family's guess at the intercepts, less what the offset adds. Exact for Poisson."""
    start = family.start(response.mean, classes)
    if offsets is not None:
        start = start - np.nan_to_num(
            np.log(offsets / response.weight) if family.log_link else offsets / response.weight, posinf=0, neginf=0
        )
    return start - start[-1] if len(start) > 1 else start


def null_scales(squares: float, curvature: float, intercepts: Floats, quadratic: bool) -> Scales:
    rounding = 0 if quadratic else 1e-14 * curvature * (1 + np.abs(intercepts).max())
    return Scales(squares**0.5 if squares**0.5 > rounding else 0.0, curvature)


class RowLoss(Loss):
    has_rows = screens = True

    def __init__(self, design: Design, likelihood: Likelihood, start: Floats, centred: bool) -> None:
        self.design, self.likelihood, self.start, self.centred = design, likelihood, start, centred
        self.n_outputs, self.n_rows = len(start), design.n_rows
        self.size = design.n_columns * self.n_outputs
        self.quadratic = likelihood.family.least_squares
        self.row_grams: dict[bytes, Floats] = {}

    def evaluate(self, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
        count, beta = beta.shape[1], self._padded(beta)
        columns, places, table = self._by_column(coordinates, beta)
        tiles = [slice(0, self.n_rows)] if self.likelihood.rows_interact else self.design.tiles(table.shape[1])
        if len(tiles) == 1:
            loss, gradient = self._pass(columns, table, tiles)
        else:
            shares = runtime.shares(tiles, beta.shape[1] * self.pass_cost(coordinates)[1])
            parts = runtime.spread(partial(self._pass, columns, table), shares)
            loss, gradient = (sum(rest, first) for first, *rest in zip(*parts, strict=True))
        return loss[:count], gradient.reshape(-1, beta.shape[1])[places, :count]

    def _pass(self, columns: Ints, table: Floats, tiles: Sequence[slice]) -> tuple[Floats, Floats]:
        losses = []

        def respond(eta: Floats, rows: slice) -> None:
            losses.append(self.likelihood.evaluate(eta.reshape(len(eta), self.n_outputs, -1), rows))

        gradient = self.design.round_trip(columns, table, tiles, respond)
        return sum(losses[1:], losses[0]), gradient

    def survey(self, coordinates: Ints, beta: Floats) -> Estimate:
        if self.n_rows > 4 * self.design.n_columns:
            return super().survey(coordinates, beta)  # in tiles, since all residuals at once would not stay in cache
        count, residuals = beta.shape[1], self.predictor(coordinates, self._padded(beta))
        self.likelihood.evaluate(residuals, slice(0, self.n_rows))
        values, sizes, blur = self.design.estimate_transposed(residuals.reshape(self.n_rows, -1))
        values = np.ascontiguousarray(values.reshape(self.size, -1)[:, :count])
        return Estimate(values, sizes.repeat(self.n_outputs), blur.reshape(self.n_outputs, -1).max(axis=0)[:count])

    def predictor(self, coordinates: Ints, beta: Floats) -> Floats:
        """η without the offset: (rows, outputs, points)."""
        columns, _, table = self._by_column(coordinates, beta)
        return self.design.product(columns, table, slice(0, self.n_rows)).reshape(self.n_rows, self.n_outputs, -1)

    def curvature(self, coordinates: Ints, beta: Floats) -> RowHessian:
        eta = self.predictor(coordinates, beta[:, None])[:, :, 0]
        return RowHessian(self.design, self.likelihood.curvature(eta), self.centred, self.row_grams, self.quadratic)

    def scales(self, intercepts: Floats) -> Scales:
        return null_scales(*self.null_sums(intercepts), intercepts, self.quadratic)

    def null_sums(self, intercepts: Floats) -> tuple[float, float]:
        """The weighted sums of the rows' squared residuals and of their curvature."""
        eta = np.empty((self.n_rows, self.n_outputs))
        eta[:] = intercepts
        curvature = self.likelihood.curvature(eta).level
        self.likelihood.evaluate(eta[:, :, None], slice(0, self.n_rows))
        return float((eta**2 / self.likelihood.outcome.weights[:, None]).sum()) / self.n_outputs, curvature

    def distrust_curvature(self) -> bool:
        outlined, self.likelihood.outlines = self.likelihood.outlines, False
        return outlined

    def separable_below(self) -> float:
        return self.likelihood.separable_below()

    def read_cost(self, coordinates: Ints) -> float:
        return self.design.read_cost(coordinates // self.n_outputs)

    def pass_cost(self, coordinates: Ints) -> tuple[float, float]:
        read = self.design.product_cost(self._columns(coordinates))
        return 8 * read, self.n_outputs * (2 * read + self.n_rows * self.likelihood.row_cost)

    def hessian_cost(self, coordinates: Ints) -> float:
        outputs, columns = self.n_outputs, self._columns(coordinates)
        if outputs == 1:
            return self.design.gram_cost(columns) * (2 if self.likelihood.rows_interact else 1)
        blocks = outputs if self.quadratic else outputs * (outputs - 1) / 2
        return (
            blocks * (5e6 + self.design.gram_cost(columns[: 3 * len(coordinates) // outputs + 1]))
            + 200.0 * len(coordinates) ** 2
        )

    def _padded(self, beta: Floats) -> Floats:
        """The kernels take four entries at a time, so spare points are cheaper than stragglers."""
        count = beta.shape[1]
        if count == 1 or count * self.n_outputs % 4 == 0:
            return beta
        return beta.take(np.arange(count + -count % 4), axis=1, mode="clip")

    def _columns(self, coordinates: Ints) -> Ints:
        return coordinates if self.n_outputs == 1 else np.flatnonzero(np.bincount(coordinates // self.n_outputs))

    def _by_column(self, coordinates: Ints, beta: Floats) -> tuple[Ints, Ints | slice, Floats]:
        """The coordinates' columns, their places in a table of (column, output) by point, and that table by column."""
        if self.n_outputs == 1:
            return coordinates, slice(None), beta
        columns, places = column_layout(coordinates, self.n_outputs)
        table = np.zeros((len(columns) * self.n_outputs, beta.shape[1]))
        table[places] = beta
        return columns, places, table.reshape(len(columns), -1)
