"""Finding identical columns: their gradients are equal everywhere, and others' almost surely not at random points."""

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.penalties import Penalty
from lambdapath.solver.interfaces import Loss, Points


def probe(loss: Loss, null: Points, moved: Ints, reach: Floats) -> Floats:
    """All gradients at two random points, where the `moved` coordinates have left the null model by about `reach`."""
    beta = null.beta.repeat(2, axis=1)
    beta[moved] += np.random.default_rng(0).normal(size=(len(moved), 2)) * reach[moved, None] / np.sqrt(len(moved))
    return loss.evaluate(null.coordinates, beta)[1]


def first_alike(keys: Floats) -> Ints:
    """For each row, the first row that equals it up to rounding."""
    order = np.argsort(keys[:, 0])
    apart = ~(np.abs(np.diff(keys[order], axis=0)) <= 1e-10 * np.abs(keys[order[1:]])).all(axis=1)
    starts = np.flatnonzero(np.concatenate([[True], apart]))
    first = np.empty(len(keys), np.int64)
    first[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(keys)))
    return first


def redundant(loss: Loss, penalty: Penalty, null: Points, reach: Floats) -> Mask:
    """The lasso coefficients, or groups, that an earlier one can stand in for exactly, and whose violation it bounds.

    Sparse data have them by the thousand. They would swell the working set, and descent would share weight among them.
    """
    found = np.zeros(len(penalty), bool)
    if penalty.l2.any():
        return found
    one_sided = ((penalty.lower == 0) & (penalty.upper == np.inf)) | ((penalty.lower == -np.inf) & (penalty.upper == 0))
    eligible = (penalty.l1 > 0) & (penalty.unlimited | one_sided)
    leaders = penalty.group_starts[eligible[penalty.group_starts]]

    def pulls(gradient: Floats) -> Floats:
        size = np.sqrt(penalty.per_group(gradient**2)) if penalty.grouped else np.abs(gradient)
        return np.where(one_sided, gradient, size)[leaders] / penalty.l1[leaders]

    sizes = np.sort(pulls(null.gradient[:, 0]))
    if not (np.diff(sizes) <= 1e-12 * np.abs(sizes[1:])).any():
        return found
    keys = [pulls(gradient) for gradient in probe(loss, null, np.flatnonzero(eligible), reach).T]
    limits = np.isinf(penalty.lower[leaders]) + 2.0 * np.isinf(penalty.upper[leaders])
    found[leaders] = first_alike(np.column_stack([*keys, limits])) != np.arange(len(leaders))
    return penalty.per_group(1.0 * found) > 0
