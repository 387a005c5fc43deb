"""The short text that a result prints as."""

import numpy as np

from lambdapath._support.vectors import listing
from lambdapath.present.words import count, model_name, units_note
from lambdapath.problem.solution import Solution
from lambdapath.results.records import Fit, Place, Validation
from lambdapath.selection.metrics import Metric


def heading(fit: Fit) -> str:
    size = f"{count(fit.settings.n_rows, 'row')}, {count(fit.encoder.width, 'column')}"
    return f"{model_name(fit.settings.l1_ratio)} path, {fit.family.name} family: {size}, {len(fit.lambdas)} λ"


def certificate(fit: Fit) -> str:
    missed = np.count_nonzero(~fit.solution.converged)
    verdict = f"{missed} of {len(fit.lambdas)} λ did NOT converge" if missed else "Every λ is certified"
    return f"{verdict}: the worst KKT violation is {fit.solution.kkt.max():.1e} (tol {fit.settings.tol:g})."


def notes(fit: Fit) -> list[str]:
    settings = fit.settings
    if not fit.family.least_squares or settings.l1_ratio == 1 or settings.response_sd == 0:
        return []
    if settings.scale_y:
        return [f"The ridge term is divided by sd(y) = {settings.response_sd:.4g}; scale_y=False leaves it whole."]
    note = units_note(settings.l1_ratio, settings.response_sd)
    return [note] if note else []


def arbitrary_choices(fit: Fit, point: Solution) -> list[str]:
    """Where this lasso fit is one of several that are equally good."""
    remarks, name, nonzero = [], fit.encoder.name, set(point.columns.tolist())
    for twins in [twins for twins in fit.duplicates if nonzero & set(twins) and not nonzero >= set(twins)][:5]:
        kept = next(j for j in twins if j in nonzero)
        others = listing([name(j) for j in twins if j not in nonzero])
        remarks.append(
            f"{name(kept)!r} has duplicates: {others}. The choice among them was arbitrary: any could take its place."
        )
    if fit.settings.l1_ratio == 1 and fit.settings.intercept and fit.signed.any():
        split = [
            variable.name
            for variable, span in fit.encoder.factors()
            if 2 <= 2 * len(nonzero & set(range(span.start, span.stop))) >= variable.width > 2
        ]
        if split:
            remarks.append(
                f"A factor's indicators sum to one, so for {listing(split)} read the differences between "
                "levels: the level at zero is only the reference."
            )
    return remarks


def path_summary(fit: Fit) -> str:
    nonzero = fit.solution.n_nonzero
    shown = np.unique(np.linspace(0, len(nonzero) - 1, 6).round().astype(int))
    rows = [
        f"{fit.lambdas[k]:>12.4g}{nonzero[k]:>10,}{max(fit.solution.deviance_explained[k], 0):>21.1%}" for k in shown
    ]
    header = f"{'λ':>12}{'nonzero':>10}{'deviance explained':>21}"
    return "\n".join([heading(fit), header, *rows, f"Stopped: {fit.stop_reason}.", certificate(fit), *notes(fit)])


def cv_summary(fit: Fit, validation: Validation, marked: dict[str, Place]) -> str:
    curve, label = validation.best, Metric(validation.metric).label
    width = max(len(label), 10) + 3
    lines = [heading(fit), f"Cross-validated on {count(len(validation.fold_scores), 'fold')}."]
    if len(validation.curves) > 1:
        mixes = ", ".join(f"{own.l1_ratio:g}" for own in validation.curves)
        lines[1] += f" l1_ratio={curve.l1_ratio:g} was the best of {mixes}."
    gamma = f"{'γ':>6}" if fit.refits else ""
    lines.append(f"{'':10}{'λ':>11}{gamma}{label:>{width}}{'se':>11}{'nonzero':>10}")
    for rule, place in marked.items():
        gamma = f"{curve.gammas[place.gamma]:>6g}" if fit.refits else ""
        scores = f"{curve.mean[place]:>{width}.5g}{curve.se[place]:>11.4g}"
        lines.append(
            f"{'lambda_' + rule:10}{curve.lambdas[place.lam]:>11.4g}{gamma}{scores}{curve.n_nonzero[place.lam]:>10,}"
        )
    return "\n".join([*lines, certificate(fit), *notes(fit)])
