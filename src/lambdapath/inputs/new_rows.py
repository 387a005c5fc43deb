"""Reading rows to predict or to score, with the schema of a fitted model.

Only the variables that the model uses are read, so that a fault in any other column cannot stop a prediction.
"""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from lambdapath._support.types import Ints
from lambdapath._support.vectors import format_list, missing_mask
from lambdapath.designs import Matrix
from lambdapath.errors import Argument, InputError, InputTypeError, PathWarning, Row, Use
from lambdapath.inputs.arguments import choice
from lambdapath.inputs.dataset import Dataset, column_names
from lambdapath.inputs.decoding import decode_roles, decoded_levels, decoded_numbers, markers_hint
from lambdapath.inputs.genotypes import Genotypes
from lambdapath.inputs.labels import Labels, match_classes
from lambdapath.inputs.missing import MAX_COLUMNS_LISTED, incomplete_rows, missing_values_error
from lambdapath.inputs.people import check_trait, id_columns, index_names
from lambdapath.inputs.schema import UNSEEN, Schema, Variable
from lambdapath.inputs.sources import Sources, covariate_table, default_covariate_names
from lambdapath.inputs.tables import Table, Tables, as_matrix, as_table, only_columns, table_of
from lambdapath.inputs.values import Values

UNSEEN_CHOICES = ("error", "average", "warn")
ROLES_NEEDED_TO_PREDICT = ("offset", "exposure", "strata")


def read_new(X: Any, given: dict[str, Any], schema: Schema, wanted: Ints, unseen: str = "error") -> Dataset:
    """Read the `wanted` variables of X, and the roles in `given`, which may also hold `covariates` and `absent`.

    A role whose value is None is read from the column that held it in training. A row with a missing value that the
    model does not impute is an error or, with missing="drop", is marked as not usable.
    """
    choice(unseen, "unseen", UNSEEN_CHOICES)
    given = dict(given)
    covariates, absent = given.pop("covariates", None), given.pop("absent", "error")
    sources = open_new(X, covariates, given, schema, wanted)
    if absent != "error" and not (schema.variants and isinstance(X, Genotypes)):
        raise InputError(Argument("absent"), " is for a model of genotypes, when X is genotypes too.")
    with sources.reporting():
        return sources.on_rows_of_x(_read(sources, given, schema, wanted, unseen, absent))


def open_new(X: Any, covariates: Any, given: dict[str, Any], schema: Schema, wanted: Ints) -> Sources:
    """Open X and the covariates. Without the covariates, a table X may hold their columns too."""
    count = len(schema.covariates)
    in_x = wanted if covariates is None else wanted[wanted >= count]
    X = records_as_frame(X, schema, in_x)
    source: Table | Matrix | None = (
        _needed_columns(X, given, schema, in_x, covariates is None) if schema.named else None
    )
    has_codes = bool(schema.codebook) and not schema.variants
    if source is None and (has_codes or max(schema.factors, default=-1) >= count):
        dense = X.toarray() if has_codes and sp.issparse(X) else X
        source = table_of(dense, [schema.name(position) for position in range(count, schema.n_variables)])
    source = source or as_matrix(X)
    if covariates is None:
        needed = [schema.name(position) for position in wanted[wanted < count].tolist()]
        if lacking := [name for name in needed if not (isinstance(source, Table) and name in source)]:
            message = f" ({format_list(lacking)}), so it needs them for these rows too."
            raise InputError("The model was fitted with ", Argument("covariates"), message)
        return Sources(X, source)
    names = list(schema.covariates)
    covariates = records_as_frame(covariates, schema, wanted[wanted < count])
    sources = Sources(X, source, covariate_table(covariates, names or None, names == default_covariate_names(count)))
    role_columns = {name for columns in schema.roles.values() for name in columns or ()}
    assert sources.covariates
    if not (names or sources.people or role_columns.intersection(sources.covariates.names)):
        raise InputError("The model was fitted without ", Argument("covariates"), ", so it cannot take them now.")
    return sources


def _read(sources: Sources, given: dict[str, Any], schema: Schema, wanted: Ints, unseen: str, absent: str) -> Dataset:
    parts = []
    for source, positions in sources.parts(schema, wanted):
        if isinstance(source, Table):
            parts.append(_table_values(source, schema, positions))
        elif schema.variants and isinstance(sources.given, Genotypes):
            parts.append(_variant_values(sources, schema, positions, absent))
        else:
            parts.append(_matrix_values(source, schema))
    values = reduce(Values.beside, parts).scanned()
    if errors := values.infinity_errors(schema, wanted):
        raise errors[0]
    tables = sources.named_tables()
    dataset = sources.dataset(_with_training_columns(given, schema, tables), tables)
    dataset.schema, dataset.values = schema, values
    if schema.codebook:
        decode_roles(dataset, given, schema)
    y = dataset.per_row.get("y")
    if y is not None and y.ndim == 1 and schema.classes is not None and schema.classes.dtype.kind == "U":
        dataset.per_row["y"] = match_classes(y, schema.classes)
    if y is not None and schema.variants and schema.classes is None:
        check_trait(dataset, None, sources.warn)

    missing = dataset.missing_in_roles()
    if not schema.imputes:  # A missing call is always imputed.
        missing = values.missing_by_column(schema, wanted[wanted < schema.n_codable]) | missing
    if missing and schema.missing == "error":
        names = [schema.name(j) for j in wanted.tolist() if schema.describe(j) in missing]
        names += [name for role in dataset.missing_in_roles() if isinstance(role, Argument) for name in role.columns]
        opening = markers_hint(schema.codebook, names[:MAX_COLUMNS_LISTED]) + "Fill them in, or "
        if dataset.missing_in_roles():  # These are never imputed.
            advice = (
                " Rows without a y can be predicted, but not scored." if y is not None and missing_mask(y).any() else ""
            )
            raise missing_values_error(missing, len(values), f"{opening}leave those rows out.{advice}")
        raise missing_values_error(missing, len(values), f"{opening}fit with ", Use(missing="impute"), ".")
    usable = dataset.usable = ~incomplete_rows(missing, len(values))
    for position, codes in values.level_codes.items():
        if len(rows := np.flatnonzero((codes == UNSEEN) & usable)):
            variable = schema.factors[position]
            labels = _labels(sources.table_of(schema, position), schema, variable)
            labels.refuse_other_case(variable, rows)
            if unseen == "error":
                raise labels.unseen_error(variable, rows)
            if unseen == "warn":
                sources.warn(PathWarning(*labels.unseen(variable, rows), " They get the factor's mean effect."))
    return dataset


def _needed_columns(X: Any, given: dict[str, Any], schema: Schema, wanted: Ints, has_roles: bool) -> Table | None:
    """Return X as a table, if it is one. A wide table keeps only the wanted variables and the roles' columns."""
    needed = {schema.name(position) for position in wanted.tolist()}
    of_roles = {name.strip() for value in given.values() for name in column_names(value) or ()}
    roles = {role: names or [] for role, names in schema.roles.items() if given.get(role, False) is None}
    of_roles.update(name for role in roles.keys() & ROLES_NEEDED_TO_PREDICT for name in roles[role])
    return as_table(
        only_columns(X, needed | of_roles if has_roles else needed, of_roles.union(roles.get("weights", ())))
    )


def _matrix_values(matrix: Matrix, schema: Schema) -> Values:
    positions = np.arange(len(schema.covariates), schema.n_variables)
    if matrix.shape[1] != len(positions):
        raise InputError(f"X has {matrix.shape[1]} columns, but the model was fitted on {len(positions)}.")
    return Values(matrix.shape[0], matrix, positions)


def _variant_values(sources: Sources, schema: Schema, wanted: Ints, absent: str) -> Values:
    assert schema.variants
    if not len(wanted):
        return Values(sources.n_rows, None, wanted)
    names = [schema.name(position) for position in wanted.tolist()]
    counts = schema.variants.found_in(sources.given, wanted - len(schema.covariates), names, absent)
    return Values(sources.n_rows, counts.take(sources.people.in_genotypes) if sources.people else counts, wanted)


def _table_values(table: Table, schema: Schema, wanted: Ints) -> Values:
    if not table.shape[0]:
        raise InputError("X has no rows.")
    names = {position: table.find(schema.name(position), "the model needs") for position in wanted.tolist()}
    numbers = [position for position in names if position not in schema.factors]
    matrix = _numbers(table, schema, [names[position] for position in numbers]) if numbers else None
    factors = {position: schema.factors[position] for position in names if position in schema.factors}
    codes = {position: _labels(table, schema, factor).level_codes(factor) for position, factor in factors.items()}
    return Values(table.shape[0], matrix, np.array(numbers, np.int64), codes)


def _numbers(table: Table, schema: Schema, names: list[str]) -> Matrix:
    if not schema.codebook:
        return table.matrix(names)
    return as_matrix(np.array([decoded_numbers(schema.codebook, name, table) for name in names]).T)


def _labels(table: Table, schema: Schema, factor: Variable) -> Labels:
    return decoded_levels(schema.codebook, factor.name, table.labels(factor.name), factor.level_positions)


def _with_training_columns(given: dict[str, Any], schema: Schema, table: Tables | None) -> dict[str, Any]:
    """Fill in each role that was not given with the name of its column in training, and check that none is lacking."""
    given = dict(given)
    for role in given.keys() & ROLES_NEEDED_TO_PREDICT:
        if role not in schema.roles and given[role] is not None:
            raise InputError("The model was fitted without ", Argument(role), ", so it cannot take one now.")
        if role in schema.roles and given[role] is None:
            names = schema.roles[role]
            if not (table and names):
                column = f" (column {format_list(names)})" if names else ""
                raise InputError(f"The model was fitted with {role}{column}, so it needs {role}= for these rows too.")
            given[role] = tuple(table.find(name, f"the model needs as its {role}") for name in names)
    if "weights" in given and given["weights"] is None and table:
        given["weights"] = next((name for name in schema.roles.get("weights") or () if name in table), None)
    return given


def records_as_frame(X: Any, schema: Schema, wanted: Ints) -> Any:
    """Convert a dict, a list of dicts or a pandas Series to a pandas frame. Any other X is returned unchanged."""
    is_series = type(X).__name__ == "Series" and hasattr(X, "to_dict") and X.index.inferred_type == "string"
    is_series = is_series and not id_columns(index_names(X))  # That is a column for many people, and no record.
    if not (is_series or isinstance(X, Mapping) or (isinstance(X, list) and X and isinstance(X[0], Mapping))):
        return X
    import pandas as pd

    roles = [name for names in schema.roles.values() for name in names or ()]
    needed = [*map(schema.name, wanted.tolist()), *roles]
    if isinstance(X, list):
        _refuse_misspelt_keys(X, needed, {*schema.positions, *roles})
        return pd.DataFrame(X, dtype=object)
    record = dict(X)
    # A list under a key that the model does not know, such as "tags", does not turn one row into several.
    known = [value for key, value in record.items() if str(key).strip() in schema.positions or key in roles]
    holds_columns = any(map(np.ndim, known or record.values()))
    return pd.DataFrame(record if holds_columns else [record], dtype=object)


def _refuse_misspelt_keys(records: list[Any], needed: list[str], known: set[str]) -> None:
    """Raise if a record seems to misspell a needed key, which would otherwise be read as a missing value.

    A key counts as a misspelling of a needed one if the model does not know it, and no record has both.
    """
    first_rows: dict[frozenset[Any], int] = {}
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputTypeError("X is a list of dicts, but ", Row(row), f" is of type {type(record).__name__}.")
        first_rows.setdefault(frozenset(record), row)
    if len(first_rows) == 1:
        return
    for name in needed:
        keys_beside_it = frozenset().union(*(keys for keys in first_rows if name in keys))
        for keys, row in first_rows.items():
            if keys_beside_it and (others := sorted(map(str, keys - keys_beside_it - known))):
                raise InputError(
                    "In the list of dicts, ", Row(row), f" lacks the key {name!r} and has {format_list(others)}"
                    ", which the model does not know. "
                    f"Correct the key or, if the value is missing, give {name!r} as None.",
                    column=name,
                )  # fmt: skip
