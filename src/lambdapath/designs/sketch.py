"""A dense design rounded to 16-bit integers, for products that only screen."""

import math
from collections.abc import Sequence

import numpy as np

from lambdapath._support import prices, runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Estimate, Floats
from lambdapath.designs.base import row_tiles

PART_ENTRIES = 2**21  # that one call rounds or multiplies: a few milliseconds, and a thread's least share
ROUNDING_MARGIN = 1.05  # covers the product of two rounding errors, and the arithmetic on the steps
MISS_MARGIN = 1.001  # covers the rounding in a length
# Among many columns, λ is at least about 2.5 / √n of the residual's size. The basis may miss a tenth of that.
TOLERATED_MISS = 0.25


class Sketch:
    """A whole design, rounded once. Each column has a scale for each tile of rows."""

    def __init__(self, kernel: native.Dense, n_rows: int, n_columns: int) -> None:
        self._tiles, height = _tiling(n_rows)
        parts = row_tiles(n_columns, max(PART_ENTRIES // n_rows, 1))
        self._shares = runtime.shares(parts, prices.FETCHED_ENTRY * n_rows * n_columns)
        self._integers = _aligned_shorts((len(self._tiles), n_columns, height))
        self._steps = np.empty((len(self._tiles), n_columns))

        def fill(share: Sequence[slice]) -> None:
            for part in share:
                runtime.checkpoint()
                columns = np.arange(part.start, part.stop)
                for tile, rows in enumerate(self._tiles):
                    kernel.round_columns(columns, rows.start, rows.stop - rows.start, self._lines(tile, part))

        runtime.spread(fill, self._shares)
        # Rounding moves a line of h entries by at most √h / 2 steps, and both factors of a product are rounded.
        self._rounding = ROUNDING_MARGIN * math.sqrt(min(n_rows, height)) / native.LINE_LENGTH
        self._lengths = native.LINE_LENGTH * np.linalg.norm(self._steps, axis=0)

    @staticmethod
    def size(n_rows: int, n_columns: int) -> int:
        """In bytes."""
        tiles, height = _tiling(n_rows)
        return len(tiles) * n_columns * (2 * height + 8)

    def transposed_times(self, r: Floats) -> Estimate:
        """Residuals along a path are nearly dependent, so a few directions stand for all, and the rest is blur."""
        unit = np.abs(r).max(axis=0) + np.finfo(float).tiny
        basis, mix, missed = _principal(r / unit)
        blur = missed + self._rounding * np.linalg.norm(basis, axis=0) @ np.abs(mix)
        mix = mix * unit
        values = np.empty((len(self._lengths), r.shape[1]))

        def fill(share: Sequence[slice]) -> None:
            for part in share:
                runtime.checkpoint()
                products = np.zeros((part.stop - part.start, basis.shape[1]))
                for tile, rows in enumerate(self._tiles):
                    self._lines(tile, part).add_product(basis[rows], products)
                np.matmul(products, mix, out=values[part])

        runtime.spread(fill, self._shares)
        return Estimate(values, self._lengths, blur * unit)

    def _lines(self, tile: int, columns: slice) -> native.RoundedLines:
        return native.RoundedLines(integers=self._integers[tile, columns], steps=self._steps[tile, columns])


def _aligned_shorts(shape: tuple[int, ...]) -> Array:
    """Starts on a whole register. It is NumPy's to allocate, which asks for huge pages and so spares most faults."""
    room = np.empty(math.prod(shape) + native.SHORT_LANES, np.int16)
    first = -(room.ctypes.data // room.itemsize) % native.SHORT_LANES
    return room[first : first + math.prod(shape)].reshape(shape)


def _tiling(n_rows: int) -> tuple[list[slice], int]:
    """The tiles of rows, and the longest one's height in whole registers."""
    tiles = row_tiles(n_rows, native.ROUNDED_HEIGHT)
    return tiles, native.SHORT_LANES * math.ceil(n_rows / len(tiles) / native.SHORT_LANES)


def _principal(r: Floats) -> tuple[Floats, Floats, Floats]:
    """A basis and a mix whose product is near r, and the length by which it misses each column."""
    n, width = r.shape
    overlaps = r.T @ r
    if not np.isfinite(overlaps).all():
        return r, np.eye(width), np.zeros(width)
    sizes, axes = np.linalg.eigh(overlaps)
    left_out = (axes**2 * sizes).cumsum(axis=1)  # of each column, by the weakest directions
    spare = np.count_nonzero((left_out <= TOLERATED_MISS**2 / n * overlaps.diagonal()[:, None]).all(axis=0))
    blocks = max(math.ceil((width - spare) / native.ROUNDED_AT_ONCE), 1)
    kept = axes[:, -blocks * native.ROUNDED_AT_ONCE :]
    basis = r @ kept
    return basis, kept.T, MISS_MARGIN * np.linalg.norm(r - basis @ kept.T, axis=0)
