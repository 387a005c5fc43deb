"""Fitting a file: reading the columns that the flags name, choosing a family, and calling the library."""

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Annotated, Any, NoReturn, TypeVar

import numpy as np
import typer

import lambdapath as lp
from lambdapath._support.vectors import as_label, format_list
from lambdapath.api.result import remember_file_options
from lambdapath.cli.messages import note
from lambdapath.cli.options import LibraryFlags, TermFlags
from lambdapath.cli.parsing import option, possible_names, split_names
from lambdapath.cli.reading import ColumnKind, DataFile, ReadingFlags, open_source
from lambdapath.cli.reading.recoding import (
    EventCodedFile,
    check_status,
    codes_are_status,
    in_order,
    parse_orders,
    recoded,
    with_positive_class,
)
from lambdapath.cli.reading.source import NA, VALUE_OPTIONS
from lambdapath.errors import Argument, InputError, InputErrorGroup, MessagePart, Use
from lambdapath.evaluation.groupings import crossed_names
from lambdapath.families import Binomial, Cox, Family, FineGray, Gaussian, Multinomial, Ordinal
from lambdapath.inputs.diagnostics import check_factor
from lambdapath.inputs.genotypes import read_plink
from lambdapath.inputs.missing import MissingCodeWarning
from lambdapath.inputs.people import CodedTraitError, id_columns
from lambdapath.inputs.times import is_quantity

Result = TypeVar("Result")
DataPath = Annotated[
    str,
    typer.Argument(
        help="A CSV, TSV, xlsx, Stata, SPSS or SAS file, perhaps compressed; a Parquet file; or a folder or quoted "
        "pattern of Parquet files."
    ),
]
COLUMNS_PANEL = "Columns"
# A grid on which no column enters, for a fit that is run only to find problems in the data.
CHECK_ONLY_OPTIONS = {"lambdas": [1e100], "n_lambdas": 100, "lambda_min_ratio": None, "progress": False}

USE_DROPPED = ("forward", "by")  # These options may name a column that --drop leaves out of the model.
USE_CODES = {"forward", "holdout"}  # Of a column with value labels, these options need the codes.
MIN_CLASS_SIZE = 2  # With two rows in a class, every training fold has one.


@dataclass(frozen=True)
class ColumnFlags(TermFlags):
    """The flags that say how columns are used. A column that no flag names is a predictor."""

    target: Annotated[
        list[str],
        option(
            "What to predict. For cox, time,event or start,stop,event. For fine_gray, time,status.",
            COLUMNS_PANEL,
            "COLUMNS",
        ),
    ]
    drop: Annotated[list[str] | None, option("Columns to leave out.", COLUMNS_PANEL, "COLUMNS")] = None
    event: Annotated[
        list[str] | None,
        option("The status that marks an event for cox, or the class to model, of two.", COLUMNS_PANEL, "VALUES"),
    ] = None
    order: Annotated[
        list[str] | None,
        option("A column's levels from lowest to highest, as in grade=low,mid,high.", COLUMNS_PANEL, "COLUMN=LEVELS"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class InferColumnFlags(ColumnFlags):
    """The column flags of `infer`. A field that is not `Annotated` gets no flag, as `standardize_numbers` here."""

    target: Annotated[list[str], option("The outcome.", COLUMNS_PANEL, "COLUMN")]
    event: Annotated[list[str] | None, option("The class to model, of two.", COLUMNS_PANEL, "VALUE")] = None
    standardize_numbers: bool = False


def train(
    function: Callable[..., Result],
    data: str,
    columns: ColumnFlags,
    options: LibraryFlags,
    reading: ReadingFlags,
    separately: bool = False,
) -> Result:
    """Read the file, and call `fit_path` or a function like it on the table, or on each target `separately`."""
    family_name = options.family_name or (FineGray.name if options.has_settings_of(FineGray) else None)
    family = options.family(family_name) if family_name else None
    if columns.standardize_numbers and options.keywords(()).get("standardize") is False:
        raise InputError("--standardize-numbers and --no-standardize contradict each other.")
    wanted = [*possible_names(columns.target), *possible_names(columns.drop), *parse_orders(columns.order, ())]
    source = open_source(data, reading, [*wanted, *options.possible_names(), *columns.possible_names()])
    target = list(dict.fromkeys(split_names(columns.target, source.names)))
    dropped = split_names(columns.drop, source.names)
    source.require(target, Argument("y"), " names")
    source.require(dropped, Argument("drop"), " names")
    has_one_column = separately or len(target) == 1
    if columns.event and family is None:
        family = options.family(Binomial.name if has_one_column else Cox.name)
    keywords = options.keywords(source.names) | columns.keywords(source.names)
    named = columns.named(source.names) | options.named(source.names)
    named["by"] = {
        part: kind for name, kind in named.get("by", {}).items() for part in crossed_names(name, source.names)
    }
    named["y"] = dict.fromkeys(target, _kind_of_target(family, target[:1] if separately else target))
    labels = source.value_labels
    for flag in USE_CODES & named.keys():
        named[flag] |= {name: ColumnKind.NUMBERS for name in named[flag] if name in labels}
    orders = parse_orders(columns.order, source.names)
    if family and family._has_thresholds:
        orders = {name: [] for name in target if name in labels} | orders
    named["order"] = {name: ColumnKind.CLASSES if name in target else ColumnKind.LABELS for name in orders}
    if ordered_targets := [name for name in target if name in orders]:
        _check_ordered_target(ordered_targets[0], family, has_one_column, columns.event)
    could_be_survival = not separately and len(target) in (2, 3) and (family is None or isinstance(family, Cox))
    if could_be_survival:
        as_codes = family is not None and codes_are_status(labels.get(target[-1], {}))
        named["y"][target[-1]] = ColumnKind.NUMBERS if as_codes else ColumnKind.TARGET
    if family and family._has_competing_events:
        named["y"][target[-1]] = ColumnKind.LABELS
        family = _in_labels(family, labels.get(target[-1], {}))
        if columns.event:
            raise InputError(f"--event is not for the {family.name} family. Give the event's status as --cause.")
    if columns.event and could_be_survival:
        source = EventCodedFile(source, target[-1], columns.event, time=target[-2])
    elif columns.event and not (has_one_column and isinstance(family, Binomial)):
        raise InputError(
            "--event is for the cox family, with a target of time,status or start,stop,status, and for the binomial "
            "family."
        )
    time = keywords.get("forward")
    kinds = _column_kinds(source, named, dropped)
    genotypes = read_plink(reading.bfile) if reading.bfile else None
    if genotypes is not None:
        kinds |= dict.fromkeys(id_columns(kinds).values(), ColumnKind.LABELS)
    table, errors = source.table(kinds)
    errors += _empty_columns(table, kinds, {error.column for error in errors})
    table = table.assign(**{name: in_order(table[name], levels, labels) for name, levels in orders.items()})
    if columns.event and not could_be_survival:
        table = table.assign(**{name: with_positive_class(table[name], columns.event, labels) for name in target})
    if could_be_survival and (status := check_status(target[-1], table[target[-1]], family is not None)):
        errors.append(status)
        table = table.assign(**{target[-1]: 1.0})  # A placeholder lets the other columns be checked.
    try:
        responses = [[name] for name in target] if separately else [target]
        classes = [*keywords.get("categorical", ()), *orders]
        keywords["family"] = family or options.family(_common_family(table, responses, classes, orders))
        if family is None and isinstance(keywords["family"], Binomial):
            table = reduce(_as_classes, target, table)
    except UnclearTargetError as error:
        errors.append(error)
        table = table.assign(**dict.fromkeys(target, 1.0))

    def call(remedy: dict[str, Any], **changes: Any) -> Result:
        """Call the function as if the `drop` and `categorical` flags in `remedy` had been typed too."""
        left_out = [*dropped, *remedy.get("drop", ())]
        factors = [*keywords.get("categorical", ()), *remedy.get("categorical", ())]
        changes["categorical"] = [name for name in factors if name not in left_out] or None
        kept = table.drop(columns=remedy["drop"]) if "drop" in remedy else table
        kept = kept.drop(columns=[name for name in dropped if name in kept.columns])
        if time in left_out:
            changes["forward"] = table[time]
        if "by" in keywords:
            changes["by"] = {
                name: tuple(table[part] if part in left_out else part for part in crossed_names(name, source.names))
                for name in keywords["by"]
            }
        predictors = [
            name
            for name in kept.columns.tolist()
            if (kinds[name] is ColumnKind.PREDICTOR and name not in factors) or (name in orders and name not in target)
        ]
        if time in predictors and not hasattr(kept, "dask") and not is_quantity(kept[time].to_numpy()):
            predictors.remove(time)
        changes["terms"] = columns.terms(source.names, kept, predictors)
        if genotypes is None:
            return function(kept, tuple(target), **keywords | changes)
        with naming_file(source.file):
            return function(genotypes, tuple(target), covariates=kept, **keywords | changes)

    # The reader has already refused each missing-value code that --not-na does not confirm as a real value.
    warnings.filterwarnings("ignore", category=MissingCodeWarning)
    try:
        if errors:
            raise_all(errors, lambda remedy: call(remedy, **CHECK_ONLY_OPTIONS))
        result = call({})
    except InputErrorGroup as group:
        raise _with_na_level_hint(group, source.factors_with_na(kinds)) from None
    _remember_reading(result, source, kinds, reading, columns.event)
    return result


def _in_labels(family: Any, labels: dict[str, str]) -> Any:
    """Return a family of competing events with any status that it has as a code replaced by the code's label."""
    return replace(family, **{name: labels.get(as_label(status), status) for name, status in vars(family).items()})


def _remember_reading(
    result: Any, source: DataFile, used: Collection[str], reading: ReadingFlags, event: list[str] | None
) -> None:
    """Store how the file's cells were read in each model that the result holds."""
    options = {name: getattr(reading, name) for name in VALUE_OPTIONS} | {"event": event}
    declared = [f"{name}={code}" for name in used for code in source.missing_codes.get(name, ())]
    options["na"] = [*(reading.na or ()), *declared]
    for option_name, labels in (("value_labels", source.value_labels), ("encoded_numbers", source.encoded_numbers)):
        options[option_name] = {name: labels[name] for name in used if name in labels}
    for model in result.values() if isinstance(result, lp.CrossValidations) else [result]:
        if isinstance(model, lp.Path | lp.CrossValidation):
            remember_file_options(model, {name: value for name, value in options.items() if value})


@contextmanager
def naming_file(file: str) -> Iterator[None]:
    """Make the library's errors about the covariates name their file, and offer flags for a trait's codes."""

    def reworded(error: InputError) -> InputError:
        if isinstance(error, InputErrorGroup):
            return InputErrorGroup.of(list(map(reworded, error.errors)))
        if isinstance(error, CodedTraitError):
            remedy = Use(na=[f"{error.column}={code}" for code in error.cell], missing="drop")
            return InputError(*error.args[:-3], "To leave those people out, give ", remedy).within(file)
        return error.replacing("covariates", file)

    try:
        yield
    except InputError as error:
        raise reworded(error) from None


def _with_na_level_hint(group: InputErrorGroup, factors: list[str]) -> InputErrorGroup:
    if not factors:
        return group
    offer = f" If {NA} is a level of {format_list(factors)}, and not a missing value, give ", Use(not_na=[NA])
    return InputErrorGroup.of([error.adding(*offer) if "missing" in error.remedy else error for error in group.errors])


def raise_all(errors: list[InputError], try_with_remedy: Callable[[dict[str, Any]], Any]) -> NoReturn:
    """Raise the reader's errors, together with those that the library would find once they were fixed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            try_with_remedy(InputErrorGroup.of(errors).remedy)
    except InputErrorGroup as group:
        errors = errors + group.errors
    except InputError as error:
        if all(earlier.remedy for earlier in errors):  # Otherwise the error may be about a placeholder column.
            errors = [*errors, error]
    raise InputErrorGroup.of(errors)


def _column_kinds(
    source: DataFile, named: dict[str, dict[str, ColumnKind | None]], dropped: list[str]
) -> dict[str, ColumnKind]:
    """Return the columns to read, and how to read each. `named` holds the columns that each flag names."""
    kinds = dict.fromkeys(source.names, ColumnKind.PREDICTOR)
    for name, columns in named.items():
        source.require([column for column, kind in columns.items() if kind], Argument(name), " names")
        for column, kind in columns.items():
            if column in dropped and name not in ("categorical", *USE_DROPPED):
                raise InputError("Both --drop and ", Argument(name), f" name {column!r}.")
            if kind is ColumnKind.NUMBERS and column in named["order"] and name not in ("steps", "forward"):
                raise InputError(f"--order makes a factor of {column!r}, but ", Argument(name), " needs numbers.")
            if kind not in (None, ColumnKind.PREDICTOR) and kinds[column] is not ColumnKind.LABELS:
                kinds[column] = kind
    mentioned = {*dropped, *(column for columns in named.values() for column in columns)}
    index_columns = [name for name in source.index_columns if name not in mentioned]
    for name in index_columns:
        note(f"Left out {name!r}, the stored index that numbers the rows.")
    left_out = {*dropped, *index_columns} - {column for name in USE_DROPPED for column in named.get(name, ())}
    return {name: kind for name, kind in kinds.items() if name not in left_out}


def _kind_of_target(family: Family | None, target: list[str]) -> ColumnKind:
    if family is None:
        return ColumnKind.TARGET if len(target) == 1 else ColumnKind.NUMBERS
    return ColumnKind.CLASSES if family._is_classifier else ColumnKind.NUMBERS


def _check_ordered_target(name: str, family: Family | None, has_one_column: bool, event: list[str] | None) -> None:
    if not has_one_column or (family and not family._is_classifier):
        raise InputError(
            Argument("order"), f" names the target {name!r}, which is not fitted as classes. Leave it out."
        )
    if event:
        raise InputError(f"Both --order and --event say which class of {name!r} is modelled. Give only one.")


def _empty_columns(table: Any, kinds: dict[str, ColumnKind], reported: set[str | None]) -> list[InputError]:
    import pandas as pd

    if not isinstance(table, pd.DataFrame):
        return []
    all_missing = table.columns[table.isna().all()]
    empty = [name for name in all_missing if kinds[name] is ColumnKind.PREDICTOR and name not in reported]
    return [InputError(f"Column {name!r} is empty. Give ", Use(drop=[name]), column=name) for name in empty]


class UnclearTargetError(InputError):
    """The target is text but not a set of classes, such as names, dates or amounts with a unit."""


def _common_family(
    table: Any, responses: list[list[str]], categorical: Collection[str], ordered: Collection[str]
) -> str:
    """Choose the one family of targets that are fitted separately."""
    first = {}
    for names in reversed(responses):
        family = _choose_family(table, names, names[0] in categorical)
        first[Ordinal.name if family == Multinomial.name and names[0] in ordered else family] = names[0]
    if len(first) > 1:
        kinds = ", and ".join(f"{name!r} is {family}" for family, name in first.items())
        raise InputError(
            f"The targets need different families: {kinds}. Fit them apart, or give ", Argument("family"), "."
        )
    return next(iter(first))


def _choose_family(table: Any, target: list[str], is_categorical: bool) -> str:
    """Choose the family when none was typed. Text, booleans, two distinct numbers and `--categorical` mean classes."""
    import pandas as pd

    column = table[target[0]]
    if len(target) > 1 or (column.dtype.kind in "mM" and not is_categorical):
        return Gaussian.name
    if column.dtype.kind in "fiu" and not is_categorical:
        return Binomial.name if len(_first_values(column)) == 2 else Gaussian.name
    counts = column.value_counts(sort=False) if isinstance(column, pd.Series) else column.value_counts().compute()
    counts = counts[counts > 0]
    are_labels = pd.api.types.infer_dtype(list(counts.index)) in ("string", "boolean")
    if not (are_labels or is_categorical or len(counts) == 2):
        return Gaussian.name
    if len(counts) <= 2:
        return Binomial.name
    labels = list(counts.index)
    try:
        if not is_categorical:
            check_factor(target[0], labels, counts.to_numpy(int), np.zeros(len(labels), int))
    except InputError as error:
        cell = error.cell
        parts: list[MessagePart] = [
            Argument("y", (target[0],)), f" is neither numbers nor clearly classes: it has {len(labels):,} different "
            f"values in {counts.sum():,} rows, such as {cell!r}. Make each cell a plain number, without "
            "units or currency signs",
        ]  # fmt: skip
        if counts.min() >= MIN_CLASS_SIZE:
            parts += [" or, if they are classes, give ", Use(family=Multinomial.name)]
        raise UnclearTargetError(*parts, ".", column=target[0], cell=cell) from None
    return Multinomial.name


def _as_classes(table: Any, name: str) -> Any:
    """Convert a target of two numbers such as 0 and 0.5 to text, so that they are not taken for proportions."""
    column = table[name]
    if column.dtype.kind != "f":
        return table
    found = _first_values(column)
    if set(found) == {0, 1} or not all(0 <= value <= 1 for value in found):
        return table
    return table.assign(**{name: recoded(column, {value: as_label(value) for value in found}, object)})


def _first_values(column: Any) -> list[Any]:
    """Return up to three distinct values of a pandas or Dask column."""
    if hasattr(column, "dask"):
        column = column.map_partitions(lambda part: part.dropna().drop_duplicates().head(3)).compute()
    return list(column.dropna().unique()[:3])
