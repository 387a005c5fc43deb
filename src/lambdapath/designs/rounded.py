"""Dense columns rounded to 16-bit integers, for products that only steer or screen."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Estimate, Floats, Ints
from lambdapath.designs.base import row_tiles

HEIGHT = 1024  # rows that share a scale. A typical entry then keeps three to four digits


class Lines(NamedTuple):
    """Line c stands for `integers[c] * steps[c]`, to within half a step."""

    integers: Array
    steps: Floats

    @classmethod
    def of(cls, kernel: native.Dense, columns: Ints, first: int, row_scale: Floats) -> "Lines":
        padded = len(row_scale) + -len(row_scale) % native.LINE_LANES
        room = np.empty(len(columns) * padded + 32, np.int16)
        integers = room[-room.ctypes.data % 64 // 2 :][: len(columns) * padded].reshape(len(columns), padded)
        lines = cls(integers, np.empty(len(columns)))
        native.round_lines(kernel, columns, first, row_scale, *lines)
        return lines


def rounded_gram(kernel: native.Dense, columns: Ints, roots: Floats) -> Floats:
    """The exact Gram matrix of rounded columns, so it is never indefinite."""

    def accumulate(tiles: Sequence[slice]) -> Floats:
        total = np.zeros((len(columns),) * 2)
        for rows in tiles:
            runtime.checkpoint()
            lines = Lines.of(kernel, columns, rows.start, roots[rows])
            native.add_rounded(*lines, *lines, True, total)
        return total

    shares = runtime.shares(row_tiles(len(roots), HEIGHT), len(roots) * len(columns) ** 2 / 2)
    first, *rest = runtime.spread(accumulate, shares)
    lower = sum(rest, first)
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


class Sketch:
    """A whole design, rounded once."""

    def __init__(self, kernel: native.Dense, n_rows: int, n_columns: int) -> None:
        self.tiles, self.parts = row_tiles(n_rows, HEIGHT), row_tiles(n_columns, 2**15)

        def rounded(part: slice) -> list[Lines]:
            found, columns = [], np.arange(part.start, part.stop)
            for rows in self.tiles:
                runtime.checkpoint()
                found.append(Lines.of(kernel, columns, rows.start, np.ones(rows.stop - rows.start)))
            return found

        self.lines = runtime.spread(rounded, self.parts)
        squares = [np.square([lines.steps for lines in part]).sum(axis=0) for part in self.lines]
        # Rounding moves a line of h entries by at most √h / 2 steps, and both factors of a product are rounded.
        self._rounding = 1.05 * min(n_rows, HEIGHT) ** 0.5 / native.LINE_LENGTH
        self.lengths = native.LINE_LENGTH * np.sqrt(np.concatenate(squares))

    def transposed_times(self, r: Floats) -> Estimate:
        """Residuals along a path are nearly dependent, so a few directions stand for all, and the rest is blur."""
        unit = np.abs(r).max(axis=0) + 1e-300
        r = r / unit
        basis, mix, missed = _principal(r)
        blur = missed + self._rounding * np.linalg.norm(basis, axis=0) @ np.abs(mix)
        return Estimate(self._times(basis) @ (mix * unit), self.lengths, blur * unit)

    def _times(self, r: Floats) -> Floats:
        (n, width), own = r.shape, np.arange(r.shape[1] + 1)
        kernel = native.Dense(r, np.arange(n), np.maximum(own - 1, 0), np.zeros(width + 1), np.ones(width + 1))
        out = np.zeros((len(self.lengths), width))
        for k, rows in enumerate(self.tiles):
            residuals = Lines.of(kernel, own[1:], rows.start, np.ones(rows.stop - rows.start))
            for part, lines in zip(self.parts, self.lines, strict=True):
                runtime.checkpoint()
                native.add_rounded(*lines[k], *residuals, False, out[part])
        return out


def _principal(r: Floats) -> tuple[Floats, Floats, Floats]:
    """A basis and a mix whose product is near r, and the length by which it misses each column.

    Among many columns, λ is at least about 2.5 / √n of the residual's size, and this blurs a tenth of that.
    """
    overlaps, (n, width) = r.T @ r, r.shape
    if not np.isfinite(overlaps).all():
        return r, np.eye(width), np.zeros(width)
    sizes, axes = np.linalg.eigh(overlaps)
    left_out = (axes**2 * sizes).cumsum(axis=1)  # of each column, by the weakest directions
    spare = np.count_nonzero((left_out <= 0.25**2 / n * overlaps.diagonal()[:, None]).all(axis=0))
    kept = axes[:, -4 * max(math.ceil((width - spare) / 4), 1) :]  # the kernel takes four at a time
    basis = r @ kept
    return basis, kept.T, 1.001 * np.linalg.norm(r - basis @ kept.T, axis=0)
