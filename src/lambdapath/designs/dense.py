"""Dense X, in any layout. It is read in place."""

from collections.abc import Sequence

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Array, Floats, Ints
from lambdapath.designs.base import BYTES_PER_COLUMN, BYTES_PER_ROW, Matrix, row_tiles
from lambdapath.designs.blocks import DenseBlock, sum_blocks
from lambdapath.designs.dense_design import DenseDesign, working_size
from lambdapath.designs.moments import Moments

SCANNED_ENTRIES = 2**22  # at a time in the search for gaps, which then needs little memory


class DenseMatrix(Matrix):
    """The caller's array, and a list of the rows that count."""

    def __init__(self, values: Array, rows: Ints | None = None) -> None:
        self.values = values
        self.rows = np.arange(len(values)) if rows is None else rows
        self.whole = rows is None
        self.shape = (len(self.rows), values.shape[1])

    @property
    def entries(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def copy_size(self) -> int:
        return (
            BYTES_PER_ROW * self.shape[0] + BYTES_PER_COLUMN * self.shape[1] + working_size(self.values, self.shape[0])
        )

    def take(self, rows: Ints) -> "DenseMatrix":
        return DenseMatrix(self.values, self.rows[rows])

    def design(self, source: Ints, centre: Floats, scale: Floats) -> DenseDesign:
        return DenseDesign(self.values, self.rows, source, centre, scale)

    def summary(self, weights: Floats) -> Moments:
        n, p = self.shape
        # A row of the data lies within a few deviations of the mean, and makes a constant column exactly zero.
        design = self.design(np.arange(p), np.zeros(p), np.ones(p))
        pivot, sums, squares, fingerprint = design.power_sums(weights, int(weights.argmax()))
        return Moments.about(pivot, n, weights.sum(), sums, squares, fingerprint)

    def moments(self, weights: Floats, y: Floats, blocks: Sequence[Ints]) -> list[Moments]:
        return sum_blocks([DenseBlock(self.values, self.rows, rows, weights, y) for rows in blocks], self.shape[0])

    def nonfinite(self) -> tuple[Ints, Ints, Floats]:
        found = [np.empty((0, 2), np.int64)]
        for tile in row_tiles(self.shape[0], max(SCANNED_ENTRIES // self.shape[1], 1)):
            finite = np.isfinite(self.values[tile if self.whole else self.rows[tile]])
            if not finite.all():
                found.append(np.argwhere(~finite) + np.array([tile.start, 0]))
        rows, columns = np.concatenate(found).T
        return rows, columns, self.values[self.rows[rows], columns]

    def replaced(self, rows: Ints, columns: Ints, values: Floats) -> "DenseMatrix":
        runtime.require_memory(16.0 * self.entries, "Filling the gaps in a copy of X", "Use missing='drop'.")
        copy = self.values[self.rows].astype(float, copy=False)
        copy[rows, columns] = values
        return DenseMatrix(copy)
