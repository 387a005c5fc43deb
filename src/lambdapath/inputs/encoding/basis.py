"""A basis turns one variable, or a pair, into columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.inputs.schema import Variable
from lambdapath.inputs.values import Values

NO_COLUMN = -1
HALF = 0.5  # the one scale of indicators: the standard deviation of one that is on in half of the rows


class Rows(Protocol):
    """The training rows of one fit, wherever they live."""

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(values, weights, *arguments)`, added up over the parts of the rows."""

    def distribution(self, variable: Variable) -> tuple[Floats, Floats]:
        """A number's distinct values, increasing, and their weights."""


class Summary(NamedTuple):
    """Of a numeric variable, over the training rows that have a value."""

    mean: float = 0.0
    low: float = 0.0
    high: float = 0.0


class Axis(NamedTuple):
    """Along a `cumulative` axis, column k of a basis is the sum of the stored columns from k on."""

    size: int
    cumulative: bool = False


class Block(NamedTuple):
    """A basis's columns as stored: `dense`; or for each row one of them, by `codes`, with the value `times`."""

    axes: tuple[Axis, ...]
    codes: Array | None = None
    times: Floats | None = None
    dense: Floats | None = None

    @property
    def width(self) -> int:
        return int(np.prod([axis.size for axis in self.axes]))


@dataclass(frozen=True, eq=False)
class Basis(ABC):
    """It is fitted in two steps. `placed` sets its knots and centre, and `learned` takes the sum of the `tally`.

    All folds of a factor keep the same columns. Those that a separate fit would lack are not `present`.
    """

    is_indicators: ClassVar[bool] = True

    @property
    @abstractmethod
    def variables(self) -> tuple[Variable, ...]: ...

    @property
    def name(self) -> str:
        return ":".join(variable.name for variable in self.variables)

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def feature_names(self) -> list[str]: ...

    @property
    def needs_summary(self) -> bool:
        return False

    @property
    def key(self) -> Hashable:
        """Two fits of this basis with the same key have the same columns."""
        return None

    def placed(self, summary: Summary, rows: Rows) -> Self:
        return self

    @abstractmethod
    def tally(self, values: Values, weights: Floats) -> Any: ...

    @abstractmethod
    def learned(self, tally: Any) -> Self: ...

    @property
    @abstractmethod
    def present(self) -> Mask: ...

    @property
    def sign(self) -> int:
        """That which every coefficient must have, or 0."""
        return 0

    def scales(self, standardize: bool | str) -> Floats:
        """Each column's s_j, or NaN for its standard deviation. `standardize` is true or "numbers"."""
        return np.full(self.width, HALF if standardize == "numbers" and self.is_indicators else np.nan)

    @abstractmethod
    def block(self, values: Values) -> Block: ...

    @abstractmethod
    def effects(self, values: Values, coefs: Floats) -> Floats:
        """What it adds to each row's η, (rows, m), for `coefs` of shape (width, m)."""


@dataclass(frozen=True, eq=False)
class Cells(Basis):
    """Each row falls in one cell, such as a level or a band, and has the value 1 there or else a number of its own.

    `counts` has each cell's weight and then its number of rows. The last two cells are for UNSEEN and GAP.
    """

    counts: Floats = field(default_factory=lambda: np.empty((2, 0)), kw_only=True)

    @property
    @abstractmethod
    def n_cells(self) -> int: ...

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (Axis(self.width),)

    @abstractmethod
    def cells(self, values: Values) -> Array:
        """Each row's cell. The last two may be counted from the end."""

    def times(self, values: Values) -> Floats | None:
        return None

    @property
    @abstractmethod
    def stored_columns(self) -> Ints:
        """Each cell's column as stored, or NO_COLUMN."""

    @abstractmethod
    def by_cell(self, coefs: Floats) -> Floats:
        """The effect of each cell, (cells, m). One that training never saw gets the average."""

    def tally(self, values: Values, weights: Floats) -> Floats:
        cells = self.cells(values).astype(np.int64)
        cells[cells < 0] += self.n_cells
        return np.array([np.bincount(cells, weights, self.n_cells), np.bincount(cells, minlength=self.n_cells)])

    def learned(self, tally: Floats) -> Self:
        return replace(self, counts=tally)

    def block(self, values: Values) -> Block:
        narrow = self.stored_columns.astype(np.min_scalar_type(NO_COLUMN - self.width))
        return Block(self.axes, narrow[self.cells(values)], self.times(values))

    def effects(self, values: Values, coefs: Floats) -> Floats:
        effects = self.by_cell(coefs).take(self.cells(values), axis=0)
        times = self.times(values)
        return effects if times is None else effects * times[:, None]


@dataclass(frozen=True, eq=False)
class OfVariable(Cells):
    variable: Variable

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.variable,)
