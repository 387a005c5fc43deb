"""Why a path ends."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from lambdapath.solver.layout import Layout
from lambdapath.solver.points import Points

UNEXPLAINED = 1e-3  # of the null model's loss, with the unpenalized columns in it: less is a saturated fit


class Stop(Enum):
    """Each value is the sentence that `stop_reason` shows."""

    END_OF_GRID = "the end of the grid"
    EXTENDED = "the end of the grid, which was extended while the score improved"
    NOTHING_TO_FIT = "no penalized column can enter"
    SATURATED = "the penalized columns explain 99.9% of the deviance left to them"
    MAX_FEATURES = "the next λ has more than max_features={max_features} nonzero coefficients"

    def sentence(self, max_features: int | None) -> str:
        return self.value.format(max_features=max_features)


class StopRule(NamedTuple):
    """When a path ends before its grid does."""

    layout: Layout
    saturated_loss: float | None
    max_features: int | None

    def apply(self, points: Points) -> tuple[int, Stop | None]:
        """How many of these points to keep, and why the path ends there, if it does."""
        kept = len(points)
        reason = None
        if self.saturated_loss is not None:
            saturated = points.loss <= self.saturated_loss
            if saturated.any():
                kept = int(saturated.argmax()) + 1
                reason = Stop.SATURATED
        if self.max_features is not None:
            columns = self.layout.column[points.coordinates]
            for point in range(kept):
                if np.count_nonzero(np.unique(columns[points.beta[:, point] != 0])) > self.max_features:
                    return point, Stop.MAX_FEATURES
        return kept, reason
