"""How a model's coefficients map to the solver's flat vector β, and back.

The solver works on the *fitting scale*: its columns are centred and scaled, and come after a column of ones. A
*coordinate* is an index into β, and stands for one column and one output.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class Layout:
    """Gives each coordinate's column of the design, and its output.

    Column 0 is the intercept's, and its coordinates come first, in the order of the outputs. The others may be in any
    order, which lets the coefficients of a group be adjacent.
    """

    column: Ints
    output: Ints
    n_outputs: int
    is_by_column: bool = False  # If True, β is a flattened (columns, outputs) matrix.

    @classmethod
    def by_column(cls, n_columns: int, n_outputs: int) -> "Layout":
        column, output = np.divmod(np.arange(n_columns * n_outputs), n_outputs)
        return cls(column, output, n_outputs, is_by_column=True)

    def __len__(self) -> int:
        return len(self.column)

    @property
    def n_columns(self) -> int:
        return len(self.column) // self.n_outputs

    @property
    def intercepts(self) -> slice:
        return slice(self.n_outputs)

    @cached_property
    def coordinates(self) -> Ints:
        """The coordinate of each coefficient, as a (columns, outputs) matrix."""
        matrix = np.empty((self.n_columns, self.n_outputs), np.int64)
        matrix[self.column, self.output] = np.arange(len(self))
        return matrix

    def reordered(self, order: Ints) -> "Layout":
        return Layout(self.column[order], self.output[order], self.n_outputs)

    def flat(self, matrix: Floats) -> Floats:
        """Put the entries of a (columns, outputs) matrix in the order of the coordinates."""
        return matrix[self.column, self.output]

    def columns_of(self, coordinates: Ints) -> Ints:
        """Return the distinct columns that these coordinates belong to."""
        columns = self.column[coordinates]
        return columns if self.n_outputs == 1 else np.bincount(columns).nonzero()[0]

    def tabulate(self, coordinates: Ints) -> tuple[Ints, Ints]:
        """Return the coordinates' sorted columns, and their flat indices in a (those columns, outputs) matrix."""
        columns = self.column[coordinates]
        used = np.bincount(columns) > 0
        return used.nonzero()[0], (used.cumsum() - 1)[columns] * self.n_outputs + self.output[coordinates]

    def by_output(self, coordinates: Ints) -> list[Ints]:
        """Returns, for each output, the positions of its coefficients among these coordinates."""
        outputs = self.output[coordinates]
        order = outputs.argsort(kind="stable")
        return np.split(order, np.bincount(outputs, minlength=self.n_outputs).cumsum()[:-1])


class Scaling(NamedTuple):
    """Defines the fitting scale, and converts coefficients between it and the units of X and y.

    The solver's design is a column of ones and then (X[:, columns] − centre) / scale. If the loss depends on y − η, its
    response is (y − origin) / y_scale. `problem.specification.choose_scaling` makes one.
    """

    columns: Ints  # The columns of X that can be nonzero. The next three arrays have an entry for each of them.
    centre: Floats
    scale: Floats
    rms: Floats  # Each column's root mean square on the fitting scale.
    centred: bool
    deviations: Floats  # For every column of X, its standard deviation, or its |value| if constant and uncentred.
    origin: Floats  # Subtracting this from y keeps a large mean from costing digits.
    y_scale: Floats  # 1 unless there are several responses.
    response_sd: float  # The root mean square of the scaled responses' standard deviations.
    layout: Layout

    @property
    def coordinate_rms(self) -> Floats:
        """`rms` for each coordinate, including the intercepts."""
        return np.concatenate([[1.0], self.rms])[self.layout.column]

    def to_beta(self, intercepts: Floats, coefs: Floats) -> Floats:
        """Return β for intercepts and coefficients (outputs, `columns`) that are in the units of X and y."""
        scaled_intercepts = (intercepts - self.origin + coefs @ self.centre) / self.y_scale
        return self.layout.flat(np.vstack([scaled_intercepts, (coefs * self.scale).T / self.y_scale]))

    def gather(self, parts: Sequence[tuple[Ints, Floats]]) -> tuple[Floats, Ints]:
        """Stack runs of points, each given as its coordinates and its β (coordinates, points).

        Return β as (points, outputs, 1 + used columns), and the positions of the used columns in `columns`.
        """
        layout = self.layout
        is_used = np.zeros(layout.n_columns, bool)
        is_used[0] = True
        for coordinates, _ in parts:
            is_used[layout.column[coordinates]] = True
        used = is_used.nonzero()[0]
        stacked = np.zeros((sum(beta.shape[1] for _, beta in parts), layout.n_outputs, len(used)))
        first = 0
        for coordinates, beta in parts:
            run = stacked[first : first + beta.shape[1]]
            columns = layout.column[coordinates]
            if layout.n_outputs == 1 and columns.tobytes() == used.tobytes():
                run[:, 0] = beta.T
            else:
                run[:, layout.output[coordinates], used.searchsorted(columns)] = beta.T
            first += beta.shape[1]
        return stacked, used[1:] - 1

    def to_coefs(self, stacked: Floats, used: Ints, lower: Floats, upper: Floats) -> Floats:
        """Convert the result of `gather` to X's units. A coefficient at one of its limits comes out exactly there."""
        beta, scale = stacked[:, :, 1:], self.scale[used] / self.y_scale[:, None]
        if (np.isinf(lower) & np.isinf(upper)).all():
            return beta / scale
        return np.where(beta <= lower * scale, lower, np.where(beta >= upper * scale, upper, beta / scale))

    def to_intercepts(self, stacked: Floats, used: Ints, coefs: Floats) -> Floats:
        """Return the intercepts (points, outputs) that go with these coefficients in X's units."""
        return stacked[:, :, 0] * self.y_scale + self.origin - coefs @ self.centre[used]
