"""Step functions and interactions, whose columns are sums of stored columns and are never formed.

The stored matrix S has one indicator column for each cell: a bin of a variable, or a pair of bins. The full matrix is
X = S T, where T takes cumulative sums, centres, or both. So X β is S (T β), where T β is the effect of each cell, and
X' r is T' (S' r). A variable with thirty steps thus costs one code per row, and not thirty dense columns.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints
from lambdapath.designs.base import Design, DesignBackedMatrix, Matrix, ToResiduals
from lambdapath.designs.moments import Moments

CONSTANT_TOLERANCE = 1e-14  # A column whose variance is below this fraction of its mean square is constant.
MAX_CELL_GRAM_ENTRIES = 2**23  # If S' S would be larger, X' X is computed from products with X instead.
WHOLE_GRAM_ENTRIES = 2**21  # Least squares forms X' X at once if it is no larger than this.
CELL_GRAM_ENTRY_COST = 100.0  # The cost of forming one entry of S' S and applying T to it.
CELL_GRAM_ENTRY_BYTES = 24  # Three float64 copies of one entry.
NO_VALUES = np.empty(0)


class Axis(NamedTuple):
    """The map T for one variable, which makes `size` columns from cells that have no row in common.

    The first `skipped` cells have no column. Column k is the indicator of cell `skipped + k` or, if `cumulative`, of
    that cell and all later ones. `centre[k]` times the sum of all cells is then subtracted from it.
    """

    size: int
    cumulative: bool = False
    skipped: int = 0
    centre: Floats | None = None

    @property
    def n_cells(self) -> int:
        return self.size + self.skipped

    @property
    def is_identity(self) -> bool:
        return not (self.cumulative or self.skipped) and self.centre is None

    def cell_effects(self, coefs: Floats) -> Floats:
        """Return T @ coefs, which turns shape (columns, ...) into (cells, ...)."""
        cells = np.zeros((self.n_cells, *coefs.shape[1:]))
        cells[self.skipped :] = coefs
        self.apply(cells.reshape(1, -1))
        return cells

    def column_sums(self, sums: Floats, power: int = 1) -> Floats:
        """Return (T ** power).T @ sums. Given Σ r in each cell, that is Σ r x ** power for each column x."""
        cells = sums.astype(float, order="C")
        self.apply_transposed(cells.reshape(1, -1), power)
        return cells[self.skipped :]

    def apply(self, grid: Floats) -> None:
        """Compute `cell_effects` in place in each row of `grid`, from coefficients that follow `skipped` zeros."""
        if grid.size:
            native.cell_effects(grid, self.n_cells, self.cumulative, NO_VALUES if self.centre is None else self.centre)

    def apply_transposed(self, grid: Floats, power: int = 1) -> None:
        """Compute `column_sums` in place in each row of `grid`, leaving the result after the first `skipped` cells."""
        inside = outside = NO_VALUES
        if self.centre is not None or not power:
            # A centred column takes the value 1 − centre inside its cells, and −centre outside them.
            centre = np.zeros(self.size) if self.centre is None else self.centre
            outside = -centre if power == 1 else (-centre) ** power
            inside = np.ones(self.size) if power == 1 else (1 - centre) ** power - outside
        if grid.size:
            native.column_sums(grid, self.n_cells, self.cumulative, inside, outside)


class CellBlock(NamedTuple):
    """The consecutive stored columns of one term. They are the cells of a grid with one axis for each variable."""

    start: int
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.n_cells for axis in self.axes)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))

    def grids(self, array: Floats) -> Iterator[tuple[Axis, Floats]]:
        """Yield each axis with a view of this block of a contiguous array, in which every row runs along that axis."""
        cells, n_rows = array[self.span], 1
        for axis in self.axes:
            yield axis, cells.reshape(n_rows, -1)
            n_rows *= axis.n_cells


def _apply(array: Floats, blocks: Sequence[CellBlock]) -> Floats:
    """Multiply a contiguous array of shape (stored columns, ...) by T, in place.

    Each column of X is kept in the position of its first cell, and the positions of skipped cells must hold zeros.
    """
    for block in blocks:
        for axis, grid in block.grids(array):
            axis.apply(grid)
    return array


def _apply_transposed(array: Floats, blocks: Sequence[CellBlock], power: int = 1) -> Floats:
    """Multiply by (T ** power).T in place, with the same layout as `_apply`."""
    for block in blocks:
        for axis, grid in block.grids(array):
            axis.apply_transposed(grid, power)
    return array


class CumulativeMatrix(DesignBackedMatrix):
    """The matrix X = S T, where S is `stored` and T is the identity outside the `blocks`."""

    def __init__(self, stored: Matrix, blocks: Sequence[CellBlock]) -> None:
        self.stored = stored
        self.blocks = blocks
        self.block_of = np.full(stored.shape[1], -1)  # The block of each stored column, or -1.
        is_column = np.ones(stored.shape[1], bool)
        for b, block in enumerate(blocks):
            self.block_of[block.span] = b
            for k, axis in enumerate(block.axes):
                is_column[block.span].reshape(block.shape).swapaxes(0, k)[: axis.skipped] = False
        self.stored_index = np.flatnonzero(is_column)  # The position of each column of X among the stored ones.
        self.shape = stored.shape[0], len(self.stored_index)

    def take(self, rows: Ints) -> "CumulativeMatrix":
        return CumulativeMatrix(self.stored.take(rows), self.blocks)

    def design(self, source: Ints, centre: Floats, scale: Floats) -> Design:
        return CumulativeDesign(self, source, centre, scale)

    def summary(self, weights: Floats) -> Moments:
        stored = self.stored.summary(weights)
        mean = _apply_transposed(stored.mean.copy(), self.blocks)
        # Cells have no row in common, so their mean squares add.
        square = _apply_transposed(stored.variance + stored.mean**2, self.blocks, power=2)
        variance = np.where(square - mean**2 > CONSTANT_TOLERANCE * square, square - mean**2, 0)
        scatter = np.where(self.block_of < 0, stored.scatter, variance * stored.weight)
        return Moments(stored.rows, stored.weight, mean[self.stored_index], scatter[self.stored_index])

    def moments(self, weights: Floats, y: Floats, blocks: Sequence[Ints]) -> list[Moments]:
        return [self._transformed(stored) for stored in self.stored.moments(weights, y, blocks)]

    def nonfinite(self) -> tuple[Ints, Ints, Floats]:
        rows, columns, values = self.stored.nonfinite()
        return rows, self.stored_index.searchsorted(columns), values

    @property
    def n_entries(self) -> int:
        return self.stored.n_entries

    @property
    def max_gram_entries(self) -> int:
        """Part of a term's Gram matrix costs as much as all of it, so building it as columns enter repeats work."""
        return max(self.n_entries, WHOLE_GRAM_ENTRIES)

    @property
    def working_bytes(self) -> int:
        return self.stored.working_bytes + CELL_GRAM_ENTRY_BYTES * min(self.stored.shape[1] ** 2, MAX_CELL_GRAM_ENTRIES)

    def _transformed(self, stored: Moments) -> Moments:
        """Turn the moments of [S, y] into those of [X, y]."""
        mean = _apply_transposed(stored.mean.copy(), self.blocks)
        scatter = _apply_transposed(_apply_transposed(stored.scatter.copy(), self.blocks).T.copy(), self.blocks)
        summed = np.flatnonzero(self.block_of >= 0)
        constant = summed[scatter[summed, summed] <= CONSTANT_TOLERANCE * stored.weight * mean[summed] ** 2]
        scatter[constant] = scatter[:, constant] = 0
        kept = np.append(self.stored_index, np.arange(self.stored.shape[1], len(mean)))  # The responses come last.
        return Moments(stored.rows, stored.weight, mean[kept], scatter[np.ix_(kept, kept)])


class _ColumnMap(NamedTuple):
    """The linear map from some columns of a `CumulativeDesign` to the columns of the stored design behind them."""

    stored: Ints  # The stored design's columns that are needed. The first is the intercept's.
    positions: Ints  # The position in `stored` of each of the columns.
    multiplier: Floats  # (columns, 1)
    shift: Floats  # (columns, 1)
    blocks: list[CellBlock]  # Their starts are positions in `stored`.

    def to_stored(self, beta: Floats) -> Floats:
        """Return the coefficients of the stored columns that give the same linear predictor as `beta`."""
        coefs = np.zeros((len(self.stored), beta.shape[1]))
        coefs[self.positions] = beta * self.multiplier
        coefs[0] += self.shift[:, 0] @ beta
        return _apply(coefs, self.blocks)

    def from_stored(self, sums: Floats) -> Floats:
        """Apply the transpose of `to_stored` to products with the stored columns, which are overwritten."""
        sums = _apply_transposed(np.ascontiguousarray(sums), self.blocks)
        return sums[self.positions] * self.multiplier + self.shift * sums[0]


class CumulativeDesign(Design):
    """The design of a `CumulativeMatrix`.

    The stored design standardizes the ordinary columns, and leaves the cells as they are. The sums of cells are
    standardized here.
    """

    def __init__(self, matrix: CumulativeMatrix, source: Ints, centre: Floats, scale: Floats) -> None:
        super().__init__(matrix.shape[0], source, centre, scale)
        indices = matrix.stored_index[source]
        block_of = matrix.block_of[indices]
        is_sum = block_of >= 0
        is_needed = np.isin(matrix.block_of, block_of[is_sum])
        is_needed[indices] = True
        needed = np.flatnonzero(is_needed)
        positions = needed.searchsorted(indices)
        stored_centre, stored_scale = np.zeros(len(needed)), np.ones(len(needed))
        stored_centre[positions[~is_sum]] = centre[~is_sum]
        stored_scale[positions[~is_sum]] = scale[~is_sum]
        self.stored = matrix.stored.design(needed, stored_centre, stored_scale)

        self._blocks = [block._replace(start=1 + int(needed.searchsorted(block.start))) for block in matrix.blocks]
        self._block_of = np.append(-1, block_of)
        self._stored_column = np.append(0, positions + 1)
        self._sum_multiplier = np.append(1.0, np.where(is_sum, 1 / scale, 1.0))
        self._sum_shift = np.append(0.0, np.where(is_sum, -centre / scale, 0.0))
        self._last_map: tuple[bytes, _ColumnMap] | None = None

    def tiles(self, n_vectors: int) -> list[slice]:
        return self.stored.tiles(n_vectors)

    def product(self, columns: Ints, beta: Floats, rows: slice) -> Floats:
        mapping = self._map(columns)
        return self.stored.product(mapping.stored, mapping.to_stored(beta), rows)

    def add_transposed(self, columns: Ints, r: Floats, rows: slice, out: Floats) -> None:
        mapping = self._map(columns)
        sums = np.zeros((len(mapping.stored), r.shape[1]))
        self.stored.add_transposed(mapping.stored, r, rows, sums)
        out += mapping.from_stored(sums)

    def gradient_pass(self, columns: Ints, beta: Floats, tiles: Sequence[slice], to_residuals: ToResiduals) -> Floats:
        mapping = self._map(columns)
        sums = self.stored.gradient_pass(mapping.stored, mapping.to_stored(beta), tiles, to_residuals)
        return mapping.from_stored(sums)

    def gram(self, weights: Floats, columns: Ints) -> Floats:
        mapping = self._map(columns)
        if len(mapping.stored) ** 2 > MAX_CELL_GRAM_ENTRIES:
            return super().cross(weights, columns, columns)
        return mapping.from_stored(mapping.from_stored(self.stored.gram(weights, mapping.stored)).T)

    def cross(self, weights: Floats, left: Ints, right: Ints) -> Floats:
        left_map, right_map = self._map(left), self._map(right)
        if len(left_map.stored) * len(right_map.stored) > MAX_CELL_GRAM_ENTRIES:
            return super().cross(weights, left, right)
        products = self.stored.cross(weights, right_map.stored, left_map.stored)
        return left_map.from_stored(right_map.from_stored(products).T)

    def read_cost(self, columns: Ints) -> float:
        return self.stored.read_cost(self._map(np.unique(columns)).stored)

    def product_cost(self, columns: Ints) -> float:
        return self.stored.product_cost(self._map(columns).stored)

    def gram_cost(self, columns: Ints) -> float:
        stored = self._map(columns).stored
        if len(stored) ** 2 > MAX_CELL_GRAM_ENTRIES:
            return super().gram_cost(columns)
        return self.stored.gram_cost(stored) + CELL_GRAM_ENTRY_COST * len(stored) ** 2

    def _map(self, columns: Ints) -> _ColumnMap:
        """Build the map for these columns. The last one is kept, since a pass asks for it once per tile."""
        key = columns.tobytes()
        last = self._last_map
        if last and last[0] == key:
            return last[1]
        blocks = [self._blocks[b] for b in np.flatnonzero(np.bincount(self._block_of[columns] + 1)[1:])]
        is_needed = np.zeros(self.stored.n_columns, bool)
        is_needed[0] = is_needed[self._stored_column[columns]] = True
        for block in blocks:
            is_needed[block.span] = True
        stored = np.flatnonzero(is_needed)
        mapping = _ColumnMap(
            stored,
            is_needed.cumsum()[self._stored_column[columns]] - 1,
            self._sum_multiplier[columns, None],
            self._sum_shift[columns, None],
            [block._replace(start=int(stored.searchsorted(block.start))) for block in blocks],
        )
        self._last_map = key, mapping
        return mapping
