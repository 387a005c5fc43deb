"""What a model remembers of its input, so that new rows are read in the same way."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lambdapath._support.types import Array

MISSING_LEVEL = "(missing)"


@dataclass(frozen=True)
class Variable:
    """A column of a table. A factor has an indicator for each level, or for the second of two."""

    name: str
    levels: tuple[str, ...] | None = None

    @property
    def indicated(self) -> tuple[str, ...]:
        assert self.levels is not None
        return self.levels[1:] if len(self.levels) == 2 else self.levels

    @property
    def feature_names(self) -> list[str]:
        return [self.name] if self.levels is None else [f"{self.name}={level}" for level in self.indicated]

    @property
    def width(self) -> int:
        return 1 if self.levels is None else len(self.indicated)


@dataclass(frozen=True)
class Schema:
    width: int
    variables: tuple[Variable, ...] | None = None  # None for an array of numbers
    named: bool = False  # prediction matches the variables by name
    missing: str = "error"
    roles: dict[str, Any] = field(default_factory=dict)  # for y, offset and so on, if given: its column's name, or None
    classes: Array | None = None
    strata: Array | None = None

    @cached_property
    def feature_names(self) -> list[str]:
        if self.variables is None:
            return [f"x{j}" for j in range(self.width)]
        return [name for variable in self.variables for name in variable.feature_names]

    def spans(self) -> Iterator[tuple[Variable, slice]]:
        """Each variable with its columns of the matrix."""
        first = 0
        for variable in self.variables or ():
            yield variable, slice(first, first + variable.width)
            first += variable.width

    def factors(self) -> list[tuple[Variable, slice]]:
        return [(variable, span) for variable, span in self.spans() if variable.levels is not None]

    def name(self, column: int) -> str:
        return f"x{column}" if self.variables is None else self.feature_names[column]

    def describe(self, column: int) -> str:
        return f"column {self.feature_names[column]!r}" if self.named else f"column {column}"
