"""The solver's loss, as passes over the partitions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lambdapath._support import prices
from lambdapath._support.types import Floats, Ints
from lambdapath.backends.dask import sums
from lambdapath.families import Family
from lambdapath.losses.rows import null_scales, null_start
from lambdapath.losses.sample import Sample, Scaling
from lambdapath.solver.interfaces import Curvature, Loss, Scales

WIDE = 1000  # columns, past which a round reads only the likely ones

Ask = Callable[..., Any]  # (function, arguments, columns=) gives the sum over this sample's rows


class PartitionedSample(Sample):
    def __init__(self, ask: Ask, family: Family, classes: Any, summaries: Any) -> None:
        """`summaries` is the sum of `sums.summarize`."""
        self.ask, self.family, self.classes = ask, family, classes
        self.summary, self.response, self.offset_sums, self.entries = summaries
        self.n_outputs = len(self.response.mean)

    def loss(self, scaling: Scaling) -> "PartitionedLoss":
        start = null_start(self.family, self.response, self.offset_sums, self.classes)
        return PartitionedLoss(self, sums.Model(scaling, self.summary.weight, start))


class PartitionedLoss(Loss):
    def __init__(self, sample: PartitionedSample, model: sums.Model) -> None:
        self.ask, self.model, self.start = sample.ask, model, model.start
        self.n_outputs, self.n_rows, self.quadratic = sample.n_outputs, sample.summary.rows, sample.family.least_squares
        self.size = (len(model.scaling.columns) + 1) * self.n_outputs
        self.screens = len(model.scaling.columns) > WIDE
        self._per_column = sample.entries / len(sample.summary.mean)

    def request(self, function: Callable[..., Any], coordinates: Ints, *arguments: Any) -> Any:
        """Reads only these coordinates' columns."""
        places = np.unique(coordinates // self.n_outputs)
        return self.ask(function, (self.model, *arguments), columns=self.model.scaling.columns[places[places > 0] - 1])

    def evaluate(self, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
        loss, gradient = self.request(sums.evaluate, coordinates, coordinates, np.ascontiguousarray(beta))
        return loss, gradient

    def curvature(self, coordinates: Ints, beta: Floats) -> Curvature:
        return _PartitionedCurvature(self, coordinates[beta != 0], beta[beta != 0])

    def scales(self, intercepts: Floats) -> Scales:
        squares, curvature = self.request(sums.null_sums, np.zeros(1, np.int64), intercepts)
        return null_scales(squares, curvature, intercepts, self.quadratic)

    def read_cost(self, coordinates: Ints) -> float:
        return 2.0 * self._per_column * len(coordinates)

    def pass_cost(self, coordinates: Ints) -> tuple[float, float]:
        reading = prices.PARTITIONED_ENTRY * self._per_column * len(coordinates) / self.n_outputs
        return prices.PARTITIONED_PASS + reading, 2 * self.read_cost(coordinates) + 100.0 * self.n_rows * self.n_outputs

    def hessian_cost(self, coordinates: Ints) -> float:
        return self.pass_cost(coordinates)[0] + (self._per_column**2 / self.n_rows + 1000) * len(coordinates) ** 2


class _PartitionedCurvature(Curvature):
    def __init__(self, loss: PartitionedLoss, coordinates: Ints, beta: Floats) -> None:
        self.loss, self.coordinates, self.beta = loss, coordinates, beta

    def block(self, left: Ints, right: Ints) -> Floats:
        involved, other = np.concatenate([self.coordinates, left, right]), None if right is left else right
        block, self.level = self.loss.request(sums.hessian, involved, self.coordinates, self.beta, left, other)
        return block
