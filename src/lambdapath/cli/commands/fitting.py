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
from lambdapath.inputs.arguments import choice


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
    at: Annotated[str, option("The rule whose coefficients --json prints: 1se or min.", PANEL, "RULE")] = "1se",
) -> None:
    """Fit a path, and choose λ by cross-validation."""
    if choice(at, "at", RULES) == "min" and not outputs.json:
        raise InputError("--at is for --json. The summary shows both rules.")
    outputs.check(data)
    with reading.cluster():
        outputs.deliver(train(lp.cv_path, data, columns, options, reading), at)


def fit(data: Data, columns: Columns, options: FitOptions, outputs: Outputs, reading: Reading) -> None:
    """Fit a path alone."""
    outputs.check(data)
    with reading.cluster():
        outputs.deliver(train(lp.fit_path, data, columns, options, reading))
