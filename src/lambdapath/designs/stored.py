"""What the designs share whose products are a kernel's."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Estimate, Floats, Ints
from lambdapath.designs.base import FLOPS_BETWEEN_CHECKPOINTS, Design, Respond, row_shares, row_tiles


class Side(NamedTuple):
    """One side of a Gram matrix: some design columns, and their weighted sums."""

    columns: Ints
    sums: Floats


class StoredDesign(Design):
    """Column j is (X[:, source[j]] − centre[j]) × multiplier[j]. For the ones, X counts as 0 and the centre is −1."""

    has_columns = True
    kernel: native.Products

    def __init__(self, n_rows: int, source: Ints, centre: Floats, scale: Floats) -> None:
        super().__init__(n_rows, len(source) + 1)
        self.source = np.concatenate([[0], source])
        self.centre = np.concatenate([[-1.0], centre])
        self.multiplier = np.concatenate([[1.0], 1 / scale])
        self.map = native.Standardizing(self.centre, self.multiplier)

    def product(self, columns: Ints, beta: Floats, rows: slice) -> Floats:
        eta = native.aligned_table(rows.stop - rows.start, beta.shape[1])
        kernel, columns = self._route(columns)
        kernel.product(columns, beta, rows.start, eta)
        return eta

    def add_transposed(self, columns: Ints, r: Floats, rows: slice, out: Floats) -> None:
        kernel, columns = self._route(columns)
        kernel.add_transposed(columns, r, rows.start, out)

    def round_trip(self, columns: Ints, beta: Floats, tiles: Sequence[slice], respond: Respond) -> Floats:
        out = np.zeros(beta.shape)
        kernel, columns = self._route(columns)
        forward = kernel.forward(columns, beta)
        backward = kernel.backward(columns, out)
        for rows in tiles:
            runtime.checkpoint()
            eta = native.aligned_table(rows.stop - rows.start, beta.shape[1])
            forward.write_rows(rows.start, eta)
            respond(eta, rows)
            backward.add_rows(rows.start, eta)
        backward.finish()
        return out

    def _route(self, columns: Ints) -> tuple[native.Products, Ints]:
        """The kernel that reads these columns best, and its numbers for them."""
        return self.kernel, columns

    def _exact_by_columns(self, r: Floats) -> Estimate:
        """`estimate_transposed`, for a storage in which a part of the columns costs only its share."""
        columns = np.arange(self.n_columns)
        out = np.zeros((self.n_columns, r.shape[1]))

        def fill(share: slice) -> None:
            count = int(FLOPS_BETWEEN_CHECKPOINTS * self.n_columns / (work + 1)) + 1
            for part in row_tiles(share.stop - share.start, count):
                runtime.checkpoint()
                self.kernel.add_transposed(columns[share][part], r, 0, out[share][part])

        work = r.shape[1] * self.read_cost(columns)
        runtime.spread(fill, row_shares(self.n_columns, work))
        return Estimate.exact(out)


class ImplicitlyCentred(StoredDesign):
    """A design of columns that are mostly zero. They are multiplied as stored, and centred afterwards."""

    @abstractmethod
    def _add_stored_gram(self, weights: Floats, side: Side, out: Floats) -> None:
        """Adds the stored columns' weighted products. Of two mirrored entries, only the sum need be right."""

    @abstractmethod
    def _add_stored_cross(self, weights: Floats, left: Side, right: Side, out: Floats) -> None: ...

    def gram(self, weights: Floats, columns: Ints) -> Floats:
        side = self._side(weights, columns)
        out = np.zeros((len(columns), len(columns)))
        self._add_stored_gram(weights, side, out)
        native.add_transpose(out)
        native.centre_products(self.map, weights.sum(), native.GramSide(*side), native.GramSide(*side), out)
        return out

    def cross(self, weights: Floats, left: Ints, right: Ints) -> Floats:
        down, across = self._side(weights, left), self._side(weights, right)
        out = np.zeros((len(left), len(right)))
        self._add_stored_cross(weights, down, across, out)
        native.centre_products(self.map, weights.sum(), native.GramSide(*down), native.GramSide(*across), out)
        return out

    def _side(self, weights: Floats, columns: Ints) -> Side:
        return Side(columns, self.transposed_times(columns, weights[:, None])[:, 0])

    def _shift(self, columns: Ints) -> Floats:
        return -self.centre[columns] * self.multiplier[columns]
