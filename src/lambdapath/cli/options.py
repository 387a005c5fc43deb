"""The options that several commands share. Each group is a dataclass, which `with_groups` spreads into a signature."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from lambdapath.families import BUILT_IN, Family
from lambdapath.inputs.arguments import choice
from lambdapath.inputs.text import as_float


def option(text: str, panel: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, metavar=metavar, show_default=True)


def _column(text: str) -> Any:
    return option(text, "Columns", "COLUMN")


def _model(text: str, metavar: str | None = None) -> Any:
    return option(text, "Model", metavar)


def _file(text: str, metavar: str | None = None) -> Any:
    return option(text, "Reading the file", metavar)


@dataclasses.dataclass
class Reading:
    sep: Annotated[str | None, _file("The separator, such as ';' or 'tab'. Found if not given.")] = None
    decimal: Annotated[str | None, _file("The decimal mark, if not '.'.")] = None
    thousands: Annotated[str | None, _file("The thousands separator, if any.")] = None
    encoding: Annotated[str | None, _file("If not UTF-8: cp1252 or utf-16, for example.")] = None
    skip_rows: Annotated[
        int, typer.Option(min=0, help="Lines to skip above the header.", rich_help_panel="Reading the file")
    ] = 0
    sheet: Annotated[str | None, _file("The workbook's sheet.")] = None
    scheduler: Annotated[
        str | None, _file("A Dask scheduler, for a folder or pattern of Parquet files.", "ADDRESS")
    ] = None


@dataclasses.dataclass
class Fitting:
    target: Annotated[list[str], _column("What to predict. For cox, time,event or start,stop,event.")]
    drop: Annotated[list[str] | None, _column("Columns to leave out.")] = None
    categorical: Annotated[list[str] | None, _column("Columns to treat as factors, besides those of text.")] = None
    weights: Annotated[str | None, _column("Each row's weight.")] = None
    offset: Annotated[str | None, _column("Added to the linear predictor.")] = None
    exposure: Annotated[str | None, _column("For a log link: fits target / exposure.")] = None
    strata: Annotated[str | None, _column("For cox: each row's stratum.")] = None
    missing: Annotated[str, option("Gaps: error, drop or impute.", "Columns")] = "error"
    family: Annotated[str, _model(f"One of {', '.join(BUILT_IN)}.")] = "gaussian"
    power: Annotated[float | None, _model("For tweedie: between 1 and 2.")] = None
    theta: Annotated[float | None, _model("For negative_binomial: the variance is mean + mean² / theta.")] = None
    link: Annotated[str | None, _model("For binomial: logit, probit or cloglog.")] = None
    ties: Annotated[str | None, _model("For cox: efron or breslow.")] = None
    grouped: Annotated[bool | None, _model("For multinomial: a column enters for all classes at once.")] = None
    l1_ratio: Annotated[
        list[str] | None, _model("1 is the lasso (the default) and 0 is ridge. cv searches several.", "NUMBERS")
    ] = None
    lambdas: Annotated[list[str] | None, _model("A grid of your own.", "NUMBERS")] = None
    n_lambdas: Annotated[int, _model("The automatic grid's length.")] = 100
    lambda_min_ratio: Annotated[float | None, _model("Where that grid ends, as a share of where it starts.")] = None
    penalty_factor: Annotated[
        list[str] | None, _model("0 leaves a column unpenalized. Or 'adaptive'.", "COLUMN=NUMBER")
    ] = None
    lower: Annotated[list[str] | None, _model("A limit on one coefficient, or on all.", "[COLUMN=]NUMBER")] = None
    upper: Annotated[list[str] | None, _model("A limit on one coefficient, or on all.", "[COLUMN=]NUMBER")] = None
    groups: Annotated[list[str] | None, _model("'factors' selects each factor as a whole.", "factors|COLUMN=GROUP")] = (
        None
    )
    standardize: Annotated[bool, _model("Penalize each column per standard deviation.")] = True
    scale_y: Annotated[bool | None, _model("Free a gaussian mix from the target's units.")] = None
    intercept: Annotated[bool, _model("Fit an intercept.")] = True
    relax: Annotated[bool, _model("Also refit the selected columns without a penalty.")] = False
    max_features: Annotated[int | None, _model("End the path before more columns than this enter.")] = None
    tol: Annotated[float, option("The certificate's bound.", "Solver")] = 1e-4
    max_iter: Annotated[int | None, option("The most iterations for one λ.", "Solver")] = None
    solver: Annotated[str, option("auto, coordinate_descent or proximal_gradient.", "Solver")] = "auto"
    n_threads: Annotated[int | None, option("By default, the available cores.", "Solver")] = None
    progress: Annotated[bool | None, option("By default, a bar appears on a terminal after a second.", "Solver")] = None

    def keywords(self, columns: list[str]) -> dict[str, Any]:
        """For `fit_path`, apart from y."""
        from lambdapath.problem.adaptive import AdaptiveLasso

        settings = {name: getattr(self, name) for name in ("power", "theta", "link", "ties", "grouped")}
        keywords = {name: value for name, value in vars(self).items() if name not in {"target", "drop", *settings}}
        mixes = numbers(self.l1_ratio or ["1"], "--l1-ratio")
        return keywords | {
            "family": _family(self.family, {name: value for name, value in settings.items() if value is not None}),
            "l1_ratio": mixes if len(mixes) > 1 else mixes[0],
            "lambdas": self.lambdas and numbers(self.lambdas, "--lambdas"),
            "categorical": self.categorical and names(self.categorical, columns),
            "penalty_factor": AdaptiveLasso()
            if self.penalty_factor == ["adaptive"]
            else _by_column(self.penalty_factor, "--penalty-factor"),
            "lower": _by_column(self.lower, "--lower"),
            "upper": _by_column(self.upper, "--upper"),
            "groups": "factors" if self.groups == ["factors"] else self.groups and _pairs(self.groups, "--groups"),
        }


@dataclasses.dataclass
class Outputs:
    model: Annotated[Path | None, option("Save the model, as JSON.", "Output")] = None
    report: Annotated[Path | None, option("Write an interactive HTML report.", "Output")] = None
    plot: Annotated[Path | None, option("Save the figure, as PNG, PDF or SVG.", "Output")] = None
    json: Annotated[
        bool, typer.Option("--json", help="Print JSON in place of the summary.", rich_help_panel="Output")
    ] = False


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if dataclasses.is_dataclass(p.annotation)}

    @wraps(command)
    def run(**given: Any) -> None:
        built = {
            name: group(**{f.name: given.pop(f.name) for f in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**given, **built)

    spread = [
        q for p in own for q in (inspect.signature(p.annotation).parameters.values() if p.name in groups else [p])
    ]
    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in spread}
    return run


def names(given: list[str] | None, columns: list[str]) -> list[str]:
    """An option may be repeated or hold a list with commas, unless a column has that very name."""
    return [
        name.strip() for value in given or () for name in ([value] if value.strip() in columns else value.split(","))
    ]


def numbers(given: list[str], flag: str) -> list[float]:
    found = [as_float(text) for text in names(given, [])]
    if None in found:
        raise ValueError(f"{flag} takes numbers, not {','.join(given)!r}.")
    return [number for number in found if number is not None]


def _pairs(given: list[str], flag: str) -> dict[str, str]:
    items = [
        item
        for value in given
        for item in (value.split(",") if all("=" in part for part in value.split(",")) else [value])
    ]
    if stray := [item for item in items if "=" not in item]:
        raise ValueError(f"{flag} takes COLUMN=VALUE, not {stray[0]!r}.")
    return {name: value for name, _, value in (item.rpartition("=") for item in items)}


def _by_column(given: list[str] | None, flag: str) -> Any:
    if given and len(given) == 1 and as_float(given[0]) is not None:
        return float(given[0])
    return given and {name: numbers([value], flag)[0] for name, value in _pairs(given, flag).items()}


def _family(name: str, settings: dict[str, Any]) -> Family:
    family = BUILT_IN[choice(name.lower().replace("-", "_"), "--family", BUILT_IN)]
    parameters = inspect.signature(family).parameters
    if stray := settings.keys() - parameters.keys():
        raise ValueError(f"--{min(stray)} does not apply to the {family.name} family.")
    if needed := [p.name for p in parameters.values() if p.default is p.empty and p.name not in settings]:
        raise ValueError(f"The {family.name} family needs --{needed[0]}.")
    return family(**settings)
