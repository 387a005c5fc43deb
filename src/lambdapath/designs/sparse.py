"""Sparse X, as the caller gave it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lambdapath._support.types import Floats, Ints
from lambdapath.designs.base import Design, Matrix
from lambdapath.designs.factors import Coded, as_factors
from lambdapath.designs.moments import Moments
from lambdapath.designs.sparse_design import FactorDesign, SparseDesign
from lambdapath.designs.storage import Storage, kernel_of

FAR_FROM_ZERO = 30  # standard deviations of the mean, past which implicit centring would lose digits


class SparseMatrix(Storage, Matrix):
    @property
    def copy_size(self) -> int:
        return 24 * self.entries + 8 * sum(self.shape)

    def take(self, rows: Ints) -> "SparseMatrix":
        return SparseMatrix((self.by_row if self.tall else self.by_column)[rows])

    def design(self, source: Ints, centre: Floats, scale: Floats) -> Design:
        far = np.flatnonzero(np.abs(centre) > FAR_FROM_ZERO * scale)
        if not len(far):
            return self._design(source, centre, scale)
        # Such a column has hardly any zeros, so storing it centred costs next to nothing.
        shift = sp.csr_array((centre[far], ([0] * len(far), source[far])), shape=(1, self.shape[1]))
        centre = centre.copy()
        centre[far] = 0.0
        return SparseMatrix(self.by_row - shift[np.zeros(self.shape[0], int)])._design(source, centre, scale)

    def _design(self, source: Ints, centre: Floats, scale: Floats) -> Design:
        if self._coded:
            return FactorDesign(self, self._coded, source, centre, scale)
        return SparseDesign(self, source, centre, scale)

    @cached_property
    def _coded(self) -> Coded | None:
        return as_factors(kernel_of(self.values), self.shape, self.entries) if self.tall else None

    def summary(self, weights: Floats) -> Moments:
        (n, p), total = self.shape, weights.sum()
        kernel = kernel_of(self.values)
        sums = np.zeros((p, 4))
        kernel.power_sums(weights, np.zeros(p), sums)
        pivot = sums[:, 2] / total
        self.counts = sums[:, 0].astype(np.int64)
        # Sums about zero lose few digits, unless a mean is large against its spread.
        if (total * pivot**2 <= 0.9 * sums[:, 3]).all() and np.isfinite(sums[:, 3]).all():
            return Moments.about(np.zeros(p), n, total, sums[:, 2], sums[:, 3])
        sums[:] = 0
        kernel.power_sums(weights, pivot, sums)
        zeros = np.where(sums[:, 0] < n, np.maximum(total - sums[:, 1], 0), 0)
        return Moments.about(pivot, n, total, sums[:, 2] - zeros * pivot, sums[:, 3] + zeros * pivot**2)

    def moments(self, weights: Floats, y: Floats, blocks: Sequence[Ints]) -> list[Moments]:
        joined = SparseMatrix(sp.hstack([self.by_row, sp.csr_array(y)], format="csr"))
        return [joined.take(rows)._own_moments(weights[rows]) for rows in blocks]

    def _own_moments(self, weights: Floats) -> Moments:
        summary, p = self.summary(weights), self.shape[1]
        scale = np.sqrt(summary.variance)
        varying = np.flatnonzero(scale > 0)
        columns = np.arange(1, len(varying) + 1)
        gram = self.design(varying, summary.mean[varying], scale[varying]).gram(weights, columns, columns)
        scatter = np.zeros((p, p))
        scatter[np.ix_(varying, varying)] = gram * scale[varying] * scale[varying, None]
        return Moments(summary.rows, summary.weight, summary.mean, scatter)

    def nonfinite(self) -> tuple[Ints, Ints, Floats]:
        bad = np.flatnonzero(~np.isfinite(self.values.data))
        lines, places = np.searchsorted(self.values.indptr, bad, side="right") - 1, self.values.indices[bad]
        rows, columns = (lines, places) if self.values.format == "csr" else (places, lines)
        return rows.astype(np.int64), columns.astype(np.int64), self.values.data[bad]

    def replaced(self, rows: Ints, columns: Ints, values: Floats) -> "SparseMatrix":
        copy = self.values.copy()
        copy[rows, columns] = values
        return SparseMatrix(copy)
