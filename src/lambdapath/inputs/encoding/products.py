"""An interaction: the products of two variables' columns."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.inputs.encoding.basis import HALF, NO_COLUMN, Axis, Block, Cells, OfVariable
from lambdapath.inputs.schema import Variable
from lambdapath.inputs.values import Values


@dataclass(frozen=True, eq=False)
class Product(Cells):
    """Its columns and its cells are the pairs of the two sides', with the right one's changing fastest."""

    left: OfVariable
    right: OfVariable

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.left.variable, self.right.variable

    @property
    def width(self) -> int:
        return self.left.width * self.right.width

    @property
    def n_cells(self) -> int:
        return self.left.n_cells * self.right.n_cells

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.left.axes + self.right.axes

    @property
    def feature_names(self) -> list[str]:
        return [f"{first}:{second}" for first in self.left.feature_names for second in self.right.feature_names]

    @property
    def key(self) -> Hashable:
        return self.left.key, self.right.key

    @property
    def present(self) -> Mask:
        return np.outer(self.left.present, self.right.present).ravel()

    def scales(self, standardize: bool | str) -> Floats:
        """A product of indicators is an indicator, and has their one scale if either side does."""
        sides = (self.left, self.right)
        halved = any((side.scales(standardize) == HALF).any() for side in sides)
        return np.full(self.width, HALF if halved and all(side.is_indicators for side in sides) else np.nan)

    def cells(self, values: Values) -> Array:
        left, right = (side.cells(values).astype(np.int64) % side.n_cells for side in (self.left, self.right))
        return left * self.right.n_cells + right

    def times(self, values: Values) -> Floats | None:
        left, right = self.left.times(values), self.right.times(values)
        if left is None or right is None:
            return right if left is None else left
        return left * right

    @property
    def stored_columns(self) -> Ints:
        left, right = self.left.stored_columns[:, None], self.right.stored_columns
        return np.where((left == NO_COLUMN) | (right == NO_COLUMN), NO_COLUMN, left * self.right.width + right).ravel()

    def block(self, values: Values) -> Block:
        if self.n_cells > 1:
            return super().block(values)
        return Block(self.axes, dense=np.reshape(self.times(values), (-1, 1)))  # type: ignore[arg-type]

    def by_cell(self, coefs: Floats) -> Floats:
        left, right, m = self.left, self.right, coefs.shape[1]
        table = left.by_cell(coefs.reshape(left.width, right.width * m)).reshape(left.n_cells, right.width, m)
        table = right.by_cell(table.swapaxes(0, 1).reshape(right.width, left.n_cells * m))
        return table.reshape(right.n_cells, left.n_cells, m).swapaxes(0, 1).reshape(self.n_cells, m)
