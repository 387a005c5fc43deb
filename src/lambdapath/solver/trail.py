"""The latest points of the path, and the guesses that they give for the next."""

import math

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints
from lambdapath.penalties import Certificate
from lambdapath.solver.points import Points

MEMORY = 5  # finished points that a guess may look back over
LONGEST_LEAP = 0.1  # the least ratio of λ that a parabola is trusted over
MOST_STEPS_AHEAD = 16  # times the gaps between a parabola's nodes, in √λ, beyond which it would amplify their kinks
DISTINCT = 1.001  # the least ratio of √λ between its nodes
LONGEST_FORECAST = 4.0  # times the range of λ that a straight line was drawn over


class Trail:
    """Finished points, followed by the open ones, which have been evaluated but have not converged.

    It does the arithmetic on them in C++, since on a small problem NumPy's calls would outweigh the pass.
    """

    __slots__ = ("_points", "coordinates")

    def __init__(self, points: Points, n_open: int = 0) -> None:
        self.coordinates = points.coordinates
        self._points = native.Trail(MEMORY)
        self.advance(points, len(points) - n_open)

    @property
    def n_open(self) -> int:
        return self._points.n_open

    def advance(self, points: Points, n_done: int) -> None:
        """These replace the first open points, or follow the last. The first `n_done` of them are finished."""
        self._points.advance(points.facts, points.beta, points.gradient, n_done)

    def outreaches(self, points: Points) -> bool:
        """Whether it has points beyond these, from an earlier and longer window."""
        return self._points.lambda_back(0) < points.lambdas.item(-1)

    def guess(self, lambdas: Floats, places: Ints, extrapolate: bool) -> tuple[Points, Floats]:
        """An anchor for each λ, and the coefficients to start from, on the coordinates at `places`.

        An open point is its own anchor and start. A fresh one starts from the last point, and is anchored there too
        or else on a parabola through three.
        """
        facts = np.empty((native.N_FACTS, len(lambdas)))
        anchors, gradients, starts = np.empty((3, len(places), len(lambdas)))
        extrapolate = extrapolate and self.n_open < len(lambdas) and self._has_parabola(lambdas.item(-1))
        self._points.pose(lambdas, places, extrapolate, facts, anchors, gradients, starts)
        return Points(places, facts, anchors, gradients), starts

    def compare(self, points: Points, certificate: Certificate, noise: float) -> None:
        """Fills in each point's change of objective from its start. `noise` is what rounding may do to the loss."""
        self._points.compare(certificate.terms, points.facts, points.beta, points.gradient, noise)

    def forecast(self, lam: float) -> Floats:
        """The gradient at a distant λ."""
        gradient = np.empty(len(self.coordinates))
        back = self._points.lambda_back
        self._points.forecast(MEMORY - 1, forecast_reach(back(MEMORY - 1), back(0), lam), gradient)
        return gradient

    def _has_parabola(self, end: float) -> bool:
        """Whether one through the last three points can be trusted as far as this λ."""
        back = self._points.lambda_back
        a, b, c = math.sqrt(back(0)), math.sqrt(back(1)), math.sqrt(back(2))
        if end < LONGEST_LEAP * a * a or not DISTINCT * a < b < c / DISTINCT:
            return False
        return a - math.sqrt(end) < MOST_STEPS_AHEAD * min(b - a, c - b)


def forecast_reach(earlier: float, last: float, lam: float) -> float:
    """How far to continue the straight line between two points. Over many kinks a parabola would only add noise."""
    return min((last - lam) / (earlier - last), LONGEST_FORECAST) if earlier > last else 0.0
