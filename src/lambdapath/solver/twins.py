"""Finding identical columns: their gradients are equal everywhere, and others' almost surely not at random points."""

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.penalties import Penalty
from lambdapath.solver.interfaces import Loss
from lambdapath.solver.null import NullModel

ALIKE = 1e-10  # gradients that agree to this share are the same but for rounding
N_PROBES = 2  # with one, a chance tie among a million columns would be likely


def probe(loss: Loss, null: NullModel, moved: Ints) -> Floats:
    """The gradients of some columns' coordinates, at random points where those have left the null model."""
    coordinates = np.concatenate([np.arange(loss.n_outputs), moved])
    beta = null.bare.beta[coordinates].repeat(N_PROBES, axis=1)
    sizes = null.moderate_moves[moved, None] / np.sqrt(len(moved))
    beta[loss.n_outputs :] = np.random.default_rng(0).normal(size=(len(moved), N_PROBES)) * sizes
    return loss.evaluate(coordinates, beta)[1][loss.n_outputs :]


def tied_runs(keys: Floats, gap: float) -> Ints | None:
    """A label for each key, shared by those that lie within `gap` of a neighbour. None if no two do."""
    ordered = np.sort(keys)
    apart = ordered[1:] - ordered[:-1] > gap
    if apart.all():
        return None
    labels = np.empty(len(keys), np.int64)
    labels[keys.argsort()] = np.concatenate([[0], apart.cumsum()])
    return labels


def first_alike(keys: Floats) -> Ints:
    """For each row, the first row that equals it up to rounding."""
    order = np.argsort(keys[:, 0])
    ordered = keys[order]
    apart = ~(np.abs(ordered[1:] - ordered[:-1]) <= ALIKE * np.abs(ordered[1:])).all(axis=1)
    starts = np.flatnonzero(np.concatenate([[True], apart]))
    first = np.empty(len(keys), np.int64)
    first[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(keys)))
    return first


def redundant(loss: Loss, penalty: Penalty, null: NullModel) -> Mask:
    """The lasso coefficients, or groups, that an earlier one can stand in for exactly, and whose violation it bounds.

    Sparse data have them by the thousand. They would swell the working set, and descent would share weight among them.
    """
    found = np.zeros(len(penalty), bool)
    if penalty.has_ridge or null.scales.residual == 0:
        return found
    one_sided = ((penalty.lower == 0) & (penalty.upper == np.inf)) | ((penalty.lower == -np.inf) & (penalty.upper == 0))
    eligible = (~penalty.smooth & (penalty.unlimited | one_sided)).nonzero()[0]

    def pulls(places: Ints, gradient: Floats) -> Floats:
        """For each coefficient, the λ at which its group would enter; with a sign if only one way is open."""
        part = penalty.take(places)
        return np.where(one_sided[places], gradient, part.norms(gradient)) / part.l1

    if not len(eligible):
        return found
    leads = np.diff(penalty.group[eligible], prepend=penalty.group[eligible[0]] - 1) != 0
    first_pulls = pulls(eligible, null.bare.gradient[eligible, 0])[leads]
    runs = tied_runs(first_pulls, ALIKE * np.abs(first_pulls).max())
    if runs is None:
        return found
    is_tied = (np.bincount(runs) > 1)[runs][leads.cumsum() - 1]
    tied, leads = eligible[is_tied], leads[is_tied]
    keys = [pulls(tied, gradient) for gradient in probe(loss, null, tied).T]
    limits = [np.isinf(penalty.lower[tied]), np.isinf(penalty.upper[tied])]
    first = first_alike(np.column_stack([*keys, *limits])[leads])
    found[tied] = (first != np.arange(len(first)))[leads.cumsum() - 1]
    return found
