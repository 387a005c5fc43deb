"""The program: its commands, and how it ends."""

import sys
import warnings

import typer

from lambdapath.cli.commands.fitting import cv, demo, fit
from lambdapath.cli.commands.judging import assess, evaluate, infer, stability
from lambdapath.cli.commands.predicting import predict
from lambdapath.cli.groups import with_groups
from lambdapath.cli.messages import complain

COMMANDS = (demo, cv, fit, predict, assess, evaluate, stability, infer)
USERS_MISTAKE = 2  # the exit status, which is also Typer's for a bad option

app = typer.Typer(
    help="Fast, certified lasso, ridge and elastic-net paths.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in COMMANDS:
    app.command()(with_groups(command))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_, **__: complain("Warning", message)
    try:
        app(prog_name="lambdapath")
    except (ValueError, TypeError, OSError, MemoryError) as error:
        complain("Error", error)
        sys.exit(USERS_MISTAKE)
