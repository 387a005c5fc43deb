"""Why a path ends."""

from enum import Enum


class Stop(Enum):
    """Each value is the sentence that `stop_reason` shows."""

    END_OF_GRID = "the end of the grid"
    EXTENDED = "the end of the grid, which was extended while the score improved"
    NOTHING_TO_FIT = "no penalized column can enter"
    SATURATED = "the penalized columns explain 99.9% of the deviance left to them"
    MAX_FEATURES = "the next λ has more than max_features={max_features} nonzero coefficients"

    def sentence(self, max_features: int | None) -> str:
        return self.value.format(max_features=max_features)
