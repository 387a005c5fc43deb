"""The short text that a result prints as."""

from typing import TYPE_CHECKING

import numpy as np

from lambdapath._support.vectors import listing
from lambdapath.present.words import count, model_name, units_note
from lambdapath.problem.solution import Solution

if TYPE_CHECKING:
    from lambdapath.results.cv import CrossValidation
    from lambdapath.results.path import Path


def heading(path: "Path") -> str:
    size = f"{count(path.settings.n_rows, 'row')}, {count(path.schema.width, 'column')}"
    return f"{model_name(path.l1_ratio)} path, {path.family.name} family: {size}, {len(path.lambdas)} λ"


def certificate(path: "Path") -> str:
    missed = np.count_nonzero(~path.converged)
    verdict = f"{missed} of {len(path.lambdas)} λ did NOT converge" if missed else "Every λ is certified"
    return f"{verdict}: the worst KKT violation is {path.kkt.max():.1e} (tol {path.settings.tol:g})."


def notes(path: "Path") -> list[str]:
    settings = path.settings
    note = (
        units_note(settings.l1_ratio, settings.response_sd)
        if path.family.least_squares and not settings.scale_y
        else None
    )
    return [note] if note else []


def arbitrary_choices(path: "Path", point: Solution) -> list[str]:
    """Where this lasso fit is one of several that are equally good."""
    remarks, name, nonzero = [], path.schema.name, set(point.columns.tolist())
    for twins in [twins for twins in path.duplicates() if nonzero & set(twins) and not nonzero >= set(twins)][:5]:
        kept = next(j for j in twins if j in nonzero)
        others = listing([name(j) for j in twins if j not in nonzero])
        remarks.append(
            f"{name(kept)!r} has duplicates: {others}. The choice among them was arbitrary: any could take its place."
        )
    if path.l1_ratio == 1 and path.settings.intercept and path.signed.any():
        split = [
            variable.name
            for variable, span in path.schema.factors()
            if 2 <= 2 * len(nonzero & set(range(span.start, span.stop))) >= variable.width > 2
        ]
        if split:
            remarks.append(
                f"A factor's indicators sum to one, so for {listing(split)} read the differences between "
                "levels: the level at zero is only the reference."
            )
    return remarks


def path_summary(path: "Path") -> str:
    nonzero = path.n_nonzero
    shown = np.unique(np.linspace(0, len(nonzero) - 1, 6).round().astype(int))
    rows = [f"{path.lambdas[k]:>12.4g}{nonzero[k]:>10,}{max(path.deviance_explained[k], 0):>21.1%}" for k in shown]
    header = f"{'λ':>12}{'nonzero':>10}{'deviance explained':>21}"
    return "\n".join([heading(path), header, *rows, f"Stopped: {path.stop_reason}.", certificate(path), *notes(path)])


def cv_summary(cv: "CrossValidation") -> str:
    path, relaxed = cv.path, cv.path.refits is not None
    width = max(len(cv.metric.label), 10) + 3
    lines = [heading(path), f"Cross-validated on {count(len(cv.fold_scores), 'fold')}."]
    if len(cv.curves) > 1:
        lines[1] += (
            f" l1_ratio={cv.l1_ratio:g} was the best of {', '.join(f'{curve.l1_ratio:g}' for curve in cv.curves)}."
        )
    lines.append(f"{'':10}{'λ':>11}{'γ' * relaxed:>{6 * relaxed}}{cv.metric.label:>{width}}{'se':>11}{'nonzero':>10}")
    for rule, (g, k) in cv.choices.items():
        gamma = f"{cv.curve.gammas[g]:>6g}" if relaxed else ""
        scores = f"{cv.curve.mean[g, k]:>{width}.5g}{cv.curve.se[g, k]:>11.4g}"
        lines.append(f"{'lambda_' + rule:10}{cv.lambdas[k]:>11.4g}{gamma}{scores}{path.n_nonzero[k]:>10,}")
    return "\n".join([*lines, certificate(path), *notes(path)])
