"""What a family is given to learn its settings from: one fit's own rows, and rough fits of them.

`Training.problem` calls `Family._learn` with a `Pilot`, which `problem/pilot.py` implements.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from lambdapath._support.types import Floats
from lambdapath.families.base import Family, Outcome

MAX_PILOT_FITS = 30  # Two or three are usual. Many outliers beside very little noise can take twenty.

Fixed = TypeVar("Fixed", bound=Family)


class PilotFit(NamedTuple):
    """A fit of the training rows that is about as complex as they can support. Each array has a value per row."""

    eta: Floats  # The linear predictor, including the offset.
    left_out: Floats  # The same, approximately, if the row had been left out of the fit.
    leverage: Floats  # The share of the row's noise that the fit has absorbed. It is 0 where that is negligible.
    df: int  # The number of nonzero coefficients.


class Pilot(ABC):
    """The training rows of one fit, as a family sees them."""

    outcome: Outcome
    response_sd: float  # The standard deviation of y, which is a robust one if the family `_needs_medians`.
    tolerance: float  # A setting has settled once it moves by less than this share.

    @abstractmethod
    def fit(self, family: Family) -> PilotFit:
        """Fit the rows with a family of one output, whose settings are all known."""

    def settle(
        self,
        family: Fixed,
        estimate: Callable[[PilotFit], Fixed],
        setting: Callable[[Fixed], float],
        tolerance: float = 0.0,
    ) -> Fixed:
        """Alternate between fitting a family and estimating it from that fit, until its `setting` has settled.

        A lasso's columns may come and go for ever, so a return to any earlier value counts.
        """
        earlier = []
        for _ in range(MAX_PILOT_FITS):
            earlier.append(setting(family))
            family = estimate(self.fit(family))
            if any(math.isclose(value, setting(family), rel_tol=max(tolerance, self.tolerance)) for value in earlier):
                break
        return family
