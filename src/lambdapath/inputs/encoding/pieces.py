"""The one form in which every basis reports its fitted effect: a polynomial for each bin, or each pair of bins.

Predictions, the table of effects, the equation, SQL, the explanation and the figures all read this form, so they cannot
disagree.
"""

from dataclasses import dataclass, field, replace
from math import comb
from typing import Any

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.inputs.schema import MISSING_LEVEL, Variable
from lambdapath.inputs.values import Values


@dataclass(frozen=True, eq=False)
class Bins:
    """A division of a variable's values, such that each row falls in exactly one bin.

    The bins are a numeric variable's ranges between `cuts`, or a factor's levels. Two more bins follow them, for an
    unseen level and for a missing value, so that the codes UNSEEN and MISSING index them from the end.
    """

    variable: Variable
    cuts: Floats = field(default_factory=lambda: np.empty(0))
    origins: Floats | None = None  # the point about which each range's polynomial is expanded, unless all are constant
    # The values at which a row changes bin, if rounding makes them differ from the cuts.
    thresholds: Floats | None = None

    def __len__(self) -> int:
        return len(self.variable.levels or ()) + self.n_ranges + 2

    @property
    def n_ranges(self) -> int:
        return len(self.cuts) + 1 if self.variable.levels is None else 0

    @property
    def missing(self) -> int:
        """The bin of a missing value. It is one of the levels if the factor had missing values in training."""
        return self.variable.level_positions.get(MISSING_LEVEL, len(self) - 1)

    @property
    def limits(self) -> Floats:
        """The smallest value in each range but the first."""
        return self.cuts if self.thresholds is None else self.thresholds

    @property
    def levels(self) -> list[str | None]:
        return [*[None] * self.n_ranges, *(self.variable.levels or ()), None, MISSING_LEVEL]

    @property
    def low(self) -> Floats:
        return self._by_bin(np.append(-np.inf, self.cuts), np.nan)

    @property
    def high(self) -> Floats:
        return self._by_bin(np.append(self.cuts, np.inf), np.nan)

    @property
    def centres(self) -> Floats:
        """The `origins`, with 0 for each bin that has none."""
        return self._by_bin(np.zeros(self.n_ranges) if self.origins is None else self.origins, 0.0)

    def listed(self, fills_missing: bool) -> Ints:
        """Return the bins that a table of the model must list."""
        known = np.arange(len(self) - 2)
        return np.union1d(known, [self.missing]) if fills_missing else known

    def of_rows(self, values: Values) -> Array:
        """Return each row's bin. The last two bins are returned as UNSEEN and MISSING."""
        position = self.variable.position
        return values.bins(position, self.limits) if self.n_ranges else values.codes(position)

    def of_numbers(self, x: Any) -> Any:
        return np.searchsorted(self.limits, x, "right")

    def distances(self, x: Any, bins: Any) -> Any:
        """Return each x's distance from its bin's origin. x is clipped to the outer cuts, where terms turn constant."""
        if len(self.cuts):
            x = np.clip(x, self.cuts[0], self.cuts[-1])
        return x - self.centres[bins]

    def containing(self, other: "Bins") -> Ints:
        """For each of the `other` bins, return the bin here in which it starts."""
        if not self.n_ranges:
            return np.arange(len(self))
        return np.concatenate([[0], np.searchsorted(self.cuts, other.cuts, "right"), [len(self) - 2, len(self) - 1]])

    def totals(self, finer: "Bins", sums: Floats) -> Floats:
        """Add up sums over the `finer` bins, along the first axis, into sums over these bins."""
        totals = np.zeros((len(self), *sums.shape[1:]))
        np.add.at(totals, self.containing(finer), sums)
        return totals

    def merged(self, kept: Mask) -> "Bins":
        """Return the bins that have only the `kept` cuts."""
        origins = None if self.origins is None else self.origins[np.append(True, kept)]
        return Bins(self.variable, self.cuts[kept], origins, self.limits[kept])

    def refined(self, other: "Bins") -> "Bins":
        """Add the cuts of `other`, with their thresholds. A range that starts at a new cut has its origin there."""
        assert self.origins is not None
        cuts = np.union1d(self.cuts, other.cuts)
        origins, limits = cuts.copy(), cuts.copy()
        origins[cuts.searchsorted(self.cuts)], limits[cuts.searchsorted(self.cuts)] = self.origins[1:], self.limits
        limits[cuts.searchsorted(other.cuts)] = other.limits
        # A threshold may pass a cut that differs from its own only by rounding.
        return Bins(self.variable, cuts, np.append(self.origins[0], origins), np.minimum.accumulate(limits[::-1])[::-1])

    def _by_bin(self, for_ranges: Floats, otherwise: float) -> Floats:
        return np.append(for_ranges[: self.n_ranges], np.full(len(self) - self.n_ranges, otherwise))


def just_above(value: float) -> float:
    """Return the next float: the upper cut of a range that must include `value`, since a range excludes that cut."""
    return float(np.nextafter(value, np.inf))


@dataclass(frozen=True, eq=False)
class PiecewisePolynomial:
    """The contribution of one variable or one pair to η, in each of m models.

    For one variable, `table` has shape (bins, powers, m), and a row in bin i gets Σ_a table[i, a] dᵃ, where d is its
    distance from that bin's origin. For a pair, the shape is (bins, powers, bins, powers, m), and the two variables'
    powers multiply.
    """

    bins: tuple[Bins, ...]
    table: Floats

    def of_rows(self, values: Values, out: Floats | None = None) -> Floats:
        """Evaluate the function on these rows. The result has shape (rows, m), and goes in `out` if that is given."""
        indices: list[Any] = []
        distances = []
        for axis, bins in enumerate(self.bins):
            indices.append(bins.of_rows(values))
            has_slopes = self.table.shape[2 * axis + 1] > 1
            x = values.number(bins.variable.position, 0.0) if has_slopes else None
            distances.append(None if x is None else bins.distances(x, indices[-1]))
        return self.at(indices, distances, out)

    def of_numbers(self, x: Floats) -> Floats:
        """Evaluate a function of one numeric variable. The result has shape (len(x), m)."""
        indices = self.bins[0].of_numbers(x)
        return self.at([indices], [self.bins[0].distances(x, indices)])

    def at(self, indices: list[Ints], distances: list[Floats | None], out: Floats | None = None) -> Floats:
        """Evaluate at points given by each variable's bin and distance from its origin. The shape is (points, m)."""
        flat, table = indices[0], self.table
        first, *others = (np.zeros(len(flat)) if distance is None else distance for distance in distances)
        out = np.empty((len(flat), table.shape[-1])) if out is None else out
        if not others:
            return _polynomial_values(flat, first, table, out)
        # A pair's function is a polynomial in the second variable, whose coefficients are polynomials in the first.
        flat = np.ravel_multi_index(indices, table.shape[:-1:2], mode="wrap")
        *lower, highest = table.transpose(3, 0, 2, 1, 4).reshape(table.shape[3], -1, table.shape[1], table.shape[4])
        _polynomial_values(flat, first, highest, out)
        for coefs in reversed(lower):
            out *= others[0][:, None]
            out += _polynomial_values(flat, first, coefs, np.empty(out.shape))
        return out

    def changes(self, axis: int) -> Mask:
        """Return a mask of one variable's cuts, marking those across which the table changes."""
        ranges = np.moveaxis(self.table, 2 * axis, 0)[: self.bins[axis].n_ranges]
        return (ranges[1:] != ranges[:-1]).any(axis=tuple(range(1, ranges.ndim)))

    def rebinned(self, bins: Bins, axis: int = 0) -> "PiecewisePolynomial":
        """Express the same function on other bins of one variable. They must include every cut at which it changes."""
        current = self.bins[axis]
        indices = current.containing(bins)
        table = np.moveaxis(self.table, (2 * axis, 2 * axis + 1), (0, 1))[indices]
        shift = (bins.centres - current.centres[indices]).reshape(-1, *[1] * (table.ndim - 2))
        for lower in range(table.shape[1]):
            for higher in range(lower + 1, table.shape[1]):
                table[:, lower] += comb(higher, lower) * table[:, higher] * shift ** (higher - lower)
        all_bins = (*self.bins[:axis], bins, *self.bins[axis + 1 :])
        return PiecewisePolynomial(all_bins, np.moveaxis(table, (0, 1), (2 * axis, 2 * axis + 1)))

    def split(self, axis: int, index: int, distance: float) -> tuple["PiecewisePolynomial", "PiecewisePolynomial"]:
        """Fix one variable at a `distance` from the origin of a bin. Return the function there, and the remainder."""
        table = np.moveaxis(self.table, (2 * axis, 2 * axis + 1), (0, 1)).copy()
        value = sum(table[index, power] * distance**power for power in range(table.shape[1]))
        table[:, 0] -= value
        rest = replace(self, table=np.moveaxis(table, (0, 1), (2 * axis, 2 * axis + 1)))
        return PiecewisePolynomial(self.bins[:axis] + self.bins[axis + 1 :], np.asarray(value)), rest

    @staticmethod
    def total(bins: Bins, parts: list["PiecewisePolynomial"]) -> "PiecewisePolynomial":
        """Add some functions of one variable, on bins that include all their cuts."""
        table = np.zeros((len(bins), max(part.table.shape[1] for part in parts), parts[0].table.shape[2]))
        for part in parts:
            table[:, : part.table.shape[1]] += part.rebinned(bins).table
        return PiecewisePolynomial((bins,), table)


def _polynomial_values(bins: Array, distances: Floats, table: Floats, out: Floats) -> Floats:
    """Fill and return `out` with each point's Σ_a table[bin, a] distanceᵃ."""
    if out.size:
        coefs = np.ascontiguousarray(table, float).reshape(len(table), -1)
        native.piecewise_values(
            np.ascontiguousarray(bins, np.int64), np.ascontiguousarray(distances, float), coefs, out
        )
    return out
