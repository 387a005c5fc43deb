"""Rows in memory, checked: for training, and for prediction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lambdapath._types import Array, Floats, Ints, Mask
from lambdapath.designs import Moments
from lambdapath.families import Family, Outcome
from lambdapath.inputs import encoding
from lambdapath.inputs.arrays import as_matrix
from lambdapath.inputs.features import Features, refuse_gaps, rows_with_gaps
from lambdapath.inputs.options import Options, choice
from lambdapath.inputs.roles import Roles
from lambdapath.inputs.schema import Schema, Variable
from lambdapath.inputs.tables import Labels, Table, as_table, table_of
from lambdapath.inputs.text import check_case
from lambdapath.vectors import distinct, listing

WHEN_TRAINING = "Pass missing='drop' to leave those rows out, or missing='impute' to fill the gaps in X."
WHEN_PREDICTING = "Fill them, or fit with missing='impute'."


@dataclass(frozen=True)
class Dataset:
    """Every row that the caller gave, so that row numbers stay theirs. Those left out have weight 0."""

    X: Any
    features: Features
    roles: Roles
    outcome: Outcome
    schema: Schema
    family: Family
    usable: Mask

    @property
    def rows(self) -> Ints:
        return np.flatnonzero(self.outcome.weights)

    def take(self, rows: Ints) -> tuple[Features, Outcome]:
        if len(rows) == len(self.usable):
            return self.features, self.outcome
        return self.features.take(rows), self.outcome.take(rows)

    def check_finite(self, summary: Moments) -> None:
        """A first pass over X shows for free whether it holds anything but numbers; only then is it searched."""
        if not np.isfinite(summary.variance).all() and self.features.gaps is None:
            gaps = Features.scanned(self.features.matrix, self.schema).gaps_by_column(self.schema)
            refuse_gaps(gaps, len(self.usable), WHEN_TRAINING)

    def as_given(self, rows: Ints) -> tuple[Any, Array]:
        """These rows of X and y, for the caller's own functions: a table's predictors, or else a matrix."""
        table = as_table(self.X) if self.schema.named else None
        if table:
            wanted = {variable.name for variable in self.schema.variables or ()}
            X = table.frame[rows, [j for j, name in enumerate(table.names) if name in wanted]].to_native()
        else:
            X = (self.X.tocsr() if hasattr(self.X, "tocsr") else np.asarray(self.X))[rows]
        return X, self.roles.values["y"][rows]


def read_training(X: Any, given: dict[str, Any], options: Options) -> Dataset:
    """`given` holds y and the other values for each row."""
    if given["y"] is None:
        raise TypeError("y is required: pass its values or, with a table, its column's name.")
    table, missing = as_table(X), options.missing
    named = table is not None
    if table is None and options.categorical is not None:
        table = table_of(X)
    matrix = None if table else as_matrix(X)
    n_rows = table.n_rows if table else matrix.shape[0]  # type: ignore[union-attr]
    if not n_rows:
        raise ValueError("X has no rows.")
    roles = Roles.read(given, table if named else None, n_rows)
    gaps = roles.gaps()

    if table:
        schema, features = _learn_table(table, roles, options, named, gaps)
    else:
        assert matrix is not None
        schema, features = Schema(matrix.shape[1]), Features(matrix)
        if missing != "error" or gaps or "weights" in roles.values or "exposure" in roles.values:
            features = Features.scanned(matrix, schema)
    if missing != "impute":
        gaps |= features.gaps_by_column(schema)
    if missing == "error":
        refuse_gaps(gaps, n_rows, WHEN_TRAINING)
    usable = ~rows_with_gaps(gaps, n_rows)
    if not usable.any():
        refuse_gaps(gaps, n_rows, "No row is left to fit.")

    classes, strata = learn_labels(options.family, {role: values[usable] for role, values in roles.values.items()})
    schema = replace(schema, named=named, missing=missing, roles=roles.names, classes=classes, strata=strata)
    outcome = roles.outcome(options.family, usable, classes, strata)
    if not 0 < outcome.weights.sum() < np.inf:
        raise ValueError(f"{'exposure' if 'weights' not in roles.values else 'weights'} must have a positive, finite sum, and not be all zero.")
    return Dataset(X, features, roles, outcome, schema, options.family, usable)


def learn_labels(family: Family, values: dict[str, Array]) -> tuple[Array | None, Array | None]:
    """The classes and the strata."""
    if values["y"].dtype.kind in "OU" and values["y"].ndim == 1 and "error_rate" in family.metrics:
        check_case("y", [label for label in set(values["y"].tolist()) if isinstance(label, str)])
    strata = distinct(values["strata"], "strata") if "strata" in values else None
    return family.find_classes(values["y"]), strata


def predictor_names(table: Table, role_names: dict[str, Any]) -> list[str]:
    taken = {name for names in role_names.values() for name in names or ()}
    predictors = [name for name in table.names if name not in taken]
    if not predictors:
        raise ValueError(f"The table has no predictors: its columns are {listing(table.names)}.")
    return predictors


def _learn_table(table: Table, roles: Roles, options: Options, named: bool, gaps: dict[str, Ints]) -> tuple[Schema, Features]:
    """Adds to `gaps` those in factors that rule a row out."""
    predictors = predictor_names(table, roles.names)
    asked = encoding.categorical_names(table, options.categorical, predictors, named)
    columns = encoding.read_labels(table, predictors, asked)
    factors = {name: column for name, column in columns.items() if isinstance(column, Labels)}
    numbers = {name: column for name, column in columns.items() if not isinstance(column, Labels)}
    if options.missing != "impute":
        gaps |= {f"column {name!r}": np.flatnonzero(f.codes < 0) for name, f in factors.items() if f.codes.min() < 0}
    # Levels come from the rows that will be fitted.
    kept = np.ones(table.n_rows, bool) if options.missing == "error" else ~rows_with_gaps(gaps, table.n_rows)
    if options.missing == "drop" and factors:
        for name in (name for name in predictors if name not in factors):
            kept &= ~np.isnan(encoding.require_numbers(name, table.read(name)))

    def variable(name: str) -> Variable:
        if (factor := factors.get(name)) is None:
            return Variable(name)
        has_gaps = options.missing == "impute" and bool((factor.codes[kept] < 0).any())
        return encoding.learn_factor(name, factor.within(kept), factor.declared, name in asked, has_gaps)

    variables = tuple(map(variable, predictors))
    encoding.check_names(variables)
    schema = Schema(sum(variable.width for variable in variables), variables, named)
    codes = {variable.name: encoding.level_codes(variable, factors[variable.name]) for variable, _ in schema.factors()}
    return schema, Features.scanned(encoding.encode(table, schema, numbers, codes), schema)


@dataclass(frozen=True)
class NewRows:
    features: Features
    roles: Roles
    usable: Mask

    def linear(self, columns: Ints, coefs: Floats, intercepts: Floats, means: Floats) -> Floats:
        """η without the offset, (rows, outputs), for `coefs` of shape (outputs, columns). NaN where a row is dropped."""
        eta = self.features.filled(means).times(columns, np.ascontiguousarray(coefs.T), intercepts)
        for rows, span in self.features.averaged:
            own = (columns >= span.start) & (columns < span.stop)
            eta[rows] += coefs[:, own] @ means[columns[own]]
        eta[~self.usable] = np.nan
        return eta


def read_new(X: Any, given: dict[str, Any], schema: Schema, unseen: str = "error") -> NewRows:
    """`given` holds the values for each row that are needed. One that is None comes from the column it had in training."""
    choice(unseen, "unseen", ("error", "average"))
    table = as_table(X)
    named = table is not None and schema.named
    if schema.variables is not None and not named and (schema.factors() or table):
        table = table_of(X, [variable.name for variable in schema.variables])
    gaps: dict[str, Ints] = {}
    if table and schema.variables is not None:
        features = _apply_table(table, schema, unseen, gaps)
    else:
        matrix = as_matrix(X)
        if matrix.shape[1] != schema.width:
            raise ValueError(f"X has {matrix.shape[1]} columns, but the model was fitted on {schema.width}.")
        features = Features.scanned(matrix, schema)

    given = dict(given)
    for role in given.keys() & {"offset", "exposure", "strata"}:
        if role not in schema.roles and given[role] is not None:
            raise ValueError(f"The model was fitted without {role}, so it cannot take one now.")
        if role in schema.roles and given[role] is None:
            names = schema.roles[role]
            if not (table and named and names):
                column = f" (column {listing(names)})" if names else ""
                raise ValueError(f"The model was fitted with {role}{column}, so it needs {role}= for these rows too.")
            given[role] = tuple(table.find(name, f"the model needs as its {role}") for name in names)
    n_rows = features.matrix.shape[0]
    roles = Roles.read(given, table if named else None, n_rows)
    gaps |= roles.gaps() | ({} if schema.missing == "impute" else features.gaps_by_column(schema))
    if schema.missing == "error":
        refuse_gaps(gaps, n_rows, WHEN_PREDICTING)
    return NewRows(features, roles, ~rows_with_gaps(gaps, n_rows))


def _apply_table(table: Table, schema: Schema, unseen: str, gaps: dict[str, Ints]) -> Features:
    names = [table.find(variable.name, "the model needs") for variable in schema.variables or ()]
    if not table.n_rows:
        raise ValueError("X has no rows.")
    columns = encoding.read_labels(table, names, {variable.name for variable, _ in schema.factors()})
    codes, averaged = {}, []
    for variable, span in schema.factors():
        column = columns.pop(variable.name)
        assert isinstance(column, Labels)
        found = codes[variable.name] = encoding.level_codes(variable, column)
        if unseen == "error" and (found == encoding.UNSEEN).any():
            raise encoding.unseen_error(variable, column, np.flatnonzero(found == encoding.UNSEEN))
        if schema.missing != "impute" and (found == encoding.GAP).any():
            gaps[f"column {variable.name!r}"] = np.flatnonzero(found == encoding.GAP)
        if found.min() < 0:
            averaged.append((np.flatnonzero(found < 0), span))
    numbers = {name: encoding.require_numbers(name, column) for name, column in columns.items()}
    return replace(Features.scanned(encoding.encode(table, schema, numbers, codes), schema), averaged=averaged)
