"""Dense columns rounded to 16-bit integers, for products that only steer or screen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lambdapath import _native, runtime
from lambdapath._types import Array, Estimate, Floats, Ints
from lambdapath.designs.base import row_tiles

HEIGHT = 1024  # rows that share a scale. A typical entry then keeps three to four digits


class Lines(NamedTuple):
    """Line c stands for `integers[c] * steps[c]`, to within half a step."""

    integers: Array
    steps: Floats

    @classmethod
    def of(cls, kernel: _native.Dense, columns: Ints, first: int, row_scale: Floats) -> "Lines":
        padded = len(row_scale) + -len(row_scale) % _native.LINE_LANES
        room = np.empty(len(columns) * padded + 32, np.int16)
        integers = room[-room.ctypes.data % 64 // 2 :][: len(columns) * padded].reshape(len(columns), padded)
        lines = cls(integers, np.empty(len(columns)))
        _native.round_lines(kernel, columns, first, row_scale, *lines)
        return lines


def rounded_gram(kernel: _native.Dense, columns: Ints, roots: Floats) -> Floats:
    """The exact Gram matrix of rounded columns, so it is never indefinite."""

    def accumulate(tiles: Sequence[slice]) -> Floats:
        total = np.zeros((len(columns),) * 2)
        for rows in tiles:
            runtime.checkpoint()
            lines = Lines.of(kernel, columns, rows.start, roots[rows])
            _native.add_rounded(*lines, *lines, True, total)
        return total

    shares = runtime.shares(row_tiles(len(roots), HEIGHT), len(roots) * len(columns) ** 2 / 2)
    first, *rest = runtime.spread(accumulate, shares)
    lower = sum(rest, first)
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


class Sketch:
    """A whole design, rounded once."""

    def __init__(self, kernel: _native.Dense, n_rows: int, n_columns: int) -> None:
        self.tiles, self.parts = row_tiles(n_rows, HEIGHT), row_tiles(n_columns, 2**15)

        def rounded(part: slice) -> list[Lines]:
            found, columns = [], np.arange(part.start, part.stop)
            for rows in self.tiles:
                runtime.checkpoint()
                found.append(Lines.of(kernel, columns, rows.start, np.ones(rows.stop - rows.start)))
            return found

        self.lines = runtime.spread(rounded, self.parts)
        squares = [np.square([lines.steps for lines in part]).sum(axis=0) for part in self.lines]
        self.lengths = _native.LINE_LENGTH * np.sqrt(np.concatenate(squares))

    def transposed_times(self, r: Floats) -> Estimate:
        """Rounding moves a line of h entries by at most √h / 2 steps, and both factors are rounded."""
        (n, width), unit = r.shape, np.abs(r).max(axis=0) + 1e-300
        own = np.arange(width + 1)
        kernel = _native.Dense(r / unit, np.arange(n), np.maximum(own - 1, 0), np.zeros(width + 1), np.ones(width + 1))
        out = np.zeros((len(self.lengths), width))
        for k, rows in enumerate(self.tiles):
            integers, steps = Lines.of(kernel, own[1:], rows.start, np.ones(rows.stop - rows.start))
            for part, lines in zip(self.parts, self.lines, strict=True):
                runtime.checkpoint()
                _native.add_rounded(*lines[k], integers, steps * unit, False, out[part])
        share = 1.05 * min(n, HEIGHT) ** 0.5 / _native.LINE_LENGTH
        return Estimate(out, self.lengths, share * unit * np.linalg.norm(r / unit, axis=0))
