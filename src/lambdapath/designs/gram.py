"""A dense design's Gram matrix in full precision, summed over tiles of rows."""

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints
from lambdapath.designs.base import row_tiles


def tile_rows(columns: int) -> int:
    """Enough rows for BLAS to reach full speed, and few enough to stay in cache and to answer Ctrl-C."""
    return max(min(max(2**17 // columns, 1024), int(1e10 / columns**2)), 64)


def copy_tile(kernel: native.Dense, columns: Ints, first: int, row_scale: Floats, spare: int = 0) -> Floats:
    """Rows from `first` on, each times its scale, with `spare` unset columns at the right."""
    out = np.empty((len(row_scale), len(columns) + spare), order="F" if kernel.column_major else "C")
    kernel.copy_tile(columns, first, row_scale, out[:, : len(columns)])
    return out


class GramSum:
    def __init__(self, size: int) -> None:
        self.size, self.native, side = size, native.GRAM_RIVALS_BLAS, native.GRAM_BLOCK
        panels = -(-size // side)
        self.sums = np.zeros((panels * (panels + 1) // 2, side, side) if self.native else (size, size))

    def add(self, kernel: native.Dense, columns: Ints, first: int, row_scale: Floats, extra: Floats) -> None:
        """Adds V'V, where V is [the design's columns, `extra`] on the rows from `first` on, each times its scale."""
        for rows in row_tiles(len(row_scale), 2 * tile_rows(self.size)):
            runtime.checkpoint()
            if self.native:
                native.add_gram(kernel, columns, first + rows.start, row_scale[rows], extra[rows], self.sums)
            else:
                tile = copy_tile(kernel, columns, first + rows.start, row_scale[rows], extra.shape[1])
                tile[:, len(columns) :] = extra[rows] * row_scale[rows, None]
                self.sums += tile.T @ tile

    def matrix(self, *others: "GramSum") -> Floats:
        sums = sum((other.sums for other in others), self.sums)
        if not self.native:
            return sums
        gram = np.empty((self.size, self.size))
        native.unpack_gram(sums, gram)
        return gram
