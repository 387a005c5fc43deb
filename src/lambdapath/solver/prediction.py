"""Guessing points further down the path from those before them."""

import math

from lambdapath._support.kernels import native
from lambdapath._support.types import Floats
from lambdapath.solver.interfaces import LAMBDA, Points

MEMORY = 5  # points that a forecast may look back over


def extrapolated(trail: Points, window: Points, fresh: int) -> Points:
    """The window, with its points from `fresh` on moved to a parabola through the trail's last three, unless too bold.

    The same mix of betas and of gradients is a consistent pair to third order, so it can anchor a model.
    """
    known, end = trail.facts[LAMBDA, -3:].tolist(), window.facts.item(LAMBDA, -1)
    if len(known) < 3 or end < 0.1 * known[-1]:
        return window
    a, b, c = map(math.sqrt, known[::-1])
    if not (1.001 * a < b < c / 1.001 and a - math.sqrt(end) < 16 * min(b - a, c - b)):
        return window
    anchors = window.data.copy()
    native.extrapolate(trail.data, fresh, anchors)
    return Points(window.coordinates, anchors)


def forecast(lambdas: Floats, gradient: Floats, lam: float) -> Floats:
    """The gradient at a distant λ, on a straight line: over so many kinks, a parabola would only add noise."""
    first = max(len(lambdas) - MEMORY, 0)
    if lambdas[first] <= lambdas[-1]:
        return gradient[:, -1]
    reach = min((lambdas[-1] - lam) / (lambdas[first] - lambdas[-1]), 4.0)
    return gradient[:, -1] * (1 + reach) - gradient[:, first] * reach
