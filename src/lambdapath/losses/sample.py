"""`Sample`, the training data of one fit, and the null-model calculations that every backend's loss shares.

Those calculations are split into sums over rows and a final step, so that Dask can add the sums over partitions.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from lambdapath._support.types import Array, Floats, Ints
from lambdapath.designs import Moments
from lambdapath.families import Family, Outcome
from lambdapath.families.elementwise import exp
from lambdapath.solver.interfaces import Loss, NullScales
from lambdapath.solver.scaling import Scaling

PERFECT_FIT_TOLERANCE = 1e-14  # Residuals below this fraction of the linear predictor are rounding error.
MAX_NEWTON_STEP = 1e4  # Curvature is floored so that a row's Newton step is at most this many times the size of η.


class Sample(ABC):
    """The encoded training rows of one fit, with the summaries from which the columns' scaling is chosen."""

    n_outputs: int
    summary: Moments  # The means and variances of X.
    response: Moments  # The means and variances of y, from which a location family first subtracts the offset.

    @abstractmethod
    def loss(self, scaling: Scaling) -> Loss:
        """Return the loss as a function of the coefficients of the columns that `scaling` standardizes."""

    def thresholds(self, columns: Ints, coefs: Floats) -> Floats | None:
        """Return the family's best thresholds, if it has any, for (points, outputs, columns) in X's units."""
        return None


def without_offset(outcome: Outcome) -> Outcome:
    """Subtract the offset from y, which for a location family is equivalent to having it in the model."""
    return outcome if outcome.offset is None else replace(outcome, y=outcome.y - outcome.offset, offset=None)


def offset_sums(family: Family, outcome: Outcome) -> Floats | None:
    """Return the weighted sum of the offset, or under a log link of its exponential, for `null_start`."""
    if outcome.offset is None:
        return None
    return outcome.weights @ (exp(outcome.offset) if family.log_link else outcome.offset)


def null_start(family: Family, response: Moments, offsets: Floats | None, classes: Array | None) -> Floats:
    """Guess the null model's intercepts, allowing for the mean offset. The guess is exact for Poisson."""
    start = family._null_intercepts(response.mean, classes)
    if offsets is not None:
        mean = offsets / response.weight
        start = start - np.nan_to_num(np.log(mean) if family.log_link else mean, posinf=0, neginf=0)
    return start - start[-1] if len(start) > 1 else start


def null_scales(squares: float, curvature: float, intercepts: Floats, quadratic: bool, unit: float = 1.0) -> NullScales:
    """Turn the sums from `RowLoss.null_sums` into the scales of the null model's residuals and curvature."""
    sd = squares**0.5
    rounding = 0 if quadratic else PERFECT_FIT_TOLERANCE * curvature * (unit + np.abs(intercepts).max())
    return NullScales(sd if sd > rounding else 0.0, curvature or sd / (MAX_NEWTON_STEP * unit), unit)
