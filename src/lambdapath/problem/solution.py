"""Solved points of a path, in the columns' own units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask

PER_POINT = ("lambdas", "intercepts", "deviance_explained", "kkt", "converged", "n_iter")


@dataclass(frozen=True, eq=False)
class Solution:
    """`coefs` is (points, outputs, columns), for just the `columns` that are nonzero at some point."""

    columns: Ints
    coefs: Floats
    lambdas: Floats
    intercepts: Floats
    deviance_explained: Floats
    kkt: Floats
    converged: Mask
    n_iter: Ints

    def __post_init__(self) -> None:
        for array in vars(self).values():
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.lambdas)

    def __getitem__(self, which: int | slice | Ints) -> "Solution":
        """Some of the points. A number gives a solution of one."""
        index = [which] if isinstance(which, int | np.integer) else which
        coefs = self.coefs[index]
        used = coefs.any(axis=(0, 1))
        return Solution(self.columns[used], coefs[:, :, used], *(getattr(self, name)[index] for name in PER_POINT))

    @property
    def n_nonzero(self) -> Ints:
        return self.coefs.any(axis=1).sum(axis=1)

    def on(self, columns: Ints) -> Floats:
        """The coefficients of sorted columns that include all of this solution's."""
        coefs = np.zeros((*self.coefs.shape[:2], len(columns)))
        coefs[:, :, np.searchsorted(columns, self.columns)] = self.coefs
        return coefs

    def blended(self, refit: "Solution", gamma: float) -> "Solution":
        """γ of these points, and 1 − γ of their unpenalized refits."""
        if gamma == 1:
            return self
        return replace(
            self,
            coefs=gamma * self.coefs + (1 - gamma) * refit.on(self.columns),
            intercepts=gamma * self.intercepts + (1 - gamma) * refit.intercepts,
            converged=self.converged & refit.converged,
        )

    @staticmethod
    def join(parts: Sequence["Solution"]) -> "Solution":
        if len(parts) == 1:
            return parts[0]
        columns = np.unique(np.concatenate([part.columns for part in parts]))
        rest = (np.concatenate([getattr(part, name) for part in parts]) for name in PER_POINT)
        return Solution(columns, np.concatenate([part.on(columns) for part in parts]), *rest)
