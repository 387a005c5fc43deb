"""Pooling fold scores, and the two rules that choose λ."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath._support.vectors import as_numbers


@dataclass(frozen=True, eq=False)
class Curve:
    """Cross-validation at one l1_ratio. `mean`, `se` and `eligible` are (gammas, lambdas)."""

    l1_ratio: float
    lambdas: Floats
    gammas: Floats
    n_nonzero: Ints
    mean: Floats
    se: Floats
    eligible: Mask  # converged on the full data and in every fold

    def losses(self, higher_is_better: bool) -> Floats:
        return np.where(self.eligible, -self.mean if higher_is_better else self.mean, np.inf)


def pool(scores: Floats, weights: Floats, repeat: Ints) -> tuple[Floats, Floats]:
    """The weighted mean of the folds' scores and its standard error, averaged over the repeats."""
    means, errors = [], []
    for own in (repeat == r for r in range(repeat.max() + 1)):
        share = (weights[own] / weights[own].sum())[:, None, None]
        means.append((share * scores[own]).sum(axis=0))
        errors.append(np.sqrt((share * (scores[own] - means[-1]) ** 2).sum(axis=0) / (own.sum() - 1)))
    return np.mean(means, axis=0), np.mean(errors, axis=0)


def choose(losses: Floats, se: Floats) -> dict[str, tuple[int, int]]:
    """Each rule's place in (rising γ, falling λ) arrays. Ties go to the larger λ, then the larger γ."""
    if not np.isfinite(losses).any():
        raise ValueError("No λ can be selected: none has both converged and a finite score.")

    def first_within(limit: float) -> tuple[int, int]:
        within = losses <= limit
        k = int(within.any(axis=0).argmax())
        return int(np.flatnonzero(within[:, k])[-1]), k

    best = first_within(losses.min())
    return {"min": best, "1se": first_within(losses[best] + se[best])}


def select_lambda(lambdas: Any, mean: Any, se: Any, *, higher_is_better: bool = False) -> tuple[float, float]:
    """Returns `lambda_min` and `lambda_1se` for a curve in any order. Points without a finite score are skipped."""
    lambdas, mean, se = as_numbers(lambdas, "lambdas"), as_numbers(mean, "mean"), as_numbers(se, "se")
    if lambdas.ndim != 1 or not lambdas.shape == mean.shape == se.shape:
        raise ValueError(
            f"lambdas, mean and se must be flat and equally long, not {lambdas.shape}, {mean.shape} and {se.shape}."
        )
    if not (lambdas >= 0).all() or (se < 0).any():
        raise ValueError("lambdas and se cannot be negative, and lambdas cannot be NaN.")
    order = np.argsort(-lambdas)
    losses = np.where(np.isfinite(mean) & np.isfinite(se), -mean if higher_is_better else mean, np.inf)
    places = choose(losses[None, order], se[None, order])
    return float(lambdas[order[places["min"][1]]]), float(lambdas[order[places["1se"][1]]])
