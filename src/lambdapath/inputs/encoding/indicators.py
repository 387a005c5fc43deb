"""The bases of a factor's levels, and of a variable's gaps."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.inputs.encoding.basis import NO_COLUMN, OfVariable
from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.inputs.values import Values


@dataclass(frozen=True, eq=False)
class Indicators(OfVariable):
    """An indicator for each level, or for the second of two.

    If a fit sees only one of two levels, its indicator is constant. That matters only if `constant_counts`, as it
    does without an intercept or in an interaction. Then the first level needs its column after all.
    """

    constant_counts: bool = False

    @property
    def levels(self) -> tuple[str, ...]:
        return self.variable.levels or ()

    @property
    def skipped(self) -> int:
        """How many levels, from the first, have no column."""
        lacks_one = self.constant_counts and not self.counts[0, :2].all()
        return int(len(self.levels) == 2 and not lacks_one)

    @property
    def width(self) -> int:
        return len(self.levels) - self.skipped

    @property
    def n_cells(self) -> int:
        return len(self.levels) + 2

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels[self.skipped :]]

    @property
    def key(self) -> Hashable:
        return self.skipped

    @property
    def present(self) -> Mask:
        seen = self.counts[0, :-2] > 0
        if np.count_nonzero(seen) == 2:
            seen[seen.argmax()] = False
        return seen[self.skipped :]

    def cells(self, values: Values) -> Array:
        return values.codes(self.variable.position)

    @property
    def stored_columns(self) -> Ints:
        return np.concatenate([np.arange(len(self.levels)) - self.skipped, [NO_COLUMN, NO_COLUMN]])

    def by_cell(self, coefs: Floats) -> Floats:
        table = np.zeros((self.n_cells, coefs.shape[1]))
        table[self.skipped : -2] = coefs
        return averaged_where_unseen(table, self.counts[0])


def averaged_where_unseen(table: Floats, weights: Floats) -> Floats:
    table[weights == 0] = weights @ table / weights.sum()
    return table


@dataclass(frozen=True, eq=False)
class GapIndicator(OfVariable):
    """One column, which marks the rows in which the variable has no value."""

    @property
    def width(self) -> int:
        return 1

    @property
    def n_cells(self) -> int:
        return 2

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={MISSING_LEVEL}"]

    @property
    def present(self) -> Mask:
        return self.counts[0, 1:] > 0

    def cells(self, values: Values) -> Array:
        position = self.variable.position
        if self.variable.levels is None:
            return np.isnan(values.number(position)).view(np.int8)
        return (values.codes(position) == self.variable.level_positions[MISSING_LEVEL]).view(np.int8)

    @property
    def stored_columns(self) -> Ints:
        return np.array([NO_COLUMN, 0])

    def by_cell(self, coefs: Floats) -> Floats:
        return np.vstack([np.zeros_like(coefs), coefs])
