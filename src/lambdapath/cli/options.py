"""The flags that configure a fit.

Most are generated from the library's option groups in `inputs.options`, and from the families' parameters. `TermFlags`
adds those that stand for `terms` and `interactions`, whose values are Python objects.
"""

import inspect
from collections.abc import Collection
from dataclasses import MISSING, Field, dataclass, fields
from typing import Annotated, Any

import numpy as np
import typer

from lambdapath.cli.parsing import (
    FlagGroup,
    integer_or_name,
    option,
    parse_by_column,
    parse_number,
    parse_numbers,
    possible_names,
    split_names,
    splits_at,
)
from lambdapath.cli.reading import ColumnKind
from lambdapath.errors import Argument, InputError, Use
from lambdapath.families import BUILT_IN, Family
from lambdapath.inputs.arguments import choice
from lambdapath.inputs.diagnostics import as_float, numeric_identifier_error
from lambdapath.inputs.options import CliForm, options_of
from lambdapath.inputs.terms import SIGNS, Smooth, Steps
from lambdapath.penalties import PenaltyForm
from lambdapath.training import AdaptiveLasso

# These replace the defaults that `--help` shows, where the command line's differ from Python's.
SHOWN_DEFAULTS = {"family": "gaussian; a classifier for a target of text or of two values", "penalty": PenaltyForm.name}
# These replace the help texts that mention something which only Python can pass.
HELP_OVERRIDES = {
    "folds": "The number of folds, or the column that has each row's fold.",
    "standardize": "Scale each column to unit variance before it is penalized.",
    "device": "cuda or cuda:1 for a GPU. By default, the CPU.",
    "progress": "Show a progress bar. By default, one appears on a terminal after a second.",
}

TERMS_PANEL = "Terms"
TERMS = {"steps": Steps, "smooth": Smooth}
ALL = "all"
AUTO = "auto"
Names = list[str] | None


@dataclass(frozen=True)
class FlagType:
    """How Typer parses one form of option, and how any columns that the option names are read."""

    type: Any
    metavar: str | None = None
    columns: ColumnKind | None = None


FLAG_TYPES = {
    CliForm.FLAG: FlagType(bool),
    CliForm.INTEGER: FlagType(int, "N"),
    CliForm.NUMBER: FlagType(float, "NUMBER"),
    CliForm.NUMBERS: FlagType(list[str], "NUMBERS"),
    CliForm.WORD: FlagType(str, "WORD"),
    CliForm.COLUMN: FlagType(str, "COLUMN", ColumnKind.NUMBERS),
    CliForm.COLUMNS: FlagType(list[str], "COLUMNS", ColumnKind.PREDICTOR),
    CliForm.LABEL_COLUMN: FlagType(str, "COLUMN", ColumnKind.LABELS),
    CliForm.LABEL_COLUMNS: FlagType(list[str], "COLUMNS", ColumnKind.LABELS),
    CliForm.TIME_COLUMN: FlagType(str, "COLUMN", ColumnKind.PREDICTOR),
    CliForm.INTEGER_OR_COLUMN: FlagType(str, "N|COLUMN", ColumnKind.LABELS),
    CliForm.NUMBER_OR_COLUMN: FlagType(str, "SHARE|COLUMN", ColumnKind.TARGET),
    CliForm.NUMBER_BY_COLUMN: FlagType(list[str], "COLUMN=NUMBER"),
    CliForm.LABEL_BY_COLUMN: FlagType(list[str], "COLUMN=LABEL"),
}


def _settings_of(family: type[Family]) -> tuple[Field[Any], ...]:
    return fields(family)  # type: ignore[arg-type]


FAMILY_SETTINGS = {item.name: item for family in BUILT_IN.values() for item in _settings_of(family) if item.metadata}


class LibraryFlags:
    """The library's options that were typed. Those that were not typed keep the library's defaults."""

    def __init__(self, groups: tuple[type, ...], typed: dict[str, Any]) -> None:
        given = {name: value for name, value in typed.items() if value is not None and value != []}
        self.family_name: str | None = given.pop("family", None)
        options = options_of(*groups)  # A command's own option, such as infer's level, may share a setting's name.
        self._settings = {name: given.pop(name) for name in FAMILY_SETTINGS if name in given and name not in options}
        self._options = [(name, options[name].metadata["shell"], given[name]) for name in given]

    def family(self, name: str) -> Family:
        """Build the family of this name, with any of its parameters that were typed."""
        kind = BUILT_IN[choice(name.lower().replace("-", "_"), "family", BUILT_IN)]
        for setting in self._settings:
            if setting not in kind._parameter_names():
                owner = next(name for name, other in BUILT_IN.items() if setting in other._parameter_names())
                message = f" does not apply to the {kind.name} family. It goes with "
                raise InputError(Argument(setting), message, Use(family=owner), ".")
        return kind(**self._settings)

    def has_settings_of(self, family: type[Family]) -> bool:
        """Return whether any of this family's parameters was typed."""
        return not self._settings.keys().isdisjoint(family._parameter_names())

    def keywords(self, columns: Collection[str]) -> dict[str, Any]:
        """Return the keyword arguments for the library, except for the family."""
        return {name: _parse_value(name, form, typed, columns) for name, form, typed in self._options}

    def possible_names(self) -> list[str]:
        """Return everything that might be a column's name, before the file's columns are known."""
        found = [name for named in self.named(()).values() for name in named]
        for _, form, typed in self._options:
            if form in (CliForm.COLUMNS, CliForm.LABEL_COLUMNS):
                found += possible_names(typed)
        return found

    def named(self, columns: Collection[str]) -> dict[str, dict[str, ColumnKind | None]]:
        """For each option, return the columns that it names and how to read them. A dict's key need not be a column."""
        named: dict[str, dict[str, ColumnKind | None]] = {}
        for name, form, typed in self._options:
            value = _parse_value(name, form, typed, columns)
            kind = FLAG_TYPES[form].columns
            if isinstance(value, dict) or (kind and isinstance(value, list)):
                named[name] = dict.fromkeys(value, kind)
            elif kind and isinstance(value, str):
                named[name] = {value: kind}
        return named


def _parse_value(name: str, form: CliForm, typed: Any, columns: Collection[str]) -> Any:
    match form:
        case CliForm.NUMBERS:
            numbers = parse_numbers(typed, name)
            return numbers if len(numbers) > 1 else numbers[0]
        case CliForm.COLUMN | CliForm.LABEL_COLUMN | CliForm.TIME_COLUMN:
            return typed.strip()
        case CliForm.COLUMNS | CliForm.LABEL_COLUMNS:
            return split_names(typed, columns)
        case CliForm.INTEGER_OR_COLUMN:
            return integer_or_name(typed)
        case CliForm.NUMBER_OR_COLUMN:
            return typed.strip() if as_float(typed) is None else float(typed)
        case CliForm.LABEL_BY_COLUMN:
            return parse_by_column(typed, name)
        case CliForm.NUMBER_BY_COLUMN:
            return _numbers_by_column(name, parse_by_column(typed, name))
    return typed


def _numbers_by_column(name: str, given: str | dict[str, str]) -> Any:
    if isinstance(given, dict):
        return {column: parse_number(text, name) for column, text in given.items()}
    if name == "penalty_factor" and given == "adaptive":
        return AdaptiveLasso()
    if as_float(given) is None:
        raise InputError(Argument(name), f" takes COLUMN=NUMBER, or one number for all columns, not {given!r}.")
    return float(given)


def library_options(
    *groups: type, without: Collection[str] = (), families: Collection[str] = tuple(BUILT_IN), adaptive: bool = True
) -> FlagGroup:
    """Make flags from groups of the library's options. A group's docstring is the title of its panel in `--help`.

    The flags omit the options in `without`, and offer only these `families` and, if `adaptive`, the adaptive lasso.
    """
    settings = {name for family in families for name in BUILT_IN[family]._parameter_names()}
    helps = HELP_OVERRIDES | {"family": f"One of {', '.join(families)}."}
    parameters = []
    for group in groups:
        panel = inspect.getdoc(group) or group.__name__
        for name, item in options_of(group).items():
            if item.metadata["shell"] is CliForm.PYTHON_ONLY or name in without:
                continue
            flag_type = FLAG_TYPES[item.metadata["shell"]]
            help = helps.get(name, item.metadata["help"])
            if name == "penalty_factor" and adaptive:
                help += " Give 'adaptive' for the adaptive lasso."
            parameters.append(_parameter(item, flag_type.type, help, panel, flag_type.metavar))
            if name == "family":
                offered = [setting for setting in FAMILY_SETTINGS.values() if setting.name in settings]
                parameters += [_family_parameter(setting, panel) for setting in offered]
    return FlagGroup(parameters, lambda **typed: LibraryFlags(groups, typed))


def _family_parameter(setting: Field[Any], panel: str) -> inspect.Parameter:
    families = [name for name, family in BUILT_IN.items() if setting.name in family._parameter_names()]
    help = f"For {' and '.join(families)}: {setting.metadata.get('help', 'see the manual.')}"
    kind = setting.metadata.get("type", float if setting.type == float | None else setting.type)
    metavar = next(flag_type.metavar for flag_type in FLAG_TYPES.values() if flag_type.type is kind)
    return _parameter(setting, kind, help, panel, metavar)


def _parameter(item: Field[Any], kind: Any, help: str, panel: str, metavar: str | None) -> inspect.Parameter:
    """Make a flag whose default is None, meaning "not typed", but whose help shows the library's default."""
    default = SHOWN_DEFAULTS.get(item.name, item.default)
    shown: str | bool = False
    if isinstance(default, bool):
        shown = "on" if default else "off"
    elif default is not None and default is not MISSING:
        shown = str(default)
    annotation = Annotated[kind | None, option(help, panel, metavar, show_default=shown)]
    return inspect.Parameter(item.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _term_option(help: str, metavar: str = "COLUMNS") -> Any:
    return option(help, TERMS_PANEL, metavar)


@dataclass(frozen=True, kw_only=True)
class TermFlags:
    """The flags for steps, smooths and interactions."""

    steps: Annotated[Names, _term_option("Give these columns, or 'all', a step function.")] = None
    smooth: Annotated[Names, _term_option("Give these columns, or 'all', a smooth curve.")] = None
    increasing: Annotated[Names, _term_option("Make these columns' steps or curves increasing.")] = None
    decreasing: Annotated[Names, _term_option("Make these columns' steps or curves decreasing.")] = None
    knots: Annotated[
        Names,
        _term_option("The maximum number of knots, as in age=15, or the knots, as in age=21,25,40.", "COLUMN=NUMBERS"),
    ] = None
    interact: Annotated[
        Names, _term_option("Pairs such as age:sex, 'auto' to find them, or 'all'.", "COLUMN:COLUMN")
    ] = None
    standardize_numbers: Annotated[
        bool,
        typer.Option(
            "--standardize-numbers",
            help="Standardize only numeric columns, so that a rare level needs more evidence to enter.",
            rich_help_panel=TERMS_PANEL,
        ),
    ] = False

    def possible_names(self) -> list[str]:
        in_pairs = [name for pair in possible_names(self.interact) for cut in _colon_splits(pair, None) for name in cut]
        return [*possible_names(self.steps), *possible_names(self.smooth), *in_pairs]

    def named(self, columns: Collection[str]) -> dict[str, dict[str, ColumnKind | None]]:
        """For each flag, return the columns that it names and how to read them."""
        named: dict[str, dict[str, ColumnKind | None]] = {}
        for name in TERMS:
            if not _is_all(getattr(self, name), columns):
                named[name] = dict.fromkeys(split_names(getattr(self, name), columns), ColumnKind.NUMBERS)
        if not _is_all(self.interact, ()):
            named["interact"] = {name: ColumnKind.PREDICTOR for pair in self._pairs(columns) for name in pair}
        return named

    def keywords(self, columns: Collection[str]) -> dict[str, Any]:
        keywords: dict[str, Any] = {"standardize": "numbers"} if self.standardize_numbers else {}
        if self.interact:
            auto = [AUTO] if AUTO in split_names(self.interact) else []
            keywords["interactions"] = ALL if _is_all(self.interact, ()) else [*self._pairs(columns), *auto]
        return keywords

    def terms(self, columns: Collection[str], table: Any, predictors: list[str]) -> Any:
        """Return the `terms` option. Beside other term flags, `all` is expanded to the suitable `predictors`."""
        typed = [name for name in (*TERMS, *SIGNS, "knots") if getattr(self, name)]
        for_all = [name for name in TERMS if _is_all(getattr(self, name), columns)]
        if len(for_all) > 1:
            raise InputError("--steps all and --smooth all contradict each other.")
        if typed == for_all:
            return typed[0] if typed else None
        kinds = self._flag_by_column([name for name in TERMS if name not in for_all], columns)
        for kind in for_all:
            kinds = {name: kind for name in predictors if _takes_term(table[name], kind)} | kinds
        signs: dict[str, Any] = self._flag_by_column(SIGNS, columns)
        knots = dict(map(_parse_knots, self.knots or ()))
        if without_term := (signs.keys() | knots.keys()) - kinds.keys():
            name = min(without_term)
            raise InputError(Argument(signs.get(name, "knots")), f" names {name!r}, so --steps or --smooth must too.")
        return {
            name: TERMS[kind](knots.get(name, TERMS[kind]().knots), signs.get(name)) for name, kind in kinds.items()
        }

    def _flag_by_column(self, flags: Collection[str], columns: Collection[str]) -> dict[str, str]:
        """Return which of these flags names each column. No column may be named by two of them."""
        chosen: dict[str, str] = {}
        for flag in flags:
            for name in split_names(getattr(self, flag), columns):
                if chosen.setdefault(name, flag) != flag:
                    raise InputError(f"Both --{chosen[name]} and --{flag} name {name!r}.")
        return chosen

    def _pairs(self, columns: Collection[str]) -> list[tuple[str, str]]:
        """Parse `--interact`. A column's name may itself hold a colon or a comma."""
        pairs = []
        for typed in self.interact or ():
            for text in [typed] if _colon_splits(typed, columns) else split_names([typed]):
                if text == AUTO:
                    continue
                if ":" not in text:
                    raise InputError(
                        Argument("interact"), f" takes pairs such as age:sex, auto, or all alone, not {text!r}."
                    )
                pairs.append((_colon_splits(text, columns) or _colon_splits(text, None))[0])
        return pairs


def _is_all(typed: Names, columns: Collection[str]) -> bool:
    return typed == [ALL] and ALL not in columns


def _takes_term(column: Any, kind: str) -> bool:
    if column.dtype == "category":
        return kind == "steps" and bool(column.dtype.ordered)
    if column.dtype.kind not in "iuf":
        return False
    if hasattr(column, "dask"):  # The library will refuse to learn knots from Dask input, and say why.
        return True
    # An identifier gets no term, because the library would then accept it as a quantity.
    return column.nunique() > 2 and not numeric_identifier_error(column.name, column.to_numpy(float, na_value=np.nan))


def _colon_splits(text: str, columns: Collection[str] | None) -> list[tuple[str, str]]:
    """Return the ways to split the text at a colon. If `columns` is given, both halves must be among them."""
    return [cut for cut in splits_at(text, ":") if columns is None or all(name in columns for name in cut)]


def _parse_knots(typed: str) -> tuple[str, Any]:
    """Parse COLUMN=NUMBERS. A single integer is a number of knots, so a single knot must be written as 15.0."""
    name, equals, text = typed.rpartition("=")
    if not equals:
        raise InputError(Argument("knots"), f" takes COLUMN=NUMBERS, not {typed!r}.")
    return name.strip(), int(text) if text.strip().isdecimal() else parse_numbers([text], "knots")
