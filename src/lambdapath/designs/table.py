"""An encoded table: columns of numbers, and factors that stay as one code for each row."""

from collections.abc import Sequence

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.caching import cached_property
from lambdapath._support.types import Floats, Ints
from lambdapath.designs.base import BYTES_PER_COLUMN, Matrix
from lambdapath.designs.blocks import DenseBlock, sum_blocks
from lambdapath.designs.dense import DenseMatrix
from lambdapath.designs.indicators import Factor, Indicators
from lambdapath.designs.moments import Moments
from lambdapath.designs.table_design import TableDesign

__all__ = ["Factor", "TableMatrix"]

ROWS_PER_LEVEL = 4  # in a stretch of a block, which then repays clearing and collecting the levels' sums


class TableMatrix(Matrix):
    """A matrix whose indicator columns are never written out. Time and memory are linear in its rows and levels.

    Column `number_columns[k]` is column k of `numbers`. A column that neither they nor a factor name is all zeros.
    Nothing is copied, here or by `take`.
    """

    def __init__(
        self, numbers: DenseMatrix | None, number_columns: Ints, factors: Sequence[Factor] | Indicators, n_columns: int
    ) -> None:
        if not isinstance(factors, Indicators):
            factors = Indicators.of(factors, np.arange(numbers.shape[0] if numbers else len(factors[0].codes)))
        self.indicators = factors
        self.shape = (len(factors.rows), n_columns)
        self.number_columns = np.asarray(number_columns, np.int64)
        # Without numbers, a column of zeros that takes no memory stands in.
        self.numbers = (
            numbers if numbers and len(number_columns) else DenseMatrix(np.broadcast_to(0.0, (self.shape[0], 1)))
        )

    @property
    def entries(self) -> int:
        return self.shape[0] * (len(self.number_columns) + len(self.indicators.codes))

    @property
    def copy_size(self) -> int:
        return self.numbers.copy_size + self.indicators.working_size + BYTES_PER_COLUMN * self.shape[1]

    def take(self, rows: Ints) -> "TableMatrix":
        return TableMatrix(self.numbers.take(rows), self.number_columns, self.indicators.take(rows), self.shape[1])

    def design(self, source: Ints, centre: Floats, scale: Floats) -> TableDesign:
        places = self._number_places[source]
        numeric = places >= 0
        numbers = self.numbers.design(places[numeric], centre[numeric], scale[numeric])
        return TableDesign(numbers, numeric, self.indicators, source, centre, scale)

    def summary(self, weights: Floats) -> Moments:
        mean, scatter = self.indicators.summary(weights, self.shape[1])
        if len(self.number_columns):
            numbers = self.numbers.summary(weights)
            mean[self.number_columns] = numbers.mean
            scatter[self.number_columns] = numbers.scatter
        return Moments(self.shape[0], weights.sum(), mean, scatter)

    def moments(self, weights: Floats, y: Floats, blocks: Sequence[Ints]) -> list[Moments]:
        return sum_blocks([_TableBlock(self, rows, weights, y) for rows in blocks], self.shape[0])

    def nonfinite(self) -> tuple[Ints, Ints, Floats]:
        rows, places, values = self.numbers.nonfinite()
        return rows, self.number_columns[places], values

    def replaced(self, rows: Ints, columns: Ints, values: Floats) -> "TableMatrix":
        numbers = self.numbers.replaced(rows, self._number_places[columns], values)
        return TableMatrix(numbers, self.number_columns, self.indicators, self.shape[1])

    @cached_property
    def _number_places(self) -> Ints:
        """Each column's place in `numbers`, or -1."""
        places = np.full(self.shape[1], -1)
        places[self.number_columns] = np.arange(len(self.number_columns))
        return places


class _TableBlock:
    """The numbers and y are a dense block. While a stretch of them is in cache, it is also summed by level."""

    def __init__(self, table: TableMatrix, rows: Ints, weights: Floats, y: Floats) -> None:
        self.table = table
        self.rows = rows
        self.weights = weights[rows]
        self.dense = DenseBlock(table.numbers.values, table.numbers.rows, rows, weights, y)
        own = TableMatrix(None, np.empty(0, np.int64), table.indicators.take(rows), table.shape[1])
        self.summary = own.summary(self.weights)
        self.varying = np.flatnonzero(self.summary.scatter > 0)
        self.design = own.design(self.varying, self.summary.mean[self.varying], np.ones(len(self.varying)))
        self.levels = np.arange(1, self.design.n_columns)
        self.stretch = max(self.dense.stretch, ROWS_PER_LEVEL * table.shape[1])
        self.work = self.dense.work + self.dense.size * self.design.product_cost(self.levels)

    def zeros(self) -> list[Floats]:
        return [*self.dense.zeros(), np.zeros((len(self.levels), self.dense.size - 1))]

    def add(self, own: slice, sums: list[Floats]) -> None:
        self.dense.add(own, sums)
        weights = self.weights[own]
        numbers = self.dense.design.row_major_tile(self.dense.columns[1:], own.start, weights)
        self.design.add_transposed(
            self.levels, np.hstack([numbers, self.dense.y[own] * weights[:, None]]), own, sums[1]
        )

    def moments(self, sums: list[Floats]) -> Moments:
        runtime.checkpoint()
        dense = self.dense.moments(sums)
        p, outputs = self.table.shape[1], self.dense.y.shape[1]
        places = np.concatenate([self.table.number_columns, p + np.arange(outputs)])
        kept = slice(-len(places), None)  # not the zeros that stand in where there are no numbers
        mean = np.concatenate([self.summary.mean, np.zeros(outputs)])
        mean[places] = dense.mean[kept]
        scatter = np.zeros((p + outputs, p + outputs))
        scatter[np.ix_(places, places)] = dense.scatter[kept, kept]
        scatter[np.ix_(self.varying, self.varying)] = self.design.gram(self.weights, self.levels)
        # The levels are centred, so it does not matter that the numbers are about a pivot and not their mean.
        scatter[np.ix_(self.varying, places)] = sums[1][:, kept]
        scatter[np.ix_(places, self.varying)] = sums[1][:, kept].T
        scatter[self.varying, self.varying] = self.summary.scatter[self.varying]
        return Moments(dense.rows, dense.weight, mean, scatter)
