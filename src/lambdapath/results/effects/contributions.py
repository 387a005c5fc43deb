"""What each variable adds to each row's η."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints
from lambdapath.results.effects.main import MainEffect
from lambdapath.results.effects.model import BASE, Effects
from lambdapath.results.prediction import Predictor
from lambdapath.results.records import Fit, Spot

OFFSET = "(offset)"
BYTES_FOR_AN_ENTRY = 24  # in the table, and in the copies made on the way


@dataclass(frozen=True, eq=False)
class Contributions:
    """They count from the same bases as `Effects`. Like a predictor, this can be sent to workers."""

    predictor: Predictor
    names: list[str]
    plain_places: Ints  # among the names, for the formula's plain numbers
    part_places: list[int]  # and for its parts
    constants: Floats  # (outputs, names)

    @classmethod
    def at(cls, fit: Fit, spot: Spot, predictor: Predictor) -> "Contributions":
        encoder = fit.encoder
        owners = np.unique(encoder.owners[spot.point.columns])
        names = [BASE, *map(encoder.owner_name, owners.tolist())]
        if fit.schema.roles.keys() & {"offset", "exposure"}:
            names.append(OFFSET)
        constants = np.zeros((fit.n_outputs, len(names)))
        for output in range(fit.n_outputs):
            effects = Effects.of(fit, spot.point, output)
            constants[output, 0] = effects.base
            for owner, effect in effects.coded.items():
                if isinstance(effect, MainEffect):
                    constants[output, 1 + owners.searchsorted(owner)] = -effect.shift
        part_owners = [encoder.owners[span.start] for _, span in encoder.using(spot.point.columns)[1]]
        part_places = (1 + owners.searchsorted(part_owners)).tolist()
        return cls(predictor, names, 1 + owners.searchsorted(predictor.formula.plain), part_places, constants)

    def of_rows(self, unseen: str, X: Any, given: dict[str, Any]) -> Floats:
        """A column for each output and name, with the names changing fastest."""
        formula = self.predictor.formula
        new = self.predictor.read(X, given, unseen)
        n_rows = len(new.values)
        what = f"A table of {self.constants.size:,} contributions for {n_rows:,} rows"
        runtime.require_memory(BYTES_FOR_AN_ENTRY * n_rows * self.constants.size, what, "Pass fewer rows at a time.")
        parts = np.tile(self.constants, (n_rows, 1, 1))
        if len(formula.plain):
            numbers = new.values.array(formula.plain, formula.fills)
            numbers = numbers.toarray() if sp.issparse(numbers) else numbers
            parts[:, :, self.plain_places] += numbers[:, None, :] * formula.slopes[:, :, 0].T
        for place, (basis, coefs) in zip(self.part_places, formula.parts, strict=True):
            parts[:, :, place] += basis.effects(new.values, coefs[:, :, 0])
        if (offset := new.roles.offset(self.predictor.n_outputs)) is not None:
            parts[:, :, -1] += offset
        if (exposure := new.roles.numbers("exposure", nonnegative=True)) is not None:
            with np.errstate(divide="ignore"):
                parts[:, :, -1] += np.log(exposure)[:, None]
        parts[~new.usable] = np.nan
        return parts.reshape(n_rows, -1)

    def of_no_rows(self) -> Floats:
        return np.empty((0, self.constants.size))
