"""The effect of a pair of variables, beyond their own."""

from dataclasses import dataclass

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.inputs.encoding.lines import Line
from lambdapath.inputs.encoding.products import Product
from lambdapath.results.effects.sides import Side, matching
from lambdapath.results.records import Fit


@dataclass(frozen=True, eq=False)
class Interaction:
    """A row on lines i and j of the sides adds Σ factors[i, j, a, b] uᵃ vᵇ to η, with a and b each 0 or 1.

    u and v are the two variables less their sides' centres. `rows` is NaN where it is not known.
    """

    owner: int
    basis: Product
    sides: tuple[Side, Side]
    factors: Floats
    rows: Floats

    @property
    def name(self) -> str:
        return self.basis.name

    def uncentred(self) -> Floats:
        """The factors of the variables as they stand."""
        first, second = (np.array([[1.0, 0.0], [-side.centre, 1.0]]) for side in self.sides)
        return first.T @ self.factors @ second


def interaction(fit: Fit, owner: int, coefs: Floats) -> Interaction:
    """`coefs` has every column's coefficient, for one output."""
    ((basis, span),) = fit.encoder.spans_by_owner[owner]
    assert isinstance(basis, Product)
    used = coefs[span].reshape(basis.left.width, basis.right.width) != 0
    first = matching(basis.left, used.any(axis=1), fit.schema.fills_gaps)
    second = matching(basis.right, used.any(axis=0), fit.schema.fills_gaps)
    shape = (basis.left.n_cells, basis.right.n_cells)
    effects = basis.by_cell(coefs[span, None]).reshape(shape)[np.ix_(first.cells, second.cells)]
    factors = np.einsum("ij,ia,jb->ijab", effects, first.times, second.times)
    rows = second.totals(first.totals(basis.counts[1].reshape(shape)).T).T
    if any(isinstance(side, Line) and fit.n_gaps(side.variable.position) for side in (basis.left, basis.right)):
        rows[:] = np.nan  # a line's one cell holds its gaps too
    return Interaction(owner, basis, (first.side, second.side), factors, rows)
