"""`FittedModel`: the model at one λ, and its predictions for rows in memory.

Every prediction and every fold's score comes from here. One row, as a web service sends it, takes a shortcut through
`SingleRowPredictor`, since reading it as a table would cost far more than the arithmetic.
"""

import math
import sys
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Array, Floats, Ints
from lambdapath._support.vectors import as_label
from lambdapath.families import Family
from lambdapath.inputs.dataset import Dataset
from lambdapath.inputs.encoding import Basis, Bins
from lambdapath.inputs.new_rows import read_new
from lambdapath.inputs.schema import MISSING, MISSING_LEVEL, Schema, Variable
from lambdapath.inputs.values import Values
from lambdapath.problem.solution import Solution
from lambdapath.results.records import Fit
from lambdapath.training import point_chunks

DEFAULT_THRESHOLD = 0.5  # the probability above which the second of two classes is predicted
NUMBER_TYPES = (float, int, np.floating, np.integer)

Record = dict[str, Any]  # one row's values, by name


@dataclass(frozen=True)
class PredictionRequest:
    """The options of `predict` that say what to return, and what to do with an unseen level."""

    kind: str = "response"
    unseen: str = "error"
    threshold: float = DEFAULT_THRESHOLD


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The model at one λ, in terms of the variables of X.

    The linear predictor η is the intercept, plus the plain numeric variables times their slopes, plus the effect of
    each basis. Only terms with a nonzero coefficient are kept, and no training rows, so it is cheap to send to workers.

    To score a fold, `solution` may be a whole path, which `linear_predictors` evaluates in one read of the rows.
    """

    family: Family
    schema: Schema
    solution: Solution
    gamma: float
    index: int | None  # the position of λ on the grid, or None if it is off the grid
    plain: Ints  # the positions of the numeric variables that enter as they are, without a basis
    slopes: Floats  # their coefficients, (plain, outputs, lambdas)
    fills: Floats  # their training means, which replace missing values
    parts: list[tuple[Basis, Floats]]  # each basis with its coefficients, (width, outputs, lambdas)

    @classmethod
    def of(cls, fit: Fit, solution: Solution, gamma: float = 1.0, index: int | None = None) -> "FittedModel":
        encoder = fit.encoder
        columns, coefs = solution.columns, solution.coefs.T
        used, spans = encoder.using(columns)
        parts = []
        for basis, span in spans:
            first, last = np.searchsorted(columns, [span.start, span.stop])
            basis_coefs = np.zeros((basis.width, *coefs.shape[1:]))
            basis_coefs[columns[first:last] - span.start] = coefs[first:last]
            parts.append((basis, basis_coefs))
        plain = encoder.plain_columns[used]
        slopes = coefs[columns.searchsorted(plain)] if parts else coefs
        return cls(fit.family, fit.schema, solution, gamma, index, encoder.plain[used], slopes, fit.means[plain], parts)

    @cached_property
    def variables(self) -> Ints:
        """The positions of the variables that prediction needs."""
        others = [variable.position for basis, _ in self.parts for variable in basis.variables]
        return np.union1d(self.plain, others).astype(np.int64) if others else self.plain

    def linear_predictors(self, values: Values) -> Iterator[Floats]:
        """Yield η to score, (rows, outputs, lambdas), for a few λ at a time so as to bound the memory.

        It has no offset. For ordered classes it is taken against the thresholds, with an output for each.
        """
        thresholds = self.solution.thresholds
        for points, eta in self._chunks(values):
            yield eta if thresholds is None else np.subtract(eta, thresholds[points].T, order="C")

    def _chunks(self, values: Values) -> Iterator[tuple[slice, Floats]]:
        outputs, n_points = self.intercepts.shape
        numbers = values.matrix(self.plain, self.fills) if len(self.plain) else None
        for points in point_chunks(n_points, outputs * len(values)):
            runtime.check_interrupt()
            intercepts = self.intercepts[:, points].ravel()
            if numbers is None:
                eta = np.tile(intercepts, (len(values), 1))
            else:
                matrix, columns = numbers
                eta = matrix.times(columns, _flat(self.slopes, points), intercepts)
            for basis, coefs in self.parts:
                eta += basis.pieces(_flat(coefs, points)).of_rows(values)
            yield points, eta.reshape(len(values), outputs, -1)

    def linear_predictor(self, values: Values) -> Floats:
        """Return η without the offset, (rows, outputs)."""
        return next(self._chunks(values))[1][:, :, 0]

    @property
    def thresholds(self) -> Floats | None:
        """The threshold after each ordered class but the last, or None for another family."""
        return None if self.solution.thresholds is None else self.solution.thresholds[0]

    def against_thresholds(self, eta: Floats) -> Floats:
        """Turn η, (rows, outputs), into what the family's `mean` and scores take: η less each threshold, if any."""
        return eta if self.thresholds is None else eta - self.thresholds

    @property
    def lam(self) -> float:
        return self.solution.lambdas.item(0)

    @property
    def intercepts(self) -> Floats:
        """The intercepts, (outputs, lambdas)."""
        return self.solution.intercepts.T

    @property
    def n_outputs(self) -> int:
        return len(self.intercepts)

    def read(self, X: Any, given: dict[str, Any], unseen: str) -> Dataset:
        """Read the variables that the model needs from new rows. `given` has the values for each row, by role."""
        return read_new(X, given, self.schema, self.variables, unseen)

    def linear(self, new: Dataset) -> Floats:
        """Return η without the offset for new rows, (rows, outputs), with NaN in the rows that get no prediction."""
        eta = self.linear_predictor(new.values)
        eta[~new.usable] = np.nan
        return eta

    def predict(self, request: PredictionRequest, X: Any, given: dict[str, Any]) -> Array:
        if (
            given.keys() <= {"offset", "exposure"}
            and (row := as_record(X))
            and (found := self._single_row.evaluate(row, given))
        ):
            return self.from_linear(*found, request)
        new = self.read(X, given, request.unseen)
        exposure = new.numbers("exposure", nonnegative=True)
        return self.from_linear(self.linear(new), new.offset(self.n_outputs), exposure, request)

    def from_linear(
        self, eta: Floats, offset: Floats | None, exposure: Floats | None, request: PredictionRequest
    ) -> Array:
        """Turn η, (rows, outputs), into the kind of prediction that was requested."""
        eta = eta if offset is None else eta + offset
        with np.errstate(divide="ignore", invalid="ignore"):
            if request.kind == "link":
                values = eta if exposure is None else eta + np.log(exposure)[:, None]
            else:
                values = self.family.mean(self.against_thresholds(eta))
                values = values * (1.0 if exposure is None else exposure[:, None])
        values[np.isnan(eta).any(axis=1)] = np.nan
        if request.kind == "class":
            return self.classes_of(values, request.threshold)
        return values[:, 0] if values.shape[1] == 1 else values

    def classes_of(self, probabilities: Floats, threshold: float = DEFAULT_THRESHOLD) -> Array:
        """Return each row's predicted label, or None where its probabilities are NaN."""
        assert self.schema.classes is not None
        labels = self.schema.classes[likeliest(probabilities, threshold)]
        unknown = np.isnan(probabilities).any(axis=1)
        return np.where(unknown, None, labels) if unknown.any() else labels  # type: ignore[call-overload]

    @cached_property
    def _single_row(self) -> "SingleRowPredictor":
        return SingleRowPredictor(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_single_row"}


def likeliest(probabilities: Floats, threshold: float = DEFAULT_THRESHOLD) -> Ints:
    """Return the index of each row's predicted class. A tie goes to the first."""
    if probabilities.shape[1] > 1:
        return probabilities.argmax(axis=1)
    return (probabilities[:, 0] > threshold).astype(np.int64)


def _flat(coefs: Floats, points: slice) -> Floats:
    return np.ascontiguousarray(coefs[:, :, points]).reshape(len(coefs), -1)


class _RowAxis(NamedTuple):
    """One variable's bins in a piecewise polynomial. Lists are faster than arrays for looking up a single value."""

    variable: Variable
    n_bins: int
    n_powers: int
    limits: list[float]
    origins: list[float]

    @classmethod
    def of(cls, bins: Bins, n_powers: int) -> "_RowAxis":
        return cls(bins.variable, len(bins), n_powers, bins.limits.tolist(), bins.centres.tolist())


class _NeedsGeneralRoute(Exception):
    """The row has a value that only the general route can handle or report."""


class SingleRowPredictor:
    """A fast route to η for one row.

    The intercept, the slopes and the polynomial coefficients of every basis are stacked in one table. A row of data
    picks some of its entries, each with a multiplier, and η is their weighted sum.
    """

    def __init__(self, model: FittedModel) -> None:
        self._schema = schema = model.schema
        self._plain = list(zip(map(schema.name, model.plain.tolist()), model.fills.tolist(), strict=True))
        tables = [model.intercepts.T, model.slopes[:, :, 0]]
        self._terms: list[tuple[int, list[_RowAxis]]] = []
        first = 1 + len(self._plain)
        for basis, coefs in model.parts:
            pieces = basis.pieces(coefs[:, :, 0])
            n_powers = pieces.table.shape[1::2]  # The table has an axis of bins and one of powers for each variable.
            self._terms.append((first, list(map(_RowAxis.of, pieces.bins, n_powers))))
            tables.append(pieces.table.reshape(-1, coefs.shape[1]))
            first += len(tables[-1])
        self._table = np.vstack(tables)

    def evaluate(self, row: Record, given: dict[str, Any]) -> tuple[Floats, Floats | None, Floats | None] | None:
        """Return η, the offset and the exposure, or None if the general route must predict or report an error."""
        if not self._schema.named:
            return None
        try:
            multipliers = [1.0, *(self._number(row[name], fill) for name, fill in self._plain)]
            indices = list(range(len(multipliers)))
            for first, axes in self._terms:
                found = self._powers(row, axes[0])
                for axis in axes[1:]:
                    stride = axis.n_bins * axis.n_powers
                    found = [(i * stride + j, u * v) for j, v in self._powers(row, axis) for i, u in found]
                for index, multiplier in found:
                    indices.append(first + index)
                    multipliers.append(multiplier)
            offset, exposure = self._role("offset", row, given), self._role("exposure", row, given)
        except (_NeedsGeneralRoute, KeyError, TypeError, OverflowError):
            return None
        if len(indices) == 1 or (exposure is not None and exposure[0] < 0):
            return None
        eta = np.dot(multipliers, self._table.take(indices, axis=0))[None]
        if offset is not None and eta.size > 1:
            return None
        return eta, None if offset is None else offset[None], exposure

    def _role(self, role: str, row: Record, given: dict[str, Any]) -> Floats | None:
        if role not in self._schema.roles and given[role] is None:
            return None
        names = self._schema.roles[role] or []
        if given[role] is None and len(names) != 1:
            raise _NeedsGeneralRoute
        value = row[names[0]] if given[role] is None else given[role]
        if not isinstance(value, NUMBER_TYPES) or not math.isfinite(value):
            raise _NeedsGeneralRoute
        return np.array([value], float)

    def _number(self, value: Any, fill: float) -> float:
        if isinstance(value, NUMBER_TYPES) and math.isfinite(value):
            return float(value)
        if _is_missing(value) and self._schema.imputes:
            return fill
        raise _NeedsGeneralRoute

    def _level(self, value: Any, variable: Variable) -> int:
        if isinstance(value, str) and value in variable.level_positions:
            return variable.level_positions[value]
        if not _is_missing(value):
            return variable.level_positions[as_label(value)]
        if self._schema.imputes:
            return variable.level_positions.get(MISSING_LEVEL, MISSING)
        raise _NeedsGeneralRoute

    def _powers(self, row: Record, axis: _RowAxis) -> list[tuple[int, float]]:
        """Return the table entries of the row's bin, each with its power of the distance from the bin's origin."""
        value, limits = row[axis.variable.name], axis.limits
        if axis.variable.levels is not None:
            return [(self._level(value, axis.variable) % axis.n_bins, 1.0)]  # MISSING counts from the end.
        x = self._number(value, math.nan)
        if math.isnan(x):
            return [((axis.n_bins - 1) * axis.n_powers, 1.0)]
        bin_index = bisect_right(limits, x)
        distance = (min(max(x, limits[0]), limits[-1]) if limits else x) - axis.origins[bin_index]
        return [(bin_index * axis.n_powers + power, distance**power) for power in range(axis.n_powers)]


def as_record(X: Any) -> Record | None:
    """Return X's values by name if it is a dict, a list of one dict, a pandas Series or a frame of one row."""
    if isinstance(X, list) and len(X) == 1 and isinstance(X[0], dict):
        return X[0]
    if isinstance(X, dict):
        return X
    pandas = sys.modules.get("pandas")  # If pandas has not been imported, X cannot be one of its objects.
    if pandas and isinstance(X, pandas.Series) and X.index.is_unique:
        return dict(zip(X.index.tolist(), X.to_numpy(), strict=True))
    if pandas and isinstance(X, pandas.DataFrame) and len(X) == 1 and X.columns.is_unique:
        return dict(zip(X.columns.tolist(), X.to_numpy(object)[0], strict=True))
    return None


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, NUMBER_TYPES) and math.isnan(value))
