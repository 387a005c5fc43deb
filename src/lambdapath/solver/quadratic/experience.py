"""What earlier rounds say of the next ones' quadratics."""

import math

FIRST_SWEEPS = 8.0  # what descent needs for a well-conditioned point, until it has been tried
MOST_RISE = 3  # of that figure in one round, so that only a lasting crawl changes the method
SURPRISE = 1.5  # the choice is made again once the sweeps differ by this factor from those that it assumed
LEAST_CONDITIONING = 1e-4  # so that an estimate of hardness stays finite

LEAST_FALL = 0.01  # in the log of the loss between two Hessians, to learn anything from them
MOST_POWER = 1.2  # a classifier's curvature is at most about in proportion to its loss


class SweepForecast:
    """How many sweeps descent will need for a point."""

    def __init__(self) -> None:
        self._easy_sweeps = FIRST_SWEEPS  # those seen, over the hardness that was expected of them
        self._assumed = FIRST_SWEEPS
        self._hardness = 1.0

    @property
    def surprised(self) -> bool:
        return not self._assumed / SURPRISE < self._easy_sweeps < self._assumed * SURPRISE

    def predict(self, crowding: float, ridge: float) -> float:
        """`crowding` is the nonzero groups for each row, and `ridge` the ridge term's curvature over the loss's.

        Accelerated descent pays for the root of the condition number, here that of random columns.
        """
        least_eigenvalue = (1 - math.sqrt(min(crowding, 1))) ** 2
        self._hardness = math.sqrt((1 + ridge) / (least_eigenvalue + ridge + LEAST_CONDITIONING))
        self._assumed = self._easy_sweeps
        return self._easy_sweeps * self._hardness

    def record(self, sweeps: float) -> None:
        self._easy_sweeps = min((self._easy_sweeps + sweeps / self._hardness) / 2, MOST_RISE * self._easy_sweeps)


class CurvatureTrend:
    """A classifier's curvature falls with its loss, as a power that is learned from the last two Hessians."""

    def __init__(self) -> None:
        self.level = 1.0  # of the last
        self.power = 0.0
        self._loss: float | None = None  # where that was taken

    def record(self, level: float | None, loss: float) -> None:
        if not (level and level > 0 and loss > 0):
            return
        fall = math.log(loss / (self._loss or loss))
        if abs(fall) > LEAST_FALL:
            self.power = min(max(math.log(level / self.level) / fall, 0.0), MOST_POWER)
        self.level = level
        self._loss = loss
