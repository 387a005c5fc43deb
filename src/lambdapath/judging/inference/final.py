"""The last step: y on the target and its controls, without a penalty; and why that may have no answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lambdapath._support.types import Floats
from lambdapath._support.vectors import listing
from lambdapath.errors import Argument, InputError, NoOptimumError, Use
from lambdapath.families import Family, Outcome
from lambdapath.judging.inference.refit import DEPENDENT, Refit, orthonormal, refit

COLLINEAR = 100 * DEPENDENT  # of a target's squares, left by its controls
NO_NOISE = 1e-13  # of the fitted values: residuals under this are rounding
LEAST_PART = 0.01  # of the largest coefficient, for a column to be named as part of a dependence


@dataclass(frozen=True)
class Final:
    """The columns of one target's refit, standardized."""

    name: str
    control_names: list[str]
    target_names: list[str]
    controls: Floats  # the ones, and then the named controls
    components: Floats
    targets: Floats

    def fitted(self, family: Family, outcome: Outcome) -> tuple[Refit, Floats, Floats]:
        """The refit, and the `basis` and `influence` that `jackknife` takes."""
        others = np.hstack([self.controls, self.components])
        basis = orthonormal(others, outcome.weights)
        self._check(basis, outcome.weights)
        fit = refit(family, outcome, np.hstack([basis, self.targets]))
        if family.least_squares:
            self._check_noise(fit)
        targets = self.targets[fit.rows]
        if fit.receding is not None:
            if len(fit.rows) <= len(self.target_names) + 1:
                raise self._separates(fit)
            weights = outcome.weights[fit.rows]
            basis = orthonormal(others[fit.rows], weights)
            if not _has_room(basis, targets) or _first_dependent(basis, targets, weights) is not None:
                raise self._separates(fit)
        root = np.sqrt(fit.curvature)[:, None]
        basis = orthonormal(basis, fit.curvature) * root
        left = targets * root
        left -= basis @ (basis.T @ left)
        influence: Any = np.linalg.solve(left.T @ left, left.T).T
        return fit, np.hstack([basis, orthonormal(left, np.ones(len(left)))]), influence

    def _check(self, basis: Floats, weights: Floats) -> None:
        if not _has_room(basis, self.targets):
            raise InputError(
                f"There are too few rows, {len(basis):,}, to estimate the effect of {self.name!r} beside the intercept "
                f"and {len(self.control_names):,} controls. Leave some out, give any term fewer knots, force fewer by ",
                Argument("penalty_factor"), ", or find more rows.",
            )  # fmt: skip
        if (k := _first_dependent(basis, self.targets, weights)) is None:
            return
        others = self._parts_of(self.targets[:, k], k)
        raise InputError(
            f"{self.target_names[k]!r} is collinear with its controls ({listing(others)}), so their effects cannot be "
            "told apart. Leave those out, as with ", Use(penalty_factor=dict.fromkeys(others[:1], np.inf)), ".",
            column=self.target_names[k],
        )  # fmt: skip

    def _check_noise(self, fit: Refit) -> None:
        if np.abs(fit.scores / fit.curvature).max() <= NO_NOISE * np.abs(fit.eta).max():
            names = self._parts_of(fit.eta, len(self.target_names))
            raise InputError(
                Argument("y"), f" is an exact sum of columns ({listing(names)}), so it has no noise from which to "
                "make an interval. Leave out any that give y away, as with ",
                Use(penalty_factor=dict.fromkeys(names[:1], np.inf)), ".",
            )  # fmt: skip

    def _separates(self, fit: Refit) -> NoOptimumError:
        assert fit.receding is not None
        names = self._parts_of(fit.receding, len(self.target_names))
        rows = len(self.targets)
        return NoOptimumError(
            f"The refit for {self.name!r} separates: by {listing(names)}, {rows - len(fit.rows):,} of {rows:,} rows "
            "are predicted perfectly, so the effect has no finite estimate. Merge a level that has only one outcome "
            "with another, leave out a column that gives y away, or find more rows."
        )

    def _parts_of(self, vector: Floats, n_targets: int) -> list[str]:
        """Which of the controls and the first few targets make up this vector, the largest part first."""
        parts = np.abs(np.linalg.lstsq(np.hstack([self.controls, self.targets[:, :n_targets]]), vector)[0][1:])
        names = self.control_names + self.target_names
        least = LEAST_PART * parts.max(initial=0)
        return [names[k] for k in np.argsort(-parts, kind="stable") if parts[k] >= least]


def _has_room(basis: Floats, targets: Floats) -> bool:
    return len(basis) > basis.shape[1] + targets.shape[1]


def _first_dependent(basis: Floats, targets: Floats, weights: Floats) -> int | None:
    """The first of the targets that the basis and the targets before it determine."""
    left = (targets - basis @ (basis.T @ (targets * weights[:, None]))) * np.sqrt(weights)[:, None]
    dependent = np.square(np.diagonal(np.linalg.qr(left, mode="r"))) <= COLLINEAR * weights.sum()
    return int(dependent.argmax()) if dependent.any() else None
