"""Finding identical columns. They have equal gradients at every point, and others almost surely do not at a random one."""

import numpy as np

from lambdapath._types import Floats, Ints, Mask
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
    """The lasso coefficients that an earlier one can stand in for exactly, and whose violation it bounds.

    Sparse data have them by the thousand. They would swell the working set, and descent would share weight among them.
    """
    found = np.zeros(len(penalty), bool)
    if penalty.grouped or penalty.l2.any():
        return found
    one_sided = ((penalty.lower == 0) & (penalty.upper == np.inf)) | ((penalty.lower == -np.inf) & (penalty.upper == 0))
    own = np.flatnonzero((penalty.l1 > 0) & (penalty.unlimited | one_sided))
    sizes = np.sort(np.abs(null.gradient[own, 0]) / penalty.l1[own])
    if not (np.diff(sizes) <= 1e-12 * sizes[1:]).any():
        return found
    keys = probe(loss, null, own, reach)[own] / penalty.l1[own, None]
    limits = np.isinf(penalty.lower[own]) + 2.0 * np.isinf(penalty.upper[own])
    keys *= np.where(penalty.unlimited[own], np.sign(keys[:, 0]), 1)[:, None]
    found[own] = first_alike(np.column_stack([keys, limits])) != np.arange(len(own))
    return found
