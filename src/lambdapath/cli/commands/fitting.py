"""The commands that fit a path."""

from pathlib import Path
from typing import Annotated

import typer

import lambdapath as lp
from lambdapath.cli.groups import option
from lambdapath.cli.options import CvOptions, FitOptions
from lambdapath.cli.outputs import PANEL, Outputs
from lambdapath.cli.reading import Reading
from lambdapath.cli.summary import RULES
from lambdapath.cli.training import Columns, Data, train
from lambdapath.errors import InputError
from lambdapath.inputs.arguments import choice, number
from lambdapath.inputs.text import as_float
from lambdapath.selection.rules import RULES as ALL_RULES


def demo(plot: Annotated[Path, typer.Option(help="Where to save the figure.")] = Path("lambdapath-demo.png")) -> None:
    """Cross-validate a lasso on the diabetes data that scikit-learn ships."""
    from sklearn.datasets import load_diabetes

    outputs = Outputs(plot=plot)
    outputs.check()
    outputs.deliver(lp.cv_path(load_diabetes(as_frame=True, scaled=False).frame, "target"))


def cv(
    data: Data,
    columns: Columns,
    options: CvOptions,
    outputs: Outputs,
    reading: Reading,
    at: Annotated[
        str, option("The model for --json, --effects, --sql and --report: 1se or min.", PANEL, "RULE")
    ] = "1se",
) -> None:
    """Fit a path, and choose λ by cross-validation."""
    if choice(at, "at", RULES) == "min" and not (outputs.json or outputs.report or outputs.needs_one_model):
        raise InputError("--at is for --json, --effects, --sql and --report. The summary shows both rules.")
    outputs.check(data)
    with reading.cluster():
        outputs.deliver(train(lp.cv_path, data, columns, options, reading), at)


def fit(
    data: Data,
    columns: Columns,
    options: FitOptions,
    outputs: Outputs,
    reading: Reading,
    at: Annotated[str | None, option("The λ for --effects, --sql and --report.", PANEL, "LAMBDA")] = None,
) -> None:
    """Fit a path alone."""
    if at is None and outputs.needs_one_model:
        raise InputError("--effects and --sql are of one model. Give its λ with --at, or let the cv command choose it.")
    if at is not None and not (outputs.report or outputs.needs_one_model):
        raise InputError("--at is for --effects, --sql and --report.")
    place = None if at is None else _lambda_or_rule(at)
    outputs.check(data)
    with reading.cluster():
        outputs.deliver(train(lp.fit_path, data, columns, options, reading), place)


def _lambda_or_rule(at: str) -> float | str:
    if (lam := as_float(at)) is not None:
        return number(lam, "at", closed=True)
    if at not in ALL_RULES or ALL_RULES[at].needs_folds:
        raise InputError(f"--at must be a value of λ, or a rule that needs no folds, not {at!r}.")
    return at
