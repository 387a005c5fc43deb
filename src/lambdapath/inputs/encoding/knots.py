"""Placing knots at weighted quantiles, and spelling them."""

from decimal import ROUND_FLOOR, Decimal

import numpy as np

from lambdapath._support.types import Floats, Ints

SHORT_DIGITS = 4  # a value with no more than these is a knot as it stands
SHARE_ROUNDING = 1e-9  # so that weights and repeated rows reach a quantile at the same value


def quantile_places(weights: Floats, most: int) -> Ints:
    """Among distinct values with these weights: up to `most`, never the first, that cut the weight evenly."""
    if len(weights) - 1 <= most:
        return np.arange(1, len(weights))
    below = np.cumsum(weights)[:-1] / weights.sum()
    places = np.searchsorted(below, np.arange(1, most + 1) / (most + 1) - SHARE_ROUNDING)
    return np.unique(places.clip(max=len(below) - 1)) + 1


def short_between(below: float, value: float) -> float:
    """The number with the fewest digits in (below, value]. It divides the training rows just as `value` does."""
    if float(f"{value:.{SHORT_DIGITS}g}") == value:
        return value
    if below < 0 <= value:
        return 0.0
    exact = Decimal(repr(value))
    for digits in range(len(exact.as_tuple().digits)):
        rounded = float(exact.quantize(Decimal(1).scaleb(exact.adjusted() - digits), ROUND_FLOOR))
        if rounded > below:
            return rounded
    return value


def spelt(number: float) -> str:
    """Exactly, and without a needless ".0"."""
    return repr(float(number) + 0.0).removesuffix(".0")
