"""Sparse X. It is centred implicitly, and stored along its longer side so that random access stays in cache."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from lambdapath import _native, runtime
from lambdapath._types import Floats, Ints
from lambdapath.designs.base import Compressed, Design, Matrix, row_tiles
from lambdapath.designs.moments import Moments

FAR_FROM_ZERO = 30  # standard deviations of the mean, past which implicit centring would lose digits
STRIPE = 128
ENTRY_COST = 12  # flops of a dense product that one stored entry is worth


class SparseMatrix(Matrix):
    def __init__(self, values: Any) -> None:
        """`values` is a CSR or CSC array of doubles without duplicate entries."""
        self.values = values
        self.shape = values.shape

    @cached_property
    def by_row(self) -> Any:
        return self.values.tocsr()

    @cached_property
    def by_column(self) -> Any:
        return self.values.tocsc()

    @cached_property
    def counts(self) -> Ints:
        """Each column's stored entries. `summary` finds them on its way."""
        return np.bincount(self.by_row.indices, minlength=self.shape[1])

    @property
    def tall(self) -> bool:
        return self.shape[0] > 4 * self.shape[1]

    @property
    def entries(self) -> int:
        return self.values.nnz

    @property
    def copy_size(self) -> int:
        return 24 * self.entries + 8 * sum(self.shape)

    def take(self, rows: Ints) -> "SparseMatrix":
        return SparseMatrix((self.by_row if self.tall else self.by_column)[rows])

    def design(self, source: Ints, centre: Floats, scale: Floats) -> "SparseDesign":
        far = np.flatnonzero(np.abs(centre) > FAR_FROM_ZERO * scale)
        if not len(far):
            return SparseDesign(self, source, centre, scale)
        # Such a column has hardly any zeros, so storing it centred costs next to nothing.
        shift = sp.csr_array((centre[far], ([0] * len(far), source[far])), shape=(1, self.shape[1]))
        centre = centre.copy()
        centre[far] = 0.0
        return SparseDesign(SparseMatrix(self.by_row - shift[np.zeros(self.shape[0], int)]), source, centre, scale)

    def summary(self, weights: Floats) -> Moments:
        (n, p), total = self.shape, weights.sum()
        kernel = _kernel(self.values, np.zeros(1, np.int64), np.zeros(1), np.ones(1))
        sums = np.zeros((p, 4))
        kernel.power_sums(weights, np.zeros(p), sums)
        pivot = sums[:, 2] / total
        self.counts = sums[:, 0].astype(np.int64)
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


def _arrays(values: Any) -> tuple[Floats, Any, Ints]:
    return values.data, values.indices.astype(np.int32, copy=False), values.indptr.astype(np.int64, copy=False)


def _kernel(values: Any, source: Ints, centre: Floats, factor: Floats) -> _native.Sparse:
    return _native.Sparse(*_arrays(values), values.format == "csr", values.shape[1], source, centre, factor)


class SparseDesign(Design):
    kernel: _native.Sparse

    def __init__(self, matrix: SparseMatrix, source: Ints, centre: Floats, scale: Floats) -> None:
        super().__init__(matrix.shape[0], source, centre, scale)
        self.matrix = matrix
        self.kernel = _kernel(matrix.by_row if matrix.tall else matrix.by_column, self.source, self.centre, self.factor)

    @cached_property
    def _counts(self) -> Ints:
        return np.concatenate([[0], self.matrix.counts[self.source[1:]]])

    def tiles(self, width: int) -> list[slice]:
        if not self.matrix.tall:
            return [slice(0, self.n_rows)]
        return row_tiles(self.n_rows, max(super().tiles(width)[0].stop, 4 * self.matrix.shape[1]))

    def gram(self, weights: Floats, left: Ints, right: Ints) -> Floats:
        both, places = np.unique(np.concatenate([left, right]), return_inverse=True)
        on_left, on_right = places[: len(left)], places[len(left) :]
        if self.matrix.tall:
            kernel, width, stored = self.kernel, self.matrix.shape[1], self.source[both]
        else:
            part = self.matrix.by_column[:, self.source[both]].tocsr()
            kernel, width, stored = (
                _kernel(part, self.source, self.centre, self.factor),
                len(both),
                np.arange(len(both)),
            )
        positions = np.repeat([[-1], [len(right)]], width, axis=1)
        for side, columns, picked in zip(positions, (left, right), (on_left, on_right), strict=True):
            side[stored[picked[columns > 0]]] = np.flatnonzero(columns > 0)

        gram = np.zeros((len(left), len(right) + 1))
        for rows in row_tiles(self.n_rows, max(int(2e8 * (self.n_rows / (self.matrix.entries + 1)) ** 2), 1)):
            runtime.checkpoint()
            kernel.add_gram(positions[0], positions[1], left is right, rows.start, weights[rows], gram)
        gram = gram[:, :-1]
        for top in range(0, len(left) * (left is right), STRIPE):  # in stripes, to need no second matrix
            stripe = gram[top : top + STRIPE, top:] + gram[top:, top : top + STRIPE].T
            np.fill_diagonal(stripe, stripe.diagonal() / 2)
            gram[top : top + STRIPE, top:], gram[top:, top : top + STRIPE] = stripe, stripe.T
        gram *= self.factor[left, None]
        gram *= self.factor[right]

        # With z = x + shift: z'Wz = x'Wx + shift (1'Wz) + (x'W1) shift'.
        sums = np.zeros((len(both), 1))
        self.add_transposed(both, weights[:, None], slice(0, self.n_rows), sums)
        shift = self._shift(both)
        raw_sums = sums[:, 0] - shift * weights.sum()
        down, across = np.column_stack([shift, raw_sums])[on_left], np.stack([sums[:, 0], shift])[:, on_right]
        for top in range(0, len(left), STRIPE):
            gram[top : top + STRIPE] += down[top : top + STRIPE] @ across
        return gram

    def row_gram(self, columns: Ints, weights: Floats) -> Floats:
        part = self.matrix.by_column[:, self.source[columns]] @ sp.diags_array(self.factor[columns] * np.sqrt(weights))
        return (part @ part.T).toarray()

    def compressed(self, columns: Ints) -> Compressed:
        return Compressed(
            *_arrays(self.matrix.by_column), self.source[columns], self.factor[columns], self._shift(columns)
        )

    def read_cost(self, columns: Ints) -> float:
        return float(ENTRY_COST * self._counts[columns].sum())

    def product_cost(self, columns: Ints) -> float:
        return float(ENTRY_COST * self.matrix.entries) if self.matrix.tall else self.read_cost(columns)

    def gram_cost(self, columns: Ints) -> float:
        entries = float(self._counts[columns].sum())
        return 4 * self.product_cost(columns) + 20 * entries**2 / self.n_rows + 300.0 * len(columns) ** 2

    def _shift(self, columns: Ints) -> Floats:
        return np.where(columns > 0, -self.centre[columns] * self.factor[columns], 1.0)
