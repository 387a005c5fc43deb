"""What a round costs, in the units of `_support/prices.py`."""

from typing import NamedTuple

from lambdapath.solver.interfaces import PassCost


class MethodCost(NamedTuple):
    """Of a method for the quadratic."""

    renewal: float  # setting it up on new curvature
    solve: float  # one point's model
    batch: int = 1  # the points that it solves together, and had best be given at once


class RoundCost:
    """Of a round on one pool, with one method."""

    __slots__ = ("batch", "fixed", "overhead", "per_point", "renewal", "screens", "solve")

    def __init__(self, overhead: float, passes: PassCost, method: MethodCost, screens: bool) -> None:
        self.overhead = overhead
        self.fixed = overhead + passes.fixed
        self.solve = method.solve
        self.per_point = passes.per_point + method.solve
        self.renewal = overhead + method.renewal
        self.batch = method.batch
        self.screens = screens  # whether the working set must be foreseen

    def of_round(self, n_points: int) -> float:
        return self.fixed + n_points * self.per_point
