"""A number's effect along its range, for drawing."""

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.results.effects import MainEffect
from lambdapath.results.records import Fit

GUESSED_DEVIATIONS = 2.0  # on either side of the mean, where no histogram was kept
BEYOND_KNOTS = 0.05  # of their span, so that the outer bands can be seen


def number_range(fit: Fit, position: int) -> tuple[float, float]:
    """Where the training rows lie, as far as the fit knows."""
    ends: list[float] = []
    if histogram := fit.histograms.by_position.get(position):
        ends += [histogram.low, histogram.high]
    spans = fit.encoder.spans_by_owner.get(position)
    knots = getattr(spans[0][0], "knots", None) if spans else None
    if knots is not None:
        margin = 0.0 if histogram and histogram.low <= knots[0] and knots[-1] < histogram.high else BEYOND_KNOTS
        margin *= np.ptp(knots) or abs(knots[0]) or 1
        ends += [knots[0] - margin, knots[-1] + margin]
    elif not histogram:
        column = fit.encoder.plain_column(position)
        ends += list(fit.means[column] + GUESSED_DEVIATIONS * fit.deviations[column] * np.array([-1, 1]))
    low, high = float(min(ends)), float(max(ends))
    return (low, high) if low < high else (low - 1, high + 1)


def spread_of(fit: Fit, position: int) -> float:
    """Of a plain number or a smooth's line, whose column is the variable's first."""
    return fit.deviations.item(fit.encoder.owners.searchsorted(position))


def profile(fit: Fit, effect: MainEffect, points: int) -> tuple[Floats, Floats]:
    """x and the effect there, at about so many `points` of a curve.

    Bands count from their base, and a line or a curve from the variable's mean.
    """
    low, high = number_range(fit, effect.owner)
    lines = effect.exact
    if effect.base is not None:
        edges = np.concatenate([[low], lines.side.cuts, [high]])
        return edges.repeat(2)[1:-1], lines.effect[: lines.side.n_ranges].repeat(2)
    if effect.curve is None:
        inset = 0.5 if low % 1 == high % 1 == 0.5 and high - low > 1 else 0.0  # whole numbers' bins overhang
        x = np.array([low + inset, high - inset])
        return x, lines.slope[0] * (x - fit.means[fit.encoder.plain_column(effect.owner)])
    knots = effect.curve.basis.knots  # they are close where the rows are, and so where the curve may turn
    where_rows_are = np.interp(np.linspace(0, len(knots) - 1, points), np.arange(len(knots)), knots)
    x = np.union1d(np.linspace(low, high, points), where_rows_are)
    return x, effect.curve.at(x)
