"""The trace of (G + P)⁻¹ G, for a loss's Hessian G and a penalty's P. Either may be singular."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from lambdapath._support.types import Floats, Ints

FLAT = 1e-10  # of G's diagonal, added to G + P, so that a direction in which both are flat counts for nothing
STIFFEST = 1e10  # of G's diagonal: a group that has only just entered has a curvature without bound


@dataclass(frozen=True)
class Curvatures:
    """G is `gram`. P is diag(`ridge`), and c (I − u u') for each group, of `stiffness` c and unit direction u.

    Least squares has the same G for each response. It is then held once, and `directions` has a column for each.
    """

    gram: Floats
    ridge: Floats
    stiffness: Floats
    groups: Ints
    directions: Floats

    def trace(self) -> float:
        """By Woodbury's identity, arranged so that nothing cancels however stiff a group is."""
        gram = self.gram
        diagonal = np.diag_indices(len(self.gram))
        sizes = self._sizes()
        soft = gram.copy()
        soft[diagonal] += self.ridge + FLAT * sizes
        stiffness = np.minimum(self.stiffness, STIFFEST * sizes.max(initial=0))
        inverse = np.linalg.inv(soft + np.diag(stiffness))
        total = self.directions.shape[1] * np.vdot(inverse, gram)
        own = np.flatnonzero(stiffness > 0)
        if not len(own):
            return float(total)
        groups = np.unique(self.groups[own], return_inverse=True)[1]
        members = sp.csr_array((np.ones(len(own)), (groups, np.arange(len(own)))))
        yielding = inverse[:, own] * stiffness[own]
        alike = self.directions[own] @ self.directions[own].T
        room, gain = (
            members @ (members @ (alike * part)).T for part in (soft[own] @ yielding, yielding.T @ gram @ yielding)
        )
        return float(total + np.linalg.solve(room, gain).trace())

    def along(self, multiples: Floats) -> Floats:
        """Without groups, the trace for each multiple of P. One decomposition serves them all."""
        from scipy.linalg import eigh

        sizes = self._sizes()
        if not len(sizes):
            return np.zeros(len(multiples))
        vectors = eigh(self.gram, self.gram + np.diag(self.ridge + FLAT * sizes))[1]
        loss = np.einsum("ij,ij->j", vectors, self.gram @ vectors).clip(0)
        ridge = self.ridge @ vectors**2
        flat = FLAT * sizes @ vectors**2
        return self.directions.shape[1] * (loss / (loss + flat + multiples[:, None] * ridge)).sum(axis=1)

    def _sizes(self) -> Floats:
        diagonal = self.gram.diagonal()
        return np.maximum(diagonal, FLAT * diagonal.max(initial=0) or 1.0)
