"""`Schema`: the variables of X, with their names and levels.

The schema is learned once from all the training rows, and is shared by every fold. It is saved with the model, so that
new rows are read in the same way.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Array
from lambdapath.inputs.codebook import Codebook

if TYPE_CHECKING:
    from lambdapath.inputs.variants import Variants

MISSING_LEVEL = "(missing)"
MISSING = -1  # the level code of a missing value, in a factor that has no level for those
UNSEEN = -2  # the level code of a label that is not one of the factor's levels


@dataclass(frozen=True)
class Variable:
    """One predictor: a column of the user's X. It is a factor if it has `levels`, and numeric otherwise."""

    name: str
    position: int  # its index among the predictors
    levels: tuple[str, ...] | None = None
    ranked: bool = False  # whether the levels are ordered, as in an ordered categorical

    @cached_property
    def level_positions(self) -> dict[str, int]:
        return {level: k for k, level in enumerate(self.levels or ())}


@dataclass(frozen=True)
class Schema:
    """The predictors, and what was given with them. Every variable that is not in `factors` is numeric.

    Any covariates are the first variables, and X's columns follow.
    """

    n_variables: int
    names: tuple[str, ...] | None = None  # X's names. None for an array, whose columns are x0, x1 and so on
    factors: dict[int, Variable] = field(default_factory=dict)  # by position
    missing: str = "error"  # the `missing` option
    roles: dict[str, list[str] | None] = field(default_factory=dict)  # y, offset and so on, with their columns' names
    classes: Array | None = None
    statuses: tuple[int | str, ...] = ()  # those that y had in training, with competing risks
    strata: Array | None = None
    covariates: tuple[str, ...] = ()  # their names
    variants: "Variants | None" = None  # X's columns, if it is genotypes
    unmatched: tuple[int, int] | None = None  # the people only in the genotypes and only in the covariates, if matched
    codebook: Codebook = field(default_factory=Codebook)  # It is saved as the fit's `file_options`.

    @property
    def named(self) -> bool:
        return self.names is not None

    @property
    def y_labels(self) -> Array | None:
        """The classes or the statuses, if y has either."""
        return np.array(self.statuses, object) if self.statuses else self.classes

    @property
    def imputes(self) -> bool:
        return self.missing in ("impute", "indicate")

    @cached_property
    def positions(self) -> dict[str, int]:
        return dict(zip(self.all_names(), range(self.n_variables), strict=True))

    def all_names(self) -> tuple[str, ...]:
        return self.covariates + (self.names or tuple(f"x{j}" for j in range(self.n_variables - len(self.covariates))))

    def name(self, position: int) -> str:
        column = position - len(self.covariates)
        if column < 0:
            return self.covariates[position]
        return f"x{column}" if self.names is None else self.names[column]

    def is_variant(self, position: int) -> bool:
        return self.variants is not None and len(self.covariates) <= position < self.n_variables

    def is_imputed(self, position: int) -> bool:
        """Return whether a prediction fills in this variable's missing values. It always fills in a missing call."""
        return self.imputes or self.is_variant(position)

    @property
    def n_codable(self) -> int:
        """The number of leading variables that may have a term or an interaction. A variant enters only as a count."""
        return self.n_variables if self.variants is None else len(self.covariates)

    def variable(self, position: int) -> Variable:
        return self.factors.get(position) or Variable(self.name(position), position)

    def describe(self, position: int) -> str:
        column = position - len(self.covariates)
        return f"column {self.name(position)!r}" if self.named or column < 0 else f"column {column}"

    def key(self, given: object) -> str:
        """Return the name that a caller means by a key. An array's column may be given by its number."""
        return str(given).strip() if self.named or isinstance(given, str) else f"x{given}"
