"""The elastic-net penalty with groups and limits: its value, its thresholds, and the certificate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.types import Estimate, Floats, Ints, Mask

# The columns of a penalty's table, in the order of `Term` in native/penalty.hpp.
L1, L2, LOWER, UPPER, GROUP, SLOPE_L1, SLOPE_L2, FLOOR, CEILING = range(9)


@dataclass(frozen=True)
class Penalty:
    """A row for each coefficient. A group's rows are neighbours, and the intercepts have negative group numbers.

    A group is charged λ (l1 ‖β‖ + l2 ‖β‖² / 2). Its violation is measured against the slope
    λ (slope_l1 + slope_l2 max|β|), kept between `floor` and `ceiling`.
    """

    table: Floats
    grouped: bool = False  # whether any group has more than one coefficient

    @classmethod
    def build(
        cls,
        l1_share: float,
        l2_share: float,
        factor: Floats,
        size: Floats,
        lower: Floats,
        upper: Floats,
        group: Ints,
        grouped: bool,
    ) -> "Penalty":
        table = np.empty((len(factor), 9))
        positive = factor[factor > 0]
        slope = np.maximum(factor, positive.min()) if len(positive) else factor
        table[:, L1], table[:, L2] = l1_share * factor * np.sqrt(size), l2_share * factor
        table[:, LOWER], table[:, UPPER], table[:, GROUP] = lower, upper, group
        table[:, SLOPE_L1], table[:, SLOPE_L2] = l1_share * slope, l2_share * slope
        table[:, FLOOR] = table[:, CEILING] = 1.0
        return cls(table, grouped)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def l1(self) -> Floats:
        return self.table[:, L1]

    @property
    def l2(self) -> Floats:
        return self.table[:, L2]

    @property
    def lower(self) -> Floats:
        return self.table[:, LOWER]

    @property
    def upper(self) -> Floats:
        return self.table[:, UPPER]

    @property
    def is_intercept(self) -> Mask:
        return self.table[:, GROUP] < 0

    @cached_property
    def unpenalized(self) -> Mask:
        return (self.l1 == 0) & (self.l2 == 0)

    @cached_property
    def smooth(self) -> Ints:
        """The coefficients that no threshold holds at zero."""
        return np.flatnonzero(self.l1 == 0)

    @cached_property
    def unlimited(self) -> Mask:
        return np.isinf(self.lower) & np.isinf(self.upper)

    @cached_property
    def group_starts(self) -> Ints:
        group = self.table[:, GROUP]
        return np.flatnonzero(np.concatenate([[True], group[1:] != group[:-1]]))

    def take(self, rows: Ints) -> "Penalty":
        return Penalty(self.table.take(rows, axis=0), self.grouped)

    def measured(self, floor: Floats, ceiling: Floats) -> "Penalty":
        """Sets the bounds on the certificate's divisor. Only unpenalized coefficients have a ceiling."""
        table = self.table.copy()
        table[:, FLOOR], table[:, CEILING] = floor, np.where(self.unpenalized, ceiling, np.inf)
        return Penalty(table, self.grouped)

    def pinned(self, which: Mask) -> "Penalty":
        table = self.table.copy()
        table[which, LOWER] = table[which, UPPER] = 0.0
        return Penalty(table, self.grouped)

    def without_groups(self) -> "Penalty":
        """The same limits, for use at λ = 0."""
        if not self.grouped:
            return self
        table = self.table.copy()
        table[:, GROUP] = np.where(self.is_intercept, table[:, GROUP], np.arange(len(self)))
        return Penalty(table)

    def per_group(self, values: Floats) -> Floats:
        """Each coefficient's group's sum of `values`."""
        if not self.grouped:
            return values
        return np.repeat(np.add.reduceat(values, self.group_starts), np.diff(self.group_starts, append=len(self)))

    def in_use(self, beta: Floats) -> Mask:
        """Whether each coefficient's group is nonzero at any of these points."""
        return self.per_group(np.abs(beta).sum(axis=1)) > 0

    def entry_lambdas(self, gradient: Floats) -> Floats:
        """The λ below which this gradient would move each coefficient from zero."""
        out = np.empty(len(self))
        native.entry_lambdas(self.table, np.ascontiguousarray(gradient), out)
        return out

    def may_enter(self, lambdas: Floats, estimate: Estimate) -> Mask:
        """Whether each coefficient, being zero, might violate its condition at one of these points."""
        out = np.empty(len(self), bool)
        native.may_enter(self.table, lambdas, *estimate, out)
        return out

    def assess(self, lambdas: Floats, beta: Floats, gradient: Floats, working: Mask, by_point: Floats) -> Floats:
        """Returns each coefficient's worst violation over the points.

        Fills the rows of `by_point` with each point's worst violation, its worst on `working`, and its penalty.
        """
        by_term = np.empty(len(self))
        native.assess(self.table, lambdas, beta, gradient, working, by_point, by_term)
        return by_term

    def shrink(self, beta: Floats, amount: float) -> Floats:
        """The proximal map of `amount` times the l1 part, within the limits."""
        norm = np.sqrt(self.per_group(beta**2)) if self.grouped else np.abs(beta)
        kept = np.maximum(norm - amount * self.l1, 0.0)
        return np.clip(beta / np.where(norm > 0, norm, 1.0) * kept, self.lower, self.upper)
