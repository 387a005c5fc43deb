"""Histograms and typical values of the numeric variables, over which their effects are drawn and stated.

They are computed from a small subsample of the training rows, and only when a figure or a saved file needs them.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints
from lambdapath.inputs.values import Values

MAX_ENTRIES = 2**17  # The size of the subsample, which takes little time to copy compared with a fit on more.
MIN_ROWS = 100  # The subsample has this many rows even if it then exceeds MAX_ENTRIES.
MAX_BINS = 24
SHARE_DIGITS = 4
TYPICAL_SHARE = 0.1  # This share of the weight lies below the low typical value, and as much above the high one.
CLOSE_CORRELATION = 0.8
MAX_CORRELATED = 5
TAIL_SHARE = 0.01  # A histogram leaves out a tail with this share of the weight,
MAX_TAIL_LENGTH = 0.5  # if it is longer than this fraction of the range between the tails.
# Multiples of this number spread evenly over (0, 1), so the subsample follows no period in the rows.
GOLDEN_RATIO = (5**0.5 - 1) / 2


class Histogram(NamedTuple):
    """Bins of equal width from `low` to `high`, with each bin's share of the total weight.

    The bins leave out a long, thin tail. Files that were saved without the last three fields have None for them.
    """

    low: float
    high: float
    shares: list[float]
    typical: list[float] | None = None  # a low and a high value, which differ unless the sample is constant
    extremes: list[float] | None = None  # the lowest and the highest value
    correlated: list[int] | None = None  # the variables that are closely correlated with this one, the closest first

    @property
    def whole_range(self) -> tuple[float, float]:
        """The range of the bins, with any tails that they leave out."""
        low, high = self.extremes or (self.low, self.high)
        return min(low, self.low), max(high, self.high)

    @property
    def typical_values(self) -> list[float]:
        """The `typical` values, or an estimate of them from the bins."""
        edges = np.linspace(self.low, self.high, len(self.shares) + 1)
        return self.typical or _typical((edges[:-1] + edges[1:]) / 2, np.array(self.shares))


@dataclass(frozen=True)
class RowSubsample:
    """A subsample of the rows, for some numeric variables. The subsamples of partitions can be added together."""

    positions: Ints  # the variables
    values: Floats  # (rows, variables)
    weights: Floats  # scaled up, so that they also stand for the rows that were not sampled

    @classmethod
    def of(cls, values: Values, weights: Floats, positions: Ints, parts: int = 1) -> "RowSubsample":
        """Subsample these rows, which are one of `parts` partitions of the data."""
        rows = subsample_rows(len(values), len(positions), parts)
        found = values.dense_rows(positions, rows) if len(positions) else np.empty((len(rows), 0))
        return cls(positions, found, weights[rows] * (len(values) / len(rows)))

    def __add__(self, other: "RowSubsample") -> "RowSubsample":
        return RowSubsample(
            self.positions, np.vstack([self.values, other.values]), np.append(self.weights, other.weights)
        )

    def only(self, positions: Ints) -> "RowSubsample":
        return RowSubsample(positions, self.values[:, self.positions.searchsorted(positions)], self.weights)

    def correlated(self, k: int) -> list[int] | None:
        """Return the variables closely correlated with the k-th, or None if there are too many to compare them all."""
        if len(self.positions) > MAX_ENTRIES // MIN_ROWS:
            return None
        sizes = np.abs(self._standardized[:, k] @ self._standardized).round(SHARE_DIGITS)
        sizes[k] = 0
        closest = np.argsort(-sizes, kind="stable")[:MAX_CORRELATED]
        return self.positions[closest[sizes[closest] >= CLOSE_CORRELATION]].tolist()

    @cached_property
    def _standardized(self) -> Floats:
        """The weighted columns, centred and of length 1, or 0 if they are constant. A missing value is at the mean."""
        weights = self.weights[:, None] * ~np.isnan(self.values)
        shifted = np.nan_to_num(self.values.astype(float) - np.fmin.reduce(self.values))
        with np.errstate(invalid="ignore"):
            shifted /= shifted.max(axis=0)  # This keeps the squares from overflowing.
            centred = np.sqrt(weights) * (shifted - (weights * shifted).sum(axis=0) / weights.sum(axis=0))
            return np.nan_to_num(centred / np.linalg.norm(centred, axis=0))


def subsample_rows(n_rows: int, n_variables: int, parts: int = 1) -> Ints:
    wanted = math.ceil(max(MAX_ENTRIES // max(n_variables, 1), MIN_ROWS) / parts)
    if wanted >= n_rows:
        return np.arange(n_rows)
    return np.unique((np.arange(wanted) * GOLDEN_RATIO % 1 * n_rows).astype(np.int64))


class Histograms:
    """The histograms by variable. Binning waits until they are needed, and a pickle holds the bins but no rows."""

    def __init__(self, source: RowSubsample | dict[int, Histogram]) -> None:
        self._subsample = source if isinstance(source, RowSubsample) else None
        self._binned: dict[int, Histogram | None] = {} if isinstance(source, RowSubsample) else dict(source)

    def get(self, position: int) -> Histogram | None:
        if position not in self._binned and (subsample := self._subsample):
            k = int(subsample.positions.searchsorted(position))
            if position in subsample.positions[k : k + 1]:
                found = _binned(subsample.values[:, k].astype(float), subsample.weights)
                self._binned[position] = found and found._replace(correlated=subsample.correlated(k))
        return self._binned.get(position)

    @property
    def by_position(self) -> dict[int, Histogram]:
        positions = self._subsample.positions.tolist() if self._subsample else self._binned
        return {position: histogram for position in positions if (histogram := self.get(position))}

    def __getstate__(self) -> dict[str, Any]:
        return {"_source": self.by_position}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._subsample, self._binned = None, state["_source"]


def _binned(x: Floats, weights: Floats) -> Histogram | None:
    order = np.argsort(x)[: np.count_nonzero(~np.isnan(x))]
    x, weights = x[order], weights[order]
    if not weights.any():
        return None
    extremes = [x.item(0), x.item(-1)]
    first, last = _quantiles(x, weights, [TAIL_SHARE, 1 - TAIL_SHARE])
    longest = MAX_TAIL_LENGTH * (last - first) or math.inf
    low, high = (end if abs(end - tail) <= longest else tail for end, tail in zip(extremes, (first, last), strict=True))
    bins = MAX_BINS
    if unit := _unit(x, high - low):  # Each bin must cover as many possible values, or some would look empty.
        count = round((high - low) / unit) + 1
        width = math.ceil(count / MAX_BINS)
        bins = math.ceil(count / width)
        low -= unit / 2
        high = low + bins * width * unit
    inside = slice(x.searchsorted(low), x.searchsorted(high, "right"))
    row_bins = ((x[inside] - low) / ((high - low) or 1) * bins).astype(np.int64).clip(max=bins - 1)
    shares = np.bincount(row_bins, weights[inside], bins) / weights.sum()
    return Histogram(low, high, shares.round(SHARE_DIGITS).tolist(), _typical(x, weights), extremes)


def _unit(x: Floats, spread: float) -> float | None:
    """Return 1 for integers, or 0.1 or 0.01 for values that were rounded coarsely enough to matter to the bins."""
    if not (x % 1).any():
        return 1.0
    coarse = (unit for unit in (0.1, 0.01) if unit / 2 < spread < MAX_BINS**2 * unit)
    return next((unit for unit in coarse if np.abs(x - unit * np.round(x / unit)).max() < 1e-4 * unit), None)


def _typical(x: Floats, weights: Floats) -> list[float]:
    """Return two percentiles of sorted values. If one value holds both, pair it with the median of the others."""
    low, high = _quantiles(x, weights, [TYPICAL_SHARE, 1 - TYPICAL_SHARE])
    if low == high and (others := weights * (x != low)).any():
        return sorted([low, *_quantiles(x, others, [0.5])])
    return [low, high]


def _quantiles(x: Floats, weights: Floats, shares: list[float]) -> list[float]:
    below = weights.cumsum()
    return x[below.searchsorted(np.multiply(shares, below[-1]))].tolist()
