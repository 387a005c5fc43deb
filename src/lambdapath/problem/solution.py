"""A path's solutions in the units of X, and the reasons why a solve or a path ends. A point is the fit at one λ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask

PER_POINT = ("lambdas", "intercepts", "deviance_explained", "kkt", "converged", "n_iter")


class Status(IntEnum):
    """The outcome of solving one point."""

    CONVERGED = 0
    MAX_ITER = 1  # It used all its iterations.
    STALLED = 2  # No step lowers the objective or the KKT violation any further.
    NO_OPTIMUM = 3  # At λ = 0 or in a refit, a direction was found along which the loss never stops falling.
    TOO_MANY_COLUMNS = 4  # A refit has at least as many columns as rows, so its optimum, if any, is not unique.
    UNKNOWN = 5  # It did not converge, and the cause was not kept, as in a saved file.
    ROUNDING = 6  # Rounding alone could put its violation above tol.


class StopReason(Enum):
    """The reason why a path ended. Each value is the template of the text that `stop_reason` shows."""

    END_OF_GRID = "the end of the grid"
    EXTENDED = "the end of the grid, which was extended while the score improved"
    BEST_AT_END = "the end of the grid that was given, whose last λ scored best"
    NOTHING_TO_FIT = "no penalized column can enter"
    SATURATED = "the penalized columns explain 99.9% of the deviance left to them"
    MAX_FEATURES = "the next λ has more than max_features={max_features} nonzero coefficients"
    DIVERGED = (
        "the next λ has no finite fit, since coefficients that are too large to be penalized separate the rows "
        "(an l1_ratio below 1 keeps them finite, and the lasso may well predict better)"
    )
    FOLD_DIVERGED = "in a fold, " + DIVERGED
    PAST_THE_BEST = "the search stopped early, since its last five λ each scored clearly worse than the best"

    def describe(self, max_features: int | None) -> str:
        return self.value.format(max_features=max_features)


@dataclass(frozen=True, eq=False)
class Solution:
    """Some points of a path. Its arrays are read-only, and all but `columns` have the points on their first axis."""

    columns: Ints  # These sorted columns of X are nonzero at some point.
    coefs: Floats  # (points, outputs, columns)
    lambdas: Floats
    intercepts: Floats  # (points, outputs)
    deviance_explained: Floats
    kkt: Floats  # The worst relative violation of the KKT conditions.
    converged: Mask
    n_iter: Ints
    known_status: Ints | None = None  # A saved file does not keep this.
    thresholds: Floats | None = None  # (points, classes − 1), for ordered classes.

    def __post_init__(self) -> None:
        for array in vars(self).values():
            if array is not None:
                array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.lambdas)

    def __getitem__(self, which: int | slice | Ints) -> "Solution":
        """Return some of the points. An integer gives a solution with one point."""
        index = [which] if isinstance(which, int | np.integer) else which
        coefs = self.coefs[index]
        used = coefs.any(axis=(0, 1))
        rest = {name: getattr(self, name)[index] for name in self._per_point}
        return Solution(self.columns[used], coefs[:, :, used], **rest, known_status=self.status[index])

    @property
    def _per_point(self) -> tuple[str, ...]:
        return PER_POINT if self.thresholds is None else (*PER_POINT, "thresholds")

    @property
    def status(self) -> Ints:
        """Each point's `Status`."""
        if self.known_status is None:
            return np.where(self.converged, Status.CONVERGED, Status.UNKNOWN)
        return self.known_status

    @property
    def n_nonzero(self) -> Ints:
        return self.coefs.any(axis=1).sum(axis=1)

    def arrays(self) -> dict[str, Array]:
        """Return the arrays that a saved model keeps, by name."""
        return {name: getattr(self, name) for name in ("columns", "coefs", *self._per_point)}

    def coefs_on(self, columns: Ints) -> Floats:
        """Return the coefficients of these sorted columns, which must include all of `self.columns`."""
        coefs = np.zeros((*self.coefs.shape[:2], len(columns)))
        self._write_coefs(columns, coefs)
        return coefs

    def _write_coefs(self, columns: Ints, out: Floats) -> None:
        if len(columns) == len(self.columns):
            out[:] = self.coefs
        else:
            out[:, :, np.searchsorted(columns, self.columns)] = self.coefs

    def blended(self, refit: "Solution", gamma: float) -> "Solution":
        """Return γ times these points plus 1 − γ times their unpenalized refits.

        This is the relaxed lasso in the form of Hastie, Tibshirani and Tibshirani (2020). `deviance_explained`, `kkt`
        and `n_iter` remain those of the penalized points.
        """
        if gamma == 1:
            return self
        thresholds = refit.thresholds
        if gamma > 0 and thresholds is not None and self.thresholds is not None:  # Zero times infinity would be NaN.
            thresholds = gamma * self.thresholds + (1 - gamma) * thresholds
        return replace(
            self,
            thresholds=thresholds,
            coefs=gamma * self.coefs + (1 - gamma) * refit.coefs_on(self.columns),
            intercepts=gamma * self.intercepts + (1 - gamma) * refit.intercepts,
            converged=self.converged & refit.converged,
            known_status=np.where(self.converged, refit.status, self.status),
        )

    @staticmethod
    def join(parts: Sequence["Solution"]) -> "Solution":
        if len(parts) == 1:
            return parts[0]
        columns = np.flatnonzero(np.bincount(np.concatenate([part.columns for part in parts])))
        rest = {name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._per_point}
        coefs = np.zeros((len(rest["lambdas"]), parts[0].coefs.shape[1], len(columns)))
        for part, out in zip(parts, np.split(coefs, np.cumsum([len(part) for part in parts[:-1]])), strict=True):
            part._write_coefs(columns, out)
        return Solution(columns, coefs, **rest, known_status=np.concatenate([part.status for part in parts]))
