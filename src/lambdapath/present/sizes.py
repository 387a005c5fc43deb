"""The size of a variable's effect: its standard deviation over the training rows, from what a fit keeps of them."""

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.inputs.encoding.basis import Basis, Cells
from lambdapath.inputs.encoding.indicators import GapIndicator
from lambdapath.inputs.encoding.smooth import Splines
from lambdapath.inputs.encoding.steps import Bands
from lambdapath.inputs.schema import GAP
from lambdapath.problem.solution import Solution
from lambdapath.results.records import Fit


def effect_sizes(fit: Fit, owner: int, solution: Solution) -> Floats:
    """(points, outputs), for a variable or an interaction that is more than a plain number."""
    spans = fit.encoder.spans_by_owner[owner]
    gap_spans = [span for basis, span in spans if isinstance(basis, GapIndicator)]
    gap_share = sum(fit.means.item(span.start) for span in gap_spans)
    basis, span = spans[0]
    if isinstance(basis, GapIndicator):
        column = fit.encoder.plain_column(owner)
        variance = (_coefs(solution, slice(column, column + 1))[0] * fit.deviations[column]) ** 2
        in_gaps = np.zeros_like(variance)  # a gap is filled with the mean
    else:
        variance, in_gaps = _moments(fit, basis, span, _coefs(solution, span), gap_share)
    for span in gap_spans:
        extra = _coefs(solution, span)[0]
        variance = variance + gap_share * extra * ((1 - gap_share) * extra + 2 * in_gaps)
    return np.sqrt(variance.clip(0)).reshape(solution.intercepts.shape)


def _coefs(solution: Solution, span: slice) -> Floats:
    """(columns, points × outputs)."""
    first, last = solution.columns.searchsorted([span.start, span.stop])
    coefs = np.zeros((span.stop - span.start, solution.intercepts.size))
    coefs[solution.columns[first:last] - span.start] = solution.coefs[:, :, first:last].reshape(coefs.shape[1], -1).T
    return coefs


def _moments(fit: Fit, basis: Basis, span: slice, coefs: Floats, gap_share: float) -> tuple[Floats, Floats]:
    """The effect's variance, and how far its value in a filled gap is from its mean."""
    if isinstance(basis, Splines):
        ends = basis.pieces
        values = basis.at(np.append((ends[1:] + ends[:-1]) / 2, basis.fill), coefs)
        shares = np.append(basis.counts[0] / basis.counts[0].sum() * (1 - gap_share), gap_share)
        values -= shares @ values
        return shares @ values**2, values[-1]
    assert isinstance(basis, Cells)
    # As stored, no two columns share a row, so their squares add up.
    shape = [axis.size for axis in basis.axes]
    squares = (fit.deviations[span] ** 2 + fit.means[span] ** 2).reshape(shape)
    stored = coefs.reshape(*shape, -1)
    for k, axis in enumerate(basis.axes):
        if axis.cumulative:
            squares = -np.diff(squares, axis=k, append=0)
            stored = stored.cumsum(axis=k)
    mean = fit.means[span] @ coefs
    filled = basis.by_cell(coefs)[GAP] if isinstance(basis, Bands) else mean
    return squares.ravel() @ stored.reshape(basis.width, -1) ** 2 - mean**2, filled - mean
