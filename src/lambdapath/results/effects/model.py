"""All effects of one output at one point."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.problem.solution import Solution
from lambdapath.results.effects.interactions import Interaction, interaction
from lambdapath.results.effects.main import MainEffect, main_effect
from lambdapath.results.records import Fit

BASE = "(base)"


@dataclass(frozen=True, eq=False)
class Effects:
    """η is the `base`, plus the effect of each of the `owners`, which are variables and then interactions.

    Only the `coded` ones are made at once. There may be millions of the others, which are plain numbers.
    """

    fit: Fit
    coefs: Floats  # of every column
    intercept: float
    owners: Ints
    coded: dict[int, MainEffect | Interaction]

    @classmethod
    def of(cls, fit: Fit, point: Solution, output: int) -> "Effects":
        coefs = np.zeros(fit.encoder.width)
        coefs[point.columns] = point.coefs[0, output]
        owners = np.unique(fit.encoder.owners[coefs != 0])
        coded = {
            owner: main_effect(fit, owner, coefs) if owner < fit.schema.n_variables else interaction(fit, owner, coefs)
            for owner in np.intersect1d(owners, np.array(list(fit.encoder.spans_by_owner), np.int64)).tolist()
        }
        return cls(fit, coefs, point.intercepts.item(0, output), owners, coded)

    @property
    def base(self) -> float:
        """η at each factor's base level and band, each curve's mean, and 0 for plain numbers, before interactions."""
        return self.intercept + sum(effect.shift for effect in self.coded.values() if isinstance(effect, MainEffect))

    @property
    def has_interactions(self) -> bool:
        return any(isinstance(effect, Interaction) for effect in self.coded.values())

    def __getitem__(self, owner: int) -> MainEffect | Interaction:
        return self.coded.get(owner) or main_effect(self.fit, owner, self.coefs)

    def __iter__(self) -> Iterator[MainEffect | Interaction]:
        return map(self.__getitem__, self.owners.tolist())
