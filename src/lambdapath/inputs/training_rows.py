"""Reading and checking the rows of a fit, which gives a `Dataset` and its `Schema`.

No row can be encoded before the factors' levels, the classes and the strata are known, so the rows are scanned first.
`read_training` does both steps for data in memory. For Dask, `scan_part` and `read_part` do one each, for a partition.
"""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from lambdapath._support.types import Array, Floats, Ints
from lambdapath._support.vectors import distinct_labels, format_list
from lambdapath.designs import Matrix
from lambdapath.errors import Argument, InputError, InputErrorGroup, InputTypeError, PathWarning, Use, warn
from lambdapath.families import Family
from lambdapath.inputs.dataset import Dataset, column_names
from lambdapath.inputs.diagnostics import (
    as_float,
    case_clash,
    check_factor,
    could_name_identifier,
    numeric_identifier_error,
    row_number_warning,
)
from lambdapath.inputs.genotypes import Genotypes
from lambdapath.inputs.labels import CategoryOrder, Labels, LevelCounts, agreed_order
from lambdapath.inputs.missing import (
    MissingCodeWarning,
    find_missing_codes,
    incomplete_rows,
    missing_values_error,
    other_traits_advice,
)
from lambdapath.inputs.options import EncodingOptions
from lambdapath.inputs.people import PLINK_MISSING, check_trait, warn_of_plink_code
from lambdapath.inputs.schema import MISSING, MISSING_LEVEL, Schema, Variable
from lambdapath.inputs.sources import Sources, covariate_table
from lambdapath.inputs.tables import MissingColumnError, Table, Tables, as_matrix, as_table, table_of
from lambdapath.inputs.values import Values
from lambdapath.inputs.variants import Variants

NO_ROWS = "No row is left to fit: the weights or exposures are all zero, or every row has a missing value."
TRANSPOSE_HINT = " X seems to have a row for each variable. Transpose it, so that it has a row for each observation."


def read_training(X: Any, given: dict[str, Any], options: EncodingOptions, family: Family) -> Dataset:
    """Read X, any covariates, and the roles in `given`. All the problems in the data are raised as one error."""
    sources = _open(X, options)
    with sources.reporting():
        return sources.on_rows_of_x(_read_all(sources, given, options, family))


def _read_all(sources: Sources, given: dict[str, Any], options: EncodingOptions, family: Family) -> Dataset:
    dataset = _read_roles(sources, given)
    scan = _scan(dataset, sources, options, family)
    schema, errors = scan.learn_factors()
    errors += _identifier_errors(sources, schema, options)
    _read_predictors(dataset, sources, schema, search=bool(errors) or _has_terms(options))
    errors += dataset.value_errors(errors)
    if schema.missing != "error" and not dataset.usable.any():
        remedy = () if schema.imputes else ("Pass ", Use(missing="impute"), " to impute the predictors.")
        missing = dataset.missing_not_imputed()
        leave_out = other_traits_advice(dataset.possible_traits(missing))
        raise missing_values_error(missing, len(dataset.usable), "No row is left to fit. ", *leave_out, *remedy)
    try:
        if not dataset.fitting_weights().any():
            raise InputError(NO_ROWS)
        if schema.variants:
            check_trait(dataset, family, sources.warn)
        if (classes := scan.learn_classes(family)) is not None:
            dataset.schema = replace(schema, classes=classes)
        with dataset.naming("y"):
            if statuses := family._find_statuses(dataset.usable_values("y")):
                dataset.schema = replace(schema, statuses=statuses)
        dataset.read_outcome(family)
    except InputError as error:
        if not errors:
            raise
        if dataset.usable.any():
            errors.append(error)
    if errors:
        raise InputErrorGroup.of(errors)
    if hint := family._wrong_family_hint(dataset.outcome.y):
        warn(PathWarning(dataset.argument("y"), *hint))
    if _offset_is_exposure(dataset):
        warn(PathWarning(
            dataset.argument("offset"), " looks like an exposure, and its logarithm fits y better. An offset is added "
            "to the log of the mean, so give this as ", Argument("exposure"), " instead, or take its logarithm.",
        ))  # fmt: skip
    for table, names in _numeric_columns(sources, schema):
        _warn_of_suspicious_numbers(sources, table, names, except_code=PLINK_MISSING if schema.variants else None)
    if schema.variants and sources.covariates:
        warn_of_plink_code({name: sources.covariates.values(name)[0] for name in schema.covariates}, sources.warn)
    return dataset


def _offset_is_exposure(dataset: Dataset) -> bool:
    """Return whether an offset under a log link seems to be an exposure whose logarithm was not taken.

    Its values must be such as logarithms seldom have: counts, or shares of a period that reach exactly 1. And y must
    be more nearly proportional to it than to its exponential, by the Poisson quasi-likelihood.
    """
    outcome = dataset.outcome
    if outcome.offset is None or outcome.offset.shape[1] > 1 or not dataset.family.log_link:
        return False
    rows = dataset.rows
    offset, y, weights = outcome.offset[rows, 0], outcome.y[rows, 0], outcome.weights[rows]
    if not 0 < offset.min() < offset.max() or y.min() < 0 or ((offset % 1).any() and offset.max() != 1):
        return False

    def quasi_likelihood(eta: Floats) -> float:
        eta = eta - eta.max()
        return float((weights * y) @ (eta - np.log(weights @ np.exp(eta))))

    return quasi_likelihood(np.log(offset)) > quasi_likelihood(offset)


def read_responses(X: Any, responses: Mapping[Any, Any], options: EncodingOptions) -> dict[Any, Dataset]:
    """Read each y alone, for `with_response`. Any that `read_training` must read or refuse is left out."""
    read = {}
    if not isinstance(X, Genotypes):  # Their reading is cheap, and matches people.
        with suppress(InputError):
            sources = _open(X, options)
            for name, y in responses.items():
                with suppress(InputError):
                    read[name] = _read_roles(sources, {"y": y})
    return read


def with_response(dataset: Dataset, response: Dataset, options: EncodingOptions) -> Dataset:
    """Return what `read_training` would for another y, which must be missing in the same rows. X is not read again."""
    family, y = dataset.family, response.per_row["y"]
    other = dataset.with_role("y", y)
    other.role_columns, other.orders = dataset.role_columns | response.role_columns, dataset.orders | response.orders
    with other.naming("y"):
        family._check_shape(y)
        statuses = family._find_statuses(other.usable_values("y"))
    schema = replace(dataset.schema, roles=other.role_columns, statuses=statuses)
    labels = distinct_labels(y[other.usable].ravel(), "y") if family._is_classifier else None
    orders = frozenset([other.class_order] if other.class_order else [])
    scan = DataScan(schema, len(y), {}, set(column_names(options.categorical) or ()), labels, orders, None, [])
    other.schema = replace(schema, classes=scan.learn_classes(family))
    other.read_outcome(family)
    if hint := family._wrong_family_hint(other.outcome.y):
        warn(PathWarning(other.argument("y"), *hint))
    return other


def scan_part(X: Any, given: dict[str, Any], options: EncodingOptions, family: Family) -> tuple["DataScan", Dataset]:
    """Scan one partition. The dataset that is returned has its roles and its usable rows, but no predictors."""
    sources = _open(X, options)
    dataset = _read_roles(sources, given)
    return _scan(dataset, sources, options, family), dataset


def check_part(
    X: Any, given: dict[str, Any], options: EncodingOptions, schema: Schema, earlier: list[InputError]
) -> None:
    """Raise for a partition's infinite or missing values, so that they can be reported with the `earlier` errors."""
    _read_checked(X, given, options, schema, earlier, search=True)


def read_part(
    X: Any, given: dict[str, Any], options: EncodingOptions, schema: Schema, family: Family, wanted: list[int] | None
) -> Dataset:
    """Read one partition of data whose schema is known. `wanted` lists the variables to read, if not all."""
    dataset = _read_checked(X, given, options, schema, [], _has_terms(options), wanted)
    dataset.usable = ~incomplete_rows(dataset.missing_not_imputed(), len(dataset.usable))
    dataset.read_outcome(family)
    return dataset


def _read_checked(
    X: Any,
    given: dict[str, Any],
    options: EncodingOptions,
    schema: Schema,
    earlier: list[InputError],
    search: bool,
    wanted: list[int] | None = None,
) -> Dataset:
    sources = _open(X, options)
    dataset = _read_roles(sources, given)
    dataset.can_impute = False
    _read_predictors(dataset, sources, schema, search, None if wanted is None else np.array(wanted, np.int64))
    if errors := dataset.value_errors(earlier):
        raise InputErrorGroup.of(errors)
    return dataset


def _open(X: Any, options: EncodingOptions) -> Sources:
    """Open X as a table or a matrix, beside any covariates. An array with categorical columns becomes a table."""
    covariates = None if options.covariates is None else covariate_table(options.covariates)
    table = as_table(X)
    if (table or isinstance(X, Genotypes)) and options.feature_names is not None:
        owner = "A table has its own" if table else "Genotypes are named by their variants' IDs"
        raise InputError(Argument("feature_names"), f" is for an array or a sparse matrix. {owner}.")
    for named in filter(None, (table, covariates)):
        named.refuse_repeats(named.names)
    keys = _categorical_keys(options.categorical)
    has_factors = options.categorical is not None and not isinstance(X, Genotypes)
    if covariates:
        has_factors &= not all(isinstance(key, str) and key.strip() in covariates for key in keys)
    source = table or (table_of(X, options.feature_names) if has_factors else as_matrix(X))
    if not source.shape[0]:
        raise InputError("X has no rows.")
    return Sources(X, source, covariates)


def _read_roles(sources: Sources, given: dict[str, Any]) -> Dataset:
    y, tables = given["y"], sources.named_tables()
    if y is None:
        raise InputTypeError("y is required: pass its values or, with a table, its column's name.")
    try:
        dataset = sources.dataset(given, tables)
    except InputError as error:
        is_transposed = sources.covariates is None and _is_transposed(sources.X, y, error)
        raise error.adding(TRANSPOSE_HINT) if is_transposed else error from None
    name = str(getattr(y, "name", ""))
    if tables and name in tables and _are_equal(tables.values(name)[0], dataset.per_row["y"]):
        whose = "X's" if tables.holding(name) is sources.X else "the covariates'"
        raise InputError(
            f"y is also {whose} column {name!r}, and would predict itself. Pass y={name!r}, or drop that column."
        )
    return dataset


def _is_transposed(source: Table | Matrix, y: Any, error: InputError) -> bool:
    """Return whether the error suggests that X has a row for each variable, as tables of gene expression do."""
    if isinstance(error, MissingColumnError) and isinstance(source, Table):
        first = source.frame[:, 0]
        index = getattr(source.frame.to_native(), "index", ())
        return error.column in index or (not first.dtype.is_numeric() and error.column in first.to_list())
    shape = (len(y),) if isinstance(y, list) else getattr(y, "shape", ())
    if error.role != "y" or not shape:
        return False
    n_rows, n_columns = source.shape
    # A transposed table may have one more column, for the variables' names.
    return shape[0] != n_rows and shape[0] in (n_columns, n_columns - isinstance(source, Table))


def _are_equal(first: Array, second: Array) -> bool:
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")


def _has_terms(options: EncodingOptions) -> bool:
    return options.terms is not None or options.interactions is not None


def _read_predictors(
    dataset: Dataset, sources: Sources, schema: Schema, search: bool, wanted: Ints | None = None
) -> None:
    """Set the dataset's `schema` and `values`. With `search`, X is always searched for NaN and infinity.

    Otherwise the search is skipped if X has no factors, missing values are errors, and every row has weight.
    `Dataset.check_finite` then finds any such value later, from the column moments.
    """
    factors = [factor for j, factor in schema.factors.items() if wanted is None or j in wanted]
    codes = {factor.position: _level_codes(sources.table_of(schema, factor.position), factor) for factor in factors}
    values = _numeric_values(sources, schema, wanted)
    values = replace(values, level_codes=codes) if codes else values
    every_row_has_weight = not dataset.missing_in_roles() and dataset.fitting_weights().all()
    if search or schema.factors or schema.missing != "error" or sources.people or not every_row_has_weight:
        values = values.scanned()
    dataset.schema, dataset.values = schema, values


def _numeric_values(sources: Sources, schema: Schema, wanted: Ints | None = None) -> Values:
    """Read the `wanted` variables that are not factors. A matrix already holds only the wanted ones."""
    parts = []
    for source, positions in sources.parts(schema, wanted):
        if isinstance(source, Table):
            positions = positions[~np.isin(positions, list(schema.factors))]
            matrix = source.matrix([schema.name(j) for j in positions.tolist()]) if len(positions) else None
        else:
            matrix = source
        parts.append(Values(sources.n_rows, matrix, positions))
    return reduce(Values.beside, parts)


def _numeric_columns(sources: Sources, schema: Schema) -> list[tuple[Table, list[str]]]:
    """List each table that the caller gave, with the names of its numeric predictors, other than a declared time."""
    times = [schema.positions.get(name) for name in schema.roles.get("forward") or ()]
    return [
        (source, [schema.name(j) for j in positions.tolist() if j not in schema.factors and j not in times])
        for source, positions in sources.parts(schema)
        if isinstance(source, Table) and not source.from_array
    ]


def _level_codes(table: Table, factor: Variable) -> Array:
    """Code a factor. A label that is not one of its levels can occur only in a dropped row, so none is looked for."""
    try:
        return table.labels(factor.name).level_codes(factor)
    except InputError:  # The scan has already reported that this column is unreadable.
        return np.zeros(table.shape[0], np.int8)


def _identifier_errors(sources: Sources, schema: Schema, options: EncodingOptions) -> list[InputError]:
    """Find the numeric columns that look like identifiers. One that was given a term is meant as a quantity."""
    with_terms = {schema.key(key) for key in options.terms} if isinstance(options.terms, Mapping) else set()
    errors = (
        numeric_identifier_error(name, np.asarray(table.read(name)))
        for table, names in _numeric_columns(sources, schema)
        for name in filter(could_name_identifier, names)
        if name not in with_terms
    )
    return [error for error in errors if error]


def _warn_of_suspicious_numbers(sources: Sources, table: Table, names: list[str], except_code: int | None) -> None:
    """Warn of columns that look like row numbers, and of codes such as -999 that look like missing values."""
    if not names or (numbers := table.matrix(names).numpy_array) is None:
        return
    low, high = np.fmin.reduce(numbers).astype(float), np.fmax.reduce(numbers).astype(float)
    for j in np.flatnonzero(np.isin(low, (0, 1)) & (high == low + len(numbers) - 1)):
        if table.is_integer(names[j]) and (warning := row_number_warning(names[j], numbers[:, j])):
            warn(warning)
    for code in find_missing_codes(names, low, high, lambda j: numbers[:, j].astype(float)):
        if code.value != except_code:
            advice = " It is fitted as a number. If it is a code, replace it with NaN."
            sources.warn(MissingCodeWarning(*code.evidence(), advice))


@dataclass(frozen=True)
class DataScan:
    """The labels that occur in the usable rows. The scans of consecutive partitions can be added together."""

    schema: Schema  # It has no levels, classes or strata yet.
    n_rows: int
    factors: dict[int, LevelCounts]  # by position; an unreadable column counts as a factor with one level
    categorical: set[str]  # the columns that the `categorical` option names
    labels: Array | None  # the distinct values of y, for a classifier
    class_orders: frozenset[CategoryOrder]
    strata: Array | None
    unreadable: list[InputError]

    def __add__(self, later: "DataScan") -> "DataScan":
        factors = dict(self.factors)
        for position, counts in later.factors.items():
            factors[position] = factors.get(position, LevelCounts()).merged(counts, self.n_rows)
        return replace(
            self,
            n_rows=self.n_rows + later.n_rows,
            factors=factors,
            labels=None if self.labels is None or later.labels is None else _union(self.labels, later.labels),
            class_orders=self.class_orders | later.class_orders,
            unreadable=self.unreadable or later.unreadable,
        )

    def learn_factors(self) -> tuple[Schema, list[InputError]]:
        """Return the schema with its factors' levels, and an error for each column that should not be a factor."""
        errors = list(self.unreadable)
        factors = {}
        for position, counts in sorted(self.factors.items()):
            name = self.schema.name(position)
            factors[position] = _factor(name, position, counts)
            if name not in self.categorical:
                try:
                    _check_levels(name, counts)
                except InputError as error:
                    errors.append(error)
        return replace(self.schema, factors=factors, strata=self.strata), errors

    def learn_classes(self, family: Family) -> Array | None:
        """Return a classifier's classes, in the order of y's categorical type if it has one."""
        if self.labels is None:
            return None
        order = agreed_order(self.class_orders)
        names = self.schema.roles["y"] or []
        is_declared = order is not None or self.categorical.intersection(names)
        if self.labels.dtype.kind == "U" and not is_declared and (clash := case_clash(self.labels.tolist())):
            remedy = ("pass ", Use(categorical=names)) if names else ("pass it as a pandas Categorical",)
            raise InputError(Argument("y", tuple(names)), clash, *remedy, ".")
        try:
            classes = family._find_classes(self.labels)
        except InputError as error:
            raise error.naming(Argument("y", tuple(names))) from None
        rank = {value: k for k, value in enumerate(order.values)} if order else {}
        if classes is None:
            return None
        if rank.keys() >= set(classes.tolist()):
            classes = classes[np.argsort([rank[label] for label in classes.tolist()])]
        if not (order and order.ranked) and (hint := family._undeclared_order_hint(classes)):
            warn(PathWarning(Argument("y", tuple(names)), *hint))
        return classes


def _union(first: Array, second: Array) -> Array:
    """Join two sets of labels. An empty one must not change the other's dtype."""
    if not (len(first) and len(second)):
        return first if len(first) else second
    return np.union1d(first, second)


def _factor(name: str, position: int, counts: LevelCounts) -> Variable:
    """Order a factor's levels: as its type declares, or else numerically, or else alphabetically."""
    order = agreed_order(counts.orders)
    if order and counts.rows.keys() <= set(order.values):
        levels = [level for level in order.values if level in counts.rows]
    elif all(as_float(label) is not None for label in counts.rows):
        levels = sorted(counts.rows, key=lambda label: (float(label), label))
    else:
        levels = sorted(counts.rows)
    if counts.has_missing or not levels:
        levels = [*(level for level in levels if level != MISSING_LEVEL), MISSING_LEVEL]
    return Variable(name, position, tuple(levels), ranked=order is not None and order.ranked)


def _check_levels(name: str, counts: LevelCounts) -> None:
    labels = list(counts.rows)
    if labels and not counts.declared:
        check_factor(name, labels, np.array(list(counts.rows.values())), np.array(list(counts.first.values())))
    if clash := case_clash(labels):
        raise InputError(f"Column {name!r}", clash, "pass ", Use(categorical=[name]), ".", column=name)


def _scan(dataset: Dataset, sources: Sources, options: EncodingOptions, family: Family) -> DataScan:
    """Set the dataset's `usable` rows, and collect the labels that occur in them."""
    n_rows, per_row = sources.n_rows, dataset.per_row
    with dataset.naming("y"):
        family._check_shape(per_row["y"])
    schema = _named_variables(sources, dataset, options)
    categorical = _categorical_names(sources, options.categorical, schema)
    columns: dict[int, Labels] = {}
    unreadable: list[InputError] = []
    for source, positions in sources.parts(schema):
        if isinstance(source, Table):
            found, errors = _read_labels(source, {j: schema.name(j) for j in positions.tolist()}, categorical)
            columns |= found
            unreadable += errors

    missing = dataset.missing_in_roles()
    if options.missing == "drop":
        placeholders = {position: Variable(schema.name(position), position, ()) for position in columns}
        missing |= _numeric_values(sources, replace(schema, factors=placeholders)).scanned().missing_by_column(schema)
        missing |= {schema.describe(j): np.flatnonzero(column.codes == MISSING) for j, column in columns.items()}
    usable = dataset.usable = ~incomplete_rows(missing, n_rows)
    return DataScan(
        schema,
        n_rows,
        {position: column.counts(usable, schema.imputes) for position, column in columns.items()},
        categorical,
        distinct_labels(per_row["y"][usable].ravel(), "y") if family._is_classifier else None,
        frozenset([dataset.class_order] if dataset.class_order else []),
        distinct_labels(per_row["strata"][usable], "strata") if "strata" in per_row else None,
        unreadable,
    )


def _read_labels(
    table: Table, names: dict[int, str], categorical: set[str]
) -> tuple[dict[int, Labels], list[InputError]]:
    """Return the factors' columns by position, and an error for each column that is neither numbers nor labels."""
    columns, unreadable = {}, []
    for position, name in names.items():
        if name in categorical or not table.is_number(name):
            try:
                column = table.read(name, name in categorical)
            except InputError as error:
                unreadable.append(error)
                column = Labels(np.zeros(table.shape[0], np.int64), [name], declared=True)
            if isinstance(column, Labels):
                columns[position] = column
    return columns, unreadable


def _named_variables(sources: Sources, dataset: Dataset, options: EncodingOptions) -> Schema:
    """Return a schema of the predictors' names. Every column that is neither a role nor a person's ID is one."""
    X, roles, taken = sources.X, dataset.role_columns, dataset.taken_columns
    if isinstance(X, Table):
        predictors = [name for name in X.names if name not in taken]
        if not predictors:
            raise InputError(f"The table has no predictors: its columns are {format_list(X.names)}.")
        names = tuple(predictors) if not X.from_array or options.feature_names is not None else None
        schema = Schema(len(predictors), names, missing=options.missing, roles=roles)
    elif isinstance(sources.given, Genotypes):
        variants = Variants.of(sources.given)
        schema = Schema(X.shape[1], sources.given._names, missing=options.missing, roles=roles, variants=variants)
    else:
        schema = Schema(X.shape[1], _feature_names(options, X.shape[1]), missing=options.missing, roles=roles)
    if sources.covariates is None:
        return schema
    if shared := _shared_names(sources.covariates, X, schema):
        message = f" and X both have a column named {min(shared)!r}. Rename it, or leave it out of one."
        raise InputError(Argument("covariates"), message, column=min(shared))
    covariates = tuple(name for name in sources.covariates.names if name not in taken.union(sources.id_columns))
    unmatched = sources.people.n_left_out if sources.people else None
    return replace(schema, n_variables=len(covariates) + schema.n_variables, covariates=covariates, unmatched=unmatched)


def _shared_names(covariates: Table, X: Table | Matrix, schema: Schema) -> set[str]:
    if isinstance(X, Table) or schema.names:
        return set(covariates.names).intersection(X.names if isinstance(X, Table) else schema.names or ())
    numbered = (name for name in covariates.names if re.fullmatch("x(0|[1-9][0-9]*)", name))
    return {name for name in numbered if int(name[1:]) < X.shape[1]}


def _categorical_keys(given: Any) -> list[Any]:
    return [] if given is None else list(given) if np.ndim(given) or isinstance(given, set) else [given]


def _categorical_names(sources: Sources, given: Any, schema: Schema) -> set[str]:
    """Resolve the `categorical` option. It may name y, to confirm that classes which look alike are different."""
    keys = [schema.key(key) for key in _categorical_keys(given)]
    if not keys:
        return set()
    tables = [source for source, _ in sources.parts(schema) if isinstance(source, Table)]
    if schema.variants and (others := [key for key in keys if not (tables and key in tables[0])]):
        message = f" names {others[0]!r}, which is not a covariate. A variant enters only as a count."
        raise InputError(Argument("categorical"), message, column=others[0])
    names = {Tables(tables).find(key, Argument("categorical"), " names") for key in keys}
    if unknown := names - schema.positions.keys() - set(schema.roles["y"] or ()):
        raise InputError(Argument("categorical"), f" names {format_list(sorted(unknown))}, which is not a predictor.")
    return names


def _feature_names(options: EncodingOptions, n_columns: int) -> tuple[str, ...] | None:
    names = options.feature_names
    if names is None:
        return None
    if len(names) != n_columns:
        raise InputError(Argument("feature_names"), f" has {len(names):,} names, but X has {n_columns:,} columns.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(Argument("feature_names"), f" has {repeated[0]!r} more than once.")
    return tuple(names)
