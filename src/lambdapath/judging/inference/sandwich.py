"""Standard errors that hold whatever the rows' variances, and whatever their dependence within a cluster."""

from dataclasses import dataclass

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints

FITTED_EXACTLY = 1 - 1e-8  # a leverage above this is 1: there the residual is 0, whatever the noise


@dataclass(frozen=True)
class Spread:
    """For each estimate."""

    variance: Floats
    clusters: Floats  # how many equal clusters would tell as much
    unseen: Floats  # the share of its noise that lies where the residuals cannot show it


def jackknife(basis: Floats, influence: Floats, residuals: Floats, clusters: Ints | None) -> Spread:
    """The squared changes in the estimates as each cluster is left out, summed: HC3, or CR3 with clusters.

    All are multiplied by the root of the rows' curvature. `basis` is then orthonormal and spans the refit's columns,
    and an estimate's error is its column of `influence` times the noise.
    """
    changes = []
    sizes = []
    unseen = np.zeros(influence.shape[1])
    for rows in _by_size(clusters, len(basis)):
        runtime.checkpoint()
        own, noise = influence[rows], residuals[rows]
        directions, leverage = _leverages(basis[rows])
        exact = leverage > FITTED_EXACTLY
        along = np.einsum("grd,grt->gdt", directions, own)
        inflation = np.where(exact, 0.0, leverage / (1 - leverage))
        added = inflation * np.einsum("grd,gr->gd", directions, noise)
        changes.append(np.einsum("grt,gr->gt", own, noise) + np.einsum("gdt,gd->gt", along, added))
        sizes.append(np.square(own).sum(axis=1))
        unseen += np.square(along[exact]).sum(axis=0)
    size = np.concatenate(sizes)
    shares = size / size.sum(axis=0)
    variance = np.square(np.concatenate(changes)).sum(axis=0)
    return Spread(variance, 1 / np.square(shares).sum(axis=0), unseen / size.sum(axis=0))


def _by_size(clusters: Ints | None, n_rows: int) -> list[Ints]:
    """For each size of cluster, a table with the rows of one cluster in each line."""
    if clusters is None:
        return [np.arange(n_rows)[:, None]]
    order = np.argsort(clusters, kind="stable")
    counts = np.bincount(clusters)
    starts = counts.cumsum() - counts
    return [order[starts[counts == size, None] + np.arange(size)] for size in np.unique(counts[counts > 0])]


def _leverages(blocks: Floats) -> tuple[Floats, Floats]:
    """The eigenvectors and eigenvalues of each cluster's block of the hat matrix."""
    if blocks.shape[1] == 1:
        return np.ones((len(blocks), 1, 1)), np.square(blocks).sum(axis=2)
    directions, roots, _ = np.linalg.svd(blocks, full_matrices=False)
    return directions, np.square(roots)
