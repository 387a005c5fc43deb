"""`Dataset`: the rows of X together with their y, weights, offset, exposure, strata and fold labels.

Each argument that has a value for every row is called a *role*. The caller gives a role either as values, or as the
name of a column of X or of the covariates. `training_rows` and `new_rows` build datasets to fit and to predict.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath._support.vectors import as_numbers, label_codes, missing_mask, reject_where
from lambdapath.designs import Moments
from lambdapath.errors import Argument, InputError, InputErrorGroup, InputTypeError, Row
from lambdapath.families import Family, Outcome
from lambdapath.inputs.genotypes import Genotypes
from lambdapath.inputs.labels import CategoryOrder
from lambdapath.inputs.missing import MissingRows, training_missing_error
from lambdapath.inputs.schema import Schema
from lambdapath.inputs.tables import Tables, as_table, read_row_values
from lambdapath.inputs.times import is_quantity, read_row_times
from lambdapath.inputs.values import Values


@dataclass(frozen=True)
class WeightSummary:
    """The statistics from which a family decides whether the weights count observations.

    The summaries of several partitions can be added together.
    """

    rows: int
    weight: float  # the sum of the weights, before they are multiplied by any exposure
    has_fractions: bool  # whether some y, before it is divided by any exposure, is not an integer

    def __add__(self, other: "WeightSummary") -> "WeightSummary":
        has_fractions = self.has_fractions or other.has_fractions
        return WeightSummary(self.rows + other.rows, self.weight + other.weight, has_fractions)

    def unit(self, family: Family) -> float:
        """Return the weight that stands for one observation."""
        return family._weight_unit(self.weight / self.rows, self.has_fractions)


class Dataset:
    """Every row that the caller gave. Dropped rows stay, with weight 0, so that messages use the caller's row numbers.

    The constructor reads only the roles, because the schema cannot be learned without them. The reader then sets
    `schema` and `values` and, if there is a y, calls `read_outcome`.
    """

    schema: Schema
    values: Values  # the predictors
    family: Family
    outcome: Outcome

    def __init__(self, X: Any, n_rows: int, given: dict[str, Any], table: Tables | None) -> None:
        """Read the roles in `given`. Those that name columns are looked up in `table`."""
        self.X = X
        self.usable: Mask = np.ones(n_rows, bool)  # False for a row that is dropped because of a missing value
        self.can_impute = True  # whether an error may recommend missing="impute", which Dask input does not support
        self.per_row: dict[str, Array] = {}  # each role's values, as they were given
        self.role_columns: dict[str, list[str] | None] = {}  # the columns of X that each role came from, if any
        self.orders: dict[str, CategoryOrder | None] = {}  # the order of each role's labels, if its type is categorical
        for role, value in given.items():
            if value is not None:
                self._read_role(role, value, table)

    def _read_role(self, role: str, value: Any, table: Tables | None) -> None:
        n_rows = len(self.usable)
        names = column_names(value, n_rows)
        # Without a table, a list of strings can only be values.
        if names is None or (table is None and not isinstance(value, str)):
            check_alignment(role, value, table.indexed if table else None)
            names = None
            array, order = read_row_values(value, role)
            if not array.ndim and role in ("offset", "exposure"):
                array = np.full(n_rows, array)
            elif role == "y" and isinstance(value, tuple) and array.ndim == 2 and len(array) != n_rows:
                array = array.T  # y was a tuple of columns, such as (time, event).
        elif table is None:
            raise InputTypeError(Argument(role), f"={value!r} names a column, but X is not a table.")
        else:
            names = [table.find(name, Argument(role), " names") for name in names]
            columns = [table.values(name) for name in names]
            array = np.column_stack([column for column, _ in columns])
            order = columns[0][1]
        self.per_row[role] = _check_row_shape(array, role, n_rows)
        self.role_columns[role], self.orders[role] = names, order
        if role == "forward":
            with self.naming(role):
                self.per_row[role] = read_row_times(self.per_row[role], order, Argument(role))

    @property
    def class_order(self) -> CategoryOrder | None:
        return self.orders.get("y")

    @property
    def taken_columns(self) -> set[str]:
        """The columns that roles name, and that are therefore no predictors. A numeric time stays one, as a trend."""
        roles = [role for role in self.per_row if role != "forward" or not is_quantity(self.per_row[role])]
        return {name for role in roles for name in self.role_columns.get(role) or ()}

    def argument(self, role: str) -> Argument:
        """Name a role for a message, as in `cluster ('firm')` if it came from a column, or else as in `cluster[1]`."""
        names = self.role_columns[role]
        return Argument(role.partition("[")[0], tuple(names)) if names else Argument(role)

    @contextmanager
    def naming(self, role: str) -> Iterator[None]:
        """Add the names of the role's columns to any error about the role that is raised in this context."""
        try:
            yield
        except InputError as error:
            raise error.naming(self.argument(role)) from None

    def numbers(self, role: str, nonnegative: bool = False) -> Floats | None:
        """Return a role's values as floats, or None if the role was not given."""
        if role not in self.per_row:
            return None
        with self.naming(role):
            values = as_numbers(self.per_row[role], role)
            reject_where(np.isinf(values), values, role, "values must be finite")
            if nonnegative:
                reject_where(values < 0, values, role, "values cannot be negative")
        return values

    def usable_values(self, role: str) -> Array:
        """Return a role's values. Dropped rows repeat the first usable row, so that they pass every check."""
        values, usable = self.per_row[role], self.usable
        if usable.all() or not usable.any():
            return values
        return values[np.where(usable, np.arange(len(values)), usable.argmax())]

    def offset(self, n_outputs: int) -> Floats | None:
        """Return the offset, of shape (rows, outputs), if there is one."""
        offset = self.numbers("offset")
        if offset is None:
            return None
        offset = offset.reshape(len(offset), -1)
        if offset.shape[1] != n_outputs:
            message = f" has {offset.shape[1]} columns, and needs {n_outputs}: one for each of the model's outputs."
            raise InputError(Argument("offset"), message)
        return offset

    def stratum_codes(self) -> Ints | None:
        """Return each row's position in the schema's strata, if the model is stratified."""
        if self.schema.strata is None:
            return None
        with self.naming("strata"):
            return label_codes(self.usable_values("strata"), self.schema.strata, "strata")

    def fitting_weights(self) -> Floats:
        """Return the weights times the exposure, with 0 in the dropped rows."""
        weights = self.usable.astype(float)
        for role in ("weights", "exposure"):
            if (values := self.numbers(role, nonnegative=True)) is not None:
                weights[self.usable] *= values[self.usable]
        if weights.sum() == np.inf:
            raise InputError("The weights are too large to add up. Rescale them.")
        return weights

    def read_outcome(self, family: Family) -> Outcome:
        """Encode and check y for this family, and set `family` and `outcome`. With an exposure, y becomes a rate."""
        usable, classes = self.usable, self.schema.classes
        exposure = self.numbers("exposure", nonnegative=True)
        with self.naming("y"):
            y = family._encode(self.usable_values("y"), self.schema.y_labels)
            reject_where(~np.isfinite(y) & usable[:, None], y, "y", "values must be finite")
            family.check(y)
            if exposure is not None:
                self._refuse_unexposed(np.flatnonzero((exposure == 0) & (y[:, 0] > 0) & usable))
                y = y / np.where(exposure > 0, exposure, 1)[:, None]
        weights, offset = self.fitting_weights(), self.offset(family._n_outputs(y))
        self.family, self.outcome = family, Outcome(y, weights, offset, self.stratum_codes(), classes, exposure)
        return self.outcome

    def _refuse_unexposed(self, rows: Ints) -> None:
        if len(rows):
            raise InputError(
                Argument("y"), " is positive where ", self.argument("exposure"), " is 0 (first in ", Row.first(rows),
                "). Nothing can happen with no exposure, so correct the exposure of every such row, or remove it.",
            )  # fmt: skip

    def missing_in_roles(self) -> MissingRows:
        return {
            self.argument(role): np.flatnonzero(mask.reshape(len(mask), -1).any(axis=1))
            for role, values in self.per_row.items()
            if np.count_nonzero(mask := missing_mask(values))
        }

    def missing_not_imputed(self, wanted: Ints | None = None) -> MissingRows:
        """Return the missing values that make a row unusable. Predictors may be imputed, but roles never are."""
        in_roles = self.missing_in_roles()
        return in_roles if self.schema.imputes else in_roles | self.values.missing_by_column(self.schema, wanted)

    def value_errors(self, earlier: list[InputError]) -> list[InputError]:
        """Report infinities, and missing values if those are not allowed.

        Missing values are not reported in a column that an `earlier` error already advises to drop.
        """
        errors = self.values.infinity_errors(self.schema)
        if self.schema.missing == "error":
            dropped = [self.schema.positions[name] for error in earlier for name in error.remedy.get("drop", ())]
            wanted = np.delete(np.arange(self.schema.n_variables), dropped) if dropped else None
            if missing := self.missing_not_imputed(wanted):
                traits = self.possible_traits(missing)
                errors.append(training_missing_error(missing, len(self.values), self.can_impute, traits))
        return errors

    def possible_traits(self, missing: MissingRows) -> list[str]:
        """Return the covariates of genotypes that have missing values. They may be traits that were left in."""
        covariates = self.schema.covariates if self.schema.variants else ()
        return [name for position, name in enumerate(covariates) if self.schema.describe(position) in missing]

    def check_finite(self, moments: Moments) -> None:
        """Raise if X holds NaN or infinity. X is searched only if its column moments are not finite."""
        if np.isfinite(moments.mean + moments.variance).all() or self.values.nonfinite is not None:
            return
        searched = copy.copy(self)
        searched.values = self.values.scanned()
        if errors := searched.value_errors([]):
            raise InputErrorGroup.of(errors)

    @property
    def rows(self) -> Ints:
        """The rows that have a positive weight."""
        return (self.outcome.weights != 0).nonzero()[0]

    def take(self, rows: Ints) -> tuple[Values, Outcome]:
        if len(rows) == len(self.usable):
            return self.values, self.outcome
        return self.values.take(rows), self.outcome.take(rows)

    def restricted(self, rows: Ints) -> Self:
        """Return a dataset in which all other rows are dropped. It shares X with this one."""
        kept = np.zeros(len(self.usable), bool)
        kept[rows] = True
        subset = copy.copy(self)
        subset.outcome = replace(self.outcome, weights=self.outcome.weights * kept)
        subset.usable = self.usable & kept
        return subset

    def spread(self, places: Ints, n_rows: int) -> Self:
        """Return a dataset of `n_rows` rows, with this one's at these places. The others are dropped rows."""
        rows, is_placed = np.full(n_rows, self.usable.argmax()), np.zeros(n_rows, bool)
        rows[places], is_placed[places] = np.arange(len(places)), True
        spread = copy.copy(self)
        spread.usable = self.usable[rows] & is_placed
        spread.per_row = {role: values[rows] for role, values in self.per_row.items()}
        spread.values = self.values.repeated(rows)
        if hasattr(self, "outcome"):
            outcome = self.outcome.take(rows)
            spread.outcome = replace(outcome, weights=outcome.weights * is_placed)
        return spread

    def with_role(self, role: str, values: Array) -> Self:
        """Return a dataset with other values for one role. Its `outcome` is not read again."""
        changed = copy.copy(self)
        changed.per_row = self.per_row | {role: values}
        return changed

    def given_weights(self, rows: Ints) -> Floats:
        """Return these rows' weights, without the exposure."""
        exposure = self.numbers("exposure")
        return self.outcome.weights[rows] if exposure is None else self.outcome.weights[rows] / exposure[rows]

    def has_integer_weights(self, rows: Ints) -> bool:
        """Return whether weights were given, and are integers in these rows."""
        weights = self.numbers("weights")
        return weights is not None and not (weights[rows] % 1).any()

    def weight_summary(self, rows: Ints) -> WeightSummary:
        y = self.per_row["y"]
        has_fractions = y.dtype.kind == "f" and y.ndim == 1 and bool((y[rows] != np.rint(y[rows])).any())
        return WeightSummary(len(rows), float(self.given_weights(rows).sum()), has_fractions)

    def original_rows(self, rows: Ints) -> tuple[Any, Array]:
        """Return these rows of X and y for a user's callback. A table keeps its type, and only its predictors."""
        if table := as_table(self.X):
            predictors = [j for j, name in enumerate(table.names) if name in self.schema.positions]
            X = table.frame[rows, predictors].to_native()
        elif isinstance(self.X, Genotypes):
            X = self.X[rows]
        else:
            X = (self.X.tocsr() if hasattr(self.X, "tocsr") else np.asarray(self.X))[rows]
        return X, self.per_row["y"][rows]


def column_names(value: Any, n_rows: int | None = None) -> list[str] | None:
    """Return the columns that a role's value names, or None if it holds the values themselves.

    With one string for each row, the strings are values, unless they are a tuple of at most three, as for Cox's y.
    """
    if isinstance(value, str):
        return [value]
    if not (isinstance(value, tuple | list) and value and all(isinstance(name, str) for name in value)):
        return None
    return list(value) if len(value) != n_rows or (isinstance(value, tuple) and len(value) <= 3) else None


def index_order_error(role: str) -> InputError:
    return InputError(
        Argument(role), " has X's index in another order. Align it with .loc[X.index], or pass .to_numpy()."
    )


def check_alignment(role: str, value: Any, X: Any) -> None:
    """Raise if `value` has X's pandas index in another order. Rows are paired by position, so that is a mistake."""
    x_index: Any = getattr(X, "index", None)
    index: Any = getattr(value, "index", None)
    if not (hasattr(x_index, "equals") and hasattr(index, "equals")):
        return
    if len(x_index) == len(index) and not x_index.equals(index) and index.is_unique and index.isin(x_index).all():
        raise index_order_error(role)


def _check_row_shape(array: Array, role: str, n_rows: int) -> Array:
    """Return the array with shape (rows,). Only y and the offset may have several columns."""
    if not array.ndim or len(array) != n_rows:
        raise InputError(Argument(role), f" has {len(array) if array.ndim else 'no'} rows, but X has {n_rows}.")
    array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
    if array.ndim > (2 if role in ("y", "offset") else 1) or not array.size:
        raise InputError(Argument(role), f" has shape {array.shape}, and must have one value for each row.")
    return array
