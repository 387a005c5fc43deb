"""Results and messages as plain text, so that nothing in a user's data is read as markup."""

import json
import re
import sys
from typing import Any

import numpy as np

from lambdapath._support.vectors import TextError
from lambdapath.inputs.tables import MissingColumnError
from lambdapath.inputs.text import NotNumbersError
from lambdapath.present.words import printable
from lambdapath.results.cv import CrossValidation
from lambdapath.results.path import Path
from lambdapath.results.views import output_labels

MOST_LISTED = 40


def summary(result: Path | CrossValidation) -> str:
    path = result.path if isinstance(result, CrossValidation) else result
    lines = repr(result).splitlines()
    if factors := [f"{variable.name} ({len(variable.levels or ())} levels)" for variable, _ in path.schema.factors()]:
        lines.insert(1, f"Factors: {', '.join(factors)}")
    if isinstance(result, CrossValidation):
        lines += ["", *_coefficients(result)]
    return "\n".join(map(printable, lines))


def _coefficients(cv: CrossValidation) -> list[str]:
    """Those that are nonzero under either rule, the largest per standard deviation first."""
    path, labels = cv.path, output_labels(cv.path)
    coefs = np.array([np.atleast_2d(cv.coef(rule)) for rule in ("1se", "min")])
    intercepts = np.array([np.atleast_1d(cv.intercept(rule)) for rule in ("1se", "min")])
    lines = []
    for k, label in enumerate(labels):
        sizes = np.abs(coefs[:, k] * path.deviations)
        order = [j for j in np.lexsort(-sizes[::-1]) if sizes[:, j].any()]
        rows: list[Any] = [("(intercept)", *intercepts[:, k], None)] * path.family.has_intercept
        rows += [
            (printable(path.schema.name(j)), *coefs[:, k, j], coefs[0, k, j] * path.deviations[j])
            for j in order[:MOST_LISTED]
        ]
        heading = "Coefficients" + f" for {label}" * (len(labels) > 1)
        width = max([len(heading), *(len(row[0]) for row in rows)])
        lines.append(f"{heading:{width}}{'lambda_1se':>14}{'lambda_min':>14}{'1se, per sd':>14}")
        lines += [
            f"{name:{width}}" + "".join(f"{value:>14.5g}" for value in values if value is not None)
            for name, *values in rows
        ]
        lines += [f"and {len(order) - MOST_LISTED:,} smaller ones; --json lists all"] * (len(order) > MOST_LISTED)
    return lines


def as_json(result: Path | CrossValidation, at: str = "1se") -> str:
    path = result.path if isinstance(result, CrossValidation) else result
    if isinstance(result, CrossValidation):
        record: dict[str, Any] = {
            name: getattr(result, name) for name in ("lambda_min", "lambda_1se", "gamma_min", "gamma_1se")
        }
        record["at"], intercepts, coefs = at, np.asarray(result.intercept(at)), result.coef(at).T
    else:
        record = {
            name: getattr(path, name).tolist() for name in ("lambdas", "n_nonzero", "deviance_explained", "converged")
        }
        intercepts, coefs = path.intercepts.T, path.coefs.T

    def by_output(values: Any) -> Any:
        return (
            values.tolist()
            if path.n_outputs == 1
            else dict(zip(map(str, output_labels(path)), values.tolist(), strict=True))
        )

    coefficients = {name: by_output(values) for name, values in zip(path.feature_names, coefs, strict=True)}
    return json.dumps(
        record | {"l1_ratio": path.l1_ratio, "intercept": by_output(intercepts), "coefficients": coefficients}, indent=2
    )


def complain(kind: str, problem: Any) -> None:
    """Prints an error or a warning, with Python's arguments spelt as options and rows counted from 1."""
    from lambdapath.cli.reading import remedy

    if isinstance(problem, NotNumbersError):
        text = f"Column {problem.column!r} is mostly numbers, but data row {problem.row + 1} has {problem.cell!r}. "
        text += (
            f"{remedy(problem.cell, problem.row)}\nIf its values are labels, name it in --categorical; to leave "
            "it out, in --drop."
        )
    else:
        text = re.sub(r"(?<![Dd]ata )\brow (\d+)", lambda row: f"data row {int(row[1]) + 1}", str(problem))
        text = re.sub(r"\b(missing|unseen|family|solver|kind)='(\w+)'", r"--\1 \2", text)
        text = (
            re.sub(r"`(categorical)`", r"--\1", text)
            .replace("scale_y=True", "--scale-y")
            .replace("relax=True", "--relax")
        )
        text = re.sub(r"([Ll]eave it out)", r"\1 with --drop", text).replace("which y names", "which --target names")
    if isinstance(problem, TextError):
        text += f" {remedy(str(problem.args[1]), problem.args[2])}"
    if isinstance(problem, MissingColumnError) and "Did you mean" not in text:
        text += " If the header was misread, give --sep or --skip-rows."
    print(f"{kind}:", "\n".join(map(printable, text.split("\n"))), file=sys.stderr)
