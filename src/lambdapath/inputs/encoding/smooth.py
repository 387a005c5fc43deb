"""A smooth: a line, and cubic splines for what the line leaves."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from lambdapath._support.types import Floats, Mask
from lambdapath.inputs.encoding.basis import HALF, Axis, Basis, Block, Rows, Summary
from lambdapath.inputs.encoding.knots import quantile_places
from lambdapath.inputs.encoding.lines import Line
from lambdapath.inputs.schema import Variable
from lambdapath.inputs.terms import Smooth
from lambdapath.inputs.values import Values

DEGREE = 3
# Straight pieces between knots. By Markov's inequality, with 78 or more a cubic is within 0.1% of its range.
PIECES = 80
NO_CURVE = 1e-7  # what a line leaves of the splines is rounding below this, as for a variable with two values
UNSEEN = 1e-12  # a curve's mean square over the rows, against the largest, that is only rounding


@dataclass(frozen=True, eq=False)
class Splines(Basis):
    """Column 0 is x, held within the ends of `knots`. The others are the B-splines on those knots times `curves`.

    Without `monotone` they are scaled so that the norm of their coefficients is the curve's roughness. With it they
    are I-splines, which each rise from 0 to 1. `counts` has the weight and the rows of each of the `pieces`.
    """

    variable: Variable
    term: Smooth
    knots: Floats = field(default_factory=lambda: np.zeros(2))
    fill: float = 0.0
    curves: Floats = field(default_factory=lambda: np.empty((0, 0)))
    counts: Floats = field(default_factory=lambda: np.empty((2, 0)))

    is_indicators = False

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.variable,)

    @property
    def width(self) -> int:
        return 1 + self.curves.shape[1]

    @property
    def feature_names(self) -> list[str]:
        return [self.name, *(f"{self.name}~{k}" for k in range(1, self.width))]

    @property
    def needs_summary(self) -> bool:
        return True

    @property
    def key(self) -> Hashable:
        return self.knots.tobytes(), self.fill, self.curves.tobytes()

    @property
    def present(self) -> Mask:
        return np.concatenate([[True], self.curves.any(axis=0)])

    @property
    def sign(self) -> int:
        return self.term.sign

    @property
    def line(self) -> Line:
        return Line(self.variable, self.fill, self.knots.item(0), self.knots.item(-1))

    @property
    def pieces(self) -> Floats:
        """The ends of the straight pieces that can stand for any of its curves."""
        return np.interp(np.arange((len(self.knots) - 1) * PIECES + 1) / PIECES, np.arange(len(self.knots)), self.knots)

    def scales(self, standardize: bool | str) -> Floats:
        return np.concatenate([[np.nan], np.full(self.width - 1, HALF if self.sign else 1.0)])

    def placed(self, summary: Summary, rows: Rows) -> Self:
        if self.term.learns_knots:
            distinct, weights = rows.distribution(self.variable)
            inner = distinct[quantile_places(weights, self.term.knots)]
        else:
            inner = self.term.given_knots(self.name)
        inner = inner[(summary.low < inner) & (inner < summary.high)]
        return replace(self, knots=np.concatenate([[summary.low], inner, [summary.high]]), fill=summary.mean)

    def tally(self, values: Values, weights: Floats) -> list[Floats]:
        x = values.number(self.variable.position)
        ends = self.pieces
        known = ~np.isnan(x)
        piece = np.searchsorted(ends[1:-1], x[known], "right")
        counts = [np.bincount(piece, weights[known], len(ends) - 1), np.bincount(piece, minlength=len(ends) - 1)]
        splines = self._b_splines(np.where(known, x, self.fill))
        return [(splines.T @ splines.multiply(weights[:, None])).toarray(), np.array(counts, float)]

    def learned(self, tally: list[Floats]) -> Self:
        gram, counts = tally
        n_splines = len(gram)
        curves = self._rough_curves(gram / gram.sum())
        if self.sign and curves.size:
            curves = np.tri(n_splines, n_splines - 1, -1)
        if not self.term.learns_knots:  # every fold has the same columns, whichever knots fall within its range
            width = len(self.term.given_knots(self.name)) + DEGREE - (0 if self.sign else 1)
            curves = np.pad(curves, ((0, 0), (0, width - curves.shape[1])))
        return replace(self, curves=curves, counts=counts)

    def block(self, values: Values) -> Block:
        x = self._held(values.number(self.variable.position, self.fill))
        return Block((Axis(self.width),), dense=np.column_stack([x, self._b_splines(x) @ self.curves]))

    def effects(self, values: Values, coefs: Floats) -> Floats:
        return self.at(values.number(self.variable.position, self.fill), coefs)

    def at(self, x: Floats, coefs: Floats) -> Floats:
        """The effect at each x: (len(x), m)."""
        return self._held(x)[:, None] * coefs[0] + self._b_splines(x) @ (self.curves @ coefs[1:])

    def polynomials(self, coefs: Floats) -> Floats:
        """For one vector of coefficients: the cubic in (x − knot) from each knot but the last, constant term first."""
        from scipy.interpolate import BSpline

        spline = BSpline(self._padded_knots, self.curves @ coefs[1:], DEGREE)
        starts = self._padded_knots[DEGREE : -DEGREE - 1]
        cubics = np.array(
            [spline(starts, nu=d) / np.prod(np.arange(1.0, d + 1)) / self._span**d for d in range(DEGREE + 1)]
        )
        cubics[0] += coefs[0] * self.knots[:-1]
        cubics[1] += coefs[0]
        return cubics.T

    def _rough_curves(self, gram: Floats) -> Floats:
        """Inverts the second differences, takes out the weighted fit on (1, x), and scales the result to size 1."""
        n_splines = len(gram)
        centres = np.convolve(self._padded_knots[1:-1], np.ones(DEGREE) / DEGREE, "valid")  # x is this mix of splines
        gaps = np.diff(centres)
        slopes = np.diff(np.eye(n_splines), axis=0) / gaps[:, None]
        bends = np.diff(slopes, axis=0) * ((gaps[1:] + gaps[:-1]) / 2)[:, None]
        curves: Floats = np.linalg.pinv(bends).astype(float)
        size = _largest_direction(curves, gram)
        line = np.column_stack([np.ones(n_splines), centres - gram.sum(axis=0) @ centres])
        if not line[:, 1] @ gram @ line[:, 1] > NO_CURVE**2:
            return np.empty((n_splines, 0))
        curves -= line @ np.linalg.solve(line.T @ gram @ line, line.T @ gram @ curves)
        left = _largest_direction(curves, gram)
        return _seen(curves / left, gram) if left > NO_CURVE * max(size, 1) else np.empty((n_splines, 0))

    @property
    def _span(self) -> float:
        return float(self.knots[-1] - self.knots[0]) or 1.0

    @property
    def _padded_knots(self) -> Floats:
        """On a scale from 0 to 1, with the ends repeated as B-splines need."""
        inner = (self.knots[1:-1] - self.knots[0]) / self._span
        return np.concatenate([np.zeros(DEGREE + 1), inner, np.ones(DEGREE + 1)])

    def _held(self, x: Floats) -> Floats:
        return np.nan_to_num(x, nan=self.fill).clip(self.knots[0], self.knots[-1])

    def _b_splines(self, x: Floats) -> Any:
        from scipy.interpolate import BSpline

        # Without `extrapolate`, SciPy would check the bounds in a Python loop.
        return BSpline.design_matrix(
            (self._held(x) - self.knots[0]) / self._span, self._padded_knots, DEGREE, extrapolate=True
        )


def _seen(curves: Floats, gram: Floats) -> Floats:
    """Few distinct values cannot tell all curves apart. A penalty gives the others 0, but a refit would be singular."""
    squares, directions = np.linalg.eigh(curves.T @ gram @ curves)
    if squares[0] > UNSEEN:
        return curves
    curves = curves @ directions[:, squares > UNSEEN][:, ::-1]
    return np.where(curves[0] < 0, -curves, curves)


def _largest_direction(curves: Floats, gram: Floats) -> float:
    return float(np.sqrt(max(np.linalg.eigvalsh(curves.T @ gram @ curves)[-1], 0)))
