"""A model's effects at chosen values of its variables, and their averages over the training rows.

The averages are partial dependence (Friedman, 2001) on the scale of η. They need only the sums that a fit keeps.
Here a level is given by its index, a band by any value in it, and a missing value by NaN.
"""

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.inputs.encoding import Bins, PiecewisePolynomial
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit
from lambdapath.results.term_effects import Effects, Interaction, MainEffect


def value_in_each_bin(bins: Bins) -> Floats:
    """Return a value in each bin: the lowest of a range, or the index of a level."""
    if bins.n_ranges:
        return np.concatenate([[-np.inf], bins.limits, [np.nan, np.nan]])
    return np.arange(len(bins), dtype=float)


def discontinuities(effect: MainEffect) -> Floats:
    """Return the values at which a numeric variable's effect steps: the start of each band, or where a curve jumps."""
    bins = effect.bins
    return bins.limits if effect.base is not None else bins.limits[np.isin(bins.cuts, effect.jumps)]


def bins_of(bins: Bins, x: Floats) -> Ints:
    """Return the bin of each value."""
    return np.where(np.isnan(x), bins.missing, bins.of_numbers(x) if bins.n_ranges else x).astype(np.int64)


def evaluate(pieces: PiecewisePolynomial, *values: Floats) -> Floats:
    """Evaluate a term at points that are given by a value of each of its variables. The result is (points, m)."""
    values = np.broadcast_arrays(*values)
    indices = [bins_of(bins, x) for bins, x in zip(pieces.bins, values, strict=True)]
    distances: list[Floats | None] = [
        np.where(np.isfinite(x), bins.distances(x, index), 0.0) if bins.n_ranges else None
        for bins, x, index in zip(pieces.bins, values, indices, strict=True)
    ]
    return pieces.at(indices, distances)


def averaged(pieces: PiecewisePolynomial, weights: Floats, axis: int) -> PiecewisePolynomial:
    """Average an interaction over one of its variables, given the training weight in each pair of bins."""
    bins = pieces.bins[axis]
    if bins.origins is not None:  # The interaction is a straight line in this variable, about its mean.
        return pieces.split(axis, int(bins.of_numbers(bins.origins[0])), 0.0)[0]
    shares = weights.reshape(*map(len, pieces.bins)).sum(axis=1 - axis) / weights.sum()
    table = np.moveaxis(pieces.table, (2 * axis, 2 * axis + 1), (0, 1))[:, 0]
    return PiecewisePolynomial((pieces.bins[1 - axis],), (table * shares[:, None, None, None]).sum(axis=0))


def over_grid(pieces: PiecewisePolynomial, *values: Floats) -> Floats:
    """Evaluate a term of one model at each combination of its variables' values, with an axis for each variable."""
    grids = np.meshgrid(*values, indexing="ij")
    return evaluate(pieces, *(grid.ravel() for grid in grids)).reshape(grids[0].shape)


def average_effect(effects: Effects, position: int, x: Floats, besides: int | None = None) -> Floats:
    """Return a variable's effect at x, averaged over the variables that it interacts with.

    The interaction whose term is `besides` is left out.
    """
    values = evaluate(effects.main(position).pieces, x)[:, 0]
    for pair in effects.coded.values():
        if isinstance(pair, Interaction) and pair.term != besides:
            for axis in (axis for axis in (0, 1) if pair.bins[axis].variable.position == position):
                values = values + evaluate(averaged(pair.pieces, pair.counts[0], 1 - axis), x)[:, 0]
    return values


class AverageRow:
    """The mean of η over the training rows, once some variables are set to the same value in all of them."""

    def __init__(self, fit: Fit, model: FittedModel) -> None:
        self._model = model
        columns = model.solution.columns
        self._eta = model.intercepts.T + model.solution.coefs[0] @ fit.means[columns]
        self._terms = [
            (basis.pieces(coefs[:, :, 0]), basis.counts[0], fit.means[span] @ coefs[:, :, 0])
            for (basis, coefs), (_, span) in zip(model.parts, fit.encoder.using(columns)[1], strict=True)
        ]

    def linear(self, changes: dict[int, Floats]) -> Floats:
        """Return η, (values, outputs), at these values of the variables at these positions."""
        model, eta = self._model, self._eta
        for position, x in changes.items():
            slopes = model.slopes[model.plain == position, :, 0].sum(axis=0)
            eta = eta + np.outer(np.where(np.isfinite(x), x - model.fills[model.plain == position].sum(), 0), slopes)
        for pieces, weights, mean in self._terms:
            is_set = [bins.variable.position in changes for bins in pieces.bins]
            if any(is_set):
                remaining = pieces if all(is_set) else averaged(pieces, weights, is_set.index(False))
                eta = eta + (evaluate(remaining, *(changes[bins.variable.position] for bins in remaining.bins)) - mean)
        return eta
