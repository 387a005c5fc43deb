"""A result as text for people, or as JSON."""

import json
from typing import Any

import numpy as np

from lambdapath._support.vectors import listing
from lambdapath.api.cv import CrossValidation
from lambdapath.api.path import Path
from lambdapath.api.result import fit_of
from lambdapath.present.words import count, printable

MOST_LISTED = 40
RULES = ("1se", "min")
NUMBER_WIDTH = 14


def summary(result: Path | CrossValidation) -> str:
    path = result.path if isinstance(result, CrossValidation) else result
    lines = repr(result).splitlines()
    if factors := fit_of(path).schema.factors.values():
        described = [f"{factor.name} ({count(len(factor.levels or ()), 'level')})" for factor in factors]
        lines.insert(1, f"Factors: {', '.join(described)}")
    lines[1:1] = _classes(path)
    if isinstance(result, CrossValidation):
        for k in range(len(fit_of(path).output_labels)):
            lines += ["", *_coefficients(result, k)]
    return "\n".join(map(printable, lines))


def _classes(path: Path) -> list[str]:
    if path.classes is None:
        return []
    labels = path.classes.tolist()
    if len(fit_of(path).output_labels) == 1:
        return [f"Classes: the model gives the chance of {labels[1]!r}, against {labels[0]!r}."]
    return [f"Classes: the model gives the chance of each of {listing(labels, MOST_LISTED)}."]


def _coefficients(cv: CrossValidation, output: int) -> list[str]:
    """Those that are nonzero under either rule, the largest per standard deviation first."""
    names = cv.feature_names
    labels = fit_of(cv).output_labels
    coefs = np.array([np.atleast_2d(cv.coef(rule))[output] for rule in RULES])
    per_sd = np.array([np.atleast_2d(cv.coef(rule, "standardized"))[output] for rule in RULES])
    order = [j for j in np.lexsort(-np.abs(per_sd[::-1])) if coefs[:, j].any()]
    rows = [(printable(names[j]), [*coefs[:, j], per_sd[0, j]]) for j in order[:MOST_LISTED]]
    if cv.path.family.has_intercept:
        rows.insert(0, ("(intercept)", [np.atleast_1d(cv.intercept(rule))[output] for rule in RULES]))
    heading = f"Coefficients for {labels[output]}" if len(labels) > 1 else "Coefficients"
    width = max([len(heading), *(len(name) for name, _ in rows)])
    titles = ("lambda_1se", "lambda_min", "1se, per sd")
    lines = [heading.ljust(width) + "".join(title.rjust(NUMBER_WIDTH) for title in titles)]
    lines += [name.ljust(width) + "".join(f"{value:{NUMBER_WIDTH}.5g}" for value in row) for name, row in rows]
    if len(order) > MOST_LISTED:
        lines.append(f"and {len(order) - MOST_LISTED:,} more; --json lists all")
    return lines


def as_json(result: Path | CrossValidation, at: str) -> str:
    record: dict[str, Any]
    if isinstance(result, CrossValidation):
        path = result.path
        record = {name: getattr(result, name) for name in ("lambda_min", "lambda_1se", "gamma_min", "gamma_1se")}
        record["at"] = at
        intercepts = np.asarray(result.intercept(at))
        coefs = result.coef(at).T
    else:
        path = result
        along_path = ("lambdas", "n_nonzero", "deviance_explained", "converged")
        record = {name: getattr(path, name).tolist() for name in along_path}
        intercepts = path.intercepts.T
        coefs = path.coefs.T
    labels = [str(label) for label in fit_of(path).output_labels]

    def by_output(values: Any) -> Any:
        return values.tolist() if len(labels) == 1 else dict(zip(labels, values.tolist(), strict=True))

    record["family"] = path.family.name
    if path.classes is not None:
        record["classes"] = path.classes.tolist()
    record["l1_ratio"] = path.l1_ratio
    record["intercept"] = by_output(intercepts)
    record["coefficients"] = {name: by_output(values) for name, values in zip(path.feature_names, coefs, strict=True)}
    return json.dumps(record, indent=2)
