"""Rows in memory, checked: for training, and for prediction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath._support.vectors import listing
from lambdapath.designs import Moments
from lambdapath.families import Family, Outcome
from lambdapath.inputs import encoding
from lambdapath.inputs.arguments import choice
from lambdapath.inputs.arrays import as_matrix
from lambdapath.inputs.features import Features, refuse_gaps, rows_with_gaps
from lambdapath.inputs.options import Options
from lambdapath.inputs.roles import Roles
from lambdapath.inputs.schema import Schema
from lambdapath.inputs.survey import WHEN_TRAINING, Given, survey
from lambdapath.inputs.tables import Labels, Table, as_table, table_of

NO_ROWS = "No row is left to fit: the weights or exposures are all zero, or every row has a missing value."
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
        if not np.isfinite(summary.mean + summary.variance).all() and self.features.gaps is None:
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


def read_training(X: Any, values: dict[str, Any], options: Options) -> Dataset:
    """`values` holds y and the other values for each row."""
    given = Given.read(X, values, options)
    found, usable = survey(given, options)
    if not given.roles.weights(usable).any():
        raise ValueError(NO_ROWS)
    return read_rows(given, found.learn(options), options.family)


def read_rows(given: Given, schema: Schema, family: Family) -> Dataset:
    data, roles, n_rows = given.data, given.roles, given.data.shape[0]
    gaps = roles.gaps()
    if isinstance(data, Table):
        # A level that the schema lacks can only be in a row that is dropped.
        features = replace(_encode(data, schema, "average", gaps), averaged=[])
    elif schema.missing != "error" or gaps or not roles.weights(np.ones(n_rows, bool)).all():
        features = Features.scanned(data, schema)
    else:
        features = Features(data)  # every entry is about to be read anyway: see `check_finite`
    usable = _usable(features, gaps, schema, WHEN_TRAINING)
    return Dataset(
        given.X, features, roles, roles.outcome(family, usable, schema.classes, schema.strata), schema, family, usable
    )


def _usable(features: Features, gaps: dict[str, Ints], schema: Schema, remedy: str) -> Mask:
    gaps = gaps | ({} if schema.missing == "impute" else features.gaps_by_column(schema))
    if schema.missing == "error":
        refuse_gaps(gaps, features.matrix.shape[0], remedy)
    return ~rows_with_gaps(gaps, features.matrix.shape[0])


@dataclass(frozen=True)
class NewRows:
    features: Features
    roles: Roles
    usable: Mask

    def linear(self, columns: Ints, coefs: Floats, intercepts: Floats, means: Floats) -> Floats:
        """η without the offset, (rows, outputs), for `coefs` (outputs, columns). NaN in dropped rows."""
        eta = self.features.filled(means).times(columns, np.ascontiguousarray(coefs.T), intercepts)
        for rows, span in self.features.averaged:
            own = (columns >= span.start) & (columns < span.stop)
            eta[rows] += coefs[:, own] @ means[columns[own]]
        eta[~self.usable] = np.nan
        return eta


def read_new(X: Any, given: dict[str, Any], schema: Schema, unseen: str = "error") -> NewRows:
    """`given` holds the needed values for each row. One that is None comes from the column it had in training."""
    choice(unseen, "unseen", ("error", "average"))
    table = as_table(X)
    named = table is not None and schema.named
    if schema.variables is not None and not named and (schema.factors() or table):
        table = table_of(X, [variable.name for variable in schema.variables])
    gaps: dict[str, Ints] = {}
    if table and schema.variables is not None:
        features = _encode(table, schema, unseen, gaps)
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
    if "weights" in given and given["weights"] is None and table and named:
        given["weights"] = next((name for name in schema.roles.get("weights") or () if name in table.names), None)
    roles = Roles.read(given, table if named else None, features.matrix.shape[0])
    return NewRows(features, roles, _usable(features, gaps | roles.gaps(), schema, WHEN_PREDICTING))


def _encode(table: Table, schema: Schema, unseen: str, gaps: dict[str, Ints]) -> Features:
    """Adds to `gaps` those in factors that rule a row out."""
    names = [table.find(variable.name, "the model needs") for variable in schema.variables or ()]
    if not table.shape[0]:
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
