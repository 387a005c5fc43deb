"""What must be seen of all rows before any can be encoded: the levels of factors, the classes and the strata."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lambdapath._support.types import Array, Mask
from lambdapath._support.vectors import distinct, listing
from lambdapath.designs import Matrix
from lambdapath.inputs import encoding
from lambdapath.inputs.arrays import as_matrix
from lambdapath.inputs.features import Features, refuse_gaps, rows_with_gaps
from lambdapath.inputs.options import Options
from lambdapath.inputs.roles import Roles
from lambdapath.inputs.schema import Schema, Variable
from lambdapath.inputs.tables import Labels, LevelCounts, Table, as_table, table_of
from lambdapath.inputs.text import check_case

WHEN_TRAINING = "Pass missing='drop' to leave those rows out, or missing='impute' to fill the gaps in X."


@dataclass(frozen=True)
class Given:
    """The caller's X, as a table or a matrix, and the values that go with its rows."""

    X: Any
    data: Table | Matrix
    named: bool
    roles: Roles

    @classmethod
    def read(cls, X: Any, values: dict[str, Any], options: Options) -> "Given":
        if values["y"] is None:
            raise TypeError("y is required: pass its values or, with a table, its column's name.")
        table = as_table(X)
        data = table or (as_matrix(X) if options.coding.categorical is None else table_of(X))
        if not data.shape[0]:
            raise ValueError("X has no rows.")
        roles, name = Roles.read(values, table, data.shape[0]), str(getattr(values["y"], "name", ""))
        if table and name in table.names and np.array_equal(table.values(name), roles.values["y"]):
            raise ValueError(
                f"y is also X's column {name!r}, and would predict itself. Pass y={name!r}, or drop that column."
            )
        return cls(X, data, table is not None, roles)


@dataclass(frozen=True)
class Survey:
    """Surveys of consecutive parts of the data add up."""

    schema: Schema  # so far with no levels, classes or strata
    n_rows: int
    factors: dict[str, LevelCounts]
    asked: set[str]  # named in `categorical`
    labels: Array | None  # of y, for a classifier
    strata: Array | None

    def __add__(self, later: "Survey") -> "Survey":
        factors = dict(self.factors)
        for name, counts in later.factors.items():
            factors[name] = factors.get(name, LevelCounts()).merged(counts, self.n_rows)
        labels = None if self.labels is None or later.labels is None else _joined(self.labels, later.labels)
        return replace(self, n_rows=self.n_rows + later.n_rows, factors=factors, labels=labels)

    def learn(self, options: Options) -> Schema:
        schema = self.schema
        if schema.variables is not None:
            variables = tuple(
                encoding.learn_factor(v.name, self.factors[v.name], v.name in self.asked)
                if v.name in self.factors
                else v
                for v in schema.variables
            )
            encoding.check_names(variables)
            schema = replace(schema, width=sum(variable.width for variable in variables), variables=variables)
        if self.labels is not None and self.labels.dtype.kind == "U":
            check_case("y", self.labels.tolist())
        return replace(
            schema,
            classes=None if self.labels is None else options.family.find_classes(self.labels),
            strata=self.strata,
        )


def survey(given: Given, options: Options) -> tuple[Survey, Mask]:
    """Also returns the rows that no gap rules out. Only those count."""
    data, roles, n_rows = given.data, given.roles, given.data.shape[0]
    schema = Schema(data.shape[1], None, given.named, options.coding.missing, roles.names)
    gaps, factors, asked = roles.gaps(), dict[str, Labels](), set[str]()
    if isinstance(data, Table):
        predictors = _predictors(data, roles.names)
        asked = encoding.categorical_names(data, options.coding.categorical, predictors, given.named)
        schema = replace(schema, variables=tuple(map(Variable, predictors)))
        for name in predictors:
            if name in asked or not data.is_number(name) or options.coding.missing == "drop":
                column = data.read(name, name in asked)
                empty = column.codes < 0 if isinstance(column, Labels) else np.isnan(column)
                gaps |= (
                    {f"column {name!r}": np.flatnonzero(empty)}
                    if options.coding.missing == "drop" and empty.any()
                    else {}
                )
                factors |= {name: column} if isinstance(column, Labels) else {}
    elif options.coding.missing == "drop":
        gaps |= Features.scanned(data, schema).gaps_by_column(schema)
    usable = ~rows_with_gaps(gaps, n_rows)
    counts = {name: column.counts(usable, options.coding.missing == "impute") for name, column in factors.items()}
    labels = distinct(roles.values["y"][usable].ravel(), "y") if options.family.classifies else None
    strata = distinct(roles.values["strata"][usable], "strata") if "strata" in roles.values else None
    if options.coding.missing == "error" and not usable.any():
        refuse_gaps(gaps, n_rows, WHEN_TRAINING)
    return Survey(schema, n_rows, counts, asked, labels, strata), usable


def _predictors(table: Table, role_names: dict[str, Any]) -> list[str]:
    taken = {name for names in role_names.values() for name in names or ()}
    predictors = [name for name in table.names if name not in taken]
    if not predictors:
        raise ValueError(f"The table has no predictors: its columns are {listing(table.names)}.")
    return predictors


def _joined(first: Array, second: Array) -> Array:
    return np.union1d(first, second) if len(first) and len(second) else first if len(first) else second
