"""One variable's values, divided into lines so that each row of data matches exactly one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lambdapath._support.caching import cached_property
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.inputs.encoding.basis import OfVariable
from lambdapath.inputs.encoding.lines import Line
from lambdapath.inputs.encoding.steps import LevelSteps, NumberSteps
from lambdapath.inputs.schema import GAP, MISSING_LEVEL, Variable

NO_LINE = -1


@dataclass(frozen=True, eq=False)
class Side:
    """A number's ranges lie between `cuts`, and come before any `levels`. Its slopes count from the `centre`."""

    variable: Variable
    levels: tuple[str, ...]
    cuts: Floats
    centre: float = 0.0

    @classmethod
    def of_number(cls, variable: Variable, cuts: Floats, fills_gaps: bool, centre: float = 0.0) -> "Side":
        return cls(variable, (MISSING_LEVEL,) if fills_gaps else (), cuts, centre)

    def __len__(self) -> int:
        return self.n_ranges + len(self.levels)

    @property
    def n_ranges(self) -> int:
        return len(self.cuts) + 1 if self.variable.levels is None else 0

    @property
    def line_levels(self) -> list[str | None]:
        return [None] * self.n_ranges + list(self.levels)

    @property
    def low(self) -> Floats:
        return self._for_ranges(np.append(-np.inf, self.cuts))

    @property
    def high(self) -> Floats:
        return self._for_ranges(np.append(self.cuts, np.inf))

    @cached_property
    def gap_line(self) -> int | None:
        return self.n_ranges + self.levels.index(MISSING_LEVEL) if MISSING_LEVEL in self.levels else None

    def line_at(self, x: Floats) -> Ints:
        return np.searchsorted(self.cuts, x, "right")

    def _for_ranges(self, ends: Floats) -> Floats:
        return np.append(ends[: self.n_ranges], np.full(len(self.levels), np.nan))


class Matching(NamedTuple):
    """How a side's lines stand to a basis's cells."""

    side: Side
    cells: Ints  # the cell that has each line's effect
    lines: Ints  # the line that has each cell's rows, or NO_LINE
    times: Floats  # (lines, 2): the effect is multiplied by this constant, plus this slope times (x − centre)

    def totals(self, by_cell: Floats) -> Floats:
        """Sums over the first axis's cells, for each line."""
        totals = np.zeros((len(self.side), *by_cell.shape[1:]))
        counted = self.lines != NO_LINE
        np.add.at(totals, self.lines[counted], by_cell[counted])
        return totals


def matching(basis: OfVariable, used: Mask, fills_gaps: bool) -> Matching:
    """`used` marks the columns that have a coefficient. Bands merge across the other knots."""
    if isinstance(basis, Line):
        return _of_line(basis, fills_gaps)
    lines = np.full(basis.n_cells, NO_LINE)
    if isinstance(basis, NumberSteps):
        side = Side.of_number(basis.variable, basis.knots[used], fills_gaps)
        cells = np.append(0, 1 + np.flatnonzero(used))
        lines[: basis.width + 1] = np.append(0, np.cumsum(used))
    else:
        levels = basis.levels if isinstance(basis, LevelSteps) else basis.variable.levels or ()
        has_gap_line = MISSING_LEVEL not in levels and (fills_gaps or MISSING_LEVEL in basis.variable.level_positions)
        side = Side(basis.variable, (*levels, MISSING_LEVEL) if has_gap_line else levels, np.empty(0))
        cells = np.arange(len(levels))
        lines[cells] = cells
    if len(side) > len(cells):
        lines[GAP] = len(cells)
        cells = np.append(cells, GAP)
    return Matching(side, cells, lines, np.tile([1.0, 0.0], (len(side), 1)))


def just_above(value: float) -> float:
    """A range stops short of its upper end, so this is the end of one that must include `value`."""
    return float(np.nextafter(value, np.inf))


def _of_line(line: Line, fills_gaps: bool) -> Matching:
    if np.isfinite(line.low):
        cuts = [line.low, just_above(line.high)]
        times = [[line.low - line.centre, 0.0], [0.0, 1.0], [line.high - line.centre, 0.0]]
    else:
        cuts = []
        times = [[0.0, 1.0]]
    side = Side.of_number(line.variable, np.array(cuts), fills_gaps, line.centre)
    if fills_gaps:
        times.append([0.0, 0.0])
    return Matching(side, np.zeros(len(side), np.int64), side.line_at(np.array([line.centre])), np.array(times))
