"""Sparse X, as the caller gave it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from lambdapath._support.caching import cached_property
from lambdapath._support.types import Floats, Ints
from lambdapath.designs.base import BYTES_PER_COLUMN, Design, Matrix
from lambdapath.designs.dense import DenseMatrix
from lambdapath.designs.finding import FoundTable, find_table
from lambdapath.designs.moments import Moments
from lambdapath.designs.sparse_design import SparseDesign, SparseStorage, kernel_of

FAR_FROM_ZERO = 30  # standard deviations of the mean, past which centring after a product would lose digits
LARGEST_SAFE_MEAN = 0.9  # as a share of the mean square: up to this, sums about zero lose only a digit

# For `copy_size`.
ENTRY_BYTES = 12
COPIES = 4  # the other order, a fold in both orders, and the columns of a Gram matrix; or else a table
CENTRED_COPIES = 3  # more, if a column may be far from zero
BYTES_PER_ROW = 300  # a table's free parts too
EMPTY_BYTES = 200  # of a column's sums, or of its slot in a table


class SparseMatrix(Matrix):
    """A CSR or CSC array of doubles without duplicate entries. If it encodes a table, that table does its work."""

    def __init__(self, values: Any) -> None:
        self.values = values
        self.shape = values.shape
        self.storage = SparseStorage(values)

    @property
    def entries(self) -> int:
        return self.values.nnz

    @property
    def copy_size(self) -> int:
        n, p = self.shape
        copies = COPIES + CENTRED_COPIES if 2 * self.storage.counts.max() > n else COPIES
        in_use = min(p, self.entries)
        return copies * ENTRY_BYTES * self.entries + BYTES_PER_ROW * n + BYTES_PER_COLUMN * in_use + EMPTY_BYTES * p

    def take(self, rows: Ints) -> Matrix:
        shared = self._found.take(rows) if self._found and len(rows) else None
        if shared:
            return shared
        own = SparseMatrix(self.storage.take(rows))
        return own._found.table if own._found else own

    def design(self, source: Ints, centre: Floats, scale: Floats) -> Design:
        if self._found:
            return self._found.table.design(source, centre, scale)
        far = self._far(source, centre, scale)
        if not len(far):
            return SparseDesign(self.storage, source, centre, scale)
        # Such a column has few zeros, so storing it centred costs little more than the copy.
        shift = sp.csr_array((centre[far], (np.zeros(len(far), int), source[far])), shape=(1, self.shape[1]))
        centred = self.storage.by_row - shift[np.zeros(self.shape[0], int)]
        centre = centre.copy()
        centre[far] = 0.0
        return SparseDesign(SparseStorage(centred), source, centre, scale)

    def times(self, columns: Ints, coefs: Floats, constant: Floats) -> Floats:
        if coefs.shape[1] > 1:
            return super().times(columns, coefs, constant)
        # One vector repays neither a search for factors nor a change of order.
        design = SparseDesign(self.storage, columns, np.zeros(len(columns)), np.ones(len(columns)), as_given=True)
        return design.product(np.arange(design.n_columns), np.vstack([constant, coefs]), design.all_rows)

    def summary(self, weights: Floats) -> Moments:
        if self._found:
            return self._found.table.summary(weights)
        n, p = self.shape
        total = weights.sum()
        _, _, sums, squares = self.storage.power_sums(weights, np.zeros(p))
        mean = sums / total
        if (total * mean**2 <= LARGEST_SAFE_MEAN * squares).all() and np.isfinite(squares).all():
            return Moments.about(np.zeros(p), n, total, sums, squares)
        # About one of its own entries, a constant column is exactly zero.
        full = self.storage.counts == n
        pivot = np.where(full, self.values[[weights.argmax()]].toarray()[0], mean)
        _, stored_weight, sums, squares = self.storage.power_sums(weights, pivot)
        zeros = np.where(full, 0, np.maximum(total - stored_weight, 0))
        return Moments.about(pivot, n, total, sums - zeros * pivot, squares + zeros * pivot**2)

    def moments(self, weights: Floats, y: Floats, blocks: Sequence[Ints]) -> list[Moments]:
        # Each block finds its own storage, so that no other's rows can move its rounding.
        if len(blocks) > 1 or len(blocks[0]) < self.shape[0]:
            return [self.take(rows).moments(weights[rows], y[rows], [np.arange(len(rows))])[0] for rows in blocks]
        if self._found:
            return self._found.table.moments(weights, y, blocks)
        return [self._own_moments(weights, y)]

    def nonfinite(self) -> tuple[Ints, Ints, Floats]:
        bad = np.flatnonzero(~np.isfinite(self.values.data))
        lines = np.searchsorted(self.values.indptr, bad, side="right") - 1
        places = self.values.indices[bad].astype(np.int64)
        if self.values.format == "csr":
            return lines, places, self.values.data[bad]
        return places, lines, self.values.data[bad]

    def replaced(self, rows: Ints, columns: Ints, values: Floats) -> "SparseMatrix":
        copy = self.values.copy()
        copy[rows, columns] = values
        return SparseMatrix(copy)

    @cached_property
    def _found(self) -> FoundTable | None:
        return find_table(kernel_of(self.values), self.shape, self.entries)

    def _far(self, source: Ints, centre: Floats, scale: Floats) -> Ints:
        """The positions of the columns whose centre is large against their spread. A scale need not be that spread."""
        n, p = self.shape
        crowded = np.flatnonzero((2 * self.storage.counts[source] > n) & (centre != 0))
        if not len(crowded):
            return crowded
        pivots = np.zeros(p)
        pivots[source] = centre
        counts, _, _, squares = self.storage.power_sums(np.ones(n), pivots)
        spread = np.sqrt((squares + (n - counts) * pivots**2) / n)[source[crowded]]
        return crowded[np.abs(centre[crowded]) > FAR_FROM_ZERO * np.minimum(spread, scale[crowded])]

    def _own_moments(self, weights: Floats, y: Floats) -> Moments:
        own = self.summary(weights)
        response = DenseMatrix(y).moments(weights, np.empty((len(y), 0)), [np.arange(len(y))])[0]
        varying = np.flatnonzero(own.variance > 0)
        scale = np.sqrt(own.variance[varying])
        design = self.design(varying, own.mean[varying], scale)
        columns = np.arange(1, design.n_columns)
        against_y = design.transposed_times(columns, (y - response.mean) * weights[:, None]) * scale[:, None]

        p = self.shape[1]
        scatter = np.zeros((p + y.shape[1], p + y.shape[1]))
        scatter[np.ix_(varying, varying)] = design.gram(weights, columns) * scale * scale[:, None]
        scatter[varying, p:] = against_y
        scatter[p:, varying] = against_y.T
        scatter[p:, p:] = response.scatter
        return Moments(own.rows, own.weight, np.concatenate([own.mean, response.mean]), scatter)
