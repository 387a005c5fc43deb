"""What a round costs, in the units of `_support/prices.py`."""

from typing import NamedTuple

from lambdapath._support import prices
from lambdapath._support.types import Ints
from lambdapath.solver.interfaces import Loss, PassCost

WINDOW_ENTRIES = 2**18  # of coefficients by points: a longer window's tables would not stay in cache
LEAST_MOST_POINTS = 8


def hessian_cost(loss: Loss, coordinates: Ints) -> float:
    """Of forming a Hessian and keeping it, unless the loss has it already."""
    forming = loss.hessian_cost(coordinates)
    return forming and forming + prices.STORED_ENTRY * len(coordinates) ** 2


class MethodCost(NamedTuple):
    """Of a method for the quadratic."""

    renewal: float  # setting it up on new curvature
    solve: float  # one point's model
    batch: int = 1  # the points that it solves together, and had best be given at once


class RoundCost:
    """Of a round on one pool, with one method."""

    __slots__ = ("batch", "fixed", "foresees", "most_points", "overhead", "per_point", "renewal", "solve")

    def __init__(self, overhead: float, passes: PassCost, method: MethodCost, foresees: bool, pool_size: int) -> None:
        self.overhead = overhead
        self.fixed = overhead + passes.fixed + prices.POOL_COORDINATE * pool_size
        self.solve = method.solve
        self.per_point = passes.per_point + method.solve
        self.renewal = overhead + method.renewal
        self.batch = method.batch
        self.most_points = max(WINDOW_ENTRIES // (pool_size + 1), LEAST_MOST_POINTS)
        self.foresees = foresees  # whether it must foresee what will enter the working set

    def of_round(self, n_points: int) -> float:
        return self.fixed + n_points * self.per_point
