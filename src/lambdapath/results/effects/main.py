"""The effect of one variable: of its plain column, its levels or its term, together with that of its gaps."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from lambdapath._support.caching import cached_property
from lambdapath._support.types import Floats, Ints
from lambdapath.inputs.encoding.basis import OfVariable
from lambdapath.inputs.encoding.indicators import GapIndicator
from lambdapath.inputs.encoding.smooth import Splines
from lambdapath.inputs.encoding.steps import LevelSteps, NumberSteps
from lambdapath.results.effects.sides import Side, just_above, matching
from lambdapath.results.records import Fit

# Of a curve's range. It is half of the 0.1% that is promised, since only the pieces' ends and middles are checked.
STRAIGHT_ENOUGH = 5e-4


class Shape(Enum):
    LINE = "line"
    LEVELS = "levels"
    RANKS = "ranks"  # ordered levels, of which neighbours merge
    BANDS = "bands"
    CURVE = "curve"


class Lines(NamedTuple):
    """A row on line k of the side adds effect[k] + slope[k] × x to η. `rows` is NaN where it is not known."""

    side: Side
    effect: Floats
    slope: Floats
    rows: Floats


@dataclass(frozen=True, eq=False)
class Curve:
    """A smooth, exactly. It is 0 at the variable's training mean."""

    basis: Splines
    coefs: Floats

    @cached_property
    def shift(self) -> float:
        return self.basis.at(np.array([self.basis.fill]), self.coefs[:, None]).item()

    @property
    def is_straight(self) -> bool:
        return not self.coefs[1:].any()

    def at(self, x: Floats) -> Floats:
        return self.basis.at(x, self.coefs[:, None])[:, 0] - self.shift

    def cubics(self) -> Floats:
        """From each knot but the last: the polynomial in (x − knot), constant term first."""
        cubics = self.basis.polynomials(self.coefs)
        cubics[:, 0] -= self.shift
        return cubics

    def corners(self) -> Ints:
        """Those of the basis's `pieces` between which the curve is straight enough."""
        ends = self.basis.pieces
        x = np.interp(np.arange(2 * len(ends) - 1) / 2, np.arange(len(ends)), ends)
        y = self.at(x)
        allowed = STRAIGHT_ENOUGH * np.ptp(y[1::2][self.basis.counts[0] > 0])
        corners = [0]
        waiting = [len(ends) - 1]
        while waiting:
            first, last = corners[-1], waiting[-1]
            own = slice(2 * first, 2 * last + 1)
            chord = np.interp(x[own], ends[[first, last]], y[[2 * first, 2 * last]])
            if self.is_straight or last == first + 1 or np.abs(y[own] - chord).max() <= allowed:
                corners.append(waiting.pop())
            else:
                waiting.append((first + last) // 2)
        return np.array(corners)


@dataclass(frozen=True, eq=False)
class MainEffect:
    """`shift` is what was moved to the model's base, so that the `base` line, or a curve's mean, has no effect.

    With a `curve`, the one range of `exact` has nothing but its rows.
    """

    shape: Shape
    exact: Lines
    weights: Floats  # of each line's rows; NaN for a plain number or a curve
    shift: float = 0.0
    base: int | None = None
    curve: Curve | None = None

    @property
    def name(self) -> str:
        return self.exact.side.variable.name

    @property
    def owner(self) -> int:
        return self.exact.side.variable.position

    def straightened(self) -> Lines:
        """The lines, with any curve cut into straight pieces."""
        if self.curve is None:
            return self.exact
        side, basis = self.exact.side, self.curve.basis
        corners = self.curve.corners()
        x = basis.pieces[corners]
        y = self.curve.at(x)
        slopes = np.divide(np.diff(y), np.diff(x), out=np.zeros(len(x) - 1), where=np.diff(x) > 0)
        return Lines(
            side=replace(side, cuts=np.append(x[:-1], just_above(x[-1]))),
            effect=np.concatenate([y[:1], y[:-1] - slopes * x[:-1], y[-1:], self.exact.effect[1:]]),
            slope=np.concatenate([[0], slopes, [0], self.exact.slope[1:]]),
            rows=np.concatenate([[0], np.add.reduceat(basis.counts[1], corners[:-1]), [0], self.exact.rows[1:]]),
        )

    def merged(self) -> list[range]:
        """The runs of lines that read as one band."""
        side, effect = self.exact.side, self.exact.effect
        starts = [
            k
            for k in range(len(side))
            if self.shape != Shape.RANKS or k in (0, side.gap_line) or effect[k] != effect[k - 1]
        ]
        return [range(start, stop) for start, stop in zip(starts, [*starts[1:], len(side)], strict=True)]


def main_effect(fit: Fit, position: int, coefs: Floats) -> MainEffect:
    """`coefs` has every column's coefficient, for one output."""
    spans = fit.encoder.spans_by_owner.get(position, [])
    for_gaps = sum(coefs.item(span.start) for basis, span in spans if isinstance(basis, GapIndicator))
    for basis, span in spans:
        if isinstance(basis, Splines):
            return _of_curve(fit, Curve(basis, coefs[span]), for_gaps)
        if isinstance(basis, OfVariable) and not isinstance(basis, GapIndicator):
            return _of_cells(fit, basis, coefs[span], for_gaps)
    column = fit.encoder.plain_column(position)
    slope = coefs.item(column)
    lines = _one_range(fit, position, slope, slope * fit.means.item(column) + for_gaps)
    return MainEffect(Shape.LINE, lines, np.full(len(lines.side), np.nan))


def _of_curve(fit: Fit, curve: Curve, for_gaps: float) -> MainEffect:
    lines = _one_range(fit, curve.basis.variable.position, 0.0, for_gaps)
    return MainEffect(Shape.CURVE, lines, np.full(len(lines.side), np.nan), curve.shift, curve=curve)


def _one_range(fit: Fit, position: int, slope: float, in_gaps: float) -> Lines:
    side = Side.of_number(fit.schema.variable(position), np.empty(0), fit.schema.fills_gaps)
    gaps = fit.n_gaps(position)
    effect, slopes, rows = np.array([[0.0, in_gaps], [slope, 0.0], [fit.settings.n_rows - gaps, gaps]])[:, : len(side)]
    return Lines(side, effect, slopes, rows)


def _of_cells(fit: Fit, basis: OfVariable, coefs: Floats, for_gaps: float) -> MainEffect:
    match = matching(basis, coefs != 0, fit.schema.fills_gaps)
    side = match.side
    effect = basis.by_cell(coefs[:, None])[match.cells, 0]
    if side.gap_line is not None:
        effect[side.gap_line] += for_gaps
    weights, rows = match.totals(basis.counts.T).T
    base = int(weights[: side.n_ranges or None].argmax())
    shape = {NumberSteps: Shape.BANDS, LevelSteps: Shape.RANKS}.get(type(basis), Shape.LEVELS)
    lines = Lines(side, effect - effect[base], np.zeros(len(side)), rows)
    return MainEffect(shape, lines, weights, effect.item(base), base)
