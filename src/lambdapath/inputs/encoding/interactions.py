"""The basis of an interaction: all products of the centred columns of two variables, which are its *margins*.

The way in which a product is penalized relative to its margins (`InteractionBasis.scales`) is our own. It favours main
effects, but does not enforce a hierarchy.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.designs import Axis
from lambdapath.inputs.encoding.basis import NO_COLUMN, Basis, EncodedColumns, UnivariateBasis, bin_counts
from lambdapath.inputs.encoding.pieces import Bins, PiecewisePolynomial
from lambdapath.inputs.schema import Variable
from lambdapath.inputs.values import Values

# The relative penalty on the part of a product that its margins cannot fit. Values from 2 to 3 predicted best on ten
# public data sets.
INTERACTION_PENALTY = 2.5
ALIASING_TOLERANCE = 1e-10  # A product is left out if its margins explain all but this share of its variance.


@dataclass(frozen=True, eq=False)
class LinearBasis(UnivariateBasis):
    """A numeric margin: x clipped to `low` and `high`, minus `centre`. It is 0 for a missing value."""

    centre: float = 0.0
    low: float = -np.inf
    high: float = np.inf

    is_indicators = False

    @property
    def width(self) -> int:
        return 1

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    @property
    def key(self) -> Hashable:
        return self.centre, self.low, self.high

    @property
    def present(self) -> Mask:
        return np.ones(1, bool)

    @property
    def bins(self) -> Bins:
        cuts = np.array([self.low, self.high] if np.isfinite(self.low) else [])
        return Bins(self.variable, cuts, np.full(len(cuts) + 1, self.centre))

    @property
    def cells(self) -> Ints:
        return np.zeros(len(self.bins), np.int64)

    def times(self, values: Values) -> Floats:
        return values.number(self.variable.position, self.centre).clip(self.low, self.high) - self.centre

    def pieces(self, coefs: Floats) -> PiecewisePolynomial:
        ranges = [[0.0, 1.0]]
        if np.isfinite(self.low):
            ranges = [[self.low - self.centre, 0.0], *ranges, [self.high - self.centre, 0.0]]
        # Each range has a constant and a slope. The unseen and missing bins, which come last, are 0.
        return PiecewisePolynomial((self.bins,), np.array([*ranges, [0, 0], [0, 0]])[:, :, None] * coefs)


@dataclass(frozen=True, eq=False)
class InteractionBasis(Basis):
    """The products of two margins' columns, with the right margin's column changing fastest.

    An indicator is centred on its weighted mean, so the fit depends neither on the levels' names nor on their order.

    `moments` has shape (powers, powers, cells, cells), and holds the mean of uᵃ vᵇ within each pair of cells, where u
    and v are the margins' values. A linear margin has the powers 0, 1 and 2. An indicator has only the power 0,
    because its value in its cell is 1.
    """

    left: UnivariateBasis
    right: UnivariateBasis
    left_centre: Floats = field(default_factory=lambda: np.empty(0))
    right_centre: Floats = field(default_factory=lambda: np.empty(0))
    moments: Floats = field(default_factory=lambda: np.empty((0, 0, 0, 0)))

    @property
    def margins(self) -> tuple[UnivariateBasis, UnivariateBasis]:
        return self.left, self.right

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.left.variable, self.right.variable

    @property
    def width(self) -> int:
        return self.left.width * self.right.width

    @property
    def axes(self) -> tuple[Axis, Axis]:
        left, right = (
            margin.axis._replace(centre=centre if centre.any() else None)
            for margin, centre in zip(self.margins, (self.left_centre, self.right_centre), strict=True)
        )
        return left, right

    @property
    def feature_names(self) -> list[str]:
        return [f"{first}:{second}" for first in self.left.feature_names for second in self.right.feature_names]

    @property
    def key(self) -> Hashable:
        return self.name, self.left.key, self.right.key, self.left_centre.tobytes(), self.right_centre.tobytes()

    @property
    def present(self) -> Mask:
        return np.outer(self.left.present, self.right.present).ravel()

    def training_sums(self, values: Values, weights: Floats) -> list[Floats]:
        shape = len(self.left.bins), len(self.right.bins)
        bins = [margin.bins.of_rows(values) for margin in self.margins]
        counts = bin_counts(np.ravel_multi_index(bins, shape, mode="wrap"), weights, shape[0] * shape[1])
        shape = self.left.axis.n_cells, self.right.axis.n_cells
        cells = self._cells(bins) + 1  # This shifts NO_COLUMN to 0.
        left, right = (_powers(margin.times(values)) for margin in self.margins)
        sums = [[np.bincount(cells, weights * u * v, 1 + shape[0] * shape[1])[1:] for v in right] for u in left]
        return [counts, np.reshape(sums, (len(left), len(right), *shape))]

    def fitted(self, totals: list[Floats]) -> Self:
        counts, sums = totals
        moments = sums / counts[0].sum()
        left, right = (
            margin.axis.column_sums(moments[0, 0].sum(axis=1 - k)) if margin.is_indicators else np.zeros(1)
            for k, margin in enumerate(self.margins)
        )
        return replace(self, counts=counts, moments=moments, left_centre=left, right_centre=right)

    def scales(self, standardize: bool | str) -> Floats:
        """Return scales under which a product is penalized more than the main effects that could replace it.

        Each product z is regressed on its margins, as z = a u + b v + r. Its scale is the penalty that the margins
        would have with coefficients a and b, plus INTERACTION_PENALTY times the size of r.
        """
        mean = self._mean_products
        u, v, z = mean(1, 0), mean(0, 1), mean(1, 1)
        uu, vv, zz = (
            (square - average**2).clip(0) for square, average in ((mean(2, 0), u), (mean(0, 2), v), (mean(2, 2), z))
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            sd_u, sd_v = np.sqrt(uu), np.sqrt(vv)
            rho, with_u, with_v = (z - u * v) / (sd_u * sd_v), (mean(2, 1) - z * u) / sd_u, (mean(1, 2) - z * v) / sd_v
            # These are the coefficients of the standardized margins. If the margins are collinear, b is 0.
            b = np.where(1 - rho**2 > ALIASING_TOLERANCE, (with_v - rho * with_u) / (1 - rho**2), 0.0)
            a = with_u - rho * b
            residual_variance = zz - a * with_u - b * with_v
            scale_u, scale_v = self.left.scales(standardize)[:, None], self.right.scales(standardize)
            s_u, s_v = np.where(np.isnan(scale_u), sd_u, scale_u), np.where(np.isnan(scale_v), sd_v, scale_v)
            size = np.maximum(s_u * s_v, np.sqrt(residual_variance)) if standardize else 1.0
            scales = np.abs(a) * s_u / sd_u + np.abs(b) * s_v / sd_v + INTERACTION_PENALTY * size
            is_estimable = residual_variance > ALIASING_TOLERANCE * np.maximum(zz, uu * vv)
        return np.where(is_estimable & np.isfinite(scales), scales, np.inf).ravel()

    def encode(self, values: Values) -> EncodedColumns:
        multipliers = [times for times in (margin.times(values) for margin in self.margins) if times is not None]
        if len(multipliers) == 2:
            left, right = multipliers
            return EncodedColumns(self.axes, write=lambda out: np.multiply(left, right, out=out[:, 0]))
        cells = self._cells([margin.bins.of_rows(values) for margin in self.margins])
        dtype = np.min_scalar_type(NO_COLUMN - self.moments[0, 0].size)
        return EncodedColumns(self.axes, cells.astype(dtype), multipliers[0] if multipliers else None)

    def pieces(self, coefs: Floats) -> PiecewisePolynomial:
        table = coefs.reshape(self.left.width, self.right.width, -1)
        # Each margin in turn replaces its axis of columns by two, for its bins and their powers.
        for margin, centre, axis in ((self.right, self.right_centre, 1), (self.left, self.left_centre, 0)):
            table = np.moveaxis(table, axis, 0)
            flat = table.reshape(margin.width, -1)
            expanded = margin.pieces(flat).table
            expanded[:, 0] -= (centre[:, None] * flat).sum(axis=0)
            table = np.moveaxis(expanded.reshape(*expanded.shape[:2], *table.shape[1:]), (0, 1), (axis, axis + 1))
        return PiecewisePolynomial((self.left.bins, self.right.bins), table)

    def mean_square(self, coefs: Floats) -> Floats:
        """Return the mean square of the effect over the training rows, for `coefs` of shape (width, m)."""
        left, right = self.axes
        table = left.cell_effects(
            right.cell_effects(coefs.reshape(left.size, right.size, -1).swapaxes(0, 1)).swapaxes(0, 1)
        )
        return np.tensordot(self.moments[-1, -1], table**2)

    def column_rows(self) -> Floats | None:
        if not all(margin.is_indicators for margin in self.margins):
            return None
        rows = self.counts[1].reshape(len(self.left.bins), -1)
        for margin in self.margins:
            rows = margin.axis.column_sums(margin.cell_totals(rows)).T
        return rows.ravel()

    def _cells(self, bins: list[Array]) -> Ints:
        """Return the flat index of each row's pair of cells, or NO_COLUMN."""
        left, right = self.left.cells[bins[0]], self.right.cells[bins[1]]
        return np.where((left == NO_COLUMN) | (right == NO_COLUMN), NO_COLUMN, left * self.right.axis.n_cells + right)

    def _mean_products(self, first: int, second: int) -> Floats:
        """For each pair of columns (u, v), return the mean of u to the power `first` times v to the power `second`."""
        left, right = self.axes
        table = self.moments[min(first, len(self.moments) - 1), min(second, self.moments.shape[1] - 1)]
        for axis, margin, power in ((left, self.left, first), (right, self.right, second)):
            table = (axis.column_sums(table, power) if margin.is_indicators else table).T
        return table

    @property
    def contrasts(self) -> Mask:
        return np.outer(self.left.contrasts, self.right.contrasts).ravel()


def _powers(values: Floats | None) -> list[Any]:
    return [1.0] if values is None else [1.0, values, values * values]
