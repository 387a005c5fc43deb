"""The plain values that a path is read from."""

from dataclasses import dataclass

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask


@dataclass(frozen=True)
class PathView:
    """Only the columns that are nonzero somewhere: `coefs` is (lambdas, outputs, names)."""

    title: str
    lambdas: Floats
    names: list[str]
    coefs: Floats
    deviations: Floats
    intercepts: Floats
    outputs: list[str]  # a title for each, or one empty string
    n_columns: int
    deviance_explained: Floats
    kkt: Floats
    converged: Mask
    effect: str  # what a coefficient changes, such as "the log odds of yes"

    @property
    def standardized(self) -> Floats:
        return self.coefs * self.deviations

    @property
    def n_nonzero(self) -> Ints:
        return self.coefs.any(axis=1).sum(axis=1)


@dataclass(frozen=True)
class CurveView:
    """A cross-validation curve. `chosen` gives each rule's place on the grid."""

    label: str
    lambdas: Floats
    mean: Floats
    se: Floats
    eligible: Mask
    chosen: dict[str, int]
    higher_is_better: bool
    name: str = ""

    @property
    def threshold(self) -> float:
        """The score one standard error worse than the best."""
        best = self.chosen["min"]
        return float(self.mean[best] + (-1 if self.higher_is_better else 1) * self.se[best])

    @property
    def shown(self) -> Floats:
        return np.where(self.eligible, self.mean, np.nan)
