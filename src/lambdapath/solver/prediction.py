"""Guessing points further down the path from those before them."""

import numpy as np

from lambdapath._types import Floats

MEMORY = 5  # points that an extrapolation may look back over
POWERS = np.array([[0.0], [0.5], [1.0]])


def extrapolation(known: Floats, lambdas: Floats) -> Floats | None:
    """Weights (known, lambdas) for a parabola in √λ through the last known points. None where that is too bold.

    The same mix of betas and of gradients is a consistent pair to third order, so it can anchor a model.
    """
    gap = 2 if len(known) >= MEMORY else 1
    if len(known) < 3 or lambdas[-1] < 0.1 * known[-1]:
        return None
    a, b, c = (float(known[-1 - k * gap]) ** 0.5 for k in range(3))
    if not (1.001 * a < b < c / 1.001 and a - float(lambdas[-1]) ** 0.5 < 16 * min(b - a, c - b)):
        return None
    # Lagrange's three polynomials, by their coefficients of 1, √λ and λ.
    basis = np.zeros((len(known), 3))
    for k, (own, p, q) in enumerate(((a, b, c), (b, a, c), (c, a, b))):
        size = (own - p) * (own - q)
        basis[-1 - k * gap] = p * q / size, -(p + q) / size, 1 / size
    return basis @ lambdas**POWERS


def forecast(lambdas: Floats, gradient: Floats, lam: float) -> Floats:
    """The gradient at a distant λ, on a straight line: over so many kinks, a parabola would only add noise."""
    first = max(len(lambdas) - MEMORY, 0)
    if lambdas[first] <= lambdas[-1]:
        return gradient[:, -1]
    reach = min((lambdas[-1] - lam) / (lambdas[first] - lambdas[-1]), 4.0)
    return gradient[:, -1] * (1 + reach) - gradient[:, first] * reach
