"""Numbers that a change to the training data would move. A path checks them before it solves anything more."""

from dataclasses import dataclass

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.designs import Matrix, Moments

# What another order of summation may move: a share of a column's spread, and of its mean.
SPREAD_ROUNDING = 1e-12
MEAN_ROUNDING = 1e-14


@dataclass(frozen=True)
class Signature:
    values: Floats
    blur: Floats | float = 0.0

    def matches(self, other: "Signature") -> bool:
        return self.values.shape == other.values.shape and bool((np.abs(self.values - other.values) <= self.blur).all())

    @classmethod
    def of_rows(cls, matrix: Matrix, summary: Moments) -> "Signature":
        """Each row's mix of all its columns, each in a unit of about its own size; and those units."""
        size = np.sqrt(summary.variance)
        size = np.where(size > 0, size, np.abs(summary.mean))
        irregular = _irregular(len(size))
        # A power of two, which rounding in the size does not move.
        exponents = np.frexp(size * irregular)[1]
        mix = np.ldexp(irregular, -exponents)
        mixed = matrix.times(np.arange(len(size)), mix[:, None], np.zeros(1))[:, 0]
        blur = SPREAD_ROUNDING * (np.sqrt(len(size)) + np.abs(mixed).max()) + MEAN_ROUNDING * np.abs(summary.mean) @ mix
        return cls(np.concatenate([mixed, exponents]), blur)

    @classmethod
    def of_moments(cls, moments: Moments) -> "Signature":
        """Least squares depends on nothing else, so this costs no further read of X."""
        spread = np.sqrt(moments.variance)
        blur = SPREAD_ROUNDING * spread + MEAN_ROUNDING * np.abs(moments.mean)
        unit = np.where(spread > 0, spread, np.inf)
        mixed = moments.scatter @ (_irregular(len(spread)) / unit) / (moments.weight * unit)
        mixed_blur = np.full(len(spread), np.linalg.norm(blur / unit))
        return cls(np.concatenate([moments.mean, spread, mixed]), np.concatenate([blur, blur, mixed_blur]))


def _irregular(count: int) -> Floats:
    """Numbers from 1 to 3 with no simple relation among them, so that changes to two columns do not cancel."""
    return 2 + np.sin(np.arange(1.0, count + 1))
