"""Products with sparse X. It is centred implicitly, and stored so that random access stays in cache."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.designs.base import TILE_ENTRIES, Compressed, Design, row_tiles
from lambdapath.designs.factors import Coded
from lambdapath.designs.storage import Storage, arrays, kernel_of

STRIPE = 128
ENTRY_COST = 12  # flops of a dense product that one stored entry is worth


class _ImplicitlyCentred(Design):
    def __init__(self, matrix: Storage, source: Ints, centre: Floats, scale: Floats) -> None:
        super().__init__(matrix.shape[0], source, centre, scale)
        self.matrix = matrix

    @cached_property
    def _counts(self) -> Ints:
        return np.concatenate([[0], self.matrix.counts[self.source[1:]]])

    @abstractmethod
    def _stored_gram(self, weights: Floats, left: Ints, right: Ints, sums: Floats) -> Floats:
        """Of the columns as stored, whose weighted `sums` on the left are known. If `left is right`, each mirrored
        pair of entries need only add up to its value."""

    def gram(self, weights: Floats, left: Ints, right: Ints) -> Floats:
        both = left if left is right else np.concatenate([left, right])
        on_left, on_right = slice(len(left)), slice(len(both) - len(right), None)
        sums, shift = self.transposed_times(both, weights[:, None]), self._shift(both)
        raw_sums = sums[:, 0] - shift * weights.sum()

        gram = self._stored_gram(weights, left, right, raw_sums[on_left] / self.factor[left])
        for top in range(0, len(left) * (left is right), STRIPE):  # in stripes, to need no second matrix
            stripe = gram[top : top + STRIPE, top:] + gram[top:, top : top + STRIPE].T
            np.fill_diagonal(stripe, stripe.diagonal() / 2)
            gram[top : top + STRIPE, top:], gram[top:, top : top + STRIPE] = stripe, stripe.T

        # With z = x + shift: z'Wz = x'Wx + shift (1'Wz) + (x'W1) shift'.
        down, across = np.column_stack([shift, raw_sums])[on_left], np.stack([sums[:, 0], shift])[:, on_right]
        for top in range(0, len(left), STRIPE):
            stripe = gram[top : top + STRIPE]
            stripe *= self.factor[left[top : top + STRIPE], None] * self.factor[right]
            stripe += down[top : top + STRIPE] @ across
        return gram

    def row_gram(self, columns: Ints, weights: Floats) -> Floats:
        part = self.matrix.by_column[:, self.source[columns]] @ sp.diags_array(self.factor[columns] * np.sqrt(weights))
        return (part @ part.T).toarray()

    def compressed(self, columns: Ints) -> Compressed:
        return Compressed(
            *arrays(self.matrix.by_column), self.source[columns], self.factor[columns], self._shift(columns)
        )

    def read_cost(self, columns: Ints) -> float:
        return float(ENTRY_COST * self._counts[columns].sum())

    def _shift(self, columns: Ints) -> Floats:
        return np.where(columns > 0, -self.centre[columns] * self.factor[columns], 1.0)

    def _gram_tiles(self) -> list[slice]:
        """Short enough to answer Ctrl-C."""
        return row_tiles(self.n_rows, max(int(2e8 * (self.n_rows / (self.matrix.entries + 1)) ** 2), 1))


class SparseDesign(_ImplicitlyCentred):
    """Read along its longer side."""

    kernel: native.Sparse

    def __init__(self, matrix: Storage, source: Ints, centre: Floats, scale: Floats) -> None:
        super().__init__(matrix, source, centre, scale)
        self.kernel = kernel_of(
            matrix.by_row if matrix.tall else matrix.by_column, self.source, self.centre, self.factor
        )

    def tiles(self, width: int) -> list[slice]:
        if not self.matrix.tall:
            return [slice(0, self.n_rows)]
        return row_tiles(self.n_rows, max(super().tiles(width)[0].stop, 4 * self.matrix.shape[1]))

    def _stored_gram(self, weights: Floats, left: Ints, right: Ints, sums: Floats) -> Floats:
        kernel, width, stored = self.kernel, self.matrix.shape[1], self.source
        if not self.matrix.tall:
            both, stored = np.union1d(left, right), np.zeros(self.n_columns, np.int64)
            kernel, width = kernel_of(self.matrix.by_column[:, self.source[both]].tocsr()), len(both)
            stored[both] = np.arange(len(both))
        positions = np.repeat([[-1], [len(right)]], width, axis=1)
        for side, columns in zip(positions, (left, right), strict=True):
            side[stored[columns[columns > 0]]] = np.flatnonzero(columns > 0)
        gram = np.zeros((len(left), len(right) + 1))
        for rows in self._gram_tiles():
            runtime.checkpoint()
            kernel.add_gram(positions[0], positions[1], left is right, rows.start, weights[rows], gram)
        return gram[:, :-1]

    def product_cost(self, columns: Ints) -> float:
        return float(ENTRY_COST * self.matrix.entries) if self.matrix.tall else self.read_cost(columns)

    def gram_cost(self, columns: Ints) -> float:
        entries = float(self._counts[columns].sum())
        return 4 * self.product_cost(columns) + 20 * entries**2 / self.n_rows + 300.0 * len(columns) ** 2


class FactorDesign(_ImplicitlyCentred):
    kernel: native.Factors

    def __init__(self, matrix: Storage, coded: Coded, source: Ints, centre: Floats, scale: Floats) -> None:
        super().__init__(matrix, source, centre, scale)
        self.coded, self.slot, self.n_levels = coded, coded.slot[self.source], len(coded.factor_of_level)
        self.kernel = native.Factors(*coded[:4], self.n_levels, self.slot, self.centre, self.factor)

    def tiles(self, width: int) -> list[slice]:
        return row_tiles(self.n_rows, max(TILE_ENTRIES // width, 8 * len(self.coded.combinations), 256))

    def _stored_gram(self, weights: Floats, left: Ints, right: Ints, sums: Floats) -> Floats:
        coded, spare = self.coded, self.coded.codes.shape[1]
        # Unwanted levels go to a spare place for each factor, so that their additions need not queue for one.
        places = [len(side) + coded.factor_of_level for side in (left, right)]
        for place, columns in zip(places, (left, right), strict=True):
            levels = np.flatnonzero((columns > 0) & ~self._is_dense(columns))
            place[self.slot[columns[levels]]] = levels
        gram = np.zeros((len(left) + spare, len(right) + spare))
        for rows in self._gram_tiles():
            runtime.checkpoint()
            self.kernel.add_pairs(places[0], places[1], left is right, rows.start, weights[rows], gram)
        own = places[0] < len(left)
        gram[places[0][own], places[1][own]] += sums[places[0][own]]  # an indicator is its own square
        return gram[:-spare, :-spare]

    def gram(self, weights: Floats, left: Ints, right: Ints) -> Floats:
        gram, down, across = super().gram(weights, left, right), self._is_dense(left), self._is_dense(right)
        gram[:, across] = self._against_dense(weights, left, right[across])
        gram[down] = (gram[:, across] if left is right else self._against_dense(weights, right, left[down])).T
        return gram

    def _is_dense(self, columns: Ints) -> Mask:
        return (columns > 0) & (self.slot[columns] >= self.n_levels)

    def _against_dense(self, weights: Floats, columns: Ints, dense: Ints) -> Floats:
        out = np.zeros((len(columns), len(dense)))
        for rows in self.tiles(len(dense)) if len(dense) else ():
            runtime.checkpoint()
            values = self.coded.dense[rows].take(self.slot[dense] - self.n_levels, axis=1) - self.centre[dense]
            values *= weights[rows, None]
            self.add_transposed(columns, values, rows, out)
        return out * self.factor[dense]

    def product_cost(self, columns: Ints) -> float:
        return 4.0 * self.coded.bundles.size + 2.0 * self.coded.dense.size

    def gram_cost(self, columns: Ints) -> float:
        passes, pairs = 8 + 2 * np.count_nonzero(self._is_dense(columns)), self.coded.codes.shape[1] ** 2 / 2
        return float(passes * self.product_cost(columns) + 30 * pairs * self.n_rows + 300.0 * len(columns) ** 2)
