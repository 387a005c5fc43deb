"""A number's centred value, as one side of an interaction."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.inputs.encoding.basis import OfVariable
from lambdapath.inputs.values import Values


@dataclass(frozen=True, eq=False)
class Line(OfVariable):
    """All rows are in its one cell. A gap counts as the `centre`. A smooth's line is level beyond `low` and `high`."""

    centre: float = 0.0
    low: float = -np.inf
    high: float = np.inf

    is_indicators = False

    @property
    def width(self) -> int:
        return 1

    @property
    def n_cells(self) -> int:
        return 1

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    @property
    def key(self) -> Hashable:
        return self.centre, self.low, self.high

    @property
    def present(self) -> Mask:
        return np.ones(1, bool)

    def cells(self, values: Values) -> Array:
        return np.zeros(len(values), np.int8)

    def times(self, values: Values) -> Floats:
        return values.number(self.variable.position, self.centre).clip(self.low, self.high) - self.centre

    @property
    def stored_columns(self) -> Ints:
        return np.zeros(1, np.int64)

    def by_cell(self, coefs: Floats) -> Floats:
        return coefs
