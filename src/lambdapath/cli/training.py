"""From a file and the options that were typed to a call of the library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NoReturn, TypeVar

import typer

from lambdapath.cli import values
from lambdapath.cli.groups import option
from lambdapath.cli.messages import note
from lambdapath.cli.options import Typed
from lambdapath.cli.reading import Kind, Reading, Source, open_source
from lambdapath.cli.target import UnclearTargetError, family_for
from lambdapath.errors import Argument, InputError, Obstacles, Use
from lambdapath.families import Family, Gaussian

Result = TypeVar("Result")
Data = Annotated[
    str, typer.Argument(help="A CSV, TSV, Parquet or xlsx file, or a folder or quoted pattern of Parquet files.")
]
PANEL = "Columns"
# A grid on which nothing enters, for a run that only looks for obstacles.
LOOK_ONLY = {"lambdas": [1e100], "n_lambdas": 100, "lambda_min_ratio": None, "progress": False}


@dataclass(frozen=True)
class Columns:
    """Which columns are fitted. Any that no option names is a predictor."""

    target: Annotated[list[str], option("What to predict. For cox, time,event or start,stop,event.", PANEL, "COLUMNS")]
    drop: Annotated[list[str] | None, option("Columns to leave out.", PANEL, "COLUMNS")] = None


def train(function: Callable[..., Result], data: str, columns: Columns, options: Typed, reading: Reading) -> Result:
    """Calls `fit_path`, or a function like it, on the file's table."""
    family = options.family(options.family_name) if options.family_name else None
    wanted = [*values.possible_names(columns.target), *values.possible_names(columns.drop), *options.possible_names()]
    source = open_source(data, reading, wanted)
    target = list(dict.fromkeys(values.names(columns.target, source.names)))
    dropped = values.names(columns.drop, source.names)
    source.require(target, Argument("y"), " names")
    source.require(dropped, Argument("drop"), " names")
    table, doubts = source.table(_kinds(source, target, dropped, options, family))
    doubts += _empty_columns(table, {doubt.column for doubt in doubts}, target, options)
    if family is None:
        try:
            family = options.family(family_for(table, target))
        except UnclearTargetError as doubt:
            doubts.append(doubt)
            family = Gaussian()
            table = table.assign(**{target[0]: 1.0})
    keywords: dict[str, Any] = options.keywords(source.names) | {"family": family}

    def call(remedy: dict[str, Any], **changes: Any) -> Result:
        left_out = [*dropped, *remedy.get("drop", ())]
        factors = [*keywords.get("categorical", ()), *remedy.get("categorical", ())]
        changes["categorical"] = [name for name in factors if name not in left_out] or None
        kept = table.drop(columns=remedy["drop"]) if "drop" in remedy else table
        return function(kept, tuple(target), **keywords | changes)

    if doubts:
        refuse(doubts, lambda remedy: call(remedy, **LOOK_ONLY))
    return call({})


def refuse(doubts: list[InputError], attempt: Callable[[dict[str, Any]], Any]) -> NoReturn:
    """Raises the reader's doubts together with whatever the library would find once they were mended."""
    try:
        attempt(Obstacles.of(doubts).remedy)
    except Obstacles as obstacles:
        doubts = doubts + obstacles.each
    except (ValueError, TypeError):
        pass  # it may be about a value that only stands in for a doubtful one
    raise Obstacles.of(doubts)


def _kinds(
    source: Source, target: list[str], dropped: list[str], options: Typed, family: Family | None
) -> dict[str, Kind]:
    """The columns to read, and how."""
    kinds = dict.fromkeys(source.names, Kind.PREDICTOR)
    named = set(target)
    for name, columns in options.columns(source.names).items():
        named |= columns.keys()
        for column, kind in columns.items():
            if kind is not None:
                source.require([column], Argument(name), " names")
            if kind not in (None, Kind.PREDICTOR):
                kinds[column] = kind
            if column in dropped and name != "categorical":
                raise InputError("Both --drop and ", Argument(name), f" name {column!r}.")
    for column in target:
        if column in dropped:
            raise InputError(f"Both --drop and --target name {column!r}.")
        kinds[column] = _target_kind(family, target)
    row_numbers = [name for name in source.row_numbers if name not in named and name not in dropped]
    for name in row_numbers:
        note(f"Left out {name!r}, the stored index that numbers the rows.")
    left_out = {*dropped, *row_numbers}
    return {name: kind for name, kind in kinds.items() if name not in left_out}


def _target_kind(family: Family | None, target: Sequence[str]) -> Kind:
    if family is None:
        return Kind.TARGET if len(target) == 1 else Kind.NUMBERS
    return Kind.CLASSES if family.classifies else Kind.NUMBERS


def _empty_columns(table: Any, doubted: set[str | None], target: list[str], options: Typed) -> list[InputError]:
    import pandas as pd

    if not isinstance(table, pd.DataFrame):
        return []
    in_use = {*target, *options.possible_names()}
    empty = table.columns[table.isna().all()] if len(table) else ()
    doubts = []
    for name in empty:
        if name in in_use:
            doubts.append(InputError(f"Column {name!r} is empty.", column=name))
        elif name not in doubted:
            doubts.append(InputError(f"Column {name!r} is empty. Give ", Use(drop=[name]), column=name))
    return doubts
