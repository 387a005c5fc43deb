"""The commands that fit a path."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import lambdapath as lp
from lambdapath.cli import values
from lambdapath.cli.commands.judging import evaluate_file
from lambdapath.cli.groups import option
from lambdapath.cli.options import CvOptions, FitOptions
from lambdapath.cli.outputs import PANEL, Outputs
from lambdapath.cli.reading import Reading, open_source
from lambdapath.cli.training import Columns, Data, train
from lambdapath.errors import Argument, InputError
from lambdapath.inputs.arguments import choice, number
from lambdapath.inputs.new_rows import UNSEEN_CHOICES
from lambdapath.inputs.text import as_float
from lambdapath.selection.rules import DEFAULT_RULE, RULES

TEST_PANEL = "A test file"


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
        str, option(f"The model for --json, --effects, --sql, --report and --test: {', '.join(RULES)}.", PANEL, "RULE")
    ] = DEFAULT_RULE,
    test: Annotated[str | None, option("Also score the model on this file's rows.", TEST_PANEL, "FILE")] = None,
    times: Annotated[
        list[str] | None, option("For cox: when to take the Brier score and calibration.", TEST_PANEL, "NUMBERS")
    ] = None,
    unseen: Annotated[
        str | None, option("A level that the model has not seen: error, average or warn.", TEST_PANEL, "WORD")
    ] = None,
) -> None:
    """Fit a path, and choose λ by cross-validation."""
    uses_at = outputs.json or outputs.report or outputs.needs_one_model or test
    if choice(at, "at", RULES) != DEFAULT_RULE and not uses_at:
        raise InputError("--at is for --json, --effects, --sql, --report and --test. The summary shows 1se and min.")
    if test is None and (times or unseen):
        raise InputError(Argument("times" if times else "unseen"), " is for --test.")
    where = {"at": at, "gamma": None, "unseen": choice(unseen or "error", "unseen", UNSEEN_CHOICES)}
    moments = values.numbers(times or [], "times")
    outputs.check(data, *([test] if test else []))
    if test:
        open_source(test, reading, values.possible_names(columns.target))  # so that a wrong name costs no fit
    with reading.cluster():
        result = train(lp.cv_path, data, columns, options, reading)
        outputs.deliver(result, at, partial(evaluate_file, result, test, reading, where, moments) if test else None)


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
    if at not in RULES or RULES[at].needs_folds:
        raise InputError(f"--at must be a value of λ, or a rule that needs no folds, not {at!r}.")
    return at
