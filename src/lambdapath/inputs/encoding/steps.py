"""Steps: an indicator of each band and all above it. Only the bands are stored."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.inputs.encoding.basis import HALF, NO_COLUMN, Axis, OfVariable, Rows, Summary
from lambdapath.inputs.encoding.indicators import averaged_where_unseen
from lambdapath.inputs.encoding.knots import quantile_places, short_between, spelt
from lambdapath.inputs.schema import GAP, MISSING_LEVEL
from lambdapath.inputs.terms import Steps
from lambdapath.inputs.values import Values


@dataclass(frozen=True, eq=False)
class Bands(OfVariable):
    """A row with a gap counts as being in the `filled_band`."""

    term: Steps

    @property
    def filled_band(self) -> int:
        raise NotImplementedError

    @property
    def n_cells(self) -> int:
        return self.width + 3

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (Axis(self.width, cumulative=True),)

    @property
    def sign(self) -> int:
        return self.term.sign

    def scales(self, standardize: bool | str) -> Floats:
        """Standardized, a knot in a thin tail would enter too easily."""
        return np.full(self.width, HALF)

    @property
    def band_weights(self) -> Floats:
        weights = self.counts[0, :-2].copy()
        weights[self.filled_band] += self.counts[0, GAP]
        return weights

    @property
    def stored_columns(self) -> Ints:
        return np.concatenate([np.arange(self.width + 1) - 1, [NO_COLUMN, self.filled_band - 1]])

    def by_cell(self, coefs: Floats) -> Floats:
        table = np.zeros((self.n_cells, coefs.shape[1]))
        np.cumsum(coefs, axis=0, out=table[1:-2])
        table[GAP] = table[self.filled_band]
        return table


@dataclass(frozen=True, eq=False)
class NumberSteps(Bands):
    knots: Floats = field(default_factory=lambda: np.empty(0))
    fill: float = 0.0
    fills_gaps: bool = False

    @property
    def width(self) -> int:
        return len(self.knots)

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}>={spelt(knot)}" for knot in self.knots]

    @property
    def needs_summary(self) -> bool:
        return self.fills_gaps or self.term.learns_knots

    @property
    def key(self) -> Hashable:
        return self.knots.tobytes(), self.filled_band if self.counts[0, GAP] else None

    @property
    def filled_band(self) -> int:
        return int(np.searchsorted(self.knots, self.fill, "right"))

    def placed(self, summary: Summary, rows: Rows) -> Self:
        if not self.term.learns_knots:
            return replace(self, knots=self.term.given_knots(self.name), fill=summary.mean)
        distinct, weights = rows.distribution(self.variable)
        places = quantile_places(weights, self.term.knots)
        knots = [short_between(distinct.item(k - 1), distinct.item(k)) for k in places]
        return replace(self, knots=np.array(knots or [summary.mean]), fill=summary.mean)

    @property
    def present(self) -> Mask:
        """Across an empty band two columns are the same, and the first stands for both."""
        filled = self.band_weights > 0
        return filled[:-1] & (np.cumsum(filled[::-1])[::-1][1:] > 0)

    def cells(self, values: Values) -> Array:
        return values.bins(self.variable.position, self.knots)


@dataclass(frozen=True, eq=False)
class LevelSteps(Bands):
    """For an ordered categorical. A gap counts as the median level."""

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(level for level in self.variable.levels or () if level != MISSING_LEVEL)

    @property
    def width(self) -> int:
        return len(self.levels) - 1

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}>={level}" for level in self.levels[1:]]

    @property
    def key(self) -> Hashable:
        return self.filled_band if self.counts[0, GAP] else None

    @property
    def filled_band(self) -> int:
        reached = np.cumsum(self.counts[0, :-2])
        return int(np.searchsorted(reached, reached[-1] / 2))

    @property
    def present(self) -> Mask:
        seen = self.band_weights > 0
        seen[seen.argmax()] = False
        return seen[1:]

    def cells(self, values: Values) -> Array:
        codes = values.codes(self.variable.position)
        return np.where(codes == len(self.levels), GAP, codes)

    def by_cell(self, coefs: Floats) -> Floats:
        table = super().by_cell(coefs)
        averaged_where_unseen(table[:GAP], np.append(self.band_weights, 0))
        return table
