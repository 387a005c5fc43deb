"""A quick route for one row, as a web service has it. Anything unusual takes the general route."""

import math
import sys
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.inputs.encoding import Basis
from lambdapath.inputs.encoding.basis import Cells, OfVariable
from lambdapath.inputs.encoding.indicators import GapIndicator
from lambdapath.inputs.encoding.lines import Line
from lambdapath.inputs.encoding.products import Product
from lambdapath.inputs.encoding.smooth import Splines
from lambdapath.inputs.encoding.steps import LevelSteps, NumberSteps
from lambdapath.inputs.labels import as_label
from lambdapath.inputs.schema import GAP, MISSING_LEVEL, Schema, Variable
from lambdapath.results.formula import Formula

NUMBERS = (float, int, np.floating, np.integer)

Record = dict[str, Any]
Locator = Callable[[Record], tuple[int, float]]  # a line of a table of effects, and what multiplies it


class _Unusual(Exception):
    pass


class OneRow:
    """All effects are stacked in one table. A row picks some of its lines, and η is their weighted sum."""

    def __init__(self, formula: Formula, schema: Schema) -> None:
        self._schema = schema
        self._plain = list(zip(map(schema.name, formula.plain.tolist()), formula.fills.tolist(), strict=True))
        tables = [formula.intercepts.T, formula.slopes[:, :, 0]]
        self._locators: list[tuple[int, Locator]] = []
        first = 1 + len(self._plain)
        for basis, coefs in formula.parts:
            for table, locator in self._lookups(basis, coefs[:, :, 0]):
                self._locators.append((first, locator))
                tables.append(table)
                first += len(table)
        self._table = np.vstack(tables)

    def read(self, row: Record, given: dict[str, Any]) -> tuple[Floats, Floats | None, Floats | None] | None:
        """η, the offset and the exposure; or None if the general route must answer, or say what is wrong."""
        if not self._schema.named:
            return None
        try:
            times = [1.0, *(self._number(row[name], fill) for name, fill in self._plain)]
            lines = list(range(len(times)))
            for first, locator in self._locators:
                line, multiplier = locator(row)
                lines.append(first + line)
                times.append(multiplier)
            offset, exposure = self._role("offset", row, given), self._role("exposure", row, given)
        except (_Unusual, KeyError, TypeError, OverflowError):
            return None
        if len(lines) == 1 or (exposure is not None and exposure[0] < 0):
            return None
        eta = np.dot(times, self._table.take(lines, axis=0))[None]
        if offset is not None and eta.size > 1:
            return None
        return eta, None if offset is None else offset[None], exposure

    def _role(self, role: str, row: Record, given: dict[str, Any]) -> Floats | None:
        if role not in self._schema.roles and given[role] is None:
            return None
        names = self._schema.roles[role] or []
        if given[role] is None and len(names) != 1:
            raise _Unusual
        value = row[names[0]] if given[role] is None else given[role]
        if not isinstance(value, NUMBERS) or not math.isfinite(value):
            raise _Unusual
        return np.array([value], float)

    def _number(self, value: Any, fill: float) -> float:
        if isinstance(value, NUMBERS) and math.isfinite(value):
            return float(value)
        if _is_gap(value) and self._schema.fills_gaps:
            return fill
        raise _Unusual

    def _level(self, value: Any, variable: Variable) -> int:
        if isinstance(value, str) and value in variable.level_positions:
            return variable.level_positions[value]
        if not _is_gap(value):
            return variable.level_positions[as_label(value)]
        if self._schema.fills_gaps:
            return variable.level_positions.get(MISSING_LEVEL, GAP)
        raise _Unusual

    def _lookups(self, basis: Basis, coefs: Floats) -> list[tuple[Floats, Locator]]:
        if isinstance(basis, Cells):
            return [(basis.by_cell(coefs), self._locator(basis))]
        assert isinstance(basis, Splines)
        cubics = np.stack([basis.polynomials(own) for own in coefs.T], axis=2)
        knots = basis.knots.tolist()
        name = basis.name

        def power(degree: int) -> Locator:
            def locate(row: Record) -> tuple[int, float]:
                x = min(max(self._number(row[name], basis.fill), knots[0]), knots[-1])
                piece = bisect_right(knots, x, 1, len(knots) - 1) - 1
                return piece, (x - knots[piece]) ** degree

            return locate

        return [(cubics[:, degree], power(degree)) for degree in range(cubics.shape[1])]

    def _locator(self, basis: Cells) -> Locator:
        if isinstance(basis, Product):
            left = self._locator(basis.left)
            right = self._locator(basis.right)
            across = basis.right.n_cells

            def locate(row: Record) -> tuple[int, float]:
                (first, x), (second, y) = left(row), right(row)
                return first * across + second, x * y

            return locate
        assert isinstance(basis, OfVariable)
        name, variable, n_cells = basis.name, basis.variable, basis.n_cells
        if isinstance(basis, Line):
            return lambda row: (
                0,
                min(max(self._number(row[name], basis.centre), basis.low), basis.high) - basis.centre,
            )
        if isinstance(basis, NumberSteps):
            knots = basis.knots.tolist()
            return lambda row: (bisect_right(knots, self._number(row[name], basis.fill)), 1.0)
        if isinstance(basis, GapIndicator) and variable.levels is None:
            return lambda row: (math.isnan(self._number(row[name], math.nan)), 1.0)
        gap = variable.level_positions.get(MISSING_LEVEL)
        if isinstance(basis, GapIndicator):
            return lambda row: (self._level(row[name], variable) == gap, 1.0)
        if isinstance(basis, LevelSteps):
            return lambda row: ((GAP if (level := self._level(row[name], variable)) == gap else level) % n_cells, 1.0)
        return lambda row: (self._level(row[name], variable) % n_cells, 1.0)


def as_record(X: Any) -> Record | None:
    """X's values by name, if it is a dict, a list of one, a pandas Series or a pandas frame of one row."""
    if isinstance(X, list) and len(X) == 1 and isinstance(X[0], dict):
        return X[0]
    if isinstance(X, dict):
        return X
    pandas = sys.modules.get("pandas")  # if it is not loaded, X is none of its
    if pandas and isinstance(X, pandas.Series) and X.index.is_unique:
        return dict(zip(X.index.tolist(), X.to_numpy(), strict=True))
    if pandas and isinstance(X, pandas.DataFrame) and len(X) == 1 and X.columns.is_unique:
        return dict(zip(X.columns.tolist(), X.to_numpy(object)[0], strict=True))
    return None


def _is_gap(value: Any) -> bool:
    return value is None or (isinstance(value, NUMBERS) and math.isnan(value))
