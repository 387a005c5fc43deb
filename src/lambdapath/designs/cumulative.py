"""Steps: columns that are running sums of stored bands. They are never formed.

With S the stored matrix, X = S T, where T adds each band to all below it. So X b is S times the cumulative sum of b,
and X'r is the reversed cumulative sum of S'r.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.designs.base import Design, Matrix, Respond
from lambdapath.designs.moments import Moments

ROUNDING = 1e-14  # a variance below this share of the mean square is that of a constant
MOST_STORED_PAIRS = 2**23  # in the Gram matrix of the bands; beyond this it comes from products
TABLE_ENTRY = 100.0  # flops that spreading, summing and collecting one such pair is worth


class Run(NamedTuple):
    """Neighbouring stored columns that share no row. They form a table of this shape, summed along these axes."""

    start: int
    shape: tuple[int, ...]
    axes: tuple[int, ...]

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + int(np.prod(self.shape)))


def _accumulate(table: Floats, runs: Sequence[Run], reverse: bool) -> Floats:
    """In place, along the first axis of a contiguous table."""
    for run in runs:
        cells = table[run.span].reshape(*run.shape, -1)
        for axis in run.axes:
            view = np.flip(cells, axis) if reverse else cells
            np.cumsum(view, axis, out=view)
    return table


class CumulativeMatrix(Matrix):
    """A stored matrix, in which each of some runs of columns stands for its running sums."""

    def __init__(self, stored: Matrix, runs: Sequence[Run]) -> None:
        self.stored = stored
        self.runs = runs
        self.shape = stored.shape
        self.run_of = np.full(self.shape[1], -1)
        for k, run in enumerate(runs):
            self.run_of[run.span] = k

    @property
    def entries(self) -> int:
        return self.stored.entries

    @property
    def copy_size(self) -> int:
        return self.stored.copy_size + 24 * min(self.shape[1] ** 2, MOST_STORED_PAIRS)

    def take(self, rows: Ints) -> "CumulativeMatrix":
        return CumulativeMatrix(self.stored.take(rows), self.runs)

    def design(self, source: Ints, centre: Floats, scale: Floats) -> Design:
        return CumulativeDesign(self, source, centre, scale)

    def summary(self, weights: Floats) -> Moments:
        stored = self.stored.summary(weights)
        sums = np.column_stack([stored.mean, stored.variance + stored.mean**2])  # bands share no row, so squares add
        mean, square = _accumulate(sums, self.runs, reverse=True).T
        variance = np.where(square - mean**2 > ROUNDING * square, square - mean**2, 0)
        scatter = np.where(self.run_of < 0, stored.scatter, variance * stored.weight)
        return Moments(stored.rows, stored.weight, mean.copy(), scatter)

    def moments(self, weights: Floats, y: Floats, blocks: Sequence[Ints]) -> list[Moments]:
        return [self._summed(own) for own in self.stored.moments(weights, y, blocks)]

    def nonfinite(self) -> tuple[Ints, Ints, Floats]:
        return self.stored.nonfinite()

    def replaced(self, rows: Ints, columns: Ints, values: Floats) -> "CumulativeMatrix":
        return CumulativeMatrix(self.stored.replaced(rows, columns, values), self.runs)

    def _summed(self, stored: Moments) -> Moments:
        mean = _accumulate(stored.mean.copy(), self.runs, reverse=True)
        scatter = _accumulate(_accumulate(stored.scatter.copy(), self.runs, True).T.copy(), self.runs, True)
        summed = np.flatnonzero(self.run_of >= 0)
        constant = summed[scatter[summed, summed] <= ROUNDING * stored.weight * mean[summed] ** 2]
        scatter[constant] = scatter[:, constant] = 0
        return Moments(stored.rows, stored.weight, mean, scatter)


class _Map(NamedTuple):
    """From some columns of the design to the `stored` ones behind them, of which the first is the ones."""

    stored: Ints
    places: Ints  # each column's own among them
    multiplier: Floats
    shift: Floats
    runs: list[Run]

    def spread(self, beta: Floats) -> Floats:
        table = np.zeros((len(self.stored), beta.shape[1]))
        table[self.places] = beta * self.multiplier
        table[0] += self.shift[:, 0] @ beta
        return _accumulate(table, self.runs, reverse=False)

    def collect(self, sums: Floats) -> Floats:
        """The transpose of `spread`. It overwrites `sums`."""
        sums = _accumulate(np.ascontiguousarray(sums), self.runs, reverse=True)
        return sums[self.places] * self.multiplier + self.shift * sums[0]


class CumulativeDesign(Design):
    """The stored design centres and scales the other columns. The sums are centred and scaled here."""

    def __init__(self, matrix: CumulativeMatrix, source: Ints, centre: Floats, scale: Floats) -> None:
        super().__init__(matrix.shape[0], 1 + len(source))
        run_of = matrix.run_of[source]
        summed = run_of >= 0
        held = np.union1d(source, np.flatnonzero(np.isin(matrix.run_of, run_of[summed])))
        place = held.searchsorted(source)
        held_centre, held_scale = np.zeros(len(held)), np.ones(len(held))
        held_centre[place[~summed]] = centre[~summed]
        held_scale[place[~summed]] = scale[~summed]
        self.stored = matrix.stored.design(held, held_centre, held_scale)

        self._runs = [run._replace(start=1 + int(held.searchsorted(run.start))) for run in matrix.runs]
        self._run_of = np.append(-1, run_of)
        self._stored_column = np.append(0, place + 1)
        self._multiplier = np.append(1.0, np.where(summed, 1 / scale, 1.0))
        self._shift = np.append(0.0, np.where(summed, -centre / scale, 0.0))
        self._latest: tuple[bytes, _Map] | None = None

    def tiles(self, width: int) -> list[slice]:
        return self.stored.tiles(width)

    def product(self, columns: Ints, beta: Floats, rows: slice) -> Floats:
        own = self._map(columns)
        return self.stored.product(own.stored, own.spread(beta), rows)

    def add_transposed(self, columns: Ints, r: Floats, rows: slice, out: Floats) -> None:
        own = self._map(columns)
        sums = np.zeros((len(own.stored), r.shape[1]))
        self.stored.add_transposed(own.stored, r, rows, sums)
        out += own.collect(sums)

    def round_trip(self, columns: Ints, beta: Floats, tiles: Sequence[slice], respond: Respond) -> Floats:
        own = self._map(columns)
        return own.collect(self.stored.round_trip(own.stored, own.spread(beta), tiles, respond))

    def gram(self, weights: Floats, columns: Ints) -> Floats:
        own = self._map(columns)
        if len(own.stored) ** 2 > MOST_STORED_PAIRS:
            return super().cross(weights, columns, columns)
        return own.collect(own.collect(self.stored.gram(weights, own.stored)).T)

    def cross(self, weights: Floats, left: Ints, right: Ints) -> Floats:
        down, across = self._map(left), self._map(right)
        if len(down.stored) * len(across.stored) > MOST_STORED_PAIRS:
            return super().cross(weights, left, right)
        return down.collect(across.collect(self.stored.cross(weights, across.stored, down.stored)).T)

    def read_cost(self, columns: Ints) -> float:
        return self.stored.read_cost(self._map(np.unique(columns)).stored)

    def product_cost(self, columns: Ints) -> float:
        return self.stored.product_cost(self._map(columns).stored)

    def gram_cost(self, columns: Ints) -> float:
        stored = self._map(columns).stored
        if len(stored) ** 2 > MOST_STORED_PAIRS:
            return super().gram_cost(columns)
        return self.stored.gram_cost(stored) + TABLE_ENTRY * len(stored) ** 2

    def _map(self, columns: Ints) -> _Map:
        """A pass asks for the same columns again and again, so the latest are kept."""
        key = columns.tobytes()
        latest = self._latest
        if latest and latest[0] == key:
            return latest[1]
        runs = [self._runs[k] for k in np.unique(self._run_of[columns]) if k >= 0]
        wanted = np.zeros(self.stored.n_columns, bool)
        wanted[0] = wanted[self._stored_column[columns]] = True
        for run in runs:
            wanted[run.span] = True
        stored = np.flatnonzero(wanted)
        found = _Map(
            stored,
            stored.searchsorted(self._stored_column[columns]),
            self._multiplier[columns, None],
            self._shift[columns, None],
            [run._replace(start=int(stored.searchsorted(run.start))) for run in runs],
        )
        self._latest = key, found
        return found
