"""Dense X, in any layout. It is read in place."""

import mmap
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Estimate, Floats, Ints
from lambdapath.designs.base import Compressed, Design, Matrix, row_tiles
from lambdapath.designs.gram import GramSum, copy_tile, tile_rows
from lambdapath.designs.moments import Moments
from lambdapath.designs.rounded import Sketch, rounded_gram


def _is_well_conditioned(gram: Floats) -> bool:
    from scipy.linalg.lapack import spotrf

    sizes = np.sqrt(gram.diagonal())
    scaled = np.divide(gram / sizes, sizes[:, None], out=np.empty(gram.shape, np.float32))
    np.fill_diagonal(scaled, 1 - 1e-4)
    return bool(np.isfinite(scaled).all()) and spotrf(scaled.T, overwrite_a=True, clean=False)[1] == 0


def _is_mapped(values: Any) -> bool:
    return _is_mapped(values.base) if isinstance(values, np.ndarray) else isinstance(values, mmap.mmap)


class DenseMatrix(Matrix):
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
        return 16 * self.shape[0]

    def take(self, rows: Ints) -> "DenseMatrix":
        return DenseMatrix(self.values, self.rows[rows])

    def design(self, source: Ints, centre: Floats, scale: Floats) -> "DenseDesign":
        return DenseDesign(self, source, centre, scale)

    def summary(self, weights: Floats) -> Moments:
        design = self._about_heaviest_row(weights)
        sums = np.empty((2, self.shape[1]))
        design.kernel.power_sums(np.arange(1, design.n_columns), weights, sums)
        return Moments.about(design.centre[1:], self.shape[0], weights.sum(), sums[0], sums[1])

    def moments(self, weights: Floats, y: Floats, blocks: Sequence[Ints]) -> list[Moments]:
        n, p = self.shape
        size = 1 + p + y.shape[1]
        designs = [self.take(rows)._about_heaviest_row(weights[rows]) for rows in blocks]
        pivots = [y[rows[weights[rows].argmax()]] for rows in blocks]
        roots, columns = np.sqrt(weights), np.arange(p + 1)

        def accumulate(stripes: Sequence[slice]) -> list[GramSum]:
            totals = [GramSum(size) for _ in blocks]
            # The blocks interleave, so each stripe of X serves them all while it is in cache.
            for stripe in stripes:
                for design, rows, pivot, total in zip(designs, blocks, pivots, totals, strict=True):
                    first, last = np.searchsorted(rows, [stripe.start, stripe.stop])
                    own = rows[first:last]
                    total.add(design.kernel, columns, first, roots[own], y[own] - pivot)
            return totals

        stripes = row_tiles(n, tile_rows(size) * max(len(blocks), 2 * (n > 4 * tile_rows(size))))
        totals = map(GramSum.matrix, *runtime.spread(accumulate, runtime.shares(stripes, n * size**2)))
        return [
            Moments.about(
                np.concatenate([design.centre[1:], pivot]), len(rows), total[0, 0], total[0, 1:], total[1:, 1:]
            )
            for design, rows, pivot, total in zip(designs, blocks, pivots, totals, strict=True)
        ]

    def nonfinite(self) -> tuple[Ints, Ints, Floats]:
        found = [np.empty((0, 2), np.int64)]
        for tile in row_tiles(self.shape[0], max(2**22 // self.shape[1], 1)):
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

    def _about_heaviest_row(self, weights: Floats) -> "DenseDesign":
        # A row of the data lies within a few deviations of the mean, and makes a constant column exactly zero.
        pivot = self.values[self.rows[weights.argmax()]]
        return self.design(np.arange(self.shape[1]), pivot, np.ones(self.shape[1]))


class _Shelf:
    """Column-major doubles of the few columns that a wide fit keeps coming back to.

    Picked out of row-major X, each of their entries would cost a whole cache line, in every round.
    """

    def __init__(self, design: "DenseDesign", room: int) -> None:
        self._source, self._lock, self._used = design.kernel, threading.Lock(), 1
        self._values, self._place = np.empty((design.n_rows, room + 1), order="F"), np.full(design.n_columns, -1)
        self._values[:, 0], self._place[0] = 1, 0
        every = np.arange(room + 1)
        self.kernel = native.Dense(self._values, np.arange(design.n_rows), every, np.zeros(room + 1), np.ones(room + 1))

    def places(self, columns: Ints) -> Ints | None:
        """None if they would not fit."""
        n_rows, room = self._values.shape
        with self._lock:
            new = columns[self._place[columns] < 0] if len(columns) < room else columns
            if self._used + len(new) > room:
                return None
            if len(new):
                self._source.copy_tile(new, 0, np.ones(n_rows), self._values[:, self._used : self._used + len(new)])
                self._place[new] = self._used + np.arange(len(new))
                self._used += len(new)
            return self._place[columns]


class DenseDesign(Design):
    kernel: native.Dense

    def __init__(self, matrix: DenseMatrix, source: Ints, centre: Floats, scale: Floats) -> None:
        super().__init__(matrix.shape[0], source, centre, scale)
        self._sketch: Sketch | None = None
        on_disk = _is_mapped(matrix.values)
        self._sketch_is_small = matrix.values.itemsize >= 4 and not (on_disk and matrix.entries > 2**26)
        self._well_conditioned = True  # until a Gram matrix shows otherwise
        self.kernel = native.Dense(matrix.values, matrix.rows, self.source, self.centre, self.factor)
        awkward = not self.kernel.column_major or matrix.values.dtype.kind != "f"
        # The shelf must stay smaller than X, and smaller than memory if X is on disk.
        room = min(self.n_columns * matrix.values.itemsize // 12, int(2**26 / self.n_rows))
        self._shelf = _Shelf(self, room) if awkward and self.n_columns > max(2 * self.n_rows, 1000) else None

    def _route(self, columns: Ints) -> tuple[native.Dense, Ints]:
        places = self._shelf.places(columns) if self._shelf else None
        return (self.kernel, columns) if places is None or not self._shelf else (self._shelf.kernel, places)

    def tile(self, columns: Ints, first: int, row_scale: Floats) -> Floats:
        return copy_tile(*self._route(columns), first, row_scale)

    def estimate_transposed(self, r: Floats) -> Estimate:
        entries, run = self.n_rows * self.n_columns, runtime.current()
        # A sketch costs about as much as eight exact points. With those of other folds, it must leave most memory free.
        pays = self._sketch_is_small and r.shape[1] >= 8 and entries > 10**5
        if self._sketch is None and pays and runtime.fits_in_memory(8.0 * entries * run.cores / run.threads):
            self._sketch = Sketch(self.kernel, self.n_rows, self.n_columns)
        return self._sketch.transposed_times(r) if self._sketch else super().estimate_transposed(r)

    def gram(self, weights: Floats, left: Ints, right: Ints) -> Floats:
        if left is not right:
            return self._border(weights, left, right)
        roots, (kernel, columns) = np.sqrt(weights), self._route(left)

        def accumulate(tiles: Sequence[slice]) -> GramSum:
            total, rows = GramSum(len(columns)), slice(tiles[0].start, tiles[-1].stop)
            total.add(kernel, columns, rows.start, roots[rows], np.empty((rows.stop - rows.start, 0)))
            return total

        shares = runtime.shares(row_tiles(self.n_rows, 1024), self.n_rows * len(columns) ** 2)
        return GramSum.matrix(*runtime.spread(accumulate, shares))

    def rough_gram(self, weights: Floats, columns: Ints) -> Floats:
        if self._rounding_pays(columns):
            order = np.argsort(columns)  # X's own, in which its rows are read fastest
            back = np.argsort(order)
            gram = rounded_gram(*self._route(columns[order]), np.sqrt(weights)).take(back, axis=0).take(back, axis=1)
            # Rounding will do unless some direction is flat enough to drown in it.
            self._well_conditioned = _is_well_conditioned(gram)
            if self._well_conditioned:
                return gram
        return self.gram(weights, columns, columns)

    def _rounding_pays(self, columns: Ints) -> bool:
        return self._well_conditioned and 40 < len(columns) < 3000 and self.n_rows > max(2 * len(columns), 1000)

    def _border(self, weights: Floats, left: Ints, right: Ints) -> Floats:
        def accumulate(tiles: Sequence[slice]) -> Floats:
            total = np.zeros((len(right), len(left) + -len(left) % 4))
            for rows in tiles:
                runtime.checkpoint()
                weighted = native.aligned_table(rows.stop - rows.start, total.shape[1])
                weighted[:, : len(left)], weighted[:, len(left) :] = self.tile(left, rows.start, weights[rows]), 0
                self.add_transposed(right, weighted, rows, total)
            return total

        tiles = row_tiles(self.n_rows, max(min(2**15 // len(left), 2048), 128))
        first, *rest = runtime.spread(accumulate, runtime.shares(tiles, self.n_rows * len(left) * len(right)))
        return np.ascontiguousarray(sum(rest, first)[:, : len(left)].T)

    def row_gram(self, columns: Ints, weights: Floats) -> Floats:
        total, ones = np.zeros((self.n_rows, self.n_rows)), np.ones(self.n_rows)
        for part in row_tiles(len(columns), tile_rows(self.n_rows)):
            runtime.checkpoint()
            tile = self.tile(columns[part], 0, ones)
            tile *= np.sqrt(weights[part])
            total += tile @ tile.T
        return total

    def compressed(self, columns: Ints) -> Compressed:
        m = len(columns)
        values = self.tile(columns, 0, np.ones(self.n_rows)).ravel(order="F")
        starts = np.arange(m + 1) * self.n_rows
        return Compressed(values, np.empty(0, np.int32), starts, np.arange(m), np.ones(m), np.zeros(m))

    def read_cost(self, columns: Ints) -> float:
        return 2.0 * self.n_rows * len(columns)

    def gram_cost(self, columns: Ints) -> float:
        return self.n_rows * len(columns) * ((0.4 if self._rounding_pays(columns) else 1.0) * len(columns) + 40.0)
